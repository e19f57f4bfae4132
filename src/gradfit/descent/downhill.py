"""Steppers for any smooth function: x ← x + λ·p, with λ from a schedule or from a line search."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from gradfit.descent.function import Function
from gradfit.descent.inverse import EPS
from gradfit.descent.loop import Ending, Epochs, History, Stepper, descend
from gradfit.kernels.secant import relative_distance, remember, secant_direction
from gradfit.kernels.update import THETA, Rule
from gradfit.optimizers import Optimizer, Plain
from gradfit.problem.loss import SQUARED
from gradfit.rows.walk import Walk
from gradfit.schedules import Clock, Schedule

_PATH_CELLS = 1 << 24
_FAR = 1e100  # an x this large, with f still falling, is taken to mean that f has no minimum
_BLOWN_UP, _RUINED = 1e20, 100  # rises of f, in its own scale: at any time, and when the run ends


class Spot(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray


class Downhill(Stepper):
    """An epoch is one step. `tol` is the distance left to a minimum, relative to each variable's size."""

    def __init__(self, function: Function, start: Spot | None = None) -> None:
        self.function = function
        self.here = start or Spot(function.start, function.first_value, function.first_gradient)
        self.first, self.theta = self.here, self.here.x
        self.unbounded = False
        self._largest = abs(self.theta)
        self._path, self._stride = [self.theta], 1
        self._guide: Downhill | None = None
        self._guided = False

    @abstractmethod
    def _step(self) -> float:
        """Move, and return λ."""

    def advance(self, most: int, tol: float | None) -> Epochs:
        rate = 0.0 if self.stalled else self._step()
        self.updates += 1
        if self.updates % self._stride == 0:
            self._path.append(self.theta)
            if (
                len(self._path) > 2
                and len(self._path) % 2
                and len(self._path) * self.theta.size > _PATH_CELLS
            ):
                self._path, self._stride = self._path[::2], 2 * self._stride
        return [self.here.value], [rate]

    def path(self) -> np.ndarray:
        """The start and every step. Steps are thinned evenly rather than fill the memory."""
        return np.array(self._path + [self.theta] * bool(self.updates % self._stride))

    def _move_to(self, spot: Spot) -> None:
        if spot.value == -math.inf or (spot.value < self.first.value and spot.x.dot(spot.x) > _FAR**2):
            self.unbounded = self.stalled = True
        else:
            self.here, self.theta = spot, spot.x

    def _at(self, x: np.ndarray) -> Spot:
        value = self.function.value(x)
        return Spot(x, value, self.function.gradient(x, value) if math.isfinite(value) else x * math.nan)

    def _distance(self, other: np.ndarray) -> float:
        return relative_distance(self.theta, other, self._largest)

    def _confirmed(self, tol: float) -> bool:
        """Small steps may only mean slow ones. The fastest route from here shows how far there is to go."""
        if self._guide is None or self.here.value < self._guide.here.value - 1e-9 * abs(self.here.value):
            self._guide = Searching(self.function, start=self.here)
            self._guide._largest = self._largest.copy()
            self._guided = descend(self._guide, 1000, tol / 10).ending is Ending.CONVERGED
        if not self._guided:
            return False
        level = self.here.value <= self._guide.here.value + 4 * EPS * abs(self.here.value)
        return self._distance(self._guide.theta) <= tol or (level and self._guide.stalled)

    def shortfall(self, history: History) -> str:
        if self.unbounded:
            return "f falls without bound: it has no minimum in this direction."
        return f"The gradient's largest entry is still {abs(self.here.gradient).max():.1e}. {self._remedy()}"

    @abstractmethod
    def _remedy(self) -> str: ...


def _walk(start: np.ndarray, optimizer: Optimizer, schedule: Schedule) -> Walk:
    rule = Rule(optimizer.constants(), 1, 1.0, True, False, 0, False)
    return Walk(start, SQUARED, rule, Clock(schedule), None)


class Searching(Downhill):
    """Finds each λ by a line search. p is an optimizer's, or else the gradient turned by the curvature that
    the last steps have shown."""

    def __init__(self, function: Function, optimizer: Optimizer | None = None, start: Spot | None = None):
        super().__init__(function, start)
        n = self.theta.size
        self._walk = optimizer and _walk(0 * self.theta, optimizer, 1.0)
        kept = 0 if optimizer else min(max(3000 // n, 8), 30)
        self._pairs, self._bends = np.empty((2, kept, n)), np.empty(kept)
        self._count = self._idle = 0
        self._length = 0.0
        self._recent = [math.inf] * 3  # the sizes of the last moves
        self._resting = False  # at a minimum, as far as doubles can tell

    def _direction(self) -> np.ndarray:
        gradient = self.here.gradient
        if walk := self._walk:
            walk.put(THETA, 0 * gradient)
            walk.step(gradient, 1)
            return walk.get(THETA)
        if self._count:
            return np.asarray(secant_direction(self._pairs, self._bends, self._count, gradient))
        return -gradient

    def _step(self) -> float:
        before = self.here
        direction = self._direction()
        found = self._search(direction, 1.0 if self._count else self._length)
        if not found and (self._count or self._walk):  # forget, and try once more
            self._count = 0
            if self._walk:
                self._walk.forget_moments()
            found = self._search(self._direction(), 0.0)
        if not found or self._idle > 10:
            self.stalled, self._resting = True, self._turns_nearby()
            return 0.0
        length, spot = found
        self._move_to(spot)
        size = self._distance(before.x)
        fell = spot.value < before.value or size < min(self._recent)
        self._idle, self._recent = 0 if fell else self._idle + 1, [*self._recent[1:], size]
        if self._walk:
            self._length = 1.5 * length
        else:
            ends = before.x, spot.x, before.gradient, spot.gradient
            self._count = remember(self._pairs, self._bends, self._count, *ends)
        return length

    def _search(self, direction: np.ndarray, length: float) -> tuple[float, Spot] | None:
        """A λ at which f is lower and its slope along `direction` flatter (Wolfe). It tries `length` first.

        f may be neither convex nor defined all along the line, so values bound the search, as well as slopes.
        """
        x, value, gradient = self.here
        start = float(gradient.dot(direction))
        if not -math.inf < start < 0:
            return None
        flat = -start * (0.9 if self._count else 0.3)
        length = length or 0.1 * (float(abs(x).max()) or 1.0) / float(abs(direction).max())
        rounding = 4 * EPS * abs(value)
        low, low_value, low_slope = 0.0, value, start
        high, high_value = math.inf, math.nan
        best = None
        for _ in range(200):
            trial = x + (direction if length == 1 else length * direction)
            reached = self.function.value(trial)
            slope = math.nan
            if reached == -math.inf or (reached < low_value and length > 1e9 and abs(trial).max() > _FAR):
                return length, Spot(trial, -math.inf, gradient)
            if reached <= min(low_value, value + 1e-4 * length * start) + rounding:
                spot = Spot(trial, reached, self.function.gradient(trial, reached))
                slope = float(spot.gradient.dot(direction))
                if abs(slope) <= flat:
                    return length, spot
                if reached < (best[1].value if best else value - rounding) and math.isfinite(slope):
                    best = length, spot
            if slope < 0:
                low, low_value, low_slope = length, reached, slope
            else:
                high, high_value = length, reached
            if high == math.inf:
                length *= 4 if length < 1e3 else 100
                continue
            span = high - low
            if span < 1e-3 * high or np.array_equal(x + low * direction, x + high * direction):
                break
            bend = high_value - low_value - low_slope * span  # of the parabola through both ends
            share = -low_slope * span / (2 * bend) if bend > 0 else 0.2
            length = low + span * min(max(share, 0.1 if low else 0.01), 0.9)
        return best

    def _turns_nearby(self) -> bool:
        """Whether the slope downhill vanishes within a short way, or is too slight for f's digits to show."""
        x, value, gradient = self.here
        if not gradient.any():
            return True
        downhill = -gradient / abs(gradient).max()
        move = downhill * (1e-5 * max(float(abs(x).max()), min(float(self._largest.max()), 1.0)) or 1e-5)
        return bool(-gradient @ move <= 8 * EPS * abs(value) or self._at(x + move).gradient @ downhill >= 0)

    def within(self, tol: float) -> bool:
        if self.stalled:
            return self._resting
        if max(self._recent) > tol:
            return False
        return not self._walk or self._confirmed(tol)

    def _remedy(self) -> str:
        if not self.stalled:
            return "Raise max_iter" + ", or leave optimizer='auto'" * bool(self._walk) + "."
        wrong = "grad may not be the gradient of f, or " * bool(self.function.grad)
        return f"No step downhill lowers f: {wrong}f is not smooth here, or its domain ends."


class Scheduled(Downhill):
    """Takes exactly the optimizer's steps, at the schedule's rates."""

    def __init__(self, function: Function, optimizer: Optimizer, schedule: Schedule) -> None:
        super().__init__(function)
        self.optimizer, self._walk = optimizer, _walk(self.theta, optimizer, schedule)
        x, value, gradient = self.first
        self._scale = max(abs(value), float(abs(gradient) @ np.maximum(abs(x), 1.0)))
        self.ceiling = value + _BLOWN_UP * self._scale
        self._moved, self._rates = math.inf, [0.0, 0.0]  # the largest rate so far, and the last

    def _step(self) -> float:
        walk, before = self._walk, self.theta
        rate = float(walk.rates(1)[0, 0])
        walk.step(self.here.gradient, 1)
        self._move_to(self._at(walk.get(THETA)))
        walk.clock.tick(1, self.here.value)
        self._moved, self._rates = self._distance(before), [max(self._rates[0], rate), rate]
        return rate

    def within(self, tol: float) -> bool:
        return not self.stalled and self._moved <= tol and self._confirmed(tol)

    def diverging(self, history: History) -> bool:
        rises = np.diff(np.concatenate([[self.first.value], history["loss"]])[-4:])
        growing = len(rises) == 3 and 0 < rises[0] < rises[1] < rises[2] and self.optimizer == Plain()
        return self.here.value > self.first.value + (0.0 if growing else _RUINED * self._scale)

    def stable_rate(self) -> float:
        """Half of a constant rate at which a trial run ends no higher than it started."""
        rate = self._rates[0]
        while rate > 1e-300:
            rate /= 2
            trial = Scheduled(self.function, self.optimizer, rate)
            highest = self.first.value + _RUINED * self._scale
            stayed = all(trial.advance(1, None)[0][0] <= highest for _ in range(200))
            if stayed and trial.here.value <= self.first.value:
                break
        return rate / 2

    def _remedy(self) -> str:
        if self._rates[1] < self._rates[0] / 4:
            return "The rate may have decayed too fast: use less decay, or leave learning_rate='auto'."
        return "Raise max_iter, try another rate, or leave learning_rate='auto'."
