"""Holding rows out: for early stopping, for a held-out score, and for the folds of a comparison."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import row_numbers, where

_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Fold:
    """Chooses a share of the rows, evenly spread over the table, however that is cut into blocks.

    Each row lies one golden section further round a circle than the last, which never falls into a period.
    The fold is an arc of that circle, and folds with successive `index` are successive arcs."""

    share: float
    first_row: int = 0  # the row at the start of the circle: vary it for another choice
    index: int = 0

    def __call__(self, block: Block) -> PerRow:
        steps = block.xp.asarray(row_numbers(block) - self.first_row, dtype=block.xp.float64)
        return steps * _GOLDEN_SECTION % 1 // self.share == self.index


def hold_out(rows: Rows, is_held_out: Callable[[Block], PerRow]) -> tuple[Rows, Rows]:
    """Split the rows into those to fit, and those held out."""
    return rows.select(partial(_side, is_held_out, False)), rows.select(partial(_side, is_held_out, True))


def _side(is_held_out: Callable[[Block], PerRow], held_out: bool, block: Block) -> Block:
    return where(block, is_held_out(block) == held_out)
