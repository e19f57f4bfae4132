"""What a preconditioner is, and what a form of the Hessian must provide."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gradfit.linalg.structure import Structure
from gradfit.linalg.system import System
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block


class NewtonStep(NamedTuple):
    """For each gradient g: M⁺·g, which is to be subtracted, and a bound on gᵀM⁺g/2."""

    step: np.ndarray
    gap: np.ndarray  # infinite where there is no evidence


class Negligible(NamedTuple):
    """Values of Σ gⱼ²/Mⱼⱼ at which a gradient g is only rounding.

    Rounding the parameters and the predictions leaves a gradient too, but one that a step can be solved for.
    A solve must go on below it: along a weak direction, a gradient that small can hide a fall. So `in_all`
    is evidence only for the diagonal form, which solves for no step."""

    of_sums: float = 0.0  # from adding up the rows
    in_all: float = 0.0  # with that of the parameters and the predictions


NO_ROUNDING = Negligible()
LEFTOVER_ALLOWANCE = 4  # times `of_sums`: iterations stop there, and rounding adds to it


class WeakBasis(NamedTuple):
    """The directions whose curvature the stored sums could not resolve, as columns."""

    directions: np.ndarray
    pivots: np.ndarray  # one parameter for each, such that `directions[pivots]` is invertible
    n_resolved: int  # how many of them, from the first, the rows showed not to be null


class Preconditioner(ABC):
    """The inverse of M, which is a Hessian plus a ridge, or something near it. Vectors are rows."""

    # Whether `solve` inverts M, but for `error`. Only `Hessian.exact` says that M is the whole table's.
    inverts = True
    uses_negligible = False  # if not, a caller need not work `negligible` out
    error = 0.0  # about ‖I − M⁺M‖: what a Newton step leaves of the distance to the optimum
    collinear = False  # whether some combination of terms is known to be null
    shortest_steps = True  # whether, of equally good steps, it takes the shortest in standard units
    null: np.ndarray | None = None  # those combinations, as columns, where they are few enough to list
    weak: WeakBasis | None = None

    @abstractmethod
    def solve(self, gradient: np.ndarray, negligible: float = 0.0) -> np.ndarray:
        """Return M⁺·gradient, or an approximation to it. Iterations stop at a `negligible` Σ rⱼ²/Mⱼⱼ."""

    def newton_step(self, gradient: np.ndarray, negligible: Negligible = NO_ROUNDING) -> NewtonStep:
        """Solve, and bound how far a quadratic with this curvature lies above its minimum."""
        step = self.solve(gradient, negligible.of_sums)
        return NewtonStep(step, abs(np.vecdot(step, gradient)) / 2)

    @property
    def known_null(self) -> np.ndarray | None:
        """The null directions that can be listed, even if there may be others."""
        return self.null

    @property
    def whitening(self) -> np.ndarray | None:
        """Z with M⁺ = Z·Zᵀ, if it fits in memory: uncorrelated directions of unit curvature, as columns."""
        return None

    @property
    def rank(self) -> int:
        assert self.whitening is not None
        return int(self.whitening.shape[1])

    def leverages(self, block: Block) -> PerRow:
        """Return aᵀM⁺a for each row a of a block's design matrix."""
        assert self.whitening is not None
        return block.squared_lengths(self.whitening)


class Form(ABC):
    """The numbers of a Hessian AᵀWA. Forms of one structure add up."""

    complete = True  # whether they determine every entry
    keeps_digits = False  # whether `times` is as precise as a pass through the rows

    @property
    @abstractmethod
    def structure(self) -> Structure:
        """How to measure more rows, so that they can be added to this form."""

    @property
    @abstractmethod
    def moments(self) -> np.ndarray:
        """The first row and the diagonal: Σw·a and Σw·a², for each column a of A."""

    @property
    def total_weight(self) -> float:
        return float(self.moments[0, 0])

    @abstractmethod
    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply a vector, or each row of an array, by the Hessian."""

    def without_unlisted_null(self, vectors: np.ndarray) -> np.ndarray:
        """Return vectors with the same products, less any part along null directions that no factor lists.

        The rounding of that part's product could pass for curvature."""
        return vectors

    @abstractmethod
    def submatrix(self, parameters: np.ndarray) -> np.ndarray:
        """Return the rows and columns of some parameters, as a new dense matrix."""

    @abstractmethod
    def scaled(self, factor: float) -> Form:
        """Multiply every weight by a positive factor."""

    @abstractmethod
    def plus(self, other: Form) -> Form:
        """Add a form of the same structure."""

    @abstractmethod
    def factor(self, system: System) -> Preconditioner:
        """Make the preconditioner."""
