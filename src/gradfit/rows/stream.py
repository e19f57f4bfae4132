"""Rows that do not fit in memory, read a block at a time on every pass."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.kernels.threads import parallel_map, thread_count
from gradfit.problem.basis import Basis
from gradfit.rows.block import Block, Ranges, Size
from gradfit.rows.source import PROBE_ROWS, Change, Rows, T, make_block
from gradfit.rows.walk import Walk

if TYPE_CHECKING:
    from gradfit.tables.scan import Dataset

BLOCK_CELLS = 1 << 19  # 4 MiB, so that a block is still in cache when the kernel reads it
_SHUFFLE_BLOCKS = 8  # blocks' worth of rows that are shuffled together,
_SHUFFLE_RUNS = 256  # drawn from this many places in the file


class StreamRows(Rows):
    def __init__(
        self, dataset: "Dataset", basis: Basis, n_jobs: int | None, names: Callable[[], Sequence[str]]
    ) -> None:
        super().__init__(basis, len(dataset.target_names), dataset.schema.sparse, names)
        self._dataset, self._read_basis, self._n_jobs = dataset, basis, n_jobs
        self._changes: tuple[Change, ...] = ()
        cells = max(dataset.row_bytes // 8, 1)
        # A block's Gram matrix must not outweigh the block.
        self._height = max(BLOCK_CELLS // cells, min(4 * basis.size, 16 * BLOCK_CELLS // cells), 1)
        self.visit_time = dataset.n_rows * cells * 1.5
        first = self._block([(0, min(dataset.n_rows, PROBE_ROWS))], 1)
        if not dataset.weighted:
            n, share = dataset.n_rows, dataset.n_rows / first.n_rows
            self._size = Size(n, float(n), n, first.times()[0] * share, first.times()[1] * share)

    def _block(self, runs: list[tuple[int, int]], n_jobs: int | None) -> Block:
        chunk = self._dataset.read(runs)
        ids = runs[0][0] if len(runs) == 1 else np.concatenate([np.arange(*run) for run in runs])
        block = make_block(chunk.X, chunk.y, chunk.w, self._read_basis, n_jobs, ids)
        for change in self._changes:
            block = change(block)
        return block

    def _runs(self, height: int) -> list[tuple[int, int]]:
        n = self._dataset.n_rows
        return [(start, min(start + height, n)) for start in range(0, n, height)]

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        runs = self._runs(self._height)
        at_once = thread_count(self._n_jobs) * (8 if self.basis.size < 256 else 1)
        visit = np.errstate(all="ignore")(lambda run: operation(self._block([run], 1)))
        for start in range(0, len(runs), at_once):
            yield from parallel_map(visit, runs[start : start + at_once], self._n_jobs)

    def _derived(self, change: Change, costly: bool) -> dict[str, Any]:
        return {"_changes": (*self._changes, change)}

    def probe(self) -> Ranges:
        places = self._runs(max(self._dataset.n_rows // 64, 1))
        ranges = self._block([(start, min(start + 4, stop)) for start, stop in places], 1).ranges()
        return ranges if ranges.weight else super().probe()

    def epoch(self, walk: Walk) -> None:
        """Shuffled, each block mixes short runs from all over the file, so a sorted file does no harm."""
        if not walk.shuffles:
            groups: Iterable[list[tuple[int, int]]] = ([run] for run in self._runs(self._height))
        else:
            runs = self._runs(max(self._height * _SHUFFLE_BLOCKS // _SHUFFLE_RUNS, 1))
            # Deal one run from each stretch of the file to each block.
            hands = -(-len(runs) // _SHUFFLE_RUNS)
            deals = np.array([start + walk.order(hands) for start in range(0, len(runs), hands)]).T
            groups = ([runs[i] for i in hand if i < len(runs)] for hand in deals.tolist())
        for group in groups:
            self._block(group, self._n_jobs).walk(walk)
        walk.finish()
