"""Dot products that are rounded only once, for a few rows."""

import math

import numpy as np

# A sum that is under this share of its largest terms has lost enough digits to be worth doing exactly.
CANCELLATION = 1e-4
_HALF_DIGITS = 26  # of a double's 53 bits; the sign of the lower half stands for the odd one


def exact_dots(rows: np.ndarray, vector: np.ndarray) -> list[float]:
    """Each row's dot product with a vector. Halves of doubles multiply exactly, and `fsum` adds exactly."""
    products = [row_half * vector_half for row_half in _halves(rows) for vector_half in _halves(vector)]
    return [math.fsum(row) for row in np.concatenate(products, 1).tolist()]


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays that sum to `values`, and hold their leading and their trailing bits."""
    fractions, exponents = np.frexp(values)
    leading = np.ldexp(np.rint(np.ldexp(fractions, _HALF_DIGITS)), exponents - _HALF_DIGITS)
    return leading, values - leading
