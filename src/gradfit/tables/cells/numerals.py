"""Numbers as people write them: 1,234.5  1.234,5  (12)  12-  $5  7 %  3 kg."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.tables.cells import arrow
from gradfit.tables.terms.schema import MARKS, Array

_SIGNS = "$¢£¤¥฿₠-₿"
_CURRENCY = rf"[a-z]{{0,3}}[{_SIGNS}]|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|sek|nok|dkk|pln|brl|rs\.?|kr\.?"
_NOT_UNIT = r"""\d\s()+\-:;,|<>=~*_#?'"""
_NUMERAL = (
    rf"^(?P<open>\()? ?(?P<sign>[-+])? ?(?P<currency>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>e[-+]?\d{1,3}|d[-+]\d\d)?(?P<after>[-)])? ?"
    rf"(?P<unit>[^{_NOT_UNIT}./][^{_NOT_UNIT}]{{0,11}}[23]?)?(?P<close>\))?$"
)
# Groups of three, Indian lakhs, or spaces and apostrophes; then the decimals.
_DIGITS = r"^(\d*|[1-9]\d{0,2}(G\d{3})+|[1-9]\d?(G\d\d)+G\d{3}|[1-9]\d{0,2}([ ']\d{3})+)(M\d*)?$"
# Numbers kept as text, and the accountant's dash for zero.
_SPREADSHEET_FORMS = (
    ('^="(.*)"$', r"\1"),
    ("^'", ""),
    (f"^({_CURRENCY}) *-$", r"\1 0"),
    (f"^- *({_CURRENCY})$", r"0 \1"),
)
_SIGNED = {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}


class Numerals(NamedTuple):
    """Each word's value under each decimal mark (NaN where it does not fit), and its code in `units`."""

    values: dict[str, Array]
    units: list[str]
    unit_codes: Array

    @property
    def plain(self) -> Array:
        """Which words are numbers on their own evidence. "3 kg" is one only if its whole column agrees."""
        symbols = np.array([is_symbol(unit) for unit in self.units])
        result: Array = symbols[self.unit_codes] & ~(np.isnan(self.values["."]) & np.isnan(self.values[","]))
        return result


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def is_symbol(unit: str) -> bool:
    return unit in ("", "%") or is_currency(unit)


def read_numerals(words: pa.Array) -> Numerals:
    """Read trimmed, lower-case words as numbers."""
    values = {mark: np.full(len(words), np.nan) for mark in MARKS}
    unit_codes = np.zeros(len(words), np.int32)
    if not arrow.matches(words, rf"\d|inf|∞|[{_SIGNS}]").any():
        return Numerals(values, [""], unit_codes)
    for mark in MARKS:
        values[mark][arrow.matches(words, r"^[-+]?(inf|infinity|∞)$")] = np.inf
    if arrow.matches(words, r"^[=']|-.{0,4}$").any():
        for pattern, plain in _SPREADSHEET_FORMS:
            words = pc.replace_substring_regex(words, pattern, plain)
    at, part = arrow.extract(words, _NUMERAL)
    if not len(at):
        return Numerals(values, [""], unit_codes)
    nothing = arrow.strings([""]).cast(words.type)[0]

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*(part[name] for name in names), nothing)

    sign = arrow.lookup(joined("open", "sign", "inner", "after", "close"), lambda s: _SIGNED.get(s, np.nan))
    found, codes = arrow.distinct(joined("currency", "unit"))
    units = list(dict.fromkeys(["", *found.to_pylist()]))
    places = {unit: code for code, unit in enumerate(units)}
    unit_codes[at] = np.array([places[unit] for unit in found.to_pylist()])[codes]
    divisor = np.where(unit_codes[at] == places.get("%", -1), 100.0, 1.0)
    written = joined("digits", "exponent")
    for mark, group in (MARKS, MARKS[::-1]):
        fits = arrow.matches(part["digits"], _DIGITS.replace("G", f"[{group}]").replace("M", f"[{mark}]"))
        bare = written.filter(arrow.from_numpy(fits))
        for old, new in ((group, ""), (" ", ""), ("'", ""), (",", "."), ("d", "e")):
            bare = pc.replace_substring(bare, old, new)
        values[mark][at[fits]] = arrow.floats(bare) * sign[fits] / divisor[fits]
    return Numerals(values, units, unit_codes)
