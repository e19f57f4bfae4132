"""The value of an expression in each row, from a fixed list of NumPy's functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

import numpy as np

from gradfit.errors import GAP_REMEDY, InputError, RowError
from gradfit.problem.formula.expression import (
    CALENDAR,
    Call,
    Expression,
    Name,
    Negation,
    Number,
    Operation,
    Text,
    columns_in,
    is_call,
    is_condition,
    label,
    level_test,
    operands,
    parts,
)
from gradfit.tables.cells.coded import Labels
from gradfit.tables.cells.notation import NO, YES
from gradfit.tables.cells.typed import SECONDS_PER_DAY
from gradfit.tables.formula.calendar import calendar_part
from gradfit.tables.names import listing, shorten
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import UNSEEN, Levels

_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "I": np.asarray,
}
_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
_WITH_LEVELS = ("category", "boolean")  # the kinds that can be compared with a word
_EPOCH = datetime(1970, 1, 1)
_SHOWN_COLUMNS = 4


class Values:
    """Some rows of some columns. A category's values are its levels' codes, and NaN is a gap."""

    def __init__(
        self,
        columns: Sequence[Column],
        arrays: Sequence[np.ndarray] | np.ndarray,
        skipped: np.ndarray | None = None,
    ) -> None:
        """`skipped` marks the rows that get no result. Every expression is 0 in them.

        Without any column, `arrays` is of shape (0, rows)."""
        self.n_rows = arrays.shape[1] if isinstance(arrays, np.ndarray) else len(arrays[0])
        self.columns = {column.name: column for column in columns}
        self.arrays = dict(zip(self.columns, arrays, strict=True))
        self.skipped = skipped if skipped is not None and skipped.any() else None
        self._known: dict[Expression, np.ndarray] = {}

    def numbers(self, expression: Expression) -> np.ndarray:
        """Return an expression's finite value in each row."""
        if expression not in self._known:
            with np.errstate(all="ignore"):
                result = np.ascontiguousarray(self._evaluate(expression))
            if self.skipped is not None:
                result = np.where(self.skipped, 0.0, result)
            self.require_finite(expression, result)
            self._known[expression] = result
        return self._known[expression]

    def undefined_rows(self, expressions: Sequence[Expression]) -> tuple[np.ndarray, RowError | None]:
        """Return a mask of the rows in which some expression has no finite value, and the first fault."""
        undefined, faults = np.zeros(self.n_rows, bool), []
        for expression in expressions:
            try:
                self.numbers(expression)
            except RowError as fault:
                faults.append(fault)
                with np.errstate(all="ignore"):
                    undefined |= ~np.isfinite(self._evaluate(expression))
        if self.skipped is not None:
            undefined &= ~self.skipped
        return undefined, min(faults, key=lambda fault: fault.row, default=None)

    def _evaluate(self, expression: Expression) -> np.ndarray:
        if isinstance(expression, Name):
            return np.asarray(self.arrays[expression.name], np.float64)
        if isinstance(expression, Number):
            return np.array(expression.value)
        if isinstance(expression, Text):
            return np.array(days_of(expression))
        if isinstance(expression, Negation):
            return -self._evaluate(expression.operand)
        if isinstance(expression, Operation):
            return self._operate(expression)
        argument = self._evaluate(expression.argument)
        if expression.function in CALENDAR:
            return calendar_part(expression.function, argument)
        return _FUNCTIONS[expression.function](argument)

    def _operate(self, operation: Operation) -> np.ndarray:
        if (test := level_test(operation)) and self.columns[test[0]].kind in _WITH_LEVELS:
            name, level = test
            left, right = self.arrays[name], np.array(_value_of(level, self.columns[name]))
        else:
            left, right = self._evaluate(operation.left), self._evaluate(operation.right)
        result = _OPERATORS[operation.operator](left, right)
        if is_condition(operation) or operation.operator == "**":  # these can make a number of a gap
            return np.where(np.isnan(left) | np.isnan(right), np.nan, result)
        return np.asarray(result)

    def require_finite(self, expression: Expression, result: np.ndarray) -> None:
        """Raise on the first row in which a result of this expression is not finite."""
        finite = np.isfinite(result)
        if finite.all():
            return
        names = columns_in(expression)
        row = int(finite.argmin())
        cells = {name: float(self.arrays[name][row]) for name in names}
        for name, cell in cells.items():
            if np.isnan(cell):
                raise RowError(f"Column {name!r} has a missing value (NaN)", row, f". {GAP_REMEDY}")
            if np.isinf(cell):
                raise RowError(f"Column {name!r} has infinity", row, ". Correct that cell, or make it NaN.")
        shown = [f"{name!r} is {cell:g}" for name, cell in cells.items()][:_SHOWN_COLUMNS]
        details = f", where {' and '.join(shown)}"
        if n_others := len(finite) - int(finite.sum()) - 1:
            details += f", nor in at least {n_others:,} more"  # these may be only some of the table's rows
        details += ". Correct such cells, or make them missing."
        if 0 in cells.values() and any(is_call(part, "log") for part in parts(expression)):
            details += " A model fitted with log1p allows for zeros."
        raise RowError(f"{shorten(label(expression))} has no finite value", row, details)


def _value_of(level: str, column: Column) -> int:
    """Return what a category or a boolean holds where it has some level."""
    if column.kind == "category":
        return code_of(level, column.name, column.levels)
    if (word := level.strip().lower()) not in NO + YES:
        raise InputError(f"Column {column.name!r} is yes or no, and the formula has {shorten(level)} for it.")
    return int(word in YES)


def code_of(level: str, category: str, levels: Levels) -> int:
    """Return the code of a level that a formula names."""
    code = int(levels.codes(Labels([level]))[0])
    if code == UNSEEN:
        raise InputError(
            f"In the formula, {shorten(level)} is no level of {shorten(category)} in the rows to fit. "
            f"Its levels are {listing(levels.names)}."
        )
    return code


def days_of(text: Text) -> float:
    """Return a date in a formula as days since 1970-01-01."""
    try:
        moment = datetime.fromisoformat(text.text)
    except ValueError:
        raise InputError(
            f"In the formula, {shorten(text.text)} is no date such as '2024-01-31', and is not compared with "
            "a category. A column's name goes in backticks, not in quotes."
        ) from None
    return (moment.replace(tzinfo=None) - _EPOCH).total_seconds() / SECONDS_PER_DAY


def check_kinds(expression: Expression, columns: Mapping[str, Column]) -> None:
    """Refuse an expression that is no number: arithmetic on a category, or the month of what is no date."""
    if (test := level_test(expression)) and columns[test[0]].kind in _WITH_LEVELS:
        return
    if isinstance(expression, Name) and columns[expression.name].kind == "category":
        raise InputError(
            f"The formula needs column {expression.name!r} as numbers, but it is a category. Give it a "
            f'numeric type, or test for one level, as in I({expression} == "a").'
        )
    if isinstance(expression, Text):
        days_of(expression)
    if isinstance(expression, Call) and expression.function in CALENDAR:
        inner = columns_in(expression.argument)
        if not any(columns[name].kind == "date" for name in inner):
            raise InputError(
                f"{shorten(str(expression))} needs a column of dates. "
                f"If {shorten(label(expression.argument))} is the {expression.function} itself, "
                f"write C({expression.argument})."
            )
    for operand in operands(expression):
        check_kinds(operand, columns)
