"""Reducing rows to a quadratic, adding more rows to it, and finding its minimum."""

import math
from dataclasses import replace

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.descent.geometry import Geometry
from gradfit.descent.inverse import Factor
from gradfit.descent.objective import BASELINE_SHARE, Objective, Point
from gradfit.descent.proximal import model_minimum
from gradfit.descent.quadratic import Quadratic
from gradfit.problem.loss import SQUARED
from gradfit.problem.penalty import Penalty

_COARSE = 1e-9  # the error of a factor, past which its matrix no longer stands for the rows
_REFINED_TERMS = 256  # up to here, a sum of quadratics keeps every digit that `fit` would


def remembered(objective: Objective, geometry: Geometry, point: Point) -> Quadratic:
    """What the objective's rows and its prior amount to near `point`, without the penalty."""
    rows, loss, penalty = objective.rows, objective.loss, objective.penalty
    size, bend, data_loss = rows.size, 1.0, point.value - penalty.value(point.theta)
    if loss != SQUARED:  # the mean second derivative, with a kink spread over the typical residual
        wide = loss._replace(k=0.5 / max(float(data_loss[0]), 1e-150)) if loss.kinked else loss
        curved = rows.curved_at(point.theta, wide).size.weight / size.weight
        bend = wide.k * max(curved, 1 / size.weighted_rows)
    hessian, full = geometry.summary()
    gradient = (point.gradient - penalty.ridge_gradient(point.theta)) * objective.weight
    value, hessian = data_loss * objective.weight, hessian * (bend * size.weight)
    own = Quadratic(point.theta, value, gradient, hessian, full, size.weight, size.weighted_rows)
    return objective.prior.joined(own) if objective.prior else own


def rooted(rows: Quadratic, curvature: Curvature, inverse: Factor) -> Quadratic:
    """With a root. `curvature` is its mean curvature, without a ridge, and `inverse` the factor of that."""
    if len(rows.hessian) > _REFINED_TERMS:
        return rows
    return replace(rows, root=curvature.root_for(inverse) * math.sqrt(rows.weight))


def summed(geometry: Geometry, prior: Quadratic | None) -> Quadratic:
    """The squared loss of the geometry's rows and `prior`, around their joint optimum. Around any other point
    its value and gradient could be huge, and would cancel on the way there. The geometry has no penalty."""
    rows, objective = geometry.rows, Objective(geometry.rows, SQUARED, geometry.penalty, prior)
    if rows.basis.size > _REFINED_TERMS:
        return remembered(
            objective, geometry, objective.checked_at(prior.anchor if prior else geometry.level())
        )
    share = 1 / objective.weight
    hessian = (geometry.curvature.summary * rows.size.weight + (prior.hessian if prior else 0)) * share
    curvature = Curvature(geometry.penalty, hessian, True, [(share, rows)], (share, prior) if prior else None)
    inverse = curvature.factor()
    if prior and (inverse.null is not None or inverse.error > _COARSE):  # go beyond what the matrices resolve
        prior = prior.with_root()
        objective, curvature = replace(objective, prior=prior), replace(curvature, prior=(share, prior))
        inverse = curvature.factor()
    # Only an anchor that the matrices alone resolved is sure to lie near the new optimum.
    theta, before = prior.anchor if prior and prior.root is None else geometry.level(), math.inf
    for _ in range(8):
        point = objective.checked_at(theta)
        step = inverse.solve(point.gradient)
        fall = np.vecdot(step, point.gradient) / 2
        rest = np.maximum(point.value - fall, BASELINE_SHARE * geometry.baseline)
        if (fall * (inverse.error**2 + 1e-16) <= 1e-12 * rest).all() or fall.sum() > before / 100:
            break
        theta, before = theta - step, fall.sum()
    # With no gradient left, none can outlive a direction whose curvature was too small to keep.
    value = np.maximum(point.value - fall, 0)
    optimum = Point(point.theta - step, value, value, point.slack, 0 * step)
    whole = remembered(objective, geometry, optimum)
    return rooted(whole, curvature, inverse) if inverse.error > _COARSE else whole


def minimum(rows: Quadratic, penalty: Penalty) -> tuple[np.ndarray, bool]:
    """The penalised optimum for each target, and whether the Hessian resolved every direction that
    matters."""
    share, theta = 1 / rows.weight, rows.anchor
    if penalty.smooth and not (penalty.l2 or rows.gradient.any()):
        return theta, True
    curvature = Curvature(
        penalty, rows.hessian * share, True, prior=None if rows.root is None else (share, rows)
    )
    if penalty.l2 or not penalty.smooth:  # the anchor may be far out, where a penalty would not let θ go
        theta = np.zeros_like(theta)
        theta[:, 0] = rows.anchor @ rows.hessian[0] / rows.hessian[0, 0] * penalty.fit_intercept
    inverse = curvature.factor() if penalty.smooth else None
    if inverse and inverse.null is not None and rows.root is None and len(rows.hessian) <= _REFINED_TERMS:
        return minimum(rows.with_root(), penalty)
    for _ in range(1 if rows.root is None and inverse and inverse.error < _COARSE else 3):
        gradient = rows.at(theta)[1] * share + penalty.ridge_gradient(theta)
        if inverse:
            theta = theta - inverse.solve(gradient)
        else:
            theta = np.array(
                [model_minimum(curvature, *each)[0] for each in zip(theta, gradient, strict=True)]
            )
    if not np.isfinite(theta).all():
        return rows.anchor, False
    if not inverse or inverse.null is None:
        return theta, True
    lengths = np.linalg.norm(inverse.null * np.sqrt(curvature.moments[1])[:, None], axis=0)
    sizes = np.sqrt(abs(rows.value) * share + rows.anchor**2 @ curvature.moments[1] * 1e-4)
    return theta, bool((abs(gradient @ inverse.null) <= 1e-11 * np.outer(sizes, lengths)).all())
