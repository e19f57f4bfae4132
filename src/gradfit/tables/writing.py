"""Rows as CSV, in which no text can act as a spreadsheet's formula."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.tables.cells import arrow

_FORMULA = r"^[\s\pZ\pC]*[=+\-@＝＋－＠]"
_SIGNED_NUMBER = r"^\s*[+-]\s*\p{Sc}?(?:[0-9.,'\pZ]*[0-9][.,]?(?:[eE][+-]?[0-9]+)?)?\pZ*[%\p{Sc}]?\s*$"
# Some spreadsheets split at semicolons and tabs too.
_NEEDS_QUOTES = '[",;\t\r\n]'
_NOTHING, _COMMA, _QUOTE, _APOSTROPHE, _NEW_LINE = arrow.strings(["", ",", '"', "'", "\n"])


def header_line(names: Sequence[str]) -> bytes:
    """The first line of a CSV file with these columns."""
    return (",".join(_escaped(arrow.strings(names)).to_pylist()) + "\n").encode()


def lines(cells: pa.Table, numbers: np.ndarray, missing: np.ndarray) -> memoryview:
    """Each row's text `cells` and then its `numbers` at full precision, as lines of CSV.

    `numbers` has a row for each column. NaN and the rows in the mask `missing` are left empty."""
    columns = [_escaped(column.combine_chunks().cast(pa.large_string())) for column in cells.columns]
    for values in numbers:
        text = arrow.from_numpy(values).cast(pa.large_string())
        empty = missing | np.isnan(values)
        columns.append(pc.if_else(arrow.from_numpy(empty), _NOTHING, text) if empty.any() else text)
    columns[-1] = pc.binary_join_element_wise(columns[-1], _NEW_LINE, _NOTHING)
    return _bytes(pc.binary_join_element_wise(*columns, _COMMA)).data


def _bytes(words: pa.Array) -> np.ndarray:
    """The bytes of all the words, end to end, as Arrow stores them."""
    offsets = np.frombuffer(words.buffers()[1], np.int64)
    start, stop = offsets[words.offset], offsets[words.offset + len(words)]
    return np.frombuffer(words.buffers()[2] or b"", np.uint8)[start:stop]


def _only_decimals(words: pa.Array) -> bool:
    """A quick test for the usual column: digits, points and slashes, or numbers that start with a minus."""
    data = _bytes(words)
    if len(data) and not ord("-") <= data.min() <= data.max() <= ord("9"):
        return False
    signs = np.count_nonzero(data == ord("-"))
    if not signs:
        return True
    leading = np.count_nonzero(arrow.flags(pc.starts_with(words, "-")))
    return bool(signs == leading) and not (data == ord("/")).any()


def _escaped(words: pa.Array) -> pa.Array:
    """Formulas get an apostrophe in front, which makes them text, and cells are quoted where they must be."""
    words = pc.coalesce(words, _NOTHING) if words.null_count else words
    if _only_decimals(words):
        return words
    if (formulas := arrow.matches(words, _FORMULA)).any():
        formulas = formulas & ~arrow.matches(words, _SIGNED_NUMBER)
        marked = pc.binary_join_element_wise(_APOSTROPHE, words, _NOTHING)
        words = pc.if_else(arrow.from_numpy(formulas), marked, words)
    if (quoted := arrow.matches(words, _NEEDS_QUOTES)).any():
        escaped = pc.replace_substring(words, '"', '""')
        wrapped = pc.binary_join_element_wise(_QUOTE, escaped, _QUOTE, _NOTHING)
        words = pc.if_else(arrow.from_numpy(quoted), wrapped, words)
    return words
