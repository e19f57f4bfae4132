"""What differs only by the rounding of its own type is the same, and what differs by more is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gradfit import GDRegressor, summarize
from tests.reference import excess, least_squares

STORES = {"array": np.asarray, "sparse": sparse.csr_array, "frame": lambda X: pd.DataFrame(X).add_prefix("x")}

pytestmark = pytest.mark.parametrize("store", STORES.values(), ids=STORES)


def line(n):
    rng = np.random.default_rng(n)
    x = rng.normal(size=n)
    return x, 3 + 2 * x + rng.normal(size=n), rng


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("n", "total"), [(30, 1), (500, 100), (30_000, 1e-7)])
@pytest.mark.parametrize("how", ["fit", "weighted", "huber", "quantile", "partial_fit"])
def test_shares_that_add_up_to_a_constant_get_zero(store, dtype, n, total, how):
    x, y, rng = line(n)
    shares = rng.dirichlet(np.ones(4), n).astype(dtype)
    X = np.c_[x.astype(dtype), (shares * dtype(total)).sum(1)]
    assert np.ptp(X[:, 1]) > 0
    model = GDRegressor(loss=how if how in ("huber", "quantile") else "squared_error")
    learn = model.partial_fit if how == "partial_fit" else model.fit
    learn(store(X), y, rng.lognormal(size=n) if how == "weighted" else None)
    assert model.coef_[1] == 0
    assert model.coef_[0] == pytest.approx(2, abs=4 / n**0.5)


@pytest.mark.parametrize("n", [50, 20_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_one_float32_quantity_in_two_units_is_collinear(store, n, weighted):
    x, y, rng = line(n)
    celsius, w = 15 + 8 * x, rng.lognormal(size=n) if weighted else None
    X = np.c_[celsius, 1.8 * celsius + 32, rng.normal(size=n)].astype(np.float32)
    model = GDRegressor().fit(store(X), y, w)
    summary = summarize(model, store(X), y, w)
    assert model.converged_
    assert (summary.collinear, summary.degrees_of_freedom) == ([["x0", "x1"]], n - 3)
    assert abs(model.coef_).max() < 1
    np.testing.assert_allclose(model.predict(store(X)), least_squares(X[:, ::2], y, w), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "difference"), [(np.float32, 1e-5), (np.float64, 1e-7), (np.float64, 1e-11)]
)
def test_columns_that_differ_by_more_than_rounding_are_told_apart(store, dtype, difference):
    x, y, rng = line(400)
    hidden = rng.normal(size=400)
    X, y = np.c_[x, x + difference * hidden].astype(dtype), y + 5 * hidden
    model, easy = GDRegressor().fit(store(X), y), np.c_[X[:, 0], X[:, 1].astype(float) - X[:, 0]]
    assert model.converged_
    assert not summarize(model, store(X), y).collinear
    predictions = model.intercept_ + easy @ [model.coef_.sum(), model.coef_[1]]
    assert excess(predictions, easy, y) <= 1e-8


@pytest.mark.parametrize("given", [{}, {"loss": "huber", "epsilon": 1.0}, {"loss": "quantile"}], ids=str)
def test_a_ridge_below_float32s_rounding_still_shares_a_copy_by_its_own_units(given, store):
    rng = np.random.default_rng(0)
    x = (1e6 + 1e5 * rng.normal(size=200)).astype(np.float32)
    model = GDRegressor(alpha=1e-4, **given).fit(store(np.c_[x, 4 * x]), x + 1e3 * rng.normal(size=200))
    assert model.converged_
    assert model.coef_[1] == pytest.approx(4 * model.coef_[0], rel=1e-3)
