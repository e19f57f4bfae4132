"""A loss: what one row costs, as a function of its prediction η = b + θ·x and its target y."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

# One number for each row: a NumPy array, a PyTorch tensor, or the eight-lane vector of the kernels.
PerRow: TypeAlias = Any

_KINK_CURVATURE = 1e300  # stands for infinity, but is finite so that 0 times it is 0


class LossConstants(NamedTuple):
    """A loss as kernels take it: the constants of `value_and_slope`."""

    dead_low: float  # residuals between these two cost nothing
    dead_high: float
    least_slope: float
    greatest_slope: float
    curvature: float  # the second derivative, wherever that is not 0
    half_inverse_curvature: float


def value_and_slope(constants: LossConstants, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
    """Return the loss of each row and its derivative by η. The CPU's kernels compile this very function.

    With s the part of the residual that lies outside the dead zone and k the curvature, the slope ψ is k·s
    clipped to its limits, and the value is ψ·s − ψ²/(2k)."""
    residual = eta - y
    outside = residual - residual.clip(constants.dead_low, constants.dead_high)
    slope = (outside * constants.curvature).clip(constants.least_slope, constants.greatest_slope)
    return slope * (outside - slope * constants.half_inverse_curvature), slope


class Hinge(NamedTuple):
    """The function max(low·z, high·z) of z = η − y − `at`. A loss with kinks is a sum of hinges."""

    at: float
    low: float
    high: float


class Loss(ABC):
    """A function of η and y that is convex in η and never below 0. Solvers know a loss only through this."""

    is_quadratic = False  # whether it is (η − y)²/2

    @property
    @abstractmethod
    def constants(self) -> LossConstants:
        """The loss in the form that kernels take."""

    def value(self, eta: PerRow, y: PerRow) -> PerRow:
        return value_and_slope(self.constants, eta, y)[0]

    def slope(self, eta: PerRow, y: PerRow) -> PerRow:
        """The first derivative by η."""
        return value_and_slope(self.constants, eta, y)[1]

    @abstractmethod
    def curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """The second derivative by η."""

    @abstractmethod
    def majorant_curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """The curvature of a parabola that touches the loss at η and nowhere lies below it."""

    @abstractmethod
    def fenchel_gap(self, eta: PerRow, y: PerRow, slope: PerRow) -> PerRow:
        """How far the loss at η lies above its tangent of that slope: loss(η) + conjugate(slope) −
        slope·η."""

    @property
    @abstractmethod
    def slope_limits(self) -> tuple[float, float]:
        """The least and the greatest slope, which may be infinite."""

    @property
    def steepest(self) -> float:
        """The largest size of the slope. If it is finite, no learning rate can make the steps grow."""
        least, greatest = self.slope_limits
        return max(-least, greatest)

    @property
    @abstractmethod
    def greatest_curvature(self) -> float:
        """The largest second derivative, which is infinite at a kink."""

    @property
    def hinges(self) -> tuple[Hinge, ...]:
        """The hinges that add up to this loss, if it has kinks. A smooth loss has none."""
        return ()

    def rounded(self, width: float) -> Loss:
        """A smooth loss in which each kink has become a parabola, over residuals that span `width`."""
        return self

    @abstractmethod
    def typical_residual(self, mean_loss: float) -> float:
        """About the size of residuals that have this mean loss."""

    @abstractmethod
    def mean_curvature(self, mean_loss: float) -> float:
        """About the curvature that a step meets, if it is as long as the typical residual."""

    @abstractmethod
    def mean_at_most(self, mean_square: float) -> float:
        """An upper bound on the mean loss of residuals that have this mean square."""


@dataclass(frozen=True)
class PiecewiseQuadratic(Loss):
    """A loss of the residual η − y: 0 in a dead zone, then a parabola, then a straight line on each side."""

    dead_zone: float = 0.0  # its half-width
    least_slope: float = -math.inf
    greatest_slope: float = math.inf
    parabola_curvature: float = 1.0  # infinite for a kink

    @cached_property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self == PiecewiseQuadratic()

    @cached_property
    def constants(self) -> LossConstants:
        curvature = min(self.parabola_curvature, _KINK_CURVATURE)
        dead_zone = float(self.dead_zone)
        least, greatest = self.slope_limits
        return LossConstants(-dead_zone, dead_zone, least, greatest, float(curvature), 0.5 / curvature)

    def curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        residual = eta - y
        curvature = self.constants.curvature
        lowest = self.least_slope / curvature - self.dead_zone
        highest = self.greatest_slope / curvature + self.dead_zone
        on_parabola = (lowest < residual) & (residual < highest)
        if self.dead_zone:
            on_parabola &= abs(residual) >= self.dead_zone
        return (0 * residual + curvature) * on_parabola  # in the residuals' own type, on any device

    def majorant_curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """On a straight part this is slope / distance, the weight of iteratively reweighted least squares."""
        distance = abs(eta - y) - self.dead_zone
        return 1 / (distance / self.steepest).clip(1 / self.constants.curvature, None)

    def fenchel_gap(self, eta: PerRow, y: PerRow, slope: PerRow) -> PerRow:
        conjugate = self.dead_zone * abs(slope) + slope * slope * self.constants.half_inverse_curvature
        return self.value(eta, y) + conjugate - slope * (eta - y)

    @cached_property
    def slope_limits(self) -> tuple[float, float]:
        return float(self.least_slope), float(self.greatest_slope)

    @property
    def greatest_curvature(self) -> float:
        return self.parabola_curvature

    @cached_property
    def hinges(self) -> tuple[Hinge, ...]:
        if self.parabola_curvature < math.inf:
            return ()
        if not self.dead_zone:
            return (Hinge(0.0, self.least_slope, self.greatest_slope),)
        return Hinge(-self.dead_zone, self.least_slope, 0.0), Hinge(self.dead_zone, 0.0, self.greatest_slope)

    def rounded(self, width: float) -> Loss:
        if not self.hinges:
            return self
        jump = max(hinge.high - hinge.low for hinge in self.hinges)
        dead_zone = max(self.dead_zone - width / 2, 0.0)  # so that each parabola is centred on its kink
        return PiecewiseQuadratic(dead_zone, self.least_slope, self.greatest_slope, jump / width)

    @property
    def _mean_slope(self) -> float:
        return (self.greatest_slope - self.least_slope) / 2

    def typical_residual(self, mean_loss: float) -> float:
        return max(mean_loss / self._mean_slope, math.sqrt(2 * mean_loss / self.parabola_curvature))

    def mean_curvature(self, mean_loss: float) -> float:
        residual = self.typical_residual(mean_loss)
        return min(self.parabola_curvature, self._mean_slope / residual if residual else math.inf)

    def mean_at_most(self, mean_square: float) -> float:
        if not mean_square:
            return 0.0
        return min(self.parabola_curvature * mean_square / 2, self.steepest * math.sqrt(mean_square))


SQUARED: Loss = PiecewiseQuadratic()


def huber(epsilon: float) -> Loss:
    """Squared for residuals up to `epsilon`, and absolute beyond."""
    return PiecewiseQuadratic(least_slope=-epsilon, greatest_slope=epsilon)


def pinball(quantile: float) -> Loss:
    """The loss whose minimum is that quantile of y."""
    return PiecewiseQuadratic(0.0, -quantile, 1 - quantile, parabola_curvature=math.inf)


def epsilon_insensitive(epsilon: float) -> Loss:
    """max(|residual| − epsilon, 0)"""
    return PiecewiseQuadratic(epsilon, -1.0, 1.0, parabola_curvature=math.inf)


def squared_epsilon_insensitive(epsilon: float) -> Loss:
    """max(|residual| − epsilon, 0)²"""
    return PiecewiseQuadratic(epsilon, parabola_curvature=2.0)


class LossFamily(NamedTuple):
    """What the name of a loss stands for in the settings."""

    make: Callable[[float, float], Loss]  # from epsilon and the quantile
    auto_epsilon: float | None = None  # in standard deviations of the noise; None if it has no epsilon
    resists_outliers: bool = False  # whether "auto" must judge the noise under this loss, not the squared

    @property
    def has_kinks(self) -> bool:
        return bool(self.make(1.0, 0.5).hinges)


LOSSES = {
    "squared_error": LossFamily(lambda epsilon, quantile: SQUARED),
    # At 1.345 deviations, Huber's loss is 95% as efficient as least squares under normal noise.
    "huber": LossFamily(lambda epsilon, quantile: huber(epsilon), 1.345, resists_outliers=True),
    # scikit-learn's default is 0.1, for a standardised target.
    "epsilon_insensitive": LossFamily(lambda epsilon, quantile: epsilon_insensitive(epsilon), 0.1),
    "squared_epsilon_insensitive": LossFamily(lambda epsilon, _: squared_epsilon_insensitive(epsilon), 0.1),
    "quantile": LossFamily(lambda epsilon, quantile: pinball(quantile)),
}


def named_loss(name: str, epsilon: float, quantile: float) -> Loss:
    return LOSSES[name].make(epsilon, quantile)
