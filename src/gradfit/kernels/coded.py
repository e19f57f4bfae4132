"""Passes over numbers beside categories that are kept as integer codes."""

from typing import Any, NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.dense import window
from gradfit.kernels.loss import GRADIENT, N_TALLIES, close_tallies, to_slopes
from gradfit.kernels.simd import (
    LANES,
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
def _term(x: Coded, category: int, row: int, spare: int) -> Any:
    """The place in θ of a row's level, or `spare` for the reference level, which has none."""
    code = x.codes[category, np.uint64(row)]
    return np.uint64(x.level_terms[category] + code if code else spare)


@inner
def _numbers(x: Coded, column: int, row: int, count: int) -> Any:
    """Up to eight rows of one column, centred and scaled."""
    values = load_some(pointer(x.addresses[column], x.centre), row, count)
    return (values - splat(x.centre[column])) * splat(x.inverse_scale[column])


@kernel
def coded_pass(
    x: Coded, y: Any, w: Any, theta: Any, loss: LossConstants, start: int, stop: int, predictions: Any
) -> np.ndarray:
    """The loss and gradient at each row of `theta`, summed over rows `start` to `stop`.

    If `predictions` has room, it is filled in their place."""
    n_targets, size = theta.shape
    sums = np.zeros((n_targets, GRADIENT + (1 if predictions.size else size)))
    tallies, dots = buffer(n_targets * N_TALLIES), buffer(_HEIGHT)
    ones, zeros = buffer(_HEIGHT), buffer(_HEIGHT)
    for i in range(_HEIGHT):
        ones[i] = 1.0
    for target in range(n_targets):
        coefs, gradient = theta[target], sums[target, GRADIENT:]
        for first in range(start, stop, _HEIGHT):
            count = min(_HEIGHT, stop - first)
            for i in range(0, count, LANES):
                dot = splat(0.0)
                for column in range(len(x.addresses)):
                    coef = splat(coefs[x.number_terms[column]])
                    dot = fma(_numbers(x, column, first + i, count - i), coef, dot)
                store(dots, i, dot)
            for category in range(len(x.codes)):
                for i in range(count):
                    term = _term(x, category, first + i, 0)
                    dots[i] += coefs[term] if term else 0.0
            if predictions.size:
                for i in range(count):
                    predictions[target, first + i] = coefs[0] + dots[i]
                continue

            targets, weights = window(y, target * y.shape[1] + first, zeros), window(w, first, ones)
            to_slopes(loss, dots, count, coefs[0], targets, weights, tallies, target * N_TALLIES)
            for column in range(len(x.addresses)):
                products = splat(0.0)
                for i in range(0, count, LANES):
                    products = fma(_numbers(x, column, first + i, count - i), load(dots, i), products)
                gradient[x.number_terms[column]] += total(products)
            for category in range(len(x.codes)):
                for i in range(count):  # reference rows land on the intercept, which is overwritten below
                    gradient[_term(x, category, first + i, 0)] += dots[i]
    close_tallies(tallies, sums)
    return sums


@kernel
def coded_border(x: Coded, y: Any, w: Any, origin: Any, size: int, start: int, stop: int) -> np.ndarray:
    """Σ w·b·dᵀ over rows `start` to `stop`, where b is [1, terms, y − origin] and d is [1, numbers,
    y − origin], filled up to whole vectors."""
    n_numbers = len(x.addresses)
    n_dense = 1 + n_numbers + len(origin)
    width, spare = whole_vectors(n_dense), size + len(origin)
    sums = buffer((spare + 1) * width)
    dense, weighted = buffer(_HEIGHT * width), buffer(_HEIGHT * width)  # d and w·d, row by row
    for first in range(start, stop, _HEIGHT):
        count = min(_HEIGHT, stop - first)
        for i in range(count):
            dense[i * width] = 1.0
        for column in range(n_numbers):
            values = pointer(x.addresses[column] + 8 * first, x.centre)
            centre, factor = x.centre[column], x.inverse_scale[column]
            for i in range(count):
                dense[np.uint64(i * width + 1 + column)] = (values[i] - centre) * factor
        for target in range(len(origin)):
            for i in range(count):
                value = y[target, np.uint64(first + i)] - origin[target]
                dense[np.uint64(i * width + 1 + n_numbers + target)] = value
        for i in range(count):
            weight = splat(w[np.uint64(first + i)] if len(w) else 1.0)
            for at in range(i * width, (i + 1) * width, LANES):
                store(weighted, at, weight * load(dense, at))

        for lane in range(0, width, LANES):
            for column in range(n_dense):
                even = odd = splat(0.0)
                for at in range(0, count * width, width):
                    even, odd = (
                        odd,
                        fma(splat(dense[np.uint64(at + column)]), load(weighted, at + lane), even),
                    )
                if column > n_numbers:
                    term = size + column - 1 - n_numbers
                else:
                    term = x.number_terms[column - 1] if column else 0
                store(sums, term * width + lane, load(sums, term * width + lane) + (even + odd))
            for category in range(len(x.codes)):
                for i in range(count):
                    later = np.int64(_term(x, category, min(first + i + _AHEAD, stop - 1), spare))
                    prefetch(address_of(sums, later * width + lane))
                    place = np.int64(_term(x, category, first + i, spare)) * width + lane
                    store(sums, place, load(sums, place) + load(weighted, i * width + lane))
    return sums[: spare * width].reshape(spare, width)


@kernel
def coded_entries(x: Coded, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The `columns` and `starts` of the indicators alone, as a CSR matrix of the terms would have them."""
    columns, starts = np.empty(n_rows * len(x.codes) + 1, np.uint32), np.empty(n_rows + 1, np.uint64)
    count = 0
    for row in range(n_rows):
        starts[row] = count
        for category in range(len(x.codes)):
            term = _term(x, category, row, 0)
            columns[count] = term - np.uint64(1)
            count += term > 0
    starts[n_rows] = count
    return columns[:count], starts
