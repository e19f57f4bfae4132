"""What one pass over the rows says about a model: its residuals, and the normal equations around them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from gradfit.analysis.survey.piece import Piece, Sums
from gradfit.descent.conditioning import condition
from gradfit.kernels.threads import serial_blas_for
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import NormalEquations, NormalSums, block_sums
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.quadratic import Quadratic
from gradfit.linalg.structure import DENSE
from gradfit.model.model import Model
from gradfit.model.privacy.counts import count_rows
from gradfit.model.sufficient import SufficientStatistics
from gradfit.problem.basis import Basis
from gradfit.problem.loss import PerRow
from gradfit.problem.moments import mean_and_variance
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import residuals, target_moments, weighted

RESIDUAL = "residual"  # the column of `Survey.with_residuals`
MOST_TERMS = 4096  # for standard errors, which take the whole inverse of the Hessian: a few seconds
_TERMS_A_ROW = 2  # with more, even collinear terms are unlikely to leave a row to measure the noise by
_FEW_TERMS = 64  # whose Hessian costs so little that it is worth having even if there are fewer rows


class ResidualSums(NamedTuple):
    """Sums over the residuals r of some consecutive rows.

    The last axis of each array runs over the targets."""

    squares: np.ndarray  # Σw·r²
    sizes: np.ndarray  # Σw·|r|
    target_moments: np.ndarray  # Σw·(y − origin), and the same of its square
    lagged: np.ndarray  # Σ √w·r of each row times that of the row before
    ends: np.ndarray  # √w·r of the first and of the last row; empty if there is no row
    log_weights: float  # Σ log w, over the rows that have weight
    normal: NormalSums | None  # with y − origin and then r as the targets
    of_pieces: list[Any]

    def merge(self, later: ResidualSums, pieces: Sequence[Piece[Any]]) -> ResidualSums:
        """Add the sums of the rows that come next."""
        ends = np.concatenate([self.ends, later.ends])
        lagged = self.lagged + later.lagged
        if len(self.ends) and len(later.ends):
            lagged += self.ends[-1] * later.ends[0]
            ends = ends[[0, -1]]
        normal = self.normal and later.normal and self.normal.merge(later.normal)
        moments = self.target_moments + later.target_moments
        pairs = zip(pieces, self.of_pieces, later.of_pieces, strict=True)
        of_pieces = [piece.merge(first, second) for piece, first, second in pairs]
        squares, sizes = self.squares + later.squares, self.sizes + later.sizes
        log_weights = self.log_weights + later.log_weights
        return ResidualSums(squares, sizes, moments, lagged, ends, log_weights, normal, of_pieces)


def model_residuals(block: Block, basis: Basis, theta: np.ndarray) -> PerRow:
    """Return prediction − y, as (targets, rows), for parameters in `basis`. The block may be in any."""
    return residuals(block if block.basis is basis else block.with_basis(basis), theta)


def _residual_sums(
    origin: np.ndarray, with_hessian: bool, pieces: Sequence[Piece[Any]], block: Block
) -> ResidualSums:
    xp, errors = block.xp, block.columns[RESIDUAL]
    of_pieces = [piece.of(block, errors) for piece in pieces]
    n_targets, normal = len(origin), None
    if with_hessian:
        both = block.with_columns(y=xp.concatenate([block.y, errors]))
        normal = block_sums(DENSE, np.concatenate([origin, np.zeros(n_targets)]), 1, both)
        moments = np.array([normal.cross[:n_targets, 0], normal.target_squares[:n_targets]])
    else:
        moments = target_moments(block, origin)
    sizes = weighted(block, abs(errors)).sum(1)
    log_weights = 0.0
    if (weight := block.weight) is not None:
        if not weight.all():
            errors, weight = errors[:, weight > 0], weight[weight > 0]
        errors, log_weights = errors * xp.sqrt(weight), float(xp.log(weight).sum())
    squares = (
        normal.target_squares[n_targets:] if normal else block.to_host(xp.einsum("ki,ki->k", errors, errors))
    )
    lagged = xp.einsum("ki,ki->k", errors[:, 1:], errors[:, :-1])
    ends = xp.concatenate([errors.T[:1], errors.T[-1:]])
    sizes, lagged, ends = block.to_host(sizes), block.to_host(lagged), block.to_host(ends)
    return ResidualSums(squares, sizes, moments, lagged, ends, log_weights, normal, of_pieces)


class Survey:
    """A model, some rows, and the sums from which its statistics on those rows follow.

    `rows` are in a well-conditioned basis, and so is everything that has an entry for each term."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        with_residuals: Rows,
        origin: np.ndarray,
        sums: ResidualSums,
        pieces: Sequence[Piece[Any]],
    ) -> None:
        self.model, self.rows, self.origin, self.sums, self.pieces = model, rows, origin, sums, pieces
        # The same rows, with prediction − y as a column. In memory it is worked out only once.
        self.with_residuals = with_residuals
        # None if there are too many terms.
        self.equations: NormalEquations | None = sums.normal and sums.normal.averaged(rows)

        # These have an entry for each target.
        weight = rows.size.weight
        self.mean_square, self.mean_absolute = sums.squares / weight, sums.sizes / weight  # of the residuals
        offset, self.target_variance = mean_and_variance(sums.target_moments, weight)
        self.target_mean = origin + offset

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, model: Model, raw_rows: Rows, with_hessian: bool = True, pieces: Sequence[Piece[Any]] = ()
    ) -> Survey:
        """Go through the rows once. Without the Hessian, that gives only the scores and the pieces' sums."""
        assert not model.layout.link, "see `gradfit.analysis.likelihood`"
        no_penalty = Penalty(raw_rows.basis, fit_intercept=model.settings.fit_intercept)
        basis, origin = condition(raw_rows, no_penalty)
        rows = raw_rows.with_basis(basis)
        most_terms = min(MOST_TERMS, max(_TERMS_A_ROW * rows.size.weighted_rows, _FEW_TERMS))
        with_hessian = with_hessian and basis.size <= most_terms
        with_residuals = rows.with_column(
            RESIDUAL, partial(model_residuals, basis=model.basis, theta=model.theta)
        )
        summing = partial(_residual_sums, origin, with_hessian, pieces)
        sums = with_residuals.total(
            summing, partial(ResidualSums.merge, pieces=pieces), basis.size**2 if with_hessian else 0
        )
        rows.require_finite(sums.squares + sums.target_moments)
        return cls(model, rows, with_residuals, origin, sums, pieces)

    def sums_of(self, kind: type[Piece[Sums]]) -> Sums | None:
        """Return what the piece of some type summed, or None if the pass had no such piece."""
        for piece, sums in zip(self.pieces, self.sums.of_pieces, strict=True):
            if isinstance(piece, kind):
                return cast(Sums, sums)
        return None

    @cached_property
    def term_columns(self) -> list[frozenset[int]]:
        """The input columns behind each parameter: none for the intercept, and several for a product."""
        layout = self.model.layout
        terms = layout.raw.terms
        columns = [frozenset({column}) for column in layout.schema.feature_columns]
        for parent, factor in zip(terms.parents.tolist(), terms.factors.tolist(), strict=True):
            columns.append(columns[parent] | columns[factor])
        return [frozenset(), *columns]

    def columns_of(self, parameters: Iterable[int]) -> set[int]:
        """Return the input columns behind any of some parameters."""
        return {column for parameter in parameters for column in self.term_columns[parameter]}

    @property
    def no_penalty(self) -> Penalty:
        """What plain least squares takes as its penalty: it says only whether there is an intercept."""
        return Penalty(self.rows.basis, fit_intercept=self.model.settings.fit_intercept)

    # The rest needs the normal equations.

    @property
    def hessian(self) -> Hessian:
        assert self.equations
        return self.equations.hessian

    @property
    def gradient(self) -> np.ndarray:
        """The gradient of the mean squared loss, for each target."""
        assert self.equations
        return self.equations.cross[self.rows.n_targets :]

    def covariances(self, target: int) -> np.ndarray:
        """The covariance of each term with a target."""
        assert self.equations
        cross = self.equations.cross[target]
        return np.asarray(cross - self.hessian.moments[0] * cross[0])

    @cached_property
    def inverse(self) -> Preconditioner:
        """The inverse of the Hessian, to nearly all the digits that the rows hold."""
        with serial_blas_for(self.rows.basis.size):
            return self.hessian.preconditioner(self.no_penalty, for_results=True)

    @property
    def whitening(self) -> np.ndarray:
        """The matrix W for which the inverse of the Hessian is W·Wᵀ."""
        whitening = self.inverse.whitening
        assert whitening is not None
        return whitening

    @cached_property
    def avoidable(self) -> np.ndarray:
        """How much of `mean_square` the least-squares fit to these rows would remove."""
        slopes = self.gradient @ self.whitening
        return np.asarray(np.vecdot(slopes, slopes))

    @cached_property
    def theta(self) -> np.ndarray:
        """The model's parameters, in the basis of these rows."""
        basis = self.rows.basis
        return self.model.theta if basis.same_as(self.model.basis) else basis.from_raw(self.model.raw)

    def statistics(self) -> SufficientStatistics:
        """All that least squares needs to know of these rows."""
        size, hessian = self.rows.size, self.hessian.without_rows(self.inverse)
        quadratic = Quadratic(
            self.theta, self.mean_square / 2, self.gradient, hessian, size.weight, size.weighted_rows
        )
        fitted, layout = self.model.statistics, self.model.layout
        counts = fitted.counts if fitted else count_rows(self.rows.with_basis(layout.raw), layout)
        return SufficientStatistics(self.rows.basis, (quadratic,), exact=True, counts=counts)
