"""From a command's options to a table and settings, and an account of how the table was read."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gradfit.analysis.display import counted, listed
from gradfit.cli import console, options
from gradfit.errors import InputError
from gradfit.inputs.classes import checked_classes
from gradfit.inputs.scanned import reading_notes
from gradfit.inputs.table import Classes
from gradfit.model.atomic import replacing
from gradfit.model.extensions import OutputFormat, check_extension
from gradfit.problem.formula.parsing import outline
from gradfit.problem.settings import Settings
from gradfit.tables.files.selection import looks_like_a_term
from gradfit.tables.scan import Dataset, Scan, scan
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.schema import Schema

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "whitespace": "spaces"}
_KINDS = {"number": "Numbers", "category": "Categories", "date": "Dates", "boolean": "Yes or no"}
_FORMAT_NAMES = {
    "parquet": "Parquet",
    "feather": "Feather",
    "stata": "Stata",
    "arff": "ARFF",
    "libsvm": "LIBSVM",
}


def given_settings(given: dict[str, Any]) -> dict[str, Any]:
    """The estimator's parameters that the options set. One that was given several times has a list."""
    values = {}
    for name in options.SETTINGS:
        texts = _as_list(given.get(name))
        if meant := [options.setting(name, text) for text in texts if text is not None]:
            values[name] = meant if len(meant) > 1 else meant[0]
    _refuse_idle_options(values)
    return values


def _refuse_idle_options(values: dict[str, Any]) -> None:
    """Refuse an option that has no effect without another, which the user has likely forgotten."""
    losses, alphas = (_as_list(values.get(name)) for name in ("loss", "alpha"))
    penalty = "alpha" in values, "without a penalty. Give its strength with --alpha"
    chooses_alpha = any(isinstance(alpha, str | tuple) for alpha in alphas)
    needs = {
        "quantile": ("quantile" in losses, "without --loss quantile"),
        "power": ("tweedie" in losses, "without --loss tweedie"),
        "l1_ratio": penalty,
        "standardize": penalty,
        "cv": (chooses_alpha, "unless alpha is to be chosen. Add --alpha cv"),
    }
    for name, (is_met, words) in needs.items():
        if name in values and not is_met:
            raise InputError(f"--{name.replace('_', '-')} has no effect {words}.")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def checked_settings(given: dict[str, Any]) -> Settings:
    """The settings of one fit. They are seeded by default, so that a command always prints the same."""
    return Settings.checked(**{"random_state": 0} | given_settings(given))


def check_output(path: str | None, written_as: OutputFormat, inputs: Iterable[str | None]) -> None:
    """Find out before the work whether its result, which is CSV, JSON or HTML, has a place to go."""
    if path is None:
        return
    path = os.path.expanduser(path)
    if not path or os.path.isdir(path):
        raise InputError(f"Cannot write {path!r}: give the name of a file, not a folder.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise InputError(f"Cannot write {path}: there is no folder {folder}.")
    for other in map(os.path.expanduser, filter(None, inputs)):
        both_exist = os.path.isfile(path) and os.path.isfile(other)
        if os.path.samefile(path, other) if both_exist else os.path.abspath(path) == os.path.abspath(other):
            raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
    check_extension(path, written_as)


def write_report(path: str, page: str) -> None:
    with replacing(path) as file:
        file.write(page.encode())
    console.remark([f"Wrote the report as {path}."])


def open_table(given: dict[str, Any]) -> Scan:
    """Scan the files of `options.files`, with the options of `options.reading`."""
    return scan(given["files"], **{name: given[name] for name in options.READING})


def read_dataset(given: dict[str, Any]) -> Dataset:
    """Read the columns that `options.columns` choose, and tell the user how that went."""
    table = open_table(given)
    return select(table, **column_choices(table, given))


def column_choices(table: Scan, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Scan.select`, from `options.columns`."""
    target = _columns(table, given["target"])
    formula = given["formula"]
    if len(target) != 1 and (target or formula is None or outline(formula).response is None):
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


def with_default_loss(given: dict[str, Any], classes: Classes) -> dict[str, Any]:
    """The options, with the logistic loss if the target is of two words and no loss was given."""
    if given["loss"] or not classes:
        return given
    first, second = (listed([label]) for label in classes)
    console.note([f"The target is {first} or {second}, so this is a logistic fit of the chance of {second}."])
    return given | {"loss": "logistic"}


def select(table: Scan, target: Sequence[str], **choices: Any) -> Dataset:
    """Read some columns, and tell the user how that went."""
    dataset = quietly_selected(table, target, **choices)
    tell_of_reading(dataset, with_kinds="schema" not in choices)  # a model's are no news
    return dataset


def quietly_selected(table: Scan, target: Sequence[str], **choices: Any) -> Dataset:
    with console.row_counter("reading") as progress:
        return table.select(list(target), progress=progress, **choices)


def tell_of_reading(dataset: Dataset, with_kinds: bool = True) -> None:
    console.remark([how_read(dataset.reading), *(column_kinds(dataset.schema) if with_kinds else [])])
    console.note(reading_notes(dataset.reading))


def further_columns(dataset: Dataset, words: Sequence[str]) -> list[str]:
    """The names of some columns of a dataset's files, whether or not it uses them."""
    return _columns(Scan(dataset.kept.files), words)


def notes_on_clusters(schema: Schema, clusters: Sequence[str]) -> list[str]:
    """A sentence on each cluster column that is fitted as an amount, though it is likely an identifier."""
    as_numbers = [
        name
        for name in clusters
        if name in schema.names and schema.columns[schema.names.index(name)].kind == "number"
    ]
    return [
        f"{listed([name])} names the clusters, but is fitted as a number, with one slope. To give each "
        f"of its values an effect of its own, {console.adding('categorical', [name])}"
        for name in as_numbers
    ]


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


def advice(dropped: Sequence[str], option: str, values: Sequence[str]) -> str:
    """Word some advice for a command that drops some columns, which it would drop from a formula too."""
    words = console.adding(option, values)
    if option == "formula" and (
        needed := [name for name in outline(values[0]).input_columns if name in dropped]
    ):
        return f"take {listed(needed)} out of --drop and {words}"
    return words


def account(dataset: Dataset) -> list[str]:
    """How a dataset was read, for a report. That goes to other people, so files have no folders there."""
    files = [Path(file).name for file in dataset.reading["files"]]
    return [how_read(dataset.reading | {"files": files}), *column_kinds(dataset.schema)]


def how_read(reading: dict[str, Any]) -> str:
    """One line on the rows, the format and the dialect of what was read."""
    facts = [reading["compression"], _FORMAT_NAMES.get(reading["format"])]
    if reading["sheet"]:
        facts.append(f"sheet '{reading['sheet']}'")
    if example := reading["encoding_guessed_from"]:
        facts.append(f"{reading['encoding']} as in {listed([example])}")
    else:
        facts.append(reading["encoding"])
    if separator := reading["separator"]:
        facts.append(f"separated by {_SEPARATORS.get(separator, repr(separator))}")
    if not reading["header"]:
        facts.append("no header")
    files = reading["files"]
    source = files[0] if len(files) == 1 else f"{len(files):,} files"
    return f"Read {counted(reading['rows_read'], 'row')} from {source} ({', '.join(filter(None, facts))})."


def column_kinds(schema: Schema, limit: int = 20) -> list[str]:
    """A line for each kind of column, with at most `limit` names."""
    by_kind: dict[str, list[str]] = {}
    schema = schema.inputs
    if schema.all_numbers:
        by_kind["number"] = list(schema.names)
    else:
        for column in schema.columns:
            by_kind.setdefault(column.kind, []).append(_with_detail(column))
    lines = []
    for kind, label in _KINDS.items():
        if names := by_kind.get(kind):
            more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
            lines.append(f"  {label}: {', '.join(names[:limit])}{more}")
    return lines


def _with_detail(column: Column) -> str:
    if column.levels:
        return f"{column.name} ({counted(len(column.levels), 'level')})"
    if column.kind == "date" and column.format:
        return f"{column.name} ({column.format})"
    return column.name
