"""Standardising and the optimality conditions, in a few lines of NumPy, and some tables for them."""

import numpy as np
import pandas as pd
from scipy import sparse

RARE_SPREAD = np.sqrt(0.02 * 0.98)


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, float)


def spreads(X, w=None):
    """Standard deviations, where a column of two values counts as at least 2% of the rarer."""
    X = dense(X) if w is None else dense(X)[w > 0]
    w = None if w is None else w[w > 0]
    deviations = np.sqrt(np.average((X - np.average(X, 0, w)) ** 2, 0, w))
    two_valued = ((X.min(0) == X) | (X.max(0) == X)).all(0)
    return np.where(
        np.ptp(X, axis=0) > 0, np.maximum(deviations, two_valued * RARE_SPREAD * np.ptp(X, axis=0)), 1.0
    )


def violation(model, X, y, w=None):
    """The worst violation of the KKT conditions along a least-squares path, relative to the largest pull."""
    X, results = dense(X), model.cv_results_
    w = np.full(len(y), 1 / len(y)) if w is None else w / w.sum()
    units = np.ones(X.shape[1]) if model.standardize is False else spreads(X, w)
    if model.fit_intercept:
        X, y = (X - w @ X) * (np.ptp(X, axis=0) > 0), y - w @ y
    Z, coef, alphas = X / units, results["coef"] * units, results["alpha"][:, None]
    gradient = ((coef @ Z.T - y) * w) @ Z + alphas * (1 - model.l1_ratio) * coef
    l1 = alphas * model.l1_ratio
    pull = -gradient if model.positive else abs(gradient)
    assert not model.positive or coef.min() >= 0
    violations = np.where(coef != 0, abs(gradient + l1 * np.sign(coef)), pull - l1)
    return violations.max() / np.sqrt((w @ Z**2).max() * (w @ y**2))


def some_signal(n, d, seed=0, noise=1.0, density=None):
    """Correlated columns of unlike sizes, of which a few matter."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1)) + 1
    if density:
        X *= rng.random((n, d)) < density
    y = 3 + X[:, :5] @ np.array([2, -1.5, 1, 0.7, 0.5])[:d] + noise * rng.standard_normal(n)
    X *= rng.uniform(0.5, 3, d)
    return (sparse.csr_array(X) if density else X), y


def with_categories(n=400, seed=0):
    """Two numbers, a flag, and categories of two, four and forty levels, some of which are in one row."""
    rng = np.random.default_rng(seed)
    codes = {
        "side": rng.integers(2, size=n),
        "kind": rng.integers(4, size=n),
        "town": rng.geometric(0.12, n) % 40,
    }
    X = pd.DataFrame(
        {"area": rng.uniform(30, 200, n), "age": rng.normal(40, 9, n), "flag": rng.random(n) < 0.02}
    )
    y = 0.02 * X.area - 0.05 * X.age + X.flag + rng.standard_normal(n)
    for name, values in codes.items():
        X[name] = [f"{name}{code:02}" for code in values]
        y += rng.standard_normal(40)[values]
    return X.astype({"flag": float}), y.to_numpy()


def terms_of(model, frame):
    """The columns of a model's terms, for a frame of numbers and categories."""
    columns = pd.get_dummies(frame, prefix_sep="[", dtype=float)
    columns.columns = [name + "]" if "[" in name else name for name in columns]
    return columns[model.term_names_].to_numpy(float)
