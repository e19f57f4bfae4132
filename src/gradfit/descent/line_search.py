"""The line search of Newton's method and of `minimize`: a length that meets the strong Wolfe conditions.

With φ(λ) the objective at length λ along a direction, the conditions are

    φ(λ) ≤ φ(0) + c₁·λ·φ′(0)        sufficient decrease (Armijo)
    |φ′(λ)| ≤ c₂·|φ′(0)|            curvature

The search lengthens the step until it has bracketed such a length, then narrows the bracket by interpolation
(Nocedal and Wright, Numerical Optimization, 2006, section 3.5). Near a minimum, values differ by less than
their rounding while slopes still have digits, so there the slope decides (Hager and Zhang, 2005).
"""

import math
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

Payload = TypeVar("Payload")

_SUFFICIENT_DECREASE = 1e-4  # c₁, as Nocedal and Wright advise: almost any true fall will do
VALUE_ROUNDING = 4 * sys.float_info.epsilon  # two values, each right to a unit or two in the last place
_MOST_PROBES = 200  # enough, at a hundredfold each, to cross the range of doubles

# A step that is too short grows fourfold. If five tries are not enough, its scale was wrong, and it leaps.
_GROWTH, _TRIES_BEFORE_LEAPING, _LEAP = 4.0, 5, 100.0

# An interpolated length keeps this share of the bracket from either end, so that the bracket always shrinks.
_MARGIN = 0.1
_MARGIN_FROM_START = 0.01  # smaller, because a first step can be too long by many orders of magnitude
_BLIND_SHARE = 0.2  # how far into the bracket to go when its far end is outside the objective's domain

# Across a kink the slope jumps, and is never flat. A bracket this narrow, for its length, has located it.
_NARROWEST = 1e-3


class Probe(Generic[Payload]):
    """The objective at one length along the direction, with whatever the caller wants back as `payload`.

    `slope` is the derivative by the length. Where it is dear, pass a function that computes it: the search
    calls that at most once, and not at all if the value alone rules the length out.
    """

    __slots__ = ("_slope", "length", "payload", "value")

    def __init__(
        self, length: float, value: float, slope: float | Callable[[], float], payload: Payload
    ) -> None:
        self.length = length
        self.value = value
        self._slope = slope
        self.payload = payload

    @property
    def slope(self) -> float:
        if callable(self._slope):
            self._slope = self._slope()
        return self._slope

    @property
    def knows_slope(self) -> bool:
        """Whether `slope` can be read at no cost."""
        return not callable(self._slope)


def wolfe_search(
    probe: Callable[[float], Probe[Payload]],
    start: Probe[Payload],
    first_length: float,
    *,
    flatness: float,
    longest: float = math.inf,
    value_error: float = 0.0,
) -> Probe[Payload] | None:
    """Find a length that meets the strong Wolfe conditions, trying `first_length` first.

    `probe(length)` evaluates the objective, which need not be convex; outside its domain the value is NaN or
    infinity. `start` is the probe at length 0, and `flatness` is c₂: 0.9 suits a Newton or quasi-Newton step,
    and less asks for a more exact minimum. Values may be off by `value_error`, beyond their own rounding.

    No length beyond `longest` is tried, and that one is accepted if the objective is still descending there.
    So is a value of minus infinity. If no length is flat enough, as at a kink, the answer is the lowest probe
    with a sufficient decrease. It is None if the direction is not downhill, or nothing lower was found.
    """
    first_slope = start.slope
    if not -math.inf < first_slope < 0:
        return None
    flat_slope = flatness * -first_slope
    rounding = VALUE_ROUNDING * abs(start.value) + value_error

    # The objective descends at `near`, and has turned upward by `far`, so a minimum lies between the two.
    near = start
    far: Probe[Payload] | None = None
    lowest = start
    length = min(first_length, longest)
    for tries in range(_MOST_PROBES):
        trial = probe(length)
        if trial.value == -math.inf:
            return trial
        armijo_limit = start.value + _SUFFICIENT_DECREASE * length * first_slope
        decreased = trial.value <= min(armijo_limit, near.value) + rounding
        if decreased and math.isfinite(slope := trial.slope):
            if abs(slope) <= flat_slope or (slope < 0 and length >= longest):
                return trial
            if trial.value < lowest.value:
                lowest = trial
            if slope > 0:
                far = trial
            elif far is not None and (trial.value, slope) == (near.value, near.slope):
                break  # the lengths are now too close together to move the point
            else:
                near = trial
        elif far is not None and trial.value == far.value == near.value:
            break  # the objective is level across the bracket, whatever its slope promised
        else:
            far = trial

        if far is None:
            growth = _GROWTH if tries < _TRIES_BEFORE_LEAPING else _LEAP
            length = min(growth * length, longest)
        elif far.length - near.length > _NARROWEST * far.length:
            length = _interpolate(near, far, rounding)
        else:
            break
    return lowest if lowest.value < start.value - rounding else None


def _interpolate(near: Probe[Payload], far: Probe[Payload], rounding: float) -> float:
    """Estimate the length of the minimum inside a bracket, from what is known of its ends."""
    width = far.length - near.length
    rise = far.value - near.value
    if not math.isfinite(rise):
        share = _BLIND_SHARE
    elif not (far.knows_slope and 0 < far.slope < math.inf):
        share = _parabola_minimum(near.slope * width, rise)
    elif abs(rise) <= rounding:
        share = near.slope / (near.slope - far.slope)  # where a line through the two slopes crosses 0
    else:
        share = _cubic_minimum(near.slope * width, far.slope * width, rise)
    margin = _MARGIN if near.length > 0 else _MARGIN_FROM_START
    return near.length + width * min(max(margin, share), 1 - _MARGIN)


def _parabola_minimum(first_slope: float, rise: float) -> float:
    """The minimum of the parabola that leaves 0 at `first_slope`, and has risen by `rise` at 1."""
    curvature = 2 * (rise - first_slope)
    return -first_slope / curvature if curvature > 0 else _BLIND_SHARE


def _cubic_minimum(first_slope: float, last_slope: float, rise: float) -> float:
    """The minimum of the cubic that descends at 0, climbs at 1, and rises by `rise` between the two."""
    d1 = first_slope + last_slope - 3 * rise
    d2 = math.sqrt(d1 * d1 - first_slope * last_slope)
    return 1 - (last_slope + d2 - d1) / (last_slope - first_slope + 2 * d2)
