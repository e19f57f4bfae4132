"""The Python peers of `penalties.py`, each run in a process of its own so that a slow one can be stopped.

    python penalty_peers.py PEER

It reads a job from the current folder, and writes the best time and the held-out error at each alpha. Only
plain lists and arrays' files are passed, which mean the same to adelie's NumPy 1.
"""

import json
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse


def adelie(X, y, job, threads):
    """It makes the same grid for itself, and other folds."""
    import adelie

    matrix = adelie.matrix.sparse(sparse.csc_matrix(X)) if sparse.issparse(X) else X
    alphas = job["alphas"]
    options = {"alpha": job["l1_ratio"], "min_ratio": alphas[-1] / alphas[0], "n_threads": threads}

    def call():
        result = adelie.cv_grpnet(matrix, adelie.glm.gaussian(y), seed=0, progress_bar=False, **options)
        return 2 * result.avg_losses + np.mean(y**2)

    return call


def elastic_net_cv(X, y, job):
    from sklearn.linear_model import ElasticNetCV
    from sklearn.model_selection import PredefinedSplit

    cv = PredefinedSplit(job["folds"])
    model = ElasticNetCV(alphas=job["alphas"], l1_ratio=job["l1_ratio"], cv=cv, n_jobs=-1)
    return lambda: model.fit(X, y).mse_path_.mean(1)


def ridge(X, y, job):
    """scikit-learn's quickest way: one Gram matrix in each fold, with a copy of y for each alpha."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit

    X, alphas, cv = np.ascontiguousarray(X), np.array(job["alphas"]), PredefinedSplit(job["folds"])

    def call():
        errors = []
        for train, test in cv.split():
            model = Ridge(alphas * len(train), solver="cholesky")
            model.fit(X[train], np.repeat(y[train, None], len(alphas), 1))
            errors.append(np.mean((model.predict(X[test]) - y[test, None]) ** 2, 0))
        Ridge(alphas[np.mean(errors, 0).argmin()] * len(y)).fit(X, y)
        return np.mean(errors, 0)

    return call


def main():
    warnings.simplefilter("ignore")
    job = json.loads(Path("job.json").read_text())
    X = sparse.load_npz("X.npz") if job["sparse"] else np.asfortranarray(np.load("X.npy"))
    peers = {
        "adelie": partial(adelie, threads=1),
        "adelie, threaded": partial(adelie, threads=job["threads"]),
        "LassoCV": elastic_net_cv,
        "ElasticNetCV": elastic_net_cv,
        "Ridge, fold by fold": ridge,
    }
    call, times = peers[sys.argv[1]](X, np.load("y.npy"), job), []
    for _ in range(1 + job["tries"]):
        signal.setitimer(signal.ITIMER_REAL, job["limit"])  # its signal ends the process, even within C
        started = time.perf_counter()
        errors = call()
        times.append(time.perf_counter() - started)
        signal.setitimer(signal.ITIMER_REAL, 0)
        Path("result.json").write_text(json.dumps([min(times), errors.tolist()]))


if __name__ == "__main__":
    main()
