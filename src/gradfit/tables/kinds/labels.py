"""The labels of a column that is read in several runs, gathered until its levels can be found."""

import numpy as np

from gradfit.tables.cells.coded import Coded, Labels
from gradfit.tables.spelling import fold, level_order
from gradfit.tables.terms.levels import Levels, find_levels

# Fewer rows than this may all differ by chance, and so may half of the rows with no more labels than this.
_MIN_IDENTIFIER_ROWS = 4
_MAX_SMALL_CATEGORY = 20


class LabelCounts:
    """The labels met so far, numbered in order of arrival, and the rows of each."""

    def __init__(self, limit: int) -> None:
        """Past `limit` labels, it gives up."""
        self.limit = limit
        self.filled = 0  # cells that held a label, in rows that are kept or not
        self._numbers: dict[str, int] = {}
        self._rows = np.zeros(0, np.int64)
        self._declared = True  # whether every run's own type listed its labels
        self._in_one_order = True  # and whether those lists agreed

    @property
    def overflowed(self) -> bool:
        return len(self._numbers) > self.limit

    def add(self, cells: Coded, kept_counts: np.ndarray | None = None) -> np.ndarray:
        """Take in a run, and give each of its labels' number here.

        `kept_counts` has the rows of each label that the fit will use, if those are not all."""
        numbers = np.zeros(len(cells.labels), np.intp)
        present = ~cells.absent
        if present.any() and not self.overflowed:
            counts = cells.counts if kept_counts is None else kept_counts
            numbers[present] = self._add(
                cells.labels.select(present).tolist(), counts[present], cells.declared
            )
            self.filled += int(cells.counts[present].sum())
        return numbers

    def merge(self, later: "LabelCounts") -> None:
        """Take in all that another has gathered."""
        if later._numbers and not self.overflowed:
            self._add(list(later._numbers), later._rows, later._declared)
            self.filled += later.filled

    def _add(self, labels: list[str], counts: np.ndarray, declared: bool) -> np.ndarray:
        known = len(self._numbers)
        numbers = np.array([self._numbers.setdefault(label, len(self._numbers)) for label in labels])
        self._rows = np.pad(self._rows, (0, len(self._numbers) - known))
        np.add.at(self._rows, numbers, counts)
        self._declared &= declared
        if known and (len(self._numbers) > known or (np.diff(numbers) < 0).any()):
            self._in_one_order = False
        return numbers

    def used(self) -> list[str]:
        """The labels that are in some row of the fit."""
        return Labels(list(self._numbers)).select(self._rows > 0).tolist()

    def levels(self, name: str) -> tuple[Levels, np.ndarray]:
        """The column's levels, and the code of each label's number among them."""
        labels = list(self._numbers)
        order = list(range(len(labels)))
        if self._declared and not self._in_one_order:
            order.sort(key=lambda at: (level_order(fold(labels[at])), labels[at]))
        in_order = Labels([labels[at] for at in order])
        levels, codes = find_levels(name, in_order, self._rows[order], self._declared)
        return levels, codes[np.argsort(order)]

    def reason_to_leave_out(self) -> str | None:
        """Why these labels should not become a category unless the user asks."""
        if not self.filled:
            return "it is empty"
        if self.overflowed:
            return f"it has more than {self.limit:,} different values, like an identifier"
        if self._declared or 2 * len(self._numbers) <= self.filled:
            return None
        count = len(set(map(fold, self._numbers)))
        all_differ = count == self.filled >= _MIN_IDENTIFIER_ROWS
        most_differ = count > _MAX_SMALL_CATEGORY and 2 * count > self.filled
        if all_differ or most_differ:
            return f"it has {count:,} different values in {self.filled:,} rows, like an identifier"
        return None
