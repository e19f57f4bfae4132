"""Standard errors of least squares, and the reasons not to give them."""

from functools import partial

import numpy as np

from gradfit.analysis.survey import MOST_TERMS, Survey, model_residuals
from gradfit.descent.accuracy import excess_scale
from gradfit.errors import InputError
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.structure import DENSE
from gradfit.model.intervals import not_least_squares
from gradfit.problem.basis import Basis
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import weighted, where

ROBUST = ("HC0", "HC1", "HC2", "HC3")
_LEVERAGE_POWER = {"HC2": 1, "HC3": 2}  # a squared residual is divided by this power of 1 − leverage
_NO_FREEDOM = "there are as many terms as rows, which leaves none to measure the noise by"

_AT_THE_OPTIMUM = 2e-10  # an excess loss that a default fit may have
_OTHER_ROWS = 1e-3  # one that no converged fit has, whatever its method
_RESIDUAL_ROUNDING = 1e-28  # of the target's mean square: residuals of 1e-14 of its size
_LEVERAGE_ROUNDING = 1e-9  # a leverage this near to 1 is 1
_EXACTLY_FITTED = 1e-6  # of the noise: a residual that may belong to a row of leverage 1
_NEGLIGIBLE_SHARE = 1e-9  # of a coefficient's variance
_CANCELLATION = 1e5  # the factor by which rounding in the stored sums may be magnified


def covariance_kind(robust: object) -> str:
    """The name of the standard errors that a user's `robust` asks for."""
    if robust is None or isinstance(robust, bool | np.bool_):
        return "HC1" if robust else "classical"
    if str(robust).upper() not in ROBUST:
        raise InputError(f"robust must be True, False or one of {', '.join(ROBUST)}, not {robust!r}.")
    return str(robust).upper()


def objection(survey: Survey, target: int) -> str:
    """Why standard errors would not be valid, if they would not."""
    model, n_rows = survey.model, survey.rows.size.weighted_rows
    if reason := not_least_squares(model.settings):
        return reason
    if not survey.equations:
        too_many = f"they are worked out for at most {MOST_TERMS:,} terms"
        return _NO_FREEDOM if model.basis.size >= n_rows else too_many
    error, variance = survey.mean_square[target], survey.target_variance[target]
    avoidable = survey.avoidable[target]
    rounding = _RESIDUAL_ROUNDING * (variance + survey.target_mean[target] ** 2)
    if avoidable > _AT_THE_OPTIMUM * excess_scale(error, variance) + rounding:
        if not model.converged:
            return "the fit did not converge"
        if avoidable > _OTHER_ROWS * error:
            return "the model is not the least-squares fit to these rows, with these weights"
        if avoidable * n_rows > error:
            return "the fit stopped more than a standard error from the optimum; lower tol"
    return _NO_FREEDOM if n_rows <= survey.inverse.rank else ""


def standard_errors(survey: Survey, target: int, kind: str) -> np.ndarray:
    """The standard errors of the raw intercept and coefficients. One that means nothing is NaN."""
    n_rows, rank = survey.rows.size.weighted_rows, survey.inverse.rank
    sigma = float(np.sqrt(survey.mean_square[target] / (n_rows - rank)))
    classical = _raw_lengths(survey.rows.basis, survey.whitening)
    if kind == "classical" or not sigma:
        return np.asarray(sigma * classical)

    # The sandwich: Σ (w·r)²·a·aᵀ between two inverses, here in units of the classical variance.
    rows, weight = survey.rows.with_targets(slice(target, target + 1)), survey.rows.size.weight
    fitted = survey.model.basis, survey.model.theta[target : target + 1], survey.whitening / np.sqrt(weight)
    scores = partial(_squared_scores, *fitted, sigma * weight, _LEVERAGE_POWER.get(kind, 0))
    inflation = n_rows / (n_rows - rank) if kind == "HC1" else 1.0
    errors = sigma * np.sqrt(inflation) * _sandwich_lengths(survey, rows.reweighted(scores), 1.0)

    # A row of leverage 1 is fitted exactly whatever its noise, so no residual says how large that is.
    near_zero = np.sqrt(weight * survey.avoidable[target]) + _EXACTLY_FITTED * sigma * np.sqrt(weight)
    unseen = rows.select(partial(_of_leverage_one, *fitted, near_zero))
    if unseen.size.weighted_rows:
        unseen_share = (_sandwich_lengths(survey, unseen, weight) / classical) ** 2
        errors[unseen_share > _NEGLIGIBLE_SHARE] = np.nan
    return np.asarray(errors)


def _sandwich_lengths(survey: Survey, rows: Rows, divisor: float) -> np.ndarray:
    """The root of the diagonal of H⁺·B·H⁺, for the raw parameters. B is AᵀWA / `divisor` of `rows`."""
    whitening, meat = survey.whitening, measure_hessian(rows, DENSE, divisor)
    middle = meat.times(whitening.T) @ whitening
    # A direction that is a small difference of large columns is measured on the rows themselves.
    weak = survey.hessian.moments[1] @ np.square(whitening) > _CANCELLATION
    if weak.any():
        middle[weak] = meat.precise_times(whitening.T[weak]) @ whitening
        middle[:, weak] = middle[weak].T
    values, vectors = np.linalg.eigh(middle)
    return _raw_lengths(survey.rows.basis, whitening @ (vectors * np.sqrt(np.maximum(values, 0))))


def _raw_lengths(basis: Basis, directions: np.ndarray) -> np.ndarray:
    """The root of the diagonal of D·Dᵀ, once the directions D have been converted to the raw parameters."""
    raw = basis.to_raw(np.ascontiguousarray(directions.T))
    largest = np.maximum(abs(raw).max(0, initial=0.0), np.finfo(float).tiny)  # the squares may overflow
    return np.asarray(largest * np.linalg.norm(raw / largest, axis=0))


def _leverages(block: Block, whitening: np.ndarray) -> PerRow:
    return weighted(block, block.squared_lengths(whitening))


def _squared_scores(
    basis: Basis, theta: np.ndarray, whitening: np.ndarray, unit: float, power: int, block: Block
) -> PerRow:
    """Return (w·r / unit)² / (1 − leverage)^power, and 0 for a row of leverage 1."""
    scores = block.xp.square(weighted(block, model_residuals(block, basis, theta)[0] / unit))
    if power:
        room = 1 - _leverages(block, whitening)
        scores /= block.xp.where(room > _LEVERAGE_ROUNDING, room, np.inf) ** power
    return scores


def _of_leverage_one(
    basis: Basis, theta: np.ndarray, whitening: np.ndarray, near_zero: float, block: Block
) -> Block:
    """The rows of leverage 1.

    Leverages are costly, so only rows with w·r² below `near_zero`² are looked at."""
    errors = model_residuals(block, basis, theta)[0] / float(near_zero)
    exact = where(block, weighted(block, errors * errors) <= 1)
    return where(exact, _leverages(exact, whitening) >= 1 - _LEVERAGE_ROUNDING)
