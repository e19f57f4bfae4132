"""Between Arrow and NumPy, through buffers: pyarrow's own conversions import pandas, which is slow."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike


def strings(words: Sequence[str]) -> pa.Array:
    """Python's strings as an Arrow array."""
    encoded = [word.encode(errors="replace") for word in words]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(words), buffers)


def empty_string(like: pa.Array) -> pa.Scalar:
    """The empty string, in the same one of Arrow's string types as `like`."""
    return strings([""]).cast(like.type)[0]


def from_numpy(values: np.ndarray) -> pa.Array:
    """A flat array of numbers or booleans as an Arrow array."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """`array` in one piece, without a copy if it is so already."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def raw(array: pa.Array, dtype: DTypeLike) -> np.ndarray:
    """A view of the values of an array of fixed width, with whatever lies under its nulls."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def flags(array: pa.Array) -> np.ndarray:
    """An array of booleans without nulls, as a mask."""
    return raw(array.cast(pa.uint8()), bool)


def floats(array: pa.Array) -> np.ndarray:
    """Any array that casts to float64, with NaN for null."""
    doubles = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    values = raw(doubles, np.float64)
    return np.where(flags(array.is_null()), np.nan, values) if array.null_count else values


def select(array: pa.Array, mask: np.ndarray) -> pa.Array:
    """The elements of `array` where `mask` is true."""
    return array if mask.all() else array.filter(from_numpy(mask))


def matches(words: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the words in which the regular expression finds a match."""
    if not len(words):  # Arrow compiles the expression on every call
        return np.zeros(0, bool)
    return flags(pc.match_substring_regex(words, pattern))


def among(words: pa.Array, known: Sequence[str]) -> np.ndarray:
    """A mask of the words that are in `known`."""
    return flags(pc.is_in(words, value_set=strings(known)))


def extract(words: pa.Array, pattern: str) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """The indices of the words that match `pattern`, and those words' named groups."""
    found = pc.extract_regex(words, pattern)
    valid = found.is_valid()
    groups = found.filter(valid).flatten()
    names = [field.name for field in found.type]
    return np.flatnonzero(flags(valid)), dict(zip(names, groups, strict=True))


def rewrite(words: pa.Array, mask: np.ndarray, function: Callable[[str], str]) -> pa.Array:
    """`words`, with `function` applied to those in `mask`: for the few that Arrow's kernels cannot do."""
    if not mask.any():
        return words
    rewritten = strings([function(word) for word in select(words, mask).to_pylist()])
    return pc.replace_with_mask(words, from_numpy(mask), rewritten.cast(words.type))


def distinct(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct values of an array without nulls, as they first appear, and each element's index."""
    encoded = array.dictionary_encode()
    return encoded.dictionary, raw(encoded.indices, np.int32)


def lookup(words: pa.Array, function: Callable[[str], object]) -> np.ndarray:
    """`function` of every word, called once for each distinct one."""
    values, codes = distinct(words)
    result: np.ndarray = np.array([function(value) for value in values.to_pylist()])[codes]
    return result
