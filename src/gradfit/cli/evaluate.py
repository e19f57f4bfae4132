"""`gradfit evaluate`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gradfit.cli import console, options
from gradfit.errors import InputError

if TYPE_CHECKING:
    from gradfit.analysis.scores import Scores
    from gradfit.inputs.table import Layout
    from gradfit.tables.scan import Scan


@click.command(cls=options.Command)
@options.model_file
@options.files
@options.option(
    "Columns", "-t --target", "COL", "The true values, if their column has another name.", multiple=True
)
@options.weight
@options.offset
@options.as_json
@options.reading
def evaluate(
    model_file: str,
    target: tuple[str, ...],
    weight: str | None,
    offset: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Score a saved model on a table that holds the true values.

    \b
      gradfit evaluate model.json next-month.csv
    """
    from gradfit.analysis.scores import Scores
    from gradfit.cli.account import tell_of_reading
    from gradfit.cli.reading import open_table, select
    from gradfit.inputs.scanned import dataset_table
    from gradfit.model.file.loading import load
    from gradfit.model.fit import require_weight

    model = load(model_file)
    layout = model.layout
    table = open_table(given)
    dataset = select(
        table,
        _target_columns(table, layout, target),
        weight=weight,
        offset=offset or layout.offset_column,
        schema=layout.schema,
        classes=layout.classes,
    )
    tell_of_reading(dataset, with_kinds=False)  # a model's are no news
    rows = dataset_table(dataset, model.settings, layout).rows
    require_weight(rows)
    names = layout.own_targets if layout.response_columns else dataset.target_names
    scores = dict(zip(names, Scores.of(model, rows), strict=True))

    if as_json:
        dropped = {"rows_dropped": dataset.reading["rows_dropped"]}
        by_target = {name: {**vars(score), "target": name, **dropped} for name, score in scores.items()}
        console.result_as_json(by_target if len(names) > 1 else by_target[names[0]])
        return
    for at, (name, score) in enumerate(scores.items()):
        _print_scores(name, score, score.criterion.baseline(layout, rows, rows, at))


def _target_columns(table: "Scan", layout: "Layout", named: Sequence[str]) -> list[str]:
    """The columns to select as the targets. There are none if the formula is to find its own."""
    from gradfit.analysis.display import counted

    try:
        columns = [table.resolve(name) for name in named or layout.response_columns or layout.targets]
    except InputError as error:
        raise InputError(f"{error} Name the column of true values with --target.") from None
    if layout.response_columns and not named:
        return []
    if len(set(columns)) != len(layout.targets):
        raise InputError(f"The model has {counted(len(layout.targets), 'target')}: give --target for each.")
    return columns


def _print_scores(name: str, scores: "Scores", baseline: float) -> None:
    """Print one target's scores, beside the `baseline` that a constant prediction would get."""
    from gradfit.analysis.display import counted, harmless, number

    criterion = scores.criterion
    console.result(
        f"{harmless(name)}, on {counted(scores.rows_used, 'row')}\n"
        f"{scores.text(f'R2 {scores.r2:z.4f}')}\n"
        f"Predicting these rows' {criterion.constant} would give {criterion.name} {number(baseline)}."
    )
