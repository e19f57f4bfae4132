"""The user's own spellings of a missing cell, such as "n.v." or -999."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.notation import MARKS
from gradfit.tables.cells.text import Text
from gradfit.tables.cells.typed import Typed


class Sentinels:
    """Words that stand for no value, in any case. One that is a number matches however that is written."""

    def __init__(self, words: Sequence[str], decimal: str | None) -> None:
        text = Text(arrow.strings(words))
        self._words: list[str] = text.clean.to_pylist()
        self._marks = (decimal,) if decimal else MARKS
        numbers = self._numbers_in(text)
        self.numbers = numbers[~np.isnan(numbers)]

    def _numbers_in(self, text: Text) -> np.ndarray:
        """Each word's value under the first decimal mark that fits it, or NaN if it has a unit."""
        numerals = text.numerals
        return np.where(numerals.unit_codes == 0, numerals.under_first_fitting(self._marks), np.nan)

    def _found_in(self, text: Text) -> np.ndarray:
        found = arrow.among(text.clean, self._words)
        if len(self.numbers):
            found = found | np.isin(self._numbers_in(text), self.numbers)
        return found

    def remove(self, cells: ColumnCells) -> ColumnCells:
        """`cells`, with a gap wherever they hold one of these words."""
        if isinstance(cells, Typed):
            if cells.kind != "number":
                return cells
            # A column that was stored in single precision holds the nearest float32.
            found = np.isin(cells.values, [*self.numbers, *self.numbers.astype(np.float32)])
            return Typed("number", np.where(found, np.nan, cells.values))
        if isinstance(cells, Coded):
            labels = Text(arrow.strings(cells.labels.tolist()))
            absent = cells.absent | self._found_in(labels)[labels.codes]
            return Coded(cells.labels, cells.codes, absent, cells.declared)
        found = self._found_in(cells)
        if not found.any():
            return cells
        words = pc.if_else(arrow.from_numpy(found), arrow.empty_string(cells.words), cells.words)
        return Text(words.take(arrow.from_numpy(cells.codes)))
