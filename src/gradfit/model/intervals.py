"""Prediction intervals, from the sufficient statistics of a least-squares model."""

from dataclasses import dataclass
from functools import lru_cache
from numbers import Real

import numpy as np

from gradfit.errors import InputError, warn
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.model.model import Model
from gradfit.model.privacy.sharing import WithheldRows
from gradfit.problem.basis import Basis
from gradfit.problem.loss import PerRow
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block

# A sample gives a row's leverage to within a fifth or so. Past this, that moves its interval by 1%.
_HIGH_LEVERAGE = 0.1
NOT_CONVERGED = "the fit did not converge, or tol=None left that unchecked"
_INEXACT_STAND_INS = "saving it withheld rows that the fit has since come to depend on. Fit it again"
_SAMPLED_MEAN = (
    "The widths of these intervals may be off by a few per cent: the fit estimated the terms' covariances "
    "from a sample. partial_fit and the command keep them exactly."
)
_WITHHELD = (
    "Some rows have no interval (NaN). They have a level or a term that was in only one training row, and a "
    "saved or pickled model withholds that row. Their predictions are not affected."
)


def not_least_squares(settings: Settings) -> str:
    """Why the theory of least squares does not cover a fit with these settings, if it does not."""
    if not settings.squared_loss:
        return f"they hold for the squared error, and this fit's loss is {settings.loss}"
    if settings.alpha:
        return "the penalty (alpha) pulls the coefficients toward 0"
    if settings.positive:
        return "the coefficients were kept from going below 0 (positive)"
    if settings.early_stopping:
        return "early stopping fits only some of the rows"
    if settings.half_life is not None:
        return "half_life lets old rows fade, which is no model of their noise"
    return ""


def checked_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"An interval's level lies between 0 and 1, such as 0.95, and is not {level!r}.")
    return float(level)


@lru_cache(maxsize=64)
def t_quantile(level: float, freedom: int) -> float:
    """How many standard errors an interval reaches to each side."""
    from scipy.special import betainccinv, betaincinv

    # t²/(freedom + t²) is a beta variable. SciPy 1.15's own quantile of t is right to only eleven digits.
    odds = betaincinv(0.5, freedom / 2, level) / betainccinv(freedom / 2, 0.5, level)
    return float(np.sqrt(freedom * odds))


@dataclass(frozen=True, eq=False)
class Intervals:
    """A new row a of weight w lies within t·σ·√(1/w + aᵀ(AᵀWA)⁺a) of its prediction.

    The mean of all rows like it lies within the same, without the 1/w."""

    basis: Basis
    inverse: Preconditioner  # of the mean AᵀWA
    weight: float  # of the rows fitted
    mean_weight: float  # which a new row has, unless it is given another
    reach: np.ndarray  # t·σ, for each target
    sampled: bool  # whether AᵀWA was estimated from a sample of the rows
    withheld: WithheldRows | None
    for_mean: bool = False

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model, level: float, for_mean: bool = False) -> "Intervals":
        level, statistics = checked_level(level), model.statistics
        if reason := not_least_squares(model.settings):
            raise _refusal(reason)
        # Stand-ins keep `partial_fit` from claiming the optimum, but are exact for every row unlike them.
        if not (model.converged or (statistics and statistics.withheld is not None and statistics.exact)):
            has_stand_ins = statistics and statistics.withheld is not None
            raise _refusal(_INEXACT_STAND_INS if has_stand_ins else NOT_CONVERGED)
        if not statistics or not statistics.hessian.form.complete:
            raise _refusal("it has too many terms, or too few rows, to keep their covariances")
        rows = statistics.quadratics[0]
        penalty = Penalty(statistics.basis, fit_intercept=model.settings.fit_intercept)
        inverse = statistics.hessian.preconditioner(penalty)
        if (freedom := rows.n_rows - inverse.rank) < 1:
            raise _refusal("it has as many terms as rows, which leaves none to measure the noise by")
        # Statistics in a basis of their own were taken at the fitted parameters.
        mean_loss = rows.at(model.theta)[0] if statistics.basis.same_as(model.basis) else rows.value
        reach = t_quantile(level, freedom) * np.sqrt(2 * np.maximum(mean_loss, 0) * (rows.weight / freedom))
        if not np.isfinite(reach).all():
            raise _refusal("its record of the noise overflows")
        sampled = statistics.hessian.coverage < 1
        withheld = (
            None
            if statistics.withheld is None
            else WithheldRows(statistics.withheld, statistics.cells, model.layout)
        )
        return cls(
            statistics.basis,
            inverse,
            rows.weight,
            rows.weight / rows.n_rows,
            reach,
            sampled,
            withheld,
            bool(for_mean),
        )

    def around(self, predictions: PerRow, block: Block) -> PerRow:
        """Return the bounds, as (targets, rows, 2), around the predictions for a block of new rows."""
        xp, weight = block.xp, self.mean_weight if block.weight is None else block.weight
        with np.errstate(all="ignore"):
            variances = self.inverse.leverages(block.with_basis(self.basis)) / self.weight
            spreads = xp.sqrt(variances if self.for_mean else variances + 1 / weight)
            half_widths = xp.asarray(self.reach[:, None], device=block.device) * spreads
        if self.withheld and (unknown := self.withheld.among(block)).any():
            half_widths[:, unknown] = variances[unknown] = np.nan
            warn(_WITHHELD)
        if self.sampled and self.for_mean:
            warn(_SAMPLED_MEAN)
        elif self.sampled and (variances * weight > _HIGH_LEVERAGE).any():
            warn(
                "Some rows lie so far from those fitted that their intervals may be off by over 1%: the "
                "fit estimated the terms' covariances from a sample. partial_fit keeps them exactly."
            )
        return xp.stack([predictions - half_widths, predictions + half_widths], -1)


def _refusal(reason: str) -> InputError:
    return InputError(f"This model has no prediction intervals: {reason}.")
