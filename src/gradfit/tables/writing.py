"""Rows as CSV, in which no text can act as a spreadsheet's formula."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.tables.cells import arrow
from gradfit.tables.terms.schema import Array

_FORMULA = r"^[\s\pZ\pC]*[=+\-@＝＋－＠]"
_SIGNED_NUMBER = r"^\s*[+-]\s*\p{Sc}?(?:[0-9.,'\pZ]*[0-9][.,]?(?:[eE][+-]?[0-9]+)?)?\pZ*[%\p{Sc}]?\s*$"
# Some spreadsheets split at semicolons and tabs too.
_NEEDS_QUOTES = '[",;\t\r\n]'
_NOTHING, _COMMA, _QUOTE, _APOSTROPHE, _NEW_LINE = arrow.strings(["", ",", '"', "'", "\n"])


def header_line(names: Sequence[str]) -> bytes:
    return (",".join(_defused(arrow.strings(names)).to_pylist()) + "\n").encode()


def lines(cells: pa.Table, numbers: Array, missing: Array) -> Any:
    """The bytes of each row's text `cells` and then its `numbers` (a row of them for each column), at full
    precision. The numbers of `missing` rows are left empty."""
    columns = [_defused(column.combine_chunks().cast(pa.large_string())) for column in cells.columns]
    for values in numbers:
        text = arrow.from_numpy(values).cast(pa.large_string())
        columns.append(pc.if_else(arrow.from_numpy(missing), _NOTHING, text) if missing.any() else text)
    columns[-1] = pc.binary_join_element_wise(columns[-1], _NEW_LINE, _NOTHING)
    return _bytes(pc.binary_join_element_wise(*columns, _COMMA)).data


def _bytes(words: pa.Array) -> Array:
    ends = np.frombuffer(words.buffers()[1], np.int64)[[words.offset, words.offset + len(words)]]
    return np.frombuffer(words.buffers()[2] or b"", np.uint8)[ends[0] : ends[1]]


def _only_decimals(words: pa.Array) -> bool:
    """A quick test for the usual column: digits, points, and minus signs at the start of a cell."""
    data = _bytes(words)
    if len(data) and not ord("-") <= data.min() <= data.max() <= ord("9"):
        return False
    signs = np.count_nonzero(data == ord("-"))
    leading = signs and np.count_nonzero(arrow.flags(pc.starts_with(words, "-")))
    return bool(signs == leading) and not (signs and (data == ord("/")).any())


def _defused(words: pa.Array) -> pa.Array:
    """Formulas get an apostrophe in front, which makes them text, and cells are quoted where they must be."""
    words = pc.coalesce(words, _NOTHING) if words.null_count else words
    if _only_decimals(words):
        return words
    if (formulas := arrow.matches(words, _FORMULA)).any():
        formulas = formulas & ~arrow.matches(words, _SIGNED_NUMBER)
        marked = pc.binary_join_element_wise(_APOSTROPHE, words, _NOTHING)
        words = pc.if_else(arrow.from_numpy(formulas), marked, words)
    if (quoted := arrow.matches(words, _NEEDS_QUOTES)).any():
        wrapped = pc.binary_join_element_wise(
            _QUOTE, pc.replace_substring(words, '"', '""'), _QUOTE, _NOTHING
        )
        words = pc.if_else(arrow.from_numpy(quoted), wrapped, words)
    return words
