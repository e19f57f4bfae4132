"""The penalty alpha·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2) and the constraints, on raw coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.problem.basis import Basis
from gradfit.problem.settings import Settings


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty as seen from `basis`. Unless it is smooth, the basis must not mix terms."""

    basis: Basis
    l1: float = 0.0
    l2: float = 0.0
    positive: bool = False
    fit_intercept: bool = True

    @classmethod
    def of(cls, settings: Settings, basis: Basis) -> "Penalty":
        return cls(basis, settings.l1, settings.l2, settings.positive, settings.fit_intercept)

    @property
    def smooth(self) -> bool:
        return not (self.l1 or self.positive)

    @cached_property
    def _to_raw(self) -> np.ndarray:
        """The factor from each parameter to its raw coefficient; 0 for the intercept, which is free."""
        return np.concatenate([[0.0], 1 / self.basis.term_scale])

    @cached_property
    def l1_weights(self) -> np.ndarray:
        return np.asarray(self.l1 * self._to_raw)

    @cached_property
    def l2_weights(self) -> np.ndarray:
        """The diagonal of the ridge's Hessian, which is all of it unless the basis mixes terms."""
        return np.asarray(self.l2 * self._to_raw * self._to_raw)

    @cached_property
    def lower_bounds(self) -> np.ndarray:
        return np.concatenate([[-np.inf], np.full(self.basis.size - 1, 0.0 if self.positive else -np.inf)])

    @cached_property
    def _mixing(self) -> np.ndarray:
        return np.asarray(self.basis.matrix.toarray()[1:])

    def ridge_gradient(self, theta: np.ndarray) -> Any:
        """Also the ridge's Hessian times each row of `theta`."""
        if not self.l2:
            return 0.0
        if self.basis.mixes_terms:
            return self.l2 * (theta @ self._mixing.T) @ self._mixing
        return self.l2_weights * theta

    def plus_ridge(self, hessian: np.ndarray) -> np.ndarray:
        if not self.l2:
            return hessian
        if self.basis.mixes_terms:
            return np.asarray(hessian + self.l2 * self._mixing.T @ self._mixing)
        return np.asarray(hessian + np.diag(self.l2_weights))

    def value(self, theta: np.ndarray) -> Any:
        if not (self.l1 or self.l2):
            return 0.0
        raw = theta @ self._mixing.T if self.basis.mixes_terms else theta * self._to_raw
        return self.l1 * abs(raw).sum(-1) + (self.l2 / 2 * raw * raw).sum(-1)
