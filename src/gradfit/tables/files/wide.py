"""LIBSVM tables with many columns, which stay sparse from the file to the fit.

They hold nothing but numbers, so of the pipeline only the rule for gaps applies."""

from collections.abc import Iterator

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.files.account import Account
from gradfit.tables.files.dataset import Chunk, Dataset
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.files.scoring import Batch
from gradfit.tables.files.selection import Selection
from gradfit.tables.formats.libsvm import Libsvm, label_text
from gradfit.tables.spill import Runs
from gradfit.tables.terms.gaps import find_sparse_gaps, zero_sparse_gaps
from gradfit.tables.terms.schema import Schema

_ENTRY_BYTES = 12  # a value and its index
_ROW_BYTES = 8


def load_wide(files: FileSet, reader: Libsvm, selection: Selection) -> Dataset:
    """The complete rows of the selected columns, as sparse matrices."""
    if selection.categorical or (selection.model and not selection.model.all_numbers):
        raise InputError(
            f"{files.label} is kept sparse, so its columns cannot be categories. Use fewer of them."
        )
    names = reader.names
    dropped, gaps = _incomplete_rows(reader, selection)
    n_rows = reader.n_rows - len(dropped)
    outcome = Account(reader.n_rows, n_rows, gaps, left_out={})
    outcome.check_usable(files, len(selection.inputs))
    schema = selection.model or Schema.numeric([names[at] for at in selection.inputs], stored_sparse=True)
    return Dataset(
        schema=schema,
        target_names=tuple(names[at] for at in selection.targets),
        n_rows=n_rows,
        reading=outcome.describe(files, schema, notes=[]),
        weighted=selection.weighted,
        row_bytes=_ENTRY_BYTES * reader.n_entries // reader.n_rows + _ROW_BYTES,
        _fetch=_CompleteRows(reader, selection, dropped).read,
    )


def _incomplete_rows(reader: Libsvm, selection: Selection) -> tuple[np.ndarray, dict[str, int]]:
    """The indices of the rows with a gap, and the gaps in each column. Weights are checked on the way."""
    if not reader.has_gaps and not selection.weighted:
        return np.zeros(0, np.int64), {}
    columns = np.array(selection.inputs + selection.outcomes)
    rows, by_column = [], np.zeros(len(columns), np.int64)
    for start, stop in reader.sparse_runs():
        matrix = reader.matrix([(start, stop)])[:, columns]
        if selection.weighted and (negative := matrix[:, -1:].toarray() < 0).any():
            raise InputError(f"{reader.label} has a negative weight in row {start + negative.argmax() + 1}.")
        gaps = find_sparse_gaps(matrix)
        rows.append(start + np.flatnonzero(gaps.rows))
        by_column += gaps.by_column
    counts = {reader.names[columns[at]]: int(by_column[at]) for at in np.flatnonzero(by_column)}
    return np.concatenate(rows), counts


class _CompleteRows:
    """Reads the rows that are left once some are dropped, numbered without those."""

    def __init__(self, reader: Libsvm, selection: Selection, dropped: np.ndarray) -> None:
        self._reader = reader
        self._weighted = selection.weighted
        self._dropped = dropped
        self._kept_before = dropped - np.arange(len(dropped))  # for each dropped row
        self._inputs: np.ndarray | slice = np.array(selection.inputs)
        self._outcomes: np.ndarray | slice = np.array(selection.outcomes)
        if selection.outcomes == [0] and np.array_equal(self._inputs, np.arange(1, len(reader.names))):
            self._inputs, self._outcomes = slice(1, None), slice(1)  # SciPy takes a slice much faster

    def read(self, runs: Runs) -> Chunk:
        in_file = np.array(runs, dtype=np.int64).reshape(-1, 2)
        in_file += np.searchsorted(self._kept_before, in_file, "right")
        matrix = self._reader.matrix([(start, stop) for start, stop in in_file])
        if len(self._dropped) and len(in_file):
            rows = np.concatenate([np.arange(start, stop) for start, stop in in_file])
            matrix = matrix[~np.isin(rows, self._dropped)]
        return Chunk.of(matrix[:, self._inputs], matrix[:, self._outcomes].toarray(), self._weighted)


def wide_batches(reader: Libsvm, inputs: list[int]) -> Iterator[Batch]:
    """Every row in order, as sparse matrices of the columns `inputs`."""
    columns = np.array(inputs)
    for run in reader.sparse_runs():
        matrix = reader.matrix([run])
        X = matrix[:, columns]
        gaps = zero_sparse_gaps(X)
        yield Batch(label_text(matrix[:, :1].toarray().ravel()), X, gaps.rows, {})
