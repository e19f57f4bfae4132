"""Paths on a table that is kept by column, whose whole Gram matrix would be too large or too slow."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.descent.path.base import Path, entry_weights, quadratic_minima, strengths
from gradfit.kernels.active_set import KKT_TOLERANCE
from gradfit.kernels.screening import POINTS, term_products
from gradfit.linalg.system import EPS
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.host import as_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_STRETCH = POINTS  # alphas that are checked together, in one reading of the table
STRIDE = 3 * _STRETCH  # between two reports of progress: about a second's work on a large table
_FEWEST_CANDIDATES = 200  # beside the active terms. Their matrix costs less than one more check would.
# A ridge needs a new factor at each alpha. Past this many active terms for each row, and this many in all,
# that takes longer than a few factors of the rows' own matrix.
_ACTIVE_A_ROW, _MOST_ACTIVE_WITH_RIDGE = 2, 500
_ALIKE = 1e8  # a term whose square is this many times another's leaves that one half of its digits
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

    def predictions(self, minima: np.ndarray) -> np.ndarray:
        """Predict every row, for each alpha and target of a path."""
        stacked = minima.reshape(-1, minima.shape[-1])
        used = np.flatnonzero(stacked.any(axis=0))
        uses_most = 2 * len(used) > stacked.shape[1]
        predictions = stacked @ self.terms if uses_most else stacked[:, used] @ self.terms[used]
        return np.asarray(predictions.reshape(*minima.shape[:2], -1))

    def losses_of(self, predictions: np.ndarray) -> np.ndarray:
        """The squared loss of the set of rows, from the predictions for every row."""
        residuals = predictions - (self.targets + self.origin[:, None])
        return np.asarray(residuals**2 @ self.weight / 2)


class ScreenedPath(Path):
    """One target under L1 or bounds, solved on a *working set* of the terms that are likely to be active.

    As under the strong rule (Tibshirani and others, 2012), those are the terms that the loss pulls hardest.
    After a stretch of alphas every term is checked, and the path goes on from the first at which one that was
    left out violates the KKT conditions."""

    def __init__(self, table: WeightedTable, penalty: Penalty, first_gradient: np.ndarray) -> None:
        """`first_gradient` is the loss's, where only the intercept is fitted."""
        self._table, self._penalty = table, penalty
        self._theta = np.zeros(penalty.basis.size)
        # How near each term is to entering, by the latest check. It is only compared between terms.
        self._promise = entry_weights(penalty, first_gradient)[0]
        self._working, self._n_stalls = np.zeros(0, np.int64), 0
        self._most_active, self._fewest_candidates = penalty.basis.size, _FEWEST_CANDIDATES

    @abstractmethod
    def _solved(self, working: np.ndarray, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the minima over a working set for the first of some alphas, and the loss's weighted slopes
        at each. With none, the method has met its limits."""

    def _note(self, alphas: np.ndarray, minima: np.ndarray) -> None:
        """Take note of some true minima."""

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima, done = np.zeros((len(alphas), 1, len(self._theta))), 0
        while done < len(alphas) and np.count_nonzero(self._theta) <= self._most_active:
            working, stretch = self._working_set(), alphas[done : done + _STRETCH]
            found, slopes = self._solved(working, stretch)
            if not len(found):
                break
            n_true = self._check(working, stretch[: len(found)], found, slopes)
            self._theta[working] = found[min(n_true, len(found) - 1)]
            minima[done : done + n_true, 0, working] = found[:n_true]
            self._note(stretch[:n_true], minima[done : done + n_true, 0])
            done += n_true
        minima[:, 0, 0] += self._table.origin[0]
        return minima[:done]

    def _working_set(self) -> np.ndarray:
        chosen = self._theta != 0
        room = max(int(np.count_nonzero(chosen)), self._fewest_candidates)
        if self._n_stalls > 1:  # then the set only grows, so that the path cannot go round in a circle
            chosen[self._working] = True
        promise = np.where(chosen, -np.inf, self._promise)[1:]
        last = max(len(promise) - room, 0)
        chosen[1:] |= promise >= np.partition(promise, last)[last] * (1 - KKT_TOLERANCE) if last else True
        chosen[0] = self._penalty.fit_intercept
        self._working = np.flatnonzero(chosen)
        return self._working

    def _check(self, working: np.ndarray, alphas: np.ndarray, found: np.ndarray, slopes: np.ndarray) -> int:
        """Return how many of the minima over a working set are the true ones."""
        penalty = self._penalty
        if len(working) - penalty.fit_intercept == penalty.basis.size - 1:  # no term was left out
            return len(alphas)
        entries = entry_weights(penalty, np.ascontiguousarray(self._table.gradients(slopes)))
        # No term counts as a violator that is pulled less than one within the set, which is only rounding.
        within = np.where(found == 0, entries[:, working], 0.0).max(axis=1)
        limits = np.maximum(alphas * penalty.l1, within) * (1 + KKT_TOLERANCE)
        last_entries = entries[-1].copy()
        entries[:, working] = 0.0
        violated = entries.max(axis=1) > limits
        n_true = int(violated.argmax()) if violated.any() else len(alphas)

        self._promise = last_entries
        if n_true < len(alphas):
            self._promise[entries[n_true] > limits[n_true]] += last_entries.max()
        self._n_stalls = 0 if n_true else self._n_stalls + 1
        return n_true


class LeastSquaresPath(ScreenedPath):
    """The squared loss, from the Gram matrix of each working set."""

    def __init__(self, table: WeightedTable, penalty: Penalty) -> None:
        super().__init__(table, penalty, table.flat_gradients(penalty.fit_intercept))
        self._rows = np.flatnonzero(table.weight)
        self._root_weight = np.sqrt(table.weight[self._rows])
        if penalty.l2:
            self._most_active = max(_ACTIVE_A_ROW * len(self._rows), _MOST_ACTIVE_WITH_RIDGE)

    def _solved(self, working: np.ndarray, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table, penalty = self._table, self._penalty
        root = table.dense_terms(working).take(self._rows, axis=1)
        root *= self._root_weight
        targets, start = table.targets[0, self._rows] * self._root_weight, self._theta[working]
        slope, weights = root @ (start @ root - targets), strengths(penalty, alphas)
        found, is_precise = quadratic_minima(root @ root.T, start, slope, working, penalty, weights)
        self.n_unsolved += not is_precise
        residuals = np.zeros((len(alphas), len(table.weight)))
        residuals[:, self._rows] = (found @ root - targets) * self._root_weight
        return found, residuals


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
        self._curvatures, axes = kernel_axes(self._centring @ self._products @ self._centring.T)
        self._axes = axes @ self._centring

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        multipliers, intercepts = self._solved(alphas)
        minima = self._table.gradients(multipliers.reshape(-1, multipliers.shape[-1])) * self._per_square
        minima = minima.reshape(*intercepts.shape, -1)
        minima[..., 0] = intercepts
        return np.asarray(minima)

    def predictions(self, alphas: np.ndarray) -> np.ndarray:
        """Predict every row, held out or not, without the cost of the coefficients."""
        multipliers, intercepts = self._solved(alphas)
        stacked = multipliers.reshape(-1, multipliers.shape[-1]) @ self._products
        return np.asarray(stacked.reshape(multipliers.shape) + intercepts[..., None])

    def _solved(self, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each alpha and target: each row's multiple in the coefficients, and the intercept."""
        table = self._table
        moves = table.targets @ self._axes.T / (self._curvatures + alphas[:, None, None])
        stacked = moves.reshape(len(alphas) * len(table.targets), -1) @ self._axes
        multipliers = stacked.reshape(*moves.shape[:2], -1)
        intercepts = (
            table.origin + table.targets @ table.weight - multipliers @ (self._products @ table.weight)
        )
        return multipliers, intercepts * self._penalty.fit_intercept


def kernel_axes(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of the rows' kernel that are more than rounding, and their eigenvectors, as rows."""
    values, vectors = np.linalg.eigh(kernel)
    seen = values > len(values) * EPS * values[-1]
    return values[seen], vectors[:, seen].T


def are_alike(squares: np.ndarray, penalty: Penalty) -> bool:
    """Whether terms of these squares are so alike to the penalty that a kernel keeps their digits."""
    squares = squares[1:] / penalty.units[1:] ** 2
    squares = squares[squares > 0]
    return not len(squares) or bool(squares.max() <= _ALIKE * np.median(squares))


def by_term(block: Block) -> np.ndarray | csr_array:
    """Aᵀ of a block on the host, with each term's entries together."""
    if not block.sparse:
        return block.design().T
    from scipy import sparse

    terms = sparse.csr_array(as_sparse(block).term_matrix().T, dtype=float)
    terms.sum_duplicates()
    return sparse.vstack([sparse.csr_array(np.ones((1, block.n_rows))), terms], format="csr")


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
