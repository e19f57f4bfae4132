"""What some rows amount to once they are gone: a quadratic that stands for their summed loss."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Quadratic:
    """value + gradient·δ + δᵀ·H·δ/2 at θ = anchor + δ, with a row of each for every target."""

    anchor: np.ndarray
    value: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray  # H; or, if not `full`, its first row and its diagonal
    full: bool
    weight: float
    weighted_rows: int

    @property
    def moments(self) -> np.ndarray:
        return np.array([self.hessian[0], self.hessian.diagonal()]) if self.full else self.hessian

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self.full:
            return np.asarray(vectors @ self.hessian)
        first, squares = self.hessian  # the centred columns are taken as uncorrelated
        means = first / (first[0] or 1.0)
        return np.asarray(
            (vectors @ means)[..., None] * first + np.maximum(squares - means * first, 0) * vectors
        )

    def at(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the gradient."""
        move = theta - self.anchor
        change = self.times(move)
        return self.value + np.vecdot(move, self.gradient + change / 2), self.gradient + change

    def by_target(self) -> list["Quadratic"]:
        parts = zip(self.anchor[:, None], self.value[:, None], self.gradient[:, None], strict=True)
        return [
            replace(self, anchor=anchor, value=value, gradient=gradient) for anchor, value, gradient in parts
        ]

    def plus(self, other: "Quadratic") -> "Quadratic":
        value, gradient = self.at(other.anchor)
        full = self.full and other.full
        return Quadratic(
            other.anchor,
            value + other.value,
            gradient + other.gradient,
            self.hessian + other.hessian if full else self.moments + other.moments,
            full,
            self.weight + other.weight,
            self.weighted_rows + other.weighted_rows,
        )
