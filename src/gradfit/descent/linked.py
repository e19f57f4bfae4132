"""The route for a loss with a link: that of `newton.py`, with three differences.

The steps start from a discriminant or, on a large table, from a sample's own optimum. The curvature changes
smoothly, so a Hessian is kept for as long as that saves time. And there may be no optimum: see
`separation.py`.

The evidence is again the duality gap of the model's slopes. It is finite only if each of those slopes lies
well within the ones that its row's loss takes, which also proves that there is an optimum.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.descent.accuracy import BASELINE_SHARE, Accuracy, Progress
from gradfit.descent.active_set import ModelMinimum
from gradfit.descent.flat import FlatModel, discriminant, flat_model
from gradfit.descent.geometry import curvature_stride
from gradfit.descent.newton import Newton, RowCurvature, Sample
from gradfit.descent.objective import Objective, Point, lower
from gradfit.descent.separation import Separation, SeparationTest
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import PASS_OVERHEAD, Kind, Structure, direct_time
from gradfit.problem.link import Link
from gradfit.problem.loss import Deviance
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block

_ROUGH_ROWS_A_TERM = 40  # for the curvature, in fitting a sample: each step divides its excess by about this
_MOST_ROUGH_STEPS = 10  # a sample that needs more is separated, or nearly so
_FEWEST_EVENTS_A_TERM = 10  # the usual rule for when a logistic or Poisson fit can be trusted

# A step's *pace* is the share of J − J* that it leaves.
_SLOW_PACE = 0.05  # near the optimum, a sound Hessian does far better
_SAMPLE_PACE = 4  # times the terms for each row, at worst: the edge of Marchenko and Pastur's law, squared
_NEAR_FALL = 0.01  # of J: a step that falls by less is near the optimum
_STEPS_BEFORE_SUSPICION = 4  # by then, Newton's method has usually begun to square its error
_FAINT_CURVATURE = 1e-9  # of the usual. A direction is lost only with a ten-thousandth of that.
_LEAST_FALL = 1e-12  # of J, to which separated fits go on, so that their other coefficients are right
_POLISHED_FALL = 1e-18  # of J. On 10,000 rows, that leaves each coefficient within 1e-7 standard errors.


def curved_hessian(
    objective: Objective, theta: np.ndarray, structure: Structure, stride: int = 1, damping: float = 0.0
) -> Hessian:
    """Measure the Hessian of the rows' mean loss at `theta`, on one row in `stride`."""
    rows = Sample.every(stride, objective.rows).rows
    curved = rows.reweighted(RowCurvature(objective.loss, theta, damping))
    return measure_hessian(curved, structure, rows.size.weight)


def linked_route(
    objective: Objective, loss: Deviance, accuracy: Accuracy, start: np.ndarray | None
) -> Iterator[Progress]:
    """The route for one target. It sets the accuracy's baseline and curvature, which take a look at y."""
    rows, flat = objective.rows, flat_model(objective, loss)
    is_dense = accuracy.geometry.structure.kind is Kind.DENSE
    sample = Sample.every(curvature_stride(rows) if is_dense else 1, rows)
    of_sample = Objective(sample.rows, loss, objective.penalty)
    at_flat = of_sample.at(flat.theta)
    if not _is_finite(at_flat):
        at_flat = objective.checked_at(flat.theta)
    accuracy.curvature = flat.curvature
    baseline = at_flat.value
    if not objective.penalty.fit_intercept:  # a target far from 1 must not loosen the tolerance
        with_intercept = replace(of_sample, penalty=Penalty(rows.basis))
        baseline = np.minimum(baseline, with_intercept.at(flat_model(with_intercept, loss).theta).value)
    accuracy.baseline = baseline * (sample.rows.size.weight / rows.size.weight)

    if start is not None:
        point = objective.at(np.maximum(start, objective.penalty.lower_bounds))
    elif objective.prior:
        point = objective.checked_at(flat.theta)
    elif sample.stride == 1:
        point = _first_guess(objective, accuracy, flat, at_flat)
    else:
        point = objective.at(_sample_optimum(of_sample, loss, accuracy, flat, at_flat))
        if not point.value[0] < at_flat.value[0]:
            point = lower(objective.checked_at(flat.theta), point)
    if not _is_finite(point):
        point = objective.checked_at(flat.theta)
    yield from LinkedNewton(objective, loss, accuracy, point, sample, flat).route(has_moved=start is None)


def _is_finite(point: Point) -> bool:
    return math.isfinite(point.value[0] + point.gradient.sum())


def _first_guess(objective: Objective, accuracy: Accuracy, flat: FlatModel, at_flat: Point) -> Point:
    """The better of the flat model and the discriminant, which needs an intercept."""
    if not objective.penalty.fit_intercept:
        return at_flat
    return lower(at_flat, objective.at(discriminant(objective, flat, at_flat, accuracy.geometry.hessian)))


def _sample_optimum(
    objective: Objective, loss: Deviance, accuracy: Accuracy, flat: FlatModel, at_flat: Point
) -> np.ndarray:
    """Fit a sample about as well as it fits the table. With too few events, stay at the flat model."""
    rows, size = objective.rows, objective.rows.basis.size
    n_sinking, n_others = rows.total(partial(_count_ways, loss))
    n_events = min(n_sinking, n_others) if loss.link is Link.LOGIT else n_others
    if n_events < _FEWEST_EVENTS_A_TERM * size:
        return flat.theta
    sample = Sample.of_about(_ROUGH_ROWS_A_TERM * size, objective, accuracy.geometry.structure)
    point = _first_guess(objective, accuracy, flat, at_flat)
    rough = LinkedNewton(objective, loss, accuracy, point, sample, flat)
    for _ in range(_MOST_ROUGH_STEPS):
        minimum = rough.plan()
        if minimum.fall <= rough.point.value[0] * size / rows.size.weighted_rows:
            return minimum.theta[None]
        if not rough.search():
            break
    return flat.theta


def _count_ways(loss: Deviance, block: Block) -> np.ndarray:
    """How many rows have a loss that falls for ever as η sinks, and how many do not."""
    sinking = int((loss.falling_way(block.y[0]) < 0).sum())
    return np.array([sinking, block.n_rows - sinking])


class LinkedNewton(Newton):
    """Newton's method with a Hessian that is kept, and a watch for separation."""

    _hessian: Hessian  # the rows' share of the last model's

    def __init__(
        self,
        objective: Objective,
        loss: Deviance,
        accuracy: Accuracy,
        point: Point,
        sample: Sample,
        flat: FlatModel,
    ) -> None:
        super().__init__(objective, accuracy, point, sample)
        self._damping = 0.0  # the curvature is nowhere 0
        self._flat, self._test = flat, SeparationTest(objective, loss, accuracy.geometry.structure)
        self._separation: Separation | None = None
        self._least_value = -math.inf  # that J has been proven to have
        self._preconditioner: Preconditioner | None = None
        self._falls: list[float] = []  # that each model has promised
        self._n_kept = 0  # how many of those, from the last, came from a Hessian that may serve again
        self._length = 1.0  # of the last step

    def _progress(self, gap: np.ndarray, length: float, polished: bool) -> Progress:
        point = self.point
        if gap[0] < np.inf and self._ends_unmeasured:
            point = Point(self._minimum.theta[None], point.value - self._falls[-1], 0 * point.gradient)
        return Progress(point, gap, length, polished, self._hessian, self._separation)

    @property
    def _ends_unmeasured(self) -> bool:
        """Whether the planned step is a last polish, so short and sure that a pass could tell nothing new."""
        fall, pace, value = self._falls[-1], self._pace, float(self.point.value[0])
        is_direct = self._preconditioner and self._preconditioner.inverts and self._objective.penalty.smooth
        is_sure = self._polishes and is_direct and not self.sampling and 0 < pace < _SLOW_PACE
        return bool(is_sure and fall <= _LEAST_FALL * value and pace * fall <= _POLISHED_FALL * value)

    def _is_polished(self, gap: np.ndarray, was_within: bool) -> bool:
        if gap[0] == np.inf:
            return False
        is_rounding = was_within and self._pace > _SLOW_PACE
        return (
            is_rounding
            or self._ends_unmeasured
            or self._falls[-1] <= _POLISHED_FALL * float(self.point.value[0])
        )

    @property
    def _pace(self) -> float:
        """That of the step before the last plan."""
        return self._falls[-1] / self._falls[-2] if len(self._falls) > 1 and self._falls[-2] else 0.0

    @property
    def _mean_curvature(self) -> float:
        return self._hessian.form.total_weight / self._row_share

    def plan(self) -> ModelMinimum:
        is_near = self._steps_on_sample > 1 and self._falls[-2] < _NEAR_FALL * self.point.value[0]
        if self.sampling and is_near and self._pace > _SLOW_PACE and self._n_kept < 2:
            self.strengthen()
        minimum = super().plan()
        self._falls.append(abs(minimum.fall))
        self._n_kept += 1
        self._accuracy.curvature = self._mean_curvature or self._flat.curvature
        return minimum

    def _curved_hessian(self) -> tuple[Hessian, Preconditioner | None]:
        if self._n_kept and self._is_worth_keeping():
            return self._hessian, self._preconditioner
        objective, self._n_kept = self._objective, 0
        while self.sampling:
            self._hessian = self._measure(self._damping)[0]
            self._preconditioner = self._sound_preconditioner(self._hessian)
            if self._preconditioner:
                return self._hessian, self._preconditioner
            self.strengthen()
        self._hessian, self._preconditioner = self._measure(self._damping)[0], None
        if objective.penalty.smooth and not objective.prior:
            self._preconditioner = self._hessian.preconditioner(objective.penalty)
        return self._hessian, self._preconditioner

    def _is_worth_keeping(self) -> bool:
        """Whether the last Hessian would finish sooner than one that has yet to be measured.

        A row's curvature changes by a share of no more than its η has moved. So a Hessian's pace is about the
        mean square of the moves since it was measured, which is twice the fall over the mean curvature."""
        rows, sample, curvature = self._objective.rows, self._sample.rows, self._mean_curvature
        if not curvature > 0:
            return False
        of_sample = _SAMPLE_PACE * rows.basis.size / sample.size.weighted_rows if self.sampling else 0.0
        drift = 2 * sum(self._falls[-self._n_kept :]) / curvature
        # Where the curvatures differ widely, the steps so far tell more. Newton's method squares its pace,
        # and a second step with the same Hessian leaves twice the distance that the first did.
        pace = max(of_sample + drift, self._pace if self._n_kept > 1 else 4 * self._pace**2)
        if not pace < _SLOW_PACE + of_sample or pace >= 1:
            return False
        fall = pace * self._falls[-1]
        aim = (_POLISHED_FALL if self._polishes else self._accuracy.tol) * float(self.point.value[0])
        if not 0 < aim < fall:
            return True
        fresh_pace = of_sample + 2 * fall / curvature
        steps_saved = math.log(aim / fall) * (1 / math.log(pace) - 1 / math.log(fresh_pace))
        return steps_saved < self._hessian_passes()

    def _hessian_passes(self) -> float:
        """How many passes take as long as a new Hessian. None do, if each step takes many."""
        rows, structure = self._objective.rows, self._accuracy.geometry.structure
        if structure.kind is Kind.DIAGONAL:
            return 0.0
        overhead = rows.visit_time + PASS_OVERHEAD
        return (direct_time(self._sample.rows, structure) + overhead) / (rows.size.pass_time + overhead)

    def duality_gap(self) -> np.ndarray:
        """Also look for separation, where there is no evidence of an optimum."""
        point, minimum = self.point, self._minimum
        if self._objective.prior:  # which is only an approximation, and may keep rows from being separated
            return np.array([minimum.gap])
        if self._separation:
            return np.array([np.inf])
        if self._least_value > -math.inf:
            gap: np.ndarray = np.maximum(point.value - self._least_value, self._falls[-1])
            if self._accuracy.within(point, gap):
                return gap
        gap = super().duality_gap()
        if self._n_kept > 1 and gap[0] == np.inf and self._accuracy.within(point, minimum.gap):
            self._n_kept = 0  # some rows' curvatures have changed too much for a proof
        self._least_value = max(self._least_value, float(point.value[0] - gap[0]))
        if self._least_value == -math.inf and not self._separation and self._keeps_going():
            self._separation = self._test.of_step((minimum.theta - point.theta)[0])
            if not self._separation and self._is_perfect:
                self._test_journey()
        return gap

    def _overlooks_rows(self, least_curvature: float) -> bool:
        """One long step can take a rare level's rows so far that they seem to be absent. Then they are either
        separated, or have been left on the wrong side. A sample has been seen to miss no direction."""
        if self.sampling or least_curvature > _FAINT_CURVATURE * self._flat.curvature:
            return False
        self._test_journey()
        penalty = self._objective.penalty
        if self._separation or penalty.l1 or penalty.l2:
            return bool(self._separation)
        model = self._preconditioner or self._hessian.preconditioner(penalty)
        return model.inverts and model.rank < self._accuracy.geometry.best_known().preconditioner.rank

    def _test_journey(self) -> None:
        self._separation = self._test.of_journey((self.point.theta - self._flat.theta)[0]) or self._separation

    def _keeps_going(self) -> bool:
        """Whether the steps keep their pace, or ask to be lengthened, when they should have settled."""
        return len(self._falls) >= _STEPS_BEFORE_SUSPICION and (self._length > 1 or self._pace > _SLOW_PACE)

    @property
    def _is_perfect(self) -> bool:
        return bool(self.point.value[0] <= BASELINE_SHARE * self._accuracy.baseline[0])

    def search(self) -> float:
        if self._separation and (self._is_perfect or self._falls[-1] <= _LEAST_FALL * self.point.value[0]):
            if self._is_perfect:  # a step may have shown only some of the rows
                self._test_journey()
            return 0.0
        was_damped, self._length = self._damping, super().search()
        if self._length and (was_damped or self._length != 1):
            self._n_kept = 0
        if self._length >= 1:  # damping would only keep the slopes from being a proof
            self._damping = 0.0
        if not (self._length or self._separation or self._objective.prior) and self._least_value == -math.inf:
            self._test_journey()
        return self._length

    def strengthen(self) -> bool:
        """A new Hessian comes before the other ways. Nothing helps rows that are separated."""
        if self._separation:
            return False
        is_old, self._n_kept = self._n_kept > 1, 0
        return (is_old and not self.sampling) or super().strengthen()

    def _change_damping(self) -> bool:
        """Try none, and then the most, once."""
        if self._damping:
            self._damping = 0.0
            return True
        if self._retries_left:
            self._damping, self._retries_left = 1.0, 0
            return True
        return False
