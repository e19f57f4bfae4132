"""Logistic and Poisson fits beside scikit-learn's solvers, glum and R's fixest.

Each section takes `shrink`, by which it divides its sizes, to try it out quickly.
"""

from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier

from benchmarks.harness import Race
from benchmarks.r import rscript, time_in_r
from gradfit import GDClassifier, GDRegressor
from gradfit.kernels.threads import thread_count
from tests.reference import link_loss, outcome

TOL = 1e-6  # on the peers' gradients, which leaves them an excess loss of about 1e-10
TRIES = 3


def table(n, d, loss):
    """Correlated columns, scaled as the peers need them, and a target of that kind."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    eta = X @ rng.standard_normal(d)
    return X, outcome(eta / eta.std() * (1.5 if loss == "logistic" else 0.5), loss, rng)


def objective(X, y, loss, alpha, model):
    coef = np.ravel(model.coef_)
    return link_loss(X @ coef + np.ravel(model.intercept_), y, loss)[0].mean() + alpha / 2 * coef @ coef


def race(job, X, y, loss, solvers, floor, alpha=0.0):
    given = {"alpha": alpha, "standardize": False}
    ours = GDClassifier(**given) if loss == "logistic" else GDRegressor(loss=loss, **given)
    if loss == "logistic":
        make = partial(LogisticRegression, C=1 / (alpha * len(y)) if alpha else np.inf)
    else:
        make = partial(PoissonRegressor, alpha=alpha)
    models = {f"scikit-learn ({name})": make(solver=name, tol=TOL, max_iter=1000) for name in solvers}
    if not sparse.issparse(X):
        family = "binomial" if loss == "logistic" else loss
        models["glum"] = GeneralizedLinearRegressor(family=family, alpha=alpha, gradient_tol=TOL)
    peers = {name: partial(model.fit, X, y) for name, model in models.items()}
    judge = partial(objective, X, y, loss, alpha)
    return Race(job, partial(ours.fit, X, y), peers, judge, floor, "above the best", relative=True).run()


def dense(shrink=1):
    for loss, n, d, floor in [
        ("logistic", 1_000_000 // shrink, 20, 2.5),
        ("logistic", 200_000 // shrink, 100, 2.5),
        ("poisson", 1_000_000 // shrink, 20, 2.5),
        ("poisson", 200_000 // shrink, 100, 2.5),
        ("logistic", 1000, 10, 1.5),
    ]:
        job = f"{loss.capitalize()}, {n:,} × {d}"
        yield race(job, *table(n, d, loss), loss, ["lbfgs", "newton-cholesky"], floor)


def sparse_ridge(shrink=1):
    n, d, rng = 200_000 // shrink, 20_000 // shrink, np.random.default_rng(0)
    X = sparse.random_array((n, d), density=30 / d, format="csr", rng=rng)
    y = outcome(X @ rng.normal(0, 0.5, d), "logistic", rng)
    job = f"Sparse logistic with a ridge, {n:,} × {d:,}"
    yield race(job, X, y, "logistic", ["lbfgs", "newton-cg"], 1.5, alpha=1 / n)


def stochastic(shrink=1):
    X, y = table(1_000_000 // shrink, 20, "logistic")
    ours = GDClassifier(method="sgd", learning_rate=1e-3, max_iter=5, tol=None, random_state=0)
    peer = SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=1e-3, max_iter=5, tol=None)
    job, peers = f"Five epochs of logistic SGD, {len(y):,} × 20", {"SGDClassifier": partial(peer.fit, X, y)}
    yield Race(
        job, partial(ours.fit, X, y), peers, partial(objective, X, y, "logistic", 0), 3, "log loss"
    ).run()


def levels(shrink=1):
    program, rng = rscript(["fixest"]), np.random.default_rng(0)
    n, n_levels = 1_000_000 // shrink, 50_000 // shrink
    numbers, codes = rng.standard_normal((n, 4)), rng.permutation(n) % n_levels
    y = outcome(1 + numbers @ [0.2, 0.1, -0.1, 0] + rng.normal(0, 0.3, n_levels)[codes], "poisson", rng)
    X = pd.DataFrame(numbers, columns=["x0", "x1", "x2", "x3"]).assign(g=pd.Categorical(codes))
    columns = {name: X[name].to_numpy(float) for name in X.columns} | {"y": y}
    setup = "library(fixest); rows <- data.frame(x0, x1, x2, x3, g = as.integer(g), y)"
    calls = {
        f"fixest (nthreads = {threads})": f"fepois(y ~ x0 + x1 + x2 + x3 | g, rows, nthreads = {threads})"
        for threads in {1, thread_count(None)}
    }
    timed = time_in_r(program, columns, setup, calls, "fitted(result)", TRIES)

    def value(answer):
        means = answer if isinstance(answer, np.ndarray) else answer.predict(X)
        return link_loss(np.log(means), y, "poisson")[0].mean()

    job, ours = f"Poisson, {n:,} rows, {n_levels:,} levels", partial(GDRegressor(loss="poisson").fit, X, y)
    yield Race(job, ours, {}, value, 1.5, "above the best", relative=True, timed=timed, tries=TRIES).run()


def rows(shrink=1):
    for section in (dense, sparse_ridge, stochastic, levels):
        yield from section(shrink)
