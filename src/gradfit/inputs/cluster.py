"""The adapter for Dask arrays and frames."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import Client

from gradfit.errors import InputError, RowError
from gradfit.inputs import arrays, gaps, offsets
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.cluster_provenance import DaskProvenance
from gradfit.inputs.formulas import FormulaReader, FormulaRows, learn
from gradfit.inputs.lazy import map_lazily
from gradfit.inputs.memory import count_rows
from gradfit.inputs.pairing import require_one_order
from gradfit.inputs.partitions import (
    Partitions,
    checked_table,
    computed_partitions,
    count_columns,
    index_digests,
    joined_rows,
    partition_adapter,
)
from gradfit.inputs.table import Layout, Table, has_formula, has_penalty
from gradfit.problem.basis import Basis
from gradfit.problem.features import BlockParts, Features
from gradfit.problem.formula.formula import Formula
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.cluster import ClusterRows
from gradfit.rows.host import block_of, make_block
from gradfit.rows.local import Threads
from gradfit.rows.remote import Cluster
from gradfit.rows.workers import Collection, Function, Handle, Workers, is_array, is_collection
from gradfit.tables import frames
from gradfit.tables.faults import numbered
from gradfit.tables.formula.learning import Observed
from gradfit.tables.terms.filling import ColumnTotals
from gradfit.tables.terms.levels import Unseen, add_unseen
from gradfit.tables.terms.outcomes import Outcomes, as_fitted
from gradfit.tables.terms.schema import Schema


class DaskAdapter(Adapter):
    """A Dask array or frame. y and the weights may be Dask collections too, or in memory."""

    def __init__(self, X: Collection) -> None:
        self._X = X

    def table(
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any = None,
    ) -> Table:
        X, reader = checked_table(self._X, layout), None
        if has_formula(settings, layout):
            reader = _formula_reader(X, y, settings, layout)
            settings = reader.settings(settings)
            if not layout:
                X = _needed_columns(X, reader.formula)
        workers = _current_workers(settings.n_jobs, X.npartitions)
        given = {"X": self._X, "y": y, "sample_weight": sample_weight, "offset": offset}
        paired = _paired(workers, X, given, reader, layout)
        x = _formula_inputs(workers, paired.x, reader) if reader else paired.x
        x, targets, weights, masks, columns = _usable(workers, x, paired, settings, layout)
        provenance, is_new = DaskProvenance(workers, self._X, paired.x, masks), layout is None
        try:
            if not layout:
                columns = _new_columns(workers, x, columns, reader, settings, rows_learnt)
                adapter = partition_adapter(x.collection._meta)
                layout = adapter.layout(columns, settings, paired.target_names(y), paired.flat)
            elif rows_learnt is not None and (layout.has_categories or reader):
                layout = layout.widened(_learn_late_levels(workers, x, layout.schema, rows_learnt), settings)
            layout.check_targets(paired.n_targets)
            rows = _cluster_rows(workers, x, targets, weights, paired.outcomes, layout)
        except RowError as error:
            raise error.in_row(provenance.place(error.row).row) from None
        # A provenance keeps X's partitions on the workers as they were given, which a fit cannot afford.
        rows.provenance = None if is_new else provenance
        return Table(rows, layout)

    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> Collection:
        if not (sample_weight is None or np.isscalar(sample_weight)):
            raise InputError("The rows of a Dask collection share one sample_weight here: pass a number.")
        return map_lazily(checked_table(self._X, function.layout), function, sample_weight, offset)


class _Paired(NamedTuple):
    """X on the workers, with the targets and weights of each of its partitions."""

    x: Partitions
    targets: list[Handle]  # with `outcomes`, their stacks
    weights: list[Any]
    outcomes: Outcomes | None
    n_targets: int
    flat: bool

    def target_names(self, y: Any) -> tuple[str, ...]:
        names = arrays.target_names(y._meta if is_collection(y) else y, self.n_targets)
        return names if self.outcomes is None else self.outcomes.target_names(names)


def _paired(
    workers: Workers,
    X: Collection,
    given: dict[str, Any],
    reader: FormulaReader | None,
    layout: Layout | None,
) -> _Paired:
    """Compute what was `given`, and cut it all where X is cut. `X` has only the columns in use."""
    arguments = given | {"X": X}
    computed = dict(zip(arguments, computed_partitions(workers, list(arguments.values())), strict=True))
    x, offset = computed["X"], computed["offset"]
    if not x.n_rows:
        arrays.check_matrix_shape(x.shape)
    if given["y"] is None and reader and reader.formula.response is not None:
        targets: list[Any] = [None] * len(x.spans())
        n_targets, flat = 1, True
    else:
        targets, n_targets, flat = _targets(workers, x, computed["y"])
    weights = _weights(workers, x, computed["sample_weight"])
    require_one_order(given, lambda name: index_digests(workers, computed[name]))
    outcomes = None
    if reader or offset is not None or (layout and layout.has_offset):
        has_given_offset = offset is not None or bool(layout and layout.offset_column)
        outcomes = Outcomes(reader.formula if reader else None, has_given_offset)
        targets = _stacks(workers, x, targets, offset, reader, layout)
    return _Paired(x, targets, weights, outcomes, n_targets, flat)


class _Usable(NamedTuple):
    """The rows that the rule for gaps keeps, and the columns that they show."""

    x: Partitions
    targets: list[Handle]
    weights: list[Any]
    masks: list[Handle] | None  # of the rows kept, unless all were
    columns: Schema | int


def _usable(
    workers: Workers, inputs: Partitions, paired: _Paired, settings: Settings, layout: Layout | None
) -> _Usable:
    for_workers = Settings(categorical=settings.categorical, missing=settings.missing)  # no user's code
    columns = layout.schema.inputs if layout else _columns(workers, inputs, for_workers)
    if not settings.allows_gaps:
        return _Usable(inputs, paired.targets, paired.weights, None, columns)
    x, targets, weights, masks = _rows_to_fit(
        workers, inputs, paired.targets, paired.weights, for_workers, _schema(columns)
    )
    if x.n_rows < inputs.n_rows and not layout:  # a level may have gone with those rows
        columns = _columns(workers, x, for_workers)
    return _Usable(x, targets, weights, masks, columns)


def _formula_reader(X: Collection, y: Any, settings: Settings, layout: Layout | None) -> FormulaReader:
    if is_array(X):
        raise InputError("A formula needs named columns, and X is a Dask array. Pass X.to_dask_dataframe().")
    return FormulaReader.of(X._meta, y, settings, layout)


def _needed_columns(X: Collection, formula: Formula) -> Collection:
    """Return only the columns that a formula names, so that Dask need not read the others."""
    needed = {*formula.input_columns, *formula.response_columns, *formula.offset_columns}
    return X[[name for name in X.columns if str(name) in needed]]


def _formula_inputs(workers: Workers, x: Partitions, reader: FormulaReader) -> Partitions:
    X = x.collection
    described = X.map_partitions(reader.inputs, meta=reader.inputs(X._meta))  # and never computed
    handles = workers.keep(reader.inputs, [[span.handle] for span in x.spans()])
    return Partitions(described, handles, x.span_lengths())


def _stacks(
    workers: Workers,
    x: Partitions,
    targets: Sequence[Handle | None],
    offset: Any,
    reader: FormulaReader | None,
    layout: Layout | None,
) -> list[Handle]:
    """Return the stack of `Outcomes` for each partition of X, with its rows first as y has them."""
    offsets.refuse_a_name(offset)
    if offset is None or np.isscalar(offset):
        cut = [offset] * len(targets)
    elif isinstance(offset, Partitions):
        arrays.check_one_per_row(offset.shape, x.n_rows, "offset")
        cut = _cut_like(workers, x, offset, "offset")
    else:
        cut = _cut_like(workers, x, offsets.given_offset(offset, x.n_rows), "offset")
    calls = [[span.handle, y, own, span.start] for span, y, own in zip(x.spans(), targets, cut, strict=True)]
    return workers.keep(partial(_stack, reader=reader, layout=layout), calls)


def _new_columns(
    workers: Workers,
    x: Partitions,
    columns: Schema | int,
    reader: FormulaReader | None,
    settings: Settings,
    rows_learnt: int | None,
) -> Schema | int:
    """Return a new model's columns, having learnt from the rows to fit all that is not yet known of them."""
    if reader:
        columns = _schema(columns).by_local_clocks(reader.formula.calendar_columns)
    if settings.missing == "fill":
        columns = _learn_to_fill(workers, x, _schema(columns))
    if isinstance(columns, int):
        return columns
    if reader:
        observe = partial(_observe, formula=reader.formula, inputs=columns, n_rows=x.n_rows)
        observed = workers.run(observe, x.numbered_calls())
        return learn(reader.formula, columns, reduce(Observed.merge, observed), settings, rows_learnt)
    schema = columns.coded(has_penalty(settings))
    return schema if rows_learnt is None else schema.with_late_levels({}, x.n_rows)


def _cluster_rows(
    workers: Workers,
    x: Partitions,
    targets: list[Handle],
    weights: list[Any],
    outcomes: Outcomes | None,
    layout: Layout,
) -> ClusterRows:
    """Return a source with a block for each partition. With `outcomes`, `targets` are their stacks."""
    spans = x.spans()
    first_rows = [span.start for span in spans]
    if outcomes is not None:
        calls = [[span.handle, stack, span.start] for span, stack in zip(spans, targets, strict=True)]
        parts = workers.keep(partial(_block_parts, outcomes=outcomes, layout=layout), calls)
        held = [list(call) for call in zip(parts, weights, first_rows, strict=True)]
        make = partial(_block_of_parts, layout.raw, workers.n_jobs)
    else:
        in_place = _is_read_in_place(x.collection, layout)
        if in_place:
            features = [span.handle for span in spans]
        else:
            features = workers.keep(partial(_features, layout=layout), x.numbered_calls())
        held = [list(call) for call in zip(features, targets, weights, first_rows, strict=True)]
        make = partial(_block, layout.raw, workers.n_jobs, in_place)
    return ClusterRows(workers, make, held, x.span_lengths(), layout.raw, len(layout.targets), layout.names)


def _current_workers(n_jobs: int | None, n_partitions: int) -> Workers:
    """Return the workers that Dask itself would compute on."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return Cluster(client, n_jobs) if isinstance(client, Client) else Threads(n_jobs, n_partitions)


def _columns(workers: Workers, x: Partitions, settings: Settings) -> Schema | int:
    """Find what X's columns are: from their types where those settle it, and else from every partition."""
    X = x.collection
    if settings.categorical is None and partition_adapter(X._meta).holds_only_numbers():
        return count_columns(X) if is_array(X) else frames.infer_schema(X._meta)
    return frames.merge_partitions(workers.run(partial(_tally, settings=settings), x.numbered_calls()))


def _schema(columns: Schema | int) -> Schema:
    return Schema.positional(columns) if isinstance(columns, int) else columns


def _rows_to_fit(
    workers: Workers,
    x: Partitions,
    targets: list[Handle],
    weights: list[Any],
    settings: Settings,
    schema: Schema,
) -> tuple[Partitions, list[Handle], list[Any], list[Handle] | None]:
    """Return X, y and the weights without the rows that the rule for gaps leaves out, and the masks."""
    spans = x.spans()
    calls = [[span.handle, y, w, span.start] for span, y, w in zip(spans, targets, weights, strict=True)]
    masks = workers.keep(partial(_kept_rows, settings=settings, schema=schema), calls)
    lengths = workers.run(np.count_nonzero, [[mask] for mask in masks])
    if sum(lengths) == x.n_rows:
        return x, targets, weights, None
    workers.run(partial(_check_cells, settings=settings, schema=schema), x.numbered_calls())
    gaps.report_dropped(sum(lengths), x.n_rows, settings.missing)
    places = np.flatnonzero(lengths).tolist()

    def kept(function: Function, handles: Sequence[Handle]) -> list[Handle]:
        return workers.keep(function, [[handles[at], masks[at]] for at in places])

    features = kept(_take_cells, [span.handle for span in spans])
    one_weight = weights[0] is None or np.isscalar(weights[0])
    weights = weights[: len(places)] if one_weight else kept(gaps.take_rows, weights)
    return (
        Partitions(x.collection, features, [lengths[at] for at in places]),
        kept(gaps.take_rows, targets),
        weights,
        masks,
    )


def _learn_to_fill(workers: Workers, x: Partitions, schema: Schema) -> Schema:
    totals = workers.run(partial(_column_totals, schema=schema), x.numbered_calls())
    return schema.filled_from(reduce(add, totals))


def _learn_late_levels(workers: Workers, x: Partitions, schema: Schema, rows_learnt: int) -> Schema:
    unseen = reduce(add_unseen, workers.run(partial(_unseen_labels, schema=schema), x.numbered_calls()))
    return schema.with_late_levels(unseen, rows_learnt + x.n_rows)


def _is_read_in_place(X: Collection, layout: Layout) -> bool:
    """Whether X's partitions are features as they are, so that nothing more need be kept."""
    dense_numbers = isinstance(X._meta, np.ndarray) and partition_adapter(X._meta).holds_only_numbers()
    return dense_numbers and not layout.has_categories and not layout.fills


def _targets(workers: Workers, x: Partitions, y: Any) -> tuple[list[Handle], int, bool]:
    """Return y for each partition of X, the number of targets, and whether y is flat."""
    if not isinstance(y, Partitions):
        targets, flat = arrays.targets(y, x.n_rows)
        return _cut_like(workers, x, targets.T, "y"), len(targets), flat
    arrays.check_target_shape(y.shape, x.n_rows)
    return _cut_like(workers, x, y, "y"), math.prod(y.shape[1:]), len(y.shape) == 1


def _weights(workers: Workers, x: Partitions, weights: Any) -> list[Any]:
    """Return the weights for each partition of X: a handle, a number or None."""
    if weights is None or np.isscalar(weights):
        arrays.weights(weights, 1)
        return [weights] * len(x.spans())
    if isinstance(weights, Partitions):
        arrays.check_one_per_row(weights.shape, x.n_rows, "sample_weight")
    else:
        weights = arrays.unchecked_weights(weights, x.n_rows)
    return _cut_like(workers, x, weights, "sample_weight")


def _cut_like(workers: Workers, x: Partitions, values: Partitions | np.ndarray, name: str) -> list[Handle]:
    """Cut y or the weights where X is cut. Rows are paired by position, as they are in memory."""
    if isinstance(values, np.ndarray):
        calls = [[values[span.start : span.stop], [slice(None)]] for span in x.spans()]
    elif _is_float_vector(values.collection) and np.array_equal(values.edges, x.edges):
        return [span.handle for span in values.spans()]
    else:
        calls = [values.covering(span.start, span.stop) for span in x.spans()]
    return workers.keep(partial(joined_rows, name=name), calls)


def _is_float_vector(collection: Collection) -> bool:
    return is_array(collection) and collection.ndim == 1 and collection.dtype == np.float64


# What runs on the workers.


def _tally(partition: Any, first_row: int, settings: Settings) -> frames.PartitionTally:
    return partition_adapter(partition, first_row).tally(settings)


def _kept_rows(
    partition: Any, y: Any, w: Any, first_row: int, settings: Settings, schema: Schema
) -> np.ndarray:
    return partition_adapter(partition, first_row).kept_rows(y, w, settings, schema)


def _check_cells(partition: Any, first_row: int, settings: Settings, schema: Schema) -> None:
    partition_adapter(partition, first_row).check_cells(settings, schema)


def _take_cells(partition: Any, kept: np.ndarray) -> Any:
    return partition_adapter(partition).take(kept).X


def _column_totals(partition: Any, first_row: int, schema: Schema) -> ColumnTotals:
    return partition_adapter(partition, first_row).column_totals(schema)


def _unseen_labels(partition: Any, first_row: int, schema: Schema) -> Unseen:
    if schema.formula is None:
        return frames.unseen_labels(partition_adapter(partition).cells(), schema, first_row)
    with numbered(first_row):
        return FormulaRows(partition, first_row).unseen_labels(schema)


def _observe(partition: Any, first_row: int, formula: Formula, inputs: Schema, n_rows: int) -> Observed:
    with numbered(first_row):
        return FormulaRows(partition, first_row).observe(formula, inputs, n_rows)


def _stack(
    partition: Any, y: Any, offset: Any, first_row: int, reader: FormulaReader | None, layout: Layout | None
) -> np.ndarray:
    _, stack, _ = partition_adapter(partition, first_row).stack(reader, y, offset, layout)
    return stack.T


def _block_parts(
    partition: Any, stack: np.ndarray, first_row: int, outcomes: Outcomes, layout: Layout
) -> BlockParts:
    with numbered(first_row):
        columns = as_fitted(outcomes.columns(np.ascontiguousarray(stack.T)), layout.link)
        if layout.formula is None:
            return _features(partition, first_row, layout), columns
        encoded = FormulaRows(partition, first_row).encoded(layout.schema, 1)
    return encoded.features, columns | encoded.carried


def _block_of_parts(basis: Basis, n_jobs: int, parts: BlockParts, w: Any, first_row: int) -> Block:
    features, columns = parts
    if (weights := arrays.weights(w, count_rows(features), first_row)) is not None:
        columns = columns | {"weight": weights}
    return block_of(features, columns, basis, n_jobs, first_row)


def _features(partition: Any, first_row: int, layout: Layout) -> Features:
    return arrays.without_duplicates(partition_adapter(partition, first_row).features(layout))


def _block(basis: Basis, n_jobs: int, in_place: bool, x: Any, y: Any, w: Any, first_row: int) -> Block:
    """Make a partition's block. With `in_place`, x is the user's partition and not yet its features."""
    features = arrays.without_duplicates(arrays.matrix(x)) if in_place else x
    n_rows = count_rows(features)
    targets, _ = arrays.targets(y, n_rows)
    return make_block(features, targets, arrays.weights(w, n_rows, first_row), basis, n_jobs, first_row)
