"""The report of one fit."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gradfit import plot
from gradfit.analysis.display import counted, listed, number
from gradfit.analysis.findings import Advice, Findings
from gradfit.inputs.table import Table
from gradfit.plot.terms import draw_terms, term_spreads, term_steps
from gradfit.report.page import gallery, page, paragraphs, picture, section, table

_LISTED_TERMS, _DRAWN_TERMS, _TOLD_TERMS = 500, 15, 3


def fit_report(findings: Findings, reading: Sequence[str], advice: Advice) -> str:
    """`reading` says how the file was read."""
    summary, warnings = findings.summary, findings.warnings(advice)
    spreads = term_spreads(findings.sample, findings.model.basis)
    caution = f"Read the warning{'s' * (len(warnings) > 1)} below before relying on this." * bool(warnings)
    return page(
        f"Predicting {summary.target}",
        paragraphs([_quality(findings), _on_new_rows(findings), _effects(findings, spreads)], "result"),
        paragraphs([caution], "caution"),
        section("How the file was read", paragraphs([*reading, *findings.reading_notes()])),
        section("Warnings", paragraphs(warnings, "caution")),
        section("Suggestions", paragraphs(findings.notes(advice))),
        section(
            "Coefficients",
            table(summary.table(_LISTED_TERMS), "terms"),
            paragraphs(summary.footnotes(_LISTED_TERMS), "aside"),
            paragraphs(
                [summary.scores().replace("   ", " · "), findings.held_out_text(), _how(findings)], "aside"
            ),
        ),
        section("Pictures", gallery(_pictures(findings, term_steps(findings.model, spreads)))),
    )


def _quality(findings: Findings) -> str:
    summary, degree = findings.summary, findings.model.settings.degree
    shape = "A linear model" if degree == 1 else f"A polynomial of degree {degree}"
    subject = (
        f"{shape} of {counted(summary.n_columns, 'column')}, fitted to {counted(summary.rows_used, 'row')},"
    )
    what = f"the variation in {summary.target}" + " about zero" * (summary.r2_about == "zero")
    share = "over 99.9%" if 0.999 < summary.r2 < 1 else f"{summary.r2:.1%}" if summary.r2 > 0 else "none"
    unfinished = " The fit stopped before it converged." * (not summary.converged)
    return (
        f"{subject} explains {share} of {what}. On average it is off by {number(summary.mae, 3)}.{unfinished}"
    )


def _on_new_rows(findings: Findings) -> str:
    if not (held := findings.held_out):
        return ""
    rows = "the latest rows, which were" if held.latest_by else "rows that were"
    return (
        f"On {rows} kept out of a trial fit, the typical error (RMSE) was "
        f"{number(held.rmse, 3)}. Always guessing the average would give {number(held.baseline_rmse, 3)}."
    )


def _effects(findings: Findings, spreads: np.ndarray) -> str:
    """The strongest terms in words, where a coefficient means something by itself."""
    summary, model, schema = findings.summary, findings.model, findings.model.layout.schema
    if not (summary.converged and model.basis.terms.linear):
        return ""
    terms = list(summary.terms.values())[bool(model.settings.fit_intercept) :]
    tangled = {name for group in summary.collinear for name in group}
    phrases: list[str] = []
    for j in np.argsort(-abs(model.raw[0, 1:]) * spreads)[:100].tolist():
        term, column = terms[j], schema.columns[schema.feature_columns[j]]
        if column.name in tangled or not term.coef * spreads[j] or (term.p_value or 0.0) > 1 - summary.level:
            continue
        name, step = listed([column.name]), 1.0
        if column.kind == "category":
            level = column.levels[1 + j - schema.feature_columns.index(schema.feature_columns[j])]
            cause = f"where {name} is {listed([level])} and not {listed(column.levels[:1])}"
        elif column.kind == "boolean":
            cause = f"where {name} is true"
        else:
            step = 10.0 ** min(math.floor(math.log10(spreads[j])), 0)  # a rise that the column can make
            cause = f"for each rise of {step:g}{' day' * (column.kind == 'date')} in {name}"
        phrases.append(f"{number(abs(term.coef) * step, 3)} {'higher' if term.coef > 0 else 'lower'} {cause}")
    if not phrases:
        return ""
    others = "With the other columns unchanged, the" if summary.n_columns > 1 else "The"
    return f"{others} prediction is {'; '.join(phrases[:_TOLD_TERMS])}. That shows association, not cause."


def _how(findings: Findings) -> str:
    model, settings = findings.model, findings.model.settings
    facts = [f"loss {settings.loss}"]
    facts += [f"quantile {settings.quantile:g}"] * (settings.loss == "quantile")
    facts += [f"alpha {settings.alpha:g}, l1_ratio {settings.l1_ratio:g}"] * bool(settings.alpha)
    facts += ["no negative coefficients"] * bool(settings.positive)
    return f"Fitted in {counted(model.n_iter, 'epoch')}, with method {model.method}, {', '.join(facts)}."


def _pictures(findings: Findings, spreads: np.ndarray) -> Iterator[str]:
    model, summary = findings.model, findings.summary
    data = Table(findings.rows, model.layout)
    yield picture(
        partial(plot.predicted, model, data), "Predicted against actual. The nearer the line, the better."
    )
    yield picture(
        partial(plot.residuals, model, data),
        "What the model misses. An even band is good; a bend or a fan is a pattern that it has not caught.",
    )
    if min(model.layout.schema.groups) < 0:
        caption = "The rows and the fit" + ", along the most influential column" * (summary.n_columns > 1)
        yield picture(partial(plot.fit, model, data), f"{caption}.")
    if len(spreads) > 1 and model.basis.terms.linear:
        yield picture(
            partial(draw_terms, terms=summary.terms, level=summary.level, spreads=spreads, top=_DRAWN_TERMS),
            "How far the prediction moves for a rise of one standard deviation in a column, or for a level "
            "against its reference.",
        )
    if model.n_iter > 2:
        yield picture(partial(plot.loss, model), "The loss after each epoch of the descent.")
    if model.settings.textbook and np.ptp(model.history["learning_rate"]):
        yield picture(partial(plot.schedule, model), "The learning rate in each epoch.")
