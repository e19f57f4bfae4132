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
_NEAR_ZERO = tl.constexpr(0.25)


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
    """Near 0 it is Taylor's series, whose next term is below a double's last digit."""
    series = 1 + x / 12
    for k in tl.static_range(11, 1, -1):
        series = 1 + x * series * tl.full((), 1 / k, tl.float64)
    return tl.where(tl.abs(x) < _NEAR_ZERO, x * series, tl.exp(x) - 1)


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
    """The slope is worked out apart, so that steps, which need no value, have registers enough."""
    power = tl.load(constants)
    is_positive = y > tl.full((), _LEAST_TARGET, tl.float64)
    of_mean = tl.exp((2 - power) * eta)
    slope = of_mean - y * tl.exp(tl.where(is_positive, (1 - power) * eta, 0.0))

    log_target = tl.log(tl.where(is_positive, y, 1.0))
    ratio = eta - log_target
    rising = tl.where(power == 2, ratio, _expm1((2 - power) * ratio) / (2 - power))
    falling = tl.where(power == 1, ratio, _expm1((1 - power) * ratio) / (1 - power))
    size = tl.where(power == 1, y, tl.exp((2 - power) * log_target))
    at_zero = of_mean / tl.where(power == 2, 1.0, 2 - power)
    return tl.where(is_positive, size * (rising - falling), at_zero), slope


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
