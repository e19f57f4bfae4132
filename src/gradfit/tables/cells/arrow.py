"""Between Arrow and NumPy, through buffers: pyarrow's own conversions import pandas, which is slow."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.tables.terms.schema import Array


def strings(words: Sequence[str]) -> pa.Array:
    encoded = [word.encode(errors="replace") for word in words]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(words), buffers)


def from_numpy(values: Array) -> pa.Array:
    """A flat array of numbers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In one piece, without a copy if it is already."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def raw(array: pa.Array, dtype: Any) -> Array:
    """The values of an array of fixed width, whatever lies under its nulls."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def flags(array: pa.Array) -> Array:
    return raw(array.cast(pa.uint8()), bool)


def floats(array: pa.Array) -> Array:
    """Any array that casts to float64, with NaN for null."""
    values = raw(array if array.type == pa.float64() else array.cast(pa.float64(), safe=False), np.float64)
    return np.where(flags(array.is_null()), np.nan, values) if array.null_count else values


def matches(words: pa.Array, pattern: str) -> Array:
    return flags(pc.match_substring_regex(words, pattern))


def rows_matching(columns: Sequence[Any], pattern: str) -> Array:
    """Which rows of some columns of text, with nulls or in chunks, have a cell that matches."""
    found = (floats(whole(pc.match_substring_regex(column, pattern))) > 0 for column in columns)
    result: Array = reduce(np.logical_or, found)
    return result


def extract(words: pa.Array, pattern: str) -> tuple[Array, dict[str, pa.Array]]:
    """The indices of the words that match `pattern`, and those words' named groups."""
    found = pc.extract_regex(words, pattern)
    valid = found.is_valid()
    groups = found.filter(valid).flatten()
    return np.flatnonzero(flags(valid)), {field.name: g for field, g in zip(found.type, groups, strict=True)}


def distinct(array: pa.Array) -> tuple[pa.Array, Array]:
    """The distinct values of an array without nulls, and each element's index among them."""
    encoded = array.dictionary_encode()
    return encoded.dictionary, raw(encoded.indices, np.int32)


def lookup(words: pa.Array, function: Callable[[str], Any]) -> Array:
    """`function` of every word, called once for each distinct one."""
    values, codes = distinct(words)
    result: Array = np.array([function(value) for value in values.to_pylist()])[codes]
    return result
