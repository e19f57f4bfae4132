"""The statistics of a loss with a link, by way of the least-squares problem that has the same optimum.

That is the last step of iteratively reweighted least squares. Each row's *working weight* is its weight times
the loss's curvature, and its *working target* is η less the slope over that curvature. The Hessian and the
rows' scores are then the loss's own, and so are all the kinds of standard error. Only classical errors need
more: the logistic and Poisson losses say how large the noise is, and least squares would estimate it.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.analysis.inference.assumption import Noise
from gradfit.analysis.lazy import LazyMapping
from gradfit.analysis.scores import Scores, best_constant
from gradfit.analysis.summary import ColumnTest, Summary, Term
from gradfit.descent.separation import NO_OPTIMUM
from gradfit.kernels.loss import VALUE
from gradfit.model.intervals import not_least_squares
from gradfit.model.model import Model
from gradfit.problem.loss import GAMMA, LOGISTIC, POISSON, Deviance, PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import counted_eta, weighted

_LEAST_CURVATURE = 1e-60  # so that a row whose mean is all but 0 or 1 still counts as a row
_SEPARATED_SHARE = 1e-10  # of the whole loss. A fit goes on until separated rows have a hundredth of that.
_LEAST_MEAN_LOSS = 1e-6  # below which a fit that separates has left no row to learn from


def of_target(model: Model, target: int) -> Model:
    """Return the model of one target alone."""
    layout = replace(model.layout, targets=model.layout.targets[target : target + 1])
    return replace(model, layout=layout, theta=model.theta[target : target + 1], statistics=None)


def working_model(model: Model) -> Model:
    """Return a model as if it had been fitted by least squares."""
    layout = replace(model.layout, link=None, classes=())
    return replace(model, layout=layout, settings=replace(model.settings, loss="squared_error"))


def likelihood_objection(model: Model) -> str:
    """Why standard errors would not be valid, whatever the rows."""
    if reason := not_least_squares(replace(model.settings, loss="squared_error")):
        return reason
    if NO_OPTIMUM in model.warning:
        return "there is no optimum"
    return "" if model.converged else "the fit did not converge"


def without_separated(model: Model, loss: Deviance, rows: Rows) -> Rows | None:
    """Return one target's raw rows with no weight on those that are separated, if some are and some are not.

    The terms that tell them have no optimum. The others have that of the rows that remain."""
    if NO_OPTIMUM not in model.warning or not_least_squares(replace(model.settings, loss="squared_error")):
        return None
    total = rows.with_basis(model.basis).evaluate(model.theta, loss)[0, VALUE]
    if not total > _LEAST_MEAN_LOSS * rows.size.weight:
        return None
    rest = rows.restated(partial(_unless_separated, model.bare(), loss, _SEPARATED_SHARE * total))
    return rest if 0 < rest.size.weighted_rows < rows.size.weighted_rows else None


@np.errstate(all="ignore")
def _unless_separated(model: Model, loss: Deviance, least_loss: float, block: Block) -> Block:
    eta, y = counted_eta(block.with_basis(model.basis), model.theta, loss)[0], block.y[0]
    stays = (loss.falling_way(y) == 0) | (weighted(block, loss.value(eta, y)) > least_loss)
    return block.with_columns(weight=weighted(block, block.xp.asarray(stays, dtype=block.xp.float64)))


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
        unexplained: dict[str, Any] = {
            name: [] for name in ("collinear", "collinear_levels", "constant_columns", "spare_columns")
        }
        working = replace(working, separated_rows=n_separated, **unexplained)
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
        **_information_criteria(loss, rows, deviance, dispersion, rank),
    )
    if not (summary.covariance and loss in (LOGISTIC, POISSON)):
        return summary
    if summary.covariance != "classical":
        return summary if summary.clusters else _by_the_normal_law(summary, 1.0)
    if not working.residual_std_error:
        plain = {name: Term(term.coef) for name, term in summary.terms.items()}
        return replace(summary, terms=plain, covariance=None, no_std_errors_because="the fit is exact")
    return _by_the_normal_law(summary, working.residual_std_error**2)


def _information_criteria(
    loss: Deviance, rows: Rows, deviance: float, dispersion: float | None, rank: int
) -> dict[str, Any]:
    """AIC and BIC, as in statsmodels. A Tweedie density between Poisson and gamma has no closed form."""
    if dispersion is None or loss not in (LOGISTIC, POISSON, GAMMA):
        return {"aic": None, "bic": None}
    if loss == GAMMA and not dispersion:
        return {"aic": None, "bic": None}
    misfit = deviance / dispersion if loss == GAMMA else deviance
    if loss != LOGISTIC:
        misfit -= 2 * rows.total(partial(_saturated, loss, dispersion))
    return {"aic": misfit + 2 * rank, "bic": misfit + math.log(rows.size.weighted_rows) * rank}


def _by_the_normal_law(summary: Summary, estimated: float) -> Summary:
    """Take out the variance that least squares `estimated`, and test by z and χ² in place of t and F."""
    from scipy.special import chdtrc, ndtr, ndtri

    reach = float(ndtri((1 + summary.level) / 2))

    def of_term(term: Term) -> Term:
        if not term.std_error:
            return Term(term.coef)
        error = term.std_error / math.sqrt(estimated)
        z = term.coef / error
        return Term(
            term.coef,
            error,
            z,
            float(2 * ndtr(-abs(z))),
            term.coef - reach * error,
            term.coef + reach * error,
        )

    def tested(f: float | None, count: int) -> tuple[float | None, float | None]:
        return (None, None) if f is None else (f * estimated, float(chdtrc(count, count * f * estimated)))

    old = summary.terms
    terms: Any = {name: of_term(old[name]) for name in summary.listed_terms or old}
    if summary.listed_terms:
        terms = LazyMapping(terms, lambda: {name: of_term(term) for name, term in old.items()})
    count = summary.f_degrees_of_freedom[:1]
    f, p_value = tested(summary.f, sum(count))
    rows = [
        replace(
            row,
            cooks_distance=row.cooks_distance and row.cooks_distance * estimated,
            studentized_residual=None,
        )
        for row in summary.influential_rows
    ]
    return replace(
        summary,
        terms=terms,
        statistic="z",
        f=f,
        f_p_value=p_value,
        f_degrees_of_freedom=count,
        columns={
            name: ColumnTest(*tested(test.f, test.df), test.df, test.vif)
            for name, test in summary.columns.items()
        },
        influential_rows=rows,
    )
