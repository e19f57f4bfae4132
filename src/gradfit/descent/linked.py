"""The route for a loss with a link: Newton's method, as in `newton.py`, with three differences.

Its curvature changes smoothly, so a Hessian serves for as long as the steps are short. On a large table the
steps start from a sample's own optimum. And there may be no optimum: see `separation.py`.

The evidence is again the duality gap of the model's slopes. It is finite only if each of those slopes lies
well within the ones that its row's loss takes, which also proves that there is an optimum.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.accuracy import BASELINE_SHARE, Accuracy, Progress
from gradfit.descent.active_set import ModelMinimum
from gradfit.descent.geometry import curvature_stride, is_small, sample_misleads
from gradfit.descent.newton import POLISH, Newton, RowCurvature
from gradfit.descent.objective import Objective, Point, lower
from gradfit.descent.separation import Separation, SeparationTest
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import Structure
from gradfit.problem.link import Link
from gradfit.problem.loss import Deviance
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import sampled, weighted

_ROUGH_ROWS_A_TERM = 40  # for the curvature, in fitting a sample: each step divides its excess by about this
_MOST_ROUGH_STEPS = 10  # a sample that needs more is separated, or nearly so
_FEWEST_EVENTS_A_TERM = 10  # the usual rule for when a logistic or Poisson fit can be trusted
# A Hessian is kept while the falls since it was measured add up to less than this share of J. A step with it
# then divides the gap by about a million, as a new one's would. A sample's own error allows more.
_FRESH_FALL = 1e-6
_SLOW_FALL = 0.05  # of the step before. Near the optimum, a sound sample's steps fall far faster.
_NEAR_FALL = 0.01  # of J: a step that falls by less is near the optimum
_STEPS_BEFORE_SUSPICION = 4  # by then, Newton's method has usually begun to square its error
_LEAST_FALL = 1e-12  # of J, to which separated fits go on, so that their other coefficients are right


class FlatModel(NamedTuple):
    """The model that has only an intercept, and the size of the loss's curvature there."""

    theta: np.ndarray
    curvature: float


def flat_model(objective: Objective, loss: Deviance) -> FlatModel:
    """Predict the mean target. With an offset, a log link makes the totals agree, and a logit the middles."""
    rows = objective.rows
    total, of_offset = rows.total(partial(_flat_sums, loss.link)) / rows.size.weight
    half_a_row = 0.5 / rows.size.weighted_rows  # stands in for a class or an event that never occurs
    mean = total or half_a_row
    if loss.link is Link.LOGIT:
        mean = mean if mean < 1 else 1 - half_a_row
    theta = np.zeros((1, rows.basis.size))
    rows.require_finite(np.array(total))
    if objective.penalty.fit_intercept and math.isfinite(of_offset):
        shift = math.log(of_offset or 1.0) if loss.link is Link.LOG else of_offset
        theta[0, 0] = loss.link.eta(mean) - shift
    return FlatModel(theta, float(loss.curvature_at_mean(mean)))


def _flat_sums(link: Link, block: Block) -> np.ndarray:
    """Σw·y, and then Σw·e^offset for a log link, or Σw·offset."""
    total = float(weighted(block, block.y[0]).sum())
    if block.offset is not None:
        offsets = block.xp.exp(block.offset) if link is Link.LOG else block.offset
        return np.array([total, float(weighted(block, offsets).sum())])
    weight = block.n_rows if block.weight is None else float(block.weight.sum())
    return np.array([total, weight if link is Link.LOG else 0.0])


def curved_hessian(
    objective: Objective, theta: np.ndarray, structure: Structure, stride: int = 1, damping: float = 0.0
) -> Hessian:
    """Measure the Hessian of the rows' mean loss at `theta`, on one row in `stride`."""
    rows = objective.rows if stride == 1 else objective.rows.select(partial(sampled, stride=stride))
    curved = rows.reweighted(RowCurvature(objective.loss, theta, damping))
    return measure_hessian(curved, structure, rows.size.weight)


def _count_ways(loss: Deviance, block: Block) -> np.ndarray:
    """How many rows have a loss that falls for ever as η sinks, and how many do not."""
    sinking = int((loss.falling_way(block.y[0]) < 0).sum())
    return np.array([sinking, block.n_rows - sinking])


def linked_route(
    objective: Objective, loss: Deviance, accuracy: Accuracy, start: np.ndarray | None
) -> Iterator[Progress]:
    """The route for one target. It sets the accuracy's baseline and curvature, which take a look at y."""
    flat, accuracy.curvature = flat_model(objective, loss)
    rows = objective.rows
    newton = LinkedNewton(objective, loss, accuracy, rows.size.weighted_rows // curvature_stride(rows))
    newton.begin(flat, start)
    test = SeparationTest(objective, loss, accuracy.geometry.structure)
    polish = accuracy.polish and is_small(rows)
    separation: Separation | None = None
    length, moved, was_within = 1.0, start is None, False
    while True:
        point, minimum = newton.point, newton.plan()
        value, gap = float(point.value[0]), np.array([np.inf]) if separation else newton.duality_gap()
        within = accuracy.within(point, gap)
        if not (within or separation) and newton.may_be_separated:
            separation = test.of_step((minimum.theta - point.theta)[0])
        polished = not polish or was_within or bool(gap[0] <= POLISH * accuracy.tol * value)
        progress = Progress(point, gap, length, polished, newton.hessian, separation)
        if moved or within:
            yield progress
        is_spent = minimum.fall <= _LEAST_FALL * value or value <= BASELINE_SHARE * accuracy.baseline[0]
        length = 0.0 if separation and is_spent else newton.search()
        moved, was_within = True, within
        if not (length or within or separation or objective.prior):
            separation = test.of_journey((point.theta - flat)[0])
        if not length and (separation or not newton.strengthen()):
            yield progress._replace(rate=0.0, polished=True, separation=separation)
            return


class LinkedNewton(Newton):
    """Call `begin`, and then go on as with `Newton`."""

    hessian: Hessian  # the rows' share of the last model's

    def __init__(self, objective: Objective, loss: Deviance, accuracy: Accuracy, sample_rows: float) -> None:
        nowhere = np.zeros((1, objective.rows.basis.size))
        super().__init__(objective, accuracy, Point(nowhere, np.zeros(1), nowhere), sample_rows)
        self._loss, self._damping = loss, 0.0  # the curvature is nowhere 0
        self._preconditioner: Preconditioner | None = None
        self._fall_since_measured = math.inf
        self._falls: list[float] = []  # that each model has promised
        self._length = 1.0  # of the last step

    def begin(self, flat: np.ndarray, start: np.ndarray | None) -> None:
        """Go to the `start` if there is one, and otherwise to the better of a sample's optimum and `flat`."""
        objective, accuracy, sample = self._objective, self._accuracy, self._sample
        of_sample = replace(objective, rows=sample, prior=None)
        at_flat = of_sample.at(flat)
        if not np.isfinite(at_flat.value + at_flat.gradient.sum()).all():
            at_flat = objective.checked_at(flat)
        accuracy.baseline = at_flat.value * (sample.size.weight / objective.rows.size.weight)
        if start is None and self.sampling and not objective.prior:
            start = self._sample_optimum(of_sample, at_flat)
            if start is not None:
                self.point = objective.at(start)
                if self.point.value[0] < at_flat.value[0] and np.isfinite(self.point.gradient).all():
                    return
                self.point = lower(objective.checked_at(flat), self.point)
                return
        if start is not None:
            self.point = objective.at(np.maximum(start, objective.penalty.lower_bounds))
            if np.isfinite(self.point.value + self.point.gradient.sum()).all():
                return
        self.point = (
            at_flat if sample is objective.rows and not objective.prior else objective.checked_at(flat)
        )

    def _sample_optimum(self, objective: Objective, flat: Point) -> np.ndarray | None:
        """Fit the sample about as well as it fits the table, if it has events enough to be worth that."""
        rows, size = objective.rows, objective.rows.basis.size
        n_sinking, n_others = rows.total(partial(_count_ways, self._loss))
        n_events = min(n_sinking, n_others) if self._loss.link is Link.LOGIT else n_others
        if n_events < _FEWEST_EVENTS_A_TERM * size:
            return None
        rough = LinkedNewton(objective, self._loss, self._accuracy, _ROUGH_ROWS_A_TERM * size)
        rough.point = flat
        for _ in range(_MOST_ROUGH_STEPS):
            minimum = rough.plan()
            if minimum.fall <= rough.point.value[0] * size / rows.size.weighted_rows:
                return minimum.theta[None]
            if not rough.search():
                break
        return None

    @property
    def may_be_separated(self) -> bool:
        """Whether the steps keep their pace, or ask to be lengthened, when they should have settled."""
        falls = self._falls
        if self._objective.prior or len(falls) < _STEPS_BEFORE_SUSPICION:
            return False
        return self._length > 1 or falls[-1] > _SLOW_FALL * falls[-2]

    def strengthen(self) -> bool:
        """The ways, in turn: a new Hessian; no damping; a larger sample; damping, once; a stronger form."""
        is_old = 0 < self._fall_since_measured < math.inf and not self.sampling
        self._fall_since_measured = math.inf
        if self.sampling:
            return super().strengthen()
        self._n_idle, self._least_fall = 0, np.inf
        if is_old or self._damping:
            self._damping = 0.0
            return True
        if self._retries_left:
            self._damping, self._retries_left = 1.0, 0
            return True
        stronger = self._accuracy.geometry.stronger() if self._accuracy.geometry.stride == 1 else None
        self._accuracy.geometry = stronger or self._accuracy.geometry
        return stronger is not None

    def _curved_hessian(self) -> tuple[Hessian, Preconditioner | None]:
        objective, point = self._objective, self.point
        error = objective.rows.basis.size / self._sample.size.weighted_rows if self.sampling else _FRESH_FALL
        while not self._fall_since_measured <= error * point.value[0]:
            self._curvature = RowCurvature(self._loss, point.theta, self._damping)
            curved: Rows = self._sample.reweighted(self._curvature)
            divisor = self._sample.size.weight / self._row_share
            self.hessian = measure_hessian(curved, self._accuracy.geometry.structure, divisor)
            self._preconditioner, self._fall_since_measured = None, 0.0
            if self.sampling:
                self._preconditioner = Hessian(self.hessian.form).preconditioner(objective.penalty)
                if sample_misleads(self.hessian, self._preconditioner, point.gradient, objective.penalty):
                    self.strengthen()
            elif objective.penalty.smooth and not objective.prior:
                self._preconditioner = self.hessian.preconditioner(objective.penalty)
        return self.hessian, self._preconditioner

    def plan(self) -> ModelMinimum:
        falls = self._falls[len(self._falls) - self._steps_on_sample :]
        is_near = len(falls) > 1 and falls[-2] < _NEAR_FALL * self.point.value[0]
        if self.sampling and is_near and falls[-1] > _SLOW_FALL * falls[-2]:
            self.strengthen()
        minimum = super().plan()
        self._falls.append(abs(minimum.fall))
        return minimum

    def duality_gap(self) -> np.ndarray:
        if (
            self._objective.prior
        ):  # which is only an approximation, and may keep rows from ever being separated
            return np.array([self._minimum.gap])
        return super().duality_gap()

    def search(self) -> float:
        was_damped, self._length = self._damping, super().search()
        if self._length == 1 and not was_damped:
            self._fall_since_measured += self._falls[-1]
        elif self._length:
            self._fall_since_measured = math.inf
        if self._length >= 1:  # damping would only keep the slopes from being a proof
            self._damping = 0.0
        return self._length
