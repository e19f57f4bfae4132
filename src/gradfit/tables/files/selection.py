"""Which of a table's columns are the targets, the weight and the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gradfit.errors import InputError
from gradfit.problem.formula.formula import Formula, term_label
from gradfit.problem.formula.parsing import has_dot, outline
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.formula.binding import NAMED_BY_FORMULA, bind
from gradfit.tables.names import ColumnChoice, listing, several, shorten, unnamed
from gradfit.tables.terms.outcomes import Outcomes
from gradfit.tables.terms.schema import Schema


@dataclass(frozen=True)
class Selection:
    """Columns by their index in the table."""

    targets: list[int]
    weight: int | None
    offset: int | None
    inputs: list[int] = field(default_factory=list)
    categorical: set[int] = field(default_factory=set)
    numeric: set[int] = field(default_factory=set)
    asked: set[int] = field(default_factory=set)  # inputs that were named, and so are never left out
    left_out: dict[str, str] = field(default_factory=dict)  # by name, with the reason
    model: Schema | None = None  # of a fitted model, if the rows are read for one
    missing: str = "auto"  # the rule for gaps
    formula: Formula | None = None  # before any column is left out
    formula_offsets: tuple[int, ...] = ()  # the columns in its offsets
    classes: tuple[str, ...] = ()  # the target's labels, if it is to be read as their codes

    @property
    def model_inputs(self) -> Schema | None:
        return None if self.model is None else self.model.inputs

    @property
    def weighted(self) -> bool:
        return self.weight is not None

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.formula, has_given_offset=self.offset is not None)

    @property
    def outcome_columns(self) -> list[int]:
        """The columns of the stack that `outcomes` takes, and then the weight."""
        last = [at for at in (self.offset, self.weight) if at is not None]
        return [*self.targets, *self.formula_offsets, *last]


class Choices(NamedTuple):
    """What the user said of a table's columns."""

    target: ColumnChoice
    use: ColumnChoice
    drop: ColumnChoice
    categorical: ColumnChoice
    numeric: ColumnChoice
    weight: ColumnChoice
    offset: ColumnChoice


class _Named(NamedTuple):
    """`Choices`, as the indices of the columns that they name."""

    targets: list[int]
    used: list[int]
    dropped: list[int]
    categorical: list[int]
    numeric: list[int]
    weights: list[int]
    offsets: list[int]

    @classmethod
    def of(cls, files: FileSet, choices: Choices) -> "_Named":
        return cls(*(list(dict.fromkeys(map(files.names.resolve, several(choice)))) for choice in choices))

    def check(self, names: Sequence[str], has_formula: bool) -> None:
        """Raise if a role has too few or too many columns, or a column has two roles that clash."""
        if not (self.targets or has_formula) or len(self.weights) > 1:
            raise InputError(f"Name the target, and at most one weight, among the columns {listing(names)}.")
        if len(self.offsets) > 1:
            raise InputError("Name one column as the offset. A formula can have several, each in offset().")
        for one, other, roles in (
            (self.targets, self.weights, "the target and the weight"),
            (self.targets, self.offsets, "the target and the offset"),
            (self.targets, self.used, "the target and an input"),
            (self.targets + self.weights, self.categorical, "categorical and the target or the weight"),
            (self.categorical, self.numeric, "categorical and numeric"),
            (self.used, self.dropped, "used and dropped"),
        ):
            if both := set(one) & set(other):
                raise InputError(f"Column {names[min(both)]!r} cannot be both {roles}.")


def choose(files: FileSet, choices: Choices, formula: str | None, model: Schema | None) -> Selection:
    """The columns that the user's choices come to. A model picks its own inputs."""
    dropped_terms = []
    if formula is not None:
        terms = map(str, filter(looks_like_a_term, several(choices.drop)))
        dropped_terms = [term for term in terms if files.names.find(term) is None]
        choices = choices._replace(drop=[word for word in several(choices.drop) if word not in dropped_terms])
    named, names = _Named.of(files, choices), files.first.names
    has_formula = formula is not None if model is None else model.formula is not None
    named.check(names, has_formula)
    selection = Selection(
        targets=named.targets, weight=next(iter(named.weights), None), offset=next(iter(named.offsets), None)
    )
    if model is not None:
        inputs = model_columns(files, model.inputs, only_inputs=False)
        selection = replace(selection, inputs=inputs, asked=set(inputs), model=model)
        return _with_outcomes(files, selection, model.formula) if model.formula else selection
    selection = _with_inputs(files, selection, named)
    if formula is not None:
        dropped = {*dropped_terms, *(names[at] for at in named.dropped)}
        selection = _by_formula(files, selection, formula, dropped)
    return replace(selection, left_out=selection.left_out | _typed_but_unused(names, selection, named))


def _typed_but_unused(names: Sequence[str], selection: Selection, named: _Named) -> dict[str, str]:
    """The columns that were given a kind and no role, each with the reason why it is left out."""
    with_role = {*selection.inputs, *selection.outcome_columns, *named.dropped}
    chooser = "--use (in Python, use=)" if selection.formula is None else "the formula"
    return {
        names[at]: f"calling it {kind} does not make it an input, so name it in {chooser} too"
        for kind, columns in (("categorical", named.categorical), ("numeric", named.numeric))
        for at in columns
        if at not in with_role
    }


def _with_inputs(files: FileSet, selection: Selection, named: _Named) -> Selection:
    """A selection with a new model's inputs: those that are named for use, or else all that are data."""
    names = files.first.names
    asked = {*named.used, *named.categorical, *named.numeric}
    inputs, left_out = named.used, {}
    if not inputs:
        others = {*named.targets, *named.weights, *named.offsets, *named.dropped}
        mentioned = asked | others
        not_data = {at: why for at, why in files.first.left_out.items() if at not in mentioned}
        inputs = [at for at in range(len(names)) if at not in others and at not in not_data]
        left_out = {names[at]: why for at, why in not_data.items()}
    return replace(
        selection,
        inputs=inputs,
        categorical=set(named.categorical),
        numeric=set(named.numeric),
        asked=asked,
        left_out=left_out,
    )


def looks_like_a_term(word: object) -> bool:
    """Whether a word may be a formula's term, such as a:b or log(x)."""
    return isinstance(word, str) and (":" in word or "(" in word)


def _by_formula(files: FileSet, selection: Selection, text: str, dropped: set[str]) -> Selection:
    """The columns of a formula, in which a dot stands for the inputs that were chosen without it."""
    names = files.first.names
    others = [names[at] for at in selection.inputs]
    formula = bind(text, files.names, others, has_target=bool(selection.targets))
    dropped = {word if word in names else _label_of_term(word, formula) for word in dropped}
    if unknown := dropped - {*names, *map(term_label, formula.terms)}:
        known = listing([term_label(term) for term in formula.terms])
        raise InputError(f"The formula has no term {shorten(min(unknown))} to drop. Its terms are {known}.")
    formula = formula.without(dropped)
    if dropped and not formula.terms:
        raise InputError(f"Without {listing(sorted(dropped))}, the formula has no term to fit.")
    left_side = [files.names.find(name) for name in formula.response_columns]
    if selection.targets and any(at is not None for at in left_side) and left_side != selection.targets:
        raise InputError(
            f"The formula's left side is {shorten(formula.target)}, and the target is "
            f"{listing([names[at] for at in selection.targets])}. Give only one of them."
        )
    inputs = files.names.match(formula.input_columns)
    if formula.response is None and (both := set(inputs) & set(selection.targets)):
        raise InputError(f"Column {names[min(both)]!r} cannot be both the target and an input.")
    named = {at for at in map(files.names.find, outline(text).input_columns) if at is not None}
    categorical = selection.categorical | set(files.names.match(formula.label_columns))
    left_out = {name: why for name, why in selection.left_out.items() if files.names.find(name) not in named}
    chosen = replace(
        selection,
        inputs=inputs,
        categorical=categorical,
        numeric=(selection.numeric | set(files.names.match(formula.number_columns))) - categorical,
        asked=selection.asked | named,
        left_out=left_out if has_dot(text) else {},
    )
    return _with_outcomes(files, chosen, formula)


def _label_of_term(word: str, formula: Formula) -> str:
    """What a formula calls a term that may be written with other spacing, or its factors in another order."""
    try:
        written = [set(term) for term in outline(f"~ {word}").terms]
    except InputError:
        return word
    return next((term_label(term) for term in formula.terms if written == [set(term)]), word)


def _with_outcomes(files: FileSet, selection: Selection, formula: Formula) -> Selection:
    """A selection with a formula, and the columns of its left side and its offsets.

    A target that was named stands for the column on the left side."""
    targets, left_side = selection.targets, formula.response_columns
    if not (targets or left_side):
        raise InputError(
            "The formula has no left side, as in y ~ x. Give it one, or name the target among the columns "
            f"{listing(files.first.names)}."
        )
    if not targets:
        targets = files.names.match(left_side, NAMED_BY_FORMULA)
    elif left_side and not len(targets) == len(left_side) == 1:
        raise InputError(f"The formula takes its target from {listing(left_side)}, so name no other.")
    offsets = tuple(files.names.match(formula.offset_columns, NAMED_BY_FORMULA))
    return replace(selection, targets=targets, formula=formula, formula_offsets=offsets)


def model_columns(files: FileSet, model: Schema, only_inputs: bool) -> list[int]:
    """Where a model's inputs are in a table: by name, or else where they were in the training file.

    If `only_inputs` are wanted of it, and no target or offset, a table may also hold just those in order."""
    if not model.names:
        return []
    width, n_inputs = len(files.first.names), len(model.names)
    model_has_no_names = bool(model.file_width) and files.names.find(model.names[0]) is None
    if files.first.has_header and not model_has_no_names:
        return files.names.match(model.names)
    if width == model.file_width:
        positions = {unnamed(at): at for at in range(width)}
        if positions.keys() >= set(model.names):
            return [positions[name] for name in model.names]
        return files.names.match(model.names)
    unmatched = f"The {width} columns of {files.label} cannot be matched by name"
    trained = f", or the {model.file_width} of the training file" if model.file_width else ""
    if not only_inputs:
        raise InputError(
            f"{unmatched}, and a target or an offset is needed beside the model's inputs "
            f"({listing(model.names)}). It must have columns with all their names{trained}."
        )
    if width != n_inputs:
        raise InputError(
            f"{unmatched}, so they must be the model's {n_inputs} in order ({listing(model.names)})"
            f"{trained}. Or give the file a header with those names."
        )
    files.first.note([f"The columns were taken, in order, as {listing(model.names)}."])
    return list(range(n_inputs))
