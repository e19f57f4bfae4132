"""Interior-point steps on rows in the host's memory, and the evidence that they give."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.descent.accuracy import Accuracy, Progress
from gradfit.descent.interior_point import HingeRows, InteriorPoint
from gradfit.descent.objective import Objective, Point, lower
from gradfit.rows.host import gathered
from gradfit.rows.source import MemoryRows
from gradfit.rows.sums import residuals, sampled

# If outliers make up most of J, a tolerance relative to J is lax for the other rows. Polishing makes it
# relative to ten times the loss of the median row, but at most a million times finer.
_MEDIAN_ROWS, LEAST_MEDIAN_SHARE = 10, 1e-6
_MOST_POLISHING_STEPS = 4  # by then each has gained some digits, unless rounding stops them
_IMBALANCE_SHARE = 0.1  # of the tolerance, that rounding in the dual solution may take before it is refined


def in_memory(objective: Objective, stride: int = 1) -> Objective:
    """The objective over one row of positive weight in every `stride`, in one block on the host."""
    return replace(objective, rows=gathered(objective.rows.select(partial(sampled, stride=stride))))


def interior_steps(
    objective: Objective, accuracy: Accuracy, start: Point, band_radius: float | None = None
) -> Iterator[Progress]:
    """Yield the best point after each step. `band_radius` is given if the rows are a band."""
    penalty = objective.penalty
    if penalty.fit_intercept and not objective.prior:
        start = lower(start, _with_best_intercept(objective, start.theta))
    if start.value[0] == 0:  # every row is in the dead zone, and no loss is below 0
        yield Progress(start, start.value)
        return
    solver = _solver(objective, accuracy, start, band_radius)
    best, lower_bound = start, -np.inf  # on J*
    has_exact_zeros, n_steps_within = False, 0
    while True:
        length = solver.step()
        scale = float(accuracy.scale(abs(best.value), 0.0)[0])
        allowed = accuracy.tol * scale
        # The solver's own measure says when the duality gap, which costs a few passes, is worth working out.
        is_close = not length or solver.complementarity <= allowed
        gap = solver.refine_and_bound(scale, _IMBALANCE_SHARE * allowed) if is_close else np.inf
        point = objective.at(np.maximum(solver.theta, penalty.lower_bounds)[None])
        lower_bound = max(lower_bound, float(point.value[0]) - gap)

        # A point with exact zeros that is within the tolerance is preferred to any without them.
        if is_close and not penalty.smooth:
            zeroed = objective.at(solver.with_exact_zeros()[None])
            if accuracy.within(zeroed, zeroed.value - lower_bound):
                best = lower(best, zeroed) if has_exact_zeros else zeroed
                has_exact_zeros = True
        if not has_exact_zeros:
            best = lower(best, point)
        if best.value[0] < lower_bound - allowed - accuracy.value_error(best):  # which refutes the bound
            lower_bound = -np.inf

        polished = not length or bool(best.value[0] == 0)
        if is_close:
            # At a kink the gradient is whichever subgradient balances the penalty.
            best = best._replace(gradient=-solver.penalty_slopes()[None])
            n_steps_within += accuracy.within(best, best.value - lower_bound)
            finest = allowed * median_share(objective, point) if accuracy.polish else allowed
            # `within` allows for the worst that rounding could cost, and a further step often beats that.
            meets_tol = best.value[0] - lower_bound <= allowed or not accuracy.polish
            is_fine = solver.complementarity <= finest and meets_tol and (has_exact_zeros or penalty.smooth)
            polished = polished or is_fine or n_steps_within > _MOST_POLISHING_STEPS
        yield Progress(best, np.maximum(best.value - lower_bound, 0), length, polished)
        if not length:
            return


def _solver(
    objective: Objective, accuracy: Accuracy, start: Point, band_radius: float | None
) -> InteriorPoint:
    rows, loss, prior, geometry = objective.rows, objective.loss, objective.prior, accuracy.geometry
    assert isinstance(rows, MemoryRows)
    expected_fall = float(start.value[0])
    typical_residual = loss.typical_residual(expected_fall)
    if band_radius is not None:  # only the band's rows can gain, and each by about the radius
        expected_fall *= band_radius / typical_residual * rows.size.weight / objective.weight
    return InteriorPoint(
        HingeRows(rows, loss.hinges, objective.weight, geometry.structure),
        prior and prior.scaled(prior.weight / objective.weight),
        objective.penalty,
        geometry.hessian,
        start.theta[0],
        expected_fall,
        typical_residual,
    )


def _with_best_intercept(objective: Objective, theta: np.ndarray) -> Point:
    """Move the intercept to the quantile of the residuals at which the loss's slopes balance."""
    block, (least, greatest) = gathered(objective.rows).block, objective.loss.slope_limits
    errors, share = residuals(block, theta)[0], greatest / (greatest - least)
    moved = theta.copy()
    if block.weight is None:
        place = min(int(len(errors) * share), len(errors) - 1)
        moved[0, 0] -= np.partition(errors, place)[place]
    else:
        moved[0, 0] -= np.quantile(errors, share, weights=block.weight, method="inverted_cdf")
    return objective.at(moved)


def median_share(objective: Objective, point: Point) -> float:
    """The share of J that is left if outliers are not counted, as judged by the median row's loss."""
    if not point.value[0] > 0:
        return 1.0
    block = gathered(objective.rows).block
    median_loss = objective.loss.steepest * float(np.median(abs(residuals(block, point.theta))))
    return min(max(_MEDIAN_ROWS * median_loss / float(point.value[0]), LEAST_MEDIAN_SHARE), 1.0)
