"""pandas, Polars and Arrow frames, and NumPy tables with categories, through the pipeline to features."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.problem.features import Features
from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.typed import Typed
from gradfit.tables.formats.frame import Frame, is_frame
from gradfit.tables.kinds.context import Context
from gradfit.tables.kinds.labels import LabelCounts
from gradfit.tables.kinds.rule import Request, Verdict
from gradfit.tables.kinds.tally import Origin, Tally
from gradfit.tables.names import NEEDED_BY_MODEL, ColumnChoice, Names, several
from gradfit.tables.notes import merged_note, warn_of_unseen, warn_once
from gradfit.tables.pipeline import (
    Converted,
    Tallied,
    check_verdicts,
    convert_cells,
    decide_columns,
    merge_tallies,
    requests_of,
    tally_cells,
)
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.filling import ONLY_GAPS, ColumnTotals
from gradfit.tables.terms.gaps import incomplete_rows, refuse_gaps
from gradfit.tables.terms.levels import MAX_LEVELS, Levels, Unseen, find_levels, too_many_levels
from gradfit.tables.terms.schema import Schema

__all__ = [
    "PartitionTally",
    "column_totals",
    "encode",
    "find_incomplete",
    "infer_schema",
    "is_frame",
    "learn_and_encode",
    "merge_partitions",
    "numbers",
    "schema_and_features",
    "schema_and_values",
    "select",
    "tally_partition",
    "unseen_labels",
    "values",
]

_MAX_LABELS = 2 * MAX_LEVELS  # leaves room for several spellings of a level


def schema_and_features(
    X: object,
    categorical: ColumnChoice = None,
    fill: bool = False,
    n_jobs: int | None = 1,
    every_level: bool = False,
) -> tuple[Schema, Features]:
    """The schema that `X` suggests, and its features. `categorical` holds names, or positions from 0.

    With `fill`, the schema learns to fill gaps. With `every_level`, no level is a reference."""
    frame = Frame(X)
    if categorical is None and frame.all_numbers():
        schema = Schema.numeric(frame.names)
        if not fill:
            return schema, _encode(frame, schema)
        if (array := frame.as_one_array()) is not None:
            return schema.learn_to_fill(array, n_jobs)
    schema, values = _schema_and_values(frame, _requests(frame, categorical), fill, n_jobs)
    schema = schema.coded(every_level)
    if schema.filling is not None:
        return schema, schema.expand(values, n_jobs, training=True)
    return schema, _features(schema, values, len(frame))


def schema_and_values(
    X: object, categorical: ColumnChoice, local_clock: Collection[str], fill: bool, n_jobs: int | None
) -> tuple[Schema, list[np.ndarray]]:
    """`schema_and_features`, but with each column's values. `local_clock` names the dates to read by it."""
    frame = Frame(X)
    return _schema_and_values(frame, _requests(frame, categorical, local_clock), fill, n_jobs)


def _schema_and_values(
    frame: Frame, requests: Sequence[Request], fill: bool, n_jobs: int | None
) -> tuple[Schema, list[np.ndarray]]:
    tallied = _tally(frame, requests, range(len(requests)))
    verdicts = _decide(requests, tallied.tallies)
    values = convert_cells(tallied.cells, verdicts).values
    if not fill:
        refuse_gaps(frame.names, tallied.cells, values)
    columns = _columns(requests, verdicts)
    for j, column in enumerate(columns):
        if column.kind == "category":
            levels, values[j] = _levels_and_codes(column.name, tallied.cells[j].coded(), values[j])
            columns[j] = replace(column, levels=levels)
        elif fill and verdicts[j].column is None and frame.has_text_type(j):
            # Only this fold or chunk may be empty. As a number, the column could never take its labels.
            columns[j] = Column(column.name, "category", ONLY_GAPS)
    _warn_of_text_as_numbers(columns, tallied.tallies)
    schema = Schema(tuple(columns))
    if fill:
        schema = schema.filled_from(ColumnTotals.of_columns(values, n_jobs))
    return schema, values


def select(X: object, names: Sequence[str], why: str = NEEDED_BY_MODEL) -> Any:
    """A frame of some of the columns of `X`, which are called just as in `names`."""
    frame = Frame(X)
    return frame.select(Names(frame.names, "X").match(names, why), names)


def numbers(X: object, names: Sequence[str], first_row: int, why: str = NEEDED_BY_MODEL) -> np.ndarray:
    """Some columns that can only be numbers, as (columns, rows). NaN is a gap."""
    frame, requests = Frame(X), [Request(name, numeric=True) for name in names]
    _, converted = _convert(frame, requests, Names(frame.names, "X").match(names, why), first_row)
    return np.array(converted.values, np.float64).reshape(len(names), len(frame))


def values(X: object, schema: Schema, first_row: int) -> Converted:
    """The values of the columns of `X`, read as `schema` says. Gaps must be ones that it can fill."""
    cells, converted = _convert_as(Frame(X), schema, first_row)
    _refuse_unfilled_gaps(schema, cells, converted, first_row)
    return converted


def infer_schema(X: object, categorical: ColumnChoice = None) -> Schema:
    """The schema that `X` suggests, for a frame that stands for others, such as a Dask frame's empty one."""
    frame = Frame(X)
    if categorical is None and frame.all_numbers():
        return Schema.numeric(frame.names)
    return merge_partitions([tally_partition(X, categorical)])


def encode(X: object, schema: Schema, first_row: int = 0) -> Features:
    """The features of `X`, with its columns read as `schema` says. NaN in a column of floats stays.

    Messages count the rows from `first_row`, for a partition of a larger frame."""
    return _encode(Frame(X), schema, first_row)


def _encode(frame: Frame, schema: Schema, first_row: int = 0) -> Features:
    places = frame.find(schema.names)
    is_whole_frame = schema.all_numbers and places == range(len(frame.names))
    if is_whole_frame and (array := frame.as_one_array()) is not None:
        return schema.expand_matrix(array)
    cells, converted = _convert(frame, requests_of(schema), places, first_row)
    return _accept(frame, schema, cells, converted, first_row)


def learn_and_encode(X: object, schema: Schema, rows_before: int) -> tuple[Schema, Features]:
    """`encode`, but unseen labels become levels of the schema returned. It came from `rows_before` rows."""
    frame = Frame(X)
    cells, converted = _convert_as(frame, schema, 0)
    wider = schema.with_late_levels(converted.unseen, rows_before + len(frame))
    if wider is schema:
        return schema, _accept(frame, schema, cells, converted, 0)
    return wider, _encode(frame, wider)


def unseen_labels(X: object, schema: Schema, first_row: int = 0) -> Unseen:
    """By column, the rows of each label in `X` that is none of the schema's levels."""
    _, converted = _convert_as(Frame(X), schema, first_row)
    return converted.unseen


def _accept(
    frame: Frame, schema: Schema, cells: list[ColumnCells], converted: Converted, first_row: int
) -> Features:
    """The features of converted cells, unless they have gaps that cannot be filled."""
    _refuse_unfilled_gaps(schema, cells, converted, first_row)
    warn_of_unseen(converted.unseen)
    return _features(schema, converted.values, len(frame))


def _refuse_unfilled_gaps(
    schema: Schema, cells: list[ColumnCells], converted: Converted, first_row: int
) -> None:
    if schema.filling is None:
        refuse_gaps(schema.names, cells, converted.values, first_row)


def column_totals(X: object, schema: Schema, first_row: int = 0) -> ColumnTotals:
    """What the rows of `X` contribute to `Schema.filled_from`."""
    _, converted = _convert_as(Frame(X), schema, first_row)
    return ColumnTotals.of_columns(converted.values)


def find_incomplete(
    X: object, schema: Schema | None, categorical: ColumnChoice, first_row: int = 0
) -> np.ndarray:
    """A mask of the rows with a gap, in the columns of `schema` or else in all of them."""
    frame = Frame(X)
    places: Sequence[int]
    if schema is None:
        requests, places = _requests(frame, categorical), range(len(frame.names))
    else:
        requests, places = requests_of(schema), frame.find(schema.names)
    if not requests:
        return np.zeros(len(frame), bool)
    _, converted = _convert(frame, requests, places, first_row)
    return incomplete_rows([request.name for request in requests], converted.values, first_row)


def _convert_as(frame: Frame, schema: Schema, first_row: int) -> tuple[list[ColumnCells], Converted]:
    """The cells and values of a model's columns, read as they were in training."""
    return _convert(frame, requests_of(schema), frame.find(schema.names), first_row)


def _convert(
    frame: Frame, requests: Sequence[Request], places: Sequence[int], first_row: int
) -> tuple[list[ColumnCells], Converted]:
    cells, tallies = _tally(frame, requests, places, first_row)
    return cells, convert_cells(cells, _decide(requests, tallies))


def _requests(frame: Frame, categorical: ColumnChoice, local_clock: Collection[str] = ()) -> list[Request]:
    names = Names(frame.names, "X", first_position=0)
    named = {names.resolve(column) for column in several(categorical)}
    return [
        Request(name, Column(name, "category") if at in named else None, local_clock=name in local_clock)
        for at, name in enumerate(frame.names)
    ]


def _tally(frame: Frame, requests: Sequence[Request], places: Sequence[int], first_row: int = 0) -> Tallied:
    cells = (frame.cells(at, request.is_category) for at, request in zip(places, requests, strict=True))
    return tally_cells(requests, cells, origin=(0, first_row))


def _row_number(origin: Origin, row: int) -> str:
    _, first_row = origin
    return f"row {first_row + row}"


def _decide(requests: Sequence[Request], tallies: Sequence[Tally]) -> list[Verdict]:
    verdicts = decide_columns(requests, tallies, Context(locate=_row_number))
    check_verdicts(verdicts)
    return verdicts


def _columns(requests: Sequence[Request], verdicts: Sequence[Verdict]) -> list[Column]:
    """A frame keeps every column. An empty one counts as numbers, all of them gaps."""
    pairs = zip(requests, verdicts, strict=True)
    return [verdict.column or Column(request.name) for request, verdict in pairs]


def _levels_and_codes(name: str, cells: Coded, own_codes: np.ndarray) -> tuple[Levels, np.ndarray]:
    """A category's levels, and each cell's code among them in place of its code among the labels."""
    counts = np.where(cells.absent, 0, cells.counts)
    used = counts > 0
    if not used.any():
        return ONLY_GAPS, own_codes
    levels, codes = find_levels(name, cells.labels, counts, cells.declared)
    if len(levels) < np.count_nonzero(used):
        _warn_of_merged_spellings(name, cells.labels.select(used).tolist())
    if own_codes.dtype.kind == "f":  # it has gaps
        return levels, np.where(cells.absent, np.nan, codes).take(cells.codes)
    unchanged = np.array_equal(codes, np.arange(len(codes)))
    return levels, own_codes if unchanged else codes.take(own_codes)


def _features(schema: Schema, values: list[np.ndarray], n_rows: int) -> Features:
    if not values:
        return np.empty((n_rows, 0))
    if schema.all_numbers and schema.filling is None and all(value.dtype == np.float32 for value in values):
        return tuple(map(np.ascontiguousarray, values))
    return schema.expand(values)


def _warn_of_text_as_numbers(columns: Sequence[Column], tallies: Sequence[Tally]) -> None:
    for column, tally in zip(columns, tallies, strict=True):
        if column.kind == "number" and tally.filled:
            unit = f" in the unit {column.unit!r}" if column.unit else ""
            warn_once(
                f"Column {column.name!r} holds text, which was read as numbers{unit}. If they are labels, "
                "name it in categorical=. If not, give it a numeric type, and this warning will stop."
            )


def _warn_of_merged_spellings(name: str, labels: Iterable[str]) -> None:
    if note := merged_note(name, labels):
        warn_once(f"{note} To keep them apart, give it the type of a pandas categorical or a Polars enum.")


@dataclass
class PartitionTally:
    """What one partition of a frame shows about its columns. It can be pickled."""

    requests: list[Request]
    tallies: list[Tally]
    labels: list[LabelCounts]


def tally_partition(X: object, categorical: ColumnChoice = None, first_row: int = 0) -> PartitionTally:
    """Sum up one partition, for `merge_partitions`. Messages count its rows from `first_row`."""
    frame = Frame(X)
    requests = _requests(frame, categorical)
    cells, tallies = _tally(frame, requests, range(len(requests)), first_row)
    return PartitionTally(requests, tallies, [_label_counts(each) for each in cells])


def _label_counts(cells: ColumnCells) -> LabelCounts:
    """Text is counted whatever it looks like, since another partition may show it to be a category."""
    labels = LabelCounts(_MAX_LABELS)
    if not isinstance(cells, Typed):
        labels.add(cells.coded())
    return labels


def merge_partitions(partitions: Iterable[PartitionTally]) -> Schema:
    """The schema of a frame from the tallies of its partitions. Pass it to `encode` with each of them."""
    parts = list(partitions)
    requests = parts[0].requests
    if any(part.requests != requests for part in parts):
        raise InputError("The partitions of X have different columns.")
    tallies = [Tally() for _ in requests]
    for part in parts:
        merge_tallies(tallies, part.tallies)
    columns = _columns(requests, _decide(requests, tallies))
    for j, column in enumerate(columns):
        if column.kind == "category":
            columns[j] = _with_levels(column, [part.labels[j] for part in parts])
    _warn_of_text_as_numbers(columns, tallies)
    return Schema(tuple(columns))


def _with_levels(column: Column, parts: Iterable[LabelCounts]) -> Column:
    labels = LabelCounts(_MAX_LABELS)
    for part in parts:
        labels.merge(part)
    if labels.overflowed:
        raise too_many_levels(column.name)
    if not labels.filled:
        return Column(column.name)
    levels, _ = labels.levels(column.name)
    if len(levels) < len(used := labels.used()):
        _warn_of_merged_spellings(column.name, used)
    return replace(column, levels=levels)
