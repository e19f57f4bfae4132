"""Passes over numbers beside categories that are kept as integer codes."""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.dense import window
from gradfit.kernels.levels import merge_pairs
from gradfit.kernels.loss import GRADIENT, N_TALLIES, add_offsets, close_tallies, to_slopes
from gradfit.kernels.simd import (
    DOUBLE_BYTES,
    LANES,
    Vector,
    address_of,
    buffer,
    fma,
    load,
    load_some,
    pointer,
    prefetch,
    splat,
    store,
    total,
    whole_vectors,
)
from gradfit.problem.loss import LossConstants

_HEIGHT = 256  # rows at a time: a few columns of them stay in the first cache
_AHEAD = 24  # rows between asking for a level's sums and adding to them, which covers a miss in the cache


class Coded(NamedTuple):
    """`gradfit.problem.features.CodedFeatures` in a basis. Its owner keeps the numbers alive."""

    addresses: np.ndarray  # of each column of numbers
    centre: np.ndarray  # of each number
    inverse_scale: np.ndarray
    number_terms: np.ndarray  # where each number's coefficient is in θ
    codes: np.ndarray  # (categories, rows)
    level_terms: np.ndarray  # code k > 0 of category c has its coefficient at θ[level_terms[c] + k]


@inner
def find_terms(x: Coded, category: int, first: int, count: int, spare: int, terms: np.ndarray) -> None:
    """Write to `terms` the place in θ of some rows' levels, or `spare` for a reference, which has none.

    Apart from the loops that use them, this one is vectorised and has no branch."""
    codes = pointer(address_of(x.codes, category * x.codes.shape[1] + first), x.codes)
    start = x.level_terms[category]
    for i in range(count):
        terms[i] = start + codes[i] if codes[i] else spare


@inner
def _fetch_next_tile(x: Coded, y: np.ndarray, row: int) -> None:
    """Ask for eight rows, a tile ahead. The processor would not: it takes each short run for the last."""
    later = row + _HEIGHT
    prefetch(address_of(y, later))
    for column in range(len(x.addresses)):
        prefetch(x.addresses[column] + DOUBLE_BYTES * later)
    for category in range(len(x.codes)):
        prefetch(address_of(x.codes, category * x.codes.shape[1] + later))


@inner
def _numbers(x: Coded, column: int, row: int, count: int) -> Vector:
    """Up to eight rows of one column, centred and scaled."""
    values = load_some(pointer(x.addresses[column], x.centre), row, count)
    return (values - splat(x.centre[column])) * splat(x.inverse_scale[column])


@kernel
def coded_pass(
    x: Coded,
    y: np.ndarray,
    w: np.ndarray,
    offset: np.ndarray | None,
    theta: np.ndarray,
    loss: LossConstants,
    start: int,
    stop: int,
    predictions: np.ndarray,
) -> np.ndarray:
    """The loss and gradient at each row of `theta`, summed over rows `start` to `stop`.

    If `predictions` has room, it is filled in their place."""
    n_targets, size = theta.shape
    sums = np.zeros((n_targets, GRADIENT + (1 if predictions.size else size)))
    tallies, dots = buffer(n_targets * N_TALLIES), buffer(_HEIGHT)
    ones, zeros = buffer(_HEIGHT), buffer(_HEIGHT)
    terms = np.empty((len(x.codes), _HEIGHT), np.uint32)
    for i in range(_HEIGHT):
        ones[i] = 1.0
    for target in range(n_targets):
        intercept, coefs, gradient = theta[target, 0], theta[target].copy(), sums[target, GRADIENT:]
        coefs[0] = 0.0  # what a reference level adds
        for first in range(start, stop, _HEIGHT):
            count = min(_HEIGHT, stop - first)
            for i in range(0, count, LANES):
                _fetch_next_tile(x, y, first + i)
                dot = splat(0.0)
                for column in range(len(x.addresses)):
                    coef = splat(coefs[x.number_terms[column]])
                    dot = fma(_numbers(x, column, first + i, count - i), coef, dot)
                store(dots, i, dot)
            for category in range(len(x.codes)):
                find_terms(x, category, first, count, 0, terms[category])
                for i in range(count):
                    dots[i] += coefs[terms[category, i]]
            if predictions.size:
                for i in range(count):
                    predictions[target, first + i] = intercept + dots[i]
                continue

            add_offsets(dots, count, offset, first)
            targets, weights = window(y, target * y.shape[1] + first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, intercept, targets, weights, tallies, target * N_TALLIES)
            for column in range(len(x.addresses)):
                products = splat(0.0)
                for i in range(0, count, LANES):
                    products = fma(_numbers(x, column, first + i, count - i), load(dots, i), products)
                gradient[x.number_terms[column]] += total(products)
            for category in range(len(x.codes)):
                for i in range(count):  # reference rows land on the intercept, which is overwritten below
                    gradient[terms[category, i]] += dots[i]
    close_tallies(tallies, sums)
    return sums


@kernel
def coded_border(
    x: Coded,
    y: np.ndarray,
    w: np.ndarray,
    origin: np.ndarray,
    size: int,
    start: int,
    stop: int,
    sums: np.ndarray,
) -> None:
    """Add Σ w·b·dᵀ over rows `start` to `stop` to the flat array `sums`, where b is [1, terms, y − origin, a
    spare place] and d is [1, numbers, y − origin], filled up to whole vectors."""
    n_numbers = len(x.addresses)
    n_dense = 1 + n_numbers + len(origin)
    width, spare = whole_vectors(n_dense), size + len(origin)
    dense, weighted = buffer(_HEIGHT * width), buffer(_HEIGHT * width)  # d and w·d, row by row
    terms = np.zeros(_HEIGHT + _AHEAD, np.uint32)
    for first in range(start, stop, _HEIGHT):
        count = min(_HEIGHT, stop - first)
        for i in range(count):
            dense[i * width] = 1.0
        for column in range(n_numbers):
            values = pointer(x.addresses[column] + DOUBLE_BYTES * first, x.centre)
            centre, factor = x.centre[column], x.inverse_scale[column]
            for i in range(count):
                dense[np.uint64(i * width + 1 + column)] = (values[i] - centre) * factor
        for target in range(len(origin)):
            for i in range(count):
                value = y[target, np.uint64(first + i)] - origin[target]
                dense[np.uint64(i * width + 1 + n_numbers + target)] = value
        for i in range(count):
            if i % LANES == 0:
                _fetch_next_tile(x, y, first + i)
            weight = splat(w[np.uint64(first + i)] if len(w) else 1.0)
            for at in range(i * width, (i + 1) * width, LANES):
                store(weighted, at, weight * load(dense, at))

        for lane in range(0, width, LANES):
            for column in range(n_dense):
                even = odd = splat(0.0)
                for at in range(0, count * width, width):
                    cell = splat(dense[np.uint64(at + column)])
                    even, odd = odd, fma(cell, load(weighted, at + lane), even)
                if column > n_numbers:
                    term = size + column - 1 - n_numbers
                else:
                    term = x.number_terms[column - 1] if column else 0
                store(sums, term * width + lane, load(sums, term * width + lane) + (even + odd))
            for category in range(len(x.codes)):
                find_terms(x, category, first, min(count + _AHEAD, stop - first), spare, terms)
                for i in range(count):
                    prefetch(address_of(sums, np.int64(terms[np.uint64(i + _AHEAD)]) * width + lane))
                    place = np.int64(terms[i]) * width + lane
                    store(sums, place, load(sums, place) + load(weighted, i * width + lane))


@kernel
def coded_pairs(
    x: Coded,
    w: np.ndarray,
    owner: int,
    n_levels: int,
    others: np.ndarray,
    size: int,
    sums: np.ndarray,
    partners: np.ndarray,
) -> np.ndarray:
    """The weight that each level of category `owner` shares with each level of the `others`.

    That is a CSR matrix, with a row for each code and a column for each parameter. Its entries are written to
    `sums` and `partners`, which need room for every pair, and the rows' starts are returned."""
    codes, width = x.codes[owner], len(others)
    starts = np.zeros(n_levels + 2, np.int64)
    for row in range(len(codes)):
        starts[np.uint64(2 + codes[row])] += width
    for level in range(n_levels + 1):
        starts[level + 1] += starts[level]

    # Until its row is full, starts[code + 1] is the next free place in the row of `code`.
    places, terms = np.empty(_HEIGHT, np.uint64), np.empty(_HEIGHT, np.uint32)
    for first in range(0, len(codes), _HEIGHT):
        count = min(_HEIGHT, len(codes) - first)
        for i in range(count):
            counter = np.uint64(1 + codes[np.uint64(first + i)])
            places[i] = starts[counter]
            starts[counter] += width
            prefetch(address_of(partners, places[i]))
        for j in range(width):
            find_terms(x, others[j], first, count, 0, terms)
            for i in range(count):
                partners[places[i] + np.uint64(j)] = terms[i]
            for i in range(count if len(w) else 0):
                sums[places[i] + np.uint64(j)] = w[np.uint64(first + i)]
    merge_pairs(starts[: n_levels + 1], partners, sums, len(w) == 0, size)
    return starts[: n_levels + 1]
