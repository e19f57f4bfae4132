"""The Hessian of categories, or of other sparse columns, beside some dense ones.

There are three kinds of parameter:

- The *eliminated* ones are the largest category. No row has two of its levels, so its block is diagonal.
- The *remaining* sparse ones are solved for next, by `gradfit.linalg.schur`.
- The *dense* ones come last: the intercept and the numbers. What the sparse columns leave of them has a small
  Gram matrix (Frisch, Waugh and Lovell), which is resolved just as well as that of a dense table.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gradfit.linalg.cholesky import Cholesky
from gradfit.linalg.factor import Subspace, WhiteningFactor, resolve
from gradfit.linalg.preconditioner import (
    LEFTOVER_ALLOWANCE,
    NO_ROUNDING,
    Form,
    Negligible,
    NewtonStep,
    Preconditioner,
    WeakBasis,
)
from gradfit.linalg.schur import SchurSolver
from gradfit.linalg.structure import Kind, Structure
from gradfit.linalg.system import System
from gradfit.rows.block import Block
from gradfit.rows.host import as_sparse

# Iterations stop at a residual of 1e-13 of the right-hand side. Sums over many rows hold little more.
_SOLVED = 1e-13**2
# An iterative solve gives no bound on its error. With this one, a step is given no credit until a pass has
# measured the gradient after it.
_UNKNOWN_ERROR = 0.1
_SAME_PRODUCT = 100 * _SOLVED  # a finished solve, with a factor of ten for the rounding of its check


class _Blocks(NamedTuple):
    """The pairs, parted by kind. "Others" are all the parameters that are not eliminated, in their order."""

    others: np.ndarray
    coupling: sparse.csr_array  # (eliminated, others)
    among_others: sparse.csr_array  # symmetric, with an empty diagonal


class _Elimination(NamedTuple):
    """What a factor without a ridge found by iterating, which a later one need not repeat."""

    free: np.ndarray
    solved_border: np.ndarray
    independent: bool  # see `SchurSolver`


@dataclass(frozen=True, eq=False)
class BorderedForm(Form):
    """Every entry of AᵀWA, in three parts."""

    dense: np.ndarray  # the dense parameters, in order, with the intercept first
    border: np.ndarray  # their rows
    diagonal: np.ndarray
    pairs: sparse.csr_array  # see `SparseBlock.pairs`
    eliminated: range
    n_jobs: int | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """What has been worked out from the entries stays behind."""
        return BorderedForm, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def last_elimination(self) -> deque[_Elimination]:
        """What the last factor found, if anything. It is kept since a summary inverts this form again."""
        return deque(maxlen=1)

    @property
    def structure(self) -> Structure:
        return Structure(Kind.BORDERED, self.dense, self.eliminated)

    @cached_property
    def moments(self) -> np.ndarray:
        return np.array([self.border[0], self.diagonal])

    def times(self, vectors: np.ndarray) -> np.ndarray:
        products = vectors[..., self.dense] @ self.border + self.diagonal * vectors
        if self.pairs.nnz:
            products += (self.pairs @ vectors.T + self.pairs.T @ vectors.T).T
        products[..., self.dense] = vectors @ self.border.T
        return np.asarray(products)

    def without_unlisted_null(self, vectors: np.ndarray) -> np.ndarray:
        """Raising some levels of one category, and lowering those of another that have the same rows, changes
        nothing. Multiplying by the sparse block wipes out such a move, and solving brings back the rest."""
        if not self.pairs.nnz:
            return vectors
        form = self if self.blocks else replace(self, eliminated=range(1, 1))
        rows = np.array(vectors, ndmin=2)
        of_sparse = rows.copy()
        of_sparse[:, self.dense] = 0.0
        products = self.times(of_sparse)
        solver = _SparseSolver(form, self.diagonal, self.diagonal > 0)
        shorter = solver.solve(products)
        changes = (self.times(shorter) - products) ** 2 @ solver.per_square
        is_same = changes <= _SAME_PRODUCT * (of_sparse**2 @ self.diagonal)  # unless the solve fell short
        shorter[:, self.dense] = rows[:, self.dense]
        return np.where(is_same[:, None], shorter, rows).reshape(vectors.shape)

    def submatrix(self, parameters: np.ndarray) -> np.ndarray:
        matrix = self.pairs[parameters][:, parameters].toarray()
        matrix = matrix + matrix.T + np.diag(self.diagonal[parameters])
        _, places, rows = np.intersect1d(parameters, self.dense, return_indices=True)
        matrix[places] = self.border[rows[:, None], parameters]
        matrix[:, places] = matrix[places].T
        return np.asarray(matrix)

    def scaled(self, factor: float) -> BorderedForm:
        return replace(
            self, border=self.border * factor, diagonal=self.diagonal * factor, pairs=self.pairs * factor
        )

    def plus(self, other: Form) -> BorderedForm:
        assert isinstance(other, BorderedForm)
        border, diagonal = self.border + other.border, self.diagonal + other.diagonal
        return replace(self, border=border, diagonal=diagonal, pairs=self.pairs + other.pairs)

    def factor(self, system: System) -> Preconditioner:
        if self.eliminated and self.blocks is None:
            return replace(self, eliminated=range(1, 1)).factor(system)
        return EliminationFactor(self, system)

    @cached_property
    def blocks(self) -> _Blocks | None:
        """None if later rows have had two of the eliminated columns, whose block is then not diagonal."""
        pairs, start, stop = self.pairs, self.eliminated.start, self.eliminated.stop
        others = np.delete(np.arange(len(self.diagonal), dtype=np.int32), slice(start, stop))
        places = np.full(len(self.diagonal), -1, np.int32)
        places[others] = np.arange(len(others))
        columns = places.take(pairs.indices)
        if columns.min(initial=0) < 0:
            return None
        first, last = pairs.indptr[start], pairs.indptr[stop]
        starts = pairs.indptr[start : stop + 1] - first
        coupling = sparse.csr_array(
            (pairs.data[first:last], columns[first:last], starts), (stop - start, len(others))
        )
        starts = np.concatenate([pairs.indptr[:start], pairs.indptr[stop:] - (last - first)])
        entries = np.delete(pairs.data, slice(first, last)), np.delete(columns, slice(first, last)), starts
        upper = sparse.csr_array(entries, (len(others), len(others)))
        return _Blocks(others, coupling, sparse.csr_array(upper + upper.T))


class _SparseSolver:
    """The inverse of the block of M that all the sparse parameters share. The dense ones stay at 0."""

    def __init__(self, form: BorderedForm, diagonal: np.ndarray, free: np.ndarray) -> None:
        """`diagonal` is the form's own, plus any ridge."""
        free = free.copy()
        free[form.dense] = False
        self.per_square = np.divide(1.0, diagonal, out=np.zeros(len(diagonal)), where=free)
        self._levels = slice(form.eliminated.start, form.eliminated.stop)
        self._n_levels = int(free[self._levels].sum())
        self.schur: SchurSolver | None = None
        if form.pairs.nnz:
            assert form.blocks
            self._others, self._coupling, among_others = form.blocks
            others, inverse_levels = self._others, self.per_square[self._levels]
            self.schur = SchurSolver(
                self._coupling, inverse_levels, among_others, diagonal[others], free[others], form.n_jobs
            )

    def solve(
        self, gradients: np.ndarray, negligible: float | np.ndarray = 0.0, probe: bool = False
    ) -> np.ndarray:
        # The Schur complement's kernels read by row. Without them, keeping the layout spares a transposition.
        steps = np.multiply(gradients, self.per_square, order="C" if self.schur else "K")
        if self.schur:
            first_level, others = self._levels.start, self._others
            limits = np.maximum(_SOLVED * np.vecdot(steps, gradients), negligible)
            reduced = gradients[:, others] - self.schur.coupling_transposed(steps, first_level)
            if probe:
                solved = self.schur.solve_and_probe(reduced, limits, _SOLVED)
            else:
                solved = self.schur.solve(reduced, limits)
            steps[:, others] = solved
            if solved.any():
                self.schur.follow_with_levels(solved, steps, first_level)
        return np.asarray(steps)

    @property
    def rank(self) -> int:
        return self._n_levels + self.schur.rank if self.schur else int(np.count_nonzero(self.per_square))

    def leverages(self, design: sparse.csr_array) -> np.ndarray:
        """Return aᵀ·(this inverse)·a for each row a."""
        if not self.schur:
            return np.asarray(design.multiply(design) @ self.per_square)
        levels = design[:, self._levels]
        solved = sparse.csr_array(levels.multiply(self.per_square[self._levels]))
        reduced = sparse.csr_array(design[:, self._others] - solved @ self._coupling)
        return np.asarray(levels.multiply(solved).sum(axis=1) + self.schur.quadratic_forms(reduced, _SOLVED))


class _DenseMoves(Subspace):
    """Moves of the dense parameters, which the sparse ones follow so as to change predictions least."""

    def __init__(
        self, parameters: np.ndarray, solved_border: np.ndarray, sparse_solver: _SparseSolver
    ) -> None:
        """`solved_border` is the sparse solver's answer for the dense parameters' rows of M."""
        super().__init__(parameters, solved_border.shape[1])
        self._sparse_solver = sparse_solver
        self.moves = -solved_border  # one for each dense parameter, as rows
        self.moves[np.arange(len(parameters)), parameters] = 1.0

    def lift(self, moves: np.ndarray) -> np.ndarray:
        return np.asarray((moves.T @ self.moves).T)

    def correction(self, products: np.ndarray) -> np.ndarray:
        return self._sparse_solver.solve(products).T


class EliminationFactor(Preconditioner):
    """M⁺ as the inverse of the sparse block, plus Z·Zᵀ for what that leaves of the dense parameters."""

    shortest_steps, uses_negligible = False, True

    def __init__(self, form: BorderedForm, system: System) -> None:
        self._form, self._ridge = form, system.ridge
        self._sparse = _SparseSolver(form, form.diagonal + system.ridge, system.free)
        # The dense part waits for the first gradients, so that one run of iterations can serve both.
        self._dense_part: System | WhiteningFactor = system
        self._recalled: _Elimination | None = None

    def recall(self) -> None:
        """Before the first solve, take over what the form's last factor found for the same equations.

        Intervals must not call this, since their last bits would then change once a model is saved."""
        system = self._dense_part
        if isinstance(system, System) and not system.ridge.any():
            for elimination in self._form.last_elimination:
                if np.array_equal(elimination.free, system.free):
                    self._recalled = elimination

    def _factor_dense_part(self, system: System, gradients: np.ndarray, negligible: float) -> np.ndarray:
        """Make the dense parameters' factor, and return the sparse solver's answer for some gradients."""
        form, is_free = self._form, system.free[self._form.dense]
        dense, border = form.dense[is_free], form.border if is_free.all() else form.border[is_free]
        schur_solver, is_plain = self._sparse.schur, not system.ridge.any()
        if schur_solver and self._recalled:
            _, solved_border, schur_solver.independent = self._recalled
            solved = self._sparse.solve(gradients, negligible)
        elif schur_solver:
            limits = np.concatenate([np.zeros(len(dense)), np.full(len(gradients), negligible)])
            both = self._sparse.solve(np.vstack([border, gradients]), limits, probe=is_plain)
            solved_border, solved = both[: len(dense)], both[len(dense) :]
            if is_plain and system.free.sum() >= system.varies.sum():
                form.last_elimination.append(
                    _Elimination(system.free, solved_border, schur_solver.independent)
                )
        else:
            solved_border, solved = self._sparse.solve(border), self._sparse.solve(gradients)
        subspace = _DenseMoves(dense, solved_border, self._sparse)
        schur = subspace.moves @ border.T + np.diag(system.ridge[dense])
        # What sets the rounding is the size of all that cancels in a move, which poor connections magnify.
        lengths = np.sqrt(np.square(subspace.moves) @ (form.diagonal + system.ridge))
        cholesky = Cholesky((schur + schur.T) / 2, lengths, system.pivot_tolerance)
        self._dense_part = resolve(cholesky, subspace, system)
        return solved

    @property
    def dense_factor(self) -> WhiteningFactor:
        """The inverse of what the sparse parameters leave of the dense ones. Its directions move both."""
        if isinstance(self._dense_part, System):
            self._factor_dense_part(self._dense_part, np.zeros((0, len(self._ridge))), 0.0)
        assert isinstance(self._dense_part, WhiteningFactor)
        return self._dense_part

    @property
    def error(self) -> float:  # type: ignore[override]
        return _UNKNOWN_ERROR if self._sparse.schur else self.dense_factor.error

    @property
    def weak(self) -> WeakBasis | None:  # type: ignore[override]
        return self.dense_factor.weak

    @property
    def known_null(self) -> np.ndarray | None:
        return self.dense_factor.null

    @property
    def independent(self) -> bool:
        """Whether the first solve has shown that no sparse parameter depends on the others."""
        return not self._sparse.schur or self._sparse.schur.independent

    @property
    def collinear(self) -> bool:  # type: ignore[override]
        return self.dense_factor.collinear or bool(self._sparse.schur and self._sparse.schur.collinear)

    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        gradients = np.atleast_2d(gradient)
        if isinstance(self._dense_part, System):
            sparse_steps = self._factor_dense_part(self._dense_part, gradients, negligible)
        else:
            sparse_steps = self._sparse.solve(gradients, negligible)
        return np.asarray(sparse_steps.reshape(gradient.shape) + self.dense_factor.solve(gradient))

    def newton_step(self, gradient: np.ndarray, negligible: Negligible = NO_ROUNDING) -> NewtonStep:
        """Iterations may fall short, and dependent columns are left out. So the bound stands only if the step
        really brings the sparse parameters' gradient down to rounding."""
        step, gap = super().newton_step(gradient, negligible)
        if not self._sparse.schur:
            return NewtonStep(step, gap)
        leftover = gradient - self._form.times(step) - self._ridge * step
        solved = leftover**2 @ self._sparse.per_square <= LEFTOVER_ALLOWANCE * negligible.of_sums
        return NewtonStep(step, np.where(solved, gap, np.inf))

    @property
    def rank(self) -> int:
        return self._sparse.rank + self.dense_factor.rank

    def leverages(self, block: Block) -> np.ndarray:
        terms = as_sparse(block).term_matrix()
        design = sparse.hstack([sparse.csr_array((block.n_rows, 1)), terms], format="csr")
        return np.asarray(self._sparse.leverages(design) + block.squared_lengths(self.dense_factor.whitening))
