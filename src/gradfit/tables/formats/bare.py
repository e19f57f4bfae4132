"""The fast path for large files of bare numbers: text straight to rows of doubles, in one compiled pass.

It is several times as fast as pyarrow and gives the same bits. A block that holds anything it is not sure
of is declined whole, and pyarrow reads it.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gradfit.kernels.compiler import inner, kernel
from gradfit.tables.terms.schema import Array

_REACH = 270  # powers of ten whose products neither overflow nor lose bits to underflow
_U = np.uint64
_PLACES = 10 ** np.arange(9, dtype=_U)


@cache
def _powers_of_ten() -> Array:
    """10^e for e from -_REACH, each as a double and what that double leaves over."""
    pairs = []
    for exponent in range(-_REACH, _REACH + 1):
        top, bottom = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
        near_top, near_bottom = (top / bottom).as_integer_ratio()
        pairs.append((top / bottom, (top * near_bottom - near_top * bottom) / (bottom * near_bottom)))
    return np.array(pairs)


def _define_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), lambda context, builder, signature, values: builder.fma(*values)


_fma = intrinsic(_define_fma)


@inner
def _scaled(digits: Any, exponent: Any, powers: Array) -> Any:
    """digits·10^exponent correctly rounded, or NaN if it lies too near halfway between two doubles."""
    high = np.float64(digits)
    if digits < _U(1 << 53) and -22 <= exponent <= 0:  # both are exact, so one division rounds rightly
        return high / powers[_REACH - exponent, 0]
    if abs(exponent) > _REACH:
        return np.nan
    power, rest = powers[_REACH + exponent, 0], powers[_REACH + exponent, 1]
    product = high * power
    error = _fma(high, power, -product) + (high * rest + np.float64(np.int64(digits - _U(high))) * power)
    margin = product * 2.0**-95
    return product + error if product + (error - margin) == product + (error + margin) else np.nan


@inner
def _eight_digits(word: Any) -> Any:
    """The number that starts eight bytes, and its length: digits merge in pairs, fours, then eights."""
    word ^= _U(0x3030303030303030)
    others = ((word + _U(0x0606060606060606)) | word) & _U(0xF0F0F0F0F0F0F0F0)
    length = _U(trailing_zeros(others)) >> _U(3)
    half = _U(32) - _U(4) * length
    word = ((word << half << half) * _U(10 * 2**8 + 1)) >> _U(8)
    word = ((word & _U(0x00FF00FF00FF00FF)) * _U(100 * 2**16 + 1)) >> _U(16)
    return ((word & _U(0x0000FFFF0000FFFF)) * _U(10000 * 2**32 + 1)) >> _U(32), length


@inner
def _digits(byte: Array, at: Any, value: Any) -> Any:
    while 48 <= byte[at] <= 57:
        value, at = value * _U(10) + _U(byte[at] - 48), at + _U(1)
    return value, at


@inner
def _number(byte: Array, words: Array, at: Any, mark: int, powers: Array) -> Any:
    """The number that starts at `at` and where it ends, or NaN and `at` if there is none to be sure of."""
    negative = byte[at] == 45
    first = at + _U(negative) + _U(byte[at] == 43)
    digits, end = _digits(byte, first, _U(0))
    count, exponent = np.int64(end - first), np.int64(0)
    if byte[end] == mark:
        point = end = end + _U(1)
        length = _U(8)
        while length == _U(8) and end < _U(len(words)):
            part, length = _eight_digits(words[end])
            digits, end = digits * _PLACES[length] + part, end + length
        if length == _U(8):
            digits, end = _digits(byte, end, digits)
        exponent = -np.int64(end - point)
        count -= exponent
    if count == 0:
        return np.nan, at
    while count > 19 and (byte[first] == 48 or byte[first] == mark):
        count, first = count - (byte[first] == 48), first + _U(1)
    if byte[end] | 32 == 101:
        below = byte[end + _U(1)] == 45
        first = end + _U(1) + _U(below) + _U(byte[end + _U(1)] == 43)
        written, end = _digits(byte, first, _U(0))
        if not _U(0) < end - first < _U(4):
            return np.nan, at
        exponent += -np.int64(written) if below else np.int64(written)
    value = _scaled(digits, exponent, powers) if count <= 19 else np.nan
    return value * (1.0 - 2.0 * negative), end if value == value else at


@kernel
def _fill(
    byte: Array, words: Array, delimiter: int, mark: int, places: Array, powers: Array, out: Array
) -> bool:
    """Each line's cells go to their `places` in a row of `out`, or nowhere if the place is negative."""
    at, last = _U(0), len(places) - 1
    for row in range(len(out)):
        for column in range(last + 1):
            place = places[column]
            if place >= 0:
                out[row, place], end = _number(byte, words, at, mark, powers)
                at = at + _U(2) if end == at and byte[at] == 78 and byte[at + _U(1)] == 65 else end  # NA
            else:
                while byte[at] != delimiter and byte[at] != 10:
                    at += _U(1)
            if column == last:
                at += _U(byte[at] == 13)
            if byte[at] != (10 if column == last else delimiter):
                return False
            at += _U(1)
    return True


def read_bare(data: bytes, delimiter: str, mark: str, width: int, wanted: Sequence[int]) -> Array | None:
    """The `wanted` columns of lines that each have `width` cells, with NaN for an empty cell or NA."""
    if (
        len(data) < 8
        or not data.endswith(b"\n")
        or b'"' in data
        or delimiter not in "\t,;|"
        or delimiter == mark
    ):
        return None
    byte = np.frombuffer(data, np.uint8)
    words: Array = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))  # eight bytes from each offset
    places = np.full(width, -1)
    places[list(wanted)] = np.arange(len(wanted))
    lines = np.count_nonzero(byte == 10)
    if lines * width > len(data) or np.count_nonzero(places >= 0) != len(wanted):
        return None
    out = np.empty((lines, len(wanted)))
    return out if _fill(byte, words, ord(delimiter), ord(mark), places, _powers_of_ten(), out) else None
