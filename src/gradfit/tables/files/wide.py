"""LIBSVM tables with many columns, which stay sparse from the file to the fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.files.account import check_usable, describe
from gradfit.tables.files.dataset import Chunk, Dataset, Ranges, make_chunk
from gradfit.tables.files.fileset import Table
from gradfit.tables.files.scoring import Batch
from gradfit.tables.files.selection import Selection
from gradfit.tables.formats.libsvm import Libsvm, label_text
from gradfit.tables.terms.schema import Schema


def is_wide(table: Table, inputs: int) -> bool:
    """Whether so many inputs of this table are better kept sparse."""
    source = table.first
    if not isinstance(source, Libsvm) or inputs <= 100:
        return False
    return inputs > 1000 or 4 * source.n_entries < source.n_rows * len(source.names)


def _runs(source: Libsvm) -> list[tuple[int, int]]:
    return source.runs(source.n_entries / source.n_rows)


def load_wide(table: Table, selection: Selection) -> Dataset:
    source = table.first
    assert isinstance(source, Libsvm)
    names = source.names
    if selection.categorical or (selection.model and not selection.model.all_numbers):
        raise InputError(
            f"{table.label} is kept sparse, so its columns cannot be categories. Use fewer of them."
        )
    inputs, outcomes = np.array(selection.inputs), np.array(selection.outcomes)
    all_but_label = len(inputs) == len(names) - 1 and (inputs == np.arange(1, len(names))).all()
    missing: dict[str, int] = {}
    dropped: list[int] = []
    wanted = np.concatenate([inputs, outcomes])
    for start, stop in _runs(source) if source.has_gaps or selection.weighted else ():
        entries = source.matrix([(start, stop)])[:, wanted].tocoo()
        gaps = np.isnan(entries.data)
        if selection.weighted and (negative := (entries.col == len(wanted) - 1) & (entries.data < 0)).any():
            raise InputError(
                f"{table.label} has a negative weight in row {start + entries.row[negative][0] + 1}."
            )
        dropped += (start + np.unique(entries.row[gaps])).tolist()
        for at in wanted[entries.col[gaps]]:
            missing[names[at]] = missing.get(names[at], 0) + 1
    n_rows = source.n_rows - len(dropped)
    check_usable(table, n_rows, source.n_rows, missing, len(inputs), {})
    kept_before = np.array(dropped, dtype=np.int64) - np.arange(len(dropped))

    def fetch(ranges: Ranges) -> Chunk:
        spans = np.array(ranges, dtype=np.int64).reshape(-1, 2)
        spans += np.searchsorted(kept_before, spans, "right")
        matrix: Any = source.matrix([(start, stop) for start, stop in spans])
        if dropped and len(spans):
            matrix = matrix[~np.isin(np.concatenate([np.arange(*span) for span in spans]), dropped)]
        if all_but_label:
            return make_chunk(matrix[:, 1:], matrix[:, :1].toarray(), False)
        return make_chunk(matrix[:, inputs], matrix[:, outcomes].toarray(), selection.weighted)

    schema = selection.model or Schema.numeric([names[at] for at in selection.inputs], stored_sparse=True)
    reading = describe(table, schema, {}, source.n_rows, n_rows, missing)
    targets, row_bytes = (
        tuple(names[at] for at in selection.targets),
        12 * source.n_entries // source.n_rows + 8,
    )
    return Dataset(schema, targets, n_rows, reading, selection.weighted, row_bytes, fetch)


def wide_rows(source: Libsvm, inputs: list[int]) -> Iterator[Batch]:
    columns = np.array(inputs)
    for run in _runs(source):
        matrix = source.matrix([run])
        X = matrix[:, columns]
        missing = np.isnan(X.sum(axis=1))
        X.data[np.isnan(X.data)] = 0.0
        yield Batch(label_text(matrix[:, :1].toarray().ravel()), X, missing, {})
