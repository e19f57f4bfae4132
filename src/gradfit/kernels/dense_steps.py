"""Stochastic and mini-batch steps over contiguous rows, taken in a given order."""

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.dense import dense_pass
from gradfit.kernels.loss import N_TALLIES, SLOPE_TALLY, VALUE, slope_at, to_slopes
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
    copy_parameters,
    finish_batch,
    is_plain,
    permute,
    proximal,
    rate_at,
    update,
    with_ridge,
)
from gradfit.problem.basis import Expansion
from gradfit.problem.loss import LossConstants

# Shuffled rows are not where the processor expects them, so they are asked for ahead. How far was timed.
_BYTES_AHEAD = 8192
_SHORT_ROWS_AHEAD = 48
_CACHED_ROWS = 1000  # a table of that many short rows is in the cache already
_TALLEST_ROW_LIST = 64


@inner
def _fetch(cells: Cells, y: np.ndarray, w: np.ndarray, row: Int, start: int) -> None:
    """Prefetch a row's target, its weight, and its cells from byte `start` on."""
    address = cells.columns[0] + row * cells.stride
    end = address + n_inputs(cells) * cells.like.itemsize
    for line in range((address + start) & -CACHE_LINE, end, CACHE_LINE):
        prefetch(line)
    prefetch(address_of(y, row))
    if len(w):
        prefetch(address_of(w, row))


@inner
def _single_rows(
    cells: Cells,
    y: np.ndarray,
    w: np.ndarray,
    order: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    rates: np.ndarray,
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
        _fetch(cells, y, w, later, d * size - 1)  # just its last line: the loops below fetch the others
        upcoming = cells.columns[0] + later * cells.stride
        i = order[position]
        x = pointer(cells.columns[0] + np.int64(i) * cells.stride, cells.like)
        even = odd = splat(0.0)
        for j in range(0, d, LANES):
            prefetch(upcoming + j * size // 2)  # half of that row now, and half while stepping
            even, odd = odd, fma(load_some(x, j, d - j), load(state, j), even)
        rate, weight = rate_at(rates, position), w[i] * per_weight if len(w) else per_weight
        slope = slope_at(loss, total(even + odd), intercept, y[i])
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


@inner
def _single_short_rows(
    cells: Cells,
    y: np.ndarray,
    w: np.ndarray,
    order: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Plain SGD for one or two columns and no penalty.

    Each step waits for the last, so that with θ in scalar registers an epoch takes a third of the time."""
    last = len(order) - 1
    has_second = n_inputs(cells) > 1
    per_weight = 1 / rule.mean_weight
    theta0, theta1, theta2 = state[THETA, -LANES], state[THETA, 0], state[THETA, 1]
    for position in range(len(order)):
        if last > _CACHED_ROWS:
            _fetch(cells, y, w, np.int64(order[np.uint64(min(position + _SHORT_ROWS_AHEAD, last))]), 0)
        i = order[position]
        x = pointer(cells.columns[0] + np.int64(i) * cells.stride, cells.like)
        x1, x2 = np.float64(x[0]), np.float64(x[1]) if has_second else 0.0
        rate = rate_at(rates, position) * (w[i] * per_weight if len(w) else per_weight)
        slope = slope_at(loss, theta1 * x1 + theta2 * x2, theta0, y[i])
        theta0 -= rate * rule.fit_intercept * slope
        theta1 -= rate * x1 * slope
        theta2 -= rate * x2 * slope
    state[THETA, -LANES] = theta0
    state[THETA, 0] = theta1
    state[THETA, 1] = theta2 if has_second else 0.0


@kernel
def dense_steps(
    cells: Cells,
    y: np.ndarray,
    w: np.ndarray,
    order: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    counters: np.ndarray,
    rates: np.ndarray,
    path: np.ndarray,
) -> None:
    """Take the rows of `order`, with an update after each full batch. A batch may go on in the next call."""
    if rule.batch == 1 and is_plain(rule, path):
        if n_inputs(cells) <= FEW_INPUTS and not rule.penalised:
            _single_short_rows(cells, y, w, order, loss, rule, state, rates)
        else:
            _single_rows(cells, y, w, order, loss, rule, state, rates)
        counters[UPDATES] += len(order)
        counters[SEEN] += len(order)
        return

    d = n_inputs(cells)
    like = cells.like
    width = state.shape[1]
    last = len(order) - 1
    height = 1 if d > LONG_ROW else row_list_height(width, _TALLEST_ROW_LIST)
    dots, targets, weights = buffer(height), buffer(height), buffer(height)
    zeros, tallies = buffer(width), buffer(N_TALLIES)
    rows = RowList(cells.columns[0], np.empty(height, np.int64), np.empty(height, np.int64), np.int64(1))
    theta = pointer(address_of(state, THETA * width), state)
    gradient = pointer(address_of(state, SUM * width), state)
    position = step = 0
    while position <= last:
        count = min(height, rule.batch - int(counters[FILLED]), last + 1 - position)
        listed = (
            1 if height == 1 else (count + GROUP - 1) & -GROUP
        )  # the last row is repeated to fill a group
        for i in range(listed):
            row = order[np.uint64(position + min(i, count - 1))]
            later = np.int64(order[np.uint64(min(position + height + i, last))])
            rows.offsets[i] = np.int64(row) * cells.stride
            rows.ahead[i] = later * cells.stride
            targets[i] = y[row]
            weights[i] = w[row] if len(w) else 1.0
            _fetch(cells, y, w, later, d * like.itemsize - 1)
        first, onward = rows.base + rows.offsets[0], rows.ahead[0] - rows.offsets[0]
        if height == 1:
            long_dot(first, onward, like, d, theta, dots)
        else:
            row_dots(rows, count, like, d, zeros, theta, dots)
        store(tallies, SLOPE_TALLY, splat(0.0))
        to_slopes(loss, dots, count, state[THETA, width - LANES], targets, weights, tallies, 0)
        if height == 1:
            long_spread(first, onward, like, d, dots, gradient)
        else:
            row_spread(rows, count, like, d, zeros, dots, gradient)
        state[SUM, width - LANES] += total(load(tallies, SLOPE_TALLY))
        position += count
        counters[FILLED] += count
        if counters[FILLED] == rule.batch:
            update(rule, state, counters, rate_at(rates, step), path, step)
            step += 1


@kernel
def dense_epochs(
    cells: Cells,
    identity: Expansion,
    y: np.ndarray,
    w: np.ndarray,
    order: np.ndarray,
    seed: np.ndarray,
    loss: LossConstants,
    rule: Rule,
    state: np.ndarray,
    counters: np.ndarray,
    rates: np.ndarray,
    path: np.ndarray,
    weight: float,
    low: float,
    high: float,
) -> np.ndarray:
    """Take an epoch for each row of `rates`, until J leaves (low, high). Returns J after each.

    On a small table an epoch costs less than a call from Python. An empty `seed` keeps the rows in order."""
    losses = np.empty(len(rates))
    theta = np.empty((1, 1 + n_inputs(cells)))
    no_predictions = np.empty((0, 0))
    steps = len(path) // len(rates)
    for epoch in range(len(rates)):
        if len(seed):
            permute(order, seed)
        places = path[epoch * steps : (epoch + 1) * steps]
        dense_steps(cells, y[0], w, order, loss, rule, state, counters, rates[epoch], places)
        if counters[FILLED]:
            finish_batch(rule, state, counters, rates[epoch, -1], places)
        copy_parameters(state, AVERAGE if counters[AVERAGED] else THETA, theta[0])
        first_row = np.int64(0)  # a plain 0 is a type of its own, for which the pass would be compiled again
        sums = dense_pass(cells, identity, y, w, theta, loss, first_row, len(order), no_predictions)
        value = sums[0, VALUE] / weight
        if rule.penalised:
            for j in range(n_inputs(cells)):
                coef = theta[0, 1 + j]
                value += state[L1, j] * abs(coef) + state[L2, j] / 2 * coef * coef
        losses[epoch] = value
        if not low < value < high:
            return losses[: epoch + 1]
    return losses
