"""Which rates are stable for the textbook's steps, and why a run of them fell short."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.descent.loop import History
from gradfit.descent.objective import Objective
from gradfit.descent.yardstick import Yardstick
from gradfit.kernels.update import THETA
from gradfit.linalg.iterative import largest_eigenvalue
from gradfit.linalg.measure import product_through_rows
from gradfit.optimizers import steady_gain
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.sums import heaviest_weight

_POWER_STEPS = 100
_GOLDEN_ANGLE = 2.4  # cosines of its multiples make a start that lies along no particular column
_ADAPTIVE_STEP = 0.1  # of the usual residual: how far an adaptive optimizer's step may move the predictions
_NOISE_LIMITED = (
    3  # if the steps would have shrunk the error e³ times without noise, then noise holds them up
)
_DECAYED = 4  # a rate that has fallen by this factor is blamed for a stall


@dataclass(frozen=True)
class Stability:
    """The rates at which some steps are sure not to grow. `usual_loss` is one that a sound run stays near."""

    objective: Objective
    state: OptimizerState
    usual_loss: float

    @property
    def whole_batch(self) -> bool:
        return self.state.rule.batch >= self.objective.rows.size.rows

    @cached_property
    def _greatest_eigenvalue(self) -> float:
        """Of the mean AᵀWA of any batch: exactly for the whole table, and otherwise a bound."""
        rows, rule = self.objective.rows, self.state.rule
        if not self.whole_batch:
            intercept = rows.total(heaviest_weight, max) if rule.fit_intercept else 0.0
            return (rows.for_steps().longest_row() + intercept) / rule.mean_weight
        movable = np.ones(rows.basis.size)
        movable[0] = rule.fit_intercept
        start = movable * (np.cos(np.arange(rows.basis.size) * _GOLDEN_ANGLE) + 0.1)
        weight = rule.mean_weight * rows.size.rows
        return largest_eigenvalue(
            lambda v: movable * product_through_rows(rows, weight, v), start, _POWER_STEPS
        )

    @property
    def largest_rate(self) -> float:
        """Plain steps on a quadratic are stable up to 2 / its greatest curvature."""
        constants, loss = self.state.rule.optimizer, self.state.loss
        if constants.v_gain:  # each parameter moves by about the rate, whatever its gradient
            bounded = loss.steepest < math.inf
            residual = self.usual_loss / loss.steepest if bounded else math.sqrt(self.usual_loss)
            return _ADAPTIVE_STEP * residual / math.sqrt(self._greatest_eigenvalue * self.state.size)
        loss_curvature = 1 / self.usual_loss if loss.hinges else loss.greatest_curvature
        curvature = loss_curvature * self._greatest_eigenvalue + self.objective.penalty.l2_weights.max()
        # Whole batches first go unstable by swinging, with a gradient that changes its sign at every step.
        swinging = constants._replace(momentum=-constants.momentum)
        return float(2 / (steady_gain(swinging if self.whole_batch else constants) * curvature))

    @property
    def safe_rate(self) -> float:
        return self.largest_rate / 2


def shortfall(stability: Stability, yardstick: Yardstick, history: History) -> str:
    """Say why a run has not converged, and what to change."""
    state, losses, rates = stability.state, history["loss"], history["learning_rate"]
    now = f"The excess loss is {yardstick.excess(float(losses[-1])):.1e}"
    second_half = slice(len(rates) // 2, None)
    steps_an_epoch = state.updates / len(losses)
    if (
        _contraction(stability, yardstick, float(losses[-1])) * steps_an_epoch * rates[second_half].sum()
        > _NOISE_LIMITED
    ):
        typical = yardstick.excess(float(np.mean(losses[second_half])))
        cause = (
            "The steps overshoot, which keeps" if stability.whole_batch else "Noise from the batches keeps"
        )
        remedy = (
            "decay faster"
            if rates[-1] < rates[0]
            else f"decay, such as InverseTime({rates[0]:g}, decay=0.05)"
        )
        return f"{cause} the loss wobbling at an excess of about {typical:.1e}. Let the rate {remedy}."
    if rates[-1] < rates.max() / _DECAYED:
        return (
            f"{now}, and the descent has stalled: the rate decayed too fast, from {rates.max():g} to "
            f"{rates[-1]:.2g}, and is now too small. Use less decay."
        )
    if state.averaging:
        return f"{now}: the average still carries the early steps. Raise max_iter, or start averaging later."
    far_below = rates[-1] < stability.safe_rate / 2
    if far_below or state.rule.optimizer.v_gain:
        larger = f"a larger one (about {stability.safe_rate:.1g} is stable)" if far_below else "a larger one"
        return f"{now} and falling slowly: the learning rate is too small. Use {larger}, or raise max_iter."
    return (
        f"{now} and falling slowly: the rate is too small for the flattest direction, and a much larger one "
        "would be unstable in the steepest. Raise max_iter, scale the columns, or leave learning_rate='auto'."
    )


def _contraction(stability: Stability, yardstick: Yardstick, loss: float) -> float:
    """The share of the present error that a step without noise would remove, for each unit of its rate."""
    state, solver = stability.state, yardstick.solver
    constants = state.rule.optimizer
    optimum = stability.objective.rows.basis.from_raw(solver.objective.rows.basis.to_raw(solver.theta))
    error = state.get(THETA) - optimum[0]
    if constants.v_gain:  # a step is as long as the rate; AdaGrad's shrink with the root of their number
        return float(1 / abs(error).max() / (math.sqrt(state.updates) if constants.memory == 1 else 1))
    if state.averaging:
        return 0.0
    curvature_along_error = 2 * (loss - yardstick.best) / (error @ error)
    return float(steady_gain(constants) * curvature_along_error)
