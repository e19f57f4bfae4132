"""What the steppers of `minimize` share: x ← x + λ·p, one step an epoch, and the path that this leaves."""

import math
from abc import abstractmethod

import numpy as np

from gradfit.descent.loop import Epochs, History, Stepper
from gradfit.descent.minimize.function import Function, Iterate
from gradfit.kernels.lbfgs import dot, relative_distance

FAR = 1e100  # an x this large, with f still falling, is taken to mean that f has no minimum
_PATH_CELLS = 1 << 24  # 128 MB of doubles


class _Path:
    """The start and every step. Rather than fill the memory, it keeps every second, then every fourth."""

    def __init__(self, start: np.ndarray) -> None:
        self._kept = [start]
        self._last = start
        self._steps = 0
        self._stride = 1

    def append(self, x: np.ndarray) -> None:
        self._last = x
        self._steps += 1
        if self._steps % self._stride:
            return
        self._kept.append(x)
        count = len(self._kept)
        if count * x.size > _PATH_CELLS and count % 2 == 1:  # an odd count keeps both of its ends
            self._kept = self._kept[::2]
            self._stride *= 2

    def array(self) -> np.ndarray:
        if self._steps % self._stride:
            return np.array([*self._kept, self._last])
        return np.array(self._kept)


class FunctionStepper(Stepper):
    """A stepper on a `Function`. Its `tol` is the distance to a minimum, relative to each variable's size."""

    def __init__(self, function: Function, start: Iterate) -> None:
        self.function = function
        self.start = start
        self.current = start
        self.theta = start.x
        self.largest = abs(start.x)  # the size that each variable has reached
        self._unbounded = False
        self._path = _Path(start.x)

    @abstractmethod
    def _step(self) -> float:
        """Move, and return λ."""

    @abstractmethod
    def _remedy(self) -> str:
        """What the user can do about a run that has fallen short."""

    def advance(self, most: int, tol: float | None) -> Epochs:
        rate = 0.0 if self.stalled else self._step()
        self.updates += 1
        self._path.append(self.theta)
        return [self.current.value], [rate]

    def path(self) -> np.ndarray:
        return self._path.array()

    def distance_to(self, x: np.ndarray) -> float:
        """How far `x` is from the current point, in the terms of `tol`."""
        return relative_distance(self.theta, x, self.largest)

    def shortfall(self, history: History) -> str:
        if self._unbounded:
            return "f falls without bound: it has no minimum in this direction."
        steepest = abs(self.current.gradient).max()
        return f"The gradient's largest entry is still {steepest:.1e}. {self._remedy()}"

    def _move_to(self, iterate: Iterate) -> None:
        """Make `iterate` the current point, unless it shows that f has no minimum."""
        x, value, _ = iterate
        if value == -math.inf or (value < self.start.value and dot(x, x) > FAR**2):
            self._unbounded = True
            self.stalled = True
        else:
            self.current = iterate
            self.theta = x
