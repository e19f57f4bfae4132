"""`gradfit compare`"""

from functools import partial
from typing import Any

import click

from gradfit.cli import console, options

_VARIED = (
    "method",
    "learning_rate",
    "batch_size",
    "optimizer",
    "degree",
    "alpha",
    "l1_ratio",
    "loss",
    "quantile",
    "power",
)


@click.command(cls=options.Command)
@options.files
@options.columns
@options.report
@options.as_json
@options.settings(*_VARIED)
@options.reading
def compare(report: str | None, as_json: bool, **given: Any) -> None:
    """Run several methods, rates or degrees side by side.

    By default: batch descent, mini-batch and SGD, with plain steps on standardised columns, and the default
    fit. To vary something else, repeat its option or list values with commas: --method, --learning-rate,
    --batch-size, --optimizer, --degree, --alpha, --l1-ratio, --loss, --quantile or --power.

    \b
      gradfit compare houses.csv --target price --report methods.html
      gradfit compare houses.csv --target price --learning-rate 1e-7,1e-5,1e-3
      gradfit compare houses.csv --target price --use area --degree 1,2,10
    """
    from gradfit.analysis.comparing.plan import Plan
    from gradfit.cli import inputs
    from gradfit.inputs.scanned import dataset_table, reading_notes

    for name in _VARIED:
        given[name] = [word for text in given[name] for word in _split(text)]
    Plan(inputs.given_settings(given))  # which checks them, before the wait for the file
    inputs.check_output(report, "HTML", given["files"])
    dataset = inputs.read_dataset(given)
    plan = Plan(inputs.given_settings(inputs.with_default_loss(given, dataset)))
    comparison = plan.run(dataset_table(dataset, plan.shared))
    if as_json:
        console.result_as_json(comparison.to_dict() | {"rows_dropped": dataset.reading["rows_dropped"]})
    else:
        console.remark([""])
        console.result(comparison.text())
    console.note(comparison.shortfalls())
    if report:
        from gradfit.report.comparison import comparison_report

        reading = [*inputs.account(dataset), *reading_notes(dataset.reading)]
        advice = partial(inputs.advice, inputs.further_columns(dataset, given["drop"]))
        inputs.write_report(report, comparison_report(comparison, reading, advice))


def _split(text: str) -> list[str]:
    """Split a list of values at its commas, unless they are a schedule's or an optimizer's constants."""
    if ":" in text or "(" in text:
        return [text]
    words = [word for word in text.split(",") if word.strip()]
    return words or [text]
