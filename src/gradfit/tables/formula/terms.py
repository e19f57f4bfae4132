"""A formula's terms as products of factors, in which each category is coded as R would code it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product

import numpy as np

from gradfit.problem.formula.expression import Call, Expression, Name, is_condition, label
from gradfit.problem.formula.formula import Formula, term_label
from gradfit.tables.formula import calendar
from gradfit.tables.formula.factors import (
    Answers,
    Category,
    Factor,
    Numeric,
    Powers,
    Quantity,
    Spline,
    labelled,
)
from gradfit.tables.formula.learning import Learnt, finds_own_levels, is_category
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import Levels

_OTHER_CELLS = "(other)"  # the level of a product of categories for all the rows that have no feature in it


@dataclass(frozen=True, eq=False)
class Product:
    """One term. Each product of its numbers has a feature in each *cell*, which is a level of each category.

    The features go cell by cell within a product of numbers, and the last factor changes fastest."""

    factors: tuple[Factor, ...]
    drops_first_cell: bool = False  # which would repeat the intercept, or the numbers' own term

    @property
    def first_cell(self) -> int:
        """The index of the first cell that has a feature."""
        return 1 if self.drops_first_cell else 0

    @cached_property
    def categories(self) -> tuple[Category, ...]:
        return tuple(factor for factor in self.factors if isinstance(factor, Category))

    @cached_property
    def numerics(self) -> tuple[Numeric, ...]:
        return tuple(factor for factor in self.factors if not isinstance(factor, Category))

    @cached_property
    def n_numbers(self) -> int:
        return math.prod(len(factor.labels) for factor in self.numerics)

    @cached_property
    def n_cells(self) -> int:
        """How many cells have features."""
        return math.prod(category.width for category in self.categories) - self.first_cell

    @property
    def width(self) -> int:
        return self.n_numbers * self.n_cells

    @property
    def name(self) -> str:
        return term_label(tuple(factor.expression for factor in self.factors))

    def feature_names(self) -> list[str]:
        if len(self.factors) == 1 and not self.drops_first_cell:
            return self.factors[0].labels
        cells = list(product(*(category.labels for category in self.categories)))[self.first_cell :]
        in_loops = [*self.numerics, *self.categories]
        as_written = [in_loops.index(factor) for factor in self.factors]
        names = []
        for numbers, cell in product(product(*(factor.labels for factor in self.numerics)), cells):
            labels = numbers + cell
            names.append(":".join(labels[at] for at in as_written))
        return names

    def places_in(self, wider: Product) -> np.ndarray:
        """Return where each feature is among those of the same term with more levels."""
        cells = np.zeros(1, np.int64)
        for own, other in zip(self.categories, wider.categories, strict=True):
            cells = np.ravel(cells[:, None] * other.width + np.arange(own.width))
        cells = cells[self.first_cell :] - self.first_cell
        return np.ravel(np.arange(self.n_numbers)[:, None] * wider.n_cells + cells)


def with_first_features(terms: Sequence[Product]) -> Iterator[tuple[Product, int]]:
    """Pair each term with the index of its first feature."""
    first = 0
    for term in terms:
        yield term, first
        first += term.width


@dataclass(frozen=True, kw_only=True)
class TermColumn(Column):
    """A term, as the rest of gradfit knows a column: by its name, its kind and its features."""

    product: Product

    @classmethod
    def of(cls, term: Product) -> TermColumn:
        first, is_alone = term.factors[0], len(term.factors) == 1
        if is_alone and isinstance(first, Category):
            return cls(term.name, "category", first.ordered, has_reference=first.has_reference, product=term)
        if not term.numerics:
            return cls(term.name, "category", _cell_levels(term), product=term)
        if all(isinstance(factor, Quantity) for factor in term.factors):
            kinds = {factor.kind for factor in term.factors if isinstance(factor, Quantity)}
            return cls(term.name, kinds.pop() if is_alone or kinds == {"boolean"} else "number", product=term)
        return cls(term.name, "compound", product=term)

    @property
    def width(self) -> int:
        return self.product.width

    @property
    def feature_names(self) -> list[str]:
        return self.product.feature_names()

    @property
    def reference(self) -> str | None:
        return None if self.levels and self.levels[0] == _OTHER_CELLS else super().reference

    @property
    def multiplies(self) -> tuple[str, ...]:
        return tuple(label(category.expression) for category in self.product.categories)


def _cell_levels(term: Product) -> Levels:
    """A product of categories is a category, whose shares are taken to be the products of theirs."""

    def names() -> tuple[str, ...]:
        cells = product(*(category.ordered[category.first_code :] for category in term.categories))
        found = tuple(map(":".join, cells))
        return found if term.drops_first_cell else (_OTHER_CELLS, *found)

    each = [category.ordered.shares[category.first_code :] for category in term.categories]
    shares = np.ravel(reduce(np.multiply.outer, each))
    return Levels(names, shares if term.drops_first_cell else np.append(max(1 - shares.sum(), 0), shares))


def make_products(
    formula: Formula, columns: Mapping[str, Column], learnt: Learnt, every_level: bool
) -> list[Product]:
    """Return the formula's terms, with each category's reference left out only where that loses nothing.

    That is where the term without the category lies within an earlier one (Chambers and Hastie, 1992, 2.4.1).
    With `every_level` none is left out."""
    factors = {expression: _factor(expression, columns, learnt) for expression in formula.factors}
    spanned = _Spanned(formula.intercept)
    products = []
    for term in formula.terms:
        own = [factors[expression] for expression in term]
        labels = frozenset(labelled(each.expression) for each in own if _has_levels(each))
        numbers = frozenset(each.expression for each in own if not _has_levels(each))
        coded = []
        for factor in own:
            needs_all = not spanned.has(numbers, labels - {labelled(factor.expression)})
            if isinstance(factor, Category) and (needs_all or every_level):
                factor = replace(factor, has_reference=False)
            elif isinstance(factor, Quantity) and factor.kind == "boolean" and needs_all:
                factor = Answers.of(factor)
            elif isinstance(factor, Powers) and len(own) == 1 and factor.expression in learnt.centred:
                factor = replace(factor, n_written=1)
            coded.append(factor)
        in_full = [each for each in coded if isinstance(each, Category) and not each.has_reference]
        has_every_cell = len(labels) > 1 and len(in_full) == len(labels)
        drops_first_cell = has_every_cell and spanned.has(numbers, frozenset()) and not every_level
        products.append(Product(tuple(coded), drops_first_cell))
        spanned.add(numbers, labels)
    return products


def _has_levels(factor: Factor) -> bool:
    return isinstance(factor, Category) or (isinstance(factor, Quantity) and factor.kind == "boolean")


def _factor(expression: Expression, columns: Mapping[str, Column], learnt: Learnt) -> Factor:
    if is_category(expression, columns):
        source = labelled(expression)
        is_own = finds_own_levels(expression, columns)
        category = Category(expression, learnt.levels[source] if is_own else columns[label(source)].levels)
        if isinstance(expression, Call) and expression.reference is not None:
            return category.with_reference(calendar.level_name(source, expression.reference))
        return category
    if isinstance(expression, Name):
        column = columns[expression.name]
        return Quantity(expression, column.kind, column.true_share)
    if isinstance(expression, Call) and expression.function == "poly":
        return Powers(expression, expression.count)
    if isinstance(expression, Call) and expression.function == "spline":
        return Spline(expression, learnt.knots[expression])
    return Quantity(expression, "boolean" if is_condition(expression) else "number")


class _Spanned:
    """The terms that lie within those so far, each as its numbers and its categories."""

    def __init__(self, intercept: bool) -> None:
        self._terms: set[tuple[frozenset[Expression], frozenset[Expression]]] = set()
        if intercept:
            self.add(frozenset(), frozenset())

    def has(self, numbers: frozenset[Expression], labels: frozenset[Expression]) -> bool:
        return (numbers, labels) in self._terms

    def add(self, numbers: frozenset[Expression], labels: frozenset[Expression]) -> None:
        """A term spans itself without any of its categories, and a polynomial spans its first power."""
        if self.has(numbers, labels):
            return
        self._terms.add((numbers, labels))
        for each in labels:
            self.add(numbers, labels - {each})
        for each in numbers:
            if isinstance(each, Call) and each.function == "poly":
                self.add(numbers - {each} | {each.argument}, labels)
