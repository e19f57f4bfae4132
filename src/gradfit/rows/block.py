"""A block: some rows in one memory, with their targets and weights, seen in a basis."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from gradfit.kernels.loss import VALUE
from gradfit.kernels.threads import parallel_map, split
from gradfit.kernels.tiles import spread_rows
from gradfit.optimizers import Constants
from gradfit.problem.basis import Basis
from gradfit.problem.loss import Loss
from gradfit.rows.walk import Walk


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view: it guards the caller's data, and spares Numba a second compilation."""
    if not isinstance(array, np.ndarray):
        return array  # a GPU's
    view = array.view()
    view.setflags(write=False)
    return view


ALL_ROWS = np.zeros(0, np.int64)
NO_TARGETS, NO_WEIGHTS, NO_PREDICTIONS = frozen(np.zeros((0, 0))), frozen(np.zeros(0)), np.zeros((0, 0))
RESIDUAL_BINS = np.concatenate([[0.0], np.exp2(np.arange(-40 * 8, 20 * 8 + 1) / 8)])


class Size(NamedTuple):
    rows: int
    weight: float
    weighted_rows: int  # those of positive weight
    pass_time: float  # rough nanoseconds on one core: they steer choices, and only their ratios matter
    gram_time: float


class Ranges(NamedTuple):
    """Of each input, then each target, over rows of positive weight."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray  # weighted
    weight: float

    def merge(self, other: "Ranges") -> "Ranges":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Ranges(low, high, self.total + other.total, self.weight + other.weight)


class BadCell(NamedTuple):
    row: int
    column: int  # targets count on from the last input
    value: float


class Block(ABC):
    """Every sum that a block returns adds up over blocks. "Terms" are those of `basis`, and A = [1,
    terms]."""

    sparse = False
    run = 1  # how many neighbouring rows cost no more to fetch than one
    xp: Any = np  # the library, and the device, of whatever has a value for each row
    device: Any = "cpu"

    def __init__(
        self, x: Any, n_rows: int, y: Any, w: Any, basis: Basis, n_jobs: int | None, ids: Any
    ) -> None:
        """`y` is float64 (targets, rows) or None, and `w` float64 or None. `ids` numbers the rows within
        their table: an array, or the number of the first."""
        self.x, self.n_rows, self.basis, self.n_jobs, self.ids = x, n_rows, basis, n_jobs, ids
        self.y = NO_TARGETS if y is None else frozen(y)
        self.w = NO_WEIGHTS if w is None else frozen(w)

    # What each kind of storage provides.

    @abstractmethod
    def times(self) -> tuple[float, float]:
        """`Size.pass_time` and `Size.gram_time`."""

    @abstractmethod
    def evaluate(self, theta: np.ndarray, loss: Loss, precise: bool = False) -> np.ndarray:
        """For each target, the sums that `gradfit.kernels.loss` lists. Without targets, y is taken as 0."""

    @abstractmethod
    def predict(self, theta: np.ndarray) -> np.ndarray:
        """A·θ, as (targets, rows)."""

    @abstractmethod
    def gram(self, origin: np.ndarray, step: int = 1) -> np.ndarray:
        """BᵀWB for B = [A, y − origin], over one weighted row in `step`. An empty origin leaves y out."""

    @abstractmethod
    def term_moments(self) -> np.ndarray:
        """Σw·a and Σw·a² for each column a of A."""

    @abstractmethod
    def ranges(self, step: int = 1) -> Ranges:
        """Over one weighted row in `step`."""

    @abstractmethod
    def times_matrix(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A[rows]·matrix, row by row in memory."""

    @abstractmethod
    def longest_row(self) -> float:
        """The largest w·‖terms‖²."""

    @abstractmethod
    def for_steps(self, scale: np.ndarray | None = None) -> "Block":
        """A block that can take `steps` on these terms, each times `scale`."""

    @abstractmethod
    def _inputs_of(self, rows: np.ndarray) -> Any:
        """A copy of some rows of `x`."""

    @abstractmethod
    def copied_inputs(self) -> Any:
        """All of `x`, as a new 2-D or CSR array of float64."""

    @abstractmethod
    def _bad_input(self) -> BadCell | None: ...

    def steps(self, walk: Walk, order: np.ndarray) -> None:
        """Walk through the rows of `order`. Only a block made by `for_steps` need be able to."""
        raise NotImplementedError

    def fetched(self, sums: Any) -> np.ndarray:
        """A small array of `xp`'s, in NumPy."""
        return np.asarray(sums)

    def _changed(self, names: set[str]) -> None:  # noqa: B027
        """Drop whatever was worked out from the attributes that `but` has replaced."""

    # What follows from that.

    def but(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, **changes)
        twin._changed(set(changes))
        return twin

    def size(self) -> Size:
        if not len(self.w):
            return Size(self.n_rows, float(self.n_rows), self.n_rows, *self.times())
        return Size(self.n_rows, float(self.w.sum()), int(np.count_nonzero(self.w)), *self.times())

    def value(self, theta: np.ndarray, loss: Loss) -> np.ndarray:
        """The summed loss alone, for each target."""
        return self.evaluate(theta, loss)[:, VALUE]

    def moments(self, origin: np.ndarray) -> np.ndarray:
        """The first row and the diagonal of `gram`."""
        return np.hstack([self.term_moments(), self.target_moments(origin)])

    def target_moments(self, origin: np.ndarray) -> np.ndarray:
        y = self.y[: len(origin)].reshape(len(origin), self.n_rows) - origin[:, None]
        weighted = y * self.w if len(self.w) else y
        return np.array([weighted.sum(1), np.einsum("ki,ki->k", weighted, y)])

    def target_squares(self) -> float:
        """Σw·y², over all targets."""
        return float(np.einsum("ki,ki", self.y * self.w if len(self.w) else self.y, self.y))

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """prediction − y"""
        residuals = self.predict(theta)
        residuals -= self.y
        return residuals

    def residual_weights(self, theta: np.ndarray, unit: float) -> np.ndarray:
        """The weight of the rows whose |residual| / unit falls in each of `RESIDUAL_BINS`."""
        size = np.maximum(abs(self.residuals(theta)[0]) / unit, 1e-300)
        bins = np.clip(np.log2(size) * 8 + (40 * 8 + 1), 0, len(RESIDUAL_BINS) - 2).astype(np.intp)
        return np.bincount(bins, self.w if len(self.w) else None, len(RESIDUAL_BINS) - 1)

    def first_bad(self) -> BadCell | None:
        """The first cell that is NaN or infinite, with its row counted within this block."""
        found = [cell for cell in [self._bad_input()] if cell]
        for target, row in np.argwhere(~np.isfinite(self.y))[:1].tolist():
            found.append(BadCell(row, self.basis.terms.n_inputs + target, self.y[target, row]))
        return min(found, default=None)

    def with_basis(self, basis: Basis) -> Self:
        return self.but(basis=basis)

    def with_targets(self, targets: slice) -> Self:
        return self.but(y=self.y[targets])

    def curved_at(self, theta: np.ndarray, loss: Loss) -> Self:
        """With weight left only on the rows where the loss is curved."""
        curved = loss.curved_at(self.residuals(theta)[0])
        return self.but(w=frozen(curved * self.w if len(self.w) else curved.astype(float)))

    def take(self, rows: np.ndarray) -> Self:
        y = frozen(np.ascontiguousarray(self.y[:, rows])) if self.y.size else self.y
        w = frozen(self.w[rows]) if len(self.w) else self.w
        return self.but(x=self._inputs_of(rows), n_rows=len(rows), y=y, w=w, ids=self.row_ids()[rows])

    def row_ids(self) -> np.ndarray:
        return self.ids if isinstance(self.ids, np.ndarray) else np.arange(self.ids, self.ids + self.n_rows)

    def part(self, fraction: float, first: int, held_out: bool) -> Self:
        """The rows that are held out, or the rest."""
        return self.take(np.flatnonzero(self._held_out(fraction, first) == held_out))

    def _held_out(self, fraction: float, first: int) -> Any:
        """Steps of the golden ratio from row `first` spread them evenly, without a period or a list."""
        return (self.row_ids() - first) * 0.6180339887498949 % 1 < fraction

    def walk(self, walk: Walk) -> None:
        """Take every row once, in pieces short enough for Ctrl-C."""
        order = walk.order(self.n_rows)
        updating = (
            0 if self.sparse and walk.rule.optimizer == Constants() else self.basis.size / walk.rule.batch
        )
        piece = 1 + int(2e8 / (20 + updating + 4 * self.times()[0] / max(self.n_rows, 1)))
        for start in range(0, self.n_rows, piece):
            self.steps(walk, order[start : start + piece])

    def _sample(self, step: int) -> tuple[np.ndarray, int]:
        """One weighted row in `step`, and how many that is."""
        rows = np.flatnonzero(self.w) if len(self.w) and not self.w.all() else None
        count = self.n_rows if rows is None else len(rows)
        if step == 1 or count < step:
            return (ALL_ROWS, count) if rows is None else (rows, count)
        picks = spread_rows(count, step, self.run if count > 512 * step * self.run else 1)
        return picks if rows is None else rows[picks], len(picks)

    def _in_parts(self, part: Callable[[int, int], Any], count: int, time: float, most: int = 1 << 20) -> Any:
        """The sum of `part(start, stop)` over ranges that cover `count`, on this block's threads."""
        spans = split(count, time, most)
        if len(spans) == 1:
            return part(0, count)
        return reduce(np.ndarray.__iadd__, parallel_map(lambda span: part(*span), spans, self.n_jobs))
