"""Curvature learned from the last few steps, for functions whose Hessian is unknown."""

import numpy as np

from gradfit.kernels.compiler import inner, kernel


@inner
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@inner
def _add(into: np.ndarray, factor: float, values: np.ndarray) -> None:
    for j in range(len(into)):
        into[j] += factor * values[j]


@kernel
def secant_direction(
    moves: np.ndarray, changes: np.ndarray, bends: np.ndarray, count: int, gradient: np.ndarray
) -> np.ndarray:
    """−H⁻¹·gradient, for an H that turns each move into its change of gradient (L-BFGS; Nocedal, 1980).

    The rows are a ring that `count` pairs have been written to, and `bends` holds each move·change."""
    size, kept = len(bends), min(count, len(bends))
    direction, shares = -gradient, np.empty(kept)
    for age in range(kept):
        i = (count - 1 - age) % size
        shares[age] = _dot(moves[i], direction) / bends[i]
        _add(direction, -shares[age], changes[i])
    newest = (count - 1) % size
    direction *= bends[newest] / _dot(changes[newest], changes[newest])
    for age in range(kept - 1, -1, -1):
        i = (count - 1 - age) % size
        _add(direction, shares[age] - _dot(changes[i], direction) / bends[i], moves[i])
    return direction
