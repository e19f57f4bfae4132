"""The report of one fit."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gradfit import plot
from gradfit.analysis.display import counted, listed, number
from gradfit.analysis.findings import Advice, Findings
from gradfit.inputs.table import Table
from gradfit.model.model import Model
from gradfit.plot.terms import draw_terms, numeric_features, term_spreads, term_steps
from gradfit.report.page import gallery, page, paragraphs, picture, score_lines, section, table

_LISTED_TERMS = 500  # in the table of coefficients
_DRAWN_TERMS = 15  # in their picture
_TOLD_TERMS = 3  # in the opening sentences
_CANDIDATE_TERMS = 100  # the strongest terms, among which those to tell of are looked for
_NEARLY_ALL = 0.999  # an R² above this would print as 100.0%


def fit_report(findings: Findings, reading: Sequence[str], advice: Advice) -> str:
    """The fit as a page of HTML. `reading` says how the file was read."""
    summary = findings.summary
    warnings = findings.warnings(advice)
    spreads = term_spreads(findings.sample, findings.model.basis)
    return page(
        f"Predicting {summary.target}",
        paragraphs([_quality(findings), _on_new_rows(findings), _effects(findings, spreads)], "result"),
        paragraphs([_caution(warnings)], "caution"),
        section("How the file was read", paragraphs([*reading, *findings.reading_notes()])),
        section("Warnings", paragraphs(warnings, "caution")),
        section("Suggestions", paragraphs(findings.notes(advice))),
        section(
            "Coefficients",
            table(summary.table(_LISTED_TERMS), "terms"),
            paragraphs(summary.footnotes(_LISTED_TERMS), "aside"),
            paragraphs([*score_lines(summary), findings.held_out_text(), _how(findings)], "aside"),
        ),
        section("Pictures", gallery(_pictures(findings, term_steps(findings.model, spreads)))),
    )


def _caution(warnings: Sequence[str]) -> str:
    if not warnings:
        return ""
    return f"Read the {'warning' if len(warnings) == 1 else 'warnings'} below before relying on this."


def _quality(findings: Findings) -> str:
    """Say how well the model fits its own rows."""
    summary = findings.summary
    degree = findings.model.settings.degree
    shape = "A linear model" if degree == 1 else f"A polynomial of degree {degree}"
    columns, rows = counted(summary.n_columns, "column"), counted(summary.rows_used, "row")
    variation = f"the variation in {summary.target}"
    if summary.r2_about == "zero":
        variation += " about zero"
    sentences = [
        f"{shape} of {columns}, fitted to {rows}, explains {_share(summary.r2)} of {variation}.",
        f"On average it is off by {number(summary.mae, 3)}.",
    ]
    if not summary.converged:
        sentences.append("The fit stopped before it converged.")
    return " ".join(sentences)


def _share(r2: float) -> str:
    if _NEARLY_ALL < r2 < 1:
        return f"over {_NEARLY_ALL:.1%}"
    return f"{r2:.1%}" if r2 > 0 else "none"


def _on_new_rows(findings: Findings) -> str:
    """Say how well a trial fit predicted rows that it had not seen."""
    held = findings.held_out
    if not held:
        return ""
    rows = "the latest rows, which were" if held.latest_by else "rows that were"
    return (
        f"On {rows} kept out of a trial fit, the typical error (RMSE) was "
        f"{number(held.rmse, 3)}. Always guessing the average would give {number(held.baseline_rmse, 3)}."
    )


def _effects(findings: Findings, spreads: np.ndarray) -> str:
    """Put the strongest terms into words, where a coefficient means something by itself."""
    summary, model = findings.summary, findings.model
    if not (summary.converged and model.basis.terms.linear):
        return ""
    schema = model.layout.schema
    terms = list(summary.terms.values())
    if model.settings.fit_intercept:
        terms = terms[1:]
    collinear = {name for group in summary.collinear for name in group}
    strongest = np.argsort(-abs(model.raw[0, 1:]) * spreads)[:_CANDIDATE_TERMS]
    phrases = []
    for j in strongest.tolist():
        term = terms[j]
        column = schema.columns[schema.feature_columns[j]]
        may_be_chance = term.p_value is not None and term.p_value > 1 - summary.level
        if not may_be_chance and column.name not in collinear and term.coef * spreads[j] != 0:
            phrases.append(_effect(model, j, term.coef, spreads[j]))
    if not phrases:
        return ""
    opening = "With the other columns unchanged, the" if summary.n_columns > 1 else "The"
    return f"{opening} prediction is {'; '.join(phrases[:_TOLD_TERMS])}. That shows association, not cause."


def _effect(model: Model, j: int, coef: float, spread: float) -> str:
    """One term's effect, such as "3.2 higher for each rise of 1 in area"."""
    schema = model.layout.schema
    column = schema.columns[schema.feature_columns[j]]
    name = listed([column.name])
    rise = 1.0
    if j >= schema.n_features - len(schema.marked):
        cause = f"where {name} is missing"
    elif column.kind == "category":
        level = column.term_levels[j - schema.feature_columns.index(schema.feature_columns[j])]
        cause = f"where {name} is {listed([level])}"
        if column.reference is not None:
            cause += f" and not {listed([column.reference])}"
    elif column.kind == "boolean":
        cause = f"where {name} is true"
    else:
        rise = 10.0 ** min(math.floor(math.log10(spread)), 0)  # 1, or less if the column never moves that far
        unit = " day" if column.kind == "date" else ""
        cause = f"for each rise of {rise:g}{unit} in {name}"
    direction = "higher" if coef > 0 else "lower"
    return f"{number(abs(coef) * rise, 3)} {direction} {cause}"


def _how(findings: Findings) -> str:
    """Say by which method and settings the model was fitted."""
    model, settings = findings.model, findings.model.settings
    facts = [f"loss {settings.loss}"]
    if settings.loss == "quantile":
        facts.append(f"quantile {settings.quantile:g}")
    if settings.alpha:
        facts.append(f"alpha {model.alpha:g}, l1_ratio {settings.l1_ratio:g}")
    if settings.positive:
        facts.append("no negative coefficients")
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
    if numeric_features(model.layout).any():
        along = ", along the most influential column" if summary.n_columns > 1 else ""
        yield picture(partial(plot.fit, model, data), f"The rows and the fit{along}.")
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
