"""Dense cells of any layout, and tiles: the terms of a few rows, column by column, in float64.

A tile is a flat array. Its column 0 is kept for the constant, and each column starts `pitch` doubles after
the last. The sizes here were found by timing.
"""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import Switch, either, inner, kernel
from gradfit.kernels.random import FIRST_MIXER, GOLDEN_GAMMA, uniform_below
from gradfit.kernels.simd import (
    CACHE_LINE,
    LANES,
    Int,
    Vector,
    load,
    load_some,
    pointer,
    prefetch,
    splat,
    store,
    store_transposed,
    whole_vectors,
)
from gradfit.problem.basis import Expansion

GROUP = 4  # rows or columns that a loop takes together, which is as many as leave it enough registers
FEW_INPUTS = 2  # a row this short would leave most of a vector empty, so such a table is read by column

_TALLEST_TILE = 1024
_SHORTEST_TILE = 8 * LANES  # below this, starting each column's loop costs more than leaving the cache
_VERY_WIDE = 4096  # columns, from which a tile of that height would be megabytes
_WRITE_CELLS = 1 << 15  # fits the second-level cache
_PREFETCH_BYTES = 512  # of rows, for each lane, to ask for ahead of their use
_LONGEST_PREFETCHED_ROW = 2048  # bytes; the processor notices longer runs by itself
_NO_LIMIT = 1 << 40  # beyond the rows of any table


class Cells(NamedTuple):
    """A table by address, so that kernels read every layout in place.

    It does not keep the table alive: its owner must."""

    columns: np.ndarray  # the address of each column's first cell, and GROUP − 1 repeats of the last
    stride: int  # bytes from one row to the next
    like: np.ndarray  # an empty array of the cells' type
    by_row: bool  # whether each row is contiguous
    wide_rows: Switch  # whether, besides, a row has more than `FEW_INPUTS` cells


@inner
def n_inputs(cells: Cells) -> int:
    return len(cells.columns) - (GROUP - 1)


@inner
def tile_columns(cells: Cells, expansion: Expansion) -> int:
    """The number of columns that `fill` may write: the constant, the terms, and room to spare."""
    return 1 + n_inputs(cells) + len(expansion.parents) + LANES


@inner
def tile_rows(columns: int, cells_in_cache: int) -> int:
    """The height, in whole vectors, of a tile that is to hold about `cells_in_cache` cells."""
    fitting = cells_in_cache // columns // LANES * LANES
    shortest = LANES if columns > _VERY_WIDE else _SHORTEST_TILE
    return min(max(fitting, shortest), _TALLEST_TILE)


@inner
def row_at(rows: np.ndarray, position: int) -> Int:
    """The row at a position of a list of rows. An empty list stands for all of them, in order."""
    return np.int64(rows[position]) if len(rows) else position


@inner
def fill(
    cells: Cells, expansion: Expansion, rows: np.ndarray, start: int, count: int, tile: np.ndarray, pitch: int
) -> None:
    """Write the terms of `count` rows, from position `start` of `rows`, to columns 1 and up of a tile.

    Each column is written up to a whole vector, with values that mean nothing past `count`."""
    either(cells.wide_rows, _fill_by_row, _fill_by_column)(cells, expansion, rows, start, count, tile, pitch)
    for product in range(len(expansion.parents)):
        parent_at = (1 + expansion.parents[product]) * pitch
        factor_at = (1 + expansion.factors[product]) * pitch
        product_at = (1 + n_inputs(cells) + product) * pitch
        for i in range(0, count, LANES):
            store(tile, product_at + i, load(tile, parent_at + i) * load(tile, factor_at + i))


@inner
def _fill_by_column(
    cells: Cells, expansion: Expansion, rows: np.ndarray, start: int, count: int, tile: np.ndarray, pitch: int
) -> None:
    """Write the scaled inputs a column at a time: by vectors if it is contiguous, and else cell by cell."""
    like = cells.like
    last = start + count - 1
    for j in range(n_inputs(cells)):
        centre, factor = expansion.centre[j], expansion.inverse_scale[j]
        at = (1 + j) * pitch
        if cells.stride == like.itemsize and not len(rows):
            x = pointer(cells.columns[j] + start * cells.stride, like)
            for i in range(0, count, LANES):
                prefetch(cells.columns[j] + (start + count + i) * cells.stride)  # the next tile's part
                store(tile, at + i, (load_some(x, i, count - i) - splat(centre)) * splat(factor))
        else:
            for i in range(whole_vectors(count)):
                offset = row_at(rows, min(start + i, last)) * cells.stride
                prefetch(cells.columns[j + 2] + offset)  # the same row, two columns on
                tile[np.uint64(at + i)] = (pointer(cells.columns[j] + offset, like)[0] - centre) * factor


@inner
def _row_address(cells: Cells, rows: np.ndarray, position: int, last: int) -> Int:
    """The address of the row at a position of `rows`, or at `last` if that comes sooner."""
    return cells.columns[0] + row_at(rows, min(position, last)) * cells.stride


@inner
def _scaled(address: int, cells: Cells, j: int, centre: Vector, factor: Vector) -> Vector:
    """Eight inputs of the row at `address`, from input j on, centred and scaled."""
    return (load_some(pointer(address, cells.like), j, n_inputs(cells) - j) - centre) * factor


@inner
def _fill_by_row(
    cells: Cells, expansion: Expansion, rows: np.ndarray, start: int, count: int, tile: np.ndarray, pitch: int
) -> None:
    """Write the scaled inputs of contiguous rows, by transposing squares of eight rows and eight columns."""
    d = n_inputs(cells)
    last = start + count - 1
    row_bytes = d * cells.like.itemsize
    final_position = len(rows) - 1 if len(rows) else _NO_LIMIT
    ahead = LANES * (1 + _PREFETCH_BYTES // row_bytes)
    for i in range(start, last + 1, LANES):
        if len(rows) and row_bytes <= _LONGEST_PREFETCHED_ROW:
            for later in range(i + ahead, i + ahead + LANES):
                address = _row_address(cells, rows, later, final_position)
                for line in range(address & -CACHE_LINE, address + row_bytes, CACHE_LINE):
                    prefetch(line)
        r0, r1 = _row_address(cells, rows, i, last), _row_address(cells, rows, i + 1, last)
        r2, r3 = _row_address(cells, rows, i + 2, last), _row_address(cells, rows, i + 3, last)
        r4, r5 = _row_address(cells, rows, i + 4, last), _row_address(cells, rows, i + 5, last)
        r6, r7 = _row_address(cells, rows, i + 6, last), _row_address(cells, rows, i + 7, last)
        for j in range(0, d, LANES):
            centre, factor = load(expansion.centre, j), load(expansion.inverse_scale, j)
            square = (
                _scaled(r0, cells, j, centre, factor),
                _scaled(r1, cells, j, centre, factor),
                _scaled(r2, cells, j, centre, factor),
                _scaled(r3, cells, j, centre, factor),
                _scaled(r4, cells, j, centre, factor),
                _scaled(r5, cells, j, centre, factor),
                _scaled(r6, cells, j, centre, factor),
                _scaled(r7, cells, j, centre, factor),
            )
            store_transposed(tile, (1 + j) * pitch + i - start, pitch, square)


@kernel
def write_terms(
    cells: Cells, expansion: Expansion, rows: np.ndarray, start: int, count: int, tile: np.ndarray, pitch: int
) -> None:
    """Fill a tile of any height for Python, a cache-sized piece at a time."""
    step = tile_rows(tile_columns(cells, expansion), _WRITE_CELLS)
    for at in range(0, count, step):
        fill(cells, expansion, rows, start + at, min(step, count - at), tile[at:], pitch)


@kernel
def spread_rows(n_rows: int, stride: int, run: int) -> np.ndarray:
    """A stratified sample of about one row in `stride`: a run of `run` rows from each stretch of the table.

    The run's place in its stretch varies, so that periodic rows do not fool it. It is the same on every call.
    """
    stretches = n_rows // (stride * run)
    rows = np.empty(stretches * run, np.int64)
    for stretch in range(stretches):
        bits = np.uint64(stretch + 1) * GOLDEN_GAMMA
        bits = (bits ^ bits >> np.uint64(29)) * FIRST_MIXER  # one round of mixing is enough here
        first = (stretch * stride + np.int64(uniform_below(stride, bits))) * run
        for i in range(run):
            rows[stretch * run + i] = first + i
    return rows
