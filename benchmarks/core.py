"""Large dense tables: the default fit, stochastic epochs, and one gradient."""

from functools import partial

import numba
import numpy as np
from sklearn.linear_model import SGDRegressor

from benchmarks.harness import Race, YardstickRow, awkward, best_time, excess_of, extra_memory, independent
from benchmarks.peers import INTELEX, least_squares, normal_equations
from gradfit import GDRegressor
from gradfit.inputs.lookup import as_table
from gradfit.kernels.threads import parallel_map, thread_count
from gradfit.problem.loss import SQUARED
from gradfit.problem.settings import Settings

SHAPES = [(2_000_000, 20), (500_000, 100), (100_000, 700)]
BATCH = 256
RATE = 0.012  # over the number of columns. Five epochs then reach an excess loss of about half of this.


def default_fits(shapes=SHAPES):
    for n, d in shapes:
        X, y = awkward(n, d)
        job, ours, judge = f"Default fit, {n:,} × {d}", partial(GDRegressor().fit, X, y), excess_of(X, y)
        yield Race(job, ours, {"NumPy normal equations": partial(normal_equations, X, y)}, judge, 2).run()
        peers = least_squares(X, y)
        row = Race(job, ours, peers, judge, 3).run()
        row.check += f". Extra memory {extra_memory(ours) / X.nbytes:.1%} of X"
        yield row
        if INTELEX in peers and row.peer != INTELEX:
            yield Race(job, ours, {INTELEX: peers[INTELEX]}, judge, 3).run()


def epochs(shapes=SHAPES):
    """A mini-batch has the rate of as many single rows, so that every contender gets about as far."""
    for n, d in shapes:
        X, y = independent(n, d)
        rate, judge, five = RATE / d, excess_of(X, y), {"max_iter": 5, "tol": None, "random_state": 0}
        peer = SGDRegressor(penalty=None, learning_rate="constant", eta0=rate, **five)
        timed = {"SGDRegressor": best_time(partial(peer.fit, X, y), tries=2)}
        for method, batch in ("sgd", 1), ("minibatch", BATCH):
            size = {"batch_size": batch} if batch > 1 else {}
            ours = GDRegressor(method=method, learning_rate=rate * batch, **size, **five)
            job, floor = (
                f"Five shuffled epochs, {method}, {n:,} × {d}",
                4 if d <= 25 else 3 if d <= 100 else 2,
            )
            yield Race(
                job, partial(ours.fit, X, y), {}, judge, floor, timed=timed, tries=2, margin=RATE / 2
            ).run()


@numba.njit(nogil=True, fastmath=True)
def _read(values):
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


def gradient(shapes=SHAPES):
    for n, d in shapes:
        X, y = awkward(n, d)
        theta = np.random.default_rng(0).standard_normal((1, d + 1))
        expected = (X @ theta[0, 1:] + theta[0, 0] - y) @ X
        for order in "CF":
            X = np.asarray(X, order=order)
            rows, parts = (
                as_table(X, y, None, Settings()).rows,
                np.array_split(X.ravel("K"), thread_count(None)),
            )
            seconds, sums = best_time(partial(rows.evaluate, theta, SQUARED))
            read, _ = best_time(partial(parallel_map, _read, parts, None))
            check = f"{seconds / read:.2f} reads; relative error {abs(sums[0, -d:] / expected - 1).max():.0e}"
            yield YardstickRow(
                f"One gradient, {n:,} × {d}, {order} order", seconds, "one read of X", read, check, 0.4
            )


def rows():
    for section in (default_fits, epochs, gradient):
        yield from section()
