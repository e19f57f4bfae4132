"""Cross-validating a smooth loss on a table of modest size, from a copy of each side, kept by column."""

from __future__ import annotations

import numpy as np

from gradfit.descent.path.base import EachTarget, Path, Relay
from gradfit.descent.path.smooth import MOST_TERMS, LossOnRows, NewtonPath, RowSpacePath
from gradfit.descent.path.warm import WarmPath
from gradfit.descent.path.wide import STRIDE, WeightedTable, are_alike, by_term
from gradfit.descent.task import Task
from gradfit.model.tuning.folds import Folds
from gradfit.model.tuning.from_fits import FromFits
from gradfit.model.tuning.scheme import Scheme, Scorer
from gradfit.problem.loss import LOSSES
from gradfit.problem.penalty import Penalty
from gradfit.rows.host import gathered
from gradfit.rows.source import Rows

_MOST_PASS_TIME = 3e7  # nanoseconds, over all the copies, which then take about half a gigabyte
# A loss that is so much sharper in one place than on average takes short steps even far from its minimum.
_LEAST_CURVATURE = 1e-3
_THREADED_PASS_TIME = 2e4  # on a smaller table, threads only wait for one another in Python


def fits_in_copies(task: Task, folds: Folds) -> bool:
    rows = task.rows
    if LOSSES[task.settings.loss].has_kinks or not task.geometry.penalty.separable:
        return False
    if task.penalty.smooth and min(rows.size.weighted_rows, rows.basis.size) > MOST_TERMS:
        return False
    return rows.size.pass_time * (1 + len(folds.each)) <= _MOST_PASS_TIME


class FromCopies(FromFits):
    """A path hands over to a fit for each alpha where it grows slow, or lacks the digits."""

    def __init__(self, task: Task, folds: Folds) -> None:
        super().__init__(task, folds)
        self.n_jobs = task.rows.n_jobs if task.rows.size.pass_time >= _THREADED_PASS_TIME else 1
        self._intercepts = task.constant_model()[:, 0]
        self._is_nearly_kinked = not task.settings.deviance and min(self._curvatures) < _LEAST_CURVATURE
        if not self._is_nearly_kinked:
            self.n_alphas, self.stride = Scheme.n_alphas, STRIDE

    def _labelled_rows(self) -> Rows:
        return gathered(super()._labelled_rows())

    def _copy(self, side: int) -> tuple[WeightedTable, list[LossOnRows]]:
        """A side's table, and each target's loss on its rows."""
        block = gathered(self.folds.copied(side, self._labelled)).block.with_basis(self.basis)
        assert block.weight is not None
        y, weight = np.ascontiguousarray(block.y), block.weight / block.weight.sum()
        table = WeightedTable(by_term(block), y, np.zeros(len(y)), weight)
        return table, [LossOnRows(*each, weight, block.offset) for each in zip(self._losses, y, strict=True)]

    def path(self, side: int, penalty: Penalty) -> Path:
        if self._is_nearly_kinked:
            return super().path(side, penalty)
        table, losses = self._copy(side)
        is_wide_ridge = penalty.smooth and self.basis.size > len(table.weight)
        if is_wide_ridge and not are_alike((table.terms * table.terms) @ table.weight, penalty):
            return super().path(side, penalty)
        method = RowSpacePath if is_wide_ridge else NewtonPath

        def of_target(target: int) -> Path:
            def quick(start: np.ndarray | None) -> Path:
                return method(table.of_target(target), penalty, losses[target], self._intercepts[target])

            def direct(start: np.ndarray | None) -> Path:
                rows = self._side_rows(side).with_targets(slice(target, target + 1))
                task = Task(rows, self.task.settings, {0: self.task.epsilon(target)}, penalty)
                return WarmPath(task, self.basis, start)

            return Relay([quick, direct])

        return EachTarget([of_target(target) for target in range(len(losses))])

    def scorer(self, side: int, path: Path) -> Scorer:
        table, losses = self._copy(side)

        def held_out_losses(alphas: np.ndarray) -> np.ndarray:
            predictions = table.predictions(path.minima(alphas))
            by_target = np.ascontiguousarray(predictions.swapaxes(0, 1))
            return np.column_stack(
                [loss.to_slopes(each) for loss, each in zip(losses, by_target, strict=True)]
            )

        return held_out_losses
