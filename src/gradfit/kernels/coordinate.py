"""Coordinate descent on the squared loss of sparse terms, with the intercept kept at its best.

A *point* is one array: minus the intercept, the coefficients, and then the residuals. Those are the terms
times the coefficients, less the weighted targets, and the first entry is their weighted mean. So a weighted
mean of points is a point.
"""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.sparse import Csr, entries_of

_MEMORY = 5  # sweeps between extrapolations, as Bertrand and Massias (2021) advise
_JITTER = 1e-10  # of the moves' squares, so that moves which all point one way can be solved for
# The factor by which falls are taken to shrink: until one is seen to be slower, and if they do not seem to.
_FIRST_RATE, _SLOWEST_RATE = 0.5, 0.99
# Sweeps over the active terms alone let newcomers in late. They pay if those have under this share of the
# table's entries.
_FEW_ENTRIES = 0.3


class SparseTerms(NamedTuple):
    """The terms of some rows, times the roots of weights that add up to 1."""

    entries: Csr  # with a row for each term
    means: np.ndarray  # 0 if there is no intercept
    variances: np.ndarray  # about `means`; 0 for a term that must not move
    units: np.ndarray  # see `Penalty`


class Shrinkage(NamedTuple):
    l1: float
    l2: float
    positive: bool


def room_for_points(length: int) -> np.ndarray:
    """Make the room that `minimise` works in."""
    return np.empty((_MEMORY + 1, length))


@kernel
def minimise(
    terms: SparseTerms,
    penalty: Shrinkage,
    point: np.ndarray,
    guess: np.ndarray,
    recent: np.ndarray,
    tol: float,
    least_scale: float,
    most_sweeps: int,
) -> bool:
    """Move `point` to within `tol` of J, or of `least_scale` if that is more. Return whether that came about.

    It starts from the `guess`, which it overwrites, if that is better."""
    size, entries = len(terms.units), terms.entries
    allowed = tol * max(_move_if_lower(terms, penalty, point, guess), least_scale)
    active_entries = 0
    for j in range(1, size):
        active_entries += len(entries_of(entries, j)) if point[j] else 0
    may_skip, active_only = active_entries < _FEW_ENTRIES * len(entries.values), False
    rate, last_fall, n_recent = _FIRST_RATE, np.inf, 0
    products, weights = np.empty((_MEMORY, _MEMORY)), np.empty(_MEMORY)
    for n_sweeps in range(most_sweeps):
        fall = _sweep(terms, penalty, point, active_only)
        # The falls shrink by about `rate` in each sweep, so what is left is a geometric series.
        if fall:
            rate, last_fall = max(rate, min(fall / last_fall, _SLOWEST_RATE)), fall
        settled = fall * rate / (1 - rate) <= allowed
        if settled and not active_only:
            return True
        active_only = may_skip and not settled
        if n_sweeps:
            for i in range(len(point)):
                recent[n_recent, i] = point[i]
            n_recent += 1
        if n_recent > _MEMORY:
            _extrapolate(terms, recent, products, weights, guess)
            _move_if_lower(terms, penalty, point, guess)
            n_recent, last_fall = 0, np.inf
    return False


@inner
def _sweep(terms: SparseTerms, penalty: Shrinkage, point: np.ndarray, active_only: bool) -> float:
    """Minimise along each coefficient in turn, and return about how far that lowered J."""
    fall = 0.0
    for j in range(1, len(terms.units)):
        if not terms.variances[j] > 0 or (active_only and point[j] == 0):
            continue
        slope = _product(terms, j, point) - terms.means[j] * point[0]
        pull, hold = point[j] * terms.variances[j] - slope, penalty.l1 * terms.units[j]
        curvature = terms.variances[j] + penalty.l2 * terms.units[j] ** 2
        best = (pull - min(max(pull, -hold), hold)) / curvature
        best = max(best, 0.0) if penalty.positive else best
        if best != point[j]:
            fall += curvature * (best - point[j]) ** 2 / 2
            _set_coefficient(terms, j, best, point)
    return fall


@inner
def _product(terms: SparseTerms, term: int, point: np.ndarray) -> float:
    """A term times the residuals."""
    entries, first = terms.entries, np.uint64(len(terms.units))
    s0 = s1 = s2 = s3 = 0.0  # four sums, so that none waits for the last addition
    for at in entries_of(entries, term):
        s0, s1, s2, s3 = s1, s2, s3, s0 + entries.values[at] * point[first + entries.columns[at]]
    return (s0 + s1) + (s2 + s3)


@inner
def _set_coefficient(terms: SparseTerms, term: int, value: float, point: np.ndarray) -> None:
    entries, first, move = terms.entries, np.uint64(len(terms.units)), value - point[term]
    point[term] = value
    point[0] += move * terms.means[term]
    for at in entries_of(entries, term):
        point[first + entries.columns[at]] += move * entries.values[at]


@inner
def _move_if_lower(terms: SparseTerms, penalty: Shrinkage, point: np.ndarray, guess: np.ndarray) -> float:
    """Move to a guess if that lowers J, and return J. No coefficient may pass through a kink on the way."""
    for j in range(1, len(terms.units) if penalty.l1 or penalty.positive else 0):
        if guess[j] and guess[j] * point[j] <= 0:
            _set_coefficient(terms, j, 0.0, guess)
    old, new = _objective(terms, penalty, point), _objective(terms, penalty, guess)
    if not new < old:
        return old
    for i in range(len(point)):
        point[i] = guess[i]
    return new


@inner
def _objective(terms: SparseTerms, penalty: Shrinkage, point: np.ndarray) -> float:
    size, value = len(terms.units), -(point[0] ** 2) / 2
    for j in range(1, size):
        penalised = abs(point[j] * terms.units[j])
        value += penalised * (penalty.l1 + penalty.l2 / 2 * penalised)
    s0 = s1 = s2 = s3 = 0.0
    for i in range(np.uint64(size), np.uint64(len(point))):
        s0, s1, s2, s3 = s1, s2, s3, s0 + point[i] * point[i]
    return float(value + ((s0 + s1) + (s2 + s3)) / 2)


@inner
def _extrapolate(
    terms: SparseTerms, recent: np.ndarray, products: np.ndarray, weights: np.ndarray, guess: np.ndarray
) -> None:
    """Anderson's extrapolation: the mean of the recent points, under the weights that cancel their moves."""
    for a in range(_MEMORY):
        for b in range(a + 1):
            product = 0.0
            for j in range(1, len(terms.units)):
                moves = (recent[a + 1, j] - recent[a, j]) * (recent[b + 1, j] - recent[b, j])
                product += terms.variances[j] * moves
            products[a, b] = products[b, a] = product
        products[a, a] *= 1 + _JITTER
        weights[a] = 1.0
    for a in range(_MEMORY):  # Gauss and Jordan's elimination
        for b in range(_MEMORY):
            multiple = products[b, a] / products[a, a] if b != a else 0.0
            weights[b] -= multiple * weights[a]
            for c in range(_MEMORY):
                products[b, c] -= multiple * products[a, c]
    total = 0.0
    for a in range(_MEMORY):
        weights[a] /= products[a, a]
        total += weights[a]
    for i in range(len(guess)):  # as moves from the latest point, which keeps their digits
        guess[i] = recent[_MEMORY, i]
    for a in range(_MEMORY - 1):
        share = weights[a] / total
        for i in range(len(guess)):
            guess[i] += share * (recent[a + 1, i] - recent[_MEMORY, i])
