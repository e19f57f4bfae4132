"""Sums of columns that have gaps, and those columns filled in. A gap is NaN."""

import math

import numpy as np

from gradfit.kernels.compiler import kernel


@kernel
def add_column_totals(x: np.ndarray, sums: np.ndarray, gaps: np.ndarray) -> None:
    """Add each column's finite cells to `sums`, and count its gaps in `gaps`."""
    for row in range(x.shape[0]):
        for column in range(x.shape[1]):
            cell = x[row, column]
            sums[column] += cell if math.isfinite(cell) else 0.0
            gaps[column] += math.isnan(cell)


@kernel
def write_filled(x: np.ndarray, values: np.ndarray, marked: np.ndarray, out: np.ndarray) -> None:
    """Write x with `values` in its gaps, and after it an indicator of the gaps in each `marked` column."""
    n_columns = x.shape[1]
    for row in range(x.shape[0]):
        for column in range(n_columns):
            cell = x[row, column]
            out[row, column] = values[column] if math.isnan(cell) else cell
        for at in range(len(marked)):
            out[row, n_columns + at] = math.isnan(x[row, marked[at]])


@kernel
def write_filled_column(column: np.ndarray, value: float, filled: np.ndarray, indicator: np.ndarray) -> None:
    """`write_filled` for one column on its own."""
    for row in range(len(column)):
        missing = math.isnan(column[row])
        filled[row] = value if missing else column[row]
        indicator[row] = missing


@kernel
def mark_incomplete(x: np.ndarray, incomplete: np.ndarray) -> int:
    """Set `incomplete` for each row with a gap. Return the first row with an infinity, or else -1."""
    for row in range(x.shape[0]):
        n_gaps = n_infinite = 0
        for column in range(x.shape[1]):
            n_gaps += math.isnan(x[row, column])
            n_infinite += math.isinf(x[row, column])
        if n_infinite:
            return row
        incomplete[row] = n_gaps > 0
    return -1
