"""Rows in partitions that stay on their workers. A pass sends the parameters out, and gets the sums back."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add, methodcaller
from typing import Any, NamedTuple, Self

import numpy as np
from dask.sizeof import sizeof

from gradfit.kernels.update import L2, THETA
from gradfit.problem.basis import Basis
from gradfit.problem.features import CodedFeatures
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block, Ranges, Whitening
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.shuffle import as_it_is, shuffled
from gradfit.rows.source import PROBE_ROWS, Change, Names, Rows, T
from gradfit.rows.steps import StepBlock, StepRows
from gradfit.rows.sums import Size, size_of
from gradfit.rows.workers import Call, Function, Handle, Workers
from gradfit.schedules import Clock

# Sums are added up on the workers, `_FAN_IN` at a time, if together they would crowd the driver, or if
# each takes longer to send to it than a task takes to schedule.
GATHERED_BYTES, _HEAVY_BYTES, _FAN_IN = 1 << 30, 1 << 18, 8
SHUFFLED_BYTES = 1 << 25  # partitions that are shuffled anew are at least this large


@sizeof.register(Block)  # type: ignore[untyped-decorator]
def _block_bytes(block: Block) -> int:
    """Dask goes by this to decide what to move, and what to write to disk."""
    x = block.x
    if isinstance(x, CodedFeatures):
        arrays = [*x.numbers, x.codes]
    elif block.sparse:
        arrays = [x.data, x.indices, x.indptr]
    else:
        arrays = list(x) if isinstance(x, tuple) else [x]
    return int(sum(each.nbytes for each in (*arrays, *block.columns.values())))


@sizeof.register(StepBlock)  # type: ignore[untyped-decorator]
def _step_block_bytes(block: StepBlock) -> int:
    return block.copied_bytes


# What runs on the workers. A partition's call is its handles, and then the function that makes its block.


def _made(*call: Any) -> Any:
    return call[-1](*call[:-1])


def _visit(operation: Callable[[Any], T], *call: Any) -> T:
    return operation(_made(*call))


def _changed(make: Function, change: Function, *held: Any) -> Any:
    return change(make(*held))


def _with_last_as_column(name: str, make: Function, *held: Any) -> Block:
    block: Block = make(*held[:-1])
    return block.with_columns(**{name: held[-1]})


def _merged(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)


def _if_copied(change: Function, block: Block) -> StepBlock | None:
    steps: StepBlock = change(block)
    return steps if steps.copied_bytes else None


def _stepped(*call: Any) -> OptimizerState:
    """The last argument is the optimizer's state.

    It is left as it was, since a task may have to run twice."""
    state: OptimizerState = call[-1].copy()
    state.path = None if state.path is None else list(state.path)
    _made(*call[:-1]).step_through(state)
    return state


class _FirstLook(NamedTuple):
    """All that a fit asks before its first pass, so that one round trip answers it."""

    size: Size
    probe: Ranges
    n_bytes: int
    sparse: bool

    @classmethod
    def of(cls, table_rows: int, block: Block) -> _FirstLook:
        size, picks = size_of(block), max(PROBE_ROWS * block.n_rows // table_rows, 2)
        return cls(size, block.ranges(max(size.weighted_rows // picks, 1)), _block_bytes(block), block.sparse)

    def merge(self, other: _FirstLook) -> _FirstLook:
        size, probe = self.size.merge(other.size), self.probe.merge(other.probe)
        return _FirstLook(size, probe, self.n_bytes + other.n_bytes, self.sparse or other.sparse)


class _Partitions:
    """Values on the workers: `make(*held[i])` is the ith. It is called on every pass, so it must be cheap."""

    def __init__(self, workers: Workers, make: Function, held: list[Call], bytes_each: float) -> None:
        self.workers, self.make, self.held, self.bytes_each = workers, make, held, bytes_each
        self._shared_make: Any = None

    def calls(self) -> list[Call]:
        self._shared_make = self._shared_make or self.workers.share(self.make)
        return [[*held, self._shared_make] for held in self.held]

    def run(self, operation: Callable[[Any], T]) -> list[T]:
        """Bring `operation` of each value here."""
        return self.workers.run(partial(_visit, operation), self.calls(), self.bytes_each)

    def keep(self, operation: Function) -> list[Any]:
        """Leave `operation` of each value on its worker, and return the handles."""
        return self.workers.keep(partial(_visit, operation), self.calls())

    def lazily(self, change: Function) -> _Partitions:
        return _Partitions(self.workers, partial(_changed, self.make, change), self.held, self.bytes_each)

    def replaced_by(self, handles: list[Any]) -> _Partitions:
        bytes_each = self.bytes_each * len(self.held) / len(handles)
        return _Partitions(self.workers, as_it_is, [[handle] for handle in handles], bytes_each)


class ClusterRows(Rows):
    """Sums are taken partition by partition and added in the table's order, so they depend neither on the
    workers nor on what happens to them."""

    def __init__(
        self,
        workers: Workers,
        make: Function,
        held: list[Call],
        lengths: Sequence[int],
        basis: Basis,
        n_targets: int,
        names: Names,
    ) -> None:
        """`make(*held[i])` is the block of partition i, which has `lengths[i]` rows."""
        super().__init__(basis, n_targets, False, names)
        n_rows, n_inputs = sum(lengths), basis.terms.n_inputs
        self.workers = workers
        self.partitions = _Partitions(workers, make, held, 8.0 * max(lengths) * n_inputs)
        look = self.total(partial(_FirstLook.of, n_rows), _FirstLook.merge, 3 * n_inputs)
        self._size, self.sparse = look.size, look.sparse
        self._probe: Ranges | None = look.probe
        self._shuffled: _Partitions | None = None
        self.partitions.bytes_each = look.n_bytes / len(held)
        self.visit_time = workers.overhead(len(held), self.partitions.bytes_each)
        # Neighbouring partitions that together have about `SHUFFLED_BYTES`, or one that has more.
        marks = (np.cumsum(lengths) - lengths) * (look.n_bytes / n_rows) // SHUFFLED_BYTES
        self.runs = [
            run.tolist() for run in np.split(np.arange(len(marks)), np.flatnonzero(np.diff(marks)) + 1)
        ]

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        return self.partitions.run(operation)

    def total(
        self, operation: Callable[[Block], T], merge: Callable[[T, T], T] = add, n_numbers: int = 0
    ) -> T:
        bytes_each, count = 8 * max(n_numbers, 1), len(self.partitions.held)
        if bytes_each * count <= GATHERED_BYTES and (bytes_each <= _HEAVY_BYTES or count <= _FAN_IN):
            return reduce(merge, self.map(operation))
        sums, merged = self.partitions.keep(operation), partial(_merged, merge)
        while len(sums) > _FAN_IN:
            sums = self.workers.keep(merged, [sums[at : at + _FAN_IN] for at in range(0, len(sums), _FAN_IN)])
        result: T = self.workers.run(merged, [sums])[0]
        return result

    def probe(self) -> Ranges:
        return self._probe or super().probe()

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepRows:
        return _ClusterSteps(self, methodcaller("for_steps", change))

    def _apply(self, change: Change, costly: bool) -> None:
        partitions = self.partitions
        self._move_to(
            partitions.replaced_by(partitions.keep(change)) if costly else partitions.lazily(change)
        )

    def _move_to(self, partitions: _Partitions) -> None:
        self.partitions, self._probe, self._shuffled = partitions, None, None

    def reweighted(self, weights: Callable[[Block], PerRow]) -> Self:
        """Only the new weights are kept: Dask would count a whole block's inputs a second time."""
        derived = self.with_held_column("weight", self.partitions.keep(weights))
        derived._size = None
        return derived

    def with_held_column(self, name: str, handles: Sequence[Handle]) -> Self:
        """Return the same rows with a column that the workers hold, in a part for each partition."""
        old, derived = self.partitions, copy.copy(self)
        held = [[*held, handle] for held, handle in zip(old.held, handles, strict=True)]
        make = partial(_with_last_as_column, name, old.make)
        derived._move_to(_Partitions(self.workers, make, held, old.bytes_each))
        return derived

    def shuffled(self, seed: int) -> _Partitions:
        """Shuffle the rows between the partitions, once."""
        if not self._shuffled:
            calls = self.partitions.calls()
            runs = [[calls[at] for at in run] for run in self.runs]
            self._shuffled = self.partitions.replaced_by(shuffled(self.workers, _made, runs, seed))
        return self._shuffled


class _ClusterSteps(StepRows):
    """Nothing is computed until the first epoch shows whether the rows are to be shuffled."""

    def __init__(self, rows: ClusterRows, arrange: Callable[[Block], StepBlock]) -> None:
        self._rows, self._arrange, self.most_replicas = rows, arrange, len(rows.runs)
        self._arranged: _Partitions | None = None

    def longest_row(self) -> float:
        return float(max(self._rows.partitions.lazily(self._arrange).run(methodcaller("longest_row"))))

    def _arrange_all(self, state: OptimizerState) -> _Partitions:
        """Keep the arranged blocks on the workers if they are copies, or else make them on each visit."""
        rows = self._rows
        blocks = rows.shuffled(int(state.seed[0])) if state.shuffles else rows.partitions
        copies = blocks.replaced_by(blocks.keep(partial(_if_copied, self._arrange)))
        return copies if all(copies.run(bool)) else blocks.lazily(self._arrange)

    def epoch(self, state: OptimizerState) -> None:
        """The state goes from partition to partition on the workers, and comes back at the end.

        With several replicas, each takes its share of the partitions, and they are then averaged."""
        self._arranged = self._arranged or self._arrange_all(state)
        workers, calls = self._rows.workers, self._arranged.calls()
        order = [calls[at] for at in state.next_order(len(calls))]
        n_replicas = min(state.replicas, len(order))
        replicas = [workers.share(_replica(state, index)) for index in range(n_replicas)]
        for first in range(0, len(order), n_replicas):
            stage = [
                [*call, each] for call, each in zip(order[first : first + n_replicas], replicas, strict=False)
            ]
            replicas[: len(stage)] = workers.keep(_stepped, stage)
        _average_into(state, [each.copy() for each in workers.run(as_it_is, [[each] for each in replicas])])


def _replica(state: OptimizerState, index: int) -> OptimizerState:
    """A copy for the workers. A schedule of the user's own stays here, where it may have state."""
    replica = state.copy()
    replica.path = None if state.path is None else []
    if not state.clock.per_step:
        replica.clock = Clock(float(state.rates(1)[0, 0]))
    if index:
        replica.seed[0] = np.random.default_rng([int(state.seed[0]), index]).integers(2**63)
    return replica


def _average_into(state: OptimizerState, replicas: list[OptimizerState]) -> None:
    for replica in replicas:
        replica.finish_batch()
    state.vectors[THETA:L2] = np.mean([replica.vectors[THETA:L2] for replica in replicas], axis=0)
    state.counters[:], state.seed[:] = replicas[0].counters, replicas[0].seed
    if state.path is not None:
        state.path += replicas[0].path or []
