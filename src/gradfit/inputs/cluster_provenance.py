"""The way back from the rows of a Dask collection to the collection that the user gave."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradfit.inputs.indexes import IndexDigest, is_pandas
from gradfit.inputs.pairing import require_one_order
from gradfit.inputs.partitions import Partitions, computed_partitions, covered_slices, index_digests
from gradfit.inputs.provenance import (
    check_label_count,
    column_labels,
    given_labels,
    kept_rows_of,
    label_numbers,
    names_a_column,
)
from gradfit.rows.cluster import ClusterRows
from gradfit.rows.source import Place, Provenance, Rows
from gradfit.rows.workers import Collection, Function, Handle, Workers, is_collection
from gradfit.tables.cells.coded import Coded, Labels
from gradfit.tables.cells.numbering import Numbering
from gradfit.tables.formats.frame import Frame, is_frame
from gradfit.tables.glance import Glance, glance_at_frames


class DaskProvenance(Provenance):
    """Rows of a Dask collection. Only the distinct labels of each partition come to this process."""

    def __init__(
        self, workers: Workers, X: Collection, x: Partitions, masks: Sequence[Handle] | None
    ) -> None:
        """`x` is X as it was computed. If rows were left out, `masks` has those kept in each of its spans."""
        self._workers, self._X, self._x, self._masks = workers, X, x, masks

    def _kept_counts(self, masks: Sequence[Handle]) -> np.ndarray:
        return np.array(self._workers.run(np.count_nonzero, [[mask] for mask in masks]))

    def place(self, row: int) -> Place:
        if self._masks is None:
            return Place(row)
        kept_before = np.cumsum([0, *self._kept_counts(self._masks)])
        at = int(np.searchsorted(kept_before, row, "right")) - 1
        (within,) = self._workers.run(partial(_nth_true, row - int(kept_before[at])), [[self._masks[at]]])
        return Place(self._x.spans()[at].start + within)

    def column_names(self) -> Sequence[str]:
        return Frame(self._X._meta).names if is_frame(self._X._meta) else ()

    def glance(self, names: Sequence[str], rows: np.ndarray) -> Callable[[], Glance]:
        spans = self._x.spans()
        masks = self._masks or [None] * len(spans)
        counts = self._kept_counts(self._masks) if self._masks else self._x.span_lengths()
        starts = np.cumsum([0, *counts])
        shares = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        calls = [
            [span.handle, tuple(names), own - start, mask]
            for span, own, start, mask in zip(spans, shares, starts, masks, strict=False)
            if len(own)
        ]
        return partial(glance_at_frames, names, self._workers.run(kept_rows_of, calls))

    def with_labels(self, rows: Rows, name: str, labels: Any) -> Rows:
        assert isinstance(rows, ClusterRows)
        if names_a_column(labels):
            numbers = self._numbered(self._x, partial(column_labels, column=labels))
        else:
            numbers = self._cut_like_x(labels)
        if self._masks is not None:
            with_rows = np.flatnonzero(self._kept_counts(self._masks)).tolist()
            numbers = self._workers.keep(_kept, [[numbers[at], self._masks[at]] for at in with_rows])
        return rows.with_held_column(name, numbers)

    def _numbered(self, partitions: Partitions, read: Function) -> list[Handle]:
        """Number the labels that `read` finds in each span of a collection, alike in all of them."""
        workers, numbering = self._workers, Numbering()
        cells = workers.keep(read, [[span.handle] for span in partitions.spans()])
        distinct = workers.run(_distinct_labels, [[each] for each in cells])
        calls = [[each, numbering.of_labels(*labels)] for each, labels in zip(cells, distinct, strict=True)]
        return workers.keep(_numbers_of_cells, calls)

    def _cut_like_x(self, labels: Any) -> list[Handle]:
        """Number labels that were given apart from X, and cut them where X is cut."""
        workers, x = self._workers, self._x
        if not is_collection(labels):
            numbers = label_numbers(given_labels(labels))
            check_label_count(len(numbers), x.n_rows)
            self._require_one_order(labels, labels)
            return workers.keep(np.asarray, [[numbers[span.start : span.stop]] for span in x.spans()])
        (given,) = computed_partitions(workers, [labels])
        check_label_count(given.n_rows, x.n_rows)
        self._require_one_order(labels, given)
        numbered = Partitions(labels, self._numbered(given, given_labels), given.span_lengths())
        return workers.keep(_joined, [numbered.covering(span.start, span.stop) for span in x.spans()])

    def _require_one_order(self, labels: Any, computed: Any) -> None:
        def digests(name: str) -> list[IndexDigest]:
            return index_digests(self._workers, self._x if name == "X" else computed)

        if is_collection(labels) or is_pandas(labels):
            require_one_order({"X": self._X, "cluster": labels}, digests)


# What runs on the workers.


def _nth_true(n: int, mask: np.ndarray) -> int:
    return int(np.flatnonzero(mask)[n])


def _kept(numbers: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return numbers.compress(mask)


def _distinct_labels(cells: Coded) -> tuple[Labels, np.ndarray, bool]:
    return cells.labels, cells.absent, cells.declared


def _numbers_of_cells(cells: Coded, numbers_of_labels: np.ndarray) -> np.ndarray:
    return numbers_of_labels.take(cells.codes)


def _joined(*call: Any) -> np.ndarray:
    return np.concatenate(covered_slices(call))
