"""What it means for a fit to be done.

The *excess loss* is (J − J*) / J*. A *gap* is a proven upper bound on J − J*. A fit has converged when its
gap is within the tolerance, or within what rounding its parameters to doubles must cost in any case.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradfit.descent.geometry import Geometry
from gradfit.descent.objective import Point
from gradfit.linalg.system import EPS
from gradfit.problem.loss import Loss

# An exact fit has J* = 0, so the excess is relative to at least this share of the loss of predicting the
# mean.
BASELINE_SHARE = 1e-6
_PREDICTION_ROUNDING = 4 * EPS  # of each term's share in a prediction: its coefficient, the product, the sum
# Wild parameters must not excuse a poor fit. So the rounding allowed for is at most this share of the
# target's variance, plus what its distance from 0 costs: 1e-13 of that distance, squared.
_MOST_ROUNDING, _ORIGIN_ROUNDING = 1e-10, 1e-13
# A gradient below this share of the slopes that it sums is rounding. The fall that it could hide is its
# square over the curvature: under 1e-10 of J, for any curvature that a sum of squares can hold.
_GRADIENT_ROUNDING = 1e-12
_ROUNDING_OVERLAP = (
    16  # columns overlap, so that the same rounding of a row shows in several of their gradients
)


def excess_scale(optimum: np.ndarray | float, baseline: np.ndarray | float) -> np.ndarray:
    """What J − J* is divided by. `baseline` is the loss of predicting the mean."""
    return np.asarray(np.maximum(optimum, BASELINE_SHARE * baseline))


class Progress(NamedTuple):
    """Where a method stands after an epoch."""

    point: Point
    gap: np.ndarray  # for each target; infinite while there is no evidence
    rate: float = 1.0  # the length of the step, where the method's own counts as 1
    polished: bool = (
        True  # if not, further epochs would add digits cheaply, even once the gap is small enough
    )


@dataclass
class Accuracy:
    """How close a method must come for some targets. Whoever runs it may change `tol` between epochs."""

    geometry: Geometry
    loss: Loss
    targets: slice
    baseline: np.ndarray  # the loss of predicting the mean
    polish: bool = False  # whether to go beyond `tol` where that is cheap
    tol: float = 0.0

    def _squared_rounding(self, theta: np.ndarray) -> np.ndarray:
        """The mean square of the error that rounding leaves in the predictions."""
        geometry = self.geometry
        most = _MOST_ROUNDING * geometry.equations.target_squares + (_ORIGIN_ROUNDING * geometry.origin) ** 2
        rounding = (_PREDICTION_ROUNDING * theta) ** 2 @ geometry.hessian.moments[1]
        return np.asarray(np.minimum(rounding, most[self.targets]))

    def resolution(self, theta: np.ndarray) -> np.ndarray:
        """The loss that rounding the parameters and the predictions to doubles can cost."""
        squared = self._squared_rounding(theta)
        if self.loss.hinges:
            return np.asarray(self.loss.steepest * np.sqrt(squared))
        return np.asarray(self.loss.greatest_curvature * squared)

    def noise(self, point: Point) -> np.ndarray:
        """How far a measured J may be off. Each row's rounding counts with its slope, and at random, as does
        that of the sum."""
        resolution, loss = self.resolution(point.theta), self.loss
        if loss.hinges:
            return resolution
        slope = np.minimum(np.sqrt(2 * loss.greatest_curvature * abs(point.value)), loss.steepest)
        n_rows = self.geometry.rows.size.weighted_rows
        of_sum = EPS * np.sqrt(n_rows) * abs(point.value)
        return np.asarray(resolution + slope * np.sqrt(self._squared_rounding(point.theta) / n_rows) + of_sum)

    def scale(self, value: np.ndarray, gap: np.ndarray | float) -> np.ndarray:
        """The least that `excess_scale` can be."""
        return excess_scale(value - gap, self.baseline)

    def within(self, point: Point, gap: np.ndarray | float, tol: float | None = None) -> bool:
        """Whether a gap shows every target to be within a tolerance, by default `tol`."""
        gap = np.minimum(gap, abs(point.value))  # no loss is below 0
        beyond = gap - (self.tol if tol is None else tol) * self.scale(point.value, gap)
        return all(each <= 0 for each in beyond.tolist()) or bool(
            (beyond <= self.resolution(point.theta)).all()
        )

    def negligible(self, point: Point) -> float:
        """The value of Σ gⱼ²/Mⱼⱼ at which the gradient g of a smooth loss is only rounding."""
        rounding = _GRADIENT_ROUNDING**2 * 2 * point.value + _ROUNDING_OVERLAP * self.resolution(point.theta)
        return float(rounding.max())
