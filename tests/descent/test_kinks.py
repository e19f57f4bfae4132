"""Losses with a kink, on tables so large that only a band of rows is solved, and with extreme settings."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradfit
from gradfit import GDRegressor
from gradfit.descent.kinks import route
from gradfit.descent.task import Task
from gradfit.inputs import scanned
from gradfit.inputs.lookup import as_table
from gradfit.problem.exact import exact_dots
from gradfit.problem.settings import Settings
from gradfit.rows import stream
from tests.reference import dual_program, linear_program, objective

N, D = 6000, 6
KINDS = ["plain", "ties", "mostly zero", "rare indicators", "weights", "outliers", "sorted", "collinear"]
SETTINGS = {
    "median": {"loss": "quantile", "quantile": 0.5},
    "tail": {"loss": "quantile", "quantile": 0.99},
    "no intercept": {"loss": "quantile", "quantile": 0.2, "fit_intercept": False},
    "lasso": {"loss": "quantile", "quantile": 0.9, "alpha": 0.003, "l1_ratio": 1},
    "tube": {"loss": "epsilon_insensitive", "epsilon": 0.5},
}


@pytest.fixture
def band(monkeypatch):
    """A modest table takes the route of a large one, or the test fails."""
    calls, by_band = [], route.by_band
    monkeypatch.setattr("gradfit.descent.kinks.band._FEWEST_BAND_CELLS", 0)
    monkeypatch.setattr(route, "by_band", lambda *given: calls.append(1) or by_band(*given))
    yield
    assert calls, "this table no longer exercises the band"


@cache
def table(kind):
    rng = np.random.default_rng(KINDS.index(kind))
    X, w = rng.normal(size=(N, D)), None
    y = 2 + X @ np.arange(D) + rng.standard_t(3, N)
    if kind == "ties":
        X, y = X.round(), (y / 4).round()
    elif kind == "mostly zero":
        y *= rng.random(N) < 0.2
    elif kind == "rare indicators":
        X[:, :3] = 0
        X[[5, 1000, 1001, 3000, 4001, 5999], [0, 1, 1, 2, 2, 2]] = 1
        y += X[:, :3] @ [500, -80, 3]
    elif kind == "weights":
        w = rng.lognormal(0, 2.5, N) * (rng.random(N) < 0.8)
    elif kind == "outliers":
        y[::40] += 1e5 * rng.normal(size=N // 40)
        X[::701, 0] *= 300
    elif kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "collinear":
        X[:, 0], X[:, 1] = X[:, 2] + X[:, 3], 3.0
    return X, y, w


def least_objective(X, y, w, given):
    A = np.c_[np.full(len(y), float(given.get("fit_intercept", True))), X]
    l1 = given.get("alpha", 0) * (np.arange(A.shape[1]) > 0)
    return dual_program(A, y, w, given.get("quantile"), given.get("epsilon"), l1)


def assert_optimal(model, X, y, w, given):
    meaning = {name: value for name, value in given.items() if name != "fit_intercept"}
    reached = objective(model.intercept_ + X @ model.coef_, model.coef_, y, w, **meaning)
    assert model.converged_
    assert reached == pytest.approx(least_objective(X, y, w, given), rel=1e-8)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_band_gives_the_linear_programs_optimum(band, kind, name):
    assert_optimal(GDRegressor(**SETTINGS[name]).fit(*table(kind)), *table(kind), SETTINGS[name])


@pytest.mark.parametrize(
    ("kind", "name"),
    [("ties", "median"), ("rare indicators", "lasso"), ("weights", "tube"), ("sorted", "no intercept")],
)
@pytest.mark.parametrize("source", ["sparse", "streamed", "dask"])
def test_the_band_from_any_source_of_rows(band, source, kind, name, tmp_path, monkeypatch):
    X, y, w = table(kind)
    if source == "sparse":
        rows = sparse.csr_array(X), y, w
    elif source == "dask":
        chunks = (0, 1, 2500, N - 2501)
        rows = pytest.importorskip("dask.array").from_array(X, (chunks, D)), y, w
    else:
        monkeypatch.setattr(scanned, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(stream, "BLOCK_CELLS", 5000)
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y, **{} if w is None else {"w": w})
        frame.to_parquet(tmp_path / "table.parquet")
        rows = gradfit.scan(tmp_path / "table.parquet"), "y", None if w is None else "w"
    assert_optimal(GDRegressor(**SETTINGS[name]).fit(*rows), X, y, w, SETTINGS[name])


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n", "d"), [(60, 25), (40, 120), (400, 8)])
@pytest.mark.parametrize(("quantile", "alpha"), [(0.001, 1e-4), (0.995, 1e-6), (0.99, 0.05)])
def test_extreme_quantiles_with_l1_on_skewed_columns(quantile, alpha, n, d, store):
    rng = np.random.default_rng(n)
    X, w = rng.lognormal(0, 2, (n, d)) * (rng.random((n, d)) < 0.7), rng.integers(0, 4, n)
    y = X / X.std(0) @ rng.normal(size=d) + rng.normal(size=n)
    given = {"loss": "quantile", "quantile": quantile, "alpha": alpha, "l1_ratio": 1}
    assert_optimal(GDRegressor(**given).fit(store(X), y, w), X, y, w, given)


@pytest.mark.parametrize("seed", range(12))
def test_weights_that_span_many_orders_of_magnitude(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 5))
    y, w = X.sum(1) + rng.standard_t(2, 400), np.exp(4 * rng.normal(size=400))
    model = GDRegressor(loss="quantile", quantile=0.9).fit(X, y, w)
    errors = y - model.predict(X)
    reached = np.average(np.maximum(0.9 * errors, -0.1 * errors), weights=w)
    assert model.converged_
    assert reached <= linear_program(X, y, w, quantile=0.9) * (1 + 1e-8)


@pytest.mark.parametrize("loss", ["huber", "quantile", "squared_epsilon_insensitive"])
def test_a_target_far_from_zero_does_not_loosen_the_tolerance_of_a_fit_without_an_intercept(loss):
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(200), rng.normal(size=(200, 3))]
    y = 1e6 + X[:, 1] + rng.normal(size=200)
    settings = {"loss": loss, "epsilon": 0.5, "fit_intercept": False}
    task = Task(as_table(X, y, None, Settings(**settings)).rows, Settings(**settings))
    of_the_mean = objective(np.full(200, y.mean()), None, y, loss=loss, epsilon=0.5)
    assert task.solver(0).accuracy.baseline[0] == pytest.approx(of_the_mean)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("given", [{"loss": "quantile"}, {"loss": "epsilon_insensitive", "epsilon": 0.1}])
def test_a_bound_does_not_hide_a_weak_direction(given, seed):
    """Minus a start and an end, in milliseconds, give a duration with two huge positive coefficients."""
    rng = np.random.default_rng(seed)
    start, duration = 1.7e12 + rng.integers(0, 10**11, 500), rng.integers(1, 21, 500)
    X, y = np.c_[-start, start + duration], 0.15 * duration + 0.3 * rng.normal(size=500)
    model = GDRegressor(positive=True, **given).fit(X, y)
    best = linear_program(np.c_[start, duration], y, epsilon=given.get("epsilon"))
    assert model.converged_
    assert objective(model.predict(X), 0, y, **given) <= best * (1 + 1e-7)  # coefficients round by 1e-8 of J


def test_a_target_far_from_zero_is_not_taken_for_huge_coefficients(monkeypatch):
    monkeypatch.setattr("gradfit.descent.kinks.cancellation._exact_fit", None)
    X, y, _ = table("sorted")
    far, near = (GDRegressor(loss="quantile").fit(X, y + shift) for shift in (1e7, 0))
    np.testing.assert_allclose(far.coef_, near.coef_, atol=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-140])
@pytest.mark.parametrize("seed", range(4))
def test_two_huge_coefficients_and_nothing_else(seed, unit):
    rng = np.random.default_rng(seed)
    start, duration = rng.integers(-(10**8), 10**8, 200), rng.integers(1, 9, 200)
    X, y = np.c_[start, start + duration], duration + 0.1 * rng.normal(size=200)
    model = GDRegressor(loss="quantile", quantile=0.99).fit(X, unit * y)
    reached = objective(model.predict(X) / unit, 0, y, loss="quantile", quantile=0.99)
    assert model.converged_
    assert reached <= linear_program(np.c_[start, duration], y, quantile=0.99) * (1 + 1e-7)


def start_and_end(seed, n_rows, n_others, n_levels):
    """Two tables with the same span, one with an end time and one with a duration, y, and uneven weights."""
    rng = np.random.default_rng(seed)
    start, duration = rng.integers(1.6e9, 1.7e9, n_rows), rng.integers(1, 9, n_rows)
    others = np.c_[rng.normal(size=(n_rows, n_others)), np.eye(n_levels)[np.arange(n_rows) % n_levels, 1:]]
    y, w = duration + rng.normal(size=n_rows), 10 ** rng.uniform(0, 8, n_rows)
    return np.c_[start, start + duration, others], np.c_[start / 1e8, duration, others], y, w


@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")  # steps that stall have no proof
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("shape", "store"),
    [((28, 20, 1), np.asarray), ((320, 4, 300), sparse.csr_array)],
    ids=["dense", "levels"],
)
def test_an_end_time_fits_as_well_as_a_duration_under_uneven_weights(shape, store, seed):
    with_end, with_duration, y, w = start_and_end(seed, *shape)
    values = []
    for X in (with_end, with_duration):
        model = GDRegressor(loss="quantile").fit(store(X), y, w)
        misses = exact_dots(np.c_[y, np.ones(len(y)), X], np.r_[1, -model.intercept_, -model.coef_])
        values.append(np.average(np.abs(misses), weights=w))
    assert values[0] <= values[1] + 1e-9 * y.std()


def test_naming_the_plain_optimizer_keeps_the_direct_routes_tolerance():
    X, y = (each[:500] for each in table("plain")[:2])
    assert_optimal(
        GDRegressor(optimizer="plain", **SETTINGS["median"]).fit(X, y), X, y, None, SETTINGS["median"]
    )
