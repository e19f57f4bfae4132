"""The route for a loss with kinks: the interior-point method, on a band of the rows or on them all."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradfit.descent.accuracy import BASELINE_SHARE, Accuracy, Progress
from gradfit.descent.geometry import Geometry
from gradfit.descent.kinks.band import band_pays, by_band
from gradfit.descent.kinks.cancellation import compensated
from gradfit.descent.kinks.in_memory import in_memory, interior_steps
from gradfit.descent.least_squares import least_squares_route
from gradfit.descent.newton import first_point
from gradfit.descent.objective import Objective, Point, lower
from gradfit.problem.loss import SQUARED


def kinked_route(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, constant: Point
) -> Iterator[Progress]:
    """The route for one target. `constant` is the point that predicts the mean."""
    for progress in _steps(objective, accuracy, start, constant):
        point, gap = progress.point, progress.gap
        is_last = progress.polished and accuracy.within(point, gap)
        yield progress._replace(point=compensated(objective, accuracy, point)) if is_last else progress
    if not is_last:  # the steps have stalled. Their gap bounds any better point too.
        better = compensated(objective, accuracy, point)
        if better.value[0] < point.value[0]:
            yield progress._replace(point=better)


def _steps(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, constant: Point
) -> Iterator[Progress]:
    """The interior-point method's progress, unless the first point fits the rows exactly."""
    # The Hessian says which terms can move at all, so a sample must not have missed any. A gradient of ones
    # makes every term that looks constant count against it.
    accuracy.geometry = accuracy.geometry.dependable(np.ones(objective.rows.basis.size))
    point = first_point(objective, accuracy, start, constant)
    may_fit_exactly = point.value[0] < BASELINE_SHARE * constant.value[0]
    if may_fit_exactly and not (objective.penalty.shrinks or objective.prior):
        point = lower(point, _interpolation(objective, accuracy))
    is_all_loss = not objective.penalty.value(point.theta).any()  # a penalty is no rounding, however small
    if is_all_loss and accuracy.fits_exactly(point):
        yield Progress(point, point.value)
        return
    if band_pays(objective):
        point = yield from by_band(objective, accuracy, point)
    on_host = in_memory(objective)
    geometry: Geometry | None = accuracy.geometry
    while geometry:  # if the steps stall, they start again with a stronger form of the Hessian
        accuracy.geometry = geometry
        for progress in interior_steps(on_host, accuracy, point):
            yield progress
        point, geometry = progress.point, geometry.stronger()


def _interpolation(objective: Objective, accuracy: Accuracy) -> Point:
    """Least squares to its last digit. Where the rows can be fitted exactly, a kink feels each digit."""
    baseline = accuracy.geometry.baseline[accuracy.targets]
    squared = replace(accuracy, loss=SQUARED, baseline=baseline, polish=True)
    solved = squared.follow(least_squares_route(replace(objective, loss=SQUARED), squared, None))
    return objective.at(solved.point.theta)
