"""Paths of the squared loss from a whole Gram matrix, which need no rows."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gradfit.descent.path.base import WEAK_SHARE, EachTarget, Path, quadratic_minima, strengths
from gradfit.kernels.active_set import NULL_SHARE
from gradfit.linalg.measure import NormalEquations
from gradfit.problem.penalty import Penalty

# One decomposition serves alphas this many times above and below its own. Its error is eps times that ratio,
# but below, only along directions that the rows hardly determine.
_REACH_UP, _REACH_DOWN = 1e6, 1e9
_SLIGHT_GAIN = 1e-10  # of what the fit explains


def gram_path(equations: NormalEquations, origin: np.ndarray, penalty: Penalty) -> Path:
    """Make the path that suits a penalty. Without an intercept, `origin` must be 0."""
    hessian = equations.hessian
    free = np.flatnonzero(hessian.system(penalty).free)
    matrix, cross = hessian.form.submatrix(free), equations.cross[:, free]
    if penalty.smooth:
        return _RidgePath(matrix, cross, free, origin, penalty)
    return EachTarget(
        [_ActiveSetPath(matrix, *each, free, penalty) for each in zip(cross, origin, strict=True)]
    )


def mean_losses(equations: NormalEquations, origin: np.ndarray, minima: np.ndarray) -> np.ndarray:
    """The squared loss of the rows behind some equations, for each alpha and target of a path."""
    shifted = minima.copy()
    shifted[..., 0] -= origin
    products = equations.hessian.form.times(shifted.reshape(-1, shifted.shape[-1])).reshape(shifted.shape)
    twice = equations.target_squares + np.vecdot(shifted, products - 2 * equations.cross)
    return np.asarray(np.maximum(twice, 0.0) / 2)


class _ActiveSetPath(Path):
    """One target under L1 or bounds. `matrix` and `cross` have the `free` parameters only."""

    def __init__(
        self, matrix: np.ndarray, cross: np.ndarray, origin: float, free: np.ndarray, penalty: Penalty
    ) -> None:
        self._matrix, self._cross, self._origin = matrix, cross, origin
        self._free, self._penalty = free, penalty
        self._x = np.zeros(len(free))

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        penalty, slope = self._penalty, self._matrix @ self._x - self._cross
        weights = strengths(penalty, alphas)
        found, is_precise = quadratic_minima(self._matrix, self._x, slope, self._free, penalty, weights)
        self._x = found[-1]
        self.n_unsolved += not is_precise
        minima = np.zeros((len(alphas), 1, penalty.basis.size))
        minima[:, 0, self._free] = found
        minima[:, 0, 0] += self._origin
        return minima


class _Axes(NamedTuple):
    """Directions along which a ridge's equations come apart, for any alpha near `middle`."""

    middle: float
    directions: np.ndarray  # as rows
    pulls: np.ndarray  # of each target along each
    of_rows: np.ndarray  # the curvature along each that the rows give,
    of_ridge: np.ndarray  # that alpha = 1 adds,
    least: np.ndarray  # and that can be told from 0

    def serves(self, alphas: np.ndarray) -> np.ndarray:
        return np.asarray((self.middle / _REACH_DOWN <= alphas) & (alphas <= self.middle * _REACH_UP))

    def resolves(self, alpha: float) -> bool:
        """Whether next to nothing of the fit lies along directions that the sums give to few digits."""
        curvatures = np.maximum(self.of_rows + alpha * self.of_ridge, self.least)
        gains, is_weak = self.pulls**2 / curvatures, curvatures < self.least * (WEAK_SHARE / NULL_SHARE)
        return bool((gains @ is_weak <= _SLIGHT_GAIN * gains.sum(axis=1)).all())

    def solved(self, alphas: np.ndarray) -> np.ndarray:
        """The parameters, as (alphas, targets, parameters)."""
        curvatures = np.maximum(self.of_rows + alphas[:, None] * self.of_ridge, self.least)
        moves = (self.pulls / curvatures[:, None]).reshape(len(alphas) * len(self.pulls), -1)
        return np.asarray((moves @ self.directions).reshape(len(alphas), len(self.pulls), -1))


class _RidgePath(Path):
    """All the targets under a ridge, whose Hessian is D, from one eigendecomposition.

    With G + a·D = L·Lᵀ for a middling alpha a, and L⁻¹·D·L⁻ᵀ = V·diag(μ)·Vᵀ, the axes L⁻ᵀ·V make G + alpha·D
    diagonal, with entries 1 + (alpha − a)·μ. Unlike G's own eigenvectors, they lose no digits to columns of
    very different sizes, and they allow for an intercept that is not penalised."""

    def __init__(
        self, matrix: np.ndarray, cross: np.ndarray, free: np.ndarray, origin: np.ndarray, penalty: Penalty
    ) -> None:
        self._matrix, self._cross, self._free, self._origin = matrix, cross, free, origin
        self._size = penalty.basis.size
        ridge = np.diag(penalty.l2_weights) if penalty.separable else penalty.ridge_matrix()
        self._ridge = ridge[free[:, None], free]
        # R with D = RᵀR; only its diagonal, if it has nothing else.
        self._root = np.sqrt(penalty.l2) * (penalty.units if penalty.separable else penalty.mixing)[..., free]
        self._axes: _Axes | None = None

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima, first = np.zeros((len(alphas), len(self._cross), self._size)), 0
        while first < len(alphas):
            rest = alphas[first:]
            if not (self._axes and self._axes.serves(rest[0])):
                middle = max(np.sqrt(rest[0]) * np.sqrt(rest[-1]), 2 * rest[0] / _REACH_UP)
                self._axes = self._decomposed(middle or self._slight_alpha())
            served = rest[self._axes.serves(rest)] if rest[0] else rest
            minima[first : first + len(served), :, self._free] = self._axes.solved(served)
            self.n_unsolved += not self._axes.resolves(served[-1])
            first += len(served)
        minima[..., 0] += self._origin
        return minima

    def _decomposed(self, middle: float) -> _Axes:
        inverse = _inverse_factor(self._matrix + middle * self._ridge)
        scaled = inverse * self._root if self._root.ndim == 1 else inverse @ self._root.T
        ridges, rotation = np.linalg.eigh(scaled @ scaled.T)
        axes, ridges = rotation.T @ inverse, np.maximum(ridges, 0.0)
        of_rows, least = np.maximum(1 - middle * ridges, 0.0), NULL_SHARE * axes**2 @ self._matrix.diagonal()
        # A small alpha would magnify the rounding in the targets' pull along a null axis.
        pulls = self._cross @ axes.T
        pulls[(of_rows < least) & (abs(pulls) < NULL_SHARE * abs(self._cross) @ abs(axes.T))] = 0.0
        return _Axes(middle, axes, pulls, of_rows, ridges, least)

    def _slight_alpha(self) -> float:
        """An alpha for the decomposition that is to give alpha = 0, at which the matrix may be singular."""
        ridges = self._ridge.diagonal()
        ratios = self._matrix.diagonal()[ridges > 0] / ridges[ridges > 0]
        return float(np.min(ratios[ratios > 0], initial=1.0) / _REACH_UP)


def _inverse_factor(matrix: np.ndarray) -> np.ndarray:
    """L⁻¹ for the Cholesky factor L of a matrix, with as little added to its diagonal as lets it have one."""
    share = 0.0
    while True:
        try:
            factor = np.linalg.cholesky(matrix + np.diag(share * matrix.diagonal()))
        except np.linalg.LinAlgError:
            if share >= 1:
                raise
            share = max(10 * share, NULL_SHARE / 100)
        else:
            return np.asarray(lapack.dtrtri(factor.T)[0].T)
