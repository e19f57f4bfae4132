"""The objective's curvature M, and the Newton step that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.descent.inverse import EPS, Diagonal, Factor, Products, Whiten, factorise
from gradfit.descent.quadratic import Quadratic
from gradfit.kernels.loss import GRADIENT
from gradfit.problem.loss import SQUARED
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import Rows

_CG_STEPS = 100


@dataclass(frozen=True, eq=False)
class Curvature:
    """M = Σ factor·AᵀWA over `parts`, plus `prior`'s share and the ridge.

    `summary` is M without the ridge: all of it if `full`, else its first row and diagonal. If it comes from a
    sample, or cannot be checked against its rows, there are no parts and no prior."""

    penalty: Penalty
    summary: np.ndarray
    full: bool
    parts: Sequence[tuple[float, Rows]] = ()
    prior: tuple[float, Quadratic] | None = None
    root: np.ndarray | None = None  # of a wide table: R·Rᵀ is M without the ridge

    @property
    def explicit(self) -> bool:
        """Whether `among` can give any part of the matrix."""
        return self.full or self.root is not None

    def among(self, chosen: np.ndarray) -> np.ndarray:
        """The rows and columns of M that belong to some parameters."""
        if self.root is None:
            return np.asarray(self.matrix[chosen[:, None], chosen])
        some = self.root[chosen]
        return np.asarray(some @ some.T + np.diag(self.penalty.l2_weights[chosen]))

    @cached_property
    def moments(self) -> np.ndarray:
        return np.array([self.summary[0], self.summary.diagonal()]) if self.full else self.summary

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.penalty.plus_ridge(self.summary)

    @cached_property
    def diagonal(self) -> Diagonal:
        return Diagonal.of(self.moments, self.penalty.l2_weights, self.penalty.fit_intercept)

    def scaled(self, factor: float, with_ridge: bool = True) -> "Curvature":
        penalty = replace(self.penalty, l2=self.penalty.l2 * factor) if with_ridge else self.penalty
        return Curvature(
            penalty, self.summary * factor, self.full, [(factor * f, rows) for f, rows in self.parts]
        )

    def times(self, vector: np.ndarray) -> np.ndarray:
        """M times one vector."""
        if not self.explicit:
            return self.through_rows(vector)
        used: Any = slice(None)
        if len(vector) > 512 and np.count_nonzero(vector) < len(vector) / 4:
            used = np.flatnonzero(vector)
        if self.root is None:
            return np.asarray(vector[used] @ self.matrix[used])
        return np.asarray(self.root @ (vector[used] @ self.root[used]) + self.penalty.ridge_gradient(vector))

    def through_rows(self, vectors: np.ndarray) -> np.ndarray:
        """M·v, computed as Aᵀ(A·v): twice the digits that the matrix holds."""
        many = np.array(vectors, order="C", ndmin=2)
        product = self.penalty.ridge_gradient(many)
        for factor, rows in self.parts:
            product = product + factor * rows.with_targets(slice(0)).evaluate(many, SQUARED)[:, GRADIENT:]
        if self.prior:
            product = product + self.prior[0] * self.prior[1].times(many)
        return np.asarray(product).reshape(vectors.shape)

    @property
    def _checkable(self) -> bool:
        """Whether `through_rows` knows more than the matrix."""
        return self.prior[1].root is not None if self.prior else bool(self.parts)

    def factor(self, face: np.ndarray | None = None, whiten: Whiten | None = None) -> Factor:
        """The inverse of the full matrix, for moves that change only the parameters in `face`."""
        penalty, products = self.penalty, self.through_rows if self._checkable else None
        if (
            face is not None
            and self.parts
            and not self.prior
            and face.sum() > self.parts[-1][1].size.weighted_rows
        ):
            products = None  # surely collinear, and only a stage on the way to fewer terms
        if face is None and penalty.fit_intercept:
            return factorise(self.matrix, products, self._units, whiten)
        if face is not None or not penalty.basis.mixes_terms:
            kept = np.arange(1, penalty.basis.size) if face is None else np.flatnonzero(face)
            return self._within(_Selection(kept, penalty.basis.size), self.among(kept), products)
        # No raw intercept is one linear condition on a centred polynomial. Solve it for its largest term.
        lengths = np.sqrt(self.matrix.diagonal())
        condition = penalty.basis.matrix[[0]].toarray()[0]
        pivot = int(np.argmax(abs(condition) / np.where(lengths > 0, lengths, EPS)))
        kept = np.delete(np.arange(len(lengths)), pivot)
        moves = _Selection(kept, len(lengths), pivot, -condition[kept] / condition[pivot])
        return self._within(moves, moves.gather(moves.gather(self.matrix).T), products)

    def root_for(self, inverse: Factor) -> np.ndarray:
        """R with M = RᵀR, from M's own factor and to the precision of the rows."""
        root = self.through_rows(inverse.whitening.T)
        # WᵀMW is I only to the factor's error, which would double each time that a root is made from a root.
        values, vectors = np.linalg.eigh((root @ inverse.whitening + inverse.whitening.T @ root.T) / 2)
        return np.asarray(vectors.T @ root / np.sqrt(np.maximum(values, 0.1))[:, None])

    def _within(self, moves: "_Selection", matrix: np.ndarray, products: Products | None) -> Factor:
        inner = factorise(
            matrix,
            None if products is None else lambda v: moves.gather(products(moves.spread(v))),
            lambda: tuple(each[moves.kept] for each in self._units()),
        )
        null = None if inner.null is None else moves.spread(inner.null.T).T
        return Factor(moves.spread(inner.whitening.T).T, null, inner.error)

    def _units(self) -> tuple[np.ndarray, ...]:
        """For each column, the noise that rounding the raw data left in it, and its standard deviation."""
        basis, (first, squares) = self.penalty.basis, self.moments
        rounding = np.zeros(basis.size)
        if basis.terms.linear:
            rounding[1:] = 2 * EPS * abs(basis.centre) / basis.scale * np.sqrt(squares[0])
        if self.prior:  # a root that came from a matrix is only this exact
            rounding = 2e-12 * np.sqrt(squares)
        variances = squares - first**2 / squares[0] * self.penalty.fit_intercept
        # A term that is constant but for rounding leaves the constant to the intercept.
        variances = np.where(variances > 1e-12 * squares, variances, squares)
        variances[0] = 0.0
        return rounding, np.sqrt(variances)

    def conjugate_solve(self, gradient: np.ndarray, face: np.ndarray | None = None) -> np.ndarray:
        """Roughly M⁻¹·gradient within `face`, where M is too large to form."""
        from scipy.sparse.linalg import LinearOperator, cg

        rough = (
            self.diagonal if face is None else replace(self.diagonal, inverse=self.diagonal.inverse * face)
        )
        scale, shape = np.sqrt(rough.inverse), (len(gradient),) * 2

        def spread(v: np.ndarray) -> np.ndarray:
            move = v * scale
            move[0] -= move @ rough.means
            return np.asarray(move)

        def gather(v: np.ndarray) -> np.ndarray:
            return np.asarray((v - rough.means * v[0]) * scale)

        system = LinearOperator(shape, lambda v: gather(self.times(spread(v))) + 1e-12 * v, dtype=float)
        return spread(cg(system, gather(gradient), rtol=1e-2, maxiter=_CG_STEPS)[0])


@dataclass(frozen=True)
class _Selection:
    """Moves of the parameters `kept`, which parameter `pivot` follows, if there is one."""

    kept: np.ndarray
    size: int
    pivot: int | None = None
    follows: Any = None

    def spread(self, moves: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(moves), self.size))
        whole[:, self.kept] = moves
        if self.pivot is not None:
            whole[:, self.pivot] = moves @ self.follows
        return whole

    def gather(self, slopes: np.ndarray) -> np.ndarray:
        part = slopes[:, self.kept]
        return part if self.pivot is None else part + np.outer(slopes[:, self.pivot], self.follows)
