"""The penalty alpha·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2) and the constraints.

θ is the raw coefficients or, under `standardize`, each of those times its term's spread."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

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
    spreads: np.ndarray | None = None  # if it is on standardised terms: what each raw term is divided by

    @classmethod
    def of(
        cls, settings: Settings, basis: Basis, alpha: float | None = None, spreads: np.ndarray | None = None
    ) -> Penalty:
        """`alpha` stands in for the settings' own, as it must if that is cross-validated."""
        alpha, share = float(settings.alpha if alpha is None else alpha), float(settings.l1_ratio)
        return cls(
            basis, alpha * share, alpha * (1 - share), settings.positive, settings.fit_intercept, spreads
        )

    def scaled(self, factor: float) -> Penalty:
        """The same penalty with its alpha multiplied."""
        return replace(self, l1=float(factor) * self.l1, l2=float(factor) * self.l2)

    def with_spreads(self, spreads: np.ndarray | None) -> Penalty:
        return replace(self, spreads=spreads)

    def in_basis(self, basis: Basis) -> Penalty:
        """The same penalty, as seen from another basis."""
        if basis is self.basis:
            return self
        return Penalty(basis, self.l1, self.l2, self.positive, self.fit_intercept, self.spreads)

    def with_ridge(self, l2: float) -> Penalty:
        """The same penalty with another ridge."""
        return Penalty(self.basis, self.l1, l2, self.positive, self.fit_intercept, self.spreads)

    def without_shrinkage(self) -> Penalty:
        """No penalty and no bound. A fit without an intercept still has none."""
        return Penalty(self.basis, fit_intercept=self.fit_intercept)

    @property
    def smooth(self) -> bool:
        """Whether it is at most a ridge."""
        return not (self.l1 or self.positive)

    @property
    def shrinks(self) -> bool:
        """Whether there is any penalty or bound."""
        return bool(self.l2) or not self.smooth

    @property
    def separable(self) -> bool:
        """Whether the ridge and the lack of an intercept act on each parameter by itself."""
        return not self.basis.mixes_terms or (self.fit_intercept and not self.l2)

    @cached_property
    def units(self) -> np.ndarray:
        """The factor from each parameter to the coefficient that is penalised; 0 for the intercept."""
        units = np.zeros(self.basis.size)
        np.divide(1.0 if self.spreads is None else self.spreads, self.basis.term_scale, out=units[1:])
        return units

    @cached_property
    def l1_weights(self) -> np.ndarray:
        return np.asarray(self.l1 * self.units)

    @cached_property
    def l2_weights(self) -> np.ndarray:
        """The diagonal of the ridge's Hessian, which is all of it if the penalty is `separable`."""
        return np.asarray(self.l2 * self.units * self.units) if self.l2 else np.zeros(self.basis.size)

    @cached_property
    def lower_bounds(self) -> np.ndarray:
        return np.concatenate([[-np.inf], np.full(self.basis.size - 1, 0.0 if self.positive else -np.inf)])

    @cached_property
    def mixing(self) -> np.ndarray:
        """The matrix that gives the penalised coefficients from the parameters."""
        to_raw = self.basis.matrix.toarray()[1:]
        return np.asarray(to_raw if self.spreads is None else to_raw * self.spreads[:, None])

    def ridge_gradient(self, theta: np.ndarray) -> np.ndarray | float:
        """The ridge's gradient at each row of `theta`, which is also its Hessian times that row."""
        if not self.l2:
            return 0.0
        if self.basis.mixes_terms:
            return np.asarray(self.l2 * (theta @ self.mixing.T) @ self.mixing)
        return np.asarray(self.l2_weights * theta)

    def ridge_matrix(self) -> np.ndarray:
        """The ridge's Hessian, for a penalty that is not `separable`."""
        return np.asarray(self.l2 * self.mixing.T @ self.mixing)

    def value(self, theta: np.ndarray) -> np.ndarray:
        """The penalty at each row of `theta`."""
        if not (self.l1 or self.l2):
            return np.zeros(theta.shape[:-1])
        raw = theta @ self.mixing.T if self.basis.mixes_terms else theta * self.units
        return np.asarray(self.l1 * abs(raw).sum(-1) + (self.l2 / 2 * raw * raw).sum(-1))

    def shortest_subgradient(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Add to a smooth `gradient` as much of the L1 penalty's and the bounds' pull as makes it shortest.

        The result is 0 exactly at the optimum. Where θ is 0, it is the violation of the KKT conditions."""
        if self.smooth:
            return gradient
        least = np.where(theta > 0, self.l1_weights, -self.l1_weights)
        least = np.where(theta <= self.lower_bounds, -np.inf, least)
        greatest = np.where(theta < 0, -self.l1_weights, self.l1_weights)
        return np.asarray(gradient + np.clip(-gradient, least, greatest))
