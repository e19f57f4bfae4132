"""Scanned files as a model's input: rows to fit, and rows to predict."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gradfit.errors import DataWarning, InputError
from gradfit.model.inputs import Layout, Table
from gradfit.problem.settings import Settings
from gradfit.rows.source import MemoryRows, make_block
from gradfit.rows.stream import StreamRows
from gradfit.tables.names import listing
from gradfit.tables.notes import unseen_notes
from gradfit.tables.scan import Batch, Chunk, Dataset, Scan

# A file whose numbers take no more than this is read whole. Sparse rows may take twice as much, since a fit
# makes many passes over them and they are slow to build.
IN_MEMORY_BYTES = 64 << 20


def scan_table(X: Scan | Dataset, y: Any, weight: Any, settings: Settings, layout: Layout | None) -> Table:
    several = isinstance(y, list | tuple)
    if isinstance(X, Scan):
        if not all(
            isinstance(name, str | int)
            for name in [*(y if several else [y]), "" if weight is None else weight]
        ):
            raise InputError("With a scanned file, y and sample_weight are the names of its columns.")
        X = X.select(
            y, categorical=settings.categorical, weight=weight, schema=layout.schema if layout else None
        )
    elif y is not None or weight is not None or settings.categorical is not None:
        raise InputError("A selection already has its target, weight and categories: pass y=None.")
    elif layout and X.schema != layout.schema:
        raise InputError("This selection's columns are not the model's. Pass the scan itself.")
    if layout:
        layout.check_targets(len(X.target_names))
    if notes := reading_notes(X.reading):
        warnings.warn(" ".join(notes), DataWarning, stacklevel=4)
    return dataset_table(X, settings, layout, flat=not several)


def reading_notes(reading: dict[str, Any]) -> list[str]:
    """What of a file was dropped, left out or assumed, as sentences."""
    notes = [f"Column {listing([name])} is left out: {why}." for name, why in reading["left_out"].items()]
    if dropped := reading["rows_dropped"]:
        columns = [f"{listing([name])} in {count:,}" for name, count in reading["missing"].items()]
        where = ", ".join(columns[:8]) + ", and more" * (len(columns) > 8)
        notes.append(f"Dropped {dropped:,} of {reading['rows_read']:,} rows for missing cells: {where}.")
    return notes + list(reading["notes"])


def dataset_table(
    dataset: Dataset, settings: Settings, layout: Layout | None = None, flat: bool = True
) -> Table:
    """The selected columns of a file: in memory if they are few, else streamed."""
    names = dataset.target_names
    layout = layout or Layout.of(dataset.schema, settings, names, flat and len(names) == 1, named=True)
    if dataset.n_rows * dataset.row_bytes > IN_MEMORY_BYTES * (2 if dataset.schema.sparse else 1):
        return Table(StreamRows(dataset, layout.raw, settings.n_jobs, layout.names), layout)
    return chunk_table(dataset.read([(0, dataset.n_rows)]), settings, layout)


def chunk_table(chunk: Chunk, settings: Settings, layout: Layout) -> Table:
    return Table(MemoryRows(make_block(*chunk, layout.raw, settings.n_jobs), layout.names), layout)


class Scoring:
    """Every row of a file, in batches, as a model's features. It counts what was amiss as it goes."""

    def __init__(self, scan: Scan, layout: Layout) -> None:
        self.scan, self._schema, self.rows, self.missing = scan, layout.schema, 0, 0
        self._unseen: dict[str, Counter[str]] = defaultdict(Counter)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.scan.rows(self._schema):
            self.rows, self.missing = self.rows + len(batch.missing), self.missing + int(batch.missing.sum())
            for name, labels in batch.unseen.items():
                self._unseen[name].update(labels)
            if len(batch.missing):
                yield batch
        if not self.rows:
            raise InputError("The file has a header but no rows of data.")

    def warnings(self) -> list[str]:
        missing = f"No prediction for {self.missing:,} of {self.rows:,} rows, where an input is missing."
        return [missing] * bool(self.missing) + unseen_notes(self._unseen)


def for_every_row(scan: Scan | Dataset, layout: Layout, compute: Callable[[Any], np.ndarray]) -> np.ndarray:
    """`compute(features)`, as (targets, rows, …), for a whole file. NaN where an input is missing."""
    if not isinstance(scan, Scan):
        raise InputError("To predict, pass the scan itself: the model picks its own columns.")
    scoring, parts = Scoring(scan, layout), []
    for batch in scoring:
        parts.append(compute(batch.X))
        parts[-1][:, batch.missing] = np.nan
    if notes := scoring.warnings():
        warnings.warn(" ".join(notes), DataWarning, stacklevel=5)
    return np.concatenate(parts, axis=1)
