"""Dask arrays and frames as a table to fit."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np

from gradfit.errors import InputError
from gradfit.model import arrays
from gradfit.model.inputs import Layout, Table, dense_only, is_dask
from gradfit.problem.basis import Basis
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.cluster import ClusterRows
from gradfit.rows.local import Threads
from gradfit.rows.remote import Cluster
from gradfit.rows.source import make_block
from gradfit.rows.workers import Function, Workers, is_array
from gradfit.tables import frames
from gradfit.tables.terms.schema import Schema

_ROW = re.compile(r"(?<=row )\d+(?= \(count|\))")


def renumbered(error: InputError, first: int) -> InputError:
    """The same error, with its rows counted within the table in place of the partition."""
    return InputError(_ROW.sub(lambda row: str(first + int(row[0])), str(error)))


def _from_row(first: int, function: Function, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except InputError as error:
        raise renumbered(error, first) from None


def _by_rows(collection: Any) -> Any:
    """With all of a row in one partition."""
    if not is_array(collection) or collection.ndim != 2:
        return collection
    if math.isnan(collection.shape[1]):
        collection = collection.copy().compute_chunk_sizes()
    return collection if collection.numblocks[1] == 1 else collection.rechunk({1: -1})


def _width(X: Any) -> int:
    return int(X.shape[1]) if is_array(X) else len(X.columns)


def _stand_in(shape: Sequence[float]) -> np.ndarray:
    """An array that takes no memory, on which the checks for arrays raise their usual errors."""
    return np.broadcast_to(0.0, [1 if math.isnan(each) else int(each) for each in shape])


def checked(X: Any, layout: Layout | None) -> Any:
    """X in partitions of whole rows, after every check that needs none of them computed."""
    if X.ndim != 2:
        if not is_array(X):
            raise InputError("X must be 2-D, but it is a series. For one column, pass X.to_frame().")
        arrays.matrix(_stand_in(X.shape))
    X = _by_rows(X)
    if not is_array(X):
        if layout:
            layout.features(X._meta)
    elif not (width := _width(X)) or (layout and width != layout.n_columns):
        (layout.features if layout else arrays.matrix)(_stand_in([X.shape[0], width]))
    return X


# What runs on the workers.


def scipy_block(partition: Any) -> Any:
    """A block of the `sparse` package as SciPy's, and any other as it is."""
    return partition.asformat("coo").tocsr() if hasattr(partition, "to_scipy_sparse") else partition


def _describe(partition: Any, surveyed: bool, categorical: Any) -> tuple[int, Any]:
    """Its rows, and its survey or the error that stopped it."""
    if not (n_rows := partition.shape[0]) or not surveyed:
        return n_rows, None
    try:
        return n_rows, frames.tally_partition(_typeable(partition), categorical)
    except InputError as error:
        return n_rows, error


def _typeable(partition: Any) -> Any:
    return partition if frames.is_frame(partition) else dense_only(arrays.matrix(scipy_block(partition)))


def _features(partition: Any, first: int, layout: Layout) -> Any:
    return _from_row(first, layout.features, scipy_block(partition))


def _rows_of(*pieces: Any, name: str) -> np.ndarray:
    """Rows of y or of the weights, from a partition, a start and a stop, and so on."""
    cuts = zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    parts = [arrays.numbers(getattr(part, "iloc", part)[start:stop], name) for part, start, stop in cuts]
    return np.asfortranarray(np.concatenate(parts))


def _block(basis: Basis, n_jobs: int, x: Any, y: Any, w: Any, first: int) -> Block:
    x = x if isinstance(x, tuple) else arrays.matrix(scipy_block(x))
    n_rows = len(x[0]) if isinstance(x, tuple) else x.shape[0]
    w = _from_row(first, arrays.weights, w, n_rows)
    return make_block(x, arrays.targets(y, n_rows)[0], w, basis, n_jobs, first)


class _Partitions(NamedTuple):
    collection: Any
    handles: list[Any]
    edges: np.ndarray  # the first row of each, and then the number of rows
    surveys: list[Any]

    def spans(self) -> list[tuple[Any, int, int]]:
        """Each partition that has rows, with its first row and the one after its last."""
        spans = zip(self.handles, self.edges[:-1].tolist(), self.edges[1:].tolist(), strict=True)
        return [(handle, start, stop) for handle, start, stop in spans if start < stop]

    def pieces(self, start: int, stop: int) -> list[Any]:
        """The arguments of `_rows_of` for some rows of the table."""
        edges, pieces = self.edges, []
        for at in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
            first, end = edges[at : at + 2].tolist()
            pieces += [self.handles[at], max(start - first, 0), min(stop, end) - first]
        return pieces


def _partitions(
    workers: Workers, collections: list[Any], surveyed: bool, categorical: Any
) -> list[_Partitions]:
    """Compute the collections, once. One round trip finds the lengths that are unknown, and surveys X."""
    handles = workers.persist(collections)
    asks = [at == 0 and surveyed for at in range(len(collections))]
    known = [
        is_array(c) and not (ask or math.isnan(c.shape[0])) for c, ask in zip(collections, asks, strict=True)
    ]
    calls = [[h, asks[at]] for at, each in enumerate(handles) if not known[at] for h in each]
    notes = iter(workers.run(partial(_describe, categorical=categorical), calls) if calls else ())
    found = []
    for collection, each, is_known in zip(collections, handles, known, strict=True):
        own = [(n, None) for n in collection.chunks[0]] if is_known else [next(notes) for _ in each]
        lengths, surveys = zip(*own, strict=True)
        found.append(_Partitions(collection, each, np.cumsum([0, *lengths], dtype=np.int64), list(surveys)))
    return found


def _schema(x: _Partitions) -> Schema:
    surveys = [pair for pair in zip(x.surveys, x.edges.tolist(), strict=False) if pair[0]]
    for survey, first in surveys:
        if isinstance(survey, InputError):
            raise renumbered(survey, first)
    return frames.merge_partitions(frames.renumber(*pair) for pair in surveys)


def _beside(workers: Workers, x: _Partitions, values: Any, name: str) -> list[Any]:
    """y or the weights, cut where X is cut. Rows are paired by position, as they are in memory."""
    spans = [span[1:] for span in x.spans()]
    if not isinstance(values, _Partitions):
        calls = [[values[start:stop], 0, stop - start] for start, stop in spans]
    elif (
        is_array(column := values.collection)
        and (column.ndim, column.dtype) == (1, np.float64)
        and np.array_equal(values.edges, x.edges)
    ):
        return [handle for handle, _, _ in values.spans()]
    else:
        calls = [values.pieces(*span) for span in spans]
    return workers.keep(partial(_rows_of, name=name), calls)


def _shape(values: _Partitions) -> tuple[int, ...]:
    collection = values.collection
    return int(values.edges[-1]), *(collection.shape[1:] if collection.ndim != 2 else [_width(collection)])


def _targets(workers: Workers, x: _Partitions, y: Any) -> tuple[list[Any], int, bool]:
    """y for each partition of X, the number of targets, and whether y is flat."""
    n_rows = int(x.edges[-1])
    if not isinstance(y, _Partitions):
        targets, flat = arrays.targets(y, n_rows)
        return _beside(workers, x, targets.T, "y"), len(targets), flat
    arrays.check_target_shape(shape := _shape(y), n_rows)
    return _beside(workers, x, y, "y"), math.prod(shape[1:]), len(shape) == 1


def _weights(workers: Workers, x: _Partitions, w: Any) -> list[Any]:
    n_rows = int(x.edges[-1])
    if isinstance(w, _Partitions):
        arrays.check_weight_shape(_shape(w), n_rows)
    elif w is None or np.isscalar(w):
        arrays.weights(w, 1)
        return [w] * len(x.spans())
    else:
        w = arrays.weights(w, n_rows)
    return _beside(workers, x, w, "sample_weight")


def _workers(n_jobs: int | None, n_partitions: int) -> Workers:
    """Those that Dask itself would compute on."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return Cluster(client, n_jobs) if hasattr(client, "who_has") else Threads(n_jobs, n_partitions)


def cluster_table(X: Any, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None) -> Table:
    """`as_table` for a Dask collection. y and the weights may be Dask collections too, or in memory."""
    X, given = checked(X, layout), [y, sample_weight]
    is_frame, lazy = not is_array(X), [is_dask(each) and each.ndim > 0 for each in given]
    numbers = (
        all(isinstance(t, np.dtype) and t.kind in "fiu" for t in X.dtypes)
        if is_frame
        else X.dtype.kind in "fiubc"
    )
    surveyed = not layout and (settings.categorical is not None or not numbers)
    workers = _workers(settings.n_jobs, X.npartitions)
    collections = [X, *(_by_rows(each) for each, is_lazy in zip(given, lazy, strict=True) if is_lazy)]
    x, *others = _partitions(workers, collections, surveyed, settings.categorical)
    if not x.edges[-1]:
        arrays.matrix(_stand_in([0, _width(X)]))
    target, weight = (others.pop(0) if is_lazy else each for each, is_lazy in zip(given, lazy, strict=True))

    ys, n_targets, flat = _targets(workers, x, target)
    if not layout:
        schema = _schema(x) if surveyed else frames.infer_schema(X._meta) if is_frame else _width(X)
        named = is_frame and all(isinstance(name, str) for name in X.columns)
        names = arrays.target_names(y._meta if lazy[0] else y, n_targets)
        layout = Layout.of(schema, settings, names, flat, named)
    layout.check_targets(n_targets)

    xs, starts, stops = zip(*x.spans(), strict=True)
    readable = isinstance(X._meta, np.ndarray) or getattr(X._meta, "format", None) == "csr"
    if is_frame or not (numbers and readable) or (layout.typed and layout.typed.categories):
        xs = tuple(
            workers.keep(partial(_features, layout=layout), list(map(list, zip(xs, starts, strict=True))))
        )
    held = list(map(list, zip(xs, ys, _weights(workers, x, weight), starts, strict=True)))
    make, lengths = partial(_block, layout.raw, workers.n_jobs), np.subtract(stops, starts).tolist()
    return Table(ClusterRows(workers, make, held, lengths, layout.raw, n_targets, layout.names), layout)
