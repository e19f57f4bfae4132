"""The meat of a sandwich covariance, H⁺·meat·H⁺, for noise that is uneven but independent.

A row's *score* is w·r·a. Here it is in the directions of an `Information`, and in units where even noise
would make the meat the identity.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.analysis.inference.information import Information, Leverages, leverages_along
from gradfit.analysis.survey.sums import RESIDUAL, Survey
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.structure import DENSE
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import weighted, where

LEVERAGE_POWER = {"HC2": 1, "HC3": 2}  # a squared residual is divided by this power of 1 − leverage
LEVERAGE_ROUNDING = 1e-9  # a leverage this near to 1 is 1
# A level of two rows leaves the listed terms half of a row's leverage, and a level of one leaves them none.
_LISTED_LEVERAGE = 0.01


class RowScores(NamedTuple):
    """Gives the scores of one target, for a block that has a survey's residuals."""

    whitening: np.ndarray
    target: int
    unit: float  # the classical standard error along a direction, times the rows' weight

    def factors(self, block: Block, rows: slice = slice(None)) -> PerRow:
        """Return w·r, in these units."""
        residuals = block.columns[RESIDUAL][self.target, rows] / self.unit
        return residuals if block.weight is None else residuals * block.weight[rows]

    def tiles(
        self, block: Block, span: tuple[int, int] | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield runs of rows, on the host: the scores are a tile's rows, each times its factor."""
        for rows, tile in block.tiles_times(self.whitening, span):
            yield rows, block.to_host(tile), block.to_host(self.factors(block, rows))


def independent_meat(survey: Survey, information: Information, scores: RowScores, kind: str) -> np.ndarray:
    """Return White's meat, or with HC2 and HC3 MacKinnon and White's."""
    power = LEVERAGE_POWER.get(kind, 0)
    squares = partial(_squared_factors, scores, power, information.leverages() if power else None)
    return whitened_gram(information, survey.with_residuals.reweighted(squares))


def _squared_factors(scores: RowScores, power: int, leverages: Leverages | None, block: Block) -> PerRow:
    """Return the squared factors over (1 − leverage)^power, and 0 for a row of leverage 1."""
    squares = block.xp.square(scores.factors(block))
    if leverages:
        one_minus_leverage = 1 - leverages(block)
        squares /= block.xp.where(one_minus_leverage > LEVERAGE_ROUNDING, one_minus_leverage, np.inf) ** power
    return squares


def whitened_gram(information: Information, rows: Rows) -> np.ndarray:
    """Return the weighted sum of z·zᵀ over some rows, where z is a row's coordinates."""
    whitening = information.whitening
    if information.absorbed:
        return np.asarray(rows.total(partial(_gram_of_tiles, whitening), n_numbers=whitening.shape[1] ** 2))
    sums = measure_hessian(rows, DENSE, 1.0)
    gram = sums.times(whitening.T) @ whitening
    if (weak := information.weak_directions()).any():  # these are measured on the rows themselves
        gram[weak] = sums.precise_times(whitening.T[weak]) @ whitening
        gram[:, weak] = gram[weak].T
    return np.asarray(gram)


def _gram_of_tiles(whitening: np.ndarray, block: Block) -> np.ndarray:
    gram = np.zeros((whitening.shape[1], whitening.shape[1]))
    for rows, tile in block.tiles_times(whitening):
        gram += (tile.T if block.weight is None else tile.T * block.weight[rows]) @ tile
    return gram


def rows_of_leverage_one(survey: Survey, information: Information, target: int) -> Rows:
    """Select the rows that the listed terms fit exactly, so that no residual tells of their noise.

    Leverages are costly, so only the rows whose residual is about 0 are looked at. At the optimum, a row's
    share of the squared residuals is at most 1 − its leverage."""
    weight = survey.rows.size.weight
    at_optimum = np.sqrt(LEVERAGE_ROUNDING * weight * survey.mean_square[target])
    near_zero = float(at_optimum + np.sqrt(weight * abs(information.avoidable[target])))
    rows = survey.with_residuals.select(partial(_fitted_within, near_zero, target))
    if information.absorbed and rows.size.rows:
        listed = partial(leverages_along, information.whitening / np.sqrt(weight))
        rows = rows.select(partial(_of_leverage, listed, _LISTED_LEVERAGE))
    if rows.size.rows and (leverages := information.leverages()):
        rows = rows.select(partial(_of_leverage, leverages, 1 - LEVERAGE_ROUNDING))
    return rows


def has_a_far_row(survey: Survey, information: Information) -> bool:
    """Whether some leverage only rounds to 1, as that of a row with 999999 for a missing value does.

    Without a row of leverage 1 the rank is one less. Without a far row it is the same."""
    leverages, size = information.leverages(), survey.rows.size
    assert leverages
    others = survey.rows.reweighted(partial(_weights_below_leverage_one, leverages))
    hessian = measure_hessian(others, information.hessian.form.structure, size.weight)
    n_left_out = size.weighted_rows - others.size.weighted_rows
    return hessian.preconditioner(survey.no_penalty).rank > information.rank - n_left_out


def _weights_below_leverage_one(leverages: Leverages, block: Block) -> PerRow:
    return weighted(block, block.xp.asarray(leverages(block) < 1 - LEVERAGE_ROUNDING, dtype=block.xp.float64))


def _fitted_within(near_zero: float, target: int, block: Block) -> Block:
    sizes = abs(block.columns[RESIDUAL][target])
    return where(block, (sizes if block.weight is None else sizes * block.xp.sqrt(block.weight)) <= near_zero)


def _of_leverage(leverages: Leverages, least: float, block: Block) -> Block:
    return where(block, leverages(block) >= least) if block.n_rows else block
