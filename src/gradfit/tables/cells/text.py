"""Cells of text, and every way in which they can be read."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import MANY_LABELS, Coded, Labels
from gradfit.tables.cells.dates import DATE_START, MONTH_AND_SHORT_YEAR, read_dates, read_iso
from gradfit.tables.cells.notation import NO, ORDERS, YES
from gradfit.tables.cells.numerals import NUMERAL_PART, NUMERAL_START, Numerals, read_numerals

# These stand for no value in any column.
MISSING = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "<na>", "\\n", "?", "-", "--", "."),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!"),
)
# These can be levels of a category, but among numbers, dates or booleans they stand for no value.
NO_VALUE = ("none", "nil", "missing", "unknown", "n.a", "n.d.", "nd", "(blank)", "undefined")
_PUNCTUATION = r"[-*?._#/\\~=!:·•†‡()\[\]]+"  # and so does a cell of nothing but these
_REGIONS = "^ *(EU|AS|AF|SA|EMEA|APAC|ZA) *$"  # beside one of these, NA is North America or Namibia
_LISTED = "|".join(rf"\Q{word}\E" for word in MISSING + NO_VALUE + NO + YES)
_MAYBE_NOT_A_LABEL = rf"^(?:{NUMERAL_START}|{DATE_START}|(?:{_PUNCTUATION}|{_LISTED})$)"

Value = TypeVar("Value")


class _once(Generic[Value]):
    """A cached property. Python 3.11's own holds one lock for all instances, which stalls other threads."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        value = self._compute(instance)
        setattr(instance, self._compute.__name__, value)
        return value


class Text:
    """Cells whose kind is still open. Each distinct word is parsed once, and only when asked.

    Every mask and reading here has an entry for each of `words`. Index it with `codes` to get the cells'."""

    def __init__(self, cells: pa.Array) -> None:
        if cells.null_count:
            cells = pc.coalesce(cells, arrow.empty_string(cells))
        self.words, self.codes = arrow.distinct(cells)

    @classmethod
    def from_coded(cls, cells: Coded) -> Text:
        """Labels as text, in which a gap is an empty cell."""
        words = ["" if gap else label for label, gap in zip(cells.labels.tolist(), cells.absent, strict=True)]
        return cls(arrow.strings(words).take(arrow.from_numpy(cells.codes)))

    def __len__(self) -> int:
        return len(self.codes)

    def coded(self) -> Coded:
        """These cells as labels."""
        return self._coded

    @_once
    def _coded(self) -> Coded:
        return Coded(Labels(self.words), self.codes, self.absent)

    @_once
    def clean(self) -> pa.Array:
        """The words trimmed and in lower case, with plain digits, spaces and minus signs."""
        words = self.words
        is_ascii = arrow.flags(pc.string_is_ascii(words))
        if not is_ascii.all():
            words = pc.replace_substring_regex(words, "[0-9][⁰¹²³⁴-⁹]", r"\0^")  # 10² is not 102
            # Arrow's own normalisation leaves accents apart from their letters before its version 26.
            words = arrow.rewrite(words, ~is_ascii, lambda word: unicodedata.normalize("NFKC", word))
            for old, new in (("[−‐-―]", "-"), ("’", "'"), ("[\u200b\u200e\u200f\ufeff]", "")):
                words = pc.replace_substring_regex(words, old, new)
        return pc.utf8_lower(pc.utf8_trim(words, " \t\r\n\0\x1a"))

    @_once
    def _candidates(self) -> np.ndarray:
        """The words that may be values or gaps. Among many, it pays to set the others aside in one pass."""
        if len(self.words) < MANY_LABELS:
            return np.ones(len(self.words), bool)
        return arrow.matches(self.clean, _MAYBE_NOT_A_LABEL)

    @_once
    def _candidate_words(self) -> pa.Array:
        return arrow.select(self.clean, self._candidates)

    @_once
    def _numeric(self) -> np.ndarray:
        """The words with a digit or another part of a number. Only these can be numbers or dates."""
        return self._spread(arrow.matches(self._candidate_words, NUMERAL_PART))

    def _spread(self, among_candidates: np.ndarray) -> np.ndarray:
        mask = np.zeros(len(self.words), bool)
        mask[self._candidates] = among_candidates
        return mask

    def among(self, *known: str) -> np.ndarray:
        """Which words are one of some spellings of a value or a gap."""
        return self._spread(arrow.among(self._candidate_words, known))

    def matches(self, pattern: str) -> np.ndarray:
        """Which words match a pattern for a number or a date."""
        mask = self._numeric.copy()
        if mask.any():
            mask[self._numeric] = arrow.matches(arrow.select(self.clean, self._numeric), pattern)
        return mask

    @_once
    def absent(self) -> np.ndarray:
        """Which words hold no value, if the column is a category."""
        absent = self.among(*MISSING)
        if not absent.any():
            return absent
        if self.among("+", "++").any():
            absent &= ~self.among("-", "--")  # the other sign
        if arrow.among(self.words, ["NA"]).any():
            all_codes = (arrow.matches(self.words, "^ *[A-Z]{2,4} *$") | absent).all()
            if all_codes and arrow.matches(self.words, _REGIONS).any():
                absent &= ~self.among("na")
        return absent

    @_once
    def blank(self) -> np.ndarray:
        """Which words hold no value, if the column is not a category."""
        punctuation = self._spread(arrow.matches(self._candidate_words, f"^{_PUNCTUATION}$"))
        result: np.ndarray = self.among(*MISSING, *NO_VALUE) | punctuation
        return result

    @_once
    def _iso_dates(self) -> np.ndarray | None:
        """Each word's days since 1970, if all that are not blank are ISO dates."""
        if not self._numeric.any():
            return None
        found = read_iso(arrow.select(self.clean, ~self.blank))
        if found is None:
            return None
        values = np.full(len(self.words), np.nan)
        values[~self.blank] = found
        return values

    @_once
    def numerals(self) -> Numerals:
        if self._iso_dates is not None:
            return Numerals.none(len(self.words))
        return read_numerals(self.clean, self._numeric)

    @_once
    def dates(self) -> dict[str, np.ndarray]:
        """Each word's days since 1970 under each order of parts, with NaN where it does not fit."""
        if self._iso_dates is not None:
            return dict.fromkeys(ORDERS, self._iso_dates)
        return read_dates(self.clean, self.matches(r"\d\d"))

    @_once
    def local_dates(self) -> dict[str, np.ndarray]:
        """`dates`, with a time that has a zone as its own clock shows it."""
        if self._iso_dates is not None:  # none of which has a zone
            return self.dates
        return read_dates(self.clean, self.matches(r"\d\d"), local_clock=True)

    @_once
    def booleans(self) -> np.ndarray:
        """1 for each word that means yes, 0 for no, and NaN for any other."""
        return np.where(self.among(*YES), 1.0, np.where(self.among(*NO), 0.0, np.nan))

    @_once
    def valued(self) -> np.ndarray:
        """Which words are numbers or dates on their own evidence."""
        plain = self.numerals.plain
        if (plain | self.blank).all():
            return plain
        result: np.ndarray = plain | ~np.isnan(np.fmax(self.dates["dmy"], self.dates["mdy"]))
        return result

    def widths(self, mask: np.ndarray) -> set[int]:
        """The lengths of the words in `mask`."""
        if not mask.any():
            return set()
        lengths = arrow.floats(pc.utf8_length(arrow.select(self.clean, mask)))
        return set(np.flatnonzero(np.bincount(lengths.astype(np.intp))).tolist())

    def short_years(self) -> set[int]:
        """The numbers in words such as Jan-19, which are read as years but could be days of the month."""
        _, parts = arrow.extract(self._candidate_words, MONTH_AND_SHORT_YEAR.replace("^(", "^(?:"))
        return set(map(int, parts["year"].unique().to_pylist()))

    @_once
    def _highest_code_so_far(self) -> np.ndarray:
        return np.maximum.accumulate(self.codes)

    def first_cell(self, code: int) -> tuple[str, int]:
        """A word, and the row where it first appears. Words are numbered in that order."""
        row = np.searchsorted(self._highest_code_so_far, np.int32(code))
        return self.words[code].as_py(), int(row)
