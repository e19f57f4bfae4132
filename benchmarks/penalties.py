"""Cross-validated paths, of five folds and 100 penalties, beside cv.glmnet, adelie and scikit-learn.

All get the same grid, and all but adelie the same folds. cv.glmnet runs first, and any other peer is stopped
once it is clearly slower than the fastest so far. adelie needs NumPy 1, so it runs in an environment of its
own, whose Python is named by the variable ADELIE_PYTHON; without that it is left out. Each section takes
`shrink`, by which it divides its sizes, to try it out quickly.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

from benchmarks.features import word_counts
from benchmarks.harness import Row, best_time
from benchmarks.r import rscript, time_in_r
from gradfit import GDClassifier, GDRegressor
from gradfit.kernels.threads import thread_count

FOLDS, ALPHAS = 5, 100
# A peer is stopped after this many times the fastest's time, and these seconds more for warming up.
PATIENCE, GRACE = 1.2, 1.0
LARGE = 2_000_000  # entries. On so many cv.glmnet takes seconds, and one call after the first is enough.
PEERS = Path(__file__).with_name("penalty_peers.py")


def table(n, d, seed=0, shared=0.5):
    """Standardised columns that share a factor, of which a tenth matter (30 at most), and a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    X += shared * rng.standard_normal((n, 1))
    X = (X - X.mean(0)) / X.std(0)
    n_true = min(max(d // 10, 1), 30)
    signal = X[:, :n_true] @ rng.standard_normal(n_true)
    return X, signal + signal.std() / 2 * rng.standard_normal(n)


def texts(n, d):
    """Counts of 30 words in a row, and a target that depends on a tenth of the words."""
    X, _ = word_counts(n, d, 30, seed=1)
    rng = np.random.default_rng(0)
    return X, X @ (rng.standard_normal(d) * (rng.random(d) < 0.1)) + rng.standard_normal(n)


def tries_on(X):
    return 1 if X.size > LARGE else 2


def by_glmnet(X, y, alphas, folds, l1_ratio, family):
    """The time, and the mean squared error or deviance at each alpha."""
    matrices = {"y": y, "alphas": alphas, "folds": folds + 1.0}
    setup = "suppressMessages(library(glmnet)); y <- c(y)"
    if sparse.issparse(X):
        by_column = X.tocsc()
        matrices |= {"i": by_column.indices, "p": by_column.indptr, "x": by_column.data}
        setup += f"; X <- sparseMatrix(i = c(i) + 1, p = c(p), x = c(x), dims = c{X.shape})"
    else:
        matrices["X"] = X
    options = f"alpha = {l1_ratio}, family = '{family}', standardize = {str(not sparse.issparse(X)).upper()}"
    call = f"cv.glmnet(X, y, lambda = c(alphas), foldid = c(folds), {options})"
    return time_in_r(rscript(["glmnet"]), matrices, setup, {"": call}, "result$cvm", tries_on(X))[""]


def python_peers(l1_ratio):
    """Each one's name, and the Python that runs it."""
    if not l1_ratio:
        return {"Ridge, fold by fold": sys.executable}
    peers = {"LassoCV" if l1_ratio == 1 else "ElasticNetCV": sys.executable}
    if python := os.environ.get("ADELIE_PYTHON"):
        peers |= {"adelie": python, "adelie, threaded": python}
    return peers


def by_python_peers(X, y, alphas, folds, l1_ratio, fastest):
    """The time and the errors of each; None for one that was stopped. `fastest` is the time to beat."""
    timed = {}
    job = {"alphas": alphas.tolist(), "folds": folds.tolist(), "l1_ratio": l1_ratio}
    job |= {"sparse": sparse.issparse(X), "threads": thread_count(None), "tries": tries_on(X)}
    with tempfile.TemporaryDirectory() as name:
        folder, result = Path(name), Path(name, "result.json")
        np.save(folder / "y.npy", y)
        if sparse.issparse(X):
            sparse.save_npz(folder / "X.npz", sparse.csc_matrix(X), compressed=False)
        else:
            np.save(folder / "X.npy", X)
        for peer, python in python_peers(l1_ratio).items():
            (folder / "job.json").write_text(json.dumps(job | {"limit": PATIENCE * fastest + GRACE}))
            # With -P, this folder's statistics.py does not hide the standard library's.
            run = subprocess.run([python, "-P", PEERS, peer], cwd=folder, check=False)
            if run.returncode != -signal.SIGALRM:
                run.check_returncode()
            timed[peer] = json.loads(result.read_text()) if result.exists() else None
            fastest = min(fastest, timed[peer][0]) if timed[peer] else fastest
            result.unlink(missing_ok=True)
    return timed


def race(name, X, y, l1_ratio, floor=1, family="gaussian"):
    """gradfit against the fastest peer, judged by the least held-out error and the alpha that has it."""
    n, d = X.shape
    if family == "gaussian":
        y = (y - y.mean()) / y.std()  # in these units, glmnet's ridge has the same alpha as the others'
    alphas = np.geomspace(1e3, 1e-5, ALPHAS)
    if l1_ratio:
        entry = abs((y - y.mean()) @ X).max() / n
        alphas = entry / l1_ratio * np.geomspace(1, 1e-4 if n > d else 1e-2, ALPHAS)
    folds = np.random.default_rng(0).permutation(n) % FOLDS
    ours = {"gaussian": GDRegressor(), "binomial": GDClassifier(), "poisson": GDRegressor(loss="poisson")}[
        family
    ]
    ours.set_params(
        alpha=alphas, l1_ratio=l1_ratio, cv=PredefinedSplit(folds), standardize=not sparse.issparse(X)
    )
    seconds, model = best_time(partial(ours.fit, X, y), tries=tries_on(X))

    peers = {"cv.glmnet": by_glmnet(X, y, alphas, folds, l1_ratio, family)}
    if family == "gaussian":
        peers |= by_python_peers(X, y, alphas, folds, l1_ratio, peers["cv.glmnet"][0])
    fastest, *others = sorted(filter(peers.get, peers), key=lambda peer: peers[peer][0])
    curves = 2 * model.cv_results_["loss"], peers[fastest][1]
    answers = "; ".join(f"{np.min(curve):.5f} at alpha number {np.argmin(curve) + 1}" for curve in curves)
    notes = [f"least held-out {'MSE' if family == 'gaussian' else 'deviance'} {answers}"]
    notes += [f"{peer} {peers[peer][0] / seconds:.3g}×" for peer in others]
    return Row(f"{name}, {n:,} × {d:,}", seconds, fastest, peers[fastest][0], ". ".join(notes), floor)


def lasso(shrink=1):
    yield race("Lasso", *table(200_000 // shrink, 100), 1, floor=15)
    yield race("Lasso", *table(5000 // shrink, 500 // shrink), 1, floor=4)
    yield race("Lasso", *table(300, 10_000 // shrink), 1)


def sparse_lasso(shrink=1):
    yield race("Sparse lasso", *texts(100_000 // shrink, 20_000 // shrink), 1)
    yield race("Sparse lasso", *texts(5000 // shrink, 1000 // shrink), 1)


def ridge(shrink=1):
    yield race("Ridge", *table(200_000 // shrink, 100), 0, floor=10)
    yield race("Ridge", *table(300, 10_000 // shrink), 0)


def logistic(shrink=1):
    for n, d in [(5000 // shrink, 100 // shrink), (200, 2000 // shrink)]:
        X, signal = table(n, d)
        yield race("Logistic lasso", X, (signal > 0).astype(float), 1, family="binomial")


def rows(shrink=1):
    for section in (lasso, ridge, sparse_lasso, logistic):
        yield from section(shrink)
