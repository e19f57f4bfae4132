"""Shuffling rows between partitions, so that each is a fair sample of the table, however that was sorted."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradfit.rows.block import Block
from gradfit.rows.host import joined
from gradfit.rows.workers import Call, Function, Workers

_MOST_OUTPUTS = 16  # shuffling p partitions into p takes p² tasks, so more than this are shuffled in stages
_ROUNDING = 1e-9  # keeps a root or a logarithm that is a whole number from being rounded up


def as_it_is(value: Any) -> Any:
    return value


def _piece(make: Function, n_outputs: int, seed: int, *call: Any) -> Block:
    """The rows of a partition that go to one output: of every `n_outputs` neighbours, one at random.

    `call` ends in the partition's number and the output's. The same seed gives other outputs other rows."""
    *held, partition, output = call
    block: Block = make(*held)
    in_turn = np.tile(np.arange(n_outputs, dtype=np.uint8), (-(-block.n_rows // n_outputs), 1))
    outputs = np.random.default_rng([seed, partition]).permuted(in_turn, axis=1).ravel()[: block.n_rows]
    return block.take(np.flatnonzero(outputs == output))


def shuffled(workers: Workers, make: Function, runs: list[list[Call]], seed: int) -> list[Any]:
    """Return the handles of about as many blocks as `runs`, each with an equal share of every partition.

    `make(*call)` is a partition's block, and the partitions of one run are small enough to be joined."""
    stages = max(math.ceil(math.log(len(runs), _MOST_OUTPUTS) - _ROUNDING), 1)
    n_outputs = math.ceil(len(runs) ** (1 / stages) - _ROUNDING)
    # An output's pieces are joined from `n_outputs` runs at a time. What that leaves apart is shuffled again.
    starts = range(0, len(runs), n_outputs)
    groups = [[call for run in runs[start : start + n_outputs] for call in run] for start in starts]
    calls = [call for group in groups for call in group]
    handles = []
    for output in range(n_outputs):
        numbered = [[*call, partition, output] for partition, call in enumerate(calls)]
        pieces = iter(workers.keep(partial(_piece, make, n_outputs, seed), numbered))
        blocks = workers.keep(joined, [_rotated([next(pieces) for _ in group], output) for group in groups])
        if len(blocks) > 1:
            blocks = shuffled(workers, as_it_is, [[[block]] for block in blocks], seed + 1)
        handles += blocks
    return handles


def _rotated(pieces: list[Any], output: int) -> list[Any]:
    """A block is put together where its first piece is, so let that differ from one output to the next."""
    first = output % len(pieces)
    return pieces[first:] + pieces[:first]
