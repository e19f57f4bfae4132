"""Cross-validating the squared loss on a wide or sparse table, from one copy of it that is kept by column."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.descent.path.base import EachTarget, Path, Relay, entry_weights
from gradfit.descent.path.dual import DualPath
from gradfit.descent.path.sweeps import SweptPath, SweptTable
from gradfit.descent.path.warm import WarmPath
from gradfit.descent.path.wide import KernelRidgePath, ScreenedPath, WeightedTable
from gradfit.descent.task import Task
from gradfit.kernels.screening import POINTS
from gradfit.linalg.structure import is_wide
from gradfit.model.tuning.folds import EVERY_ROW, Folds, on_side, side_weights
from gradfit.model.tuning.scheme import Scheme, Scorer
from gradfit.model.tuning.spreads import TermSums, unmixed
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.host import as_sparse, gathered
from gradfit.rows.source import Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_PASS_TIME = 1e8  # nanoseconds: a table that takes longer to read has gigabytes, and is not copied
_FEW_SPARSE_ROWS = 2000  # no more terms than rows are active in a lasso, and so many are quick to factor
_STRIDE, _SWEPT_STRIDE = 3 * POINTS, 10  # about a second's work on a large table, in whole stretches
_ALIKE = 1e8  # a term whose square is this many times another's leaves that one half of its digits
# Sweeps stop at an excess loss that depends on what they cost: the finest where a pass takes up to the first
# of these nanoseconds, and the roughest from the second on. Even that leaves a held-out loss five digits.
_PASS_TIMES, _TOLS = (2e5, 3e6), (1e-16, 1e-8)
_ROUGHEST_REPORTED = 1e-12  # for all the rows, whose coefficients it leaves six


def fits_in_columns(task: Task) -> bool:
    rows = task.rows
    has_many_terms = rows.sparse or is_wide(rows.size.weighted_rows, rows.basis.size)
    return has_many_terms and rows.size.pass_time <= _MOST_PASS_TIME


class FromColumns(Scheme):
    """Every side reads the same copy of the table, under weights of its own."""

    def __init__(self, task: Task, folds: Folds) -> None:
        super().__init__(task, folds)
        self._raw_rows = gathered(folds.labelled(task.rows))
        basis, origin = condition(self._raw_rows, task.penalty)
        self.basis, self._origin = unmixed(basis), origin * task.penalty.fit_intercept
        self.stride = _STRIDE if _has_few_rows(task.rows) else _SWEPT_STRIDE
        self.n_jobs = task.rows.n_jobs

        self._block = block = self._raw_rows.block.with_basis(self.basis)
        self._terms, self._targets = _by_term(block), block.y - self._origin[:, None]
        fitted = [EVERY_ROW, *(fold.training for fold in folds.each)]
        moments = _moments(self._terms, np.array([self._weights(side) for side in fitted]))
        self._moments = dict(zip(fitted, moments, strict=True))
        task.rows.require_finite(np.append(moments[0], np.vecdot(self._targets, self._targets)))

    def _weights(self, side: int) -> np.ndarray:
        return np.asarray(side_weights(self.folds.sides[side], self._block))

    def _table(self, side: int) -> WeightedTable:
        weights = self._weights(side)
        return WeightedTable(self._terms, self._targets, self._origin, weights / weights.sum())

    def has_rows(self, side: int) -> bool:
        return bool(self._weights(side).any())

    def spreads(self, side: int) -> np.ndarray:
        return TermSums.of(on_side(self.folds.sides[side], self._block), self._moments[side]).spreads(
            self.basis
        )

    def path(self, side: int, penalty: Penalty) -> Path:
        """Each method hands over to the next where it grows slow."""
        table, rows = self._table(side), self.folds.weighted_for(side, self._raw_rows)

        def direct(targets: slice, start: np.ndarray | None) -> Path:
            task = Task(rows.with_targets(targets), self.task.settings, penalty=penalty)
            return WarmPath(task, self.basis, start)

        has_few_rows = _has_few_rows(rows)
        if penalty.smooth and has_few_rows:
            are_alike = _are_alike(self._moments[side], penalty)
            return KernelRidgePath(table, penalty) if are_alike else direct(slice(None), None)

        swept = None if has_few_rows else SweptTable.of(table, penalty)

        def of_target(target: int) -> Path:
            one, last = table.of_target(target), partial(direct, slice(target, target + 1))
            if swept:
                return Relay([lambda start: SweptPath(swept, target, penalty, self._sweeps_tol(side)), last])
            return Relay([lambda start: ScreenedPath(one, penalty), partial(DualPath, one, penalty), last])

        return EachTarget([of_target(target) for target in range(len(table.targets))])

    def _sweeps_tol(self, side: int) -> float:
        log_tol = np.interp(np.log(self.task.rows.size.pass_time), np.log(_PASS_TIMES), np.log(_TOLS))
        return min(float(np.exp(log_tol)), _ROUGHEST_REPORTED if side == EVERY_ROW else np.inf)

    def scorer(self, side: int, path: Path) -> Scorer:
        held_out = self._table(side)
        if isinstance(path, KernelRidgePath):
            return lambda alphas: held_out.losses_of(path.predictions(alphas))
        if not isinstance(held_out.terms, np.ndarray):
            held_out = held_out.without_other_rows()
        return lambda alphas: held_out.mean_losses(path.minima(alphas))

    def deviations(self) -> np.ndarray:
        return TermSums.of(self._block, self._moments[EVERY_ROW], with_ends=False).deviations(self.basis)

    def entry_weight(self, penalty: Penalty) -> float:
        return float(
            entry_weights(penalty, self._table(EVERY_ROW).flat_gradients(penalty.fit_intercept)).max()
        )


def _by_term(block: Block) -> np.ndarray | csr_array:
    """Aᵀ, with each term's entries together."""
    if not block.sparse:
        return block.design().T
    from scipy import sparse

    terms = sparse.csr_array(as_sparse(block).term_matrix().T, dtype=float)
    terms.sum_duplicates()
    return sparse.vstack([sparse.csr_array(np.ones((1, block.n_rows))), terms], format="csr")


def _moments(terms: np.ndarray | csr_array, weights: np.ndarray) -> np.ndarray:
    """`Block.term_moments` under each row of `weights`."""
    return np.stack([(terms @ weights.T).T, ((terms * terms) @ weights.T).T], axis=1)


def _has_few_rows(rows: Rows) -> bool:
    """Whether so few have weight, among not many more, that dense pieces of the table are small."""
    return not rows.sparse or max(rows.size.weighted_rows, rows.size.rows / 2) <= _FEW_SPARSE_ROWS


def _are_alike(moments: np.ndarray, penalty: Penalty) -> bool:
    """Whether the terms are so alike in the penalty's units that the rows' kernel keeps their digits."""
    squares = moments[1, 1:] / penalty.units[1:] ** 2
    squares = squares[squares > 0]
    return not len(squares) or bool(squares.max() <= _ALIKE * np.median(squares))
