"""Independent answers, in plain NumPy and SciPy."""

import numpy as np
from scipy import optimize, sparse


def loss_of(r, loss="squared_error", epsilon=0.0, quantile=0.5):
    outside = np.maximum(abs(r) - epsilon, 0)
    return {
        "squared_error": lambda: r**2 / 2,
        "huber": lambda: np.where(abs(r) <= epsilon, r**2 / 2, epsilon * abs(r) - epsilon**2 / 2),
        "epsilon_insensitive": lambda: outside,
        "squared_epsilon_insensitive": lambda: outside**2,
        "quantile": lambda: np.maximum(-quantile * r, (1 - quantile) * r),
    }[loss]()


def slope_of(r, loss="squared_error", epsilon=0.0, quantile=0.5):
    outside = np.sign(r) * np.maximum(abs(r) - epsilon, 0)
    return {
        "squared_error": r,
        "huber": np.clip(r, -epsilon, epsilon),
        "epsilon_insensitive": np.sign(outside),
        "squared_epsilon_insensitive": 2 * outside,
        "quantile": np.where(r > 0, 1 - quantile, -quantile) * (r != 0),
    }[loss]


def objective(prediction, coef, y, w=None, alpha=0.0, l1_ratio=0.0, **loss):
    penalty = alpha * (l1_ratio * abs(coef).sum() + (1 - l1_ratio) * coef @ coef / 2) if alpha else 0.0
    return np.average(loss_of(prediction - y, **loss), weights=w) + penalty


def standardised(X, w=None, dtype=float):
    """[1, the columns that vary, centred and scaled]"""
    X = np.asarray(X, dtype=dtype)
    X = X[:, np.ptp(X if w is None else X[w > 0], axis=0) > 0]
    X = X - np.average(X, axis=0, weights=w)
    return np.c_[np.ones(len(X)), X / abs(X).max(axis=0)]


def least_squares(X, y, w=None):
    """The optimum's predictions, summed in extended precision: nearly collinear terms cancel."""
    A, root = standardised(X, w, np.longdouble), np.ones(len(y)) if w is None else np.sqrt(w)
    mean = np.average(y, weights=w)
    theta = np.linalg.lstsq(A.astype(float) * root[:, None], (y - mean) * root, rcond=1e-12)[0]
    return (mean + A @ theta).astype(float)


def excess(prediction, X, y, w=None, optimum=None):
    """The excess squared loss of some predictions."""
    optimum = least_squares(X, y, w) if optimum is None else optimum
    best, mean = (np.average((p - y) ** 2, weights=w) for p in (optimum, np.average(y, weights=w)))
    return (np.average((prediction - y) ** 2, weights=w) - best) / max(best, 1e-6 * mean)


def linear_program(X, y, w=None, quantile=0.5, epsilon=None):
    """The least quantile loss, or with `epsilon` the least epsilon-insensitive loss."""
    axes, lengths, _ = np.linalg.svd(standardised(X, w), full_matrices=False)
    A, n = sparse.csr_array(axes[:, lengths > 1e-12 * lengths[0]]), len(y)
    w, unit = np.ones(n) if w is None else w, y.std()
    target, tube = (y - y.mean()) / unit, (epsilon or 0.0) / unit
    over, under = (1 - quantile, quantile) if epsilon is None else (1, 1)
    eye, none = sparse.eye_array(n), sparse.csr_array((n, n))
    result = optimize.linprog(
        np.r_[np.zeros(A.shape[1]), over * w, under * w],
        A_ub=sparse.block_array([[A, -eye, none], [-A, none, -eye]]),
        b_ub=np.r_[target + tube, tube - target],
        bounds=[(None, None)] * A.shape[1] + [(0, None)] * (2 * n),
    )
    r = (A @ result.x[: A.shape[1]] - target) * unit
    name = "quantile" if epsilon is None else "epsilon_insensitive"
    return np.average(loss_of(r, name, epsilon or 0.0, quantile), weights=w)


def textbook(
    X, y, rate, epochs, batch, w=None, start=None, alpha=0.0, l1_ratio=0.0, rule=None, per_step=False, **loss
):
    """[intercept, coefficients] after every update, with the rows in order."""
    A = np.c_[np.ones(len(y)), X].astype(float)
    w = np.ones(len(y)) if w is None else w / w.mean()
    theta, path = np.zeros(A.shape[1]) if start is None else np.array(start, dtype=float), []
    penalised = np.arange(len(theta)) > 0
    for epoch in range(epochs):
        for first in range(0, len(y), batch):
            rows = slice(first, first + batch)
            step = rate(len(path) if per_step else epoch) if callable(rate) else rate
            gradient = A[rows].T @ (w[rows] * slope_of(A[rows] @ theta - y[rows], **loss)) / len(y[rows])
            gradient += alpha * (1 - l1_ratio) * theta * penalised
            theta = theta - step * (rule(gradient) if rule else gradient)
            theta = np.sign(theta) * np.maximum(abs(theta) - step * alpha * l1_ratio * penalised, 0)
            path.append(theta)
    return np.array(path)


def awkward(n, d, seed=0, noise=1.0):
    """Correlated, off-centre, badly scaled columns, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, d))
    Z += 2 * rng.standard_normal((n, 1))
    y = 5 + Z @ rng.standard_normal(d) + noise * rng.standard_normal(n)
    Z += rng.uniform(-20, 20, d)
    Z *= 10 ** rng.uniform(-2, 3, d)
    return Z, y


def tame(n=60, d=3, seed=0):
    """Columns on which a rate of about 0.05 is stable."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, d)) / np.sqrt(d)
    return X, 1 + X @ rng.normal(0, 2, d) + 0.3 * rng.standard_normal(n)


def indicators(codes):
    """A sparse column for each level."""
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def least_squares_within(codes, X, y, w=None):
    """The optimum's predictions with an effect for each level: least squares on what their means leave."""
    w, levels = np.ones(len(y)) if w is None else w, indicators(codes)
    table = np.c_[X, y]
    means = levels.T @ (w[:, None] * table) / np.maximum(levels.T @ w, 1e-300)[:, None]
    left, root = table - means[codes], np.sqrt(w)
    theta = np.linalg.lstsq(left[:, :-1] * root[:, None], left[:, -1] * root, rcond=1e-10)[0]
    return means[codes, -1] + left[:, :-1] @ theta


def dual_program(A, y, w=None, quantile=0.5, epsilon=None, l1=0.0):
    """The least loss with a kink, from the dual linear program, which is quick on many rows.

    A is the whole design, with any constant column. `l1` is the penalty on each of its columns."""
    w = np.ones(len(y)) if w is None else w / w.mean()
    A, l1 = sparse.csr_array(A), len(y) * np.broadcast_to(l1, A.shape[1])
    if epsilon is None:
        gains, columns, bounds = y, A.T, np.c_[(quantile - 1) * w, quantile * w]
    else:
        gains, columns = np.r_[y - epsilon, -y - epsilon], sparse.hstack([A.T, -A.T])
        bounds = np.c_[np.zeros(2 * len(y)), np.r_[w, w]]
    result = optimize.linprog(
        np.r_[-gains, np.zeros(len(l1))],
        A_eq=sparse.hstack([columns, sparse.eye_array(len(l1))]),
        b_eq=np.zeros(len(l1)),
        bounds=np.r_[bounds, np.c_[-l1, l1]],
        method="highs-ipm",
        options={"presolve": False},
    )
    assert result.success
    return -result.fun / len(y)
