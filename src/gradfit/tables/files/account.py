"""What the user is told of how a table was read."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from gradfit.errors import InputError
from gradfit.tables.cells.numerals import is_currency
from gradfit.tables.files.fileset import FileSet, Storage
from gradfit.tables.kinds.rule import are_codes
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.names import listing
from gradfit.tables.notes import merged_note, stray_mark_note
from gradfit.tables.spelling import spell
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.gaps import RowCounts
from gradfit.tables.terms.schema import Schema

_SHOWN = 5  # columns in one message
FILE_GAP_REMEDY = 'To fill the gaps in the inputs, add --missing fill (in Python, missing="fill").'


class Reading(Storage):
    """How a table was read, as plain data."""

    columns: dict[str, str]  # the kind of each input
    left_out: dict[str, str]  # by column, with the reason
    rows_read: int
    rows_dropped: int
    missing: dict[str, int]  # the gaps of each column that has some
    filled: list[str]  # the columns whose gaps were filled
    notes: list[str]


@dataclass(frozen=True)
class Account:
    """What became of a table's rows and columns."""

    rows_read: int
    rows_kept: int
    gaps: Mapping[str, int]  # by column
    left_out: dict[str, str]  # by column, with the reason
    fills: bool = False  # whether rows that lack an input were kept

    @property
    def missing(self) -> dict[str, int]:
        """The columns that have gaps, the one with the most first."""
        return dict((+Counter(self.gaps)).most_common())

    def check_usable(self, files: FileSet, counts: RowCounts, lacks_inputs: bool) -> None:
        """Raise if nothing is left to fit."""
        if not self.rows_read:
            raise no_rows(files)
        if not self.rows_kept:
            worst = [f"{name!r} is missing in {count:,}" for name, count in self.missing.items()][:_SHOWN]
            remedy = " ".join(files.gap_causes()) or (
                f"Leave out such inputs with --drop (in Python, drop=). {FILE_GAP_REMEDY}"
                if counts.fillable
                else "A target, a weight or an offset is never filled: check that it is the right column."
            )
            raise InputError(
                f"{files.label} has no complete row: of its {self.rows_read:,} rows, "
                f"{', '.join(worst)}. {remedy}"
            )
        if lacks_inputs:
            reasons = [f"{name!r} was left out: {why}." for name, why in self.left_out.items()][:_SHOWN]
            remedy = " ".join(files.gap_causes()) or (
                "Choose some with --use, or check --separator (in Python, use= and separator=)."
            )
            raise InputError(" ".join([f"{files.label} has no column to predict from.", *reasons, remedy]))

    def describe(self, files: FileSet, schema: Schema, notes: list[str]) -> Reading:
        """How a table was read, as plain data. `notes` are added to those of its files."""
        kinds: dict[str, str] = dict.fromkeys(schema.names, "number")
        if not schema.all_numbers:
            kinds = {column.name: column.kind for column in schema.columns}
        return {
            **files.storage(),
            "columns": kinds,
            "left_out": self.left_out,
            "rows_read": self.rows_read,
            "rows_dropped": self.rows_read - self.rows_kept,
            "missing": self.missing,
            "filled": [name for name in self.missing if name in kinds] if self.fills else [],
            "notes": files.notes() + notes,
        }


def no_rows(files: FileSet) -> InputError:
    return InputError(f"{files.label} has a header but no rows of data.")


def filling_notes(rule: str, counts: RowCounts) -> list[str]:
    """A sentence if gaps were filled though the user did not ask for that."""
    if rule != "auto":
        return []
    return [
        f"Only {counts.complete:,} of {counts.fillable:,} rows are complete, so the gaps were filled. "
        'To leave those rows out, add --missing drop (in Python, missing="drop").'
    ]


def unit_notes(column: Column) -> list[str]:
    """A sentence on a unit that changes a column's values, or that may be part of a code."""
    if not column.unit or is_currency(column.unit):
        return []
    if column.unit == "%":
        return [f"Column {column.name!r} is in percent: 50% was read as 0.5."]
    return [
        f"Column {column.name!r} was read as numbers in the unit {column.unit!r}. If they are labels, "
        "name it in --categorical (in Python, categorical=)."
    ]


def numeric_advice(name: str) -> str:
    return f"If it holds amounts, add --numeric {name!r} (in Python, numeric= in select)"


def kind_notes(column: Column, tally: Tally) -> list[str]:
    """A sentence on a column whose cells could have been meant another way."""
    if column.kind == "category" and are_codes(tally):
        advice = numeric_advice(column.name)
        return [f"Column {column.name!r} has leading zeros, so it was read as labels. {advice}."]
    if column.kind == "date" and tally.short_years:
        return [f"In column {column.name!r}, a date such as Jan-19 was read as a month and a year."]
    return []


def spelling_notes(column: Column, labels: list[str]) -> list[str]:
    """Sentences on levels that were merged for their case, or that nearly were."""
    if column.levels.declared:
        return []
    spellings = list(map(spell, labels))
    merged = merged_note(column.name, spellings) if len(column.levels) < len(labels) else None
    return [note for note in (merged, stray_mark_note(column.name, spellings)) if note]


def check_some_level_is_known(
    files: FileSet, unseen: Mapping[str, Counter[str]], filled: Mapping[str, int]
) -> None:
    """Raise if a guessed encoding may be why none of a column's `filled` cells is a level of the model."""
    doubt = files.encoding_doubt()
    for name, labels in unseen.items():
        if doubt and labels.total() >= filled[name] and not all(label.isascii() for label in labels):
            raise InputError(
                f"None of the levels in column {name!r} is known to the model: "
                f"{listing(list(labels), _SHOWN)}. {doubt}"
            )
