"""The vector arithmetic of `minimize`: limited-memory BFGS (Nocedal, 1980), and the size of a step.

L-BFGS keeps the last few pairs of a step s and the change y that it made in the gradient. They lie in a ring:
`pairs[0]` holds each s, `pairs[1]` each y, and `curvatures` each s·y. `count` pairs have been written so far.
"""

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import buffer
from gradfit.kernels.vectors import add_multiple, dot_of_runs

_TINY = 1e-300  # keeps 0 / 0 out of a variable that has never left 0


@inner
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return dot_of_runs(a, 0, b, 0, len(a))


@kernel
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """a·b, for contiguous vectors. On short ones, the call costs half of NumPy's."""
    return _dot(a, b)


@kernel
def relative_distance(x: np.ndarray, other: np.ndarray, largest: np.ndarray) -> float:
    """The largest difference between two points in any variable, relative to that variable's size in `x`.

    A variable near 0 is measured against the `largest` that it has been, up to 1. That record is updated.
    """
    distance = 0.0
    for j in range(len(x)):
        largest[j] = max(largest[j], abs(x[j]))
        size = abs(x[j]) + min(largest[j], 1.0) + _TINY
        distance = max(distance, abs(other[j] - x[j]) / size)
    return distance


@kernel
def store_pair(
    pairs: np.ndarray,
    curvatures: np.ndarray,
    count: int,
    old_x: np.ndarray,
    new_x: np.ndarray,
    old_gradient: np.ndarray,
    new_gradient: np.ndarray,
) -> int:
    """Write a step's pair over the oldest in the ring, and return the new `count`.

    A pair with s·y ≤ 0 is skipped, because it would make the estimate of the Hessian indefinite.
    """
    step = new_x - old_x
    change = new_gradient - old_gradient
    curvature = _dot(step, change)
    if not (curvature > 0 and 0 < _dot(change, change) < np.inf):
        return count
    slot = count % len(curvatures)
    curvatures[slot] = curvature
    for j in range(len(step)):
        pairs[0, slot, j] = step[j]
        pairs[1, slot, j] = change[j]
    return count + 1


@kernel
def two_loop_direction(
    pairs: np.ndarray, curvatures: np.ndarray, count: int, gradient: np.ndarray
) -> np.ndarray:
    """The quasi-Newton direction −H⁻¹·gradient, by the two-loop recursion. It needs at least one pair."""
    steps, changes = pairs[0], pairs[1]
    capacity = len(curvatures)
    stored = min(count, capacity)
    size = len(gradient)
    direction = buffer(size)[:size]  # which has room for whole vectors
    for j in range(size):
        direction[j] = -gradient[j]
    alphas = np.empty(stored)
    for age in range(stored):
        slot = (count - 1 - age) % capacity
        alphas[age] = _dot(steps[slot], direction) / curvatures[slot]
        add_multiple(direction, 0, -alphas[age], changes[slot], 0, size)

    newest = (count - 1) % capacity  # its s·y / y·y scales the identity that the estimate starts from
    direction *= curvatures[newest] / _dot(changes[newest], changes[newest])

    for age in range(stored - 1, -1, -1):
        slot = (count - 1 - age) % capacity
        beta = _dot(changes[slot], direction) / curvatures[slot]
        add_multiple(direction, 0, alphas[age] - beta, steps[slot], 0, size)
    return direction
