"""Where a table lies among a file's rows: below titles, a header and units, and above totals and notes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gradfit.tables.cells import arrow
from gradfit.tables.cells.text import Text
from gradfit.tables.formats.totals import TOTAL
from gradfit.tables.names import shorten
from gradfit.tables.terms.schema import MARKS, Array, fold, tidy

_TOTAL = re.compile(f"({TOTAL}|average|mean|mittelwert|durchschnitt|moyenne|promedio|平均) ?:?")
_STATISTIC = re.compile(r"(min|max|minimum|maximum|median|count|avg|sd|std\.? ?(dev)?) ?:?")
REPEATED_HEADER = "Skipped repeats of the header among the rows."
_TOP = 40  # rows among which the header is sought


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: Sequence[str]
    height: int = 1  # in lines

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def sample(rows: Iterable[Row], cells: int = 4000) -> list[Row]:
    """The first rows that are not empty: up to 200, and fewer of a wide table."""
    taken: list[Row] = []
    full = widest = 0
    for row in rows:
        if filled := len(row.filled):
            taken.append(row)
            cells -= filled
            full, widest = (1 if filled > 2 * widest else full + 1), max(widest, filled)
            if len(taken) >= 200 or (cells < 0 and full >= 8):
                break
    return taken


class Grid:
    """Rows cut or padded to their usual width, with a mask of blanks and one of numbers and dates."""

    def __init__(self, rows: Sequence[Row]) -> None:
        lengths = np.array([len(row.cells) for row in rows])
        votes = Counter(lengths[::-1].tolist())  # on a tie the later rows win
        self.width = width = max(votes, key=lambda n: votes[n] * (1 if n > 1 else 0.3))
        self.whole = lengths == width
        self.text = text = Text(
            arrow.strings([c for row in rows for c in [*row.cells, *[""] * width][:width]])
        )
        self.codes = text.codes.reshape(len(rows), width)
        valued = text.numerals.plain
        if not (valued | text.blank).all():
            valued = valued | ~np.isnan(np.fmax(text.dates["dmy"], text.dates["mdy"]))
        self.blank, self.valued = text.blank[self.codes], valued[self.codes]

    def numbers(self, mark: str) -> Array:
        values: Array = self.text.numerals.values[mark][self.codes]
        return values


@dataclass
class Layout:
    names: list[str]
    header: Row | None
    first_line: int  # of the data
    notes: list[str] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)  # columns that start with numbers or dates
    row_labels: int | None = None  # a column of row numbers, as pandas and R write
    marks: set[str] = field(default_factory=set)  # decimal marks that the first rows show
    # Per mark, the columns of bare numbers so far, and whether the other mark reads them differently.
    bare: dict[str, dict[int, bool]] = field(default_factory=dict)


def find_layout(rows: list[Row], grid: Grid, header: bool | None, unit: str = "line") -> Layout:
    """The layout of a table that starts with `rows`, none of them empty."""
    later = grid.whole & (np.arange(len(rows)) >= min(len(rows) // 2, np.flatnonzero(grid.whole)[-1]))
    later[0] &= not later[1:].any()
    valued = grid.valued[later].sum(axis=0)
    numeric = (valued > 0) & (2 * valued >= (~grid.blank[later]).sum(axis=0))
    words = (~grid.blank & ~grid.valued)[:, numeric].sum(axis=1)
    values = grid.valued[:, numeric].sum(axis=1)
    at = _header_row(rows, grid, numeric, words, values) if header is not False else None
    if at is None and header:
        at = int(grid.whole.argmax())

    start = 0 if at is None else at + 1
    if at is None:  # titles are a single cell or a comment
        while (
            start < len(rows) - 1
            and not (grid.whole[start] and values[start])
            and _is_title(rows[start], grid.width)
        ):
            start += 1
    notes = [
        f"Skipped {unit} {row.line} above the table: {_quote(row)}."
        for row in rows[: start if at is None else at]
    ]
    while at is not None and start < min(at + 4, len(rows) - 1) and not values[start]:
        bracketed = any(re.fullmatch(r" *[(\[].*[)\]] *", cell) for cell in rows[start].cells)
        if not words[start] or not (bracketed or numeric.sum() > 1):
            break
        notes.append(f"Skipped {unit} {rows[start].line}, a second header row: {_quote(rows[start])}.")
        start += 1

    titles = [""] * grid.width if at is None else _titles(rows[at], grid, later)
    first_line = rows[0].line if not start else rows[start - 1].line + rows[start - 1].height
    layout = Layout(_unique(titles), None if at is None else rows[at], first_line, notes)
    layout.numeric = set(np.flatnonzero(numeric).tolist())
    body = grid.whole & (np.arange(len(rows)) >= start)
    if len(titles) == grid.width and body.any():
        _read_numbers(layout, grid, body, numeric)
        layout.row_labels = None if at is None else _row_labels(titles, grid, body)
    return layout


def _row_labels(titles: list[str], grid: Grid, body: Array) -> int | None:
    """A column without a name that counts the rows. If it is the first, they may be in any order."""
    numbers = grid.numbers(".")[body][:-1]  # the last row may be a total
    used = np.flatnonzero(~grid.blank[body][: max(len(numbers), 1)].all(axis=0)).tolist()
    for at in (at for at in used if titles[at] in ("", "Unnamed: 0")):
        labels = numbers[:, at]
        distinct = (labels == labels.round()).all() and len(set(labels)) == len(labels)
        if distinct and (at == used[0] or (len(labels) > 3 and (np.diff(labels) == 1).all())):
            return int(at)
    return None


def _quote(row: Row) -> str:
    return shorten(", ".join(row.filled))


def _is_title(row: Row, width: int) -> bool:
    return (len(row.filled) == 1 and width > 1) or row.cells[0].startswith("#") or 2 * len(row.cells) <= width


def _header_row(rows: list[Row], grid: Grid, numeric: Array, words: Array, values: Array) -> int | None:
    """The row with the most distinct names, among those above the data that put words over numbers."""
    best, most, data = None, 0.0, 0
    used = int((~grid.blank).any(axis=0).sum())
    for at, row in enumerate(rows[:_TOP]):
        names = len(set(row.filled)) - row.cells[0].startswith("#") / 2
        if (
            not numeric.any()
            or words[at] > values[at]
            or (not data and _numbered(row, grid, at, numeric, first=best is None))
        ):
            names -= 1.5 * max(0, len(row.filled) - grid.width - (row.cells[0] == "#"))
            apart = at > 0 and row.line > rows[at - 1].line + 1
            if names > most and 2 * names >= used + (used > 1) and (not data or (apart and best is None)):
                best, most = at, names
            elif names == most and apart and (numeric.any() or at < 3) and data < 3:
                best = at
            if best is not None and not numeric.any() and most == used:
                break
        elif grid.whole[at] and values[at] and 2 * len(row.filled) > used:
            data += 1
            if data >= 3:
                break
    return best


def _numbered(row: Row, grid: Grid, at: int, numeric: Array, first: bool) -> bool:
    """Whether a row's numbers are column names: years or wavelengths in order, or pandas' 0, 1, 2.
    `first` says that no row above it could be the header."""
    columns = numeric & grid.valued[at]
    own, below = grid.numbers(".")[at, columns], grid.numbers(".")[at + 1 :, columns]
    if not len(own) or not len(below) or not grid.whole[at]:
        return False
    over_numbers = np.flatnonzero(numeric & ~grid.valued[at] & ~grid.blank[at]).tolist()
    words = sum(row.cells[column].strip()[:1].isalpha() for column in over_numbers)
    steps = np.diff(own)
    in_order = (steps > 0).all() or (steps < 0).all()
    strange = (own < np.fmin.reduce(below)) | (own > np.fmax.reduce(below))
    if first and words and in_order and (words > 1 or strange.mean() > 0.5):
        return True
    if len(own) < 2 or (own != own.round()).any():
        return False
    if ((own >= 1900) & (own <= 2100)).all() and in_order:
        return bool(((below >= 1800) & (below <= 2200)).mean() < 0.1)
    fractional = (below != below.round()).any(axis=0).mean() > 0.5
    return bool(
        (steps == 1).all() and (own[0] in (0, 1) if words else own[0] == 0 and fractional and len(own) > 2)
    )


def _titles(header: Row, grid: Grid, body: Array) -> list[str]:
    titles = [tidy(cell) for cell in header.cells]
    if len(titles) == grid.width + 1 and titles[0] == "#":
        del titles[0]
    while len(titles) > grid.width and not titles[-1]:
        del titles[-1]
    missing = grid.width - len(titles)
    if missing > 0 and grid.blank[body, -missing:].all():
        return titles + [""] * missing
    first = grid.codes[body, 0]
    if missing == 1 and len(set(first)) == len(first) > 1:  # R leaves its row names without a title
        labels = grid.numbers(".")[body, 0]
        if np.isnan(labels).all() or (np.diff(labels) == 1).all():
            return ["", *titles]
    return titles


def _unique(titles: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for position, title in enumerate(titles, 1):
        name = title or f"column{position}"
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


def _read_numbers(layout: Layout, grid: Grid, body: Array, numeric: Array) -> None:
    blank, codes = grid.blank[body], grid.codes[body]
    value = {mark: grid.numbers(mark)[body] for mark in MARKS}
    fits = {mark: (~np.isnan(value[mark]) | blank).all(axis=0) & numeric for mark in MARKS}
    doubtful = fits["."] & fits[","] & ((value["."] != value[","]) & ~blank).any(axis=0)
    compact_dates = (arrow.matches(grid.text.clean, r"^(19|20)\d\d[01]\d[0-3]\d$")[codes] | blank).all(axis=0)
    for mark, other in (MARKS, MARKS[::-1]):
        if (fits[mark] & ~fits[other]).any():
            layout.marks.add(mark)
        bare = arrow.matches(grid.text.clean, rf"^[-+]?\d*[{mark}]?\d*(e[-+]?\d+)?$")[codes]
        columns = np.flatnonzero((bare | blank).all(axis=0) & fits[mark] & ~compact_dates)
        layout.bare[mark] = dict(zip(columns.tolist(), doubtful[columns].tolist(), strict=True))


def find_footer(rows: Sequence[Row], layout: Layout) -> list[Row]:
    """The totals and notes that end a table whose last rows, none of them empty, are `rows`."""
    width, count = len(layout.names), 0
    for at in range(len(rows) - 1, max(0, len(rows) - 12), -1):
        row = rows[at]
        first = row.filled[0]
        column = list(row.cells).index(first)
        apart = row.line > rows[at - 1].line + 1
        if _STATISTIC.fullmatch(fold(first)) and len(row.filled) > 1 and not count:
            continue  # Max may be a name, unless it stands beside a total
        if _TOTAL.fullmatch(fold(first)) or (count and _STATISTIC.fullmatch(fold(first))):
            if any(fold(first) in map(fold, other.cells[column : column + 1]) for other in rows[:at]):
                break  # a level, like any other
        elif (
            width < 2
            or not (len(row.filled) == 1 or first.startswith("# "))
            or not re.search(r"[^\W\d]{2}|`", first)
        ):
            break
        elif len(row.cells) == width and not (apart or column in layout.numeric):
            continue  # a row with missing cells, unless a total or a gap above shows it to be a note
        count = len(rows) - at
    return list(rows[len(rows) - count :])


def footer_notes(footer: Sequence[Row]) -> list[str]:
    return [f"Skipped a total or note below the table: {_quote(row)}." for row in footer]
