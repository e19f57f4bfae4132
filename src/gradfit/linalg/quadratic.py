"""A quadratic function of the parameters, which can stand for rows that are gone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gradfit.linalg.hessian import Hessian


@dataclass(frozen=True, eq=False)
class Quadratic:
    """value + gradient·δ + δᵀ·H·δ/2 at θ = anchor + δ, with a row of each for every target.

    For some rows it is their mean loss: exactly so for the squared loss, and otherwise near the anchor."""

    anchor: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    hessian: Hessian | None  # None for a linear function
    weight: float = 1.0  # of the rows
    n_rows: int = 0  # of positive weight
    # Under a link, `hessian` is only AᵀWA times the mean curvature, and this is the loss's own. It never
    # leaves the process, since a few rows can make up nearly all of it.
    curved: Hessian | None = None

    @property
    def at_its_best(self) -> Quadratic:
        """The same, with the truest Hessian that it has."""
        return replace(self, hessian=self.curved, curved=None) if self.curved else self

    def at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the value and the gradient."""
        move = theta - self.anchor
        change = self.hessian.precise_times(move) if self.hessian else np.zeros(move.shape)
        return self.value + np.vecdot(move, self.gradient + change / 2), self.gradient + change

    def scaled(self, factor: float) -> Quadratic:
        """Multiply the function by a positive factor."""
        hessian, curved = (each and each.scaled(factor) for each in (self.hessian, self.curved))
        value, gradient = self.value * factor, self.gradient * factor
        return replace(self, value=value, gradient=gradient, hessian=hessian, curved=curved)

    def of_target(self, target: int) -> Quadratic:
        one = slice(target, target + 1)
        return replace(self, anchor=self.anchor[one], value=self.value[one], gradient=self.gradient[one])
