"""The selected columns of a table, parsed once and ready to be read in any order."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gradfit.problem.features import BlockParts
from gradfit.problem.link import Link
from gradfit.tables.files.account import Reading
from gradfit.tables.files.kept import KeptRows
from gradfit.tables.spill import Runs
from gradfit.tables.terms.levels import Unseen
from gradfit.tables.terms.outcomes import Outcomes, as_fitted
from gradfit.tables.terms.schema import Schema


def block_columns(stored: np.ndarray, outcomes: Outcomes, weighted: bool) -> dict[str, np.ndarray]:
    """A block's columns, from rows that hold the stack of `outcomes` and then any weight."""
    stack = stored.T.copy()
    if weighted:
        return outcomes.columns(stack[:-1]) | {"weight": stack[-1]}
    return outcomes.columns(stack)


@dataclass(frozen=True)
class Dataset:
    """The rows of a table that can be fitted. `reading` says, in plain data, how the files were read."""

    schema: Schema
    target_names: tuple[str, ...]
    n_rows: int
    reading: Reading = field(repr=False)
    weight_name: str | None
    offset_name: str | None
    row_bytes: int  # about what one row takes once read, for sizing blocks
    kept: KeptRows = field(repr=False)
    read_runs: Callable[[Schema, Runs], BlockParts] = field(repr=False)
    unseen: Unseen = field(default_factory=dict, repr=False)
    formula: str | None = None  # as it was given
    link: Link | None = None  # of the loss that blocks are read for
    classes: tuple[str, ...] = ()  # the words that the target's 0 and 1 stand for, if it had such

    @property
    def weighted(self) -> bool:
        return self.weight_name is not None

    def read_as(self, schema: Schema, link: Link | None = None) -> "Dataset":
        """The same rows as the features of a schema that differs from this one only in how it is coded."""
        return replace(self, schema=schema, link=link)

    def block_parts(self, runs: Runs) -> BlockParts:
        """The features and the other columns of some runs of rows, in new arrays. Threads may share this."""
        runs = [(int(start), int(stop)) for start, stop in runs]
        if not all(0 <= start <= stop <= self.n_rows for start, stop in runs):
            raise IndexError(f"A range of rows lies outside 0 to {self.n_rows}.")
        features, columns = self.read_runs(self.schema, runs)
        return features, as_fitted(dict(columns), self.link)
