"""Rows on a GPU.

Sums the size of θ, Gram matrices and an optimizer's state are all that a pass brings back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import add

import numpy as np
import torch

from gradfit.errors import InputError
from gradfit.kernels.gpu.design import FUSED_COLUMNS, design_rows, fused_gram
from gradfit.kernels.gpu.launch import Tensor, sent
from gradfit.kernels.gpu.passes import loss_sums, predictions
from gradfit.kernels.gpu.steps import step_numbers, take_steps
from gradfit.kernels.gpu.terms import Recipe
from gradfit.kernels.loss import GRADIENT
from gradfit.kernels.update import THETA
from gradfit.problem.basis import Basis, plain_basis
from gradfit.problem.loss import Loss
from gradfit.rows.block import BadCell, Block, Columns, Costs, Detail, Ranges, Whitening
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.source import Change, MemoryRows, MemorySteps, T
from gradfit.rows.steps import StepBlock, StepRows
from gradfit.rows.sums import outcomes_from

MAX_TERMS = 16_384  # a kernel holds a whole row at once
_TILE_CELLS = 1 << 25  # of the terms that are written out at a time: 256 MiB
_CACHED_CELLS = 1 << 21  # rows gathered for steps are read back from the GPU's second-level cache
_LAUNCH_STEPS = 4096  # at most, since Ctrl-C waits for the launches that are queued
_BATCH_CELLS = 1 << 21  # a larger batch is worth the whole GPU, and a launch of its own
_HOST_ORDER = 1 << 16  # up to this many rows are shuffled sooner by the host
_HOST_FACTOR = 256  # and a Gram matrix of up to this many columns is factored sooner there
_ALIGNED_COLUMNS = 8  # cuBLAS is fastest on rows that are a multiple of this long

# Estimates for a GPU that reads 3 TB and does 40 trillion float64 operations a second.
_LAUNCH_TIME, _BYTES_A_NANOSECOND, _PRODUCTS_A_NANOSECOND = 1e5, 3e3, 2e4


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The data and its working space do not fit in the GPU's free memory. Fit it from the host with "
            "device='cpu': a pass there takes no longer than sending the rows to the GPU would."
        ) from error


def gpu_block(x: Tensor, y: Tensor | None, weight: Tensor | None, basis: Basis) -> GpuBlock:
    """`y` is (targets, rows). It and `weight` are float64 tensors on the device of `x`."""
    columns = {"y": x.new_empty((0, len(x)), dtype=torch.float64) if y is None else y}
    return GpuBlock(x, columns if weight is None else {**columns, "weight": weight}, basis)


class GpuBlock(Block):
    """`x` is a 2-D tensor of float32 or float64, of any layout. The columns are tensors on its device."""

    x: Tensor
    xp = torch

    def __init__(self, x: Tensor, columns: Columns, basis: Basis, recipe: Recipe | None = None) -> None:
        if basis.size - 1 > MAX_TERMS:
            raise InputError(
                f"The GPU takes up to {MAX_TERMS:,} terms, and this model has {basis.size - 1:,}. "
                "Pass data on the host, with device='cpu'."
            )
        contiguous = {name: column.contiguous() for name, column in columns.items()}
        super().__init__(x, len(x), contiguous, basis, None, 0)
        self.device, self._recipe = x.device, recipe or Recipe.of(basis, x.device)

    def _rebuilt(self, x: Tensor, columns: Columns, basis: Basis) -> Block:
        return GpuBlock(x, columns, basis, self._recipe if basis is self.basis else None)

    def to_host(self, array: Tensor) -> np.ndarray:
        return np.ascontiguousarray(array.cpu().numpy())

    def costs(self) -> Costs:
        cells = self.n_rows * self.basis.size
        reading = _LAUNCH_TIME + cells * self.x.element_size() / _BYTES_A_NANOSECOND
        tiling = 0 if self.basis.size < FUSED_COLUMNS else 16 * cells / _BYTES_A_NANOSECOND  # out and back in
        return Costs(reading, reading + tiling + cells * self.basis.size / _PRODUCTS_A_NANOSECOND)

    def evaluate(self, theta: np.ndarray, loss: Loss, detail: Detail = Detail.GRADIENT) -> np.ndarray:
        y = self.y if len(self.y) else None
        return self.to_host(loss_sums(self.x, self._recipe, y, self.weight, self.offset, theta, loss))

    def predict(self, theta: np.ndarray) -> Tensor:
        return predictions(self.x, self._recipe, theta)

    def sample(self, stride: int, run: int = 1) -> Tensor | None:
        weight, device = self.weight, self.device
        rows = None if weight is None or weight.all() else weight.nonzero()[:, 0]
        count = self.n_rows if rows is None else len(rows)
        if stride == 1 or count < stride:
            return rows
        generator = torch.Generator(device).manual_seed(0)
        picks = torch.randint(stride, (count // stride,), generator=generator, device=device)
        picks += torch.arange(0, len(picks) * stride, stride, device=device)
        return picks if rows is None else rows[picks]

    def pieces(self, rows: Tensor | None, n_columns: int) -> Iterable[Tensor]:
        """Cut some rows, or all of them, into pieces whose tiles of `n_columns` are not too large."""
        rows = torch.arange(self.n_rows, device=self.device) if rows is None else rows
        return rows.split(max(_TILE_CELLS // n_columns, 1)) if len(rows) else ()

    def design_tile(self, rows: Tensor, n_columns: int) -> Tensor:
        """Return A[rows], filled up to `n_columns` with zeros."""
        return design_rows(self.x, self._recipe, None, None, None, rows, n_columns)

    def design(self) -> np.ndarray:
        return self.to_host(self.design_tile(torch.arange(self.n_rows, device=self.device), self.basis.size))

    def gram(self, origin: np.ndarray, stride: int = 1) -> np.ndarray:
        size, sample = self.basis.size + len(origin), self.sample(stride)
        given = self.x, self._recipe, self.y, self.weight, sent(origin, self.device) if len(origin) else None
        if size <= FUSED_COLUMNS:
            return self.to_host(fused_gram(*given, sample, size))
        aligned = size + -size % _ALIGNED_COLUMNS
        gram = self.y.new_zeros((aligned, aligned))
        for rows in self.pieces(sample, size):
            tile = design_rows(*given, rows, aligned)
            gram.addmm_(tile.T, tile)
        return self.to_host(gram[:size, :size])

    def term_moments(self) -> np.ndarray:
        size = self.basis.size
        moments = self.y.new_zeros((2, size))
        for rows in self.pieces(None, size):
            tile = self.design_tile(rows, size)
            weighted = tile if self.weight is None else tile * self.weight[rows, None]
            moments += torch.stack([weighted.sum(0), (weighted * tile).sum(0)])
        return self.to_host(moments)

    def ranges(self, stride: int = 1) -> Ranges:
        n_columns = self.x.shape[1] + len(self.y)
        ranges = Ranges.empty(n_columns)
        for rows in self.pieces(self.sample(stride), n_columns):
            cells = torch.cat([self.x[rows], self.y[:, rows].T, self.y.new_ones((len(rows), 1))], 1)
            sums = (cells if self.weight is None else cells * self.weight[rows, None]).sum(0)
            low, high, total = self.to_host(torch.stack([*cells.aminmax(dim=0), sums]))
            ranges = ranges.merge(Ranges(low[:-1], high[:-1], total[:-1], total[-1]))
        return ranges

    def times_matrix(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return self.design_tile(rows, len(matrix)) @ matrix

    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepBlock:
        if isinstance(change, Whitening):
            matrix = np.pad(change.matrix, [(0, 0), (1, 0)])  # the optimizer's own intercept takes no part
            return _GpuSteps(self, *outcomes_from(self, change), matrix)
        factors = None if change is None else np.concatenate([[1.0], change])
        return _GpuSteps(self, self.y, self.offset, factors)

    def features(self) -> np.ndarray:
        return self.to_host(self.x)

    def _inputs_of(self, rows: Tensor) -> Tensor:
        return self.x[rows]

    def first_bad_input(self) -> BadCell | None:
        height = max(_TILE_CELLS // self.x.shape[1], 1)
        for start in range(0, self.n_rows, height):
            if (bad := ~self.x[start : start + height].isfinite()).any():
                row, column = divmod(int(bad.flatten().byte().argmax()), self.x.shape[1])
                return BadCell(start + row, column, float(self.x[start + row, column]))
        return None


class _GpuSteps(StepBlock):
    """The whole GPU gathers a tile of rows, in the epoch's order, for the one program that steps."""

    def __init__(self, block: GpuBlock, y: Tensor, offset: Tensor | None, change: np.ndarray | None) -> None:
        """The rows are A times `change`, which is a factor for each column, or a matrix."""
        self._block, self._y, self._offset = block, y, offset
        self._width = block.basis.size if change is None else change.shape[-1]
        self._pitch = self._width + self._width % 2  # so that every row is aligned to 16 bytes
        self._change = None
        if change is not None:
            padding = [(0, 0)] * (change.ndim - 1) + [(0, self._pitch - self._width)]
            self._change = sent(np.pad(change, padding), block.device)

    def _tile(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The terms, targets and weights of some rows."""
        block, change = self._block, self._change
        if change is None:
            terms = block.design_tile(rows, self._pitch)
        elif change.ndim == 1:
            terms = block.design_tile(rows, self._pitch).mul_(change)
        else:
            terms = block.times_matrix(change, rows)
        return terms, self._y[:, rows], None if block.weight is None else block.weight[rows]

    def _tiles(self, rows: Tensor | None) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
        return map(self._tile, self._block.pieces(rows, self._block.basis.size))

    def _offset_of(self, rows: Tensor, loss: Loss) -> Tensor | None:
        return self._offset[rows] if loss.link and self._offset is not None else None

    def longest_row(self) -> float:
        longest = 0.0
        for terms, _, weight in self._tiles(None):
            lengths = terms[:, 1:].square().sum(1)
            longest = max(longest, float((lengths if weight is None else lengths * weight).max()))
        return longest

    def _order(self, state: OptimizerState) -> Tensor:
        n_rows, device = self._block.n_rows, self._block.device
        if not state.shuffles:
            return torch.arange(n_rows, device=device)
        if n_rows <= _HOST_ORDER:
            return torch.tensor(state.next_order(n_rows).astype(np.int64), device=device)
        state.next_order(2)  # moves the seed on
        generator = torch.Generator(device).manual_seed(int(state.seed[0]))
        return torch.randperm(n_rows, generator=generator, device=device)

    def step_through(self, state: OptimizerState) -> None:
        order, batch = self._order(state), state.rule.batch
        if batch * self._block.basis.size <= _BATCH_CELLS:
            self._step_on_device(state, order)
            return
        for rows in order.split(batch):  # a pass for each batch, and its update on the host
            theta, gradient = state.get(THETA)[None], np.zeros(self._width)
            for some in self._block.pieces(rows, self._block.basis.size):
                terms, y, weight = self._tile(some)
                tile: Block = gpu_block(terms[:, 1 : self._width], y, weight, plain_basis(self._width - 1))
                tile = tile.with_columns(offset=self._offset_of(some, state.loss))
                gradient += tile.evaluate(theta, state.loss)[0, GRADIENT:]
            state.step(gradient, len(rows))

    def _step_on_device(self, state: OptimizerState, order: Tensor) -> None:
        """Take a whole epoch, for which the optimizer's state makes one trip to the device and back."""
        block, batch = self._block, state.rule.batch
        device, n_steps = block.device, -(-len(order) // batch)
        at_once = min(max(_CACHED_CELLS // (batch * block.basis.size), 1), _LAUNCH_STEPS)
        rates, path = sent(state.rates(n_steps)[0], device), state.room_in_path(n_steps)
        vectors = sent([state.get(row) for row in range(len(state.vectors))], device)
        counters, numbers = sent(state.counters, device), step_numbers(state.rule, state.loss, device)
        for first in range(0, n_steps, at_once):
            steps = slice(first, first + at_once)
            rows = order[first * batch : (first + at_once) * batch]
            tile = *self._tile(rows), self._offset_of(rows, state.loss)
            places = vectors.new_empty(path[steps].shape) if path.size else None
            own_rates = rates[steps] if len(rates) > 1 else rates
            take_steps(tile, state.loss, state.rule, numbers, vectors, counters, own_rates, places)
            if path.size:
                path[steps] = block.to_host(places)
        for row, values in enumerate(block.to_host(vectors)):
            state.put(row, values)
        state.counters[:] = block.to_host(counters)


class GpuRows(MemoryRows):
    """One `GpuBlock`."""

    on_gpu = True

    def total(
        self, operation: Callable[[Block], T], merge: Callable[[T, T], T] = add, n_numbers: int = 0
    ) -> T:
        with within_memory():
            return super().total(operation)

    @within_memory()
    def _apply(self, change: Change, costly: bool) -> None:
        super()._apply(change, costly)

    @within_memory()
    def for_steps(self, change: np.ndarray | Whitening | None = None) -> StepRows:
        return _GuardedSteps(self.block.for_steps(change))

    @within_memory()
    def cholesky_inverse(self, matrix: np.ndarray) -> np.ndarray | None:
        if len(matrix) <= _HOST_FACTOR:
            return None
        upper, failed = torch.linalg.cholesky_ex(sent(matrix, self.block.device), upper=True)
        if failed:
            return None
        identity = upper.new_ones(len(upper)).diag()
        return self.block.to_host(torch.linalg.solve_triangular(upper, identity, upper=True))


class _GuardedSteps(MemorySteps):
    """Steps that explain it if the GPU's memory runs out."""

    @within_memory()
    def epoch(self, state: OptimizerState) -> None:
        super().epoch(state)

    @within_memory()
    def longest_row(self) -> float:
        return super().longest_row()
