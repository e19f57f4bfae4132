"""A path of the squared loss by coordinate descent, for tables whose active terms are too many to factor."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gradfit.descent.accuracy import BASELINE_SHARE
from gradfit.descent.path.base import Path, strengths
from gradfit.descent.path.wide import WeightedTable
from gradfit.kernels.coordinate import Shrinkage, SparseTerms, minimise, room_for_points
from gradfit.problem.moments import RESOLVED_VARIANCE
from gradfit.problem.penalty import Penalty
from gradfit.rows.sparse import kernel_csr


class SweptTable(NamedTuple):
    """A copy of one set of rows, times the roots of their weights. All the targets' paths share it."""

    terms: SparseTerms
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
        variances[variances <= RESOLVED_VARIANCE * squares] = 0.0
        terms = SparseTerms(kernel_csr(matrix), means, variances, penalty.units)
        return cls(terms, table.targets * root_weight, table.origin, root_weight)


class SweptPath(Path):
    """One target. Each minimum starts on the line through the last two, and stops within `tol` of J."""

    def __init__(
        self, table: SweptTable, target: int, penalty: Penalty, tol: float, most_sweeps: int
    ) -> None:
        """The path ends at the first alpha that takes more than `most_sweeps`."""
        self._terms, self._origin, self._penalty = table.terms, table.origin[target], penalty
        residuals = -table.targets[target]
        self._point = np.append(np.zeros(penalty.basis.size), residuals)  # see `kernels/coordinate.py`
        self._point[0] = table.root_weight @ residuals * penalty.fit_intercept
        baseline = float(residuals @ residuals - self._point[0] ** 2) / 2
        self._limits = tol, BASELINE_SHARE * baseline, most_sweeps
        self._room = room_for_points(len(self._point))
        self._passed: list[tuple[float, np.ndarray]] = []  # the last two alphas, with their points

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        size = self._penalty.basis.size
        minima = np.zeros((len(alphas), 1, size))
        for done, (l1, l2) in enumerate(strengths(self._penalty, alphas).tolist()):
            shrinkage, guess = Shrinkage(l1, l2, bool(self._penalty.positive)), self._guess(alphas[done])
            if not minimise(self._terms, shrinkage, self._point, guess, self._room, *self._limits):
                return minima[:done]
            self._passed = [*self._passed[-1:], (alphas[done], self._point.copy())]
            minima[done, 0] = self._point[:size]
            minima[done, 0, 0] = self._origin - self._point[0]
        return minima

    def _guess(self, alpha: float) -> np.ndarray:
        """A point on the line through the last two minima, which a lasso's path follows between its kinks."""
        if len(self._passed) < 2 or not alpha < self._passed[1][0] < self._passed[0][0]:
            return self._point.copy()
        (far_alpha, far), (near_alpha, near) = self._passed
        return np.asarray(near + (near_alpha - alpha) / (far_alpha - near_alpha) * (near - far))
