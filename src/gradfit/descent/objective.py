"""The objective J: the mean loss over a source of rows, plus the penalty."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.linalg.quadratic import Quadratic
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Detail
from gradfit.rows.source import Rows


class Point(NamedTuple):
    """Parameters and what J is like there. Each has a row for every target."""

    theta: np.ndarray
    value: np.ndarray
    gradient: np.ndarray  # without the L1 penalty


def lower(first: Point, second: Point) -> Point:
    """Whichever of one target's points has the lower J, or the first if neither has."""
    return second if second.value[0] < first.value[0] else first


@dataclass(frozen=True)
class Objective:
    """J over some rows, and over absent ones for which the quadratic `prior` stands.

    Those are the rows that `partial_fit` saw earlier, or the ones outside the band of `kinks/band.py`."""

    rows: Rows
    loss: Loss
    penalty: Penalty
    prior: Quadratic | None = None

    @property
    def weight(self) -> float:
        """What the summed loss is divided by."""
        return self.rows.size.weight + (self.prior.weight if self.prior else 0.0)

    def of_target(self, target: int) -> Objective:
        """The objective of one target alone."""
        if self.rows.n_targets == 1:
            return self
        return replace(self, rows=self.rows.with_targets(slice(target, target + 1)))

    def at(self, theta: np.ndarray, detail: Detail = Detail.GRADIENT) -> Point:
        """Take one pass."""
        means = self.rows.evaluate(theta, self.loss, detail) / self.weight
        value, gradient = means[:, VALUE], means[:, GRADIENT:]
        if self.prior:
            share, (prior_value, prior_gradient) = self.prior.weight / self.weight, self.prior.at(theta)
            value, gradient = value + share * prior_value, gradient + share * prior_gradient
        return self.penalised(Point(theta, value, gradient))

    def penalised(self, point: Point) -> Point:
        """Add the penalty to a point of the loss alone."""
        theta, penalty = point.theta, self.penalty
        if not (penalty.l1 or penalty.l2):
            return point
        return Point(
            theta, point.value + penalty.value(theta), point.gradient + penalty.ridge_gradient(theta)
        )

    def checked_at(self, theta: np.ndarray, detail: Detail = Detail.GRADIENT) -> Point:
        """Take one pass at parameters so tame that only bad data can make the sums other than finite."""
        point = self.at(theta, detail)
        self.rows.require_finite(point.value)
        self.rows.require_finite(point.gradient)
        return point

    def total_value(self, theta: np.ndarray) -> float:
        """Return J alone, summed over the targets. There must be no prior."""
        losses = self.rows.evaluate(theta, self.loss, Detail.VALUE)[:, VALUE] / self.weight
        return float((losses + self.penalty.value(theta)).sum())
