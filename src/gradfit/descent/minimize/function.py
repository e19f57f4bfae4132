"""A user's function of any number of variables, with its gradient: given, or found by differences."""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gradfit.errors import InputError

EPS = sys.float_info.epsilon

# A central difference reaches this far to each side, as a share of the variable's size.
_WIDEST = EPS ** (1 / 3)  # balances the rounding of f against its third derivative
_NARROWEST = 1e-9  # leaves the difference of the two points seven digits
_SMALLEST_WIDTH = 1e-150  # in absolute terms: its square must not underflow

# Between those limits, it reaches as far as the curvature takes to change f by this share of itself.
_CURVED_SHARE = 1e-7
_WIDTH_TOLERANCE = 30  # a width within this factor of the ideal is not worth two more values of f
_RETREAT = 1000  # by what factor a width shrinks after it has crossed the edge of f's domain
_MOST_WIDTHS = 6  # that many retreats span all the digits of a double
_SECOND_DIFFERENCE_ROUNDING = 8  # f₊ + f₋ − 2f holds four values, each right to two roundings

_DOMAIN_ERRORS = ("math domain", "expected a ")  # how the messages of `math` start, before and from 3.14


class Iterate(NamedTuple):
    """A point, with f and its gradient there."""

    x: np.ndarray
    value: float
    gradient: np.ndarray


class Function:
    """f and its gradient, on flat arrays whatever the shape of the user's x. Outside its domain, f is NaN."""

    def __init__(
        self, f: Callable[..., Any], grad: Callable[..., Any] | None, x0: ArrayLike, args: tuple[Any, ...]
    ) -> None:
        if not callable(f) or not (grad is None or callable(grad)):
            raise InputError("f must be a function of x, and grad None or a function of x.")
        try:
            start = np.array(x0, dtype=float, ndmin=1)
        except (TypeError, ValueError) as error:
            raise InputError(f"x0 must hold real numbers: {error}") from None
        if not (start.size and np.isfinite(start).all()):
            raise InputError("x0 must hold at least one number, and no NaN or infinity.")
        self.f = f
        self.grad = grad
        self.args = args
        self.shape = start.shape
        self.value_count = 0
        self.gradient_count = 0
        self._takes_float = False
        self._curvatures = np.zeros(start.size)  # the second derivatives that the last differences saw
        self.start = self._first_iterate(start.ravel(), given_as_number=np.ndim(x0) == 0)

    def _first_iterate(self, x: np.ndarray, given_as_number: bool) -> Iterate:
        try:
            value = self.value(x)
        except TypeError:
            if not given_as_number:
                raise
            self._takes_float = True  # f takes a number and no array, as those in `math` do
            value = self.value(x)
        if not math.isfinite(value):
            raise InputError(f"f(x0) is {value}. Start where f is finite.")
        gradient = self.gradient(x, value)
        if not np.isfinite(gradient).all():
            raise InputError("The gradient at x0 is not finite. Start where f is smooth.")
        return Iterate(x, value, gradient)

    def at(self, x: np.ndarray) -> Iterate:
        """Evaluate f and its gradient. Where f is not finite, the gradient is NaN."""
        value = self.value(x)
        if not math.isfinite(value):
            return Iterate(x, value, np.full(x.size, np.nan))
        return Iterate(x, value, self.gradient(x, value))

    def value(self, x: np.ndarray) -> float:
        self.value_count += 1
        value = self._call(self.f, x)
        if isinstance(value, float):
            return float(value)
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "fiub":
            raise InputError(f"f must return one real number, not {value!r:.80}.")
        return float(array.item())

    def gradient(self, x: np.ndarray, value: float | None) -> np.ndarray:
        """The gradient at `x`. `value` is f there, if that is known."""
        self.gradient_count += 1
        if self.grad is None:
            value = self.value(x) if value is None else value
            return np.array([self._central_difference(x, j, value) for j in range(len(x))])
        gradient = np.array(self._call(self.grad, x), dtype=float).ravel()
        if gradient.size == x.size:
            return gradient
        if gradient.size == 1 and np.isnan(gradient[0]):
            return np.full(x.size, np.nan)
        raise InputError(f"grad must return {x.size} number(s), one for each variable, not {gradient.size}.")

    def _call(self, function: Callable[..., Any], x: np.ndarray) -> object:
        """Call f or grad on a copy of x. Where NumPy would give NaN or infinity, `math` raises: give NaN."""
        argument = float(x[0]) if self._takes_float else x.reshape(self.shape).copy()
        try:
            return function(argument, *self.args)
        except ArithmeticError:
            return math.nan
        except ValueError as error:
            if str(error).startswith(_DOMAIN_ERRORS):
                return math.nan
            raise

    def _central_difference(self, x: np.ndarray, j: int, value: float) -> float:
        """The derivative by variable j, over a width fitted to f's curvature, and so to any units."""
        centre = float(x[j])
        shifted = x.copy()
        rounding = EPS * abs(value)
        narrowest = max(_NARROWEST * abs(centre), _SMALLEST_WIDTH)
        widest = _WIDEST * max(abs(centre), 1.0)
        width = _ideal_width(value, float(self._curvatures[j]), narrowest, widest)
        slope = math.nan
        for _ in range(_MOST_WIDTHS):
            shifted[j] = high = centre + width
            above = self.value(shifted)
            shifted[j] = low = centre - width
            below = self.value(shifted)
            if not math.isfinite(above - below):  # over the edge of the domain
                widest = width = max(width / _RETREAT, 4 * EPS * abs(centre))
                continue
            slope = (above - below) / (high - low) if abs(above - below) > rounding else 0.0
            second_difference = abs(above + below - 2 * value)
            if second_difference > _SECOND_DIFFERENCE_ROUNDING * rounding:
                curvature = second_difference / width / width
            else:
                curvature = 0.0
            self._curvatures[j] = curvature
            ideal = _ideal_width(value, curvature, narrowest, widest)
            if width / _WIDTH_TOLERANCE < ideal < width * _WIDTH_TOLERANCE:
                break
            width = ideal
        return slope


def _ideal_width(value: float, curvature: float, narrowest: float, widest: float) -> float:
    if not (curvature and value):
        return widest
    return min(max(math.sqrt(_CURVED_SHARE * abs(value) / curvature), narrowest), widest)
