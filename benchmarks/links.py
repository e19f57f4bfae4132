"""Logistic and Poisson fits beside scikit-learn's solvers, scikit-learn-intelex, glum and R's fixest.

Each section takes `shrink`, by which it divides its sizes, to try it out quickly.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier

from benchmarks.harness import Race, warmed_up
from benchmarks.peers import optional
from benchmarks.r import rscript, time_in_r
from gradfit import GDClassifier, GDRegressor
from gradfit.kernels.threads import thread_count
from tests.reference import link_loss, outcome

EXCESS = 1e-10  # which gradfit proves, and a peer must reach
TRIES = 3
SHUFFLE_MARGIN = 0.002  # in the log loss, of the same steps in another order
CONTENDS, FIRST_CALL = 1.5, 0.1  # a peer races if one fit takes under so many times the least, plus seconds


def table(n, d, loss):
    """Correlated columns, scaled as the peers need them, and a target of that kind."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    eta = X @ rng.standard_normal(d)
    return X, outcome(eta / eta.std() * (1.5 if loss == "logistic" else 0.5), loss, rng)


def objective(X, y, loss, alpha, model):
    coef = np.ravel(model.coef_)
    return link_loss(X @ coef + np.ravel(model.intercept_), y, loss)[0].mean() + alpha / 2 * coef @ coef


def skewed_table(n, d, loss):
    """Columns that are far from normal: skewed amounts, counts and indicators, scaled as the peers need."""
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    X = np.c_[np.exp(0.7 * Z[:, 0::3]), np.round(np.exp(0.4 * Z[:, 1::3])), Z[:, 2::3] > 1.5]
    X = np.ascontiguousarray((X - X.mean(0)) / X.std(0))
    eta = np.arcsinh(X) @ rng.standard_normal(d)
    return X, outcome(eta / eta.std() * (1.5 if loss == "logistic" else 0.5) - 2, loss, rng)


def makers(X, loss, alpha):
    """For each peer, a function from a tolerance to its estimator."""
    ridge = {"C": 1 / (alpha * X.shape[0]) if alpha else np.inf} if loss == "logistic" else {"alpha": alpha}

    def maker(estimator, solver):
        return lambda tol: estimator(solver=solver, tol=tol, max_iter=1000, **ridge)

    own = LogisticRegression if loss == "logistic" else PoissonRegressor
    solvers = (
        ["newton-cg"] if sparse.issparse(X) else ["lbfgs", "newton-cholesky"]
    )  # the others are far slower
    found = {f"scikit-learn ({solver})": maker(own, solver) for solver in solvers}
    if loss == "logistic" and (intel := optional("sklearnex.linear_model")):
        found[f"scikit-learn-intelex ({solvers[0]})"] = maker(intel.LogisticRegression, solvers[0])
    if not sparse.issparse(X) and (glum := optional("glum")):
        family = "binomial" if loss == "logistic" else loss
        found["glum"] = lambda tol: glum.GeneralizedLinearRegressor(
            family=family, alpha=alpha, gradient_tol=tol, copy_X=False
        )
    return found


def race(job, X, y, loss, floor, alpha=0.0, loosest=1e-4):
    """Each peer gets the loosest tolerance, in steps of ten, at which it is as accurate."""
    given = {"alpha": alpha, "standardize": False}
    ours = GDClassifier(**given) if loss == "logistic" else GDRegressor(loss=loss, **given)
    judge = partial(objective, X, y, loss, alpha)
    good_enough, tuned, limit = judge(ours.fit(X, y)) * (1 + EXCESS), {}, np.inf
    for name, make in makers(X, loss, alpha).items():
        for tol in loosest * 0.1 ** np.arange(5):
            seconds, model = warmed_up(partial(make(tol).fit, X, y))
            if seconds > limit or judge(model) <= good_enough:
                break
        tuned[name], limit = (seconds, model), min(limit, CONTENDS * seconds + FIRST_CALL)
    peers = {name: partial(model.fit, X, y) for name, (seconds, model) in tuned.items() if seconds <= limit}
    return Race(job, partial(ours.fit, X, y), peers, judge, floor, "above the best", relative=True).run()


def dense(shrink=1):
    for loss in ("logistic", "poisson"):
        for n, d in [(1_000_000 // shrink, 20), (200_000 // shrink, 100)]:
            yield race(f"{loss.capitalize()}, {n:,} × {d}", *table(n, d, loss), loss, 2.5)


def small(shrink=1):
    yield race("Logistic, 1,000 × 10", *table(1000, 10, "logistic"), "logistic", 1.5)


def skewed(shrink=1):
    """gradfit's first guess is right for normal columns. Here it has no such luck."""
    for loss, n, d in [
        ("logistic", 2000, 15),
        ("logistic", 100_000 // shrink, 60),
        ("poisson", 300_000 // shrink, 30),
    ]:
        job = f"{loss.capitalize()}, skewed columns, {n:,} × {d}"
        yield race(job, *skewed_table(n, d, loss), loss, 1)


def sparse_ridge(shrink=1):
    n, d, rng = 200_000 // shrink, 20_000 // shrink, np.random.default_rng(0)
    X = sparse.random_array((n, d), density=30 / d, format="csr", rng=rng)
    y = outcome(X @ rng.normal(0, 0.5, d), "logistic", rng)
    job = f"Sparse logistic with a ridge, {n:,} × {d:,}"
    yield race(job, X, y, "logistic", 1.5, alpha=1 / n, loosest=1e-7)


def stochastic(shrink=1):
    X, y = table(1_000_000 // shrink, 20, "logistic")
    ours = GDClassifier(method="sgd", learning_rate=1e-3, max_iter=5, tol=None, random_state=0)
    peer = SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=1e-3, max_iter=5, tol=None)
    job, peers = f"Five epochs of logistic SGD, {len(y):,} × 20", {"SGDClassifier": partial(peer.fit, X, y)}
    judge = partial(objective, X, y, "logistic", 0)
    yield Race(job, partial(ours.fit, X, y), peers, judge, 3, "log loss", margin=SHUFFLE_MARGIN).run()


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
    for section in (dense, small, skewed, sparse_ridge, stochastic, levels):
        yield from section(shrink)
