"""A column's cells as values, once the typing rule has said how to read them. NaN is a gap."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.column import ColumnCells, as_text
from gradfit.tables.cells.notation import ORDERS
from gradfit.tables.cells.typed import Kind, Typed
from gradfit.tables.kinds.rule import Request, Verdict
from gradfit.tables.terms.levels import UNSEEN, Levels

if TYPE_CHECKING:
    from gradfit.tables.cells.text import Text


def prepare(cells: ColumnCells, request: Request) -> ColumnCells:
    """Cells in the form that serves the request. Those typed as another kind are judged by their text."""
    if request.is_category:
        return cells.coded()
    if request.known is not None and not _serve_as(cells, request.known.kind):
        return as_text(cells)
    if request.numeric and isinstance(cells, Coded):
        return as_text(cells)
    return cells


def _serve_as(cells: ColumnCells, kind: Kind) -> bool:
    """Whether cells can be a model's column of some kind without being parsed."""
    if not isinstance(cells, Typed):
        return False
    if (cells.kind, kind) == ("number", "boolean"):
        return bool(((cells.values == 0) | (cells.values == 1) | np.isnan(cells.values)).all())
    return cells.kind == kind or (cells.kind, kind) == ("boolean", "number")


def convert(cells: ColumnCells, verdict: Verdict) -> tuple[np.ndarray, Counter[str] | None]:
    """Each cell's value, and the rows of each label that the model never met.

    A category's value is its level's code. While it has no levels yet, it is the cells' own code."""
    column = verdict.column
    if column is not None and column.kind == "category":
        coded = cells.coded()
        return level_codes(coded, column.levels) if column.levels else (_own_codes(coded), None)
    local_clock = column is not None and column.local_clock
    if isinstance(cells, Typed):
        if local_clock and cells.local_dates:
            return cells.local_dates(), None
        return cells.values, None
    text, unseen = as_text(cells), None
    if verdict.reading in ORDERS:
        dates = text.local_dates if local_clock else text.dates
        values = dates[verdict.reading]
    elif verdict.reading == "boolean":
        values, unseen = _answers(text, None if column is None else column.true_share)
    else:
        values = text.numerals.values[verdict.reading or "."]
    return values.take(text.codes), unseen


def _answers(text: "Text", true_share: float | None) -> tuple[np.ndarray, Counter[str] | None]:
    """Each word as 0 or 1, and the rows of any third answer. That counts as `true_share`, if it is known."""
    values = np.where(np.isnan(text.booleans), text.numerals.values["."], text.booleans)
    if true_share is None:
        return values, None
    third_answers = ((values != 0) & (values != 1) & ~text.blank) | text.among("unknown")
    values[third_answers] = true_share
    return values, text.coded().counted(third_answers)


def _own_codes(cells: Coded) -> np.ndarray:
    """Each cell's code among its own labels, with NaN for a gap."""
    if not cells.absent.any() or not cells.counts[cells.absent].any():
        return cells.codes
    return np.where(cells.absent[cells.codes], np.nan, cells.codes)


def level_codes(cells: Coded, levels: Levels) -> tuple[np.ndarray, Counter[str]]:
    """Each cell's code among a model's levels, and the rows of each label that is none of them.

    A word such as NA is a gap only if it is not one of the levels."""
    if len(cells.labels) > len(cells):  # a few rows of a categorical type still carry all its labels
        codes, used = np.zeros(len(cells.labels), np.int32), cells.counts > 0
        codes[used] = levels.codes(cells.labels.select(used))
    else:
        codes = levels.codes(cells.labels).astype(np.int32)
    if (unknown := codes == UNSEEN).any():
        unknown &= cells.counts > 0
    gaps = unknown & cells.absent
    if np.array_equal(codes, np.arange(len(codes))):  # as for the categorical type that it was fitted on
        return cells.codes.astype(np.int32), Counter()
    values = np.where(gaps, np.nan, codes) if gaps.any() else codes
    return values.take(cells.codes), cells.counted(unknown & ~gaps)
