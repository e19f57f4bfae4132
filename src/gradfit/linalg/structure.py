"""Which form a table's Hessian takes, by its structure and each form's cost; and which to try after that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block
from gradfit.rows.host import as_sparse
from gradfit.rows.source import Rows

if TYPE_CHECKING:
    from gradfit.rows.sparse import Pattern

MATRIX_TERMS = 8192  # a matrix of this many takes 512 MiB
_TALL_TABLE_FACTOR = 2  # times as many for a tall, dense table, which is itself larger than their matrix
_ROOT_CELLS = 1 << 28  # a dense table that is wide is copied whole, up to 2 GiB
_SPARSE_ROOT_CELLS = 1 << 25  # and a sparse one up to 256 MiB
_WIDE = 1.5  # terms for each row, from which the rows' kernel is quicker than the terms' matrix
_SINGULAR_VALUE_COST = 10  # times that of the kernel, which widely differing weights make too imprecise
_FEW_TERMS = 64  # whose matrix costs less than the kernel's extra steps, however few the rows
FEW_SPARSE_TERMS = 256  # whose matrix takes under a millisecond to factor
_CHEAP_MATRIX_TERMS = 1024  # about 10 ms: worth it for intervals and exact updates, whatever it saves
_FEW_SPARSE_ROWS = 20_000  # in which to look for categories would cost more than it could save
_BORDERED_PASSES = 7  # the least that it costs to look for them, and then to sum a border

_MOST_BORDER_TERMS = 256  # that are not indicators, and are treated as dense although they are not
_CATEGORY_SHARE = 0.4  # of the rows, that exclusive columns must cover to pass for a category
_FEW_PAIRS = 3  # in a row: so few are worth keeping whether or not there is a category
_MOST_PAIRS = 1 << 27  # 1.5 GiB, if no two are the same
_USUAL_PASSES = 100  # that conjugate gradients take with a diagonal preconditioner

# Measured nanoseconds.
_CUBE_TIME, _SQUARE_TIME = 0.007, 6  # of a Cholesky factor: its arithmetic, and writing out the matrix
_PAIR_TIME = 10
PASS_OVERHEAD = 1e5  # of the calls and the vector arithmetic around a pass
# A border may have as many cells as the table has entries, or this many, which cost little on any table.
_SMALL_BORDER_CELLS = 16 * FEW_SPARSE_TERMS**2
_DENSE_COLUMN_SHARE = 0.25  # of the rows. Where the border must shrink, it keeps the columns this full.


class Kind(Enum):
    """The forms, each of which has a file of that name."""

    DENSE = auto()
    LOW_RANK = auto()
    BORDERED = auto()
    DIAGONAL = auto()


@dataclass(frozen=True, eq=False)
class Structure:
    """A kind of form, and which parameters play which part in it (see `gradfit.linalg.bordered`)."""

    kind: Kind
    dense: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    eliminated: range = range(1, 1)
    n_pairs: float = np.inf  # of sparse entries that share a row
    written_out: bool = False  # whether a bordered form becomes a dense one once it has been measured


DENSE, LOW_RANK, DIAGONAL = Structure(Kind.DENSE), Structure(Kind.LOW_RANK), Structure(Kind.DIAGONAL)


def is_wide(n_rows: int, size: int) -> bool:
    return size > max(_WIDE * n_rows, _FEW_TERMS)


def fits_as_matrix(size: int) -> bool:
    return size <= MATRIX_TERMS


def factor_time(size: int) -> float:
    """Estimate how long it takes to write out a dense matrix and factor it, in the units of `Costs`."""
    return size**3 * _CUBE_TIME + size**2 * _SQUARE_TIME


def can_be_dense(rows: Rows) -> bool:
    """Whether there is room for the whole matrix."""
    size = rows.basis.size
    tall_and_dense = not rows.sparse and not is_wide(rows.size.rows, size)
    return size <= MATRIX_TERMS * (_TALL_TABLE_FACTOR if tall_and_dense else 1)


def direct_structure(rows: Rows, penalty: Penalty) -> Structure | None:
    """The form that has an exact factor whatever the columns are like, if there is room for one."""
    n_rows, size = rows.size.weighted_rows, rows.basis.size
    root_fits = n_rows * size <= (_SPARSE_ROOT_CELLS if rows.sparse else _ROOT_CELLS)
    if is_wide(n_rows, size) and root_fits and penalty.separable and not rows.on_gpu:
        return LOW_RANK
    return DENSE if can_be_dense(rows) else None


def direct_time(rows: Rows, structure: Structure) -> float:
    """Estimate how long it takes to measure a complete form and factor it."""
    n_rows, size = rows.size.weighted_rows, rows.basis.size
    if structure.kind is Kind.LOW_RANK:
        return n_rows * size * (_SQUARE_TIME + 2 * n_rows * _CUBE_TIME) + factor_time(n_rows)
    if structure.kind is Kind.BORDERED:
        return structure.n_pairs * _PAIR_TIME + rows.size.pass_time * len(structure.dense)
    return rows.size.gram_time + factor_time(size)


def choose_structure(
    rows: Rows, penalty: Penalty, needs_factor: bool = False, dense_up_to: int = FEW_SPARSE_TERMS
) -> Structure:
    """Choose the form of the Hessian of some rows.

    `needs_factor` is for methods that a diagonal preconditioner serves badly. A sparse table with no more
    than `dense_up_to` parameters gets a dense matrix, by whichever way is quicker."""
    direct, size = direct_structure(rows, penalty), rows.basis.size
    if direct is LOW_RANK and needs_factor and can_be_dense(rows):
        by_singular_values = _SINGULAR_VALUE_COST * direct_time(rows, LOW_RANK)
        if direct_time(rows, DENSE) < by_singular_values:
            direct = DENSE
    if not (rows.sparse and penalty.separable):
        return direct or DIAGONAL
    has_cheap_matrix = rows.size.gram_time <= _BORDERED_PASSES * rows.size.pass_time
    if direct and size <= dense_up_to and (rows.size.rows <= _FEW_SPARSE_ROWS or has_cheap_matrix):
        return direct

    pattern: Pattern = rows.total(_pattern, lambda a, b: a.merge(b), 4 * size)
    bordered = _partition(pattern, rows.size.rows)
    covered = pattern.counts[bordered.eliminated.start - 1 : bordered.eliminated.stop - 1].sum()
    has_category = len(bordered.eliminated) > 1 and covered >= _CATEGORY_SHARE * rows.size.rows
    if bordered.n_pairs <= (_MOST_PAIRS if has_category else _FEW_PAIRS * rows.size.rows):
        if direct and direct_time(rows, direct) < direct_time(rows, bordered):
            return direct
        return replace(bordered, written_out=direct is DENSE and size <= dense_up_to)
    iterative_time = _USUAL_PASSES * (rows.size.pass_time + rows.visit_time + PASS_OVERHEAD)
    if direct and (needs_factor or size <= _CHEAP_MATRIX_TERMS or direct_time(rows, direct) < iterative_time):
        return direct
    return replace(bordered, kind=Kind.DIAGONAL)


def stronger_structure(rows: Rows, penalty: Penalty, structure: Structure) -> Structure | None:
    """The form to try when one has proved a poor preconditioner."""
    if structure.kind in (Kind.DENSE, Kind.LOW_RANK) or structure.written_out:
        return None
    if direct := direct_structure(rows, penalty):
        return direct
    if structure.kind is Kind.DIAGONAL and structure.n_pairs <= _MOST_PAIRS:
        return replace(structure, kind=Kind.BORDERED)
    return None


def _pattern(block: Block) -> Pattern:
    return as_sparse(block).pattern()


def _partition(pattern: Pattern, n_rows: int) -> Structure:
    """Decide which terms are dense, and which are eliminated."""
    counts, n_terms = pattern.counts, len(pattern.counts)
    # Indicators are either independent or exactly dependent, so only other columns can be nearly collinear.
    numbers = np.flatnonzero(pattern.least < pattern.greatest)
    affordable_cells = max(counts.sum(), _SMALL_BORDER_CELLS)
    if len(numbers) > _MOST_BORDER_TERMS or len(numbers) * n_terms > affordable_cells:
        numbers = numbers[counts[numbers] >= _DENSE_COLUMN_SHARE * n_rows]

    # The longest run of terms in which none shares a row with an earlier one of the run.
    run_starts = np.maximum.accumulate(pattern.neighbours + 1)
    last = int(np.argmax(np.arange(n_terms) - run_starts))
    eliminated = range(1 + int(run_starts[last]), 2 + last)

    dense_entries = counts[numbers].sum() / n_rows
    other_entries = counts.sum() / n_rows - dense_entries
    pairs_with_dense = n_rows * dense_entries * (max(dense_entries - 1, 0) / 2 + other_entries)
    n_pairs = max(pattern.pairs - pairs_with_dense, 0.0)
    return Structure(Kind.BORDERED, np.concatenate([[0], 1 + numbers]), eliminated, n_pairs)
