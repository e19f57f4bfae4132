"""The folds of `cv`, as sets of *parts*: rows that no fold tells apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.problem.loss import PerRow
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.holdout import split_rows
from gradfit.rows.source import MemoryRows, Rows
from gradfit.rows.sums import row_numbers, weighted, where

EVERY_ROW = 0  # the side that has all the rows


class Fold(NamedTuple):
    """The numbers of two sides."""

    training: int
    testing: int


@dataclass(frozen=True, eq=False)
class Folds:
    """A *side* is some of the rows: how many times it holds those of each part."""

    parts: Callable[[Block], PerRow]  # gives the part of each raw row
    sides: np.ndarray  # all the rows, and then each fold's training and held-out ones
    date: str | None = None  # the column by which the folds follow one another, if they do

    @classmethod
    def of(cls, rows: Rows, layout: Layout, settings: Settings) -> Folds:
        """Make the folds that `settings.cv` asks for, of some raw rows."""
        if not isinstance(settings.cv, int):
            return _given_folds(rows, layout, settings.cv)
        split = split_rows(rows, layout.typed, settings, min(settings.cv, max(rows.size.rows, 2)))
        each_part = np.eye(split.n_parts, dtype=np.int64)
        sides = [each_part.sum(axis=0)]
        for part in split.held_out_parts:
            sides += [each_part[split.training_parts(part)].sum(axis=0), each_part[part]]
        return cls(split.parts, np.array(sides), split.date.name if split.date else None)

    @property
    def each(self) -> list[Fold]:
        return [Fold(training, training + 1) for training in range(1, len(self.sides), 2)]

    def only(self, fold: Fold) -> Folds:
        """One of the folds, alone."""
        return Folds(self.parts, self.sides[[EVERY_ROW, *fold]], self.date)

    def labelled(self, rows: Rows) -> Rows:
        """Return the raw rows with the column "part", which the functions of a side read."""
        return rows.with_column("part", self.parts)

    def weighted_for(self, side: int, labelled: Rows) -> Rows:
        """Return labelled rows in which only a side's have weight."""
        return labelled if side == EVERY_ROW else labelled.reweighted(partial(side_weights, self.sides[side]))

    def copied(self, side: int, labelled: Rows) -> Rows:
        """Return a side's labelled rows alone."""
        return labelled.select(partial(_copy_of_side, self.sides[side]))


def side_weights(side: np.ndarray, block: Block) -> PerRow:
    """The weight that each row of a labelled block has on one side."""
    counts = block.xp.asarray(side, dtype=block.xp.float64, device=block.device)
    return weighted(block, counts[block.columns["part"]])


def on_side(side: np.ndarray, block: Block) -> Block:
    """The rows of one side. Dense ones stay where they are, and the others get no weight."""
    if block.sparse:
        return _copy_of_side(side, block)
    return block.with_columns(weight=side_weights(side, block))


def _copy_of_side(side: np.ndarray, block: Block) -> Block:
    weight = side_weights(side, block)
    return where(block.with_columns(weight=weight), weight > 0)


def _given_folds(rows: Rows, layout: Layout, cv: Any) -> Folds:
    """The folds of a scikit-learn splitter, or of a list of pairs of indices."""
    n_rows = rows.size.rows
    parts, sides = np.zeros(n_rows, np.int64), np.ones((1, 1), np.int64)  # `sides` has a row for each part
    for pair in _pairs(rows, layout, cv):
        training, testing = _counts(pair, n_rows)
        # Cut each part by how often this fold trains on a row, and tests on it.
        shape = len(sides), training.max() + 1, testing.max() + 1
        kinds = (parts * shape[1] + training) * shape[2] + testing
        occurs = np.bincount(kinds) > 0
        parts = (occurs.cumsum() - 1)[kinds]
        old_parts, *counts = np.unravel_index(np.flatnonzero(occurs), shape)
        sides = np.column_stack([sides[old_parts], *counts])
    if sides.shape[1] == 1:
        raise InputError("cv gave no folds. If it is a generator, it may be used up: pass a list of them.")
    numbers = None if rows.is_whole else np.concatenate(list(rows.map(_numbers)))
    return Folds(partial(_looked_up, parts, numbers), sides.T)


def _pairs(rows: Rows, layout: Layout, cv: Any) -> Iterable[Any]:
    """A splitter is shown how many rows there are and, if they are in memory, their targets."""
    if not hasattr(cv, "split"):
        return list(cv)
    y = rows.block.to_host(rows.block.y).T if isinstance(rows, MemoryRows) else None
    try:
        return list(cv.split(np.empty((rows.size.rows, 0)), y[:, 0] if y is not None and layout.flat else y))
    except (TypeError, ValueError) as error:
        advice = " Pass cv=list(splitter.split(X, y, groups))." if "groups" in str(error) else ""
        raise InputError(
            f"cv cannot split these {rows.size.rows:,} rows: {str(error).rstrip('.')}.{advice}"
        ) from error


def _counts(pair: Any, n_rows: int) -> list[np.ndarray]:
    """How many times each row is in a fold's training rows, and in its held-out ones."""
    if not (hasattr(pair, "__len__") and len(pair) == 2):
        raise InputError(
            "Each fold in cv must be a pair: the indices of the rows to train on, and to hold out."
        )
    counts = []
    for indices in map(np.asarray, pair):
        if indices.dtype == bool and indices.shape == (n_rows,):
            indices = np.flatnonzero(indices)
        if indices.ndim != 1 or not indices.size or indices.dtype.kind not in "iu":
            raise InputError("Each side of a fold in cv must be a list of row indices, with at least one.")
        if indices.min() < 0 or indices.max() >= n_rows:
            stray = indices.min() if indices.min() < 0 else indices.max()
            raise InputError(
                f"cv names row {stray:,}, and the rows to fit run from 0 to {n_rows - 1:,}. Its indices "
                "count only those, without incomplete rows or those that early stopping holds out. Give cv "
                "a number or a splitter instead."
            )
        counts.append(np.bincount(indices.astype(np.int64, copy=False), minlength=n_rows))
    return counts


def _numbers(block: Block) -> np.ndarray:
    return block.to_host(row_numbers(block))


def _looked_up(parts: np.ndarray, numbers: np.ndarray | None, block: Block) -> PerRow:
    """`numbers` are those of the rows that `parts` is for, if they are not all of their table's."""
    places = _numbers(block) if numbers is None else np.searchsorted(numbers, _numbers(block))
    return block.xp.asarray(parts[places], device=block.device)
