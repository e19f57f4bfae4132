"""The first screen of a fit's report: how well the model predicts, and what matters most, in plain words."""

from gradfit.analysis.columns.effects import Effects
from gradfit.analysis.columns.importance import inputs_by_term, leading_columns
from gradfit.analysis.criterion import MAE
from gradfit.analysis.display import counted, listed, number, per_cent
from gradfit.analysis.findings import Findings
from gradfit.analysis.summary import Summary
from gradfit.analysis.survey.sample import Sample
from gradfit.inputs.table import Layout
from gradfit.problem.formula.expression import Call
from gradfit.report.page import bars, paragraphs

_TOLD_COLUMNS = 5
_NEARLY_ALL = 0.999  # an R² above this would print as 100.0%


def opening(findings: Findings, sample: Sample) -> str:
    """The HTML of the first screen. `sample` has some of the rows that were fitted."""
    return paragraphs([_quality(findings), _on_new_rows(findings)], "result") + _leading(findings, sample)


def target_words(layout: Layout) -> str:
    """The target's name, without the I() that a formula needs round arithmetic."""
    response = layout.formula.response if layout.formula and not layout.transform else None
    return (
        str(response.argument)
        if isinstance(response, Call) and response.function == "I"
        else layout.own_targets[0]
    )


def _quality(findings: Findings) -> str:
    """Say how well the model fits its own rows."""
    summary, settings, own = findings.summary, findings.model.settings, findings.summary.own_terms
    layout = findings.model.layout
    shape = "A model" if layout.schema.formula or layout.link else "A linear model"
    if settings.degree > 1:
        shape = f"A polynomial of degree {settings.degree}"
    columns, rows = counted(len(layout.schema.inputs.names), "column"), counted(summary.rows_used, "row")
    if not layout.schema.n_features:
        columns = "no column"
    model, target = f"{shape} of {columns}, fitted to {rows},", target_words(layout)
    if own and layout.classes:
        sentences = [f"{model} predicts the chance that {target} is {layout.classes[1]}.", _ranking(own.auc)]
    elif own and own.quantile is not None:
        sentences = [
            f"{model} predicts the value of {target} that {own.quantile * 100:g}% of rows should not exceed.",
            f"In fact {own.coverage:.1%} are at or below it.",
        ]
    else:
        sentences = [f"{model} {_explains(findings, target)}.", _typical_miss(summary)]
    if not summary.converged:
        sentences.append("The fit stopped before it converged.")
    return " ".join(sentences)


def _ranking(auc: float | None) -> str:
    if auc is None:
        return "The rows are all of one class."
    return f"Of two rows, one of each class, it tells which is which {auc:.1%} of the time (AUC)."


def _explains(findings: Findings, target: str) -> str:
    summary, transform = findings.summary, findings.model.layout.transform
    if findings.criterion == MAE:
        return f"predicts the typical {target}, and gives extreme rows little say"
    if summary.deviance is not None and summary.null_deviance:  # R² would credit it with an exposure's part
        explained = max(1 - summary.deviance / summary.null_deviance, 0.0)
        return f"explains {explained:.1%} of the deviance of {target}"
    share = f"{summary.r2:.1%}" if summary.r2 > 0 else "none"
    if _NEARLY_ALL < summary.r2 < 1:
        share = f"over {_NEARLY_ALL:.1%}"
    about = " about zero" if summary.r2_about == "zero" else ""
    scale = {None: "", "sqrt": ", on the scale of its square root"}.get(transform, ", on a logarithmic scale")
    return f"explains {share} of the variation in {target}{about}{scale}"


def _typical_miss(summary: Summary) -> str:
    own = summary.own_terms
    miss = f"On average it is off by {number((own or summary).mae, 3)}"
    if own and own.relative_error is not None:
        return f"{miss}. In relative terms, a typical row is off by {per_cent(own.relative_error)}."
    return f"{miss}."


def _on_new_rows(findings: Findings) -> str:
    """Say how well a trial fit predicted rows that it had not seen."""
    held, criterion = findings.held_out, findings.criterion
    if not held:
        return ""
    rows = "rows that were"
    if held.latest_by:
        rows = f"the latest rows by {listed([held.latest_by])}, which were"
    error, baseline = number(held.error, 3), number(held.baseline_error, 3)
    start = f"On {rows} kept out of a trial fit,"
    if criterion.loss.link:
        ranking = "" if held.auc is None else f" Its AUC there was {held.auc:.1%}."
        return (
            f"{start} its {criterion.name} (lower is better) was {error}, against {baseline} for always "
            f"guessing the average.{ranking}"
        )
    if held.coverage is not None:
        return (
            f"{start} {held.coverage:.1%} were at or below it. Its pinball loss there (lower is better) was "
            f"{error}, against {baseline} for always guessing the {criterion.constant}."
        )
    miss = f"{start} it was off by {number(held.mae, 3)}"
    if criterion == MAE:
        return f"{miss}, against {baseline} for always guessing the median."
    return (
        f"{miss}. Counting large misses more (RMSE), that is {error}, against {baseline} for always guessing "
        "the average."
    )


def _leading(findings: Findings, sample: Sample) -> str:
    """The columns that explain most, each with its share and with what it does to the prediction."""
    summary, model = findings.summary, findings.model
    subject = f"odds of {model.layout.classes[1]} are" if model.layout.classes else "prediction is"
    effects = Effects(model, sample, summary.rows_used, summary.not_identified)
    if len(model.layout.schema.inputs.names) == 1:
        is_real = summary.converged and leading_columns(model, 0, sample, summary.rows_used)
        words = effects.of(model.layout.schema.inputs.names[0]) if is_real else ""
        return paragraphs([words and f"The {subject} {words}. That shows association, not cause."], "result")
    rows, entangled = [], entangled_inputs(findings)
    for each in summary.leading[:_TOLD_COLUMNS]:
        if others := entangled.get(each.column):
            words = f"changed by it, but its effect cannot be told apart from that of {listed(others, 3)}"
        else:
            words = effects.of(each.column) or f"different for different values of {listed([each.column])}"
            words += ", though that could be chance" if _could_be_chance(findings, each.column) else ""
        rows.append((each.column, each.share, words))
    if not rows:
        return ""
    header = "What matters most", "Share of what is explained", f"Other columns unchanged, the {subject}"
    return bars(header, rows) + paragraphs(["These show association, not cause."], "aside")


def _could_be_chance(findings: Findings, column: str) -> bool:
    """Whether every term of an input fails its test, with the standard errors that were asked for."""
    summary, layout = findings.summary, findings.model.layout
    terms = inputs_by_term(layout).items()
    tests = [summary.columns.get(term) for term, inputs in terms if column in inputs]
    return all(test and test.p_value is not None and test.p_value > 1 - summary.level for test in tests)


def entangled_inputs(findings: Findings) -> dict[str, list[str]]:
    """For each input that is collinear with others, and not just in a few of its levels, those others."""
    summary, layout = findings.summary, findings.model.layout
    inputs = inputs_by_term(layout)
    found: dict[str, list[str]] = {}
    for group, levels in zip(summary.collinear, summary.collinear_levels, strict=True):
        names = list(dict.fromkeys(name for term in group for name in inputs[term]))
        if len(names) > 1 and not levels:
            found |= {name: [other for other in names if other != name] for name in names}
    return found
