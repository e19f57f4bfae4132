"""Counting the rows of positive weight in which each level or sparse column occurs."""

import numpy as np

from gradfit.kernels.compiler import kernel
from gradfit.kernels.sparse import Csr, entries_of, fetch_rows_ahead

_SECOND_COUNT = np.uint64(1 << 32)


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
    packed = np.zeros(csr.n_columns, np.uint64)  # both counts, so that an entry takes one addition
    for row in range(start, stop):
        if not len(w) or w[row] > 0:
            fetch_rows_ahead(csr, row)
            for at in entries_of(csr, row):
                value = csr.values[at]
                packed[csr.columns[at]] += np.uint64(value != 0) + np.uint64(value == 1) * _SECOND_COUNT
    counts = np.empty((csr.n_columns, 2), np.uint32)
    for column in range(csr.n_columns):
        counts[column, 0], counts[column, 1] = packed[column] % _SECOND_COUNT, packed[column] // _SECOND_COUNT
    return counts
