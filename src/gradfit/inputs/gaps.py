"""The rows that `missing="drop"` and `missing="fill"` leave out of a table in memory or on Dask."""

from typing import Any

import numpy as np

from gradfit.errors import InputError, warn
from gradfit.inputs import arrays


class NoRowLeftError(InputError):
    """Every row was dropped. That stops a fit, while `partial_fit` waits for the next chunk."""


def rows_with_outcomes(targets: np.ndarray, weights: np.ndarray | None, first_row: int = 0) -> np.ndarray:
    """Return a mask of the rows that have every target and a weight. `targets` is (targets, rows).

    Other faults are raised now, while the rows still have the user's numbers.
    """
    if (infinite := np.isinf(targets).any(axis=0)).any():
        row = first_row + int(infinite.argmax())
        raise InputError(f"y has infinity in row {row} (counting from 0). Correct that cell, or make it NaN.")
    kept: np.ndarray = ~np.isnan(targets).any(axis=0)
    if weights is not None:
        missing = np.isnan(weights)
        arrays.check_weights(np.where(missing, 0.0, weights), first_row)
        kept &= ~missing
    return kept


def take_rows(rows: Any, kept: np.ndarray) -> Any:
    """Return the rows of a frame, an array or a CSR matrix where the mask `kept` is true."""
    if isinstance(rows, np.ndarray) and rows.flags.c_contiguous:
        return rows.compress(kept, axis=0)  # several times as fast as indexing
    if hasattr(type(rows), "iloc"):
        return rows.iloc[kept]
    return rows.filter(kept) if hasattr(type(rows), "filter") else rows[kept]


def report_dropped(n_kept: int, n_rows: int, rule: str) -> None:
    """Refuse a table with no row left, and warn of rows that were lost though the user asked to fill."""
    if not n_kept:
        remedy = ' To fill the gaps in X, set missing="fill".' if rule == "drop" else ""
        raise NoRowLeftError(f"Each of the {n_rows:,} rows has a missing value, so none is left.{remedy}")
    if rule == "fill" and n_kept < n_rows:
        warn(
            f"Dropped {n_rows - n_kept:,} of {n_rows:,} rows that lack a target, a weight or an offset, "
            "which are never filled."
        )


def unanswered_note(n_incomplete: int, n_rows: int) -> str:
    return f"No prediction for {n_incomplete:,} of {n_rows:,} rows, where an input is missing."
