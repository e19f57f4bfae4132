"""Standard errors of least squares, and the reasons not to give them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gradfit.analysis.inference.absorbed import columns_of_levels, parameters_outside
from gradfit.analysis.inference.assumption import Noise
from gradfit.analysis.inference.clusters import Clustered, Clusters
from gradfit.analysis.inference.information import Information
from gradfit.analysis.inference.sandwich import (
    LEVERAGE_POWER,
    RowScores,
    has_a_far_row,
    independent_meat,
    rows_of_leverage_one,
    whitened_gram,
)
from gradfit.analysis.inference.serial import Serial, serial_meat
from gradfit.analysis.survey.sums import MOST_TERMS, Survey
from gradfit.descent.accuracy import excess_scale
from gradfit.linalg.structure import MATRIX_TERMS
from gradfit.model.intervals import not_least_squares

_NO_FREEDOM = "there are as many terms as rows, which leaves none to measure the noise by"

_AT_THE_OPTIMUM = 2e-10  # an excess loss that a default fit may have
_OTHER_ROWS = 1e-3  # one that no converged fit has, whatever its method
_RESIDUAL_ROUNDING = 1e-28  # of the target's mean square: residuals of 1e-14 of its size
_NEGLIGIBLE_SHARE = 1e-9  # of a coefficient's variance
_TINY = float(np.finfo(float).tiny)


def objection(survey: Survey, information: Information | None, target: int, noise: Noise) -> str:
    """Why standard errors would not be valid, if they would not."""
    model, n_rows = survey.model, survey.rows.size.weighted_rows
    if reason := not_least_squares(model.settings):
        return reason
    if not information:
        too_many = f"they are worked out for at most {MOST_TERMS:,} terms, besides the levels of categories"
        return _NO_FREEDOM if model.basis.size >= n_rows else too_many
    error, variance = survey.mean_square[target], survey.target_variance[target]
    avoidable = information.avoidable[target]
    rounding = _RESIDUAL_ROUNDING * (variance + survey.target_mean[target] ** 2)
    if noise.variance:
        rounding += _AT_THE_OPTIMUM * noise.variance / survey.rows.size.weight
    if avoidable > _AT_THE_OPTIMUM * excess_scale(error, variance) + rounding:
        if not model.converged:
            return "the fit did not converge"
        if avoidable > _OTHER_ROWS * error:
            return "the model is not the least-squares fit to these rows, with these weights and offsets"
        if avoidable * n_rows > error:
            return "the fit stopped more than a standard error from the optimum; lower tol"
    if information.absorbed and noise.kind in LEVERAGE_POWER and not information.leverages():
        return (
            f"{noise.kind} needs each row's leverage, which is worked out for at most {MATRIX_TERMS:,} terms "
            "besides the largest category; use HC1"
        )
    return _NO_FREEDOM if n_rows <= information.rank and not noise.variance else ""


def unit_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix's rows at length 1, and their lengths, whose squares may overflow. Zeros stay zeros."""
    largest = abs(matrix).max(axis=1, initial=_TINY)
    scaled = matrix / largest[:, None]
    lengths = np.sqrt(np.vecdot(scaled, scaled))
    scaled /= np.maximum(lengths, _TINY)[:, None]
    return scaled, largest * lengths


@dataclass(eq=False)
class Covariance:
    """The covariance of one target's listed raw parameters: scale²·D·meat·Dᵀ, for the raw directions D."""

    scale: float
    errors: np.ndarray  # the root of its diagonal, with NaN for what means nothing
    freedom: int  # of t, and of the denominator of F
    meat: np.ndarray | None = None  # None for the identity, which classical errors have
    rests_on_a_lone_row: np.ndarray | None = None  # a mask of the parameters that have no error for that
    clustered: Clustered | None = None
    serial: Serial | None = None
    repaired: bool = False  # whether negative eigenvalues were raised to 0


class Covariances:
    """Works out the covariance of each target, from what they share."""

    def __init__(self, survey: Survey, information: Information, noise: Noise) -> None:
        self._survey, self._information, self._noise = survey, information, noise
        self.units, self.lengths = unit_rows(information.raw_directions())
        self._clusters = Clusters(survey, noise) if noise.clusters else None

    def of(self, target: int) -> Covariance:
        survey, information, noise = self._survey, self._information, self._noise
        n_rows = survey.rows.size.weighted_rows
        freedom = max(n_rows - information.rank, 1)  # a known variance needs none
        if noise.variance:
            scale = math.sqrt(noise.variance / survey.rows.size.weight)
        else:
            scale = math.sqrt(survey.mean_square[target] / freedom)
        covariance = Covariance(scale, scale * self.lengths, freedom)
        if noise.kind == "classical":
            return covariance

        scores = RowScores(information.whitening, target, (scale or 1.0) * survey.rows.size.weight)
        if self._clusters:
            covariance.clustered = self._clusters.meat(information, scores)
            covariance.freedom = min(covariance.clustered.counts.values()) - 1
            meat = covariance.clustered.meat
        elif noise.kind == "HAC":
            covariance.serial = serial_meat(survey, scores, noise.lags)
            meat = covariance.serial.meat * (n_rows / freedom)
        else:
            meat = independent_meat(survey, information, scores, noise.kind)
            meat *= n_rows / freedom if noise.kind == "HC1" else 1.0
        covariance.meat = meat
        shares = self._diagonal(meat)
        if covariance.clustered and len(noise.clusters) > 1:
            repairs = self._repairs(covariance.clustered)
            shares, covariance.repaired = shares + repairs, bool(repairs.any())
            shares[shares <= 0] = np.nan
        covariance.errors *= np.sqrt(np.maximum(shares, 0))
        if scale:
            self._withhold(covariance, target, noise.kind)
        return covariance

    def _diagonal(self, meat: np.ndarray) -> np.ndarray:
        """Return each listed parameter's variance under a meat, as a multiple of its classical one."""
        return np.asarray(np.vecdot(self.units @ meat, self.units))

    def _repairs(self, clustered: Clustered) -> np.ndarray:
        """Return what `_diagonal` gains if the numbers' covariance loses its negative eigenvalues.

        A two-way meat is a difference, so it may have some. This is Cameron, Gelbach and Miller's repair."""
        layout, listed = self._survey.model.layout, self._information.listed
        categories = columns_of_levels(layout)
        is_number = np.isin(listed, parameters_outside(layout, categories)) & (self.lengths > 0)
        is_number &= ~clustered.rests_on_one_cluster[listed]
        is_number[0] &= not categories  # with them, the intercept is the effect of their reference levels
        repairs = np.zeros(len(listed))
        shares = self.units[is_number] @ clustered.meat @ self.units[is_number].T
        if shares.size and np.linalg.eigvalsh(shares)[0] < -_NEGLIGIBLE_SHARE:
            sizes = self.lengths[is_number] / self.lengths[is_number].max()
            values, vectors = np.linalg.eigh(shares * sizes * sizes[:, None])
            repairs[is_number] = np.square(vectors / sizes[:, None]) @ np.maximum(-values, 0)
        return repairs

    def _withhold(self, covariance: Covariance, target: int, kind: str) -> None:
        """Take away the errors that rest on residuals which are 0, or add up to 0, whatever the noise."""
        survey, information = self._survey, self._information
        if covariance.clustered:
            covariance.errors[covariance.clustered.rests_on_one_cluster[information.listed]] = np.nan
        lone_rows = rows_of_leverage_one(survey, information, target)
        if lone_rows.size.weighted_rows:
            shares = self._diagonal(whitened_gram(information, lone_rows) / survey.rows.size.weight)
            rests = shares > _NEGLIGIBLE_SHARE
            # HC3 counts the change from leaving a row out, which for a far row does not vanish in any term.
            if kind == "HC3" and has_a_far_row(survey, information):
                rests[:] = True
            covariance.rests_on_a_lone_row = rests & ~np.isnan(covariance.errors)
            covariance.errors[covariance.rests_on_a_lone_row] = np.nan
