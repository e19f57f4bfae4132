"""`gradfit compare`"""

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
    from gradfit.cli.account import report_lines, tell_of_reading
    from gradfit.cli.advice import advice_for
    from gradfit.cli.outputs import check_output, write_report
    from gradfit.cli.reading import column_choices, open_table, select
    from gradfit.cli.settings import given_settings, with_default_loss
    from gradfit.inputs.scanned import dataset_table, reading_notes

    for name in _VARIED:
        given[name] = [word for text in given[name] for word in _values_in(name, text)]
    Plan(given_settings(given))  # which checks them, before the wait for the file
    check_output(report, "HTML", given["files"])
    table = open_table(given)
    # The choices are checked for every formula, and differ in nothing but that.
    formulas = given["formula"] or [None]
    choices, *_ = (column_choices(table, given | {"formula": each}) for each in formulas)
    plan = Plan(given_settings(with_default_loss(given, choices["classes"])))
    datasets = []

    def read(settings: "Settings") -> "Table":
        choices["formula"] = settings.formula
        datasets.append(select(table, **choices))
        if len(formulas) == 1:
            tell_of_reading(datasets[0])
        return dataset_table(datasets[-1], settings)

    comparison = plan.run(read)
    dataset = datasets[-1]  # which has the columns of every formula
    if len(formulas) > 1:
        tell_of_reading(dataset)

    if as_json:
        console.result_as_json(comparison.to_dict() | {"rows_dropped": dataset.reading["rows_dropped"]})
    else:
        console.remark([""])
        console.result(comparison.text())
    console.note(comparison.shortfalls())
    if report:
        from gradfit.report.comparison import comparison_report

        reading = report_lines(dataset) + reading_notes(dataset.reading)
        write_report(report, comparison_report(comparison, reading, advice_for(dataset, given["drop"])))


def _values_in(setting: str, text: str) -> list[str]:
    """Split a list of values at its commas, unless those are in a formula or between constants."""
    if setting == "formula" or ":" in text or "(" in text:
        return [text]
    words = [word for word in text.split(",") if word.strip()]
    return words or [text]
