"""Which rates are stable for the textbook's steps."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from operator import methodcaller

import numpy as np

from gradfit.descent.objective import Objective
from gradfit.linalg.iterative import largest_eigenvalue
from gradfit.linalg.krylov import oblique
from gradfit.linalg.measure import product_through_rows
from gradfit.optimizers import steady_gain
from gradfit.problem.loss import Deviance
from gradfit.rows.block import NO_ORIGIN, Block
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.sums import counted_eta, heaviest_weight

_POWER_STEPS = 100  # at most: an estimate from below must be close, since the user is promised stability
_FEW_PARAMETERS = 100  # up to which the whole Hessian costs less than the power method's passes
_ADAPTIVE_STEP = 0.1  # of the usual residual: how far an adaptive optimizer's step may move the predictions


@dataclass(frozen=True)
class Stability:
    """The rates at which some steps are sure not to grow. `usual_loss` is one that a sound run stays near."""

    objective: Objective
    state: OptimizerState
    usual_loss: float
    start: np.ndarray | None  # the parameters before the first step, if they are known

    @property
    def whole_batch(self) -> bool:
        return self.state.rule.batch >= self.objective.rows.size.rows

    @cached_property
    def _greatest_eigenvalue(self) -> float:
        """The largest eigenvalue of any batch's mean AᵀWA, or for a part of the table a bound on it."""
        rows, rule = self.objective.rows, self.state.rule
        if not self.whole_batch:
            intercept = rows.total(heaviest_weight, max) if rule.fit_intercept else 0.0
            return (rows.for_steps().longest_row() + intercept) / rule.mean_weight
        movable = np.ones(rows.basis.size)
        movable[0] = rule.fit_intercept
        start = movable * oblique(rows.basis.size)
        weight = rule.mean_weight * rows.size.rows
        if rows.sparse or rows.basis.size > _FEW_PARAMETERS:
            return largest_eigenvalue(
                lambda v: movable * product_through_rows(rows, weight, v), start, _POWER_STEPS
            )
        hessian = rows.total(methodcaller("gram", NO_ORIGIN)) / weight
        return largest_eigenvalue(lambda v: movable * (hessian @ v), start, _POWER_STEPS)

    @cached_property
    def _loss_curvature(self) -> float:
        """The greatest that the steps will meet, on their way from the start, or from 0 if it is unknown."""
        loss = self.state.loss
        if isinstance(loss, Deviance):
            start = np.zeros(self.state.size) if self.start is None else self.start
            return self.objective.rows.total(partial(_curvature_on_the_way, loss, start[None]), max)
        # At a kink, the slope turns by about 1 over a typical residual, which is about the usual loss.
        return 1 / self.usual_loss if loss.hinges else loss.greatest_curvature

    @property
    def _usual_residual(self) -> float:
        """About the distance in η that makes the usual loss."""
        loss = self.state.loss
        if loss.link:
            return loss.typical_residual(self.usual_loss)
        if loss.steepest < math.inf:
            return self.usual_loss / loss.steepest
        return math.sqrt(self.usual_loss)

    @property
    def _largest_adaptive_rate(self) -> float:
        """Each parameter moves by about the rate, whatever its gradient.

        Such a step must add only a small share of the usual loss, through the rows or through the ridge."""
        rate = math.inf
        if of_rows := self._greatest_eigenvalue * self.state.size:
            rate = _ADAPTIVE_STEP * self._usual_residual / math.sqrt(of_rows)
        if of_ridge := float(self.objective.penalty.l2_weights.sum()):
            rate = min(rate, _ADAPTIVE_STEP * math.sqrt(self.usual_loss / of_ridge))
        return rate

    @property
    def largest_rate(self) -> float:
        """Plain steps on a quadratic are stable up to 2 / its greatest curvature."""
        constants = self.state.rule.optimizer
        if constants.is_adaptive:
            return self._largest_adaptive_rate
        curvature = self._loss_curvature * self._greatest_eigenvalue + self.objective.penalty.l2_weights.max()
        # Whole batches first go unstable by swinging, with a gradient that changes its sign at every step.
        # Momentum then works against itself: the heavy ball's limit is 2·(1 + β) / curvature.
        swinging = constants._replace(momentum=-constants.momentum)
        return float(2 / (steady_gain(swinging if self.whole_batch else constants) * curvature))

    @property
    def safe_rate(self) -> float:
        return self.largest_rate / 2

    def brisk_rate(self, steepest: float) -> float:
        """A rate that is stable for typical batches, given the whole table's `steepest` curvature.

        `safe_rate` allows for a batch made of the longest row alone. On average a batch of b rows is only
        1/b of the way from the table's curvature to that row's."""
        if self.whole_batch:
            return self.safe_rate
        batch, n_rows = self.state.rule.batch, self.objective.rows.size.rows
        steps = math.ceil(n_rows / batch)
        last_batch = n_rows - (steps - 1) * batch
        mean_inverse_batch = ((steps - 1) / batch + 1 / last_batch) / steps
        share = steepest / self._greatest_eigenvalue if steepest < self._greatest_eigenvalue else 1.0
        return self.safe_rate / (share + (1 - share) * mean_inverse_batch)


def _curvature_on_the_way(loss: Deviance, start: np.ndarray, block: Block) -> float:
    if not block.n_rows:
        return 0.0
    eta = counted_eta(block, start, loss)[0]
    return float(loss.curvature_on_the_way(eta, block.y[0]).max())
