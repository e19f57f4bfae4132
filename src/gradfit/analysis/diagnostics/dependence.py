"""Errors that are alike: within a group of rows, or from one row of a series to the next."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradfit.analysis.diagnostics.trial import Inflation

FEWEST_GROUPS = 10  # with fewer, clustered errors are too uncertain to recommend
_INFLATED = 1.5  # times a coefficient's variance, at which a 95% interval covers only 89%
_ALIKE_IN_GROUPS = 0.2  # a correlation that inflates it so in groups of 3 or 4, which a sample may break up
_ALIKE_NEIGHBOURS = 0.25  # a correlation that widens the true intervals by about a third
_BEYOND_CHANCE = 3  # standard errors of that correlation, each of which is 1/√pairs
_DRIFT_BEYOND_CHANCE = 4  # the same, where many columns are tried
_CLIPPED_SHARE = 0.02  # of the residuals, so that two outliers side by side are no correlation
_FEWEST_STRETCHES = 4  # a series counts as this many independent rows, however smooth its residuals
_WALK_BIAS = 14  # about n·(1 − r), for what a fitted parabola leaves of a random walk of n steps
_NEARLY_A_WALK = 0.97  # Andrews and Monahan (1992) cap the correlation here, to keep the lags finite
_BARTLETT_LAGS = 1.1447  # the constant of Andrews's (1991) rule for Bartlett's weights


class Likeness(NamedTuple):
    """How alike some scores are within groups."""

    inflation: float  # of the variance of their sum
    correlation: float  # between two rows of a group
    p_value: float

    @property
    def matters(self) -> bool:
        return self.inflation > _INFLATED or self.correlation > _ALIKE_IN_GROUPS


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows of a sample, by their value in one column."""

    name: str
    codes: np.ndarray  # from 0, with none unused
    counts: np.ndarray

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> Groups:
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        return cls(name, codes, counts)

    @property
    def n_shared(self) -> int:
        """How many groups have several rows."""
        return int(np.count_nonzero(self.counts > 1))

    @property
    def is_contiguous(self) -> bool:
        """Whether each group's rows follow one another."""
        return bool(np.count_nonzero(np.diff(self.codes)) < len(self.counts))

    def comes_in_runs(self, series: Series) -> bool:
        """Whether most neighbours are of one group."""
        return bool(
            2 * np.count_nonzero(self.codes[series.earlier] == self.codes[series.later]) > len(series.later)
        )

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values)

    def likeness(self, scores: np.ndarray, one_minus_leverage: np.ndarray) -> Likeness:
        """Test whether a coefficient's scores have one sign within groups more often than by chance.

        A group's squared sum, over its sum of squares, is 1 on average if the signs are independent, whatever
        the sizes. The mean of that over the groups is referred to χ², with Satterthwaite's freedom."""
        from scipy.special import chdtrc

        variances = np.square(scores) / one_minus_leverage
        squared_sums, of_groups = np.square(self.sums(scores)), self.sums(variances)
        counts = self.counts
        is_telling = (counts > 1) & (of_groups > np.finfo(float).eps * of_groups.mean())
        if np.count_nonzero(is_telling) < FEWEST_GROUPS:
            return Likeness(1.0, 0.0, 1.0)
        ratios = squared_sums[is_telling] / of_groups[is_telling]
        spreads = 2 * (1 - self.sums(np.square(variances))[is_telling] / np.square(of_groups[is_telling]))
        freedom = 2 * len(ratios) ** 2 / max(spreads.sum(), 1.0)
        excess = squared_sums.sum() - of_groups.sum()
        return Likeness(
            inflation=1 + excess / of_groups.sum(),
            correlation=excess / ((counts - 1) @ of_groups),
            p_value=float(chdtrc(freedom, freedom * ratios.mean())),
        )

    def inflation(self, scores: np.ndarray) -> Inflation:
        clustered = sum(float(np.square(self.sums(column)).sum()) for column in scores.T)
        independent = float(np.square(scores).sum())
        if clustered <= _INFLATED * independent:
            return Inflation(1.0, math.inf)
        return Inflation(clustered / independent, len(self.counts) - 1)

    def drifts(self, residuals: np.ndarray, along: np.ndarray) -> bool:
        """Whether errors that add up to 0 in each group are alike in its rows that are near in a column.

        That is how a panel's errors drift in time, and it does not depend on the order of the rows."""
        order = np.lexsort((along, self.codes))
        is_pair = np.diff(self.codes[order]) == 0
        earlier, later = order[:-1][is_pair], order[1:][is_pair]
        sizes = np.sqrt(self.sums(np.square(residuals)) / self.counts)[self.codes]
        standardised = residuals / np.where(sizes > 0, sizes, 1.0)
        by_chance = -1 / (self.counts[self.codes[earlier]] - 1)
        excess = standardised[earlier] @ standardised[later] - by_chance.sum()
        return bool(
            excess > max(_ALIKE_NEIGHBOURS * len(earlier), _DRIFT_BEYOND_CHANCE * math.sqrt(len(earlier)))
        )


@dataclass(frozen=True, eq=False)
class Series:
    """The rows of a sample as pairs of neighbours: in time if there is a `date`, or else in the table."""

    earlier: np.ndarray
    later: np.ndarray
    date: str | None = None

    def correlation(self, values: np.ndarray) -> float:
        """Return the correlation between neighbours, of values that are centred already."""
        earlier, later = values[self.earlier], values[self.later]
        size = math.sqrt(np.vdot(earlier, earlier)) * math.sqrt(np.vdot(later, later))
        return float(np.vdot(earlier, later)) / size if size else 0.0

    def autocorrelation(self, residuals: np.ndarray) -> float | None:
        """Return the correlation of neighbouring residuals, if it matters and is beyond chance."""
        limit = np.quantile(abs(residuals), 1 - _CLIPPED_SHARE, method="lower")
        clipped = residuals.clip(-limit, limit)
        sturdy = self.correlation(clipped - clipped.mean())
        correlation = self.correlation(residuals)
        if correlation > _ALIKE_NEIGHBOURS and sturdy * math.sqrt(len(self.earlier)) > _BEYOND_CHANCE:
            return correlation
        return None

    def inflation(self, scores: np.ndarray) -> Inflation:
        """Take the scores as an autoregression of order 1, allowing for the bias of its estimate."""
        n_rows, correlation = len(scores), self.correlation(scores)
        correlation += (1 + _WALK_BIAS * max(correlation, 0.0)) / n_rows
        most = max(n_rows / _FEWEST_STRETCHES, 1.0)
        factor = min(max((1 + correlation) / (1 - correlation), 1.0), most) if correlation < 1 else most
        return Inflation(factor, n_rows / factor)


def hac_lags(correlation: float, n_rows: int) -> int:
    """Return the lags for Newey and West's errors that suit a series with this autocorrelation."""
    correlation = min(correlation, _NEARLY_A_WALK)
    persistence = (2 * correlation / (1 - correlation**2)) ** 2
    lags = _BARTLETT_LAGS * (persistence * n_rows) ** (1 / 3)
    return max(min(round(lags), n_rows // _FEWEST_STRETCHES), 1)
