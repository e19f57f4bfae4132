"""The rule for gaps: what becomes of a row in which a column in use has no value.

Once converted, every kind of column shows a gap as NaN. A frame with one is refused. A file's row with one
is dropped from a fit, and keeps its place among predictions but gets none. All of that is decided here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.typed import Typed

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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


def drop_gaps(values: np.ndarray) -> tuple[np.ndarray, Gaps]:
    """For a fit on a file: the complete rows of `values`, which has a row for each column."""
    gaps = find_gaps(values)
    return (values.compress(~gaps.rows, axis=1) if gaps.rows.any() else values), gaps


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
        "Drop or fill such rows."
    )
    if not isinstance(cells, Typed):
        coded = cells.coded()
        word = coded.labels.tolist()[coded.codes[row]]
        if word.strip() not in ("", "nan"):
            message += f" If {word!r} is a level, give the column a categorical type."
    return InputError(message)
