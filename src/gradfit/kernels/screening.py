"""The losses and the gradients of a table at several points of a path at once."""

import numpy as np

from gradfit.kernels.compiler import kernel
from gradfit.kernels.loss import N_TALLIES, add_offsets, to_slopes
from gradfit.kernels.simd import LANES, buffer, fma, load, splat, store, total
from gradfit.problem.loss import LossConstants

POINTS = 2 * LANES
_TERMS = 4  # at a time, so that eight sums are under way at once


@kernel
def term_products(terms: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return `terms`·`vectors`, where `vectors` has `POINTS` columns.

    With so few, BLAS would spend most of its time on copying `terms` into its own layout."""
    n_terms, n_rows = terms.shape
    products = np.empty((n_terms + _TERMS, POINTS))
    for first in range(0, n_terms, _TERMS):
        last = n_terms - 1
        a, b, c, d = (
            terms[first],
            terms[min(first + 1, last)],
            terms[min(first + 2, last)],
            terms[min(first + 3, last)],
        )
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
        for i in range(n_rows):
            left, right = load(vectors, i * POINTS), load(vectors, i * POINTS + LANES)
            a0, a1 = fma(splat(a[i]), left, a0), fma(splat(a[i]), right, a1)
            b0, b1 = fma(splat(b[i]), left, b0), fma(splat(b[i]), right, b1)
            c0, c1 = fma(splat(c[i]), left, c0), fma(splat(c[i]), right, c1)
            d0, d1 = fma(splat(d[i]), left, d0), fma(splat(d[i]), right, d1)
        for place, sums in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
            store(products, first * POINTS + place * LANES, sums)
    return products[:n_terms]


@kernel
def losses_to_slopes(
    loss: LossConstants, predictions: np.ndarray, y: np.ndarray, weight: np.ndarray, offset: np.ndarray | None
) -> np.ndarray:
    """Turn each row of `predictions` into the loss's weighted slopes, and return its summed loss."""
    n_points, n_rows = predictions.shape
    values, tallies, dots = np.empty(n_points), buffer(n_points * N_TALLIES), buffer(n_rows)
    for point in range(n_points):
        row = predictions[point]
        for i in range(n_rows):  # vectors are written whole, so they need the room that `dots` has
            dots[i] = row[i]
        add_offsets(dots, n_rows, offset, 0)
        to_slopes(loss, dots, n_rows, 0.0, y, weight, tallies, point * N_TALLIES)
        for i in range(n_rows):
            row[i] = dots[i]
        values[point] = total(load(tallies, point * N_TALLIES))
    return values
