"""How `minimize` turns a gradient into a direction to search along."""

from abc import ABC, abstractmethod

import numpy as np

from gradfit.descent.minimize.function import Iterate
from gradfit.kernels.lbfgs import store_pair, two_loop_direction
from gradfit.kernels.update import THETA, Rule
from gradfit.optimizers import Optimizer
from gradfit.problem.loss import SQUARED
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.schedules import Clock, Schedule

# L-BFGS does better with more pairs, so it keeps as many as cost next to nothing, within the usual range.
_PAIR_CELLS, _FEWEST_PAIRS, _MOST_PAIRS = 3000, 8, 30
_OPTIMISM = 1.5  # a search starts a little beyond the last length, so that lengths can grow


def whole_gradient_state(start: np.ndarray, optimizer: Optimizer, schedule: Schedule) -> OptimizerState:
    """The regression's own update, set to take one whole gradient at a time, with no penalty or average."""
    rule = Rule(
        optimizer.constants(),
        batch=1,
        mean_weight=1.0,
        fit_intercept=True,
        penalised=False,
        average_from=0,
        tuned=False,
    )
    return OptimizerState(start, SQUARED, rule, Clock(schedule), None)


class Directions(ABC):
    """A source of directions, which may learn from the steps taken along them."""

    first_length: float | None = None  # the length to try along the next direction, if it has an opinion
    quasi_newton = False  # whether the next direction aims at the minimum itself

    @abstractmethod
    def at(self, gradient: np.ndarray) -> np.ndarray:
        """The direction from a point with this gradient."""

    @abstractmethod
    def learn(self, before: Iterate, after: Iterate, length: float) -> None:
        """Take note of a step."""

    @abstractmethod
    def restart(self) -> bool:
        """Forget what was learned. Returns whether that may change the next search."""


class LBFGS(Directions):
    """Limited-memory BFGS: the gradient, corrected by the curvature that the last steps have shown."""

    def __init__(self, size: int) -> None:
        capacity = min(max(_PAIR_CELLS // size, _FEWEST_PAIRS), _MOST_PAIRS)
        self._pairs = np.empty((2, capacity, size))
        self._curvatures = np.empty(capacity)
        self._count = 0

    def at(self, gradient: np.ndarray) -> np.ndarray:
        if not self._count:
            return -gradient
        return two_loop_direction(self._pairs, self._curvatures, self._count, gradient)

    def learn(self, before: Iterate, after: Iterate, length: float) -> None:
        self._count = store_pair(
            self._pairs, self._curvatures, self._count, before.x, after.x, before.gradient, after.gradient
        )
        if self._count:
            self.quasi_newton = True
            self.first_length = 1.0

    def restart(self) -> bool:
        had_pairs = self._count > 0
        self._count = 0
        self.quasi_newton = False
        self.first_length = None
        return had_pairs


class OptimizerDirections(Directions):
    """The step that an optimizer would take at rate 1."""

    def __init__(self, size: int, optimizer: Optimizer) -> None:
        self._origin = np.zeros(size)
        self._state = whole_gradient_state(self._origin, optimizer, 1.0)

    def at(self, gradient: np.ndarray) -> np.ndarray:
        self._state.put(THETA, self._origin)
        self._state.step(gradient, 1)
        return self._state.get(THETA)

    def learn(self, before: Iterate, after: Iterate, length: float) -> None:
        self.first_length = _OPTIMISM * length

    def restart(self) -> bool:
        self._state.forget_moments()
        self.first_length = None
        return True
