"""The route for a loss with kinks: the interior-point method, on all the rows or on a band of them.

At the optimum, a row that is not on a kink matters only through the side that it lies on. So on a large table
a rough fit picks the *band* of rows that lie nearest a kink, and the others are *folded* into one linear
term (Portnoy and Koenker, 1997). That term nowhere exceeds their true loss, so the folded problem's optimum
bounds J* from below. If no folded row has changed sides there, it is the true optimum.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.accuracy import BASELINE_SHARE, Accuracy, Progress
from gradfit.descent.interior_point import HingeRows, InteriorPoint
from gradfit.descent.least_squares import least_squares_route
from gradfit.descent.newton import Newton, first_point
from gradfit.descent.objective import Objective, Point
from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.linalg.quadratic import Quadratic
from gradfit.problem.loss import SQUARED, Loss, PerRow
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined, on_host
from gradfit.rows.source import MemoryRows
from gradfit.rows.sums import residuals, sampled, weighted, where

# A fit's predictions are uncertain by about √(size/n) in the residuals' quantiles, so about √(n·size) rows
# are in doubt. The band has this many times as many.
_BAND_FACTOR = 2.5
_LARGEST_BAND_SHARE = 0.2  # of the rows. Beyond that, choosing a band costs more than it saves.
_FEWEST_BAND_CELLS = 200_000  # in the table. On a smaller one, a step's cost is mostly that of its calls.
_BAND_GROWTH = 3  # in width, after a round that failed
_SAMPLE_TOL = 1e-2  # for the first rough fit. The sample's own error is about as large.

# Kinks are rounded over this share of the residuals, or over half of a thinner tail. The rounded loss's
# optimum is then off by about the square of that share, which is well inside the band.
_ROUNDED_SHARE = 0.1
_CURVED_ROWS_A_TERM = 40  # for the rough fit's Hessian: two or three steps are enough
_ROUGH_FALL = 0.02  # the rough fit may miss by this share of what noise in the rows costs any fit
_MOST_ROUGH_STEPS = 40

# If outliers make up most of J, a tolerance relative to J is lax for the other rows. Polishing makes it
# relative to ten times the loss of the median row, but at most a million times finer.
_MEDIAN_ROWS, _FINEST_FOCUS = 10, 1e-6
_MOST_POLISHING_STEPS = 4  # by then each has gained some digits, unless rounding stops them


def kinked_route(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, flat: Point
) -> Iterator[Progress]:
    """The route for one target. `flat` is the point that predicts the mean."""
    n_rows, size = objective.rows.size.weighted_rows, objective.rows.basis.size
    band_rows = _BAND_FACTOR * math.sqrt(n_rows * size)
    # The Hessian says which terms can move at all, so a sample must not have missed any.
    accuracy.geometry = accuracy.geometry.trusted(np.ones(size))
    point = first_point(objective, accuracy, start, flat)
    if point.value[0] < BASELINE_SHARE * flat.value[0] and not (objective.penalty.shrinks or objective.prior):
        point = min(point, _interpolation(objective, accuracy), key=_value)
    if accuracy.fits_exactly(point):
        yield Progress(point, point.value)
        return
    if (
        band_rows <= _LARGEST_BAND_SHARE * n_rows
        and n_rows * size >= _FEWEST_BAND_CELLS
        and not objective.prior
    ):
        yield from _by_band(objective, accuracy, point, band_rows)
    yield from _interior_steps(_in_memory(objective, 1), accuracy, point)


def _interpolation(objective: Objective, accuracy: Accuracy) -> Point:
    """Least squares to its last digit.

    Where the rows can be fitted exactly, a kink feels each one of those."""
    squared = replace(
        accuracy, loss=SQUARED, baseline=accuracy.geometry.baseline[accuracy.targets], polish=True
    )
    steps = least_squares_route(replace(objective, loss=SQUARED), squared, None)
    return objective.at(_last(steps, squared).point.theta)


def _in_memory(objective: Objective, step: int) -> Objective:
    """The objective over one row of positive weight in every `step`, in one block on the host."""
    return replace(objective, rows=gathered(objective.rows.select(partial(sampled, step=step))))


def _interior_steps(
    objective: Objective, accuracy: Accuracy, start: Point, residual: float | None = None
) -> Iterator[Progress]:
    """Yield the best point after each step.

    For a band, `residual` is its half-width, and J is expected to fall by only a matching share of itself."""
    rows, loss, prior, geometry = objective.rows, objective.loss, objective.prior, accuracy.geometry
    assert isinstance(rows, MemoryRows)
    if objective.penalty.fit_intercept and not prior:
        start = min(start, _with_best_intercept(objective, rows.block, start.theta), key=_value)
    value = float(start.value[0])
    typical = loss.typical_residual(value)
    solver = InteriorPoint(
        HingeRows(rows, loss.hinges, objective.weight, geometry.structure),
        prior and prior.scaled(prior.weight / objective.weight),
        objective.penalty,
        geometry.hessian,
        start.theta[0],
        value if residual is None else value * residual / typical * rows.size.weight / objective.weight,
        typical,
    )
    best, lower_bound, length = start, -np.inf, 1.0
    has_exact_zeros, steps_within = False, 0
    while length:
        length, scale = solver.step(), float(accuracy.scale(abs(best.value), 0.0)[0])
        is_close = not length or solver.complementarity <= accuracy.tol * scale
        gap = solver.duality_gap(scale, accuracy.tol * scale / 10) if is_close else np.inf
        point = objective.at(np.maximum(solver.theta, objective.penalty.lower_bounds)[None])
        lower_bound = max(lower_bound, _value(point) - gap)
        if is_close and not objective.penalty.smooth:
            zeroed = objective.at(solver.with_exact_zeros()[None])
            if accuracy.within(zeroed, zeroed.value - lower_bound):
                best = min(best, zeroed, key=_value) if has_exact_zeros else zeroed
                has_exact_zeros = True
        if not has_exact_zeros:
            best = min(best, point, key=_value)

        polished = _value(best) == 0  # no loss is below 0
        if is_close:
            # At a kink the gradient is whichever subgradient balances the penalty.
            best = best._replace(gradient=-solver.penalty_slopes()[None])
            steps_within += accuracy.within(best, best.value - lower_bound)
            is_fine = solver.complementarity <= accuracy.tol * scale * _focus(objective, accuracy, point)
            is_fine = is_fine and (has_exact_zeros or objective.penalty.smooth)
            polished = polished or is_fine or steps_within > _MOST_POLISHING_STEPS
        yield Progress(best, np.maximum(best.value - lower_bound, 0), length, polished)


def _value(point: Point) -> float:
    return float(point.value[0])


def _with_best_intercept(objective: Objective, block: Block, theta: np.ndarray) -> Point:
    """Move the intercept to the quantile of the residuals at which the loss's slopes balance."""
    least, greatest = objective.loss.slope_limits
    errors = residuals(block, theta)[0]
    place = min(int(len(errors) * greatest / (greatest - least)), len(errors) - 1)
    moved = theta.copy()
    moved[0, 0] -= np.partition(errors, place)[place]
    return objective.at(moved)


def _focus(objective: Objective, accuracy: Accuracy, point: Point) -> float:
    """By what factor polishing tightens the tolerance."""
    if not accuracy.polish or not point.value[0] > 0:
        return 1.0
    block = gathered(objective.rows).block
    usual_loss = objective.loss.steepest * float(np.median(abs(residuals(block, point.theta))))
    return min(max(_MEDIAN_ROWS * usual_loss / float(point.value[0]), _FINEST_FOCUS), 1.0)


def _last(steps: Iterator[Progress], accuracy: Accuracy) -> Progress:
    """Follow some steps until they are done, or can get no further."""
    for progress in steps:
        if progress.polished and accuracy.within(progress.point, progress.gap):
            break
    return progress


def _distances(loss: Loss, block: Block, theta: np.ndarray) -> PerRow:
    """How far each row's residual lies from the nearest kink."""
    found = residuals(block, theta)[0]
    distances = [abs(found - hinge.at) if hinge.at else abs(found) for hinge in loss.hinges]
    return distances[0] if len(distances) == 1 else block.xp.minimum(*distances)


def _by_band(objective: Objective, accuracy: Accuracy, point: Point, band_rows: float) -> Iterator[Progress]:
    """Solve on ever wider bands, until they are so wide that all the rows might as well be used."""
    n_rows = objective.rows.size.weighted_rows
    centre, reach = _rough_fit(objective, accuracy, point, band_rows)
    tried: list[np.ndarray] = []
    best, lower_bound = point, -np.inf
    while True:
        band = objective.rows.total(partial(_Band.of, objective.loss, centre, reach, tried), _Band.merge)
        if sum(block.n_rows for block in band.blocks) >= n_rows or not band.folded_weight > 0:
            return
        folded = band.objective(objective, centre)
        finer = replace(accuracy, tol=accuracy.tol / 2)
        solved = _last(_interior_steps(folded, finer, folded.at(centre), reach), finer)
        if finer.within(solved.point, solved.gap):
            lower_bound = max(lower_bound, float(solved.point.value[0] - solved.gap[0]))
            measured = solved.point._replace(value=objective.at(solved.point.theta).value)
            best = min(best, measured, key=_value)
            tried.append(solved.point.theta)
        yield Progress(best, np.maximum(best.value - lower_bound, 0))
        reach *= _BAND_GROWTH


def _rough_fit(
    objective: Objective, accuracy: Accuracy, point: Point, band_rows: float
) -> tuple[np.ndarray, float]:
    """Fit a sample, and from there the rounded loss on all the rows. Return θ, and the band's half-width."""
    loss, rows = objective.loss, objective.rows
    n_rows, size = rows.size.weighted_rows, rows.basis.size
    sample = _in_memory(objective, int(n_rows / band_rows))
    rough = replace(accuracy, tol=_SAMPLE_TOL, polish=False)
    rough.tol *= _focus(sample, replace(accuracy, polish=True), sample.at(point.theta))
    theta = _last(_interior_steps(sample, rough, sample.at(point.theta)), rough).point.theta

    least, greatest = loss.slope_limits
    share = min(_ROUNDED_SHARE, min(-least, greatest) / (greatest - least) / 2)
    block = gathered(sample.rows).block
    nearest, usual = np.quantile(_distances(loss, block, theta), [share, 0.75])
    usual = (
        usual
        if usual > _FINEST_FOCUS * loss.typical_residual(point.value[0])
        else loss.typical_residual(point.value[0])
    )
    tied = nearest < share * usual / 4  # with any density, the distances would be spread more evenly
    width = share * usual if tied else 2 * nearest

    # A rounded kink's parabola is centred this far from the kink. An intercept takes that up.
    offset = np.zeros(theta.shape)
    if objective.penalty.fit_intercept:
        offset[0, 0] = width * (least + greatest) / (greatest - least) / 2
    rounded = replace(objective, loss=loss.rounded(width))
    newton = Newton(
        rounded,
        replace(rough, loss=rounded.loss),
        rounded.at(theta + offset),
        _CURVED_ROWS_A_TERM * size / share,
    )
    noise_cost = (
        loss.steepest * share * usual / n_rows
    )  # what noise in the rows costs a fit, for each parameter
    for _ in range(_MOST_ROUGH_STEPS):
        # If no sample would do, some terms are rare, and each of those must be right by itself.
        fall = newton.plan().fall
        if fall <= _ROUGH_FALL * noise_cost * (size if newton.sampling else 1) or not newton.search():
            break
    theta = newton.point.theta - offset

    reach = float(np.quantile(_distances(loss, block, theta), band_rows / n_rows))
    # With ties or rare terms, any row on the parabola may belong on the kink.
    if tied or not (newton.sampling and objective.penalty.fit_intercept):
        reach = max(reach, width)
    return theta, reach


class _Band(NamedTuple):
    """The rows near a kink, and the sums of the others at the band's centre. It adds up over blocks."""

    blocks: list[Block]
    folded_sums: np.ndarray
    folded_weight: float

    @classmethod
    def of(
        cls, loss: Loss, centre: np.ndarray, reach: float, tried: list[np.ndarray], block: Block
    ) -> "_Band":
        """The band also takes the rows that changed sides at any of the parameters `tried`."""
        near = _distances(loss, block, centre) <= reach
        for theta in tried:
            at_centre, at_tried = loss.slope(block.predict(np.concatenate([centre, theta])), block.y)
            near |= at_centre != at_tried
        folded = block.with_columns(weight=weighted(block, block.xp.asarray(~near, dtype=block.xp.float64)))
        band = on_host(where(block, near if block.weight is None else near & (block.weight > 0)))
        return cls([band], folded.evaluate(centre, loss), float(folded.weight.sum()))  # type: ignore[union-attr]

    def merge(self, other: "_Band") -> "_Band":
        folded_sums, folded_weight = (
            self.folded_sums + other.folded_sums,
            self.folded_weight + other.folded_weight,
        )
        return _Band(self.blocks + other.blocks, folded_sums, folded_weight)

    def objective(self, whole: Objective, centre: np.ndarray) -> Objective:
        means = self.folded_sums / self.folded_weight
        folded = Quadratic(centre, means[:, VALUE], means[:, GRADIENT:], None, self.folded_weight)
        return replace(whole, rows=MemoryRows(joined(*self.blocks), whole.rows.names), prior=folded)
