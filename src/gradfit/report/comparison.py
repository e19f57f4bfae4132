"""The report of a comparison."""

from collections.abc import Iterator, Sequence
from functools import partial

from gradfit import plot
from gradfit.analysis.advice import Advice
from gradfit.analysis.comparing.comparison import Comparison
from gradfit.analysis.statistics import summaries_of
from gradfit.plot.section import numeric_inputs
from gradfit.report.page import gallery, page, paragraphs, picture, section, summary_tables, table

_DRAWN_RUNS = 12  # more lines than this cannot be told apart

# A picture's height in inches has room for a legend of four runs, and grows with each further one.
_HEIGHT, _RUNS_IN_HEIGHT, _HEIGHT_PER_RUN = 3.7, 4, 0.15
_CONTOUR_KEY_HEIGHT = 0.3  # for the marks of the start and the minimum


def comparison_report(comparison: Comparison, reading: Sequence[str], advice: Advice) -> str:
    """The comparison as a page of HTML. `reading` says how the file was read."""
    return page(
        f"Predicting {comparison.data.layout.own_targets[0]}: a comparison by {comparison.varied}",
        paragraphs([comparison.verdict()], "result"),
        table(comparison.table(), "runs"),
        paragraphs(comparison.notes, "aside"),
        section("How the file was read", paragraphs(reading)),
        section("Warnings", paragraphs(comparison.shortfalls(), "caution")),
        _coefficients(comparison, advice),
        section("Pictures", gallery(_pictures(comparison))),
    )


def _coefficients(comparison: Comparison, advice: Advice) -> str:
    """The section on the best run's coefficients, if any run gave a model."""
    best = comparison.best
    if not (best and best.model):
        return ""
    rows = comparison.data.rows.with_basis(best.model.layout.raw)
    summary = summaries_of(best.model, rows)[0]
    return section(
        f"Coefficients of the best run: {best.label}",
        paragraphs(summary.warnings(advice), "caution"),
        summary_tables(summary),
    )


def _pictures(comparison: Comparison) -> Iterator[str]:
    shown = comparison.thinned(_DRAWN_RUNS)
    some = ""
    if len(shown) < len(comparison):
        some = f" Of the {len(comparison)} runs, {len(shown)} are drawn."
    height = _HEIGHT + _HEIGHT_PER_RUN * max(len(shown) - _RUNS_IN_HEIGHT, 0)
    if not comparison.optimum:  # the runs are different models, and not ways to fit the same one
        decides = " Held-out error decides." if comparison.best else ""
        yield picture(
            partial(plot.comparison, shown),
            f"Error on the rows fitted and on held-out rows.{decides}{some}",
        )
        layout = comparison.data.layout
        columns = {run.model.layout.schema.inputs.names for run in shown if run.model}
        if columns == {layout.schema.inputs.names} and numeric_inputs(layout):
            yield picture(partial(plot.fit, shown), f"The rows, and each model's curve.{some}", height)
        return
    yield picture(
        partial(plot.comparison, shown),
        f"How far each run is from the optimum after each epoch. Lower is nearer.{some}",
        height,
    )
    yield picture(partial(plot.loss, shown, x="time"), "The same, by the time taken.", height)
    if comparison.best and comparison.data.layout.schema.n_features:
        yield picture(
            # Bare contours keep the page quick to write, and half the size.
            partial(plot.contours, shown, shade=False, values=False),
            "Each run's path across the contours of the loss.",
            height + _CONTOUR_KEY_HEIGHT,
        )
    if any(callable(run.settings.learning_rate) for run in shown):
        yield picture(partial(plot.schedule, shown), "The learning rate in each epoch.", height)
