"""The adapter for Dask arrays and frames."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import dask
import numpy as np
from distributed import Client

from gradfit.errors import InputError
from gradfit.inputs import arrays, gaps
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.cluster_provenance import DaskProvenance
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
from gradfit.inputs.table import Layout, Table, has_penalty
from gradfit.problem.basis import Basis
from gradfit.problem.features import Features
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.cluster import ClusterRows
from gradfit.rows.host import make_block
from gradfit.rows.local import Threads
from gradfit.rows.remote import Cluster
from gradfit.rows.workers import Collection, Function, Handle, Workers, is_array, is_collection
from gradfit.tables import frames
from gradfit.tables.terms.filling import ColumnTotals
from gradfit.tables.terms.schema import Schema


class DaskAdapter(Adapter):
    """A Dask array or frame. y and the weights may be Dask collections too, or in memory."""

    def __init__(self, X: Collection) -> None:
        self._X = X

    def table(
        self, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None, rows_learnt: int | None
    ) -> Table:
        X = checked_table(self._X, layout)
        workers = _current_workers(settings.n_jobs, X.npartitions)
        x, target, weight = computed_partitions(workers, [X, y, sample_weight])
        if not x.n_rows:
            arrays.check_matrix_shape(x.shape)

        targets, n_targets, flat = _targets(workers, x, target)
        weights = _weights(workers, x, weight)
        computed = {"X": x, "y": target, "sample_weight": weight}
        require_one_order(
            {"X": self._X, "y": y, "sample_weight": sample_weight},
            lambda name: index_digests(workers, computed[name]),
        )
        for_workers = Settings(categorical=settings.categorical, missing=settings.missing)  # no user's code
        columns = layout.schema if layout else _columns(workers, x, for_workers)
        given, masks = x, None
        if settings.allows_gaps:
            x, targets, weights, masks = _rows_to_fit(
                workers, x, targets, weights, for_workers, _schema(columns)
            )
            if x.n_rows < given.n_rows and not layout:  # a level may have gone with those rows
                columns = _columns(workers, x, for_workers)
        # It keeps X's partitions on the workers as they were given, which a fit cannot afford.
        provenance = DaskProvenance(workers, self._X, given, masks) if layout else None
        if not layout:
            if settings.missing == "fill":
                columns = _learn_to_fill(workers, x, _schema(columns))
            if isinstance(columns, Schema):
                columns = columns.coded(has_penalty(settings))
                if rows_learnt is not None:
                    columns = columns.with_late_levels({}, x.n_rows)
            names = arrays.target_names(y._meta if is_collection(y) else y, n_targets)
            layout = partition_adapter(X._meta).layout(columns, settings, names, flat)
        elif rows_learnt is not None and layout.has_categories:
            layout = layout.widened(_learn_late_levels(workers, x, layout.schema, rows_learnt), settings)
        layout.check_targets(n_targets)

        spans = x.spans()
        in_place = _is_read_in_place(X, layout)
        if in_place:
            features = [span.handle for span in spans]
        else:
            calls = [[span.handle, span.start] for span in spans]
            features = workers.keep(partial(_features, layout=layout), calls)
        first_rows = [span.start for span in spans]
        held = [list(call) for call in zip(features, targets, weights, first_rows, strict=True)]
        make = partial(_block, layout.raw, workers.n_jobs, in_place)
        lengths = [span.stop - span.start for span in spans]
        rows = ClusterRows(workers, make, held, lengths, layout.raw, n_targets, layout.names)
        rows.provenance = provenance
        return Table(rows, layout)

    def map_rows(self, function: RowFunction, sample_weight: Any = None) -> Collection:
        if not (sample_weight is None or np.isscalar(sample_weight)):
            raise InputError("The rows of a Dask collection share one sample_weight here: pass a number.")
        return map_lazily(checked_table(self._X, function.layout), function, sample_weight)


def _current_workers(n_jobs: int | None, n_partitions: int) -> Workers:
    """Return the workers that Dask itself would compute on."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return Cluster(client, n_jobs) if isinstance(client, Client) else Threads(n_jobs, n_partitions)


def _columns(workers: Workers, x: Partitions, settings: Settings) -> Schema | int:
    """Find what X's columns are: from their types where those settle it, and else from every partition."""
    X = x.collection
    if settings.categorical is None and partition_adapter(X._meta).holds_only_numbers():
        return count_columns(X) if is_array(X) else frames.infer_schema(X._meta)
    calls = [[span.handle, span.start] for span in x.spans()]
    return frames.merge_partitions(workers.run(partial(_tally, settings=settings), calls))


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
    workers.run(partial(_check_cells, settings=settings, schema=schema), [[s.handle, s.start] for s in spans])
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
    calls = [[span.handle, span.start] for span in x.spans()]
    return schema.filled_from(reduce(add, workers.run(partial(_column_totals, schema=schema), calls)))


def _learn_late_levels(workers: Workers, x: Partitions, schema: Schema, rows_learnt: int) -> Schema:
    unseen: dict[str, Counter[str]] = defaultdict(Counter)
    calls = [[span.handle, span.start] for span in x.spans()]
    for found in workers.run(partial(_unseen_labels, schema=schema), calls):
        for name, labels in found.items():
            unseen[name].update(labels)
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
        arrays.check_weight_shape(weights.shape, x.n_rows)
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


def _unseen_labels(partition: Any, first_row: int, schema: Schema) -> dict[str, Counter[str]]:
    return frames.unseen_labels(partition_adapter(partition).cells(), schema, first_row)


def _features(partition: Any, first_row: int, layout: Layout) -> Features:
    return arrays.without_duplicates(partition_adapter(partition, first_row).features(layout))


def _block(basis: Basis, n_jobs: int, in_place: bool, x: Any, y: Any, w: Any, first_row: int) -> Block:
    """Make a partition's block. With `in_place`, x is the user's partition and not yet its features."""
    features = arrays.without_duplicates(arrays.matrix(x)) if in_place else x
    n_rows = count_rows(features)
    targets, _ = arrays.targets(y, n_rows)
    return make_block(features, targets, arrays.weights(w, n_rows, first_row), basis, n_jobs, first_row)
