"""Arrow arrays and arrays of Python's objects, as cells."""

import re
from datetime import datetime, timedelta
from functools import partial
from itertools import compress
from numbers import Number

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Coded, Labels
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.text import Text
from gradfit.tables.cells.typed import Typed, days, seconds
from gradfit.tables.names import shorten

_DURATION = (timedelta, np.timedelta64)


def pandas_categoricals(schema: pa.Schema) -> set[str]:
    """The columns that were categorical in the pandas frame that a table was made from, if it was."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {column.get("field_name") for column in columns if column.get("pandas_type") == "categorical"}


def from_arrow(
    column: pa.Array | pa.ChunkedArray, name: str, as_labels: bool = False, categorical: bool = False
) -> ColumnCells:
    """An Arrow column's cells.

    With `as_labels`, integers keep all their digits, as codes must. `categorical` says that the column's
    owner declared it a category, which Arrow's own type may no longer show."""
    array = arrow.whole(column)
    try:
        if pa.types.is_dictionary(array.type):
            return _from_dictionary(array, declared=categorical or array.type.ordered)
        cells = _from_values(array, as_labels or categorical)
    except pa.ArrowException:
        what = re.sub(r"[<\[].*", "", str(array.type))
        raise InputError(
            f"Column {name!r} holds {what} values, which cannot be fitted. Leave it out."
        ) from None
    return cells.coded() if categorical else cells


def _from_dictionary(array: pa.DictionaryArray, declared: bool) -> Coded:
    words = array.dictionary.cast(pa.large_string())
    codes = arrow.raw(array.indices.cast(pa.int32()), np.int32)
    if array.null_count:
        codes = np.where(arrow.flags(array.indices.is_null()), -1, codes)
    # Arrow lets a dictionary hold a null, or one value twice.
    labels, places = arrow.distinct(pc.coalesce(words, arrow.empty_string(words)))
    if len(labels) < len(words):
        codes = np.where(codes < 0, -1, places[codes])
    return Coded.from_categories(Labels(labels), codes, declared)


def _from_values(array: pa.Array, as_labels: bool) -> Typed | Text:
    dtype, types = array.type, pa.types
    if types.is_floating(dtype) or types.is_decimal(dtype):
        return Typed("number", arrow.floats(array))
    if types.is_integer(dtype) and not as_labels:
        return Typed("number", arrow.floats(array))
    if types.is_boolean(dtype):
        return Typed("boolean", arrow.floats(array))
    if types.is_date(dtype):
        return _from_values(array.cast(pa.timestamp("ms")), as_labels)
    if types.is_timestamp(dtype):
        return Typed("date", _days(array), local_dates=partial(_local_days, array) if dtype.tz else None)
    if types.is_duration(dtype):
        return Typed("number", _with_gaps(seconds(arrow.raw(array, f"timedelta64[{dtype.unit}]")), array))
    return Text(array if types.is_string(dtype) else array.cast(pa.large_string()))


def _days(moments: pa.Array) -> np.ndarray:
    return _with_gaps(days(arrow.raw(moments, f"datetime64[{moments.type.unit}]")), moments)


def _local_days(moments: pa.Array) -> np.ndarray:
    return _days(pc.local_timestamp(moments))


def _with_gaps(values: np.ndarray, array: pa.Array) -> np.ndarray:
    return np.where(arrow.flags(array.is_null()), np.nan, values)


def from_objects(values: np.ndarray, name: str, as_labels: bool = False) -> ColumnCells:
    """The cells of a NumPy array of strings or of any Python objects."""
    objects = values.tolist()
    array = _of_one_type(objects)
    if array is not None:
        return from_arrow(array, name, as_labels)
    if not as_labels and any(issubclass(each, _DURATION) for each in set(map(type, objects))):
        return _from_durations(objects, name)
    return _as_text(objects)


def _as_text(objects: list[object]) -> Text:
    return Text(arrow.strings(["" if value is None else str(value) for value in objects]))


def _from_durations(objects: list[object], name: str) -> Typed:
    """Durations as seconds. Anything else among them must be a gap, since it has no known unit."""
    values, others = np.full(len(objects), np.nan), []
    for row, value in enumerate(objects):
        if isinstance(value, _DURATION):
            values[row] = np.timedelta64(value) / np.timedelta64(1, "s")
        else:
            others.append(value)
    cells = _as_text(others).coded()
    if (is_filled := ~cells.absent[cells.codes]).any():
        stray = shorten(str(others[is_filled.argmax()]))
        raise InputError(
            f"Column {name!r} should hold durations, but has {stray}. Make that a duration too, or empty it."
        )
    return Typed("number", values)


def _of_one_type(objects: list[object]) -> pa.Array | None:
    """Python's objects as an Arrow array, or None if no one type holds them all faithfully."""
    try:
        array = pa.array(objects, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return None
    if isinstance(array.type, pa.BaseExtensionType):  # a UUID, which Arrow keeps as bytes
        return None
    # Arrow takes its type from the first date, time or duration. It then drops later times of day, and takes
    # numbers for counts of days or microseconds.
    if pa.types.is_temporal(array.type):
        types = set(map(type, compress(objects, arrow.flags(array.is_valid()).tolist())))
        with_time = {issubclass(each, datetime | np.datetime64) for each in types}
        if len(with_time) > 1 or any(issubclass(each, Number) for each in types):
            return None
    return array
