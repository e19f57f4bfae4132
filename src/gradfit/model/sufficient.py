"""What a model keeps of its rows: enough to give intervals, and to carry on learning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradfit.descent.accuracy import excess_scale
from gradfit.descent.active_set import minimise_model
from gradfit.descent.geometry import Geometry
from gradfit.descent.least_squares import shortest_equivalent
from gradfit.descent.objective import Objective, Point
from gradfit.inputs.table import Layout
from gradfit.linalg.dense import as_dense
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.preconditioner import Form, Negligible, Preconditioner
from gradfit.linalg.quadratic import Quadratic
from gradfit.linalg.structure import DENSE, DIAGONAL, Kind, Structure
from gradfit.linalg.system import EPS
from gradfit.model.privacy.counts import added, all_common, count_rows
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED
from gradfit.problem.moments import mean_and_variance
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import Rows
from gradfit.rows.sums import weighted

KEPT_MATRIX_TERMS = 2048  # up to here a whole matrix is worth keeping even where a fit does without: 32 MiB
_TOL = 1e-12  # finer than a fit's, since errors add up from chunk to chunk
_PROVEN_TOL = 1e-10  # a fit's, which will do where rounding stops the steps
# Each divides the gap by far more than this, until rounding stops it.
_MOST_REFINEMENTS, _USEFUL_FALL = 8, 100
_PENALISED_REFINEMENTS = 3
# Sums alone lose a direction with 1e-13 of its squared length left. One that later rows show to have less
# than a hundred times that may have been lost.
_NEARLY_LOST = 1e-11
_NEGLIGIBLE = 1e-24  # of J: the squared size of a gradient that is only rounding
_LEAST_CURVATURE = 1e-200  # which stands for that of rows whose classes are separated


@dataclass(frozen=True, eq=False)
class SufficientStatistics:
    """The mean loss of the rows seen so far, as quadratics in `basis`.

    The squared loss has one quadratic for all the targets, and the other losses have one for each."""

    basis: Basis
    quadratics: tuple[Quadratic, ...]
    exact: bool  # whether they are that loss itself, and not an approximation
    counts: np.ndarray | None = None  # of the rows behind rare terms: see `gradfit.model.privacy.counts`
    withheld: np.ndarray | None = None  # which of those counts have lost rows to stand-ins, if any
    cells: np.ndarray | None = None  # and which cells have: see `gradfit.model.privacy.cells`

    @classmethod
    def of_targets(
        cls, basis: Basis, quadratics: list[Quadratic], squared_loss: bool
    ) -> SufficientStatistics:
        """From an approximate quadratic for each target."""
        if squared_loss:  # they share one Hessian
            anchor, value, gradient = map(
                np.concatenate, zip(*((q.anchor, q.value, q.gradient) for q in quadratics), strict=True)
            )
            quadratics = [replace(quadratics[0], anchor=anchor, value=value, gradient=gradient)]
        return cls(basis, tuple(quadratics), exact=False)

    @property
    def hessian(self) -> Hessian:
        """That of the first target, which under the squared loss is the mean AᵀWA."""
        hessian = self.quadratics[0].hessian
        assert hessian
        return hessian

    def by_target(self) -> list[Quadratic]:
        return [each.of_target(j) for each in self.quadratics for j in range(len(each.value))]

    def mean_predictions(self) -> np.ndarray:
        """For each target, a value near its mean."""
        sums = self.hessian.moments[0]
        return np.concatenate([each.anchor @ sums / sums[0] for each in self.quadratics])

    def deviations(self) -> np.ndarray:
        """The standard deviation of each raw term."""
        hessian, basis = self.hessian, self.basis
        weight = hessian.moments[0, 0]
        if not basis.mixes_terms:
            return np.asarray(
                np.sqrt(mean_and_variance(hessian.moments[:, 1:], weight)[1]) * basis.term_scale
            )
        raw_terms = basis.inverse_matrix.T.tocsr()[1:].toarray()
        raw_terms[:, 0] = 0.0  # a constant changes no variance, and would cost digits
        products = hessian.form.times(raw_terms)
        variances = mean_and_variance((products[:, 0], np.vecdot(products, raw_terms)), weight)[1]
        return np.asarray(np.sqrt(variances))

    def counting(self, rows: Rows, layout: Layout, past: SufficientStatistics | None) -> SufficientStatistics:
        """Give statistics that were made from `past` and some raw rows the counts of both."""
        if past is None:
            return replace(self, counts=count_rows(rows, layout))
        if past.counts is None and past.withheld is None:
            return self
        counts, exact = count_rows(rows, layout), self.exact
        if past.withheld is not None:  # a stand-in is as good as its row only while it is alone
            counted = all_common(self.basis.size) if counts is None else counts
            exact = exact and past.cells is None and not counted[past.withheld].any()
        counts = added(past.counts, counts)
        return replace(self, exact=exact, counts=counts, withheld=past.withheld, cells=past.cells)

    def anchored_at(self, theta: np.ndarray) -> SufficientStatistics:
        """The same functions, written around other parameters."""
        quadratics = []
        for each, anchor in zip(self.quadratics, np.split(theta, len(self.quadratics)), strict=True):
            value, gradient = each.at(anchor)
            quadratics.append(replace(each, anchor=anchor, value=value, gradient=gradient))
        return replace(self, quadratics=tuple(quadratics))

    def without_curved(self) -> SufficientStatistics:
        """See `Quadratic.curved`."""
        if not any(each.curved for each in self.quadratics):
            return self
        return replace(self, quadratics=tuple(replace(each, curved=None) for each in self.quadratics))

    def without_root(self) -> SufficientStatistics:
        """A wide table's Hessian is its rows. Replace them by their sums."""
        if self.hessian.form.structure.kind is not Kind.LOW_RANK:
            return self
        return self._in_form(as_dense) if self.basis.size <= KEPT_MATRIX_TERMS else self.moments_only()

    def moments_only(self) -> SufficientStatistics:
        """Keep only each term's mean and mean square."""
        return replace(self._in_form(lambda form: DiagonalForm.of_moments(form.moments)), exact=False)

    def _in_form(self, change: Callable[[Form], Form]) -> SufficientStatistics:
        quadratics = []
        for each in self.quadratics:
            assert each.hessian
            quadratics.append(replace(each, hessian=Hessian(change(each.hessian.form)), curved=None))
        return replace(self, quadratics=tuple(quadratics))


def growing_structure(structure: Structure, size: int) -> Structure:
    """The form for a Hessian that more and more rows will be added to, given the one that suits it now."""
    if structure.kind in (Kind.DENSE, Kind.BORDERED):
        return structure
    return DENSE if size <= KEPT_MATRIX_TERMS else DIAGONAL


def as_quadratic(
    objective: Objective,
    hessian: Hessian,
    point: Point,
    curved: Hessian | None = None,
    past: Quadratic | None = None,
    mean_curvature: float | None = None,
) -> Quadratic:
    """What the objective's rows and its prior amount to near a point, without the penalty.

    `hessian` is the mean AᵀWA of the objective's own rows, and must not need them any more. Under a link,
    `curved` is the Hessian of their mean loss, and `past` the quadratic that the prior is the best of.
    Under another loss, their `mean_curvature` spares a pass."""
    rows, loss, penalty, prior = objective.rows, objective.loss, objective.penalty, past or objective.prior
    value = point.value - penalty.value(point.theta)
    gradient = point.gradient - penalty.ridge_gradient(point.theta)
    if curved:
        curved = curved.without_rows(None)
        hessian = hessian.scaled(max(curved.form.total_weight, _LEAST_CURVATURE))
    elif not loss.is_quadratic:
        hessian = hessian.scaled(mean_curvature or _mean_curvature(objective, point.theta, float(value[0])))
    n_rows = rows.size.weighted_rows
    if prior and prior.hessian:
        weights = rows.size.weight, prior.weight
        hessian = hessian.mean_with(prior.hessian, *weights).without_rows(None)
        if curved:
            curved = curved.mean_with(prior.curved or prior.hessian, *weights).without_rows(None)
        n_rows += prior.n_rows
    return Quadratic(point.theta, value, gradient, hessian, objective.weight, n_rows, curved)


def _mean_curvature(objective: Objective, theta: np.ndarray, mean_loss: float) -> float:
    """The loss's mean second derivative, with each kink spread over the typical residual."""
    rows, loss = objective.rows, objective.loss
    smooth = loss.smoothed(loss.typical_residual(max(mean_loss, 1e-150)))
    total = rows.total(
        lambda block: float(weighted(block, smooth.curvature(block.predict(theta)[0], block.y[0])).sum())
    )
    # One row at least.
    return max(total / rows.size.weight, smooth.greatest_curvature / rows.size.weighted_rows)


def add_least_squares(geometry: Geometry, before: SufficientStatistics | None) -> SufficientStatistics:
    """Add the squared loss of a geometry's rows, which has no penalty, to what there was before.

    The sum is anchored at its own optimum. Anywhere else its value and gradient could be huge, and would
    cancel on the way there."""
    rows, penalty, hessian = geometry.rows, geometry.penalty, geometry.hessian
    theta, prior = geometry.constant_model(), None
    # Along the null directions, the coefficients are all that is left of a withheld row. They must stay.
    has_stand_ins = before is not None and before.withheld is not None
    if before:
        known = before.hessian.with_null_directions(penalty)
        prior = replace(before.quadratics[0], hessian=known)
        hessian = hessian.mean_with(known, rows.size.weight, prior.weight)
        # Only without weak directions is the old optimum sure to lie near the new.
        if has_stand_ins or (known.weak and not len(known.weak.pivots)):
            theta = prior.anchor
    objective = Objective(rows, SQUARED, penalty, prior)
    preconditioner = hessian.preconditioner(penalty, for_results=True)
    refined = partial(_least_squares_optimum, objective, hessian, preconditioner, geometry.baseline)
    optimum, solved = refined(theta)
    if preconditioner.collinear and not (preconditioner.shortest_steps or has_stand_ins):
        # Removing the null directions takes some of the weakest real ones too, so refine again.
        shortest = shortest_equivalent(hessian, preconditioner, penalty, optimum.theta, solved=True)
        optimum, solved = refined(shortest)
    theta = optimum.theta

    exact = solved and hessian.exact and (before is None or before.exact)
    if before and not before.hessian.has_all_digits and known.weak and len(known.weak.pivots):
        exact = exact and not _has_nearly_lost_direction(hessian, preconditioner)
    n_rows = rows.size.weighted_rows + (prior.n_rows if prior else 0)
    whole = Quadratic(
        theta, optimum.value, optimum.gradient, hessian.without_rows(preconditioner), objective.weight, n_rows
    )
    return SufficientStatistics(rows.basis, (whole,), exact)


def _least_squares_optimum(
    objective: Objective,
    hessian: Hessian,
    preconditioner: Preconditioner,
    baseline: np.ndarray,
    theta: np.ndarray,
) -> tuple[Point, bool]:
    """Refine `theta` by Newton steps. Also return whether there is evidence that they got there."""
    last_fall = np.inf
    for _ in range(_MOST_REFINEMENTS):
        point = objective.checked_at(theta)
        step, gap = preconditioner.newton_step(point.gradient, _negligible(np.maximum(point.value, baseline)))
        fall = np.vecdot(step, point.gradient) / 2
        theta, value = theta - step, np.maximum(point.value - fall, 0)
        # After one more row that is fitted exactly, J and the baseline are both 0, and only this is left.
        rounding = np.square(EPS * theta) @ hessian.moments[1]
        left, scale = gap * (preconditioner.error**2 + EPS) - rounding, excess_scale(value, baseline)
        if (left <= _TOL * scale).all() or fall.sum() > last_fall / _USEFUL_FALL:
            break
        last_fall = fall.sum()
    # With no gradient left, none can outlive a direction whose curvature was too small to keep.
    return Point(theta, value, np.zeros(theta.shape)), bool((left <= _PROVEN_TOL * scale).all())


def _negligible(values: np.ndarray) -> Negligible:
    """The gradient that is only rounding, beside losses of this size."""
    size = _NEGLIGIBLE * float(abs(values).max())
    return Negligible(size, size)


def _has_nearly_lost_direction(hessian: Hessian, preconditioner: Preconditioner) -> bool:
    if not (weak := preconditioner.weak):
        return False
    unit_directions = weak.directions[:, : weak.n_resolved]
    return bool((hessian.moments[1] @ unit_directions**2 > 1 / _NEARLY_LOST).any())


def penalised_optimum(statistics: SufficientStatistics, penalty: Penalty) -> tuple[np.ndarray, bool]:
    """Minimise the squared loss that some statistics hold, plus a penalty.

    Also return whether that is proven."""
    quadratic = statistics.quadratics[0]
    if not (penalty.shrinks or quadratic.gradient.any()):
        return quadratic.anchor, True
    quadratic = replace(quadratic, hessian=(hessian := statistics.hessian.with_null_directions(penalty)))
    theta = quadratic.anchor
    if penalty.shrinks:  # the anchor may be far out, where the penalty would not let θ go
        theta = np.zeros_like(theta)
        theta[:, 0] = statistics.mean_predictions() * penalty.fit_intercept
    preconditioner = hessian.preconditioner(penalty) if penalty.smooth else None
    well_conditioned = (
        preconditioner is not None and preconditioner.error < _TOL**0.5 and not preconditioner.weak
    )
    for _ in range(1 if well_conditioned else _PENALISED_REFINEMENTS):
        values, gradients = quadratic.at(theta)
        gradients = gradients + penalty.ridge_gradient(theta)
        negligible = _negligible(values)
        minima = [
            minimise_model(hessian, penalty, *each, negligible, preconditioner)
            for each in zip(theta, gradients, strict=True)
        ]
        theta = np.array([each.theta for each in minima])
    if not np.isfinite(theta).all():
        return quadratic.anchor, False
    return theta, all(np.isfinite(each.gap) for each in minima)
