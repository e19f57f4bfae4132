"""The partitions of Dask collections: their shapes before they are computed, and their rows afterwards."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import arrays
from gradfit.inputs.indexes import IndexDigest
from gradfit.inputs.memory import ArrayAdapter, FrameAdapter, MemoryAdapter
from gradfit.inputs.table import Layout
from gradfit.rows.workers import Call, Collection, Handle, Workers, is_array, is_collection
from gradfit.tables.frames import is_frame, select


def partition_adapter(partition: Any, first_row: int = 0) -> MemoryAdapter:
    """Return the adapter for one computed partition of X, or for the empty one that shows X's types."""
    if is_frame(partition):
        return FrameAdapter(partition, first_row)
    if hasattr(partition, "to_scipy_sparse"):  # a block of the `sparse` package
        partition = partition.asformat("coo").tocsr()
    return ArrayAdapter(partition, first_row)


def in_whole_rows(collection: Collection) -> Collection:
    """Return the collection with all of each row in one partition."""
    if not is_array(collection) or collection.ndim != 2:
        return collection
    if math.isnan(collection.shape[1]):
        collection = collection.copy().compute_chunk_sizes()
    return collection if collection.numblocks[1] == 1 else collection.rechunk({1: -1})


def count_columns(collection: Collection) -> int:
    return int(collection.shape[1]) if is_array(collection) else len(collection.columns)


def checked_table(X: Collection, layout: Layout | None) -> Collection:
    """Return X in partitions of whole rows, after every check that needs none of them computed."""
    X = in_whole_rows(X)
    if is_array(X):
        if X.ndim != 2 or not X.shape[1]:
            arrays.check_matrix_shape(X.shape)
        if layout:
            layout.check_columns(X.shape[1])
    elif X.ndim != 2:
        raise InputError("X must be 2-D, but it is a series. For one column, pass X.to_frame().")
    elif layout and layout.formula:
        select(X._meta, layout.input_names)
    elif layout:
        FrameAdapter(X._meta).features(layout)
    return X


class Span(NamedTuple):
    """A partition, and which rows of the whole collection it holds."""

    handle: Handle
    start: int
    stop: int


class Partitions:
    """A collection that the workers have computed and hold."""

    def __init__(self, collection: Collection, handles: Sequence[Handle], lengths: Sequence[int]) -> None:
        self.collection = collection
        self.handles = handles
        self.edges = np.cumsum([0, *lengths], dtype=np.int64)  # each one's first row, and then their total

    @property
    def n_rows(self) -> int:
        return int(self.edges[-1])

    @property
    def shape(self) -> tuple[int, ...]:
        if self.collection.ndim == 2:
            return self.n_rows, count_columns(self.collection)
        return self.n_rows, *self.collection.shape[1:]

    def spans(self) -> list[Span]:
        """Return the partitions that have rows."""
        spans = map(Span, self.handles, self.edges[:-1].tolist(), self.edges[1:].tolist())
        return [span for span in spans if span.start < span.stop]

    def span_lengths(self) -> list[int]:
        return [span.stop - span.start for span in self.spans()]

    def numbered_calls(self) -> list[Call]:
        """Return the arguments for a function of each span and of the number of its first row."""
        return [[span.handle, span.start] for span in self.spans()]

    def covering(self, start: int, stop: int) -> Call:
        """Return the arguments with which `covered_slices` gives these rows of the collection."""
        first = int(np.searchsorted(self.edges, start, "right")) - 1
        end = int(np.searchsorted(self.edges, stop))
        cuts = [slice(max(start - int(edge), 0), stop - int(edge)) for edge in self.edges[first:end].tolist()]
        return [*self.handles[first:end], cuts]


def covered_slices(call: Sequence[Any]) -> list[Any]:
    """Return the slices of computed partitions that a call from `Partitions.covering` asks for."""
    *partitions, cuts = call
    by_position = (getattr(partition, "iloc", partition) for partition in partitions)
    return [rows[cut] for rows, cut in zip(by_position, cuts, strict=True)]


def joined_rows(*call: Any, name: str) -> np.ndarray:
    """Join the `covered_slices` of y or the weights, as numbers."""
    parts = [arrays.numbers(rows, name) for rows in covered_slices(call)]
    return np.asfortranarray(np.concatenate(parts))


def computed_partitions(workers: Workers, arguments: Sequence[Any]) -> list[Any]:
    """Return the arguments with each collection computed, once, and replaced by its `Partitions`."""
    places = [at for at, each in enumerate(arguments) if is_collection(each) and each.ndim]
    collections = [in_whole_rows(arguments[at]) for at in places]
    handles = workers.persist(collections)
    unmeasured = [
        [handle]
        for collection, own in zip(collections, handles, strict=True)
        if not _has_known_lengths(collection)
        for handle in own
    ]
    measured = iter(workers.run(_length, unmeasured) if unmeasured else ())
    results = list(arguments)
    for at, collection, own in zip(places, collections, handles, strict=True):
        lengths = collection.chunks[0] if _has_known_lengths(collection) else [next(measured) for _ in own]
        results[at] = Partitions(collection, own, lengths)
    return results


def _has_known_lengths(collection: Collection) -> bool:
    return is_array(collection) and not math.isnan(collection.shape[0])


def index_digests(workers: Workers, rows: Any) -> list[IndexDigest]:
    """Digest the index of a pandas object, or of each partition of a computed frame or series."""
    if isinstance(rows, Partitions):
        return workers.run(IndexDigest.of, [[span.handle] for span in rows.spans()])
    return [IndexDigest.of(rows)]


def _length(partition: Any) -> int:
    return int(partition.shape[0])
