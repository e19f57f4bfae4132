"""A term's *spread*: what `standardize` divides it by, before the penalty sees its coefficient.

It is the weighted standard deviation over the rows that are fitted. An indicator's falls to 0 as it grows
rare, which would free from the penalty just the coefficients that the fewest rows support. So a term that
takes only two values counts as at least as spread as if the rarer were in `RARE_SHARE` of the rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.kernels.columns import ROUNDINGS
from gradfit.problem.basis import Basis
from gradfit.problem.moments import RESOLVED_VARIANCE, mean_and_variance
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.source import Rows

RARE_SHARE = 0.02  # on the Ames house prices, 1% to 5% did a little better than none, or than 50%
LEAST_SPREAD = math.sqrt(RARE_SHARE * (1 - RARE_SHARE))  # of the distance between the two values
_TWO_VALUED = 1e-6  # by rounding, such a term may miss its greatest possible variance by this share
_HEAD_ROWS = 16  # in which nearly any column of measurements shows a third value


class TermSums(NamedTuple):
    """All that spreads depend on. It adds up over blocks."""

    moments: np.ndarray  # see `Block.term_moments`; in a basis that does not mix terms
    low: np.ndarray  # of each raw input; NaN where it is known to have more than two values
    high: np.ndarray

    @classmethod
    def of(cls, block: Block, moments: np.ndarray | None = None, with_ends: bool = True) -> TermSums:
        """Sum a block. Its own `moments`, if they are known, spare a pass. Only `spreads` needs the ends."""
        if moments is None or block.basis.mixes_terms:
            moments = block.with_basis(unmixed(block.basis)).term_moments()
        low, high = _ends(block) if with_ends else (np.zeros(0), np.zeros(0))
        return cls(moments, low, high)

    def merge(self, other: TermSums) -> TermSums:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return TermSums(self.moments + other.moments, low, high)

    def deviations(self, basis: Basis) -> np.ndarray:
        """Each raw term's standard deviation, which is 0 for one that is constant but for rounding.

        `basis` is that of the blocks."""
        basis, (means, variances) = unmixed(basis), self._means_and_variances()
        rounding = RESOLVED_VARIANCE * (variances + means * means)
        if basis.terms.linear:
            epsilon = np.finfo(float).eps if basis.precision is None else basis.precision
            rounding += (ROUNDINGS * epsilon * (means + basis.centre / basis.scale)) ** 2
        return np.asarray(np.sqrt(np.where(variances > rounding, variances, 0.0)) * basis.term_scale)

    def spreads(self, basis: Basis) -> np.ndarray:
        """Each raw term's spread. A constant's is its size, or 1 if that is 0."""
        deviations = self.deviations(basis)
        basis, (means, variances) = unmixed(basis), self._means_and_variances()
        low, high = (basis.terms.at((end - basis.centre) / basis.scale) for end in (self.low, self.high))
        # Only a term that is always at one of its ends has this variance (Bhatia and Davis, 2000).
        is_two_valued = abs((means - low) * (high - means) - variances) <= _TWO_VALUED * variances
        least = np.where(is_two_valued, LEAST_SPREAD * abs(high - low) * basis.term_scale, 0.0)
        sizes = abs(means * basis.term_scale + (basis.centre if basis.terms.linear else 0.0))
        return np.where(deviations > 0, np.maximum(deviations, least), np.where(sizes > 0, sizes, 1.0))

    def _means_and_variances(self) -> tuple[np.ndarray, np.ndarray]:
        return mean_and_variance(self.moments[:, 1:], self.moments[0, 0])


def unmixed(basis: Basis) -> Basis:
    """The basis itself or, if its centres mix a polynomial's terms, one that only scales them."""
    if not basis.mixes_terms:
        return basis
    exponents = np.frexp(abs(basis.centre) + basis.scale)[1]
    return basis.recentred(np.zeros(len(exponents)), np.ldexp(1.0, exponents))


def _ends(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each input, unless the first rows show that all have three."""
    n_inputs = block.basis.terms.n_inputs
    if not block.sparse and block.xp is np:
        rows = block.sample(1)
        head = block.take(np.arange(min(block.n_rows, _HEAD_ROWS)) if rows is None else rows[:_HEAD_ROWS]).x
        cells = np.column_stack(head) if isinstance(head, tuple) else head
        if len(cells) and ((cells > cells.min(axis=0)) & (cells < cells.max(axis=0))).any(axis=0).all():
            return np.full(n_inputs, np.nan), np.full(n_inputs, np.nan)
    ranges = block.ranges()
    return ranges.low[:n_inputs], ranges.high[:n_inputs]


def measure_terms(rows: Rows) -> TermSums:
    """Sum some rows that are in a well-conditioned basis, in one pass."""
    sums = rows.total(TermSums.of, TermSums.merge, 4 * rows.basis.size)
    rows.require_finite(sums.moments)
    return sums


def measure_spreads(raw_rows: Rows) -> np.ndarray:
    basis = unmixed(condition(raw_rows, Penalty(raw_rows.basis)).basis)
    spreads = measure_terms(raw_rows.with_basis(basis)).spreads(basis)
    if raw_rows.size.weighted_rows == 1:
        # One row's spreads are its own values, which a model that goes on learning would keep in its file.
        return np.asarray(2 ** np.round(np.log2(spreads)))
    return spreads
