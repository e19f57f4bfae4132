"""`gradfit predict`"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from gradfit.cli import console, options
from gradfit.cli.options import option
from gradfit.errors import DataWarning, InputError


@click.command(cls=options.Command)
@options.model_file
@options.files
@option("Output", "-o --output", "OUT.csv", "Write to this file, and not to standard output.")
@option(
    "Output",
    "--interval",
    "P",
    "Add bounds that hold the true value with this probability, such as 0.95.",
    type=float,
)
@option("Output", "--mean", None, "Make those bounds for the mean of such rows, and not for one new row.")
@option(
    "Output", "--residuals", None, "Add the true value less the prediction. The table must have the target."
)
@options.offset
@options.reading
def predict(
    model_file: str, output: str | None, interval: float | None, mean: bool, residuals: bool, **given: Any
) -> None:
    """Add a saved model's predictions to a table, as CSV.

    Columns are matched by name. Every row is kept, in order; one that lacks an input gets no prediction,
    nor does one in which the formula has no value, as for log(0).
    If the table has the column that --weight named in the fit, each interval is for its row's weight.

    \b
      gradfit predict model.json new.csv -o priced.csv --interval 0.95
    """
    from gradfit.analysis.display import counted
    from gradfit.analysis.validation.extrapolation import Extrapolation
    from gradfit.cli.added_columns import AddedColumns
    from gradfit.cli.outputs import check_output
    from gradfit.cli.reading import open_table
    from gradfit.inputs.scanned import Scoring
    from gradfit.model.file.loading import load
    from gradfit.model.intervals import Intervals
    from gradfit.tables.threads import in_order

    output = None if output == "-" else output
    check_output(output, "CSV", [model_file, *given["files"]])
    if mean and interval is None:
        raise InputError("--mean has no effect without --interval. Give its level, as in --interval 0.95.")
    model = load(model_file)
    intervals = None if interval is None else Intervals.of(model, interval, mean)
    table = open_table(given)
    added = AddedColumns(model, table, intervals, mean, residuals)
    scoring = Scoring(table, model.layout, given["offset"], added.needed_columns)
    extrapolation = Extrapolation(model)

    with (
        _writer(output) as write,
        console.row_counter("predicting") as progress,
        warnings.catch_warnings(record=True, action="default", category=DataWarning) as caught,
    ):
        for number, answer in enumerate(in_order(added.answer, added.checked(scoring))):
            batch = answer.batch
            if number == 0:
                write(added.header_line(batch.cells.column_names))
            write(answer.lines)
            extrapolation.add(batch.X, answer.predictions, ~batch.missing)
            progress(scoring.rows)

    console.note(table.notes)
    console.warn(scoring.warnings())
    console.warn(dict.fromkeys(str(each.message) for each in caught))
    console.note(extrapolation.notes())
    console.note(added.notes())
    if output:
        console.remark([f"Wrote {counted(scoring.rows, 'row')} to {output}."])


@contextmanager
def _writer(path: str | None) -> Iterator[Callable[[bytes | memoryview], object]]:
    """Give a function that writes to a file, which appears only once it is whole, or to standard output."""
    from gradfit.model.atomic import replacing

    if path is None:
        yield console.result_as_bytes
        return
    with replacing(path) as file:
        yield file.write
