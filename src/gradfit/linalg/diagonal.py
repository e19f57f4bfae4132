"""As much of a Hessian as can be had when the whole is too large: a few dense rows, and the diagonal."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.linalg.dense import dense_factor
from gradfit.linalg.preconditioner import NO_ROUNDING, Form, Negligible, NewtonStep, Preconditioner
from gradfit.linalg.structure import Kind, Structure
from gradfit.linalg.system import System
from gradfit.problem.moments import mean_and_variance

_LEAST_OWN_SHARE = 1e-14  # of a term's square: if the dense terms leave less, that is rounding


@dataclass(frozen=True, eq=False)
class DiagonalForm(Form):
    """The rows of AᵀWA that belong to the parameters `dense`, of which the intercept is the first, and its
    diagonal. For the other entries, the centred terms are taken as uncorrelated."""

    dense: np.ndarray
    border: np.ndarray  # (dense parameters, all parameters)
    diagonal: np.ndarray

    complete = False

    @classmethod
    def of_moments(cls, moments: np.ndarray) -> DiagonalForm:
        return cls(np.zeros(1, np.int64), moments[:1], moments[1])

    @property
    def structure(self) -> Structure:
        return Structure(Kind.DIAGONAL, self.dense)

    @cached_property
    def moments(self) -> np.ndarray:
        return np.array([self.border[0], self.diagonal])

    def times(self, vectors: np.ndarray) -> np.ndarray:
        sums = self.border[0]
        means, variances = mean_and_variance(self.moments, sums[0] or 1.0)
        return np.asarray((vectors @ means)[..., None] * sums + sums[0] * variances * vectors)

    def submatrix(self, parameters: np.ndarray) -> np.ndarray:
        """Only the dense parameters have one."""
        return np.asarray(self.border[np.searchsorted(self.dense, parameters)[:, None], parameters])

    def scaled(self, factor: float) -> DiagonalForm:
        return DiagonalForm(self.dense, self.border * factor, self.diagonal * factor)

    def plus(self, other: Form) -> DiagonalForm:
        assert isinstance(other, DiagonalForm)
        return DiagonalForm(self.dense, self.border + other.border, self.diagonal + other.diagonal)

    def factor(self, system: System) -> Preconditioner:
        return JacobiPreconditioner(self, system)


class JacobiPreconditioner(Preconditioner):
    """Eliminates the dense parameters exactly, and takes what that leaves of the others as uncorrelated."""

    inverts, uses_negligible = False, True

    def __init__(self, form: DiagonalForm, system: System) -> None:
        is_dense = np.zeros(len(form.diagonal), bool)
        is_dense[form.dense] = True
        whitening = dense_factor(form, system.restricted_to(is_dense)).whitening
        assert whitening is not None
        self._dense, self._whitening = form.dense, whitening[form.dense]
        self._others = system.free & ~is_dense
        self._overlaps = self._whitening.T @ form.border  # of each term with the dense terms' directions
        left = form.diagonal - np.einsum("ij,ij->j", self._overlaps, self._overlaps)
        self._ridge = system.ridge
        self.inverse_diagonal = self._inverse(
            np.where(left > _LEAST_OWN_SHARE * form.diagonal, left, 0) + self._ridge
        )
        self._per_square = self._inverse(form.diagonal + self._ridge)

    @cached_property
    def _per_ridge(self) -> np.ndarray | None:
        """The inverse of the other terms' ridge, if they all have one."""
        return self._inverse(self._ridge) if self._ridge[self._others].all() else None

    def _inverse(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(
            np.divide(1.0, values, out=np.zeros(len(values)), where=self._others & (values > 0))
        )

    def _split(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient along the dense terms' directions, and the gradient once they are at their best."""
        dense_part = gradient[..., self._dense] @ self._whitening
        return dense_part, gradient - np.einsum("...i,ij->...j", dense_part, self._overlaps)

    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        return self._step(*self._split(gradient))

    def _step(self, dense_part: np.ndarray, reduced: np.ndarray) -> np.ndarray:
        step = reduced * self.inverse_diagonal
        step[..., self._dense] = (
            dense_part - np.einsum("...j,ij->...i", step, self._overlaps)
        ) @ self._whitening.T
        return np.asarray(step)

    def newton_step(self, gradient: np.ndarray, negligible: Negligible = NO_ROUNDING) -> NewtonStep:
        """The other terms' curvature is unknown, but no less than their ridge. Without one, the only evidence
        is a gradient that has vanished."""
        dense_part, reduced = self._split(gradient)
        squares = reduced * reduced
        others = np.where(np.vecdot(squares, self._per_square) <= negligible.in_all, 0.0, np.inf)
        if self._per_ridge is not None:
            others = np.minimum(others, np.vecdot(squares, self._per_ridge))
        return NewtonStep(self._step(dense_part, reduced), (np.vecdot(dense_part, dense_part) + others) / 2)
