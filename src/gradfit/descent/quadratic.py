"""What some rows amount to once they are gone: a quadratic that stands for their summed loss."""

from dataclasses import dataclass, replace

import numpy as np

from gradfit.descent.inverse import root_of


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
    root: np.ndarray | None = None  # R with H = RᵀR, kept if H alone cannot resolve some direction

    @property
    def moments(self) -> np.ndarray:
        return np.array([self.hessian[0], self.hessian.diagonal()]) if self.full else self.hessian

    def times(self, vectors: np.ndarray) -> np.ndarray:
        if self.root is not None:
            return np.asarray(vectors @ self.root.T @ self.root)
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

    def with_root(self) -> "Quadratic":
        """For a full H. The root leaves out the curvature that rounding gave to directions that have none."""
        return self if self.root is not None else replace(self, root=root_of(self.hessian))

    def by_target(self) -> list["Quadratic"]:
        parts = zip(self.anchor[:, None], self.value[:, None], self.gradient[:, None], strict=True)
        return [
            replace(self, anchor=anchor, value=value, gradient=gradient) for anchor, value, gradient in parts
        ]

    def joined(self, later: "Quadratic") -> "Quadratic":
        """With some later rows, whose value and gradient count these rows already."""
        full = self.full and later.full
        return replace(
            later,
            hessian=self.hessian + later.hessian if full else self.moments + later.moments,
            full=full,
            weight=self.weight + later.weight,
            weighted_rows=self.weighted_rows + later.weighted_rows,
        )
