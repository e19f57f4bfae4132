"""Passes and steps over CSR rows. Indices are unsigned, which spares every access a test of its sign."""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.dense import window
from gradfit.kernels.loss import (
    GRADIENT,
    N_TALLIES,
    add_offsets,
    close_tallies,
    fetch_offset,
    plus_offset,
    slope_at,
    to_slopes,
)
from gradfit.kernels.simd import CACHE_LINE, LANES, Int, address_of, buffer, prefetch
from gradfit.kernels.tiles import row_at
from gradfit.kernels.update import (
    FILLED,
    L1,
    L2,
    LOWER,
    SEEN,
    SUM,
    THETA,
    UPDATES,
    Rule,
    is_plain,
    rate_at,
    update,
)
from gradfit.problem.loss import LossConstants

_HEIGHT = 16  # rows at a time, whose entries stay in the first cache between the two halves of a pass
_ENTRIES_AHEAD = 512  # in a pass, entries are asked for this far ahead: a few cache lines of each array
_STARTS_AHEAD, _ROWS_AHEAD = 16, 6  # in shuffled order, a row's start is asked for first, then its entries
_LEAST_SHRINK = 1e-6  # below this, θ divided by the ridge's factor would lose digits


class Csr(NamedTuple):
    """A sparse matrix, row by row: row i has the entries from `starts[i]` up to `starts[i + 1]`."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    n_columns: int


@inner
def entries_of(csr: Csr, row: Int) -> range:
    """The places of a row's entries in `values` and `columns`."""
    return range(np.uint64(csr.starts[row]), np.uint64(csr.starts[row + 1]))


@inner
def _dot(csr: Csr, row: Int, coef: np.ndarray, pitch: int) -> float:
    """A row times the coefficients, where column j's is at `coef[j·pitch]`."""
    even = odd = 0.0
    for at in entries_of(csr, row):
        even, odd = odd, even + csr.values[at] * coef[csr.columns[at] * np.uint64(pitch)]
    return even + odd


@inner
def _spread(csr: Csr, row: Int, factor: float, out: np.ndarray, pitch: int) -> None:
    """Add a multiple of a row to `out`, where column j's sum is at `out[j·pitch]`."""
    for at in entries_of(csr, row):
        out[csr.columns[at] * np.uint64(pitch)] += factor * csr.values[at]


@inner
def _fetch_entries(csr: Csr, start: Int, stop: Int) -> None:
    first, end = address_of(csr.values, start), address_of(csr.values, stop)
    for line in range(first & -CACHE_LINE, end, CACHE_LINE):
        prefetch(line)
    first, end = address_of(csr.columns, start), address_of(csr.columns, stop)
    for line in range(first & -CACHE_LINE, end, CACHE_LINE):
        prefetch(line)


@inner
def fetch_rows_ahead(csr: Csr, row: Int) -> None:
    """In a pass, ask for as many entries as this row has, from those that will soon be read."""
    _fetch_entries(csr, csr.starts[row] + _ENTRIES_AHEAD, csr.starts[row + 1] + _ENTRIES_AHEAD)


@kernel
def count_unsorted(csr: Csr, start: int, stop: int) -> int:
    """How many entries of rows `start` to `stop` have a column that is not after the last one in their row.

    Counting across the ends of rows, and then taking those back, lets the longer loop be vectorised."""
    columns, one, count = csr.columns, np.uint64(1), 0
    first, end = np.uint64(csr.starts[start]), np.uint64(csr.starts[stop])
    for at in range(first + one, end):
        count += columns[at] <= columns[at - one]
    for row in range(start, stop):
        head = np.uint64(csr.starts[row])
        if first < head < csr.starts[row + 1]:
            count -= columns[head] <= columns[head - one]
    return count


@kernel
def sparse_pass(
    csr: Csr,
    y: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray | None,
    theta: np.ndarray,
    loss: LossConstants,
    gradient: bool,
    start: int,
    stop: int,
    predictions: np.ndarray,
) -> np.ndarray:
    """The loss and, if wanted, its gradient at each row of `theta`, summed over rows `start` to `stop`.

    If `predictions` has room, it is filled in their place."""
    k, p = len(theta), csr.n_columns if gradient else 0
    sums, pairs = np.zeros((k, GRADIENT + 1 + p)), buffer(2 * p + 1)
    tallies, dots, ones, zeros = buffer(k * N_TALLIES), buffer(_HEIGHT), buffer(_HEIGHT), buffer(_HEIGHT)
    for i in range(_HEIGHT):
        ones[i] = 1.0
    for target in range(k):
        for j in range(p):  # side by side, so that reading a coefficient fetches its gradient too
            pairs[2 * j], pairs[2 * j + 1] = theta[target, 1 + j], 0.0
        coef, slopes = theta[target, 1:], pairs[1:]
        for first in range(start, stop, _HEIGHT):
            count = min(_HEIGHT, stop - first)
            for i in range(first, first + count):
                fetch_rows_ahead(csr, i)
                dots[i - first] = _dot(csr, i, pairs, 2) if gradient else _dot(csr, i, coef, 1)
            if predictions.size:
                for i in range(count):
                    predictions[target, first + i] = theta[target, 0] + dots[i]
                continue
            add_offsets(dots, count, offset, first)
            targets, weights = window(y, target * y.shape[1] + first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, theta[target, 0], targets, weights, tallies, target * N_TALLIES)
            for i in range(count if gradient else 0):
                _spread(csr, first + i, dots[i], slopes, 2)
        for j in range(p):
            sums[target, GRADIENT + 1 + j] = pairs[2 * j + 1]
    close_tallies(tallies, sums)
    return sums


@kernel
def sparse_gram(
    csr: Csr,
    y: np.ndarray,
    w: np.ndarray,
    origin: np.ndarray,
    factors: np.ndarray,
    rows: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """BᵀWB for B = [1, terms times their `factors`, y − origin], over positions `start` to `stop` of `rows`.

    A row may hold a column twice, and in any order."""
    size = 1 + csr.n_columns + len(origin)
    gram = np.zeros((size, size))
    longest: Int = 0
    for position in range(start, stop):
        i = row_at(rows, position)
        longest = max(longest, np.int64(csr.starts[i + 1]) - np.int64(csr.starts[i]))
    places, values = np.zeros(1 + len(origin) + longest, np.uint64), np.ones(1 + len(origin) + longest)
    for position in range(start, stop):
        i, count = row_at(rows, position), 1
        for at in entries_of(csr, i):
            places[count], values[count] = 1 + csr.columns[at], csr.values[at] * factors[1 + csr.columns[at]]
            count += 1
        for target in range(len(origin)):
            places[count], values[count] = 1 + csr.n_columns + target, y[target, i] - origin[target]
            count += 1
        for a in range(count):  # half of the products, and half of each square: the transpose is added below
            weighted = values[a] * w[i] if len(w) else values[a]
            gram[places[a], places[a]] += weighted * values[a] / 2
            for b in range(a):
                gram[places[a], places[b]] += weighted * values[b]
    for first in range(0, size, LANES):  # eight rows at a time, which use whole cache lines of the transpose
        for b in range(min(first + LANES, size)):
            for a in range(max(first, b), min(first + LANES, size)):
                gram[a, b] = gram[b, a] = gram[a, b] + gram[b, a]
    return gram


@kernel
def sparse_moments(csr: Csr, w: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Σw·x and Σw·x² for each column, side by side."""
    moments = np.zeros((csr.n_columns, 2))
    for i in range(start, stop):
        weight = w[i] if len(w) else 1.0
        for at in entries_of(csr, i):
            moments[csr.columns[at], 0] += weight * csr.values[at]
            moments[csr.columns[at], 1] += weight * csr.values[at] * csr.values[at]
    return moments


@inner
def _fetch(
    csr: Csr, y: np.ndarray, w: np.ndarray, offset: np.ndarray | None, order: np.ndarray, position: int
) -> None:
    """Ask for where a later row starts, and for the entries of one whose start was asked for before."""
    last = len(order) - 1
    prefetch(address_of(csr.starts, order[min(position + _STARTS_AHEAD, last)]))
    row = np.int64(order[min(position + _ROWS_AHEAD, last)])
    _fetch_entries(csr, csr.starts[row], csr.starts[row + 1])
    prefetch(address_of(y, row))
    fetch_offset(offset, row)
    if len(w):
        prefetch(address_of(w, row))


@inner
def _catch_up(state: np.ndarray, j: Int, clock: float, shared_ridge: float) -> None:
    """Give a coefficient the penalty of the steps since it was last touched, whose clock is in state[SUM]."""
    owed, theta = clock - state[SUM, j], state[THETA, j]
    if owed:
        reach = owed * state[L1, j]
        theta = max(theta - min(max(theta, -reach), reach), state[LOWER, j])
        state[THETA, j], state[SUM, j] = theta / (1 + owed * (state[L2, j] - shared_ridge)), clock


@inner
def _shares_ridge(rule: Rule, state: np.ndarray, p: int) -> bool:
    """Whether every coefficient has the same ridge."""
    is_shared = True
    for j in range(p if rule.penalised else 0):
        is_shared &= state[L2, j] == state[L2, 0]
    return is_shared


@inner
def _single_rows(
    csr: Csr,
    y: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray | None,
    order: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Plain SGD that touches only each row's entries. With a shared ridge, it equals the dense update.

    A ridge that all coefficients share is one factor, `shrink`, that θ is kept divided by. Whatever else the
    penalty does to a coefficient is made up for when that coefficient is next read."""
    theta, at, p = state[THETA], state.shape[1] - LANES, csr.n_columns
    lazy = not _shares_ridge(rule, state, p)
    ridge = 0.0 if lazy else state[L2, 0]
    for j in range(p if rule.penalised else 0):
        lazy = lazy or state[L1, j] > 0 or state[LOWER, j] == 0
    shrink, clock = 1.0, 0.0
    for position in range(len(order)):
        _fetch(csr, y, w, offset, order, position)
        i, rate = np.int64(order[position]), rate_at(rates, position)
        if lazy:
            for entry in entries_of(csr, i):
                _catch_up(state, csr.columns[entry], clock, ridge)
        dot, weight = plus_offset(shrink * _dot(csr, i, theta, 1), offset, i), w[i] if len(w) else 1.0
        step = slope_at(loss, dot, theta[at], y[i], weight) * -(rate * weight / rule.mean_weight)
        if shrink * (1 - rate * ridge) > _LEAST_SHRINK:
            shrink *= 1 - rate * ridge
        else:
            _settle(state, p, lazy, clock, ridge, shrink * (1 - rate * ridge))
            shrink, clock = 1.0, 0.0
        _spread(csr, i, step / shrink, theta, 1)
        clock += rate / shrink
        if rule.fit_intercept:
            theta[at] += step
    _settle(state, p if rule.penalised else 0, lazy, clock, ridge, shrink)


@inner
def _settle(state: np.ndarray, p: int, lazy: bool, clock: float, ridge: float, shrink: float) -> None:
    """Give every coefficient the penalty that it is owed, and multiply the ridge's factor back in."""
    for j in range(p):
        if lazy:
            _catch_up(state, j, clock, ridge)
        state[THETA, j], state[SUM, j] = state[THETA, j] * shrink, 0.0


@kernel
def sparse_steps(
    csr: Csr,
    y: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray | None,
    order: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    counters: np.ndarray,
    rates: np.ndarray,
    path: np.ndarray,
) -> None:
    """Take the rows of `order`, with an update after each full batch. A batch may go on in the next call."""
    # A ridge that differs by coefficient is made up for only to first order. That will do for tuned steps,
    # and not for the textbook's.
    if rule.batch == 1 and is_plain(rule, path) and (rule.tuned or _shares_ridge(rule, state, csr.n_columns)):
        _single_rows(csr, y, w, offset, order, loss, rule, state, rates)
        counters[UPDATES] += len(order)
        counters[SEEN] += len(order)
        return
    theta, gradient, at, step = state[THETA], state[SUM], state.shape[1] - LANES, 0
    for position in range(len(order)):
        _fetch(csr, y, w, offset, order, position)
        i = np.int64(order[position])
        dot, weight = plus_offset(_dot(csr, i, theta, 1), offset, i), w[i] if len(w) else 1.0
        slope = slope_at(loss, dot, theta[at], y[i], weight) * weight
        _spread(csr, i, slope, gradient, 1)
        gradient[at] += slope
        counters[FILLED] += 1
        if counters[FILLED] == rule.batch:
            update(rule, state, counters, rate_at(rates, step), path, step)
            step += 1
