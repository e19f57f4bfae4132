"""Dense cells of any layout, and tiles: the terms of a few rows, column by column, in float64."""

from typing import Any, NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import (
    LANES,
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


class Cells(NamedTuple):
    """A table by address, so that one compiled kernel reads every layout in place. Its owner keeps it
    alive."""

    columns: np.ndarray  # the address of each column's first cell, padded with three repeats of the last
    stride: int  # bytes from one row to the next
    like: np.ndarray  # an empty array of the cells' type
    by_row: bool  # whether each row is contiguous


@inner
def n_inputs(cells: Cells) -> int:
    return len(cells.columns) - 3


@inner
def tile_columns(cells: Cells, expansion: Expansion) -> int:
    """Columns that `fill` may write: the constant, the terms, and room to spare."""
    return 1 + n_inputs(cells) + len(expansion.parents) + LANES


@inner
def tile_rows(columns: int, cells_in_cache: int) -> int:
    return min(max(cells_in_cache // columns & -LANES, LANES if columns > 4096 else 8 * LANES), 1024)


@inner
def row_at(rows: np.ndarray, position: int) -> Any:
    """An empty list of rows stands for all of them."""
    return np.int64(rows[position]) if len(rows) else position


@inner
def fill(
    cells: Cells, expansion: Expansion, rows: Any, start: int, count: int, tile: Any, pitch: int
) -> None:
    """Write the terms of `count` rows, from position `start` of `rows`, to columns 1 and up of a tile.

    Each column is written up to a whole vector, with values that mean nothing past `count`."""
    d, like, last = n_inputs(cells), cells.like, start + count - 1
    if cells.by_row and d > 2:
        _fill_by_row(cells, expansion, rows, start, last, tile, pitch)
    else:
        for j in range(d):
            centre, factor, at = expansion.centre[j], expansion.inverse_scale[j], (j + 1) * pitch
            if cells.stride == like.itemsize and not len(rows):
                x = pointer(cells.columns[j] + start * cells.stride, like)
                for i in range(0, count, LANES):
                    prefetch(cells.columns[j] + (start + count + i) * cells.stride)
                    store(tile, at + i, (load_some(x, i, count - i) - splat(centre)) * splat(factor))
            else:
                for i in range(whole_vectors(count)):
                    offset = row_at(rows, min(start + i, last)) * cells.stride
                    prefetch(cells.columns[j + 2] + offset)
                    tile[np.uint64(at + i)] = (pointer(cells.columns[j] + offset, like)[0] - centre) * factor
    for term in range(len(expansion.parents)):
        parent, factor = (expansion.parents[term] + 1) * pitch, (expansion.factors[term] + 1) * pitch
        for i in range(0, count, LANES):
            store(tile, (d + 1 + term) * pitch + i, load(tile, parent + i) * load(tile, factor + i))


@inner
def _row(cells: Cells, rows: Any, position: int, last: int) -> Any:
    return cells.columns[0] + row_at(rows, min(position, last)) * cells.stride


@inner
def _scaled(address: int, cells: Cells, j: int, centre: Any, factor: Any) -> Any:
    return (load_some(pointer(address, cells.like), j, n_inputs(cells) - j) - centre) * factor


@inner
def _fill_by_row(
    cells: Cells, expansion: Expansion, rows: Any, start: int, last: int, tile: Any, pitch: int
) -> None:
    d = n_inputs(cells)
    width, end = d * cells.like.itemsize, len(rows) - 1 if len(rows) else 1 << 40
    ahead = LANES * (1 + 512 // width)
    for i in range(start, last + 1, LANES):
        if len(rows) and width <= 2048:  # longer runs are noticed by the processor itself
            for later in range(i + ahead, i + ahead + LANES):
                address = _row(cells, rows, later, end)
                for line in range(address & -64, address + width, 64):
                    prefetch(line)
        r0, r1 = _row(cells, rows, i, last), _row(cells, rows, i + 1, last)
        r2, r3 = _row(cells, rows, i + 2, last), _row(cells, rows, i + 3, last)
        r4, r5 = _row(cells, rows, i + 4, last), _row(cells, rows, i + 5, last)
        r6, r7 = _row(cells, rows, i + 6, last), _row(cells, rows, i + 7, last)
        for j in range(0, d, LANES):
            c, f = load(expansion.centre, j), load(expansion.inverse_scale, j)
            low = _scaled(r0, cells, j, c, f), _scaled(r1, cells, j, c, f), _scaled(r2, cells, j, c, f)
            middle = _scaled(r3, cells, j, c, f), _scaled(r4, cells, j, c, f), _scaled(r5, cells, j, c, f)
            high = _scaled(r6, cells, j, c, f), _scaled(r7, cells, j, c, f)
            store_transposed(tile, (j + 1) * pitch + i - start, pitch, low + middle + high)  # fmt: skip


@kernel
def write_terms(
    cells: Cells, expansion: Expansion, rows: Any, start: int, count: int, tile: Any, pitch: int
) -> None:
    """`fill`, for Python: a tile of any height, a cache-sized piece at a time."""
    step = tile_rows(tile_columns(cells, expansion), 1 << 15)
    for at in range(0, count, step):
        fill(cells, expansion, rows, start + at, min(step, count - at), tile[at:], pitch)


@kernel
def spread_rows(n_rows: int, step: int, run: int) -> np.ndarray:
    """About one row in `step`, in runs, one run from each stretch of the table. The place in the stretch
    varies, so that periodic rows do not fool it, and is the same on every call."""
    stretches = n_rows // (step * run)
    rows = np.empty(stretches * run, np.int64)
    for k in range(stretches):
        mixed = np.uint64(k + 1) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
        first = (k * step + np.int64((mixed >> np.uint64(32)) * np.uint64(step) >> np.uint64(32))) * run
        for i in range(run):
            rows[k * run + i] = first + i
    return rows
