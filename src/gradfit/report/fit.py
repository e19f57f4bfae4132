"""The report of one fit."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import or_

import numpy as np

from gradfit import plot
from gradfit.analysis.advice import Advice
from gradfit.analysis.columns.importance import handful, inputs_of_terms
from gradfit.analysis.display import counted, number
from gradfit.analysis.findings import Findings
from gradfit.analysis.penalty import choice_lines
from gradfit.analysis.survey.sample import sample_of
from gradfit.inputs.table import Table
from gradfit.plot.penalties import PATH_HEIGHT
from gradfit.plot.section import numeric_inputs
from gradfit.plot.terms import draw_effects, numeric_features, term_spreads
from gradfit.report.opening import entangled_inputs, opening, target_words
from gradfit.report.page import gallery, page, paragraphs, picture, section, summary_tables
from gradfit.rows.block import Block
from gradfit.rows.sums import feature_values

_LISTED_TERMS = 500  # in the table of coefficients
_DRAWN_TERMS = 15  # in their picture
_DRAWN_COLUMNS = 2


def fit_report(findings: Findings, reading: Sequence[str], advice: Advice) -> str:
    """The fit as a page of HTML. `reading` says how the file was read."""
    summary, layout = findings.summary, findings.model.layout
    warnings = findings.warnings(advice)
    formula = [f"Formula: {layout.schema.formula}"] if layout.schema.formula else []
    return page(
        f"Predicting {target_words(layout)}",
        opening(findings, sample_of(layout, findings.sample)),
        paragraphs([_caution(warnings)], "caution"),
        section("How the file was read", paragraphs([*reading, *findings.reading_notes()])),
        section("Warnings", paragraphs(warnings, "caution")),
        section("Suggestions", paragraphs(findings.notes(advice))),
        section(
            "Coefficients",
            paragraphs(formula, "aside"),
            summary_tables(summary, _LISTED_TERMS),
            paragraphs([findings.held_out_text(), _how(findings), *choice_lines(findings.model)], "aside"),
        ),
        section("Pictures", gallery(_pictures(findings))),
    )


def _caution(warnings: Sequence[str]) -> str:
    if not warnings:
        return ""
    return f"Read the {'warning' if len(warnings) == 1 else 'warnings'} below before relying on this."


def _how(findings: Findings) -> str:
    """Say by which method and settings the model was fitted."""
    model, settings = findings.model, findings.model.settings
    facts = [f"loss {settings.loss}"]
    if settings.loss == "quantile":
        facts.append(f"quantile {settings.quantile:g}")
    if settings.loss == "tweedie":
        facts.append(f"power {settings.power:g}")
    if settings.alpha:
        facts.append(f"alpha {model.alpha:g}, l1_ratio {settings.l1_ratio:g}")
    if settings.positive:
        facts.append("no negative coefficients")
    return f"Fitted in {counted(model.n_iter, 'epoch')}, with method {model.method}, {', '.join(facts)}."


def _misses(findings: Findings, data: Table) -> Iterator[str]:
    model, criterion = findings.model, findings.criterion
    if model.layout.link:
        yield picture(
            partial(plot.calibration, model, data),
            "Whether the predictions come true. Each dot, a tenth of the rows, should be near the line.",
        )
        return
    on_the_line, band = "The nearer the line, the better.", "An even band is good"
    if criterion.is_pinball and criterion.quantile is not None:
        share = f"{criterion.quantile * 100:g}% of the rows"
        on_the_line, band = (
            f"{share} should be above the line.",
            f"All along, {share} should be below the line",
        )
    yield picture(partial(plot.predicted, model, data), f"Predicted against actual. {on_the_line}")
    fault = "a bend" if criterion.is_pinball else "a bend or a fan"
    yield picture(
        partial(plot.residuals, model, data),
        f"What the model misses. {band}; {fault} is a pattern that it has not caught.",
    )


def _pictures(findings: Findings) -> Iterator[str]:
    model = findings.model
    data = Table(findings.rows, model.layout)
    yield from _misses(findings, data)
    yield from _along_leading_columns(findings, data)
    yield from _coefficients(findings)
    if model.tuning:
        yield picture(
            partial(plot.penalty_path, model),
            "The held-out error and the coefficients under each penalty.",
            PATH_HEIGHT,
            has_panels=True,
        )
    if model.n_iter > 2:
        yield picture(partial(plot.loss, model), "The loss after each epoch of the descent.")
    if model.settings.textbook and np.ptp(model.history["learning_rate"]):
        yield picture(partial(plot.schedule, model), "The learning rate in each epoch.")


def _along_leading_columns(findings: Findings, data: Table) -> Iterator[str]:
    model, entangled = findings.model, entangled_inputs(findings)
    numeric = [name for name in numeric_inputs(model.layout) if name not in entangled]
    leading = [each.column for each in findings.summary.leading if each.column in numeric]
    for column in leading[:_DRAWN_COLUMNS] or numeric[:1]:
        caption = "The rows and the fit."
        if model.layout.classes and len(model.layout.schema.inputs.names) > 1:
            caption = "The rows, and the chance along one column while the others are at their means."
        elif len(model.layout.schema.inputs.names) > 1:
            caption = (
                "The fit along one column. The dots are adjusted values, not the actual ones: each row is "
                "moved by what the model makes of its other columns."
            )
        yield picture(partial(plot.fit, model, data, column=column), caption)


def _coefficients(findings: Findings) -> Iterator[str]:
    """Draw the terms that mean something by themselves, and that more than a handful of rows have."""
    model, summary = findings.model, findings.summary
    schema = model.layout.schema
    if model.settings.degree > 1 or not schema.n_features:
        return
    spreads, n_rows = term_spreads(findings.sample, model.basis), summary.rows_used
    # An indicator's variance is p·(1 − p), where p is its share of the rows.
    least = (handful(n_rows) + 0.5) / n_rows
    is_rare = ~numeric_features(model.layout) & (
        np.square(spreads[: schema.n_features]) < least * (1 - least)
    )
    in_products = {name for names in inputs_of_terms(model.layout) if len(names) > 1 for name in names}
    is_alone = np.array([in_products.isdisjoint(names) for names in inputs_of_terms(model.layout)])
    is_alone &= [column.kind != "compound" for column in schema.columns]
    names = list(summary.terms)[-len(spreads) :]
    is_identified = ~np.isin(names[: schema.n_features], summary.not_identified)
    entangled = entangled_inputs(findings)  # which covers absorbed levels too
    is_alone &= [entangled.keys().isdisjoint(inputs) for inputs in inputs_of_terms(model.layout)]
    shown = np.flatnonzero(is_alone[list(schema.feature_columns)] & ~is_rare & is_identified)
    if len(shown) < 2:
        return
    drawn = shown[np.argsort(-abs(model.raw[0, 1 + shown]) * spreads[shown], kind="stable")[:_DRAWN_TERMS]]
    steps, labels = zip(*(_step(findings, at, names[at], spreads[at]) for at in drawn), strict=True)
    terms = {label: summary.terms[names[at]] for at, label in zip(drawn, labels, strict=True)}
    sentences = ["What each column does to the prediction, with the others unchanged."]
    if numeric_features(model.layout)[drawn].any():
        sentences.append("A number rises by the amount shown, which is a usual step for it.")
    if any(schema.columns[schema.feature_columns[at]].kind == "category" for at in drawn):
        base = "a typical one" if schema.every_level else "the one named under the coefficients"
        sentences.append(f"A level is set against {base}.")
    if summary.covariance:
        sentences.append("Where a line crosses 0, the effect could be chance.")
    if len(drawn) < len(shown):
        sentences.append(f"These are the {len(drawn)} that explain most.")
    draw = partial(draw_effects, terms=terms, level=summary.level, steps=np.array(steps), layout=model.layout)
    yield picture(draw, " ".join(sentences))


def _step(findings: Findings, feature: int, name: str, spread: float) -> tuple[float, str]:
    """Return a round step of about one standard deviation in a feature, and its name with that step."""
    layout = findings.model.layout
    if not numeric_features(layout)[feature]:
        return 1.0, name
    step = float(f"{spread:.1g}")
    if step < 1 and not findings.sample.total(partial(_has_fractions, feature), or_):  # such as 0 and 1
        step = 1.0
    is_date = layout.schema.columns[layout.schema.feature_columns[feature]].kind == "date"
    return step, f"{name} +{number(step)}{' days' if is_date else ''}"


def _has_fractions(feature: int, block: Block) -> bool:
    return bool((feature_values(feature, block) % 1).any())
