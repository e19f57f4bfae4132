"""Coordinate descent on the squared loss of sparse terms, with the intercept kept at its best."""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.sparse import Csr, entries_of


class SparseTerms(NamedTuple):
    """The terms of some rows, times the roots of weights that add up to 1."""

    entries: Csr  # with a row for each term
    means: np.ndarray  # 0 if there is no intercept
    variances: np.ndarray  # about `means`; 0 for a term that must not move
    units: np.ndarray  # see `Penalty`


@inner
def _product(entries: Csr, term: int, residuals: np.ndarray) -> float:
    s0 = s1 = s2 = s3 = 0.0  # four sums, so that none waits for the last addition
    for at in entries_of(entries, term):
        s0, s1, s2, s3 = s1, s2, s3, s0 + entries.values[at] * residuals[entries.columns[at]]
    return (s0 + s1) + (s2 + s3)


@kernel
def sweep(
    terms: SparseTerms,
    x: np.ndarray,
    residuals: np.ndarray,
    l1: float,
    l2: float,
    positive: bool,
    active_only: bool,
) -> float:
    """Minimise along each coefficient of `x` in turn, and return about how far that lowered the objective.

    `residuals` is the terms times `x`, less the weighted targets. It is kept up to date, as is `x[0]`, which
    is their weighted mean, and so minus the intercept."""
    entries, fall = terms.entries, 0.0
    for j in range(1, len(x)):
        if not terms.variances[j] > 0 or (active_only and x[j] == 0):
            continue
        slope = _product(entries, j, residuals) - terms.means[j] * x[0]
        pull, hold = x[j] * terms.variances[j] - slope, l1 * terms.units[j]
        curvature = terms.variances[j] + l2 * terms.units[j] ** 2
        best = (pull - min(max(pull, -hold), hold)) / curvature
        best = max(best, 0.0) if positive else best
        move = best - x[j]
        if move != 0:
            x[j] = best
            x[0] += move * terms.means[j]
            fall += curvature * move * move / 2
            for at in entries_of(entries, j):
                residuals[entries.columns[at]] += move * entries.values[at]
    return fall
