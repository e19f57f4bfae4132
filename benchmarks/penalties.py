"""Cross-validated paths, of five folds and 100 penalties, beside cv.glmnet, adelie and scikit-learn.

All get the same grid, and all but adelie the same folds. adelie needs NumPy 1, so it runs in an environment
of its own, whose Python is named by the variable ADELIE_PYTHON; without that it is left out. Each section
takes `shrink`, by which it divides its sizes, to try it out quickly.
"""

import os
import pickle
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import PredefinedSplit

from benchmarks.features import word_counts
from benchmarks.harness import Row, best_time
from benchmarks.r import rscript, time_in_r
from gradfit import GDRegressor
from gradfit.kernels.threads import thread_count

FOLDS, ALPHAS = 5, 100
TRIES = 2  # for the peers, after one that warms up

# It reads and writes only plain lists and .npy files, which mean the same to either NumPy.
_ADELIE = """
import pickle, time
import adelie, numpy as np
from scipy import sparse

job = pickle.load(open("job", "rb"))
X = adelie.matrix.sparse(sparse.load_npz("X.npz")) if job["sparse"] else np.asfortranarray(np.load("X.npy"))
y, runs = np.load("y.npy"), []
for threads in job["threads"]:
    started = time.perf_counter()
    result = adelie.cv_grpnet(
        X, adelie.glm.gaussian(y), n_threads=threads, min_ratio=job["ratio"], seed=0, progress_bar=False
    )
    runs.append((time.perf_counter() - started, (2 * result.avg_losses + np.mean(y**2)).tolist()))
pickle.dump(min(runs), open("result", "wb"))
"""


def table(n, d, seed=0):
    """Standardised columns that share a factor, of which a tenth matter (30 at most), and a noisy target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    X += 0.5 * rng.standard_normal((n, 1))
    X = (X - X.mean(0)) / X.std(0)
    signal = X[:, : min(d // 10, 30)] @ rng.standard_normal(min(d // 10, 30))
    return X, signal + signal.std() / 2 * rng.standard_normal(n)


def by_glmnet(X, y, alphas, folds, l1_ratio):
    """The time, and the mean squared error at each alpha."""
    matrices = {"y": y, "alphas": alphas, "folds": folds + 1.0}
    setup = "suppressMessages(library(glmnet)); y <- c(y)"
    if sparse.issparse(X):
        by_column = X.tocsc()
        matrices |= {"i": by_column.indices, "p": by_column.indptr, "x": by_column.data}
        setup += f"; X <- sparseMatrix(i = c(i) + 1, p = c(p), x = c(x), dims = c{X.shape})"
    else:
        matrices["X"] = X
    options = f"alpha = {l1_ratio}, standardize = {str(not sparse.issparse(X)).upper()}"
    call = f"cv.glmnet(X, y, lambda = c(alphas), foldid = c(folds), {options})"
    return time_in_r(rscript(["glmnet"]), matrices, setup, {"": call}, "result$cvm", TRIES)[""]


def by_adelie(X, y, alphas):
    """For a lasso. It makes the same grid for itself."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        job = {"sparse": sparse.issparse(X), "ratio": float(alphas[-1] / alphas[0])}
        (folder / "job").write_bytes(pickle.dumps(job | {"threads": [1, thread_count(None)]}))
        np.save(folder / "y.npy", y)
        if sparse.issparse(X):
            sparse.save_npz(folder / "X.npz", sparse.csc_matrix(X), compressed=False)
        else:
            np.save(folder / "X.npy", X)
        subprocess.run([os.environ["ADELIE_PYTHON"], "-c", _ADELIE], cwd=folder, check=True)
        return pickle.loads((folder / "result").read_bytes())


def by_lasso_cv(X, y, alphas, cv):
    X = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)
    started = time.perf_counter()
    model = LassoCV(alphas=alphas, cv=cv, n_jobs=-1).fit(X, y)
    return time.perf_counter() - started, model.mse_path_.mean(1)


def by_ridge(X, y, alphas, cv):
    """scikit-learn's quickest way: one decomposition in each fold, with a copy of y for each alpha."""
    started, errors = time.perf_counter(), []
    for train, test in cv.split():
        model = Ridge(alphas * len(train), solver="cholesky" if len(train) > X.shape[1] else "svd")
        model.fit(X[train], np.repeat(y[train, None], len(alphas), 1))
        errors.append(np.mean((model.predict(X[test]) - y[test, None]) ** 2, 0))
    Ridge(alphas[np.mean(errors, 0).argmin()] * len(y)).fit(X, y)
    return time.perf_counter() - started, np.mean(errors, 0)


def race(name, X, y, l1_ratio, floor):
    """gradfit against the fastest peer, judged by the least held-out error and the alpha that has it."""
    n, d = X.shape
    y = (y - y.mean()) / y.std()  # in these units, glmnet's ridge has the same alpha as the others'
    if l1_ratio:
        alphas = abs(y @ X).max() / n * np.geomspace(1, 1e-4 if n > d else 1e-2, ALPHAS)
    else:
        alphas = np.geomspace(1e3, 1e-5, ALPHAS)
    folds = np.random.default_rng(0).permutation(n) % FOLDS
    cv = PredefinedSplit(folds)
    ours = GDRegressor(alpha=alphas, l1_ratio=l1_ratio, cv=cv, standardize=not sparse.issparse(X))
    seconds, model = best_time(partial(ours.fit, X, y))

    peers = {"cv.glmnet": by_glmnet(X, y, alphas, folds, l1_ratio)}
    if l1_ratio:
        peers["LassoCV"] = by_lasso_cv(X, y, alphas, cv)
    else:
        peers["Ridge, fold by fold"] = by_ridge(X, y, alphas, cv)
    if l1_ratio and "ADELIE_PYTHON" in os.environ:
        peers["adelie"] = by_adelie(X, y, alphas)
    fastest, *others = sorted(peers, key=lambda peer: peers[peer][0])
    curves = 2 * model.cv_results_["loss"], peers[fastest][1]
    answers = "; ".join(f"{np.min(curve):.5f} at alpha number {np.argmin(curve) + 1}" for curve in curves)
    slower = ", ".join(f"{peer} {peers[peer][0] / seconds:.3g}×" for peer in others)
    check = f"least held-out MSE {answers}. {slower}"
    return Row(f"{name}, {n:,} × {d:,}", seconds, fastest, peers[fastest][0], check, floor)


def lasso(shrink=1):
    yield race("Lasso", *table(200_000 // shrink, 100), 1, floor=15)
    yield race("Lasso", *table(5000 // shrink, 500 // shrink), 1, floor=4)
    yield race("Lasso", *table(300, 10_000 // shrink), 1, floor=1)


def sparse_lasso(shrink=1):
    X, _ = word_counts(100_000 // shrink, 20_000 // shrink, 30, seed=1)
    rng = np.random.default_rng(0)
    signal = X @ (rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.1))
    yield race("Sparse lasso", X, signal + rng.standard_normal(len(signal)), 1, floor=1)


def ridge(shrink=1):
    yield race("Ridge", *table(200_000 // shrink, 100), 0, floor=10)
    yield race("Ridge", *table(300, 10_000 // shrink), 0, floor=1)


def rows(shrink=1):
    for section in (lasso, ridge, sparse_lasso):
        yield from section(shrink)
