"""The pictures that a teacher draws show the steps that were taken, and only true minima."""

import base64
import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

import gradfit
from gradfit import DivergenceError, GDRegressor, InputError, minimize, plot
from gradfit.inputs.lookup import as_table
from gradfit.plot.ground import round_levels
from gradfit.plot.replay import raw_path

rng = np.random.default_rng(0)
X = rng.uniform(0, 2, (100, 1))
y = 4 + 3 * X[:, 0] + rng.normal(size=100)
A = np.c_[np.ones(100), X]
BEST = np.linalg.lstsq(A, y)[0]


def cost(theta):
    return ((np.atleast_2d(theta) @ A.T - y) ** 2).mean(axis=1) / 2


def by_hand(rate, count):
    path = [np.zeros(2)]
    for _ in range(count):
        path.append(path[-1] - rate * A.T @ (A @ path[-1] - y) / 100)
    return np.array(path)


def stepped(rate=0.1, epochs=30, **settings):
    return GDRegressor(learning_rate=rate, max_iter=epochs, tol=None, random_state=0, **settings).fit(X, y)


def failure(call, *arguments, **options):
    with pytest.raises(DivergenceError) as raised:
        call(*arguments, **options)
    return raised.value


def crosses(ax):
    return np.reshape([line.get_xydata() for line in ax.lines if line.get_marker() == "+"], (-1, 2))


def key(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def pixels(ax):
    drawn = io.BytesIO()
    ax.figure.savefig(drawn, format="png")
    return np.asarray(Image.open(drawn).convert("RGB"), dtype=float) / 255


def four_dips(v):
    return (v[0] ** 2 + v[1] - 11) ** 2 + (v[0] + v[1] ** 2 - 7) ** 2


@pytest.mark.parametrize("keep_path", [False, True])
@pytest.mark.parametrize("rate", [0.85, 3, 100])
def test_a_diverged_run_is_a_path_that_leads_away_within_the_view(ax, rate, keep_path):
    plot.contours(failure(stepped, rate, 1000, keep_path=keep_path), X, y, ax=ax)
    path = ax.lines[0].get_xydata()
    np.testing.assert_allclose(path, by_hand(rate, len(path) - 1))
    assert len(path) > 3
    assert cost(path[-1]) > 4 * cost(path[0])
    assert all(ax.viewLim.contains(*place) for place in path)
    np.testing.assert_allclose(crosses(ax), [BEST])


@pytest.mark.parametrize("draw", [plot.fit, plot.steps])
def test_a_diverged_run_is_a_line_that_swings_away(ax, draw):
    draw(failure(stepped, 1.0, 1000), X, y, ax=ax)
    misses = np.array([(line.get_ydata() - ax.lines[-1].get_ydata()).mean() for line in ax.lines[:-1]])
    assert len(misses) > 3
    assert (misses[1:] / misses[:-1] < -1).all()


def test_a_diverged_run_is_named_and_drawn_beside_a_sound_one(ax):
    plot.fit([stepped(), failure(stepped, 2, 1000)], X, y, ax=ax)
    assert key(ax) == ["rate 0.1", "rate 2 (diverged), step 3"]
    intercept, slope = by_hand(2, 3)[-1]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), intercept + slope * ax.lines[1].get_xdata())


@pytest.mark.parametrize("settings", [{"method": "sgd"}, {"optimizer": "momentum"}, {"degree": 3}])
@pytest.mark.parametrize("rate", [5, 1e200])
def test_any_failure_can_be_drawn(ax, rate, settings):
    error = failure(stepped, rate, 1000, **settings)
    for draw in (plot.contours, plot.fit, plot.loss):
        ax.clear()
        assert draw(error, X, y, ax=ax).lines
    assert pixels(ax).std() > 0


def test_a_comparison_in_which_every_run_diverged_has_paths(ax):
    plot.contours(gradfit.compare(X, y, rates=[1, 2]), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[:4], by_hand(1, 3))


def test_a_diverged_minimisation_is_drawn_about_the_true_minimum(ax):
    plot.contours(failure(minimize, lambda v: v @ v, [1, 3], learning_rate=1.1), ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[:4], np.outer((-1.2) ** np.arange(4), [1, 3]))
    np.testing.assert_allclose(crosses(ax), [[0, 0]], atol=1e-6)


def test_the_cross_is_at_the_minimum_and_not_at_the_last_step(ax):
    plot.contours(minimize(lambda v: v @ v, [1, 3], learning_rate=0.1, max_iter=3), ax=ax)
    np.testing.assert_allclose(crosses(ax), [[0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (lambda v: v[0] ** 2 - v[1] ** 2, [1, 0]),
        (lambda v: -v @ v, [0, 0]),
        (lambda v: v[0] + v[1], [0, 0]),
        (lambda v: v[0] ** 3, [0]),
    ],
    ids=["saddle", "peak", "slope", "inflection"],
)
@pytest.mark.parametrize("rate", ["auto", 0.1])
def test_where_there_is_no_minimum_none_is_marked(ax, f, start, rate):
    plot.contours(minimize(f, start, learning_rate=rate, max_iter=20), ax=ax)
    assert not len(crosses(ax))
    assert "minimum" not in key(ax)


def test_each_minimum_that_runs_reach_is_marked_once(ax):
    plot.contours([minimize(four_dips, start) for start in ([3, 3], [2, 2], [-3, 3], [-4, -3])], ax=ax)
    wanted = [[-3.779310, -3.283186], [-2.805118, 3.131313], [3, 2]]
    np.testing.assert_allclose(sorted(crosses(ax).tolist()), wanted, atol=1e-5)


def test_with_no_intercept_the_loss_is_a_graph_whose_lowest_point_is_marked(ax):
    plot.contours(stepped(fit_intercept=False), X, y, ax=ax)
    slopes, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights, cost(np.c_[0 * slopes, slopes]))
    slope = np.linalg.lstsq(X, y)[0][0]
    np.testing.assert_allclose(crosses(ax), [[slope, *cost([0, slope])]])


def test_the_lines_and_the_dots_beside_them_are_the_same_steps():
    pair = Figure().subplots(1, 2)
    left, right = plot.descent(stepped(), X, y, at=[0, 3, 30], ax=pair)
    wanted, dots = by_hand(0.1, 30)[[0, 3, 30]], right.collections[-1]
    for line, (intercept, slope) in zip(left.lines, [*wanted, BEST], strict=True):
        np.testing.assert_allclose(line.get_ydata(), intercept + slope * line.get_xdata(), atol=1e-12)
    np.testing.assert_allclose(dots.get_offsets(), wanted)
    np.testing.assert_allclose(dots.get_facecolors(), [line.get_color() for line in left.lines[:3]])
    assert key(left) == ["start", "step 3", "step 30", "best fit"]


def test_the_path_lies_on_the_bowl():
    ax = plot.surface(stepped(), X, y, ax=Figure().add_subplot(projection="3d"))
    wanted = by_hand(0.1, 30)
    np.testing.assert_allclose(np.transpose(ax.lines[0].get_data_3d()), np.c_[wanted, cost(wanted)])
    assert ax.zz_dataLim.x0 == pytest.approx(cost(BEST))
    assert cost(wanted[0]) < ax.zz_dataLim.x1 < 1.2 * cost(wanted[0])
    assert pixels(ax).std() > 0


def test_a_contours_label_is_the_loss_where_it_stands(ax):
    plot.contours(stepped(), X, y, ax=ax)
    assert len(ax.texts) > 5
    for text in ax.texts:
        assert float(text.get_text()) == pytest.approx(cost(text.get_position())[0], rel=0.01)
    ax.clear()
    assert not plot.contours(stepped(), X, y, values=False, ax=ax).texts


def test_contour_levels_rise_at_any_scale():
    for low, span in rng.normal(size=(500, 2)) * 10.0 ** rng.integers(-5, 6, (500, 2)):
        levels = round_levels(np.array([low, low + abs(span)]))
        assert (np.diff([low, *levels, low + abs(span)]) > 0).all()


def test_the_plain_loss_starts_before_the_first_step(ax):
    plot.loss(stepped(), X, y, excess=False, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[np.arange(31), cost(by_hand(0.1, 30))])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), cost(BEST)[0])
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "linear")
    ax.clear()
    plot.loss(minimize(four_dips, [0, 0]), excess=False, ax=ax)
    assert ax.lines[0].get_xydata()[0].tolist() == [0, 170]


def test_the_plain_loss_of_a_failure_is_seen_to_rise_from_the_start(ax):
    plot.loss(failure(stepped, 0.9, 1000), X, y, excess=False, ax=ax)
    losses = ax.lines[0].get_ydata()
    np.testing.assert_allclose(losses, cost(by_hand(0.9, len(losses) - 1)))
    assert 10 * losses[0] < ax.get_ylim()[1] < 100 * losses[0]


def test_learning_curves_follow_the_theory_of_least_squares(ax):
    columns = rng.normal(size=(3000, 10))
    target = columns.sum(axis=1) + rng.normal(size=3000)
    plot.learning_curve(GDRegressor().fit(columns, target), columns, target, ax=ax)
    (rows, training), (_, held_out) = (line.get_data() for line in ax.lines)
    assert (np.diff(rows) > 0).all()
    assert rows[-1] == 2400
    enough = rows > 50
    np.testing.assert_allclose(training[enough], np.sqrt(1 - 11 / rows[enough]), rtol=0.1)
    np.testing.assert_allclose(held_out[enough], np.sqrt(1 + 11 / (rows[enough] - 12)), rtol=0.1)
    assert training[rows < 8].max() < 1e-6


def test_a_learning_curve_is_the_same_every_time(ax):
    for _ in range(2):
        plot.learning_curve(GDRegressor().fit(X, y), X, y, points=3, ax=ax)
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), ax.lines[3].get_xydata())


def test_paths_that_coincide_can_all_be_seen(ax):
    plot.contours([stepped(0.01, 100)] * 4, X, y, values=False, shade=False, ax=ax)
    image = pixels(ax)
    across, up = ax.transData.transform(by_hand(0.01, 20)[-1]).round().astype(int)
    patch = image[len(image) - up - 12 : len(image) - up + 12, across - 12 : across + 12].reshape(-1, 3)
    for line in ax.lines[:12:3]:
        assert (abs(patch - to_rgb(line.get_color())).max(axis=1) < 0.1).sum() > 5


def test_a_dot_is_one_step_and_a_crowd_of_steps_has_none(ax):
    plot.contours([stepped(0.1, 5), stepped(0.001, 1000)], X, y, ax=ax)
    assert ax.lines[0].get_markevery() == [1, 2, 3, 4, 5]
    assert ax.lines[3].get_markevery() == []


def test_a_notebook_is_given_a_moving_picture(ax):
    plot.animate(stepped(), X, y, frames=3, fps=1, ax=ax)
    encoded = ax.figure._repr_html_().split("data:image/gif;base64,")[1].removesuffix('">')
    assert Image.open(io.BytesIO(base64.b64decode(encoded))).n_frames == 3


def test_the_moving_line_keeps_pace_with_the_path(tmp_path):
    left, right = Figure().subplots(1, 2)
    plot.animate([stepped(epochs=2), stepped(0.2, 4)], X, y, tmp_path / "a.gif", fps=1, fit_ax=left, ax=right)
    for line, (intercept, slope) in zip(left.lines, [by_hand(0.1, 2)[-1], by_hand(0.2, 4)[-1]], strict=True):
        np.testing.assert_allclose(line.get_ydata(), intercept + slope * line.get_xdata())
    assert left.get_ylim()[0] < 0  # the line starts below all the rows


def test_a_learning_curve_leaves_out_sizes_that_are_too_small_to_fit(ax):
    plot.learning_curve(stepped(early_stopping=True), X, y, points=2, ax=ax)
    assert np.isfinite(ax.lines[1].get_ydata()).tolist() == [False, True]


def test_mistakes_are_explained(ax):
    model, error = stepped(), failure(stepped, 3)
    for call, message in [
        (lambda: plot.steps(model, X, y, at=[31], ax=ax), "from 0 to 30"),
        (lambda: plot.steps([model, model], X, y, ax=ax), "one run"),
        (lambda: plot.descent(model, X, y, ax=ax), "pair of axes"),
        (lambda: plot.animate(model, X, y, fit_ax=Figure().add_subplot(), ax=ax), "same figure"),
        (lambda: plot.surface(model, X, y, ax=ax), "3-D axes"),
        (lambda: plot.surface(minimize(np.cos, 1)), "one variable"),
        (lambda: plot.learning_curve(model, X, y, points=1, ax=ax), "2 or more"),
        (lambda: plot.contours(error, ax=ax), "pass X and y"),
        (lambda: plot.residuals(error, X, y, ax=ax), "fitted GDRegressor"),
        (lambda: plot.contours(pickle.loads(pickle.dumps(error)), X, y, ax=ax), "pickled"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.parametrize("state", [None, np.random.default_rng(0), np.random.RandomState(0)])
def test_a_shuffled_run_is_drawn_by_the_steps_that_it_took(state, ax):
    ends = []
    settings = {"method": "sgd", "learning_rate": 0.05, "max_iter": 3, "tol": None, "random_state": state}
    model = GDRegressor(callback=lambda epoch: ends.append([epoch.intercept, *epoch.coef]), **settings).fit(
        X, y
    )
    path = plot.contours(model, X, y, ax=ax).lines[0].get_xydata()
    np.testing.assert_allclose(path[100::100], ends)
    assert len(path) == 301


def test_a_run_that_stopped_early_is_repeated_on_the_rows_that_it_fitted():
    steps = {"method": "minibatch", "batch_size": 30, "learning_rate": 0.1, "max_iter": 3, "tol": None}
    model = GDRegressor(early_stopping=True, keep_path=True, **steps).fit(X, y)
    unkept = replace(model.model_, path=None)
    again = raw_path(unkept, as_table(X, y, None, unkept.settings).rows, diverged=False)
    np.testing.assert_array_equal(again[1 : 1 + len(model.path_), 0], model.path_)
