"""Curvature learned from the last few steps, for functions whose Hessian is unknown."""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import LANES, fma, load_some, splat, total


@inner
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    even = odd = splat(0.0)
    for j in range(0, len(a), LANES):
        even, odd = odd, fma(load_some(a, j, len(a) - j), load_some(b, j, len(a) - j), even)
    return float(total(even + odd))


@inner
def _add(into: np.ndarray, factor: float, values: np.ndarray) -> None:
    for j in range(len(into)):
        into[j] += factor * values[j]


@kernel
def relative_distance(x: np.ndarray, other: np.ndarray, largest: np.ndarray) -> float:
    """The largest gap in any variable, for its size. One near 0 is measured against the `largest` that it has
    been, up to 1; that record is brought up to date."""
    most = 0.0
    for j in range(len(x)):
        largest[j] = max(largest[j], abs(x[j]))
        most = max(most, abs(other[j] - x[j]) / (abs(x[j]) + min(largest[j], 1.0) + 1e-300))
    return most


@kernel
def remember(pairs: np.ndarray, bends: np.ndarray, count: int, x0: Any, x1: Any, g0: Any, g1: Any) -> int:
    """Write the move from x0 to x1 and its change of gradient into the ring, if f curved upward along it.
    Returns the new `count`."""
    move, change = x1 - x0, g1 - g0
    bend = _dot(move, change)
    if not (bend > 0 and 0 < _dot(change, change) < np.inf):
        return count
    i = count % len(bends)
    bends[i] = bend
    for j in range(len(move)):
        pairs[0, i, j], pairs[1, i, j] = move[j], change[j]
    return count + 1


@kernel
def secant_direction(pairs: np.ndarray, bends: np.ndarray, count: int, gradient: np.ndarray) -> np.ndarray:
    """−H⁻¹·gradient, for an H that turns each move into its change of gradient (L-BFGS; Nocedal, 1980).

    `pairs` is a ring that has been written to `count` times, and `bends` holds each move·change."""
    moves, changes = pairs[0], pairs[1]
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
