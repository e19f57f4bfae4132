"""The Hessian as a whole matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.linalg.cholesky import Cholesky
from gradfit.linalg.factor import Subspace, factor_matrix, resolve, with_shortest_steps
from gradfit.linalg.preconditioner import Form, Preconditioner
from gradfit.linalg.structure import DENSE, Structure
from gradfit.linalg.system import EPS, System

_SKIPS_ZEROS_FROM = 512  # parameters, from which it pays to look for a vector's zeros before multiplying
_FEW_NON_ZEROS = 0.25  # as a share: copying their rows of the matrix takes about four times a product


def non_zeros(vectors: np.ndarray) -> np.ndarray | slice:
    """The entries of one long vector that are not 0, if they are few, as under an L1 penalty; or else all."""
    if (
        vectors.ndim == 1
        and len(vectors) > _SKIPS_ZEROS_FROM
        and np.count_nonzero(vectors) < _FEW_NON_ZEROS * len(vectors)
    ):
        return np.flatnonzero(vectors)
    return slice(None)


@dataclass(frozen=True, eq=False)
class DenseForm(Form):
    """Every entry of AᵀWA."""

    matrix: np.ndarray

    @property
    def structure(self) -> Structure:
        return DENSE

    @cached_property
    def moments(self) -> np.ndarray:
        return np.array([self.matrix[0], self.matrix.diagonal()])

    @property
    def total_weight(self) -> float:
        return float(self.matrix[0, 0])

    def times(self, vectors: np.ndarray) -> np.ndarray:
        used = non_zeros(vectors)
        return np.asarray(vectors[..., used] @ self.matrix[used])

    def submatrix(self, parameters: np.ndarray) -> np.ndarray:
        if len(parameters) == len(self.matrix):
            return self.matrix.copy()
        return np.asarray(self.matrix[parameters[:, None], parameters])

    def scaled(self, factor: float) -> DenseForm:
        return DenseForm(self.matrix * factor)

    def plus(self, other: Form) -> DenseForm:
        assert isinstance(other, DenseForm)
        return DenseForm(self.matrix + other.matrix)

    def factor(self, system: System) -> Preconditioner:
        return dense_factor(self, system)


def as_dense(form: Form) -> DenseForm:
    """A complete form as a whole matrix."""
    if isinstance(form, DenseForm):
        return form
    return DenseForm(form.submatrix(np.arange(form.moments.shape[1])))


def dense_factor(form: Form, system: System) -> Preconditioner:
    """Write out the free parameters' rows and columns of M, and invert them."""
    free, penalty = system.free.nonzero()[0], system.penalty
    matrix = form.submatrix(free)
    if penalty.l2 or system.damping is not None:
        matrix.flat[:: len(free) + 1] += system.ridge[free]
    if penalty.l2 and not penalty.separable:
        matrix += penalty.ridge_matrix()[free[:, None], free]
    if penalty.fit_intercept or not penalty.basis.mixes_terms:
        return factor_matrix(matrix, Subspace(free, penalty.basis.size), system)

    subspace = _NoRawIntercept(free, np.sqrt(matrix.diagonal()), system)
    moves = subspace.lift(np.eye(len(subspace.parameters)))[free]
    matrix = moves.T @ matrix @ moves
    cholesky = Cholesky(matrix, np.sqrt(matrix.diagonal()), system.pivot_tolerance)
    return with_shortest_steps(resolve(cholesky, subspace, system), system)


class _NoRawIntercept(Subspace):
    """The moves of a centred polynomial that keep its raw intercept at 0.

    That is one linear condition. It is solved for the parameter that weighs most in it."""

    def __init__(self, free: np.ndarray, lengths: np.ndarray, system: System) -> None:
        basis = system.penalty.basis
        condition = basis.matrix[[0]].toarray()[0]
        place = int(np.argmax(abs(condition[free]) / np.maximum(lengths, EPS)))
        super().__init__(np.delete(free, place), basis.size)
        self._follower = free[place]
        self._follows = -condition[self.parameters] / condition[self._follower]

    def lift(self, moves: np.ndarray) -> np.ndarray:
        lifted = super().lift(moves)
        lifted[self._follower] = self._follows @ moves
        return lifted
