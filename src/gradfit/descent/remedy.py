"""Finding the rate, schedule and number of epochs with which a run that fell short would do better.

No plan is offered on a guess. It has been foretold from the bowl's curvature, or rehearsed, or both.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.descent.bowl import Bowl
from gradfit.descent.loop import History, floor_to_two_digits
from gradfit.descent.stability import Stability
from gradfit.descent.yardstick import Yardstick
from gradfit.schedules import Clock, Exponential, InversePower, InverseTime, Schedule, Staircase

_HORIZONS = (30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)  # epochs over which a plan's rate decays
_FIRST_HORIZON = 300  # a run that had this many epochs is not offered a more hurried decay
_FALLS = (10, 100, 1000, 100_000)  # factors by which the rate may fall over the horizon
_PATIENCE, _USUAL_EPOCHS = 10, 1000  # a run keeps its rate if it needs no more than 10 times its epochs
_ADAPTIVE_SHARES = (0.1, 1.0)  # of the way to the optimum: first steps to try, where the rate is their length
_WORTHWHILE = 10  # a plan that does not reach tol must divide the excess by this

# Margins. Another shuffle gives another excess, which like a χ² seldom exceeds eight times its mean.
_BIAS_MARGIN, _NOISE_MARGIN = 2, 8
_SHUFFLES, _SHUFFLE_MARGIN = 2, 4
_SPARE_SHARE, _SPARE_EPOCHS = 0.1, 10  # a plan has these beyond its need, for noisy steps to prove steady

# Nanoseconds, as counted and not as timed, so that the same run always gets the same advice.
_REHEARSAL_TIME = 5e7  # for all the rehearsals of one warning
_PLAN_TIME = 1e10  # a plan that takes longer than this, and far longer than the run, is not offered
_EPOCH_TIME, _CALLED_EPOCH_TIME = 200, 50_000  # within a kernel, and with calls from Python
_ROW_TIME, _UPDATE_TIME, _PASSES_AN_EPOCH = 3, 20, 3


@dataclass(frozen=True)
class ShortRun:
    """A run of the textbook's steps that has not reached `tol`."""

    stability: Stability
    yardstick: Yardstick
    start: np.ndarray
    history: History
    tol: float
    rehearse: Callable[[Schedule, int, int], np.ndarray]  # see `Textbook._rehearse`

    @cached_property
    def excess(self) -> float:
        """After the last epoch."""
        return self.yardstick.excess(float(self.history["loss"][-1]))

    def excesses(self, losses: np.ndarray) -> np.ndarray:
        """The excess of each of some values of J. That of a loss that is not a number is infinite."""
        losses = np.where(np.isnan(losses), np.inf, losses)
        self.yardstick.excess(float(losses.min()))  # which finds the optimum well enough for all of them
        return np.asarray(np.maximum(losses - self.yardstick.best, 0.0) / (self.yardstick.scale or 1.0))

    @cached_property
    def optimum(self) -> np.ndarray:
        """The optimum's parameters, in the basis of the steps."""
        solver = self.yardstick.solver
        raw = solver.objective.rows.basis.to_raw(solver.theta)
        return np.asarray(self.stability.objective.rows.basis.from_raw(raw)[0])

    @cached_property
    def bowl(self) -> Bowl:
        return Bowl.of(self.stability.objective, self.yardstick.geometry, self.start - self.optimum)

    @cached_property
    def first_rates(self) -> list[float]:
        """Large rates that a better run might start at."""
        if self.stability.state.rule.optimizer.is_adaptive:
            return [share * float(abs(self.start - self.optimum).max()) for share in _ADAPTIVE_SHARES]
        return [self.stability.brisk_rate(float(self.bowl.curvatures[-1]))]


class Remedy(NamedTuple):
    """Settings that do better, and the excess that they will be within."""

    schedule: Schedule
    epochs: int
    excess: float


class _Outlook(NamedTuple):
    """A cautious estimate of a plan's excess, after some of its epochs."""

    epochs: np.ndarray
    excess: np.ndarray

    def epochs_to(self, goal: float) -> int | None:
        """A round number of epochs after which the excess stays within `goal`, or None if it ends above."""
        above = np.flatnonzero(~(self.excess <= goal))
        first = above[-1] + 1 if len(above) else 0
        if first == len(self.epochs):
            return None
        needed = self.epochs[first] * (1 + _SPARE_SHARE) + _SPARE_EPOCHS
        unit = 10 ** max(math.floor(math.log10(needed)) - 1, 1)
        return int(math.ceil(needed / unit) * unit)


def find_remedy(run: ShortRun) -> Remedy | None:
    """The first plan that reaches `tol`, or else about the best of those that lower the excess tenfold."""
    return _Search(run).best()


class _Search:
    """Goes through plans from the quickest up, within one allowance of time for rehearsals."""

    def __init__(self, run: ShortRun) -> None:
        self._run = run
        self._time_left = _REHEARSAL_TIME
        self._patience = max(_PATIENCE * len(run.history["loss"]), _USUAL_EPOCHS)
        state, objective = run.stability.state, run.stability.objective
        self._state, self._n_rows = state, objective.rows.size.rows
        self._whole_batch = run.stability.whole_batch
        self._adaptive = state.rule.optimizer.is_adaptive
        self._epoch_time = _epoch_time(run.stability)
        linear_steps = not (self._adaptive or state.rule.average_from)
        quadratic = state.loss.is_quadratic and objective.penalty.smooth
        self._foreseeable = linear_steps and quadratic and (self._whole_batch or state.shuffles)

    def best(self) -> Remedy | None:
        run, second_best = self._run, None
        for schedule, horizon in self._plans():
            lesser_goal = run.excess / _WORTHWHILE
            if second_best:  # only tol is worth a much longer run than that
                lesser_goal = second_best.excess / _WORTHWHILE if horizon <= self._patience else 0.0
            outlook = self._outlook(schedule, horizon, max(run.tol, lesser_goal))
            if outlook is None:
                continue
            if epochs := outlook.epochs_to(run.tol):
                return Remedy(schedule, epochs, run.tol)
            if lesser_goal and outlook.epochs_to(lesser_goal):
                second_best = Remedy(schedule, horizon, float(outlook.excess[-1]))
        return second_best

    def _plans(self) -> Iterator[tuple[Schedule, int]]:
        """Each schedule to consider, with the epochs to give it. The run's own comes first."""
        own, n_epochs = self._state.clock.schedule, len(self._run.history["loss"])
        most = max(_PATIENCE * n_epochs, _PLAN_TIME / self._epoch_time)
        # A user's function may not be defined for later epochs.
        has_formula = isinstance(own, InverseTime | Exponential | InversePower | Staircase)
        if isinstance(own, int | float) or (has_formula and not self._state.clock.per_step):
            yield own, int(min(self._patience, most, _HORIZONS[-1]))
        settles_by_itself = self._whole_batch and not self._state.loss.hinges
        rates = [rate for rate in map(floor_to_two_digits, self._run.first_rates) if 0 < rate < math.inf]
        for horizon in _HORIZONS:
            if not min(n_epochs, _FIRST_HORIZON) <= horizon <= most:
                continue
            for rate in rates:
                if settles_by_itself:
                    yield rate, horizon
                for fall in self._falls(settles_by_itself):
                    decay = 1 - float(f"{1 - fall ** (-1 / horizon):.2g}")
                    yield Exponential(rate, round(decay, 12)), horizon

    def _falls(self, settles_by_itself: bool) -> tuple[int, ...]:
        if settles_by_itself and not self._adaptive:
            return ()
        return _FALLS if self._foreseeable else _FALLS[2:]  # rehearsals are dear, and a deep fall is safer

    def _outlook(self, schedule: Schedule, horizon: int, goal: float) -> _Outlook | None:
        """What a plan will do. None if it is seen to miss `goal`, or if there is no telling."""
        foretold = self._foretell(schedule, horizon) if self._foreseeable else None
        if foretold is not None:
            if not foretold.epochs_to(goal):
                return None
            horizon = foretold.epochs_to(self._run.tol) or horizon
        shuffles = _SHUFFLES if self._state.shuffles else 1
        if shuffles * horizon * self._epoch_time > self._time_left:
            return foretold
        margin = _SHUFFLE_MARGIN if self._state.shuffles else 1
        worst = np.zeros(1)
        for shuffle in range(shuffles):
            losses = self._run.rehearse(schedule, horizon, shuffle)
            self._time_left -= len(losses) * self._epoch_time + _CALLED_EPOCH_TIME
            excess = margin * self._run.excesses(losses)
            if not excess[-1] <= goal:
                return None
            worst = np.maximum(worst, excess)
        if not self._whole_batch:  # one good epoch at the end may be luck
            worst[-_SPARE_EPOCHS:] = worst[-_SPARE_EPOCHS:].max()
        return _Outlook(np.arange(1, len(worst) + 1), worst)

    def _foretell(self, schedule: Schedule, horizon: int) -> _Outlook:
        run = self._run
        rates = Clock(schedule).rates(0, horizon)
        epochs, bias, noise = run.bowl.forecast(self._state.rule, self._n_rows, rates, run.yardstick.best)
        return _Outlook(epochs, (_BIAS_MARGIN * bias + _NOISE_MARGIN * noise) / (run.yardstick.scale or 1.0))


def _epoch_time(stability: Stability) -> float:
    """Roughly how many nanoseconds an epoch takes."""
    rows, state = stability.objective.rows, stability.state
    updates = math.ceil(rows.size.rows / state.rule.batch)
    overhead = _CALLED_EPOCH_TIME if rows.sparse or rows.on_gpu else _EPOCH_TIME
    passes = _PASSES_AN_EPOCH * (rows.size.pass_time + rows.visit_time)
    stepping = _ROW_TIME * rows.size.rows + updates * (_UPDATE_TIME + (0 if rows.sparse else state.size))
    return float(overhead + passes + stepping)
