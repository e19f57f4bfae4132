"""Tests that several coefficients are all 0, and how far the other columns inflate a column's variance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, null_space

from gradfit.analysis.columns.collinearity import RELATION_ROUNDING, Collinearity
from gradfit.analysis.inference.covariances import Covariance, Covariances, unit_rows
from gradfit.analysis.inference.information import Information
from gradfit.analysis.results import ColumnTest
from gradfit.analysis.survey.sums import Survey
from gradfit.linalg.cholesky import Cholesky
from gradfit.problem.moments import mean_and_variance

_MANY_TERMS = 256  # of a column, past which a QR factor of their contrasts would take too long
_SINGULAR = 1e-10  # of the largest variance among some contrasts: with less, one of them has none


class FTest(NamedTuple):
    """An F statistic, which is NaN if it has no meaning, and its degrees of freedom."""

    f: float
    numerator: int
    denominator: int

    @property
    def statistic(self) -> float | None:
        return self.f if math.isfinite(self.f) else None

    @property
    def p_value(self) -> float | None:
        from scipy.special import fdtrc

        return float(fdtrc(self.numerator, self.denominator, self.f)) if math.isfinite(self.f) else None


class Tests:
    """The tests of one target. Under classical errors Wald's F is the usual one, from sums of squares."""

    def __init__(
        self,
        survey: Survey,
        information: Information,
        covariances: Covariances,
        collinear: Collinearity,
        covariance: Covariance,
        target: int,
    ) -> None:
        self._survey, self._information, self._collinear = survey, information, collinear
        self._units, self._lengths = covariances.units, covariances.lengths
        self._covariance, self._target = covariance, target

    def overall(self, explained: float, about_mean: bool) -> FTest:
        """Test every term but the intercept. `explained` is the mean square that they explain.

        Under other than classical errors, it covers only the terms that have errors of that kind."""
        covariance, information = self._covariance, self._information
        if covariance.meat is None:
            count = information.rank - about_mean
            f = max(explained, 0.0) / covariance.scale / covariance.scale / count if count else math.nan
            return FTest(f, count, covariance.freedom)
        places = np.flatnonzero(~np.isnan(covariance.errors[1:])) + 1
        constant = None
        if about_mean and not self._survey.model.settings.fit_intercept:  # some columns stand in for one
            whitened_means = information.hessian.moments[0] @ information.whitening
            constant = self._lengths * (self._units @ whitened_means)
        return self._wald(places, constant)

    def of_columns(self, t: list[float | None], p_values: list[float | None]) -> dict[str, ColumnTest]:
        """Test each column, given the tests of the listed terms."""
        layout, information = self._survey.model.layout, self._information
        inflations, undetermined = self._single_inflations(), self._collinear.undetermined.tolist()

        def of_one_term(place: int) -> ColumnTest:
            value = t[place]
            if undetermined[place]:
                return ColumnTest(None, None, 0, None)
            return ColumnTest(value and value * value, p_values[place], 1, inflations[place])

        if layout.raw.size == 1 + len(layout.schema.names) and layout.schema.all_numbers:
            return {name: of_one_term(place) for place, name in enumerate(layout.schema.names, 1)}
        tests = {}
        for name, parameters in layout.coefficients_by_column.items():
            places = np.searchsorted(information.listed, parameters).clip(max=len(information.listed) - 1)
            is_listed = np.array_equal(information.listed[places], parameters)
            if len(parameters) == 1 and is_listed and not self._survey.rows.basis.mixes_terms:
                tests[name] = of_one_term(int(places[0]))
                continue
            is_small = is_listed and len(parameters) <= _MANY_TERMS
            if self._covariance.meat is None and not is_small:
                test = self._without(parameters)
            elif is_listed and not np.isnan(self._covariance.errors[places]).any():
                test = self._wald(places)
            else:
                test = FTest(math.nan, len(parameters), self._covariance.freedom)
            inflation = self._inflation(places) if is_small else None
            tests[name] = ColumnTest(test.statistic, test.p_value, test.numerator, inflation)
        return tests

    def _wald(self, places: np.ndarray, further_relation: np.ndarray | None = None) -> FTest:
        """Test all the combinations of some listed raw parameters that the rows settle."""
        covariance, listed = self._covariance, self._information.listed
        places = places[~self._collinear.unvarying[places]]
        directions = self._units[places] * self._lengths[places, None]
        values = self._survey.model.raw[self._target, listed[places]]
        relations = self._collinear.relations[:, places]
        if further_relation is not None:
            relations = np.vstack([relations, further_relation[places]])
        if relations.any():
            sizes = self._term_sizes()[listed[places]]
            contrasts = null_space(unit_rows(relations * sizes)[0], RELATION_ROUNDING).T * sizes
            directions, values = contrasts @ directions, contrasts @ values
        count = len(values)
        if not (0 < count <= directions.shape[1] and covariance.scale):
            return FTest(math.nan, count, covariance.freedom)

        axes, lengths = unit_rows(directions)
        t = values / lengths / covariance.scale
        if count <= _MANY_TERMS or covariance.meat is None:
            # Orthonormal contrasts keep the digits that the covariance of nearly collinear terms would lose.
            orthonormal, triangle = np.linalg.qr(axes.T)
            axes, t = orthonormal.T, blas.dtrsv(triangle, t, trans=1)
        if covariance.meat is None:
            return FTest(float(t @ t) / count, count, covariance.freedom)
        matrix = axes @ covariance.meat @ axes.T
        largest = float(matrix.diagonal().max())
        if largest > 0:
            factor = Cholesky(matrix, np.full(count, math.sqrt(largest)), _SINGULAR)
            if factor.rank == count:  # which it is not with more terms than clusters
                return FTest(float(t @ factor.solve(t)) / count, count, covariance.freedom)
        return FTest(math.nan, count, covariance.freedom)

    def _term_sizes(self) -> np.ndarray:
        """Return about how far a unit of each raw parameter moves the predictions."""
        scales = np.append(1.0, self._survey.rows.basis.term_scale)
        return np.asarray(np.sqrt(self._information.hessian.moments[1]) * scales)

    def _without(self, parameters: np.ndarray) -> FTest:
        """Test how far the squared error would rise, were some parameters 0 and the rest fitted again."""
        survey, information, freedom = self._survey, self._information, self._covariance.freedom
        movable, move = np.ones(survey.rows.basis.size, bool), np.zeros((1, survey.rows.basis.size))
        movable[parameters] = False
        move[0, parameters] = survey.theta[self._target, parameters] / self._covariance.scale
        if not np.isfinite(move).all():
            return FTest(math.nan, len(parameters), freedom)
        rank, steps = information.restricted(movable, information.hessian.times(move) * movable)
        move -= steps
        rise, count = float(np.vdot(move, information.hessian.times(move))), information.rank - rank
        return FTest(max(rise, 0.0) / count if count else math.nan, count, freedom)

    def _single_inflations(self) -> list[float]:
        """Return each listed term's variance over what it would be if the term were unlike all the others."""
        information = self._information
        moments, whitening = information.hessian.moments, information.whitening
        if information.absorbed:
            moments, whitening = moments[:, information.listed], whitening[information.listed]
        spreads = mean_and_variance(moments)[1] if self._survey.model.settings.fit_intercept else moments[1]
        inflations: list[float] = (spreads * np.vecdot(whitening, whitening)).tolist()
        return inflations

    def _inflation(self, places: np.ndarray) -> float | None:
        """Return Fox and Monette's generalised inflation, to the power of one over the number of terms."""
        basis, information = self._survey.rows.basis, self._information
        if not len(places) or self._collinear.undetermined[places].any():
            return None
        # These moves of the column's terms have uncorrelated estimates of variance 1.
        raw_moves = np.zeros((len(places), basis.size))
        triangle = np.linalg.qr(self._units[places].T, mode="r")
        raw_moves[:, information.listed[places]] = triangle * self._lengths[places]
        moves = basis.from_raw(raw_moves)
        if self._survey.model.settings.fit_intercept:
            moves[:, 0] -= moves @ information.hessian.moments[0]
        sign, logarithm = np.linalg.slogdet(information.hessian.times(moves) @ moves.T)
        return math.exp(logarithm / len(places)) if sign > 0 else None
