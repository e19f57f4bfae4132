"""`minimize` with no learning rate given: each λ comes from a line search."""

from __future__ import annotations  # or those of `probe` would be evaluated at every step

import math
import sys
from collections import deque

import numpy as np

from gradfit.descent.line_search import VALUE_ROUNDING, Probe, wolfe_search
from gradfit.descent.loop import Ending, descend
from gradfit.descent.minimize.directions import LBFGS, Directions, OptimizerDirections
from gradfit.descent.minimize.function import Function, Iterate
from gradfit.descent.minimize.stepper import FAR, FunctionStepper
from gradfit.kernels.lbfgs import dot
from gradfit.optimizers import Optimizer

# The line search's c₂. A quasi-Newton step is about right as it is; any other needs a closer minimum.
_QUASI_NEWTON_FLATNESS, _GRADIENT_FLATNESS = 0.9, 0.3
_FIRST_MOVE = 0.1  # with nothing known of the curvature, try a move of this share of x's size
_SMALL_STEPS = 3  # one step within tol may be chance, but this many in a row are convergence
_MOST_IDLE_STEPS = 10  # steps in a row that neither lower f nor get shorter, before rounding is blamed
_NEARBY = 1e-5  # of x's size: about the width of a central difference, inside which no slope can be trusted

_SCOUT_STEPS = 1000  # `minimize`'s own default
_SCOUT_PRECISION = 0.1  # of tol, so that the scout's own error hardly counts
_CLEARLY_LOWER = 1e-9  # a share of f, far above its rounding


class _Trial:
    """A point on the line being searched. Its gradient is computed only if the search asks for the slope."""

    __slots__ = ("_direction", "_function", "gradient", "value", "x")

    def __init__(self, function: Function, origin: Iterate, direction: np.ndarray, length: float) -> None:
        self._function = function
        self._direction = direction
        self.x = origin.x + (direction if length == 1 else length * direction)
        self.value = function.value(self.x)
        self.gradient = origin.gradient

    def slope(self) -> float:
        self.gradient = self._function.gradient(self.x, self.value)
        return dot(self.gradient, self._direction)


class Searching(FunctionStepper):
    """Searches along each of the `directions` for a length that meets the strong Wolfe conditions."""

    def __init__(self, function: Function, start: Iterate, directions: Directions) -> None:
        super().__init__(function, start)
        self._directions = directions
        self._last_moves = deque([math.inf], maxlen=_SMALL_STEPS)
        self._idle_steps = 0
        self._stalled_at_minimum = False

    def within(self, tol: float) -> bool:
        if self.stalled:
            return self._stalled_at_minimum
        return max(self._last_moves) <= tol

    def _step(self) -> float:
        found = self._search()
        if found is None and self._directions.restart():
            found = self._search()
        if found is None or self._idle_steps > _MOST_IDLE_STEPS:
            self.stalled = True
            self._stalled_at_minimum = self._turns_nearby()
            return 0.0

        length, after = found
        before = self.current
        self._move_to(after)
        self._directions.learn(before, after, length)
        move = self.distance_to(before.x)
        if after.value < before.value or move < min(self._last_moves):
            self._idle_steps = 0
        else:
            self._idle_steps += 1
        self._last_moves.append(move)
        return length

    def _search(self) -> tuple[float, Iterate] | None:
        """Search along the next direction. Returns the length found and the point there, if any is lower."""
        origin, directions = self.current, self._directions
        direction = directions.at(origin.gradient)
        slope = dot(origin.gradient, direction)
        if not slope < 0:
            return None

        def probe(length: float) -> Probe[_Trial | Iterate]:
            trial = _Trial(self.function, origin, direction, length)
            return Probe(length, trial.value, trial.slope, trial)

        start: Probe[_Trial | Iterate] = Probe(0.0, origin.value, slope, origin)
        norm = math.sqrt(dot(direction, direction))
        found = wolfe_search(
            probe,
            start,
            directions.first_length or _modest_length(origin.x, direction),
            flatness=_QUASI_NEWTON_FLATNESS if directions.quasi_newton else _GRADIENT_FLATNESS,
            longest=2 * FAR / norm if 0 < norm < math.inf else sys.float_info.max,
        )
        if found is None:
            return None
        return found.length, Iterate(found.payload.x, found.value, found.payload.gradient)

    def _turns_nearby(self) -> bool:
        """Whether the slope downhill vanishes within a short way, or is too slight for f's digits to show."""
        x, value, gradient = self.current
        if not gradient.any():
            return True
        downhill = -gradient / abs(gradient).max()
        size = max(float(abs(x).max()), min(float(self.largest.max()), 1.0)) or 1.0
        move = _NEARBY * size * downhill
        promised_fall = -gradient @ move
        if promised_fall <= 2 * VALUE_ROUNDING * abs(value):
            return True
        return bool(self.function.at(x + move).gradient @ downhill >= 0)

    def _remedy(self) -> str:
        if not self.stalled:
            return "Raise max_iter."
        causes = "f is not smooth here, or its domain ends"
        if self.function.grad is not None:
            causes = f"grad may not be the gradient of f, or {causes}"
        return f"No step downhill lowers f: {causes}."


def _modest_length(x: np.ndarray, direction: np.ndarray) -> float:
    size = float(abs(x).max()) or 1.0
    return _FIRST_MOVE * size / float(abs(direction).max())


class Scout:
    """Tells a slow stepper how far it has to go, by running L-BFGS ahead of it to the minimum.

    A first-order method's small steps may only be slow ones, so they are no evidence of convergence.
    """

    def __init__(self) -> None:
        self._ahead: Searching | None = None
        self._arrived = False

    def confirms(self, stepper: FunctionStepper, tol: float) -> bool:
        """Whether `stepper` is within `tol` of a minimum."""
        value = stepper.current.value
        if self._ahead is None or value < self._ahead.current.value - _CLEARLY_LOWER * abs(value):
            self._ahead = Searching(stepper.function, stepper.current, LBFGS(stepper.theta.size))
            self._ahead.largest = stepper.largest.copy()
            outcome = descend(self._ahead, _SCOUT_STEPS, _SCOUT_PRECISION * tol)
            self._arrived = outcome.ending is Ending.CONVERGED
        if not self._arrived:
            return False
        if stepper.distance_to(self._ahead.theta) <= tol:
            return True
        # Where rounding stopped the scout, any point that is as low is as good a minimum.
        return self._ahead.stalled and value <= self._ahead.current.value + VALUE_ROUNDING * abs(value)


class SearchingWithOptimizer(Searching):
    """Searches along the directions of an optimizer that the user has named."""

    def __init__(self, function: Function, optimizer: Optimizer) -> None:
        super().__init__(function, function.start, OptimizerDirections(function.start.x.size, optimizer))
        self._scout = Scout()

    def within(self, tol: float) -> bool:
        return super().within(tol) and (self.stalled or self._scout.confirms(self, tol))

    def _remedy(self) -> str:
        if self.stalled:
            return super()._remedy()
        return "Raise max_iter, or leave optimizer='auto'."
