"""`gradfit.summarize`: from a model and its rows to a `Summary`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradfit.analysis.collinearity import Collinearity, collinearity
from gradfit.analysis.inference import covariance_kind, objection, standard_errors
from gradfit.analysis.leakage import give_aways
from gradfit.analysis.piece import Piece
from gradfit.analysis.scores import ErrorSums, Misses
from gradfit.analysis.summary import Summaries, Summary, Term
from gradfit.analysis.survey import Survey
from gradfit.errors import InputError
from gradfit.inputs.lookup import as_table
from gradfit.model.fit import require_weight
from gradfit.model.intervals import checked_level, not_least_squares, t_quantile
from gradfit.model.model import Errors, Model
from gradfit.rows.source import Rows

_ONLY_ROUNDING = 1e-26  # of the target's variance: residuals of 1e-13 of its spread are not noise
_CONSTANT_ROUNDING = 1e-12  # of a constant column's squared length: terms that leave less of it span it


def summarize(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    robust: bool | str = False,
    level: float = 0.95,
) -> Any:
    """The coefficients of a fitted `GDRegressor` with their standard errors, and how well it fits.

    Pass the rows and weights that it was fitted to. On other rows the scores hold, and the standard errors
    are left out. `robust` allows for noise of uneven size: True is "HC1", and "HC0" to "HC3" can be named.
    `level` is that of the confidence intervals.

    The result is a `Summary`, or for several targets a dict of them by name. Either prints as a table, shows
    as HTML in a notebook, and has `to_dict()`.
    """
    kind, level = covariance_kind(robust), checked_level(level)
    if not isinstance(model, Model) and not hasattr(type(model), "model_"):
        raise InputError(f"summarize needs a fitted GDRegressor, not a {type(model).__name__}.")
    fitted = model if isinstance(model, Model) else model.model_
    rows = as_table(X, y, sample_weight, fitted.settings, fitted.layout, offset=offset).rows
    require_weight(rows)
    each = summaries(surveyed(fitted, rows), kind, level)
    return each[0] if len(each) == 1 else Summaries(zip(_distinct(fitted.layout.targets), each, strict=True))


def surveyed(model: Model, rows: Rows) -> Survey:
    """Go through some raw rows once, for all that a summary tells."""
    pieces: list[Piece[Any]] = []
    if model.layout.transform or not model.settings.squared_loss:
        pieces.append(ErrorSums(model, rows))
    return Survey.of(model, rows, pieces=pieces)


@np.errstate(all="ignore")
def summaries(survey: Survey, covariance: str = "classical", level: float = 0.95) -> list[Summary]:
    """Return a summary for each target."""
    collinear = collinearity(survey)
    return [_summary(survey, j, covariance, level, collinear) for j in range(survey.rows.n_targets)]


def plain_terms(model: Model, target: int, *statistics: np.ndarray) -> dict[str, Term]:
    """Return the intercept, if one was fitted, and the raw terms.

    `statistics` has an array for each further field of `Term`, with NaN for None."""
    columns = [[value if math.isfinite(value) else None for value in each.tolist()] for each in statistics]
    names = _distinct(["intercept", *model.layout.term_names])
    terms = dict(zip(names, map(Term, model.raw[target].tolist(), *columns), strict=True))
    if not model.settings.fit_intercept:
        del terms["intercept"]
    return terms


def _distinct(names: Iterable[str]) -> list[str]:
    """Mark repeated names with a prime, since a column may be called "intercept", or "x^2"."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "'"
        seen[name] = None
    return list(seen)


def _summary(survey: Survey, target: int, covariance: str, level: float, collinear: Collinearity) -> Summary:
    model, schema = survey.model, survey.model.layout.schema
    weight, count = survey.rows.size.weight, survey.rows.size.weighted_rows
    error, variance = float(survey.mean_square[target]), survey.target_variance[target]
    centred = _spans_constant(survey)
    if not centred:
        variance += survey.target_mean[target] ** 2
    r2 = float(Errors(np.array(error), np.array(variance)).r2)
    is_noisy = error > _ONLY_ROUNDING * variance and error > 0

    freedom = None
    if survey.equations and count > survey.inverse.rank and not not_least_squares(model.settings):
        freedom = count - survey.inverse.rank
    reason = objection(survey, target)
    statistics: list[np.ndarray] = []
    withheld: list[str] = []
    if freedom and not reason:
        errors = standard_errors(survey, target, covariance)
        names = ["intercept", *model.layout.term_names]
        withheld = [names[j] for j in np.flatnonzero(np.isnan(errors) & ~collinear.undetermined)]
        errors[collinear.undetermined] = np.nan
        statistics = _tests_and_intervals(model.raw[target], errors, freedom, level, is_noisy)

    typed = () if schema.all_numbers else schema.columns
    return Summary(
        target=model.layout.targets[target],
        rows_used=int(count),
        converged=bool(model.converged),
        r2=r2,
        adjusted_r2=freedom and 1 - (1 - r2) * (count - 1 if centred else count) / freedom,
        rmse=math.sqrt(error),
        mae=float(survey.mean_absolute[target]),
        terms=plain_terms(model, target, *statistics),
        r2_about="mean" if centred else "zero",
        degrees_of_freedom=freedom,
        residual_std_error=freedom and math.sqrt(error * weight / freedom),
        level=level,
        covariance=None if reason else covariance,
        no_std_errors_because=reason or None,
        no_robust_error=withheld,
        autocorrelation=float(survey.sums.lagged[target] / (error * weight)) if is_noisy else None,
        reference_levels={each.name: each.reference for each in typed if each.reference is not None},
        date_columns=[column.name for column in typed if column.kind == "date"],
        filled=schema.filled_cells,
        collinear=collinear.groups,
        collinear_levels=collinear.levels,
        constant_columns=collinear.constant,
        spare_columns=collinear.spare,
        give_away=give_aways(survey, target),
        n_columns=len(schema.columns),
        own_terms=_misses(survey, target),
    )


def _misses(survey: Survey, target: int) -> Misses | None:
    sums = survey.sums_of(ErrorSums)
    if sums is None:
        return None
    return ErrorSums(survey.model, survey.rows).scores(sums, survey.rows)[target].misses()


def _tests_and_intervals(
    coef: np.ndarray, errors: np.ndarray, freedom: int, level: float, is_noisy: bool
) -> list[np.ndarray]:
    """Return the fields of `Term` that follow the coefficient. Without noise there is no t or p."""
    from scipy.special import stdtr

    t = coef / errors if is_noisy else np.full(len(coef), np.nan)
    reach = t_quantile(level, freedom) * errors
    return [errors, t, 2 * stdtr(freedom, -abs(t)), coef - reach, coef + reach]


def _spans_constant(survey: Survey) -> bool:
    """Whether the model can predict the mean: by its intercept, or by columns that add up to a constant."""
    if survey.model.settings.fit_intercept or not survey.equations:
        return bool(survey.model.settings.fit_intercept)
    spanned = np.square(survey.hessian.moments[0] @ survey.whitening).sum()
    return bool(spanned > 1 - _CONSTANT_ROUNDING)
