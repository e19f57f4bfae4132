"""The route for the squared loss, with or without a ridge.

With an exact factor, a Newton step lands on the optimum but for rounding, and further steps refine it. With a
sample's factor or a diagonal one, conjugate gradients take a pass for each step. Whichever proves too weak
hands over to the next stronger geometry.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from gradfit.descent.accuracy import Accuracy, Progress
from gradfit.descent.geometry import Geometry, is_small
from gradfit.descent.objective import Objective, Point
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.iterative import ConjugateGradients
from gradfit.linalg.measure import product_through_rows
from gradfit.linalg.preconditioner import NO_ROUNDING, Preconditioner
from gradfit.linalg.structure import PASS_OVERHEAD, direct_time
from gradfit.linalg.system import EPS
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Detail

Stage = Generator[Progress, None, np.ndarray]  # returns the parameters that it got to

_ERROR_ALLOWANCE = 10  # a factor's error is estimated from its condition number, to within this factor
ACCURATE_FACTOR = 1e-8  # an error at which the stored sums are as good as a pass
_USEFUL_FALL = 4  # a step that does not divide the gap by this has met rounding, or a poor sample
_SAMPLE_MISMATCH = 2  # a sample whose curvature along a step is off by this factor has missed telling rows
_TRUSTED_FALL = 100  # once J has fallen by this factor since it was measured, its recurrence has lost digits
_EXACT_PASSES = 3  # that a fit with every row's Hessian is taken to need, besides measuring that
_MOST_DIAGONAL_STEPS = 500  # half of the default epochs, so that a stronger form still gets its turn
# Damping, relative to each term's variance, that picks out null directions: far above the rounding of the
# sums, which it has to outweigh, and far below the curvature of directions that are well determined.
_NULL_DAMPING = 1e-8


def least_squares_route(
    objective: Objective, accuracy: Accuracy, start: np.ndarray | None
) -> Iterator[Progress]:
    """Without a `start`, begin at the solution of the normal equations that were measured."""
    geometry: Geometry | None = accuracy.geometry.dependable()
    theta = start
    while geometry:
        accuracy.geometry = geometry
        solved = theta is None
        if theta is None:
            theta = geometry.constant_model()[accuracy.targets]
            if geometry.preconditioner.inverts:
                theta = theta - geometry.preconditioner.solve(
                    geometry.gradient_at_constant_model()[accuracy.targets]
                )
        theta = shortest_equivalent(
            geometry.hessian, geometry.preconditioner, geometry.penalty, theta, solved
        )
        stage = _refine if geometry.hessian.exact else _conjugate_gradients
        theta = yield from stage(objective, accuracy, theta)
        geometry = geometry.stronger()


def shortest_equivalent(
    hessian: Hessian, preconditioner: Preconditioner, penalty: Penalty, theta: np.ndarray, solved: bool
) -> np.ndarray:
    """Remove from parameters whatever part changes no prediction, since steps would never undo it.

    `solved` says that they came from the preconditioner, and so have no part on a constant term."""
    if not solved:
        theta = theta * hessian.system(penalty).free
    if not preconditioner.collinear or not theta.any():
        return theta
    if preconditioner.shortest_steps:
        if solved:
            return theta
        return preconditioner.solve(hessian.precise_times(theta) + penalty.ridge_gradient(theta))
    # Inverse iteration: each solve keeps the null part, and all but wipes out the rest.
    system = hessian.system(penalty)
    damping = _NULL_DAMPING * system.spread**2
    damped, null_part = hessian.preconditioner(penalty, system.free, damping), theta
    for _ in range(2):
        null_part = damped.solve(damping * null_part)
    return np.asarray(theta - null_part)


def _refine(objective: Objective, accuracy: Accuracy, theta: np.ndarray) -> Stage:
    """Iterative refinement: Newton steps with a fixed factor, each from a gradient that is measured anew."""
    geometry, preconditioner = accuracy.geometry, accuracy.geometry.preconditioner
    polish = accuracy.polish and is_small(objective.rows)
    known = None
    # With an accurate factor the sums may give J and its gradient, but not the digits that polishing needs.
    if preconditioner.error < ACCURATE_FACTOR and not polish:
        known = geometry.loss_from_sums(theta, accuracy.targets)
    point = objective.penalised(known) if known else _measured(objective, theta, polish)
    last_fall = None
    while True:
        step, gap = _bounded_step(preconditioner, accuracy, point)
        fall = abs(np.vecdot(step, point.gradient)) / 2
        if last_fall is not None and not (fall < last_fall / _USEFUL_FALL).any():
            yield Progress(point, gap, 0.0)
            return point.theta
        theta = point.theta - step
        polished = not polish or _leaves_only_rounding(preconditioner, step, theta)
        # The step leaves `error` of the distance, and so the square of that of the gap.
        gap = gap * ((_ERROR_ALLOWANCE * preconditioner.error) ** 2 + EPS)
        # The new point needs no pass: a Newton step lowers a quadratic by `fall`, to a gradient of 0.
        # A fall that is off by the factor's error must not pass for an exact fit.
        value = np.maximum(point.value - fall, np.minimum(gap, point.value))
        foretold = Point(theta, value, np.zeros(step.shape))
        yield Progress(foretold, gap, 1.0, polished)
        point, last_fall = _measured(objective, theta, polish), fall


def _leaves_only_rounding(preconditioner: Preconditioner, step: np.ndarray, theta: np.ndarray) -> bool:
    """Whether the factor's error in a step is below the last bit of each target's parameters."""
    squares = zip(np.vecdot(step, step).tolist(), np.vecdot(theta, theta).tolist(), strict=True)
    return not any(preconditioner.error**2 * of_step > EPS**2 * of_theta for of_step, of_theta in squares)


def _measured(objective: Objective, theta: np.ndarray, precise: bool) -> Point:
    return objective.checked_at(theta, Detail.PRECISE if precise else Detail.GRADIENT)


def _conjugate_gradients(objective: Objective, accuracy: Accuracy, theta: np.ndarray) -> Stage:
    """Preconditioned conjugate gradients.

    They start again from a pass wherever their recurrence may be off."""
    geometry, preconditioner = accuracy.geometry, accuracy.geometry.preconditioner

    def times(vectors: np.ndarray) -> np.ndarray:
        products = product_through_rows(objective.rows, objective.weight, vectors)
        return np.asarray(products + objective.penalty.ridge_gradient(vectors))

    n_steps, last_decrement = 0, math.inf
    while True:
        point = measured = objective.checked_at(theta)
        if geometry.dependable(point.gradient) is not geometry:
            return theta
        step, gap = _bounded_step(preconditioner, accuracy, point)
        yield Progress(point, gap)
        decrement = float(np.vdot(step, point.gradient))  # gᵀM⁻¹g
        if not decrement < last_decrement / _USEFUL_FALL:
            return theta
        solver, last_decrement = ConjugateGradients(times, point.gradient), decrement
        while (lengths := solver.step(step)).any():
            n_steps += 1
            point = Point(
                measured.theta + solver.move, np.maximum(measured.value - solver.fall, 0), solver.gradient
            )
            theta, last_gap = point.theta, gap
            step, gap = _bounded_step(preconditioner, accuracy, point)
            if geometry.stride > 1 and _sample_is_poor(objective, accuracy, point, lengths, last_gap, gap):
                return theta
            if accuracy.within(point, gap):
                if not preconditioner.inverts or (point.value < measured.value / _TRUSTED_FALL).any():
                    break  # the recurrence says that it has converged, and a pass must confirm that
            elif not preconditioner.inverts and _stronger_form_pays(geometry, n_steps):
                return theta
            yield Progress(point, gap, float(lengths[0]))


def _bounded_step(
    preconditioner: Preconditioner, accuracy: Accuracy, point: Point
) -> tuple[np.ndarray, np.ndarray]:
    """J − J* is gᵀH⁻¹g/2. The true H is at least `coverage` times a sample's, so that gives a bound."""
    negligible = accuracy.negligible(point) if preconditioner.uses_negligible else NO_ROUNDING
    step, gap = preconditioner.newton_step(point.gradient, negligible)
    coverage = accuracy.geometry.hessian.coverage
    return step, gap if coverage == 1 else gap / coverage


def _sample_is_poor(
    objective: Objective,
    accuracy: Accuracy,
    point: Point,
    lengths: np.ndarray,
    last_gap: np.ndarray,
    gap: np.ndarray,
) -> bool:
    """Whether the sample misled, so that the Hessian of every row is now the shorter way."""
    allowed = accuracy.tol * accuracy.scale(point.value, gap) + accuracy.resolution(point.theta)
    if (abs(np.log(lengths[last_gap > allowed])) > math.log(_SAMPLE_MISMATCH)).any():
        return True
    if not (short := gap > allowed).any():
        return False
    shrinkage, size = float((gap / last_gap)[short].max()), objective.rows.size
    passes_left = np.log(np.min(allowed[short] / gap[short])) / np.log(shrinkage)
    one_pass = size.pass_time + objective.rows.visit_time
    exact_time = size.gram_time + _EXACT_PASSES * one_pass
    return not (shrinkage < 1 / _USEFUL_FALL and passes_left * one_pass < exact_time)


def _stronger_form_pays(geometry: Geometry, n_steps: int) -> bool:
    """Whether the steps have by now cost as much as measuring and factoring a stronger form would."""
    if not (stronger := geometry.stronger()):
        return False
    one_pass = geometry.rows.size.pass_time + geometry.rows.visit_time + PASS_OVERHEAD
    return n_steps >= min(direct_time(geometry.rows, stronger.structure) / one_pass, _MOST_DIAGONAL_STEPS)
