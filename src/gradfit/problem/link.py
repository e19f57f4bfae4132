"""A link: the function of a target's mean that η = b + θ·x + offset stands for."""

import math
from enum import Enum

from gradfit.problem.per_row import PerRow, library_of


class Link(Enum):
    LOG = "log"
    LOGIT = "logit"

    def eta(self, mean: float) -> float:
        """The η of a mean that lies strictly within the link's range."""
        return math.log(mean) if self is Link.LOG else math.log(mean / (1 - mean))

    def mean(self, eta: PerRow) -> PerRow:
        """The inverse link: e^η, or the sigmoid 1 / (1 + e^−η)."""
        xp = library_of(eta)
        if self is Link.LOG:
            return xp.exp(eta)
        odds = xp.exp(-abs(eta))
        return xp.where(eta > 0, 1.0, odds) / (1 + odds)
