"""Where a table starts among a file's rows: below titles, a header, and a row of units."""

import re
from dataclasses import dataclass

import numpy as np

from gradfit.tables.formats.grid import Grid, Record
from gradfit.tables.formats.header import Evidence, find_header, header_titles, unique_names

REPEATED_HEADER = "Skipped repeats of the header among the rows."
ROW_NUMBERS = "it only numbers the rows"
_MAX_SECOND_HEADERS = 3
_MIN_COUNTED_ROWS = 4  # fewer numbers may rise by one by chance


@dataclass(frozen=True)
class Outline:
    """What the first rows of a table show."""

    names: list[str]
    header: Record | None
    first_line: int  # of the data
    body: np.ndarray  # a mask of the sample's rows that are data, with a cell for each name
    numeric: np.ndarray  # a mask of the columns that start with numbers or dates
    left_out: dict[int, str]
    notes: list[str]


def find_outline(grid: Grid, header: bool | None, unit: str = "line") -> Outline:
    """The outline of a table that starts with a sample. `header` is what the user said, if anything."""
    records, evidence = grid.records, Evidence(grid)
    header_at = None if header is False else find_header(grid, evidence)
    if header_at is None and header:
        header_at = int(grid.whole.argmax())
    if header_at is None:
        n_titles = start = _count_titles(grid, evidence)
        second_headers = []
        titles = [""] * grid.width
    else:
        n_titles, start = header_at, _below_second_headers(grid, evidence, header_at)
        second_headers = list(records[header_at + 1 : start])
        titles = header_titles(records[header_at], grid, evidence.later)
    notes = [f"Skipped {unit} {row.line} above the table: {row.quoted()}." for row in records[:n_titles]]
    notes += [f"Skipped {unit} {row.line}, a second header row: {row.quoted()}." for row in second_headers]
    body = grid.whole & (np.arange(len(records)) >= start) & (len(titles) == grid.width)
    return Outline(
        names=unique_names(titles),
        header=None if header_at is None else records[header_at],
        first_line=records[start - 1].line + records[start - 1].height if start else records[0].line,
        body=body,
        numeric=evidence.numeric,
        left_out=_row_numbers(titles, grid, body) if header_at is not None and body.any() else {},
        notes=notes,
    )


def _count_titles(grid: Grid, evidence: Evidence) -> int:
    """How many rows above a table without a header are single cells, comments, or far too short."""
    for at, record in enumerate(grid.records[:-1]):
        is_data = grid.whole[at] and evidence.values[at]
        is_lone_cell = len(record.filled) == 1 and grid.width > 1
        if is_data or not (is_lone_cell or record.is_marked or 2 * len(record.cells) <= grid.width):
            return at
    return len(grid.records) - 1


def _below_second_headers(grid: Grid, evidence: Evidence, header_at: int) -> int:
    """The first row of data, past any rows of units or further names that have words over the numbers."""
    last = max(header_at + 1, min(header_at + 1 + _MAX_SECOND_HEADERS, len(grid.records) - 1))
    for at in range(header_at + 1, last):
        bracketed = any(re.fullmatch(r" *[(\[].*[)\]] *", cell) for cell in grid.records[at].cells)
        # With one column of numbers, a word there is as likely a typo, unless it is in brackets.
        if evidence.values[at] or not evidence.words[at] or not (bracketed or evidence.numeric.sum() > 1):
            return at
    return last


def _row_numbers(titles: list[str], grid: Grid, body: np.ndarray) -> dict[int, str]:
    """A column without a name that counts the rows. If it is the first, they may be in any order."""
    numbers = grid.numbers(".")[body][:-1]  # the last row may be a total
    used = np.flatnonzero(~grid.blank[body][: max(len(numbers), 1)].all(axis=0)).tolist()
    for at in used:
        if titles[at] not in ("", "Unnamed: 0"):
            continue
        column = numbers[:, at]
        all_differ = (column == column.round()).all() and len(set(column)) == len(column)
        counts_up = len(column) >= _MIN_COUNTED_ROWS and (np.diff(column) == 1).all()
        if all_differ and (at == used[0] or counts_up):
            return {at: ROW_NUMBERS}
    return {}
