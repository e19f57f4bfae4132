"""Cells of text, and every way in which they can be read."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Cells, Coded, Typed, days
from gradfit.tables.cells.dates import read_dates, read_iso
from gradfit.tables.cells.numerals import Numerals, read_numerals
from gradfit.tables.terms.schema import ORDERS, Array

MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "<na>", "\\n", "?", "-", "--", "."),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
# These can be levels of a category, but among numbers, dates or booleans they stand for no value.
NO_VALUE = (
    "none",
    "nil",
    "missing",
    "unknown",
    "n.a",
    "n.d.",
    "nd",
    "---",
    "..",
    "...",
    "(blank)",
    "undefined",
)
BOOLEANS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))


T = TypeVar("T")


class _once(Generic[T]):
    """A cached property. Python 3.11's own holds one lock for all instances, which stalls other threads."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> T:
        instance.__dict__[self.compute.__name__] = value = self.compute(instance)
        return value


def _among(words: pa.Array, known: Sequence[str]) -> Array:
    return arrow.flags(pc.is_in(words, value_set=arrow.strings(known)))


class Text(Coded):
    """Cells whose kind is still open. Each distinct word is parsed once, and only when asked."""

    def __init__(self, cells: pa.Array) -> None:
        if cells.null_count:
            cells = pc.coalesce(cells, arrow.strings([""]).cast(cells.type)[0])
        self.words, self.codes = arrow.distinct(cells)

    @_once
    def labels(self) -> list[str]:  # type: ignore[override]
        labels: list[str] = self.words.to_pylist()
        return labels

    @_once
    def clean(self) -> pa.Array:
        """The words trimmed and in lower case, with plain digits, spaces and minus signs."""
        words = self.words
        if not arrow.flags(pc.string_is_ascii(words)).all():
            words = pc.replace_substring_regex(words, "[0-9][⁰¹²³⁴-⁹]", r"\0^")  # 10² is not 102
            words = pc.utf8_normalize(words, "NFKC")
            for old, new in (("[−‐-―]", "-"), ("’", "'"), ("[\u200b\u200e\u200f\ufeff]", "")):
                words = pc.replace_substring_regex(words, old, new)
        return pc.utf8_lower(pc.utf8_trim(words, " \t\r\n\0\x1a"))

    @_once
    def absent(self) -> Array:
        absent = _among(self.clean, MISSING)
        if absent.any() and _among(self.clean, ["+", "++"]).any():
            absent = absent & ~_among(self.clean, ["-", "--"])  # the other sign
        if _among(self.words, ["NA"]).any() and not absent.all():
            codes = arrow.matches(self.words, "^ *[A-Z]{2,4} *$")
            if (codes | absent).all() and arrow.matches(self.words, "^ *(EU|AS|AF|SA|EMEA|APAC|ZA) *$").any():
                return absent & ~_among(self.clean, ["na"])  # among such codes, North America or Namibia
        return absent

    @_once
    def blank(self) -> Array:
        """Which words hold no value, if the column is not a category."""
        return _among(self.clean, MISSING + NO_VALUE)

    @_once
    def _iso(self) -> Array | None:
        found = read_iso(self.clean.filter(arrow.from_numpy(~self.blank)))
        if found is None:
            return None
        values = np.full(len(self.words), np.nan)
        values[~self.blank] = found
        return values

    @_once
    def numerals(self) -> Numerals:
        if self._iso is None:
            return read_numerals(self.clean)
        return Numerals(dict.fromkeys(".,", self._iso * np.nan), [""], np.zeros(len(self.words), np.int32))

    @_once
    def dates(self) -> dict[str, Array]:
        return read_dates(self.clean) if self._iso is None else dict.fromkeys(ORDERS, self._iso)

    @_once
    def booleans(self) -> Array:
        no, yes = (_among(self.clean, words) for words in zip(*BOOLEANS, strict=True))
        return np.where(yes, 1.0, np.where(no, 0.0, np.nan))

    def matches(self, pattern: str) -> Array:
        return arrow.matches(self.clean, pattern)

    def example(self, which: Array) -> tuple[str, int]:
        """The first cell that holds one of the words in the mask `which`, and its row."""
        row = int(np.argmax(which[self.codes]))
        return self.words[int(self.codes[row])].as_py(), row


def as_text(cells: Cells) -> Text:
    if isinstance(cells, Text):
        return cells
    coded = cells.coded()
    labels = ["" if absent else label for label, absent in zip(coded.labels, coded.absent, strict=True)]
    return Text(arrow.strings(labels).take(arrow.from_numpy(coded.codes)))


def from_arrow(array: pa.Array | pa.ChunkedArray, name: str, exact: bool = False) -> Cells:
    """An Arrow column's cells. With `exact`, integers keep all their digits, as codes must."""
    array = arrow.whole(array)
    kind, types = array.type, pa.types
    if types.is_floating(kind) or types.is_decimal(kind) or (types.is_integer(kind) and not exact):
        return Typed("number", arrow.floats(array))
    if types.is_boolean(kind):
        return Typed("boolean", arrow.floats(array))
    if types.is_date(kind):
        array = array.cast(kind := pa.timestamp("ms"))
    if types.is_timestamp(kind) or types.is_duration(kind):
        gaps = np.where(arrow.flags(array.is_null()), np.nan, 0.0)
        if types.is_timestamp(kind):
            return Typed("date", days(arrow.raw(array, f"datetime64[{kind.unit}]")) + gaps)
        return Typed("number", arrow.raw(array, f"timedelta64[{kind.unit}]") / np.timedelta64(1, "s") + gaps)
    try:
        text = Text(array if types.is_string(kind) else array.cast(pa.large_string()))
    except pa.ArrowException:
        what = re.sub(r"[<\[].*", "", str(kind))
        raise InputError(
            f"Column {name!r} holds {what} values, which cannot be fitted. Leave it out."
        ) from None
    if types.is_dictionary(kind):
        return Coded(text.labels, text.codes, _among(text.clean, [""]))
    return text


def from_objects(values: Array, name: str, exact: bool = False) -> Cells:
    """The cells of a NumPy array of strings or of any Python objects."""
    objects = values.tolist()
    try:
        array = pa.array(objects, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        array = arrow.strings(["" if value is None else str(value) for value in objects])
    return from_arrow(array, name, exact)
