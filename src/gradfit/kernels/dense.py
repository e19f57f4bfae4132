"""Passes over dense cells. Targets `y` are (targets, rows); an empty `y` means zeros, an empty `w` ones."""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.loss import GRADIENT, N_TALLIES, close_tallies, to_slopes
from gradfit.kernels.products import column_dots, column_spread, row_dots, row_spread
from gradfit.kernels.simd import (
    LANES,
    add_totals,
    address_of,
    buffer,
    fma,
    load,
    pointer,
    prefetch,
    splat,
    store,
    whole_vectors,
)
from gradfit.kernels.tiles import Cells, fill, n_inputs, row_at, tile_columns, tile_rows
from gradfit.problem.basis import Expansion
from gradfit.problem.loss import Loss


@inner
def window(values: np.ndarray, index: int, otherwise: np.ndarray) -> Any:
    """`values` from a flat index on, or `otherwise` if there are none."""
    return pointer(address_of(values, index) if values.size else address_of(otherwise, 0), otherwise)


@kernel
def dense_pass(
    cells: Cells,
    expansion: Expansion,
    y: np.ndarray,
    w: np.ndarray,
    theta: np.ndarray,
    loss: Loss,
    start: int,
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
    if by_row:
        height = min(max(1024 // width & -4, 4), 64)
    else:
        height = tile_rows(tile_columns(cells, expansion), 1 << 13 if tiled else 1 << 15)
    height = min(height, whole_vectors(stop - start + 1))
    pitch = height + LANES

    coefs, gradients, tallies = buffer(k * width), buffer(k * width), buffer(k * N_TALLIES)
    dots, ones, zeros = buffer(height), buffer(height), buffer(max(height, width))
    tile = buffer(tile_columns(cells, expansion) * pitch if tiled else 0)
    addresses = np.empty(p + 3 if tiled else 2 * height + 4, np.int64)
    for i in range(height):
        ones[i] = 1.0
    for j in range(p + 3 if tiled else 0):
        addresses[j] = address_of(tile, (1 + min(j, p - 1)) * pitch)
    for target in range(k):
        for j in range(p):
            coefs[target * width + j] = theta[target, 1 + j] * (1.0 if tiled else expansion.inverse_scale[j])

    for first in range(start, stop, height):
        count, skip = min(height, stop - first), first * cells.stride
        if by_row:
            for i in range(2 * height + 4):
                addresses[i] = cells.columns[0] + min(first + i, stop - 1) * cells.stride
        elif tiled:
            fill(cells, expansion, addresses[:0], first, count, tile, pitch)
        for target in range(k):
            coef = pointer(address_of(coefs, target * width), coefs)
            gradient = pointer(address_of(gradients, target * width), gradients)
            if by_row:
                row_dots(addresses, count, like, d, expansion.centre, coef, dots, height)
            elif tiled:
                column_dots(addresses, 0, count, tile, p, zeros, coef, dots)
            else:
                column_dots(cells.columns, skip, count, like, d, expansion.centre, coef, dots)
            if predictions.size:
                for i in range(count):
                    predictions[target, np.uint64(first + i)] = theta[target, 0] + dots[i]
                continue
            targets, weights = window(y, target * y.shape[1] + first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, theta[target, 0], targets, weights, tallies, target * N_TALLIES)
            if by_row:
                row_spread(addresses, count, like, d, expansion.centre, dots, gradient, height)
            elif tiled:
                column_spread(addresses, 0, count, tile, p, zeros, dots, gradient)
            else:
                column_spread(cells.columns, skip, count, like, d, expansion.centre, dots, gradient)

    sums = np.empty((k, GRADIENT + 1 + p))
    close_tallies(tallies, sums)
    for target in range(k):
        for j in range(p):
            factor = 1.0 if tiled else expansion.inverse_scale[j]
            sums[target, GRADIENT + 1 + j] = gradients[target * width + j] * factor
    return sums


@inner
def _fill_with_targets(
    cells: Cells,
    expansion: Expansion,
    y: Any,
    origin: Any,
    rows: Any,
    first: int,
    count: int,
    tile: Any,
    pitch: int,
) -> None:
    """The terms, then each target less its origin."""
    fill(cells, expansion, rows, first, count, tile, pitch)
    for target in range(len(origin)):
        at = (1 + n_inputs(cells) + len(expansion.parents) + target) * pitch
        for i in range(count):
            tile[np.uint64(at + i)] = y[target, np.uint64(row_at(rows, first + i))] - origin[target]


@kernel
def dense_gram(
    cells: Cells, expansion: Expansion, y: Any, w: Any, origin: Any, rows: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """AᵀWA for A = [1, terms, y − origin], over positions `start` to `stop` of `rows`."""
    size = 1 + n_inputs(cells) + len(expansion.parents) + len(origin)
    side = (size + 3) & -4
    height = min(tile_rows(side, 1 << 12 if side <= 16 else 1 << 15), 256, whole_vectors(stop - start + 1))
    pitch = height + LANES
    tile, upper = buffer((tile_columns(cells, expansion) + len(origin)) * pitch), buffer(side * side)
    for first in range(start, stop, height):
        count = min(height, stop - first)
        _fill_with_targets(cells, expansion, y, origin, rows, first, count, tile, pitch)
        for i in range(0, count if len(rows) else 0, 2):
            for target in range(len(origin)):
                prefetch(address_of(y, target * y.shape[1] + rows[min(first + height + i, stop - 1)]))
        if len(w) or first == start or count < height:
            for i in range(whole_vectors(count)):
                tile[i] = 0.0 if i >= count else np.sqrt(w[row_at(rows, first + i)]) if len(w) else 1.0
            for j in range(1, size):
                for i in range(0, count, LANES):
                    store(tile, j * pitch + i, load(tile, j * pitch + i) * load(tile, i))
        for a in range(0, side, 4):
            for b in range(a, side, 4):
                _add_block(tile, a * pitch, b * pitch, pitch, count, upper, a * side + b, side)
    gram = np.empty((size, size))
    for a in range(size):
        for b in range(a, size):
            gram[a, b] = gram[b, a] = upper[a * side + b]
    return gram


@inner
def _add_products(u: Any, v: Any, sums: Any) -> Any:
    return fma(u, v[0], sums[0]), fma(u, v[1], sums[1]), fma(u, v[2], sums[2]), fma(u, v[3], sums[3])


@inner
def _add_block(tile: Any, a: int, b: int, pitch: int, count: int, out: Any, at: int, side: int) -> None:
    """The sixteen products of four columns with four others, kept in registers."""
    zero = splat(0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for i in range(0, count, LANES):
        j = b + i
        v = load(tile, j), load(tile, j + pitch), load(tile, j + 2 * pitch), load(tile, j + 3 * pitch)
        s0 = _add_products(load(tile, a + i), v, s0)
        s1 = _add_products(load(tile, a + i + pitch), v, s1)
        s2 = _add_products(load(tile, a + i + 2 * pitch), v, s2)
        s3 = _add_products(load(tile, a + i + 3 * pitch), v, s3)
    add_totals(out, at, s0)
    add_totals(out, at + side, s1)
    add_totals(out, at + 2 * side, s2)
    add_totals(out, at + 3 * side, s3)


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
                value = np.float64(pointer(cells.columns[j] + i * cells.stride, cells.like)[0])
            else:
                value = y[j - d, i] if j - d < len(y) else 1.0
            ranges[0, j] = value if value < ranges[0, j] else ranges[0, j]
            ranges[1, j] = value if value > ranges[1, j] else ranges[1, j]
            ranges[2, j] += weight * value
    return ranges
