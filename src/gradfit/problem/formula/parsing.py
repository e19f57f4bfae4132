"""From a formula's text to its terms, by the rules of Wilkinson and Rogers (1973) as R has them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from gradfit.errors import InputError
from gradfit.problem.formula.arithmetic import Resolver, read_factor
from gradfit.problem.formula.expression import (
    CALENDAR,
    OUTERMOST,
    Call,
    Expression,
    Name,
    is_call,
    label,
    level_test,
    operands,
    parts,
)
from gradfit.problem.formula.formula import Formula, Term
from gradfit.problem.formula.tokens import Tokens

MAX_FACTORS = 10  # in one term
# Terms that may be formed on the way, kept or not. So many take about a fifth of a second.
_MAX_WORK = 100_000

# Terms in order, by the set of their factors' numbers, since a:b and b:a are one term.
_Terms: TypeAlias = dict[frozenset[int], None]


def parse(text: str, others: Sequence[str] = (), resolve: Resolver = str) -> Formula:
    """Read a formula. A dot stands for those of `others` that are neither on the left nor in an offset."""
    tokens = Tokens(text)
    if others and tokens.has("."):
        outline = _Parser(Tokens(text), (), resolve).formula()
        taken = {*outline.response_columns, *outline.offset_columns}
        others = [name for name in others if name not in taken]
    return _Parser(tokens, others, resolve).formula()


@lru_cache(maxsize=16)
def outline(text: str) -> Formula:
    """Read a formula with no table at hand, and so without the terms that a dot stands for."""
    return parse(text)


def has_dot(text: str) -> bool:
    return Tokens(text).has(".")


def parse_factor(text: str) -> Expression:
    """Read one column or one call of a function."""
    tokens = Tokens(text)
    factor = read_factor(tokens, str)
    if tokens.peek().kind != "end":
        raise tokens.unexpected("its end")
    return factor


def parse_expression(text: str) -> Expression:
    """Read arithmetic, as within I()."""
    (inner,) = operands(parse_factor(f"I({text})"))
    return inner


def check_response(response: Expression) -> None:
    if is_call(response, *OUTERMOST):
        raise InputError(f"The left side of a formula is one number for each row, which {response} is not.")
    _require_numbers(response)


def _require_numbers(outcome: Expression) -> None:
    """The columns of a left side or an offset are read as numbers, and so have no levels and no calendar."""
    if any(level_test(part) or is_call(part, *CALENDAR) for part in parts(outcome)):
        raise InputError(
            "The left side of a formula, and an offset, take no level and no part of a date. "
            f"Make a column of {label(outcome)!r} first."
        )


def _refuse_target_as_input(formula: Formula) -> None:
    """Of a left side with several columns, such as a ratio, some may well be inputs too."""
    own = formula.response_columns
    if formula.response in formula.factors or (len(own) == 1 and own[0] in formula.input_columns):
        name = own[0] if len(own) == 1 else formula.target
        raise InputError(f"The formula has {name!r} on both sides. Take it off the right.")


class _Parser:
    """Recursive descent, from the loosest operator to the tightest: + and −, * and /, :, and **."""

    def __init__(self, tokens: Tokens, others: Sequence[str], resolve: Resolver) -> None:
        self._tokens = tokens
        self._others = others
        self._resolve = resolve
        self._numbers: dict[Expression, int] = {}  # of the factors, in the order of their first mention
        self._intercept = True
        self._work = 0

    def formula(self) -> Formula:
        tokens = self._tokens
        response = self._response() if tokens.has("~") else None
        found = self._sum(is_outermost=True)
        if tokens.symbol() == "|":
            raise tokens.error("Write a fixed effect as a term, as in + C(firm). It may have any size.")
        if tokens.peek().kind != "end":
            raise tokens.unexpected("an operator such as +")
        factors = list(self._numbers)
        terms = [tuple(factors[number] for number in sorted(term)) for term in sorted(found, key=len)]
        offsets = []
        for term in terms:
            if len(term) > 1 and any(is_call(factor, "offset") for factor in term):
                raise InputError("An offset() in a formula stands alone, and is in no product.")
            if isinstance(term[0], Call) and term[0].function == "offset":
                _require_numbers(term[0].argument)
                offsets.append(term[0].argument)
        terms = [term for term in terms if not is_call(term[0], "offset")]
        formula = Formula(response, self._without_repeats(terms), tuple(offsets), self._intercept)
        _refuse_target_as_input(formula)
        return formula

    def _response(self) -> Expression | None:
        tokens = self._tokens
        if tokens.skip("~"):
            return None
        response = read_factor(tokens, self._resolve)
        check_response(response)
        if tokens.symbol() in ("+", "-", "*", "/", "**"):
            raise tokens.error("The left side is one target. Put arithmetic in I(), as in I(price / area).")
        tokens.require("~")
        return response

    def _without_repeats(self, terms: list[Term]) -> tuple[Term, ...]:
        """Leave out x beside poly(x, k), which has it. Nor does a dot bring back x beside C() or spline()."""
        covering = ("poly", "spline", "C") if self._tokens.has(".") else ("poly",)
        alone = [term[0] for term in terms if len(term) == 1]
        covered = {(each.argument,) for each in alone if isinstance(each, Call) and each.function in covering}
        return tuple(term for term in terms if term not in covered)

    def _sum(self, is_outermost: bool = False) -> _Terms:
        tokens = self._tokens
        result: _Terms = {}
        adds = not tokens.skip("-")
        while True:
            if tokens.peek().kind == "number" and is_outermost:
                self._set_intercept(adds)
            elif adds:
                result |= self._product()
            else:
                for term in self._product():
                    result.pop(term, None)
            if tokens.symbol() not in ("+", "-"):
                return result
            adds = tokens.take().text == "+"

    def _set_intercept(self, adds: bool) -> None:
        token = self._tokens.take()
        if token.text not in ("0", "1") or self._tokens.symbol() not in ("", "+", "-", "|"):
            raise self._tokens.error(
                "A number here can only be 1 or 0, for the intercept. Put arithmetic in I(), as in I(2 * x), "
                "and a name that starts with a digit in backticks.",
                token,
            )
        self._intercept = adds == (token.text == "1")

    def _product(self) -> _Terms:
        result = self._interaction()
        while (operator := self._tokens.symbol()) in ("*", "/"):
            self._tokens.take()
            right = self._interaction()
            if operator == "*":
                result = result | right | self._crossed(result, right)
            else:
                result = result | self._crossed({frozenset().union(*result): None}, right)
            self._spend(len(result))
        return result

    def _interaction(self) -> _Terms:
        result = self._power()
        while self._tokens.skip(":"):
            result = self._crossed(result, self._power())
        return result

    def _power(self) -> _Terms:
        tokens = self._tokens
        is_single = tokens.peek().kind in ("name", "quoted")
        result = base = self._operand()
        if not tokens.skip("**"):
            return result
        token = tokens.take()
        if is_single:  # R would silently take x^2 for x
            raise tokens.error("For a column's power write poly(x, 2) or I(x**2).", token)
        order = float(token.text) if token.kind == "number" else 0.0
        if not (1 <= order <= MAX_FACTORS and order.is_integer()):
            raise tokens.error(f"The power of some terms is a whole number from 1 to {MAX_FACTORS}.", token)
        for _ in range(int(order) - 1):
            result = result | self._crossed(result, base)
        return result

    def _operand(self) -> _Terms:
        tokens = self._tokens
        if tokens.skip("("):
            with tokens.nested():
                inner = self._sum()
            tokens.require(")")
            self._spend(len(inner))
            return inner
        if tokens.peek().kind == "number":
            raise tokens.error("Put arithmetic in I(), as in I(x / 100), and 1 or 0 outside any brackets.")
        factors = [*map(Name, self._others)] if tokens.skip(".") else [read_factor(tokens, self._resolve)]
        self._spend(len(factors))
        return {frozenset({self._numbers.setdefault(each, len(self._numbers))}): None for each in factors}

    def _crossed(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        result = dict.fromkeys(one | other for one in left for other in right)
        if max(map(len, result), default=0) > MAX_FACTORS:
            raise self._tokens.error(f"This makes a product of over {MAX_FACTORS} columns, the limit.")
        return result

    def _spend(self, n_terms: int) -> None:
        self._work += n_terms
        if self._work > _MAX_WORK:
            raise self._tokens.error(
                f"This multiplies out to over {_MAX_WORK:,} terms. Use fewer, or for every product of many "
                "columns, degree and interaction_only."
            )
