"""Rows in partitions that stay on their workers. A pass sends the parameters out, and gets the sums back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import add, methodcaller
from typing import Any, Self

import numpy as np
from dask.sizeof import sizeof

from gradfit.kernels.update import L2, THETA
from gradfit.problem.basis import Basis
from gradfit.problem.loss import Loss
from gradfit.rows.block import Block, Ranges, Size, frozen
from gradfit.rows.deal import as_it_is, deal
from gradfit.rows.dense import RemadeBlock, whitened
from gradfit.rows.source import PROBE_ROWS, Change, Rows, T
from gradfit.rows.walk import Walk
from gradfit.rows.workers import Call, Function, Workers
from gradfit.schedules import Clock

# Sums are added up on the workers, `_FAN_IN` at a time, if together they would crowd the driver, or if
# each takes longer to send to it than a task takes to schedule.
GATHERED_BYTES, _HEAVY_BYTES, _FAN_IN = 1 << 30, 1 << 18, 8
DEALT_BYTES = 1 << 25  # partitions that are dealt out anew are at least this large


@sizeof.register(Block)  # type: ignore[untyped-decorator]
def _block_bytes(block: Block) -> int:
    """Dask goes by this to decide what to move, and what to write to disk."""
    if block.sparse:
        return int(12 * block.x.nnz + 8 * block.n_rows + block.y.nbytes + block.w.nbytes)
    columns = block.x if isinstance(block.x, tuple) else (block.x,)
    return int(sum(each.nbytes for each in (*columns, block.y, block.w)))


# What runs on the workers. A partition's call is its handles, and then the function that makes its block.


def _block(*call: Any) -> Block:
    block: Block = call[-1](*call[:-1])
    return block


def _visit(operation: Callable[[Block], T], *call: Any) -> T:
    return operation(_block(*call))


def _changed(make: Function, change: Change, *held: Any) -> Block:
    return change(make(*held))


def _reweighted(make: Function, *held: Any) -> Block:
    block: Block = make(*held[:-1])
    return block.but(w=frozen(held[-1]))


def _merged(merge: Callable[[T, T], T], *results: T) -> T:
    return reduce(merge, results)


def _worth_keeping(change: Change, block: Block) -> Block | None:
    changed = change(block)
    return None if changed is block or isinstance(changed, RemadeBlock) else changed


def _first_look(n_rows: int, block: Block) -> tuple[Size, Ranges, int, bool]:
    size, picks = block.size(), max(PROBE_ROWS * block.n_rows // n_rows, 2)
    return size, block.ranges(max(size.weighted_rows // picks, 1)), _block_bytes(block), block.sparse


def _merge_looks(a: Any, b: Any) -> tuple[Size, Ranges, int, bool]:
    return Size(*map(add, a[0], b[0])), a[1].merge(b[1]), a[2] + b[2], a[3] or b[3]


def _walked(*call: Any) -> Walk:
    """The last argument is a walk. It is left as it was, since a task may have to run twice."""
    walk: Walk = call[-1].copy()
    walk.path = None if walk.path is None else list(walk.path)
    _block(*call[:-1]).walk(walk)
    return walk


class ClusterRows(Rows):
    """Sums are taken partition by partition and added in the table's order, so they depend neither on the
    workers nor on what happens to them."""

    _make: Function
    _held: list[Call]
    _shared: Any  # the workers' handle for `_make`
    _dealt: "ClusterRows | None"  # these rows, dealt out anew
    _steps: "ClusterRows | None"  # what `epoch` walks through, once it has been made
    _before: "tuple[ClusterRows, Change]"  # of a source for steps: the rows that it comes from, and how

    def __init__(
        self,
        workers: Workers,
        make: Function,
        held: list[Call],
        lengths: Sequence[int],
        basis: Basis,
        n_targets: int,
        names: Callable[[], Sequence[str]],
    ) -> None:
        """`make(*held[i])` is the block of partition i, which has `lengths[i]` rows. It is called on every
        pass, so it must cost next to nothing."""
        super().__init__(basis, n_targets, False, names)
        self.workers, self._lengths = workers, np.array(lengths)
        self._bytes_each = 8.0 * max(lengths) * basis.terms.n_inputs  # until the first look has measured it
        self.__dict__.update(self._made_by(make, held))
        look = self._total(partial(_first_look, sum(lengths)), _merge_looks, 3 * basis.terms.n_inputs)
        self._size, probe, n_bytes, self.sparse = look
        self._probe: Ranges | None = probe
        self._row_bytes, self._bytes_each = n_bytes / sum(lengths), n_bytes / len(held)
        self.visit_time = workers.overhead(len(held), self._bytes_each)

    def _made_by(self, make: Function, held: list[Call]) -> dict[str, Any]:
        return {"_make": make, "_held": held, "_shared": None, "_probe": None, "_dealt": None, "_steps": None}

    def _calls(self) -> list[Call]:
        self._shared = self._shared or self.workers.share(self._make)
        return [[*held, self._shared] for held in self._held]

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        return self.workers.run(partial(_visit, operation), self._calls(), self._bytes_each)

    def total(self, operation: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        """A block's own methods return a few numbers for each term. Any other may hold a Gram matrix."""
        size, plain = self.basis.size, isinstance(operation, methodcaller)
        return self._total(operation, merge, size * (max(self.n_targets, 1) if plain else size))

    def _total(self, operation: Callable[[Block], T], merge: Callable[[T, T], T], numbers: int) -> T:
        """`numbers` is about how many a block returns."""
        each, count = 8 * numbers, len(self._held)
        if each * count <= GATHERED_BYTES and (each <= _HEAVY_BYTES or count <= _FAN_IN):
            return reduce(merge, self.map(operation))
        sums, merged = self.workers.keep(partial(_visit, operation), self._calls()), partial(_merged, merge)
        while len(sums) > _FAN_IN:
            sums = self.workers.keep(merged, [sums[at : at + _FAN_IN] for at in range(0, len(sums), _FAN_IN)])
        result: T = self.workers.run(merged, [sums])[0]
        return result

    def gram(self, origin: np.ndarray, step: int = 1) -> np.ndarray:
        return np.asarray(self._total(methodcaller("gram", origin, step), add, self.basis.size**2))

    def probe(self) -> Ranges:
        return self._probe or super().probe()

    def _derived(self, change: Change, costly: bool) -> dict[str, Any]:
        if costly:
            kept = self.workers.keep(partial(_visit, partial(_worth_keeping, change)), self._calls())
            if all(self.workers.run(bool, [[block] for block in kept], self._bytes_each)):
                return self._made_by(as_it_is, [[block] for block in kept])
        return self._made_by(partial(_changed, self._make, change), self._held)

    def with_basis(self, basis: Basis) -> Self:
        expands = self.sparse and bool(basis.centre.any() or not basis.terms.linear)
        return self.derive(methodcaller("with_basis", basis), expands, basis=basis)

    def curved_at(self, theta: np.ndarray, loss: Loss) -> Self:
        """Only the new weights are kept. Dask would count a whole block's inputs a second time."""
        weights = self.workers.keep(
            partial(_visit, lambda block: block.curved_at(theta, loss).w), self._calls()
        )
        twin = self.derive(as_it_is, _size=None)
        held = [[*held, w] for held, w in zip(self._held, weights, strict=True)]
        twin.__dict__.update(self._made_by(partial(_reweighted, self._make), held))
        return twin

    # Stochastic steps.

    def for_steps(self, scale: np.ndarray | None = None) -> Self:
        return self._for_steps(methodcaller("for_steps", scale))

    def whitened(self, matrix: np.ndarray, theta: np.ndarray) -> Self:
        return self._for_steps(partial(whitened, matrix=matrix, theta=theta))

    def _for_steps(self, change: Change) -> Self:
        """Nothing is computed until the first epoch shows whether the rows are to be shuffled."""
        return self.derive(change, _before=(self, change))

    def _runs(self) -> list[list[int]]:
        """Neighbouring partitions that together have about `DEALT_BYTES`, or one that has more."""
        marks = (np.cumsum(self._lengths) - self._lengths) * self._row_bytes // DEALT_BYTES
        return [run.tolist() for run in np.split(np.arange(len(marks)), np.flatnonzero(np.diff(marks)) + 1)]

    @property
    def most_lanes(self) -> int:  # type: ignore[override]
        return len(self._runs())

    def _mixed(self, seed: int) -> "ClusterRows":
        if not self._dealt:
            calls = self._calls()
            blocks = deal(self.workers, _block, [[calls[at] for at in run] for run in self._runs()], seed)
            dealt = self.derive(as_it_is, _bytes_each=self._bytes_each * len(calls) / len(blocks))
            dealt.__dict__.update(self._made_by(as_it_is, [[block] for block in blocks]))
            self._dealt = dealt
        return self._dealt

    def epoch(self, walk: Walk) -> None:
        """The walk goes from partition to partition on the workers, and comes back when it has seen them all.

        With several lanes, a copy of it takes each lane's share of the partitions, and they are averaged."""
        if not self._steps:
            rows, change = self._before
            self._steps = (rows._mixed(int(walk.seed[0])) if walk.shuffles else rows).derive(change, True)
        calls = self._steps._calls()
        order = [calls[at] for at in walk.order(len(calls))]
        lanes = min(walk.lanes, len(order))
        walks = [self.workers.share(_departing(walk, lane)) for lane in range(lanes)]
        for first in range(0, len(order), lanes):
            stage = [[*call, each] for call, each in zip(order[first : first + lanes], walks, strict=False)]
            walks[: len(stage)] = self.workers.keep(_walked, stage)
        _come_back(walk, [each.copy() for each in self.workers.run(as_it_is, [[each] for each in walks])])


def _departing(walk: Walk, lane: int) -> Walk:
    """A copy for the workers. A schedule of the user's own stays here, where it may have state."""
    copy = walk.copy()
    copy.path = None if walk.path is None else []
    if not walk.clock.per_step:
        copy.clock = Clock(float(walk.rates(1)[0, 0]))
    if lane:
        copy.seed[0] = np.random.default_rng([int(walk.seed[0]), lane]).integers(2**63)
    return copy


def _come_back(walk: Walk, lanes: list[Walk]) -> None:
    for lane in lanes:
        lane.finish()
    walk.state[THETA:L2] = np.mean([lane.state[THETA:L2] for lane in lanes], axis=0)
    walk.counters[:], walk.seed[:] = lanes[0].counters, lanes[0].seed
    if walk.path is not None:
        walk.path += lanes[0].path or []
