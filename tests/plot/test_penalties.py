"""The picture of a cross-validated penalty."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from gradfit import GDRegressor, InputError, compare, plot
from tests.model.test_privacy import saved, table
from tests.model.tuning.plain import some_signal


def test_it_draws_the_errors_above_the_coefficients_and_marks_the_choice():
    X, y = some_signal(100, 12)
    model = GDRegressor(alpha="cv", l1_ratio=1).fit(X, y)
    results, upper = model.cv_results_, plot.penalty_path(model)
    _, lower = upper.figure.axes
    assert upper.get_xscale() == "log"
    np.testing.assert_allclose(
        upper.lines[0].get_xydata().T, [results["alpha"], np.sqrt(2 * results["loss"])]
    )
    np.testing.assert_allclose(lower.lines[0].get_ydata(), results["coef"][:, 0] * X[:, 0].std())
    assert [text.get_text() for text in lower.get_legend().get_texts()][:2] == ["x0", "x1"]
    assert upper.lines[-1].get_xdata()[0] == lower.lines[-1].get_xdata()[0] == model.alpha_


def test_it_stays_within_the_room_of_the_axes_that_it_is_given():
    X, y = some_signal(60, 3)
    model = GDRegressor(alpha=[0, 0.1, 1]).fit(X, np.c_[y, -y])
    figure = Figure()
    _, right = figure.subplots(1, 2)
    assert plot.penalty_path(model, target=1, ax=right) is right
    figure.draw_without_rendering()
    assert min(each.get_position().x0 for each in figure.axes[1:]) > 0.5
    assert figure.axes[2].lines[0].get_ydata()[0] < 0


@pytest.mark.parametrize(("loss", "n_panels"), [("squared_error", 2), ("huber", 1)])
def test_a_model_that_withholds_rows_shows_what_it_can(tmp_path, loss, n_panels):
    model = saved(GDRegressor(alpha=[1, 0.1], loss=loss).fit(*table("level")), tmp_path)
    assert len(plot.penalty_path(model).figure.axes) == n_panels


@pytest.mark.parametrize("alpha", [[1e9], [0], [1e9, 1e8]])
def test_a_path_of_next_to_nothing_is_drawn(alpha):
    ax = plot.penalty_path(GDRegressor(alpha=alpha, l1_ratio=1).fit(*some_signal(40, 3)))
    ax.figure.draw_without_rendering()
    assert len(ax.lines[0].get_xdata()) == len(alpha)


def test_it_needs_an_alpha_that_was_chosen():
    with pytest.raises(InputError, match='alpha="cv"'):
        plot.penalty_path(GDRegressor(alpha=1).fit(*some_signal(40, 3)))


def test_the_contours_of_a_comparison_have_the_alpha_that_it_chose():
    X, y = some_signal(100, 2)
    minimum = plot.contours(compare(X, y, alpha="cv", learning_rates=[0.1, 0.2])).lines[-1].get_xydata()[0]
    np.testing.assert_allclose(minimum, GDRegressor(alpha="cv").fit(X, y).coef_)


@pytest.mark.parametrize("seed", [1, 2, np.random.default_rng(3)])
def test_the_lowest_loss_is_that_under_the_models_own_alpha(seed):
    X, y = some_signal(100, 12)
    model = GDRegressor(alpha="cv", l1_ratio=1, random_state=seed).fit(X, y)
    lowest = np.mean((y - model.predict(X)) ** 2) / 2 + model.alpha_ * abs(model.coef_) @ X.std(0)
    assert plot.loss(model, X, y, excess=False).lines[-1].get_ydata()[0] == pytest.approx(lowest)


def test_a_path_of_no_terms_has_only_its_errors():
    model = GDRegressor(formula="y ~ 1", alpha="cv").fit(pd.DataFrame({"y": np.arange(20.0)}))
    assert len(plot.penalty_path(model).figure.axes) == 1
