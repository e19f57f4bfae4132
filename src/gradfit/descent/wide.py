"""The preconditioner for a table with fewer rows than terms, whose optimum lies in the span of the rows."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gradfit.descent.inverse import COLLINEAR, EPS, Factor
from gradfit.kernels.threads import parallel_map, split


class WideFactor(Factor):
    """Inverts M = R·Rᵀ + diag(ridge) in that span, through a matrix only as large as the rows are many.

    R is Aᵀ, with its columns times the square roots of weights that sum to 1. Let C be R without its
    constant, centred, and in units that make the ridge α·I (or, without one, the columns equally long).
    With K = CᵀC, the inverse is C·K⁻¹·(K + α·I)⁻¹·Cᵀ."""

    complete = False

    def __init__(
        self, root: np.ndarray, moments: np.ndarray, ridge: np.ndarray, intercept: bool, n_jobs: int | None
    ) -> None:
        """`moments` are the first row and the diagonal of R·Rᵀ."""
        self._means, self._constant = moments[0, 1:] * intercept, root[0] * intercept
        variances = moments[1, 1:] - self._means**2
        squares = ridge[1:] if ridge.any() else variances * (variances > 1e-14 * moments[1, 1:])
        self._per_unit = np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
        largest = float((np.sqrt(moments[1, 1:]) * self._per_unit).max()) or 1.0
        self._per_unit /= largest
        self._alpha, self._intercept = float(ridge.any()) / largest / largest, intercept
        self._terms = root[1:]
        self.null, self.error, self._factors = None, 1e-2, None

        spans = split(
            len(self._terms), root.size * root.shape[1] * 0.01, max(len(root) // (4 * root.shape[1]), 2)
        )
        kernel = self._centred(self._centred(np.sum(parallel_map(self._kernel_of, spans, n_jobs), axis=0)).T)
        # Centring takes one direction from K, and each row of weight 0 another. No gradient lies along them.
        typical, diagonal = kernel.trace() / len(kernel), np.diag_indices(len(kernel))
        kernel += np.outer(typical * self._constant, self._constant)
        kernel[diagonal] += typical * (root[0] == 0)
        first, failed = lapack.dpotrf(kernel)
        if not failed and (spread := lapack.dpocon(first, abs(kernel).sum(0).max())[0]) > 1e-9:
            kernel[diagonal] += self._alpha
            self._factors = first, lapack.dpotrf(kernel)[0] if self._alpha else first
            self.error = 4 * EPS / spread

    def _kernel_of(self, span: tuple[int, int]) -> np.ndarray:
        scaled = self._terms[slice(*span)] * self._per_unit[slice(*span), None]
        return np.asarray(scaled.T @ scaled)

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows - np.outer(rows @ self._constant, self._constant))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if self._factors is None:
            return super().solve(gradient)
        many = np.atleast_2d(gradient)
        mix = self._centred(
            (many[:, 1:] - self._means * many[:, :1]) * self._per_unit * self._per_unit @ self._terms
        ).T
        for factor in self._factors:
            mix = lapack.dpotrs(factor, mix)[0]
        step = self._centred(mix.T) @ self._terms.T * self._per_unit * self._per_unit
        return np.c_[many[:, 0] * self._intercept - step @ self._means, step].reshape(gradient.shape)  # type: ignore[no-any-return]

    @cached_property
    def whitening(self) -> np.ndarray:  # type: ignore[override]
        """By the singular values of C, which is slower than K and resolves twice the digits."""
        axes, singular, _ = np.linalg.svd(
            self._centred(self._terms * self._per_unit[:, None]), full_matrices=False
        )
        keep = singular > COLLINEAR * singular[0]
        axes = axes[:, keep] * self._per_unit[:, None] / np.sqrt(singular[keep] ** 2 + self._alpha)
        directions = np.vstack([-self._means @ axes, axes])
        return np.c_[directions, np.eye(len(directions), int(self._intercept))]  # type: ignore[no-any-return]
