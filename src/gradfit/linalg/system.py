"""The equations M·step = gradient that a preconditioner solves, and the one rule for their rank.

M is a Hessian plus a ridge. **The rule:** a direction v is null if moving along it changes the predictions no
more than the rounding of the data could, which is when vᵀMv ≤ Σⱼ (noiseⱼ·vⱼ)². A term that is constant but
for that noise is left out beforehand, so that its coefficient is exactly 0.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gradfit.problem.basis import Basis
from gradfit.problem.moments import RESOLVED_VARIANCE, mean_and_variance
from gradfit.problem.penalty import Penalty

EPS = float(np.finfo(float).eps)
Products = Callable[[np.ndarray], np.ndarray]  # from vectors v, as rows, to the rows M·v

# A rounding is up to half a unit in the last place, and a computed column has had a few of them.
_NOISE_IN_EPSILONS = 2.0
# Sums over many rows, and the factor's own arithmetic, blur any column by about a thousand epsilons.
_ARITHMETIC_NOISE = 2e-13
_MOMENT_ERROR = 8 * EPS  # of a variance that is a difference of two moments, relative to the larger


class System:
    """All that a form of the Hessian needs to know, besides its own numbers, to factor itself."""

    def __init__(
        self,
        penalty: Penalty,
        moments: np.ndarray,
        pivot_tolerance: float,
        hessian_products: Products | None = None,
        movable: np.ndarray | None = None,
        damping: np.ndarray | None = None,
        cholesky_inverse: Callable[[np.ndarray], np.ndarray | None] | None = None,
    ) -> None:
        self.penalty = penalty
        self.moments = moments  # the Hessian's first row and its diagonal
        # A direction is taken from the stored sums only if this share of its squared length is its own.
        self.pivot_tolerance = pivot_tolerance
        self.hessian_products = hessian_products  # with twice the digits of the stored sums
        self.damping = damping  # added to the diagonal, like a further ridge
        self.cholesky_inverse = cholesky_inverse  # see `Rows`

        # A centred polynomial without a raw intercept still has a constant term, tied to the others.
        has_constant = penalty.fit_intercept or penalty.basis.mixes_terms
        squares, weight = moments[1], float(moments[1, 0])
        # Each term's sum of squares, about its mean if a constant term can take that up.
        self._variances = squares
        if has_constant and weight:
            self._variances = weight * mean_and_variance(moments, weight)[1]
        lengths = np.sqrt(squares)
        data_noise = _data_noise(penalty.basis, lengths)

        self.noise = np.maximum(data_noise, _ARITHMETIC_NOISE * lengths)  # of the rank rule
        # Which terms vary by more than their noise. The intercept counts if one is fitted.
        self.varies = self._variances + _MOMENT_ERROR * squares > data_noise * data_noise
        self.varies[0] = has_constant and weight > 0
        # Which parameters a step changes: those, and any that a ridge curves, if they are `movable`.
        self.free = self.varies
        if penalty.l2 and not penalty.separable:
            self.free = np.ones(len(squares), bool)
        elif penalty.l2 or damping is not None:
            self.free = self.varies | (self.ridge > 0)
        if movable is not None:
            self.free = self.free & movable

    @cached_property
    def ridge(self) -> np.ndarray:
        """What is added to the Hessian's diagonal. A ridge that is not separable has to be added apart."""
        own = self.penalty.l2_weights if self.penalty.separable else np.zeros(self.moments.shape[1])
        return own if self.damping is None else own + self.damping

    def restricted_to(self, movable: np.ndarray) -> System:
        """The same equations, with fewer free parameters."""
        system = copy.copy(self)
        system.free = self.free & movable
        return system

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply vectors by M, with all the digits that the rows hold."""
        assert self.hessian_products
        products = self.hessian_products(vectors) + self.penalty.ridge_gradient(vectors)
        return np.asarray(products if self.damping is None else products + self.damping * vectors)

    def blur(self, directions: np.ndarray) -> np.ndarray:
        """How far noise alone would move the predictions along each direction, which is a column."""
        return np.asarray(np.linalg.norm(directions * self.noise[:, None], axis=0))

    @cached_property
    def spread(self) -> np.ndarray:
        """Each term's standard deviation.

        Of equally good steps, the one with the least ‖spread·step‖ wins."""
        squares = self.moments[1]
        # A term that the moments cannot tell from a constant leaves that constant to the intercept.
        spread = np.sqrt(np.where(self._variances > RESOLVED_VARIANCE * squares, self._variances, squares))
        spread[0] = 0.0
        return np.asarray(spread)


def _data_noise(basis: Basis, lengths: np.ndarray) -> np.ndarray:
    """The length of the error that rounding the raw data to its own type has left in each column.

    `lengths` are those of the columns, from the intercept's on."""
    n_inputs = basis.terms.n_inputs
    inputs = slice(1, 1 + n_inputs)
    raw_lengths = lengths[inputs] + lengths[0] * basis.offsets
    noise = np.zeros(len(lengths))
    noise[inputs] = _NOISE_IN_EPSILONS * (EPS if basis.precision is None else basis.precision) * raw_lengths
    if not basis.terms.linear:  # a product has the relative error of its noisiest factor
        relative = noise[inputs] / np.where(lengths[inputs] > 0, lengths[inputs], np.inf)
        noise[inputs.stop :] = (lengths[1:] * basis.terms.at(relative, np.maximum))[n_inputs:]
    return noise
