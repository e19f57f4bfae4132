"""Rows on a GPU. Sums the size of θ, Gram matrices and a walk's state are all that leave it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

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
from gradfit.problem.basis import Basis
from gradfit.problem.loss import Loss
from gradfit.rows.block import RESIDUAL_BINS, BadCell, Block, Ranges, Size
from gradfit.rows.dense import plain_basis
from gradfit.rows.source import Change, MemoryRows, T
from gradfit.rows.walk import Walk

MAX_TERMS = 16_384  # a kernel holds a whole row at once
_TILE_CELLS = 1 << 25
_CACHED_CELLS = 1 << 21  # rows gathered for steps are read back from the GPU's second-level cache
_LAUNCH_STEPS = 4096  # at most, since Ctrl-C waits for the launches that are queued
_BATCH_CELLS = 1 << 21  # a larger batch is worth the whole GPU, and a launch of its own
_HOST_ORDER = 1 << 16  # up to this many rows are shuffled sooner by the host
_HOST_FACTOR = 256  # and a Gram matrix of up to this many columns is factored sooner there


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The data and its working space do not fit in the GPU's free memory. Fit it from the host with "
            "device='cpu': a pass there takes no longer than sending the rows to the GPU would."
        ) from error


def _height(columns: int) -> int:
    return max(_TILE_CELLS // columns, 1)


class GpuBlock(Block):
    """`x` is a 2-D tensor of float32 or float64, of any layout. `y` and `w` are contiguous float64 tensors on
    the same device, and whatever has a value for each row is returned as one too."""

    x: Tensor
    y: Tensor
    w: Tensor
    xp = torch

    def __init__(self, x: Tensor, y: Tensor, w: Tensor, basis: Basis) -> None:
        if basis.size - 1 > MAX_TERMS:
            raise InputError(
                f"The GPU takes up to {MAX_TERMS:,} terms, and this model has {basis.size - 1:,}. "
                "Pass data on the host, with device='cpu'."
            )
        super().__init__(x, len(x), None, None, basis, None, 0)
        nothing = x.new_empty((0, len(x)), dtype=torch.float64)
        self.y, self.w = nothing if y is None else y, nothing.flatten() if w is None else w
        self.device, self._recipe = x.device, Recipe.of(basis, x.device)

    def fetched(self, sums: Tensor) -> np.ndarray:
        return np.ascontiguousarray(sums.cpu().numpy())

    def _changed(self, names: set[str]) -> None:
        if "basis" in names:
            self._recipe = Recipe.of(self.basis, self.device)

    @property
    def _weights(self) -> Tensor:
        return self.w if len(self.w) else None

    def times(self) -> tuple[float, float]:
        """Estimates for a GPU that reads 3 TB and does 40 trillion float64 operations a second."""
        size = self.basis.size
        read, products = self.n_rows * size * self.x.element_size() / 3e3, self.n_rows * size * size / 2e4
        written = 0 if size < FUSED_COLUMNS else self.n_rows * size * 16 / 3e3
        return 1e5 + read, 1e5 + read + written + products

    def size(self) -> Size:
        if not len(self.w):
            return super().size()
        return Size(self.n_rows, float(self.w.sum()), int(self.w.count_nonzero()), *self.times())

    def evaluate(self, theta: np.ndarray, loss: Loss, precise: bool = False) -> np.ndarray:
        y = self.y if len(self.y) else None
        return self.fetched(loss_sums(self.x, self._recipe, y, self._weights, theta, loss))

    def predict(self, theta: np.ndarray) -> Tensor:
        return predictions(self.x, self._recipe, theta)

    def _all_rows(self) -> Tensor:
        return torch.arange(self.n_rows, device=self.device)

    def _picks(self, step: int) -> Tensor:
        """One weighted row from each stretch of `step`, the same on every call. None stands for all rows."""
        rows = self.w.nonzero()[:, 0] if len(self.w) and not self.w.all() else None
        count, device = self.n_rows if rows is None else len(rows), self.device
        if step == 1 or count < step:
            return rows
        generator = torch.Generator(device).manual_seed(0)
        picks = torch.randint(step, (count // step,), generator=generator, device=device)
        picks += torch.arange(0, len(picks) * step, step, device=device)
        return picks if rows is None else rows[picks]

    def _pieces(self, picks: Tensor, columns: int) -> Iterable[Tensor]:
        rows = self._all_rows() if picks is None else picks
        return rows.split(_height(columns)) if len(rows) else ()

    def terms_of(self, rows: Tensor, columns: int) -> Tensor:
        """A[rows], filled up to `columns` with zeros."""
        return design_rows(self.x, self._recipe, None, None, None, rows, columns)

    def gram(self, origin: np.ndarray, step: int = 1) -> np.ndarray:
        size, picks = self.basis.size + len(origin), self._picks(step)
        given = (
            self.x,
            self._recipe,
            self.y,
            self._weights,
            sent(origin, self.device) if len(origin) else None,
        )
        if size <= FUSED_COLUMNS:
            return self.fetched(fused_gram(*given, picks, size))
        gram = self.y.new_zeros((size + -size % 8,) * 2)  # cuBLAS is fastest on aligned rows
        for rows in self._pieces(picks, size):
            tile = design_rows(*given, rows, len(gram))
            gram.addmm_(tile.T, tile)
        return self.fetched(gram[:size, :size])

    def _moments_of(self, values: Tensor, rows: Any) -> Tensor:
        """Σw·v and Σw·v² for each row v of `values`, which has a column for each of `rows`."""
        weighted = values * self.w[rows] if len(self.w) else values
        return torch.stack([weighted.sum(1), (weighted * values).sum(1)])

    def term_moments(self) -> np.ndarray:
        size = self.basis.size
        parts = (self._moments_of(self.terms_of(rows, size).T, rows) for rows in self._pieces(None, size))
        return self.fetched(sum(parts, self.y.new_zeros((2, size))))

    def target_moments(self, origin: np.ndarray) -> np.ndarray:
        centred = self.y[: len(origin)] - sent(origin, self.device)[:, None]
        return self.fetched(self._moments_of(centred, slice(None)))

    def target_squares(self) -> float:
        return float(self._moments_of(self.y, slice(None))[1].sum())

    def ranges(self, step: int = 1) -> Ranges:
        columns = self.x.shape[1] + len(self.y)
        ranges = Ranges(np.full(columns, np.inf), np.full(columns, -np.inf), np.zeros(columns), 0.0)
        for rows in self._pieces(self._picks(step), columns):
            ones = self.y.new_ones((len(rows), 1))
            cells = torch.cat([self.x[rows], self.y[:, rows].T, ones], 1)
            sums = (cells * self.w[rows, None] if len(self.w) else cells).sum(0)
            low, high, total = self.fetched(torch.stack([*cells.aminmax(dim=0), sums]))
            ranges = ranges.merge(Ranges(low[:-1], high[:-1], total[:-1], total[-1]))
        return ranges

    def residual_weights(self, theta: np.ndarray, unit: float) -> np.ndarray:
        """From a running total in whole units. In floating point, a GPU's would not repeat."""
        sizes: Tensor = self.residuals(theta)[0]
        sizes, order = (sizes.abs() / unit).sort(stable=True)
        below = torch.searchsorted(sizes, sent(np.r_[RESIDUAL_BINS[:-1], np.inf], sizes.device))
        if not len(self.w):
            return np.diff(self.fetched(below)).astype(float)
        share = float(self.w.sum()) / 2**62
        totals = torch.cat([below.new_zeros(1), (self.w[order] / share).long().cumsum(0)])
        return np.diff(self.fetched(totals[below])) * share

    def times_matrix(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return self.terms_of(rows, len(matrix)) @ matrix

    def for_steps(self, scale: np.ndarray | None = None) -> Block:
        return GpuSteps(self, self.y, None if scale is None else np.r_[1.0, scale])

    def longest_row(self) -> float:
        return self.for_steps().longest_row()

    def curved_at(self, theta: np.ndarray, loss: Loss) -> Self:
        curved = loss.curved_at(self.residuals(theta)[0])
        return self.but(w=curved * self.w if len(self.w) else curved.double())

    def row_ids(self) -> Tensor:
        return self.ids if torch.is_tensor(self.ids) else self._all_rows().double()

    def part(self, fraction: float, first: int, held_out: bool) -> Self:
        return self.take((self._held_out(fraction, first) == held_out).nonzero()[:, 0])

    def take(self, rows: Tensor) -> Self:
        y, w = self.y[:, rows].contiguous(), self.w[rows] if len(self.w) else self.w
        return self.but(x=self._inputs_of(rows), n_rows=len(rows), y=y, w=w, ids=self.row_ids()[rows])

    def _inputs_of(self, rows: Tensor) -> Tensor:
        return self.x[rows]

    def copied_inputs(self) -> Tensor:
        return self.x.to(torch.float64, copy=True)

    def _bad_input(self) -> BadCell | None:
        return _first_bad(self.x, 0)

    def first_bad(self) -> BadCell | None:
        return min(filter(None, [self._bad_input(), _first_bad(self.y.T, self.x.shape[1])]), default=None)


def _first_bad(table: Tensor, first_column: int) -> BadCell | None:
    height = _height(table.shape[1] + 1)
    for start in range(0, len(table), height):
        if (bad := ~table[start : start + height].isfinite()).any():
            row, column = divmod(int(bad.flatten().byte().argmax()), table.shape[1])
            return BadCell(start + row, first_column + column, float(table[start + row, column]))
    return None


class GpuSteps(GpuBlock):
    """Rows for a walk, which exist only a tile at a time. It serves only `walk` and `longest_row`.

    The whole GPU gathers a tile, in the epoch's order, for the one program that takes the steps."""

    def __init__(self, block: GpuBlock, y: Tensor, change: np.ndarray | None) -> None:
        """The rows are A times `change`, which is a factor for each column, or a matrix."""
        self.__dict__.update(block.__dict__, y=y)
        self._width = block.basis.size if change is None else change.shape[-1]
        self._pitch = self._width + self._width % 2  # so that every row is aligned to 16 bytes
        self._change = None
        if change is not None:
            spare = [(0, 0)] * (change.ndim - 1) + [(0, self._pitch - self._width)]
            self._change = sent(np.pad(change, spare), self.device)

    def _tile(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self._change is None:
            a = self.terms_of(rows, self._pitch)
        elif self._change.ndim == 1:
            a = self.terms_of(rows, self._pitch).mul_(self._change)
        else:
            a = self.times_matrix(self._change, rows)
        return a, self.y[:, rows], self.w[rows] if len(self.w) else None

    def longest_row(self) -> float:
        tiles = map(self._tile, self._pieces(None, self.basis.size))
        lengths = (a[:, 1:].square().sum(1) * (1.0 if w is None else w) for a, _, w in tiles)
        return max((float(each.max()) for each in lengths), default=0.0)

    def _order(self, walk: Walk) -> Tensor:
        device = self.device
        if not walk.shuffles:
            return self._all_rows()
        if self.n_rows <= _HOST_ORDER:
            return torch.tensor(walk.order(self.n_rows).astype(np.int64), device=device)
        walk.order(2)  # moves the seed on
        generator = torch.Generator(device).manual_seed(int(walk.seed[0]))
        return torch.randperm(self.n_rows, generator=generator, device=device)

    def walk(self, walk: Walk) -> None:
        order, batch = self._order(walk), walk.rule.batch
        if batch * self.basis.size <= _BATCH_CELLS:
            self.steps(walk, order)
            return
        for rows in order.split(batch):
            theta, gradient = walk.get(THETA)[None], np.zeros(self._width)
            for a, y, w in map(self._tile, self._pieces(rows, self.basis.size)):
                tile = GpuBlock(a[:, 1 : self._width], y, w, plain_basis(self._width - 1))
                gradient += tile.evaluate(theta, walk.loss)[0, GRADIENT:]
            walk.step(gradient, len(rows))

    def steps(self, walk: Walk, order: Tensor) -> None:
        """A whole epoch. The walk's state makes one trip to the device and back."""
        device, batch = self.device, walk.rule.batch
        count = -(-len(order) // batch)
        at_once = min(max(_CACHED_CELLS // (batch * self.basis.size), 1), _LAUNCH_STEPS)
        rates, path = sent(walk.rates(count)[0], device), walk.room_in_path(count)
        state = sent([walk.get(row) for row in range(len(walk.state))], device)
        counters, numbers = sent(walk.counters, device), step_numbers(walk.rule, walk.loss, device)
        for first in range(0, count, at_once):
            steps, tile = slice(first, first + at_once), self._tile(order[first * batch :][: at_once * batch])
            places = state.new_empty(path[steps].shape) if path.size else None
            own_rates = rates[steps] if len(rates) > 1 else rates
            take_steps(tile, walk.loss, walk.rule, numbers, state, counters, own_rates, places)
            if path.size:
                path[steps] = self.fetched(places)
        for row, values in enumerate(self.fetched(state)):
            walk.put(row, values)
        walk.counters[:] = self.fetched(counters)


class GpuRows(MemoryRows):
    """One `GpuBlock`."""

    on_gpu = True

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        with within_memory():
            return super().map(operation)

    def _derived(self, change: Change, costly: bool) -> dict[str, Any]:
        with within_memory():
            return super()._derived(change, costly)

    def epoch(self, walk: Walk) -> None:
        with within_memory():
            super().epoch(walk)

    def whitening(self, matrix: np.ndarray, tol: float) -> np.ndarray | None:
        if len(matrix) <= _HOST_FACTOR:
            return None
        with within_memory():
            there = sent(matrix, self.block.device)
            upper, failed = torch.linalg.cholesky_ex(there, upper=True)
            inverse = torch.linalg.solve_triangular(upper, there.new_ones(len(there)).diag(), upper=True)
            trace = there.diagonal() @ inverse.square().sum(1)  # at least 1 / the least scaled eigenvalue
            return self.block.fetched(inverse) if not failed and trace * tol < 1 else None

    def gathered(self) -> None:
        return None

    def whitened(self, matrix: np.ndarray, theta: np.ndarray) -> Self:
        change = np.pad(matrix, [(0, 0), (1, 0)])  # the walk's own intercept takes no part
        return self.derive(lambda block: GpuSteps(block, -block.residuals(theta), change))  # type: ignore[arg-type]
