"""The labels in a column of text, and whether they make a category."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gradfit.tables.cells.coded import Coded
from gradfit.tables.terms.schema import Array, fold


@dataclass
class Labels:
    """The labels met in a column of text, numbered in order of arrival."""

    limit: int
    numbers: dict[str, int] = field(default_factory=dict)
    complete: Counter[str] = field(default_factory=Counter)  # in the rows that are kept
    filled: int = 0

    @property
    def overflowed(self) -> bool:
        return len(self.numbers) > self.limit

    def add(self, cells: Coded) -> Array:
        """Each cell's number."""
        if self.overflowed:
            return np.zeros(len(cells.codes))
        self.filled += int((~cells.absent)[cells.codes].sum())
        numbers = [
            -1 if absent else self.numbers.setdefault(label, len(self.numbers))
            for label, absent in zip(cells.labels, cells.absent.tolist(), strict=True)
        ]
        return np.array(numbers, dtype=np.float64)[cells.codes]

    def objection(self) -> str | None:
        """Why these labels should not become a category unless the user asks."""
        if self.overflowed:
            return f"it has more than {self.limit:,} different values, like an identifier"
        count = len(self.numbers)
        count = len(set(map(fold, self.numbers))) if 2 * count > self.filled else count
        if count == self.filled > 3 or (count > 20 and 2 * count > self.filled):
            return f"it has {count:,} different values in {self.filled:,} rows, like an identifier"
        return None
