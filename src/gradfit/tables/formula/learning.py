"""What a formula learns from its training rows: the knots of splines, and the levels of expressions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gradfit.errors import InputError
from gradfit.problem.formula.expression import Call, Expression, Name, is_call, label
from gradfit.problem.formula.formula import Formula
from gradfit.tables.formula import calendar, splines
from gradfit.tables.formula.factors import cells_of, labelled
from gradfit.tables.formula.values import Values, check_kinds
from gradfit.tables.kinds.labels import LabelCounts
from gradfit.tables.names import shorten
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import MAX_LEVELS, Levels, too_many_levels

# Knots are the exact quantiles of up to this many rows, 32 MiB. Past that they come from a sample as large.
EXACT_ROWS = 1 << 22
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴/φ, whose multiples spread evenly whatever period the rows have
# Powers are written out as columns, which every kernel reads fastest, if that loses at most four digits.
_MOST_CANCELLATION = 1e4


@dataclass(frozen=True)
class Learnt:
    """All that a formula keeps of its training rows, beside the schema of its columns."""

    knots: Mapping[Expression, np.ndarray] = field(default_factory=dict)  # by call of spline
    levels: Mapping[Expression, Levels] = field(default_factory=dict)  # by `labelled` expression
    # The calls of poly whose raw powers would lose digits, so that a fit must take those of a centred column.
    centred: frozenset[Expression] = frozenset()


def is_category(factor: Expression, columns: Mapping[str, Column]) -> bool:
    if isinstance(factor, Name):
        return columns[factor.name].kind == "category"
    return is_call(factor, "C", *calendar.LABELS)


def finds_own_levels(factor: Expression, columns: Mapping[str, Column]) -> bool:
    """Whether a factor is a category, though no column was read as it."""
    source = labelled(factor)
    return is_category(factor, columns) and not (isinstance(source, Name) and is_category(source, columns))


def numeric_parts(formula: Formula, columns: Mapping[str, Column]) -> list[Expression]:
    """Return the expressions that a formula works out as numbers, having checked that they can be."""
    found = []
    for factor in formula.factors:
        if isinstance(factor, Call) and (factor.function != "C" or finds_own_levels(factor, columns)):
            found.append(factor.argument if factor.function in ("C", "poly", "spline") else factor)
            check_kinds(found[-1], columns)
    return found


@dataclass
class Observed:
    """What some rows show of a formula's factors. Those of several runs of rows merge."""

    ranges: dict[Call, tuple[float, float]] = field(default_factory=dict)  # of poly's and spline's arguments
    samples: dict[Call, list[np.ndarray]] = field(default_factory=dict)  # of spline's
    labels: dict[Expression, LabelCounts] = field(default_factory=dict)

    @classmethod
    def of(cls, formula: Formula, values: Values, first_row: int, n_rows: int) -> Observed:
        """Observe a run of rows, which starts at `first_row` of a table's `n_rows`."""
        observed = cls()
        for expression in numeric_parts(formula, values.columns):
            values.numbers(expression)  # a row that has no value is reported now
        for factor in formula.factors:
            if isinstance(factor, Call) and factor.function in ("poly", "spline"):
                x = values.numbers(factor.argument)
                observed.ranges[factor] = float(x.min()), float(x.max())
                if factor.function == "spline":
                    observed.samples[factor] = [_sample(x, first_row, n_rows)]
            elif finds_own_levels(factor, values.columns):
                counts = observed.labels[labelled(factor)] = LabelCounts(MAX_LEVELS)
                counts.add(cells_of(labelled(factor), values))
        return observed

    def merge(self, later: Observed) -> Observed:
        """Take in what later rows show, and return this one."""
        for call, (low, high) in later.ranges.items():
            self.ranges[call] = min(low, self.ranges[call][0]), max(high, self.ranges[call][1])
        for call, samples in later.samples.items():
            self.samples[call] += samples
        for expression, counts in later.labels.items():
            self.labels[expression].merge(counts)
        return self

    def learnt(self) -> Learnt:
        return Learnt(
            knots={call: self._knots(call) for call in self.samples},
            levels={expression: self._levels(expression) for expression in self.labels},
            centred=frozenset(
                call
                for call, ends in self.ranges.items()
                if call.function == "poly" and _loses_digits(call.count, *ends)
            ),
        )

    def knots_in_place_of(self, whole: Mapping[Expression, np.ndarray]) -> dict[Expression, np.ndarray]:
        """Return the knots of a part of a table, which may have too few different values to be fitted alone.

        Its knots are then evenly spaced, or for a single value those of the `whole` table."""
        found: dict[Expression, np.ndarray] = {}
        for call in self.samples:
            knots = splines.place_knots(self._ordered(call), call.count)
            if knots is None:
                knots = np.linspace(*self.ranges[call], call.count + 1)
            found[call] = knots if splines.are_usable(knots) else whole[call]
        return found

    def _ordered(self, call: Call) -> np.ndarray:
        ordered = np.concatenate(self.samples[call])
        ordered.sort()
        ordered[0], ordered[-1] = self.ranges[call]
        return ordered

    def _knots(self, call: Call) -> np.ndarray:
        ordered = self._ordered(call)
        knots = splines.place_knots(ordered, call.count)
        if knots is None:
            raise InputError(
                f"{shorten(str(call))} needs {call.count + 1} different values, and the rows to fit have "
                f"{len(np.unique(ordered))}. Give it fewer terms, or write C({call.argument})."
            )
        if not splines.are_usable(knots):
            raise InputError(f"The values in {shorten(str(call))} are too large or too small. Rescale them.")
        return knots

    def _levels(self, expression: Expression) -> Levels:
        if self.labels[expression].overflowed:
            raise too_many_levels(label(expression))
        return self.labels[expression].levels(label(expression))[0]


def _sample(x: np.ndarray, first_row: int, n_rows: int) -> np.ndarray:
    """Rows are chosen by their numbers alone, so the knots do not depend on how the table was cut."""
    if n_rows <= EXACT_ROWS:
        return x
    scattered = np.arange(first_row, first_row + len(x), dtype=np.uint64) * _GOLDEN
    return np.asarray(x[scattered < np.uint64(2**64 * EXACT_ROWS // n_rows)])


def _loses_digits(degree: int, low: float, high: float) -> bool:
    """The part of xᵏ that lower powers miss is 2·(width/4)ᵏ in size, by Chebyshev's theorem."""
    if degree == 1 or low == high:
        return False
    return bool(4 * max(-low, high) / (high - low) > (2 * _MOST_CANCELLATION) ** (1 / degree))
