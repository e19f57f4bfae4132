"""Paths of the squared loss on a table of few rows, whose Gram matrix would be far larger than itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.descent.path.base import WEAK_SHARE, Path, entry_weights, strengths
from gradfit.kernels.active_set import KKT_TOLERANCE, follow_path
from gradfit.kernels.screening import POINTS, term_products
from gradfit.linalg.system import EPS
from gradfit.problem.penalty import Penalty

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_STRETCH = POINTS  # alphas that are checked together, in one reading of the table
_FEWEST_CANDIDATES = 200  # beside the active terms. Their matrix costs less than one more check would.
# A ridge needs a new factor at each alpha. Past this many active terms for each row, and this many in all,
# that takes longer than a few factors of the rows' own matrix.
_ACTIVE_A_ROW, _MOST_ACTIVE_WITH_RIDGE = 2, 500
_KERNEL_CELLS = 1 << 17  # of the terms, scaled a piece at a time that stays in the second cache


class WeightedTable(NamedTuple):
    """The design matrix, term by term, with the targets and the weights of one set of its rows."""

    terms: np.ndarray | csr_array  # Aᵀ, which every set of rows shares
    targets: np.ndarray  # (targets, rows), less `origin`
    origin: np.ndarray  # 0 if there is no intercept
    weight: np.ndarray  # which adds up to 1, and is 0 outside the set

    def of_target(self, target: int) -> WeightedTable:
        one = slice(target, target + 1)
        return self._replace(targets=self.targets[one], origin=self.origin[one])

    def without_other_rows(self) -> WeightedTable:
        """A copy of the set of rows alone."""
        rows = np.flatnonzero(self.weight)
        return WeightedTable(self.terms[:, rows], self.targets[:, rows], self.origin, self.weight[rows])

    def dense_terms(self, chosen: np.ndarray) -> np.ndarray:
        """A copy of some rows of Aᵀ."""
        terms = self.terms[chosen]
        return terms if isinstance(terms, np.ndarray) else terms.toarray()

    def gradients(self, weighted_residuals: np.ndarray) -> np.ndarray:
        """Aᵀ times each row of an array, as rows."""
        count = len(weighted_residuals)
        if not (isinstance(self.terms, np.ndarray) and 1 < count <= POINTS):
            return np.asarray(self.terms @ weighted_residuals.T).T
        vectors = np.zeros((len(self.weight), POINTS))
        vectors[:, :count] = weighted_residuals.T
        return term_products(self.terms, vectors)[:, :count].T

    def flat_gradients(self, fit_intercept: bool) -> np.ndarray:
        """The squared loss's gradient for each target, where every coefficient is 0."""
        residuals = (fit_intercept * self.targets @ self.weight)[:, None] - self.targets
        return self.gradients(residuals * self.weight)

    def mean_losses(self, minima: np.ndarray) -> np.ndarray:
        """The squared loss of the set of rows, for each alpha and target of a path."""
        flat = minima.reshape(-1, minima.shape[-1])
        used = np.flatnonzero(flat.any(axis=0))
        uses_most = 2 * len(used) > flat.shape[1]
        predictions = flat @ self.terms if uses_most else flat[:, used] @ self.terms[used]
        return self.losses_of(predictions.reshape(*minima.shape[:2], -1))

    def losses_of(self, predictions: np.ndarray) -> np.ndarray:
        """The same, from the predictions for every row."""
        residuals = predictions - (self.targets + self.origin[:, None])
        return np.asarray(residuals**2 @ self.weight / 2)


class ScreenedPath(Path):
    """One target under L1 or bounds, solved on a *working set* of the terms that are likely to be active.

    As under the strong rule (Tibshirani and others, 2012), those are the terms that the loss pulls hardest.
    After a stretch of alphas every term is checked, and the path goes on from the first at which one that was
    left out violates the KKT conditions."""

    def __init__(self, table: WeightedTable, penalty: Penalty) -> None:
        self._table, self._penalty = table, penalty
        self._rows = np.flatnonzero(table.weight)
        self._root_weight = np.sqrt(table.weight[self._rows])
        self._theta = np.zeros(penalty.basis.size)
        # How near each term is to entering, by the latest check. It is only compared between terms.
        self._promise = entry_weights(penalty, table.flat_gradients(penalty.fit_intercept))[0]
        self._working, self._n_stalls = np.zeros(0, np.int64), 0

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima, done = np.zeros((len(alphas), 1, len(self._theta))), 0
        most_active = max(_ACTIVE_A_ROW * len(self._rows), _MOST_ACTIVE_WITH_RIDGE)
        while done < len(alphas):
            if self._penalty.l2 and np.count_nonzero(self._theta) > most_active:
                break
            working = self._working_set()
            found = self._stretch(working, alphas[done : done + _STRETCH])
            minima[done : done + len(found), 0, working] = found
            done += len(found)
        minima[:, 0, 0] += self._table.origin[0]
        return minima[:done]

    def _working_set(self) -> np.ndarray:
        chosen = self._theta != 0
        room = max(int(np.count_nonzero(chosen)), _FEWEST_CANDIDATES)
        if self._n_stalls > 1:  # then the set only grows, so that the path cannot go round in a circle
            chosen[self._working] = True
        promise = np.where(chosen, -np.inf, self._promise)[1:]
        last = max(len(promise) - room, 0)
        chosen[1:] |= promise >= np.partition(promise, last)[last] * (1 - KKT_TOLERANCE) if last else True
        chosen[0] = self._penalty.fit_intercept
        self._working = np.flatnonzero(chosen)
        return self._working

    def _stretch(self, working: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Return the minima over a working set, for as many of the alphas as they are the true ones."""
        table, penalty = self._table, self._penalty
        root = table.dense_terms(working).take(self._rows, axis=1)
        root *= self._root_weight
        targets, start = table.targets[0, self._rows] * self._root_weight, self._theta[working]
        slope, weights = root @ (start @ root - targets), strengths(penalty, alphas)
        given = root @ root.T, start, slope, penalty.units[working], weights
        found, least_pivot = follow_path(*given, bool(penalty.positive), holds=False)
        self.n_unsolved += least_pivot < WEAK_SHARE

        residuals = np.zeros((len(alphas), len(table.weight)))
        residuals[:, self._rows] = (found @ root - targets) * self._root_weight
        entries = entry_weights(penalty, np.ascontiguousarray(table.gradients(residuals)))
        # No term counts as a violator that is pulled less than one within the set, which is only rounding.
        within = np.where(found == 0, entries[:, working], 0.0).max(axis=1)
        limits = np.maximum(weights[:, 0], within) * (1 + KKT_TOLERANCE)
        last_entries = entries[-1].copy()
        entries[:, working] = 0.0
        violated = entries.max(axis=1) > limits
        n_true = int(violated.argmax()) if violated.any() else len(alphas)

        self._promise = last_entries
        if n_true < len(alphas):
            self._promise[entries[n_true] > limits[n_true]] += last_entries.max()
        self._n_stalls = 0 if n_true else self._n_stalls + 1
        self._theta[working] = found[min(n_true, len(alphas) - 1)]
        return found[:n_true]


class KernelRidgePath(Path):
    """All the targets under a ridge, from the eigenvectors of the rows' kernel K = C·Cᵀ.

    C is the weighted and centred terms, in the penalty's units. The coefficients are Cᵀ·(K + alpha·I)⁻¹·y."""

    def __init__(self, table: WeightedTable, penalty: Penalty) -> None:
        self._table, self._penalty = table, penalty
        self._per_square = np.zeros(penalty.basis.size)
        self._per_square[1:] = 1 / penalty.l2_weights[1:]
        rows = np.flatnonzero(table.weight)
        root_weight = np.sqrt(table.weight[rows])
        # From a move of the rows' weighted residuals to one that the intercept cannot take up.
        self._centring = np.zeros((len(rows), len(table.weight)))
        self._centring[np.arange(len(rows)), rows] = root_weight
        if penalty.fit_intercept:
            self._centring -= np.outer(root_weight, table.weight)
        self._products = row_products(table.terms, np.sqrt(self._per_square))
        curvatures, axes = np.linalg.eigh(self._centring @ self._products @ self._centring.T)
        seen = curvatures > len(rows) * EPS * curvatures[-1]
        self._curvatures, self._axes = curvatures[seen], axes[:, seen].T @ self._centring

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        multipliers, intercepts = self._solved(alphas)
        minima = self._table.gradients(multipliers.reshape(-1, multipliers.shape[-1])) * self._per_square
        minima = minima.reshape(*intercepts.shape, -1)
        minima[..., 0] = intercepts
        return np.asarray(minima)

    def predictions(self, alphas: np.ndarray) -> np.ndarray:
        """Predict every row, held out or not, without the cost of the coefficients."""
        multipliers, intercepts = self._solved(alphas)
        flat = multipliers.reshape(-1, multipliers.shape[-1]) @ self._products
        return np.asarray(flat.reshape(multipliers.shape) + intercepts[..., None])

    def _solved(self, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each alpha and target: each row's multiple in the coefficients, and the intercept."""
        table = self._table
        moves = table.targets @ self._axes.T / (self._curvatures + alphas[:, None, None])
        flat = moves.reshape(len(alphas) * len(table.targets), -1) @ self._axes
        multipliers = flat.reshape(*moves.shape[:2], -1)
        intercepts = (
            table.origin + table.targets @ table.weight - multipliers @ (self._products @ table.weight)
        )
        return multipliers, intercepts * self._penalty.fit_intercept


def row_products(terms: np.ndarray | csr_array, factors: np.ndarray) -> np.ndarray:
    """The product of every two rows, once each term has been multiplied by its factor."""
    if not isinstance(terms, np.ndarray):
        scaled = terms * factors[:, None]
        return np.asarray((scaled.T @ scaled).toarray())
    n_terms, n_rows = terms.shape
    products, height = np.zeros((n_rows, n_rows)), max(_KERNEL_CELLS // n_rows, n_rows)
    for first in range(0, n_terms, height):
        piece = terms[first : first + height] * factors[first : first + height, None]
        products += piece.T @ piece
    return products
