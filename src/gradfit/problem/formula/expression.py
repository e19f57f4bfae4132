"""What stands between a formula's operators: a column, or a function of columns and constants.

`str` of an expression is text that parses to it again."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

# R allows a dot in a name, and its tables are full of them.
PLAIN_NAME = r"(?:[^\W\d]|\.[^\W\d])[\w.]*"

NUMERIC = ("log", "log1p", "log2", "log10", "sqrt", "exp", "abs", "sin", "cos", "I")
CALENDAR = ("year", "quarter", "month", "weekday", "hour")
# These make features and not a number, so that no other function can take them.
OUTERMOST = ("poly", "spline", "C", "offset")

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# How tightly each operator of arithmetic binds. As in R, & and | are looser than a comparison.
PRECEDENCE = {"|": 1, "&": 2, **dict.fromkeys(COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5, "**": 7}
SIGN_PRECEDENCE = 6
_TIGHTEST = 8
_LARGEST_WHOLE = 1e15  # that is printed with all its digits


def quoted(name: str) -> str:
    """Return a column's name as a formula has it: in backticks, unless it is a plain word."""
    return name if re.fullmatch(PLAIN_NAME, name) else _enclosed(name, "`")


def _enclosed(text: str, mark: str) -> str:
    """A mark within the text is written twice, which leaves backslashes free for columns' names."""
    return mark + text.replace(mark, mark + mark) + mark


@dataclass(frozen=True)
class Name:
    """A column."""

    name: str

    def __str__(self) -> str:
        return quoted(self.name)


@dataclass(frozen=True)
class Number:
    """A finite constant that is not negative."""

    value: float

    def __str__(self) -> str:
        is_whole = self.value.is_integer() and self.value < _LARGEST_WHOLE
        return str(int(self.value) if is_whole else self.value)


@dataclass(frozen=True)
class Text:
    """A level or a date, in quotes."""

    text: str

    def __str__(self) -> str:
        return _enclosed(self.text, '"')


@dataclass(frozen=True)
class Negation:
    operand: Expression

    def __str__(self) -> str:
        return f"-{_bracketed(self.operand, SIGN_PRECEDENCE)}"


@dataclass(frozen=True)
class Operation:
    """Arithmetic or a comparison, by one of the operators in `PRECEDENCE`."""

    operator: str
    left: Expression
    right: Expression

    def __str__(self) -> str:
        own = PRECEDENCE[self.operator]
        if self.operator == "**":
            return f"{_bracketed(self.left, own + 1)}**{_bracketed(self.right, own)}"
        left = _bracketed(self.left, own + 1 if self.operator in COMPARISONS else own)
        return f"{left} {self.operator} {_bracketed(self.right, own + 1)}"


@dataclass(frozen=True)
class Call:
    """One of the functions that this module lists."""

    function: str
    argument: Expression
    count: int = 0  # the terms of `poly` or `spline`
    reference: str | None = None  # the level that `C` puts first

    def __str__(self) -> str:
        more = f", {self.count}" if self.count else ""
        if self.reference is not None:
            more = f", reference={Text(self.reference)}"
        return f"{self.function}({self.argument}{more})"


Expression: TypeAlias = Name | Number | Text | Negation | Operation | Call


def _bracketed(expression: Expression, least_precedence: int) -> str:
    own = _TIGHTEST
    if isinstance(expression, Operation):
        own = PRECEDENCE[expression.operator]
    elif isinstance(expression, Negation):
        own = SIGN_PRECEDENCE
    return f"({expression})" if own < least_precedence else str(expression)


def operands(expression: Expression) -> tuple[Expression, ...]:
    """Return the expressions that one is directly made of."""
    if isinstance(expression, Operation):
        return expression.left, expression.right
    if isinstance(expression, Negation):
        return (expression.operand,)
    return (expression.argument,) if isinstance(expression, Call) else ()


def parts(expression: Expression) -> Iterator[Expression]:
    """Yield an expression and everything within it, from left to right."""
    waiting = [expression]
    while waiting:
        part = waiting.pop()
        yield part
        waiting += reversed(operands(part))


def columns_in(*expressions: Expression) -> tuple[str, ...]:
    """Return the names of the columns that some expressions use, each once."""
    found = (part for expression in expressions for part in parts(expression))
    return tuple(dict.fromkeys(part.name for part in found if isinstance(part, Name)))


def level_test(expression: Expression) -> tuple[str, str] | None:
    """Return the column and the text of a test such as `district == "centre"`, or with !=."""
    if isinstance(expression, Operation) and expression.operator in ("==", "!="):
        for column, level in ((expression.left, expression.right), (expression.right, expression.left)):
            if isinstance(column, Name) and isinstance(level, Text):
                return column.name, level.text
    return None


def compared_with_text(expression: Expression) -> list[str]:
    """Return the columns that have a `level_test` anywhere within an expression."""
    return [test[0] for test in map(level_test, parts(expression)) if test]


def has_text_operand(expression: Expression) -> bool:
    return any(isinstance(operand, Text) for operand in operands(expression))


def is_call(expression: Expression, *functions: str) -> bool:
    return isinstance(expression, Call) and expression.function in functions


def is_condition(expression: Expression) -> bool:
    """Whether an expression is true or false, which count as 1 and 0."""
    if isinstance(expression, Call) and expression.function == "I":
        return is_condition(expression.argument)
    return isinstance(expression, Operation) and expression.operator in (*COMPARISONS, "&", "|")


def label(expression: Expression) -> str:
    """Return what results call an expression. A plain column keeps its name, with no backticks."""
    if isinstance(expression, Name):
        return expression.name
    return str(Call("I", expression) if isinstance(expression, Operation | Negation) else expression)
