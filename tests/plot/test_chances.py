"""Pictures of fits under a link are in the target's own units."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from gradfit import GDClassifier, GDRegressor, InputError, plot, summarize
from tests.reference import tame
from tests.rows.suite import estimator, linked


def test_calibration_sets_each_groups_outcomes_against_its_chances():
    X, y = linked(tame, 400, 2, "logistic")
    model = GDClassifier().fit(X, y)
    chances = model.predict_proba(X)[:, 1]
    groups = np.argsort(chances).reshape(4, 100)
    dots = plot.calibration(model, X, y, groups=4).containers[0].lines[0]
    np.testing.assert_allclose(dots.get_xydata(), np.c_[chances[groups].mean(1), y[groups].mean(1)])


def test_each_boundary_is_where_that_steps_chance_is_a_half():
    X, y = linked(tame, 200, 2, "logistic")
    model = GDClassifier(learning_rate=1.0, keep_path=True).fit(X, y)
    ax = plot.boundary(model, X, y, at=[0, 5])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0.0", "1.0", "step 5", "best fit"]
    places = ax.collections[2].get_paths()[0].vertices
    np.testing.assert_allclose(model.path_[4, 0] + places @ model.path_[4, 1:], 0, atol=1e-12)
    with pytest.raises(InputError, match="GDClassifier of two numeric columns"):
        plot.boundary(GDRegressor().fit(X, y), X, y)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_the_fitted_curve_is_the_mean_among_the_rows_as_they_are(loss):
    X, y = linked(tame, 100, 1, loss)
    model = estimator(loss).fit(X, y)
    ax = plot.fit(model, X, y)
    grid, curve = ax.lines[0].get_data()
    mean = model.predict_proba(grid[:, None])[:, 1] if loss == "logistic" else model.predict(grid[:, None])
    np.testing.assert_allclose(curve, mean)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[X, y])


@pytest.mark.parametrize("loss", ["logistic", "gamma"])
@pytest.mark.parametrize(
    "name",
    ["predicted", "residuals", "coefficients", "contours", "steps", "surface", "learning_curve", "fit"],
)
def test_the_other_pictures_take_a_loss_with_a_link(name, loss):
    X, y = linked(tame, 100, 2, loss)
    assert getattr(plot, name)(estimator(loss, learning_rate=0.5).fit(X, y), X, y).has_data()


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_pictures_take_the_offset_that_the_fit_took(loss):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(200, 1)), rng.uniform(0, 3, 200)
    y = rng.poisson(np.exp(offset + 0.3 * X[:, 0])).astype(float)
    model = GDRegressor(loss=loss).fit(X, y, offset=offset)
    predictions = model.predict(X, offset=offset)

    def drawn(picture, **options):
        return picture(model, X, y, offset=offset, ax=Figure().add_subplot(), **options)

    def dots(picture):
        return np.asarray(drawn(picture).collections[0].get_offsets())

    np.testing.assert_allclose(dots(plot.predicted), np.c_[y, predictions])
    np.testing.assert_allclose(dots(plot.residuals)[:, 1], y - predictions, atol=1e-9)
    np.testing.assert_allclose(dots(plot.fit)[:, 1], y / np.exp(offset) if loss == "poisson" else y - offset)
    groups = drawn(plot.calibration, groups=2).containers[0].lines[0]
    np.testing.assert_allclose(groups.get_xdata(), np.sort(predictions).reshape(2, 100).mean(axis=1))
    slope = summarize(model, X, y, offset=offset).terms["x0"]
    (interval,) = drawn(plot.coefficients).collections[0].get_segments()
    np.testing.assert_allclose(interval[:, 0], [slope.ci_low, slope.ci_high])
