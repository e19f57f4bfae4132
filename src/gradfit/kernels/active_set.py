"""The active-set method for a quadratic with an L1 penalty or bounds, down a path of penalties.

The *active* coefficients are those that may be other than 0, each with a fixed sign. Their part of the matrix
is kept as a Cholesky factor L, which gains a row when one enters and is rotated when one leaves (Osborne,
Presnell and Turlach, 2000).

A newcomer may be a combination of active terms, as the last level of a category is. Its pivot is then raised
to `NULL_SHARE`. That makes the next step very long in the direction that changes no prediction, so that it
ends where another coefficient reaches 0, and the two have changed places.
"""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import allocating, inner, kernel
from gradfit.kernels.simd import LANES, Int, buffer, fma, load, load_some, splat, store, total, whole_vectors
from gradfit.kernels.triangular import solve_factored
from gradfit.kernels.vectors import add_multiple, dot_of_runs

KKT_TOLERANCE = 1e-11  # a violation of this share of the L1 weight hides at most that share of the penalty
NULL_SHARE = 1e-13  # of a direction's square: sums of squares cannot tell a smaller share from 0
_WEAK_PIVOT = 1e-9  # a row with less magnifies the rounding of those after it, so none follows in that round
_ROUNDING = 2e-15  # of a gradient, relative to the sizes of what has been added to it: ten epsilons
# A dependent newcomer's violation is the sum of the rounding in all that it depends on. Only one this much
# larger can be a gain from changing places.
_ROUNDING_OF_DEPENDENT = 1e-12
_TIE = 1e-9  # violations that agree this closely go by the terms' order, and not by their rounding
_GROUP = 4  # rows that are added to the factor in one reading of it
_NEWCOMER_SHARE = 4  # a round adds `_GROUP`, and one for this many active: more would mostly leave again
_ROUNDS_A_TERM = 10  # each round lowers the objective, so only rounding can use up this many


class _State(NamedTuple):
    """The arrays of one run. Those from `order` on are indexed by a term's place in the factor."""

    matrix: np.ndarray
    x: np.ndarray
    slope: np.ndarray  # of the quadratic, without the ridge, at `slope_x`
    slope_x: np.ndarray
    units: np.ndarray
    signs: np.ndarray  # of the active terms that have a penalty, and otherwise 0
    violations: np.ndarray
    order: np.ndarray  # the term in each place
    factor: np.ndarray  # L, row by row, `pitch` apart
    pitch: int
    keeps_dependent: bool
    pull: np.ndarray  # minus the objective's gradient
    step: np.ndarray
    cosines: np.ndarray
    sines: np.ndarray


@kernel
def follow_path(
    matrix: np.ndarray,
    start: np.ndarray,
    slopes: np.ndarray,
    units: np.ndarray,
    strengths: np.ndarray,
    positive: bool,
    keeps_dependent: bool,
) -> tuple[np.ndarray, float]:
    """For each row (l1, l2) of `strengths` in turn, minimise over x = `start` + δ

        slope·δ + δᵀ·matrix·δ/2 + l1·‖units·x‖₁ + l2·‖units·x‖²/2.

    `slopes` has one row for them all, or one for each. A term whose unit is 0 has neither penalty nor
    bound. A term of the start that depends on the others is set to 0. With `keeps_dependent` it is held
    where it is instead, for a caller that knows more digits than the matrix does.

    Return the minima, and the least share of an active term's square that was its own at the last of them.
    That share is 0 if a term was held, or some minimum was not reached."""
    size, state = len(start), _new_state(matrix, units, keeps_dependent)
    minima = np.empty((len(strengths), size))
    n_active: Int = np.int64(0)  # a literal 0 would have every helper compiled twice
    for j in range(size):
        state.slope[j], state.slope_x[j] = slopes[0, j], start[j]
        state.x[j] = max(start[j], 0.0) if positive and units[j] else start[j]
        if state.x[j] or not units[j]:
            state.order[n_active] = j
            state.signs[j] = np.sign(start[j]) if units[j] else 0.0
            n_active += 1

    reached, travelled = True, 0.0
    for point in range(len(strengths)):
        l1, l2 = strengths[point, 0], strengths[point, 1]
        for j in range(size if 0 < point < len(slopes) else 0):
            state.slope[j] += slopes[point, j] - slopes[point - 1, j]
        n_factored: Int = n_active if point and l2 == strengths[point - 1, 1] else np.int64(0)
        n_kept = n_active  # the others are newcomers
        if point:  # what violates the new penalty at the last minimum nearly always enters
            n_active = _choose_newcomers(state, n_active, l1, positive, travelled)
        for n_rounds in range(_ROUNDS_A_TERM * size + 2):
            least_gain = _ROUNDING_OF_DEPENDENT * travelled if n_rounds else np.inf
            n_active = _extend_factor(state, n_factored, n_kept, n_active, l1, l2, least_gain)
            n_active, entered = _minimise_with_signs(state, n_active, l1, l2)
            travelled += _update_slope(state)
            n_factored = n_kept = n_active
            if n_rounds and not entered:  # the violations that remain are rounding
                break
            n_active = _choose_newcomers(state, n_active, l1, positive, travelled)
            if n_active == n_kept:
                break
        else:
            reached = False
            n_active = _withdraw(state, n_kept, n_active)
        for j in range(size):
            minima[point, j] = state.x[j]

    n_moving = 0
    for j in range(size):
        n_moving += state.signs[j] != 0 or units[j] == 0
    least_share = 1.0 if reached and n_moving == n_active else 0.0
    for place in range(n_active):
        square = _square(state, state.order[place], strengths[-1, 1])
        least_share = min(least_share, state.factor[place * state.pitch + place] ** 2 / square)
    return minima, least_share


@allocating
def _new_state(matrix: np.ndarray, units: np.ndarray, keeps_dependent: bool) -> _State:
    size = len(units)
    pitch = whole_vectors(size) | LANES  # an odd number of cache lines, so that rows do not evict each other
    return _State(
        matrix=matrix,
        x=buffer(size),
        slope=buffer(size),
        slope_x=buffer(size),
        units=units,
        signs=buffer(size),
        violations=buffer(size),
        order=np.empty(size, np.int64),
        factor=buffer((size + _GROUP) * pitch),
        pitch=pitch,
        keeps_dependent=keeps_dependent,
        pull=buffer(size),
        step=buffer(size),
        cosines=buffer(size),
        sines=buffer(size),
    )


@inner
def _square(state: _State, term: int, l2: float) -> float:
    """A term's entry on the diagonal, with the ridge."""
    return float(state.matrix[term, term] + l2 * state.units[term] ** 2)


@inner
def _choose_newcomers(state: _State, n_active: int, l1: float, positive: bool, travelled: float) -> int:
    """List the worst violators of the KKT conditions after the active terms, and return how many both are."""
    size, violations, n_violators = len(state.units), state.violations, 0
    for j in range(size):
        violations[j] = 0.0
        if state.units[j] and not state.signs[j]:
            pull = -state.slope[j] if positive else abs(state.slope[j])
            excess = pull - l1 * state.units[j] * (1 + KKT_TOLERANCE)
            if excess > 0 and excess > _ROUNDING * travelled * np.sqrt(state.matrix[j, j]):
                violations[j] = pull / state.units[j]
                n_violators += 1
    n_newcomers = min(n_violators, _GROUP + n_active // _NEWCOMER_SHARE)
    for place in range(n_active, n_active + n_newcomers):
        worst, to_beat = 0, 0.0
        for j in range(size):
            if violations[j] > to_beat:
                worst, to_beat = j, violations[j] * (1 + _TIE)
        state.order[place], state.signs[worst] = worst, -np.sign(state.slope[worst])
        violations[worst] = 0.0
    return n_active + n_newcomers


@inner
def _withdraw(state: _State, n_active: int, n_listed: int) -> int:
    """Take the newcomers that are listed after the first `n_active` terms off the list."""
    for place in range(n_active, n_listed):
        state.signs[state.order[place]] = 0.0
    return n_active


@inner
def _extend_factor(
    state: _State, n_factored: int, n_kept: int, n_listed: int, l1: float, l2: float, least_gain: float
) -> int:
    """Give each listed term from `n_factored` on its row of the factor, and return how many are now active.

    A term that depends on earlier ones is left out. The exception is the first newcomer, if it
    violates by `least_gain` for its length: only while the others are at their best is that a real gain."""
    factor, order, pitch = state.factor, state.order, state.pitch
    n_active = n_factored
    for first in range(n_factored, n_listed, _GROUP):
        count, known = min(_GROUP, n_listed - first), n_active
        for i in range(_GROUP):  # a short group is filled up with its last term
            term = order[first + min(i, count - 1)]
            for place in range(known):
                factor[(known + i) * pitch + place] = state.matrix[term, order[place]]
        _substitute_group(factor, pitch, known)
        for i in range(count):
            term, row = order[first + i], n_active * pitch
            for place in range(known if n_active < known + i else 0):  # move up over those that were left out
                factor[row + place] = factor[(known + i) * pitch + place]
            for place in range(known, n_active):
                own = state.matrix[term, order[place]] - dot_of_runs(
                    factor, place * pitch, factor, row, place
                )
                factor[row + place] = own / factor[place * pitch + place]
            square = _square(state, term, l2)
            pivot = square - dot_of_runs(factor, row, factor, row, n_active)
            is_newcomer = first + i >= n_kept
            excess = abs(state.slope[term]) - l1 * state.units[term]
            gains = n_active == n_factored and excess > least_gain * np.sqrt(square)
            if not (square > 0 and (gains or pivot > NULL_SHARE * square)):
                if is_newcomer or not state.keeps_dependent:
                    state.x[term] = state.signs[term] = 0.0
                continue
            order[n_active] = term
            factor[row + n_active] = np.sqrt(max(pivot, NULL_SHARE * square))
            n_active += 1
            if is_newcomer and pivot < _WEAK_PIVOT * square:
                _withdraw(state, first + i + 1, n_listed)
                return n_active
    return n_active


@inner
def _substitute_group(factor: np.ndarray, pitch: int, n_rows: int) -> None:
    """Replace each of the `_GROUP` rows after the first `n_rows` of the factor by L⁻¹ times it."""
    group = n_rows * pitch
    for place in range(n_rows):
        s0 = s1 = s2 = s3 = splat(0.0)
        for i in range(0, place, LANES):
            entries, count = load(factor, place * pitch + i), place - i
            s0 = fma(entries, load_some(factor, group + i, count), s0)
            s1 = fma(entries, load_some(factor, group + pitch + i, count), s1)
            s2 = fma(entries, load_some(factor, group + 2 * pitch + i, count), s2)
            s3 = fma(entries, load_some(factor, group + 3 * pitch + i, count), s3)
        at, inverse = group + place, 1 / factor[place * pitch + place]
        factor[at] = (factor[at] - total(s0)) * inverse
        factor[at + pitch] = (factor[at + pitch] - total(s1)) * inverse
        factor[at + 2 * pitch] = (factor[at + 2 * pitch] - total(s2)) * inverse
        factor[at + 3 * pitch] = (factor[at + 3 * pitch] - total(s3)) * inverse


@inner
def _minimise_with_signs(state: _State, n_active: int, l1: float, l2: float) -> tuple[int, bool]:
    """Go to the minimum over the active terms, dropping each that reaches 0 on the way.

    Return how many are left, and whether any newcomer has moved."""
    x, order, signs, pull, step = state.x, state.order, state.signs, state.pull, state.step
    _update_slope(state)
    for place in range(n_active):
        term = order[place]
        unit = state.units[term]
        pull[place] = -(state.slope[term] + unit * (l1 * signs[term] + l2 * unit * x[term]))
    entered = False
    while True:
        solve_factored(state.factor, state.pitch, n_active, state.pull, state.step)
        length, leaving = 1.0, -1
        for place in range(n_active):
            term = order[place]
            if signs[term] * step[place] < 0 and abs(x[term]) <= length * abs(step[place]):
                length, leaving = abs(x[term] / step[place]), place
        n_moved = n_active
        for place in range(n_moved - 1, -1, -1):
            term = order[place]
            closing = signs[term] * step[place] < 0
            entered |= not x[term] and length * signs[term] * step[place] > 0
            x[term] += length * step[place]
            pull[place] *= 1 - length
            if place == leaving or (closing and signs[term] * x[term] <= 0):
                x[term] = signs[term] = 0.0
                _drop(state, place, n_active)
                n_active -= 1
        if leaving < 0:
            return n_active, entered


@inner
def _drop(state: _State, leaving: int, n_active: int) -> None:
    """Remove a row of the factor. Givens rotations of the columns make the later rows triangular again."""
    factor, pitch, cosines, sines = state.factor, state.pitch, state.cosines, state.sines
    for place in range(leaving, n_active - 1):
        state.order[place], state.pull[place] = state.order[place + 1], state.pull[place + 1]
        row, old_row = place * pitch, (place + 1) * pitch
        for i in range(0, leaving, LANES):
            store(factor, row + i, load(factor, old_row + i))
        carried = factor[old_row + leaving]
        for i in range(leaving, place):
            entry = factor[np.uint64(old_row + i + 1)]
            cosine, sine = cosines[np.uint64(i)], sines[np.uint64(i)]
            factor[np.uint64(row + i)] = cosine * carried + sine * entry
            carried = cosine * entry - sine * carried
        entry = factor[old_row + place + 1]
        factor[row + place] = length = np.sqrt(carried * carried + entry * entry)
        cosines[place], sines[place] = carried / length, entry / length


@inner
def _update_slope(state: _State) -> float:
    """Bring the slope up to date with `x`. Return the summed lengths of the terms' moves."""
    size, travelled = len(state.units), 0.0
    for j in range(size):
        move = state.x[j] - state.slope_x[j]
        if move != 0:
            add_multiple(state.slope, 0, move, state.matrix, j * size, size)
            state.slope_x[j] = state.x[j]
            travelled += abs(move) * np.sqrt(state.matrix[j, j])
    return travelled
