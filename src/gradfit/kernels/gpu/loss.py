"""Triton's copies of the formulas in `gradfit.problem.loss` and `gradfit.problem.deviance`, which it cannot
compile as they stand."""

import triton.language as tl

from gradfit.kernels.gpu.launch import jit
from gradfit.problem.deviance import LEAST_TARGET, LogisticConstants, TweedieConstants
from gradfit.problem.loss import Loss, PiecewiseConstants

N_CONSTANTS = tl.constexpr(len(PiecewiseConstants._fields))  # no loss has more
SQUARES, PIECEWISE, LOGISTIC, TWEEDIE = map(tl.constexpr, range(4))
_FORMULAS = {PiecewiseConstants: PIECEWISE, LogisticConstants: LOGISTIC, TweedieConstants: TWEEDIE}
_LEAST_TARGET = tl.constexpr(LEAST_TARGET)


def formula_of(loss: Loss) -> int:
    """The formula that a kernel is compiled with."""
    return int((SQUARES if loss.is_quadratic else _FORMULAS[type(loss.constants)]).value)


def constants_of(loss: Loss) -> list[float]:
    """A loss's constants, filled up to `N_CONSTANTS`."""
    return [*loss.constants, *[0.0] * (N_CONSTANTS.value - len(loss.constants))]


@jit
def clip(values: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Unlike `tl.clamp`, it keeps NaN."""
    return tl.where(values < low, low, tl.where(values > high, high, values))


@jit
def _piecewise(constants: tl.tensor, residual: tl.tensor) -> tuple[tl.tensor, ...]:
    """`constants` points to the fields of a `PiecewiseConstants`."""
    dead_low, dead_high = tl.load(constants), tl.load(constants + 1)
    least_slope, greatest_slope = tl.load(constants + 2), tl.load(constants + 3)
    curvature, half_inverse_curvature = tl.load(constants + 4), tl.load(constants + 5)
    outside = residual - clip(residual, dead_low, dead_high)
    slope = clip(outside * curvature, least_slope, greatest_slope)
    return slope * (outside - slope * half_inverse_curvature), slope


@jit
def _expm1(x: tl.tensor) -> tl.tensor:
    """Near 0, dividing by the logarithm of the rounded e^x cancels its rounding (Kahan's device)."""
    grown = tl.exp(x)
    near_zero = tl.where(grown == 1, x, (grown - 1) * x / tl.log(grown))
    return tl.where(tl.abs(x) < 1, near_zero, grown - 1)


@jit
def _logistic(eta: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, ...]:
    sign = 1 - 2 * y
    wrong_way = sign * eta
    odds = tl.exp(-tl.abs(eta))
    whole = 1 + odds
    value = tl.where(wrong_way > 0, wrong_way, 0.0) + tl.log(whole) + (odds - (whole - 1)) / whole
    return value, sign * tl.where(wrong_way > 0, 1.0, odds) / whole


@jit
def _tweedie(constants: tl.tensor, eta: tl.tensor, y: tl.tensor) -> tuple[tl.tensor, ...]:
    power = tl.load(constants)
    is_positive = y > tl.full((), _LEAST_TARGET, tl.float64)
    log_target = tl.log(tl.where(is_positive, y, 1.0))
    ratio = eta - log_target
    rising, falling = _expm1((2 - power) * ratio), _expm1((1 - power) * ratio)
    size = tl.where(power == 1, y, tl.exp((2 - power) * log_target))
    value = tl.where(power == 2, ratio, rising / (2 - power)) - tl.where(
        power == 1, ratio, falling / (1 - power)
    )
    at_zero = tl.where(power == 2, 0.0, tl.exp((2 - power) * eta))
    return (
        tl.where(is_positive, size * value, at_zero / tl.where(power == 2, 1.0, 2 - power)),
        tl.where(is_positive, size * (rising - falling), at_zero),
    )


@jit
def value_and_slope(
    constants: tl.tensor,
    dots: tl.tensor,
    intercept: tl.tensor,
    y: tl.tensor,
    counts: tl.tensor,
    FORMULA: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The loss and the slope of each row, whose η is `intercept` + `dots`. Where a row does not count, they
    are finite."""
    if FORMULA == SQUARES:
        slope = (intercept - y) + dots
        value = slope * (0.5 * slope)
    elif FORMULA == PIECEWISE:
        value, slope = _piecewise(constants, (intercept - y) + dots)
    elif FORMULA == LOGISTIC:
        value, slope = _logistic(intercept + dots, y)
    else:
        value, slope = _tweedie(constants, tl.where(counts, intercept + dots, 0.0), y)
    return value, slope
