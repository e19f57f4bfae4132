"""Where a table ends among a file's rows: above totals and notes, or at a break before another table."""

import re
from collections.abc import Sequence

import numpy as np

from gradfit.tables.formats.grid import SAMPLE_CELLS, Record
from gradfit.tables.formats.outline import Outline
from gradfit.tables.formats.totals import TOTAL
from gradfit.tables.spelling import fold

_TOTAL = re.compile(f"({TOTAL}|average|mean|mittelwert|durchschnitt|moyenne|promedio|平均) ?:?")
_STATISTIC = re.compile(r"(min|max|minimum|maximum|median|count|avg|sd|std\.? ?(dev)?) ?:?")
_MAX_FOOTER_ROWS = 11
_MIN_TAIL_ROWS = 15  # a whole footer, and some rows of data to set it against
_MAX_ROWS_AFTER_BREAK = 3  # a second table's title and header come this soon after the empty line


def tail_rows(outline: Outline) -> int:
    """How many of a table's last rows `find_footer` should see."""
    return max(_MIN_TAIL_ROWS, SAMPLE_CELLS // len(outline.names))


def find_footer(records: Sequence[Record], outline: Outline) -> list[Record]:
    """The totals and notes that end a table whose last rows, none of them empty, are `records`."""
    width, start = len(outline.names), len(records)
    for at in reversed(range(max(1, len(records) - _MAX_FOOTER_ROWS), len(records))):
        record = records[at]
        first = record.filled[0]
        word, column = fold(first), list(record.cells).index(first)
        among_numbers = outline.numeric[column : column + 1].any()
        in_footer = start < len(records)
        if _STATISTIC.fullmatch(word) and len(record.filled) > 1 and not in_footer:
            continue  # Max may be a name, unless it stands beside a total
        if _TOTAL.fullmatch(word) or (in_footer and _STATISTIC.fullmatch(word)):
            if any(word in map(fold, other.cells[column : column + 1]) for other in records[:at]):
                break  # a level, like any other
        elif width < 2 or not _reads_like_a_note(record):
            break
        elif len(record.cells) == width and not (among_numbers or record.is_apart_from(records[at - 1])):
            continue  # a row with missing cells, unless a total or a break above shows it to be a note
        start = at
    return list(records[start:])


def _reads_like_a_note(record: Record) -> bool:
    """Whether a row is a lone cell or a comment, with words in it or the fence that ends pasted text."""
    first = record.filled[0]
    return (len(record.filled) == 1 or first.startswith("# ")) and bool(re.search(r"[^\W\d]{2}|`", first))


def footer_notes(footer: Sequence[Record]) -> list[str]:
    return [f"Skipped a total or note below the table: {record.quoted()}." for record in footer]


def row_after_break(is_apart: np.ndarray, row: int) -> int | None:
    """The row, at `row` or just above it, that follows a break. `is_apart` marks rows after an empty line.

    There is no break in a file that has an empty line after every row."""
    for at in range(row, max(1, row - _MAX_ROWS_AFTER_BREAK), -1):
        if is_apart[at]:
            return None if is_apart[at - 1] and is_apart[at - 2] else at
    return None
