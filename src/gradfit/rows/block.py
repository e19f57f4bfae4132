"""A block: some rows in one memory, as their inputs `x` and named columns, seen in a basis."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradfit.kernels.tiles import spread_rows
from gradfit.problem.basis import Basis
from gradfit.problem.features import Features
from gradfit.problem.loss import SQUARED, Loss, PerRow
from gradfit.rows.steps import StepBlock

# The last axis of each column runs over the rows. Those that blocks know by name are "y", which is (targets,
# rows); "weight"; "offset" (see `Loss.link`); and "number", which is each row's number in its table,
# if the rows are not consecutive.
Columns: TypeAlias = Mapping[str, PerRow]

# A sample is taken in runs of neighbouring rows only if it still has this many runs, and so looks random.
_FEWEST_RUNS = 512
_TILE_CELLS = 1 << 20  # of a product with the design matrix, at a time: 8 MiB


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view: it guards the caller's data, and spares Numba a second compilation."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


# Numba compiles a kernel again for None in place of an array, so kernels take an empty array for it.
ALL_ROWS = np.zeros(0, np.int64)
NO_TARGETS, NO_WEIGHTS, NO_PREDICTIONS = read_only(np.zeros((0, 0))), read_only(np.zeros(0)), np.zeros((0, 0))
NO_ORIGIN = np.zeros(0)


class Detail(Enum):
    """How much a pass is asked for. A storage may give more."""

    VALUE = auto()  # the loss alone
    GRADIENT = auto()
    PRECISE = auto()  # the gradient in compensated sums, with twice a double's digits


class Costs(NamedTuple):
    """Rough nanoseconds on one core. They steer choices between methods, and only their ratios matter."""

    pass_time: float  # of `Block.evaluate`
    gram_time: float  # of `Block.gram`


class Ranges(NamedTuple):
    """The range and the weighted sum of each input and then of each target, over rows of positive weight."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    weight: float

    @classmethod
    def empty(cls, n_columns: int) -> Ranges:
        return cls(np.full(n_columns, np.inf), np.full(n_columns, -np.inf), np.zeros(n_columns), 0.0)

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean, kept within the range so that it is exact for a constant column."""
        return np.asarray(np.minimum(np.maximum(self.total / self.weight, self.low), self.high))

    def merge(self, other: Ranges) -> Ranges:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Ranges(low, high, self.total + other.total, self.weight + other.weight)


class BadCell(NamedTuple):
    """A cell that is NaN or infinite."""

    row: int
    column: int  # targets count on from the last input
    value: float


class Whitening(NamedTuple):
    """A change of variables for stochastic steps: θ = origin + matrix·u, where the steps move u."""

    origin: np.ndarray  # (1, 1 + terms)
    matrix: np.ndarray
    loss: Loss = SQUARED  # that the steps descend


class Block(ABC):
    """Rows in one kind of storage. A is their design matrix, [1, the terms of `basis`], and W their weights.

    The abstract methods are all that differs by storage. Each sum that they return adds up over blocks."""

    sparse = False
    xp: Any = np  # the array library of the columns, and of whatever else has a value for each row
    device: Any = "cpu"

    def __init__(
        self, x: Any, n_rows: int, columns: Columns, basis: Basis, n_jobs: int | None, first_row: int
    ) -> None:
        """`first_row` is the number of the first row within its table."""
        self.x, self.n_rows, self.columns, self.basis = x, n_rows, columns, basis
        self.n_jobs, self.first_row = n_jobs, first_row
        self.y: PerRow = columns.get("y", NO_TARGETS)
        self.weight: PerRow | None = columns.get("weight")
        self.offset: PerRow | None = columns.get("offset")

    @abstractmethod
    def costs(self) -> Costs:
        """Estimate how long a pass and a Gram matrix take."""

    @abstractmethod
    def evaluate(self, theta: np.ndarray, loss: Loss, detail: Detail = Detail.GRADIENT) -> np.ndarray:
        """Sum the weighted loss and its gradient, at a row of `theta` for each target.

        The layout is in `gradfit.kernels.loss`. Without targets, y is taken as 0."""

    @abstractmethod
    def predict(self, theta: np.ndarray) -> PerRow:
        """Return A·θ, as (targets, rows), with no offset."""

    @abstractmethod
    def gram(self, origin: np.ndarray, stride: int = 1) -> np.ndarray:
        """Return BᵀWB for B = [A, y − origin], over `sample(stride)`. An empty origin leaves y out."""

    @abstractmethod
    def term_moments(self) -> np.ndarray:
        """Return Σw·a and Σw·a², for each column a of A."""

    @abstractmethod
    def ranges(self, stride: int = 1) -> Ranges:
        """Return the ranges of the raw inputs and the targets, over `sample(stride)`."""

    @abstractmethod
    def times_matrix(self, matrix: PerRow, rows: PerRow) -> PerRow:
        """Return A[rows]·matrix, row by row in memory."""

    @abstractmethod
    def design(self) -> np.ndarray:
        """Return all of A, as a new dense array on the host."""

    @abstractmethod
    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepBlock:
        """Arrange the rows for stochastic steps: as they are, with each term times a factor, or whitened."""

    @abstractmethod
    def features(self) -> Features:
        """Return the inputs in the host's memory. They are not copied if they are there already."""

    @abstractmethod
    def first_bad_input(self) -> BadCell | None:
        """Find the first input that is NaN or infinite."""

    @abstractmethod
    def _inputs_of(self, rows: PerRow) -> Any:
        """Copy some rows of `x`."""

    @abstractmethod
    def _rebuilt(self, x: Any, columns: Columns, basis: Basis) -> Block:
        """Make a block of the same kind. It may share what this one has worked out from the same `x`."""

    def predict_few(self, theta: np.ndarray) -> PerRow:
        """Return `predict` to within rounding, in a way that suits a few rows and has nothing to compile."""
        return self.predict(theta)

    def tiles_times(
        self, matrix: np.ndarray, span: tuple[int, int] | None = None
    ) -> Iterator[tuple[slice, PerRow]]:
        """Yield A·matrix for run after run of the rows, or of a span. The next tile may overwrite one."""
        first, end = span or (0, self.n_rows)
        xp, height = self.xp, max(_TILE_CELLS // max(matrix.shape[1], 1), 1)
        matrix = xp.asarray(matrix, device=self.device)
        for start in range(first, end, height):
            stop = min(start + height, end)
            yield slice(start, stop), self.times_matrix(matrix, xp.arange(start, stop, device=self.device))

    def squared_lengths(self, matrix: np.ndarray) -> PerRow:
        """Return ‖a·matrix‖² for each row a of A."""
        lengths = self.xp.empty(self.n_rows, dtype=self.xp.float64, device=self.device)
        for rows, tile in self.tiles_times(matrix):
            lengths[rows] = self.xp.einsum("ij,ij->i", tile, tile)
        return lengths

    def levels(self, parameters: range) -> PerRow:
        """Return which of a category's indicators each raw row has, from 1, or 0 for none."""
        picker = np.zeros((1, self.basis.size))
        picker[0, parameters.start : parameters.stop] = np.arange(1, len(parameters) + 1)
        return self.predict(picker)[0]

    def to_host(self, array: PerRow) -> np.ndarray:
        """Return an array of `xp`'s as a NumPy array."""
        return np.asarray(array)

    def sample(self, stride: int, run: int = 1) -> PerRow | None:
        """Choose one row of positive weight in every `stride`, the same each time. None means all rows.

        `run` is how many neighbouring rows cost no more to fetch than one."""
        rows = None
        if self.weight is not None and np.count_nonzero(has_weight := self.weight != 0) < self.n_rows:
            rows = has_weight.nonzero()[0]
        count = self.n_rows if rows is None else len(rows)
        if stride == 1 or count < stride:
            return rows
        picks = spread_rows(count, stride, run if count > _FEWEST_RUNS * stride * run else 1)
        return picks if rows is None else rows[picks]

    def with_basis(self, basis: Basis) -> Block:
        return self._rebuilt(self.x, self.columns, basis)

    def with_inputs(self, x: Any, basis: Basis) -> Block:
        """Return the same columns beside another `x`, of the same storage."""
        return self._rebuilt(x, self.columns, basis)

    def with_columns(self, **columns: PerRow) -> Block:
        """Return the same rows with some columns added or replaced. One that is given as None is removed."""
        kept = {name: column for name, column in {**self.columns, **columns}.items() if column is not None}
        return self._rebuilt(self.x, kept, self.basis)

    def take(self, rows: PerRow) -> Block:
        """Copy some rows, with all their columns."""
        columns = {name: column[..., rows] for name, column in self.columns.items()}
        if "number" not in columns:
            columns["number"] = rows + self.first_row
        return self._rebuilt(self._inputs_of(rows), columns, self.basis)


def kernel_columns(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The targets and the weights of a block on the host, as Numba's kernels take them."""
    y = read_only(np.ascontiguousarray(block.y)) if block.y.size else NO_TARGETS
    return y, NO_WEIGHTS if block.weight is None else read_only(block.weight)


def kernel_offset(offset: np.ndarray | None, loss: Loss) -> np.ndarray | None:
    """What Numba's kernels must add to η under a loss. With None, they are compiled to add nothing."""
    return None if offset is None or not loss.link else read_only(np.ascontiguousarray(offset))
