"""Making up for the rounding of huge parameters, which a kink feels in full.

Nearly collinear columns need huge coefficients that cancel. No doubles then put the rows exactly on their
kinks, and J rises in proportion to the miss. The other parameters have digits to spare. So the huge ones are
held as they were rounded, and the others are fitted again to the residuals, computed exactly.
"""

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


def compensated(objective: Objective, accuracy: Accuracy, point: Point) -> Point:
    """Return a point that is better than an optimum as it was rounded, or else that optimum."""
    sizes = abs(point.theta[0])
    if not _pays(objective, accuracy, point, float(sizes[1:].max(initial=0.0))):
        return point
    block = gathered(in_memory(objective).rows).block
    theta = point.theta
    misses = _exact_misses(block, theta)
    value = _mean_loss(objective.loss, block, misses)
    if value < accuracy.tol * accuracy.scale(point.value, 0.0):  # there is nothing to gain
        return point
    n_tried = 0
    for share in _FINE_SHARES:
        is_fine = (sizes > 0) & (sizes < share * sizes.max())  # a term that is held at 0 stays there
        if (n_fine := int(is_fine.sum())) in (0, n_tried):
            continue
        n_tried = n_fine
        tried = theta + _correction(block, misses, is_fine, accuracy)
        tried_misses = _exact_misses(block, tried)
        tried_value = _mean_loss(objective.loss, block, tried_misses)
        if tried_value < value:
            theta, misses, value = tried, tried_misses, tried_value
    return point._replace(theta=theta, value=np.array([value]))


def _correction(block: Block, misses: np.ndarray, is_fine: np.ndarray, accuracy: Accuracy) -> np.ndarray:
    """Return the change in the fine parameters that fits the misses best."""
    change, terms = np.zeros((1, len(is_fine))), 1 + np.flatnonzero(is_fine[1:])
    if not len(terms):  # then the constant column stands in for them, and is left to the intercept
        terms = np.zeros(1, np.intp)
    basis = plain_basis(len(terms))
    own_block = make_block(block.design()[:, terms], misses, block.weight, basis, block.n_jobs)
    rows = MemoryRows(own_block, lambda: ())
    geometry = Geometry.of(rows, Penalty(basis, fit_intercept=bool(is_fine[0])), needs_factor=True)
    objective = Objective(geometry.rows, accuracy.loss, geometry.penalty)
    own = Accuracy(geometry, accuracy.loss, slice(1), accuracy.baseline, tol=accuracy.tol)
    found = own.follow(interior_steps(objective, own, objective.at(np.zeros((1, basis.size)))))
    np.add.at(change[0], [0, *terms], geometry.rows.basis.to_raw(found.point.theta)[0])
    return change


def _mean_loss(loss: Loss, block: Block, misses: np.ndarray) -> float:
    return float(np.average(loss.value(np.zeros(misses.shape), misses)[0], weights=block.weight))


def _pays(objective: Objective, accuracy: Accuracy, point: Point, largest: float) -> bool:
    """Whether huge coefficients may cost more than the tolerance, on a table that is small enough to copy.

    A penalty keeps them from being huge."""
    if not CANCELLATION * largest > objective.loss.typical_residual(float(accuracy.baseline[0])):
        return False
    rows = objective.rows
    if objective.penalty.shrinks or objective.prior or not (rows.basis.terms.linear and is_small(rows)):
        return False
    return bool(accuracy.resolution(point.theta) > accuracy.tol * accuracy.scale(point.value, 0.0))


def _exact_misses(block: Block, theta: np.ndarray) -> np.ndarray:
    """Return y less the predictions of the raw parameters, as a model has them, with one rounding."""
    raw_design = block.with_basis(plain_basis(block.basis.size - 1)).design()
    raw = block.basis.to_raw_exactly(theta)[0]
    return np.array([exact_dots(np.column_stack([block.y[0], raw_design]), np.r_[1.0, -raw])])
