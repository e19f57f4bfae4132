"""The sums behind the Hessian of sparse columns, and products with its Schur complement.

`gradfit.linalg.bordered` explains the three kinds of column: dense, eliminated, and remaining. Columns are
counted as a `Csr` counts them, without the intercept.
"""

import numpy as np

from gradfit.kernels.compiler import allocating, inner, kernel
from gradfit.kernels.simd import (
    LANES,
    Int,
    Vector,
    address_of,
    buffer,
    fma,
    load,
    prefetch,
    splat,
    store,
    where,
    whole_vectors,
)
from gradfit.kernels.sparse import Csr, entries_of, fetch_rows_ahead
from gradfit.kernels.vectors import add_multiple

_ENTRIES_AHEAD = np.uint64(256)  # that a product asks for, so that they come while it waits for its vectors
_SUMS_AHEAD = np.uint64(32)  # entries, at which a border asks for a column's sums
_COUNT, _LEAST, _GREATEST, _NEIGHBOUR, _N_FIELDS = range(5)  # of each column, in `column_pattern`


@kernel
def column_pattern(csr: Csr, start: int, stop: int) -> tuple[np.ndarray, float]:
    """Over rows `start` to `stop`, which are sorted, return four numbers for each column: its entries, the
    least and the greatest of them, and the nearest earlier column that it shares a row with, or −1. They lie
    side by side, so that an entry touches one cache line. Also return the number of pairs within rows."""
    n_numbers = _N_FIELDS * csr.n_columns
    found = buffer(n_numbers)[:n_numbers].reshape(csr.n_columns, _N_FIELDS)
    for column in range(csr.n_columns):
        found[column, _LEAST], found[column, _GREATEST], found[column, _NEIGHBOUR] = np.inf, -np.inf, -1.0
    pairs = 0.0
    for row in range(start, stop):
        previous, length = -1.0, 0
        for at in entries_of(csr, row):
            column, value = csr.columns[at], np.float64(csr.values[at])
            if value != 0:
                found[column, _COUNT] += 1
                found[column, _LEAST] = min(found[column, _LEAST], value)
                found[column, _GREATEST] = max(found[column, _GREATEST], value)
                found[column, _NEIGHBOUR] = max(found[column, _NEIGHBOUR], previous)
                previous = np.float64(column)
                length += 1
        pairs += length * (length - 1) // 2
    return found, pairs


@kernel
def sparse_border(
    csr: Csr,
    y: np.ndarray,
    w: np.ndarray,
    origin: np.ndarray,
    slots: np.ndarray,
    n_dense: int,
    start: int,
    stop: int,
) -> np.ndarray:
    """Σ w·b·dᵀ over rows `start` to `stop`, where b is [1, terms, y − origin] and d is [dense terms,
    y − origin], filled up to whole vectors. The last column holds Σ w·b² for the terms.

    `slots` gives each column's place among the dense terms, or 0 if it is not one: the intercept has that."""
    size = 1 + csr.n_columns
    width = whole_vectors(n_dense + len(origin) + 1)
    sums, dense, last_lane = buffer((size + len(origin)) * width), buffer(width), buffer(LANES)
    last_lane[LANES - 1] = 1.0
    for_square, tail, last_entry = load(last_lane, 0), width - LANES, np.uint64(len(csr.columns) - 1)
    for row in range(start, stop):
        weight = w[row] if len(w) else 1.0
        if weight == 0:
            continue
        for lane in range(0, width, LANES):
            store(dense, lane, splat(0.0))
        fetch_rows_ahead(csr, row)
        for at in entries_of(csr, row):
            dense[slots[csr.columns[at]]] = csr.values[at]
        dense[0] = 1.0
        for target in range(len(origin)):
            dense[n_dense + target] = y[target, row] - origin[target]
        add_multiple(sums, 0, weight, dense, 0, width)
        for target in range(len(origin)):
            add_multiple(sums, (size + target) * width, weight * dense[n_dense + target], dense, 0, width)
        dense_tail = load(dense, tail)
        for at in entries_of(csr, row):
            place, value = (1 + np.int64(csr.columns[at])) * width, np.float64(csr.values[at])
            ahead = (1 + np.int64(csr.columns[min(at + _SUMS_AHEAD, last_entry)])) * width
            factor = splat(weight * value)
            for lane in range(0, tail, LANES):
                prefetch(address_of(sums, ahead + lane))
                store(sums, place + lane, fma(factor, load(dense, lane), load(sums, place + lane)))
            prefetch(address_of(sums, ahead + tail))
            with_square = where(for_square > 0.0, value, dense_tail)
            store(sums, place + tail, fma(factor, with_square, load(sums, place + tail)))
    return sums.reshape(size + len(origin), width)


@inner
def _owner_first(a: Int, b: Int, first_eliminated: int, end_eliminated: int) -> tuple[Int, Int]:
    """Order two columns, the earlier of which is a, so that an eliminated one comes first."""
    return (b, a) if first_eliminated <= b < end_eliminated else (a, b)


@inner
def _sparse_entries(csr: Csr, row: int, is_dense: np.ndarray, places: np.ndarray) -> int:
    """Write to `places` where a row's entries outside the dense columns are, and return their number.

    A block's rows hold no column twice, so `places` needs no more room than there are columns."""
    count = 0
    for at in entries_of(csr, row):
        places[np.uint64(count)] = at
        count += not is_dense[csr.columns[at]]
    return count


@kernel
def pair_sums(
    csr: Csr, w: np.ndarray, is_dense: np.ndarray, first_eliminated: int, end_eliminated: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ w·a·b for each pair of columns that share a row and are not dense, as the three arrays of a CSR
    matrix of terms. A pair is stored once, in the row of its eliminated column if it has one.

    It is a counting sort of the pairs, and then a merge of equal ones."""
    n_rows, size = len(csr.starts) - 1, 1 + csr.n_columns
    starts, places = np.zeros(size + 2, np.int64), np.empty(size, np.uint64)
    for row in range(n_rows):
        if len(w) == 0 or w[row] != 0:
            for later in range(_sparse_entries(csr, row, is_dense, places)):
                for earlier in range(later):
                    a, b = np.int64(csr.columns[places[earlier]]), np.int64(csr.columns[places[later]])
                    starts[3 + _owner_first(a, b, first_eliminated, end_eliminated)[0]] += 1
    for term in range(size + 1):
        starts[term + 1] += starts[term]

    # Until its row is full, starts[term + 1] is the next free place in the row of `term`.
    partners, sums = np.empty(starts[-1], np.int32), np.empty(starts[-1])
    for row in range(n_rows):
        weight = w[row] if len(w) else 1.0
        if weight != 0:
            for later in range(_sparse_entries(csr, row, is_dense, places)):
                for earlier in range(later):
                    a, b = np.int64(csr.columns[places[earlier]]), np.int64(csr.columns[places[later]])
                    owner, partner = _owner_first(a, b, first_eliminated, end_eliminated)
                    place = starts[2 + owner]
                    starts[2 + owner] += 1
                    partners[place] = 1 + partner
                    sums[place] = weight * csr.values[places[earlier]] * csr.values[places[later]]
    merged = merge_pairs(starts[: size + 1], partners, sums, False, size)
    return sums[:merged], partners[:merged], starts[: size + 1]


@allocating
def merge_pairs(starts: np.ndarray, partners: np.ndarray, sums: np.ndarray, all_ones: bool, size: int) -> int:
    """In the arrays of a CSR matrix, add up equal partners in each row, and drop zeros and partner 0, which
    stands for none. Return how many entries are left. With `all_ones`, `sums` need not have been filled."""
    merged = unmerged = np.uint64(0)
    latest = np.zeros(size, np.uint64)  # one past where each partner was last written
    for row in range(len(starts) - 1):
        row_start, row_end = merged, np.uint64(starts[row + 1])
        for place in range(unmerged, row_end):
            partner, value = np.uint64(partners[place]), 1.0 if all_ones else sums[place]
            # Whether a partner is new is a toss-up, so there is no branch on it.
            is_new = latest[partner] <= row_start
            into = merged if is_new else latest[partner] - np.uint64(1)
            sums[merged] = 0.0
            sums[into] += value
            partners[into] = partner
            grows = is_new & (partner > 0) & (value != 0)
            merged += np.uint64(grows)
            latest[partner] = merged if grows else latest[partner]
        unmerged, starts[row + 1] = row_end, merged
    return int(merged)


@kernel
def first_to_share_a_row(pairs: Csr, start: int) -> int:
    """The first column that a symmetric matrix pairs with an earlier one from `start` on, or its size."""
    for column in range(start, pairs.n_columns):
        for at in entries_of(pairs, column):
            if start <= np.int64(pairs.columns[at]) < column:
                return column
    return pairs.n_columns


@inner
def _row_times(matrix: Csr, row: int, vectors: np.ndarray) -> Vector:
    """One row of a matrix times eight vectors, which are columns."""
    even = odd = splat(0.0)
    for at in entries_of(matrix, row):
        prefetch(address_of(matrix.values, at + _ENTRIES_AHEAD))
        even, odd = odd, fma(splat(matrix.values[at]), load(vectors, matrix.columns[at] * LANES), even)
    return even + odd


@inner
def _add_row(matrix: Csr, row: int, factors: Vector, sums: np.ndarray) -> None:
    """Add one row of a matrix, times eight factors, to the eight columns of `sums`."""
    for at in entries_of(matrix, row):
        prefetch(address_of(matrix.columns, at + _ENTRIES_AHEAD))
        place = matrix.columns[at] * LANES
        store(sums, place, fma(splat(matrix.values[at]), factors, load(sums, place)))


@kernel
def coupling_product(
    coupling: Csr, inverse_diagonal: np.ndarray, vectors: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """Cᵀ·D⁻¹·C·vectors, over rows `start` to `stop` of the coupling C.

    There are eight vectors, as columns."""
    products = buffer(vectors.size)
    for row in range(start, stop):
        _add_row(coupling, row, _row_times(coupling, row, vectors) * splat(inverse_diagonal[row]), products)
    return products.reshape(vectors.shape)


@kernel
def coupling_transposed(coupling: Csr, steps: np.ndarray, first: int, start: int, stop: int) -> np.ndarray:
    """Cᵀ times the eliminated levels' part of up to eight rows of `steps`, which begins at `first`."""
    products, level = buffer(coupling.n_columns * LANES), buffer(LANES)
    for row in range(start, stop):
        for lane in range(len(steps)):
            level[lane] = steps[lane, first + row]
        _add_row(coupling, row, load(level, 0), products)
    return products.reshape(-1, LANES)


@kernel
def follow_with_levels(
    coupling: Csr,
    inverse_diagonal: np.ndarray,
    vectors: np.ndarray,
    steps: np.ndarray,
    first: int,
    start: int,
    stop: int,
) -> None:
    """Subtract D⁻¹·C·vectors from the eliminated levels' part of `steps`, which begins at `first`."""
    level = buffer(LANES)
    for row in range(start, stop):
        store(level, 0, _row_times(coupling, row, vectors) * splat(inverse_diagonal[row]))
        for lane in range(len(steps)):
            steps[lane, first + row] -= level[lane]


@kernel
def coupling_diagonal(coupling: Csr, inverse_diagonal: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The diagonal of Cᵀ·D⁻¹·C, over rows `start` to `stop` of C."""
    diagonal = np.zeros(coupling.n_columns)
    for row in range(start, stop):
        for at in entries_of(coupling, row):
            diagonal[coupling.columns[at]] += (
                coupling.values[at] * inverse_diagonal[row] * coupling.values[at]
            )
    return diagonal


@kernel
def coupling_matrix(coupling: Csr, inverse_diagonal: np.ndarray) -> np.ndarray:
    """All of Cᵀ·D⁻¹·C, as a dense matrix."""
    matrix = np.zeros((coupling.n_columns, coupling.n_columns))
    for row in range(len(inverse_diagonal)):
        for at in entries_of(coupling, row):
            factor, into = coupling.values[at] * inverse_diagonal[row], matrix[coupling.columns[at]]
            for other in entries_of(coupling, row):
                into[coupling.columns[other]] += factor * coupling.values[other]
    return matrix


@kernel
def sparse_product(matrix: Csr, diagonal: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(matrix + diag(diagonal))·vectors. There are eight vectors, as columns."""
    products = buffer(vectors.size)
    for row in range(len(diagonal)):
        own = splat(diagonal[row]) * load(vectors, row * LANES)
        store(products, row * LANES, own + _row_times(matrix, row, vectors))
    return products.reshape(vectors.shape)
