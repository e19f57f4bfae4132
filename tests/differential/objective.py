"""The documented objective, computed in extended precision."""

from fractions import Fraction
from operator import mul

import numpy as np
from scipy import sparse

from tests.reference import loss_of

EPS = np.finfo(float).eps
EXTENDED = np.longdouble


def _exact(number) -> Fraction:
    return Fraction(*number.as_integer_ratio())


def _extended(number: Fraction):
    leading = float(number)
    return EXTENDED(leading) + float(number - Fraction(leading))


class Objective:
    """J of `theta` = [intercept, a coefficient for each number, one for each indicator]."""

    def __init__(
        self,
        numbers,
        indicators,
        y,
        weights,
        *,
        alpha=0.0,
        l1_ratio=0.0,
        positive=False,
        fit_intercept=True,
        **loss,
    ):
        weights = np.ones(len(y)) if weights is None else weights
        rows = np.flatnonzero(weights)
        self.numbers = numbers[rows].astype(EXTENDED)
        self._middles = np.median(numbers[rows], axis=0)
        self._centred = self.numbers - self._middles
        self.indicators = sparse.csr_array(indicators[rows])
        self.y = y[rows].astype(EXTENDED)
        self.shares = weights[rows] / weights.sum()
        self.l1 = alpha * l1_ratio
        self.l2 = alpha * (1 - l1_ratio)
        self.positive = positive
        self.fit_intercept = fit_intercept
        self.loss = loss
        self.n_numbers = numbers.shape[1]
        self.size = 1 + self.n_numbers + indicators.shape[1]

    def _combine(self, numbers, theta):
        split = 1 + self.n_numbers
        return theta[0] + numbers @ theta[1:split] + self.indicators @ theta[split:]

    def residuals(self, theta):
        return self._predictions_less(self.y, theta)

    def _predictions_less(self, origin, theta):
        """Timestamps' products are too large even for extended precision, so their middles add up exactly."""
        theta = theta.astype(EXTENDED)
        if not np.isfinite(theta).all():
            return np.full(len(self.y), np.nan)
        of_middles = sum(map(mul, map(_exact, self._middles), map(_exact, theta[1:])), _exact(theta[0]))
        theta[0] = 0
        return self._combine(self._centred, theta) + (_extended(of_middles) - origin)

    def mean_loss(self, residuals):
        return self.shares @ loss_of(residuals, **self.loss)

    def __call__(self, theta):
        coef = theta[1:].astype(EXTENDED)
        return self.mean_loss(self.residuals(theta)) + self.l1 * abs(coef).sum() + self.l2 / 2 * coef @ coef

    def allows(self, theta) -> bool:
        in_bounds = not self.positive or (theta[1:] >= 0).all()
        return bool(np.isfinite(theta).all() and in_bounds and (self.fit_intercept or theta[0] == 0))

    def scale(self, optimum):
        """What an excess is a share of: the optimum, or 1e-6 of the loss of predicting the mean."""
        return max(optimum, 1e-6 * self.mean_loss(self.shares @ self.y - self.y))

    def roundings(self, theta):
        """How far a few roundings of the terms that make it may move each residual."""
        return 2 * EPS * (self._combine(abs(self.numbers), abs(theta)) + abs(self.y))

    def rounding_cost(self, theta):
        """What it may cost to hold an optimum like `theta` in doubles.

        To first order the effects of `roundings` cancel at an optimum, which leaves the loss's second
        difference: a square if it is smooth, a size at a kink."""
        moves, residuals = self.roundings(theta), self.residuals(theta)
        above, here, below = (loss_of(residuals + sign * moves, **self.loss) for sign in (1, 0, -1))
        return max(self.shares @ (above + below - 2 * here), 0)
