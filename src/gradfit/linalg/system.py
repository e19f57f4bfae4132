"""The equations M·step = gradient that a preconditioner solves, and the one rule for their rank.

M is a Hessian plus a ridge. **The rule:** a direction v is null if moving along it changes the predictions no
more than the rounding of the data could, which is when vᵀMv ≤ Σⱼ (blurⱼ·vⱼ)². A column's *blur* is the
length of the error that rounding has left in it. A term that is constant but for rounding is left out
beforehand, so that its coefficient is exactly 0.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gradfit.kernels.columns import variation_and_blur
from gradfit.problem.moments import RESOLVED_VARIANCE
from gradfit.problem.penalty import Penalty

EPS = float(np.finfo(float).eps)
Products = Callable[[np.ndarray], np.ndarray]  # from vectors v, as rows, to the rows M·v
_FLOAT64 = np.zeros(0)  # stands for the precision of inputs that all came as doubles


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
        basis = penalty.basis
        has_constant = penalty.fit_intercept or basis.mixes_terms
        precision = _FLOAT64 if basis.precision is None else basis.precision
        # `varies` marks the terms that vary by more than their rounding, and the intercept if there is one.
        self._variances, self.blurs, self.varies = variation_and_blur(
            np.ascontiguousarray(moments), basis.expansion, precision, bool(has_constant)
        )
        # Which parameters a step changes: those, and any that a ridge curves, if they are `movable`.
        self.free = self.varies
        if penalty.l2 and not penalty.separable:
            self.free = np.ones(basis.size, bool)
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
        """How far rounding alone would move the predictions along each direction, which is a column."""
        return np.asarray(np.linalg.norm(directions * self.blurs[:, None], axis=0))

    @cached_property
    def spread(self) -> np.ndarray:
        """Each term's standard deviation.

        Of equally good steps, the one with the least ‖spread·step‖ wins."""
        squares = self.moments[1]
        # A term that the moments cannot tell from a constant leaves that constant to the intercept.
        spread = np.sqrt(np.where(self._variances > RESOLVED_VARIANCE * squares, self._variances, squares))
        spread[0] = 0.0
        return np.asarray(spread)
