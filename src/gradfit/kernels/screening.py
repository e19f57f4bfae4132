"""The gradients of every term of a wide table, at several points in one reading of it."""

import numpy as np

from gradfit.kernels.compiler import kernel
from gradfit.kernels.simd import LANES, fma, load, splat, store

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
