"""Choosing the basis that a fit works in, where the columns are centred and about 1 in size."""

from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.linalg.structure import can_be_dense
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import Rows

# A centre of few digits subtracts almost without rounding, and does not depend on the rows' order.
_CENTRE_STEPS = 256  # to a unit
# A column that looks constant gets a unit this much below its value. That tells the kernels that its centre
# must be subtracted cell by cell, and not from the sums.
_CONSTANT_UNIT = 1 / 4096
# Centring fills a sparse column, so it is only for those that lie this many times their reach from 0, which
# must be full already. Leaving the centre in then costs under one digit.
_FAR_FROM_ZERO = 8
_SMALLEST_TARGET = 1e-153  # whose square is still a normal double
_MOST_CANCELLATION = 1e12  # between a polynomial's raw terms, which leaves its predictions four digits


class Conditioning(NamedTuple):
    basis: Basis
    origin: np.ndarray  # a value near each target's mean


def condition(rows: Rows, penalty: Penalty) -> Conditioning:
    """Choose the basis for some raw rows. A probe is enough, unless powers would magnify what it missed."""
    terms, n_inputs = rows.basis.terms, rows.basis.terms.n_inputs
    ranges = rows.probe() if terms.linear else rows.ranges()
    rows.require_finite(ranges.total)
    targets, varying = slice(n_inputs, None), _unlike_indicators(ranges.low, ranges.high, rows)
    low, high, mean = ranges.low[varying], ranges.high[varying], ranges.mean[varying]

    reach = np.maximum(high - mean, mean - low)
    unit = _power_of_two(reach)
    centre = np.rint(mean / unit * _CENTRE_STEPS) * unit / _CENTRE_STEPS
    if np.count_nonzero(reach) < len(reach):
        constant = reach == 0
        centre[constant], unit[constant] = mean[constant], _power_of_two(abs(mean[constant]) * _CONSTANT_UNIT)
    inputs = slice(len(mean) - rows.n_targets)
    if any(0 < each < _SMALLEST_TARGET for each in reach[inputs.stop :].tolist()):
        raise InputError("The target is too small: its squares underflow. Rescale it to at least 1e-150.")

    may_centre = _may_centre(rows, penalty)
    if not terms.linear and (penalty.l2 or not may_centre):
        offsets = np.zeros(len(ranges.low))
        offsets[varying] = np.where(reach > 0, abs(centre) / unit, 0.0)
        _refuse_lost_powers(rows, offsets[:n_inputs])
    if rows.sparse or not may_centre:
        is_far = abs(centre[inputs]) > (_FAR_FROM_ZERO if terms.linear else 1) * reach[inputs]
        keeps_centre = is_far & may_centre
        unit[inputs] = np.where(keeps_centre, unit[inputs], _power_of_two(np.maximum(-low, high)[inputs]))
        centre[inputs] *= keeps_centre
    if not isinstance(varying, slice):
        centres, units = np.zeros(len(ranges.low)), np.ones(len(ranges.low))
        centres[varying], units[varying] = centre, unit
        centre, unit = centres, units
    return Conditioning(rows.basis.recentred(centre[:n_inputs], unit[:n_inputs]), centre[targets])


def _unlike_indicators(low: np.ndarray, high: np.ndarray, rows: Rows) -> np.ndarray | slice:
    """The inputs that need a centre or a scale, and the targets.

    A sparse column from 0 to 1 needs neither."""
    if not rows.sparse:
        return slice(None)
    needs_one = (low != 0) | (high != 1)
    needs_one[rows.basis.terms.n_inputs :] = True
    return np.flatnonzero(needs_one)


def _may_centre(rows: Rows, penalty: Penalty) -> bool:
    """Centring moves the intercept, and mixes a polynomial's terms.

    The penalty must be able to follow that."""
    if rows.basis.terms.linear:
        return penalty.fit_intercept
    return penalty.smooth and (can_be_dense(rows) or (penalty.fit_intercept and not penalty.l2))


def _power_of_two(values: np.ndarray) -> np.ndarray:
    """The next power of two above each value, and 1 for 0."""
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def _refuse_lost_powers(rows: Rows, offsets: np.ndarray) -> None:
    """A penalty or a bound is on the raw coefficients, which high powers of a column like a year swamp."""
    worst, degree = int(np.argmax(offsets)), len(rows.basis.terms.ends)
    has_all_powers = (rows.basis.terms.factors == worst).sum() >= degree - 1
    if offsets[worst] > _MOST_CANCELLATION ** (1 / degree) and has_all_powers:
        raise InputError(
            f"Column {rows.names()[worst]!r} lies so far from 0 that its raw powers up to {degree} cannot be "
            "told apart in double precision, and a penalty or a constraint needs them. Subtract a round "
            "number from the column, or lower the degree."
        )
