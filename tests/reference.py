"""Independent answers, in plain NumPy and SciPy."""

import math

import numpy as np
from scipy import optimize, sparse

LINKED = ("logistic", "poisson", "gamma", "tweedie")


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
    X = X - np.average(X, axis=0, weights=w) if X.size else X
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
    X,
    y,
    rate,
    epochs,
    batch,
    w=None,
    start=None,
    alpha=0.0,
    l1_ratio=0.0,
    rule=None,
    per_step=False,
    offset=None,
    **loss,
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
            eta = A[rows] @ theta + (0 if offset is None else offset[rows])
            has_link = loss.get("loss") in LINKED
            slopes = link_loss(eta, y[rows], **loss)[1] if has_link else slope_of(eta - y[rows], **loss)
            gradient = A[rows].T @ (w[rows] * slopes) / len(y[rows])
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


def link_loss(eta, y, loss, power=1.5):
    """Half the deviance of each row, its slope and its curvature, by the textbook's formulas."""
    if loss == "logistic":
        mean, rest = np.exp(-np.logaddexp(0, -eta)), np.exp(-np.logaddexp(0, eta))
        return np.logaddexp(0, (1 - 2 * y) * eta), np.where(y == 1, -rest, mean), mean * rest
    p, mean = {"poisson": 1, "gamma": 2}.get(loss, power), np.exp(eta)
    log_ratio = np.log(np.where(y > 0, y, 1)) - eta
    rising, falling = np.exp((2 - p) * eta), y * np.exp((1 - p) * eta * (y > 0))
    if p == 1:
        value = y * log_ratio - y + mean
    elif p == 2:
        value = y / mean - 1 - log_ratio
    else:
        value = y ** (2 - p) / (1 - p) / (2 - p) - falling / (1 - p) + rising / (2 - p)
    return value, rising - falling, (2 - p) * rising + (p - 1) * falling


def link_objective(eta, y, w=None, **loss):
    """In extended precision. Near its minimum a row's deviance cancels, so there its series is taken."""
    eta, y = np.longdouble(eta), np.longdouble(y)
    values = link_loss(eta, y, **loss)[0]
    if loss["loss"] != "logistic":
        p = {"poisson": 1, "gamma": 2}.get(loss["loss"], loss.get("power", 1.5))
        r = eta - np.log(np.where(y > 0, y, 1))
        series = sum(
            ((2 - p) ** (k - 1) - (1 - p) ** (k - 1)) * r**k / math.factorial(k) for k in range(2, 10)
        )
        values = np.where((y > 0) & (abs(r) < 0.01), y ** (2 - p) * series, values)
    return np.average(values, weights=w)


def independent_axes(X, w=None):
    """Orthogonal columns of mean square 1 that span [1, X]."""
    A = standardised(X, w, np.longdouble)
    _, lengths, axes = np.linalg.svd(A.astype(float), full_matrices=False)
    kept = lengths > 1e-12 * lengths[0]
    return A @ (axes[kept].T / lengths[kept] * np.sqrt(len(A)))


@np.errstate(all="ignore")
def link_optimum(X, y, w=None, offset=0.0, **loss):
    """η at the optimum of a loss with a link, by Newton's method with step halving."""
    A, w = independent_axes(X, w), np.ones(len(y)) if w is None else w
    level = 0.0 if loss["loss"] == "logistic" else np.log(np.average(y, weights=w)) - np.mean(offset)
    eta = np.longdouble(np.full(len(y), level) + offset)
    for _ in range(100):
        _, slope, curvature = (w * each for each in link_loss(eta, y, **loss))
        root = np.linalg.qr((A * np.sqrt(curvature)[:, None]).astype(float), mode="r")
        inverse = np.linalg.pinv(root, rcond=1e-14)
        change, now = A @ (inverse @ (inverse.T @ (slope @ A))), link_objective(eta, y, w, **loss)
        for length in 0.25 ** np.arange(15):
            if link_objective(eta - length * change, y, w, **loss) < now * (1 - 1e-16):
                eta = eta - length * change
                break
        else:
            break
    return eta


def link_excess(eta, X, y, w=None, offset=0.0, **loss):
    best = link_objective(link_optimum(X, y, w, offset, **loss), y, w, **loss)
    mean = link_objective(link_optimum(X[:, :0], y, w, offset, **loss), y, w, **loss)
    return float((link_objective(eta, y, w, **loss) - best) / max(best, 1e-6 * mean))


def is_separated(X, y, loss):
    """Whether some direction lowers a row's loss for ever and raises none, by a linear program."""
    A = independent_axes(X).astype(float)
    ways = 2 * y - 1 if loss == "logistic" else -1.0 * (y == 0)
    falls, held = A[ways != 0] * ways[ways != 0, None], A[ways == 0]
    if not len(falls):
        return False
    result = optimize.linprog(
        -falls.sum(axis=0),
        A_ub=-falls,
        b_ub=np.zeros(len(falls)),
        A_eq=held if len(held) else None,
        b_eq=np.zeros(len(held)) if len(held) else None,
        bounds=(-1, 1),
        options={"time_limit": 5},
    )
    return bool(result.success and -result.fun > 1e-6)


def outcome(eta, loss, rng):
    """A random target whose mean is the inverse link of η."""
    if loss == "logistic":
        return 1.0 * (rng.random(len(eta)) < 1 / (1 + np.exp(-eta)))
    if loss == "gamma":
        return rng.gamma(3, np.exp(eta) / 3)
    counts = 1.0 * rng.poisson(np.exp(eta))
    return counts if loss == "poisson" else counts * rng.gamma(4, 1 / 4, len(eta))
