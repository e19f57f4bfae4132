"""A formula whose operators have been worked out, so that it is a list of terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from gradfit.problem.formula.expression import (
    CALENDAR,
    Call,
    Expression,
    Name,
    columns_in,
    compared_with_text,
    has_text_operand,
    is_call,
    label,
    parts,
)

Term: TypeAlias = tuple[Expression, ...]  # the factors of a product


def term_label(term: Term) -> str:
    """Return what results call a term."""
    return ":".join(map(label, term))


@dataclass(frozen=True)
class Formula:
    """`str` gives text that parses to the same formula."""

    response: Expression | None  # the left-hand side
    terms: tuple[Term, ...]  # those of one factor first, then those of two, and so on
    offsets: tuple[Expression, ...] = ()  # what is within each offset()
    intercept: bool = True

    def __str__(self) -> str:
        right = [":".join(map(str, term)) for term in self.terms]
        right += [str(Call("offset", offset)) for offset in self.offsets]
        left = "" if self.response is None else f"{self.response} "
        return f"{left}~ {' + '.join(right) or 1}{'' if self.intercept else ' - 1'}"

    @staticmethod
    def columns_of(term: Term) -> tuple[str, ...]:
        """Return the names of the columns that a term uses."""
        return columns_in(*term)

    def without(self, names: Set[str]) -> Formula:
        """Return the formula without the terms that have one of some names, or use a column that has."""
        kept = (term for term in self.terms if names.isdisjoint([term_label(term), *columns_in(*term)]))
        return replace(self, terms=tuple(kept))

    @property
    def target(self) -> str:
        """The name of the left side, as it is fitted."""
        return "" if self.response is None else label(self.response)

    @cached_property
    def factors(self) -> tuple[Expression, ...]:
        """The factors of all the terms, each once."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def input_columns(self) -> tuple[str, ...]:
        return columns_in(*self.factors)

    @cached_property
    def response_columns(self) -> tuple[str, ...]:
        return () if self.response is None else columns_in(self.response)

    @cached_property
    def offset_columns(self) -> tuple[str, ...]:
        return columns_in(*self.offsets)

    @cached_property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that stand only in C(), and so are read as labels whatever they look like."""
        labels, others = [], []
        for factor in self.factors:
            if isinstance(factor, Call) and factor.function == "C" and isinstance(factor.argument, Name):
                labels.append(factor.argument.name)
            else:
                others.append(factor)
        used_otherwise = set(columns_in(*others))
        return tuple(name for name in dict.fromkeys(labels) if name not in used_otherwise)

    @cached_property
    def calendar_columns(self) -> tuple[str, ...]:
        """The columns that are taken apart as dates or set beside one, which is done by their own clocks."""
        found = (part for factor in self.factors for part in parts(factor))
        return columns_in(*(part for part in found if is_call(part, *CALENDAR) or has_text_operand(part)))

    @cached_property
    def number_columns(self) -> tuple[str, ...]:
        """The columns that a function needs as numbers or dates, though they may look like codes."""
        from_text = {name for factor in self.factors for name in compared_with_text(factor)}
        return tuple(name for name in self.arithmetic_columns if name not in from_text)

    @cached_property
    def arithmetic_columns(self) -> tuple[str, ...]:
        """The columns of which a function does more than test for a level."""
        uses = Counter[str]()
        for factor in self.factors:
            if isinstance(factor, Call) and not (
                factor.function == "C" and isinstance(factor.argument, Name)
            ):
                uses.update(part.name for part in parts(factor) if isinstance(part, Name))
                uses.subtract(compared_with_text(factor))
        return tuple(name for name, count in uses.items() if count)
