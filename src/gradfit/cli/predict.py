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

    from gradfit.inputs.table import Layout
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
    import numpy as np

    from gradfit.analysis.display import counted, listed
    from gradfit.analysis.validation.extrapolation import Extrapolation
    from gradfit.cli import inputs
    from gradfit.errors import DataWarning, InputError
    from gradfit.inputs.scanned import Scoring
    from gradfit.model.atomic import replacing
    from gradfit.model.file.loading import load
    from gradfit.model.intervals import Intervals
    from gradfit.rows.host import make_block
    from gradfit.tables import writing
    from gradfit.tables.threads import in_order

    output = None if output == "-" else output
    inputs.check_output(output, "CSV", [model_file, *given["files"]])
    if mean and interval is None:
        raise InputError("--mean has no effect without --interval. Give its level, as in --interval 0.95.")
    model = load(model_file)
    intervals = None if interval is None else Intervals.of(model, interval, mean)
    scoring = Scoring(inputs.open_table(given), model.layout, given["offset"])
    weights = _weights(scoring.scan, model.layout, intervals.mean_weight) if intervals and not mean else None
    true_values = _true_values(scoring.scan, model.layout) if residuals else None
    extrapolation = Extrapolation(model)
    suffixes = ["_mean_low", "_mean_high"] if mean else ["_low", "_high"]
    added = _added_names(model.layout.own_targets, suffixes if intervals else [], residuals)

    def numbered() -> Iterator[tuple["Batch", slice]]:
        for batch in scoring:
            yield batch, slice(scoring.rows - len(batch.missing), scoring.rows)

    def answer(work: tuple["Batch", slice]) -> tuple["Batch", np.ndarray, Any]:
        """The batch, its predictions, and its lines of output. Several of these run at once."""
        batch, rows = work
        fitted = model.predict(batch.X)
        predictions = model.layout.to_own_units(fitted, batch.offset)
        results = predictions[:, None]
        if intervals:
            weight = None if weights is None else weights[rows]
            bounds = intervals.around(fitted, make_block(batch.X, None, weight, intervals.basis, 1))
            bounds = model.layout.to_own_units(bounds, batch.offset)
            results = np.concatenate([results, bounds.swapaxes(1, 2)], axis=1)
        if true_values is not None:
            results = np.concatenate([results, (true_values[:, rows] - predictions)[:, None]], axis=1)
        return batch, predictions, writing.lines(batch.cells, results.reshape(len(added), -1), batch.missing)

    with (
        replacing(output) if output else nullcontext() as file,
        console.row_counter("predicting") as progress,
        warnings.catch_warnings(record=True, action="default", category=DataWarning) as caught,
    ):
        write: Any = file.write if file else console.result_as_bytes
        for number, (batch, predictions, lines) in enumerate(in_order(answer, numbered())):
            if number == 0:
                write(writing.header_line(_header(batch.cells.column_names, added)))
            write(lines)
            extrapolation.add(batch.X, predictions, ~batch.missing)
            progress(scoring.rows)

    console.note(scoring.scan.notes)
    console.warn(scoring.warnings())
    console.warn(dict.fromkeys(str(each.message) for each in caught))
    console.note(extrapolation.notes())
    if classes := model.layout.classes:
        console.note([f"Each prediction is the chance of {listed([str(classes[1])])}."])
    if weights is not None:
        console.note([f"Each interval is for the row's own {listed([model.layout.weight_column or ''])}."])
    elif intervals and not mean and intervals.mean_weight != 1:
        console.note(["The model was fitted with weights, and these intervals are for rows of mean weight."])
    if output:
        console.remark([f"Wrote {counted(scoring.rows, 'row')} to {output}."])


def _numbers(scan: "Scan", layout: "Layout", names: Sequence[str]) -> "np.ndarray":
    """Read some columns whole, as (columns, rows), with NaN for a gap."""
    import numpy as np

    from gradfit.tables.terms.column import Column
    from gradfit.tables.terms.schema import Schema

    columns = []
    for name in names:
        schema = Schema((Column(name),), file_width=len(scan.names), na=layout.schema.inputs.na)
        parts = [
            np.where(batch.missing, np.nan, np.ravel(np.asarray(batch.X))) for batch in scan.rows(schema)
        ]
        columns.append(np.concatenate([np.zeros(0), *parts]))
    return np.array(columns)


def _weights(scan: "Scan", layout: "Layout", mean_weight: float) -> "np.ndarray | None":
    """Each row's weight, or None if the table has no such column. An empty cell is the mean weight."""
    import numpy as np

    from gradfit.analysis.display import listed
    from gradfit.errors import InputError

    column = layout.weight_column
    if column is None or not scan.has_named_column(column):
        return None
    weights: np.ndarray = np.nan_to_num(_numbers(scan, layout, [column])[0], nan=mean_weight)
    if (negative := weights < 0).any():
        raise InputError(
            f"Column {listed([column])} has a negative weight in row {negative.argmax() + 1:,} of the data. "
            "Correct or empty it."
        )
    return weights


def _true_values(scan: "Scan", layout: "Layout") -> "np.ndarray":
    """The targets of every row in the units of the predictions, as (targets, rows), with NaN for a gap."""
    import numpy as np

    from gradfit.errors import InputError
    from gradfit.tables.formula.values import Values
    from gradfit.tables.terms.column import Column
    from gradfit.tables.terms.outcomes import Outcomes

    if layout.classes:
        raise InputError("A classifier has no --residuals. To score it on these rows, use gradfit evaluate.")
    left_side = layout.formula.response_columns if layout.formula else ()
    is_computed = bool(left_side) and left_side != layout.own_targets
    try:
        names = [scan.resolve(name) for name in (left_side if is_computed else layout.own_targets)]
    except InputError as error:
        raise InputError(f"--residuals needs the true values. {error}") from None
    columns = _numbers(scan, layout, names)
    if not is_computed:
        return columns
    assert layout.formula
    assert layout.formula.response
    has_gap, _ = Values([Column(name) for name in left_side], columns).undefined_rows(
        [layout.formula.response]
    )
    fitted = Outcomes(layout.formula).response(columns, has_gap)
    return np.where(has_gap, np.nan, fitted[None] if layout.link else layout.to_own_units(fitted[None]))


def _added_names(targets: Sequence[str], bounds: Sequence[str], with_residuals: bool) -> list[str]:
    """The names of the columns that are added to the table. `bounds` has the suffixes of the bounds."""
    names = []
    for target in targets:
        of_target = f"_{target}" if len(targets) > 1 else ""
        names += [f"prediction{of_target}{suffix}" for suffix in ("", *bounds)]
        if with_residuals:
            names.append(f"residual{of_target}")
    return names


def _header(own: list[str], added: list[str]) -> list[str]:
    """The names of the output's columns. The added ones keep theirs, so the table's own give way."""
    names = list(own)
    for at, name in enumerate(own):
        if name in added:
            while names[at] in added or names.count(names[at]) > 1:
                names[at] += "_old"
            console.note([f"The table's own column '{name}' is now called '{names[at]}'."])
    return names + added
