"""The objective J over a source of rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradfit.descent.quadratic import Quadratic
from gradfit.kernels.loss import GRADIENT, ROUNDED, SLACK, VALUE
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import Rows

BASELINE_SHARE = 1e-6  # excess loss is relative to the optimum, or to this share of the mean's loss


class Point(NamedTuple):
    """Each has a row for every target."""

    theta: np.ndarray
    value: np.ndarray  # J
    rounded: np.ndarray  # J with kinks rounded off
    slack: np.ndarray  # what the rounding may hide
    gradient: np.ndarray  # of `rounded`, without the L1 penalty


@dataclass(frozen=True)
class Objective:
    rows: Rows
    loss: Loss
    penalty: Penalty
    prior: Quadratic | None = None  # rows that are gone

    @property
    def weight(self) -> float:
        return self.rows.size.weight + (self.prior.weight if self.prior else 0.0)

    def of_target(self, target: int) -> "Objective":
        if self.rows.n_targets == 1:
            return self
        return replace(self, rows=self.rows.with_targets(slice(target, target + 1)))

    def at(self, theta: np.ndarray, loss: Loss | None = None, precise: bool = False) -> Point:
        """One pass. `loss` is this loss with a lower k."""
        return self.from_sums(theta, self.rows.evaluate(theta, loss or self.loss, precise))

    def from_sums(self, theta: np.ndarray, sums: np.ndarray) -> Point:
        if self.prior:
            value, gradient = self.prior.at(theta)
            sums[:, VALUE : ROUNDED + 1] += value[:, None]
            sums[:, GRADIENT:] += gradient
        sums /= self.weight
        if self.penalty.l1 or self.penalty.l2:
            sums[:, VALUE : ROUNDED + 1] += self.penalty.value(theta)[:, None]
            sums[:, GRADIENT:] += self.penalty.ridge_gradient(theta)
        return Point(theta, sums[:, VALUE], sums[:, ROUNDED], sums[:, SLACK], sums[:, GRADIENT:])

    def value(self, theta: np.ndarray) -> float:
        """J alone, over the rows at hand and summed over the targets."""
        return float((self.rows.value(theta, self.loss) / self.weight + self.penalty.value(theta)).sum())

    def checked_at(self, theta: np.ndarray, loss: Loss | None = None, precise: bool = False) -> Point:
        """`at`, where only bad data can make the sums other than finite."""
        point = self.at(theta, loss, precise)
        self.rows.require_finite(point.value + point.gradient.sum(1))
        return point
