"""The selected columns of a table, parsed once and ready to be read in any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradfit.tables.terms.schema import Array, Features, Schema

Ranges = Sequence[tuple[int, int]]


class Chunk(NamedTuple):
    X: Features
    y: Array  # one row for each target
    w: Array | None


@dataclass(frozen=True)
class Dataset:
    """The complete rows of a table. `reading` says, in plain data, how the files were read."""

    schema: Schema
    target_names: tuple[str, ...]
    n_rows: int
    reading: dict[str, Any] = field(repr=False)
    weighted: bool
    row_bytes: int  # about what one row takes once read, for sizing blocks
    _fetch: Callable[[Ranges], Chunk] = field(repr=False)

    def read(self, ranges: Ranges) -> Chunk:
        """The rows of the half-open `ranges`, one run after another, in new arrays. Threads may share it."""
        runs = [(int(start), int(stop)) for start, stop in ranges]
        if not all(0 <= start <= stop <= self.n_rows for start, stop in runs):
            raise IndexError(f"A range of rows lies outside 0 to {self.n_rows}.")
        return self._fetch(runs)


def make_chunk(X: Features, outcomes: Array, weighted: bool) -> Chunk:
    """`outcomes` has a column for each target, and then one for the weight."""
    rows = outcomes.T.copy()
    return Chunk(X, rows[:-1], rows[-1]) if weighted else Chunk(X, rows, None)
