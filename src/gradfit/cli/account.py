"""What a command says of how its table was read."""

from pathlib import Path

from gradfit.analysis.display import counted, listed
from gradfit.cli import console
from gradfit.inputs.scanned import reading_notes
from gradfit.tables.scan import Dataset, Reading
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


def tell_of_reading(dataset: Dataset, with_kinds: bool = True) -> None:
    """Print how a dataset was read, and what of it was dropped, left out or assumed."""
    console.remark([_how_read(dataset.reading)])
    if with_kinds:
        console.remark(column_kinds(dataset.schema))
    console.note(reading_notes(dataset.reading))


def report_lines(dataset: Dataset) -> list[str]:
    """How a dataset was read, for a report. That goes to other people, so files have no folders there."""
    files = [Path(file).name for file in dataset.reading["files"]]
    return [_how_read(dataset.reading | {"files": files}), *column_kinds(dataset.schema)]


def _how_read(reading: Reading) -> str:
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
