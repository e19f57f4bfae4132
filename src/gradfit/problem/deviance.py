"""The formulas of the losses that have a link: half the deviance of each row, and its derivative by η.

The CPU's kernels compile these very functions, with vectors of eight rows for η and y.
"""

from typing import NamedTuple

from gradfit.problem.per_row import Library, PerRow

# A smaller target counts as 0. That changes no digit of a fit, and keeps mean / target from overflowing.
LEAST_TARGET = 1e-250


class LogisticConstants(NamedTuple):
    """The logistic loss as kernels take it. It has no constant: they know it by this type."""


class TweedieConstants(NamedTuple):
    """A Tweedie loss as kernels take it."""

    power: float  # of the mean, to which the variance is in proportion


def logistic(constants: LogisticConstants, xp: Library, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
    """log(1 + e^η) − y·η and its slope σ(η) − y, for y of 0 or 1. Both keep their digits in either tail."""
    sign = 1.0 - 2.0 * y
    wrong_way = sign * eta
    is_wrong = wrong_way > 0.0
    odds = xp.exp(-abs(eta))  # of the less likely class, so that nothing overflows
    value = xp.where(is_wrong, wrong_way, 0.0) + xp.log1p(odds)
    return value, sign * xp.where(is_wrong, 1.0, odds) / (1.0 + odds)


def tweedie(constants: TweedieConstants, xp: Library, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
    """Half the Tweedie deviance of the mean μ = e^η, and its slope μ^(2 − p) − y·μ^(1 − p).

    With r = log(μ / y), the value is y^(2 − p)·(E(2 − p) − E(1 − p)), where E(k) = (e^(k·r) − 1) / k and
    E(0) = r. Unlike the usual sum of large terms, that keeps its digits when counts are in the millions."""
    power = constants.power
    is_positive = y > LEAST_TARGET
    target = xp.where(is_positive, y, 1.0)
    log_target = xp.log(target)
    ratio = eta - log_target
    if power == 2.0:
        falling = xp.expm1(-ratio)
        return ratio + falling, -falling
    exponent = (2.0 - power) * ratio
    rising, at_zero = xp.expm1(exponent), xp.exp(exponent)
    if power == 1.0:
        value, slope = target * (rising - ratio), target * rising
        return xp.where(is_positive, value, at_zero), xp.where(is_positive, slope, at_zero)
    falling, size = xp.expm1((1.0 - power) * ratio), xp.exp((2.0 - power) * log_target)
    value = size * (rising * (1.0 / (2.0 - power)) + falling * (1.0 / (power - 1.0)))
    return (
        xp.where(is_positive, value, at_zero * (1.0 / (2.0 - power))),
        xp.where(is_positive, size * (rising - falling), at_zero),
    )
