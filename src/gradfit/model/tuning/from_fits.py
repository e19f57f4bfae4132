"""Cross-validating any loss on any source of rows, by a fit for each fold and alpha."""

from __future__ import annotations

from functools import partial

import numpy as np

from gradfit.descent.objective import Objective
from gradfit.descent.path.base import entry_weights
from gradfit.descent.path.warm import WarmPath
from gradfit.descent.task import Task
from gradfit.kernels.loss import VALUE
from gradfit.model.tuning.folds import Folds, copy_of_side, side_weights
from gradfit.model.tuning.spreads import measure_spreads, measure_terms
from gradfit.model.tuning.trials import Trial, Trials
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block, Detail
from gradfit.rows.source import Rows

_N_ALPHAS = 30  # each takes a fit, and at seven to a power of ten the least loss is missed by little
_FAR_ABOVE = 100  # times the L1 weight that holds the mean's model at 0: enough for the best constant too


def trials_from_fits(task: Task, folds: Folds) -> Trials:
    """`task` has the raw rows, the penalty of alpha = 1, and the epsilons that every fit is to share."""
    standardizes, labelled = task.settings.standardizes, folds.labelled(task.rows)
    unit = task.penalty
    task = task.with_penalty(unit.with_spreads(measure_spreads(task.rows) if standardizes else None))
    geometry = task.geometry
    basis, losses = geometry.rows.basis, [task.loss(target) for target in range(task.rows.n_targets)]
    flat = [task.objective(j).checked_at(task.flat_model()[j : j + 1]) for j in range(len(losses))]

    trials = []
    for training_side, testing_side in zip(folds.training, folds.testing, strict=True):
        training = labelled.reweighted(partial(side_weights, training_side))
        testing = labelled.select(partial(copy_of_side, testing_side))
        if training.size.weighted_rows and testing.size.weighted_rows:
            penalty = unit.with_spreads(measure_spreads(training) if standardizes else None)
            path = WarmPath(Task(training, task.settings, task.epsilons, penalty), basis)
            trials.append(
                Trial.scoring_minima(path, partial(_mean_losses, testing.with_basis(basis), losses))
            )

    def first_gradient() -> np.ndarray:
        at_flat = np.concatenate([point.gradient for point in flat])
        holding = _FAR_ABOVE * float(entry_weights(geometry.penalty, abs(at_flat)).max())
        if not holding:
            return at_flat
        theta = WarmPath(task, basis).minima(np.array([holding / task.penalty.l1]))[0]
        objectives = [Objective(geometry.rows, loss, Penalty(basis)) for loss in losses]
        return np.concatenate(
            [each.of_target(j).at(theta[j : j + 1]).gradient for j, each in enumerate(objectives)]
        )

    curvatures = [
        loss.mean_curvature(float(point.value[0])) for loss, point in zip(losses, flat, strict=True)
    ]
    return Trials(
        task,
        basis,
        WarmPath(task, basis),
        trials,
        measure_terms(geometry.rows).deviations(basis),
        first_gradient,
        max((each for each in curvatures if 0 < each < np.inf), default=1.0),
        _N_ALPHAS,
        stride=1,
        uses_rows=True,
    )


def _mean_losses(rows: Rows, losses: list[Loss], minima: np.ndarray) -> np.ndarray:
    return np.asarray(rows.total(partial(_summed_losses, losses, minima)) / rows.size.weight)


def _summed_losses(losses: list[Loss], minima: np.ndarray, block: Block) -> np.ndarray:
    sums = np.zeros(minima.shape[:2])
    for target, loss in enumerate(losses if block.n_rows else ()):
        one = block.with_columns(y=block.y[target : target + 1])
        for at, theta in enumerate(minima):
            sums[at, target] = one.evaluate(theta[target : target + 1], loss, Detail.VALUE)[0, VALUE]
    return sums
