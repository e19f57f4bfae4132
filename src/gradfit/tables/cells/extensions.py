"""Arrow's extension types, whose stored values are not what they mean: periods, intervals and UUIDs.

pandas registers its own with Arrow only once it needs them. Until then a column arrives as its bare storage,
and the type is named in its field's metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.cells import arrow

_PERIOD, _INTERVAL = "pandas.period", "pandas.interval"
_NOT_A_TIME = np.iinfo(np.int64).min  # the ordinal of a missing period
_REGISTRY_LOCK = Lock()


class _PandasType(NamedTuple):
    name: str
    parameters: dict[str, str]


def decoded(column: pa.Array | pa.ChunkedArray, field: pa.Field) -> pa.Array:
    """A column in Arrow's ordinary types, with the values that pandas shows.

    A period is its first moment. Intervals, UUIDs and the levels of a category are labels."""
    array = arrow.whole(column)
    is_dictionary = pa.types.is_dictionary(array.type)
    values = array.dictionary if is_dictionary else array
    if isinstance(values.type, pa.UuidType):
        labels = _labels(values.to_pylist(), values)
    elif pandas_type := _pandas_type(values.type, field):
        index = _as_pandas(getattr(values, "storage", values), pandas_type, field.name)
        if pandas_type.name == _PERIOD and not is_dictionary:
            return pa.array(index.to_timestamp())
        labels = _labels(index.tolist(), values)
    else:
        return array
    if is_dictionary:
        return pa.DictionaryArray.from_arrays(array.indices, labels, ordered=array.type.ordered)
    return labels


def _labels(objects: list[object], values: pa.Array) -> pa.Array:
    is_gap = arrow.flags(values.is_null())
    return arrow.strings(["" if gap else str(each) for each, gap in zip(objects, is_gap, strict=True)])


def _pandas_type(dtype: pa.DataType, field: pa.Field) -> _PandasType | None:
    if isinstance(dtype, pa.ExtensionType):
        name, parameters = dtype.extension_name, dtype.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"").decode()
        parameters = metadata.get(b"ARROW:extension:metadata")
    return _PandasType(name, json.loads(parameters)) if name in (_PERIOD, _INTERVAL) else None


def _as_pandas(storage: pa.Array, dtype: _PandasType, name: str) -> Any:
    """Stored periods or intervals as a pandas index. Only pandas knows all of its calendars."""
    try:
        import pandas as pd

        if dtype.name == _INTERVAL:
            left, right = (side.to_pandas() for side in storage.flatten())
            return pd.IntervalIndex.from_arrays(left, right, closed=dtype.parameters["closed"])
        ordinals = storage.fill_null(_NOT_A_TIME).to_numpy()
        return pd.PeriodIndex(pd.arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(dtype.parameters["freq"])))
    except ImportError:
        cause = "which needs pandas: pip install pandas"
    except ValueError as error:
        cause = f"which this version of pandas cannot read ({error}). Save it as dates or as text."
    raise InputError(f"Column {name!r} has the type {dtype.name}, {cause}")


@contextmanager
def pandas_types_unregistered() -> Iterator[None]:
    """While this lasts, Arrow reads pandas' types as their storage, as it does before pandas is loaded."""
    import pandas as pd

    with _REGISTRY_LOCK:
        samples = pd.PeriodIndex([], freq="D"), pd.IntervalIndex.from_breaks([0])
        types = [pa.array(sample.array).type for sample in samples]
        for each in types:
            pa.unregister_extension_type(each.extension_name)
        try:
            yield
        finally:
            for each in types:
                pa.register_extension_type(each)
