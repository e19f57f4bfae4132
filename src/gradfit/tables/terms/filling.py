"""What `missing="fill"` learns from the training rows, and how it fills any rows afterwards.

A number, date or boolean takes its training mean. If it had gaps in training it also gets an indicator of
them, and the indicators follow all the other features. A category that had gaps gets a level for them. In
one that had none, a gap counts as the average level, as an unseen label does.

The kernels are imported where they are used, since Numba is slow to load and a schema alone needs none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gradfit.kernels.threads import parallel_map, split
from gradfit.problem.features import Features
from gradfit.tables.cells.coded import Labels
from gradfit.tables.terms.levels import GAP_LEVEL, UNSEEN, Levels

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ONLY_GAPS = Levels((GAP_LEVEL,), [1.0])  # of a category that had no label in training
_LANES = 64  # a single column is totalled as this many side by side, so that no sum waits for the last
_CELL_TIME = 1.0  # about the nanoseconds that a kernel takes for a cell


@dataclass(frozen=True)
class ColumnTotals:
    """What some rows contribute to the columns' means. Those of several runs of rows add up."""

    n_rows: int
    sums: np.ndarray  # of each column's cells that are not gaps
    gaps: np.ndarray

    @classmethod
    def empty(cls, n_columns: int, n_rows: int = 0) -> ColumnTotals:
        return cls(n_rows, np.zeros(n_columns), np.zeros(n_columns, np.int64))

    @classmethod
    def of_columns(cls, columns: Sequence[np.ndarray], n_jobs: int | None = 1) -> ColumnTotals:
        """Total one array for each column."""
        n_rows = len(columns[0]) if len(columns) else 0
        totals = cls.empty(len(columns), n_rows)

        def add(j: int) -> None:
            totals.sums[j], totals.gaps[j] = _sum_and_gaps(columns[j])

        parallel_map(add, range(len(columns)), _threads_for(n_rows, n_jobs))
        return totals

    @classmethod
    def of_matrix(cls, x: np.ndarray | csr_array, n_jobs: int | None = 1) -> ColumnTotals:
        """Total an array of rows, or a sparse matrix that stores each entry once."""
        from gradfit.kernels.gaps import add_column_totals

        n_rows, n_columns = x.shape
        if not isinstance(x, np.ndarray):
            sums = np.bincount(x.indices, np.where(np.isfinite(x.data), x.data, 0.0), n_columns)
            return cls(n_rows, sums, np.bincount(x.indices[np.isnan(x.data)], minlength=n_columns))
        if _is_by_column(x):
            return cls.of_columns(list(x.T), n_jobs)

        def of_rows(span: tuple[int, int]) -> ColumnTotals:
            rows = _as_kernels_read(x[slice(*span)])
            totals = cls.empty(n_columns, len(rows))
            add_column_totals(rows, totals.sums, totals.gaps)
            return totals

        return sum(parallel_map(of_rows, split(n_rows, x.size * _CELL_TIME), n_jobs), cls.empty(n_columns))

    def __add__(self, other: ColumnTotals) -> ColumnTotals:
        return ColumnTotals(self.n_rows + other.n_rows, self.sums + other.sums, self.gaps + other.gaps)

    @property
    def means(self) -> np.ndarray:
        """Each column's mean, or 0 if it has nothing but gaps."""
        return np.asarray(self.sums / np.maximum(self.n_rows - self.gaps, 1))


@dataclass(frozen=True, eq=False)
class Filling:
    """How a model fills its columns' gaps."""

    values: np.ndarray  # what each column's gap becomes: its mean, or a level's code
    gaps: np.ndarray  # how many each column had in training
    marked: np.ndarray  # the columns that have an indicator

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Filling):
            return False
        return np.array_equal(self.values, other.values) and np.array_equal(self.gaps, other.gaps)

    def fill_columns(
        self, columns: Sequence[np.ndarray] | np.ndarray, n_jobs: int | None = 1, training: bool = False
    ) -> Sequence[np.ndarray] | np.ndarray:
        """Return the columns without gaps, and then the indicators. A column with no gap is not copied.

        The `training` rows need no search for gaps, since they have been counted."""
        from gradfit.kernels.gaps import write_filled_column

        if not len(columns):  # as for y ~ 1, where an array without columns still tells the number of rows
            return columns
        filled, n_rows = list(columns), len(columns[0])
        to_fill = [j for j, count in enumerate(self.gaps) if count or (not training and _has_gap(filled[j]))]
        # Memory is mapped faster for one large array than for many.
        room = np.empty((2, len(to_fill), n_rows))
        copies = dict(zip(to_fill, room[0], strict=True))
        indicators = dict(zip(to_fill, room[1], strict=True))

        def write(j: int) -> None:
            write_filled_column(_as_kernels_read(columns[j]), self.values[j], copies[j], indicators[j])
            filled[j] = copies[j]

        parallel_map(write, to_fill, _threads_for(n_rows, n_jobs))
        return filled + [indicators[j] for j in self.marked]

    def fill_matrix(
        self, x: np.ndarray | csr_array, n_jobs: int | None = 1, training: bool = False
    ) -> Features:
        """`fill_columns` for rows that hold no category. A sparse matrix must store each entry once."""
        from gradfit.kernels.gaps import write_filled

        if not isinstance(x, np.ndarray):
            return self._fill_sparse(x)
        if not len(self.marked) and (training or not _has_gap(x)):
            return x
        if _is_by_column(x):
            return tuple(map(_as_kernels_read, self.fill_columns(x.T, n_jobs, training)))
        out = np.empty((len(x), x.shape[1] + len(self.marked)))

        def write(span: tuple[int, int]) -> None:
            rows = slice(*span)
            write_filled(_as_kernels_read(x[rows]), self.values, self.marked, out[rows])

        parallel_map(write, split(len(x), out.size * _CELL_TIME), n_jobs)
        return out

    def _fill_sparse(self, x: csr_array) -> csr_array:
        from scipy.sparse import csr_array, hstack

        missing = np.isnan(x.data)
        data = np.where(missing, self.values[x.indices], x.data)
        filled = csr_array((data, x.indices, x.indptr), x.shape)
        if not len(self.marked):
            return filled
        indicators = csr_array((missing.astype(np.float64), x.indices, x.indptr), x.shape)[:, self.marked]
        indicators.eliminate_zeros()
        return hstack([filled, indicators], format="csr")


def gap_code(levels: Levels) -> int:
    """Return the code of the level for gaps, or UNSEEN if there is none."""
    return int(levels.codes(Labels([GAP_LEVEL]))[0])


def with_gap_level(levels: Levels, share: float) -> Levels:
    """Return the levels with one for gaps, which were `share` of the rows. It comes last, if it is new."""
    shares, code = levels.shares * (1 - share), gap_code(levels)
    if code == UNSEEN:
        return Levels((*levels.names, GAP_LEVEL), np.append(shares, share), levels.declared)
    shares[code] += share
    return Levels(levels.names, shares, levels.declared)


def _sum_and_gaps(column: np.ndarray) -> tuple[float, int]:
    from gradfit.kernels.gaps import add_column_totals

    cells, lanes = _as_kernels_read(column), ColumnTotals.empty(_LANES)
    whole = len(cells) - len(cells) % _LANES
    add_column_totals(cells[:whole].reshape(-1, _LANES), lanes.sums, lanes.gaps)
    add_column_totals(cells[None, whole:], lanes.sums, lanes.gaps)
    return lanes.sums.sum(), lanes.gaps.sum()


def _has_gap(cells: np.ndarray) -> bool:
    return cells.dtype.kind == "f" and bool(np.isnan(cells.min(initial=0)))


def _threads_for(n_rows: int, n_jobs: int | None) -> int | None:
    """Columns are shared among threads only if one of them is work enough to be split."""
    return n_jobs if len(split(n_rows, n_rows * _CELL_TIME)) > 1 else 1


def _is_by_column(x: np.ndarray) -> bool:
    """Whether the columns lie one after another in memory, and are long enough to be taken singly."""
    return x.flags.f_contiguous and len(x) > x.shape[1]


def _as_kernels_read(cells: np.ndarray) -> np.ndarray:
    """Return cells as contiguous float64, so that the kernels are compiled for only one kind of array."""
    return np.ascontiguousarray(cells, np.float64)
