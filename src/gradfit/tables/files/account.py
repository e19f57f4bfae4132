"""What the user is told of how a table was read."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from gradfit.errors import InputError
from gradfit.tables.files.fileset import Table
from gradfit.tables.names import listing
from gradfit.tables.terms.schema import Column, Schema, fold, spell


def check_usable(
    table: Table, rows: int, read: int, missing: dict[str, int], width: int, left_out: dict[str, str]
) -> None:
    if not read:
        raise InputError(f"{table.label} has a header but no rows of data.")
    if not rows:
        worst = ", ".join(f"{name!r} is missing in {count:,}" for name, count in list(missing.items())[:5])
        raise InputError(
            f"{table.label} has no complete row: of its {read:,} rows, {worst}. "
            "Fill in those cells, or leave out such inputs with --drop (in Python, drop=)."
        )
    if not width:
        reasons = "".join(f" {name!r} was left out: {why}." for name, why in list(left_out.items())[:5])
        raise InputError(
            f"{table.label} has no column to predict from.{reasons} Choose some with --use, or check "
            "--separator (in Python, use= and separator=)."
        )


def describe(
    table: Table, schema: Schema, left_out: dict[str, str], read: int, rows: int, missing: dict[str, int]
) -> dict[str, Any]:
    """How a table was read, as plain data."""
    kinds = (
        dict.fromkeys(schema.names, "number")
        if schema.all_numbers
        else {c.name: c.kind for c in schema.columns}
    )
    counts = {"rows_read": read, "rows_dropped": read - rows, "missing": missing}
    return {**table.facts(), "columns": kinds, "left_out": left_out, **counts, "notes": table.notes()}


def unit_note(column: Column) -> str:
    if column.unit == "%":
        return f"Column {column.name!r} is in percent: 50% was read as 0.5."
    return (
        f"Column {column.name!r} was read as numbers in the unit {column.unit!r}. If they are labels, "
        "name it in --categorical (in Python, categorical=)."
    )


def spelling_notes(column: Column, labels: Iterable[str]) -> list[str]:
    """Of levels that were merged for their case, which matters in a genotype, or that nearly were."""
    notes, spellings = [], sorted(set(map(spell, labels)))
    keys = set(map(fold, spellings))
    if len(keys) < len(spellings):
        common = Counter(map(fold, spellings)).most_common(1)[0][0]
        merged = listing([word for word in spellings if fold(word) == common], 4)
        notes.append(f"In column {column.name!r}, spellings such as {merged} count as one level.")
    if stray := [word for word in spellings if word[-1:] in ".,;" and fold(word[:-1]) in keys]:
        pair = listing([stray[0][:-1], stray[0]])
        notes.append(f"In column {column.name!r}, {pair} are separate levels. If they are one, respell it.")
    return notes
