"""Which of a table's columns are the targets, the weight and the inputs."""

from dataclasses import dataclass
from typing import Any

from gradfit.errors import InputError
from gradfit.tables.files.fileset import Table
from gradfit.tables.names import listing, several
from gradfit.tables.terms.schema import Schema


@dataclass(frozen=True)
class Selection:
    """Columns by their index in the table."""

    inputs: list[int]
    outcomes: list[int]  # the targets, then the weight
    weighted: bool
    categorical: set[int]
    asked: set[int]  # inputs that the user named, which are never left out
    model: Schema | None
    left_out: dict[str, str]

    @property
    def targets(self) -> list[int]:
        return self.outcomes[: len(self.outcomes) - self.weighted]


def choose(
    table: Table, target: Any, use: Any, drop: Any, categorical: Any, weight: Any, model: Schema | None
) -> Selection:
    targets, used, dropped, declared, weights = (
        list(dict.fromkeys(map(table.names.resolve, several(given))))
        for given in (target, use, drop, categorical, weight)
    )
    names, outcomes = table.first.names, targets + weights
    if not targets or len(weights) > 1:
        raise InputError(f"Name the target, and at most one weight, among the columns {listing(names)}.")
    for one, other, fault in (
        (targets, weights, "the target and the weight"),
        (targets, used, "the target and an input"),
        (outcomes, declared, "categorical and the target or the weight"),
        (used, dropped, "used and dropped"),
    ):
        if both := set(one) & set(other):
            raise InputError(f"Column {names[min(both)]!r} cannot be both {fault}.")
    if model is not None:
        inputs = model_columns(table, model)
        return Selection(inputs, outcomes, bool(weights), set(), set(inputs), model, {})
    asked, skipped, left_out = {*used, *declared}, {*outcomes, *dropped}, {}
    if (labels := table.first.row_labels) is not None and not used and labels not in asked | skipped:
        skipped.add(labels)
        left_out[names[labels]] = "it only numbers the rows"
    inputs = used or [at for at in range(len(names)) if at not in skipped]
    return Selection(inputs, outcomes, bool(weights), set(declared), asked, None, left_out)


def model_columns(table: Table, model: Schema) -> list[int]:
    """Where a model's inputs are in a table: by name, or in order if the file holds them and no names."""
    width, count = len(table.first.names), len(model.names)
    if table.first.has_header and not (model.file_width and table.names.find(model.names[0]) is None):
        return table.names.match(model.names)
    if width == model.file_width:
        unnamed = {f"column{at + 1}": at for at in range(width)}
        return (
            [unnamed[name] for name in model.names]
            if unnamed.keys() >= set(model.names)
            else table.names.match(model.names)
        )
    if width == count and (model.file_width or not table.first.has_header):
        table.first.note([f"The columns were taken, in order, as {listing(model.names)}."])
        return list(range(count))
    trained = f", or the {model.file_width} of the training file" if model.file_width else ""
    raise InputError(
        f"The {width} columns of {table.label} cannot be matched by name, so they must be the model's "
        f"{count} in order ({listing(model.names)}){trained}. Or give the file a header with those names."
    )
