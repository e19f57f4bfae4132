"""The Gram matrix of dense cells, a tile at a time. On few columns this is several times as fast as BLAS."""

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import (
    LANES,
    WIDE_REGISTERS,
    Int,
    Vector,
    add_dot,
    add_totals,
    address_of,
    buffer,
    load,
    load_some,
    prefetch,
    splat,
    sqrt,
    store,
    whole_vectors,
)
from gradfit.kernels.tiles import GROUP, Cells, fill, n_inputs, row_at, tile_columns, tile_rows
from gradfit.problem.basis import Expansion

# The cells in a tile, found by timing. A narrow one fits the first-level cache, and a wide one the second.
_NARROW, _NARROW_CELLS, _WIDE_CELLS = 128, 3072, 1 << 16
_TALLEST_TILE = 256


@kernel
def dense_gram(
    cells: Cells,
    expansion: Expansion,
    y: np.ndarray,
    w: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """AᵀWA for A = [1, terms, y − origin], over positions `start` to `stop` of `rows`.

    Each tile holds some rows of √W·A. Its columns are multiplied in blocks of four by four, and only the
    blocks on and above the diagonal are computed."""
    size = 1 + n_inputs(cells) + len(expansion.parents) + len(origin)
    side = (size + GROUP - 1) // GROUP * GROUP
    height = tile_rows(side, _NARROW_CELLS if side <= _NARROW else _WIDE_CELLS)
    height = min(height, _TALLEST_TILE, whole_vectors(stop - start + 1))
    pitch = height + LANES
    tile = buffer((tile_columns(cells, expansion) + len(origin)) * pitch)
    upper = buffer(side * side)
    n_blocks = side // GROUP * (side // GROUP + 1) // 2
    for first in range(start, stop, height):
        count = min(height, stop - first)
        fill(cells, expansion, rows, first, count, tile, pitch)
        _fill_targets(y, origin, rows, first, count, tile, (size - len(origin)) * pitch, pitch)
        if len(rows):
            for i in range(0, count, 2):  # the next tile's targets; sampled rows often share a cache line
                for target in range(len(origin)):
                    prefetch(address_of(y, target * y.shape[1] + rows[min(first + height + i, stop - 1)]))
        if len(w) or first == start or count < height:  # otherwise column 0 is all ones already
            _weigh(w, rows, first, count, tile, size, pitch)

        block = 0
        for a in range(0, side, GROUP):
            for b in range(a, side, GROUP):
                ahead = _share_to_fetch(cells, first + count, count, block, n_blocks, tile, not len(rows))
                block += 1
                _add_block(tile, a * pitch, b * pitch, pitch, count, upper, a * side + b, side, ahead)

    gram = np.empty((size, size))
    for a in range(size):
        for b in range(a, size):
            gram[a, b] = gram[b, a] = upper[a * side + b]
    return gram


@inner
def _fill_targets(
    y: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    first: int,
    count: int,
    tile: np.ndarray,
    first_column: int,
    pitch: int,
) -> None:
    """Write each target, less its origin, to a column of the tile, from the index `first_column` on."""
    for target in range(len(origin)):
        at = first_column + target * pitch
        if len(rows):
            for i in range(count):
                row = rows[np.uint64(first + i)]
                tile[np.uint64(at + i)] = y[target, np.uint64(row)] - origin[target]
        else:
            for i in range(0, count, LANES):
                place = target * y.shape[1] + first + i
                prefetch(address_of(y, place + count))
                store(tile, at + i, load_some(y, place, count - i) - splat(origin[target]))


@inner
def _weigh(
    w: np.ndarray, rows: np.ndarray, first: int, count: int, tile: np.ndarray, size: int, pitch: int
) -> None:
    """Write √w to column 0 of the tile, with zeros after `count` rows, and multiply the others by it."""
    for i in range(count):
        tile[i] = w[row_at(rows, first + i)] if len(w) else 1.0
    for i in range(0, count, LANES):
        store(tile, i, sqrt(load_some(tile, i, count - i)))
    for j in range(1, size):
        for i in range(0, count, LANES):
            store(tile, j * pitch + i, load(tile, j * pitch + i) * load(tile, i))


@inner
def _share_to_fetch(
    cells: Cells, first: int, count: int, block: int, n_blocks: int, tile: np.ndarray, is_wanted: bool
) -> tuple[Int, Int, Int]:
    """What one block prefetches of the `count` rows from `first` on: two addresses, and the bytes by which
    they move on for each row.

    The blocks share the cells evenly. Asked for faster than the memory gives them, they hold up the sums."""
    d, size, idle = n_inputs(cells), cells.like.itemsize, address_of(tile, 0)  # which is in the cache
    if not is_wanted:
        return idle, idle, 0
    if cells.by_row:
        pace = (d * size + n_blocks - 1) // n_blocks
        start = cells.columns[0] + first * cells.stride + block * count * pace
        return start, start + pace * LANES // 2, pace
    column, end = block * d // n_blocks, (block + 1) * d // n_blocks
    one = cells.columns[column] + first * cells.stride if column < end else idle
    other = cells.columns[column + 1] + first * cells.stride if column + 1 < end else idle
    return one, other, size


@inner
def _add_products(u: Vector, v: tuple[Vector, ...], sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    """Add the products of one vector with four others to four sums."""
    s0, s1, s2, s3 = sums
    return add_dot(u, v[0], s0), add_dot(u, v[1], s1), add_dot(u, v[2], s2), add_dot(u, v[3], s3)


@inner
def _add_block(
    tile: np.ndarray,
    a: int,
    b: int,
    pitch: int,
    count: int,
    out: np.ndarray,
    at: int,
    side: int,
    ahead: tuple[Int, Int, Int],
) -> None:
    """Add the products of the four columns from index `a` with the four from `b` to the block at `out[at]`.

    It takes as many sums at a time as stay in registers: all sixteen, or else eight. Meanwhile it
    prefetches what `_share_to_fetch` gave as `ahead`."""
    zero = splat(0.0)
    for row in range(0, GROUP, GROUP if WIDE_REGISTERS else GROUP // 2):
        s0: tuple[Vector, ...] = (zero, zero, zero, zero)
        s1 = s2 = s3 = s0
        for i in range(0, count, LANES):
            j, k = b + i, a + row * pitch + i
            prefetch(ahead[0] + ahead[2] * i)
            prefetch(ahead[1] + ahead[2] * i)
            v = load(tile, j), load(tile, j + pitch), load(tile, j + 2 * pitch), load(tile, j + 3 * pitch)
            s0 = _add_products(load(tile, k), v, s0)
            s1 = _add_products(load(tile, k + pitch), v, s1)
            if WIDE_REGISTERS:  # then `row` is 0
                s2 = _add_products(load(tile, k + 2 * pitch), v, s2)
                s3 = _add_products(load(tile, k + 3 * pitch), v, s3)
        add_totals(out, at + row * side, s0)
        add_totals(out, at + (row + 1) * side, s1)
        if WIDE_REGISTERS:
            add_totals(out, at + 2 * side, s2)
            add_totals(out, at + 3 * side, s3)
