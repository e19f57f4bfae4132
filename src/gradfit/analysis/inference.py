"""Standard errors of least squares, and the reasons not to give them."""

from functools import partial

import numpy as np

from gradfit.analysis.survey import Survey, residuals
from gradfit.descent.geometry import MATRIX_TERMS
from gradfit.descent.objective import BASELINE_SHARE
from gradfit.errors import InputError
from gradfit.model.intervals import not_least_squares, squared_lengths
from gradfit.problem.basis import Basis
from gradfit.rows.block import Block, frozen

ROBUST = ("HC0", "HC1", "HC2", "HC3")
_NO_FREEDOM = "there are as many terms as rows, which leaves none to measure the noise by"


def covariance_kind(robust: object) -> str:
    """The name of the standard errors that a user's `robust` asks for."""
    if robust is None or isinstance(robust, bool | np.bool_):
        return "HC1" if robust else "classical"
    if str(robust).upper() not in ROBUST:
        raise InputError(f"robust must be True, False or one of {', '.join(ROBUST)}, not {robust!r}.")
    return str(robust).upper()


def objection(survey: Survey, target: int) -> str:
    """Why standard errors would not be valid, if they would not."""
    model, count = survey.model, survey.rows.size.weighted_rows
    if reason := not_least_squares(model.settings):
        return reason
    if not survey.curvature:
        size = model.basis.size
        return _NO_FREEDOM if size >= count else f"they are worked out for at most {MATRIX_TERMS:,} terms"
    error, avoidable = survey.mean_square[target], survey.avoidable[target]
    rounding = 1e-28 * (survey.target_variance[target] + survey.target_mean[target] ** 2)
    if avoidable > 2e-10 * max(error, BASELINE_SHARE * survey.target_variance[target]) + rounding:
        if not model.converged:
            return "the fit did not converge"
        if avoidable > 1e-3 * error:
            return "the model is not the least-squares fit to these rows, with these weights"
        if avoidable * count > error:
            return "the fit stopped more than a standard error from the optimum; lower tol"
    return _NO_FREEDOM if count <= survey.rank else ""


def standard_errors(survey: Survey, target: int, kind: str) -> np.ndarray:
    """Of the raw intercept and coefficients."""
    rows, factor, model = survey.rows, survey.factor, survey.model
    count, weight = rows.size.weighted_rows, rows.size.weight
    sigma = np.sqrt(survey.mean_square[target] / (count - survey.rank))
    spread = factor.whitening
    if kind != "classical" and sigma:
        # The sandwich: Σ (w·r)²·a·aᵀ between two inverses, in units of the classical variance.
        leverage = factor.whitening / np.sqrt(weight), {"HC2": 1, "HC3": 2}.get(kind, 0)
        change = partial(_scored, model.basis, model.theta[target : target + 1], sigma * weight, *leverage)
        scored = rows.with_targets(slice(target, target + 1)).derive(change, True, _size=None)
        meat = spread.T @ scored.gram(np.zeros(0)) @ spread
        values, vectors = np.linalg.eigh(survey.remeasured(meat, scored, spread))
        inflation = count / (count - survey.rank) if kind == "HC1" else 1.0
        spread = spread @ (vectors * np.sqrt(np.maximum(values, 0) * inflation))
    raw = rows.basis.to_raw(np.ascontiguousarray(spread.T))
    largest = np.maximum(abs(raw).max(0, initial=0.0), 1e-300)  # the squares themselves may overflow
    raw = raw / largest
    return np.asarray(sigma * largest * np.sqrt(np.einsum("ij,ij->j", raw, raw)))


def _scored(
    basis: Basis, theta: np.ndarray, unit: float, whitening: np.ndarray, power: int, block: Block
) -> Block:
    """The block with the weights (w·r / unit)² / (1 − leverage)^power."""
    w = block.w if len(block.w) else 1.0
    scores = block.xp.square(residuals(block, basis, theta)[0] * (w / float(unit)))
    if power:  # a row that is fitted exactly by a term of its own says nothing about the noise
        room = 1 - w * squared_lengths(block, whitening)
        scores /= block.xp.where(room > 1e-9, room, np.inf) ** power
    return block.but(w=frozen(scores))
