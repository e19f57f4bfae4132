"""Dense blocks: an array of any layout, or separate columns, read in place."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gradfit.kernels.dense import dense_pass, dense_ranges
from gradfit.kernels.dense_steps import dense_epochs, dense_steps
from gradfit.kernels.gram import dense_gram
from gradfit.kernels.precise import precise_pass
from gradfit.kernels.simd import LANES, padded
from gradfit.kernels.threads import parallel_map, serial_blas, split
from gradfit.kernels.tiles import Cells, write_terms
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED, Loss
from gradfit.problem.terms import make_terms
from gradfit.rows.block import ALL_ROWS, NO_PREDICTIONS, BadCell, Block, Ranges
from gradfit.rows.walk import Walk

_BLAS_FROM = 400  # columns, from which BLAS forms a Gram matrix faster than `dense_gram`
_TILE_CELLS = 1 << 21
_COPY_CELLS = 1 << 25  # a working copy for stochastic steps may be this large, or as large as the input


@lru_cache(maxsize=8)
def plain_basis(n_inputs: int) -> Basis:
    return Basis.identity(make_terms(n_inputs))


@lru_cache(maxsize=8)
def _layout(n_inputs: int, step: int, dtype: np.dtype[Any]) -> tuple[np.ndarray, np.ndarray]:
    return np.minimum(np.arange(n_inputs + 3, dtype=np.int64), n_inputs - 1) * step, np.empty(0, dtype)


def _cells(x: np.ndarray | tuple[np.ndarray, ...]) -> Cells:
    if isinstance(x, tuple):
        addresses = np.array([column.ctypes.data for column in x + x[-1:] * 3], dtype=np.int64)
        return Cells(addresses, x[0].itemsize, np.empty(0, x[0].dtype), len(x) == 1)
    offsets, like = _layout(x.shape[1], x.strides[1], x.dtype)
    return Cells(offsets + x.ctypes.data, x.strides[0], like, x.strides[1] == x.itemsize or x.shape[1] == 1)


class DenseBlock(Block):
    """`x` is a 2-D array or a tuple of contiguous columns, of one native integer or floating type."""

    def __init__(self, x: Any, y: Any, w: Any, basis: Basis, n_jobs: int | None = None, ids: Any = 0) -> None:
        super().__init__(x, len(x[0] if isinstance(x, tuple) else x), y, w, basis, n_jobs, ids)
        self.cells = _cells(x)

    def _changed(self, names: set[str]) -> None:
        if "x" in names:
            self.cells = _cells(self.x)

    @property
    def run(self) -> int:  # type: ignore[override]
        return 1 if self.cells.by_row else 2 * LANES

    def __reduce__(self) -> tuple[Any, ...]:  # addresses mean nothing in another process
        return DenseBlock, (self.x, self.y, self.w, self.basis, self.n_jobs, self.ids)

    def times(self) -> tuple[float, float]:
        size = self.basis.size
        cell = 0.22 if self.cells.by_row else 0.33
        return self.n_rows * (1 + size * cell), self.n_rows * (size + 36) * size * 0.0097

    def _pass(self, theta: np.ndarray, loss: Loss, predictions: np.ndarray) -> Any:
        given = self.cells, self.basis.expansion, self.y, self.w, theta, loss
        time = self.times()[0] * (1 + len(theta)) / 2
        most = max(2, self.n_rows // (16 * len(theta)))
        return self._in_parts(
            lambda start, stop: dense_pass(*given, start, stop, predictions), self.n_rows, time, most
        )

    def evaluate(self, theta: np.ndarray, loss: Loss, precise: bool = False) -> np.ndarray:
        if not (precise and loss == SQUARED):
            return np.asarray(self._pass(theta, loss, NO_PREDICTIONS))
        sums = self._precise_pass(theta, NO_PREDICTIONS)
        return np.asarray(sums[0] + sums[1])

    def _precise_pass(self, theta: np.ndarray, out: np.ndarray) -> Any:
        given = self.cells, self.basis.expansion, self.y, self.w, theta
        # Two parts at most: near the optimum their gradients cancel, and then they add up exactly.
        return self._in_parts(
            lambda a, b: precise_pass(*given, a, b, out), self.n_rows, 4 * self.times()[0], 2
        )

    def predict_precisely(self, theta: np.ndarray) -> np.ndarray:
        """`predict` with twice the digits in its sums, for a block without targets."""
        predictions = np.empty((len(theta), self.n_rows))
        self._precise_pass(theta, predictions)
        return predictions

    def predict(self, theta: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(theta), self.n_rows))
        self._pass(theta, SQUARED, predictions)
        return predictions

    def gram(self, origin: np.ndarray, step: int = 1) -> np.ndarray:
        rows, count = self._sample(step)
        size = self.basis.size + len(origin)
        time, most = self.times()[1] * count / max(self.n_rows, 1), max(2, self.n_rows // (32 * size))
        if size < _BLAS_FROM:
            given = self.cells, self.basis.expansion, self.y, self.w, origin, rows
            return np.asarray(
                self._in_parts(lambda start, stop: dense_gram(*given, start, stop), count, time, most)
            )

        def part(start: int, stop: int) -> np.ndarray:
            gram = None
            for some, tile in self._tiles(rows, start, stop, len(origin), max(_TILE_CELLS // size, 1024)):
                if len(origin):
                    tile[self.basis.size :] = self.y[:, some] - origin[:, None]
                if len(self.w):
                    tile *= np.sqrt(self.w[some])
                gram = tile @ tile.T if gram is None else np.add(gram, tile @ tile.T, out=gram)
            return np.zeros((size, size)) if gram is None else gram

        with serial_blas():
            return np.asarray(self._in_parts(_quietly(part), count, time, most))

    def _tiles(
        self, rows: np.ndarray, start: int, stop: int, spare: int = 0, height: int = 0
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """Aᵀ for positions `start` to `stop` of `rows`, a piece at a time in one buffer, with the rows it
        holds."""
        size = self.basis.size
        height = padded(
            min(height or max(_TILE_CELLS // 32 // size, min(_TILE_CELLS // size, 64), 1), stop - start)
        )
        tile = np.empty((size + spare + LANES, height + LANES))
        for first in range(start, stop, max(height, 1)):
            count = min(height, stop - first)
            tile[0] = 1.0
            write_terms(self.cells, self.basis.expansion, rows, first, count, tile.reshape(-1), tile.shape[1])
            some = slice(first, first + count)
            yield rows[some] if len(rows) else some, tile[: size + spare, :count]

    def terms(self) -> np.ndarray:
        """All of Aᵀ."""
        tiles = self._tiles(ALL_ROWS, 0, self.n_rows, height=self.n_rows)
        return next((tile for _, tile in tiles), np.zeros((self.basis.size, 0)))

    def term_moments(self) -> np.ndarray:
        def part(start: int, stop: int) -> np.ndarray:
            moments = np.zeros((2, self.basis.size))
            for some, tile in self._tiles(ALL_ROWS, start, stop):
                weighted = tile * self.w[some] if len(self.w) else tile
                moments += weighted.sum(1), np.einsum("ji,ji->j", weighted, tile)
            return moments

        return np.asarray(self._in_parts(_quietly(part), self.n_rows, 4 * self.times()[0], 16))

    def ranges(self, step: int = 1) -> Ranges:
        rows, count = self._sample(step)

        def part(span: tuple[int, int]) -> Ranges:
            low, high, total = dense_ranges(self.cells, self.y, self.w, rows, *span)
            return Ranges(low[:-1], high[:-1], total[:-1], total[-1])

        first, *others = parallel_map(part, split(count, count * self.basis.terms.n_inputs), self.n_jobs)
        for other in others:
            first = first.merge(other)
        return first

    def _by_row(self, matrix: np.ndarray | None, rows: np.ndarray, scale: Any = 1.0) -> np.ndarray:
        """A[rows]·matrix, or with no matrix the terms times `scale`."""
        out = np.empty((len(rows), self.basis.size - 1 if matrix is None else matrix.shape[1]))

        def part(span: tuple[int, int]) -> None:
            at = span[0]
            for _, tile in self._tiles(rows, *span):
                into, at = out[at : at + tile.shape[1]], at + tile.shape[1]
                np.multiply(tile[1:].T, scale, into) if matrix is None else np.matmul(tile.T, matrix, into)

        with serial_blas():
            parallel_map(_quietly(part), split(len(rows), out.size * 2.0), self.n_jobs)
        return out

    def times_matrix(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._by_row(matrix, rows.astype(np.int64))

    def longest_row(self) -> float:
        lengths = (
            np.einsum("ji,ji->i", tile[1:], tile[1:]) * (self.w[some] if len(self.w) else 1.0)
            for some, tile in self._tiles(ALL_ROWS, 0, self.n_rows)
        )
        return max((float(each.max()) for each in lengths), default=0.0)

    def for_steps(self, scale: np.ndarray | None = None) -> Block:
        if scale is None and self.cells.by_row and self.basis.terms.linear and self.basis.is_identity:
            return self
        factor = 1.0 if scale is None else scale
        return remade(self, self.basis.size - 1, lambda rows: self._by_row(None, rows, factor), self.y)

    def steps(self, walk: Walk, order: np.ndarray) -> None:
        dense_steps(self.cells, self.y[0], self.w, order, *walk.over(len(order)))

    def epochs(
        self, walk: Walk, count: int, weight: float, low: float, high: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` epochs in one call, until J leaves (low, high): J after each, and its first rate."""
        steps = -(-self.n_rows // walk.rule.batch)
        rates, path = walk.rates(steps, count), walk.room_in_path(steps * count)
        rows = (
            self.cells,
            self.basis.expansion,
            self.y,
            self.w,
            np.arange(self.n_rows, dtype=np.uint32),
            walk.seed,
        )
        losses = dense_epochs(
            *rows, walk.loss, walk.rule, walk.state, walk.counters, rates, path, weight, low, high
        )
        if walk.path:
            walk.path[-1] = path[: steps * len(losses)].copy()
        return losses, rates[: len(losses), 0]

    def _inputs_of(self, rows: np.ndarray) -> Any:
        return tuple(column[rows] for column in self.x) if isinstance(self.x, tuple) else self.x[rows]

    def copied_inputs(self) -> Any:
        return np.array(self.x, dtype=float).T if isinstance(self.x, tuple) else np.array(self.x, dtype=float)

    def _bad_input(self) -> BadCell | None:
        inputs = self.with_basis(plain_basis(self.basis.terms.n_inputs))
        for some, tile in inputs._tiles(ALL_ROWS, 0, self.n_rows):
            if not (finite := np.isfinite(tile[1:])).all():
                row, column = np.argwhere(~finite.T)[0].tolist()
                return BadCell(some.start + row, column, tile[1 + column, row])
        return None


def _quietly(function: Any) -> Any:
    """NumPy's error state belongs to a thread. Callers find NaN and overflow in the sums."""
    return np.errstate(all="ignore")(function)


def remade(block: Block, width: int, make: Any, y: np.ndarray) -> Block:
    """A block for steps whose rows `make(rows)` computes: at once if they fit, else a tile at a time."""
    lazy = RemadeBlock(block, width, make, y)
    inputs = 0 if block.sparse or isinstance(block.x, np.memmap) else block.basis.terms.n_inputs + 1
    if block.n_rows * width > max(_COPY_CELLS, min(block.n_rows * inputs, 16 * _COPY_CELLS)):
        return lazy
    return lazy.tile(np.arange(block.n_rows))


class RemadeBlock(DenseBlock):
    """Rows that exist only a tile at a time. It serves `steps` and `longest_row`, and nothing else."""

    def __init__(self, block: Block, width: int, make: Any, y: np.ndarray) -> None:
        Block.__init__(self, make, block.n_rows, y, block.w, plain_basis(width), block.n_jobs, block.ids)

    def times(self) -> tuple[float, float]:
        return self.n_rows * self.basis.size * 2.0, 0.0

    def tile(self, rows: np.ndarray) -> DenseBlock:
        w = self.w[rows] if len(self.w) else None
        return DenseBlock(self.x(rows.astype(np.int64)), self.y.take(rows, 1), w, self.basis, self.n_jobs)

    def _pieces(self, order: np.ndarray) -> Iterator[DenseBlock]:
        height = max(_TILE_CELLS // self.basis.size, 1)
        return (self.tile(order[start : start + height]) for start in range(0, len(order), height))

    def steps(self, walk: Walk, order: np.ndarray) -> None:
        for tile in self._pieces(order):
            tile.steps(walk, np.arange(tile.n_rows, dtype=np.uint32))

    def longest_row(self) -> float:
        return max((tile.longest_row() for tile in self._pieces(np.arange(self.n_rows))), default=0.0)


def whitened(block: Block, matrix: np.ndarray, theta: np.ndarray) -> Block:
    """A block for steps on A·matrix, whose target is what `theta` leaves unexplained."""
    return remade(
        block, matrix.shape[1], lambda rows: block.times_matrix(matrix, rows), -block.residuals(theta)
    )
