"""Choosing the basis that a fit works in, where the columns are centred and about 1 in size."""

from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.kernels.columns import centres_and_units
from gradfit.linalg.structure import can_be_dense
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import Rows

# Centring fills a sparse column, so it is only for those that lie this many times their reach from 0, which
# must be full already. Leaving the centre in then costs under one digit.
_FAR_FROM_ZERO = 8.0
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
    may_centre = _may_centre(rows, penalty)
    if not terms.linear and (penalty.l2 or not may_centre):
        centre, unit, reach = centres_and_units(*ranges, n_inputs, 0.0)
        _refuse_lost_powers(rows, np.where(reach > 0, abs(centre) / unit, 0.0)[:n_inputs])

    far = 0.0  # how far from 0 a column must lie to be centred, in multiples of its reach
    if not may_centre:
        far = np.inf
    elif rows.sparse:
        far = _FAR_FROM_ZERO if terms.linear else 1.0
    centre, unit, reach = centres_and_units(*ranges, n_inputs, far)
    if any(0 < each < _SMALLEST_TARGET for each in reach[n_inputs:].tolist()):
        raise InputError("The target is too small: its squares underflow. Rescale it to at least 1e-150.")
    centre, origin, unit = centre[:n_inputs], centre[n_inputs:], unit[:n_inputs]
    if rows.sparse:  # a column from 0 to 1, such as an indicator, is left as it is
        is_plain = (ranges.low[:n_inputs] == 0) & (ranges.high[:n_inputs] == 1)
        centre[is_plain], unit[is_plain] = 0.0, 1.0
    return Conditioning(rows.basis.recentred(centre, unit), origin)


def _may_centre(rows: Rows, penalty: Penalty) -> bool:
    """Centring moves the intercept, and mixes a polynomial's terms.

    The penalty must be able to follow that."""
    if rows.basis.terms.linear:
        return penalty.fit_intercept
    return penalty.smooth and (can_be_dense(rows) or (penalty.fit_intercept and not penalty.l2))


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
