"""Holding rows out: the folds of cross-validation, and a share of the rows for early stopping."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradfit.problem.loss import PerRow
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.dates import DateColumn, date_in_use
from gradfit.rows.source import Rows
from gradfit.rows.sums import row_numbers, where
from gradfit.tables.terms.schema import Schema

FOLDS = 5
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
_SAMPLED_DATES = 100_000  # enough to place a fold's first date to a tenth of a per cent of the rows
_MOST_RARE_ROWS = 10_000  # with more of each class, a part has its share of them to within 2%
# Odd, and below 2³¹, so that the product with 32 bits fits the signed integers that PyTorch has too.
_MIXERS = (0x21F0AAAD, 0x735A2D97)
_WORD_BITS = 32
_WORD = (1 << _WORD_BITS) - 1


class Split(ABC):
    """A table cut into parts. Each fold holds out one part, and predicts it from some of the others.

    A row's part does not depend on how the table is cut into blocks."""

    n_parts: int
    date: DateColumn | None = None  # if the parts follow one another in time

    @abstractmethod
    def parts(self, block: Block) -> PerRow:
        """Return the part of each raw row, as a whole number from 0."""

    @property
    @abstractmethod
    def held_out_parts(self) -> range:
        """The part that each fold holds out."""

    @abstractmethod
    def training_parts(self, held_out: int) -> list[int]:
        """Return the parts from which one is predicted."""

    def labelled(self, rows: Rows) -> Rows:
        """Return the raw rows with each one's part in the column "part"."""
        return rows.with_column("part", self.parts)

    def fold(self, rows: Rows, held_out: int) -> tuple[Rows, Rows]:
        """Return the raw rows that a part is predicted from, and those of that part."""
        sides = self.training_parts(held_out), [held_out]
        training, testing = (rows.select(partial(self._rows_in, parts)) for parts in sides)
        return training, testing

    def _rows_in(self, parts: list[int], block: Block) -> Block:
        is_wanted = block.xp.asarray(np.isin(np.arange(self.n_parts), parts), device=block.device)
        return where(block, is_wanted[self.parts(block)])


@dataclass(frozen=True)
class RandomSplit(Split):
    """Parts of equal size, dealt at random. Each is predicted from all the others."""

    n_parts: int
    seed: int

    def parts(self, block: Block) -> PerRow:
        return _dealt(row_numbers(block), self.n_parts, self.seed)

    @property
    def held_out_parts(self) -> range:
        return range(self.n_parts)

    def training_parts(self, held_out: int) -> list[int]:
        return [part for part in range(self.n_parts) if part != held_out]


@dataclass(frozen=True, eq=False)
class StratifiedSplit(RandomSplit):
    """The same, with the rows of a rare class dealt first, so that each part has its share of them."""

    rare: np.ndarray  # the numbers of those rows, in order

    def parts(self, block: Block) -> PerRow:
        numbers = block.to_host(row_numbers(block))
        rare_before = np.searchsorted(self.rare, numbers)
        is_rare = self.rare.take(rare_before, mode="clip") == numbers
        turns = np.where(is_rare, rare_before, len(self.rare) + numbers - rare_before)
        return block.xp.asarray(_dealt(turns, self.n_parts, self.seed), device=block.device)


class TimeSplit(Split):
    """Stretches of time. Each but the first is predicted from all those before it."""

    date: DateColumn

    def __init__(self, date: DateColumn, ends: np.ndarray) -> None:
        """`ends` has the last date of each part but the latest, in order."""
        self.date, self.ends, self.n_parts = date, ends, len(ends) + 1

    def parts(self, block: Block) -> PerRow:
        return block.xp.asarray(np.searchsorted(self.ends, self.date.days(block)), device=block.device)

    @property
    def held_out_parts(self) -> range:
        return range(1, self.n_parts)

    def training_parts(self, held_out: int) -> list[int]:
        return list(range(held_out))


def split_rows(rows: Rows, schema: Schema | None, settings: Settings, n_folds: int = FOLDS) -> Split:
    """Cut raw rows into folds: by time where a date column is in use, and otherwise at random.

    Either way the last fold holds out 1/`n_folds` of the rows. Rows of one date stay together, so a table
    of few dates has fewer folds, and one in which nearly every row has the last date is dealt at random.
    `random_state` chooses the deal, and None chooses as 0 does, so that it is the same on every run."""
    if date := date_in_use(schema):
        stride = math.ceil(rows.size.weighted_rows / _SAMPLED_DATES)
        days = np.sort(np.concatenate(list(rows.map(partial(_some_days, date, stride)))))
        if len(ends := _ends_of_stretches(days, n_folds)):
            return TimeSplit(date, ends)
    seeded = replace(settings, random_state=0) if settings.random_state is None else settings
    seed = int(seeded.generator().integers(_WORD))
    if settings.loss == "logistic" and len(rare := _rare_class(rows)):
        return StratifiedSplit(n_folds, seed, rare)
    return RandomSplit(n_folds, seed)


def _rare_class(rows: Rows) -> np.ndarray:
    """Return the numbers of the rows in the smaller class, or none if chance would share them out well.

    Of two classes that are as large, it is the first row's, so that their names do not matter."""
    n_rows, n_ones = rows.size.rows, rows.total(lambda block: int(block.y[0].sum()))
    if min(n_ones, n_rows - n_ones) > _MOST_RARE_ROWS:
        return np.zeros(0, np.int64)
    labels = [label for label, count in enumerate([n_rows - n_ones, n_ones]) if 2 * count <= n_rows]
    classes = [np.sort(np.concatenate(list(rows.map(partial(_rows_of_class, label))))) for label in labels]
    return min(classes, key=lambda numbers: numbers[:1].tolist())


def _rows_of_class(label: int, block: Block) -> np.ndarray:
    return block.to_host(row_numbers(block)[block.y[0] == label])


def _some_days(date: DateColumn, stride: int, block: Block) -> np.ndarray:
    """Return the dates of one row in every `stride`, among those of positive weight."""
    is_chosen = _dealt(row_numbers(block), stride, 0) == 0
    if block.weight is not None:
        is_chosen &= block.weight > 0
    return date.days(block).compress(block.to_host(is_chosen))


def _ends_of_stretches(days: np.ndarray, n_folds: int) -> np.ndarray:
    """Cut the sorted dates that precede the last fold into `n_folds` equal stretches, and return their ends.

    There are none if the rows before the last date would not even fill the first stretch."""
    before_last_fold = len(days) - len(days) // n_folds
    counts = np.maximum(before_last_fold * np.arange(1, n_folds + 1) // n_folds, 1)
    before_last_date = np.searchsorted(days, days[-1])
    if before_last_date < counts[0]:
        return np.zeros(0)
    return np.unique(days[np.minimum(counts, before_last_date) - 1])


def _dealt(numbers: PerRow, n_hands: int, seed: int) -> PerRow:
    """Deal rows like cards, by their numbers: each round gives a row to every hand, from a random one on.

    So the hands are equally large, each covers a sorted table evenly, and none follows a period in it."""
    rounds = numbers // n_hands
    bits = (rounds + seed) & _WORD
    for mixer in _MIXERS:
        bits ^= bits >> (_WORD_BITS // 2)
        bits *= mixer
        bits &= _WORD
    seats = numbers + (bits * n_hands >> _WORD_BITS)
    return seats - seats // n_hands * n_hands  # several times as fast as NumPy's remainder


@dataclass(frozen=True)
class Share:
    """Chooses any share of the rows, evenly spread over the table. A larger share holds a smaller one.

    Each row lies one golden section further round a circle than the last, and the share is an arc of it."""

    share: float
    first_row: int = 0  # the row at the start of the circle: vary it for another choice

    def __call__(self, block: Block) -> PerRow:
        steps = block.xp.asarray(row_numbers(block) - self.first_row, dtype=block.xp.float64)
        return steps * _GOLDEN_SECTION % 1 < self.share


def hold_out(rows: Rows, is_held_out: Callable[[Block], PerRow]) -> tuple[Rows, Rows]:
    """Split the rows into those to fit, and those held out."""
    return rows.select(partial(_side, is_held_out, False)), rows.select(partial(_side, is_held_out, True))


def _side(is_held_out: Callable[[Block], PerRow], held_out: bool, block: Block) -> Block:
    return where(block, is_held_out(block) == held_out)
