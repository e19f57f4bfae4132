"""The features of a formula's terms in some rows: as columns, as numbers beside codes, or as a sparse matrix.

A row whose level is unseen counts as the average level, in products too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from gradfit.errors import InputError
from gradfit.kernels.threads import parallel_map, split
from gradfit.problem.features import CodedFeatures, Features
from gradfit.problem.formula.expression import Expression
from gradfit.tables.formula.factors import Category, Numeric
from gradfit.tables.formula.terms import Product, with_first_features
from gradfit.tables.formula.values import Values
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.indicators import (
    MAX_UNSEEN_ENTRIES,
    WRITING_TIME,
    indicator_columns,
    sparse_features,
)
from gradfit.tables.terms.levels import UNSEEN, Unseen

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A number times a category of up to this many levels is written out, so that the other categories can stay
# codes. A pass then reads about as much as it would of a sparse matrix.
_FEW_CELLS = 8


class FeatureMaker:
    """Works out each factor once for some rows, and multiplies them."""

    def __init__(self, values: Values, n_jobs: int | None) -> None:
        self.unseen: Unseen = {}  # values of expressions that are none of their levels
        self._values, self._n_jobs = values, n_jobs
        self._n_rows = values.n_rows
        self._columns: dict[tuple[Expression, int], Sequence[np.ndarray]] = {}
        self._codes: dict[Expression, np.ndarray] = {}

    def dense(self, terms: Sequence[Product]) -> Features:
        """Return every feature of some terms as a column of its own."""
        features = tuple(column for term in terms for column in self._written_out(term))
        return features or np.empty((self._n_rows, 0))

    def sparse(self, terms: Sequence[Product]) -> Features:
        """Return the features of some terms as numbers beside codes, or else as a sparse matrix."""
        has_unseen = any(self._has_unseen(term) for term in terms)
        has_wide_slopes = any(term.numerics and term.n_cells > _FEW_CELLS for term in terms)
        if has_unseen or has_wide_slopes or all(term.numerics for term in terms):
            from scipy.sparse import hstack

            return hstack([self._matrix(term) for term in terms if term.width], format="csr")
        numbers: list[np.ndarray] = []
        number_features: list[int] = []
        coded: list[Product] = []
        first_indicators = []
        for term, first in with_first_features(terms):
            if term.numerics:
                numbers += self._written_out(term)
                number_features += range(first, first + term.width)
            else:
                coded.append(term)
                first_indicators.append(first)
        codes = np.array([self._cell_codes(term) for term in coded], np.int32)
        n_levels = tuple(term.n_cells + 1 for term in coded)
        return CodedFeatures(tuple(numbers), tuple(number_features), codes, tuple(first_indicators), n_levels)

    def codes(self, category: Category) -> np.ndarray:
        if category.expression not in self._codes:
            self._codes[category.expression], unseen = category.codes(self._values)
            if unseen:
                self.unseen[category.name] = unseen
        return self._codes[category.expression]

    def _factor_columns(self, factor: Numeric) -> Sequence[np.ndarray]:
        key = factor.expression, len(factor.labels)
        if key not in self._columns:
            self._columns[key] = factor.columns(self._values, self._n_jobs)
        return self._columns[key]

    def _has_unseen(self, term: Product) -> bool:
        return any(self.codes(category).min(initial=0) == UNSEEN for category in term.categories)

    def _numbers(self, term: Product) -> Sequence[np.ndarray]:
        return reduce(self._products, map(self._factor_columns, term.numerics))

    def _written_out(self, term: Product) -> Sequence[np.ndarray]:
        if not term.categories:
            return self._numbers(term)
        cells = reduce(self._products, map(self._indicators, term.categories))[term.first_cell :]
        return self._products(self._numbers(term), cells) if term.numerics else cells

    def _indicators(self, category: Category) -> Sequence[np.ndarray]:
        key = category.expression, category.width
        if key not in self._columns:
            self._columns[key] = indicator_columns(_as_column(category), self.codes(category), self._n_jobs)
        return self._columns[key]

    def _products(self, left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Each of some columns times each of others."""
        out = np.empty((len(left) * len(right), self._n_rows))  # memory is mapped faster for one large array

        @np.errstate(all="ignore")  # an overflow is found, and named, in the first sums
        def write(span: tuple[int, int]) -> None:
            rows = slice(*span)
            for column, (one, other) in zip(out, product(left, right), strict=True):
                np.multiply(one[rows], other[rows], out=column[rows])

        parallel_map(write, split(self._n_rows, out.size * WRITING_TIME), self._n_jobs)
        return list(out)

    def _cell_codes(self, term: Product) -> np.ndarray:
        """Number the cells that have a feature from 1, and give the other rows 0."""
        first, *others = term.categories
        codes = self.codes(first) if first.has_reference else self.codes(first) + 1
        for category in others:
            own = self.codes(category) + (1 - category.first_code)
            codes = np.where((codes > 0) & (own > 0), (codes.astype(np.int64) - 1) * category.width + own, 0)
        return codes - 1 if term.drops_first_cell else codes

    def _matrix(self, term: Product) -> csr_array:
        from scipy.sparse import csr_array

        matrices = []
        if term.numerics:
            matrices.append(csr_array(np.column_stack(self._numbers(term))))
        if term.categories and self._has_unseen(term):
            each = [sparse_features([_as_column(one)], [self.codes(one)]).tocsr() for one in term.categories]
            matrices.append(reduce(_row_products, each)[:, term.first_cell :])
        elif term.categories:
            codes = self._cell_codes(term)[None].astype(np.int32)
            matrices.append(CodedFeatures((), (), codes, (0,), (term.n_cells + 1,)).tocsr())
        return reduce(_row_products, matrices)


def _as_column(category: Category) -> Column:
    return Column(category.name, "category", category.ordered, has_reference=category.has_reference)


def _row_products(left: csr_array, right: csr_array) -> csr_array:
    """Each column of one sparse matrix times each of another: the Kronecker product of each pair of rows."""
    from scipy.sparse import csr_array

    n_left, n_right = np.diff(left.indptr).astype(np.int64), np.diff(right.indptr)
    row_starts = np.append(0, np.cumsum(n_left * n_right))
    if row_starts[-1] > max(MAX_UNSEEN_ENTRIES, left.nnz, right.nnz):
        raise InputError(
            "So many rows have unseen levels, in a product of categories, that their averages would not fit "
            "in memory. Pass fewer such rows at a time."
        )
    partners = right[np.repeat(np.arange(len(n_left)), n_left)]  # a row of `right` for each entry of `left`
    repeats = np.diff(partners.indptr)
    data = np.repeat(left.data, repeats) * partners.data
    features = np.repeat(left.indices, repeats) * right.shape[1] + partners.indices
    shape = left.shape[0], left.shape[1] * right.shape[1]
    return csr_array((data, features.astype(np.int32), row_starts.astype(np.int32)), shape)
