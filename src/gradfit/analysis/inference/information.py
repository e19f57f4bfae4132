"""The inverse of the Hessian of a survey's rows, as far as standard errors need it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.analysis.inference.absorbed import Absorbed
from gradfit.analysis.survey.sums import Survey
from gradfit.kernels.loss import GRADIENT
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import fits_as_matrix
from gradfit.problem.loss import SQUARED, PerRow
from gradfit.rows.block import Block
from gradfit.rows.host import as_sparse
from gradfit.rows.sums import weighted

Leverages = Callable[[Block], PerRow]  # gives each row's leverage, from 0 to 1. It can be pickled.

CANCELLATION = 1e5  # the factor by which rounding in sums of squares may be magnified
_FEW_DIRECTIONS = 32  # a sparse row is multiplied by this many sooner than its pairs are looked up


class Restricted(NamedTuple):
    """The Hessian of some of the parameters alone: its rank, and its inverse times some gradients."""

    rank: int
    steps: np.ndarray


class Information(ABC):
    """With W the `whitening`, W·Wᵀ is the inverse of the mean Hessian in the `listed` parameters' rows and
    columns. A row a of the design matrix has the uncorrelated coordinates a·W."""

    absorbed: Absorbed | None = None
    hessian: Hessian
    _inverse: Preconditioner
    listed: np.ndarray
    whitening: np.ndarray  # (parameters, directions)
    null: np.ndarray | None  # directions that move some listed parameter and no prediction, as columns
    rank: int
    avoidable: np.ndarray  # how much of each mean squared residual least squares on these rows would remove

    def __init__(self, survey: Survey) -> None:
        self._survey = survey

    @staticmethod
    def of(survey: Survey, absorbed: Absorbed | None) -> Information | None:
        """Return None if there are too many terms, even without those that are `absorbed`."""
        if survey.equations:
            return _WholeInverse(survey)
        if absorbed and absorbed.leaves_few_terms:
            return _AbsorbedInverse(survey, absorbed)
        return None

    @abstractmethod
    def leverages(self) -> Leverages | None:
        """Return what gives exact leverages, unless that would take too long."""

    @abstractmethod
    def restricted(self, movable: np.ndarray, gradients: np.ndarray) -> Restricted:
        """Invert the part of the Hessian that a mask picks. `gradients` are rows, and about 1 in size."""

    def rank_of(self, movable: np.ndarray) -> int:
        """Return the rank of the part of the Hessian that a mask picks."""
        free = self.hessian.system(self._survey.no_penalty).free
        if self.rank == np.count_nonzero(free):  # then any of the parameters are independent too
            return int(np.count_nonzero(free & movable))
        return self.restricted(movable, np.zeros((1, len(movable)))).rank

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Return the inverse times a gradient."""
        return self._inverse.solve(gradient)

    def raw_directions(self) -> np.ndarray:
        """Return how far each direction moves each listed raw parameter, as (listed, directions)."""
        raw = self._survey.rows.basis.to_raw(np.ascontiguousarray(self.whitening.T))
        return raw.T if self.absorbed is None else raw.T[self.listed]

    def weak_directions(self) -> np.ndarray:
        """Return a mask of the directions that are small differences of large columns."""
        return np.asarray(self.hessian.moments[1] @ np.square(self.whitening) > CANCELLATION)


class _WholeInverse(Information):
    """Every parameter is listed."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.hessian, self.whitening, self.avoidable = survey.hessian, survey.whitening, survey.avoidable
        self._inverse = survey.inverse
        self.null, self.rank = survey.inverse.null, survey.inverse.rank
        self.listed = np.arange(survey.rows.basis.size)

    def leverages(self) -> Leverages:
        rows = self._survey.rows
        whitening = self.whitening / rows.size.weight**0.5
        if not rows.sparse or self.rank <= _FEW_DIRECTIONS:
            return partial(leverages_along, whitening)
        weak = self.weak_directions()
        strong = whitening[:, ~weak]
        return partial(_sparse_leverages, strong @ strong.T, whitening[:, weak])

    def restricted(self, movable: np.ndarray, gradients: np.ndarray) -> Restricted:
        inverse = self.hessian.preconditioner(self._survey.no_penalty, movable, for_results=True)
        return Restricted(inverse.rank, inverse.solve(gradients))


class _AbsorbedInverse(Information):
    """Each direction moves the listed parameters, and the absorbed ones follow."""

    absorbed: Absorbed

    def __init__(self, survey: Survey, absorbed: Absorbed) -> None:
        from gradfit.linalg.redundancy import invert  # SciPy's sparse matrices take long to import

        super().__init__(survey)
        rows = survey.rows
        self.absorbed, self.listed, self.hessian = absorbed, absorbed.listed, absorbed.hessian(survey)
        self._invert = partial(invert, self.hessian, survey.no_penalty, absorbed.categories)
        units = np.sqrt(np.where(survey.mean_square > 0, survey.mean_square, 1.0)) * rows.size.weight
        gradients = rows.evaluate(survey.theta, SQUARED)[:, GRADIENT:] / units[:, None]
        inverse, self.rank, steps = self._invert(gradients)
        self._inverse = inverse
        self.whitening, self.null = inverse.dense_factor.whitening, inverse.dense_factor.null
        self.avoidable = np.einsum("ij,ij->i", gradients, steps) * survey.mean_square

    def leverages(self) -> Leverages | None:
        n_others = self._survey.rows.basis.size - len(self.hessian.form.structure.eliminated)
        if not fits_as_matrix(n_others):
            return None
        return partial(_exact_leverages, self._inverse, self._survey.rows.size.weight)

    def restricted(self, movable: np.ndarray, gradients: np.ndarray) -> Restricted:
        _, rank, steps = self._invert(gradients, movable)
        return Restricted(rank, steps)


def leverages_along(directions: np.ndarray, block: Block) -> PerRow:
    """Return the part of each row's leverage along some columns of the summed Hessian's whitening."""
    return weighted(block, block.squared_lengths(directions))


def _exact_leverages(inverse: Preconditioner, weight: float, block: Block) -> PerRow:
    return weighted(block, inverse.leverages(block) / weight)


def _sparse_leverages(strong_inverse: np.ndarray, weak: np.ndarray, block: Block) -> PerRow:
    """A row of few entries meets few cells of the inverse. Weak directions would lose their digits in it."""
    leverages = weighted(block, as_sparse(block).quadratic_forms(strong_inverse))
    return leverages + leverages_along(weak, block) if weak.size else leverages
