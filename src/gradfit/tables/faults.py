"""Naming the row of a fault as the user counts it, where the rows at hand are only some of a table's."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gradfit.errors import RowError


@contextmanager
def numbered(first_row: int, kept: np.ndarray | None = None) -> Iterator[None]:
    """Have faults name their rows as the user counts them. `kept` is the mask of the rows that are left."""
    try:
        yield
    except RowError as error:
        row = error.row if kept is None else int(np.flatnonzero(kept)[error.row])
        raise error.in_row(first_row + row) from None
