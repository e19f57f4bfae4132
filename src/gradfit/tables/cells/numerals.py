"""Numbers as people write them: 1,234.5  1.234,5  (12)  12-  $5  7 %  3 kg."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.tables.cells import arrow
from gradfit.tables.cells.notation import MARKS

_SIGNS = "$¢£¤¥฿₠-₿"
_CURRENCY = rf"[a-z]{{0,3}}[{_SIGNS}]|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|sek|nok|dkk|pln|brl|rs\.?|kr\.?"
_NOT_UNIT = r"""\d\s()+\-:;,|<>=~*_#?'"""
_NUMERAL = (
    rf"^(?P<open>\()? ?(?P<sign>[-+])? ?(?P<currency>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>e[-+]?\d{1,3}|d[-+]\d\d)?(?P<after>[-)])? ?"
    rf"(?P<unit>[^{_NOT_UNIT}./][^{_NOT_UNIT}]{{0,11}}[23]?)?(?P<close>\))?$"
)
_INFINITY = r"^[-+]?(inf|infinity|∞)$"
NUMERAL_PART = rf"\d|inf|∞|[{_SIGNS}]"  # every number has one of these in it
NUMERAL_START = rf"[-+(=.,'\d∞]|inf|{_CURRENCY}"  # no word that starts otherwise is a number
# Groups of three, Indian lakhs, or spaces and apostrophes; then the decimals. G and M stand for the marks.
_DIGITS = r"^(\d*|[1-9]\d{0,2}(G\d{3})+|[1-9]\d?(G\d\d)+G\d{3}|[1-9]\d{0,2}([ ']\d{3})+)(M\d*)?$"
# Numbers kept as text, and the accountant's dash for zero; each with its plain form.
_SPREADSHEET_FORMS = (
    ('^="(.*)"$', r"\1"),
    ("^'", ""),
    (f"^({_CURRENCY}) *-$", r"\1 0"),
    (f"^- *({_CURRENCY})$", r"0 \1"),
)
_ANY_SPREADSHEET_FORM = r"^[=']|-.{0,4}$"
_SIGN_VALUES = {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}


class Numerals(NamedTuple):
    """Some words, read as numbers."""

    values: dict[str, np.ndarray]  # under each decimal mark, with NaN where a word does not fit it
    units: list[str]  # what is written beside the numbers; the first is the empty string
    unit_codes: np.ndarray  # each word's place in `units`

    @classmethod
    def none(cls, n_words: int) -> "Numerals":
        """The reading of words that are not numbers."""
        values = {mark: np.full(n_words, np.nan) for mark in MARKS}
        return cls(values, [""], np.zeros(n_words, np.int32))

    def under_first_fitting(self, marks: Sequence[str] = MARKS) -> np.ndarray:
        """Each word's value under the first of one or two decimal marks that fits it, or NaN."""
        first, last = self.values[marks[0]], self.values[marks[-1]]
        return np.where(np.isnan(first), last, first)

    @property
    def plain(self) -> np.ndarray:
        """Which words are numbers on their own evidence. "3 kg" is one only if its whole column agrees."""
        symbols = np.array([is_symbol(unit) for unit in self.units])
        fits_neither = np.isnan(self.values["."]) & np.isnan(self.values[","])
        result: np.ndarray = symbols[self.unit_codes] & ~fits_neither
        return result


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def is_symbol(unit: str) -> bool:
    """Whether a unit could not be the letters of a code, as the A of 1A could."""
    return unit in ("", "%") or is_currency(unit)


def read_numerals(words: pa.Array, candidates: np.ndarray) -> Numerals:
    """Read trimmed, lower-case words as numbers. Only those in the mask `candidates` are tried."""
    result = Numerals.none(len(words))
    if not candidates.any():
        return result
    places = np.flatnonzero(candidates)
    words = arrow.select(words, candidates)
    if arrow.matches(words, r"^\d+$").all():  # codes and counts are many, and need no taking apart
        for mark in MARKS:
            result.values[mark][places] = arrow.floats(words)
        return result
    infinite = places[arrow.matches(words, _INFINITY)]
    for mark in MARKS:
        result.values[mark][infinite] = np.inf
    if arrow.matches(words, _ANY_SPREADSHEET_FORM).any():
        for pattern, plain in _SPREADSHEET_FORMS:
            words = pc.replace_substring_regex(words, pattern, plain)
    matching, parts = arrow.extract(words, _NUMERAL)
    if not len(matching):
        return result
    places = places[matching]

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*(parts[name] for name in names), arrow.empty_string(words))

    units = {"": 0}
    unit_codes = arrow.lookup(joined("currency", "unit"), lambda unit: units.setdefault(unit, len(units)))
    result.unit_codes[places] = unit_codes
    divisors = np.where(unit_codes == units.get("%"), 100.0, 1.0)
    sign_marks = joined("open", "sign", "inner", "after", "close")
    signs = arrow.lookup(sign_marks, lambda marks: _SIGN_VALUES.get(marks, np.nan))
    written = joined("digits", "exponent")
    for mark, grouping in (MARKS, MARKS[::-1]):
        fits = arrow.matches(parts["digits"], _DIGITS.replace("G", f"[{grouping}]").replace("M", f"[{mark}]"))
        magnitudes = _magnitudes(arrow.select(written, fits), grouping)
        result.values[mark][places[fits]] = magnitudes * signs[fits] / divisors[fits]
    return result._replace(units=list(units))


def _magnitudes(written: pa.Array, grouping: str) -> np.ndarray:
    """The values of unsigned numerals with `grouping` between thousands. Fortran's exponent is d."""
    for old, new in ((grouping, ""), (" ", ""), ("'", ""), (",", "."), ("d", "e")):
        written = pc.replace_substring(written, old, new)
    return arrow.floats(written)
