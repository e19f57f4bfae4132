"""From a command's options to a table, and the columns that they choose of it."""

from collections.abc import Sequence
from typing import Any

from gradfit.analysis.display import listed
from gradfit.cli import console, options
from gradfit.cli.account import tell_of_reading
from gradfit.cli.settings import given_settings
from gradfit.errors import InputError
from gradfit.inputs.classes import checked_classes
from gradfit.inputs.table import Classes
from gradfit.problem.formula.parsing import outline
from gradfit.tables.files.selection import looks_like_a_term
from gradfit.tables.scan import Dataset, Scan, scan


def open_table(given: dict[str, Any]) -> Scan:
    """Scan the files of `options.files`, with the options of `options.reading`."""
    return scan(given["files"], **{name: given[name] for name in options.READING})


def read_dataset(given: dict[str, Any]) -> Dataset:
    """Read the columns that `options.columns` choose, and tell the user how that went."""
    table = open_table(given)
    dataset = select(table, **column_choices(table, given))
    tell_of_reading(dataset)
    return dataset


def column_choices(table: Scan, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Scan.select`, from `options.columns`."""
    target = _columns(table, given["target"])
    formula = given["formula"]
    formula_has_target = not target and formula is not None and outline(formula).response is not None
    if len(target) != 1 and not formula_has_target:
        wanted = "Name one column to predict" if target else "Name the column to predict"
        raise InputError(f"{wanted}, with --target. The columns are {listed(table.names, 20)}.")
    choices = {key: _columns(table, given[key]) for key in ("use", "drop", "categorical", "numeric")}
    missing = options.setting("missing", given["missing"] or "auto")
    choices |= {key: given[key] for key in ("formula", "weight", "offset")}
    return choices | {"target": target, "missing": missing, "classes": _classes(table, target, given)}


def _classes(table: Scan, target: list[str], given: dict[str, Any]) -> Classes:
    """The target's two words, if it has such and no other loss than the logistic was asked for."""
    loss = given_settings(given).get("loss")
    if loss not in (None, "logistic"):
        return ()
    found = table.classes(target, given["formula"])
    try:
        return checked_classes(found) if len(found) > 1 or (found and loss) else ()
    except InputError as error:
        name = target[0] if target else outline(given["formula"]).target
        raise InputError(f"Column {listed([name])} holds words, and not numbers. {error}") from None


def select(table: Scan, target: Sequence[str], **choices: Any) -> Dataset:
    """`Scan.select`, with a count of the rows read on a terminal."""
    with console.row_counter("reading") as progress:
        return table.select(list(target), progress=progress, **choices)


def further_columns(dataset: Dataset, words: Sequence[str]) -> list[str]:
    """The names of some columns of a dataset's files, whether or not it uses them."""
    return _columns(Scan(dataset.kept.files), words)


def _columns(table: Scan, words: Sequence[str]) -> list[str]:
    """`--use a,b` means two columns, unless one is called that. A formula's term is left for `select`."""
    names = []
    for word in words:
        try:
            names.append(table.resolve(word))
        except InputError:
            parts = _split_at_commas(word)
            if not parts:
                raise
            names += [_column_or_term(table, part) for part in parts]
    return names


def _split_at_commas(text: str) -> list[str]:
    """The items of a list. A comma in brackets, as in poly(x, 2), does not end one."""
    parts, depth = [""], 0
    for character in text:
        depth += {"(": 1, ")": -1}.get(character, 0)
        if character == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part for part in parts if part.strip()]


def _column_or_term(table: Scan, word: str) -> str:
    try:
        return table.resolve(word)
    except InputError:
        if looks_like_a_term(word):
            return word.strip()
        raise
