"""From a frame to standard errors, beside categories of many levels: `summarize` against R's fixest.

`shrink` divides the sizes, to try it out quickly."""

import numpy as np

import gradfit
from benchmarks.harness import Race
from benchmarks.r import rscript, time_in_r
from benchmarks.specialists import NUMBERS, TRIES, panel
from gradfit.kernels.threads import thread_count


def clustered(n_rows, level_counts, ways):
    X, y = panel(n_rows, level_counts)
    numbers, factors = list(X.columns[:NUMBERS]), list(X.columns[NUMBERS:])
    columns = {name: X[name].to_numpy(float) for name in X.columns} | {"y": y}
    setup = f"""
        library(fixest)
        table <- data.frame({", ".join(columns)})
        table[-c(1:{NUMBERS}, ncol(table))] <- lapply(table[-c(1:{NUMBERS}, ncol(table))], as.integer)
        model <- y ~ {" + ".join(numbers)} | {" + ".join(factors)}
    """
    options = f'cluster = ~{" + ".join(ways)}, fixef.rm = "none", lean = TRUE'
    calls = {
        f"fixest (nthreads = {threads})": f"coeftable(feols(model, table, {options}, nthreads = {threads}))"
        for threads in {1, thread_count(None)}
    }
    timed = time_in_r(rscript(["fixest"]), columns, setup, calls, "result[, 2]", TRIES)
    (_, expected), *_ = timed.values()

    def ours():
        terms = gradfit.summarize(gradfit.GDRegressor().fit(X, y), X, y, cluster=ways).terms
        return np.array([terms[name].std_error for name in numbers])

    def off(errors):
        return float(abs(errors / expected - 1).max())

    levels = ", ".join(f"{count:,}" for count in level_counts)
    job = f"Fit and `summarize`, {len(ways)}-way clusters, {n_rows:,} rows, levels: {levels}"
    return Race(job, ours, {}, off, 2, "std errors off by", timed=timed, tries=TRIES).run()


def rows(shrink=1):
    n_rows, largest, second = 1_000_000 // shrink, 100_000 // shrink, 5000 // shrink
    yield clustered(n_rows // 10, [largest // 10, second // 10, 20], ["f0"])
    yield clustered(n_rows, [largest], ["f0"])
    yield clustered(n_rows, [largest, second, 20], ["f0"])
    yield clustered(n_rows, [largest, second, 20], ["f0", "f1"])
