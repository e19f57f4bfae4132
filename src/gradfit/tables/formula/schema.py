"""The schema of a model that has a formula."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.problem.features import Features
from gradfit.problem.formula.expression import Name, label
from gradfit.problem.formula.formula import Formula
from gradfit.problem.terms import MAX_TERMS
from gradfit.tables.formula.factors import Powers, Quantity, labelled
from gradfit.tables.formula.features import FeatureMaker
from gradfit.tables.formula.learning import Learnt, numeric_parts
from gradfit.tables.formula.reference_cells import reference_cells
from gradfit.tables.formula.terms import Product, TermColumn, make_products, with_first_features
from gradfit.tables.formula.values import Values
from gradfit.tables.names import shorten
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import Unseen, with_late_labels, with_spare_level, without_shares
from gradfit.tables.terms.schema import Encoded, Schema, carried_name

_MAX_NUMBERS = 10_000  # products of numbers in one term, each of which is a whole column in memory


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaSchema(Schema):
    """Its `columns` are the formula's terms, and then the indicators of any gaps that are filled."""

    # `Schema` has `inputs`, `formula` and `every_level` as properties, so the fields need other names.
    source: Schema
    written: Formula
    learnt: Learnt
    products: tuple[Product, ...]
    in_full: bool

    @classmethod
    def of(cls, formula: Formula, inputs: Schema, learnt: Learnt, every_level: bool = False) -> FormulaSchema:
        """`inputs` has the columns that the formula's terms use."""
        if every_level:
            inputs = inputs.with_answers_as_levels(but_for=formula.arithmetic_columns)
        by_name = {column.name: column for column in inputs.columns}
        numeric_parts(formula, by_name)  # which raises on arithmetic with a category
        products = tuple(make_products(formula, by_name, learnt, every_level))
        _refuse_too_many(products)
        columns = (*map(TermColumn.of, products), *inputs.gap_indicators)
        return cls(
            columns, source=inputs, written=formula, learnt=learnt, products=products, in_full=every_level
        )

    @property
    def inputs(self) -> Schema:
        return self.source

    @property
    def formula(self) -> Formula:
        return self.written

    @property
    def every_level(self) -> bool:
        return self.in_full

    def coded(self, every_level: bool, intercept: bool = True) -> Schema:
        intercept = intercept and self.formula.intercept
        if (every_level, intercept) == (self.every_level, self.formula.intercept):
            return self
        return self.of(replace(self.formula, intercept=intercept), self.inputs, self.learnt, every_level)

    def with_late_levels(self, unseen: Mapping[str, Counter[str]], n_rows: int) -> FormulaSchema:
        inputs = self.inputs.with_late_labels(unseen, n_rows)
        late = {
            expression: with_late_labels(label(expression), levels, unseen[label(expression)], n_rows)
            for expression, levels in self.learnt.levels.items()
            if unseen.get(label(expression))
        }
        if inputs is self.inputs and not late and not self.n_features:
            inputs = inputs.with_late_levels({}, n_rows)
            late = {expression: with_spare_level(each) for expression, each in self.learnt.levels.items()}
        if inputs is self.inputs and not late:
            return self
        learnt = replace(self.learnt, levels={**self.learnt.levels, **late})
        return self.of(self.formula, inputs, learnt, self.every_level)

    def without_shares(self, terms: Collection[str]) -> FormulaSchema:
        levels = {
            expression: without_shares(label(labelled(expression)), each, terms)
            for expression, each in self.learnt.levels.items()
        }
        inputs, learnt = self.inputs.without_shares(terms), replace(self.learnt, levels=levels)
        return self.of(self.formula, inputs, learnt, self.every_level)

    def feature_places(self, wider: Schema) -> np.ndarray:
        assert isinstance(wider, FormulaSchema)
        places, first = [], 0
        for own, other in zip(self.products, wider.products, strict=True):
            places.append(first + own.places_in(other))
            first += other.width
        return np.concatenate([*places, np.arange(first, wider.n_features)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FormulaSchema) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    @cached_property
    def all_numbers(self) -> bool:
        return False

    @cached_property
    def filled_cells(self) -> dict[str, int]:
        return self.inputs.filled_cells

    @cached_property
    def n_features(self) -> int:
        return sum(column.width for column in self.columns)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in column.feature_names)

    @cached_property
    def feature_columns(self) -> tuple[int, ...]:
        return self._for_each_feature(range(len(self.columns)))

    @cached_property
    def powers(self) -> dict[int, int]:
        found = {}
        for term, first in with_first_features(self.products):
            factor = term.factors[0]
            if isinstance(factor, Powers) and factor.n_written < factor.expression.count:
                found[first] = factor.expression.count
        return found

    @cached_property
    def row_entries(self) -> int:
        return sum(term.n_numbers for term in self.products) + len(self.inputs.marked)

    @cached_property
    def carried(self) -> tuple[str, ...]:
        alone = {term[0].name for term in self.formula.terms if len(term) == 1 and isinstance(term[0], Name)}
        return tuple(name for name in self.inputs.names if name not in alone)

    def expand(
        self, values: Sequence[np.ndarray] | np.ndarray, n_jobs: int | None = 1, training: bool = False
    ) -> Features:
        return self.encode(values, n_jobs).features

    def encode(
        self,
        values: Sequence[np.ndarray] | np.ndarray,
        n_jobs: int | None = 1,
        skipped: np.ndarray | None = None,
    ) -> Encoded:
        return self.encode_values(filled_values(self.inputs, values, n_jobs, skipped), n_jobs)

    def encode_values(self, values: Values, n_jobs: int | None) -> Encoded:
        """`encode`, for rows whose gaps are filled, and of which some expressions may be known already."""
        maker = FeatureMaker(values, n_jobs)
        terms = [*self.products, *_gap_terms(self.inputs.gap_indicators)]
        features = maker.sparse(terms) if self.sparse else maker.dense(terms)
        return Encoded(
            features, {carried_name(name): values.arrays[name] for name in self.carried}, maker.unseen
        )

    def unseen_values(self, values: Sequence[np.ndarray] | np.ndarray) -> Unseen:
        filled = filled_values(self.inputs, values)
        for expression in numeric_parts(self.formula, filled.columns):
            filled.numbers(expression)
        maker = FeatureMaker(filled, 1)
        for term in self.products:
            for category in term.categories:
                maker.codes(category)
        return maker.unseen

    def reference_cells(self, indicators: Sequence[np.ndarray]) -> list[np.ndarray]:
        known = {int(parameter) for group in indicators for parameter in group}
        return reference_cells(self.products, 1 + self.n_features, known)

    def to_dict(self) -> dict[str, Any]:
        from gradfit.tables.formula import saved

        return self.inputs.to_dict() | {"formula": saved.to_data(self.formula, self.learnt, self.every_level)}

    @classmethod
    def from_dict(cls, data: object) -> Schema:
        from gradfit.tables.formula import saved

        inputs = Schema.from_dict(data)
        formula, learnt, every_level = saved.from_data(data, inputs)
        return cls.of(formula, inputs, learnt, every_level)


def filled_values(
    inputs: Schema,
    arrays: Sequence[np.ndarray] | np.ndarray,
    n_jobs: int | None = 1,
    skipped: np.ndarray | None = None,
) -> Values:
    """Return some rows of a formula's columns, with their gaps filled if the schema has learnt how."""
    if inputs.filling is not None:
        arrays = inputs.filling.fill_columns(arrays, n_jobs)
    return Values((*inputs.columns, *inputs.gap_indicators), arrays, skipped)


def _gap_terms(indicators: Sequence[Column]) -> list[Product]:
    return [Product((Quantity(Name(indicator.name), "boolean"),)) for indicator in indicators]


def _refuse_too_many(products: Sequence[Product]) -> None:
    for term in products:
        if term.n_numbers > _MAX_NUMBERS:
            raise InputError(
                f"The term {shorten(term.name)} has {term.n_numbers:,} products of numbers, and the limit is "
                f"{_MAX_NUMBERS:,}. Give its splines and polynomials fewer terms."
            )
    if (count := sum(term.width for term in products)) > MAX_TERMS:
        widest = max(products, key=lambda term: term.width)
        raise InputError(
            f"The formula makes {count:,} terms, and the limit is {MAX_TERMS:,}. {shorten(widest.name)} "
            f"alone has {widest.width:,}: leave it out, or make one column of the combinations that occur."
        )
