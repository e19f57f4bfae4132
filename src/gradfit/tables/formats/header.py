"""Which of a table's first rows is its header, and the names that it gives the columns."""

import numpy as np

from gradfit.tables.formats.grid import Grid, Record
from gradfit.tables.names import unnamed
from gradfit.tables.spelling import tidy

_SEARCHED_ROWS = 40  # titles never run longer, and a long run of comments is left out of the sample
_DATA_ROWS = 3  # after this many rows of data, no header can follow
_MARK_PENALTY = 0.5  # a row that starts with # loses a tie
_EXCESS_PENALTY = 1.5  # for each cell past the table's width: prose with commas loses more than it gains
_YEARS = (1900, 2100)
_NEAR_YEARS = (1800, 2200)
_MAX_YEARS_BELOW = 0.1  # the share of the values under a header of years that may look like years too


class Evidence:
    """What a sample's later rows say its columns hold, and how each row compares with that."""

    def __init__(self, grid: Grid) -> None:
        n_rows = len(grid.records)
        later = grid.whole & (np.arange(n_rows) >= min(n_rows // 2, np.flatnonzero(grid.whole)[-1]))
        if later[1:].any():
            later[0] = False
        valued, filled = grid.valued[later].sum(axis=0), (~grid.blank[later]).sum(axis=0)
        self.later = later  # a mask of those rows
        self.numeric = (valued > 0) & (2 * valued >= filled)  # the columns of numbers or dates
        # For each row, how many of its cells in those columns are words, and how many are values.
        self.words = (~grid.blank & ~grid.valued)[:, self.numeric].sum(axis=1)
        self.values = grid.valued[:, self.numeric].sum(axis=1)


def find_header(grid: Grid, evidence: Evidence) -> int | None:
    """The row with the most distinct names, among those above the data that put words over numbers."""
    has_numbers = bool(evidence.numeric.any())
    used_columns = int((~grid.blank).any(axis=0).sum())
    best, best_score, data_rows = None, 0.0, 0
    for at, record in enumerate(grid.records[:_SEARCHED_ROWS]):
        if record.is_prose and not _names_every_column(record, grid.width):
            continue
        may_be_header = not has_numbers or evidence.words[at] > evidence.values[at]
        if not may_be_header and not data_rows and not record.is_prose:
            may_be_header = _numbers_are_names(grid, at, evidence.numeric, is_first=best is None)
        if not may_be_header:
            is_full = grid.whole[at] and 2 * len(record.filled) > used_columns
            if is_full and evidence.values[at] and not record.is_prose:
                data_rows += 1
            if data_rows >= _DATA_ROWS:
                break
            continue
        score = _score(record, grid.width)
        apart = at > 0 and record.line > grid.records[at - 1].line + 1
        names_most_columns = 2 * score > used_columns or (used_columns == 1 and score > 0)
        if score > best_score and names_most_columns and (not data_rows or (apart and best is None)):
            best, best_score = at, score
        elif score == best_score and apart and (has_numbers or at < _DATA_ROWS):
            best = at  # of two equal rows, the one after an empty line starts the table
        if best is not None and not has_numbers and best_score == used_columns:
            break
    return best


def _names_every_column(comment: Record, width: int) -> bool:
    """Whether a comment has a cell for each column, as numpy.savetxt writes a header."""
    return width in (len(comment.cells), len([cell for cell in comment.filled if cell != "#"]))


def _score(record: Record, width: int) -> float:
    """How many columns a row would name."""
    lone_mark = 1 if record.cells[0] == "#" else 0
    excess = max(0, len(record.filled) - width - lone_mark)
    penalty = _EXCESS_PENALTY * excess + (_MARK_PENALTY if record.is_marked else 0)
    return len(set(record.filled)) - penalty


def _numbers_are_names(grid: Grid, at: int, numeric: np.ndarray, is_first: bool) -> bool:
    """Whether a row's numbers are column names: years or wavelengths in order, or pandas' 0, 1, 2.

    `is_first` says that no row above it could be the header."""
    columns = numeric & grid.valued[at]
    own, below = grid.numbers(".")[at, columns], grid.numbers(".")[at + 1 :, columns]
    if not len(own) or not len(below) or not grid.whole[at]:
        return False
    other_columns = np.flatnonzero(numeric & ~grid.valued[at] & ~grid.blank[at]).tolist()
    n_words = sum(grid.records[at].cells[column].strip()[:1].isalpha() for column in other_columns)
    steps = np.diff(own)
    in_order = (steps > 0).all() or (steps < 0).all()
    out_of_range = (own < np.fmin.reduce(below)) | (own > np.fmax.reduce(below))
    if is_first and n_words and in_order and (n_words > 1 or out_of_range.mean() > 0.5):
        return True
    if len(own) < 2 or (own != own.round()).any():
        return False
    if in_order and _within(own, _YEARS).all():
        return bool(_within(below, _NEAR_YEARS).mean() < _MAX_YEARS_BELOW)
    if not (steps == 1).all():
        return False
    if n_words:
        return own[0] in (0, 1)
    over_fractions = (below != below.round()).any(axis=0).mean() > 0.5
    return bool(own[0] == 0 and len(own) > 2 and over_fractions)


def _within(values: np.ndarray, bounds: tuple[int, int]) -> np.ndarray:
    return (values >= bounds[0]) & (values <= bounds[1])


def header_titles(header: Record, grid: Grid, body: np.ndarray) -> list[str]:
    """The header's cells, lined up with those of the rows in the mask `body`."""
    titles = [tidy(cell) for cell in header.cells]
    if len(titles) == grid.width + 1 and titles[0] == "#":
        del titles[0]
    while len(titles) > grid.width and not titles[-1]:
        del titles[-1]
    short_by = grid.width - len(titles)
    if short_by > 0 and grid.blank[body, -short_by:].all():
        return titles + [""] * short_by
    first_column = grid.codes[body, 0]
    if short_by == 1 and len(set(first_column)) == len(first_column) > 1:
        # R leaves its row names, which are words or a count, without a title.
        numbers = grid.numbers(".")[body, 0]
        if np.isnan(numbers).all() or (np.diff(numbers) == 1).all():
            return ["", *titles]
    return titles


def unique_names(titles: list[str]) -> list[str]:
    """A name for each column. One whose title is empty or taken is known by its position too."""
    names: dict[str, None] = {}
    for at, title in enumerate(titles):
        name = title or unnamed(at)
        while name in names:
            name = f"{name} ({at + 1})"
        names[name] = None
    return list(names)
