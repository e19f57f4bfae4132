"""A fault in one row, found where the row's place in the user's table is not known."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gradfit.errors import InputError


class RowError(InputError):
    """Whoever knows where the row came from words the message with `at`."""

    def __init__(self, fault: str, row: int, details: str) -> None:
        super().__init__(fault, row, details)
        self.fault, self.row, self.details = fault, row, details

    def __str__(self) -> str:
        return self.at(f"in row {self.row} (counted from 0)")

    def at(self, place: str) -> str:
        return f"{self.fault} {place}{self.details}"

    def in_row(self, row: int) -> "RowError":
        return RowError(self.fault, row, self.details)


@contextmanager
def numbered(first_row: int, kept: np.ndarray | None = None) -> Iterator[None]:
    """Have faults name their rows as the user counts them. `kept` is the mask of the rows that are left."""
    try:
        yield
    except RowError as error:
        row = error.row if kept is None else int(np.flatnonzero(kept)[error.row])
        raise error.in_row(first_row + row) from None
