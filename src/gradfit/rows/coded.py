"""Blocks of numbers beside categories that are kept as integer codes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from gradfit.kernels.coded import Coded, coded_border, coded_pairs, coded_pass
from gradfit.kernels.leverage import coded_quadratic_forms, coded_times, row_squares
from gradfit.kernels.simd import aligned_zeros, padded
from gradfit.kernels.threads import parallel_map, parallel_sum, split
from gradfit.problem.basis import Basis
from gradfit.problem.features import CodedFeatures
from gradfit.problem.loss import SQUARED, Loss
from gradfit.rows.block import (
    NO_ORIGIN,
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
from gradfit.rows.sparse import Border, CsrBlock, Pattern, SparseBlock, most_parts
from gradfit.rows.steps import StepBlock
from gradfit.rows.sums import sampled

_NUMBER_TIME, _CODE_TIME = 0.5, 2.5  # measured nanoseconds for a cell, in a pass
_BORDER_PASSES = 3  # `border` takes about as long as this many passes
_CONVERSION_PASSES = 10  # and turning into a `CsrBlock`, which `gram` needs, this many
_TILE_CELLS = 1 << 16  # of a product with the design matrix, which is then used from the second cache


def sparse_block(
    x: CodedFeatures | sparse.csr_array, columns: Columns, basis: Basis, n_jobs: int | None, first_row: int
) -> SparseBlock:
    """Keep categories as codes, unless the basis multiplies or centres their indicators."""
    if not isinstance(x, CodedFeatures):
        return CsrBlock(x, columns, basis, n_jobs, first_row)
    centred_numbers = np.count_nonzero(basis.centre[list(x.number_features)])
    if basis.terms.linear and np.count_nonzero(basis.centre) == centred_numbers:
        return CodedBlock(x, columns, basis, n_jobs, first_row)
    return CsrBlock(x.tocsr(), columns, basis, n_jobs, first_row)


class CodedBlock(SparseBlock):
    """What a fit does most often is done on the codes. For the rest, the block turns into a `CsrBlock`."""

    x: CodedFeatures

    def __init__(
        self, x: CodedFeatures, columns: Columns, basis: Basis, n_jobs: int | None, first_row: int
    ) -> None:
        super().__init__(x, x.shape[0], columns, basis, n_jobs, first_row)
        self._numbers = np.array(x.number_features, dtype=np.int64)

    def _rebuilt(self, x: CodedFeatures, columns: Columns, basis: Basis) -> Block:
        if basis is self.basis:
            return CodedBlock(x, columns, basis, self.n_jobs, self.first_row)
        return sparse_block(x, columns, basis, self.n_jobs, self.first_row)

    @cached_property
    def _as_csr(self) -> CsrBlock:
        return CsrBlock(self.x.tocsr(), self.columns, self.basis, self.n_jobs, self.first_row)

    def _coded(self) -> Coded:
        """The block as kernels take it. It is made for each call, since addresses do not survive a pickle."""
        x, basis, numbers = self.x, self.basis, self._numbers
        addresses = np.array([column.ctypes.data for column in x.numbers], dtype=np.int64)
        level_terms = np.array(x.first_indicators, dtype=np.int64)
        centre, inverse_scale = basis.centre[numbers], 1 / basis.scale[numbers]
        return Coded(addresses, centre, inverse_scale, 1 + numbers, read_only(x.codes), level_terms)

    @cached_property
    def _factors(self) -> np.ndarray | None:
        """What each parameter is multiplied by for the kernels, which scale only the numbers.

        None if all 1."""
        scale = self.basis.scale
        if np.count_nonzero(scale != 1) == np.count_nonzero(scale[self._numbers] != 1):
            return None
        factors = np.concatenate([[1.0], 1 / scale])
        factors[1 + self._numbers] = 1.0
        return factors

    def costs(self) -> Costs:
        row_time = 1 + len(self.x.numbers) * _NUMBER_TIME + len(self.x.codes) * _CODE_TIME
        entries = 2 + len(self.x.numbers) + len(self.x.codes)
        return Costs(self.n_rows * row_time, self.n_rows * row_time * (_CONVERSION_PASSES + entries))

    def _spans(self, n_passes: float, n_sums: int) -> list[tuple[int, int]]:
        n_entries = self.n_rows * (len(self.x.numbers) + len(self.x.codes))
        return split(self.n_rows, self.costs().pass_time * n_passes, most_parts(n_entries, n_sums))

    def _pass(self, theta: np.ndarray, loss: Loss, predictions: np.ndarray) -> np.ndarray:
        scaled = np.ascontiguousarray(theta) if self._factors is None else theta * self._factors
        given = self._coded(), *kernel_columns(self), kernel_offset(self.offset, loss), scaled, loss.constants
        spans = self._spans(len(theta), theta.size)
        return parallel_sum(
            lambda start, stop: coded_pass(*given, start, stop, predictions), spans, self.n_jobs
        )

    def evaluate(self, theta: np.ndarray, loss: Loss, detail: Detail = Detail.GRADIENT) -> np.ndarray:
        sums = self._pass(theta, loss, NO_PREDICTIONS)
        if self._factors is not None:
            sums[:, -self.basis.size :] *= self._factors
        return sums

    def predict(self, theta: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(theta), self.n_rows))
        if predictions.size:
            self._pass(theta, SQUARED, predictions)
        return predictions

    @np.errstate(all="ignore")
    def predict_few(self, theta: np.ndarray) -> np.ndarray:
        x, basis, n_numbers = self.x, self.basis, len(self._numbers)
        # Each row's entries and their features. A reference level's entry is 0, so any feature will do.
        values = np.array([*x.numbers, *(x.codes > 0)], float).T.copy()
        features = np.empty(values.shape, np.int64)
        features[:, :n_numbers] = self._numbers
        features[:, n_numbers:] = np.maximum(x.codes.T + x.first_indicators - 1, 0)
        values[:, :n_numbers] -= basis.centre[self._numbers]
        values /= basis.scale[features]
        return np.asarray(np.vecdot(values, theta.take(1 + features, 1)) + theta[:, :1])

    def _indicator_spans(self) -> list[slice]:
        """The features of each category."""
        firsts, counts = self.x.first_indicators, self.x.n_levels
        return [slice(first, first + count - 1) for first, count in zip(firsts, counts, strict=True)]

    def pattern(self) -> Pattern:
        """This needs no look at the rows, if each category's levels are taken to be equally common."""
        n_features, n_columns = self.x.shape[1], len(self.x.numbers) + len(self.x.codes)
        counts, least = np.full(n_features, float(self.n_rows)), np.zeros(n_features)
        neighbours = np.arange(-1, n_features - 1)
        for features, n_levels in zip(self._indicator_spans(), self.x.n_levels, strict=True):
            counts[features] = self.n_rows / n_levels
            least[features] = 1
            neighbours[features] = features.start - 1
        pairs = self.n_rows * n_columns * (n_columns - 1) / 2
        return Pattern(counts, least, np.ones(n_features), neighbours, pairs)

    def _numbers_are(self, dense: np.ndarray) -> bool:
        return np.array_equal(dense[1:], 1 + self._numbers)

    def border(self, dense: np.ndarray, origin: np.ndarray) -> Border:
        if not self._numbers_are(dense):
            return self._as_csr.border(dense, origin)
        size, width = self.basis.size, len(dense) + len(origin)
        given = self._coded(), *kernel_columns(self), origin, size
        spans = self._spans(_BORDER_PASSES, size * width)

        def part(start: int, stop: int) -> np.ndarray:
            sums = aligned_zeros((size + len(origin) + 1) * padded(width))
            coded_border(*given, start, stop, sums)
            return sums.reshape(-1, padded(width))[:-1]

        products = parallel_sum(part, spans, self.n_jobs)[:, :width].T
        diagonal = products[0, :size].copy()  # an indicator is its own square
        diagonal[dense] = products[np.arange(len(dense)), dense]
        if self._factors is not None:
            products[:, :size] *= self._factors
            diagonal *= self._factors**2
        return Border(products, diagonal)

    def pairs(self, dense: np.ndarray, eliminated: range) -> sparse.csr_array:
        size, spans = self.basis.size, self._indicator_spans()
        # A pair goes in the row of the eliminated category, and otherwise of the earlier one.
        is_eliminated = [range(1 + span.start, 1 + span.stop) == eliminated for span in spans]
        if not (self._numbers_are(dense) and (any(is_eliminated) or not eliminated)):
            return self._as_csr.pairs(dense, eliminated)
        ranking = np.argsort(np.logical_not(is_eliminated), kind="stable")
        coded, weight = self._coded(), kernel_columns(self)[1]

        def pairs_of(owner: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            others = ranking[ranking.tolist().index(owner) + 1 :]
            sums = np.empty(self.n_rows * len(others))
            partners = np.empty(self.n_rows * len(others), np.int32)
            starts = coded_pairs(coded, weight, owner, self.x.n_levels[owner], others, size, sums, partners)
            kept = slice(starts[1], starts[-1])  # code 0 has no parameter
            return sums[kept], partners[kept], np.diff(starts[1:])

        owners = sorted(ranking[:-1].tolist())
        if not owners:
            return sparse.csr_array((size, size))
        sums, partners, row_lengths = zip(*parallel_map(pairs_of, owners, self.n_jobs), strict=True)
        lengths = np.zeros(size + 1, np.int32)
        for owner, own_lengths in zip(owners, row_lengths, strict=True):
            lengths[2 + spans[owner].start : 2 + spans[owner].stop] = own_lengths
        pairs = sparse.csr_array(
            (np.concatenate(sums), np.concatenate(partners), lengths.cumsum(dtype=np.int32)), (size, size)
        )
        if self._factors is not None:
            pairs.data *= self._factors.repeat(lengths[1:]) * self._factors[pairs.indices]
        return pairs

    def term_moments(self) -> np.ndarray:
        border = self.border(np.concatenate([[0], 1 + self._numbers]), NO_ORIGIN)
        return np.array([border.products[0], border.diagonal])

    def ranges(self, stride: int = 1) -> Ranges:
        """An indicator ranges from 0 to 1 whatever the sample holds, so that it is never centred."""
        some, n_features = sampled(self, stride), self.x.shape[1]
        if not some.n_rows:
            return Ranges.empty(n_features + len(self.y))
        weight = np.ones(some.n_rows) if some.weight is None else some.weight
        n_columns = n_features + len(self.y)
        low, high, total = np.zeros(n_columns), np.ones(n_columns), np.empty(n_columns)
        places = [*self._numbers, *range(n_features, n_columns)]
        for place, values in zip(places, [*some.x.numbers, *some.y], strict=True):
            low[place], high[place], total[place] = values.min(), values.max(), (values * weight).sum()
        for features, codes, n_levels in zip(
            self._indicator_spans(), some.x.codes, self.x.n_levels, strict=True
        ):
            total[features] = np.bincount(codes, weight, n_levels)[1:]
        return Ranges(low, high, total, float(weight.sum()))

    def gram(self, origin: np.ndarray, stride: int = 1) -> np.ndarray:
        return self._as_csr.gram(origin, stride)

    def term_matrix(self) -> sparse.csr_array:
        return self._as_csr.term_matrix()

    def times_matrix(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._as_csr.times_matrix(matrix, rows)

    def tiles_times(
        self, matrix: np.ndarray, span: tuple[int, int] | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, tile in self._tiles(self._in_vectors(matrix), *(span or (0, self.n_rows))):
            yield rows, tile[:, : matrix.shape[1]]

    def squared_lengths(self, matrix: np.ndarray) -> np.ndarray:
        lengths, in_vectors = np.empty(self.n_rows), self._in_vectors(matrix)

        def part(span: tuple[int, int]) -> None:
            for rows, tile in self._tiles(in_vectors, *span):
                row_squares(tile, lengths[rows])

        parallel_map(part, split(self.n_rows, self.costs().pass_time), self.n_jobs)
        return lengths

    def quadratic_forms(self, matrix: np.ndarray) -> np.ndarray:
        if self._factors is not None:
            return super().quadratic_forms(matrix)
        forms, coded = np.empty(self.n_rows), self._coded()
        spans = split(self.n_rows, self.costs().gram_time)
        parallel_map(lambda span: coded_quadratic_forms(coded, matrix, *span, forms), spans, self.n_jobs)
        return forms

    def levels(self, parameters: range) -> np.ndarray:
        x = self.x
        for codes, first, n_levels in zip(x.codes, x.first_indicators, x.n_levels, strict=True):
            if range(1 + first, first + n_levels) == parameters:
                return np.asarray(codes)
        return np.asarray(super().levels(parameters))

    def _in_vectors(self, matrix: np.ndarray) -> np.ndarray:
        """Lay out a matrix as `coded_times` takes it."""
        size, n_columns = matrix.shape
        width = padded(max(n_columns, 1))
        in_vectors = aligned_zeros((size + 1) * width).reshape(-1, width)
        in_vectors[:size, :n_columns] = matrix if self._factors is None else matrix * self._factors[:, None]
        return in_vectors

    def _tiles(self, in_vectors: np.ndarray, start: int, stop: int) -> Iterator[tuple[slice, np.ndarray]]:
        coded, width = self._coded(), in_vectors.shape[1]
        height = max(min(_TILE_CELLS // width, stop - start), 1)
        tile = aligned_zeros(height * width).reshape(-1, width)
        for first in range(start, stop, height):
            end = min(first + height, stop)
            coded_times(coded, in_vectors, first, end, tile)
            yield slice(first, end), tile[: end - first]

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepBlock:
        steps = self._as_csr.for_steps(change)
        steps.copied_bytes = steps.copied_bytes or 12 * self._as_csr.x.nnz  # a double and an index for each
        return steps

    def features(self) -> CodedFeatures:
        return self.x

    def _inputs_of(self, rows: np.ndarray) -> CodedFeatures:
        return self.x[rows]

    def first_bad_input(self) -> BadCell | None:
        return self._as_csr.first_bad_input()
