"""`minimize` with a learning rate given: exactly the optimizer's steps, at the schedule's rates."""

import math

import numpy as np

from gradfit.descent.loop import DECAYED, History
from gradfit.descent.minimize.directions import whole_gradient_state
from gradfit.descent.minimize.function import Function
from gradfit.descent.minimize.searching import Scout
from gradfit.descent.minimize.stepper import FunctionStepper
from gradfit.kernels.update import THETA
from gradfit.optimizers import Optimizer, Plain
from gradfit.schedules import Schedule

# Rises of f above its start, in units of its own scale, that mean divergence.
_RISE_AT_ANY_TIME = 1e20  # momentum or a decaying rate can come back from less
_RISE_AT_THE_END = 100
_TRIAL_STEPS = 200  # enough for an error that grows by 2% a step to grow fiftyfold
_SMALLEST_RATE = 1e-300  # halving stops here, short of underflow


class Scheduled(FunctionStepper):
    """Takes the textbook's steps, and never corrects them."""

    def __init__(self, function: Function, optimizer: Optimizer, schedule: Schedule) -> None:
        super().__init__(function, function.start)
        self._optimizer = optimizer
        self._state = whole_gradient_state(self.theta, optimizer, schedule)
        self._scout = Scout()
        self._last_move = math.inf
        self._last_rate = 0.0
        self._peak_rate = 0.0

        # f's scale is its size, or what it would change by if every variable moved by its own size.
        x, value, gradient = self.start
        scale = max(abs(value), float(abs(gradient) @ np.maximum(abs(x), 1.0)))
        self.ceiling = value + _RISE_AT_ANY_TIME * scale
        self._final_ceiling = value + _RISE_AT_THE_END * scale

    def _step(self) -> float:
        state, before = self._state, self.theta
        rate = float(state.rates(1)[0, 0])
        state.step(self.current.gradient, 1)
        self._move_to(self.function.at(state.get(THETA)))
        state.clock.tick(1, self.current.value)
        self._last_move = self.distance_to(before)
        self._last_rate = rate
        self._peak_rate = max(self._peak_rate, rate)
        return rate

    def within(self, tol: float) -> bool:
        return not self.stalled and self._last_move <= tol and self._scout.confirms(self, tol)

    def diverging(self, history: History) -> bool:
        """Whether f ended far above its start or, under plain descent, above it and rising ever faster."""
        values = np.concatenate([[self.start.value], history["loss"]])
        rises = np.diff(values[-4:])
        accelerating = len(rises) == 3 and 0 < rises[0] < rises[1] < rises[2]
        if accelerating and self._optimizer == Plain():
            return self.current.value > self.start.value
        return self.current.value > self._final_ceiling

    def stable_rate(self) -> float:
        """Half of a constant rate at which a trial run ends no higher than it started."""
        rate = self._peak_rate
        while rate > _SMALLEST_RATE:
            rate /= 2
            if self._descends_at(rate):
                break
        return rate / 2

    def _descends_at(self, rate: float) -> bool:
        trial = Scheduled(self.function, self._optimizer, rate)
        for _ in range(_TRIAL_STEPS):
            trial.advance(1, None)
            if not trial.current.value <= self._final_ceiling:
                return False
        return trial.current.value <= self.start.value

    def _remedy(self) -> str:
        if self._last_rate < self._peak_rate / DECAYED:
            return "The rate may have decayed too fast: use less decay, or leave learning_rate='auto'."
        return "Raise max_iter, try another rate, or leave learning_rate='auto'."
