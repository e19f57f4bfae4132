"""The Gram matrix of dense cells, a tile at a time. On few columns this is several times as fast as BLAS."""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import (
    LANES,
    add_totals,
    address_of,
    buffer,
    fma,
    load,
    load_some,
    prefetch,
    splat,
    store,
    whole_vectors,
)
from gradfit.kernels.tiles import Cells, fill, n_inputs, row_at, tile_columns, tile_rows
from gradfit.problem.basis import Expansion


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
        for i in range(count if len(rows) else 0):
            tile[np.uint64(at + i)] = y[target, np.uint64(rows[np.uint64(first + i)])] - origin[target]
        for i in range(0, 0 if len(rows) else count, LANES):
            place = target * y.shape[1] + first + i
            prefetch(address_of(y, place + count))
            store(tile, at + i, load_some(y, place, count - i) - splat(origin[target]))


@kernel
def dense_gram(
    cells: Cells, expansion: Expansion, y: Any, w: Any, origin: Any, rows: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """AᵀWA for A = [1, terms, y − origin], over positions `start` to `stop` of `rows`."""
    size = 1 + n_inputs(cells) + len(expansion.parents) + len(origin)
    side = (size + 3) & -4
    height = min(tile_rows(side, 3072 if side <= 128 else 1 << 16), 256, whole_vectors(stop - start + 1))
    pitch = height + LANES
    tile, upper = buffer((tile_columns(cells, expansion) + len(origin)) * pitch), buffer(side * side)
    own = address_of(tile, 0)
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
        column = 0
        for a in range(0, side, 4):
            for b in range(a, side, 4):
                ahead = (own, own)
                if column < n_inputs(cells) and not len(rows):
                    ahead = (
                        _next_run(cells, first + count, count, column),
                        _next_run(cells, first + count, count, column + 1),
                    )
                    column += 2
                _add_block(tile, a * pitch, b * pitch, pitch, count, upper, a * side + b, side, ahead)
    gram = np.empty((size, size))
    for a in range(size):
        for b in range(a, size):
            gram[a, b] = gram[b, a] = upper[a * side + b]
    return gram


@inner
def _next_run(cells: Cells, first: int, count: int, j: int) -> Any:
    """The address of the jth run of `count` cells among the rows from `first` on."""
    within = cells.columns[0] + j * count * cells.like.itemsize if cells.by_row else cells.columns[j]
    return within + first * cells.stride


@inner
def _add_products(u: Any, v: Any, sums: Any) -> Any:
    return fma(u, v[0], sums[0]), fma(u, v[1], sums[1]), fma(u, v[2], sums[2]), fma(u, v[3], sums[3])


@inner
def _add_block(
    tile: Any, a: int, b: int, pitch: int, count: int, out: Any, at: int, side: int, ahead: Any
) -> None:
    """The sixteen products of four columns with four others, kept in registers. It prefetches two runs."""
    zero = splat(0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for i in range(0, count, LANES):
        j = b + i
        prefetch(ahead[0] + 8 * i)
        prefetch(ahead[1] + 8 * i)
        v = load(tile, j), load(tile, j + pitch), load(tile, j + 2 * pitch), load(tile, j + 3 * pitch)
        s0 = _add_products(load(tile, a + i), v, s0)
        s1 = _add_products(load(tile, a + i + pitch), v, s1)
        s2 = _add_products(load(tile, a + i + 2 * pitch), v, s2)
        s3 = _add_products(load(tile, a + i + 3 * pitch), v, s3)
    add_totals(out, at, s0)
    add_totals(out, at + side, s1)
    add_totals(out, at + 2 * side, s2)
    add_totals(out, at + 3 * side, s3)
