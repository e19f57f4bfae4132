"""Categories of many levels, however they are connected and stored, beside nearly collinear columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from gradfit import ConvergenceWarning, GDRegressor
from gradfit.linalg import forest, schur
from gradfit.linalg.forest import heaviest_forest
from tests.reference import dual_program, excess, indicators, least_squares_within, objective, slope_of

DESIGNS = ["one", "crossed", "nested", "chained", "islands", "three crossed", "nested and chained"]


def categories(design, n, levels, rng):
    """The codes of each category. The first has `levels` levels, and the others at most 60."""
    first = rng.permutation(n) % levels
    stretch = first * 59 // levels
    crossed, chained = rng.integers(40, size=n), stretch + (rng.random(n) < 0.1)
    return [first] + {
        "one": [],
        "crossed": [crossed],
        "nested": [stretch],
        "chained": [chained],
        "islands": [first % 6 * 5 + crossed % 5],
        "three crossed": [crossed, rng.integers(7, size=n)],
        "nested and chained": [first % 9, chained],
    }[design]


def stored(storage, numbers, codes):
    if storage == "frame":
        return (
            pd.DataFrame(numbers)
            .add_prefix("x")
            .assign(**{f"c{j}": pd.Categorical(own) for j, own in enumerate(codes)})
        )
    return sparse.hstack([*map(indicators, codes[1:]), numbers, indicators(codes[0])], format="csr")


def others(numbers, codes):
    """Every column but the first category's, as a dense matrix."""
    return np.column_stack([numbers, *(indicators(own).toarray() for own in codes[1:])])


def target(numbers, codes, rng):
    effects = sum(rng.normal(size=own.max() + 1)[own] for own in codes)
    return numbers.sum(1) + effects + 0.3 * rng.normal(size=len(numbers))


def hard_numbers(kind, n, rng):
    """Columns as a user has them, and well-conditioned ones with the same span."""
    if kind == "times":
        start, seconds = rng.integers(0, 10**8, n), rng.integers(1, 9, n)
        return 1.6e9 + np.c_[start, start + seconds], np.c_[start / 1e8, seconds]
    year = rng.integers(1995, 2024, n).astype(float)
    return np.vander(year, 4)[:, :3], np.vander((year - 2010) / 8, 4)[:, :3]


@pytest.mark.parametrize("storage", ["frame", "one-hot"])
@pytest.mark.parametrize(
    ("kind", "levels", "weighted"), [("times", 300, True), ("years", 1300, True), ("times", 4500, False)]
)
@pytest.mark.parametrize("design", DESIGNS)
def test_least_squares_beside_nearly_collinear_numbers(design, kind, levels, weighted, storage):
    rng, n = np.random.default_rng(levels), 3 * levels + 500
    codes, (numbers, easy) = categories(design, n, levels, rng), hard_numbers(kind, n, rng)
    X, y = stored(storage, numbers, codes), target(easy, codes, rng)
    w = 1e4 * rng.lognormal(size=n) * (rng.random(n) < 0.9) if weighted else None
    model = GDRegressor().fit(X, y, w)
    assert model.converged_
    optimum = least_squares_within(codes[0], others(easy, codes), y, w)
    assert np.average((model.predict(X) - optimum) ** 2, weights=w) <= 1e-10 * np.average(
        (y - optimum) ** 2, weights=w
    )


@pytest.mark.parametrize("storage", ["frame", "one-hot"])
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_two_large_categories_that_form_one_long_chain(learn, storage):
    """Worker i has two jobs in firm i and two in firm i + 1, so each pair's mean is fitted exactly."""
    rng, pair = np.random.default_rng(0), np.arange(12_000) // 2
    codes, numbers = [pair // 2, (pair + 1) // 2], rng.normal(size=(12_000, 2))
    X, y = stored(storage, numbers, codes), target(numbers, codes, rng)
    model = getattr(GDRegressor(), learn)(X, y)
    assert model.converged_
    assert excess(model.predict(X), None, y, optimum=least_squares_within(pair, numbers, y)) <= 1e-10


@pytest.mark.parametrize(("levels", "noise"), [(1500, 0.01), (6000, 0.01), (10_000, 0.1), (10_000, 1)])
def test_huber_on_a_chain_of_levels_beside_times(levels, noise):
    """The times' huge coefficients round the predictions, and their own steps. The first must not hide a fall
    along the chain, nor the second spoil the proof."""
    rng, n = np.random.default_rng(0), 4 * levels
    worker = rng.integers(levels, size=n)
    codes, (times, easy) = [worker, worker + rng.integers(2, size=n)], hard_numbers("times", n, rng)
    y = easy[:, 1] + sum(rng.normal(size=levels + 1)[own] for own in codes) + noise * rng.normal(size=n)
    given = {"loss": "huber", "epsilon": noise}
    hard, reference = (GDRegressor(**given).fit(stored("frame", each, codes), y) for each in (times, easy))
    assert hard.converged_

    # The same model, on the columns whose products do not cancel.
    start, end = hard.coef_[:2]
    all_but_first = [indicators(np.unique(own, return_inverse=True)[1])[:, 1:] for own in codes]
    of_levels = sparse.hstack(all_but_first) @ hard.coef_[2:]
    predictions = hard.intercept_ + 1.6e9 * (start + end) + easy @ [1e8 * (start + end), end] + of_levels
    best = objective(reference.predict(stored("frame", easy, codes)), None, y, **given)
    assert objective(predictions, None, y, **given) <= (1 + 1e-10) * best


def poorly_connected(graph, levels, rng):
    """Four rows for each worker, in firms that form a broken chain, or between which a tenth of them move."""
    worker, n_firms = np.arange(4 * levels) % levels, levels // 5
    if graph == "chain":
        return [worker, worker // 2 + rng.integers(0, 2, len(worker))]
    home, elsewhere = rng.integers(n_firms, size=levels)[worker], rng.integers(n_firms, size=len(worker))
    return [worker, np.where(rng.random(len(worker)) < 0.1, elsewhere, home)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("graph", "levels"), [("chain", 1500), ("movers", 300), ("movers", 1500)])
def test_partial_fit_while_the_levels_are_in_many_separate_groups(graph, levels, seed):
    """Their null directions must not take up rounding, from the steps or from the stored sums."""
    rng, n = np.random.default_rng(seed), 4 * levels
    codes, (numbers, easy) = poorly_connected(graph, levels, rng), hard_numbers("times", n, rng)
    of_level = rng.normal(size=levels)[codes[0]]
    X, y, model = stored("frame", np.c_[numbers, of_level], codes), target(easy, codes, rng), GDRegressor()
    for start in range(0, n, levels):
        model.partial_fit(X[start : start + levels], y[start : start + levels])
    assert model.converged_
    optimum = least_squares_within(codes[0], others(easy, codes), y)
    assert excess(model.predict(X), None, y, optimum=optimum) <= 1e-8


@pytest.mark.parametrize("storage", ["frame", "one-hot"])
def test_a_number_that_the_levels_determine(storage):
    rng = np.random.default_rng(0)
    codes = categories("crossed", 5000, 1200, rng)
    numbers = np.c_[rng.normal(size=5000), 1e3 * rng.normal(size=1200)[codes[0]] + np.sin(codes[1])]
    X, y = stored(storage, numbers, codes), target(numbers[:, :1], codes, rng)
    model, optimum = GDRegressor().fit(X, y), least_squares_within(codes[0], others(numbers[:, 0], codes), y)
    assert model.converged_
    assert excess(model.predict(X), None, y, optimum=optimum) <= 1e-10


@pytest.mark.parametrize("storage", ["frame", "one-hot"])
def test_a_number_that_is_constant_but_for_rounding_gets_0_beside_nested_levels(storage):
    rng = np.random.default_rng(0)
    codes = categories("nested", 5000, 1200, rng)
    of_level = rng.dirichlet(np.ones(3), 1200).sum(1)[codes[0]]
    numbers = np.c_[of_level, rng.normal(size=5000)]
    X, y = stored(storage, numbers, codes), target(numbers[:, 1:], codes, rng)
    model, optimum = GDRegressor().fit(X, y), least_squares_within(codes[0], numbers[:, 1:], y)
    assert model.coef_[0 if storage == "frame" else codes[1].max() + 1] == 0
    assert excess(model.predict(X), None, y, optimum=optimum) <= 1e-10


@pytest.mark.parametrize(
    "given",
    [
        {"loss": "huber", "epsilon": 0.2},
        {"loss": "squared_epsilon_insensitive", "epsilon": 0.2},
        {"alpha": 1e-4},
        {"alpha": 2e-4, "l1_ratio": 1},
        {"loss": "huber", "epsilon": 0.5, "alpha": 2e-4, "l1_ratio": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("design", ["one", "chained", "three crossed"])
def test_smooth_losses_meet_the_conditions_of_optimality(design, given):
    rng = np.random.default_rng(0)
    codes, numbers = categories(design, 6000, 1200, rng), rng.normal(size=(6000, 2))
    X, y, w = stored("one-hot", numbers, codes), target(numbers, codes, rng), rng.uniform(0.2, 3, 6000)
    model, loss = GDRegressor(**given).fit(X, y, w), {"loss": "squared_error", "epsilon": 0} | given
    slopes = w / w.sum() * slope_of(model.predict(X) - y, loss["loss"], loss["epsilon"])
    l1 = model.alpha * model.l1_ratio
    gradient = slopes @ X + (model.alpha - l1) * model.coef_
    violation = np.where(model.coef_, gradient + l1 * np.sign(model.coef_), np.maximum(abs(gradient) - l1, 0))
    assert model.converged_
    assert slopes.sum() ** 2 + np.sum(violation**2 / (w / w.sum() @ X**2)) <= 1e-10


@pytest.mark.parametrize(("quantile", "alpha"), [(0.5, 0), (0.95, 0), (0.3, 2e-4)])
@pytest.mark.parametrize("design", ["one", "nested", "chained", "three crossed"])
def test_quantiles_match_the_linear_program(design, quantile, alpha):
    rng = np.random.default_rng(0)
    codes, numbers = categories(design, 1500, 300, rng), rng.normal(size=(1500, 2))
    X, y, w = stored("one-hot", numbers, codes), target(numbers, codes, rng), rng.integers(1, 4, 1500)
    given = {"loss": "quantile", "quantile": quantile, "alpha": alpha, "l1_ratio": 1}
    model, A = GDRegressor(**given).fit(X, y, w), sparse.hstack([np.ones((1500, 1)), X])
    best = dual_program(A, y, w, quantile, l1=alpha * (np.arange(A.shape[1]) > 0))
    assert model.converged_
    assert objective(model.predict(X), model.coef_, y, w, **given) == pytest.approx(best, rel=1e-8)


@pytest.mark.parametrize("storage", ["frame", "one-hot"])
@pytest.mark.parametrize(
    ("design", "levels"), [("one", 9000), ("crossed", 1300), ("nested and chained", 1300)]
)
def test_intervals_beside_any_number_of_levels(design, levels, storage):
    rng, n = np.random.default_rng(0), 3 * levels
    codes, (numbers, easy) = categories(design, n, levels, rng), hard_numbers("times", n, rng)
    X, y, rest = stored(storage, numbers, codes), target(easy, codes, rng), others(easy, codes)
    within = rest - (indicators(codes[0]).T @ rest / 3)[codes[0]]
    axes, lengths, _ = np.linalg.svd(within, full_matrices=False)
    axes = axes[:, lengths > 1e-9]
    freedom, leverages = n - levels - axes.shape[1], 1 / 3 + np.vecdot(axes, axes)
    variance = np.sum((y - least_squares_within(codes[0], rest, y)) ** 2) / freedom
    widths = 2 * stats.t.ppf(0.975, freedom) * np.sqrt(variance * (1 + leverages))
    found = GDRegressor().fit(X, y).predict_interval(X[:40])
    np.testing.assert_allclose(np.diff(found)[:, 0], widths[:40], rtol=1e-6)


@pytest.mark.parametrize("storage", ["frame", "one-hot"])
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("design", "levels"), [("one", 5000), ("crossed", 2500), ("nested and chained", 700)]
)
def test_partial_fit_is_exact_beside_any_number_of_levels(design, levels, first, storage):
    rng, n = np.random.default_rng(0), 4 * levels
    codes, (numbers, easy) = categories(design, n, levels, rng), hard_numbers("times", n, rng)
    codes[0][:levels] = np.arange(levels)  # so that the first chunk has every level
    X, y, w = stored(storage, numbers, codes), target(easy, codes, rng), rng.uniform(0.5, 2, n)
    model = getattr(GDRegressor(), first)(X[: 2 * levels], y[: 2 * levels], w[: 2 * levels])
    for rows in (slice(2 * levels, n - 7), slice(n - 7, n)):
        model.partial_fit(X[rows], y[rows], w[rows])
    optimum = least_squares_within(codes[0], others(easy, codes), y, w)
    assert model.converged_
    assert excess(model.predict(X), None, y, w, optimum) <= 1e-8


def slopes_on_times(levels, rng):
    """A frame whose times lie far from 0, the design of `t * g` on centred times, and a target."""
    code, seconds = np.arange(8 * levels) % levels, rng.uniform(0, 300, 8 * levels).round(2)
    frame = pd.DataFrame({"t": 1.7e9 + seconds, "g": pd.Categorical(code)})
    centred = (frame.t.to_numpy() - 1.7e9 - 150) / 100
    design = sparse.hstack([indicators(code), indicators(code).multiply(centred[:, None])], format="csr")
    return frame, design, design @ rng.normal(size=2 * levels) + 0.3 * rng.normal(size=len(code))


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_quantiles_with_a_slope_on_times_for_each_level(quantile):
    frame, design, y = slopes_on_times(300, np.random.default_rng(0))
    model = GDRegressor(formula="y ~ t * g", loss="quantile", quantile=quantile).fit(frame.assign(y=y))
    reached = objective(model.predict(frame), None, y, loss="quantile", quantile=quantile)
    assert model.converged_
    assert reached == pytest.approx(dual_program(design, y, quantile=quantile), rel=1e-6)  # raw terms cancel


@pytest.mark.parametrize("level", [0, 1e9])
def test_too_many_slopes_on_times_end_in_a_warning_wherever_the_target_lies(level):
    frame, _, y = slopes_on_times(6000, np.random.default_rng(0))
    with pytest.warns(ConvergenceWarning):
        model = GDRegressor(formula="y ~ t * g").fit(frame.assign(y=y + level))
    assert not model.converged_


@pytest.mark.parametrize("given", [{"loss": "quantile"}, {"loss": "epsilon_insensitive", "epsilon": 0.1}])
def test_columns_that_differ_by_float32s_rounding_are_collinear_under_a_kink(given):
    rng = np.random.default_rng(0)
    codes, metres = categories("one", 3000, 400, rng), rng.uniform(1, 2, 3000)
    X = stored("frame", np.c_[metres, metres / 0.3048].astype(np.float32), codes)
    model = GDRegressor(**given).fit(X, target(metres[:, None], codes, rng))
    assert model.converged_
    assert abs(model.coef_[:2]).max() < 2


@pytest.mark.parametrize("design", ["crossed", "chained", "islands", "three crossed", "nested and chained"])
def test_quantiles_preconditioned_by_the_heaviest_links(design, monkeypatch):
    """Thresholds are moved so that a small table takes the way of one whose factor would be too costly."""
    forests = []
    monkeypatch.setattr(forest, "heaviest_forest", lambda C: forests.append(1) or heaviest_forest(C))
    monkeypatch.setattr(schur, "fits_as_matrix", lambda size: False)
    monkeypatch.setattr(schur, "_SPARSE_FACTOR_TIME", np.inf)
    monkeypatch.setattr(schur, "_PATIENCE", 0)
    rng = np.random.default_rng(0)
    codes, numbers = categories(design, 3000, 600, rng), rng.normal(size=(3000, 2))
    X, y = stored("frame", numbers, codes), target(numbers, codes, rng)
    model, A = GDRegressor(loss="quantile").fit(X, y), stored("one-hot", numbers, codes)
    assert forests
    assert model.converged_
    assert objective(model.predict(X), None, y, loss="quantile") == pytest.approx(
        dual_program(A, y), rel=1e-8
    )
