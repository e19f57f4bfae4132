"""`gradfit.summarize`: from a model and its rows to a `Summary`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.analysis.advice import Diagnostic
from gradfit.analysis.columns.collinearity import (
    Collinearity,
    collinearity,
    inflated_columns,
    without_weakest,
)
from gradfit.analysis.columns.importance import ColumnShare, leading_columns
from gradfit.analysis.columns.leakage import give_aways
from gradfit.analysis.diagnostics.diagnose import StandardErrors, diagnose
from gradfit.analysis.inference.absorbed import (
    MOST_LISTED_LEVELS,
    Absorbed,
    columns_of_levels,
    parameters_outside,
)
from gradfit.analysis.inference.assumption import CLASSICAL, Noise, checked_noise
from gradfit.analysis.inference.covariances import Covariances, objection
from gradfit.analysis.inference.influence import influential_rows
from gradfit.analysis.inference.information import Information
from gradfit.analysis.inference.wald import Tests
from gradfit.analysis.lazy import LazyList, LazyMapping
from gradfit.analysis.likelihood import (
    likelihood_objection,
    of_likelihood,
    of_target,
    with_known_dispersion,
    without_separated,
    working_model,
    working_rows,
)
from gradfit.analysis.results import InfluentialRow, Term
from gradfit.analysis.scores import ErrorSums, Misses
from gradfit.analysis.summary import SHOWN_TERMS, Summaries, Summary
from gradfit.analysis.survey.piece import Piece
from gradfit.analysis.survey.sample import Samples, Sampling
from gradfit.analysis.survey.sums import Survey
from gradfit.errors import InputError
from gradfit.inputs.lookup import as_table
from gradfit.inputs.table import Layout, has_penalty
from gradfit.kernels.threads import serial_blas_for
from gradfit.model.fit import require_weight
from gradfit.model.intervals import checked_level, not_least_squares, t_quantile
from gradfit.model.model import Model
from gradfit.problem.loss import Deviance
from gradfit.rows.source import Rows

_ONLY_ROUNDING = 1e-26  # of the target's variance: residuals of 1e-13 of its spread are not noise
_CONSTANT_ROUNDING = 1e-12  # of a constant column's squared length: terms that leave less of it span it

_Statistics = list[list[float | None]]  # a list for each field of `Term` that follows the coefficient


def summarize(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    robust: bool | str = False,
    cluster: Any = None,
    hac: int | bool | None = None,
    level: float = 0.95,
) -> Any:
    """The coefficients of a fitted estimator with their standard errors, and how well it fits.

    Pass the rows and weights that it was fitted to. On other rows the scores hold, and the standard errors
    are left out. `level` is that of the confidence intervals. The errors can allow for:

    - `robust`: noise of uneven size. True is "HC1", and "HC0" to "HC3" can be named.
    - `cluster`: noise that is alike within groups of rows. It is a column of X, which the model need not use;
      a label for each row; or a list of two of those.
    - `hac`: noise that is alike in rows up to this many apart, as in a time series. True chooses the number.

    The result is a `Summary`, or for several targets a dict of them by name. Either prints as a table, shows
    as HTML in a notebook, and has `to_dict()`.
    """
    noise, level = checked_noise(robust, cluster, hac), checked_level(level)
    if not isinstance(model, Model) and not hasattr(type(model), "model_"):
        raise InputError(
            f"summarize needs a fitted GDRegressor or GDClassifier, not a {type(model).__name__}."
        )
    fitted = model if isinstance(model, Model) else model.model_
    rows = as_table(X, y, sample_weight, fitted.settings, fitted.layout, offset=offset).rows
    require_weight(rows)
    each = summaries_of(fitted, rows, noise, level)
    return each[0] if len(each) == 1 else Summaries(zip(_distinct(fitted.layout.targets), each, strict=True))


@np.errstate(all="ignore")
def summaries_of(model: Model, rows: Rows, noise: Noise = CLASSICAL, level: float = 0.95) -> list[Summary]:
    """Return a summary for each target of any model, on some raw rows."""
    if not (loss := model.settings.deviance):
        return summaries(surveyed(model, rows, noise), noise, level)
    found = []
    for target in range(rows.n_targets):
        own_rows = rows.with_targets(slice(target, target + 1))
        found.append(_linked_summary(of_target(model, target), loss, own_rows, noise, level))
    return found


def _linked_summary(model: Model, loss: Deviance, rows: Rows, noise: Noise, level: float) -> Summary:
    """Summarise a model of one target under a link, by way of its working problem."""
    noise = with_known_dispersion(noise, loss)

    def summary(rows: Rows, refusal: str) -> Summary:
        restated = working_rows(model, loss, rows, None if refusal else noise)
        survey = surveyed(working_model(model), restated, noise)
        return summaries(survey, noise, level, refusal)[0]

    rest = without_separated(model, loss, rows)
    working = summary(rest, "") if rest else None
    if not (working and working.covariance):
        working = summary(rows, likelihood_objection(model))
    return of_likelihood(working, model, loss, rows)


def surveyed(model: Model, rows: Rows, noise: Noise = CLASSICAL) -> Survey:
    """Go through some raw rows once, for all that a summary tells. The model's loss has no link."""
    pieces: list[Piece[Any]] = []
    if not rows.on_gpu:  # a GPU's rows stay there
        pieces.append(Sampling(model.layout, rows, by_level=not noise.is_correlated))
    if model.layout.transform or not model.settings.squared_loss:
        pieces.append(ErrorSums(model, rows))
    absorbs = noise.is_correlated and Absorbed.of(model.layout)
    return Survey.of(model, rows, with_hessian=not absorbs, pieces=pieces)


@np.errstate(all="ignore")
def summaries(
    survey: Survey, noise: Noise = CLASSICAL, level: float = 0.95, refusal: str = ""
) -> list[Summary]:
    """Return a summary for each target. `refusal` is a reason, known beforehand, to give no errors."""
    # Without a whole inverse BLAS has only thin matrices, and its idle threads would spin beside the kernels.
    with nullcontext() if survey.equations else serial_blas_for(survey.rows.basis.size):
        writer = _Writer(survey, noise, level, refusal)
        return [writer.summary(target) for target in range(survey.rows.n_targets)]


def plain_terms(model: Model, target: int, known: Mapping[str, Term] | None = None) -> dict[str, Term]:
    """Return any intercept and the raw terms. Those that are not `known` have only a coefficient."""
    names = _distinct(["intercept", *model.layout.term_names])
    terms = dict(zip(names, map(Term, model.raw[target].tolist()), strict=True))
    terms.update(known or {})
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


def _names_outside(layout: Layout, columns: list[str]) -> list[str]:
    """Name the parameters that hold none of some columns, if it can be done without naming those columns'."""
    schema = layout.schema
    if not columns:
        names = layout.term_names
    elif layout.raw.terms.linear and not schema.marked:
        names = [name for each in schema.columns if each.name not in columns for name in each.feature_names]
    else:
        names = [layout.term_names[at - 1] for at in parameters_outside(layout, columns)[1:].tolist()]
    return _distinct(["intercept", *names])


def _reference_levels(layout: Layout, passed_over: Iterable[str] = ()) -> dict[str, str]:
    typed = () if layout.schema.all_numbers else layout.schema.columns
    named = [column for column in typed if column.name not in passed_over]
    return {column.name: column.reference for column in named if column.reference is not None}


class _Writer:
    """Works out what the targets share, and then each one's summary."""

    def __init__(self, survey: Survey, noise: Noise, level: float, refusal: str) -> None:
        self._survey, self._noise, self._level = survey, noise, level
        model, n_rows = survey.model, survey.rows.size.weighted_rows
        self._absorbed = None if survey.equations else Absorbed.of(model.layout)
        self._absorbed_names = list(self._absorbed.columns) if self._absorbed else []
        self._names = _names_outside(model.layout, self._absorbed_names)
        is_least_squares = not not_least_squares(model.settings)
        self._information = information = Information.of(survey, self._absorbed if is_least_squares else None)
        self._collinear: Collinearity = collinearity(survey, information)
        self._about_mean = _spans_constant(survey, information)
        self._has_l1 = bool(model.settings.alpha and model.settings.l1_ratio)
        self._freedom = None
        if information and is_least_squares and n_rows > information.rank:
            self._freedom = n_rows - information.rank

        targets = range(survey.rows.n_targets)
        self._objections = [refusal or objection(survey, information, target, noise) for target in targets]
        self._samples = None
        if taken := survey.sums_of(Sampling):
            self._samples = Samples.of(model.layout, taken, survey.rows)
        self._influential: list[list[InfluentialRow]] = []
        if information and not all(self._objections):
            self._covariances = Covariances(survey, information, noise)
            self._influential = influential_rows(
                survey, information, self._covariances, self._collinear.undetermined
            )

    def summary(self, target: int) -> Summary:
        survey, collinear, freedom = self._survey, self._collinear, self._freedom
        model, layout, schema = survey.model, survey.model.layout, survey.model.layout.schema
        weight, count = survey.rows.size.weight, survey.rows.size.weighted_rows
        error, variance = float(survey.mean_square[target]), float(survey.target_variance[target])
        if not self._about_mean:
            variance += float(np.square(survey.target_mean[target]))
        r2 = 1 - error / variance if variance > 0 else float(error == 0)  # as `GDRegressor.score` has it
        is_noisy = error > _ONLY_ROUNDING * variance and error > 0

        statistics: _Statistics = []
        of_errors: dict[str, Any] = {}
        if not self._objections[target]:
            is_testable = is_noisy or self._noise.variance
            statistics, of_errors = self._inference(target, variance - error if is_testable else None)
        if freedom and is_noisy and not self._objections[target]:
            of_errors |= self._information_criteria(error * weight, freedom)

        inflated = inflated_columns(layout, of_errors.get("columns", {}))
        summed_up = self._summed_up(of_errors.get("nested_in_clusters", []))
        return Summary(
            target=layout.targets[target],
            rows_used=int(count),
            converged=bool(model.converged),
            r2=r2,
            adjusted_r2=freedom and 1 - (1 - r2) * (count - 1 if self._about_mean else count) / freedom,
            rmse=math.sqrt(error),
            mae=float(survey.mean_absolute[target]),
            terms=self._terms(target, statistics),
            r2_about="mean" if self._about_mean else "zero",
            degrees_of_freedom=freedom,
            residual_std_error=freedom and math.sqrt(error * weight / freedom),
            level=self._level,
            no_std_errors_because=self._objections[target] or None,
            summed_up={name: len(layout.coefficients_by_column[name]) for name in summed_up},
            listed_terms=self._listed_terms(summed_up),
            zero_terms=int(np.count_nonzero(model.raw[target, 1:] == 0)) if self._has_l1 else 0,
            autocorrelation=float(survey.sums.lagged[target] / (error * weight)) if is_noisy else None,
            reference_levels=self._references(),
            date_columns=[] if schema.all_numbers else [c.name for c in schema.columns if c.kind == "date"],
            filled=schema.filled_cells,
            not_identified=self._not_identified(),
            inflated=inflated,
            collinear=collinear.groups,
            collinear_levels=collinear.levels,
            constant_columns=collinear.constant,
            spare_columns=collinear.spare,
            give_away=give_aways(survey, target),
            n_columns=len(schema.columns),
            own_terms=_misses(survey, target),
            leading=self._leading(target, inflated),
            diagnostics=self._diagnostics(target, of_errors) if is_noisy else [],
            **of_errors,
        )

    def _summed_up(self, nested: list[str]) -> list[str]:
        """Name the categories that get one line of the table. `nested` are those within the clusters."""
        layout = self._survey.model.layout
        # An L1 penalty shortens the table itself.
        is_long = layout.raw.size > SHOWN_TERMS and not self._has_l1
        large = columns_of_levels(layout, least_terms=MOST_LISTED_LEVELS) if is_long else []
        return list(dict.fromkeys(self._absorbed_names + large + nested))

    def _listed_terms(self, summed_up: list[str]) -> list[str]:
        """Name the terms that have a line of their own, if some categories are summed up."""
        if not summed_up:
            return []
        model = self._survey.model
        names = _names_outside(model.layout, summed_up)
        return names if model.settings.fit_intercept else names[1:]

    def _references(self) -> Mapping[str, str]:
        """Return each category's reference level. An absorbed one's is named only when it is wanted."""
        layout = self._survey.model.layout
        known = _reference_levels(layout, self._absorbed_names)
        return LazyMapping(known, partial(_reference_levels, layout)) if self._absorbed else known

    def _not_identified(self) -> list[str]:
        """A penalty settles every coefficient, though it only shares an effect out among collinear terms."""
        undetermined = self._collinear.undetermined
        if not np.count_nonzero(undetermined) or has_penalty(self._survey.model.settings):
            return []
        first = 0 if self._survey.model.settings.fit_intercept else 1
        return [self._names[place] for place in np.flatnonzero(undetermined).tolist() if place >= first]

    def _leading(self, target: int, inflated: Mapping[str, float]) -> Sequence[ColumnShare]:
        model, samples = self._survey.model, self._samples
        if not (samples and model.converged and len(model.layout.schema.inputs.columns) > 1):
            return []
        survey, theta = self._survey, self._collinear.without_spares  # a spare column's part is arbitrary
        if inflated and self._information:
            start = survey.theta if theta is None else theta
            theta = without_weakest(survey, self._information, start, target, inflated)
        if theta is not None:
            model = replace(model, basis=survey.rows.basis, theta=theta)
        return LazyList(partial(leading_columns, model, target, samples.spread, samples.n_rows))

    def _diagnostics(self, target: int, of_errors: Mapping[str, Any]) -> Sequence[Diagnostic]:
        if not self._samples:
            return []
        errors = StandardErrors(
            of_errors.get("covariance"), self._freedom or 0, of_errors.get("influential_rows", [])
        )
        return LazyList(partial(diagnose, self._survey.model, target, self._samples, errors))

    def _coefficients(self, target: int) -> np.ndarray:
        """Return the listed raw parameters."""
        raw: np.ndarray = self._survey.model.raw[target]
        return raw[self._absorbed.listed] if self._absorbed else raw

    def _terms(self, target: int, statistics: _Statistics) -> Mapping[str, Term]:
        model = self._survey.model
        terms = dict(
            zip(self._names, map(Term, self._coefficients(target).tolist(), *statistics), strict=True)
        )
        if not model.settings.fit_intercept:
            del terms["intercept"]
        return LazyMapping(terms, partial(plain_terms, model, target, terms)) if self._absorbed else terms

    def _inference(self, target: int, explained: float | None) -> tuple[_Statistics, dict[str, Any]]:
        """Return the terms' statistics, and the other fields of `Summary` that need standard errors.

        `explained` is a mean square. It is None for an exact fit, which has no noise to test against."""
        assert self._information
        covariance, undetermined = self._covariances.of(target), self._collinear.undetermined
        errors = np.where(undetermined, np.nan, covariance.errors)
        is_noisy = explained is not None
        statistics = _tests_and_intervals(
            self._coefficients(target), errors, covariance.freedom, self._level, is_noisy
        )
        found: dict[str, Any] = {"covariance": self._noise.kind, "repaired_covariance": covariance.repaired}
        if covariance.rests_on_a_lone_row is not None:
            withheld = np.flatnonzero(covariance.rests_on_a_lone_row & ~undetermined).tolist()
            found["no_robust_error"] = [self._names[place] for place in withheld]
        if clustered := covariance.clustered:
            found.update(clusters=clustered.counts, nested_in_clusters=clustered.nested)
        if serial := covariance.serial:
            found.update(lags=serial.lags, ordered_by=serial.ordered_by, not_ordered_by=serial.not_ordered_by)
        if explained is not None:
            tests = Tests(
                self._survey, self._information, self._covariances, self._collinear, covariance, target
            )
            overall = tests.overall(explained, self._about_mean)
            found.update(
                f=overall.statistic,
                f_p_value=overall.p_value,
                f_degrees_of_freedom=[overall.numerator, overall.denominator],
                columns=tests.of_columns(t=statistics[1], p_values=statistics[2]),
                influential_rows=self._influential[target],
            )
        return statistics, found

    def _information_criteria(self, squares: float, freedom: int) -> dict[str, float]:
        """Return AIC and BIC under normal noise. As in statsmodels, its variance is no parameter."""
        n_rows = self._survey.rows.size.weighted_rows
        of_a_row = math.log(squares / n_rows) + math.log(2 * math.pi) + 1
        deviance = n_rows * of_a_row - self._survey.sums.log_weights
        rank = n_rows - freedom
        return {"aic": deviance + 2 * rank, "bic": deviance + math.log(n_rows) * rank}


def _misses(survey: Survey, target: int) -> Misses | None:
    sums = survey.sums_of(ErrorSums)
    if sums is None or not np.isfinite(sums).all():  # undoing a logarithm may overflow
        return None
    return ErrorSums(survey.model, survey.rows).scores(sums, survey.rows)[target].misses()


def _tests_and_intervals(
    coef: np.ndarray, errors: np.ndarray, freedom: int, level: float, is_noisy: bool
) -> _Statistics:
    """Return the terms' standard errors, t, p and intervals. Without noise there is no t or p."""
    from scipy.special import stdtr

    t = coef / errors if is_noisy else np.full(len(coef), np.nan)
    reach = t_quantile(level, freedom) * errors
    table = np.array([errors, t, 2 * stdtr(freedom, -abs(t)), coef - reach, coef + reach])
    statistics: _Statistics = table.tolist()
    if not math.isfinite(table.sum()):
        for field, place in np.argwhere(~np.isfinite(table)).tolist():
            statistics[field][place] = None
    return statistics


def _spans_constant(survey: Survey, information: Information | None) -> bool:
    """Whether the model can predict the mean: by its intercept, or by columns that add up to a constant."""
    if survey.model.settings.fit_intercept or not information:
        return bool(survey.model.settings.fit_intercept)
    means = information.hessian.moments[0]
    return bool(means @ information.solve(means) > 1 - _CONSTANT_ROUNDING)
