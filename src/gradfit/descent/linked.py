"""The route for a loss with a link: that of `newton.py`, with three differences.

The steps start from a discriminant or, on a large table, from a sample's own optimum. The curvature changes
smoothly, so a Hessian can be kept: see `kept_hessian.py`. And there may be no optimum: see `separation.py`.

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
from gradfit.descent.first_guess import ConstantModel, constant_model, discriminant
from gradfit.descent.geometry import curvature_stride
from gradfit.descent.kept_hessian import SLOW_CONTRACTION, KeptHessian
from gradfit.descent.newton import Newton, RowCurvature, Sample
from gradfit.descent.objective import Objective, Point, lower
from gradfit.descent.separation import Separation, SeparationTest
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import Kind, Structure
from gradfit.problem.link import Link
from gradfit.problem.loss import Deviance
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block

_ROUGH_ROWS_A_TERM = 40  # for the curvature, in fitting a sample: each step divides its excess by about this
_MOST_ROUGH_STEPS = 10  # a sample that needs more is separated, or nearly so
_FEWEST_EVENTS_A_TERM = 10  # the usual rule for when a logistic or Poisson fit can be trusted

_NEAR_FALL = 0.01  # of J. Steps that fall by more may be slow even with every row's Hessian.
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
    rows, constant = objective.rows, constant_model(objective, loss)
    is_dense = accuracy.geometry.structure.kind is Kind.DENSE
    sample = Sample.every(curvature_stride(rows) if is_dense else 1, rows)
    of_sample = Objective(sample.rows, loss, objective.penalty)
    at_constant = of_sample.at(constant.theta)
    if not _is_finite(at_constant):
        at_constant = objective.checked_at(constant.theta)
    accuracy.curvature = constant.curvature
    baseline = at_constant.value
    if not objective.penalty.fit_intercept:  # a target far from 1 must not loosen the tolerance
        with_intercept = replace(of_sample, penalty=Penalty(rows.basis))
        baseline = np.minimum(baseline, with_intercept.at(constant_model(with_intercept, loss).theta).value)
    accuracy.baseline = baseline * (sample.rows.size.weight / rows.size.weight)

    point = None
    if start is not None:
        point = objective.at(np.maximum(start, objective.penalty.lower_bounds))
    elif not objective.prior:
        point = _own_start(objective, of_sample, loss, accuracy, constant, at_constant)
    if point is None or not _is_finite(point):
        point = objective.checked_at(constant.theta)
    yield from LinkedNewton(objective, loss, accuracy, point, sample, constant).route(has_moved=start is None)


def _own_start(
    objective: Objective,
    of_sample: Objective,
    loss: Deviance,
    accuracy: Accuracy,
    constant: ConstantModel,
    at_constant: Point,
) -> Point:
    """The first guess or, if there is a sample, its optimum. `at_constant` is the sample's constant point."""
    if of_sample.rows is objective.rows:
        return _first_guess(objective, accuracy, constant, at_constant)
    point = objective.at(_sample_optimum(of_sample, loss, accuracy, constant, at_constant))
    if point.value[0] < at_constant.value[0]:
        return point
    return lower(objective.checked_at(constant.theta), point)


def _is_finite(point: Point) -> bool:
    return math.isfinite(point.value[0] + point.gradient.sum())


def _first_guess(
    objective: Objective, accuracy: Accuracy, constant: ConstantModel, at_constant: Point
) -> Point:
    """The better of the constant model and the discriminant, which needs an intercept."""
    if not objective.penalty.fit_intercept:
        return at_constant
    theta = discriminant(objective, constant, at_constant, accuracy.geometry.hessian)
    return lower(at_constant, objective.at(theta))


def _sample_optimum(
    objective: Objective, loss: Deviance, accuracy: Accuracy, constant: ConstantModel, at_constant: Point
) -> np.ndarray:
    """Fit a sample about as well as it fits the table. With too few events, stay at the constant model."""
    rows, size = objective.rows, objective.rows.basis.size
    n_sinking, n_others = rows.total(partial(_count_sinking, loss))
    n_events = min(n_sinking, n_others) if loss.link is Link.LOGIT else n_others
    if n_events < _FEWEST_EVENTS_A_TERM * size:
        return constant.theta
    sample = Sample.of_about(_ROUGH_ROWS_A_TERM * size, objective, accuracy.geometry.structure)
    point = _first_guess(objective, accuracy, constant, at_constant)
    rough = LinkedNewton(objective, loss, accuracy, point, sample, constant)
    for _ in range(_MOST_ROUGH_STEPS):
        minimum = rough.plan()
        if minimum.fall <= rough.point.value[0] * size / rows.size.weighted_rows:
            return minimum.theta[None]
        if not rough.search():
            break
    return constant.theta


def _count_sinking(loss: Deviance, block: Block) -> np.ndarray:
    """How many rows have a loss that falls for ever as η sinks, and how many do not."""
    sinking = int((loss.falling_way(block.y[0]) < 0).sum())
    return np.array([sinking, block.n_rows - sinking])


class LinkedNewton(Newton):
    """Newton's method with a Hessian that is kept, and a watch for separation."""

    _kept: KeptHessian  # that of the last plan

    def __init__(
        self,
        objective: Objective,
        loss: Deviance,
        accuracy: Accuracy,
        point: Point,
        sample: Sample,
        constant: ConstantModel,
    ) -> None:
        super().__init__(objective, accuracy, point, sample)
        self._damping = 0.0  # a deviance is strictly convex, so start undamped
        self._constant, self._test = constant, SeparationTest(objective, loss, accuracy.geometry.structure)
        self._separation: Separation | None = None
        self._lower_bound = -math.inf  # on J*. A finite one proves that there is an optimum.
        self._falls: list[float] = []  # in J, that each plan has promised
        self._length = 1.0  # of the last step

    @property
    def _value(self) -> float:
        return float(self.point.value[0])

    @property
    def _contraction(self) -> float:
        """The share of J − J* that the last step left, judged by the plans before and after it."""
        return self._falls[-1] / self._falls[-2] if len(self._falls) > 1 and self._falls[-2] else 0.0

    def plan(self) -> ModelMinimum:
        if self.sampling and self._is_sample_slow():
            self.strengthen()
        minimum = super().plan()
        self._falls.append(abs(minimum.fall))
        self._kept.record(abs(minimum.fall))
        self._accuracy.curvature = self._kept.mean_curvature or self._constant.curvature
        return minimum

    def _is_sample_slow(self) -> bool:
        """Whether a new Hessian of this sample gained little, though the optimum was near."""
        if self._steps_on_sample < 2 or self._kept.is_reused:
            return False
        return self._falls[-2] < _NEAR_FALL * self._value and self._contraction > SLOW_CONTRACTION

    def _curved_hessian(self) -> tuple[Hessian, Preconditioner | None]:
        aim = (_POLISHED_FALL if self._polishes else self._accuracy.tol) * self._value
        if not (self._falls and self._kept.is_worth_keeping(self._contraction, aim)):
            hessian, preconditioner = self._new_hessian()
            curvature = hessian.form.total_weight / self._row_share
            rows, structure = self._objective.rows, self._accuracy.geometry.structure
            self._kept = KeptHessian(hessian, preconditioner, curvature, rows, self._sample.rows, structure)
        return self._kept.hessian, self._kept.preconditioner

    def _new_hessian(self) -> tuple[Hessian, Preconditioner | None]:
        while self.sampling:
            hessian = self._measure(self._damping)[0]
            if preconditioner := self._sound_preconditioner(hessian):
                return hessian, preconditioner
            super().strengthen()
        hessian, penalty = self._measure(self._damping)[0], self._objective.penalty
        is_factored_alone = penalty.smooth and not self._objective.prior
        return hessian, hessian.preconditioner(penalty) if is_factored_alone else None

    def _examine(self) -> np.ndarray:
        """Look for a proof that the optimum is near, or else for one that there is none."""
        if self._objective.prior:  # which is only an approximation, and may keep rows from being separated
            return np.array([self._minimum.gap])
        gap = max(self._value - self._lower_bound, self._falls[-1])
        if not (self._separation or self._accuracy.within(self.point, gap)):
            gap = self._prove_optimum()
        if self._may_be_separated and self._is_unsettled():
            self._separation = self._test.of_step((self._minimum.theta - self.point.theta)[0])
            if not self._separation and self._is_perfect:
                self._test_displacement()
        return np.array([gap])

    def _prove_optimum(self) -> float:
        """Raise the lower bound by the last plan's duality gap, and return that gap.

        One long step can take a rare level's rows so far that the model no longer sees them. Then they are
        either separated, or have been left on the wrong side. A sample has been seen to miss no direction."""
        gap, least_curvature = self._evidence()
        if least_curvature < _FAINT_CURVATURE * self._constant.curvature and not self.sampling:
            self._test_displacement()
            if self._separation or self._has_less_rank_than_the_table():
                gap = math.inf
        if gap == math.inf and self._kept.is_reused and self._accuracy.within(self.point, self._minimum.gap):
            self._kept.discard()  # some rows' curvatures have changed too much for a proof
        self._lower_bound = max(self._lower_bound, self._value - gap)
        return gap

    def _has_less_rank_than_the_table(self) -> bool:
        penalty = self._objective.penalty
        if penalty.l1 or penalty.l2:  # which settles every coefficient
            return False
        model = self._kept.preconditioner or self._kept.hessian.preconditioner(penalty)
        return model.inverts and model.rank < self._accuracy.geometry.dependable().preconditioner.rank

    @property
    def _may_be_separated(self) -> bool:
        """Whether there is no proof yet, either way."""
        return not (self._separation or self._objective.prior) and self._lower_bound == -math.inf

    def _is_unsettled(self) -> bool:
        """Whether a plan that promises nothing more is still no proof; or the steps stay slow, or ask to be
        lengthened, when they should have settled."""
        if not self.sampling and self._accuracy.within(self.point, self._minimum.gap):
            return True
        is_slow = self._length > 1 or self._contraction > SLOW_CONTRACTION
        return is_slow and len(self._falls) >= _STEPS_BEFORE_SUSPICION

    @property
    def _is_perfect(self) -> bool:
        return self._value <= BASELINE_SHARE * float(self._accuracy.baseline[0])

    def _test_displacement(self) -> None:
        """Try the whole way from the constant model as a proof, and keep whichever proof shows more rows."""
        found = self._test.of_displacement((self.point.theta - self._constant.theta)[0])
        if found and not (self._separation and self._separation.n_rows >= found.n_rows):
            self._separation = found

    def search(self) -> float:
        if self._separation and (self._is_perfect or self._falls[-1] <= _LEAST_FALL * self._value):
            self._test_displacement()  # an early step may have shown only some of the rows
            return 0.0
        was_damped, self._length = self._damping, super().search()
        if was_damped or self._length != 1:
            self._kept.discard()
        if self._length >= 1:  # damping would only keep the slopes from being a proof
            self._damping = 0.0
        if not self._length and self._may_be_separated:
            self._test_displacement()
        return self._length

    def strengthen(self) -> bool:
        """A new Hessian comes before the other ways. Nothing helps rows that are separated."""
        if self._separation:
            return False
        self._kept.discard()
        return (self._kept.is_reused and not self.sampling) or super().strengthen()

    def _change_damping(self) -> bool:
        """Try none, and then the most, once."""
        if self._damping:
            self._damping = 0.0
            return True
        if self._retries_left:
            self._damping, self._retries_left = 1.0, 0
            return True
        return False

    def _progress(self, gap: np.ndarray, length: float, polished: bool) -> Progress:
        point = self.point
        if gap[0] < np.inf and self._ends_unmeasured():
            point = Point(self._minimum.theta[None], point.value - self._falls[-1], 0 * point.gradient)
        return Progress(point, gap, length, polished, self._kept.hessian, self._separation)

    def _ends_unmeasured(self) -> bool:
        """Whether the planned step is a last polish, so short and sure that a pass could tell nothing new."""
        fall, contraction, preconditioner = self._falls[-1], self._contraction, self._kept.preconditioner
        is_direct = preconditioner and preconditioner.inverts and not self.sampling
        if not (self._polishes and is_direct and 0 < contraction < SLOW_CONTRACTION):
            return False
        return fall <= _LEAST_FALL * self._value and contraction * fall <= _POLISHED_FALL * self._value

    def _is_polished(self, gap: np.ndarray, was_within: bool) -> bool:
        if gap[0] == np.inf:
            return False
        is_rounding = was_within and self._contraction > SLOW_CONTRACTION
        return is_rounding or self._falls[-1] <= _POLISHED_FALL * self._value or self._ends_unmeasured()
