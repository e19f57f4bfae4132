"""Prediction intervals, from what a least-squares model remembers of its rows."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.source import make_block

_TILE_CELLS = 1 << 20


def not_least_squares(settings: Settings) -> str:
    """Why the theory of least squares does not cover a fit with these settings, if it does not."""
    if settings.loss != "squared_error":
        return f"they hold for the squared error, and this fit's loss is {settings.loss}"
    if settings.alpha:
        return "the penalty (alpha) pulls the coefficients toward 0"
    if settings.positive:
        return "the coefficients were kept from going below 0 (positive)"
    if settings.early_stopping:
        return "early stopping fits only some of the rows"
    return ""


def checked_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"An interval's level lies between 0 and 1, such as 0.95, and is not {level!r}.")
    return float(level)


def t_quantile(level: float, freedom: int) -> float:
    """How many standard errors an interval reaches to each side."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, (1 - level) / 2))


def squared_lengths(block: Block, whitening: np.ndarray) -> np.ndarray:
    """‖a·W‖² for each row a of A."""
    xp, device, height = block.xp, block.device, max(_TILE_CELLS // max(whitening.shape[1], 1), 1)
    lengths: np.ndarray = xp.empty(block.n_rows, dtype=xp.float64, device=device)
    matrix = xp.asarray(whitening, device=device)
    for start in range(0, block.n_rows, height):
        tile = block.times_matrix(matrix, xp.arange(start, min(start + height, block.n_rows), device=device))
        lengths[start : start + height] = xp.einsum("ij,ij->i", tile, tile)
    return lengths


@dataclass(frozen=True, eq=False)
class Intervals:
    """A new row a of weight w lies within t·σ·√(1/w + aᵀ(AᵀWA)⁺a) of its prediction."""

    basis: Basis
    whitening: np.ndarray
    reach: np.ndarray  # t·σ, for each target
    n_jobs: int | None

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model, level: float) -> "Intervals":
        level, memory = checked_level(level), model.memory
        if reason := not_least_squares(model.settings):
            raise _refusal(reason)
        if not model.converged:
            raise _refusal("the fit did not converge")
        if not memory or not (rows := memory.quadratics[0]).full:
            raise _refusal("it has too many terms to keep their covariances")
        penalty = Penalty(memory.basis, fit_intercept=model.settings.fit_intercept)
        factor = Curvature(penalty, rows.hessian / rows.weight, True).factor()
        if (freedom := rows.weighted_rows - factor.whitening.shape[1]) < 1:
            raise _refusal("it has as many terms as rows, which leaves none to measure the noise by")
        # Memory in a basis of its own was taken at the fitted parameters.
        value = rows.at(model.theta)[0] if memory.basis is model.basis else rows.value
        reach = t_quantile(level, freedom) * np.sqrt(2 * np.maximum(value, 0) / freedom)
        if not np.isfinite(reach).all():
            raise _refusal("its record of the noise overflows")
        return cls(memory.basis, factor.whitening / np.sqrt(rows.weight), reach, model.settings.n_jobs)

    def around(self, predictions: np.ndarray, features: Any, weights: np.ndarray | None = None) -> np.ndarray:
        """(targets, rows, 2), for the predictions (targets, rows) that `features` gave."""
        block = make_block(features, None, None, self.basis, self.n_jobs)
        return np.asarray(self.around_block(predictions, block, weights))

    def around_block(self, predictions: Any, block: Block, weights: Any) -> Any:
        """The same for a block in `basis`, on its device."""
        lengths, xp = squared_lengths(block, self.whitening), block.xp
        with np.errstate(all="ignore"):
            spread = xp.sqrt(lengths + (1.0 if weights is None else 1 / weights))
        half = xp.asarray(self.reach[:, None], device=block.device) * spread
        return xp.stack([predictions - half, predictions + half], -1)


def _refusal(reason: str) -> InputError:
    return InputError(f"This model has no prediction intervals: {reason}.")
