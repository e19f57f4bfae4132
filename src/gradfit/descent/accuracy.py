"""What it means for a fit to be done.

The *excess loss* is (J − J*) / J*. A *gap* is an upper bound on J − J*, but for rounding.
A fit has converged when its gap is within the tolerance, or within what rounding its parameters to doubles
must cost in any case.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from gradfit.descent.geometry import Geometry
from gradfit.descent.objective import Point
from gradfit.descent.separation import Separation
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.preconditioner import Negligible
from gradfit.linalg.system import EPS
from gradfit.problem.loss import Loss

Number = TypeVar("Number", float, np.ndarray)

# An exact fit has J* = 0. So the excess is relative to at least this share of the loss of the mean.
BASELINE_SHARE = 1e-6
_PREDICTION_ROUNDING = 4 * EPS  # of each term's share in a prediction: its coefficient, the product, the sum
# Wild parameters must not excuse a poor fit. So the rounding allowed for is at most this share of the
# target's variance, plus what its distance from 0 costs: 1e-13 of that distance, squared.
_MOST_ROUNDING, _ORIGIN_ROUNDING = 1e-10, 1e-13
# A gradient below this share of the slopes that it sums is rounding. The fall that it could hide is its
# square over the curvature: under 1e-10 of J, for any curvature that a sum of squares can hold.
_GRADIENT_ROUNDING = 1e-12
# Columns overlap, so that the same rounding of a row shows in several of their gradients.
_ROUNDING_OVERLAP = 16


def excess_scale(optimum: np.ndarray | float, baseline: np.ndarray | float) -> np.ndarray:
    """What J − J* is divided by. `baseline` is the loss of predicting the mean."""
    return np.asarray(np.maximum(optimum, BASELINE_SHARE * baseline))


class Progress(NamedTuple):
    """Where a method stands after an epoch."""

    point: Point
    gap: np.ndarray  # for each target; infinite while there is no evidence
    rate: float = 1.0  # the length of the step, where the method's own counts as 1
    polished: bool = True  # if not, more epochs would add digits cheaply, however small the gap
    hessian: Hessian | None = None  # of a loss with a link, near the point
    separation: Separation | None = None  # if there has proved to be no optimum
    mean_curvature: float | None = None  # of all the rows' losses at the point, if that was measured


@dataclass
class Accuracy:
    """How close a method must come for some targets.

    It is shared with the route, which replaces `geometry` when it changes to a stronger one and, under a
    link, sets `baseline` and `curvature` in its first epoch. Whoever follows the route sets `tol` and
    `polish`."""

    geometry: Geometry
    loss: Loss
    targets: slice
    baseline: np.ndarray  # the loss of predicting the mean
    polish: bool = False  # whether to go beyond `tol` where that is cheap
    needs_proof: bool = True  # if not, an undamped Newton model's own gap will do
    tol: float = 0.0
    curvature: float | None = None  # the rows' mean, under a link, where the greatest says little

    @cached_property
    def _most_squared_rounding(self) -> np.ndarray:
        geometry = self.geometry
        if self.loss.link:  # then η has no units, and a variance of about 1
            return np.array([_MOST_ROUNDING])
        most = _MOST_ROUNDING * geometry.equations.target_squares + (_ORIGIN_ROUNDING * geometry.origin) ** 2
        return np.asarray(most[self.targets])

    def _squared_rounding(self, theta: np.ndarray) -> np.ndarray:
        """The mean square of the error that rounding leaves in the predictions."""
        rounding = (_PREDICTION_ROUNDING * theta) ** 2 @ self.geometry.hessian.moments[1]
        return np.asarray(np.minimum(rounding, self._most_squared_rounding))

    def _cost_of(self, squared_rounding: Number) -> Number:
        """The loss that errors of this mean square in the predictions can cost."""
        loss = self.loss
        if loss.hinges:  # a kink feels the error itself, and not its square
            factor, power = loss.steepest, 0.5
        else:
            factor, power = self.curvature or loss.greatest_curvature, 1
        cost: Number = factor * squared_rounding**power
        return cost

    @cached_property
    def _coarsest_resolution(self) -> float:
        return self._cost_of(float(max(self._most_squared_rounding.tolist())))

    def resolution(self, theta: np.ndarray) -> np.ndarray:
        """The loss that rounding the parameters and the predictions to doubles can cost."""
        return self._cost_of(self._squared_rounding(theta))

    def value_error(self, point: Point) -> float:
        """How far one target's measured J may be off.

        Each row's rounding counts with its slope, and at random, as does that of the sum."""
        loss, value = self.loss, float(point.value[0])
        squared_rounding = float(self._squared_rounding(point.theta)[0])
        resolution = self._cost_of(squared_rounding)
        if loss.hinges:
            return resolution
        is_unbounded = loss.greatest_curvature == math.inf
        curvature = self.curvature if self.curvature and is_unbounded else loss.greatest_curvature
        slope = min(math.sqrt(2 * curvature * abs(value)), loss.steepest)
        n_rows = self.geometry.rows.size.weighted_rows
        of_sum = EPS * math.sqrt(n_rows) * abs(value)
        return resolution + slope * math.sqrt(squared_rounding / n_rows) + of_sum

    def scale(self, value: np.ndarray, gap: np.ndarray | float) -> np.ndarray:
        """The least that `excess_scale` can be, where J is `value` and J* is at most `gap` below it."""
        return excess_scale(value - gap, self.baseline)

    def within(self, point: Point, gap: np.ndarray | float, tol: float | None = None) -> bool:
        """Whether a gap shows every target to be within a tolerance, by default `tol`."""
        tol = self.tol if tol is None else tol
        # This is `scale` in plain numbers, which for a few targets cost a fifth of what arrays do.
        values, baselines = point.value.tolist(), self.baseline.tolist()
        gaps = gap.tolist() if isinstance(gap, np.ndarray) else [gap] * len(values)
        if self.loss.link and not max(gaps) < math.inf:  # however small J is, there may be no optimum
            return False
        beyond = []
        for value, bound, baseline in zip(values, gaps, baselines, strict=True):
            bound = min(bound, abs(value))  # no loss is below 0
            beyond.append(bound - tol * max(value - bound, BASELINE_SHARE * baseline))
        return self._is_rounding(beyond, point.theta)

    def follow(self, route: Iterator[Progress]) -> Progress:
        """Follow a route until it is done, or can get no further."""
        for progress in route:
            if progress.polished and self.within(progress.point, progress.gap):
                break
        return progress

    def fits_exactly(self, point: Point) -> bool:
        """Whether J itself is only rounding."""
        return self._is_rounding(abs(point.value).tolist(), point.theta)

    def _is_rounding(self, losses: list[float], theta: np.ndarray) -> bool:
        """Whether each target's loss is within the resolution. Most are settled without working that out."""
        unsettled = [each for each in losses if not each <= 0]
        if not unsettled:
            return True
        return max(unsettled) <= self._coarsest_resolution and bool((self.resolution(theta) >= losses).all())

    def negligible(self, point: Point) -> Negligible:
        """How small the gradient of a smooth loss must be to be only rounding."""
        of_sums = _GRADIENT_ROUNDING**2 * 2 * excess_scale(point.value, self.baseline)
        in_all = of_sums + _ROUNDING_OVERLAP * self.resolution(point.theta)
        return Negligible(float(of_sums.max()), float(in_all.max()))
