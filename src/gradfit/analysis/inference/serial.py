"""Newey and West's meat of a sandwich, for noise that is alike in neighbouring rows.

With Bartlett's weights 1 − lag/(L + 1), it is the Gram matrix of the scores' moving sums over L + 1 rows,
divided by L + 1. So its cost does not grow with L.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gradfit.analysis.columns.order import Steps
from gradfit.analysis.inference.sandwich import RowScores
from gradfit.analysis.survey.sums import Survey
from gradfit.errors import InputError
from gradfit.problem.basis import Basis
from gradfit.rows.block import Block
from gradfit.rows.dates import DateColumn, date_in_use


class Serial(NamedTuple):
    """A meat, without its small-sample factor, and the order in which it took the rows."""

    meat: np.ndarray
    lags: int
    ordered_by: str | None = None  # the date column, if the rows were taken in its order
    not_ordered_by: str | None = None  # the date column, if they are out of its order and it has ties


def usual_lags(n_rows: int) -> int:
    """Return Newey and West's rule of thumb for Bartlett's weights."""
    return int(4 * (n_rows / 100) ** (2 / 9))


def _bartlett(scores: np.ndarray, lags: int) -> np.ndarray:
    """Return the meat of some consecutive rows, as if there were no others."""
    totals = np.zeros((len(scores) + lags, scores.shape[1]))
    totals[: len(scores)] = scores
    np.cumsum(totals, axis=0, out=totals)
    moving = totals.copy()
    moving[lags + 1 :] -= totals[: max(len(scores) - 1, 0)]
    return np.asarray(moving.T @ moving / (lags + 1))


class _Run(NamedTuple):
    """The meat of some consecutive rows, and the scores at each end, which rows beyond it still reach."""

    meat: np.ndarray
    head: np.ndarray
    tail: np.ndarray
    lags: int

    @classmethod
    def of(cls, scores: np.ndarray, lags: int) -> _Run:
        return cls(_bartlett(scores, lags), scores[:lags].copy(), _last(scores, lags).copy(), lags)

    def then(self, later: _Run) -> _Run:
        lags = self.lags
        around = _bartlett(np.concatenate([self.tail, later.head]), lags)
        across = around - _bartlett(self.tail, lags) - _bartlett(later.head, lags)
        head, tail = np.concatenate([self.head, later.head]), np.concatenate([self.tail, later.tail])
        return _Run(self.meat + later.meat + across, head[:lags], _last(tail, lags), lags)


def _last(scores: np.ndarray, count: int) -> np.ndarray:
    return scores[max(len(scores) - count, 0) :]


def _weighted_scores(scores: RowScores, block: Block) -> Iterator[np.ndarray]:
    """Yield the scores of the rows that have weight. The others are no part of the series."""
    has_weight = None if block.weight is None else block.to_host(block.weight > 0)
    for rows, tile, factors in scores.tiles(block):
        products = tile * factors[:, None]
        yield products if has_weight is None else products[has_weight[rows]]


def _block_run(scores: RowScores, lags: int, block: Block) -> _Run:
    return reduce(_Run.then, (_Run.of(each, lags) for each in _weighted_scores(scores, block)))


def _all_scores(scores: RowScores, block: Block) -> list[np.ndarray]:
    return list(_weighted_scores(scores, block))


def _days(raw: Basis, date: DateColumn, block: Block) -> np.ndarray:
    days = date.days(block.with_basis(raw))
    return days if block.weight is None else days[block.to_host(block.weight > 0)]


def _steps(raw: Basis, date: DateColumn, block: Block) -> list[Steps]:
    days = _days(raw, date, block)
    return [Steps.of(days)] if len(days) else []


def serial_meat(survey: Survey, scores: RowScores, lags: int | None) -> Serial:
    """Take the rows in order of date if each has a date of its own, and otherwise as they come."""
    rows, layout = survey.with_residuals, survey.model.layout
    n_rows = rows.size.weighted_rows
    lags = min(usual_lags(n_rows), n_rows - 1) if lags is None else lags
    if lags >= n_rows:
        raise InputError(
            f"hac is {lags:,} lags, but there are only {n_rows:,} rows. Try {usual_lags(n_rows)}."
        )

    def as_they_come() -> np.ndarray:
        return rows.total(partial(_block_run, scores, lags), _Run.then).meat

    date = date_in_use(layout.typed)
    if date is None:
        return Serial(as_they_come(), lags)
    steps = reduce(Steps.then, survey.rows.total(partial(_steps, layout.raw, date)))
    if steps.least >= 0 or steps.greatest <= 0:  # the meat is the same backward
        return Serial(as_they_come(), lags, ordered_by=date.name)
    days = np.concatenate(list(survey.rows.map(partial(_days, layout.raw, date))))
    order = np.argsort(days)
    if not np.diff(days[order]).all():
        return Serial(as_they_come(), lags, not_ordered_by=date.name)
    every_score = np.concatenate(rows.total(partial(_all_scores, scores)))
    return Serial(_bartlett(every_score[order], lags), lags, ordered_by=date.name)
