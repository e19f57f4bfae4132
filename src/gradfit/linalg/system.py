"""The equations M·step = gradient that a preconditioner solves, and the one rule for their rank.

M is a Hessian plus a ridge. **The rule:** a direction v is null if moving along it changes the predictions no
more than the rounding of the data could, which is when vᵀMv ≤ Σⱼ (noiseⱼ·vⱼ)². A term that is constant but
for that noise is left out beforehand, so that its coefficient is exactly 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.problem.moments import mean_and_variance
from gradfit.problem.penalty import Penalty

EPS = float(np.finfo(float).eps)
Products = Callable[[np.ndarray], np.ndarray]  # from vectors v, as rows, to the rows M·v

# A rounding is up to half a unit in the last place, and a computed column has had a few of them.
_NOISE_IN_EPSILONS = 2.0
# Sums over many rows, and the factor's own arithmetic, blur any column by about a thousand epsilons.
_ARITHMETIC_NOISE = 2e-13
_MOMENT_ERROR = 8 * EPS  # of a variance that is a difference of two moments, relative to the larger
_RESOLVED_VARIANCE = 1e-12  # the same with room to spare, for a variance that must have digits of its own


@dataclass(frozen=True, eq=False)
class System:
    """All that a form of the Hessian needs to know, besides its own numbers, to factor itself."""

    penalty: Penalty
    moments: np.ndarray  # the Hessian's first row and its diagonal
    # A direction is taken from the stored sums only if this share of its squared length is its own.
    pivot_tolerance: float
    hessian_products: Products | None = None  # with twice the digits of the stored sums
    movable: np.ndarray | None = None  # the parameters that a step may change, if not all
    damping: np.ndarray | None = None  # added to the diagonal, like a further ridge
    cholesky_inverse: Callable[[np.ndarray], np.ndarray | None] | None = None  # see `Rows`

    @cached_property
    def ridge(self) -> np.ndarray:
        """What is added to the Hessian's diagonal. A ridge that is not separable has to be added apart."""
        own = self.penalty.l2_weights if self.penalty.separable else np.zeros(self.moments.shape[1])
        return own if self.damping is None else own + self.damping

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply vectors by M, with all the digits that the rows hold."""
        assert self.hessian_products
        products = self.hessian_products(vectors) + self.penalty.ridge_gradient(vectors)
        return np.asarray(products if self.damping is None else products + self.damping * vectors)

    @cached_property
    def _variances(self) -> np.ndarray:
        """Each term's sum of squares, about its mean if an intercept can take that up."""
        squares = self.moments[1]
        centred = self.penalty.fit_intercept or self.penalty.basis.mixes_terms
        weight = squares[0]
        return np.asarray(
            weight * mean_and_variance(self.moments, weight)[1] if centred and weight else squares
        )

    @cached_property
    def _data_noise(self) -> np.ndarray:
        """The length of the error that rounding the raw data to its own type has left in each column."""
        basis, squares = self.penalty.basis, self.moments[1]
        own = slice(1, 1 + basis.terms.n_inputs)
        lengths = np.sqrt(squares)
        raw_lengths = lengths[own] + lengths[0] * abs(basis.centre / basis.scale)
        noise = np.zeros(len(squares))
        noise[own] = _NOISE_IN_EPSILONS * (EPS if basis.precision is None else basis.precision) * raw_lengths
        if not basis.terms.linear:  # a product has the relative error of its noisiest factor
            relative = np.divide(
                noise[own], lengths[own], out=np.zeros(len(raw_lengths)), where=lengths[own] > 0
            )
            noise[own.stop :] = (lengths[1:] * basis.terms.at(relative, np.maximum))[basis.terms.n_inputs :]
        return noise

    @cached_property
    def noise(self) -> np.ndarray:
        """The noise of the rank rule, for each parameter."""
        return np.asarray(np.maximum(self._data_noise, _ARITHMETIC_NOISE * np.sqrt(self.moments[1])))

    def blur(self, directions: np.ndarray) -> np.ndarray:
        """How far noise alone would move the predictions along each direction, which is a column."""
        return np.asarray(np.linalg.norm(directions * self.noise[:, None], axis=0))

    @cached_property
    def varies(self) -> np.ndarray:
        """Which terms vary by more than their noise. The intercept counts if one is fitted."""
        varies = self._variances + _MOMENT_ERROR * self.moments[1] > self._data_noise**2
        # A centred polynomial without a raw intercept still has a constant term, tied to the others.
        varies[0] = (self.penalty.fit_intercept or self.penalty.basis.mixes_terms) and self.moments[1, 0] > 0
        return np.asarray(varies)

    @cached_property
    def free(self) -> np.ndarray:
        """Which parameters a step changes."""
        free = self.varies
        if self.penalty.l2 or self.damping is not None:  # then a constant term has a curvature all the same
            free = free | (self.ridge > 0) | (not self.penalty.separable and bool(self.penalty.l2))
        return free if self.movable is None else free & self.movable

    @cached_property
    def spread(self) -> np.ndarray:
        """Each term's standard deviation.

        Of equally good steps, the one with the least ‖spread·step‖ wins."""
        squares = self.moments[1]
        # A term that the moments cannot tell from a constant leaves that constant to the intercept.
        spread = np.sqrt(np.where(self._variances > _RESOLVED_VARIANCE * squares, self._variances, squares))
        spread[0] = 0.0
        return np.asarray(spread)
