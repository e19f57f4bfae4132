"""When two pieces of text name the same level, or the same column."""

import math
import re
import unicodedata

from gradfit.tables.cells.notation import MAX_CODE_DIGITS

WHOLE_NUMBER = rf"([+-]?)([0-9]{{1,{MAX_CODE_DIGITS}}})(?:\.0*)?"
FRACTION = r"[+-]?[0-9]{0,15}\.[0-9]{1,17}"

_WHOLE_NUMBER = re.compile(WHOLE_NUMBER)
_FRACTION = re.compile(FRACTION)
# East Asian keyboards type ASCII's characters in a wide form, which lies this far up in Unicode.
_WIDE_OFFSET = 0xFEE0
_WIDE_TO_ASCII = {code + _WIDE_OFFSET: code for code in range(ord("!"), ord("~") + 1)}


def tidy(text: str) -> str:
    """`text` without padding or invisible characters, and with its accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.replace("\0", "").split())


def spell(label: str) -> str:
    """A label as a level's name: "1", "1.0" and " +1" all become "1". A code keeps its leading zeros."""
    text = tidy(label)
    number = _WHOLE_NUMBER.fullmatch(text)
    if number is None:
        return text
    sign, digits = number.groups()
    return f"-{digits}" if sign == "-" and int(digits) else digits


def fold(label: str) -> str:
    """What all the spellings of one level have in common, whatever their case, padding or width."""
    if not label.isascii():
        label = label.translate(_WIDE_TO_ASCII)
    return spell(label).casefold()


def fold_zeros(label: str) -> str:
    """`fold`, and without a code's leading zeros, which a spreadsheet drops when it saves the file again."""
    key = fold(label)
    return str(int(key)) if _WHOLE_NUMBER.fullmatch(key) else key


def level_order(key: str) -> tuple[float, str]:
    """The sort key of a folded label: numbers come first, by value, and then words."""
    is_number = _WHOLE_NUMBER.fullmatch(key) or _FRACTION.fullmatch(key)
    return (float(key) if is_number else math.inf, key)
