"""What a fit works out for each column from its sums. In NumPy, that would be much of a small fit's time."""

import math

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.problem.basis import Expansion

# A centre of few digits subtracts almost without rounding, and does not depend on the rows' order.
_CENTRE_STEPS = 256  # to a unit
# A column that looks constant gets a unit this much below its value. That tells the passes that its centre
# must be subtracted cell by cell, and not from the sums.
_CONSTANT_UNIT = 1 / 4096

_EPS = float(np.finfo(float).eps)
# A rounding is up to half a unit in the last place, and a computed column has had a few of them.
ROUNDINGS = 2.0
# Sums over many rows, and the factor's own arithmetic, blur any column by about a thousand epsilons.
_ARITHMETIC_BLUR = 2e-13
_MOMENT_ERROR = 8 * _EPS  # of a variance that is a difference of two moments, relative to the larger


@inner
def _power_of_two(value: float) -> float:
    """The next power of two above a value, and 1 for 0."""
    return math.ldexp(1.0, math.frexp(value)[1])


@kernel
def centres_and_units(
    low: np.ndarray, high: np.ndarray, total: np.ndarray, weight: float, n_inputs: int, far: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's centre, its unit, and its *reach*, which is how far it strays from its mean.

    If `far` is above 0, an input is centred only if it lies more than that many times its reach from 0."""
    centres, units, reaches = np.empty(len(low)), np.empty(len(low)), np.empty(len(low))
    for j in range(len(low)):
        mean = min(max(total[j] / weight, low[j]), high[j])
        reach = max(high[j] - mean, mean - low[j])
        if reach > 0:
            unit = _power_of_two(reach)
            centre = np.rint(mean / unit * _CENTRE_STEPS) * unit / _CENTRE_STEPS
        else:
            centre, unit = mean, _power_of_two(abs(mean) * _CONSTANT_UNIT)
        is_near = far == np.inf or (far > 0 and abs(centre) <= far * reach)
        if j < n_inputs and is_near:
            centre, unit = 0.0, _power_of_two(max(-low[j], high[j]))
        centres[j], units[j], reaches[j] = centre, unit, reach
    return centres, units, reaches


@kernel
def variation_and_blur(
    moments: np.ndarray, expansion: Expansion, precision: np.ndarray, has_constant: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each column of the design matrix: its sum of squares, about its mean if a constant term can
    take that up; the length of the error that rounding has left in it; and whether it varies by more.

    `moments` are Σw·a and Σw·a². `precision` is the machine epsilon of each input, or empty for float64's."""
    size, weight = moments.shape[1], moments[1, 0]
    d = size - 1 - len(expansion.parents)
    variations, blurs, varies = np.empty(size), np.empty(size), np.empty(size, np.bool_)
    relative = np.empty(size)  # the data's own rounding, as a share of the column's length
    for j in range(size):
        squares, length = moments[1, j], math.sqrt(moments[1, j])
        if j == 0:
            rounding = 0.0
        elif j <= d:  # it was rounded where it lay, before it was centred
            offset = abs(expansion.centre[j - 1] * expansion.inverse_scale[j - 1])
            epsilon = precision[j - 1] if len(precision) else _EPS
            rounding = ROUNDINGS * epsilon * (length + math.sqrt(weight) * offset)
            relative[j] = rounding / length if length > 0 else 0.0
        else:  # a product has the relative error of its roughest factor
            parent, factor = expansion.parents[j - 1 - d], expansion.factors[j - 1 - d]
            relative[j] = max(relative[1 + parent], relative[1 + factor])
            rounding = length * relative[j]
        variations[j] = squares
        if has_constant and weight:
            mean = moments[0, j] / weight
            variations[j] = weight * max(squares / weight - mean * mean, 0.0)
        blurs[j] = max(rounding, _ARITHMETIC_BLUR * length)
        varies[j] = variations[j] + _MOMENT_ERROR * squares > rounding * rounding
    varies[0] = has_constant and weight > 0
    return variations, blurs, varies
