"""What one pass over the rows says about a model: its residuals, and the Gram matrix around them."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.descent.geometry import MATRIX_TERMS, conditioned
from gradfit.descent.inverse import Factor
from gradfit.descent.quadratic import Quadratic
from gradfit.kernels.loss import GRADIENT
from gradfit.kernels.threads import serial_blas
from gradfit.model.model import Memory, Model
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED
from gradfit.rows.block import Block, frozen
from gradfit.rows.source import Rows

_CANCELLATION = 1e5  # the factor by which rounding in the Gram matrix may be magnified


class Sums(NamedTuple):
    """Of the residuals r of some consecutive rows. The last axis of each array runs over the targets."""

    moments: np.ndarray  # Σw·r², Σw·|r|, and Σw·(y − origin) and its square
    lagged: np.ndarray  # Σ √w·r of each row times that of the row before
    ends: np.ndarray  # √w·r of the first and of the last row; empty if there is no row
    gram: np.ndarray  # of [A, y − origin, r]; empty if it is not wanted

    def merge(self, later: "Sums") -> "Sums":
        ends = np.concatenate([self.ends, later.ends])
        lagged = self.lagged + later.lagged
        if len(ends) == 4:
            lagged, ends = lagged + ends[1] * ends[2], ends[::3]
        return Sums(self.moments + later.moments, lagged, ends, self.gram + later.gram)


def residuals(block: Block, basis: Basis, theta: np.ndarray) -> np.ndarray:
    """prediction − y, as (targets, rows), whatever basis the block is in."""
    return block.with_basis(basis).residuals(theta)


@np.errstate(all="ignore")
def _sums(basis: Basis, theta: np.ndarray, origin: np.ndarray, with_gram: bool, block: Block) -> Sums:
    r, gram, xp = residuals(block, basis, theta), np.zeros(0), block.xp
    if with_gram:
        gram = block.but(y=frozen(xp.concatenate([block.y, r]))).gram(np.append(origin, 0 * origin))
    absolute = xp.einsum("ki,i->k", abs(r), block.w) if len(block.w) else abs(r).sum(1)
    if len(block.w):
        r = (r * xp.sqrt(block.w))[:, block.w > 0]
    squares, lagged = xp.einsum("ki,ki->k", r, r), xp.einsum("ki,ki->k", r[:, 1:], r[:, :-1])
    moments = np.array([*map(block.fetched, (squares, absolute)), *block.target_moments(origin)])
    return Sums(moments, block.fetched(lagged), block.fetched(r.T[[0, -1] if r.shape[1] else []]), gram)


@dataclass(frozen=True, eq=False)
class Survey:
    """`rows` are in a well-conditioned basis, and so is everything that has an entry for each term."""

    model: Model
    rows: Rows
    origin: np.ndarray
    sums: Sums
    curvature: Curvature | None  # the mean AᵀWA; None if there are too many terms

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model, raw_rows: Rows, with_gram: bool = True) -> "Survey":
        geometry = conditioned(raw_rows, replace(model.settings, alpha=0.0, positive=False))
        rows, size = geometry.rows, raw_rows.basis.size
        full = with_gram and size <= min(MATRIX_TERMS, max(2 * rows.size.weighted_rows, 64))
        sums = rows.total(partial(_sums, model.basis, model.theta, geometry.origin, full), Sums.merge)
        rows.require_finite(np.append(sums.moments, sums.gram.diagonal() if full else []))
        share, curvature = 1 / rows.size.weight, None
        if full:
            curvature = Curvature(geometry.penalty, sums.gram[:size, :size] * share, True, [(share, rows)])
        return cls(model, rows, geometry.origin, sums, curvature)

    @property
    def mean_square(self) -> np.ndarray:
        """Of the residuals, for each target."""
        return np.asarray(self.sums.moments[0] / self.rows.size.weight)

    @property
    def mean_absolute(self) -> np.ndarray:
        return np.asarray(self.sums.moments[1] / self.rows.size.weight)

    @cached_property
    def target_mean(self) -> np.ndarray:
        return np.asarray(self.origin + self.sums.moments[2] / self.rows.size.weight)

    @cached_property
    def target_variance(self) -> np.ndarray:
        mean, square = self.sums.moments[2:] / self.rows.size.weight
        return np.asarray(np.maximum(square - mean * mean, 0))

    @cached_property
    def _cross(self) -> np.ndarray:
        """The mean of A·(y − origin) for each target, and then of A·r."""
        size = self.rows.basis.size
        return np.asarray(self.sums.gram[size:, :size] / self.rows.size.weight)

    @property
    def gradient(self) -> np.ndarray:
        """Of the mean squared loss."""
        return self._cross[self.rows.n_targets :]

    def covariances(self, target: int) -> np.ndarray:
        """Of each term with a target."""
        assert self.curvature
        cross = self._cross[target]
        return np.asarray(cross - self.curvature.summary[0] * cross[0])

    @cached_property
    def factor(self) -> Factor:
        """The inverse of `curvature`, to nearly all the digits that the rows hold."""
        assert self.curvature
        with serial_blas() if 32 < self.rows.basis.size < 1000 else nullcontext():
            factor = self.curvature.factor()
            if not self._frail(whitening := factor.whitening).any():
                return factor
            weight = self.rows.size.weight
            gram = self.remeasured(np.eye(whitening.shape[1]) * weight, self.rows, whitening) / weight
            return Factor(np.linalg.solve(np.linalg.cholesky(gram), whitening.T).T, factor.null, factor.error)

    def _frail(self, directions: np.ndarray) -> np.ndarray:
        """Which directions of unit curvature are a small difference of large columns."""
        assert self.curvature
        return np.asarray(self.curvature.summary.diagonal() @ np.square(directions) > _CANCELLATION)

    def remeasured(self, gram: np.ndarray, rows: Rows, directions: np.ndarray) -> np.ndarray:
        """`gram`, which is (A·D)ᵀW(A·D) of `rows`, with the frail directions D measured again on the rows
        themselves. A Gram matrix holds only half of their digits."""
        if (frail := self._frail(directions)).any():
            products = rows.with_targets(slice(0)).evaluate(directions.T[frail].copy(), SQUARED)
            gram[frail] = products[:, GRADIENT:] @ directions
            gram[:, frail] = gram[frail].T
        return gram

    @property
    def rank(self) -> int:
        return int(self.factor.whitening.shape[1])

    @cached_property
    def avoidable(self) -> np.ndarray:
        """How much of `mean_square` the least-squares fit to these rows would remove."""
        return np.asarray(np.square(self.gradient @ self.factor.whitening).sum(1))

    @cached_property
    def theta(self) -> np.ndarray:
        """The model's parameters."""
        basis, own = self.rows.basis, self.model.basis
        same = np.array_equal(basis.centre, own.centre) and np.array_equal(basis.scale, own.scale)
        return self.model.theta if same else basis.from_raw(self.model.raw)

    def memory(self) -> Memory:
        """All that least squares needs to know of these rows."""
        assert self.curvature
        _, weight, count, *_ = self.rows.size
        sums = self.sums.moments[0] / 2, self.gradient * weight, self.curvature.summary * weight
        return Memory(self.rows.basis, (Quadratic(self.theta, *sums, True, weight, count),))
