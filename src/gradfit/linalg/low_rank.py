"""The Hessian of a table with fewer rows than terms, as the weighted rows themselves."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads `linalg` when it is first used, and so not to predict

from gradfit.linalg.cholesky import Cholesky
from gradfit.linalg.dense import dense_factor, non_zeros
from gradfit.linalg.preconditioner import Form, Preconditioner
from gradfit.linalg.structure import LOW_RANK, Structure, is_wide
from gradfit.linalg.system import EPS, System
from gradfit.problem.basis import plain_basis
from gradfit.rows.block import NO_ORIGIN
from gradfit.rows.host import make_block

# The kernel squares the rows' condition. Past this, the singular values are used, which do not.
_LEAST_KERNEL_EIGENVALUE = 1e-9
_WIDEST_LENGTHS = 1e11  # as a ratio between columns, at which the shorter keep five digits
_UNDAMPED = 1e4  # a term whose square is this many times its ridge would cost that factor in precision
_SINGULAR_VALUE_ERROR = 1e-2  # one that is just above the blur has a few digits only


@dataclass(frozen=True, eq=False)
class LowRankForm(Form):
    """AᵀWA as `weight`·RᵀR, where the root R is √W·A."""

    root: np.ndarray
    weight: float = 1.0
    n_jobs: int | None = None
    known_moments: np.ndarray | None = None  # which spare reading the root again

    keeps_digits = True

    @property
    def structure(self) -> Structure:
        return LOW_RANK

    @cached_property
    def moments(self) -> np.ndarray:
        if self.known_moments is not None:
            return self.known_moments
        sums, squares = self.root[:, 0] @ self.root, np.einsum("ij,ij->j", self.root, self.root)
        return np.array([self.weight * sums, self.weight * squares])

    def times(self, vectors: np.ndarray) -> np.ndarray:
        used = non_zeros(vectors)
        return np.asarray((vectors[..., used] @ self.root[:, used].T * self.weight) @ self.root)

    def submatrix(self, parameters: np.ndarray) -> np.ndarray:
        columns = self.root[:, parameters]
        return np.asarray(columns.T @ columns * self.weight)

    def scaled(self, factor: float) -> LowRankForm:
        return LowRankForm(self.root, self.weight * factor, self.n_jobs, self.moments * factor)

    def plus(self, other: Form) -> LowRankForm:
        assert isinstance(other, LowRankForm)
        root = np.vstack([self.root, other.root * np.sqrt(other.weight / self.weight)])
        return LowRankForm(root, self.weight, self.n_jobs)

    def factor(self, system: System) -> Preconditioner:
        # An L1 penalty pulls along null directions too. Only the dense factor lists those.
        needs_null = system.penalty.l1 and not system.ridge.any()
        if needs_null or not (system.penalty.separable and is_wide(len(self.root), int(system.free.sum()))):
            return dense_factor(self, system)
        if system.damping is not None:
            undamped = system.free & (self.moments[1] > _UNDAMPED * system.ridge)
            if not is_wide(len(self.root), int(undamped.sum())):
                return PartlyDampedFactor(self, system, undamped)
        return KernelFactor(self, system)


class PartlyDampedFactor(Preconditioner):
    """The inverse of M where a few parameters have next to no ridge, as late in an interior-point method.

    Woodbury's identity divides by the ridge, so it is used only to eliminate the others. With C their columns
    of the root over the square roots of their ridges, it takes the kernel K = I + C·Cᵀ."""

    def __init__(self, form: LowRankForm, system: System, undamped: np.ndarray) -> None:
        self._undamped, self._damped = np.flatnonzero(undamped), np.flatnonzero(system.free & ~undamped)
        self._per_root = 1 / np.sqrt(system.ridge[self._damped])
        self._damped_columns = form.root[:, self._damped] * (np.sqrt(form.weight) * self._per_root)
        self._undamped_columns = form.root[:, self._undamped] * np.sqrt(form.weight)
        self._kernel = _cholesky(self._damped_columns @ self._damped_columns.T + np.eye(len(form.root)))
        schur = self._kernel.solve(self._undamped_columns.T) @ self._undamped_columns
        self._schur = _cholesky((schur + schur.T) / 2 + np.diag(system.ridge[self._undamped]))

    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        scaled = gradient[..., self._damped] * self._per_root
        by_row, step = scaled @ self._damped_columns.T, np.zeros(gradient.shape)
        reduced = gradient[..., self._undamped] - self._kernel.solve(by_row) @ self._undamped_columns
        step[..., self._undamped] = undamped_step = self._schur.solve(reduced)
        by_row = self._kernel.solve(by_row + undamped_step @ self._undamped_columns.T)
        step[..., self._damped] = (scaled - by_row @ self._damped_columns) * self._per_root
        return step


def _cholesky(matrix: np.ndarray) -> Cholesky:
    return Cholesky(matrix, np.sqrt(matrix.diagonal()), len(matrix) * EPS)


def _within_reach(per_unit: np.ndarray, spread: np.ndarray, n_rows: int) -> np.ndarray:
    """Shorten the columns whose rounding would drown the rest, as a time in nanoseconds does.

    That gives them more ridge, but still far too little to move the optimum."""
    lengths = spread * per_unit
    if not lengths.max() > _WIDEST_LENGTHS:
        return per_unit
    among_the_longest = np.sort(lengths)[-n_rows:][0]  # those beyond as many as the rows add no direction
    longest = _WIDEST_LENGTHS * max(among_the_longest, 1.0)
    return np.asarray(per_unit * (longest / np.maximum(lengths, longest)))


class KernelFactor(Preconditioner):
    """The inverse of M through the kernel K = C·Cᵀ, which is only as large as the rows are many.

    C is the root without its constant column, centred, and in units that make the ridge α·I; without a ridge,
    in units that make the columns equally long. The terms' part of M is then CᵀC + α·I."""

    def __init__(self, form: LowRankForm, system: System) -> None:
        self._terms, self._blurs = form.root[:, 1:], system.blurs[1:]
        sums, squares = form.moments
        # The intercept is eliminated by centring.
        self._per_weight = 1 / squares[0] if system.free[0] else 0.0
        self._means = sums[1:] * self._per_weight
        self._constant = form.root[:, 0] * np.sqrt(form.weight * self._per_weight)

        has_ridge, spread = bool(system.ridge.any()), system.spread[1:]
        units = np.sqrt(system.ridge[1:]) if has_ridge else spread
        per_unit = np.divide(1, units, out=np.zeros(len(units)), where=system.free[1:] & (units > 0))
        per_unit = _within_reach(per_unit, spread, len(self._terms)) if has_ridge else per_unit
        longest = float((spread * per_unit).max()) or 1.0  # dividing by it keeps the kernel from overflowing
        self._per_unit = per_unit / longest
        self._alpha = 1 / longest / longest if has_ridge else 0.0
        self._column_factors = self._per_unit * np.sqrt(form.weight)  # from the root to C
        self.collinear = not has_ridge
        self._kernel_factor = self._factor_kernel(form)

    def _factor_kernel(self, form: LowRankForm) -> np.ndarray | None:
        """The Cholesky factor of K + α·I, if it has digits enough."""
        n_rows = len(self._terms)
        # K is the Gram matrix of the transposed table, whose rows are the terms, weighted by their factors.
        transposed = make_block(
            self._terms.T, None, self._column_factors**2, plain_basis(n_rows), form.n_jobs
        )
        kernel = self._centred(self._centred(transposed.gram(NO_ORIGIN)[1:, 1:]).T)
        # Centring takes one direction from K. No gradient lies along it, so it can have any curvature.
        kernel += np.outer(kernel.trace() / n_rows * self._constant, self._constant)
        norm = float(abs(kernel).sum(0).max())
        kernel.flat[:: n_rows + 1] += self._alpha
        upper, failed = scipy.linalg.lapack.dpotrf(kernel)
        if failed:
            least = 0.0
        elif self._alpha:
            # Woodbury's identity divides a difference by α, and loses digits as α falls below K.
            least = self._alpha / (norm + self._alpha)
        else:
            least = scipy.linalg.lapack.dpocon(upper, norm)[0]
        if not least > _LEAST_KERNEL_EIGENVALUE:
            self.error = _SINGULAR_VALUE_ERROR
            return None
        self.error = 4 * EPS / least
        return np.asarray(upper)

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        """Project the constant out of vectors that have an entry for each row of the table."""
        return np.asarray(vectors - np.outer(vectors @ self._constant, self._constant))

    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        gradients = np.atleast_2d(gradient)
        scaled = (gradients[:, 1:] - self._means * gradients[:, :1]) * self._per_unit
        solve = self._solve_by_singular_values if self._kernel_factor is None else self._solve_by_kernel
        steps = solve(scaled) * self._per_unit
        intercepts = gradients[:, 0] * self._per_weight - steps @ self._means
        return np.column_stack([intercepts, steps]).reshape(gradient.shape)

    def _solve_by_kernel(self, gradients: np.ndarray) -> np.ndarray:
        """Without a ridge the inverse is Cᵀ·K⁻²·C. With one it is (I − Cᵀ·(K + α·I)⁻¹·C) / α (Woodbury)."""
        by_row = self._centred(gradients * self._column_factors @ self._terms.T).T
        by_row = scipy.linalg.lapack.dpotrs(self._kernel_factor, by_row)[0]
        if self._alpha:
            return np.asarray((gradients - self._by_term(by_row)) / self._alpha)
        return self._by_term(scipy.linalg.lapack.dpotrs(self._kernel_factor, by_row)[0])

    def _by_term(self, by_row: np.ndarray) -> np.ndarray:
        """Multiply some columns by Cᵀ, and return them as rows."""
        return np.asarray(self._centred(by_row.T) @ self._terms * self._column_factors)

    def _solve_by_singular_values(self, gradients: np.ndarray) -> np.ndarray:
        axes, curvatures = self._axes
        along = gradients @ axes
        steps = along / curvatures @ axes.T
        # Outside the rows' span there is only the ridge. If every row can be fitted at next to no cost, all
        # that lies there is rounding, which dividing by the ridge would blow up.
        fits_every_row = len(curvatures) >= len(self._terms) - bool(self._per_weight)
        if self._alpha and not (fits_every_row and self._alpha < EPS * curvatures.min(initial=np.inf)):
            outside = gradients - along @ axes.T
            outside -= outside @ axes @ axes.T  # twice is enough (Kahan)
            steps += outside / self._alpha
        return np.asarray(steps)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The right singular vectors of C that are not null, as columns, and the curvature along each."""
        transposed = self._centred(self._terms.T * self._column_factors[:, None])
        axes, singular_values, _ = np.linalg.svd(transposed, full_matrices=False)
        real = singular_values > 4 * EPS * singular_values[0]
        if not self._alpha:  # the rank rule. Under a ridge no direction is null.
            real &= singular_values > np.linalg.norm(axes * (self._blurs * self._per_unit)[:, None], axis=0)
        return axes[:, real], singular_values[real] ** 2 + self._alpha

    @cached_property
    def whitening(self) -> np.ndarray:
        """Of the span of the rows, in which the optimum lies."""
        axes, curvatures = self._axes
        moves = axes * self._per_unit[:, None] / np.sqrt(curvatures)
        whitening = np.vstack([-self._means @ moves, moves])
        if not self._per_weight:
            return whitening
        return np.hstack([whitening, np.eye(len(whitening), 1) * np.sqrt(self._per_weight)])
