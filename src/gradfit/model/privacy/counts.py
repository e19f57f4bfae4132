"""How many rows each rare term rests on.

Counts are an array of (2, parameters), of the rows that have weight:

- `[PRESENT, j]` counts those in which raw term j is not 0.
- `[ABSENT, j]` counts those in which the *span* that starts at parameter j does not add up to 1. A span is a
  category's indicators, or any other feature by itself. So these are the rows of a reference level, or those
  in which a boolean is false.

None in place of the array says that each count is at least 2. More rows cannot change that."""

from functools import partial

import numpy as np

from gradfit.inputs.table import Layout
from gradfit.kernels.counts import entry_counts, level_counts
from gradfit.kernels.threads import parallel_sum
from gradfit.problem.features import CodedFeatures
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block, kernel_columns, read_only
from gradfit.rows.host import as_sparse
from gradfit.rows.source import MemoryRows, Rows

PRESENT, ABSENT = 0, 1
MANY = 10**9  # stands for a count that was not finished
_SURELY_COMMON = 32  # rows, at which counting a dense column stops: so many are seldom all alone elsewhere
_FIRST_SLAB, _SLAB_CELLS = 128, 1 << 20  # dense rows are counted in slabs that grow, up to 8 MiB
_LONG_BLOCK = 64  # times its head, for a sparse block to be worth counting there first
_ZERO_AND_ONE = np.array([0.0, 1.0])[:, None, None]


def span_starts(layout: Layout) -> np.ndarray:
    """The first feature of each span."""
    starts = np.ones(layout.raw.terms.n_inputs, bool)
    if layout.has_categories:
        columns = layout.schema.columns
        ends = np.cumsum([column.width for column in columns])
        for j in layout.schema.categories:
            starts[ends[j] - columns[j].width + 1 : ends[j]] = False
    return np.flatnonzero(starts)


def span_edges(layout: Layout) -> np.ndarray:
    """Return the first feature of each span, and then the number of features."""
    return np.append(span_starts(layout), layout.raw.terms.n_inputs)


def all_common(size: int) -> np.ndarray:
    """The counts that None stands for."""
    return np.full((2, size), MANY)


def added(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The counts of two sets of rows together."""
    return None if first is None or second is None else _unless_common(first + second, 2)


def count_rows(
    rows: Rows, layout: Layout, enough: int = 2, moments: np.ndarray | None = None
) -> np.ndarray | None:
    """Count some raw rows, or return None on finding that every count is at least `enough`.

    For most tables, the first few rows show that. The `moments` of a Hessian of all the rows, if given,
    spare reading the columns that are constant."""
    if isinstance(rows, MemoryRows):
        if _head_is_common(rows.block, layout, enough):
            return None
        return _counted(rows.block, span_starts(layout), enough, moments)
    if rows.basis.terms.linear and _probe_is_common(rows):
        return None
    total = np.zeros((2, rows.basis.size), np.int64)
    for counts in rows.map(_Counter(layout, enough)):  # a file is read only as far as this loop goes
        if counts is None or (total := total + counts).min() >= enough:
            return None
    return np.asarray(np.minimum(total, MANY))


class _Counter:
    """`_counted` for a cluster's workers, which need not be sent the names of the levels."""

    def __init__(self, layout: Layout, enough: int) -> None:
        self._starts, self._enough = span_starts(layout), enough

    def __call__(self, block: Block) -> np.ndarray | None:
        return _counted(block, self._starts, self._enough)


def _unless_common(counts: np.ndarray, enough: int) -> np.ndarray | None:
    return None if counts.min() >= enough else np.minimum(counts, MANY)


def _probe_is_common(rows: Rows) -> bool:
    """Whether each input's lowest and highest value are two rows in which it is neither 0 nor 1."""
    probe = rows.probe()
    ends = np.array([probe.low, probe.high])[:, : rows.basis.terms.n_inputs]
    return bool((ends != 0).all() and (ends != 1).all() and (ends[0] < ends[1]).all())


def _head_is_common(block: Block, layout: Layout, enough: int) -> bool:
    """Settle the usual case in a few microseconds."""
    x, height = block.x, enough + _SURELY_COMMON
    if layout.has_categories or not isinstance(x, np.ndarray | tuple) or block.n_rows < enough:
        return False
    if block.weight is not None and not block.weight[:height].all():
        return False
    head = x[:height].T if isinstance(x, np.ndarray) else np.array([column[:height] for column in x])
    first = head[:, :enough]
    if np.count_nonzero(first * first != first) == first.size:  # only 0 and 1 equal their squares
        return True
    return block.basis.terms.linear and bool((head != _ZERO_AND_ONE).sum(2).min() >= enough)


def _counted(
    block: Block, starts: np.ndarray, enough: int, moments: np.ndarray | None = None
) -> np.ndarray | None:
    counts = all_common(block.basis.size)
    if block.sparse:
        n_head = _SURELY_COMMON * block.basis.size  # rows enough, if the columns are alike
        is_long = block.n_rows > _LONG_BLOCK * n_head
        if is_long and _counted(block.take(np.arange(n_head)), starts, enough) is None:
            return None
        counts[PRESENT, 1:], ones, n_rows = _sparse_counts(block)
        counts[ABSENT, 1 + starts] = np.maximum(n_rows - np.add.reduceat(ones, starts), 0)
    else:
        counts[PRESENT, 1:], counts[ABSENT, 1 + starts] = _dense_counts(block, starts, enough, moments)
    return _unless_common(counts, enough)


def _sparse_counts(block: Block) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows in which each term is not 0, those in which each feature is 1, and all the rows."""
    from gradfit.rows.sparse import kernel_csr, spans_of  # SciPy's sparse matrices take long to import

    x, terms, weight = block.x, block.basis.terms, kernel_columns(block)[1]
    n_rows = block.n_rows if block.weight is None else int(np.count_nonzero(weight))
    if not (isinstance(x, CodedFeatures) and terms.linear):
        entries = kernel_csr(x if terms.linear else as_sparse(block).term_matrix())
        counts = parallel_sum(
            partial(entry_counts, entries, weight), spans_of(entries, len(terms)), block.n_jobs
        )
        present, ones = counts.T.astype(np.int64)
        return present, ones[: terms.n_inputs], n_rows

    present = np.zeros(terms.n_inputs, np.int64)
    for codes, first, n_levels in zip(x.codes, x.first_indicators, x.n_levels, strict=True):
        present[first : first + n_levels - 1] = level_counts(read_only(codes), weight, n_levels)[1:]
    ones = present.copy()
    for feature, values in zip(x.number_features, x.numbers, strict=True):
        for some in (slice(_FIRST_SLAB), slice(None)):
            cells = values[some] if block.weight is None else values[some][weight[some] > 0]
            present[feature], ones[feature] = np.count_nonzero(cells), np.count_nonzero(cells == 1)
            if min(present[feature], len(cells) - ones[feature]) >= _SURELY_COMMON:
                present[feature], ones[feature] = MANY, -MANY
                break
    return present, ones, n_rows


def _dense_counts(
    block: Block, starts: np.ndarray, enough: int, moments: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The two counts, for each term and for each span. Only spans that are still rare are read further."""
    terms, common = block.basis.terms, max(enough, _SURELY_COMMON)
    present, absent = np.zeros(len(terms), np.int64), np.zeros(len(starts), np.int64)
    widths = np.diff(starts, append=terms.n_inputs)
    is_open = np.ones(len(starts), bool)
    first, height = 0, _FIRST_SLAB
    while first < block.n_rows and is_open.any():
        features = np.flatnonzero(is_open.repeat(widths))
        cells = _cells(block, first, min(first + height, block.n_rows), features)
        first += height
        height = min(4 * height, max(_SLAB_CELLS // (len(features) if terms.linear else len(terms)), 1))

        ones = _row_sums(block, cells == 1)
        open_starts = widths[is_open].cumsum() - widths[is_open]
        absent[is_open] += np.maximum(cells.shape[1] - np.add.reduceat(ones, open_starts), 0)
        if terms.linear:
            present[features] += _row_sums(block, cells != 0)
            is_open = np.minimum(absent, np.minimum.reduceat(present, starts)) < common
            if moments is not None and cells.shape[1] >= common:  # a constant is as it was in this slab
                varies = moments[1, 1:] * moments[0, 0] != moments[0, 1:] ** 2
                is_open &= np.logical_or.reduceat(varies, starts)
        else:
            inputs = nonzero = cells != 0
            for parents, factors in terms.by_degree():
                nonzero = block.xp.concatenate([nonzero, nonzero[parents] & inputs[factors]])
            present += _row_sums(block, nonzero)
        if min(present.min(), absent.min()) >= enough:
            break
    return np.where(present < common, present, MANY), np.where(absent < common, absent, MANY)


def _row_sums(block: Block, mask: PerRow) -> np.ndarray:
    return block.to_host(mask.sum(1))


def _cells(block: Block, start: int, stop: int, features: np.ndarray) -> PerRow:
    """Some features of those rows in a run that have weight, as (features, rows) on the block's device."""
    x = block.x
    if isinstance(x, tuple):
        cells = np.array([x[j][start:stop] for j in features.tolist()])
    else:
        cells = x[start:stop].T if len(features) == x.shape[1] else x[start:stop].T[features]
    return cells if block.weight is None else cells[:, block.weight[start:stop] > 0]
