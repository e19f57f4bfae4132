"""The textbook's descent on the raw columns: for each batch, θ ← θ − α·∇J(θ).

The update itself is `gradfit.kernels.update.update`.
"""

import math
from functools import cached_property

import numpy as np

from gradfit.descent.diagnosis import diagnose
from gradfit.descent.loop import Epochs, History, Stepper
from gradfit.descent.objective import Objective, Point
from gradfit.descent.remedy import ShortRun
from gradfit.descent.separation import NO_OPTIMUM, Separation
from gradfit.descent.stability import Stability
from gradfit.descent.yardstick import Yardstick
from gradfit.kernels.update import THETA, Rule
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.steps import Limits
from gradfit.rows.sums import target_squares
from gradfit.schedules import Clock, Schedule

_BLOWN_UP = 1e20  # times the usual loss: past any rise that a decaying rate comes back from
_RUINED = 100  # times the usual loss, when the run ends
_STEADY_EPOCHS = 10  # noisy steps can land within tol by luck; they have converged if they stay there
_SHORT_PASS = 1e5  # nanoseconds, below which even whole batches are best left to one kernel, many at a time
_RISING_EPOCHS, _RISE = 3, 1e-12  # a loss that has risen that often, by more than rounding, is on its way up
_NEAR_THE_LIMIT = 0.98  # of the largest stable rate, which is itself an estimate
_LEAST_USUAL_DEVIANCE = 0.5  # that of rows whose η is off by about 1, if their means are about 1


def step_rule(settings: Settings, batch: int, mean_weight: float) -> Rule:
    """The kernels' description of the update that the settings ask for."""
    constants = settings.chosen_optimizer.constants()
    return Rule(
        constants,
        batch,
        mean_weight,
        bool(settings.fit_intercept),
        penalised=False,
        average_from=int(settings.average),
        tuned=False,
    )


def initial_state(
    settings: Settings, start: np.ndarray, loss: Loss, rule: Rule, penalty: Penalty, seed: int | None
) -> OptimizerState:
    """The optimizer's state before the first step, at the start of the settings' schedule."""
    state = OptimizerState(start, loss, rule, Clock(settings.learning_rate), seed)
    if penalty.shrinks:
        state.penalise(penalty.l2_weights, penalty.l1_weights, penalty.lower_bounds, np.zeros(len(start)))
    return state


class Textbook(Stepper):
    """Takes exactly the steps of a given rate or schedule, for one target."""

    def __init__(
        self,
        objective: Objective,
        state: OptimizerState,
        yardstick: Yardstick | None,
        usual_loss: float = 0.0,
    ) -> None:
        """`usual_loss` is one that a sound run stays near or below. If it is 0, it is measured at the start.

        Without a `yardstick`, it cannot be given a tolerance."""
        self.objective, self.state, self._yardstick = objective, state, yardstick
        rows = objective.rows
        self._whole_batch = state.rule.batch >= rows.size.rows
        self._steps = None if self._whole_batch and rows.size.pass_time > _SHORT_PASS else rows.for_steps()
        self._point: Point | None = None
        self._recent_losses: list[float] = []
        self.value = math.inf
        self._start = state.result if yardstick else None
        self._tol = 0.0
        if not usual_loss and state.loss.link:
            self._point = objective.checked_at(self.theta)
            self.value = float(self._point.value[0])
            at_zero = objective.total_value(0 * self.theta) if self.theta.any() else self.value
            usual_loss = max(self.value, at_zero, _LEAST_USUAL_DEVIANCE)
        elif not usual_loss:
            usual_loss = state.loss.mean_at_most(rows.total(target_squares) / rows.size.weight)
            rows.require_finite(np.array(usual_loss))
            if self.theta.any():
                self._point = objective.checked_at(self.theta)
                self.value = float(self._point.value[0])
                usual_loss = max(usual_loss, self.value)
        self.usual_loss, self.ceiling = usual_loss, _BLOWN_UP * usual_loss

    @property
    def theta(self) -> np.ndarray:  # type: ignore[override]
        return self.state.result[None]

    @property
    def updates(self) -> int:  # type: ignore[override]
        return self.state.updates

    @property
    def yardstick(self) -> Yardstick:
        assert self._yardstick
        return self._yardstick

    def advance(self, most: int, tol: float | None) -> Epochs:
        """Take many epochs in one kernel call if the rows offer that, and otherwise one."""
        state, run = self.state, None
        if self._steps:
            run = self._steps.epochs(state, 1 if state.clock.watches_loss else most, self._limits(tol))
        losses, rates = run or self._epoch()
        self.value = float(losses[-1])
        if not math.isfinite(self.value):
            self.objective.rows.check_cells()
        if tol is not None:
            self._tol = tol
            self._recent_losses = [*self._recent_losses, *losses[-_STEADY_EPOCHS:]][-_STEADY_EPOCHS:]
        state.clock.tick(len(losses), self.value)
        return losses, rates

    def _limits(self, tol: float | None) -> Limits:
        """When a run of epochs must report back, since `settled` may be true or the steps have blown up."""
        if tol is None:
            return Limits(-math.inf, 1, self.ceiling)
        low = self.yardstick.threshold(tol)  # the first call starts the direct route, to learn J*
        may_settle_at_once = self._whole_batch or self.value <= low
        return Limits(low, 1 if may_settle_at_once else _STEADY_EPOCHS, self.ceiling)

    def _epoch(self) -> Epochs:
        state, objective = self.state, self.objective
        rate = state.rates(1)[0]
        if self._steps and not self._whole_batch:
            self._steps.epoch(state)
            return [objective.total_value(self.theta)], rate
        # One threaded pass gives both this epoch's loss and the next one's gradient.
        point = objective.at(state.get(THETA)[None]) if state.averaging or not self._point else self._point
        loss_gradient = point.gradient - objective.penalty.ridge_gradient(point.theta)
        state.step(loss_gradient[0] * objective.weight, objective.rows.size.rows)
        self._point = objective.at(self.theta)
        return self._point.value, rate

    def settled(self, tol: float) -> bool:
        if self._whole_batch:
            return self.yardstick.within(self.value, tol)
        steady = len(self._recent_losses) == _STEADY_EPOCHS
        return steady and self.yardstick.within(max(self._recent_losses), tol)

    def within(self, tol: float) -> bool:
        falling = self._recent_losses == sorted(self._recent_losses, reverse=True)
        return self.yardstick.within(self.value, tol) if falling else self.settled(tol)

    def path(self) -> np.ndarray | None:
        return None if self.state.path is None else np.concatenate(self.state.path)[:, None]

    @cached_property
    def _stability(self) -> Stability:
        return Stability(self.objective, self.state, self.usual_loss, self._start)

    def stable_rate(self) -> float:
        return self._stability.safe_rate

    def excess(self) -> float:
        return self.yardstick.excess(self.value)

    def diverging(self, history: History) -> bool:
        if self.value > _RUINED * self.usual_loss:
            return True
        loss = self.state.loss
        has_parabolic_tails = loss.steepest == math.inf and not loss.link
        if not (self._whole_batch and has_parabolic_tails) or self.state.rule.optimizer.is_adaptive:
            return False  # such steps may wander, but do not grow geometrically
        recent = history["loss"][-1 - _RISING_EPOCHS :]
        if len(recent) <= _RISING_EPOCHS and self._start is not None:
            recent = np.concatenate([[self.objective.total_value(self._start[None])], recent])
        rising = bool((np.diff(recent) > _RISE * recent[1:]).all())
        return rising and bool(history["learning_rate"][-1] > _NEAR_THE_LIMIT * self._stability.largest_rate)

    @property
    def separation(self) -> Separation | None:
        return self.yardstick.separation

    def shortfall(self, history: History) -> str:
        assert self._start is not None
        if self.separation:
            return NO_OPTIMUM
        run = ShortRun(self._stability, self.yardstick, self._start, history, self._tol, self._rehearse)
        return diagnose(run)

    def _rehearse(self, schedule: Schedule, epochs: int, shuffle: int) -> np.ndarray:
        """Start again on another schedule, and return J after each epoch. Steps are taken on a copy.

        Each number `shuffle` gives other orders of the rows. Whole batches stop once they are within tol."""
        assert self._start is not None
        state = self.state.restarted(self._start, schedule, shuffle)
        stepper = Textbook(self.objective, state, self._yardstick, self.usual_loss)
        tol = self._tol if self._whole_batch else None
        losses: list[np.ndarray] = []
        while state.clock.epoch < epochs:
            losses.append(np.asarray(stepper.advance(epochs - state.clock.epoch, tol)[0]))
            if not stepper.value < self.ceiling or (tol is not None and stepper.settled(tol)):
                break
        return np.concatenate(losses)
