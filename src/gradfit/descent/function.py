"""A user's function of any number of variables, with its gradient: given, or found by differences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gradfit.descent.inverse import EPS
from gradfit.errors import InputError

_WIDEST = EPS ** (1 / 3)  # of a variable's size: balances rounding against the third derivative
_NARROWEST = 1e-9


class Function:
    """Takes and gives flat arrays, whatever the shape of the user's x. Outside its domain, f is NaN."""

    def __init__(self, f: Callable[..., Any], grad: Any, x0: Any, args: tuple[Any, ...]) -> None:
        if not callable(f) or not (grad is None or callable(grad)):
            raise InputError("f must be a function of x, and grad None or a function of x.")
        try:
            start = np.array(x0, dtype=float, ndmin=1)
        except (TypeError, ValueError) as error:
            raise InputError(f"x0 must hold real numbers: {error}") from None
        if not (start.size and np.isfinite(start).all()):
            raise InputError("x0 must hold at least one number, and no NaN or infinity.")
        self.f, self.grad, self.args = f, grad, args
        self.shape, self.start = start.shape, start.ravel()
        self.values = self.gradients = 0  # how many have been computed
        self._scalar = False
        self._bends = np.zeros(start.size)  # the second derivatives that the last differences saw
        try:
            self.first_value = self.value(self.start)
        except TypeError:
            if np.ndim(x0):
                raise
            self._scalar = True  # f takes a number and no array, as those in `math` do
            self.first_value = self.value(self.start)
        if not math.isfinite(self.first_value):
            raise InputError(f"f(x0) is {self.first_value}. Start where f is finite.")
        self.first_gradient = self.gradient(self.start, self.first_value)
        if not np.isfinite(self.first_gradient).all():
            raise InputError("The gradient at x0 is not finite. Start where f is smooth.")

    def _call(self, function: Callable[..., Any], x: np.ndarray) -> Any:
        try:
            return function(float(x[0]) if self._scalar else x.reshape(self.shape).copy(), *self.args)
        except (ArithmeticError, ValueError) as error:  # where NumPy gives NaN or infinity, `math` raises
            if isinstance(error, ValueError) and not str(error).startswith(("math domain", "expected a ")):
                raise
            return math.nan

    def value(self, x: np.ndarray) -> float:
        self.values += 1
        value = self._call(self.f, x)
        if isinstance(value, float):
            return float(value)
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "fiub":
            raise InputError(f"f must return one real number, not {value!r:.80}.")
        return float(array.item())

    def gradient(self, x: np.ndarray, value: float) -> np.ndarray:
        """`value` is f(x)."""
        self.gradients += 1
        if self.grad is None:
            return np.array([self._derivative(x, j, value) for j in range(len(x))])
        gradient = np.array(self._call(self.grad, x), dtype=float).ravel()
        if gradient.size == x.size:
            return gradient
        if gradient.size == 1 and np.isnan(gradient[0]):
            return np.full(x.size, np.nan)
        raise InputError(f"grad must return {x.size} number(s), one for each variable, not {gradient.size}.")

    def _derivative(self, x: np.ndarray, j: int, value: float) -> float:
        """A central difference, over a small share of the distance in which f bends by its own size. That
        suits a variable whatever its units."""
        at, moved = float(x[j]), x.copy()
        widest = _WIDEST * max(abs(at), 1.0)

        def suited(bend: float) -> float:
            wanted = math.sqrt(1e-7 * abs(value) / bend) if bend and value else widest
            return min(max(wanted, _NARROWEST * abs(at), 1e-150), widest)

        width, slope = suited(float(self._bends[j])), math.nan
        for _ in range(6):
            moved[j] = high = at + width
            above = self.value(moved)
            moved[j] = low = at - width
            below = self.value(moved)
            if not math.isfinite(above - below):  # over the edge of the domain
                widest = width = max(width / 1000, 4 * EPS * abs(at))
                continue
            rounding = EPS * abs(value)
            slope = (above - below) / (high - low) if abs(above - below) > rounding else 0.0
            second = abs(above + below - 2 * value)
            self._bends[j] = bend = second / width / width if second > 8 * rounding else 0.0
            before, width = width, suited(bend)
            if before / 30 < width < before * 30:
                break
        return slope
