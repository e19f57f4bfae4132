"""Least squares on a sample of rows, to try what further terms would explain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

FALSE_ALARM = 0.002  # the chance that one diagnostic speaks on faultless data, over all the columns it tries
FEWEST_SPARE_ROWS = 5  # beyond the terms: with fewer, the residuals say nothing
_NEW_DIRECTION = 1e-10  # of a column's squared length: with less left, it is among the terms already
_ONE_ROW = 0.9  # a term with this share of its squared length in one row only fits that row
_EXACT_FIT = 1e-9  # stands for 1 − leverage in a row that is fitted exactly, since it is divided by


class Inflation(NamedTuple):
    """How much dependent rows raise the variance of a sum, and the degrees of freedom that they leave."""

    factor: float
    freedom: float


class Dependence(Protocol):
    """A way in which the errors of different rows may be alike."""

    def inflation(self, scores: np.ndarray) -> Inflation:
        """`scores` is (rows, terms): each row's residual times its value of each term."""


class Gain(NamedTuple):
    """What some further terms explain."""

    share: float  # of what was unexplained, beyond what noise alone would give them
    after: Trial


@dataclass(frozen=True, eq=False)
class Trial:
    """Some residuals, and the terms that they are orthogonal to. Each row is times the root of its weight."""

    root_weights: np.ndarray
    absorbed: np.ndarray | None  # each row's level in a category whose means are subtracted from everything
    axes: np.ndarray  # (rows, rank), orthonormal, spanning the other terms
    whitening: np.ndarray  # the first axes are the design times this
    residuals: np.ndarray

    @classmethod
    def of(
        cls, design: np.ndarray, target: np.ndarray, weights: np.ndarray, absorbed: np.ndarray | None = None
    ) -> Trial:
        """Fit a target on a design matrix, and on the indicators of the levels in `absorbed`."""
        empty = cls(np.sqrt(weights), absorbed, np.zeros((len(target), 0)), np.zeros((0, 0)), target)
        axes, whitening = empty._new_axes(design)
        return replace(empty, axes=axes, whitening=whitening).refitted(target)

    def refitted(self, target: np.ndarray) -> Trial:
        """Return the fit of another target on the same terms."""
        return replace(self, residuals=self.unexplained(target[:, None])[:, 0])

    def unexplained(self, columns: np.ndarray) -> np.ndarray:
        """Return what the terms leave of some columns, weighted as the residuals are."""
        if self.absorbed is not None:
            shares = self._level_shares
            means = np.array([np.bincount(self.absorbed, shares * column) for column in columns.T])
            columns = columns - means.T[self.absorbed]
        left: np.ndarray = columns * self.root_weights[:, None]
        if self.axes.size:
            left -= self.axes @ (self.axes.T @ left)
        return left

    def _new_axes(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return orthonormal axes for what is new in some columns, and the matrix that makes them."""
        lengths = np.sqrt(np.square(self.root_weights) @ np.square(columns))
        lengths[lengths == 0] = 1.0
        new = self.unexplained(columns)
        values, vectors = np.linalg.eigh(new.T @ new / np.outer(lengths, lengths))
        is_new = values > _NEW_DIRECTION
        whitening = vectors[:, is_new] / np.sqrt(values[is_new]) / lengths[:, None]
        return new @ whitening, whitening

    @cached_property
    def _level_shares(self) -> np.ndarray:
        """Each row's share of the weight of its absorbed level."""
        if self.absorbed is None:
            return np.zeros(len(self.root_weights))
        weights = np.square(self.root_weights)
        return np.asarray(weights / np.bincount(self.absorbed, weights)[self.absorbed])

    @cached_property
    def one_minus_leverage(self) -> np.ndarray:
        """The share of each row's noise, as a variance, that its residual keeps."""
        leverages = np.einsum("ij,ij->i", self.axes, self.axes) + self._level_shares
        return np.asarray(np.maximum(1 - leverages, _EXACT_FIT))

    @cached_property
    def freedom(self) -> int:
        n_levels = 0 if self.absorbed is None else int(np.count_nonzero(np.bincount(self.absorbed)))
        return len(self.residuals) - int(self.axes.shape[1]) - n_levels

    @cached_property
    def squares(self) -> float:
        return float(self.residuals @ self.residuals)

    def influence(self, terms: Sequence[int]) -> np.ndarray:
        """Return how much each row's target moves the coefficients of some of the design's columns."""
        return np.asarray(self.axes[:, : self.whitening.shape[1]] @ self.whitening[terms].T)

    def gain(
        self, columns: np.ndarray, dependences: Sequence[Dependence], least_share: float, chance: float
    ) -> Gain | None:
        """Try some further terms. Return None unless they explain `least_share`, with a p below `chance`.

        The F test must pass on each estimate of the variance: the classical one, MacKinnon and White's HC3,
        and that under each of the `dependences`. So another fault is not taken for this one."""
        from scipy.special import fdtrc

        axes, _ = self._new_axes(columns)
        n_terms, freedom = axes.shape[1], self.freedom - axes.shape[1]
        if not n_terms or freedom < FEWEST_SPARE_ROWS or not self.squares:
            return None
        slopes = self.residuals @ axes
        after = replace(self, axes=np.hstack([self.axes, axes]), residuals=self.residuals - axes @ slopes)
        explained, noise = float(slopes @ slopes), after.squares / freedom
        share = (explained - n_terms * noise) / self.squares

        def is_chance(variance: float, freedom: float) -> bool:
            return bool(variance and fdtrc(n_terms, freedom, explained / n_terms / variance) > chance)

        if share < least_share or is_chance(noise, freedom):
            return None
        if np.square(axes @ slopes).max() > _ONE_ROW * explained:
            return None
        scores = axes * (after.residuals / after.one_minus_leverage)[:, None]
        variance = max(noise, float(np.square(scores).sum()) / n_terms)
        inflations = [Inflation(1.0, freedom), *(each.inflation(scores) for each in dependences)]
        if any(is_chance(variance * each.factor, min(each.freedom, freedom)) for each in inflations):
            return None
        return Gain(share, after)


def indicators(codes: np.ndarray) -> np.ndarray:
    """Return a column of 0 and 1 for each of a few codes, which count from 0."""
    return np.asarray(np.eye(int(codes.max()) + 1)[codes])
