"""Stochastic and mini-batch steps over contiguous rows, taken in a given order."""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import Switch, allocating, either, inner, kernel
from gradfit.kernels.dense import window
from gradfit.kernels.loss import (
    N_TALLIES,
    SLOPE_TALLY,
    add_offsets,
    fetch_offset,
    plus_offset,
    slope_at,
    to_slopes,
)
from gradfit.kernels.products import (
    LONG_ROW,
    RowList,
    long_dot,
    long_spread,
    row_dots,
    row_list_height,
    row_spread,
)
from gradfit.kernels.simd import (
    CACHE_LINE,
    LANES,
    Int,
    Memory,
    address_of,
    buffer,
    fma,
    load,
    load_some,
    pointer,
    prefetch,
    splat,
    store,
    total,
)
from gradfit.kernels.tiles import FEW_INPUTS, GROUP, Cells, n_inputs
from gradfit.kernels.update import (
    AVERAGE,
    AVERAGED,
    FILLED,
    L1,
    L2,
    SEEN,
    SUM,
    THETA,
    UPDATES,
    Rule,
    permute_within,
    proximal,
    rate_at,
    takes_plain_steps,
    update,
    with_ridge,
)
from gradfit.problem.loss import LossConstants

# Shuffled rows are not where the processor expects them, so they are asked for ahead. How far was timed.
_BYTES_AHEAD = 8192
_SHORT_ROWS_AHEAD = 48
_CACHED_ROWS = 1000  # a table of that many short rows is in the cache already
# A plain number is a type of its own to Numba, for which a callee would be compiled again.
_TALLEST_ROW_LIST: Int = np.int64(64)
_TALLIES: Int = np.int64(N_TALLIES)
_ZERO: Int = np.int64(0)


class Stepping(NamedTuple):
    """Which loop takes the steps. Only that one is compiled. Kernels take the fields one by one."""

    plain_rows: Switch  # whether each row is a step of its own, with no moments, average or path
    few_parameters: Switch  # whether, besides, they fit in scalar registers and have no penalty


_BATCHES, _SINGLE_ROWS, _SHORT_ROWS = Stepping(None, None), Stepping(True, None), Stepping(True, True)


def stepping_for(rule: Rule, path: np.ndarray, d: int) -> Stepping:
    """The quickest loop that can follow a rule, on rows of `d` cells."""
    if rule.batch > 1 or not takes_plain_steps(rule, path):
        return _BATCHES
    return _SHORT_ROWS if d <= FEW_INPUTS and not rule.penalised else _SINGLE_ROWS


@inner
def _fetch(
    cells: Cells, y: np.ndarray, w: np.ndarray, offset: np.ndarray | None, row: Int, start: int
) -> None:
    """Prefetch a row's target, its weight, and its cells from byte `start` on."""
    address = cells.columns[0] + row * cells.stride
    end = address + n_inputs(cells) * cells.like.itemsize
    for line in range((address + start) & -CACHE_LINE, end, CACHE_LINE):
        prefetch(line)
    prefetch(address_of(y, row))
    fetch_offset(offset, row)
    if len(w):
        prefetch(address_of(w, row))


@inner
def _count_steps(counters: np.ndarray, n_rows: int) -> None:
    """Count a step for each of some rows."""
    counters[UPDATES] += n_rows
    counters[SEEN] += n_rows


@inner
def _single_rows(
    cells: Cells,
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
    finish: bool,
) -> None:
    """Plain SGD: for each row, θ ← θ − α·(h(x) − y)·x."""
    d = n_inputs(cells)
    size = cells.like.itemsize
    last = len(order) - 1
    intercept = state[THETA, -LANES]
    per_weight = 1 / rule.mean_weight
    ahead = 1 + _BYTES_AHEAD // (d * size + 2 * CACHE_LINE)  # the target and the weight take a line each
    for position in range(len(order)):
        later = np.int64(order[np.uint64(min(position + ahead, last))])
        # Just its last line: the loops below fetch the others.
        _fetch(cells, y, w, offset, later, d * size - 1)
        upcoming = cells.columns[0] + later * cells.stride
        i = order[position]
        x = pointer(cells.columns[0] + np.int64(i) * cells.stride, cells.like)
        even = odd = splat(0.0)
        for j in range(0, d, LANES):
            prefetch(upcoming + j * size // 2)  # half of that row now, and half while stepping
            even, odd = odd, fma(load_some(x, j, d - j), load(state, j), even)
        rate, weight = rate_at(rates, position), w[i] * per_weight if len(w) else per_weight
        slope = slope_at(loss, plus_offset(total(even + odd), offset, i), intercept, y[i], weight)
        step = slope * -(rate * weight)
        if rule.penalised:
            for j in range(0, d, LANES):
                prefetch(upcoming + (d + j) * size // 2)
                theta = load(state, j)
                gradient = with_ridge(state, j, theta, splat(slope * weight) * load_some(x, j, d - j))
                store(state, j, proximal(state, j, theta - splat(rate) * gradient, splat(rate)))
        else:
            for j in range(0, d, LANES):
                prefetch(upcoming + (d + j) * size // 2)
                store(state, j, fma(splat(step), load_some(x, j, d - j), load(state, j)))
        if rule.fit_intercept:
            intercept += step
    state[THETA, -LANES] = intercept
    _count_steps(counters, len(order))


@inner
def _single_short_rows(
    cells: Cells,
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
    finish: bool,
) -> None:
    """Plain SGD for one or two columns and no penalty.

    Each step waits for the last, so that with θ in scalar registers an epoch takes a third of the time."""
    last = len(order) - 1
    has_second = n_inputs(cells) > 1
    per_weight = 1 / rule.mean_weight
    theta0, theta1, theta2 = state[THETA, -LANES], state[THETA, 0], state[THETA, 1]
    for position in range(len(order)):
        if last > _CACHED_ROWS:
            later = np.int64(order[np.uint64(min(position + _SHORT_ROWS_AHEAD, last))])
            _fetch(cells, y, w, offset, later, 0)
        i = order[position]
        x = pointer(cells.columns[0] + np.int64(i) * cells.stride, cells.like)
        x1, x2 = np.float64(x[0]), np.float64(x[1]) if has_second else 0.0
        weight = w[i] * per_weight if len(w) else per_weight
        rate = rate_at(rates, position) * weight
        slope = slope_at(loss, plus_offset(theta1 * x1 + theta2 * x2, offset, i), theta0, y[i], weight)
        theta0 -= rate * rule.fit_intercept * slope
        theta1 -= rate * x1 * slope
        theta2 -= rate * x2 * slope
    state[THETA, -LANES] = theta0
    state[THETA, 0] = theta1
    state[THETA, 1] = theta2 if has_second else 0.0
    _count_steps(counters, len(order))


@allocating
def _batches(
    cells: Cells,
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
    finish: bool,
) -> None:
    """An update after each full batch, by any optimizer; and after a short last one, if it is to `finish`."""
    d = n_inputs(cells)
    like = cells.like
    width = state.shape[1]
    last = len(order) - 1
    height = 1 if d > LONG_ROW else row_list_height(width, _TALLEST_ROW_LIST)
    dots, targets, weights = buffer(height), buffer(height), buffer(height)
    zeros, tallies = buffer(width), buffer(_TALLIES)
    rows = RowList(cells.columns[0], np.empty(height, np.int64), np.empty(height, np.int64), np.int64(1))
    theta = pointer(address_of(state, THETA * width), state)
    gradient = pointer(address_of(state, SUM * width), state)
    position = step = _ZERO
    while position <= last:
        count = min(height, rule.batch - int(counters[FILLED]), last + 1 - position)
        # The last row is repeated to fill a group.
        listed = 1 if height == 1 else (count + GROUP - 1) & -GROUP
        for i in range(listed):
            row = order[np.uint64(position + min(i, count - 1))]
            later = np.int64(order[np.uint64(min(position + height + i, last))])
            rows.offsets[i] = np.int64(row) * cells.stride
            rows.ahead[i] = later * cells.stride
            targets[i] = y[row]
            weights[i] = w[row] if len(w) else 1.0
            _fetch(cells, y, w, offset, later, d * like.itemsize - 1)
        first, onward = rows.base + rows.offsets[0], rows.ahead[0] - rows.offsets[0]
        if height == 1:
            long_dot(first, onward, like, d, theta, dots)
        else:
            row_dots(rows, count, like, d, zeros, theta, dots)
        if offset is not None:
            for i in range(count):
                dots[i] += offset[order[np.uint64(position + i)]]
        store(tallies, SLOPE_TALLY, splat(0.0))
        intercept = state[THETA, width - LANES]
        to_slopes(loss, dots, count, intercept, targets, weights, tallies, _ZERO)
        if height == 1:
            long_spread(first, onward, like, d, dots, gradient)
        else:
            row_spread(rows, count, like, d, zeros, dots, gradient)
        state[SUM, width - LANES] += total(load(tallies, SLOPE_TALLY))
        position += count
        counters[FILLED] += count
        if counters[FILLED] == rule.batch or (finish and position > last):
            update(rule, state, counters, rate_at(rates, step), path, step)
            step += 1


@kernel
def dense_steps(
    cells: Cells,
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
    plain_rows: Switch,
    few_parameters: Switch,
) -> None:
    """Take the rows of `order`, with an update after each full batch. A batch may go on in the next call."""
    single_rows = either(few_parameters, _single_short_rows, _single_rows)
    take = either(plain_rows, single_rows, _batches)
    take(cells, y, w, offset, order, loss, rule, state, counters, rates, path, False)


@inner
def _wide_dots(
    cells: Cells, first: int, count: int, coef: Memory, rows: RowList, zeros: np.ndarray, dots: np.ndarray
) -> None:
    """Set dots[i] = (row `first` + i)·coef, for `count` rows."""
    for i in range(len(rows.offsets)):
        rows.offsets[i] = (first + min(i, count - 1)) * cells.stride
    row_dots(rows, count, cells.like, n_inputs(cells), zeros, coef, dots)


@inner
def _narrow_dots(
    cells: Cells, first: int, count: int, coef: Memory, rows: RowList, zeros: np.ndarray, dots: np.ndarray
) -> None:
    """As `_wide_dots`, for rows of one or two cells."""
    has_second = n_inputs(cells) > 1
    for i in range(count):
        x = pointer(rows.base + (first + i) * cells.stride, cells.like)
        dots[np.uint64(i)] = coef[0] * x[0] + coef[1] * x[1] if has_second else coef[0] * x[0]


@kernel
def dense_epochs(
    cells: Cells,
    y: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray | None,
    order: np.ndarray,
    seed: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    counters: np.ndarray,
    rates: np.ndarray,
    path: np.ndarray,
    plain_rows: Switch,
    few_parameters: Switch,
    weight: float,
    low: float,
    patience: int,
    high: float,
    losses: np.ndarray,
) -> int:
    """Take an epoch for each row of `rates`, and return how many were taken. `losses` gets J after each.

    On a small table an epoch costs less than a call from Python. `low`, `patience` and `high` end the run
    early, as `gradfit.rows.steps.Limits` says. An empty `seed` keeps the rows in order."""
    single_rows = either(few_parameters, _single_short_rows, _single_rows)
    take = either(plain_rows, single_rows, _batches)
    dots_of = either(cells.wide_rows, _wide_dots, _narrow_dots)
    steps, width, height = len(path) // len(rates), state.shape[1], _TALLEST_ROW_LIST
    dots, ones, zeros, tallies = buffer(height), buffer(height), buffer(width), buffer(_TALLIES)
    for i in range(height):
        ones[i] = 1.0  # stands in for absent weights
    offsets = np.empty(height, np.int64)
    # The rows of a small table are in the cache, so none is fetched ahead.
    rows = RowList(cells.columns[0], offsets, offsets, np.int64(1))
    low_epochs = 0
    for epoch in range(len(rates)):
        if len(seed):
            permute_within(order, seed)
        places = path[epoch * steps : (epoch + 1) * steps]
        take(cells, y, w, offset, order, loss, rule, state, counters, rates[epoch], places, True)

        theta = pointer(address_of(state, (AVERAGE if counters[AVERAGED] else THETA) * width), state)
        store(tallies, 0, splat(0.0))
        for first in range(0, len(order), height):
            count = min(height, len(order) - first)
            dots_of(cells, first, count, theta, rows, zeros, dots)
            add_offsets(dots, count, offset, first)
            targets, weights = window(y, first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, theta[width - LANES], targets, weights, tallies, _ZERO)
        value = total(load(tallies, 0)) / weight
        if rule.penalised:
            for j in range(n_inputs(cells)):
                value += state[L1, j] * abs(theta[j]) + state[L2, j] / 2 * theta[j] * theta[j]
        losses[epoch] = value
        low_epochs = low_epochs + 1 if value <= low else 0
        if low_epochs == patience or not value < high:
            return epoch + 1
    return len(rates)
