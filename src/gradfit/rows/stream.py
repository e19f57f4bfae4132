"""Rows that do not fit in memory, read a block at a time on every pass."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from gradfit.kernels.threads import parallel_map, thread_count
from gradfit.problem.basis import Basis
from gradfit.rows.block import Block, Ranges, Whitening
from gradfit.rows.host import block_of
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.source import PROBE_ROWS, Change, Names, Rows, T
from gradfit.rows.steps import StepRows
from gradfit.rows.sums import Size

if TYPE_CHECKING:
    from gradfit.tables.scan import Dataset

Run = tuple[int, int]  # the first of some neighbouring rows, and the one after the last

BLOCK_CELLS = 1 << 19  # 4 MiB, so that a block is still in cache when the kernel reads it
_LARGEST_BLOCK = 16  # times that, for a table with many terms
_ROWS_A_TERM = 4  # in a block, so that its Gram matrix does not outweigh it
_READ_TIME = 1.5  # nanoseconds to read a cell back
_BLOCKS_A_THREAD, _FEW_TERMS = 8, 256  # results wait to be added up this many at a time, if they are small
_PROBE_RUN = 4  # rows that the probe takes from each place
_SHUFFLE_BLOCKS = 8  # blocks' worth of rows that are shuffled together,
_SHUFFLE_RUNS = 256  # drawn from this many places in the file


class StreamRows(Rows):
    """The rows of a scanned file. Changes to them are made again each time that a block is read."""

    def __init__(self, dataset: "Dataset", basis: Basis, n_jobs: int | None, names: Names) -> None:
        super().__init__(basis, len(dataset.target_names), dataset.schema.sparse, names)
        self._dataset, self._read_basis, self.n_jobs = dataset, basis, n_jobs
        self._changes: tuple[Change, ...] = ()
        n_rows, row_cells = dataset.n_rows, max(dataset.row_bytes // 8, 1)
        usual_height = BLOCK_CELLS // row_cells
        self.height = max(usual_height, min(_ROWS_A_TERM * basis.size, _LARGEST_BLOCK * usual_height), 1)
        self.visit_time = n_rows * row_cells * _READ_TIME
        if not dataset.weighted:
            first = self.read([(0, min(n_rows, PROBE_ROWS))])
            costs = (cost * n_rows / first.n_rows for cost in first.costs())
            self._size = Size(n_rows, float(n_rows), n_rows, *costs)

    def read(self, runs: list[Run], n_jobs: int | None = 1) -> Block:
        """Read some runs of rows as one block."""
        block = block_of(*self._dataset.block_parts(runs), self._read_basis, n_jobs, runs[0][0])
        if len(runs) > 1:
            block = block.with_columns(number=np.concatenate([np.arange(*run) for run in runs]))
        for change in self._changes:
            block = change(block)
        return block

    def runs(self, height: int) -> list[Run]:
        """Cut the file into runs of that many rows."""
        n_rows = self._dataset.n_rows
        return [(start, min(start + height, n_rows)) for start in range(0, n_rows, height)]

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        runs = self.runs(self.height)
        at_once = thread_count(self.n_jobs) * (_BLOCKS_A_THREAD if self.basis.size < _FEW_TERMS else 1)
        visit = np.errstate(all="ignore")(lambda run: operation(self.read([run])))
        for start in range(0, len(runs), at_once):
            yield from parallel_map(visit, runs[start : start + at_once], self.n_jobs)

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepRows:
        return _StreamSteps(self, change)

    def _apply(self, change: Change, costly: bool) -> None:
        self._changes = (*self._changes, change)

    def probe(self) -> Ranges:
        places = self.runs(max(self._dataset.n_rows * _PROBE_RUN // PROBE_ROWS, 1))
        ranges = self.read([(start, min(start + _PROBE_RUN, stop)) for start, stop in places]).ranges()
        return ranges if ranges.weight else super().probe()


class _StreamSteps(StepRows):
    def __init__(self, rows: StreamRows, change: np.ndarray | Whitening | None) -> None:
        self._rows, self._change = rows, change

    def epoch(self, state: OptimizerState) -> None:
        rows = self._rows
        groups = self._shuffled_groups(state) if state.shuffles else [[run] for run in rows.runs(rows.height)]
        for group in groups:
            rows.read(group, rows.n_jobs).for_steps(self._change).step_through(state)
        state.finish_batch()

    def _shuffled_groups(self, state: OptimizerState) -> list[list[Run]]:
        """Give each group one short run from each stretch of the file, so that a sorted file does no harm."""
        runs = self._rows.runs(max(self._rows.height * _SHUFFLE_BLOCKS // _SHUFFLE_RUNS, 1))
        n_groups = -(-len(runs) // _SHUFFLE_RUNS)
        stretches = [start + state.next_order(n_groups) for start in range(0, len(runs), n_groups)]
        return [[runs[at] for at in group if at < len(runs)] for group in np.array(stretches).T.tolist()]

    def longest_row(self) -> float:
        return self._rows.total(lambda block: block.for_steps(self._change).longest_row(), max)
