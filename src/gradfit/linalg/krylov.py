"""A few directions that hold a symmetric matrix's extreme eigenvectors, found by products alone."""

from collections.abc import Callable

import numpy as np

_MOST_DIRECTIONS = 30  # a product each
_SPENT = 1e-10  # a product with this share of its length outside the known directions adds no new one
_GOLDEN_ANGLE = 2.4  # cosines of its multiples never repeat


def oblique(size: int) -> np.ndarray:
    """A vector that lies along no particular axis, and is the same on every call."""
    return np.asarray(np.cos(np.arange(size) * _GOLDEN_ANGLE) + 0.1)


def lanczos(multiply: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal rows V that span start, H·start, H²·start and so on, and the matrix V·H·Vᵀ."""
    directions, products = [start / (np.linalg.norm(start) or 1.0)], []
    while True:
        product = multiply(directions[-1])
        products.append(product)
        known = np.array(directions)
        if len(directions) == min(len(start), _MOST_DIRECTIONS):
            break
        new = product - known @ product @ known
        new -= known @ new @ known  # once more, for what rounding left
        if not new @ new > _SPENT**2 * (product @ product):
            break
        directions.append(new / np.linalg.norm(new))
    return known, np.array(products) @ known.T
