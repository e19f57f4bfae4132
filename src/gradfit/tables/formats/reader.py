"""What the reader of every file format offers: named columns, in pieces that threads can parse apart."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypedDict, TypeVar

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.formats.streams import InputFile

Content = TypeVar("Content")  # what a format's piece is before it is parsed

MAX_COLUMNS = 200_000  # each has a tally and other Python objects, which past this cost seconds a piece


@dataclass(frozen=True)
class Options:
    """What the user says about a file. None leaves it to be found."""

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    date_order: str | None = None
    na: tuple[str, ...] = ()
    max_rows: int | None = None


@dataclass(frozen=True)
class Wanted:
    """What is to be read of a file. Columns are counted from 0."""

    columns: Sequence[int]
    as_labels: Collection[int] = ()  # columns whose digits must not be rounded to floats
    every_row: bool = False  # whether rows whose cells are all empty keep their place
    text: bool = False  # whether every cell is also wanted as text, to be written out again


class Facts(TypedDict, total=False):
    """How a file is stored. Each format gives what applies to it."""

    format: str
    encoding: str
    encoding_guessed_from: str
    separator: str
    sheet: str


class Parsed(NamedTuple):
    """A piece of a file as cells."""

    n_rows: int
    cells: list[ColumnCells]  # of the wanted columns
    text: pa.Table | None = None


class Reader(ABC, Generic[Content]):
    """One table on disk. `pieces` runs in one thread, and `parse` in many."""

    names: list[str]

    def __init__(self, files: Sequence[InputFile], options: Options, label: str | None = None) -> None:
        self.files = files
        self.options = options
        self.label = label or files[0].label
        self.has_header = True
        self.left_out: dict[int, str] = {}  # columns that are not data, and why
        self.marks: set[str] = set()  # the decimal marks that the file is known to use
        self.point_is_usual = True
        self.notes: dict[str, None] = {}  # an ordered set, since a file may be read twice
        self.gap_causes: dict[int, str] = {}  # for a column, a sentence on why cells that look full are empty

    @abstractmethod
    def facts(self) -> Facts:
        """The format, and its encoding, separator or sheet."""

    @abstractmethod
    def pieces(self, wanted: Wanted) -> Iterator[Content]:
        """Runs of rows, in order. They may lack the columns that are not wanted."""

    @abstractmethod
    def parse(self, number: int, content: Content, wanted: Wanted) -> Parsed:
        """The cells of the piece with that number."""

    @abstractmethod
    def locate(self, number: int, row: int, wanted: Wanted) -> str:
        """Where a user finds a row of the piece with that number, such as "line 12"."""

    def label_at(self, number: int, row: int, wanted: Wanted) -> str:
        """The file within which `locate` counts."""
        return self.label

    @property
    def labels(self) -> list[str]:
        """All that `label_at` can give."""
        return [self.label]

    def rows_above_break(self, number: int, row: int, wanted: Wanted) -> int | None:
        """If an empty line comes just before this row, how many rows of data are above that line."""
        return None

    def mentions(self, number: int, content: Content, wanted: Wanted, pattern: str) -> np.ndarray | None:
        """A mask of the rows with a cell that matches a pattern. None if there can be no such row."""
        return None

    def learn(self, marks: set[str]) -> bool:
        """Take in the decimal marks that the whole table shows. True if it must now be parsed again."""
        return False

    def check_unchanged(self) -> None:
        """Raise if the files are no longer those that were scanned."""
        for file in self.files:
            file.check_unchanged()

    def note(self, notes: Iterable[str]) -> None:
        self.notes.update(dict.fromkeys(notes))

    def check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise InputError(
                f"{self.label} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Wider data can be read in LIBSVM format."
            )

    def empty(self) -> InputError:
        return InputError(f"{self.label} is empty: it holds no table.")


def second_table_advice(rows_above: int | None) -> str:
    """A sentence that offers to stop at an empty line, given `Reader.rows_above_break`; or none."""
    if rows_above is None:
        return ""
    return (
        f"If the table ends at the empty line above it, add --max-rows {rows_above} "
        f"(in Python, max_rows={rows_above})."
    )
