"""The targets and the offset of some rows, from the columns that they are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.problem.link import Link
from gradfit.problem.loss import PerRow
from gradfit.tables.terms.column import Column

if TYPE_CHECKING:
    from gradfit.problem.formula.expression import Expression
    from gradfit.problem.formula.formula import Formula


def as_fitted(columns: dict[str, PerRow], link: Link | None) -> dict[str, PerRow]:
    """Return a block's columns as a loss takes them, from those that hold the targets as they were given.

    A loss without a link is a function of η − y, so adding the offset to η is taking it from y, once. The
    column "offset" then only lets scores and pictures put it back."""
    if link or "offset" not in columns:
        return columns
    return columns | {"y": columns["y"] - columns["offset"]}


class Outcomes(NamedTuple):
    """How a *stack* of columns, (columns, rows), gives the targets and the offset.

    First come the targets, or the columns of the formula's left side. Then come the columns of the formula's
    offsets, and last any offset that was given apart from it. Rows are dropped from the stack as from y."""

    formula: Formula | None = None
    has_given_offset: bool = False

    @property
    def offset_columns(self) -> tuple[str, ...]:
        return () if self.formula is None else self.formula.offset_columns

    @property
    def n_offset_columns(self) -> int:
        return len(self.offset_columns) + self.has_given_offset

    def target_names(self, given: Sequence[str]) -> tuple[str, ...]:
        """Return the targets' names, which are those `given` unless the formula has a left side."""
        if self.formula is None or self.formula.response is None:
            return tuple(given)
        return (self.formula.target,)

    def columns(self, stack: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns "y" and, if there is one, "offset", for `as_fitted`."""
        end = len(stack) - self.n_offset_columns
        y = stack[:end]
        if self.formula is not None and self.formula.response is not None:
            y = self.response(y)[None]
        offset = self.offset(stack[end:])
        return {"y": y} if offset is None else {"y": y, "offset": offset}

    def response(self, stack: np.ndarray, skipped: np.ndarray | None = None) -> np.ndarray:
        """Return the formula's left side, from its own columns."""
        assert self.formula is not None
        assert self.formula.response is not None
        return _sum([self.formula.response], self.formula.response_columns, stack, skipped)

    def offset(self, stack: np.ndarray, skipped: np.ndarray | None = None) -> np.ndarray | None:
        """Return the offset, from the part of a stack that follows the targets."""
        offset = None
        if self.formula is not None and self.formula.offsets:
            names = self.offset_columns
            offset = _sum(self.formula.offsets, names, stack[: len(names)], skipped)
        if self.has_given_offset:
            from gradfit.problem.formula.expression import Name

            given = _sum([Name("offset")], ["offset"], stack[-1:], skipped)
            offset = given if offset is None else offset + given
        return offset


def _sum(
    expressions: Sequence[Expression],
    names: Sequence[str],
    stack: np.ndarray,
    skipped: np.ndarray | None = None,
) -> np.ndarray:
    from gradfit.tables.formula.values import Values, check_kinds  # a fit with no formula has no need of it

    values = Values([Column(name) for name in names], stack, skipped)
    for expression in expressions:
        check_kinds(expression, values.columns)
    first, *others = map(values.numbers, expressions)
    return sum(others, first)
