"""The loss of `gradfit.problem.loss`, compiled for vectors of eight rows."""

from typing import Any

import numpy as np
from numba.extending import overload_method

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import (
    LANES,
    VectorType,
    address_of,
    clip,
    first_lane,
    fma,
    load,
    load_some,
    prefetch,
    splat,
    store,
    total,
)
from gradfit.problem.loss import LossConstants, value_and_slope

# A pass gives one row of sums for each target: the loss, and then its gradient, with the intercept's first.
VALUE, GRADIENT = range(2)
# Meanwhile a target's loss and its intercept's gradient are tallied in one vector each.
SLOPE_TALLY, N_TALLIES = LANES, 2 * LANES

overload_method(VectorType, "clip")(
    lambda vector, low, high: lambda vector, low, high: clip(vector, low, high)
)
_value_and_slope = inner(value_and_slope)


@inner
def _is_squared(loss: LossConstants) -> bool:
    return loss.greatest_slope == np.inf and loss.curvature == 1.0 and loss.dead_high == 0.0


@inner
def _in_every_lane(loss: LossConstants) -> Any:
    return LossConstants(
        splat(loss.dead_low),
        splat(loss.dead_high),
        splat(loss.least_slope),
        splat(loss.greatest_slope),
        splat(loss.curvature),
        splat(loss.half_inverse_curvature),
    )


@inner
def slope_at(loss: LossConstants, dot: float, intercept: float, y: float) -> Any:
    """The slope of the loss for one row, whose η is `intercept` + `dot`."""
    if _is_squared(loss):
        return dot + (intercept - y)
    return first_lane(_value_and_slope(_in_every_lane(loss), splat(dot), splat(y - intercept))[1])


@inner
def to_slopes(
    loss: LossConstants, dots: Any, count: int, intercept: float, y: Any, w: Any, tallies: Any, at: int
) -> None:
    """Turn `dots`, the products θ·x of `count` rows, into their weighted slopes, and add to the tallies."""
    values, slopes, constants = load(tallies, at), load(tallies, at + SLOPE_TALLY), _in_every_lane(loss)
    for i in range(0, count, LANES):
        prefetch(address_of(y, i + 2 * count))
        prefetch(address_of(w, i + 2 * count))
        weight = load_some(w, i, count - i)
        # The loss depends on η − y alone. Taking the intercept from y, and not adding it to η, loses no
        # digits to a target that lies far from 0.
        eta, target = load_some(dots, i, count - i), load_some(y, i, count - i) - splat(intercept)
        if _is_squared(loss):
            slope = eta - target
            value = splat(0.5) * slope * slope
        else:
            value, slope = _value_and_slope(constants, eta, target)
        weighted_slope = weight * slope
        values = fma(weight, value, values)
        slopes = slopes + weighted_slope
        store(dots, i, weighted_slope)
    store(tallies, at, values)
    store(tallies, at + SLOPE_TALLY, slopes)


@inner
def close_tallies(tallies: np.ndarray, sums: np.ndarray) -> None:
    """Write each target's loss, and its intercept's gradient, to its row of `sums`."""
    for target in range(len(sums)):
        sums[target, VALUE] = total(load(tallies, target * N_TALLIES))
        sums[target, GRADIENT] = total(load(tallies, target * N_TALLIES + SLOPE_TALLY))
