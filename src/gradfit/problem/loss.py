"""A loss: what one row costs, as a function of its prediction η = b + θ·x + offset and its target y."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from gradfit.problem.deviance import LEAST_TARGET, LogisticConstants, TweedieConstants, logistic, tweedie
from gradfit.problem.link import Link
from gradfit.problem.per_row import PerRow as PerRow
from gradfit.problem.per_row import library_of

_KINK_CURVATURE = 1e300  # stands for infinity, but is finite so that 0 times it is 0
_LEAST_ROOM = 1e-300  # so that a row with no curvature and no change has no gap
_NEAR_ZERO = 1e-8  # a distance in η over which a loss with a link is a parabola, to eight digits
_ANY_PARAMETERS = 1.0, 0.5, 1.5  # an epsilon, a quantile and a power, to learn what a whole family shares


class PiecewiseConstants(NamedTuple):
    """A loss of the residual as kernels take it: the constants of `value_and_slope`."""

    dead_low: float  # residuals between these two cost nothing
    dead_high: float
    least_slope: float
    greatest_slope: float
    curvature: float  # the second derivative, wherever that is not 0
    half_inverse_curvature: float


# Kernels choose a loss's formula by this type, and are compiled with that formula alone.
LossConstants: TypeAlias = PiecewiseConstants | LogisticConstants | TweedieConstants


def value_and_slope(constants: PiecewiseConstants, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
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
    # Without a link, η predicts y itself and the loss depends on η − y alone. Then an offset has been taken
    # from y beforehand. With one, y is as it was given, and whoever works out η adds the offset.
    link: Link | None = None

    @property
    @abstractmethod
    def constants(self) -> LossConstants:
        """The loss in the form that kernels take."""

    @abstractmethod
    def value_and_slope(self, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
        """The loss of each row, and its first derivative by η."""

    def value(self, eta: PerRow, y: PerRow) -> PerRow:
        return self.value_and_slope(eta, y)[0]

    def slope(self, eta: PerRow, y: PerRow) -> PerRow:
        """The first derivative by η."""
        return self.value_and_slope(eta, y)[1]

    @abstractmethod
    def curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """The second derivative by η."""

    @abstractmethod
    def majorant_curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """The curvature of a parabola that touches the loss at η and nowhere lies below it."""

    @abstractmethod
    def fenchel_gap(self, eta: PerRow, y: PerRow, change: PerRow) -> PerRow:
        """How far the loss at η lies above the tangent whose slope s differs from its own there by `change`:
        loss(η) + conjugate(s) − s·η."""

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

    def smoothed(self, width: float) -> Loss:
        """A smooth loss in which each kink has become a parabola, over residuals that span `width`."""
        return self

    @abstractmethod
    def typical_residual(self, mean_loss: float) -> float:
        """About the distance in η from rows that have this mean loss to where they would have none."""

    @abstractmethod
    def mean_curvature(self, mean_loss: float) -> float:
        """About the curvature that a step meets, if it is as long as the typical residual."""

    @abstractmethod
    def mean_at_most(self, mean_square: float) -> float:
        """An upper bound on the mean loss at η = 0, of targets that have this mean square."""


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
    def constants(self) -> PiecewiseConstants:
        curvature = min(self.parabola_curvature, _KINK_CURVATURE)
        dead_zone = float(self.dead_zone)
        least, greatest = self.slope_limits
        return PiecewiseConstants(-dead_zone, dead_zone, least, greatest, float(curvature), 0.5 / curvature)

    def value_and_slope(self, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
        return value_and_slope(self.constants, eta, y)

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

    def fenchel_gap(self, eta: PerRow, y: PerRow, change: PerRow) -> PerRow:
        value, slope = self.value_and_slope(eta, y)
        slope = slope + change
        conjugate = self.dead_zone * abs(slope) + slope * slope * self.constants.half_inverse_curvature
        return value + conjugate - slope * (eta - y)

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

    def smoothed(self, width: float) -> Loss:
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


class Deviance(Loss):
    """Half the deviance of a generalised linear model, whose mean is the inverse link of η.

    Its third derivative is never larger in size than its second, so a move of t in η changes the curvature by
    a factor of at most e^t. That is generalised self-concordance, and the evidence of a fit rests on it."""

    link: Link
    target_range: str  # the targets that it takes, in the words of an error

    @abstractmethod
    def is_outside(self, y: PerRow) -> PerRow:
        """Which targets it does not take. A NaN is not among them."""

    @abstractmethod
    def falling_way(self, y: PerRow) -> PerRow:
        """+1 for a row whose loss falls for ever as η rises, −1 if as η sinks, and 0 if it has a minimum."""

    @abstractmethod
    def curvature_at_mean(self, mean: PerRow) -> PerRow:
        """The curvature to expect of a row with this mean: Fisher's information on η."""

    @abstractmethod
    def curvature_on_the_way(self, eta: PerRow, y: PerRow) -> PerRow:
        """The greatest curvature between η and where the row's loss is least."""

    def fenchel_gap(self, eta: PerRow, y: PerRow, change: PerRow) -> PerRow:
        """An upper bound, which is infinite unless the slope is well within those that the loss takes.

        If the slope is off by a share r of the curvature h, self-concordance bounds the gap by
        h·(r + (1 − r)·log(1 − r)), which is at most h·r² / (2·(1 − r))."""
        change = abs(change)
        room = self.curvature(eta, y) - change + _LEAST_ROOM
        # With no optimum, some row's r is 1 or more. To ask for under a half allows for rounding.
        return library_of(eta).where(change < room, change * change / (2 * room), math.inf)

    def typical_residual(self, mean_loss: float) -> float:
        """Whatever the target's units, 1 is far in η: it multiplies the mean or the odds by e."""
        return 1.0

    def mean_curvature(self, mean_loss: float) -> float:
        return min(2 * mean_loss, self.greatest_curvature)


@dataclass(frozen=True)
class Logistic(Deviance):
    """The log loss of a target of 0 or 1, whose chance of being 1 is the sigmoid of η."""

    link = Link.LOGIT
    target_range = "0 or 1"
    constants = LogisticConstants()
    slope_limits = -1.0, 1.0
    greatest_curvature = 0.25

    def value_and_slope(self, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
        return logistic(self.constants, library_of(eta), eta, y)

    def curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        odds = library_of(eta).exp(-abs(eta))
        return odds / (1 + odds) ** 2

    def majorant_curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """The parabola that touches the loss at −η too."""
        distance = abs(eta).clip(_NEAR_ZERO, None)
        return library_of(eta).tanh(distance / 2) / (2 * distance)

    def curvature_on_the_way(self, eta: PerRow, y: PerRow) -> PerRow:
        return 0 * eta + self.greatest_curvature

    def curvature_at_mean(self, mean: PerRow) -> PerRow:
        return mean * (1 - mean)

    def is_outside(self, y: PerRow) -> PerRow:
        return (y < 0) | (y > 1) | ((y > 0) & (y < 1))

    def falling_way(self, y: PerRow) -> PerRow:
        return 2 * y - 1

    def mean_at_most(self, mean_square: float) -> float:
        return math.log(2)


@dataclass(frozen=True)
class Tweedie(Deviance):
    """For a target whose variance is in proportion to a power of its mean e^η: 1 is Poisson, and 2 gamma.

    Outside those powers the loss would not be convex in η."""

    power: float

    link = Link.LOG
    greatest_curvature = math.inf
    slope_limits = -math.inf, math.inf

    @property
    def target_range(self) -> str:  # type: ignore[override]
        return "above 0" if self.power == 2 else "0 or more"

    @cached_property
    def constants(self) -> TweedieConstants:
        return TweedieConstants(float(self.power))

    def value_and_slope(self, eta: PerRow, y: PerRow) -> tuple[PerRow, PerRow]:
        return tweedie(self.constants, library_of(eta), eta, y)

    def curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        xp, power = library_of(eta), self.power
        if power == 1:
            return xp.exp(eta)
        of_target = (power - 1) * y * xp.exp(xp.where(y > 0, (1 - power) * eta, 0.0))
        return of_target if power == 2 else of_target + (2 - power) * xp.exp((2 - power) * eta)

    def majorant_curvature(self, eta: PerRow, y: PerRow) -> PerRow:
        """No parabola lies above an exponential. This one at least does not step past the row's minimum."""
        xp, curvature = library_of(eta), self.curvature(eta, y)
        distance = abs(eta - xp.log(y.clip(LEAST_TARGET, None))).clip(_NEAR_ZERO, None)
        return xp.maximum(curvature, abs(self.slope(eta, y)) / distance)

    def curvature_on_the_way(self, eta: PerRow, y: PerRow) -> PerRow:
        """The curvature is convex in η, and so greatest at one end."""
        return library_of(eta).maximum(self.curvature(eta, y), self.curvature_at_mean(y))

    def curvature_at_mean(self, mean: PerRow) -> PerRow:
        return mean ** (2 - self.power)

    def is_outside(self, y: PerRow) -> PerRow:
        return y <= LEAST_TARGET if self.power == 2 else y < 0

    def falling_way(self, y: PerRow) -> PerRow:
        return library_of(y).where(y > LEAST_TARGET, 0 * y, -1.0)

    def mean_at_most(self, mean_square: float) -> float:
        """A target above 1 costs less than its square. One below costs most at its least value."""
        at_least_target = -math.log(LEAST_TARGET)
        return mean_square + (at_least_target if self.power == 2 else 1 / (2 - self.power))


SQUARED: Loss = PiecewiseQuadratic()
LOGISTIC, POISSON, GAMMA = Logistic(), Tweedie(1.0), Tweedie(2.0)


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

    make: Callable[[float, float, float], Loss]  # from epsilon, the quantile and the power
    auto_epsilon: float | None = None  # in standard deviations of the noise; None if it has no epsilon
    resists_outliers: bool = False  # whether "auto" must judge the noise under this loss, not the squared

    @property
    def has_kinks(self) -> bool:
        return bool(self.make(*_ANY_PARAMETERS).hinges)

    @property
    def has_link(self) -> bool:
        return self.make(*_ANY_PARAMETERS).link is not None


LOSSES = {
    "squared_error": LossFamily(lambda *_: SQUARED),
    # At 1.345 deviations, Huber's loss is 95% as efficient as least squares under normal noise.
    "huber": LossFamily(lambda epsilon, *_: huber(epsilon), 1.345, resists_outliers=True),
    # scikit-learn's default is 0.1, for a standardised target.
    "epsilon_insensitive": LossFamily(lambda epsilon, *_: epsilon_insensitive(epsilon), 0.1),
    "squared_epsilon_insensitive": LossFamily(lambda epsilon, *_: squared_epsilon_insensitive(epsilon), 0.1),
    "quantile": LossFamily(lambda epsilon, quantile, power: pinball(quantile)),
    "logistic": LossFamily(lambda *_: LOGISTIC),
    "poisson": LossFamily(lambda *_: POISSON),
    "gamma": LossFamily(lambda *_: GAMMA),
    "tweedie": LossFamily(lambda epsilon, quantile, power: Tweedie(power)),
}


def named_loss(name: str, epsilon: float, quantile: float, power: float = 1.5) -> Loss:
    return LOSSES[name].make(epsilon, quantile, power)
