"""What leverages and robust errors are made of: each row of a design matrix times a small matrix, and the
numbering and summing of clusters of rows."""

import numpy as np

from gradfit.kernels.coded import Coded, find_terms
from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import (
    CACHE_LINE,
    DOUBLE_BYTES,
    LANES,
    WIDE_REGISTERS,
    Int,
    Vector,
    address_of,
    buffer,
    fma,
    load,
    pointer,
    prefetch,
    splat,
    store,
    total,
)
from gradfit.kernels.sparse import Csr, entries_of
from gradfit.kernels.tiles import GROUP, Cells, fill, tile_columns, tile_rows
from gradfit.problem.basis import Expansion

# The rows whose products with `GROUP` directions take half of the registers.
_STRIP = GROUP * LANES if WIDE_REGISTERS else LANES
_TILE_CELLS = 3072  # which fit the first-level cache
_CODED_HEIGHT = 256  # rows at a time, whose products stay in the first cache
_AHEAD = 16  # rows between asking for a level's numbers and using them, which covers a miss in the cache


@kernel
def dense_lengths(
    cells: Cells, expansion: Expansion, matrix: np.ndarray, start: int, stop: int, lengths: np.ndarray
) -> None:
    """Write ‖a·matrix‖² to `lengths`, for each row a of the design matrix from `start` to `stop`.

    The zeros at the foot of the matrix's columns are skipped, which halves the work for a triangular one."""
    size, n_directions = matrix.shape
    n_groups = (n_directions + GROUP - 1) // GROUP
    packed, depths = np.zeros(n_groups * size * GROUP), np.zeros(n_groups, np.int64)
    for term in range(size):
        for direction in range(n_directions):
            if matrix[term, direction] != 0:
                group = direction // GROUP
                packed[(group * size + term) * GROUP + direction % GROUP] = matrix[term, direction]
                depths[group] = term + 1

    height = tile_rows(size, _TILE_CELLS) // _STRIP * _STRIP or _STRIP
    pitch, all_rows = height + LANES, np.zeros(0, np.int64)
    tile, totals = buffer(tile_columns(cells, expansion) * pitch), buffer(height)
    tile[:height] = 1.0
    for first in range(start, stop, height):
        count = min(height, stop - first)
        fill(cells, expansion, all_rows, first, count, tile, pitch)
        for i in range(0, count, LANES):
            store(totals, i, splat(0.0))
        ahead = cells.columns[0] + (first + count) * cells.stride  # the next tile, if its rows are contiguous
        end = ahead + (count * cells.stride if cells.by_row else 0)
        for group in range(n_groups):
            for i in range(0, count, _STRIP):
                _add_squares(tile, i, pitch, packed, group * size * GROUP, depths[group], totals, ahead, end)
                ahead += depths[group] * CACHE_LINE
        for i in range(count):
            lengths[np.uint64(first + i)] = totals[i]


@inner
def _add_multiples(v: Vector, factors: tuple[Vector, ...], sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    s0, s1, s2, s3 = sums
    return fma(v, factors[0], s0), fma(v, factors[1], s1), fma(v, factors[2], s2), fma(v, factors[3], s3)


@inner
def _add_four_squares(vectors: tuple[Vector, ...], totals: np.ndarray, at: int) -> None:
    a, b, c, d = vectors
    store(totals, at, fma(a, a, fma(b, b, fma(c, c, fma(d, d, load(totals, at))))))


@inner
def _add_squares(
    tile: np.ndarray,
    i: int,
    pitch: int,
    packed: np.ndarray,
    at: int,
    depth: int,
    totals: np.ndarray,
    ahead: Int,
    end: Int,
) -> None:
    """Add the squared products of a strip of rows, from row i, with the four directions at `packed[at]`.

    Meanwhile it prefetches a line for each term, from the address `ahead` up to `end`."""
    zero = splat(0.0)
    s0: tuple[Vector, ...] = (zero, zero, zero, zero)
    s1 = s2 = s3 = s0
    for term in range(depth):
        prefetch(min(ahead + term * CACHE_LINE, end))
        j, row = term * pitch + i, pointer(address_of(packed, at + term * GROUP), packed)
        factors = splat(row[0]), splat(row[1]), splat(row[2]), splat(row[3])
        s0 = _add_multiples(load(tile, j), factors, s0)
        if WIDE_REGISTERS:
            s1 = _add_multiples(load(tile, j + LANES), factors, s1)
            s2 = _add_multiples(load(tile, j + 2 * LANES), factors, s2)
            s3 = _add_multiples(load(tile, j + 3 * LANES), factors, s3)
    _add_four_squares(s0, totals, i)
    if WIDE_REGISTERS:
        _add_four_squares(s1, totals, i + LANES)
        _add_four_squares(s2, totals, i + 2 * LANES)
        _add_four_squares(s3, totals, i + 3 * LANES)


@kernel
def coded_times(x: Coded, matrix: np.ndarray, start: int, stop: int, products: np.ndarray) -> None:
    """Write a·matrix to a row of `products`, for each row a of the design matrix from `start` to `stop`.

    Both have whole vectors in a row. The matrix has one more row at its foot, of zeros."""
    spare, width = len(matrix) - 1, matrix.shape[1]
    terms = np.empty((len(x.codes), _CODED_HEIGHT), np.uint32)
    for first in range(start, stop, _CODED_HEIGHT):
        count, top = min(_CODED_HEIGHT, stop - first), (first - start) * width
        for category in range(len(x.codes)):
            find_terms(x, category, first, count, spare, terms[category])
        for lane in range(0, width, LANES):
            constant = load(matrix, lane)
            for i in range(count):
                store(products, top + i * width + lane, constant)
            for column in range(len(x.addresses)):
                cells = pointer(x.addresses[column] + DOUBLE_BYTES * first, x.centre)
                centre = x.centre[column]
                ahead = terms[column % len(terms)]  # the levels' numbers are fetched while these are added
                slope = load(matrix, x.number_terms[column] * width + lane) * splat(x.inverse_scale[column])
                for i in range(count):
                    at = top + i * width + lane
                    prefetch(address_of(matrix, np.int64(ahead[i]) * width + lane))
                    store(products, at, fma(splat(cells[i] - centre), slope, load(products, at)))
            for category in range(len(x.codes)):
                for i in range(count):
                    at, term = top + i * width + lane, np.int64(terms[category, i])
                    store(products, at, load(products, at) + load(matrix, term * width + lane))


@kernel
def row_squares(tile: np.ndarray, sums: np.ndarray) -> None:
    """Write each row's sum of squares to `sums`. A row is whole vectors."""
    width = tile.shape[1]
    for row in range(len(tile)):
        squares = splat(0.0)
        for at in range(row * width, (row + 1) * width, LANES):
            squares = fma(load(tile, at), load(tile, at), squares)
        sums[row] = total(squares)


@kernel
def coded_quadratic_forms(x: Coded, matrix: np.ndarray, start: int, stop: int, forms: np.ndarray) -> None:
    """Write aᵀ·matrix·a to `forms`, for each row a of the design matrix from `start` to `stop`."""
    n_dense = 1 + len(x.addresses)
    # The entries of some rows, and their terms. A reference level's is 0, at the intercept's place.
    values = np.ones((n_dense + len(x.codes), _CODED_HEIGHT))
    terms = np.zeros(values.shape, np.uint32)
    for column in range(len(x.addresses)):
        terms[1 + column] = x.number_terms[column]
    for first in range(start, stop, _CODED_HEIGHT):
        count = min(_CODED_HEIGHT, stop - first)
        for column in range(len(x.addresses)):
            cells = pointer(x.addresses[column] + DOUBLE_BYTES * first, x.centre)
            for i in range(count):
                values[1 + column, i] = (cells[i] - x.centre[column]) * x.inverse_scale[column]
        for entry in range(n_dense, len(values)):
            find_terms(x, entry - n_dense, first, count, 0, terms[entry])
            for i in range(count):
                values[entry, i] = terms[entry, i] != 0
        for i in range(count):
            form = 0.0
            for entry in range(len(values)):
                term, before = terms[entry, i], 0.0
                for earlier in range(entry):
                    before += matrix[term, terms[earlier, i]] * values[earlier, i]
                form += values[entry, i] * (2 * before + matrix[term, term] * values[entry, i])
            forms[np.uint64(first + i)] = form


@kernel
def sparse_quadratic_forms(csr: Csr, matrix: np.ndarray) -> np.ndarray:
    """vᵀ·matrix·v for each row v of a sparse matrix. The dense one is symmetric."""
    forms = np.empty(len(csr.starts) - 1)
    for row in range(len(forms)):
        form = 0.0
        for at in entries_of(csr, row):
            own, value = matrix[csr.columns[at]], csr.values[at]
            before = 0.0
            for earlier in range(np.uint64(csr.starts[row]), at):
                before += own[csr.columns[earlier]] * csr.values[earlier]
            form += value * (2 * before + own[csr.columns[at]] * value)
        forms[row] = form
    return forms


@kernel
def add_by_group(sums: np.ndarray, groups: np.ndarray, values: np.ndarray, factors: np.ndarray) -> None:
    """Add each row of `values`, times its factor, to the row of `sums` for its group."""
    width = sums.shape[1]
    for i in range(len(groups)):
        prefetch(address_of(sums, np.int64(groups[min(i + _AHEAD, len(groups) - 1)]) * width))
        group = np.uint64(groups[i])
        for j in range(width):
            sums[group, j] += factors[i] * values[i, j]


@kernel
def note_groups(group_of_level: np.ndarray, levels: np.ndarray, groups: np.ndarray) -> bool:
    """Record each level's group, where −1 stands for none yet. Stop at a level with two, and return False."""
    for i in range(len(levels)):
        level = np.uint64(np.int64(levels[i]))
        if group_of_level[level] < 0:
            group_of_level[level] = groups[i]
        elif group_of_level[level] != groups[i]:
            return False
    return True


@kernel
def number_pairs(
    first: np.ndarray, n_first: int, second: np.ndarray, n_second: int
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct pairs of two codes. Return each row's number, and the first row of each pair.

    It is a counting sort by the first code, within which a table of the second finds the repeats."""
    starts = np.zeros(n_first + 2, np.int64)
    for code in first:
        starts[code + 2] += 1
    starts = np.cumsum(starts)
    rows, seconds = np.empty(len(first), np.int32), np.empty(len(first), np.int32)
    for row in range(len(first)):
        place = starts[first[row] + 1]
        rows[place], seconds[place] = row, second[row]
        starts[first[row] + 1] += 1

    numbers = np.arange(len(first), dtype=np.int32)  # for now, the earliest row that has the same pair
    latest = np.full(n_second, -1, np.int64)  # the place where each second code was last new
    for code in range(n_first):
        for place in range(starts[code], starts[code + 1]):
            if latest[seconds[place]] >= starts[code]:
                numbers[rows[place]] = rows[latest[seconds[place]]]
            else:
                latest[seconds[place]] = place

    n_pairs = 0
    for row in range(len(first)):
        if numbers[row] == row:
            numbers[row], rows[n_pairs] = n_pairs, row
            n_pairs += 1
        else:
            numbers[row] = numbers[numbers[row]]
    return numbers, rows[:n_pairs]
