"""The adapter for scanned files, and the pieces of it that the command uses too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gradfit.errors import InputError, warn
from gradfit.inputs import arrays, devices, gaps
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.classes import Labelled, checked_classes, with_classes
from gradfit.inputs.provenance import FileProvenance, names_a_column
from gradfit.inputs.ranges import within_range
from gradfit.inputs.table import Classes, Layout, Table, has_penalty
from gradfit.problem.settings import Settings
from gradfit.rows.host import block_of, make_block
from gradfit.rows.source import MemoryRows
from gradfit.rows.stream import StreamRows
from gradfit.tables.files.scoring import Undefined
from gradfit.tables.names import listing
from gradfit.tables.notes import unseen_notes
from gradfit.tables.scan import Batch, Dataset, Reading, Scan
from gradfit.tables.spill import Runs
from gradfit.tables.terms.levels import Unseen, add_unseen
from gradfit.tables.terms.schema import Schema

# A file whose numbers take no more than this is read whole. Sparse rows may take twice as much, since a fit
# makes many passes over them and they are slow to build.
IN_MEMORY_BYTES = 64 << 20
_NAMES_ONLY = "With a scanned file, y and sample_weight are the names of its columns, and so is offset."
_LISTED_COLUMNS = 8  # in the note on dropped rows


class ScanAdapter(Adapter):
    """A result of `gradfit.scan`, or a selection of its columns. y and the weights name columns of it."""

    def __init__(self, X: Any, classes: Classes = ()) -> None:
        """`classes` are those of a logistic model, if they are known."""
        self._source: Scan | Dataset = X
        self._classes = classes

    def table(
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any = None,
    ) -> Table:
        if offset is None and layout and isinstance(self._source, Scan):
            offset = layout.offset_column
        dataset = self._select(y, sample_weight, offset, settings, layout.schema if layout else None)
        if rows_learnt is not None and isinstance(self._source, Scan):
            schema = layout.schema if layout else _coded(dataset.schema, settings)
            wider = schema.with_late_levels(dataset.unseen, rows_learnt + dataset.reading["rows_read"])
            if wider is not schema:
                dataset = self._select(y, sample_weight, offset, settings, wider)
                layout = None if layout is None else layout.widened(wider, settings)
        if layout:
            layout.check_targets(len(dataset.target_names))
        if notes := reading_notes(dataset.reading):
            warn(" ".join(notes))
        return _unchecked_table(dataset, settings, layout, flat=not isinstance(y, list | tuple))

    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> np.ndarray:
        """Every row of the file has a result, which is NaN where an input is missing."""
        if not isinstance(self._source, Scan):
            raise InputError("To predict, pass the scan itself: the model picks its own columns.")
        if not isinstance(devices.on_host(sample_weight, "sample_weight"), Real | None):
            raise InputError("The rows of a scanned file share one sample_weight: pass a number.")
        if offset is not None and not names_a_column(offset):
            raise InputError(_NAMES_ONLY)
        scoring, results = Scoring(self._source, function.layout, offset), []
        for batch in scoring:
            n_rows = len(batch.missing)
            weights = arrays.weights(sample_weight, n_rows)
            block = make_block(batch.X, None, weights, function.basis, function.n_jobs, scoring.rows - n_rows)
            values = function.compute(block.with_columns(offset=batch.offset))
            values[:, batch.missing] = np.nan
            results.append(values)
        if notes := scoring.warnings():
            warn(" ".join(notes))
        return np.asarray(function.by_row(np.concatenate(results, axis=1)))

    def _select(self, y: Any, weight: Any, offset: Any, settings: Settings, schema: Schema | None) -> Dataset:
        """Read the columns to fit or to score. `schema` is a fitted model's."""
        source = self._source
        if isinstance(source, Dataset):
            if any(each is not None for each in (y, weight, offset, settings.categorical)):
                raise InputError("A selection already has its target, weight and categories: pass y=None.")
            _check_selection(source, settings, schema)
            return source
        columns = [each for each in (weight, offset) if each is not None]
        if y is not None or settings.formula is None:
            columns += y if isinstance(y, list | tuple) else [y]
        if not all(map(names_a_column, columns)):
            raise InputError(_NAMES_ONLY)
        if settings.loss == "logistic" and not self._classes:
            found = source.classes(y, settings.formula)
            self._classes = checked_classes(found) if found else ()
        return source.select(
            y,
            formula=settings.formula,
            categorical=settings.categorical,
            weight=weight,
            offset=offset,
            missing=settings.missing,
            schema=schema,
            classes=self._classes,
        )


def _check_selection(selection: Dataset, settings: Settings, schema: Schema | None) -> None:
    """Refuse a result of `Scan.select` that a new model's settings, or a fitted one's schema, contradict."""
    if schema is not None:
        if not _is_same(selection.schema.coded(schema.every_level, settings.fit_intercept), schema):
            raise InputError("This selection's columns are not the model's. Pass the scan itself.")
    elif settings.missing != "auto":
        raise InputError("A selection's gaps are dealt with already: give missing= to select.")
    elif selection.formula != settings.formula:
        raise InputError("A selection has its terms already: give select and the model the same formula.")


def _coded(schema: Schema, settings: Settings) -> Schema:
    return schema.coded(has_penalty(settings), bool(settings.fit_intercept))


def reading_notes(reading: Reading) -> list[str]:
    """Say in sentences what of a file was dropped, left out or assumed."""
    notes = [f"Column {listing([name])} is left out: {why}." for name, why in reading["left_out"].items()]
    if dropped := reading["rows_dropped"]:
        causes = {name: count for name, count in reading["missing"].items() if name not in reading["filled"]}
        counts = [f"{listing([name])} in {count:,}" for name, count in causes.items()]
        if len(counts) > _LISTED_COLUMNS:
            counts[_LISTED_COLUMNS:] = ["and more"]
        where = ", ".join(counts)
        notes.append(f"Dropped {dropped:,} of {reading['rows_read']:,} rows for missing cells: {where}.")
    return notes + list(reading["notes"])


def dataset_table(dataset: Dataset, settings: Settings, layout: Layout | None = None) -> Table:
    """Return the selected columns of a file as a table: in memory if they are few, else streamed."""
    table = _unchecked_table(dataset, settings, layout, flat=True)
    if settings.loss == "logistic":
        table = with_classes(table, Labelled(dataset, None), ())
    return within_range(table, settings)


def _unchecked_table(dataset: Dataset, settings: Settings, layout: Layout | None, flat: bool) -> Table:
    names = dataset.target_names
    if not layout:
        schema = _coded(dataset.schema, settings)
        layout = Layout.of(schema, settings, names, flat and len(names) == 1, named=True)
        layout = replace(layout, weight_column=dataset.weight_name, offset_column=dataset.offset_name)
        if settings.loss == "logistic":
            layout = replace(layout, classes=dataset.classes)
    dataset = dataset.read_as(layout.schema, layout.link)
    room = 2 * IN_MEMORY_BYTES if dataset.schema.sparse else IN_MEMORY_BYTES
    if dataset.n_rows * dataset.row_bytes > room:
        table = Table(StreamRows(dataset, layout.raw, settings.n_jobs, layout.names), layout)
    else:
        table = _in_memory(dataset, [(0, dataset.n_rows)], settings, layout)
    table.rows.provenance = FileProvenance(dataset.kept)
    return table


def _in_memory(dataset: Dataset, runs: Runs, settings: Settings, layout: Layout) -> Table:
    block = block_of(*dataset.block_parts(runs), layout.raw, settings.n_jobs)
    return Table(MemoryRows(block, layout.names), layout)


def runs_table(dataset: Dataset, runs: Runs, settings: Settings, layout: Layout) -> Table:
    """Return some runs of a file's rows as a table in memory."""
    table = _in_memory(dataset.read_as(layout.schema, layout.link), runs, settings, layout)
    return with_classes(table, Labelled(dataset, None), ()) if layout.classes else table


class Scoring:
    """Every row of a file, in batches, as a model's features. It counts what was amiss as it goes."""

    def __init__(
        self, scan: Scan, layout: Layout, offset: str | int | None = None, further: Sequence[str] = ()
    ) -> None:
        """`offset` is the offset's column, if that is not called as it was in training.

        `further` names the columns for `Batch.further`."""
        self._scan = scan
        self._further = further
        self._offset = layout.offset_column if offset is None else offset
        self.rows = 0  # so far, with the latest batch
        self.missing = 0  # those of them that get no prediction
        self._undefined: list[Undefined] = []
        self._schema = layout.schema
        self._unseen: Unseen = {}

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._scan.rows(self._schema, self._offset, self._further):
            self.rows += len(batch.missing)
            self.missing += int(batch.missing.sum())
            if batch.undefined:
                self._undefined.append(batch.undefined)
            add_unseen(self._unseen, batch.unseen)
            if len(batch.missing):
                yield batch
        if not self.rows:
            raise InputError("The file has a header but no rows of data.")

    def warnings(self) -> list[str]:
        """Say in sentences which rows so far got no prediction, and which had unseen levels."""
        notes, n_undefined = [], sum(each.n_rows for each in self._undefined)
        if self.missing > n_undefined:
            notes.append(gaps.unanswered_note(self.missing - n_undefined, self.rows))
        if n_undefined:
            notes.append(
                f"No prediction for {n_undefined:,} of {self.rows:,} rows, where the formula fails: "
                f"{self._undefined[0].first}{', for one' if n_undefined > 1 else ''}."
            )
        return notes + unseen_notes(self._unseen)


def _is_same(read: Schema, fitted: Schema) -> bool:
    """Whether a model has the columns that were read, though its fit may have taken some levels' shares."""
    if read == fitted:
        return True
    unshared = {
        f"{column.name}[{column.levels[at]}]"
        for column in fitted.inputs.columns
        for at in np.flatnonzero(column.levels.shares == 0).tolist()
    }
    return read.without_shares(unshared) == fitted
