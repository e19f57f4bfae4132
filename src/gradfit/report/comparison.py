"""The report of a comparison."""

from collections.abc import Iterator, Sequence
from functools import partial

from gradfit import plot
from gradfit.analysis.comparison import Comparison
from gradfit.analysis.statistics import summaries
from gradfit.analysis.survey import Survey
from gradfit.report.page import gallery, page, paragraphs, picture, section, table

_DRAWN_RUNS = 12


def comparison_report(comparison: Comparison, reading: Sequence[str]) -> str:
    """`reading` says how the file was read."""
    return page(
        f"Predicting {comparison.data.layout.targets[0]}: a comparison by {comparison.varied}",
        paragraphs([comparison.verdict()], "result"),
        table(comparison.table(), "runs"),
        paragraphs(comparison.notes, "aside"),
        section("How the file was read", paragraphs(reading)),
        section("Warnings", paragraphs(comparison.shortfalls(), "caution")),
        _coefficients(comparison),
        section("Pictures", gallery(_pictures(comparison))),
    )


def _coefficients(comparison: Comparison) -> str:
    if not ((best := comparison.best) and best.model):
        return ""
    rows = comparison.data.rows.with_basis(best.model.layout.raw)
    summary = summaries(Survey.of(best.model, rows))[0]
    return section(
        f"Coefficients of the best run: {best.label}",
        paragraphs(summary.warnings(), "caution"),
        table(summary.table(), "terms"),
        paragraphs([*summary.footnotes(), summary.scores().replace("   ", " · ")], "aside"),
    )


def _pictures(comparison: Comparison) -> Iterator[str]:
    shown = comparison.thinned(_DRAWN_RUNS)
    some = f" Of the {len(comparison)} runs, {len(shown)} are drawn." * (len(shown) < len(comparison))
    height = 3.7 + 0.15 * max(len(shown) - 4, 0)
    if not comparison.optimum:
        yield picture(
            partial(plot.comparison, shown),
            f"Error on the rows fitted and on held-out rows. Held-out error decides.{some}",
        )
        if comparison.best and min(comparison.data.layout.schema.groups) < 0:
            yield picture(partial(plot.fit, shown), f"The rows, and each model's curve.{some}", height)
        return
    yield picture(
        partial(plot.comparison, shown),
        f"How far each run is from the optimum after each epoch. Lower is nearer.{some}",
        height,
    )
    yield picture(partial(plot.loss, shown, x="time"), "The same, by the time taken.", height)
    if comparison.best:
        yield picture(
            partial(plot.contours, shown), "Each run's path across the contours of the loss.", height + 0.3
        )
    if any(callable(run.settings.learning_rate) for run in shown):
        yield picture(partial(plot.schedule, shown), "The learning rate in each epoch.", height)
