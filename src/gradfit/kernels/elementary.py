"""e^x and log x for vectors of eight doubles, to within two units in the last place.

The C library's versions take one number at a time, and would cost more than reading a row does. With `where`,
this module stands in for NumPy in the formulas of `gradfit.problem.deviance`.
"""

import math

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import (
    ROUNDER,
    Vector,
    binary_exponent,
    clip,
    fma,
    polynomial,
    power_of_two,
    splat,
)
from gradfit.kernels.simd import where as where

_LOG_2, _LOG_2_REST = math.log(2), 2.3190468138462996e-17  # the double, and what it leaves of log 2
_LEAST_ARGUMENT, _GREATEST_ARGUMENT = -709.0, 710.0  # whose powers of two are those of 0 and of infinity
_ONE_IS_LOST = 40.0  # from here on, e^x − 1 rounds to e^x

# (e^r − 1 − r) / r², whose next term is below a double's last digit for |r| ≤ log(2) / 2.
_exp_series = polynomial([1 / math.factorial(k) for k in range(2, 14)])
# (2·artanh(s) − 2s) / s³ in powers of s², likewise for |s| ≤ (√2 − 1) / (√2 + 1).
_log_series = polynomial([2 / k for k in range(3, 23, 2)])


@inner
def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """2^k and e^r − 1, where x = k·log 2 + r and k is the nearest whole number."""
    x = clip(x, splat(_LEAST_ARGUMENT), splat(_GREATEST_ARGUMENT))
    shifted = fma(x, splat(1 / _LOG_2), splat(ROUNDER))
    k = shifted - ROUNDER
    r = fma(k, splat(-_LOG_2_REST), fma(k, splat(-_LOG_2), x))
    return power_of_two(shifted), fma(r * r, _exp_series(r), r)


@inner
def exp(x: Vector) -> Vector:
    """e^x. It is 0 below about 1e-308, and infinite above about 1e308."""
    scale, rest = _exp_parts(x)
    return scale * (1.0 + rest)


@inner
def expm1(x: Vector) -> Vector:
    """e^x − 1, with all its digits near 0."""
    scale, rest = _exp_parts(x)
    return where(x > _ONE_IS_LOST, scale * (1.0 + rest), fma(scale, rest, scale - 1.0))


@inner
def log(x: Vector) -> Vector:
    """log x, for x from 1e-307 to 1e307."""
    k = binary_exponent(x * math.sqrt(2))
    mantissa = x * power_of_two(ROUNDER - k)  # within a factor √2 of 1
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    return fma(k, splat(_LOG_2), fma(s * square, _log_series(square), s + s))


@inner
def log1p(x: Vector) -> Vector:
    """log(1 + x), with all its digits near 0. The last term restores what the sum has rounded away."""
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded
