"""The textbook's descent on the raw columns: for each batch, θ ← θ − α·∇J(θ).

The update itself is `gradfit.kernels.update.update`; with one row to a batch, `dense_steps._single_rows`.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.descent.loop import Epochs, History, Stepper
from gradfit.descent.objective import Objective, Point
from gradfit.descent.task import Yardstick
from gradfit.kernels.update import THETA, Rule
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.walk import Walk
from gradfit.schedules import Clock

_BLOWN_UP = 1e20  # times the starting loss: past any rise that a decaying rate comes back from
_RUINED = 100  # times the starting loss, when the run ends
_STEADY_EPOCHS = 10  # noisy steps can land within tol by luck; they have converged if they stay there


def step_rule(settings: Settings, batch: int, mean_weight: float) -> Rule:
    constants = settings.rule.constants()
    return Rule(
        constants, batch, mean_weight, bool(settings.fit_intercept), False, int(settings.average), False
    )


def new_walk(
    settings: Settings, start: np.ndarray, loss: Loss, rule: Rule, penalty: Penalty, seed: int | None
) -> Walk:
    walk = Walk(start, loss, rule, Clock(settings.learning_rate), seed)
    if penalty.l2 or not penalty.smooth:
        walk.penalise(penalty.l2_weights, penalty.l1_weights, penalty.lower_bounds, 0 * start)
    return walk


class Walker(Stepper):
    """Takes a walk through the rows, an epoch at a time."""

    def __init__(self, objective: Objective, walk: Walk, yardstick: Yardstick | None) -> None:
        self.objective, self.walk, self._yardstick = objective, walk, yardstick
        self.whole_batch = walk.rule.batch >= objective.rows.size.rows
        self.value = math.inf

    @property
    def yardstick(self) -> Yardstick:
        assert self._yardstick, "only a stepper with a yardstick is given a tolerance"
        return self._yardstick

    def within(self, tol: float) -> bool:
        return self.yardstick.within(self.value, tol)


class Textbook(Walker):
    def __init__(
        self, objective: Objective, walk: Walk, yardstick: Yardstick | None, usual_loss: float = 0.0
    ) -> None:
        """`usual_loss` is one that a sound run stays near or below. If 0, it is measured at the start."""
        super().__init__(objective, walk, yardstick)
        rows = objective.rows
        self._steps = rows if self.whole_batch and rows.size.pass_time > 1e5 else rows.for_steps()
        self._point: Point | None = None
        self._recent: list[float] = []
        if not usual_loss:
            usual_loss = walk.loss.about(rows.target_squares() / rows.size.weight)
            rows.require_finite(np.array(usual_loss))
            if self.whole_batch or self.theta.any():
                self._point = objective.checked_at(self.theta)
                self.value = float(self._point.value[0])
                usual_loss = max(usual_loss, self.value)
        self.start_loss, self.usual_loss, self.ceiling = self.value, usual_loss, _BLOWN_UP * usual_loss

    @property
    def theta(self) -> np.ndarray:  # type: ignore[override]
        return self.walk.result[None]

    @property
    def updates(self) -> int:  # type: ignore[override]
        return self.walk.updates

    def advance(self, most: int, tol: float | None) -> Epochs:
        walk = self.walk
        low = -math.inf if tol is None else self.yardstick.threshold(tol)
        epochs = self._steps.burst(walk, 1 if walk.clock.watches_loss else most, low, self.ceiling)
        losses, rates = epochs or self._epoch()
        self.value = float(losses[-1])
        if not math.isfinite(self.value):
            self.objective.rows.check_cells()
        if tol is not None:
            self._recent = [*self._recent, *losses[-_STEADY_EPOCHS:]][-_STEADY_EPOCHS:]
        walk.clock.tick(len(losses), self.value)
        return losses, rates

    def _epoch(self) -> Epochs:
        walk, objective = self.walk, self.objective
        rate = walk.rates(1)[0]
        if self.whole_batch:  # one threaded pass gives both this epoch's loss and the next one's gradient
            point = objective.at(walk.get(THETA)[None]) if walk.averaging or not self._point else self._point
            gradient = point.gradient - objective.penalty.ridge_gradient(point.theta)
            walk.step(gradient[0] * objective.weight, objective.rows.size.rows)
            self._point = objective.at(self.theta)
            return self._point.value, rate
        self._steps.epoch(walk)
        return [objective.value(self.theta)], rate

    def settled(self, tol: float) -> bool:
        if self.whole_batch:
            return super().within(tol)
        return len(self._recent) == _STEADY_EPOCHS and self.yardstick.within(max(self._recent), tol)

    def within(self, tol: float) -> bool:
        falling = self._recent == sorted(self._recent, reverse=True)
        return super().within(tol) if falling else self.settled(tol)

    def path(self) -> np.ndarray | None:
        return None if self.walk.path is None else np.concatenate(self.walk.path)[:, None]

    @cached_property
    def _stiffest(self) -> float:
        """The largest eigenvalue of AᵀWA for any batch: exactly for the whole table, else a bound."""
        rows, rule = self.objective.rows, self.walk.rule
        if not self.whole_batch:
            heaviest = rows.total(lambda block: float(block.w.max()) if len(block.w) else 1.0, max)
            return (rows.longest_row() + heaviest * rule.fit_intercept) / rule.mean_weight
        plain = Curvature(
            Penalty(rows.basis), np.zeros(0), False, [(1 / (rule.mean_weight * rows.size.rows), rows)]
        )
        vector, value = np.cos(np.arange(rows.basis.size) * 2.4) + 0.1, 0.0
        for _ in range(100):  # the power method
            vector[0] *= rule.fit_intercept
            vector /= abs(vector).max() or 1.0
            product = plain.through_rows(vector)
            before, value = value, float(vector @ product / (vector @ vector or 1.0))
            vector = product
            if value <= before * (1 + 1e-6):
                break
        return value

    def _limit(self) -> float:
        """The rate up to which the steps are sure not to grow."""
        c, loss = self.walk.rule.optimizer, self.walk.loss
        if c.v_gain:  # each parameter moves by about the rate, whatever its gradient
            residual = self.usual_loss / max(loss.high, -loss.low) if loss.bounded else self.usual_loss**0.5
            return 0.1 * residual / math.sqrt(self._stiffest * self.walk.size)
        bend = 1 / self.usual_loss if loss.kinked else loss.true_k
        gain = c.g_share + c.m_share * c.m_gain / (1 + c.momentum if self.whole_batch else 1 - c.momentum)
        return float(2 / (gain * (bend * self._stiffest + self.objective.penalty.l2_weights.max())))

    def stable_rate(self) -> float:
        return self._limit() / 2

    def diverging(self, history: History) -> bool:
        if self.value > _RUINED * self.usual_loss:
            return True
        loss, recent = self.walk.loss, np.concatenate([[self.start_loss], history["loss"][-4:]])[-4:]
        if not self.whole_batch or loss.bounded or self.walk.rule.optimizer.v_gain:
            return False
        rising = bool((np.diff(recent) > 1e-12 * recent[1:]).all())
        return rising and bool(history["learning_rate"][-1] > 0.98 * self._limit())

    def shortfall(self, history: History) -> str:
        excess = self.yardstick.excess(self.value)
        rates, steps = history["learning_rate"], self.updates / len(history["loss"])
        recent = slice(len(rates) // 2, None)
        # Without noise, the error left would shrink by exp(−pull·Σ rates).
        pull = self._pull() * steps
        if pull * rates[recent].sum() > 3:
            typical = self.yardstick.excess(float(np.mean(history["loss"][recent])))
            source = "The steps overshoot" if self.whole_batch else "Noise from the batches keeps"
            source += ", which keeps" * self.whole_batch
            remedy = (
                "decay faster"
                if rates[-1] < rates[0]
                else f"decay, such as InverseTime({rates[0]:g}, decay=0.05)"
            )
            return f"{source} the loss wobbling at an excess of about {typical:.1e}. Let the rate {remedy}."
        now = f"The excess loss is {excess:.1e}"
        if rates[-1] < rates.max() / 4:
            return (
                f"{now}, and the descent has stalled: the rate decayed too fast, from {rates.max():g} to "
                f"{rates[-1]:.2g}, and is now too small. Use less decay."
            )
        if self.walk.averaging:
            return (
                f"{now}: the average still carries the early steps. Raise max_iter, or start averaging later."
            )
        stable = self.stable_rate()
        if rates[-1] < stable / 2 or self.walk.rule.optimizer.v_gain:
            larger = (
                f"a larger one (about {stable:.1g} is stable)" if rates[-1] < stable / 2 else "a larger one"
            )
            return (
                f"{now} and falling slowly: the learning rate is too small. Use {larger}, or raise max_iter."
            )
        return (
            f"{now} and falling slowly: the rate is too small for the flattest direction, and a "
            "much larger one "
            "would be unstable in the steepest. Raise max_iter, scale the columns, or leave "
            "learning_rate='auto'."
        )

    def _pull(self) -> Any:
        """The share of the error that a step removes for each unit of rate."""
        solver, c = self.yardstick.solver, self.walk.rule.optimizer
        optimum = self.objective.rows.basis.from_raw(solver.objective.rows.basis.to_raw(solver.theta))
        error = self.walk.get(THETA) - optimum[0]
        if c.v_gain:
            return 1 / abs(error).max() / (self.updates**0.5 if c.memory == 1 else 1)
        if self.walk.averaging:
            return 0.0
        gain = c.g_share + c.m_share * c.m_gain / (1 - c.momentum)
        return gain * 2 * (self.value - self.yardstick.best) / (error @ error)
