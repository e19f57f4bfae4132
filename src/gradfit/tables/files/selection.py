"""Which of a table's columns are the targets, the weight and the inputs."""

from dataclasses import dataclass

from gradfit.errors import InputError
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.names import ColumnChoice, listing, several, unnamed
from gradfit.tables.terms.schema import Schema


@dataclass(frozen=True)
class Selection:
    """Columns by their index in the table."""

    inputs: list[int]
    targets: list[int]
    weight: int | None
    categorical: set[int]
    numeric: set[int]
    asked: set[int]  # inputs that the user or a model named, which are never left out
    model: Schema | None
    left_out: dict[str, str]  # by name, with the reason
    missing: str = "auto"  # the rule for gaps

    @property
    def weighted(self) -> bool:
        return self.weight is not None

    @property
    def outcomes(self) -> list[int]:
        """The targets, then the weight."""
        return self.targets if self.weight is None else [*self.targets, self.weight]


def choose(
    files: FileSet,
    target: ColumnChoice,
    use: ColumnChoice,
    drop: ColumnChoice,
    categorical: ColumnChoice,
    numeric: ColumnChoice,
    weight: ColumnChoice,
    model: Schema | None,
) -> Selection:
    """The columns that the user's choices come to. A model picks its own inputs."""
    targets, used, dropped, categories, numbers, weights = (
        list(dict.fromkeys(map(files.names.resolve, several(choice))))
        for choice in (target, use, drop, categorical, numeric, weight)
    )
    names, outcomes = files.first.names, targets + weights
    if not targets or len(weights) > 1:
        raise InputError(f"Name the target, and at most one weight, among the columns {listing(names)}.")
    for one, other, roles in (
        (targets, weights, "the target and the weight"),
        (targets, used, "the target and an input"),
        (outcomes, categories, "categorical and the target or the weight"),
        (categories, numbers, "categorical and numeric"),
        (used, dropped, "used and dropped"),
    ):
        if both := set(one) & set(other):
            raise InputError(f"Column {names[min(both)]!r} cannot be both {roles}.")
    weight_at = weights[0] if weights else None
    if model is not None:
        inputs = model_columns(files, model)
        return Selection(inputs, targets, weight_at, set(), set(), set(inputs), model, {})
    asked = {*used, *categories, *numbers}
    if used:
        return Selection(used, targets, weight_at, set(categories), set(numbers), asked, None, {})
    others = {*outcomes, *dropped}
    not_data = {at: why for at, why in files.first.left_out.items() if at not in asked and at not in others}
    inputs = [at for at in range(len(names)) if at not in others and at not in not_data]
    left_out = {names[at]: why for at, why in not_data.items()}
    return Selection(inputs, targets, weight_at, set(categories), set(numbers), asked, None, left_out)


def model_columns(files: FileSet, model: Schema) -> list[int]:
    """Where a model's inputs are in a table: by name, or in order if the file holds them and no names."""
    width, n_inputs = len(files.first.names), len(model.names)
    model_has_no_names = bool(model.file_width) and files.names.find(model.names[0]) is None
    if files.first.has_header and not model_has_no_names:
        return files.names.match(model.names)
    if width == model.file_width:
        positions = {unnamed(at): at for at in range(width)}
        if positions.keys() >= set(model.names):
            return [positions[name] for name in model.names]
        return files.names.match(model.names)
    if width == n_inputs and (model.file_width or not files.first.has_header):
        files.first.note([f"The columns were taken, in order, as {listing(model.names)}."])
        return list(range(n_inputs))
    trained = f", or the {model.file_width} of the training file" if model.file_width else ""
    raise InputError(
        f"The {width} columns of {files.label} cannot be matched by name, so they must be the model's "
        f"{n_inputs} in order ({listing(model.names)}){trained}. Or give the file a header with those names."
    )
