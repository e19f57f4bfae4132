"""Reading a column or a call of a function, within whose brackets the operators are those of arithmetic."""

import math
from collections.abc import Callable
from difflib import get_close_matches

from gradfit.problem.formula.expression import (
    CALENDAR,
    COMPARISONS,
    NUMERIC,
    OUTERMOST,
    PRECEDENCE,
    SIGN_PRECEDENCE,
    Call,
    Expression,
    Name,
    Negation,
    Number,
    Operation,
    Text,
    columns_in,
    operands,
)
from gradfit.problem.formula.tokens import Token, Tokens

MAX_COUNT = 100  # terms of one polynomial or spline
_COMPARED_LETTERS = 100  # of an unknown function's name, so that a very long one is refused as quickly

Resolver = Callable[[str], str]  # from a column's name as written to the table's own spelling of it

_FUNCTIONS = (*NUMERIC, *OUTERMOST, *CALENDAR)
# What R and statsmodels call the same things.
_ALIASES = {"factor": "C", "as.factor": "C", "ns": "spline"} | {f"np.{name}": name for name in NUMERIC[:-1]}
# What to do in place of functions of other programs. The nearest spelling would mislead, as log for lag.
_INSTEAD = {
    **dict.fromkeys(
        ("lag", "lead", "diff", "shift", "L", "D"),
        "A formula sees one row at a time, so make a column of the lag or the difference first.",
    ),
    **dict.fromkeys(
        ("scale", "center", "standardize"),
        "Columns need no scaling. For a penalty on standardised terms, set standardize.",
    ),
    **dict.fromkeys(("bs", "cr", "s"), "For a smooth curve write spline(x, 4)."),
    **dict.fromkeys(("relevel", "Treatment"), 'Choose a reference as in C(district, reference="centre").'),
}
_SECOND_ARGUMENTS = {"poly": "degree", "spline": "df", "C": "reference"}


def read_factor(tokens: Tokens, resolve: Resolver) -> Expression:
    """Read a column's name, or a call of any function."""
    first = tokens.peek()
    if first.kind not in ("name", "quoted"):
        raise tokens.unexpected("a column or a function")
    factor = _Reader(tokens, resolve).named(is_outermost=True)
    if not columns_in(factor):
        raise tokens.error("This uses no column.", first)
    return factor


def _depth(expression: Expression) -> int:
    return 1 + max(map(_depth, operands(expression)), default=0)


class _Reader:
    """Precedence climbing, in which each method reads one kind of phrase."""

    def __init__(self, tokens: Tokens, resolve: Resolver) -> None:
        self._tokens = tokens
        self._resolve = resolve

    def named(self, is_outermost: bool = False) -> Expression:
        tokens = self._tokens
        word = tokens.take()
        if word.kind == "quoted" or not tokens.skip("("):
            return Name(self._resolve(word.text))
        function = self._function(word)
        if function in OUTERMOST and not is_outermost:
            raise tokens.error(f"{function}() cannot stand within another function.", word)
        argument = self._operation()
        if function == "C":
            reference = self._reference() if self._has_second(function) else None
            call = Call(function, argument, reference=reference)
        elif function in _SECOND_ARGUMENTS:
            if not self._has_second(function):
                raise tokens.error(f"{function}() needs its number of terms, as in {function}(x, 3).")
            call = Call(function, argument, self._count(function))
        else:
            call = Call(function, argument)
        if tokens.symbol() == ",":
            raise tokens.error(f"{function}() takes no further argument.")
        tokens.require(")")
        return call

    def _function(self, word: Token) -> str:
        name = _ALIASES.get(word.text, word.text)
        if name in _FUNCTIONS:
            return name
        if name in _INSTEAD:
            raise self._tokens.error(f"There is no {name}(). {_INSTEAD[name]}", word)
        by_case = {function.lower(): function for function in _FUNCTIONS}
        close = get_close_matches(name[:_COMPARED_LETTERS].lower(), by_case, 1)
        hint = f" Did you mean {by_case[close[0]]}()?" if close else ""
        raise self._tokens.error(f"There is no such function.{hint} There are {', '.join(_FUNCTIONS)}.", word)

    def _has_second(self, function: str) -> bool:
        """Move on to a function's second argument, past its name if that is given."""
        tokens, name = self._tokens, _SECOND_ARGUMENTS[function]
        if not tokens.skip(","):
            return False
        if tokens.symbol(1) == "=":
            if tokens.peek().text != name:
                raise tokens.error(f"The second argument of {function}() is called {name}.")
            tokens.take()
            tokens.take()
        return True

    def _count(self, function: str) -> int:
        token = self._tokens.take()
        count = float(token.text) if token.kind == "number" else 0.0
        if not (1 <= count <= MAX_COUNT and count.is_integer()):
            raise self._tokens.error(f"{function}() takes a whole number from 1 to {MAX_COUNT}.", token)
        return int(count)

    def _reference(self) -> str:
        sign = "-" if self._tokens.skip("-") else ""
        token = self._tokens.take()
        if token.kind not in ("text", "number"):
            raise self._tokens.error(
                'Give the level in quotes, as in C(district, reference="centre").', token
            )
        return sign + token.text

    def _operation(self, least_precedence: int = 1) -> Expression:
        """Read as far as the operators bind at least this tightly."""
        tokens = self._tokens
        with tokens.nested():
            result, compared = self._operand(), False
            while PRECEDENCE.get(operator := tokens.symbol(), 0) >= least_precedence:
                if compared and operator in COMPARISONS:
                    raise tokens.error("Join two comparisons with &, as in I(0 < x & x < 5).")
                tokens.take()
                right = self._operation(SIGN_PRECEDENCE if operator == "**" else PRECEDENCE[operator] + 1)
                result, compared = Operation(operator, result, right), operator in COMPARISONS
                tokens.check_depth(_depth(result))
        return result

    def _operand(self) -> Expression:
        tokens = self._tokens
        if tokens.skip("-"):
            return Negation(self._operation(SIGN_PRECEDENCE))
        if tokens.skip("("):
            inner = self._operation()
            tokens.require(")")
            return inner
        token = tokens.peek()
        if token.kind in ("name", "quoted"):
            return self.named()
        if token.kind == "text":
            return Text(tokens.take().text)
        if token.kind != "number":
            raise tokens.unexpected("a column or a number")
        if not math.isfinite(float(token.text)):
            raise tokens.error("This number is too large.")
        return Number(float(tokens.take().text))
