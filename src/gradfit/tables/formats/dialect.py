"""How a text file separates its cells, and how that is found from its first lines."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gradfit.tables.formats.grid import Grid, Record
from gradfit.tables.formats.quotes import inside_quotes
from gradfit.tables.formats.streams import MAX_LINE_BYTES

if TYPE_CHECKING:
    from _csv import Reader as CsvReader

SPACES = " "  # as a separator, any run of spaces and tabs
SEPARATORS = ("\t", ";", "|", ",", SPACES)  # on a tie the first wins, as the least likely inside a cell

# A separator's score is the share of the rows that it gives the usual length, times a measure of how many
# cells it makes values. These weights order the close calls; tests/tables/test_delimited.py has one of each.
_WORDS_SCORE = 0.1  # so that a table of words alone still scores above one column
_SPACES_DISCOUNT = 0.8  # spaces also split prose and dates, so they must do clearly better
_ONE_COLUMN_SHARE = 0.8  # of the rows, above which the table has one column under that separator
_ONE_COLUMN_SCORE = 0.04
_COMMA_BONUS = 0.001  # a file of one column is called comma-separated


@dataclass(frozen=True)
class Dialect:
    """A way to separate cells. `padded` says that spaces may come between a separator and a quote."""

    separator: str
    padded: bool = False

    @property
    def delimiter(self) -> str:
        """The one character between cells, once the text is `regular`."""
        return "\t" if self.separator == SPACES else self.separator

    def regular(self, data: bytes) -> bytes:
        """Text in the one form that pyarrow and Python's csv read alike. It keeps every line."""
        if self.separator == SPACES:
            return spaces_to_tabs(data)
        if self.padded:
            return re.sub(rb'(?<=%b) +(?=")' % re.escape(self.separator.encode()), b"", data)
        return data

    def records(self, data: bytes) -> Iterator[Record]:
        """Regular text as rows with their line numbers. It is slow: for a file's ends, and faults."""
        reader = self._csv_reader(data, strict=False)
        line = 1
        try:
            for cells in reader:
                yield Record(line, cells, reader.line_num + 1 - line)
                line = reader.line_num + 1
        except csv.Error:
            return

    def first_bad_quote(self, data: bytes) -> int | None:
        """The line of the first row with a quote that does not close where its cell ends."""
        unpadded = re.sub(rb'" +(?=[\r\n%b])' % re.escape(self.delimiter.encode()), b'"', data)
        reader = self._csv_reader(unpadded, strict=True)
        line = 1
        try:
            for _ in reader:
                line = reader.line_num + 1
        except csv.Error:
            return line
        return None

    def _csv_reader(self, data: bytes, strict: bool) -> "CsvReader":
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="\n")
        return csv.reader(lines, delimiter=self.delimiter, strict=strict)


class Trial:
    """A sample of a file as one dialect splits it."""

    def __init__(self, dialect: Dialect, records: list[Record]) -> None:
        self.dialect = dialect
        self.records = records

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.records)

    def score(self) -> float:
        """How well the dialect does: by how alike the rows' lengths are, and how many cells are values."""
        separator = self.dialect.separator
        one_cell = sum(len(record.cells) == 1 for record in self.records) / len(self.records)
        if one_cell > _ONE_COLUMN_SHARE:
            return _ONE_COLUMN_SCORE * one_cell + (_COMMA_BONUS if separator == "," else 0)
        grid = self.grid
        values = grid.valued[grid.whole].sum() / max(1, (~grid.blank[grid.whole]).sum())
        merit = _SPACES_DISCOUNT * values if separator == SPACES else values + _WORDS_SCORE
        return float(grid.whole.mean() * merit)


def spaces_to_tabs(data: bytes, quoted: bool = True) -> bytes:
    """One tab for each run of spaces and tabs, none at the ends of lines, and quoted text untouched."""
    byte = np.frombuffer(data, np.uint8)
    space = (byte == ord(" ")) | (byte == ord("\t")) | (byte == ord("\r"))
    if quoted and b'"' in data:
        space &= ~inside_quotes(data)
    keep = ~space
    keep[1:] |= ~(space | (byte == ord("\n")))[:-1]  # a run's first space stays, unless it starts a line
    byte = np.where(space, np.uint8(ord("\t")), byte)[keep]
    return bytes(byte.data).replace(b"\t\n", b"\n")


def after_lines(data: bytes, count: int) -> bytes:
    """What follows the first `count` lines."""
    *skipped, rest = data.split(b"\n", min(count, len(data)))
    return rest if len(skipped) == count else b""
