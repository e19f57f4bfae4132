"""Dealing rows out anew, so that every partition is a fair sample of the table, however that was sorted."""

import math
from functools import partial
from typing import Any

import numpy as np

from gradfit.rows.block import Block
from gradfit.rows.source import stacked
from gradfit.rows.workers import Call, Function, Workers

_MOST_HANDS = 16  # dealing p partitions to p takes p² tasks, so more than this are dealt in stages


def as_it_is(value: Any) -> Any:
    return value


def joined(*blocks: Block) -> Block:
    return stacked([(block.x, block.y, block.w) for block in blocks], blocks[0].basis, blocks[0].n_jobs)


def _hand(make: Function, hands: int, seed: int, *call: Any) -> Block:
    """Of every `hands` rows in a row, one at random. The same seed gives the other hands the other rows."""
    *held, place, hand = call
    block: Block = make(*held)
    seats = np.tile(np.arange(hands, dtype=np.uint8), (-(-block.n_rows // hands), 1))
    seats = np.random.default_rng([seed, place]).permuted(seats, axis=1).ravel()[: block.n_rows]
    return block.take(np.flatnonzero(seats == hand))


def deal(workers: Workers, make: Function, runs: list[list[Call]], seed: int) -> list[Any]:
    """Handles of about as many blocks as `runs`, each with an equal share of every partition.

    `make(*call)` is a partition's block, and the partitions of one run are small enough to be joined."""
    stages = max(math.ceil(math.log(len(runs), _MOST_HANDS) - 1e-9), 1)
    hands = math.ceil(len(runs) ** (1 / stages) - 1e-9)
    # Each hand's pieces are joined `hands` runs at a time, and what that leaves apart is dealt again.
    groups = [[call for run in runs[at : at + hands] for call in run] for at in range(0, len(runs), hands)]
    calls = [call for group in groups for call in group]
    dealt = []
    for hand in range(hands):
        taken = workers.keep(
            partial(_hand, make, hands, seed), [[*call, place, hand] for place, call in enumerate(calls)]
        )
        pieces = iter(taken)
        piles = [[next(pieces) for _ in group] for group in groups]
        # A block is put together where its first piece is: let that differ from hand to hand.
        blocks = workers.keep(joined, [pile[hand % len(pile) :] + pile[: hand % len(pile)] for pile in piles])
        dealt += blocks if len(blocks) == 1 else deal(workers, as_it_is, [[[b]] for b in blocks], seed + 1)
    return dealt
