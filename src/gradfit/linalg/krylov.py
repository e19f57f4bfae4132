"""A few directions that hold a symmetric matrix's extreme eigenvectors, found by products alone."""

import math
from collections.abc import Callable

import numpy as np

_SPENT = 1e-10  # a product with this share of its length outside the known directions adds no new one
_GOLDEN_ANGLE = 2.4  # cosines of its multiples never repeat
_TILT = 0.1  # those cosines sum to about 0, so without this they would miss a direction of all ones


def oblique(size: int) -> np.ndarray:
    """A vector that lies along no particular axis, and is the same on every call."""
    return np.asarray(np.cos(np.arange(size) * _GOLDEN_ANGLE) + _TILT)


def lanczos(
    multiply: Callable[[np.ndarray], np.ndarray], start: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `most` orthonormal rows V that span start, H·start, H²·start and so on, and V·H·Vᵀ.

    Only the lower triangle of that matrix is filled, which is what `np.linalg.eigh` reads."""
    most = min(most, len(start))
    directions, projected = np.empty((most, len(start))), np.zeros((most, most))
    new, count = start, 0
    while True:
        directions[count] = new / (math.sqrt(new @ new) or 1.0)
        product = multiply(directions[count])
        count += 1
        known = directions[:count]
        projected[count - 1, :count] = shares = known @ product
        if count == most:
            return known, projected
        new = product - shares @ known
        new -= known @ new @ known  # once more, for what rounding left
        if not new @ new > _SPENT**2 * (product @ product):
            return known, projected[:count, :count]
