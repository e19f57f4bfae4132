"""Xθ and Xᵀψ over a few rows that stay in cache between the two, so that a gradient reads memory once.

Rows or columns come as lists of addresses, four at a time: each list is padded with repeats of a valid one.
While they work, these loops prefetch the rows that come next, half in each of the two phases.
"""

from typing import Any, NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import (
    LANES,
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

LONG_ROW = 450  # columns, past which rows are best taken one at a time


class RowList(NamedTuple):
    """Row i is at `base + offsets[i]`. Meanwhile the lines at `base + ahead[i] + pace·(bytes done)` are
    fetched."""

    base: int
    offsets: np.ndarray
    ahead: np.ndarray
    pace: Any


@inner
def row_dots(rows: RowList, count: int, like: Any, d: int, centre: Any, coef: Any, dots: Any) -> None:
    """dots[i] = (row i − centre)·coef"""
    base, offsets, ahead, pace = rows
    for i in range(0, count, LANES):
        store(dots, i, splat(0.0))
    for i in range(0, count, 4):
        x0, x1, x2, x3 = _four(base, offsets, i, like)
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
def row_spread(rows: RowList, count: int, like: Any, d: int, centre: Any, slopes: Any, out: Any) -> None:
    """out += Σ slopes[i]·(row i − centre)"""
    base, offsets, ahead, pace = rows
    for i in range(0, count, 4):
        x0, x1, x2, x3 = _four(base, offsets, i, like)
        next2, next3 = base + ahead[np.uint64(i + 2)], base + ahead[np.uint64(i + 3)]
        s0, s1, s2, s3 = _splats(slopes, i)
        for j in range(0, d, LANES):
            prefetch(next2 + j * pace * like.itemsize)
            prefetch(next3 + j * pace * like.itemsize)
            c = load(centre, j)
            first = fma(load_some(x0, j, d - j) - c, s0, (load_some(x1, j, d - j) - c) * s1)
            second = fma(load_some(x2, j, d - j) - c, s2, (load_some(x3, j, d - j) - c) * s3)
            store(out, j, load(out, j) + (first + second))


@inner
def long_dot(row: int, onward: int, like: Any, d: int, coef: Any, dots: Any) -> None:
    """`row_dots` for one row and no centre, which is all that stays in the first cache. The next row is
    `onward` bytes away."""
    x, half = pointer(row, like), like.itemsize // 2
    even = odd = splat(0.0)
    for j in range(0, d, LANES):
        prefetch(row + onward + j * half)
        even, odd = odd, fma(load_some(x, j, d - j), load(coef, j), even)
    store(dots, 0, splat(total(even + odd)))


@inner
def long_spread(row: int, onward: int, like: Any, d: int, slopes: Any, out: Any) -> None:
    x, half, slope = pointer(row, like), like.itemsize // 2, splat(slopes[0])
    for j in range(0, d, LANES):
        prefetch(row + onward + (d + j) * half)
        store(out, j, fma(load_some(x, j, d - j), slope, load(out, j)))


@inner
def _fetch_in_turn(first: int, second: int, i: int, count: int, like: np.ndarray) -> None:
    """Over a loop of `count` elements, prefetch that many of one column, then of another."""
    line = first + 2 * i * like.itemsize if 2 * i < count else second + (2 * i - count) * like.itemsize
    prefetch(line)
    prefetch(line + 64)


@inner
def _four(base: int, offsets: np.ndarray, i: int, like: np.ndarray) -> Any:
    at = pointer(address_of(offsets, i), offsets)
    first, second = pointer(base + at[0], like), pointer(base + at[1], like)
    return first, second, pointer(base + at[2], like), pointer(base + at[3], like)


@inner
def _splats(values: Any, i: int) -> Any:
    at = pointer(address_of(values, i), values)
    return splat(at[0]), splat(at[1]), splat(at[2]), splat(at[3])


@inner
def column_dots(
    columns: Any, skip: int, count: int, like: Any, d: int, centre: Any, coef: Any, dots: Any
) -> None:
    """As `row_dots`, for the `count` rows that start `skip` bytes into each column."""
    for i in range(0, count, LANES):
        store(dots, i, splat(0.0))
    for j in range(0, d, 4):
        x0, x1, x2, x3 = _four(skip, columns, j, like)
        next0, next1 = (
            columns[j] + skip + count * like.itemsize,
            columns[j + 1] + skip + count * like.itemsize,
        )
        c0, c1, c2, c3 = _splats(centre, j)
        t0, t1, t2, t3 = _splats(coef, j)
        for i in range(0, count, LANES):
            _fetch_in_turn(next0, next1, i, count, like)
            first = fma(load_some(x0, i, count - i) - c0, t0, (load_some(x1, i, count - i) - c1) * t1)
            second = fma(load_some(x2, i, count - i) - c2, t2, (load_some(x3, i, count - i) - c3) * t3)
            store(dots, i, load(dots, i) + (first + second))


@inner
def column_spread(
    columns: Any, skip: int, count: int, like: Any, d: int, centre: Any, slopes: Any, out: np.ndarray
) -> None:
    """As `row_spread`, for the `count` rows that start `skip` bytes into each column."""
    for j in range(0, d, 4):
        x0, x1, x2, x3 = _four(skip, columns, j, like)
        next2 = columns[j + 2] + skip + count * like.itemsize
        next3 = columns[j + 3] + skip + count * like.itemsize
        c0, c1, c2, c3 = _splats(centre, j)
        a0 = a1 = a2 = a3 = splat(0.0)
        for i in range(0, count, LANES):
            _fetch_in_turn(next2, next3, i, count, like)
            slope = load(slopes, i)
            a0 = fma(load_some(x0, i, count - i) - c0, slope, a0)
            a1 = fma(load_some(x1, i, count - i) - c1, slope, a1)
            a2 = fma(load_some(x2, i, count - i) - c2, slope, a2)
            a3 = fma(load_some(x3, i, count - i) - c3, slope, a3)
        add_totals(out, j, (a0, a1, a2, a3))
