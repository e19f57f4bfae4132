"""Large dense tables: the default fit, stochastic epochs, one gradient, and memory."""

from functools import partial

import numba
import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor

from benchmarks.harness import Race, Row, awkward, best_time, excess_of, extra_memory
from gradfit import GDRegressor
from gradfit.inputs.lookup import as_table
from gradfit.kernels.threads import parallel_map, thread_count
from gradfit.problem.loss import SQUARED
from gradfit.problem.settings import Settings

SHAPES = [(2_000_000, 20), (500_000, 100), (200_000, 1000)]


class NormalEquations:
    """The bare minimum: no checks, no copy, no scaling."""

    def fit(self, X, y):
        sums = np.ones(len(X)) @ X
        gram = np.block([[len(X), sums], [sums[:, None], X.T @ X]])
        solution = np.linalg.solve(gram, np.r_[y.sum(), y @ X])
        self.intercept_, self.coef_ = solution[0], solution[1:]
        return self


def _glum(X, y):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="normal", alpha=0).fit(X, y)


def against_numpy(shapes=SHAPES):
    for n, d in shapes:
        X, y = awkward(n, d)
        peer = {"NumPy normal equations": partial(NormalEquations().fit, X, y)}
        yield Race(
            f"Default fit, {n:,} × {d}", partial(GDRegressor().fit, X, y), peer, excess_of(X, y), 2
        ).run()


def against_libraries(shapes=SHAPES):
    for n, d in shapes:
        X, y = awkward(n, d)
        peers = {
            "Ridge (Cholesky)": partial(Ridge(alpha=0, solver="cholesky").fit, X, y),
            "glum": partial(_glum, X, y),
            "LinearRegression": partial(LinearRegression().fit, X, y),
        }
        ours, slow = partial(GDRegressor().fit, X, y), {"glum", "LinearRegression"}
        yield Race(f"Default fit, {n:,} × {d}", ours, peers, excess_of(X, y), 3, slow=slow).run()


def epochs(shapes=SHAPES):
    for n, d in shapes:
        X, y = awkward(n, d)
        X -= X.mean(0)
        X /= X.std(0)
        rate, judge = 0.002 / d, excess_of(X, y)
        peer = SGDRegressor(
            penalty=None, learning_rate="constant", eta0=rate, max_iter=5, tol=None, random_state=0
        )
        peer_seconds, _ = best_time(partial(peer.fit, X, y), budget=0)
        for method, step in (("sgd", rate), ("minibatch", 0.5 / d)):
            ours = GDRegressor(method=method, learning_rate=step, max_iter=5, tol=None, random_state=0)
            seconds, _ = best_time(partial(ours.fit, X, y))
            job, floor = (
                f"Five shuffled epochs, {method}, {n:,} × {d}",
                4 if d <= 25 else 3 if d <= 100 else 2,
            )
            yield Row(
                job,
                seconds,
                "SGDRegressor",
                peer_seconds,
                f"excess {judge(ours):.2g}; {judge(peer):.2g}",
                floor,
            )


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
            yield Row(f"One gradient, {n:,} × {d}, {order} order", seconds, "one read of X", read, check, 0.4)


def memory(shapes=SHAPES):
    for n, d in shapes:
        X, y = awkward(n, d)
        calls = partial(GDRegressor().fit, X, y), partial(Ridge(alpha=0, solver="cholesky").fit, X, y)
        check = "extra memory, of X: " + "; ".join(f"{extra_memory(call) / X.nbytes:.1%}" for call in calls)
        ours, peer = (best_time(call, budget=0)[0] for call in calls)
        yield Row(f"Default fit, {n:,} × {d}", ours, "Ridge (Cholesky)", peer, check, 3)


def rows():
    for section in (against_numpy, against_libraries, epochs, gradient, memory):
        yield from section()
