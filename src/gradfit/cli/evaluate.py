"""`gradfit evaluate`"""

from typing import Any

import click

from gradfit.cli import console, options
from gradfit.errors import InputError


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
    from gradfit.analysis.display import counted, harmless, number
    from gradfit.analysis.scores import Scores
    from gradfit.cli import inputs
    from gradfit.inputs.scanned import dataset_table
    from gradfit.model.file.loading import load
    from gradfit.model.fit import require_weight

    model = load(model_file)
    table = inputs.open_table(given)
    left_side = model.layout.formula.response_columns if model.layout.formula else ()
    try:
        names = [table.resolve(name) for name in target or left_side or model.layout.targets]
    except InputError as error:
        raise InputError(f"{error} Name the column of true values with --target.") from None
    if left_side and not target:
        names = []  # the formula finds them
    elif len(set(names)) != len(model.layout.targets):
        raise InputError(
            f"The model has {counted(len(model.layout.targets), 'target')}: give --target for each."
        )
    offset = offset or model.layout.offset_column
    known = {"schema": model.layout.schema, "classes": model.layout.classes}
    dataset = inputs.select(table, names, weight=weight, offset=offset, **known)
    if left_side:
        names = list(model.layout.own_targets)
    rows = dataset_table(dataset, model.settings, model.layout).rows
    require_weight(rows)
    scores = dict(zip(names, Scores.of(model, rows), strict=True))
    if as_json:
        dropped = {"rows_dropped": dataset.reading["rows_dropped"]}
        by_target = {name: {**vars(score), "target": name, **dropped} for name, score in scores.items()}
        console.result_as_json(by_target if len(names) > 1 else by_target[names[0]])
        return
    for at, (name, score) in enumerate(scores.items()):
        criterion = score.criterion
        baseline = number(criterion.baseline(model.layout, rows, rows, at))
        console.result(
            f"{harmless(name)}, on {counted(score.rows_used, 'row')}\n"
            f"{score.text(f'R2 {score.r2:z.4f}')}\n"
            f"Predicting these rows' {criterion.constant} would give {criterion.name} {baseline}."
        )
