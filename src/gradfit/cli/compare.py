"""`gradfit compare`"""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from gradfit.cli import console, options

if TYPE_CHECKING:
    from gradfit.inputs.table import Table
    from gradfit.problem.settings import Settings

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
    "formula",
)


@click.command(cls=options.Command)
@options.files
@options.columns
@options.report
@options.as_json
@options.settings(*_VARIED)
@options.reading
def compare(report: str | None, as_json: bool, **given: Any) -> None:
    """Run several methods, rates, degrees or formulas side by side.

    By default: batch descent, mini-batch and SGD, with plain steps on standardised columns, and the default
    fit. To vary something else, repeat its option or list values with commas: --method, --learning-rate,
    --batch-size, --optimizer, --degree, --alpha, --l1-ratio, --loss, --quantile or --power.
    Repeat --formula to judge several on the same rows and folds.

    \b
      gradfit compare houses.csv --target price --report methods.html
      gradfit compare houses.csv --target price --learning-rate 1e-7,1e-5,1e-3
      gradfit compare houses.csv --target price --use area --degree 1,2,10
      gradfit compare houses.csv --formula "price ~ area" --formula "log(price) ~ log(area)"
    """
    from gradfit.analysis.comparing.plan import Plan
    from gradfit.cli import inputs
    from gradfit.inputs.scanned import dataset_table, reading_notes

    for name in _VARIED:
        given[name] = [
            word for text in given[name] for word in ([text] if name == "formula" else _split(text))
        ]
    Plan(inputs.given_settings(given))  # which checks them, before the wait for the file
    inputs.check_output(report, "HTML", given["files"])
    table = inputs.open_table(given)
    choices = [inputs.column_choices(table, given | {"formula": each}) for each in given["formula"] or [None]]
    plan = Plan(inputs.given_settings(inputs.with_default_loss(given, choices[0]["classes"])))
    datasets = []

    def read(settings: "Settings") -> "Table":
        choices[0]["formula"] = settings.formula
        datasets.append(inputs.quietly_selected(table, **choices[0]))
        if len(choices) == 1:
            inputs.tell_of_reading(datasets[0])
        return dataset_table(datasets[-1], settings)

    comparison = plan.run(read)
    dataset = datasets[-1]  # which has the columns of every formula
    if len(choices) > 1:
        inputs.tell_of_reading(dataset)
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
