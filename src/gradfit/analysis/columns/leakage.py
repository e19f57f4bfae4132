"""Columns from which the target can simply be worked out: a copy of it, or its parts."""

import numpy as np

from gradfit.analysis.survey.sums import Survey
from gradfit.problem.moments import mean_and_variance

# Shares of the target's variance that least squares leaves unexplained.
_A_COPY = 1e-3  # by one column: real predictors are seldom this good
_NEARLY_EXACT = 1e-5  # by a few columns: a sum of parts that were rounded
_EXACT = 1e-12  # by any number of them

_FEW_COLUMNS = 4
_FEWEST_SPARE_ROWS = 5  # beyond the rank: with fewer, a close fit may be chance
_LEAST_VARIANCE = 1e-9  # of a term's mean square: a smaller variance has too few digits for a correlation
# A term is needed if the unexplained share would rise, without it, by this many times itself,
_NEEDED_FACTOR = 30
_LEAST_RISE = 1e-10  # and by more than rounding.


def give_aways(survey: Survey, target: int) -> list[str]:
    """Name the columns that give a target away, if any do."""
    names, variance = survey.model.layout.schema.names, survey.target_variance[target]
    if not (survey.equations and variance and len(names) > 1):
        return []
    unexplained = (survey.mean_square[target] - survey.avoidable[target]) / variance
    if unexplained > _A_COPY or survey.rows.size.weighted_rows < survey.inverse.rank + _FEWEST_SPARE_ROWS:
        return []
    columns = survey.columns_of(_copies(survey, target))
    if not columns and unexplained < _NEARLY_EXACT:
        columns = survey.columns_of(_needed_terms(survey, target, unexplained))
        if unexplained > _EXACT and len(columns) > min(_FEW_COLUMNS, len(names) - 1):
            return []
    return [names[column] for column in sorted(columns)]


def _copies(survey: Survey, target: int) -> np.ndarray:
    """Return the terms, products aside, that explain the target each by itself."""
    moments = survey.hessian.moments
    variances = mean_and_variance(moments)[1]
    explained = np.square(survey.covariances(target) / np.sqrt(survey.target_variance[target]))
    is_copy = (explained > (1 - _A_COPY) * variances) & (variances > _LEAST_VARIANCE * moments[1])
    return np.flatnonzero(is_copy[: 1 + survey.rows.basis.terms.n_inputs])


def _needed_terms(survey: Survey, target: int, unexplained: float) -> np.ndarray:
    """Return the terms that the fit cannot do without. Dropping term j raises its error by θⱼ² / (H⁺)ⱼⱼ."""
    optimum = survey.theta[target] - survey.inverse.solve(survey.gradient[target])
    inverse_diagonal = np.square(survey.whitening).sum(axis=1)
    least_rise = max(_NEEDED_FACTOR * unexplained, _LEAST_RISE)
    is_needed = np.square(optimum) / survey.target_variance[target] > least_rise * inverse_diagonal
    return np.flatnonzero(is_needed & (inverse_diagonal > 0))
