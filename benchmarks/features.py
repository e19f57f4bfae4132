"""Each loss, penalty and option on a large table, beside the solver that specialises in it."""

import sys
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.linear_model import HuberRegressor, Lasso, LinearRegression, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVR

from benchmarks.harness import Race, Skipped, awkward, extra_memory
from benchmarks.peers import Linear, elastic_net, least_squares, optional, scaled_conjugate_gradients
from benchmarks.r import rscript, time_in_r
from gradfit import GDRegressor
from tests.reference import objective

R_TRIES = 3
SHUFFLE_MARGIN = 0.05  # of J, by which the same steps differ if they take the rows in another order


def race(job, X, y, settings, peers, floor=1.0, w=None, **more):
    """Judged by how far each objective lies above the lowest that any contender reached."""
    meaning = {
        key: settings[key] for key in ("alpha", "l1_ratio", "loss", "epsilon", "quantile") if key in settings
    }

    def value(model):
        predictions = model.predict(X).reshape(len(y), -1).T
        coef = getattr(model, "coef_", None) if meaning.get("alpha") else 0
        return sum(
            objective(p, coef, t, w, **meaning)
            for p, t in zip(predictions, y.reshape(len(y), -1).T, strict=True)
        )

    ours = partial(GDRegressor(random_state=0, **settings).fit, X, y, w)
    return Race(job, ours, peers, value, floor, "above the best", relative=True, **more).run()


def word_counts(n, d, per_row, seed=0):
    """Columns as skewed as words are (Zipf's law)."""
    rng = np.random.default_rng(seed)
    shares = np.cumsum(1 / np.arange(10, d + 10))
    columns = rng.permutation(d)[np.searchsorted(shares, rng.random(n * per_row) * shares[-1])].astype(
        np.int32
    )
    X = sparse.csr_array(
        (np.ones(n * per_row), columns, np.arange(0, n * per_row + 1, per_row, dtype=np.int32)), (n, d)
    )
    X.sum_duplicates()
    return X, 3 + X @ rng.standard_normal(d) + rng.standard_normal(n)


def sparse_data():
    n, d = 500_000, 100_000
    X, y = word_counts(n, d, 40)
    # Ridge's own iterative solvers do not scale the columns, and take ten times as long.
    peers = {"SciPy's CG, columns scaled": partial(scaled_conjugate_gradients, X, y, 1.0, 1e-7)}
    yield race(f"Sparse ridge, {n:,} × {d:,}", X, y, {"alpha": 1 / n}, peers, 2)
    peer = SGDRegressor(
        alpha=1e-6, learning_rate="constant", eta0=0.003, max_iter=1, tol=None, random_state=0
    )
    steps = {"method": "sgd", "learning_rate": 0.003, "alpha": 1e-6, "max_iter": 1, "tol": None}
    peers = {"SGDRegressor": partial(peer.fit, X, y)}
    yield race(f"One sparse SGD epoch, {n:,} × {d:,}", X, y, steps, peers, 3, margin=SHUFFLE_MARGIN)
    X, y = word_counts(100_000, 20_000, 30, seed=1)
    by_column = X.tocsc()
    peers = {"Lasso": partial(Lasso(0.002, tol=1e-8).fit, by_column, y)}
    if skglm := optional("skglm"):
        peers["skglm"] = partial(
            skglm.Lasso(0.002, tol=1e-7).fit, by_column := sparse.csc_matrix(by_column), y
        )
        skglm.Lasso(0.002).fit(by_column[:200], y[:200])  # compiles it
    yield race("Sparse lasso, 100,000 × 20,000", X, y, {"alpha": 0.002, "l1_ratio": 1}, peers)


def polynomials():
    X, y = awkward(300_000, 10)
    X = (X - X.mean(0)) / X.std(0)
    y = y + X[:, 0] * X[:, 1] * X[:, 2]
    peer = make_pipeline(PolynomialFeatures(3, include_bias=False), Ridge(0, solver="cholesky", copy_X=False))
    row = race(
        "Degree 3, 300,000 × 10",
        X,
        y,
        {"degree": 3},
        {"PolynomialFeatures + Ridge": partial(peer.fit, X, y)},
        3,
    )
    calls = partial(GDRegressor(degree=3).fit, X, y), partial(peer.fit, X, y)
    row.check += ", memory " + "; ".join(f"{extra_memory(call) / 1e6:.0f} MB" for call in calls)
    yield row


def losses():
    X, y = awkward(200_000, 50)
    y += np.random.default_rng(1).standard_t(2, len(y))
    huber = make_pipeline(StandardScaler(), HuberRegressor(alpha=0, max_iter=1000)).fit(X, y)
    settings = {"loss": "huber", "epsilon": huber[-1].epsilon * huber[-1].scale_}
    peers = {"scaler + HuberRegressor": partial(huber.fit, X, y)}
    yield race("Huber, 200,000 × 50", X, y, settings, peers, 5)
    ours, job = partial(GDRegressor(loss="huber").fit, X, y), "Huber, `epsilon` from the data"
    # The two choose their scales differently, so they are judged by a loss that has none.
    yield Race(
        job, ours, peers, lambda model: np.mean(abs(model.predict(X) - y)), 5, "MAE", margin=1e-4
    ).run()
    X, y, loss = X[:50_000], y[:50_000], "squared_epsilon_insensitive"
    svr = make_pipeline(StandardScaler(), LinearSVR(epsilon=0.5, loss=loss, dual=False, random_state=0))
    peers = {"scaler + LinearSVR": partial(svr.fit, X, y)}
    yield race(f"`{loss}`, 50,000 × 50", X, y, {"loss": loss, "epsilon": 0.5}, peers)


def glmnet(X, y, alpha):
    """The time and the answer of one lasso in R, if R is there."""
    try:
        program = rscript(["glmnet"])
    except Skipped as reason:
        print(f"Skipped the peer glmnet: {reason}.", file=sys.stderr)
        return {}
    call = f"glmnet::glmnet(X, c(y), lambda = {alpha}, standardize = FALSE, thresh = 1e-10, maxit = 1e7)"
    timed = time_in_r(program, {"X": X, "y": y}, "", {"glmnet": call}, "coef(result)[, 1]", R_TRIES)
    return {name: (seconds, Linear(theta[0], theta[1:])) for name, (seconds, theta) in timed.items()}


def lasso(X, y, alpha):
    job, settings = f"Lasso, {len(X):,} × {X.shape[1]:,}", {"alpha": alpha, "l1_ratio": 1}
    return race(job, X, y, settings, elastic_net(X, y, alpha, 1), 2, timed=glmnet(X, y, alpha), tries=R_TRIES)


def penalties():
    X, y = awkward(500_000, 100)
    X = (X - X.mean(0)) / X.std(0)
    yield lasso(X, y, 0.05)
    net = {"alpha": 0.05, "l1_ratio": 0.5}
    yield race("Elastic net, 500,000 × 100", X, y, net, elastic_net(X, y, **net))
    yield race("Ridge, 500,000 × 100", X, y, {"alpha": 0.05}, least_squares(X, y, alpha=0.05))
    X, y = X[:100_000], y[:100_000]
    peers = {"LinearRegression (NNLS)": partial(LinearRegression(positive=True).fit, X, y)}
    yield race("`positive`, 100,000 × 100", X, y, {"positive": True}, peers)
    X, y = awkward(300, 3000, seed=2)
    yield lasso(np.asfortranarray((X - X.mean(0)) / X.std(0)), y, 0.5)


def options():
    X, y = awkward(400_000, 40, seed=3)
    rng = np.random.default_rng(0)
    w = rng.exponential(size=len(y))
    yield race("Weights, 400,000 × 40", X, y, {}, least_squares(X, y, w), w=w)
    Y = y[:, None] * rng.standard_normal(12) + rng.standard_normal((len(y), 12))
    yield race("12 targets, 400,000 × 40", X, Y, {}, least_squares(X, Y))
    twice = np.c_[X, X[:, :3]]
    peers = least_squares(twice, y, alpha=1e-6)  # which is what makes their factors possible
    yield race("Duplicate columns, 400,000 × 43", twice, y, {}, peers)
    peers = {
        "scaler + SGDRegressor": partial(
            make_pipeline(StandardScaler(), SGDRegressor(random_state=0)).fit, X, y
        )
    }
    for settings in ({"method": "sgd"}, {"method": "minibatch"}, {"optimizer": "adam"}):
        name = next(iter(settings.values()))
        yield race(f"Untuned {name}, 400,000 × 40", X, y, settings, peers)


def rows():
    for section in (sparse_data, polynomials, losses, penalties, options):
        yield from section()
