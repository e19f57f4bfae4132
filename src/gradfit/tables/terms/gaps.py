"""The rule for gaps: what becomes of a row in which a column in use has no value.

Once converted, every kind of column shows a gap as NaN. By the setting `missing`, its row is refused, filled
(see `filling.py`) or dropped. A row that would be dropped from a fit keeps its place among predictions, but
gets none. Under "auto" a frame is refused, and a file's rows are dropped unless most of them would go."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.errors import GAP_REMEDY, InputError
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.typed import Typed

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gradfit.tables.terms.schema import Schema


class Gaps(NamedTuple):
    """Where some rows lack values."""

    rows: np.ndarray  # a mask of the rows with a gap
    by_column: np.ndarray  # how many gaps each column has


def find_gaps(values: np.ndarray) -> Gaps:
    """The gaps in an array that has a row for each column."""
    missing = np.isnan(values)
    if not missing.any():
        return Gaps(np.zeros(values.shape[1], bool), np.zeros(len(values), np.int64))
    return Gaps(np.asarray(missing.any(axis=0)), missing.sum(axis=1))


def find_sparse_gaps(matrix: csr_array) -> Gaps:
    """The gaps in a sparse matrix of rows, whose zeros are values like any other."""
    entries = np.flatnonzero(np.isnan(matrix.data))
    rows = np.zeros(matrix.shape[0], bool)
    rows[np.searchsorted(matrix.indptr, entries, "right") - 1] = True
    return Gaps(rows, np.bincount(matrix.indices[entries], minlength=matrix.shape[1]))


class RowCounts(NamedTuple):
    """How many of a file's rows a fit could use."""

    fillable: int = 0  # those with a target and a weight
    complete: int = 0  # those with every input too

    def plus(self, other: RowCounts) -> RowCounts:
        return RowCounts(self.fillable + other.fillable, self.complete + other.complete)


def should_fill(rule: str, model: Schema | None, counts: RowCounts) -> bool:
    """Whether a file's gaps are filled, by the setting `missing`. A model fills them if it has learnt to."""
    if model is not None:
        return model.filling is not None and rule in ("auto", "fill")
    return rule == "fill" or (rule == "auto" and 2 * counts.complete < counts.fillable)


def incomplete_rows(names: Sequence[str], values: Sequence[np.ndarray], first_row: int = 0) -> np.ndarray:
    """For rows in memory, some of which may go: a mask of those with a gap, given each column's values."""
    incomplete = np.zeros(len(values[0]), bool)
    for name, column in zip(names, values, strict=True):
        if column.dtype.kind == "f" and not (finite := np.isfinite(column)).all():
            if (infinite := np.isinf(column)).any():
                raise _infinity_error(name, first_row + int(infinite.argmax()))
            incomplete |= ~finite
    return incomplete


def incomplete_matrix_rows(names: Sequence[str], x: np.ndarray | csr_array, first_row: int = 0) -> np.ndarray:
    """`incomplete_rows` for an array of rows, or a sparse matrix."""
    from gradfit.kernels.gaps import mark_incomplete

    if isinstance(x, np.ndarray):
        incomplete = np.zeros(len(x), bool)
        if x.dtype.kind == "f" and (row := mark_incomplete(x, incomplete)) >= 0:
            raise _infinity_error(names[np.isinf(x[row]).argmax()], first_row + row)
        return incomplete
    if (infinite := np.isinf(x.data)).any():
        entry = infinite.argmax()
        row = int(np.searchsorted(x.indptr, entry, "right")) - 1
        raise _infinity_error(names[x.indices[entry]], first_row + row)
    return find_sparse_gaps(x).rows


def _infinity_error(name: str, row: int) -> InputError:
    return InputError(
        f"Column {name!r} has infinity in row {row} (counting from 0). Correct that cell, or make it NaN."
    )


def zero_gaps(values: np.ndarray) -> Gaps:
    """For predictions on a file: put zeros in the incomplete rows, so that they compute like the others."""
    gaps = find_gaps(values)
    values[:, gaps.rows] = 0.0
    return gaps


def zero_sparse_gaps(matrix: csr_array) -> Gaps:
    """`zero_gaps` for a sparse matrix of rows."""
    gaps = find_sparse_gaps(matrix)
    matrix.data[np.isnan(matrix.data)] = 0.0
    return gaps


def refuse_gaps(
    names: Sequence[str], cells: Sequence[ColumnCells], values: Sequence[np.ndarray], first_row: int = 0
) -> None:
    """For a frame: raise on the first column whose converted `values` have a gap."""
    for name, column_cells, column_values in zip(names, cells, values, strict=True):
        if column_values.dtype.kind != "f":
            continue
        if isinstance(column_cells, Typed) and column_cells.in_place:
            continue
        missing = np.isnan(column_values)
        if missing.any():
            raise _gap_error(name, column_cells, int(missing.argmax()), first_row)


def _gap_error(name: str, cells: ColumnCells, row: int, first_row: int) -> InputError:
    message = (
        f"X has a missing value (NaN) in column {name!r}, row {first_row + row} (counted from 0). "
        f"{GAP_REMEDY}"
    )
    if not isinstance(cells, Typed):
        coded = cells.coded()
        word = coded.labels.tolist()[coded.codes[row]]
        if word.strip() not in ("", "nan"):
            message += f" If {word!r} is a level, give the column a categorical type."
    return InputError(message)
