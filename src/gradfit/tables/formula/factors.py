"""The factors of a formula's terms. Each gives some columns of numbers, or else a category's codes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from gradfit.problem.formula.expression import Call, Expression, Name, label
from gradfit.tables.cells.coded import Coded, Labels
from gradfit.tables.cells.typed import Kind, Typed
from gradfit.tables.formula import calendar, splines
from gradfit.tables.formula.values import Values, code_of
from gradfit.tables.kinds.convert import level_codes
from gradfit.tables.terms.levels import UNSEEN, Levels


@dataclass(frozen=True, eq=False)
class Quantity:
    """One number: a column that is no category, or arithmetic on some. A boolean is 0 or 1."""

    expression: Expression
    kind: Kind = "number"
    true_share: float | None = None

    @property
    def labels(self) -> list[str]:
        return [label(self.expression)]

    def columns(self, values: Values, n_jobs: int | None) -> Sequence[np.ndarray]:
        return [values.numbers(self.expression)]


@dataclass(frozen=True, eq=False)
class Powers:
    """poly(x, k), of which the first `n_written` powers are features. The basis has the rest as terms."""

    expression: Call
    n_written: int

    @property
    def labels(self) -> list[str]:
        name = label(self.expression.argument)
        return [name, *(f"{name}^{power}" for power in range(2, self.n_written + 1))]

    @np.errstate(all="ignore")
    def columns(self, values: Values, n_jobs: int | None) -> Sequence[np.ndarray]:
        powers = [values.numbers(self.expression.argument)]
        while len(powers) < self.n_written:
            powers.append(powers[-1] * powers[0])
        values.require_finite(self.expression, powers[-1])
        return powers


@dataclass(frozen=True, eq=False)
class Spline:
    expression: Call
    knots: np.ndarray

    @property
    def labels(self) -> list[str]:
        return [f"spline({self.expression.argument})[{term}]" for term in range(1, len(self.knots))]

    @cached_property
    def _cubics(self) -> np.ndarray:
        return splines.cubics_at(self.knots)

    def columns(self, values: Values, n_jobs: int | None) -> Sequence[np.ndarray]:
        x = values.numbers(self.expression.argument)
        return list(splines.spline_columns(x, self.knots, self._cubics, n_jobs))


@dataclass(frozen=True, eq=False)
class Category:
    """A column that was read as a category, or the distinct values of a `labelled` expression."""

    expression: Expression
    levels: Levels  # in the order in which they were found
    reference: int = 0  # which of them comes first
    has_reference: bool = True  # whether that one goes without a feature

    def with_reference(self, name: str) -> Category:
        return replace(self, reference=code_of(name, self.name, self.levels))

    @property
    def name(self) -> str:
        return label(labelled(self.expression))

    @property
    def first_code(self) -> int:
        return 1 if self.has_reference else 0

    @property
    def width(self) -> int:
        return len(self.levels) - self.first_code

    @cached_property
    def order(self) -> np.ndarray:
        """The levels, with the reference first."""
        return np.append(self.reference, np.delete(np.arange(len(self.levels)), self.reference))

    @cached_property
    def ordered(self) -> Levels:
        """The levels in the order of `codes`."""
        if not self.reference:
            return self.levels
        names = tuple(self.levels[at] for at in self.order.tolist())
        return Levels(names, self.levels.shares[self.order], self.levels.declared)

    @property
    def labels(self) -> list[str]:
        name = self.name
        return [f"{name}[{level}]" for level in self.ordered[self.first_code :]]

    def codes(self, values: Values) -> tuple[np.ndarray, Counter[str]]:
        """Return each row's code, and the rows of each value of an expression that is none of its levels."""
        source, unseen = labelled(self.expression), Counter[str]()
        if isinstance(source, Name) and values.columns[source.name].kind == "category":
            codes = values.arrays[source.name]
        else:
            codes, unseen = level_codes(cells_of(source, values), self.levels)
        if values.skipped is not None:
            codes = np.where(values.skipped, 0, codes)
        if codes.dtype.kind == "f":
            codes = codes.astype(np.int32)
        if self.reference:
            codes = np.append(np.argsort(self.order), UNSEEN).astype(np.int32).take(codes)
        return codes, unseen


@dataclass(frozen=True, eq=False)
class Answers(Category):
    """A boolean that needs a feature for each answer. One that is neither 0 nor 1 counts as their average."""

    @classmethod
    def of(cls, boolean: Quantity) -> Answers:
        share = 0.5 if boolean.true_share is None else boolean.true_share
        return cls(boolean.expression, Levels(("false", "true"), [1 - share, share]), has_reference=False)

    def codes(self, values: Values) -> tuple[np.ndarray, Counter[str]]:
        numbers = values.numbers(self.expression)
        return np.where((numbers == 0) | (numbers == 1), numbers, UNSEEN).astype(np.int32), Counter()


Numeric: TypeAlias = Quantity | Powers | Spline
Factor: TypeAlias = Numeric | Category


def labelled(expression: Expression) -> Expression:
    """Return the expression whose values are a category's labels."""
    return expression.argument if isinstance(expression, Call) and expression.function == "C" else expression


def cells_of(expression: Expression, values: Values) -> Coded:
    """Return an expression's values as labels. Rows that are skipped have none."""
    numbers = values.numbers(expression)
    if isinstance(expression, Call) and expression.function in calendar.LABELS:
        labels = Labels(list(calendar.LABELS[expression.function]))
        codes = numbers.astype(np.intp) - calendar.FIRST_NUMBER[expression.function]
        if values.skipped is not None:
            codes[values.skipped] = -1
        return Coded.from_categories(labels, codes, declared=True)
    if values.skipped is not None:
        numbers = np.where(values.skipped, np.nan, numbers)
    kind = values.columns[expression.name].kind if isinstance(expression, Name) else "number"
    return Typed(kind, numbers).coded()
