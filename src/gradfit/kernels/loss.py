"""The loss of `gradfit.problem.loss`, compiled for vectors of eight rows."""

from typing import Any

import numpy as np
from numba.extending import intrinsic, overload_method

from gradfit.kernels import elementary
from gradfit.kernels.compiler import chosen_function, inner
from gradfit.kernels.simd import (
    LANES,
    Int,
    Memory,
    Vector,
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
    where,
)
from gradfit.problem.deviance import LogisticConstants, TweedieConstants, logistic, tweedie
from gradfit.problem.loss import LossConstants, PiecewiseConstants, value_and_slope

# A pass gives one row of sums for each target: the loss, and then its gradient, with the intercept's first.
VALUE, GRADIENT = range(2)
# Meanwhile a target's loss and its intercept's gradient are tallied in one vector each.
SLOPE_TALLY, N_TALLIES = LANES, 2 * LANES

overload_method(VectorType, "clip")(
    lambda vector, low, high: lambda vector, low, high: clip(vector, low, high)
)
_value_and_slope = inner(value_and_slope)
_logistic, _tweedie = inner(logistic), inner(tweedie)


@inner
def _is_squared(loss: PiecewiseConstants) -> bool:
    return loss.greatest_slope == np.inf and loss.curvature == 1.0 and loss.dead_high == 0.0


@inner
def _in_every_lane(loss: PiecewiseConstants) -> PiecewiseConstants:
    return PiecewiseConstants(
        splat(loss.dead_low),
        splat(loss.dead_high),
        splat(loss.least_slope),
        splat(loss.greatest_slope),
        splat(loss.curvature),
        splat(loss.half_inverse_curvature),
    )


@inner
def _piecewise_rows(
    loss: PiecewiseConstants, dots: Vector, intercept: float, y: Vector, weight: Vector
) -> tuple[Vector, Vector]:
    # The loss depends on η − y alone. Taking the intercept from y, and not adding it to η, loses no digits
    # to a target that lies far from 0.
    target = y - intercept
    if _is_squared(loss):
        slope = dots - target
        return 0.5 * slope * slope, slope
    return _value_and_slope(_in_every_lane(loss), dots, target)


@inner
def _logistic_rows(
    loss: LogisticConstants, dots: Vector, intercept: float, y: Vector, weight: Vector
) -> tuple[Vector, Vector]:
    return _logistic(loss, elementary, dots + intercept, y)


@inner
def _tweedie_rows(
    loss: TweedieConstants, dots: Vector, intercept: float, y: Vector, weight: Vector
) -> tuple[Vector, Vector]:
    # A row of no weight must add 0, even if its mean would overflow.
    return _tweedie(loss, elementary, where(weight > 0.0, dots + intercept, 0.0), y)


_FORMULAS = {
    PiecewiseConstants: _piecewise_rows,
    LogisticConstants: _logistic_rows,
    TweedieConstants: _tweedie_rows,
}
# The function that gives the values and the slopes of eight rows under a loss. Only that one is compiled.
_formula_of = intrinsic(lambda _, loss: chosen_function(_FORMULAS[loss.instance_class], loss))


@inner
def slope_at(loss: LossConstants, dot: float, intercept: float, y: float, weight: float) -> Any:
    """The slope of the loss for one row, whose η is `intercept` + `dot`. It is yet to be weighted."""
    return first_lane(_formula_of(loss)(loss, splat(dot), intercept, splat(y), splat(weight))[1])


@inner
def plus_offset(dot: float, offset: np.ndarray | None, row: Int) -> Any:
    """A row's product θ·x, with its offset if there is one."""
    if offset is None:
        return dot
    return dot + offset[row]


@inner
def add_offsets(dots: Memory, count: int, offset: np.ndarray | None, first: int) -> None:
    """Add their offsets, if there are any, to the products θ·x of `count` rows from the `first` on."""
    if offset is not None:
        for i in range(0, count, LANES):
            prefetch(address_of(offset, first + i + 2 * count))
            store(dots, i, load_some(dots, i, count - i) + load_some(offset, first + i, count - i))


@inner
def fetch_offset(offset: np.ndarray | None, row: Int) -> None:
    if offset is not None:
        prefetch(address_of(offset, row))


@inner
def to_slopes(
    loss: LossConstants,
    dots: Memory,
    count: int,
    intercept: float,
    y: Memory,
    w: Memory,
    tallies: Memory,
    at: int,
) -> None:
    """Turn `dots`, the products θ·x of `count` rows, into their weighted slopes, and add to the tallies."""
    values, slopes, formula = load(tallies, at), load(tallies, at + SLOPE_TALLY), _formula_of(loss)
    for i in range(0, count, LANES):
        prefetch(address_of(y, i + 2 * count))
        prefetch(address_of(w, i + 2 * count))
        weight = load_some(w, i, count - i)
        products, targets = load_some(dots, i, count - i), load_some(y, i, count - i)
        value, slope = formula(loss, products, intercept, targets, weight)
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
