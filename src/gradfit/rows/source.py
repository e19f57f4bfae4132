"""A source of rows: blocks that can be visited, wherever they are kept."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add, methodcaller
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np

from gradfit.errors import GAP_REMEDY, InputError
from gradfit.problem.basis import Basis
from gradfit.problem.loss import Loss, PerRow
from gradfit.rows.block import Block, Detail, Ranges, Whitening
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.steps import EpochRun, Limits, StepBlock, StepRows
from gradfit.rows.sums import Size, first_bad_cell, size_of

if TYPE_CHECKING:
    from gradfit.tables.glance import Glance

T = TypeVar("T")
Change = Callable[[Block], Block]
Names = Callable[[], Sequence[str]]  # gives the names of the inputs and then of the targets, for messages
PROBE_ROWS = 256  # enough to place each column's centre and scale within a factor that costs no digits


class Place(NamedTuple):
    """Where a row is in what the user gave."""

    row: int  # counting from 0, and counting the rows that were left out
    words: str | None = None  # in a file, such as "line 12"

    def name(self) -> str:
        return self.words or f"row {self.row} (counting from 0)"


class Provenance(ABC):
    """The way back from some rows to the table that the user gave, which may have more rows and columns."""

    glance_reach: float = math.inf  # how many of the first rows are worth reading again for a glance

    @abstractmethod
    def column_names(self) -> Sequence[str]:
        """Return the names of all the table's columns, or none if it has no names."""

    @abstractmethod
    def glance(self, names: Sequence[str], rows: np.ndarray) -> Callable[[], Glance]:
        """Return a function that reads some columns in some kept rows, whose numbers are in order.

        What could change meanwhile is copied now, and the rest of the work is left to the function."""

    @abstractmethod
    def place(self, row: int) -> Place:
        """Find a row, given by its number among the rows that were kept."""

    @abstractmethod
    def with_labels(self, rows: Rows, name: str, labels: object) -> Rows:
        """Give the rows a column `name` of int32 numbers, which are equal where some labels are.

        `labels` names a column of the user's table, or has a label for each of its rows. A gap gets −1."""


class Rows(ABC):
    """The abstract methods are all that differs by where the blocks are kept."""

    on_gpu = False
    visit_time = 0.0  # what any pass costs beyond its arithmetic, in the units of `Costs`
    n_jobs: int | None = None  # threads for work on what the rows have summed
    provenance: Provenance | None = None
    is_whole = True  # whether they are known to be all of their table's rows, and so numbered from 0 on

    def __init__(self, basis: Basis, n_targets: int, sparse: bool, names: Names) -> None:
        self.basis, self.n_targets, self.sparse, self.names = basis, n_targets, sparse, names
        self._size: Size | None = None

    @abstractmethod
    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        """Apply `operation` to each block, in the table's order."""

    @abstractmethod
    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepRows:
        """Arrange the rows for stochastic steps: see `Block.for_steps`."""

    @abstractmethod
    def _apply(self, change: Change, costly: bool) -> None:
        """Replace each block by `change` of it. The result of a costly change is worth keeping."""

    def total(
        self, operation: Callable[[Block], T], merge: Callable[[T, T], T] = add, n_numbers: int = 0
    ) -> T:
        """Merge `operation` of all the blocks. If a result is large, `n_numbers` says about how large."""
        return reduce(merge, self.map(operation))

    def probe(self) -> Ranges:
        """Return the ranges of a few rows from all over the table."""
        return self.ranges(max(self.size.weighted_rows // PROBE_ROWS, 1))

    def cholesky_inverse(self, matrix: np.ndarray) -> np.ndarray | None:
        """Invert the upper Cholesky factor of a matrix, if the rows' device does so sooner than the host."""
        return None

    @property
    def size(self) -> Size:
        if self._size is None:
            self._size = self.total(size_of, Size.merge)
        return self._size

    def ranges(self, stride: int = 1) -> Ranges:
        return self.total(methodcaller("ranges", stride), Ranges.merge, 3 * self.basis.terms.n_inputs)

    def evaluate(self, theta: np.ndarray, loss: Loss, detail: Detail = Detail.GRADIENT) -> np.ndarray:
        """One pass: see `Block.evaluate`."""
        return np.asarray(self.total(methodcaller("evaluate", theta, loss, detail), add, theta.size))

    def _derived(self, change: Change, costly: bool) -> Self:
        derived = copy.copy(self)
        derived._apply(change, costly)
        return derived

    def with_basis(self, basis: Basis) -> Self:
        builds_terms = self.sparse and not basis.terms.linear
        derived = self._derived(methodcaller("with_basis", basis), costly=builds_terms)
        derived.basis = basis
        return derived

    def with_features(self, change: Change, basis: Basis, sparse: bool, names: Names) -> Self:
        """Return the same rows, with the other features that `change` gives each block."""
        derived = self._derived(change, costly=True)
        derived.basis, derived.sparse, derived.names, derived._size = basis, sparse, names, None
        return derived

    def with_targets(self, targets: slice) -> Self:
        derived = self._derived(partial(_with_targets, targets), costly=False)
        derived.n_targets = len(range(self.n_targets)[targets])
        return derived

    def with_column(self, name: str, values: Callable[[Block], PerRow]) -> Self:
        """Return the same rows with one more column, which a cheap function gives for each block."""
        return self._derived(partial(_with_column, name, values), costly=False)

    def select(self, choose: Change) -> Self:
        """Return the rows that `choose` takes from each block."""
        derived = self._derived(choose, costly=True)
        derived._size, derived.is_whole = None, False
        return derived

    def restated(self, change: Change) -> Self:
        """Return the same rows, with the other targets and weights that `change` gives each block."""
        derived = self._derived(change, costly=False)
        derived._size = None
        return derived

    def reweighted(self, weights: Callable[[Block], PerRow]) -> Self:
        """Return the same rows, with the weights that a function gives for each block."""
        return self.select(partial(_with_column, "weight", weights))

    def check_cells(self, first_row: int = 0) -> None:
        """Raise an error that names the first NaN or infinity, if there is one.

        Finite sums prove that there is none, so this is called only after sums that were not finite."""
        for n_rows, bad in self.map(lambda block: (block.n_rows, first_bad_cell(block))):
            if bad:
                what = "NaN" if np.isnan(bad.value) else "infinity"
                remedy = GAP_REMEDY if what == "NaN" else "Correct that cell."
                raise InputError(
                    f"Column {self.names()[bad.column]!r} has {what} in row {first_row + bad.row} "
                    f"(counting from 0). {remedy}"
                )
            first_row += n_rows

    def require_finite(self, sums: np.ndarray) -> np.ndarray:
        """Return sums over these rows if they are finite, and otherwise raise an error that says why not."""
        if np.count_nonzero(np.isfinite(sums)) < sums.size:
            self.check_cells()
            raise InputError(
                "The numbers are too large: their squares overflow. Rescale the columns, the target and the "
                "weights to lie within 1e-150 to 1e150, or lower the degree."
            )
        return sums


def _with_targets(targets: slice, block: Block) -> Block:
    return block.with_columns(y=block.y[targets])


def _with_column(name: str, values: Callable[[Block], PerRow], block: Block) -> Block:
    return block.with_columns(**{name: values(block)})


class MemoryRows(Rows):
    """One block."""

    def __init__(self, block: Block, names: Names) -> None:
        super().__init__(block.basis, len(block.y), block.sparse, names)
        self.block, self.n_jobs = block, block.n_jobs

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        return (self.total(operation),)

    def total(
        self, operation: Callable[[Block], T], merge: Callable[[T, T], T] = add, n_numbers: int = 0
    ) -> T:
        return operation(self.block)

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepRows:
        return MemorySteps(self.block.for_steps(change))

    def _apply(self, change: Change, costly: bool) -> None:
        self.block = change(self.block)


class MemorySteps(StepRows):
    """One block of rows for steps."""

    def __init__(self, block: StepBlock) -> None:
        self._block = block

    def epoch(self, state: OptimizerState) -> None:
        self._block.step_through(state)
        state.finish_batch()

    def longest_row(self) -> float:
        return self._block.longest_row()

    def epochs(self, state: OptimizerState, most: int, limits: Limits) -> EpochRun | None:
        return self._block.epochs(state, most, limits)
