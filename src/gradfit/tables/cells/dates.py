"""Dates as people write them: 2024-01-31  31/01/24  Wed, Jan 31st 2024 5:30 pm  2024年1月31日  20240131."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import days
from gradfit.tables.terms.schema import ORDERS, Array

_MONTHS = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_MONTH_NUMBERS = {"mrz": 3, "mrt": 3} | {
    month[:length]: number
    for language in _MONTHS
    for number, month in enumerate(language.split(), 1)
    for length in range(3, len(month) + 1)
    if month[:length] != "jui"  # juin or juillet
}
_PART = r"\d{1,4}|[a-zäçéû]{3,10}"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
    rf"(?P<a>{_PART})(?:st|nd|rd|th)?[-/., 年년]{{1,2}}(?P<b>{_PART})(?:st|nd|rd|th)?"
    r"(?:[-/., 月월]{1,2}(?P<c>\d{1,4})[.日일]?|[月월])?"
    r"(?:(?:t|:|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d)(?P<fraction>[.,]\d{1,9})?)?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?(?:z|utc|gmt)? ?(?P<zone>[-+]\d\d(?::?\d\d)?)?(?: utc)?)?$"
)
# Other layouts, and how they become that one.
_RESPELLINGS = (
    (r"^((?:19|20)\d\d[01]\d[0-3]\d)t(\d\d)(\d\d)(\d\d)", r"\1t\2:\3:\4"),
    (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)($|t)", r"\1-\2-\3\4"),
    (r"^(\d\d?)([a-z]{3})(\d\d)", r"\1-\2-\3"),  # 31jan2024, from SAS and Stata
    (r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d\d:.*) (\d{4})$", r"\1 \2 \4 \3"),  # from C's ctime
    (" de ", " "),
)
_NAME = 9  # the "length" of a part that is a month's name


def date_order(date_format: str) -> str:
    """ "dmy", "mdy" or "ymd", from that or from a pattern such as %d/%m/%Y or MM-DD-YYYY."""
    letters = re.sub("[^dmy]", "", str(date_format).lower().replace("%b", "m"))
    order = "".join(dict.fromkeys(letters))
    if order not in ORDERS:
        raise InputError(
            f"date_format must be dmy, mdy, ymd or a pattern like %d/%m/%Y, not {date_format!r}."
        )
    return order


def _part(text: str) -> tuple[int, int]:
    if text.isdigit() or not text:
        return int(text or 0), len(text)
    return _MONTH_NUMBERS.get(text, 0), _NAME


def _zone_minutes(zone: str) -> int:
    return int(zone[0] + "1") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)) if zone else 0


def _time_of_day(part: dict[str, pa.Array]) -> Array:
    """As a fraction of a day, in UTC where a zone is given."""
    hour, minute, second, fraction = (
        arrow.lookup(part[name], lambda text: float(text.replace(",", ".") or 0))
        for name in ("hour", "minute", "second", "fraction")
    )
    half = arrow.lookup(part["half"], str)
    hour = np.where(hour > 24, np.nan, np.where(half == "", hour, hour % 12 + 12 * (half == "p")))
    minutes = 60 * hour + minute - arrow.lookup(part["zone"], _zone_minutes)
    result: Array = (60 * minutes + second + fraction) / 86400
    return result


def _calendar(year: Array, month: Array, day: Array) -> Array:
    """Days since 1970 from three arrays of (value, length), with NaN where there is no such date."""
    (y, y_length), (m, m_length), (d, d_length) = year, month, day
    y = np.where(y_length == 2, y + np.where(y < 50, 2000, 1900), y)
    first = (12 * (y - 1970) + m - 1).astype("datetime64[M]")
    start, end = days(first), days(first + np.timedelta64(1, "M"))
    d = np.where(d_length == 0, 1, d)
    shaped = ((y_length == 4) | ((y_length == 2) & (d_length > 0))) & (d_length <= 2)
    real = (m >= 1) & (m <= 12) & ((m_length <= 2) | (m_length == _NAME)) & (d >= 1) & (d <= end - start)
    return np.where(shaped & real, start + d - 1, np.nan)


def read_iso(words: pa.Array) -> Array | None:
    """The quick way, for words that are all ISO 8601 dates."""
    if len(words) and re.match(r"\d{4}-\d\d-\d\d", words[0].as_py()):
        with suppress(pa.ArrowInvalid):
            return days(arrow.raw(pc.ascii_upper(words).cast(pa.timestamp("us")), "datetime64[us]"))
    return None


def read_dates(words: pa.Array) -> dict[str, Array]:
    """Trimmed, lower-case words as days since 1970 under each order of parts, NaN where it does not fit.

    A date that shows its own order, by a month's name or a full year in front, fits them all.
    """
    values = {order: np.full(len(words), np.nan) for order in ORDERS}
    if not arrow.matches(words, r"\d\d").any():
        return values
    if arrow.matches(words, "|".join(pattern for pattern, _ in _RESPELLINGS)).any():
        for pattern, usual in _RESPELLINGS:
            words = pc.replace_substring_regex(words, pattern, usual)
    at, part = arrow.extract(words, _DATE)
    if len(at):
        a, b, c = (arrow.lookup(part[name], _part).T for name in "abc")
        time = _time_of_day(part)
        dmy = np.where(c[1] == 0, _calendar(b, a, c), _calendar(c, b, a))
        mdy = np.where(c[1] == 0, dmy, _calendar(c, a, b))
        ymd = _calendar(a, b, c)
        named = (a[1] == _NAME) | (b[1] == _NAME) | (c[1] == 0)
        shown = np.where(a[1] == 4, ymd, np.where(named, np.fmax(dmy, mdy), np.nan))
        for order, own in (("dmy", dmy), ("mdy", mdy)):
            values[order][at] = np.where(np.isnan(shown), own, shown) + time
        values["ymd"][at] = np.where(np.isnan(ymd), shown, ymd) + time
    return values
