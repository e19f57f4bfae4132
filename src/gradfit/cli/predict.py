"""`gradfit predict`"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from gradfit.cli import console, options
from gradfit.cli.options import option

if TYPE_CHECKING:
    import numpy as np

    from gradfit.tables.scan import Batch, Scan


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
@options.offset
@options.reading
def predict(model_file: str, output: str | None, interval: float | None, **given: Any) -> None:
    """Add a saved model's predictions to a table, as CSV.

    Columns are matched by name. Every row is kept, in order; one that lacks an input gets no prediction.
    If the table has the column that --weight named in the fit, each interval is for its row's weight.

    \b
      gradfit predict model.json new.csv -o priced.csv --interval 0.95
    """
    import numpy as np

    from gradfit.analysis.display import counted, listed
    from gradfit.analysis.extrapolation import Extrapolation
    from gradfit.cli import inputs
    from gradfit.errors import DataWarning
    from gradfit.inputs.scanned import Scoring
    from gradfit.model.atomic import replacing
    from gradfit.model.file.loading import load
    from gradfit.model.intervals import Intervals
    from gradfit.rows.host import make_block
    from gradfit.tables import writing
    from gradfit.tables.threads import in_order

    output = None if output == "-" else output
    inputs.check_output(output, "CSV", [model_file, *given["files"]])
    model = load(model_file)
    intervals = None if interval is None else Intervals.of(model, interval)
    scoring = Scoring(inputs.open_table(given), model.layout, given["offset"])
    weights = _weights(scoring.scan, model.layout.weight_column, intervals.mean_weight) if intervals else None
    extrapolation = Extrapolation(model)
    added = _added_names(model.layout.own_targets, with_bounds=intervals is not None)

    def weighed() -> Iterator[tuple["Batch", np.ndarray | None]]:
        for batch in scoring:
            yield (
                batch,
                None if weights is None else weights[scoring.rows - len(batch.missing) : scoring.rows],
            )

    def answer(work: tuple["Batch", np.ndarray | None]) -> tuple["Batch", np.ndarray, Any]:
        """The batch, its predictions, and its lines of output. Several of these run at once."""
        batch, weight = work
        fitted = model.predict(batch.X)
        predictions = model.layout.to_own_units(fitted, batch.offset)
        results = predictions[:, None]
        if intervals:
            bounds = intervals.around(fitted, make_block(batch.X, None, weight, intervals.basis, 1))
            bounds = model.layout.to_own_units(bounds, batch.offset)
            results = np.concatenate([results, bounds.swapaxes(1, 2)], axis=1)
        return batch, predictions, writing.lines(batch.cells, results.reshape(len(added), -1), batch.missing)

    with (
        replacing(output) if output else nullcontext() as file,
        console.row_counter("predicting") as progress,
        warnings.catch_warnings(record=True, action="default", category=DataWarning) as caught,
    ):
        write: Any = file.write if file else console.result_as_bytes
        for number, (batch, predictions, lines) in enumerate(in_order(answer, weighed())):
            if number == 0:
                write(writing.header_line(_header(batch.cells.column_names, added)))
            write(lines)
            extrapolation.add(batch.X, predictions, ~batch.missing)
            progress(scoring.rows)

    console.note(scoring.scan.notes)
    console.warn(scoring.warnings())
    console.warn(dict.fromkeys(str(each.message) for each in caught))
    console.note(extrapolation.notes())
    if weights is not None:
        console.note([f"Each interval is for the row's own {listed([model.layout.weight_column or ''])}."])
    elif intervals and intervals.mean_weight != 1:
        console.note(["The model was fitted with weights, and these intervals are for rows of mean weight."])
    if output:
        console.remark([f"Wrote {counted(scoring.rows, 'row')} to {output}."])


def _weights(scan: "Scan", column: str | None, mean_weight: float) -> "np.ndarray | None":
    """Each row's weight, or None if the table has no such column. An empty cell is the mean weight."""
    import numpy as np

    from gradfit.analysis.display import listed
    from gradfit.errors import InputError
    from gradfit.tables.terms.schema import Schema

    if column is None or not scan.has_named_column(column):
        return None
    batches = scan.rows(Schema.numeric([column]))
    parts = [np.where(batch.missing, mean_weight, np.ravel(np.asarray(batch.X))) for batch in batches]
    weights = np.concatenate([np.zeros(0), *parts])
    if (negative := weights < 0).any():
        raise InputError(
            f"Column {listed([column])} has a negative weight in row {negative.argmax() + 1:,} of the data. "
            "Correct or empty it."
        )
    return weights


def _added_names(targets: Sequence[str], with_bounds: bool) -> list[str]:
    """The names of the columns that are added to the table."""
    stems = [f"prediction_{name}" for name in targets] if len(targets) > 1 else ["prediction"]
    suffixes = ["", "_low", "_high"] if with_bounds else [""]
    return [stem + suffix for stem in stems for suffix in suffixes]


def _header(own: list[str], added: list[str]) -> list[str]:
    """The names of the output's columns. The added ones keep theirs, so the table's own give way."""
    names = list(own)
    for at, name in enumerate(own):
        if name in added:
            while names[at] in added or names.count(names[at]) > 1:
                names[at] += "_old"
            console.note([f"The table's own column '{name}' is now called '{names[at]}'."])
    return names + added
