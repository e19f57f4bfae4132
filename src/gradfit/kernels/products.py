"""Xθ and Xᵀψ over a few rows that stay in cache between the two, so that a gradient reads memory once.

Rows or columns come as lists of addresses, four at a time: each list is padded with repeats of a valid one.
While they work, these loops prefetch the rows that come next, half in each of the two phases.
"""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import LANES, add_totals, fma, load, load_some, pointer, prefetch, splat, store


@inner
def row_dots(rows: Any, count: int, like: Any, d: int, centre: Any, coef: Any, dots: Any, ahead: int) -> None:
    """dots[i] = (row i − centre)·coef"""
    for i in range(0, count, LANES):
        store(dots, i, splat(0.0))
    for i in range(0, count, 4):
        x0, x1 = pointer(rows[i], like), pointer(rows[i + 1], like)
        x2, x3 = pointer(rows[i + 2], like), pointer(rows[i + 3], like)
        next0, next1 = rows[i + ahead], rows[i + ahead + 1]
        a0 = a1 = a2 = a3 = splat(0.0)
        for j in range(0, d, LANES):
            prefetch(next0 + j * like.itemsize)
            prefetch(next1 + j * like.itemsize)
            c, t = load(centre, j), load(coef, j)
            a0 = fma(load_some(x0, j, d - j) - c, t, a0)
            a1 = fma(load_some(x1, j, d - j) - c, t, a1)
            a2 = fma(load_some(x2, j, d - j) - c, t, a2)
            a3 = fma(load_some(x3, j, d - j) - c, t, a3)
        add_totals(dots, i, (a0, a1, a2, a3))


@inner
def row_spread(
    rows: Any, count: int, like: Any, d: int, centre: Any, slopes: Any, out: Any, ahead: int
) -> None:
    """out += Σ slopes[i]·(row i − centre)"""
    for i in range(0, count, 4):
        x0, x1 = pointer(rows[i], like), pointer(rows[i + 1], like)
        x2, x3 = pointer(rows[i + 2], like), pointer(rows[i + 3], like)
        next2, next3 = rows[i + ahead + 2], rows[i + ahead + 3]
        s0, s1, s2, s3 = splat(slopes[i]), splat(slopes[i + 1]), splat(slopes[i + 2]), splat(slopes[i + 3])
        for j in range(0, d, LANES):
            prefetch(next2 + j * like.itemsize)
            prefetch(next3 + j * like.itemsize)
            c = load(centre, j)
            first = fma(load_some(x0, j, d - j) - c, s0, (load_some(x1, j, d - j) - c) * s1)
            second = fma(load_some(x2, j, d - j) - c, s2, (load_some(x3, j, d - j) - c) * s3)
            store(out, j, load(out, j) + (first + second))


@inner
def column_dots(
    columns: Any, skip: int, count: int, like: Any, d: int, centre: Any, coef: Any, dots: Any
) -> None:
    """As `row_dots`, for the `count` rows that start `skip` bytes into each column."""
    for i in range(0, count, LANES):
        store(dots, i, splat(0.0))
    for j in range(0, d, 4):
        x0, x1 = pointer(columns[j] + skip, like), pointer(columns[j + 1] + skip, like)
        x2, x3 = pointer(columns[j + 2] + skip, like), pointer(columns[j + 3] + skip, like)
        next0, next1 = (
            columns[j] + skip + count * like.itemsize,
            columns[j + 1] + skip + count * like.itemsize,
        )
        c0, c1, c2, c3 = splat(centre[j]), splat(centre[j + 1]), splat(centre[j + 2]), splat(centre[j + 3])
        t0, t1, t2, t3 = splat(coef[j]), splat(coef[j + 1]), splat(coef[j + 2]), splat(coef[j + 3])
        for i in range(0, count, LANES):
            prefetch(next0 + i * like.itemsize)
            prefetch(next1 + i * like.itemsize)
            first = fma(load_some(x0, i, count - i) - c0, t0, (load_some(x1, i, count - i) - c1) * t1)
            second = fma(load_some(x2, i, count - i) - c2, t2, (load_some(x3, i, count - i) - c3) * t3)
            store(dots, i, load(dots, i) + (first + second))


@inner
def column_spread(
    columns: Any, skip: int, count: int, like: Any, d: int, centre: Any, slopes: Any, out: np.ndarray
) -> None:
    """As `row_spread`, for the `count` rows that start `skip` bytes into each column."""
    for j in range(0, d, 4):
        x0, x1 = pointer(columns[j] + skip, like), pointer(columns[j + 1] + skip, like)
        x2, x3 = pointer(columns[j + 2] + skip, like), pointer(columns[j + 3] + skip, like)
        next2 = columns[j + 2] + skip + count * like.itemsize
        next3 = columns[j + 3] + skip + count * like.itemsize
        c0, c1, c2, c3 = splat(centre[j]), splat(centre[j + 1]), splat(centre[j + 2]), splat(centre[j + 3])
        a0 = a1 = a2 = a3 = splat(0.0)
        for i in range(0, count, LANES):
            prefetch(next2 + i * like.itemsize)
            prefetch(next3 + i * like.itemsize)
            slope = load(slopes, i)
            a0 = fma(load_some(x0, i, count - i) - c0, slope, a0)
            a1 = fma(load_some(x1, i, count - i) - c1, slope, a1)
            a2 = fma(load_some(x2, i, count - i) - c2, slope, a2)
            a3 = fma(load_some(x3, i, count - i) - c3, slope, a3)
        add_totals(out, j, (a0, a1, a2, a3))
