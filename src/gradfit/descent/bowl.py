"""The least-squares bowl along its principal axes, and what steps at given rates will do in it.

Along an axis of curvature λ, a plain step multiplies the error by 1 − α·λ, whatever happens along the others.
So the excess loss after any number of epochs has a closed form, and costs nothing to foretell.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.geometry import Geometry
from gradfit.descent.objective import Objective
from gradfit.kernels.update import Rule
from gradfit.linalg.krylov import lanczos
from gradfit.linalg.measure import product_through_rows
from gradfit.linalg.system import EPS
from gradfit.optimizers import Constants, steady_gain

_ALL_AXES = 200  # parameters, up to which finding every axis takes a few milliseconds
_LANCZOS_STEPS = 30  # beyond that, a pass each
_STRETCHES = 24  # that a run is cut into, in each of which the rate counts as constant
_TINY = 1e-300  # stands in for 0 under a logarithm


class Forecast(NamedTuple):
    """J − J* after some of the epochs, in two parts."""

    epochs: np.ndarray
    bias: np.ndarray  # what is left of the error at the start
    noise: np.ndarray  # what shuffled batches add, on average


class Bowl(NamedTuple):
    """The curvature along each axis, from the flattest up, and the part of J − J* that starts along it."""

    curvatures: np.ndarray
    heights: np.ndarray
    axes_each: float  # how many of the parameters' directions each of these stands for

    @classmethod
    def of(cls, objective: Objective, geometry: Geometry, error: np.ndarray) -> "Bowl":
        """The bowl in the objective's own basis. `error` is the start less the optimum."""
        basis, penalty = objective.rows.basis, objective.penalty
        if basis.size <= _ALL_AXES and geometry.hessian.form.complete:
            directions = np.eye(basis.size)[0 if penalty.fit_intercept else 1 :]
            measured = geometry.rows.basis.from_raw(basis.to_raw(directions))
            hessian = geometry.hessian.times(measured) @ measured.T
        else:
            directions, hessian = lanczos(partial(_times, objective), error, _LANCZOS_STEPS)
        curvatures, axes = np.linalg.eigh(hessian + directions * penalty.l2_weights @ directions.T)
        curvatures = np.maximum(curvatures, EPS * curvatures[-1])
        heights = curvatures * (directions @ error @ axes) ** 2 / 2
        return cls(curvatures, heights, basis.size / len(curvatures))

    def forecast(self, rule: Rule, n_rows: int, rates: np.ndarray, lowest_loss: float) -> Forecast:
        """Foretell the epochs at these rates, for an optimizer that does not adapt and shuffled rows."""
        ends = np.unique(np.ceil(np.arange(1, _STRETCHES + 1) * len(rates) / _STRETCHES).astype(int))
        starts = np.concatenate([[0], ends[:-1]])
        lengths = (ends - starts)[:, None]
        alpha_lambda = np.add.reduceat(rates, starts)[:, None] / lengths * self.curvatures
        steps = math.ceil(n_rows / rule.batch)

        # Logarithms of what is left of a squared error: after a step, a stretch, and all stretches so far.
        by_step = 2 * np.log(np.maximum(_spectral_radius(rule.optimizer, alpha_lambda), _TINY))
        by_stretch = by_step * steps * lengths
        so_far = np.cumsum(by_stretch, axis=0)
        bias = np.exp(so_far) @ self.heights
        if steps == 1:
            return Forecast(ends, bias, np.zeros(len(ends)))

        # A row's gradient has variance 2·J*·λ along an axis, so a kick of α times it adds J*·(α·λ)² to J.
        by_epoch = _kicks(alpha_lambda * steady_gain(rule.optimizer), rule.batch, n_rows) * lowest_loss
        added = by_epoch * _geometric_sum(by_step * steps, lengths)
        noise = np.exp(so_far + np.logaddexp.accumulate(np.log(added + _TINY) - so_far, axis=0))
        return Forecast(ends, bias, noise.sum(1) * self.axes_each)


def _times(objective: Objective, direction: np.ndarray) -> np.ndarray:
    """The Hessian times a direction, by a pass. An intercept that is not fitted stays at 0."""
    product = product_through_rows(objective.rows, objective.weight, direction)
    product[0] *= objective.penalty.fit_intercept
    return product


def _spectral_radius(optimizer: Constants, alpha_lambda: np.ndarray) -> np.ndarray:
    """What a step multiplies the error by in the long run, given the rate times the curvature.

    The error and the momentum follow a linear map of two variables. This is its spectral radius."""
    gradient_share = optimizer.g_share + optimizer.m_share * optimizer.m_gain
    half_trace = (1 + optimizer.momentum - alpha_lambda * gradient_share) / 2
    determinant = optimizer.momentum * (1 - alpha_lambda * optimizer.g_share)
    discriminant = half_trace**2 - determinant
    swinging = np.sqrt(abs(determinant))
    return np.asarray(np.where(discriminant < 0, swinging, abs(half_trace) + np.sqrt(abs(discriminant))))


def _kicks(alpha_lambda: np.ndarray, batch: int, n_rows: int) -> np.ndarray:
    """What one epoch's batches add to J along an axis, as a share of J*.

    The rows' gradients sum to 0 at the optimum. So they would cancel in an epoch, but that the earlier kicks
    have faded by its end, and that the rows of a short last batch count for more."""
    steps = math.ceil(n_rows / batch)
    last_batch = n_rows - (steps - 1) * batch
    # The squared deviations of the kicks' weights from their mean: if they fade slowly they fall on a line,
    # whose variance is a twelfth of its range squared. Otherwise they are at most a geometric series.
    uneven = np.minimum(steps * (alpha_lambda * steps) ** 2 / 12, np.minimum(1 / alpha_lambda, steps))
    short = (1 - last_batch / batch) ** 2 / last_batch
    return np.asarray(alpha_lambda**2 * (uneven / batch + short))


def _geometric_sum(log_ratio: np.ndarray, count: np.ndarray) -> np.ndarray:
    """1 + r + r² + … to `count` terms, for ratios r of at most 1."""
    log_ratio = np.minimum(log_ratio, -_TINY)
    return np.asarray(np.expm1(log_ratio * count) / np.expm1(log_ratio))
