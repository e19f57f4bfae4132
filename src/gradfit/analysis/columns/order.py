"""What the order of the rows shows: columns that count them, and a target that they are sorted by."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.inputs.table import Layout
from gradfit.problem.basis import Basis
from gradfit.rows.block import Block
from gradfit.rows.host import on_host
from gradfit.rows.source import Rows
from gradfit.rows.sums import feature_values

_FEWEST_ROWS = 6  # fewer are often in order by chance: five, once in 60 times
_FIRST_ROWS = 8  # of a block. A look at these rules out nearly every column that is no counter.
_LONGEST_MEAN_STEP = 2  # a counter has holes where rows were left out, but most of its numbers are there


class Steps(NamedTuple):
    """How one column changes from each row to the next, over some consecutive rows."""

    first: float
    last: float
    least: float
    greatest: float

    @classmethod
    def of(cls, values: np.ndarray) -> Steps:
        steps = np.diff(values)
        return cls(values[0], values[-1], steps.min(initial=np.inf), steps.max(initial=-np.inf))

    def then(self, later: Steps) -> Steps:
        between = later.first - self.last
        least, greatest = min(self.least, between, later.least), max(self.greatest, between, later.greatest)
        return Steps(self.first, later.last, least, greatest)


_StepsByColumn = dict[int, Steps] | None  # of the columns that are still in question; None for no rows


def _merged(earlier: _StepsByColumn, later: _StepsByColumn) -> _StepsByColumn:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return {column: steps.then(later[column]) for column, steps in earlier.items() if column in later}


def _target_steps(block: Block) -> _StepsByColumn:
    return {0: Steps.of(block.to_host(block.y[0]))} if block.n_rows else None


def sorted_by_target(rows: Rows) -> bool:
    """Whether the first target varies, and only rises or only falls from row to row."""
    found = rows.total(_target_steps, _merged)
    if not found or rows.size.rows < _FEWEST_ROWS:
        return False
    steps = found[0]
    return bool(steps.first != steps.last and (steps.least >= 0 or steps.greatest <= 0))


def _might_count(values: np.ndarray) -> np.ndarray:
    """Whether each column holds whole numbers that always rise or always fall."""
    steps = np.diff(values, axis=0)
    return np.asarray((values % 1 == 0).all(0) & ((steps > 0).all(0) | (steps < 0).all(0)))


def _counter_steps(raw: Basis, features: np.ndarray, block: Block) -> _StepsByColumn:
    if not block.n_rows:
        return None
    block = block.with_basis(raw)
    head = on_host(block.take(block.xp.arange(min(block.n_rows, _FIRST_ROWS), device=block.device)))
    found = {}
    for feature in features[_might_count(head.design()[:, 1 + features])].tolist():
        values = feature_values(feature, block)
        if _might_count(values):
            found[feature] = Steps.of(values)
    return found


def counters(layout: Layout, rows: Rows, columns: Sequence[int]) -> list[int]:
    """Return those of some columns that count the rows, upward or downward. It takes a pass over them."""
    schema, n_rows = layout.schema, rows.size.rows
    numbers = [column for column in columns if schema.columns[column].kind == "number"]
    if not numbers or n_rows < _FEWEST_ROWS:
        return []
    features = np.flatnonzero(np.isin(schema.feature_columns, numbers))
    found = rows.total(partial(_counter_steps, layout.raw, features), _merged) or {}
    return [
        schema.feature_columns[feature]
        for feature, steps in found.items()
        if (steps.least > 0 or steps.greatest < 0)
        and abs(steps.last - steps.first) <= _LONGEST_MEAN_STEP * (n_rows - 1)
    ]
