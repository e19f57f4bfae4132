"""Sparse blocks. Their terms stay sparse: only columns that the basis centres are filled in."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from gradfit.kernels.levels import column_pattern, pair_sums, sparse_border
from gradfit.kernels.leverage import sparse_quadratic_forms
from gradfit.kernels.loss import GRADIENT
from gradfit.kernels.sparse import Csr, count_unsorted, sparse_gram, sparse_moments, sparse_pass, sparse_steps
from gradfit.kernels.threads import parallel_map, parallel_sum, split
from gradfit.optimizers import Constants
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED, Loss
from gradfit.rows.block import (
    ALL_ROWS,
    NO_PREDICTIONS,
    BadCell,
    Block,
    Columns,
    Costs,
    Detail,
    Ranges,
    Whitening,
    kernel_columns,
    kernel_offset,
    read_only,
)
from gradfit.rows.dense_steps import whitened_steps
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.steps import StepBlock, short_runs
from gradfit.rows.sums import sampled, size_of

_ENTRY_TIME, _PRODUCT_TIME = 1.2, 0.5  # measured nanoseconds, in a pass and in a Gram matrix
_ENTRIES_A_SUM = 16  # a thread's own sums must stay small beside the data: one number for this many entries
_SMALL_SUMS = 1 << 22  # numbers, up to which a second thread may have sums of its own in any case
_PAIRS_AT_ONCE = 1 << 24  # that are sorted before equal ones are merged: 200 MB
_COPIED_ENTRIES = 1 << 22  # at a time, in multiplying columns


class Pattern(NamedTuple):
    """Where the non-zero entries of the terms lie.

    It adds up over blocks. The intercept is not among them."""

    counts: np.ndarray  # of each term's entries
    least: np.ndarray  # its least and its greatest entry, which are equal for an indicator
    greatest: np.ndarray
    neighbours: np.ndarray  # the nearest earlier term that it shares a row with, or −1
    pairs: float  # of entries that share a row

    @classmethod
    def of(cls, entries: Csr, span: tuple[int, int]) -> Pattern:
        """That of a span of rows, whose entries are sorted."""
        found, pairs = column_pattern(entries, *span)
        counts, least, greatest, neighbours = found.T
        return cls(counts.astype(np.int64), least, greatest, neighbours.astype(np.int64), pairs)

    def merge(self, other: Pattern) -> Pattern:
        return Pattern(
            self.counts + other.counts,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            np.maximum(self.neighbours, other.neighbours),
            self.pairs + other.pairs,
        )


class Border(NamedTuple):
    """The part of BᵀWB that involves some dense terms or the targets, for B = [A, y − origin]."""

    products: np.ndarray  # of each dense term and then each target, with every column of B
    diagonal: np.ndarray  # of AᵀWA


class SparseBlock(Block):
    """A block with few entries in each row. It can give the parts of AᵀWA without forming all of it."""

    sparse = True

    @abstractmethod
    def pattern(self) -> Pattern:
        """Find where the terms' entries lie."""

    @abstractmethod
    def border(self, dense: np.ndarray, origin: np.ndarray) -> Border:
        """Sum the products with the parameters `dense`, which start with the intercept, and the targets."""

    @abstractmethod
    def pairs(self, dense: np.ndarray, eliminated: range) -> csr_array:
        """Sum the rest of AᵀWA, off its diagonal: each pair once, in the row of an `eliminated` parameter if
        it has one."""

    @abstractmethod
    def term_matrix(self) -> csr_array:
        """Return A without its first column."""

    def quadratic_forms(self, matrix: np.ndarray) -> np.ndarray:
        """Return aᵀ·matrix·a for each row a of A, for a symmetric matrix."""
        design = sparse.hstack([csr_array(np.ones((self.n_rows, 1))), self.term_matrix()], format="csr")
        return sparse_quadratic_forms(kernel_csr(design), matrix)

    def design(self) -> np.ndarray:
        return np.hstack([np.ones((self.n_rows, 1)), self.term_matrix().toarray()])


def kernel_csr(matrix: csr_array) -> Csr:
    """A SciPy matrix as kernels take it, in the same memory."""
    columns, starts = (np.ascontiguousarray(each) for each in (matrix.indices, matrix.indptr))
    columns, starts = columns.view(f"u{columns.itemsize}"), starts.view(f"u{starts.itemsize}")
    values = np.ascontiguousarray(matrix.data)
    return Csr(read_only(values), read_only(columns), read_only(starts), matrix.shape[1])


def _summed_pairs(
    entries: Csr, weight: np.ndarray, factors: np.ndarray, dense: np.ndarray, eliminated: range
) -> csr_array:
    """`SparseBlock.pairs`, for terms that are `entries` times `factors`."""
    size = len(factors)
    is_dense = np.zeros(size, bool)
    is_dense[dense] = True
    n_rows = len(entries.starts) - 1
    row_pairs = (len(entries.columns) / max(n_rows, 1)) ** 2 / 2
    height = int(_PAIRS_AT_ONCE / max(row_pairs, 1)) + 1

    def part(first: int) -> csr_array:
        rows = entries._replace(starts=entries.starts[first : first + height + 1])
        weights = weight[first : first + height]
        sums, partners, starts = pair_sums(
            rows, weights, is_dense[1:], eliminated.start - 1, eliminated.stop - 1
        )
        if (factors[~is_dense] != 1).any():
            sums *= factors.repeat(np.diff(starts)) * factors[partners]
        return csr_array((sums, partners, starts.astype(np.int32)), shape=(size, size))

    return reduce(add, map(part, range(0, max(n_rows, 1), height)))


def most_parts(n_entries: int, n_sums: int) -> int:
    """Into how many parts a pass may be split, if each part has `n_sums` sums of its own."""
    return max(2 if n_sums < min(_SMALL_SUMS, n_entries) else 1, n_entries // (_ENTRIES_A_SUM * n_sums))


def spans_of(entries: Csr, n_sums: int) -> list[tuple[int, int]]:
    """Cut a matrix's rows into the parts of a pass, each of which has `n_sums` sums of its own."""
    n_entries = len(entries.values)
    return split(len(entries.starts) - 1, n_entries * _ENTRY_TIME, most_parts(n_entries, n_sums))


def canonical(matrix: csr_array, n_jobs: int | None) -> csr_array:
    """The matrix with each row's columns in order and none twice. The one that is given is not changed.

    SciPy's own test of that takes as long as half of a narrow table's fit, and trusts an earlier result."""
    entries = kernel_csr(matrix)
    if any(parallel_map(lambda span: count_unsorted(entries, *span), spans_of(entries, 1), n_jobs)):
        matrix = csr_array(matrix, copy=True)
        matrix.sum_duplicates()
    return matrix


class _Terms:
    """The terms of a matrix in a basis, made when needed: `matrix`, with its columns times `factors`."""

    def __init__(self, x: csr_array, basis: Basis, n_jobs: int | None) -> None:
        self._x, self.basis, self._n_jobs = x, basis, n_jobs

    @cached_property
    def factors(self) -> np.ndarray:
        """One for each column of A, the intercept's too."""
        linear = self.basis.terms.linear
        return np.concatenate([[1.0], 1 / self.basis.scale]) if linear else np.ones(self.basis.size)

    @cached_property
    def matrix(self) -> csr_array:
        x, basis = self._x, self.basis
        if (centred := np.flatnonzero(basis.centre)).size:
            row = csr_array((basis.centre[centred], centred, [0, len(centred)]), shape=(1, x.shape[1]))
            x = x - row[np.zeros(x.shape[0], np.int32)]
        if basis.terms.linear:
            return x
        terms = inputs = sparse.csc_array(x @ sparse.diags_array(1 / basis.scale))
        for parents, factors in basis.terms.by_degree():
            # A product copies both of its columns, however few rows they share, so take a few at a time.
            copied = np.cumsum(
                np.diff(terms.indptr)[parents] + np.diff(inputs.indptr)[factors], dtype=np.int64
            )
            cuts = np.flatnonzero(np.diff(copied // _COPIED_ENTRIES)) + 1
            pairs = zip(np.split(parents, cuts), np.split(factors, cuts), strict=True)
            products = [terms[:, a].multiply(inputs[:, b]) for a, b in pairs]
            terms = sparse.hstack([terms, *products], format="csc")
        return terms.tocsr()

    @cached_property
    def entries(self) -> Csr:
        return kernel_csr(self.matrix)

    @cached_property
    def sorted_entries(self) -> Csr:
        return kernel_csr(canonical(self.matrix, self._n_jobs))


class CsrBlock(SparseBlock):
    """`x` is a CSR array of float64 or float32."""

    def __init__(
        self,
        x: csr_array,
        columns: Columns,
        basis: Basis,
        n_jobs: int | None = None,
        first_row: int = 0,
        terms: _Terms | None = None,
    ) -> None:
        super().__init__(x, x.shape[0], columns, basis, n_jobs, first_row)
        self._terms = terms or _Terms(x, basis, n_jobs)

    def _rebuilt(self, x: csr_array, columns: Columns, basis: Basis) -> Block:
        same_terms = x is self.x and basis is self.basis
        return CsrBlock(x, columns, basis, self.n_jobs, self.first_row, self._terms if same_terms else None)

    def costs(self) -> Costs:
        degree = len(self.basis.terms.ends)
        entries = 2 + self.x.nnz / max(self.n_rows, 1) * degree**2  # in a row, with the intercept and y
        return Costs(
            self.n_rows * entries * _ENTRY_TIME, self.n_rows * entries * (entries + 4) * _PRODUCT_TIME
        )

    def _summed(
        self, part: Callable[[int, int], np.ndarray], count: int, time: float, n_sums: int
    ) -> np.ndarray:
        return parallel_sum(part, split(count, time, most_parts(self.x.nnz, n_sums)), self.n_jobs)

    def _pass(self, theta: np.ndarray, loss: Loss, gradient: bool, predictions: np.ndarray) -> np.ndarray:
        terms = self._terms
        columns = *kernel_columns(self), kernel_offset(self.offset, loss)
        given = terms.entries, *columns, theta * terms.factors, loss.constants, gradient
        time = self.costs().pass_time * len(theta)
        return self._summed(
            lambda start, stop: sparse_pass(*given, start, stop, predictions), self.n_rows, time, theta.size
        )

    def evaluate(self, theta: np.ndarray, loss: Loss, detail: Detail = Detail.GRADIENT) -> np.ndarray:
        sums = self._pass(theta, loss, detail is not Detail.VALUE, NO_PREDICTIONS)
        if detail is not Detail.VALUE:
            sums[:, GRADIENT:] *= self._terms.factors
        return sums

    def predict(self, theta: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(theta), self.n_rows))
        if predictions.size:
            self._pass(theta, SQUARED, False, predictions)
        return predictions

    @np.errstate(all="ignore")
    def predict_few(self, theta: np.ndarray) -> np.ndarray:
        terms = self._terms
        products = [terms.matrix @ parameters[1:] for parameters in theta * terms.factors]
        return np.asarray(np.array(products) + theta[:, :1])

    def gram(self, origin: np.ndarray, stride: int = 1) -> np.ndarray:
        rows = self.sample(stride)
        count = self.n_rows if rows is None else len(rows)
        terms, picks = self._terms, ALL_ROWS if rows is None else rows
        given = terms.entries, *kernel_columns(self), origin, terms.factors, picks
        time = self.costs().gram_time * count / max(self.n_rows, 1)
        n_sums = (self.basis.size + len(origin)) ** 2
        return self._summed(lambda start, stop: sparse_gram(*given, start, stop), count, time, n_sums)

    def term_moments(self) -> np.ndarray:
        given, factors = (self._terms.sorted_entries, kernel_columns(self)[1]), self._terms.factors
        time = self.costs().pass_time
        sums = self._summed(
            lambda start, stop: sparse_moments(*given, start, stop), self.n_rows, time, 2 * len(factors)
        )
        weight = size_of(self).weight
        return np.asarray(np.vstack([[weight, weight], sums]).T * [factors, factors**2])

    def pattern(self) -> Pattern:
        entries = self._terms.sorted_entries
        parts = parallel_map(
            partial(Pattern.of, entries), spans_of(entries, 4 * self.basis.size), self.n_jobs
        )
        return reduce(Pattern.merge, parts)

    def border(self, dense: np.ndarray, origin: np.ndarray) -> Border:
        size, width = self.basis.size, len(dense) + len(origin)
        slots = np.zeros(size - 1, np.uint32)
        slots[dense[1:] - 1] = np.arange(1, len(dense))
        given = self._terms.sorted_entries, *kernel_columns(self), origin, slots, len(dense)
        time = self.costs().pass_time * (2 + width / 4)
        sums = self._summed(
            lambda start, stop: sparse_border(*given, start, stop), self.n_rows, time, size * width
        )
        factors = np.concatenate([self._terms.factors, np.ones(len(origin))])
        own_factors = np.concatenate([factors[dense], np.ones(len(origin))])
        diagonal = sums[:size, -1] * factors[:size] ** 2
        diagonal[0] = sums[0, 0]
        return Border(sums[:, :width].T * own_factors[:, None] * factors, diagonal)

    def pairs(self, dense: np.ndarray, eliminated: range) -> csr_array:
        terms = self._terms
        return _summed_pairs(terms.sorted_entries, kernel_columns(self)[1], terms.factors, dense, eliminated)

    def term_matrix(self) -> csr_array:
        return self._scaled_terms(self._terms.factors[1:])

    def _scaled_terms(self, factors: np.ndarray) -> csr_array:
        matrix = self._terms.matrix
        values = matrix.data * factors[matrix.indices]
        return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)

    def ranges(self, stride: int = 1) -> Ranges:
        some = sampled(self, stride)
        if not some.n_rows:
            return Ranges.empty(self.x.shape[1] + len(self.y))
        entries, y = kernel_csr(some.x), some.y.reshape(-1, some.n_rows)
        weight = np.ones(some.n_rows) if some.weight is None else some.weight
        counts, low, high, _, _ = Pattern.of(entries, (0, some.n_rows))
        has_zeros = counts < some.n_rows
        low[has_zeros], high[has_zeros] = np.minimum(low[has_zeros], 0), np.maximum(high[has_zeros], 0)
        total = sparse_moments(entries, kernel_columns(some)[1], 0, some.n_rows)[:, 0]
        return Ranges(
            np.concatenate([low, y.min(1)]),
            np.concatenate([high, y.max(1)]),
            np.concatenate([total, (y * weight).sum(1)]),
            float(weight.sum()),
        )

    def times_matrix(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        terms = self._terms
        return np.ascontiguousarray(terms.matrix[rows] @ (matrix[1:] * terms.factors[1:, None]) + matrix[0])

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepBlock:
        if isinstance(change, Whitening):
            return whitened_steps(self, change)
        if change is None and self.basis.terms.linear and self.basis.is_identity:
            return CsrSteps(self.x, *kernel_columns(self), self.offset)
        factors = self._terms.factors[1:]
        terms = self._scaled_terms(factors if change is None else factors * change)
        return CsrSteps(terms, *kernel_columns(self), self.offset, terms.data.nbytes + terms.indices.nbytes)

    def features(self) -> csr_array:
        return self.x

    def _inputs_of(self, rows: np.ndarray) -> csr_array:
        return self.x[rows]

    def first_bad_input(self) -> BadCell | None:
        for at in np.flatnonzero(~np.isfinite(self.x.data[: self.x.nnz]))[:1]:
            row = int(np.searchsorted(self.x.indptr, at, side="right")) - 1
            return BadCell(row, int(self.x.indices[at]), float(self.x.data[at]))
        return None


class CsrSteps(StepBlock):
    """Sparse rows for steps. `y` and `weight` are as `kernel_columns` gives them."""

    def __init__(
        self,
        terms: csr_array,
        y: np.ndarray,
        weight: np.ndarray,
        offset: np.ndarray | None,
        copied_bytes: int = 0,
    ) -> None:
        self._offset = offset
        self._terms, self._y, self._weight, self.copied_bytes = terms, y, weight, copied_bytes

    def step_through(self, state: OptimizerState) -> None:
        n_rows = self._terms.shape[0]
        entries, y, weight = kernel_csr(self._terms), read_only(self._y[0]), read_only(self._weight)
        step_time = 4 * _ENTRY_TIME * self._terms.nnz / max(n_rows, 1)
        if state.rule.optimizer != Constants():  # then an update touches every parameter
            step_time += state.size / state.rule.batch
        offset = kernel_offset(self._offset, state.loss)
        for run in short_runs(state.next_order(n_rows), step_time):
            sparse_steps(entries, y, weight, offset, run, *state.kernel_arguments(len(run)))

    def longest_row(self) -> float:
        lengths = self._terms.multiply(self._terms).sum(axis=1)
        return float(np.max(lengths * self._weight if len(self._weight) else lengths, initial=0.0))
