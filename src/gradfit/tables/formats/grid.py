"""The first rows of a text file or a sheet, as a sample from which its outline is found."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.tables.cells import arrow
from gradfit.tables.cells.text import Text
from gradfit.tables.names import shorten

# The sample is large enough to outvote any titles, and takes a few milliseconds to read.
SAMPLE_CELLS = 4000
_MAX_SAMPLE_ROWS = 200
_MIN_SAMPLE_ROWS = 8  # of the table's own width, however wide that is
_TITLE_VOTE = 0.3  # a row of one cell is more often a title than a table of one column


class Record(NamedTuple):
    """One row of a text file or a sheet."""

    line: int  # where it starts, from 1
    cells: Sequence[str]
    height: int = 1  # in lines

    @property
    def filled(self) -> list[str]:
        """The cells that hold more than white space."""
        return [cell for cell in self.cells if cell.strip()]

    @property
    def is_marked(self) -> bool:
        """Whether it starts with #, as comments do, and some headers."""
        return bool(self.cells) and self.cells[0].lstrip().startswith("#")

    @property
    def is_prose(self) -> bool:
        """Whether it starts with # and a space, as no row of data does."""
        return bool(self.cells) and self.cells[0].split()[:1] == ["#"]

    def is_apart_from(self, above: "Record") -> bool:
        """Whether there is an empty line between this record and an earlier one."""
        return self.line > above.line + above.height

    def quoted(self) -> str:
        """The row as a message shows it."""
        return shorten(", ".join(self.filled))


def sample(records: Iterable[Record], max_rows: int | None = None) -> list[Record]:
    """The first records that are not empty. With `max_rows`, few of those past the table's end."""
    most = _MAX_SAMPLE_ROWS
    if max_rows is not None:
        most = min(most, max(max_rows + 1, _MIN_SAMPLE_ROWS))
    taken: list[Record] = []
    n_cells = widest = n_wide = 0
    for record in records:
        if not (n_filled := len(record.filled)):
            continue
        taken.append(record)
        n_cells += n_filled
        n_wide = 1 if n_filled > 2 * widest else n_wide + 1  # what came before a far wider row was titles
        widest = max(widest, n_filled)
        if len(taken) >= most or (n_cells > SAMPLE_CELLS and n_wide >= _MIN_SAMPLE_ROWS):
            break
    return taken


class Grid:
    """Records cut or padded to the table's width, with masks that have an entry for each cell."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        usual = _usual_length(records)
        self.width = _length_of_longer_header(records, usual) or usual
        lengths = np.array([len(record.cells) for record in records])
        self.whole = (lengths >= usual) & (lengths <= self.width)  # the records that look like the table's
        padding = [""] * self.width
        cells = [cell for record in records for cell in [*record.cells, *padding][: self.width]]
        self.text = Text(arrow.strings(cells))
        self.codes = self.text.codes.reshape(len(records), self.width)
        self.blank = self.text.blank[self.codes]
        self.valued = self.text.valued[self.codes]  # numbers and dates

    def numbers(self, mark: str) -> np.ndarray:
        """Each cell's value under a decimal mark, or NaN."""
        values: np.ndarray = self.text.numerals.values[mark][self.codes]
        return values

    def matches(self, pattern: str) -> np.ndarray:
        """Which cells match a pattern for a value."""
        mask: np.ndarray = self.text.matches(pattern)[self.codes]
        return mask


def _usual_length(records: Sequence[Record]) -> int:
    """The most common number of cells. Comments have no vote, and on a tie the later records win."""
    voters = [record for record in records if not record.is_marked]
    mostly_marked = len(records) > _MIN_SAMPLE_ROWS and 2 * len(voters) <= len(records)
    if mostly_marked or not voters:  # then the marked rows are data, and not comments
        voters = list(records)
    votes = Counter(len(record.cells) for record in reversed(voters))
    return max(votes, key=lambda length: votes[length] * (1 if length > 1 else _TITLE_VOTE))


def _length_of_longer_header(records: Sequence[Record], usual: int) -> int | None:
    """The table's width, if most rows leave off their last cells but the header and some row do not."""
    for at, header in enumerate(records):
        length = len(header.cells)
        if length == usual:
            break
        if length > usual > 1 and not header.is_marked and len(header.filled) == length:
            full = (record for record in records[at + 1 :] if len(record.cells) == length)
            if any(cell.strip()[:1].isdigit() for row in full if not row.is_marked for cell in row.cells):
                return length
    return None
