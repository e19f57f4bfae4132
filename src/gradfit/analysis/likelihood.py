"""The statistics of a loss with a link, by way of the least-squares problem that has the same optimum.

That is the last step of iteratively reweighted least squares. Each row's *working weight* is its weight times
the loss's curvature, and its *working target* is η less the slope over that curvature. The Hessian and the
rows' scores are then the loss's own, and so are all the kinds of standard error. Classical errors are
also told the noise's size, where the loss says what it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from gradfit.analysis.criterion import best_constant
from gradfit.analysis.inference.assumption import Noise
from gradfit.analysis.lazy import LazyMapping
from gradfit.analysis.results import Term
from gradfit.analysis.scores import Scores
from gradfit.analysis.summary import Summary
from gradfit.descent.separation import rows_not_separated
from gradfit.model.intervals import NOT_CONVERGED, not_least_squares
from gradfit.model.model import Model
from gradfit.problem.loss import GAMMA, LOGISTIC, POISSON, Deviance, PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import counted_eta, weighted

_LEAST_CURVATURE = 1e-60  # so that a row whose mean is all but 0 or 1 still counts as a row


def of_target(model: Model, target: int) -> Model:
    """Return the model of one target alone."""
    layout = replace(model.layout, targets=model.layout.targets[target : target + 1])
    own, separation = slice(target, target + 1), None
    if model.separation is not None and model.separation[own].any():
        separation = model.separation[own]
    return replace(model, layout=layout, theta=model.theta[own], statistics=None, separation=separation)


def working_model(model: Model) -> Model:
    """Return a model as if it had been fitted by least squares."""
    layout = replace(model.layout, link=None, classes=())
    return replace(model, layout=layout, settings=replace(model.settings, loss="squared_error"))


def with_known_dispersion(noise: Noise, loss: Deviance) -> Noise:
    """The logistic and Poisson losses say that it is 1."""
    return (
        noise._replace(variance=1.0) if noise.kind == "classical" and loss in (LOGISTIC, POISSON) else noise
    )


def likelihood_objection(model: Model) -> str:
    """Why standard errors would not be valid, whatever the rows."""
    if reason := not_least_squares(working_model(model).settings):
        return reason
    if model.separation is not None:
        return "there is no optimum"
    return "" if model.converged else NOT_CONVERGED


def without_separated(model: Model, loss: Deviance, rows: Rows) -> Rows | None:
    """Return one target's raw rows with no weight on those that are separated, if some are and some are not.

    The terms that tell them have no optimum. The others have that of the rows that remain."""
    if model.separation is None or not_least_squares(working_model(model).settings):
        return None
    rest = rows_not_separated(rows, loss, model.separation[0])
    return rest if 0 < rest.size.weighted_rows < rows.size.weighted_rows else None


def working_rows(model: Model, loss: Deviance, rows: Rows, noise: Noise | None) -> Rows:
    """Return one target's raw rows with their working targets and weights.

    Classical errors rest on the curvature to be expected, and a sandwich on the one that is observed. Where
    there are to be no errors, `noise` is None, and the weights stay as they are."""
    return rows.restated(partial(_working, model.bare(), loss, noise))


@np.errstate(all="ignore")
def _working(model: Model, loss: Deviance, noise: Noise | None, block: Block) -> Block:
    eta, y = counted_eta(block.with_basis(model.basis), model.theta, loss), block.y
    fitted = eta if block.offset is None else eta - block.offset
    if noise is None:
        return block.with_columns(y=fitted, offset=None)
    curvature = _expected_curvature(loss, eta) if noise.kind == "classical" else loss.curvature(eta, y)
    curvature = curvature.clip(_LEAST_CURVATURE, None)
    return block.with_columns(
        y=fitted - loss.slope(eta, y) / curvature, weight=weighted(block, curvature[0]), offset=None
    )


def _expected_curvature(loss: Deviance, eta: PerRow) -> PerRow:
    """The curvature is linear in y, so its mean is its value at the mean."""
    return loss.curvature(eta, loss.link.mean(eta)).clip(_LEAST_CURVATURE, None)


@np.errstate(all="ignore")
def _pearson(model: Model, loss: Deviance, block: Block) -> float:
    """Σw·(y − mean)² / variance"""
    eta = counted_eta(block.with_basis(model.basis), model.theta, loss)[0]
    return float(weighted(block, loss.slope(eta, block.y[0]) ** 2 / _expected_curvature(loss, eta)).sum())


def _saturated(loss: Deviance, dispersion: float, block: Block) -> float:
    """The log likelihood of a Poisson or gamma model that would predict every target exactly."""
    from scipy.special import gammaln, xlogy

    y = block.to_host(block.y[0])
    weight = np.ones(len(y)) if block.weight is None else block.to_host(block.weight)
    if loss == POISSON:
        return float(weight @ (xlogy(y, y) - y - gammaln(y + 1)))
    shape, y = weight[weight > 0] / dispersion, y[weight > 0]
    return float(np.sum(shape * np.log(shape) - shape - gammaln(shape) - np.log(y)))


def of_likelihood(working: Summary, model: Model, loss: Deviance, rows: Rows) -> Summary:
    """Turn the summary of a target's working problem into its own."""
    if n_separated := rows.size.weighted_rows - working.rows_used:
        working = _beside_separation(working, model, n_separated)
    rank = working.rows_used - (working.degrees_of_freedom or 0)
    scores, weight = Scores.of(model, rows)[0], rows.size.weight
    deviance, freedom = 2 * weight * scores.mean_loss, working.degrees_of_freedom
    dispersion = None
    if freedom and working.covariance:
        dispersion = rows.total(partial(_pearson, model.bare(), loss)) / freedom
    because = working.no_std_errors_because
    summary = replace(
        working,
        rows_used=rows.size.weighted_rows,
        r2=scores.r2,
        rmse=scores.rmse,
        mae=scores.mae,
        own_terms=scores.misses(),
        r2_about="mean",
        no_std_errors_because=because and because.replace("least-squares fit", "best fit"),
        adjusted_r2=None,
        residual_std_error=None,
        autocorrelation=None,
        give_away=[],
        diagnostics=[],
        classes=[str(label) for label in model.layout.classes],
        deviance=deviance,
        null_deviance=2 * weight * best_constant(loss, rows)[1],
        dispersion=dispersion,
        **(_information_criteria(loss, rows, deviance, dispersion, rank) if working.covariance else {}),
    )
    if not (summary.covariance and loss in (LOGISTIC, POISSON)) or summary.clusters:
        return summary
    if summary.covariance == "classical":  # Cook's distance was divided by an estimate of the dispersion
        influential = [
            replace(row, cooks_distance=row.cooks_distance and row.cooks_distance * (dispersion or 0.0))
            for row in summary.influential_rows
        ]
        summary = replace(summary, influential_rows=influential)
    return _by_the_normal_law(summary)


def _beside_separation(working: Summary, model: Model, n_separated: int) -> Summary:
    """Take their errors from the terms that have no optimum, which the remaining rows may seem to settle.

    Those rows leave some columns constant or collinear, and that is no fault of the table's."""
    assert model.separation is not None
    moved = set(compress(["intercept", *model.layout.term_names], model.separation[0].tolist()))
    unsettled = [name for name in working.listed_terms or working.terms if name in moved]
    return replace(
        working,
        terms=_with_terms(working, lambda name, term: Term(term.coef) if name in moved else term),
        not_identified=list(dict.fromkeys(working.not_identified + unsettled)),
        separated_rows=n_separated,
        collinear=[],
        collinear_levels=[],
        constant_columns=[],
        spare_columns=[],
    )


def _with_terms(summary: Summary, change: Callable[[str, Term], Term]) -> Mapping[str, Term]:
    """Change each term, and those of a category that is summed up only when they are wanted."""
    old = summary.terms
    terms = {name: change(name, old[name]) for name in summary.listed_terms or old}
    if not summary.listed_terms:
        return terms
    return LazyMapping(terms, lambda: {name: change(name, term) for name, term in old.items()})


def _information_criteria(
    loss: Deviance, rows: Rows, deviance: float, dispersion: float | None, rank: int
) -> dict[str, Any]:
    """AIC and BIC, as in statsmodels. A Tweedie density between Poisson and gamma has no closed form."""
    if loss not in (LOGISTIC, POISSON, GAMMA) or (loss == GAMMA and not dispersion):
        return {"aic": None, "bic": None}
    dispersion = dispersion if loss == GAMMA and dispersion else 1.0
    misfit = deviance / dispersion
    if loss != LOGISTIC:
        misfit -= 2 * rows.total(partial(_saturated, loss, dispersion))
    return {"aic": misfit + 2 * rank, "bic": misfit + math.log(rows.size.weighted_rows) * rank}


def _by_the_normal_law(summary: Summary) -> Summary:
    """Test by z and χ², in place of t and F."""
    from scipy.special import chdtrc, ndtr, ndtri

    quantile = float(ndtri((1 + summary.level) / 2))

    def of_term(name: str, term: Term) -> Term:
        if not term.std_error:
            return Term(term.coef)
        z, reach = term.coef / term.std_error, quantile * term.std_error
        return Term(
            term.coef, term.std_error, z, float(2 * ndtr(-abs(z))), term.coef - reach, term.coef + reach
        )

    def p_value(f: float | None, count: int) -> float | None:
        return None if f is None else float(chdtrc(count, count * f))

    freedom = summary.f_degrees_of_freedom[:1]
    return replace(
        summary,
        terms=_with_terms(summary, of_term),
        statistic="z",
        f_p_value=p_value(summary.f, freedom[0]) if freedom else None,
        f_degrees_of_freedom=freedom,
        columns={
            name: replace(test, p_value=p_value(test.f, test.df)) for name, test in summary.columns.items()
        },
        influential_rows=[replace(row, studentized_residual=None) for row in summary.influential_rows],
    )
