"""Labels as numbers, where all that matters is which rows have the same one."""

import numpy as np

from gradfit.tables.cells.coded import Coded, Labels
from gradfit.tables.spelling import fold

NO_LABEL = -1  # the number of a gap


class Numbering:
    """Numbers the labels of a column that comes in several runs, in their order of arrival.

    Spellings that would be one level of a category get one number."""

    def __init__(self) -> None:
        self._by_label: dict[str, int] = {}
        self._by_key: dict[str, int] = {}

    def of_labels(self, labels: Labels, absent: np.ndarray, declared: bool) -> np.ndarray:
        """Return the number of each of a run's distinct labels. The arguments are as in `Coded`."""
        words, known = labels.tolist(), self._by_label
        for word in words:
            if word not in known:
                known[word] = self._by_key.setdefault(word if declared else fold(word), len(self._by_key))
        numbers = np.fromiter(map(known.__getitem__, words), np.int32, len(words))
        numbers[absent] = NO_LABEL
        return numbers

    def of_cells(self, cells: Coded) -> np.ndarray:
        """Return the number of each cell of a run."""
        return self.of_labels(cells.labels, cells.absent, cells.declared).take(cells.codes)
