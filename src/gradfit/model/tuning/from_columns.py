"""Cross-validating the squared loss on a wide or sparse table, from one copy of it that is kept by column."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.descent.path.base import EachTarget, Path, Relay
from gradfit.descent.path.dual import DualPath
from gradfit.descent.path.sweeps import SweptPath, SweptTable
from gradfit.descent.path.warm import WarmPath
from gradfit.descent.path.wide import KernelRidgePath, ScreenedPath, WeightedTable
from gradfit.descent.task import Task
from gradfit.kernels.screening import POINTS
from gradfit.kernels.threads import parallel_map
from gradfit.linalg.structure import is_wide
from gradfit.model.tuning.folds import Folds, on_side, side_weights
from gradfit.model.tuning.spreads import TermSums, unmixed
from gradfit.model.tuning.trials import Trial, Trials
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.host import as_sparse, joined, on_host
from gradfit.rows.source import MemoryRows, Rows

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


def trials_from_columns(task: Task, folds: Folds) -> Trials:
    """`task` has the raw rows, and the penalty of alpha = 1."""
    raw_block = _gathered(task, folds)
    basis, origin = condition(MemoryRows(raw_block, task.rows.names), task.penalty)
    basis, origin = unmixed(basis), origin * task.penalty.fit_intercept
    block = raw_block.with_basis(basis)
    terms, targets = _by_term(block), block.y - origin[:, None]

    everything = np.ones(folds.testing.shape[1], np.int64)
    sides = [everything]
    weights, held_out = [side_weights(everything, block)], []
    for training, testing in zip(folds.training, folds.testing, strict=True):
        training_weight, testing_weight = side_weights(training, block), side_weights(testing, block)
        if training_weight.any() and testing_weight.any():
            sides.append(training)
            weights.append(training_weight)
            held_out.append(WeightedTable(terms, targets, origin, testing_weight / testing_weight.sum()))
    moments = _moments(terms, np.array(weights))
    task.rows.require_finite(np.append(moments[0], np.vecdot(targets, targets)))

    fold_tol = float(np.exp(np.interp(np.log(task.rows.size.pass_time), np.log(_PASS_TIMES), np.log(_TOLS))))

    @np.errstate(all="ignore")
    def prepared(index: int) -> tuple[WeightedTable, Penalty, Path]:
        table = WeightedTable(terms, targets, origin, weights[index] / weights[index].sum())
        penalty = task.penalty.in_basis(basis)
        if task.settings.standardizes:
            sums = TermSums.of(on_side(sides[index], block), moments[index])
            penalty = penalty.with_spreads(sums.spreads(basis))
        tol = fold_tol if index else min(fold_tol, _ROUGHEST_REPORTED)
        rows = MemoryRows(raw_block.with_columns(weight=weights[index]), task.rows.names)
        return (
            table,
            penalty,
            _path(Task(rows, task.settings, penalty=penalty), table, penalty, moments[index], tol),
        )

    (table, penalty, whole), *others = parallel_map(prepared, range(len(sides)), task.rows.n_jobs)
    residuals = (targets @ table.weight * penalty.fit_intercept)[:, None] - targets
    return Trials(
        task.with_penalty(penalty),
        basis,
        whole,
        [_trial(path, rows) for (_, _, path), rows in zip(others, held_out, strict=True)],
        TermSums(moments[0], np.zeros(0), np.zeros(0)).deviations(basis),
        partial(table.gradients, residuals * table.weight),
        stride=_STRIDE if _has_few_rows(task.rows) else _SWEPT_STRIDE,
        n_jobs=task.rows.n_jobs,
    )


def _trial(path: Path, held_out: WeightedTable) -> Trial:
    if isinstance(path, KernelRidgePath):
        return Trial(path, lambda alphas: held_out.losses_of(path.predictions(alphas)))
    if not isinstance(held_out.terms, np.ndarray):
        held_out = held_out.without_other_rows()
    return Trial.scoring_minima(path, held_out.mean_losses)


def _gathered(task: Task, folds: Folds) -> Block:
    """All the raw rows as one labelled block on the host."""
    blocks = list(folds.labelled(task.rows).map(on_host))
    if len(blocks) == 1:
        return blocks[0]
    return joined(*blocks).with_columns(part=np.concatenate([block.columns["part"] for block in blocks]))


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


def _path(task: Task, table: WeightedTable, penalty: Penalty, moments: np.ndarray, tol: float) -> Path:
    """The path of one side, whose rows `task` has. Each method hands over where it grows slow."""

    def direct(targets: slice, start: np.ndarray | None) -> Path:
        return WarmPath(
            Task(task.rows.with_targets(targets), task.settings, penalty=penalty), penalty.basis, start
        )

    has_few_rows = _has_few_rows(task.rows)
    if penalty.smooth and has_few_rows:
        return KernelRidgePath(table, penalty) if _are_alike(moments, penalty) else direct(slice(None), None)

    swept = None if has_few_rows else SweptTable.of(table, penalty)

    def of_target(target: int) -> Path:
        one, last = table.of_target(target), partial(direct, slice(target, target + 1))
        if swept:
            return Relay([lambda start: SweptPath(swept, target, penalty, tol), last])
        return Relay([lambda start: ScreenedPath(one, penalty), partial(DualPath, one, penalty), last])

    return EachTarget([of_target(target) for target in range(len(table.targets))])


def _are_alike(moments: np.ndarray, penalty: Penalty) -> bool:
    """Whether the terms are so alike in the penalty's units that the rows' kernel keeps their digits."""
    squares = moments[1, 1:] / penalty.units[1:] ** 2
    squares = squares[squares > 0]
    return not len(squares) or bool(squares.max() <= _ALIKE * np.median(squares))
