"""The route for a smooth loss with any penalty: proximal Newton steps with a line search.

Each step minimises a quadratic model of the loss plus the penalty (Lee, Sun and Saunders, 2014). Where a loss
is straight, a direction may have no curvature at all. So the model is damped, as Levenberg and Marquardt do,
toward the parabolas that lie above each row's loss. On a large table the curvature comes from a sample.

The evidence is a duality gap. The model's slopes at its minimum add up to 0 along every free direction, and
so are a solution of the dual problem.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from gradfit.descent.accuracy import Accuracy, Progress
from gradfit.descent.active_set import ModelMinimum, arrivals, minimise_model
from gradfit.descent.geometry import is_small, sample_misleads
from gradfit.descent.line_search import Probe, wolfe_search
from gradfit.descent.objective import Objective, Point
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import Kind
from gradfit.problem.loss import Loss, PerRow
from gradfit.rows.block import Block
from gradfit.rows.sums import sampled, weighted

_FLATNESS = 0.3  # for the line search: fairly exact, since a pass costs less than a new Hessian
_LONGEST_STEP = 1e12  # as the least damping allows

# The damping is a share of the majorant's curvature. At 1, a step is that of iteratively reweighted least
# squares, which always descends. It falls tenfold after a full step, and rises after one that was cut short.
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_FALL = 0.01, 1e-12, 10
_SHORT_STEP = 0.3
_RETRIES = 4  # with far less damping, where no step makes progress but the damping still spoils the proof

# Rows on the curved part of the loss, for each parameter, in a sample. A step divides the gap by about this.
CURVED_ROWS_A_TERM = 150
_WORTH_SAMPLING = 1e6  # nanoseconds that the Hessian of every row would take
_STEPS_A_SAMPLE = 8  # a sound sample gets there in five; after this many, it is made larger
_SAMPLE_GROWTH = 4
# A sample's rows stand for many others, so the dual solution magnifies their change of slope. Those within
# this share of a limit are left out, which keeps it feasible.
_SLOPE_MARGIN = 0.02
_POLISH = 1e-4  # of the tolerance. The coefficients have only half the digits that J has.
_MOST_IDLE_STEPS = 10  # that lower neither J nor the model's promise: then rounding is all that is left


def newton_route(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, flat: Point | None
) -> Iterator[Progress]:
    """The route for one target. `flat` is the point that predicts the mean, if it has been measured."""
    newton = Newton(objective, accuracy, first_point(objective, accuracy, start, flat))
    polish = accuracy.polish and is_small(objective.rows)
    length, moved, was_within = 1.0, start is None, False
    while True:
        point = newton.point
        if accuracy.within(point, np.inf, 0.0):  # J itself is only rounding
            yield Progress(point, point.value, length)
            return
        newton.plan()
        gap = newton.duality_gap()
        within = accuracy.within(point, gap)
        polished = not polish or was_within or bool(gap[0] <= _POLISH * accuracy.tol * point.value[0])
        if moved or within:
            yield Progress(point, gap, length, polished)
        length, moved, was_within = newton.search(), True, within
        if not length and not newton.strengthen():
            yield Progress(point, gap, 0.0)
            return


def first_point(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None, flat: Point | None
) -> Point:
    """Measure the `start` if there is one, and otherwise the better of least squares and the mean."""
    penalty, targets = objective.penalty, accuracy.targets
    if start is not None:
        return objective.checked_at(np.maximum(start, penalty.lower_bounds))
    geometry = accuracy.geometry = accuracy.geometry.trusted()
    theta = geometry.flat_model()[targets]
    if not geometry.hessian.form.complete or (flat and not penalty.smooth):
        return flat or objective.checked_at(theta)
    gradient = geometry.gradient_at_flat_model()[targets]
    negligible = accuracy.negligible(Point(theta, geometry.baseline[targets], gradient))
    preconditioner = geometry.preconditioner if penalty.smooth else None
    theta = minimise_model(
        geometry.hessian, penalty, theta[0], gradient[0], negligible, preconditioner
    ).theta[None]
    if flat:
        return min(flat, objective.checked_at(theta), key=lambda point: point.value[0])
    known = geometry.loss_from_sums(theta, targets)
    return objective.penalised(known) if known else objective.checked_at(theta)


@dataclass(frozen=True)
class _RowCurvature:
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
        return weighted(block, self.at(block.predict(self.theta)[0], block.y[0]))


def _dual_sums(curvature: _RowCurvature, magnification: float, step: np.ndarray, block: Block) -> np.ndarray:
    """For the dual solution that a step of the model gives: the sum of what the true loss adds to the model's
    own duality gap, and the largest ratio of a slope to its limit."""
    if not block.n_rows:
        return np.zeros(2)
    loss, y = curvature.loss, block.y[0]
    eta, change = block.predict(np.concatenate([curvature.theta, step]))
    slope_change = magnification * curvature.at(eta, y) * change
    slope, (least, greatest) = loss.slope(eta, y) + slope_change, loss.slope_limits
    gaps = weighted(block, loss.fenchel_gap(eta, y, slope) - slope_change * change / 2)
    if block.weight is not None:
        slope *= block.weight > 0
    return np.array([float(gaps.sum()), max(float(slope.min()) / least, float(slope.max()) / greatest)])


def _merge_dual_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([first[0] + second[0], max(first[1], second[1])])


class Newton:
    """Newton's method for one target. Call `plan` at each point, and then `search`."""

    def __init__(
        self, objective: Objective, accuracy: Accuracy, point: Point, sample_rows: float | None = None
    ) -> None:
        """`sample_rows` is how many rows to measure the curvature on at first, if the table is large."""
        self._objective, self._accuracy, self.point = objective, accuracy, point
        self._damping, self._n_idle, self._least_fall = _FIRST_DAMPING, 0, np.inf
        self._retries_left = _RETRIES
        rows, geometry = objective.rows, accuracy.geometry
        self._sample_rows = (
            sample_rows or 2 * CURVED_ROWS_A_TERM * rows.basis.size
        )  # if half of them are curved
        is_dense = geometry.structure.kind is Kind.DENSE
        may_sample = is_dense and rows.size.gram_time > _WORTH_SAMPLING and not objective.loss.is_quadratic
        self._use_sample(int(rows.size.weighted_rows / self._sample_rows) if may_sample else 1)

    def _use_sample(self, step: int) -> None:
        rows = self._objective.rows
        self._step, self._steps_on_sample = max(step, 1), 0
        self._sample = rows.select(partial(sampled, step=step)) if step > 1 else rows

    @property
    def sampling(self) -> bool:
        """Whether the curvature comes from only some of the rows."""
        return self._step > 1 or (self._objective.loss.is_quadratic and self._accuracy.geometry.step > 1)

    def strengthen(self) -> bool:
        """Measure the curvature better from now on, if there is a way. Return whether there was."""
        self._n_idle, self._least_fall = 0, np.inf
        if self._step > 1:
            self._use_sample(self._step // _SAMPLE_GROWTH)
            return True
        geometry = self._accuracy.geometry
        if not self._objective.loss.is_quadratic:
            if self._damping > _LEAST_DAMPING and (retries := self._retries_left):
                self._damping, self._retries_left = self._damping / _DAMPING_FALL**2, retries - 1
                return True
            if geometry.step > 1:  # that sample is not the one in use
                return False
        if stronger := geometry.stronger():
            self._accuracy.geometry, self._steps_on_sample = stronger, 0
        return stronger is not None

    def plan(self) -> ModelMinimum:
        """Make the model at the present point, and minimise it."""
        if self.sampling and self._steps_on_sample >= _STEPS_A_SAMPLE:
            self.strengthen()
        self._steps_on_sample += 1
        hessian, preconditioner = self._hessian()
        objective, point, prior = self._objective, self.point, self._objective.prior
        if prior and prior.hessian:
            hessian, preconditioner = hessian + prior.hessian.scaled(prior.weight / objective.weight), None
        negligible = self._accuracy.negligible(point)
        self._minimum = minimise_model(
            hessian, objective.penalty, point.theta[0], point.gradient[0], negligible, preconditioner
        )
        return self._minimum

    def _hessian(self) -> tuple[Hessian, Preconditioner | None]:
        """The rows' share of the model's Hessian, and its preconditioner if that had to be made."""
        objective, accuracy, point = self._objective, self._accuracy, self.point
        row_share = objective.rows.size.weight / objective.weight
        if objective.loss.is_quadratic:
            accuracy.geometry = accuracy.geometry.trusted(
                point.gradient - objective.penalty.ridge_gradient(point.theta)
            )
            return accuracy.geometry.hessian if row_share == 1 else accuracy.geometry.hessian.scaled(
                row_share
            ), None
        while True:
            damping, margin = (0.0, _SLOPE_MARGIN) if self._step > 1 else (self._damping, 0.0)
            self._curvature = _RowCurvature(objective.loss, point.theta, damping, margin)
            curved = self._sample.reweighted(self._curvature)
            hessian = measure_hessian(
                curved, accuracy.geometry.structure, self._sample.size.weight / row_share
            )
            if self._step == 1:
                return hessian, None
            if curved.size.weighted_rows >= self._fewest_curved_rows:
                preconditioner = hessian.without_rows(None).preconditioner(objective.penalty)
                if not sample_misleads(hessian, preconditioner, point.gradient, objective.penalty):
                    return hessian, preconditioner
            self.strengthen()

    @property
    def _fewest_curved_rows(self) -> float:
        """With fewer than ten for each parameter, a sample's Hessian is too far from the table's."""
        return 10 * self._objective.rows.basis.size

    def duality_gap(self) -> np.ndarray:
        """Bound J − J* at the present point.

        That takes a pass, so it is done only if the model is hopeful."""
        objective, point, gap = self._objective, self.point, self._minimum.gap
        if objective.loss.is_quadratic:
            return np.array([gap / self._accuracy.geometry.hessian.coverage])
        if not self._accuracy.within(point, gap):
            return np.array([np.inf])
        magnification = objective.rows.size.weight / self._sample.size.weight
        sums = partial(_dual_sums, self._curvature, magnification, self._minimum.theta - point.theta)
        extra, largest_ratio = self._sample.total(sums, _merge_dual_sums)
        # Dividing all the slopes by 1 + overshoot brings them within their limits. The dual value is concave,
        # and not negative at slopes of 0, so it is then at least (J − gap) / (1 + overshoot).
        gap, overshoot = gap + max(extra, 0.0) / objective.weight, max(largest_ratio - 1, 0.0)
        return np.asarray((gap + overshoot * point.value) / (1 + overshoot))

    def search(self) -> float:
        """Move along the planned step, and return the length. It is 0 if no step makes progress."""
        objective, penalty, start = self._objective, self._objective.penalty, self.point
        step = self._minimum.theta - start.theta

        def probe_at(length: float, point: Point) -> Probe[Point]:
            # At 0, a coefficient's penalty has the slope of the side that the search comes from or goes to.
            signs = np.sign(np.where(point.theta == 0, -step if length else step, point.theta))
            slope = float(np.vdot(point.gradient + penalty.l1_weights * signs, step))
            return Probe(length, float(point.value[0]), slope, point)

        def probe(length: float) -> Probe[Point]:
            theta = self._minimum.theta[None] if length == 1 else start.theta + length * step
            return probe_at(length, objective.at(np.maximum(theta, penalty.lower_bounds)))

        # Beyond the model's minimum, no coefficient may pass through 0.
        longest = np.inf if penalty.smooth else max(float(arrivals(start.theta[0], step[0]).min()), 1.0)
        longest, noise = min(longest, _LONGEST_STEP), float(self._accuracy.noise(start)[0])
        found = wolfe_search(
            probe, probe_at(0.0, start), 1.0, flatness=_FLATNESS, longest=longest, noise=noise
        )
        if found is None:
            return 0.0
        fall = abs(self._minimum.fall)
        progressed = found.value < start.value[0] - noise or fall < self._least_fall / 2
        self._n_idle, self._least_fall = 0 if progressed else self._n_idle + 1, min(self._least_fall, fall)
        if self._n_idle >= _MOST_IDLE_STEPS:
            return 0.0
        if found.length >= 1 or self._accuracy.within(
            start, fall
        ):  # at the end, only the damping delays the proof
            self._damping = max(self._damping / _DAMPING_FALL, _LEAST_DAMPING)
        elif found.length < _SHORT_STEP:
            self._damping = min(self._damping * _SHORT_STEP / found.length * 2, 1.0)
        self.point = found.payload
        return found.length
