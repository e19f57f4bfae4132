"""Dense blocks: an array of any layout, or separate columns, read in place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from gradfit.kernels.dense import dense_pass, dense_ranges, reading_for
from gradfit.kernels.gram import dense_gram
from gradfit.kernels.leverage import dense_lengths
from gradfit.kernels.precise import precise_pass
from gradfit.kernels.simd import LANES, padded
from gradfit.kernels.threads import parallel_map, parallel_sum, serial_blas, split
from gradfit.kernels.tiles import Cells, write_terms
from gradfit.problem.basis import Basis, plain_basis
from gradfit.problem.exact import exact_dots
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
)
from gradfit.rows.dense_steps import (
    DenseInputs,
    DenseSteps,
    cells_of,
    computed_steps,
    is_by_row,
    whitened_steps,
)
from gradfit.rows.steps import StepBlock

_BLAS_FROM = 400  # columns, from which BLAS forms a Gram matrix faster than `dense_gram`
_TILE_CELLS = 1 << 21  # of a tile for BLAS, which wants them large
_SMALL_TILE_SHARE = 32  # a tile for NumPy is this many times smaller, and stays in the second cache
_FEWEST_BLAS_ROWS = 1024  # in a tile, for BLAS to reach its full speed
_ROWS_A_SUM = 16  # a thread's own sums must stay small beside its rows: one number for this many cells

_MOST_MOMENT_PARTS = 16  # for threads, each of which has a tile and sums of its own
# Measured nanoseconds: of a pass, for each cell by row or by column; and of a Gram matrix, for each product.
_ROW_CELL_TIME, _COLUMN_CELL_TIME, _PRODUCT_TIME = 0.22, 0.33, 0.0097
_TILE_FILLING = 36  # writing a cell to a tile costs as much as this many products
_TILE_PASSES = 4  # a pass through tiles or with compensated sums costs about this many plain ones


class DenseBlock(Block):
    """`x` is a 2-D array or a tuple of contiguous columns, of one native integer or floating type."""

    def __init__(
        self,
        x: DenseInputs,
        columns: Columns,
        basis: Basis,
        n_jobs: int | None = None,
        first_row: int = 0,
        like: DenseBlock | None = None,
    ) -> None:
        """`like` is a block with the same `x`."""
        super().__init__(x, len(x[0] if isinstance(x, tuple) else x), columns, basis, n_jobs, first_row)
        self._cells: Cells | None = like._cells if like else None
        self._kernel_columns: tuple[np.ndarray, np.ndarray] | None = None

    # A block of one row may never meet a kernel, and describing it would be much of the cost of its call.
    @property
    def cells(self) -> Cells:
        if self._cells is None:
            self._cells = cells_of(self.x)
        return self._cells

    @property
    def _y_and_weight(self) -> tuple[np.ndarray, np.ndarray]:
        if self._kernel_columns is None:
            self._kernel_columns = kernel_columns(self)
        return self._kernel_columns

    def _rebuilt(self, x: DenseInputs, columns: Columns, basis: Basis) -> Block:
        return DenseBlock(x, columns, basis, self.n_jobs, self.first_row, self if x is self.x else None)

    def __reduce__(self) -> tuple[Any, ...]:  # the addresses in `cells` mean nothing in another process
        return DenseBlock, (self.x, self.columns, self.basis, self.n_jobs, self.first_row)

    def costs(self) -> Costs:
        return _costs(self.n_rows, self.basis.size, is_by_row(self.x))

    def evaluate(self, theta: np.ndarray, loss: Loss, detail: Detail = Detail.GRADIENT) -> np.ndarray:
        if detail is Detail.PRECISE and loss.is_quadratic:
            high, low = self._precise_pass(theta, NO_PREDICTIONS)
            return np.asarray(high + low)
        return self._pass(theta, loss, NO_PREDICTIONS)

    def predict(self, theta: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(theta), self.n_rows))
        self._pass(theta, SQUARED, predictions)
        return predictions

    def _few_inputs(self) -> np.ndarray:
        return np.array(self.x).T if isinstance(self.x, tuple) else self.x

    @np.errstate(all="ignore")
    def predict_few(self, theta: np.ndarray) -> np.ndarray:
        basis = self.basis
        terms = np.subtract(self._few_inputs(), basis.centre, order="C")
        terms /= basis.scale
        if not basis.terms.linear:
            terms = basis.terms.of_rows(terms)
        # One dot product for each row, so that a row's prediction does not depend on the rows beside it.
        predictions: np.ndarray = np.vecdot(terms, theta[:, None, 1:])
        predictions += theta[:, :1]
        return predictions

    def predict_few_precisely(self, theta: np.ndarray) -> np.ndarray:
        """`predict_precisely` with nothing to compile, for a few rows whose terms are their inputs."""
        design = np.column_stack([np.ones(self.n_rows), self._few_inputs()])
        return np.array([exact_dots(design, parameters) for parameters in theta])

    def predict_precisely(self, theta: np.ndarray) -> np.ndarray:
        """`predict` with twice the digits in its sums, for a block without targets."""
        predictions = np.empty((len(theta), self.n_rows))
        self._precise_pass(theta, predictions)
        return predictions

    def _pass(self, theta: np.ndarray, loss: Loss, predictions: np.ndarray) -> np.ndarray:
        offset = kernel_offset(self.offset, loss)
        cells, expansion = self.cells, self.basis.expansion
        given = cells, expansion, *self._y_and_weight, offset, theta, loss.constants
        reading = reading_for(cells, expansion)
        time = self.costs().pass_time * (1 + len(theta)) / 2  # further targets share the reading
        spans = split(self.n_rows, time, max(2, self.n_rows // (_ROWS_A_SUM * len(theta))))
        return parallel_sum(
            lambda start, stop: dense_pass(*given, start, stop, predictions, *reading), spans, self.n_jobs
        )

    def _precise_pass(self, theta: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        given = self.cells, self.basis.expansion, *self._y_and_weight, theta
        # Two parts at most: near the optimum their gradients cancel, and then they add up exactly.
        spans = split(self.n_rows, _TILE_PASSES * self.costs().pass_time, 2)
        return parallel_sum(
            lambda start, stop: precise_pass(*given, start, stop, predictions), spans, self.n_jobs
        )

    def _sampled(self, stride: int) -> tuple[np.ndarray, int]:
        """The rows of a sample as kernels take them, and how many they are."""
        rows = self.sample(stride, run=1 if self.cells.by_row else 2 * LANES)
        return (ALL_ROWS, self.n_rows) if rows is None else (rows, len(rows))

    def gram(self, origin: np.ndarray, stride: int = 1) -> np.ndarray:
        rows, count = self._sampled(stride)
        size = self.basis.size + len(origin)
        time = self.costs().gram_time * count / max(self.n_rows, 1)
        spans = split(count, time, max(2, self.n_rows // (2 * _ROWS_A_SUM * size)))
        if size < _BLAS_FROM:
            given = self.cells, self.basis.expansion, *self._y_and_weight, origin, rows
            return parallel_sum(lambda start, stop: dense_gram(*given, start, stop), spans, self.n_jobs)

        @_ignoring_overflow
        def part(start: int, stop: int) -> np.ndarray:
            gram, height = None, max(_TILE_CELLS // size, _FEWEST_BLAS_ROWS)
            for some, tile in self._tiles(rows, start, stop, len(origin), height):
                if len(origin):
                    tile[self.basis.size :] = self.y[:, some] - origin[:, None]
                if self.weight is not None:
                    tile *= np.sqrt(self.weight[some])
                gram = tile @ tile.T if gram is None else np.add(gram, tile @ tile.T, out=gram)
            return np.zeros((size, size)) if gram is None else gram

        with serial_blas():
            return parallel_sum(part, spans, self.n_jobs)

    def _tiles(
        self, rows: np.ndarray, start: int, stop: int, spare: int = 0, height: int = 0
    ) -> Iterator[tuple[np.ndarray | slice, np.ndarray]]:
        """Yield Aᵀ for positions `start` to `stop` of `rows`, a piece at a time in one buffer, with `spare`
        more rows below it. With each piece come the rows of A that it holds."""
        size = self.basis.size
        if not height:
            height = max(_TILE_CELLS // _SMALL_TILE_SHARE // size, min(_TILE_CELLS // size, 8 * LANES), 1)
        height = padded(min(height, stop - start))
        tile = np.empty((size + spare + LANES, height + LANES))
        for first in range(start, stop, max(height, 1)):
            count = min(height, stop - first)
            tile[0] = 1.0
            write_terms(self.cells, self.basis.expansion, rows, first, count, tile.reshape(-1), tile.shape[1])
            some = slice(first, first + count)
            yield rows[some] if len(rows) else some, tile[: size + spare, :count]

    def design(self) -> np.ndarray:
        tiles = self._tiles(ALL_ROWS, 0, self.n_rows, height=self.n_rows)
        return next((tile.T for _, tile in tiles), np.zeros((0, self.basis.size)))

    def term_moments(self) -> np.ndarray:
        @_ignoring_overflow
        def part(start: int, stop: int) -> np.ndarray:
            moments = np.zeros((2, self.basis.size))
            for some, tile in self._tiles(ALL_ROWS, start, stop):
                weighted = tile if self.weight is None else tile * self.weight[some]
                moments += weighted.sum(1), np.einsum("ji,ji->j", weighted, tile)
            return moments

        spans = split(self.n_rows, _TILE_PASSES * self.costs().pass_time, _MOST_MOMENT_PARTS)
        return parallel_sum(part, spans, self.n_jobs)

    def ranges(self, stride: int = 1) -> Ranges:
        if not self.n_rows:  # as a fold may leave of a partition
            return Ranges.empty(self.basis.terms.n_inputs + len(self.y))
        rows, count = self._sampled(stride)

        def part(span: tuple[int, int]) -> Ranges:
            low, high, total = dense_ranges(self.cells, *self._y_and_weight, rows, *span)
            return Ranges(low[:-1], high[:-1], total[:-1], total[-1])

        spans = split(count, count * self.basis.terms.n_inputs)
        return reduce(Ranges.merge, parallel_map(part, spans, self.n_jobs))

    def _row_by_row(
        self, rows: np.ndarray, width: int, write: Callable[[np.ndarray, np.ndarray], object]
    ) -> np.ndarray:
        """Make an array with a row for each of `rows`. `write(piece of A, out)` fills a piece of it."""
        out, rows = np.empty((len(rows), width)), rows.astype(np.int64)

        @_ignoring_overflow
        def part(span: tuple[int, int]) -> None:
            at = span[0]
            for _, tile in self._tiles(rows, *span):
                write(tile.T, out[at : at + tile.shape[1]])
                at += tile.shape[1]

        with serial_blas():
            parallel_map(part, split(len(rows), 2.0 * out.size), self.n_jobs)
        return out

    def times_matrix(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._row_by_row(rows, matrix.shape[1], lambda design, out: np.matmul(design, matrix, out))

    def squared_lengths(self, matrix: np.ndarray) -> np.ndarray:
        lengths = np.empty(self.n_rows)
        given = self.cells, self.basis.expansion, np.ascontiguousarray(matrix)
        spans = split(self.n_rows, self.costs().gram_time, max(2, self.n_rows // (_ROWS_A_SUM * len(matrix))))
        parallel_map(lambda span: dense_lengths(*given, *span, lengths), spans, self.n_jobs)
        return lengths

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepBlock:
        in_memory = 0 if isinstance(self.x, np.memmap) else self.n_rows * (self.basis.terms.n_inputs + 1)
        if isinstance(change, Whitening):
            return whitened_steps(self, change, in_memory)
        if change is None and is_by_row(self.x) and self.basis.terms.linear and self.basis.is_identity:
            return DenseSteps(self.x, *self._y_and_weight, self.offset)
        factors, width = 1.0 if change is None else change, self.basis.size - 1

        def terms(rows: np.ndarray) -> np.ndarray:
            return self._row_by_row(rows, width, lambda design, out: np.multiply(design[:, 1:], factors, out))

        return computed_steps(terms, width, *self._y_and_weight, self.offset, in_memory)

    def features(self) -> DenseInputs:
        x: DenseInputs = self.x
        return x

    def _inputs_of(self, rows: np.ndarray) -> DenseInputs:
        return tuple(column[rows] for column in self.x) if isinstance(self.x, tuple) else self.x[rows]

    def first_bad_input(self) -> BadCell | None:
        inputs, first_row = DenseBlock(self.x, {}, plain_basis(self.basis.terms.n_inputs)), 0
        for _, tile in inputs._tiles(ALL_ROWS, 0, self.n_rows):
            cells = tile[1:].T
            for row, column in np.argwhere(~np.isfinite(cells))[:1].tolist():
                return BadCell(first_row + row, column, cells[row, column])
            first_row += len(cells)
        return None


@lru_cache(maxsize=16)  # every pass asks, and on a small table the answer would cost as much as the pass
def _costs(n_rows: int, size: int, by_row: bool) -> Costs:
    cell_time = _ROW_CELL_TIME if by_row else _COLUMN_CELL_TIME
    products = (size + _TILE_FILLING) * size
    return Costs(n_rows * (1 + size * cell_time), n_rows * products * _PRODUCT_TIME)


def _ignoring_overflow(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's error state belongs to a thread.

    Callers find NaN and overflow in the sums, and explain them."""
    return np.errstate(all="ignore")(function)
