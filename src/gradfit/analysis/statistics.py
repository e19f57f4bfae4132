"""`gradfit.summarize`: from a model and its rows to a `Summary`."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gradfit.analysis.inference import covariance_kind, objection, standard_errors
from gradfit.analysis.redundancy import Collinearity, collinearity, give_aways
from gradfit.analysis.summary import Summaries, Summary, Term
from gradfit.analysis.survey import Survey
from gradfit.errors import InputError
from gradfit.inputs.lookup import as_table
from gradfit.model.fit import require_weight
from gradfit.model.intervals import checked_level, not_least_squares, t_quantile
from gradfit.model.model import Errors, Model


def summarize(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, robust: bool | str = False, level: float = 0.95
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
    rows = as_table(X, y, sample_weight, fitted.settings, fitted.layout).rows
    require_weight(rows)
    each = summaries(Survey.of(fitted, rows), kind, level)
    return each[0] if len(each) == 1 else Summaries(zip(_distinct(fitted.layout.targets), each, strict=True))


@np.errstate(all="ignore")
def summaries(survey: Survey, covariance: str = "classical", level: float = 0.95) -> list[Summary]:
    """One for each target."""
    collinear = collinearity(survey)
    return [_summary(survey, j, covariance, level, collinear) for j in range(survey.rows.n_targets)]


def plain_terms(model: Model, target: int, *statistics: np.ndarray) -> dict[str, Term]:
    """The intercept, if one was fitted, and the raw terms. `statistics` are `Term`'s, with NaN for None."""
    columns = [[v if math.isfinite(v) else None for v in each.tolist()] for each in statistics]
    names = _distinct(["intercept", *model.layout.term_names])
    terms = dict(zip(names, map(Term, model.raw[target].tolist(), *columns), strict=True))
    if not model.settings.fit_intercept:
        del terms["intercept"]
    return terms


def _distinct(names: Iterable[str]) -> list[str]:
    """A column may be called "intercept", or "x^2"."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "'"
        seen[name] = None
    return list(seen)


def _summary(survey: Survey, target: int, covariance: str, level: float, collinear: Collinearity) -> Summary:
    model, schema, (_, weight, count, *_) = survey.model, survey.model.layout.schema, survey.rows.size
    error, variance = float(survey.mean_square[target]), survey.target_variance[target]
    if not (centred := _spans_constant(survey)):
        variance += survey.target_mean[target] ** 2
    r2 = float(Errors(np.array(error), np.array(variance)).r2)
    reason, freedom, statistics = objection(survey, target), None, list[np.ndarray]()
    if survey.equations and count > survey.inverse.rank and not not_least_squares(model.settings):
        freedom = count - survey.inverse.rank
    withheld: list[str] = []
    noisy = error > 1e-26 * variance and error > 0  # or else the residuals are only rounding
    if freedom and not reason:
        from scipy.special import stdtr

        errors = standard_errors(survey, target, covariance)
        names = ["intercept", *model.layout.term_names]
        withheld = [names[j] for j in np.flatnonzero(np.isnan(errors) & ~collinear.undetermined)]
        errors[collinear.undetermined] = np.nan
        coef, reach = model.raw[target], t_quantile(level, freedom) * errors
        t = coef / errors if noisy else coef * np.nan
        statistics = [errors, t, 2 * stdtr(freedom, -abs(t)), coef - reach, coef + reach]
    typed = () if schema.all_numbers else schema.columns
    return Summary(
        target=model.layout.targets[target],
        rows_used=int(count),
        converged=bool(model.converged),
        r2=r2,
        adjusted_r2=freedom and 1 - (1 - r2) * (count - centred) / freedom,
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
        autocorrelation=float(survey.sums.lagged[target] / (error * weight)) if noisy else None,
        reference_levels={column.name: column.levels[0] for column in typed if column.levels},
        date_columns=[column.name for column in typed if column.kind == "date"],
        filled=schema.filled_cells,
        collinear=collinear.groups,
        constant_columns=collinear.constant,
        spare_columns=collinear.spare,
        give_away=give_aways(survey, target),
        n_columns=len(schema.columns),
    )


def _spans_constant(survey: Survey) -> bool:
    """Whether the model can predict the mean: by its intercept, or by columns that add up to a constant."""
    if survey.model.settings.fit_intercept or not survey.equations:
        return bool(survey.model.settings.fit_intercept)
    return bool(np.square(survey.hessian.moments[0] @ survey.whitening).sum() > 1 - 1e-12)
