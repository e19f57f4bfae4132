"""Methods that need only products with a symmetric matrix M that has no negative eigenvalue."""

import numpy as np

from gradfit.linalg.system import Products

_EIGENVALUE_TOLERANCE = 1e-6  # far finer than any rate that is derived from it


class ConjugateGradients:
    """Minimises gradient·move + moveᵀ·M·move/2 for each row of `gradient` (Hestenes and Stiefel, 1952)."""

    def __init__(self, times: Products, gradient: np.ndarray) -> None:
        self._times = times
        self.gradient = gradient  # at `move`
        self.move = np.zeros_like(gradient)
        self.fall = np.zeros(len(gradient))  # of the quadratic, so far
        self.restart()

    def restart(self) -> None:
        """Forget the last direction, as a change of preconditioner requires."""
        self._direction, self._decrement = np.zeros_like(self.gradient), np.zeros(len(self.gradient))

    def step(self, preconditioned: np.ndarray, wanted: np.ndarray | bool = True) -> np.ndarray:
        """Take a step in each `wanted` row, given the preconditioner's solve of the present gradient.

        Return the steps' lengths. A length is 0 where rounding has swamped the curvature."""
        decrement = np.einsum("kj,kj->k", preconditioned, self.gradient)
        kept = _ratio(decrement, self._decrement, wanted)
        self._direction = kept[:, None] * self._direction - preconditioned
        product = self._times(self._direction)
        lengths = _ratio(decrement, np.einsum("kj,kj->k", self._direction, product), wanted)
        self.move += lengths[:, None] * self._direction
        self.gradient = self.gradient + lengths[:, None] * product
        self.fall += lengths * decrement / 2
        self._decrement = decrement
        return lengths


def _ratio(above: np.ndarray, below: np.ndarray, wanted: np.ndarray | bool) -> np.ndarray:
    """above / below where it is wanted and `below` is positive, and otherwise 0."""
    return np.asarray(np.divide(above, below, out=np.zeros(len(above)), where=wanted & (below > 0)))


def solve_roughly(
    times: Products, precondition: Products, gradient: np.ndarray, fall: float, most_steps: int
) -> np.ndarray:
    """Approach M⁻¹·gradient by conjugate gradients, until the residual's square has fallen by that factor."""
    solver = ConjugateGradients(times, gradient[None])
    preconditioned = precondition(solver.gradient)
    enough = fall * np.vdot(preconditioned, gradient)
    for _ in range(most_steps):
        if not solver.step(preconditioned).any():
            break
        preconditioned = precondition(solver.gradient)
        if np.vdot(preconditioned, solver.gradient) <= enough:
            break
    return np.asarray(-solver.move[0])


def largest_eigenvalue(times: Products, start: np.ndarray, most_steps: int) -> float:
    """Estimate it from below, by the power method."""
    vector, estimate = start, 0.0
    for _ in range(most_steps):
        vector = vector / (abs(vector).max() or 1.0)
        product = times(vector)
        previous, estimate = estimate, float(vector @ product / (vector @ vector or 1.0))
        vector = product
        if estimate <= previous * (1 + _EIGENVALUE_TOLERANCE):
            break
    return estimate
