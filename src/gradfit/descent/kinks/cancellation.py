"""Making up for what nearly collinear columns cost a loss with kinks.

Nearly collinear columns need huge coefficients that cancel. No doubles then put the rows exactly on their
kinks, and J rises in proportion to the miss. The other parameters have digits to spare. So the huge ones are
held as they were rounded, and the others are fitted again to the residuals, computed exactly.

The steps can also lose the weak direction between such columns, if only light rows resist it. So the
residuals are fitted along the table's whitened directions too, of which none is weak.
"""

from typing import NamedTuple

import numpy as np

from gradfit.descent.accuracy import Accuracy
from gradfit.descent.geometry import Geometry, is_small
from gradfit.descent.kinks.in_memory import in_memory, interior_steps
from gradfit.descent.objective import Objective, Point
from gradfit.problem.basis import plain_basis
from gradfit.problem.exact import CANCELLATION, exact_dots
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, make_block
from gradfit.rows.source import MemoryRows

# Parameters below one of these shares of the largest are fitted again. The more there are, the more they can
# make up for, and the more their own rounding costs. So each share is tried in turn.
_FINE_SHARES = (1e-1, 1e-2, 1e-3)


class _Fit(NamedTuple):
    theta: np.ndarray
    misses: np.ndarray  # y less the predictions, computed exactly
    value: float


def compensated(objective: Objective, accuracy: Accuracy, point: Point) -> Point:
    """Return a point that is better than the one at which the steps ended, or else that one."""
    if not _pays(objective, accuracy, point, float(abs(point.theta[0, 1:]).max(initial=0.0))):
        return point
    block = gathered(in_memory(objective).rows).block
    first = _exact_fit(block, point.theta, objective.loss)
    allowed = float(accuracy.tol * accuracy.scale(point.value, 0.0)[0])
    if first.value < allowed:  # there is nothing to gain
        return point
    best = _with_fine_parameters_refitted(block, first, accuracy)
    if moved := _along_weak_directions(block, first, best.value - allowed, accuracy):
        other = _with_fine_parameters_refitted(block, moved, accuracy)
        best = other if other.value < best.value else best
    return point._replace(theta=best.theta, value=np.array([best.value]))


def _along_weak_directions(block: Block, fit: _Fit, to_beat: float, accuracy: Accuracy) -> _Fit | None:
    """Refit in whitened directions, if the table has a weak one and that promises a J below `to_beat`."""
    geometry: Geometry | None = accuracy.geometry
    weak = accuracy.geometry.preconditioner.weak
    if not (weak and weak.n_resolved):
        return None
    while geometry and geometry.preconditioner.whitening is None:  # a bordered form lists no directions
        geometry = geometry.stronger()
    whitening = geometry.preconditioner.whitening if geometry else None
    if whitening is None:
        return None
    # These directions move the intercept too, so the refit needs none of its own.
    change, promised = _refit(block, fit.misses, block.design() @ whitening, accuracy, fit_intercept=False)
    if not promised < to_beat:
        return None
    return _exact_fit(block, fit.theta + whitening @ change[1:], accuracy.loss)


def _with_fine_parameters_refitted(block: Block, fit: _Fit, accuracy: Accuracy) -> _Fit:
    sizes, n_tried = abs(fit.theta[0]), 0
    for share in _FINE_SHARES:
        is_fine = (sizes > 0) & (sizes < share * sizes.max())  # a term that is held at 0 stays there
        if (n_fine := int(is_fine.sum())) in (0, n_tried):
            continue
        n_tried, terms = n_fine, 1 + np.flatnonzero(is_fine[1:])
        if not len(terms):  # then the constant column stands in for them, and is left to the intercept
            terms = np.zeros(1, np.intp)
        change, _ = _refit(block, fit.misses, block.design()[:, terms], accuracy, bool(is_fine[0]))
        theta = fit.theta + np.bincount([0, *terms], change, len(sizes))
        tried = _exact_fit(block, theta, accuracy.loss)
        fit = tried if tried.value < fit.value else fit
    return fit


def _refit(
    block: Block, misses: np.ndarray, columns: np.ndarray, accuracy: Accuracy, fit_intercept: bool
) -> tuple[np.ndarray, float]:
    """Return the intercept and coefficients with which some columns fit the misses best, and that loss."""
    basis = plain_basis(columns.shape[1])
    rows = MemoryRows(make_block(columns, misses, block.weight, basis, block.n_jobs), lambda: ())
    geometry = Geometry.of(rows, Penalty(basis, fit_intercept=fit_intercept), needs_factor=True)
    objective = Objective(geometry.rows, accuracy.loss, geometry.penalty)
    own = Accuracy(geometry, accuracy.loss, slice(1), accuracy.baseline, tol=accuracy.tol)
    found = own.follow(interior_steps(objective, own, objective.at(np.zeros((1, basis.size))))).point
    return geometry.rows.basis.to_raw(found.theta)[0], float(found.value[0])


def _pays(objective: Objective, accuracy: Accuracy, point: Point, largest: float) -> bool:
    """Whether huge coefficients may cost more than the tolerance, on a table that is small enough to copy.

    A penalty keeps them from being huge."""
    if not CANCELLATION * largest > objective.loss.typical_residual(float(accuracy.baseline[0])):
        return False
    rows = objective.rows
    if objective.penalty.shrinks or objective.prior or not (rows.basis.terms.linear and is_small(rows)):
        return False
    return bool(accuracy.resolution(point.theta) > accuracy.tol * accuracy.scale(point.value, 0.0))


def _exact_fit(block: Block, theta: np.ndarray, loss: Loss) -> _Fit:
    """Measure the raw parameters, as a model has them, with one rounding for each row."""
    raw_design = block.with_basis(plain_basis(block.basis.size - 1)).design()
    raw = block.basis.to_raw_exactly(theta)[0]
    misses = np.array([exact_dots(np.column_stack([block.y[0], raw_design]), np.r_[1.0, -raw])])
    value = np.average(loss.value(np.zeros(misses.shape), misses)[0], weights=block.weight)
    return _Fit(theta, misses, float(value))
