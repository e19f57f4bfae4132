"""The losses, all as one formula.

With the residual r = prediction − y and s = r shrunk toward 0 by `dead_zone`, the slope is
ψ = clip(k·s, low, high) and the value is ψ·s − ψ²/(2k). A kink is the limit of a large k.
"""

import math
from typing import Any, NamedTuple

LOSSES = ("squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive", "quantile")
KINK = 1e300  # finite, so that k·0 is 0


class Loss(NamedTuple):
    """`true_k` defines the loss. Slopes use `k`, which a solver may lower to round off a kink."""

    dead_zone: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    k: float = 1.0
    true_k: float = 1.0

    @property
    def kinked(self) -> bool:
        return self.true_k == KINK

    @property
    def bounded(self) -> bool:
        """Whether the slope is, so that no rate can make the steps grow."""
        return self.high < math.inf

    def curved_at(self, residual: Any) -> Any:
        """Whether the second derivative is k there, and not 0."""
        inside = (residual > self.low / self.k - self.dead_zone) & (
            residual < self.high / self.k + self.dead_zone
        )
        return inside & (abs(residual) >= self.dead_zone) if self.dead_zone else inside

    def about(self, mean_square: float) -> float:
        """Roughly the mean loss of residuals with that mean square, and no less."""
        smooth = self.true_k * mean_square / 2
        return min(smooth, math.sqrt(mean_square) * max(self.high, -self.low)) if self.bounded else smooth


SQUARED = Loss()


def named_loss(name: str, epsilon: float, quantile: float) -> Loss:
    match name:
        case "huber":
            return Loss(low=-epsilon, high=epsilon)
        case "epsilon_insensitive":
            return Loss(epsilon, -1.0, 1.0, KINK, KINK)
        case "squared_epsilon_insensitive":
            return Loss(epsilon, k=2.0, true_k=2.0)
        case "quantile":
            return Loss(0.0, -quantile, 1 - quantile, KINK, KINK)
    return SQUARED
