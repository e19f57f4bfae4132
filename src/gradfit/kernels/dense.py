"""Passes over dense cells. Targets `y` are (targets, rows); an empty `y` means zeros, an empty `w` ones."""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.loss import GRADIENT, N_TALLIES, close_tallies, to_slopes
from gradfit.kernels.products import (
    LONG_ROW,
    RowList,
    column_dots,
    column_spread,
    long_dot,
    long_spread,
    row_dots,
    row_spread,
)
from gradfit.kernels.simd import (
    LANES,
    address_of,
    buffer,
    pointer,
    whole_vectors,
)
from gradfit.kernels.tiles import Cells, fill, n_inputs, row_at, tile_columns, tile_rows
from gradfit.problem.basis import Expansion
from gradfit.problem.loss import Loss


@inner
def window(values: np.ndarray, index: int, otherwise: np.ndarray) -> Any:
    """`values` from a flat index on, or `otherwise` if there are none."""
    return pointer(address_of(values, index) if values.size else address_of(otherwise, 0), otherwise)


@inner
def _nearly_centred(expansion: Expansion) -> bool:
    """Whether leaving the centre in would cost under three digits."""
    farthest = 0.0
    for j in range(len(expansion.centre)):
        farthest = max(farthest, abs(expansion.centre[j] * expansion.inverse_scale[j]))
    return farthest <= 256


@inner
def _plan_prefetch(cells: Cells, ahead: np.ndarray) -> int:
    """Fill in `RowList.ahead` for consecutive rows, and give its pace. Lines are asked for strictly in order
    where rows lie close: only then does the processor's own, deeper prefetcher join in."""
    height, stride = len(ahead), cells.stride
    close = 0 < stride <= (n_inputs(cells) + LANES) * cells.like.itemsize
    lead = height * stride * (2 if height <= 16 else 1)
    for i in range(height):
        ahead[i] = lead + (
            (i // 4 * 2 + i // 2 % 2 * height // 2) * stride + i % 2 * 64 if close else i * stride
        )
    return 2 if close else 1


@kernel
def dense_pass(
    cells: Cells,
    expansion: Expansion,
    y: np.ndarray,
    w: np.ndarray,
    theta: np.ndarray,
    loss: Loss,
    start: Any,
    stop: int,
    predictions: np.ndarray,
) -> np.ndarray:
    """The loss and gradient at each row of `theta`, summed over rows `start` to `stop`, in one read.

    If `predictions` has room, it is filled in their place."""
    d, like, k = n_inputs(cells), cells.like, len(theta)
    p = d + len(expansion.parents)
    width = whole_vectors(p)
    by_row = p == d and cells.by_row and d > 2
    tiled = not by_row and (p > d or cells.stride != like.itemsize)
    long_rows = (
        by_row and d > LONG_ROW and _nearly_centred(expansion)
    )  # then the centre is applied to the sums
    if by_row:
        height = 1 if long_rows else min(max(2048 // width & -4, 4), 256)
    else:
        height = tile_rows(
            tile_columns(cells, expansion), 1 << 12 if p <= 24 else 1 << 13 if tiled else 1 << 15
        )
    height = min(height, whole_vectors(stop - start + 1))
    pitch = height + LANES

    tile_size, column = tile_columns(cells, expansion) * pitch * tiled, whole_vectors(height)
    rest = buffer(k * (2 * width + N_TALLIES + 1) + 3 * column + width + tile_size)  # one allocation for all
    coefs, gradients, rest = rest[: k * width], rest[k * width : 2 * k * width], rest[2 * k * width :]
    dots, ones, zeros, rest = rest[:column], rest[column:], rest[2 * column :], rest[3 * column + width :]
    tallies, tile, intercepts = rest, rest[k * N_TALLIES :], rest[k * N_TALLIES + tile_size :]
    addresses, ahead = np.empty(p + 3 if tiled else height, np.int64), np.empty(height, np.int64)
    pace = _plan_prefetch(cells, ahead)
    for i in range(height):
        ones[i] = 1.0
    for j in range(p + 3 if tiled else 0):
        addresses[j] = address_of(tile, (1 + min(j, p - 1)) * pitch)
    for target in range(k):
        intercepts[target] = theta[target, 0]
        for j in range(p):
            coefs[target * width + j] = theta[target, 1 + j] * (1.0 if tiled else expansion.inverse_scale[j])
            intercepts[target] -= coefs[target * width + j] * expansion.centre[j] if long_rows else 0.0

    for first in range(start, stop, height):
        count, skip = min(height, stop - first), first * cells.stride
        rows = RowList(cells.columns[0] + skip, addresses, ahead, pace)
        if by_row:
            for i in range(height if first == start or count < height else 0):
                addresses[i] = min(i, count - 1) * cells.stride
        elif tiled:
            fill(cells, expansion, addresses[:0], first, count, tile, pitch)
        for target in range(k):
            coef = pointer(address_of(coefs, target * width), coefs)
            gradient = pointer(address_of(gradients, target * width), gradients)
            if long_rows:
                long_dot(rows.base, cells.stride, like, d, coef, dots)
            elif by_row:
                row_dots(rows, count, like, d, expansion.centre, coef, dots)
            elif tiled:
                column_dots(addresses, 0, count, tile, p, zeros, coef, dots)
            else:
                column_dots(cells.columns, skip, count, like, d, expansion.centre, coef, dots)
            if predictions.size:
                for i in range(count):
                    predictions[target, np.uint64(first + i)] = intercepts[target] + dots[i]
                continue
            targets, weights = window(y, target * y.shape[1] + first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, intercepts[target], targets, weights, tallies, target * N_TALLIES)
            if long_rows:
                long_spread(rows.base, cells.stride, like, d, dots, gradient)
            elif by_row:
                row_spread(rows, count, like, d, expansion.centre, dots, gradient)
            elif tiled:
                column_spread(addresses, 0, count, tile, p, zeros, dots, gradient)
            else:
                column_spread(cells.columns, skip, count, like, d, expansion.centre, dots, gradient)

    sums = np.empty((k, GRADIENT + 1 + p))
    close_tallies(tallies, sums)
    for target in range(k):
        for j in range(p):
            factor = 1.0 if tiled else expansion.inverse_scale[j]
            shift = sums[target, GRADIENT] * expansion.centre[j] if long_rows else 0.0
            sums[target, GRADIENT + 1 + j] = (gradients[target * width + j] - shift) * factor
    return sums


@kernel
def dense_ranges(cells: Cells, y: Any, w: Any, rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The minimum, maximum and weighted sum of each input, then of each target, then of 1."""
    d = n_inputs(cells)
    ranges = np.empty((3, d + len(y) + 1))
    for j in range(ranges.shape[1]):
        ranges[0, j], ranges[1, j], ranges[2, j] = np.inf, -np.inf, 0.0
    for position in range(start, stop):
        i = row_at(rows, position)
        weight = w[i] if len(w) else 1.0
        for j in range(ranges.shape[1]):
            if j < d:
                value: Any = np.float64(pointer(cells.columns[j] + i * cells.stride, cells.like)[0])
            else:
                value = y[j - d, i] if j - d < len(y) else 1.0
            ranges[0, j] = value if value < ranges[0, j] else ranges[0, j]
            ranges[1, j] = value if value > ranges[1, j] else ranges[1, j]
            ranges[2, j] += weight * value
    return ranges
