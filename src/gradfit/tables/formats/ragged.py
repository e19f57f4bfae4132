"""Rows with too few or too many cells, mended only where the cells in use cannot have shifted.

A cell lost or gained in the middle of a row moves all the later ones into their neighbours' columns. So a
row is safe if some cell, at or past the last one in use, is of a sort that its neighbour never holds: a
number where the next column has only words, or a word where the one before has only numbers."""

import csv
import io
import re
from collections.abc import Collection, Sequence

import numpy as np

from gradfit.tables.cells import arrow
from gradfit.tables.cells.text import Text
from gradfit.tables.formats.dialect import Dialect
from gradfit.tables.formats.grid import Record

SHORT_ROWS = "Some rows leave off their last cells, which were taken as empty."
LONG_ROWS = "Some rows go on past the last column, and what follows it was skipped."
COMMENTS = "Skipped the comments among the rows."
_BLANK, _VALUE, _WORD = range(3)  # the sorts of cell
_EVIDENCE_ROWS = 200  # whole rows of a piece that show, with the file's first rows, what each column holds


def is_comment(record: Record, width: int) -> bool:
    """Whether a row among the data is a comment. With a cell for each column, it needs a space after #."""
    if width < 2 or not record.is_marked:
        return False
    return len(record.cells) != width or record.is_prose


def without_end_comments(data: bytes, dialect: Dialect) -> tuple[bytes, int]:
    """Regular text without the comments that follow a row's last number, and how many there were."""
    delimiter = re.escape(dialect.delimiter.encode())
    return re.subn(rb'(%b *[-+.,\deE]*\d) +#[^%b"\n]*(?=\n)' % (delimiter, delimiter), rb"\1", data)


def mend(
    data: bytes, dialect: Dialect, width: int, used: Collection[int], first_rows: Sequence[Record]
) -> tuple[bytes, set[str]]:
    """Regular text with its comments emptied and its safe rows made whole, and notes that say so.

    Every row stays on its line. A row that is not safe is left as it is."""
    lines, notes = data.split(b"\n"), set()
    whole, ragged = [], []
    for record in dialect.records(data):
        if is_comment(record, width) and record.height == 1:
            lines[record.line - 1] = b""
            notes.add(COMMENTS)
        elif len(record.cells) == width:
            whole.append(record)
        elif record.cells:
            ragged.append(record)
    evidence = [record for record in [*first_rows, *whole[:_EVIDENCE_ROWS]] if len(record.cells) == width]
    if ragged and evidence:
        test = _ShiftTest(evidence, used, whole_share=len(whole) / (len(whole) + len(ragged)))
        for record, sorts in zip(ragged, _sorts(ragged), strict=True):
            is_short = len(record.cells) < width
            if record.height == 1 and (test.may_pad(sorts) if is_short else test.may_cut(sorts)):
                cells = [*record.cells, *[""] * (width - len(record.cells))][:width]
                lines[record.line - 1] = _line(cells, dialect)
                notes.add(SHORT_ROWS if is_short else LONG_ROWS)
    return b"\n".join(lines), notes


def _sorts(records: Sequence[Record]) -> list[list[int]]:
    """The sort of each cell of each record."""
    text = Text(arrow.strings([cell for record in records for cell in record.cells]))
    sorts = iter(np.where(text.blank, _BLANK, np.where(text.valued, _VALUE, _WORD))[text.codes].tolist())
    return [[next(sorts) for _ in record.cells] for record in records]


def _line(cells: Sequence[str], dialect: Dialect) -> bytes:
    line = io.StringIO()
    csv.writer(line, delimiter=dialect.delimiter, lineterminator="").writerow(cells)
    return line.getvalue().encode()


class _ShiftTest:
    """Tells whether a ragged row's cells can have shifted, from the sorts of cell that whole rows hold."""

    def __init__(self, whole_rows: Sequence[Record], used: Collection[int], whole_share: float) -> None:
        sorts = np.array(_sorts(whole_rows))
        self._holds: list[set[int]] = [set(column) for column in sorts.T.tolist()]
        self._used = sorted(used)
        filled_shares = (sorts != _BLANK).mean(axis=0) * whole_share
        # A column in use may be left off only if most rows have nothing in it, as with remarks.
        self._shortest = 1 + max((at for at in used if filled_shares[at] > 0.5), default=0)

    def may_pad(self, sorts: list[int]) -> bool:
        """Whether a short row has only left off its last cells."""
        length = len(sorts)
        if length < self._shortest:
            return False
        lost = len(self._holds) - length
        last_used = max((at for at in self._used if at < length), default=0)
        return any(
            sorts[at] != _BLANK and all(sorts[at] not in held for held in self._holds[at + 1 : at + 1 + lost])
            for at in range(last_used, length)
        )

    def may_cut(self, sorts: list[int]) -> bool:
        """Whether a long row only has something more at its end."""
        last_used = max(self._used, default=0)
        return any(
            sorts[at] in self._holds[at] and sorts[at + 1] not in self._holds[at]
            for at in range(last_used, len(self._holds))
        )
