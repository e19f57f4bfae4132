"""Passes over dense cells. Targets `y` are (targets, rows); an empty `y` means zeros, an empty `w` ones."""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import Switch, allocating, inner, kernel
from gradfit.kernels.loss import GRADIENT, N_TALLIES, add_offsets, close_tallies, to_slopes
from gradfit.kernels.products import (
    LONG_ROW,
    RowList,
    column_dots,
    column_spread,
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
    load,
    pointer,
    splat,
    store,
    where,
    whole_vectors,
)
from gradfit.kernels.tiles import GROUP, Cells, fill, n_inputs, row_at, tile_columns, tile_rows
from gradfit.problem.basis import Expansion
from gradfit.problem.loss import LossConstants

# The cells that a pass takes at a time, when it goes by column. They were found by timing.
_NARROW, _NARROW_CELLS = 24, 1 << 12  # up to that many terms, they fit the first-level cache
_TILED_CELLS = 1 << 13  # a tile is written as well as read
_IN_PLACE_CELLS = 1 << 15
_TALLEST_ROW_LIST = 256
_SHORT_ROW_LIST = 16  # rows, whose work is over too soon to hide the wait for the next as many
_NEAR_CENTRE = 256  # spreads from 0: taking such a centre out of the sums afterwards costs under three digits
_MINIMUM, _MAXIMUM, _SUM = range(3)  # the rows that `dense_ranges` returns


@inner
def window(values: np.ndarray, index: int, otherwise: np.ndarray) -> Memory:
    """A pointer to `values` from a flat index on, or to `otherwise` if `values` is empty."""
    return pointer(address_of(values, index) if values.size else address_of(otherwise, 0), otherwise)


@allocating
def _cut(scratch: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `size` elements, and the rest."""
    return scratch[:size], scratch[size:]


class Reading(NamedTuple):
    """The one way in which `dense_pass` reads some cells."""

    by_row: Switch = None  # contiguous rows, four at a time, in place
    long_rows: Switch = None  # the same, one at a time, with the centre taken out of the sums afterwards
    by_column: Switch = None  # contiguous columns, four at a time, in place
    tiled: Switch = None  # polynomial terms, or cells that are contiguous neither way, by way of a tile


_BY_ROW, _LONG_ROWS = Reading(by_row=True), Reading(long_rows=True)
_BY_COLUMN, _TILED = Reading(by_column=True), Reading(tiled=True)


def reading_for(cells: Cells, expansion: Expansion) -> Reading:
    """The quickest way to read these cells."""
    if len(expansion.parents):
        return _TILED
    if not cells.wide_rows:
        return _BY_COLUMN if cells.stride == cells.like.itemsize else _TILED
    is_long = len(cells.columns) - (GROUP - 1) > LONG_ROW
    if is_long and abs(expansion.centre * expansion.inverse_scale).max() <= _NEAR_CENTRE:
        return _LONG_ROWS
    return _BY_ROW


@inner
def _plan_prefetch(cells: Cells, ahead: np.ndarray) -> int:
    """Fill in `RowList.ahead` for consecutive rows, and return its `pace`.

    Where rows lie close together, lines are asked for strictly in order: only then does the processor's own,
    deeper prefetcher join in. The first two rows of each group fetch during the dots, and the last two during
    the spread. So each pair covers two rows at twice the pace, with its members on alternate lines."""
    height, stride = len(ahead), cells.stride
    lead = height * stride
    if height <= _SHORT_ROW_LIST:
        lead *= 2
    if not 0 < stride <= (n_inputs(cells) + LANES) * cells.like.itemsize:
        for i in range(height):
            ahead[i] = lead + i * stride
        return 1
    for i in range(height):
        group, phase, member = i // GROUP, i // 2 % 2, i % 2
        row = 2 * group + phase * height // 2
        ahead[i] = lead + row * stride + member * CACHE_LINE
    return 2


@inner
def _column_height(columns: int, p: int, tiled: bool) -> int:
    """How many rows a pass takes at a time, when it goes by column."""
    if p <= _NARROW:
        return tile_rows(columns, _NARROW_CELLS)
    return tile_rows(columns, _TILED_CELLS if tiled else _IN_PLACE_CELLS)


@kernel
def dense_pass(
    cells: Cells,
    expansion: Expansion,
    y: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray | None,
    theta: np.ndarray,
    loss: LossConstants,
    start: Int,
    stop: int,
    predictions: np.ndarray,
    by_row: Switch,
    long_rows: Switch,
    by_column: Switch,
    tiled: Switch,
) -> np.ndarray:
    """The loss and gradient at each row of `theta`, summed over rows `start` to `stop`, in one read.

    If `predictions` has room, it is filled in their place. The last four arguments are a `Reading`.

    Only a tile holds scaled terms. The other ways scale the coefficients beforehand, and the gradient after.
    """
    d = n_inputs(cells)
    p = d + len(expansion.parents)
    k = len(theta)
    like = cells.like
    width = whole_vectors(p)
    height = 1
    if by_row is not None:
        height = row_list_height(width, _TALLEST_ROW_LIST)
    elif long_rows is None:
        height = _column_height(tile_columns(cells, expansion), p, tiled is not None)
    height = min(height, whole_vectors(stop - start + 1))
    pitch = height + LANES  # not a power of two, or the columns would compete for the same cache sets

    # The scratch arrays are cut from one allocation, which on a small table is much of the cost.
    column = whole_vectors(height)
    tile_size = tile_columns(cells, expansion) * pitch if tiled is not None else 0
    rest = buffer(k * (2 * width + N_TALLIES + 1) + 3 * column + width + tile_size)
    coefs, rest = _cut(rest, k * width)
    gradients, rest = _cut(rest, k * width)
    dots, rest = _cut(rest, column)
    ones, rest = _cut(rest, column)  # stands in for absent weights
    zeros, rest = _cut(rest, column + width)  # stands in for absent targets, and for a tile's centre
    tallies, rest = _cut(rest, k * N_TALLIES)
    tile, intercepts = _cut(rest, tile_size)
    for i in range(height):
        ones[i] = 1.0

    # Of the tile's columns, or of the rows.
    addresses = np.empty(height if tiled is None else p + GROUP - 1, np.int64)
    if tiled is not None:
        for j in range(len(addresses)):
            addresses[j] = address_of(tile, (1 + min(j, p - 1)) * pitch)
    if by_row is not None:
        ahead = np.empty(height, np.int64)
        pace = _plan_prefetch(cells, ahead)

    for target in range(k):
        intercepts[target] = theta[target, 0]
        for j in range(p):
            factor = expansion.inverse_scale[j] if tiled is None else 1.0
            coefs[target * width + j] = theta[target, 1 + j] * factor
            if long_rows is not None:
                intercepts[target] -= coefs[target * width + j] * expansion.centre[j]

    for first in range(start, stop, height):
        count = min(height, stop - first)
        skip = first * cells.stride
        if by_row is not None:
            rows = RowList(cells.columns[0] + skip, addresses, ahead, pace)
            if first == start or count < height:  # the offsets change only for a short last list
                for i in range(height):
                    addresses[i] = min(i, count - 1) * cells.stride
        if tiled is not None:
            fill(cells, expansion, addresses[:0], first, count, tile, pitch)
        for target in range(k):
            coef = pointer(address_of(coefs, target * width), coefs)
            gradient = pointer(address_of(gradients, target * width), gradients)
            if by_row is not None:
                row_dots(rows, count, like, d, expansion.centre, coef, dots)
            if long_rows is not None:
                long_dot(cells.columns[0] + skip, cells.stride, like, d, coef, dots)
            if by_column is not None:
                column_dots(cells.columns, skip, count, like, d, expansion.centre, coef, dots)
            if tiled is not None:
                column_dots(addresses, 0, count, tile, p, zeros, coef, dots)
            if predictions.size:
                for i in range(count):
                    predictions[target, np.uint64(first + i)] = intercepts[target] + dots[i]
                continue
            add_offsets(dots, count, offset, first)
            targets, weights = window(y, target * y.shape[1] + first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, intercepts[target], targets, weights, tallies, target * N_TALLIES)
            if by_row is not None:
                row_spread(rows, count, like, d, expansion.centre, dots, gradient)
            if long_rows is not None:
                long_spread(cells.columns[0] + skip, cells.stride, like, d, dots, gradient)
            if by_column is not None:
                column_spread(cells.columns, skip, count, like, d, expansion.centre, dots, gradient)
            if tiled is not None:
                column_spread(addresses, 0, count, tile, p, zeros, dots, gradient)

    sums = np.empty((k, GRADIENT + 1 + p))
    close_tallies(tallies, sums)
    for target in range(k):
        for j in range(p):
            factor = expansion.inverse_scale[j] if tiled is None else 1.0
            shift = sums[target, GRADIENT] * expansion.centre[j] if long_rows is not None else 0.0
            sums[target, GRADIENT + 1 + j] = (gradients[target * width + j] - shift) * factor
    return sums


@kernel
def dense_ranges(
    cells: Cells, y: np.ndarray, w: np.ndarray, rows: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """The minima, maxima and weighted sums, as three rows: of each input, then of each target, then of 1."""
    d = n_inputs(cells)
    width = d + len(y) + 1
    n_by_vector = d & -LANES if cells.by_row else 0  # the inputs that a contiguous row has in whole vectors
    ranges = np.empty((3, width))
    for j in range(width):
        ranges[_MINIMUM, j], ranges[_MAXIMUM, j], ranges[_SUM, j] = np.inf, -np.inf, 0.0
    for position in range(start, stop):
        i = row_at(rows, position)
        weight = w[i] if len(w) else 1.0
        row = pointer(cells.columns[0] + i * cells.stride, cells.like)
        for j in range(0, n_by_vector, LANES):
            values, lowest, highest = load(row, j), load(ranges, j), load(ranges, width + j)
            store(ranges, j, where(lowest > values, values, lowest))
            store(ranges, width + j, where(values > highest, values, highest))
            store(ranges, 2 * width + j, load(ranges, 2 * width + j) + splat(weight) * values)
        for j in range(n_by_vector, width):
            if j < d:
                value = np.float64(pointer(cells.columns[j] + i * cells.stride, cells.like)[0])
            elif j - d < len(y):
                value = y[j - d, i]
            else:
                value = np.float64(1.0)
            ranges[_MINIMUM, j] = value if value < ranges[_MINIMUM, j] else ranges[_MINIMUM, j]
            ranges[_MAXIMUM, j] = value if value > ranges[_MAXIMUM, j] else ranges[_MAXIMUM, j]
            ranges[_SUM, j] += weight * value
    return ranges
