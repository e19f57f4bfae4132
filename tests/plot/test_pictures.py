import io
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.colors import to_rgb
from PIL import Image
from scipy import sparse
from scipy.optimize import rosen

import gradfit
from gradfit import DivergenceError, GDRegressor, InputError, plot
from gradfit.plot import lettering, style
from gradfit.plot.landscape import landscape
from gradfit.schedules import InverseTime
from tests import reference

ROOT = Path(__file__).parents[2]
WITH_DATA = [
    plot.loss,
    plot.fit,
    plot.contours,
    plot.residuals,
    plot.predicted,
    plot.coefficients,
    plot.steps,
]
rng = np.random.default_rng(0)
X = rng.uniform(0, 2, (60, 3))
y = 4 + X @ [3, -1, 0.2] + rng.normal(size=60)
x = X[:, :1]


def stepped(columns=x, **settings):
    settings = {"learning_rate": 0.1, "max_iter": 5, "tol": None, "random_state": 0} | settings
    return GDRegressor(**settings).fit(columns, y)


def rendered(ax):
    """The texts on the picture, after drawing it with any complaint about glyphs or layout as an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ax.figure.savefig(io.BytesIO(), format="raw", dpi=40)
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    return [each.get_text() for each in [ax.xaxis.label, ax.yaxis.label, *ax.get_yticklabels(), *legend]]


def _cases():
    frame = pd.DataFrame({"when": pd.date_range("2020", periods=60), "kind": list("abc") * 20})
    yield "frame", GDRegressor().fit(frame, y), frame, y
    yield "sparse, two targets", GDRegressor().fit(S := sparse.csr_array(X), np.c_[y, y]), S, np.c_[y, y]
    yield "polynomial", GDRegressor(degree=3, method="sgd", random_state=0, tol=0.1).fit(X, y), X, y
    yield "no intercept, lasso", stepped(fit_intercept=False, alpha=0.1, l1_ratio=1), x, y
    yield "constant target", GDRegressor().fit(x, 0 * y), x, 0 * y
    yield "one row", GDRegressor().fit(x[:1], y[:1]), x[:1], y[:1]
    yield "partial_fit", GDRegressor(learning_rate=0.01).partial_fit(x, y).partial_fit(x, y), x, y
    houses = gradfit.scan(ROOT / "examples" / "houses.csv")
    yield "file", GDRegressor().fit(houses, "price"), houses, "price"


@pytest.mark.parametrize("draw", WITH_DATA)
def test_each_picture_takes_any_model_and_returns_its_labelled_axes(draw, ax):
    for name, model, columns, target in _cases():
        ax.clear()
        assert draw(model, columns, target, ax=ax) is ax, name
        assert ax.get_xlabel(), name
    assert rendered(ax)


def test_a_loaded_model_can_be_drawn(tmp_path, ax):
    stepped().save(tmp_path / "model.json")
    for draw in WITH_DATA:
        assert draw(gradfit.load(tmp_path / "model.json"), x, y, ax=ax) is ax


def test_loss_curves_are_the_histories_and_are_named_by_what_differs(ax):
    runs = [stepped(method="batch"), stepped(method="sgd")]
    plot.loss(runs, x="updates", ax=ax)
    for line, run in zip(ax.lines, runs, strict=True):
        np.testing.assert_array_equal(line.get_data(), [run.history_["updates"], run.history_["loss"]])
    assert rendered(ax)[-2:] == ["batch", "sgd"]


def test_with_the_data_the_loss_is_the_excess(ax):
    model = stepped()
    drawn = plot.loss(model, x, y, ax=ax).lines[0].get_ydata()[-1]
    assert drawn == pytest.approx(reference.excess(model.predict(x), x, y))


def test_a_diverging_run_does_not_squash_the_others(ax):
    with pytest.raises(DivergenceError) as caught:
        stepped(learning_rate=3, max_iter=100)
    plot.loss({"good": stepped(), "_wild": caught.value}, ax=ax)
    assert ax.get_ylim()[1] < 1e9
    assert rendered(ax)[-1] == "_wild"


def test_a_schedule_draws_the_same_by_itself_and_from_a_fit(ax):
    plot.schedule(InverseTime(0.2), epochs=5, ax=ax)
    plot.schedule(stepped(learning_rate=InverseTime(0.2)), ax=ax)
    for line in ax.lines:
        np.testing.assert_allclose(line.get_ydata(), 0.2 / np.arange(1, 6))


def test_fitted_curves_are_the_predictions(ax):
    models = [GDRegressor(degree=degree).fit(x, y) for degree in (1, 2, 10)]
    plot.fit(models, x, y, ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), np.c_[x, y])
    for line, model in zip(ax.lines, models, strict=True):
        np.testing.assert_allclose(line.get_ydata(), model.predict(line.get_xdata()[:, None]), rtol=1e-9)


def test_among_several_columns_the_others_are_held_at_their_means(ax):
    model = GDRegressor().fit(X, y)
    plot.fit(model, X, y, ax=ax)
    adjusted = y - (X - X.mean(0))[:, 1:] @ model.coef_[1:]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[x, adjusted])


def test_residuals_and_predictions_are_the_models(ax):
    model = GDRegressor().fit(X, y)
    prediction = model.predict(X)
    plot.residuals(model, X, y, ax=ax)
    plot.predicted(model, X, y, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), np.c_[prediction, y - prediction])
    np.testing.assert_allclose(ax.collections[1].get_offsets(), np.c_[y, prediction])


def test_many_rows_become_a_density_that_counts_every_one(ax):
    many = rng.normal(size=(200_000, 1))
    target = many[:, 0] + rng.normal(size=len(many))
    target[5] = 40
    plot.predicted(GDRegressor().fit(many, target), many, target, ax=ax)
    assert not ax.collections
    assert ax.images[0].get_array().sum() == len(many)
    assert ax.get_xlim()[1] > 40


@pytest.mark.parametrize("standardize", [False, True])
def test_intervals_are_statsmodels(ax, standardize):
    plot.coefficients(GDRegressor().fit(X, y), X, y, level=0.9, standardize=standardize, ax=ax)
    wanted = sm.OLS(y, sm.add_constant(X)).fit().conf_int(0.1)[1:] * (X.std(0)[:, None] if standardize else 1)
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], wanted)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_the_contours_are_of_the_true_loss(loss):
    land = landscape(GDRegressor(loss=loss, alpha=0.3).fit(x, y), x, y, None, 0)
    wanted = reference.objective(1 - 2 * x[:, 0], np.array([-2.0]), y, alpha=0.3, loss=loss)
    assert land.height(np.array([1.0]), np.array([-2.0])) == pytest.approx([wanted])


@pytest.mark.parametrize("keep_path", [False, True])
def test_a_path_shows_every_update_whether_or_not_it_was_kept(ax, keep_path):
    plot.contours(stepped(method="sgd", keep_path=keep_path), x, y, ax=ax)
    wanted = np.r_[[[0, 0]], stepped(method="sgd", keep_path=True).path_]
    np.testing.assert_allclose(ax.lines[0].get_xydata()[:301], wanted)


def test_a_minimised_function_draws_its_path(ax):
    result = gradfit.minimize(rosen, [-1.2, 1])
    np.testing.assert_array_equal(plot.contours(result, ax=ax).lines[0].get_xydata(), result.path)
    ax.clear()
    line = plot.contours(gradfit.minimize(np.cos, 1), ax=ax).lines[1]
    np.testing.assert_allclose(line.get_ydata(), np.cos(line.get_xdata()))


@pytest.mark.parametrize("settings", [{}, {"rates": [0.1, 5]}, {"rates": [5, 1e200]}, {"degrees": [1, 2]}])
def test_a_comparison_plots_itself(ax, settings):
    assert gradfit.compare(x, y, **settings).plot(ax=ax) is ax
    assert rendered(ax)


def test_the_animation_is_a_gif_whose_frames_differ(ax, tmp_path):
    assert plot.animate(stepped(), x, y, tmp_path / "descent.gif", frames=4, fps=1, ax=ax) is ax
    with Image.open(tmp_path / "descent.gif") as gif:
        assert (gif.format, gif.n_frames) == ("GIF", 4)


@pytest.mark.parametrize("name", [r"$\oops{ US$", "a$ and b$", "面積（平方公尺）"])
def test_names_show_as_written(ax, name):
    if not name.isascii() and not lettering._fallbacks(frozenset(name)):
        pytest.skip("needs a Chinese font, such as Debian's fonts-wqy-microhei")
    frame = pd.DataFrame({name: x[:, 0]})
    model = GDRegressor().fit(frame, y)
    assert name in rendered(plot.fit({name: model}, frame, y, ax=ax))
    ax.clear()
    assert name in rendered(plot.coefficients(model, frame, y, ax=ax))


@pytest.mark.parametrize(
    "blindness",  # linear simulations of protanopia, deuteranopia and tritanopia
    [
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ],
)
def test_colours_stay_apart_for_colour_blind_readers(blindness):
    linear = np.array([to_rgb(colour) for colour in style.COLOURS]) ** 2.2
    seen = np.clip(linear @ np.transpose(blindness), 0, 1) ** (1 / 2.2)
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 0.1


def test_mistakes_are_explained(ax):
    model = GDRegressor().fit(X, y)
    for call, message in [
        (lambda: plot.residuals(model, ax=ax), "pass X and y"),
        (lambda: plot.loss("model", ax=ax), "fitted GDRegressor"),
        (lambda: plot.loss(GDRegressor(), ax=ax), "not fitted"),
        (lambda: plot.fit(model, X, y, column="size", ax=ax), "'x0', 'x1', 'x2'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(InputError, match="two different"):
        plot.contours(model, X, y, plane=(1, "x0"), ax=ax)


@pytest.mark.parametrize("draw", [plot.fit, plot.steps, plot.contours, plot.surface, plot.coefficients])
def test_a_picture_along_a_term_says_that_a_bare_intercept_has_none(draw):
    table = pd.DataFrame({"y": y})
    with pytest.raises(InputError, match="only an intercept"):
        draw(GDRegressor(formula="y ~ 1").fit(table), table)


@pytest.mark.parametrize(
    ("draw", "options", "message"),
    [
        (plot.coefficients, {"top": 0}, "top must be a whole number, 1 or more"),
        (plot.animate, {"frames": 3.5}, "frames must be a whole number, 2 or more"),
        (plot.animate, {"path": "descent.mp4"}, r"end the name in \.gif"),
        (plot.contours, {"plane": 1}, "plane must name two"),
        (plot.fit, {"target": None}, "There is no target None"),
    ],
)
def test_a_wrong_option_is_named(draw, options, message):
    with pytest.raises(InputError, match=message):
        draw(stepped(), x, y, **options)


def test_a_schedule_needs_an_epoch():
    with pytest.raises(InputError, match="epochs must be a whole number, 1 or more"):
        plot.schedule(0.1, epochs=0)


def test_the_coefficients_of_one_target_are_drawn_from_the_summary_of_several():
    both = np.column_stack([y, -2 * y])
    ax = plot.coefficients(gradfit.summarize(GDRegressor().fit(X, both), X, both), target=1)
    expected = sm.OLS(-2 * y, sm.add_constant(X)).fit().params[1:]
    np.testing.assert_allclose(np.sort(ax.lines[-1].get_xdata()), np.sort(expected))


@pytest.mark.parametrize("draw", [plot.fit, plot.residuals, plot.predicted, plot.calibration])
def test_a_forgotten_offset_is_pointed_out(draw):
    model = GDRegressor().fit(x, y, offset=X[:, 1])
    with pytest.warns(gradfit.DataWarning, match="Pass theirs as offset="):
        draw(model, x, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error", gradfit.DataWarning)
        draw(model, x, y, offset=X[:, 1])


@pytest.mark.parametrize("draw", [plot.loss, plot.contours, plot.steps, plot.learning_curve])
@pytest.mark.parametrize("keyword", ["sample_weight", "offset"])
def test_a_picture_that_fits_again_says_what_it_lacks_of_the_fit(draw, keyword):
    given = {keyword: X[:, 1]}
    with pytest.warns(gradfit.DataWarning, match=f"{keyword}, which this picture does not take"):
        draw(GDRegressor().fit(x, y, **given), x, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error", gradfit.DataWarning)
        draw(gradfit.compare(x, y, learning_rates=[0.1], max_iter=3, **given))
        draw(stepped(early_stopping=True), x, y)
