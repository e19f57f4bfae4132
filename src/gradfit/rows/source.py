"""A source of rows: blocks that can be visited, wherever they are kept.

A kind of source provides `map`, `_derived` and `epoch`. Everything that descent asks is built on those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add, methodcaller
from typing import Any, Self, TypeVar

import numpy as np

from gradfit.errors import GAP_REMEDY, InputError
from gradfit.problem.basis import Basis
from gradfit.problem.features import CodedFeatures
from gradfit.problem.loss import Loss
from gradfit.rows.block import RESIDUAL_BINS, Block, Ranges, Size
from gradfit.rows.dense import DenseBlock, whitened
from gradfit.rows.walk import Walk

T = TypeVar("T")
Change = Callable[[Block], Block]
PROBE_ROWS = 256
_TENTH = np.linspace(-0.0499, 0.0501, 11)


def make_block(x: Any, y: Any, w: Any, basis: Basis, n_jobs: int | None = None, ids: Any = 0) -> Block:
    """The block for `gradfit.problem.features.Features`."""
    if isinstance(x, np.ndarray | tuple):
        return DenseBlock(x, y, w, basis, n_jobs, ids)
    from gradfit.rows.sparse import SparseBlock

    return SparseBlock(x.tocsr() if isinstance(x, CodedFeatures) else x, y, w, basis, n_jobs, ids)


def stacked(chunks: Sequence[tuple[Any, np.ndarray, np.ndarray]], basis: Basis, n_jobs: int | None) -> Block:
    """One block, row by row in memory, from the `x`, `y` and `w` of several."""
    inputs = [np.column_stack(x) if isinstance(x, tuple) else x for x, _, _ in chunks]
    if all(isinstance(x, np.ndarray) for x in inputs):
        x = np.ascontiguousarray(np.concatenate(inputs))
    else:
        from scipy import sparse

        x = sparse.vstack(
            [x.tocsr() if isinstance(x, CodedFeatures) else sparse.csr_array(x) for x in inputs], format="csr"
        )
    y = np.concatenate([y for _, y, _ in chunks if y.size] or [chunks[0][1]], axis=1)
    w = None
    if any(len(w) for _, _, w in chunks):
        w = np.concatenate(
            [w if len(w) else np.ones(x.shape[0]) for x, (_, _, w) in zip(inputs, chunks, strict=True)]
        )
    return make_block(x, np.ascontiguousarray(y), w, basis, n_jobs)


class Rows(ABC):
    on_gpu = False
    most_lanes = 1  # for `Walk.lanes`
    visit_time = 0.0  # what any pass costs beyond its arithmetic, in the units of `Size.pass_time`

    def __init__(
        self, basis: Basis, n_targets: int, sparse: bool, names: Callable[[], Sequence[str]]
    ) -> None:
        """`names` gives the names of the inputs and then of the targets, for messages."""
        self.basis, self.n_targets, self.sparse, self.names = basis, n_targets, sparse, names
        self._size: Size | None = None

    @abstractmethod
    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        """`operation` of each block, in the table's order."""

    @abstractmethod
    def _derived(self, change: Change, costly: bool) -> dict[str, Any]:
        """The attributes that differ in a source whose blocks are `change` of these. A costly change is worth
        keeping the result of, where there is room."""

    @abstractmethod
    def epoch(self, walk: Walk) -> None:
        """Take every row once. The source must come from `for_steps` or `whitened`."""

    def total(self, operation: Callable[[Block], T], merge: Callable[[T, T], T] = add) -> T:
        return reduce(merge, self.map(operation))

    def derive(self, change: Change, costly: bool = False, **attributes: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, **self._derived(change, costly), **attributes)
        return twin

    @property
    def size(self) -> Size:
        if self._size is None:
            self._size = self.total(methodcaller("size"), _add_sizes)
        return self._size

    def probe(self) -> Ranges:
        """The ranges of a few rows from all over the table."""
        return self.ranges(max(self.size.weighted_rows // PROBE_ROWS, 1))

    def ranges(self, step: int = 1) -> Ranges:
        return self.total(methodcaller("ranges", step), Ranges.merge)

    def evaluate(self, theta: np.ndarray, loss: Loss, precise: bool = False) -> np.ndarray:
        return np.asarray(self.total(methodcaller("evaluate", theta, loss, precise)))

    def value(self, theta: np.ndarray, loss: Loss) -> np.ndarray:
        return np.asarray(self.total(methodcaller("value", theta, loss)))

    def gram(self, origin: np.ndarray, step: int = 1) -> np.ndarray:
        return np.asarray(self.total(methodcaller("gram", origin, step)))

    def moments(self, origin: np.ndarray) -> np.ndarray:
        return np.asarray(self.total(methodcaller("moments", origin)))

    def target_moments(self, origin: np.ndarray) -> np.ndarray:
        return np.asarray(self.total(methodcaller("target_moments", origin)))

    def target_squares(self) -> float:
        return float(self.total(methodcaller("target_squares")))

    def residual_size(self, theta: np.ndarray, quantile: float, unit: float) -> float:
        """About that weighted quantile of |residual|, which is expected between 1e-12 and 1e6 units. It is
        the mean over a tenth of the rows, which unlike any one place moves smoothly with the weights."""
        below = np.concatenate([[0.0], np.cumsum(self.total(methodcaller("residual_weights", theta, unit)))])
        return float(np.interp((quantile + _TENTH) * below[-1], below, RESIDUAL_BINS).mean()) * unit

    def longest_row(self) -> float:
        return float(self.total(methodcaller("longest_row"), max))

    def weighted_terms(self) -> np.ndarray | None:
        """All of (√W·A)ᵀ, if the rows are dense and at hand."""
        return None

    def whitening(self, matrix: np.ndarray, tol: float) -> np.ndarray | None:
        """W with W·Wᵀ = matrix⁻¹, if the rows' device finds it sooner than the host would, and the matrix,
        scaled to a unit diagonal, has no eigenvalue below `tol`."""
        return None

    def gathered(self) -> tuple[Any, np.ndarray, np.ndarray] | None:
        """Copies of the inputs, targets and weights, if they are at hand."""
        return None

    def burst(self, walk: Walk, count: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray] | None:
        """`DenseBlock.epochs`, if the table is so small that it pays."""
        return None

    def with_basis(self, basis: Basis) -> Self:
        return self.derive(methodcaller("with_basis", basis), self.sparse, basis=basis)

    def with_targets(self, targets: slice) -> Self:
        return self.derive(
            methodcaller("with_targets", targets), n_targets=len(range(self.n_targets)[targets])
        )

    def curved_at(self, theta: np.ndarray, loss: Loss) -> Self:
        return self.derive(methodcaller("curved_at", theta, loss), True, _size=None)

    def part(self, fraction: float, first: int, held_out: bool) -> Self:
        return self.derive(methodcaller("part", fraction, first, held_out), True, _size=None)

    def for_steps(self, scale: np.ndarray | None = None) -> Self:
        return self.derive(methodcaller("for_steps", scale), True)

    def whitened(self, matrix: np.ndarray, theta: np.ndarray) -> Self:
        return self.derive(lambda block: whitened(block, matrix, theta), True)

    def check_cells(self, first_row: int = 0) -> None:
        """Name the first NaN or infinity, if there is one. Finite sums prove that there is none, so this is
        called only after sums that were not."""
        before = first_row
        for n_rows, bad in self.map(lambda block: (block.n_rows, block.first_bad())):
            if bad:
                what, remedy = (
                    ("NaN", GAP_REMEDY) if np.isnan(bad.value) else ("infinity", "Correct that cell.")
                )
                raise InputError(
                    f"Column {self.names()[bad.column]!r} has {what} in row {before + bad.row} "
                    f"(counting from 0). {remedy}"
                )
            before += n_rows

    def require_finite(self, sums: np.ndarray) -> np.ndarray:
        if not np.isfinite(sums).all():
            self.check_cells()
            raise InputError(
                "The numbers are too large: their squares overflow. Rescale the columns, the target and the "
                "weights to lie within 1e-150 to 1e150, or lower the degree."
            )
        return sums


def _add_sizes(a: Size, b: Size) -> Size:
    return Size(*map(add, a, b))


class MemoryRows(Rows):
    """One block."""

    def __init__(self, block: Block, names: Callable[[], Sequence[str]]) -> None:
        super().__init__(block.basis, len(block.y), block.sparse, names)
        self.block = block

    def map(self, operation: Callable[[Block], T]) -> Iterable[T]:
        return (operation(self.block),)

    def _derived(self, change: Change, costly: bool) -> dict[str, Any]:
        return {"block": change(self.block)}

    def epoch(self, walk: Walk) -> None:
        self.block.walk(walk)
        walk.finish()

    def gathered(self) -> tuple[Any, np.ndarray, np.ndarray] | None:
        return self.block.copied_inputs(), self.block.y.copy(), self.block.w.copy()

    def weighted_terms(self) -> np.ndarray | None:
        if type(block := self.block) is not DenseBlock:
            return None
        return block.terms() * np.sqrt(block.w) if len(block.w) else block.terms()

    def burst(self, walk: Walk, count: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray] | None:
        if type(block := self.block) is not DenseBlock or (time := self.size.pass_time) > 1e5:
            return None
        count = min(count, 1 + int(1e7 / (time + 20 * block.n_rows)))
        return block.epochs(walk, count, self.size.weight, low, high)
