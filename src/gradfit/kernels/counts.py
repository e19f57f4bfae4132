"""Counting the rows of positive weight in which each level or sparse column occurs."""

import numpy as np

from gradfit.kernels.compiler import kernel
from gradfit.kernels.sparse import Csr, entries_of


@kernel
def level_counts(codes: np.ndarray, w: np.ndarray, n_levels: int) -> np.ndarray:
    """The rows of each of a category's levels. An empty `w` stands for no weights."""
    counts = np.zeros(n_levels, np.uint32)
    for row in range(len(codes)):
        if not len(w) or w[row] > 0:
            counts[np.uint64(codes[row])] += 1
    return counts


@kernel
def entry_counts(csr: Csr, w: np.ndarray, start: int, stop: int) -> np.ndarray:
    """For each column, the rows from `start` to `stop` in which it is not 0, and those in which it is 1."""
    counts = np.zeros((csr.n_columns, 2), np.uint32)
    for row in range(start, stop):
        if not len(w) or w[row] > 0:
            for at in entries_of(csr, row):
                counts[csr.columns[at], 0] += csr.values[at] != 0
                counts[csr.columns[at], 1] += csr.values[at] == 1
    return counts
