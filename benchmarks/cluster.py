"""A fit on a Dask cluster of one process for each core, beside the fit in memory and dask-ml's."""

import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

from benchmarks.harness import Race, YardstickRow, best_time
from benchmarks.peers import Linear, optional
from gradfit import GDRegressor
from gradfit.inputs.lookup import as_table
from gradfit.kernels.threads import thread_count
from gradfit.model.fit import fit
from gradfit.problem.settings import Settings

ROWS, COLUMNS = 3_000_000, 100  # 2.4 GB
_PIECE = 25_000  # rows that are drawn at a time: 20 MB


def piece(number: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated columns of about one size. On badly scaled ones, dask-ml would stop far from the optimum."""
    rng = np.random.default_rng([1, number])
    X = rng.standard_normal((_PIECE, COLUMNS))
    X += 0.5 * rng.standard_normal((_PIECE, 1))
    return X, 5 + X @ np.random.default_rng(0).standard_normal(COLUMNS) + rng.standard_normal(_PIECE)


def stretch(first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = np.empty((count, _PIECE, COLUMNS)), np.empty((count, _PIECE))
    for at in range(count):
        X[at], y[at] = piece(first + at)
    return X.reshape(-1, COLUMNS), y.ravel()


def persisted(megabytes: int):
    count = megabytes // 20
    parts = [dask.delayed(stretch, nout=2)(first, count) for first in range(0, ROWS // _PIECE, count)]
    X, y = (
        da.concatenate([da.from_delayed(part[at], (count * _PIECE, *tail), float) for part in parts])
        for at, tail in enumerate([(COLUMNS,), ()])
    )
    wait(data := dask.persist(X, y))
    return data


def in_memory():
    """The fit in memory and its time, and a model's excess loss by the normal equations."""
    X, y = stretch(0, ROWS // _PIECE)
    seconds, model = best_time(lambda: GDRegressor().fit(X, y), 1.0)
    sums = X.sum(0)
    gram = np.block([[np.array([[len(y)]]), sums[None]], [sums[:, None], X.T @ X]])
    best = np.linalg.solve(gram, np.r_[y.sum(), y @ X])
    least = np.sum((best[0] + X @ best[1:] - y) ** 2)

    def excess(fitted) -> float:
        error = np.r_[fitted.intercept_, fitted.coef_] - best
        return error @ gram @ error / least

    return seconds, model, excess


def cluster() -> LocalCluster:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    return LocalCluster(n_workers=thread_count(None), **options)


def traffic(X, y) -> str:
    table = as_table(X, y, None, Settings())
    fit(table, Settings())
    trips = table.rows.workers.traffic
    each = ", ".join(f"{trip.sent / 1e3:.0f} + {trip.received / 1e3:.0f}" for trip in trips)
    return f"{len(trips)} round trips of {trips[-1].tasks} tasks, kB out + back: {each}"


def job(megabytes: int) -> str:
    return f"Dask, {ROWS:,} × {COLUMNS} in {megabytes} MB partitions"


def memory():
    """The floor of 0.5 is twice the time in memory."""
    seconds, model, excess = in_memory()
    with cluster() as processes, Client(processes):
        for megabytes, floor in ((120, 0.5), (20, 0.0)):
            X, y = persisted(megabytes)
            ours, fitted = best_time(lambda X=X, y=y: GDRegressor().fit(X, y), 2.0)
            check = f"excess {excess(fitted):.2g}; {excess(model):.2g}. {traffic(X, y)}"
            yield YardstickRow(job(megabytes), ours, "gradfit in memory", seconds, check, floor)
            del X, y


def normal_equations(X, y):
    sums, gram, cross, total = dask.compute(X.sum(0), X.T @ X, X.T @ y, y.sum())
    theta = np.linalg.solve(np.block([[len(y), sums], [sums[:, None], gram]]), np.r_[total, cross])
    return Linear(theta[0], theta[1:])


def peer():
    """The normal equations in Dask's arrays, and dask-ml's quicker solver. So large a C leaves no penalty."""
    excess = in_memory()[2]
    with cluster() as processes, Client(processes), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        X, y = persisted(120)
        peers = {"normal equations in `dask.array`": partial(normal_equations, X, y)}
        if dask_ml := optional("dask_ml.linear_model"):
            peers["dask-ml (admm)"] = partial(dask_ml.LinearRegression(solver="admm", C=1e12).fit, X, y)
        yield Race(job(120), partial(GDRegressor().fit, X, y), peers, excess, 2).run()


def rows():
    yield from memory()
    yield from peer()
