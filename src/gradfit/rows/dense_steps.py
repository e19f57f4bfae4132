"""Stochastic steps over dense rows that are contiguous: as they came, or computed from a block's."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from gradfit.kernels.dense_steps import dense_epochs, dense_steps, stepping_for
from gradfit.kernels.tiles import FEW_INPUTS, GROUP, Cells
from gradfit.rows.block import Block, Whitening, kernel_columns, kernel_offset, read_only
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.steps import EpochRun, Limits, StepBlock, short_runs
from gradfit.rows.sums import outcomes_from

DenseInputs: TypeAlias = np.ndarray | tuple[np.ndarray, ...]

_COPY_CELLS = 1 << 25  # a working copy may always be this large: 256 MiB
_LARGEST_COPY = 16  # times that, if the input that is already in memory is no smaller
_TILE_CELLS = 1 << 21  # of the rows that are computed at a time, where there is no room for a copy
_LOSS_CELLS = 5  # a row's target and loss count as this many cells, in the next limit
_FEW_CELLS = 400_000  # up to here an epoch takes about 0.1 ms, and calls from Python would add much to that
_RUN_CELLS = 40_000_000  # that one call steps through, in about 10 ms, before it reports back
_ROW_CELLS = 90  # stepping to another row costs as much as this many cells


@lru_cache(maxsize=8)
def _column_offsets(n_inputs: int, stride: int, dtype: np.dtype[Any]) -> tuple[np.ndarray, np.ndarray]:
    """`Cells.columns` for a table at address 0, and `Cells.like`."""
    columns = np.minimum(np.arange(n_inputs + GROUP - 1, dtype=np.int64), n_inputs - 1)
    return columns * stride, np.empty(0, dtype)


def is_by_row(x: DenseInputs) -> bool:
    """Whether each row is contiguous."""
    if isinstance(x, tuple):
        return len(x) == 1
    return bool(x.strides[1] == x.itemsize or x.shape[1] == 1)


def cells_of(x: DenseInputs) -> Cells:
    """Describe a table by its addresses. The caller must keep it alive."""
    if isinstance(x, tuple):
        columns = x + x[-1:] * (GROUP - 1)
        addresses = np.array([column.ctypes.data for column in columns], dtype=np.int64)
        return Cells(addresses, x[0].itemsize, np.empty(0, x[0].dtype), is_by_row(x), None)
    offsets, like = _column_offsets(x.shape[1], x.strides[1], x.dtype)
    by_row = is_by_row(x)
    wide_rows = by_row and x.shape[1] > FEW_INPUTS
    return Cells(offsets + x.ctypes.data, x.strides[0], like, by_row, True if wide_rows else None)


class DenseSteps(StepBlock):
    """Rows whose terms lie side by side in `x`. `y` and `weight` are as `kernel_columns` gives them."""

    def __init__(
        self,
        x: DenseInputs,
        y: np.ndarray,
        weight: np.ndarray,
        offset: np.ndarray | None,
        copied_bytes: int = 0,
    ) -> None:
        self._x = x[0][:, None] if isinstance(x, tuple) else x  # contiguous rows: then there is one column
        self._y, self._weight, self.copied_bytes = read_only(y), read_only(weight), copied_bytes
        self._offset, self._cells = offset, cells_of(self._x)

    def __reduce__(self) -> tuple[Any, ...]:  # the addresses in `_cells` mean nothing in another process
        return DenseSteps, (self._x, self._y, self._weight, self._offset, self.copied_bytes)

    def step_through(self, state: OptimizerState) -> None:
        self.step_in_order(state, state.next_order(len(self._x)))

    def step_in_order(self, state: OptimizerState, order: np.ndarray) -> None:
        offset = kernel_offset(self._offset, state.loss)
        for run in short_runs(order, state.size * (1 + 1 / state.rule.batch)):
            arguments = state.kernel_arguments(len(run))
            stepping = stepping_for(state.rule, arguments[-1], state.size - 1)
            dense_steps(self._cells, self._y[0], self._weight, offset, run, *arguments, *stepping)

    def longest_row(self) -> float:
        lengths = np.einsum("ij,ij->i", self._x, self._x, dtype=float)
        return float(np.max(lengths * self._weight if len(self._weight) else lengths, initial=0.0))

    def epochs(self, state: OptimizerState, most: int, limits: Limits) -> EpochRun | None:
        n_rows, n_terms = self._x.shape
        if n_rows * (n_terms + _LOSS_CELLS) > _FEW_CELLS:
            return None
        count = min(most, 1 + _RUN_CELLS // (n_rows * (n_terms + _ROW_CELLS)))
        steps = -(-n_rows // state.rule.batch)
        rates, path = state.rates(steps, count), state.room_in_path(steps * count)
        order = np.arange(n_rows, dtype=np.uint32)
        offset = kernel_offset(self._offset, state.loss)
        rows = self._cells, self._y[0], self._weight, offset, order, state.seed
        optimizer = state.loss.constants, state.rule, state.vectors, state.counters
        weight = float(self._weight.sum()) if len(self._weight) else float(n_rows)
        stepping, losses = stepping_for(state.rule, path, n_terms), np.empty(count)
        low, patience, high = limits
        taken = dense_epochs(*rows, *optimizer, rates, path, *stepping, weight, low, patience, high, losses)
        if state.path:
            state.path[-1] = path[: steps * taken].copy()
        return EpochRun(losses[:taken], rates[:taken, 0])


class TiledSteps(StepBlock):
    """Rows that `compute(row numbers)` makes a tile at a time, since all of them would take too much room."""

    def __init__(
        self,
        compute: Callable[[np.ndarray], np.ndarray],
        width: int,
        y: np.ndarray,
        weight: np.ndarray,
        offset: np.ndarray | None,
    ) -> None:
        self._compute, self._y, self._weight, self._offset = compute, y, weight, offset
        self._height = max(_TILE_CELLS // (width + 1), 1)

    def _tiles(self, order: np.ndarray) -> Iterator[tuple[DenseSteps, int]]:
        for start in range(0, len(order), self._height):
            rows = order[start : start + self._height].astype(np.int64)
            weight = self._weight[rows] if len(self._weight) else self._weight
            offset = None if self._offset is None else self._offset[rows]
            yield DenseSteps(self._compute(rows), self._y.take(rows, 1), weight, offset), len(rows)

    def step_through(self, state: OptimizerState) -> None:
        for tile, n_rows in self._tiles(state.next_order(self._y.shape[1])):
            tile.step_in_order(state, np.arange(n_rows, dtype=np.uint32))

    def longest_row(self) -> float:
        return max((tile.longest_row() for tile, _ in self._tiles(np.arange(self._y.shape[1]))), default=0.0)


def computed_steps(
    compute: Callable[[np.ndarray], np.ndarray],
    width: int,
    y: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray | None,
    input_cells: int,
) -> StepBlock:
    """Rows that `compute(row numbers)` makes: all at once if there is room, or else a tile at a time.

    `input_cells` is the size of what they are made from, if that is in memory."""
    n_rows = y.shape[1]
    if n_rows * width > max(_COPY_CELLS, min(input_cells, _LARGEST_COPY * _COPY_CELLS)):
        return TiledSteps(compute, width, y, weight, offset)
    x = compute(np.arange(n_rows))
    return DenseSteps(x, y, weight, offset, x.nbytes + y.nbytes + weight.nbytes)


def whitened_steps(block: Block, whitening: Whitening, input_cells: int = 0) -> StepBlock:
    """The rows of A·matrix, whose η is measured from the whitening's origin."""
    y, offset = outcomes_from(block, whitening)
    return computed_steps(
        lambda rows: block.times_matrix(whitening.matrix, rows),
        whitening.matrix.shape[1],
        y,
        kernel_columns(block)[1],
        offset,
        input_cells,
    )
