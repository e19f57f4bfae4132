"""LIBSVM tables with many columns, which stay sparse from the file to the fit.

They hold nothing but numbers, so of the pipeline only the rule for gaps applies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.problem.features import BlockParts
from gradfit.tables.files.account import FILE_GAP_REMEDY, Account, filling_notes
from gradfit.tables.files.dataset import Dataset, block_columns
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.files.kept import KeptRows
from gradfit.tables.files.scoring import Batch
from gradfit.tables.files.selection import Selection
from gradfit.tables.formats.libsvm import Libsvm, label_text
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.spill import Runs
from gradfit.tables.terms.filling import ColumnTotals
from gradfit.tables.terms.gaps import RowCounts, find_sparse_gaps, should_fill, zero_sparse_gaps
from gradfit.tables.terms.schema import Schema

_ENTRY_BYTES = 12  # a value and its index
_ROW_BYTES = 8  # where a row's entries start


def load_wide(files: FileSet, reader: Libsvm, selection: Selection) -> Dataset:
    """The rows to fit in the selected columns, as sparse matrices."""
    known = selection.model_inputs
    if selection.categorical or (known and not known.all_numbers):
        raise InputError(
            f"{files.label} is kept sparse, so its columns cannot be categories. Use fewer of them."
        )
    if selection.formula:
        raise InputError(f"{files.label} is kept sparse, so a formula can use only a few of its columns.")
    names = reader.names
    found = _find_table_gaps(reader, selection)
    counts = RowCounts(reader.n_rows - len(found.unfillable), reader.n_rows - len(found.incomplete))
    fills = should_fill(selection.missing, known, counts)
    dropped = found.unfillable if fills else found.incomplete
    n_rows = reader.n_rows - len(dropped)
    account = Account(reader.n_rows, n_rows, found.by_column, left_out={}, fills=fills)
    account.check_usable(files, counts, lacks_inputs=not selection.inputs)
    schema, notes = known, []
    if schema is None:
        input_names = [names[at] for at in selection.inputs]
        schema = replace(Schema.numeric(input_names, stored_sparse=True), na=files.na)
        if fills:
            schema, notes = schema.filled_from(found.totals), filling_notes(selection.missing, counts)
    kept, is_kept = KeptRows(files, Wanted(selection.outcome_columns)), np.ones(reader.n_rows, bool)
    is_kept[dropped] = False
    kept.add((0, 0), is_kept)
    return Dataset(
        schema=schema,
        target_names=tuple(names[at] for at in selection.targets),
        n_rows=n_rows,
        reading=account.describe(files, schema, notes),
        weight_name=files.name_of(selection.weight),
        offset_name=files.name_of(selection.offset),
        row_bytes=_ENTRY_BYTES * reader.n_entries // reader.n_rows + _ROW_BYTES,
        kept=kept,
        read_runs=_SparseRows(reader, selection, dropped).read,
    )


class _TableGaps(NamedTuple):
    """Where a table's gaps are."""

    incomplete: np.ndarray  # the indices of the rows with any gap
    unfillable: np.ndarray  # and of those that lack a target or the weight
    by_column: dict[str, int]
    totals: ColumnTotals  # of the inputs, in the other rows


def _find_table_gaps(reader: Libsvm, selection: Selection) -> _TableGaps:
    """Look through the table, unless it is known that nothing would be found. Weights are checked too."""
    n_inputs, no_rows = len(selection.inputs), np.zeros(0, np.int64)
    totals = ColumnTotals.empty(n_inputs)
    if not reader.has_gaps and not selection.weighted and selection.missing != "fill":
        return _TableGaps(no_rows, no_rows, {}, totals)
    columns = np.array(selection.inputs + selection.outcome_columns)
    incomplete, unfillable, by_column = [], [], np.zeros(len(columns), np.int64)
    for start, stop in reader.sparse_runs():
        matrix = reader.matrix([(start, stop)])[:, columns]
        if selection.weighted and (negative := matrix[:, -1:].toarray() < 0).any():
            label, where = reader.place(start + int(negative.argmax()))
            raise InputError(f"{label} has a negative weight in {where}.")
        gaps = find_sparse_gaps(matrix)
        if selection.missing == "error" and gaps.rows.any():
            label, where = reader.place(start + int(gaps.rows.argmax()))
            raise InputError(f"{label} has a missing value in {where}. {FILE_GAP_REMEDY}")
        no_outcome = find_sparse_gaps(matrix[:, n_inputs:]).rows
        incomplete.append(start + np.flatnonzero(gaps.rows))
        unfillable.append(start + np.flatnonzero(no_outcome))
        by_column += gaps.by_column
        totals += ColumnTotals.of_matrix(matrix[~no_outcome][:, :n_inputs])
    counts = {reader.names[columns[at]]: int(by_column[at]) for at in np.flatnonzero(by_column)}
    return _TableGaps(np.concatenate(incomplete), np.concatenate(unfillable), counts, totals)


class _SparseRows:
    """Reads the rows that are left once some are dropped, numbered without those."""

    def __init__(self, reader: Libsvm, selection: Selection, dropped: np.ndarray) -> None:
        self._reader = reader
        self._outcomes, self._weighted = selection.outcomes, selection.weighted
        self._dropped = dropped
        self._kept_before = dropped - np.arange(len(dropped))  # for each dropped row
        self._inputs: np.ndarray | slice = np.array(selection.inputs)
        self._outcome_columns: np.ndarray | slice = np.array(selection.outcome_columns)
        if selection.outcome_columns == [0] and np.array_equal(self._inputs, np.arange(1, len(reader.names))):
            self._inputs, self._outcome_columns = slice(1, None), slice(1)  # SciPy takes a slice much faster

    def read(self, schema: Schema, runs: Runs) -> BlockParts:
        in_file = np.array(runs, dtype=np.int64).reshape(-1, 2)
        in_file += np.searchsorted(self._kept_before, in_file, "right")
        matrix = self._reader.matrix([(start, stop) for start, stop in in_file])
        if len(self._dropped) and len(in_file):
            rows = np.concatenate([np.arange(start, stop) for start, stop in in_file])
            matrix = matrix[~np.isin(rows, self._dropped)]
        X = schema.expand_matrix(matrix[:, self._inputs])
        return X, block_columns(matrix[:, self._outcome_columns].toarray(), self._outcomes, self._weighted)


def wide_batches(reader: Libsvm, inputs: list[int], further: list[int], schema: Schema) -> Iterator[Batch]:
    """Every row in order, as sparse matrices of the columns `inputs`. `further` is as in `Batch`."""
    columns = np.array(inputs)
    for run in reader.sparse_runs():
        matrix = reader.matrix([run])
        X = matrix[:, columns]
        unanswered = zero_sparse_gaps(X).rows if schema.filling is None else np.zeros(X.shape[0], bool)
        yield Batch(
            cells=label_text(matrix[:, :1].toarray().ravel()),
            X=schema.expand_matrix(X),
            further=matrix[:, further].toarray().T,
            missing=unanswered,
            unseen={},
        )
