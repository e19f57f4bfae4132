"""Cross-validating the squared loss on a wide or sparse table, from one copy of it that is kept by column."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.descent.path.base import EachTarget, Path, Relay, Successor, entry_weights
from gradfit.descent.path.dual import DualPath
from gradfit.descent.path.gram import gram_path
from gradfit.descent.path.sweeps import SweptPath, SweptTable
from gradfit.descent.path.warm import WarmPath
from gradfit.descent.path.wide import (
    STRIDE,
    KernelRidgePath,
    LeastSquaresPath,
    WeightedTable,
    are_alike,
    by_term,
)
from gradfit.descent.task import Task
from gradfit.linalg.measure import measure
from gradfit.linalg.structure import DENSE, is_wide
from gradfit.model.tuning.folds import EVERY_ROW, Folds, on_side, side_weights
from gradfit.model.tuning.from_sums import is_quicker_swept
from gradfit.model.tuning.scheme import Scheme, Scorer
from gradfit.model.tuning.spreads import TermSums, unmixed
from gradfit.problem.penalty import Penalty
from gradfit.rows.host import gathered
from gradfit.rows.source import Rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SWEPT_STRIDE = 10  # alphas between two reports of progress: about a second's work on a large table
_MOST_PASS_TIME = 1e8  # nanoseconds: a table that takes longer to read has gigabytes, and is not copied
_FEW_SPARSE_ROWS = 2000  # no more terms than rows are active in a lasso, and so many are quick to factor
_FEW_TERMS = 2000  # whose whole Gram matrix is quick to factor
# At one alpha. Columns that need more are left to an exact method, and sooner if that is a quick one.
_MOST_SWEEPS, _MOST_SWEEPS_BEFORE_FACTORS = 300, 60
# Sweeps stop at an excess loss that depends on the nanoseconds that a pass takes. Even the roughest leaves a
# held-out loss five digits.
_PASS_TIMES, _TOLS = (2e4, 3e5, 3e6), (1e-16, 1e-13, 1e-8)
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
        self.stride = STRIDE if _has_few_rows(task.rows) else _SWEPT_STRIDE
        self.n_jobs = task.rows.n_jobs

        self._block = block = self._raw_rows.block.with_basis(self.basis)
        self._terms, self._targets = by_term(block), block.y - self._origin[:, None]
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
        block = on_side(self.folds.sides[side], self._block)
        return TermSums.of(block, self._moments[side]).spreads(self.basis)

    def path(self, side: int, penalty: Penalty) -> Path:
        table, rows = self._table(side), self.folds.weighted_for(side, self._raw_rows)
        has_few_rows, targets = _has_few_rows(rows), range(len(table.targets))
        if has_few_rows and not is_quicker_swept(self.task):
            if not penalty.smooth:
                return EachTarget([Relay(self._exact_methods(rows, table, j, penalty)) for j in targets])
            if are_alike(self._moments[side][1], penalty):
                return KernelRidgePath(table, penalty)
            return self._direct(rows, penalty, None)

        swept, tol = SweptTable.of(table, penalty), self._sweeps_tol(side)
        has_quick_successor = self.basis.size <= _FEW_TERMS or (has_few_rows and not penalty.smooth)
        most_sweeps = _MOST_SWEEPS_BEFORE_FACTORS if has_quick_successor else _MOST_SWEEPS

        def of_target(target: int) -> Path:
            first = SweptPath(swept, target, penalty, tol, most_sweeps)
            return Relay([lambda start: first, *self._exact_methods(rows, table, target, penalty)])

        return EachTarget([of_target(target) for target in targets])

    def _exact_methods(
        self, rows: Rows, table: WeightedTable, target: int, penalty: Penalty
    ) -> list[Successor]:
        """The methods that suit one target of a side. Each hands over to the next where it grows slow."""
        rows, table = rows.with_targets(slice(target, target + 1)), table.of_target(target)
        direct = partial(self._direct, rows, penalty)
        if _has_few_rows(rows) and not penalty.smooth:
            return [lambda start: LeastSquaresPath(table, penalty), partial(DualPath, table, penalty), direct]
        if self.basis.size > _FEW_TERMS:
            return [direct]

        def from_gram(start: np.ndarray | None) -> Path:
            return gram_path(measure(rows.with_basis(self.basis), DENSE, table.origin), table.origin, penalty)

        return [from_gram]

    def _direct(self, rows: Rows, penalty: Penalty, start: np.ndarray | None) -> Path:
        return WarmPath(Task(rows, self.task.settings, penalty=penalty), self.basis, start)

    def _sweeps_tol(self, side: int) -> float:
        log_tol = np.interp(np.log(self.task.rows.size.pass_time), np.log(_PASS_TIMES), np.log(_TOLS))
        return min(float(np.exp(log_tol)), _ROUGHEST_REPORTED if side == EVERY_ROW else np.inf)

    def scorer(self, side: int, path: Path) -> Scorer:
        held_out = self._table(side)
        if isinstance(path, KernelRidgePath):
            return lambda alphas: held_out.losses_of(path.predictions(alphas))
        if not isinstance(held_out.terms, np.ndarray):
            held_out = held_out.without_other_rows()
        return lambda alphas: held_out.losses_of(held_out.predictions(path.minima(alphas)))

    def deviations(self) -> np.ndarray:
        return TermSums.of(self._block, self._moments[EVERY_ROW], with_ends=False).deviations(self.basis)

    def entry_weight(self, penalty: Penalty) -> float:
        return float(
            entry_weights(penalty, self._table(EVERY_ROW).flat_gradients(penalty.fit_intercept)).max()
        )


def _moments(terms: np.ndarray | csr_array, weights: np.ndarray) -> np.ndarray:
    """`Block.term_moments` under each row of `weights`."""
    return np.stack([(terms @ weights.T).T, ((terms * terms) @ weights.T).T], axis=1)


def _has_few_rows(rows: Rows) -> bool:
    """Whether so few have weight, among not many more, that dense pieces of the table are small."""
    return not rows.sparse or max(rows.size.weighted_rows, rows.size.rows / 2) <= _FEW_SPARSE_ROWS
