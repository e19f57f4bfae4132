"""The route for a smooth loss with any penalty: proximal Newton steps with a line search.

Each step minimises a quadratic model of the loss plus the penalty (Lee, Sun and Saunders, 2014). Where a loss
is straight, a direction may have no curvature at all. Then the model is damped, as Levenberg and Marquardt
do, toward the parabolas that lie above each row's loss. On a large table the curvature comes from a sample.

The evidence is a duality gap. The model's slopes at its minimum add up to 0 along every free direction, and
so are a solution of the dual problem.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.accuracy import Accuracy, Progress
from gradfit.descent.active_set import ModelMinimum, arrivals, minimise_model
from gradfit.descent.geometry import WORTH_SAMPLING, is_small, sample_misleads
from gradfit.descent.line_search import Probe, wolfe_search
from gradfit.descent.objective import Objective, Point, lower
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.preconditioner import NO_ROUNDING, Negligible, Preconditioner
from gradfit.linalg.structure import Kind, Structure
from gradfit.problem.loss import Loss, PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import loss_arguments, sampled, weighted

_FLATNESS = 0.3  # for the line search: fairly exact, since a pass costs less than a new Hessian
_LONGEST_STEP = 1e12  # as the least damping allows

# The damping is a share of the majorant's curvature. At 1, a step is that of iteratively reweighted least
# squares, which always descends. It falls tenfold after a full step, and rises after one that was cut short.
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_FALL = 0.01, 1e-12, 10
# A step that is cut to under the first length has met curvature that the model lacks. Length goes about as
# 1 / damping, so that rises by as much as would have allowed the second.
_SHORT_STEP, _DAMPED_STEP = 0.3, 0.6
_RETRIES = 4  # with far less damping, where no step makes progress but the damping still spoils the proof

# Rows on the curved part of the loss, for each parameter, in a sample. A step divides the gap by about this.
CURVED_ROWS_A_TERM = 150
_FEWEST_CURVED_ROWS_A_TERM = 10  # with fewer, an undamped Hessian is too far from what a step will meet
_STEPS_A_SAMPLE = 8  # a sound sample gets there in five; after this many, it is made larger
_SAMPLE_GROWTH = 4
# A sample's rows stand for many others, so the dual solution magnifies their change of slope. Those within
# this share of a limit are left out, which keeps it feasible.
_SLOPE_MARGIN = 0.02
_POLISH = 1e-4  # of the tolerance. The coefficients have only half the digits that J has.
# A step that takes no row onto another piece of its loss leaves a gap of under this share of J. Its Hessian
# then still holds, and serves for the proof.
_LANDED = 1e-20
_MOST_IDLE_STEPS = 10  # that lower neither J nor the model's promise: then rounding is all that is left


def newton_route(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, constant: Point | None
) -> Iterator[Progress]:
    """The route for one target. The squared loss does without the `constant` model."""
    newton = Newton(objective, accuracy, first_point(objective, accuracy, start, constant))
    yield from newton.route(has_moved=start is None)


def first_point(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, constant: Point | None
) -> Point:
    """Measure the `start` if there is one, and otherwise the better of least squares and the mean."""
    penalty, targets = objective.penalty, accuracy.targets
    if start is not None:
        theta = np.maximum(start, penalty.lower_bounds)
        return _cheaply_at(theta, objective, accuracy)
    geometry = accuracy.geometry = accuracy.geometry.dependable()
    theta = geometry.constant_model()[targets]
    # Under L1 alone, another loss gains too little from it. From a bound, weak directions are hard to find.
    if not geometry.hessian.form.complete or (constant and penalty.l1 and not penalty.positive):
        return constant or objective.checked_at(theta)
    gradient = geometry.gradient_at_constant_model()[targets]
    preconditioner = geometry.preconditioner if penalty.smooth else None
    negligible = NO_ROUNDING
    if not preconditioner or preconditioner.uses_negligible:
        negligible = accuracy.negligible(Point(theta, geometry.baseline[targets], gradient))
    minimum = minimise_model(geometry.hessian, penalty, theta[0], gradient[0], negligible, preconditioner)
    point = _cheaply_at(minimum.theta[None], objective, accuracy)
    return lower(constant, point) if constant else point


def _cheaply_at(theta: np.ndarray, objective: Objective, accuracy: Accuracy) -> Point:
    """Take the squared loss from the normal equations if they have the digits, and otherwise take a pass."""
    sums_suffice = objective.loss.is_quadratic and not objective.prior
    known = accuracy.geometry.loss_from_sums(theta, accuracy.targets) if sums_suffice else None
    return objective.penalised(known) if known else objective.checked_at(theta)


@dataclass(frozen=True)
class RowCurvature:
    """The curvature that the model gives each row."""

    loss: Loss
    theta: np.ndarray
    damping: float
    margin: float = 0.0  # see `_SLOPE_MARGIN`

    def at(self, eta: PerRow, y: PerRow) -> PerRow:
        curvature = self.loss.curvature(eta, y)
        if self.margin:
            slope, (least, greatest) = self.loss.slope(eta, y), self.loss.slope_limits
            curvature *= (slope > (1 - self.margin) * least) & (slope < (1 - self.margin) * greatest)
        if self.damping:
            curvature += self.damping * (self.loss.majorant_curvature(eta, y) - curvature)
        return curvature

    def __call__(self, block: Block) -> PerRow:
        """The weights whose AᵀWA is the model's Hessian."""
        eta, y = loss_arguments(block, self.theta, self.loss)
        return weighted(block, self.at(eta[0], y))


class Sample(NamedTuple):
    """The rows on which the curvature is measured: one in `stride`."""

    rows: Rows
    stride: int

    @classmethod
    def every(cls, stride: int, rows: Rows) -> "Sample":
        return cls(rows if stride == 1 else rows.select(partial(sampled, stride=stride)), stride)

    @classmethod
    def of_about(cls, n_rows: float, objective: Objective, structure: Structure) -> "Sample":
        """About so many rows, or all of them where a sample would save nothing."""
        rows = objective.rows
        is_dear = structure.kind is Kind.DENSE and rows.size.gram_time > WORTH_SAMPLING
        if not is_dear or objective.loss.is_quadratic:
            return cls(rows, 1)
        return cls.every(max(int(rows.size.weighted_rows / n_rows), 1), rows)


class Evidence(NamedTuple):
    gap: float  # a bound on J − J*, or infinity
    least_curvature: float = np.inf  # of the rows that it rests on, under a link


class _DualSums(NamedTuple):
    """What some rows say of the dual solution that a step of the model gives."""

    extra_gap: float  # what the true loss adds to the model's own duality gap
    largest_ratio: float = 0.0  # of a slope to its limit
    least_curvature: float = np.inf  # of any row, under a link

    def merge(self, other: "_DualSums") -> "_DualSums":
        return _DualSums(
            self.extra_gap + other.extra_gap,
            max(self.largest_ratio, other.largest_ratio),
            min(self.least_curvature, other.least_curvature),
        )


def _dual_sums(
    curvature: RowCurvature, magnification: float, theta: np.ndarray, step: np.ndarray, block: Block
) -> _DualSums:
    """Sum what the dual solution ψ adds to the model's gap, for a step from `theta`.

    Row i gets ψᵢ = ℓ′(ηᵢ) + m·cᵢ·Δηᵢ, where c is the model's curvature, wherever that was measured, and the
    `magnification` m is the table's weight over the sample's. The model's own gap has counted m·cᵢ·Δηᵢ²/2 for
    the row, so what it adds is its Fenchel gap less that."""
    if not block.n_rows:
        return _DualSums(0.0)
    loss = curvature.loss
    points = theta if curvature.theta is theta else np.concatenate([theta, curvature.theta])
    etas, y = loss_arguments(block, points, loss)
    eta, measured_at = etas[0], etas[-1]
    change = block.predict(step)[0]
    curvatures = curvature.at(measured_at, y)
    slope_change = magnification * curvatures * change
    if block.weight is not None:
        slope_change *= block.weight > 0
    gaps = loss.fenchel_gap(eta, y, slope_change) - slope_change * change / 2
    extra_gap = float(weighted(block, gaps).sum())
    if loss.link:  # its gap is finite only within the limits
        undamped = loss.curvature(eta, y) if curvature.damping else curvatures
        return _DualSums(extra_gap, least_curvature=float(undamped.min()))
    slope, (least, greatest) = loss.slope(eta, y) + slope_change, loss.slope_limits
    if block.weight is not None:
        slope *= block.weight > 0
    return _DualSums(extra_gap, max(float(slope.min()) / least, float(slope.max()) / greatest))


class Newton:
    """Newton's method for one target. Follow its `route`; or call `plan` at each point, and then `search`."""

    _curvature: RowCurvature  # of the last plan
    _minimum: ModelMinimum

    def __init__(
        self, objective: Objective, accuracy: Accuracy, point: Point, sample: Sample | None = None
    ) -> None:
        """`sample` is where to measure the curvature at first."""
        self._objective, self._accuracy, self.point = objective, accuracy, point
        structure = accuracy.geometry.structure
        # Only a dense factor shows at once whether the curved rows alone determine a step.
        self._damping = 0.0 if structure.kind is Kind.DENSE and objective.penalty.smooth else _FIRST_DAMPING
        self._retries_left = _RETRIES
        self._misses_directions = False  # whether the last plan's model lost rank, and so proves nothing
        self._undamped: tuple[Hessian, Preconditioner] | None = None  # the last plan's, unless it was damped
        self._mean_curvature: float | None = None  # if the last plan measured it, undamped and on every row
        self._n_idle, self._least_fall = 0, np.inf
        self._polishes = accuracy.polish and is_small(objective.rows)

        n_rows = 2 * CURVED_ROWS_A_TERM * objective.rows.basis.size  # if half are curved
        self._sample = sample or Sample.of_about(n_rows, objective, structure)
        self._steps_on_sample = 0

    def route(self, has_moved: bool) -> Iterator[Progress]:
        """Take steps until none helps.

        `has_moved` is false if the first point is a start that was given, which counts as no epoch."""
        length, was_within = 1.0, False
        while True:
            if not self._objective.loss.link and self._accuracy.fits_exactly(self.point):
                yield Progress(self.point, self.point.value, length)
                return
            self.plan()
            gap = self._examine()
            within = self._accuracy.within(self.point, gap)
            if has_moved or within:
                yield self._progress(gap, length, not self._polishes or self._is_polished(gap, was_within))
            length, has_moved, was_within = self.search(), True, within
            if not length and not self.strengthen():
                yield self._progress(gap, 0.0, polished=True)
                return

    def _progress(self, gap: np.ndarray, length: float, polished: bool) -> Progress:
        return Progress(self.point, gap, length, polished, mean_curvature=self._mean_curvature)

    def _is_polished(self, gap: np.ndarray, was_within: bool) -> bool:
        return was_within or bool(gap[0] <= _POLISH * self._accuracy.tol * self.point.value[0])

    @property
    def sampling(self) -> bool:
        """Whether the curvature comes from only some of the rows."""
        if self._objective.loss.is_quadratic:
            return self._accuracy.geometry.stride > 1
        return self._sample.stride > 1

    def strengthen(self) -> bool:
        """Make better models from now on, if there is a way. Return whether there was.

        The ways, in turn: a larger sample; other damping; and a stronger form of the Hessian."""
        self._n_idle, self._least_fall, self._steps_on_sample, self._undamped = 0, np.inf, 0, None
        if (stride := self._sample.stride) > 1:
            self._sample = Sample.every(max(stride // _SAMPLE_GROWTH, 1), self._objective.rows)
            return True
        geometry = self._accuracy.geometry
        if not self._objective.loss.is_quadratic:
            if self._change_damping():
                return True
            if geometry.stride > 1:  # that sample is not the one in use
                return False
        stronger = geometry.stronger()
        self._accuracy.geometry = stronger or geometry
        return stronger is not None

    def _change_damping(self) -> bool:
        """Try damping, and then far less of it. Return whether there was anything left to try."""
        if not self._damping:
            self._damping = _FIRST_DAMPING
            return True
        if self._damping > _LEAST_DAMPING and self._retries_left:
            self._damping /= _DAMPING_FALL**2
            self._retries_left -= 1
            return True
        return False

    def plan(self) -> ModelMinimum:
        """Make the model at the present point, and minimise it."""
        if self.sampling and self._steps_on_sample >= _STEPS_A_SAMPLE:
            self.strengthen()
        objective, point, prior = self._objective, self.point, self._objective.prior
        if objective.loss.is_quadratic:
            hessian, preconditioner = self._table_hessian(), None
        else:
            hessian, preconditioner = self._curved_hessian()
        self._steps_on_sample += 1
        if prior and prior.hessian:
            hessian, preconditioner = hessian + prior.hessian.scaled(prior.weight / objective.weight), None
        is_one_solve = preconditioner and not preconditioner.uses_negligible and objective.penalty.smooth
        if objective.penalty.smooth:
            preconditioner = preconditioner or hessian.preconditioner(objective.penalty)
            self._misses_directions = self._has_lost_rank(preconditioner)
        negligible = NO_ROUNDING if is_one_solve else self._accuracy.negligible(point)
        self._minimum = self._last_rough_step(preconditioner, negligible) or minimise_model(
            hessian, objective.penalty, point.theta[0], point.gradient[0], negligible, preconditioner
        )
        return self._minimum

    def _last_rough_step(
        self, preconditioner: Preconditioner | None, negligible: Negligible
    ) -> ModelMinimum | None:
        """A rough preconditioner's own step, if its bound is within the tolerance.

        Conjugate gradients would then spend several passes on a step that is never taken."""
        if not preconditioner or preconditioner.inverts or self._polishes or not self._objective.penalty.l2:
            return None
        gradient = self.point.gradient[0]
        step, gap = preconditioner.newton_step(gradient, negligible)
        if not (self._objective.penalty.smooth and self._accuracy.within(self.point, float(gap))):
            return None
        return ModelMinimum(self.point.theta[0] - step, -step, float(gradient @ step) / 2, float(gap))

    def _has_lost_rank(self, preconditioner: Preconditioner) -> bool:
        """Whether the rows' curvatures differ so widely that real directions look null in the model."""
        if preconditioner.null is None:
            return False
        table = self._accuracy.geometry.dependable().preconditioner
        return table.inverts and preconditioner.rank < table.rank

    @property
    def _row_share(self) -> float:
        """The rows' share of the objective's weight. A prior has the rest."""
        return self._objective.rows.size.weight / self._objective.weight

    def _table_hessian(self) -> Hessian:
        """The rows' share of the model's Hessian under the squared loss, which is the same at every point."""
        accuracy, point = self._accuracy, self.point
        gradient = point.gradient - self._objective.penalty.ridge_gradient(point.theta)
        accuracy.geometry = accuracy.geometry.dependable(gradient)
        hessian = accuracy.geometry.hessian
        return hessian if self._row_share == 1 else hessian.scaled(self._row_share)

    def _curved_hessian(self) -> tuple[Hessian, Preconditioner | None]:
        """The rows' share of the model's Hessian under another loss, and its preconditioner if that was made.

        An undamped Hessian, as a sample's always is, is used only if it determines every direction."""
        last, self._undamped = self._undamped, None
        if last and last[1].newton_step(self.point.gradient).gap[0] <= _LANDED * self.point.value[0]:
            return last
        while True:
            damping, margin = (0.0, _SLOPE_MARGIN) if self.sampling else (self._damping, 0.0)
            hessian, curved = self._measure(damping, margin)
            is_exact = not (damping or self.sampling)
            self._mean_curvature = hessian.form.total_weight / self._row_share if is_exact else None
            if damping:
                return hessian, None
            has_rows = curved.size.weighted_rows >= _FEWEST_CURVED_ROWS_A_TERM * curved.basis.size
            if has_rows and (preconditioner := self._sound_preconditioner(hessian)):
                self._undamped = hessian, preconditioner
                return self._undamped
            self.strengthen()

    def _measure(self, damping: float, margin: float = 0.0) -> tuple[Hessian, Rows]:
        """The rows' share of the Hessian at the present point, and the sample weighted by curvature."""
        sample = self._sample.rows
        self._curvature = RowCurvature(self._objective.loss, self.point.theta, damping, margin)
        curved = sample.reweighted(self._curvature)
        divisor = sample.size.weight / self._row_share
        return measure_hessian(curved, self._accuracy.geometry.structure, divisor), curved

    def _sound_preconditioner(self, hessian: Hessian) -> Preconditioner | None:
        """Factor a Hessian of some of the rows, or return None if they leave a direction undetermined."""
        penalty = self._objective.penalty
        sums_alone = Hessian(hessian.form)  # weak directions are not worth a pass here
        preconditioner = sums_alone.preconditioner(penalty)
        misleads = sample_misleads(hessian, preconditioner, self.point.gradient, penalty)
        return None if misleads else preconditioner

    def _examine(self) -> np.ndarray:
        """Learn what the last plan shows of the optimum, and return a bound on J − J*."""
        return np.array([self._evidence().gap])

    def _evidence(self) -> Evidence:
        """Find the duality gap at the present point. It takes a pass, so it waits for a hopeful model."""
        objective, point, gap = self._objective, self.point, self._minimum.gap
        if objective.loss.is_quadratic:
            return Evidence(gap / self._accuracy.geometry.hessian.coverage)
        if self._misses_directions or not self._accuracy.within(point, gap):
            return Evidence(np.inf)
        if not (self._accuracy.needs_proof or self._curvature.damping):
            return Evidence(gap)
        magnification = objective.rows.size.weight / self._sample.rows.size.weight
        sums = partial(_dual_sums, self._curvature, magnification, point.theta, self._minimum.move[None])
        extra, largest_ratio, least_curvature = self._sample.rows.total(sums, _DualSums.merge)
        if not extra < np.inf:  # slopes outside the dual's domain prove nothing
            return Evidence(np.inf)
        # Dividing all the slopes by 1 + overshoot brings them within their limits. The dual value is concave,
        # and not negative at slopes of 0, so it is then at least (J − gap) / (1 + overshoot).
        gap, overshoot = gap + max(extra, 0.0) / objective.weight, max(largest_ratio - 1, 0.0)
        return Evidence((gap + overshoot * point.value.item()) / (1 + overshoot), least_curvature)

    def search(self) -> float:
        """Move along the planned step, and return the length. It is 0 if no step makes progress."""
        start, value_error = self.point, self._accuracy.value_error(self.point)
        found = _line_minimum(self._objective, start, self._minimum.theta[None], value_error)
        if found is None:
            return 0.0
        fall = abs(self._minimum.fall)
        progressed = found.value < start.value.item() - value_error or fall < self._least_fall / 2
        self._n_idle = 0 if progressed else self._n_idle + 1
        self._least_fall = min(self._least_fall, fall)
        if self._n_idle >= _MOST_IDLE_STEPS:
            return 0.0
        if self._damping:
            is_at_the_end = self._accuracy.within(start, fall)  # where only the damping delays the proof
            self._damping = _next_damping(self._damping, 1.0 if is_at_the_end else found.length)
        elif found.length < _SHORT_STEP:
            self._damping = _next_damping(_FIRST_DAMPING, found.length)
        self.point = found.payload
        return found.length


def _next_damping(damping: float, length: float) -> float:
    """The damping after a step that the line search gave this length."""
    if length >= 1:
        return max(damping / _DAMPING_FALL, _LEAST_DAMPING)
    if length < _SHORT_STEP:
        return min(damping * _DAMPED_STEP / length, 1.0)
    return damping


def _line_minimum(
    objective: Objective, start: Point, end: np.ndarray, value_error: float
) -> Probe[Point] | None:
    """Search the line from `start` through the parameters `end`, which are at length 1."""
    penalty, step = objective.penalty, end - start.theta

    def probe_at(length: float, point: Point) -> Probe[Point]:
        gradient = point.gradient
        if penalty.l1:  # at 0, it has the slope of the side that the search comes from or goes to
            signs = np.sign(np.where(point.theta == 0, -step if length else step, point.theta))
            gradient = gradient + penalty.l1_weights * signs
        return Probe(length, point.value.item(), float(np.vdot(gradient, step)), point)

    def probe(length: float) -> Probe[Point]:
        theta = end if length == 1 else start.theta + length * step
        return probe_at(length, objective.at(np.maximum(theta, penalty.lower_bounds)))

    longest = _LONGEST_STEP
    if not penalty.smooth:  # beyond the model's minimum, no coefficient may pass through 0
        longest = min(max(float(arrivals(start.theta[0], step[0]).min()), 1.0), longest)
    return wolfe_search(
        probe, probe_at(0.0, start), 1.0, flatness=_FLATNESS, longest=longest, value_error=value_error
    )
