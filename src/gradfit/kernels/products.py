"""The two halves of a gradient, Xθ ("dots") and Xᵀψ ("spread"), over rows that stay in cache between them.

That way a gradient reads memory once. Rows or columns come as lists of addresses, and are taken four at a
time, so each list is padded with repeats of a valid one. While these loops work they prefetch the rows that
come next: half of them during the dots, and half during the spread.
"""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import (
    CACHE_LINE,
    LANES,
    Int,
    Memory,
    Vector,
    add_totals,
    address_of,
    fma,
    load,
    load_some,
    pointer,
    prefetch,
    splat,
    store,
    total,
)
from gradfit.kernels.tiles import GROUP

LONG_ROW = 450  # columns, past which a group of rows overflows the first-level cache: take them singly
_ROW_LIST_CELLS = 2048  # 16 kB of doubles, which leaves room in that cache for the rows being fetched


class RowList(NamedTuple):
    """Some contiguous rows by address, and what to prefetch meanwhile.

    Row i is at `base + offsets[i]`. While it is read, so is `base + ahead[i] + pace·(its bytes so far)`."""

    base: int
    offsets: np.ndarray
    ahead: np.ndarray
    pace: Int


@inner
def row_list_height(width: int, most: int) -> int:
    """How many rows of `width` doubles to take between a dots and its spread, in whole groups."""
    fitting = _ROW_LIST_CELLS // width // GROUP * GROUP
    return min(max(fitting, GROUP), most)


@inner
def row_dots(
    rows: RowList, count: int, like: np.ndarray, d: int, centre: np.ndarray, coef: Memory, dots: np.ndarray
) -> None:
    """Set dots[i] = (row i − centre)·coef. The rows have `d` cells, of the type of `like`."""
    base, offsets, ahead, pace = rows
    for i in range(0, count, LANES):
        store(dots, i, splat(0.0))
    for i in range(0, count, GROUP):
        x0, x1, x2, x3 = _four_pointers(base, offsets, i, like)
        next0, next1 = base + ahead[np.uint64(i)], base + ahead[np.uint64(i + 1)]
        a0 = a1 = a2 = a3 = splat(0.0)
        for j in range(0, d, LANES):
            prefetch(next0 + j * pace * like.itemsize)
            prefetch(next1 + j * pace * like.itemsize)
            c, t = load(centre, j), load(coef, j)
            a0 = fma(load_some(x0, j, d - j) - c, t, a0)
            a1 = fma(load_some(x1, j, d - j) - c, t, a1)
            a2 = fma(load_some(x2, j, d - j) - c, t, a2)
            a3 = fma(load_some(x3, j, d - j) - c, t, a3)
        add_totals(dots, i, (a0, a1, a2, a3))


@inner
def row_spread(
    rows: RowList, count: int, like: np.ndarray, d: int, centre: np.ndarray, slopes: np.ndarray, out: Memory
) -> None:
    """Add Σ slopes[i]·(row i − centre) to `out`."""
    base, offsets, ahead, pace = rows
    for i in range(0, count, GROUP):
        x0, x1, x2, x3 = _four_pointers(base, offsets, i, like)
        next2, next3 = base + ahead[np.uint64(i + 2)], base + ahead[np.uint64(i + 3)]
        s0, s1, s2, s3 = _four_splats(slopes, i)
        for j in range(0, d, LANES):
            prefetch(next2 + j * pace * like.itemsize)
            prefetch(next3 + j * pace * like.itemsize)
            c = load(centre, j)
            first = fma(load_some(x0, j, d - j) - c, s0, (load_some(x1, j, d - j) - c) * s1)
            second = fma(load_some(x2, j, d - j) - c, s2, (load_some(x3, j, d - j) - c) * s3)
            store(out, j, load(out, j) + (first + second))


@inner
def long_dot(row: int, onward: int, like: np.ndarray, d: int, coef: Memory, dots: np.ndarray) -> None:
    """Set dots[0] = row·coef, for one long row with no centre. The next row is `onward` bytes away."""
    x = pointer(row, like)
    half = like.itemsize // 2
    even = odd = splat(0.0)  # two sums in turn, so that one addition need not wait for the last
    for j in range(0, d, LANES):
        prefetch(row + onward + j * half)
        even, odd = odd, fma(load_some(x, j, d - j), load(coef, j), even)
    store(dots, 0, splat(total(even + odd)))


@inner
def long_spread(row: int, onward: int, like: np.ndarray, d: int, slopes: np.ndarray, out: Memory) -> None:
    """Add slopes[0]·row to `out`, and prefetch the half of the next row that `long_dot` did not."""
    x = pointer(row, like)
    half = like.itemsize // 2
    slope = splat(slopes[0])
    for j in range(0, d, LANES):
        prefetch(row + onward + (d + j) * half)
        store(out, j, fma(load_some(x, j, d - j), slope, load(out, j)))


@inner
def _fetch_in_turn(first: int, second: int, i: int, count: int, like: np.ndarray) -> None:
    """Over a loop of `count` elements, prefetch that many of one column, then of another."""
    line = first + 2 * i * like.itemsize if 2 * i < count else second + (2 * i - count) * like.itemsize
    prefetch(line)
    prefetch(line + CACHE_LINE)


@inner
def _four_pointers(base: int, offsets: np.ndarray, i: int, like: np.ndarray) -> tuple[Memory, ...]:
    """Pointers to the group of rows or columns that starts at `offsets[i]`."""
    at = pointer(address_of(offsets, i), offsets)
    first, second = pointer(base + at[0], like), pointer(base + at[1], like)
    return first, second, pointer(base + at[2], like), pointer(base + at[3], like)


@inner
def _four_splats(values: Memory, i: int) -> tuple[Vector, ...]:
    """A vector for each of `values[i : i + 4]`."""
    at = pointer(address_of(values, i), values)
    return splat(at[0]), splat(at[1]), splat(at[2]), splat(at[3])


@inner
def column_dots(
    columns: np.ndarray,
    skip: int,
    count: int,
    like: np.ndarray,
    d: int,
    centre: np.ndarray,
    coef: Memory,
    dots: np.ndarray,
) -> None:
    """Set dots[i] = (row i − centre)·coef, for `count` rows that start `skip` bytes into each column."""
    for i in range(0, count, LANES):
        store(dots, i, splat(0.0))
    for j in range(0, d, GROUP):
        x0, x1, x2, x3 = _four_pointers(skip, columns, j, like)
        next0 = columns[j] + skip + count * like.itemsize
        next1 = columns[j + 1] + skip + count * like.itemsize
        c0, c1, c2, c3 = _four_splats(centre, j)
        t0, t1, t2, t3 = _four_splats(coef, j)
        for i in range(0, count, LANES):
            _fetch_in_turn(next0, next1, i, count, like)
            first = fma(load_some(x0, i, count - i) - c0, t0, (load_some(x1, i, count - i) - c1) * t1)
            second = fma(load_some(x2, i, count - i) - c2, t2, (load_some(x3, i, count - i) - c3) * t3)
            store(dots, i, load(dots, i) + (first + second))


@inner
def column_spread(
    columns: np.ndarray,
    skip: int,
    count: int,
    like: np.ndarray,
    d: int,
    centre: np.ndarray,
    slopes: np.ndarray,
    out: Memory,
) -> None:
    """Add Σ slopes[i]·(row i − centre) to `out`, for rows that start `skip` bytes into each column."""
    for j in range(0, d, GROUP):
        x0, x1, x2, x3 = _four_pointers(skip, columns, j, like)
        next2 = columns[j + 2] + skip + count * like.itemsize
        next3 = columns[j + 3] + skip + count * like.itemsize
        c0, c1, c2, c3 = _four_splats(centre, j)
        a0 = a1 = a2 = a3 = splat(0.0)
        for i in range(0, count, LANES):
            _fetch_in_turn(next2, next3, i, count, like)
            slope = load(slopes, i)
            a0 = fma(load_some(x0, i, count - i) - c0, slope, a0)
            a1 = fma(load_some(x1, i, count - i) - c1, slope, a1)
            a2 = fma(load_some(x2, i, count - i) - c2, slope, a2)
            a3 = fma(load_some(x3, i, count - i) - c3, slope, a3)
        add_totals(out, j, (a0, a1, a2, a3))
