"""Categories with many levels beside R's fixest, and quantiles beside quantreg, conquer and a simplex solver.

Each section takes `shrink`, by which it divides its sizes, to try it out quickly.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import QuantileRegressor

from benchmarks.features import race
from benchmarks.harness import Race, awkward
from benchmarks.r import rscript, time_in_r
from gradfit import GDRegressor
from gradfit.kernels.threads import thread_count
from tests.reference import objective

NUMBERS = 4
TRIES, TRIES_WHEN_SMALL = 7, 50  # the same for both sides
QUANTILE = 0.9


def panel(n_rows, level_counts, seed=0):
    """A frame of a few numbers and some crossed categories, whose effects the numbers are correlated with."""
    rng = np.random.default_rng(seed)
    numbers = rng.standard_normal((n_rows, NUMBERS))
    y = rng.standard_normal(n_rows)
    categories = {}
    for j, count in enumerate(level_counts):
        codes = rng.permutation(np.r_[np.arange(count), rng.integers(count, size=n_rows - count)])
        effects = rng.standard_normal(count)[codes]
        numbers[:, j] += effects
        y += effects
        categories[f"f{j}"] = pd.Categorical(codes)
    y += numbers @ rng.standard_normal(NUMBERS)
    return pd.DataFrame({f"x{j}": numbers[:, j] for j in range(NUMBERS)} | categories), y


def race_with_r(job, X, y, settings, timed, tries, floor):
    """gradfit against the fastest of the peers that R has `timed`, judged by the objective."""

    def value(answer):
        predictions = answer if isinstance(answer, np.ndarray) else answer.predict(X)
        return objective(predictions, None, y, **settings)

    ours = partial(GDRegressor(**settings).fit, X, y)
    return Race(job, ours, {}, value, floor, "above the best", relative=True, timed=timed, tries=tries).run()


def categories(shrink=1):
    program = rscript(["fixest"])
    n_rows = 1_000_000 // shrink
    for level_counts in ([100_000 // shrink], [100_000 // shrink, 5000 // shrink, 20]):
        X, y = panel(n_rows, level_counts)
        numbers, factors = list(X.columns[:NUMBERS]), list(X.columns[NUMBERS:])
        columns = {name: X[name].to_numpy(float) for name in X.columns} | {"y": y}
        setup = f"""
            library(fixest)
            integers <- data.frame({", ".join(columns)})
            for (name in {_r_names(factors)}) integers[[name]] <- as.integer(integers[[name]])
            factors <- integers
            for (name in {_r_names(factors)}) factors[[name]] <- factor(factors[[name]])
            model <- y ~ {" + ".join(numbers)} | {" + ".join(factors)}
            whole <- feols(model, integers, fixef.rm = "none")
        """
        # At its fastest, fixest gives only the numbers' coefficients: no errors, and no levels' effects.
        calls = {
            f"fixest ({data}, nthreads = {threads})": (
                f'feols(model, {data}, only.coef = TRUE, fixef.rm = "none", nthreads = {threads})'
            )
            for data in ("integers", "factors")
            for threads in {1, thread_count(None)}
        }
        predictions = "{ stopifnot(all.equal(result, coef(whole))); fitted(whole) }"
        timed = time_in_r(program, columns, setup, calls, predictions, TRIES)
        levels = ", ".join(f"{count:,}" for count in level_counts)
        job = f"{n_rows:,} rows, {NUMBERS} numbers, levels: {levels}"
        yield race_with_r(job, X, y, {}, timed, TRIES, floor=2)


def _r_names(names):
    return "c(" + ", ".join(f'"{name}"' for name in names) + ")"


def quantiles(shrink=1):
    program = rscript(["quantreg", "conquer"])

    def quantreg(*methods):
        return {
            f"quantreg ({name})": f"quantreg::rq.fit.{name}(A, y, tau = {QUANTILE})$coefficients"
            for name in methods
        }

    large = quantreg("pfn", "pfnb") | {"conquer": f"conquer::conquer(X, y, tau = {QUANTILE})$coeff"}
    small = quantreg("br", "fnb", "pfn", "pfnb")
    for n, d, calls, tries, floor in [
        (200_000 // shrink, 50, large, TRIES, 3),
        (1_000_000 // shrink, 20, large, TRIES, 3),
        (5000, 15, small, TRIES_WHEN_SMALL, 1),
    ]:
        X, y = awkward(n, d)
        setup = "set.seed(0); A <- cbind(1, X); y <- c(y)"
        timed = time_in_r(program, {"X": X, "y": y}, setup, calls, "A %*% c(result)", tries)
        settings = {"loss": "quantile", "quantile": QUANTILE}
        yield race_with_r(f"Quantile {QUANTILE}, {n:,} × {d}", X, y, settings, timed, tries, floor)


def dead_zone(shrink=1):
    """The epsilon-insensitive loss is that of the median of two copies of each row, at y ± epsilon.

    `LinearSVR` takes many times as long, and stops far short of the optimum."""
    (X, y), settings = awkward(50_000 // shrink, 50), {"loss": "epsilon_insensitive", "epsilon": 0.5}
    setup = "set.seed(0); A <- cbind(1, X); twice <- rbind(A, A); ends <- c(y - 0.5, y + 0.5)"
    calls = {
        f"quantreg ({name})": f"quantreg::rq.fit.{name}(twice, ends, tau = 0.5)$coefficients"
        for name in ("pfn", "pfnb")
    }
    timed = time_in_r(rscript(["quantreg"]), {"X": X, "y": y}, setup, calls, "A %*% c(result)", TRIES)
    yield race_with_r(f"`epsilon_insensitive`, {len(y):,} × 50", X, y, settings, timed, TRIES, floor=2)


def sparse_quantile(shrink=1):
    n, d = 3000 // shrink, 1500 // shrink
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, d), density=5 / d, format="csr", rng=rng, data_sampler=rng.standard_normal)
    y = X @ (rng.standard_normal(d) * (rng.random(d) < 0.3)) + 0.3 * rng.standard_normal(n)
    settings = {"loss": "quantile", "quantile": 0.5, "alpha": 1.5 / n, "l1_ratio": 1}
    by_column = X.tocsc()
    models = {
        name: QuantileRegressor(alpha=settings["alpha"], solver=name) for name in ("highs", "highs-ipm")
    }
    peers = {
        f"QuantileRegressor ({name})": partial(model.fit, by_column, y) for name, model in models.items()
    }
    row = race(f"Sparse quantile with L1, {n:,} × {d:,}", X, y, settings, peers)
    row.check += f". {np.count_nonzero(models['highs'].coef_)} non-zero coefficients"
    yield row


def rows(shrink=1):
    for section in (categories, quantiles, dead_zone, sparse_quantile):
        yield from section(shrink)
