"""Cross-validating any loss on any source of rows, by a fit for each fold and alpha."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from gradfit.descent.first_guess import constant_model
from gradfit.descent.objective import Objective, Point
from gradfit.descent.path.base import Path, entry_weights
from gradfit.descent.path.warm import WarmPath
from gradfit.descent.task import Task
from gradfit.kernels.loss import VALUE
from gradfit.model.tuning.folds import EVERY_ROW, Folds
from gradfit.model.tuning.scheme import Scheme, Scorer
from gradfit.model.tuning.spreads import measure_spreads, measure_terms
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block, Detail
from gradfit.rows.source import Rows

_FAR_ABOVE = 100  # times the L1 weight that holds the mean's model at 0: enough for the best constant too
# Under a loss with kinks, the entry is sought between these multiples of its estimate, to within 3%.
_ENTRY_BRACKET, _BISECTIONS = (1e-2, 1e1), 8


class FromFits(Scheme):
    """Every minimum is refined on the rows, and so is as precise as can be."""

    n_alphas = 30  # each takes a fit, and at seven to a power of ten the least loss is missed by little
    stride = 1

    def __init__(self, task: Task, folds: Folds) -> None:
        super().__init__(task, folds)
        self.basis = task.geometry.rows.basis
        self._losses = [task.loss(target) for target in range(task.rows.n_targets)]
        self._labelled, self._sides = self._labelled_rows(), dict[int, Rows]()

    def _labelled_rows(self) -> Rows:
        return self.folds.labelled(self.task.rows)

    def _side_rows(self, side: int) -> Rows:
        """The raw rows, of which only a side's have weight."""
        if side not in self._sides:
            self._sides[side] = self.folds.weighted_for(side, self._labelled)
        return self._sides[side]

    def has_rows(self, side: int) -> bool:
        return bool(self._side_rows(side).size.weighted_rows)

    def spreads(self, side: int) -> np.ndarray:
        return measure_spreads(self._side_rows(side))

    def path(self, side: int, penalty: Penalty) -> Path:
        if side == EVERY_ROW:
            return WarmPath(self.whole_task(penalty), self.basis)
        return WarmPath(
            Task(self._side_rows(side), self.task.settings, self.task.epsilons, penalty), self.basis
        )

    def scorer(self, side: int, path: Path) -> Scorer:
        rows = self.folds.copied(side, self._labelled).with_basis(self.basis)
        return scorer_on_rows(rows, self._losses, path)

    def deviations(self) -> np.ndarray:
        return measure_terms(self.task.geometry.rows).deviations(self.basis)

    @cached_property
    def _curvatures(self) -> list[float]:
        """About each target's second derivative, on the way from the constant model."""
        if deviance := self.task.settings.deviance:
            return [
                constant_model(self.task.objective(j), deviance).curvature for j in range(len(self._losses))
            ]
        at_constant = self._unpenalised_at(self.task.constant_model())
        return [
            loss.mean_curvature(point.value.item())
            for loss, point in zip(self._losses, at_constant, strict=True)
        ]

    def curvature(self) -> float:
        return max((each for each in self._curvatures if 0 < each < np.inf), default=1.0)

    def entry_weight(self, penalty: Penalty) -> float:
        path = WarmPath(self.whole_task(penalty), self.basis)

        def minimum(l1: float) -> np.ndarray:
            return np.asarray(path.minima(np.array([l1 / penalty.l1]))[0])

        at_constant = self._gradients(self.task.constant_model())
        if not (holding := _FAR_ABOVE * float(entry_weights(penalty, abs(at_constant)).max())):
            return 0.0
        estimate = float(entry_weights(penalty, self._gradients(minimum(holding))).max())
        if not (estimate and self._losses[0].hinges):
            return estimate
        # Rows on a kink can take any slope between two, so the gradient does not tell when a term enters.
        low, high = np.multiply(_ENTRY_BRACKET, estimate)
        for _ in range(_BISECTIONS):
            middle = np.sqrt(low * high)
            low, high = (middle, high) if minimum(middle)[:, 1:].any() else (low, middle)
        return float(high)

    def _gradients(self, theta: np.ndarray) -> np.ndarray:
        return np.concatenate([point.gradient for point in self._unpenalised_at(theta)])

    def _unpenalised_at(self, theta: np.ndarray) -> list[Point]:
        """Measure each target's loss on all the rows."""
        rows, no_penalty = self.task.geometry.rows, Penalty(self.basis)
        return [
            Objective(rows, loss, no_penalty).of_target(j).checked_at(theta[j : j + 1])
            for j, loss in enumerate(self._losses)
        ]


def scorer_on_rows(rows: Rows, losses: list[Loss], path: Path) -> Scorer:
    """Score a path by a pass over some rows, which are in its basis. Each target has its own loss."""
    return lambda alphas: rows.total(partial(_summed_losses, losses, path.minima(alphas))) / rows.size.weight


def _summed_losses(losses: list[Loss], minima: np.ndarray, block: Block) -> np.ndarray:
    sums = np.zeros(minima.shape[:2])
    for target, loss in enumerate(losses if block.n_rows else ()):
        one = block.with_columns(y=block.y[target : target + 1])
        for at, theta in enumerate(minima):
            sums[at, target] = one.evaluate(theta[target : target + 1], loss, Detail.VALUE)[0, VALUE]
    return sums
