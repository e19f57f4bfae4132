"""A path of the squared loss by coordinate descent, for tables whose active terms are too many to factor."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gradfit.descent.accuracy import excess_scale
from gradfit.descent.path.base import Path, strengths
from gradfit.descent.path.wide import WeightedTable
from gradfit.kernels.coordinate import SparseTerms, sweep
from gradfit.problem.penalty import Penalty
from gradfit.rows.sparse import kernel_csr

_MOST_SWEEPS = 300  # at one alpha. Columns that need more are better left to Newton steps.
_CONSTANT = 1e-12  # a variance below this share of a term's mean square is rounding
_MEMORY = 5  # sweeps between extrapolations, as Bertrand and Massias (2021) advise
# The factor by which falls are taken to shrink: until one is seen to be slower, and if they do not seem to.
_FIRST_RATE, _SLOWEST_RATE = 0.5, 0.99
_FEW_ENTRIES = 0.3  # of the table's


class SweptTable(NamedTuple):
    """A copy of one set of rows, times the roots of their weights. All the targets' paths share it."""

    matrix: csr_array  # Aᵀ
    terms: SparseTerms  # the same, for the kernel
    targets: np.ndarray
    origin: np.ndarray
    root_weight: np.ndarray

    @classmethod
    def of(cls, table: WeightedTable, penalty: Penalty) -> "SweptTable":
        table = table.without_other_rows()
        matrix, root_weight = csr_array(table.terms), np.sqrt(table.weight)
        matrix.data *= root_weight[matrix.indices]
        squares, means = matrix.power(2).sum(axis=1), matrix @ root_weight * penalty.fit_intercept
        variances = squares - means * means
        variances[variances <= _CONSTANT * squares] = 0.0
        terms = SparseTerms(kernel_csr(matrix), means, variances, penalty.units)
        return cls(matrix, terms, table.targets * root_weight, table.origin, root_weight)


class SweptPath(Path):
    """One target. Each minimum starts on the line through the last two, and stops within `tol` of J."""

    def __init__(self, table: SweptTable, target: int, penalty: Penalty, tol: float) -> None:
        self._matrix, self._terms, self._root_weight = table.matrix, table.terms, table.root_weight
        self._targets, self._origin = table.targets[target], table.origin[target]
        self._penalty, self._tol = penalty, tol
        self._entry_shares = np.diff(table.matrix.indptr) / table.matrix.nnz
        self._x = np.zeros(penalty.basis.size)  # these two are as `sweep` takes them
        self._residuals = -self._targets
        self._x[0] = self._root_weight @ self._residuals * penalty.fit_intercept
        self._baseline = self._loss(self._x, self._residuals)
        self._passed: list[tuple[float, np.ndarray, np.ndarray]] = []  # the last two alphas and their states

    def _loss(self, x: np.ndarray, residuals: np.ndarray) -> float:
        return float(residuals @ residuals - x[0] ** 2) / 2

    def _objective(self, x: np.ndarray, residuals: np.ndarray, l1: float, l2: float) -> float:
        penalised = x * self._penalty.units
        return float(self._loss(x, residuals) + l1 * abs(penalised).sum() + l2 / 2 * penalised @ penalised)

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima = np.zeros((len(alphas), 1, len(self._x)))
        for done, (l1, l2) in enumerate(strengths(self._penalty, alphas)):
            self._predict(alphas[done], l1, l2)
            if not self._minimise(l1, l2):
                return minima[:done]
            self._passed = [*self._passed[-1:], (alphas[done], self._x.copy(), self._residuals.copy())]
            minima[done, 0] = self._x
            minima[done, 0, 0] = self._origin - self._x[0]
        return minima

    def _predict(self, alpha: float, l1: float, l2: float) -> None:
        """Move along the line through the last two minima, which a lasso's path follows between its kinks."""
        if len(self._passed) < 2 or not alpha < self._passed[1][0] < self._passed[0][0]:
            return
        (far_alpha, far_x, far_residuals), (near_alpha, x, residuals) = self._passed
        length = (near_alpha - alpha) / (far_alpha - near_alpha)
        self._try(x + length * (x - far_x), residuals + length * (residuals - far_residuals), l1, l2)

    def _try(self, x: np.ndarray, residuals: np.ndarray, l1: float, l2: float) -> None:
        """Move to a state if that lowers the objective. No coefficient may pass through 0 on the way."""
        crossed = 1 + np.flatnonzero(((x != 0) & (x * self._x <= 0))[1:])
        if len(crossed) and not self._penalty.smooth:
            residuals -= x[crossed] @ self._matrix[crossed]
            x[0] -= x[crossed] @ self._terms.means[crossed]
            x[crossed] = 0.0
        if self._objective(x, residuals, l1, l2) < self._objective(self._x, self._residuals, l1, l2):
            self._x, self._residuals = x, residuals

    def _minimise(self, l1: float, l2: float) -> bool:
        """Sweep until a sweep over every term gains next to nothing. Return whether that came about."""
        objective = self._objective(self._x, self._residuals, l1, l2)
        allowed = self._tol * float(excess_scale(objective, self._baseline))
        # Sweeps over the active terms alone let newcomers in late, so they must save much to be worth it.
        may_skip = (self._x != 0) @ self._entry_shares < _FEW_ENTRIES
        positive, active_only = bool(self._penalty.positive), False
        rate, last_fall, recent = _FIRST_RATE, np.inf, []
        for n_sweeps in range(_MOST_SWEEPS):
            fall = sweep(self._terms, self._x, self._residuals, l1, l2, positive, active_only)
            # The falls shrink by about `rate` in each sweep, so what is left is a geometric series.
            if fall:
                rate, last_fall = max(rate, min(fall / last_fall, _SLOWEST_RATE)), fall
            settled = fall * rate / (1 - rate) <= allowed
            if settled and not active_only:
                return True
            active_only = bool(may_skip and not settled)
            if n_sweeps:
                recent.append((self._x.copy(), self._residuals.copy()))
            if len(recent) > _MEMORY:
                xs, residuals = map(np.array, zip(*recent, strict=True))
                self._extrapolate(xs, residuals, l1, l2)
                recent, last_fall = [], np.inf
        return False

    def _extrapolate(self, xs: np.ndarray, residuals: np.ndarray, l1: float, l2: float) -> None:
        """Anderson's extrapolation: the mean of some iterates, under the weights that cancel their moves."""
        moves = np.diff(xs, axis=0) * np.sqrt(self._terms.variances)
        weights = np.linalg.lstsq(moves @ moves.T, np.ones(len(moves)))[0]
        if weights.sum() > 0:
            weights /= weights.sum()
            self._try(weights @ xs[1:], weights @ residuals[1:], l1, l2)
