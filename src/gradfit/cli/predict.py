"""`gradfit predict`"""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from gradfit.cli import console, options
from gradfit.cli.options import option

if TYPE_CHECKING:
    from gradfit.tables.scan import Batch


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
@options.reading
def predict(model_file: str, output: str | None, interval: float | None, **given: Any) -> None:
    """Add a saved model's predictions to a table, as CSV.

    Columns are matched by name. Every row is kept, in order; one that lacks an input gets no prediction.

    \b
      gradfit predict model.json new.csv -o priced.csv --interval 0.95
    """
    import numpy as np

    from gradfit.analysis.extrapolation import Extrapolation
    from gradfit.cli import inputs
    from gradfit.inputs.scanned import Scoring
    from gradfit.model.atomic import replacing
    from gradfit.model.intervals import Intervals
    from gradfit.model.loading import load
    from gradfit.tables import writing
    from gradfit.tables.threads import in_order

    output = None if output == "-" else output
    inputs.check_output(output, [model_file, *given["files"]])
    model = load(model_file)
    intervals = None if interval is None else Intervals.of(model, interval)
    scoring, doubts = Scoring(inputs.open_table(given), model.layout), Extrapolation(model)
    stems = [f"prediction_{name}" for name in model.layout.targets]
    ends = ("", "_low", "_high") if intervals else ("",)
    wanted = [stem + end for stem in (stems if len(stems) > 1 else ["prediction"]) for end in ends]

    def answer(batch: "Batch") -> tuple["Batch", np.ndarray, Any]:
        predictions = model.predict(batch.X)
        results = predictions[:, None]
        if intervals:
            results = np.concatenate([results, intervals.around(predictions, batch.X).swapaxes(1, 2)], axis=1)
        return batch, predictions, writing.lines(batch.cells, results.reshape(len(wanted), -1), batch.missing)

    with (
        replacing(output) if output else nullcontext() as file,
        console.row_counter("predicting") as progress,
    ):
        write: Any = file.write if file else console.result_as_bytes
        for at, (batch, predictions, lines) in enumerate(in_order(answer, iter(scoring))):
            if not at:
                write(writing.header_line(_header(batch.cells.column_names, wanted)))
            write(lines)
            doubts.add(batch.X, predictions, ~batch.missing)
            progress(scoring.rows)

    console.note(scoring.scan.notes)
    console.warn(scoring.warnings())
    console.note(doubts.notes())
    if intervals and model.memory and (rows := model.memory.quadratics[0]).weight != rows.weighted_rows:
        console.note(["The model was fitted with weights, and these intervals are for rows of weight 1."])
    if output:
        console.remark([f"Wrote {scoring.rows:,} row{'s' * (scoring.rows != 1)} to {output}."])


def _header(own: list[str], added: list[str]) -> list[str]:
    """The added columns keep their names, so the table's own give way."""
    names = list(own)
    for at, name in enumerate(own):
        if name in added:
            while names[at] in added or names.count(names[at]) > 1:
                names[at] += "_old"
            console.note([f"The table's own column '{name}' is now called '{names[at]}'."])
    return names + added
