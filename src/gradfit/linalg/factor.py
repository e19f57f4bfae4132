"""Inverting a dense part of M, whatever its scale, condition and rank.

Squaring the data into M loses half of their digits. So the directions that a pivoted Cholesky factor cannot
resolve, which are called *weak*, are measured again on the rows and factored in their turn. That is block
Gram-Schmidt: as accurate as QR, and free when there is no weak direction. A direction is *null* if it
moves the predictions by no more than its *blur*, which is what rounding in the data could (`system.py`).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy  # which loads `linalg` when it is first used, and so not to predict

from gradfit.linalg.cholesky import Cholesky
from gradfit.linalg.preconditioner import Preconditioner, WeakBasis
from gradfit.linalg.system import EPS, System

# A direction that is just above the blur is measured to a few digits only. No factor is trusted less.
_REMEASURED_ERROR = 1e-2
# Among weak directions, those that share all but this much of their length are measured once more.
_WEAK_TOLERANCE = 1e-3
_NULL_CONDITION = 1e-14  # null directions that differ by less are one, in finding the shortest solution


class Subspace:
    """The moves that a dense matrix stands for: here, those of some parameters alone."""

    def __init__(self, parameters: np.ndarray, size: int) -> None:
        self.parameters, self.size = parameters, size

    def lift(self, moves: np.ndarray) -> np.ndarray:
        """Turn moves of `parameters`, as columns, into moves of all the parameters."""
        lifted = np.zeros((self.size, moves.shape[1]))
        lifted[self.parameters] = moves
        return lifted

    def correction(self, products: np.ndarray) -> np.ndarray | float:
        """What to subtract from some directions, given M times them as rows, to undo rounding in `lift`."""
        return 0.0


def _rounding_error(least_eigenvalue: float, size: int) -> float:
    """Entries that are each a few epsilons off change a scaled matrix by about √size times that."""
    return float(min(4 * EPS * size**0.5 / least_eigenvalue, _REMEASURED_ERROR))


class CholeskyFactor(Preconditioner):
    """The inverse of a matrix whose Cholesky factor resolves every direction."""

    def __init__(self, cholesky: Cholesky, subspace: Subspace) -> None:
        self._cholesky, self._subspace = cholesky, subspace
        self.error = _rounding_error(cholesky.least_eigenvalue, cholesky.rank)

    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        if self._cholesky.rank == self._subspace.size:
            return self._cholesky.solve(gradient)
        step, free = np.zeros(gradient.shape), self._subspace.parameters
        step[..., free] = self._cholesky.solve(gradient[..., free])
        return step

    @cached_property
    def whitening(self) -> np.ndarray:
        return self._subspace.lift(self._cholesky.directions()[0])

    @property
    def rank(self) -> int:
        return self._cholesky.rank


class WhiteningFactor(Preconditioner):
    """The inverse as Z·Zᵀ, where Z is the whitening."""

    def __init__(
        self,
        whitening: np.ndarray,
        error: float,
        null: np.ndarray | None = None,
        weak: WeakBasis | None = None,
    ) -> None:
        self._whitening, self.error, self.null, self.weak = whitening, error, null, weak
        self.collinear = null is not None

    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        return np.asarray(gradient @ self._whitening @ self._whitening.T)

    @property
    def whitening(self) -> np.ndarray:
        return self._whitening


def factor_matrix(matrix: np.ndarray, subspace: Subspace, system: System) -> Preconditioner:
    """Invert the rows and columns of M that `matrix` holds. It is overwritten."""
    lengths = np.sqrt(matrix.diagonal())
    most_blurred = max((system.blurs[subspace.parameters] / lengths).tolist(), default=0.0)
    least_allowed = max(system.pivot_tolerance, most_blurred**2)
    inverse = system.cholesky_inverse(matrix) if system.cholesky_inverse else None
    if inverse is not None:
        least_eigenvalue = 1 / float(np.einsum("ij,ij->i", inverse, inverse) @ lengths**2)  # or less
        if least_eigenvalue > least_allowed:
            return WhiteningFactor(subspace.lift(inverse), _rounding_error(least_eigenvalue, len(lengths)))
    cholesky = Cholesky(matrix, lengths, system.pivot_tolerance)
    if cholesky.rank == len(lengths) and cholesky.least_eigenvalue > most_blurred**2:
        return CholeskyFactor(cholesky, subspace)
    return with_shortest_steps(resolve(cholesky, subspace, system), system)


def resolve(cholesky: Cholesky, subspace: Subspace, system: System) -> WhiteningFactor:
    """Measure a factor's weak directions again, and apply the rank rule to all of its directions."""
    strong, weak = map(subspace.lift, cholesky.directions())
    error = _rounding_error(cholesky.least_eigenvalue, cholesky.rank)
    whitening, null, weak_basis = strong, weak, None
    if weak.shape[1]:
        if system.hessian_products:
            whitening, null = _remeasure(strong, weak, system, subspace.correction)
        resolved = whitening[:, cholesky.rank :]
        pivots = subspace.parameters[cholesky.dependent]
        weak_basis = WeakBasis(np.hstack([resolved, null]), pivots, resolved.shape[1])
        error = _REMEASURED_ERROR if resolved.shape[1] else error

    # Along a combination u of directions of unit curvature, rounding is ‖blur·Z·u‖ against a signal of ‖u‖.
    blurred = whitening * system.blurs[:, None]
    if np.einsum("ij,ij", blurred, blurred) >= 1:
        _, ratios, combinations = np.linalg.svd(blurred, full_matrices=False)
        rotated = whitening @ combinations.T
        whitening, null = rotated[:, ratios < 1], np.hstack([null, rotated[:, ratios >= 1]])
    return WhiteningFactor(whitening, error, null if null.shape[1] else None, weak_basis)


def _remeasure(
    whitening: np.ndarray,
    weak: np.ndarray,
    system: System,
    correction: Callable[[np.ndarray], np.ndarray | float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the whitening with the weak directions that are real added to it, and those that are null."""
    null: list[np.ndarray] = []
    while weak.shape[1]:
        products = system.products(weak.T)
        were_null = (abs(np.vecdot(products, weak.T)) <= system.blur(weak) ** 2).all()
        weak = weak - whitening @ (products @ whitening).T - correction(products)
        if were_null:  # as exact copies are. That has only shortened them, so it need not be measured.
            return whitening, np.hstack([*null, weak])
        gram = system.products(weak.T) @ weak
        lengths = np.sqrt(abs(gram.diagonal()))
        real = (lengths > system.blur(weak)) & (gram.diagonal() > 0)
        null.append(weak[:, ~real])
        weak, gram = weak[:, real], gram[np.ix_(real, real)]
        resolved, still_weak = Cholesky((gram + gram.T) / 2, lengths[real], _WEAK_TOLERANCE).directions()
        whitening, weak = np.hstack([whitening, weak @ resolved]), weak @ still_weak
    return whitening, np.hstack(null)


def with_shortest_steps(factor: WhiteningFactor, system: System) -> WhiteningFactor:
    """Take the null directions out of a factor's steps, so that each is the shortest in standard units.

    A ridge too slight to keep a direction from being null still prefers the shortest in its own units."""
    if factor.null is None or not factor.rank:
        return factor
    penalty = system.penalty
    spread = (np.sqrt(penalty.l2_weights) if penalty.l2 and penalty.separable else system.spread)[:, None]
    null = factor.null / np.linalg.norm(factor.null * spread, axis=0)
    shares = scipy.linalg.lstsq(
        null * spread,
        factor.whitening * spread,
        cond=_NULL_CONDITION,
        check_finite=False,
        lapack_driver="gelsy",
    )[0]
    return WhiteningFactor(factor.whitening - null @ shares, factor.error, factor.null, factor.weak)
