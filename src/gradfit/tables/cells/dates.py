"""Dates as people write them: 2024-01-31  31/01/24  Wed, Jan 31st 2024 5:30 pm  2024年1月31日  2024Q1."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.notation import ORDERS
from gradfit.tables.cells.typed import SECONDS_PER_DAY, days

_MONTHS = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
# Each month's name, cut to three letters or more. A quarter stands for its first month.
_MONTH_NUMBERS = {"mrz": 3, "mrt": 3, "q1": 1, "q2": 4, "q3": 7, "q4": 10} | {
    month[:length]: number
    for language in _MONTHS
    for number, month in enumerate(language.split(), 1)
    for length in range(3, len(month) + 1)
    if month[:length] != "jui"  # juin or juillet
}
_WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"
# No word that starts otherwise is a date.
DATE_START = "|".join([r"\d", _WEEKDAYS, *sorted({name[:3] for name in _MONTH_NUMBERS})])

_NAME = "[a-zäçéû]{3,10}"
_PART = rf"\d{{1,4}}|{_NAME}|q[1-4]"
_DATE = (
    rf"^(?:(?:{_WEEKDAYS})[a-z]*[.,]* )?"
    rf"(?P<a>{_PART})(?:st|nd|rd|th)?[-/., 年년]{{1,2}}(?P<b>{_PART})(?:st|nd|rd|th)?"
    r"(?:[-/., 月월]{1,2}(?P<c>\d{1,4})[.日일]?|[月월])?"
    r"(?:(?:t|:|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d)(?P<fraction>[.,]\d{1,9})?)?"
    r" ?(?P<half>[ap])?(?:\.?m\.?)? ?(?:z|utc|gmt)? ?(?P<zone>[-+]\d\d(?::?\d\d)?)?(?: utc)?)?$"
)
MONTH_AND_SHORT_YEAR = rf"^({_NAME})\.?(?:-| ?')(?P<year>\d\d)$"  # Jan-19, as spreadsheets show a month
# Other layouts, and how each becomes the one above.
_RESPELLINGS = (
    (r"^((?:19|20)\d\d[01]\d[0-3]\d)t(\d\d)(\d\d)(\d\d)", r"\1t\2:\3:\4"),
    (r"^((?:19|20)\d\d)([01]\d)([0-3]\d)($|t)", r"\1-\2-\3\4"),
    (r"^(\d\d?)([a-z]{3})(\d\d)", r"\1-\2-\3"),  # 31jan2024, from SAS and Stata
    (r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d\d:.*) (\d{4})$", r"\1 \2 \4 \3"),  # from C's ctime
    (" de ", " "),
    (r"^((?:1[89]|20)\d\d):?(q[1-4])$", r"\1-\2"),
    (r"^((?:1[89]|20)\d\d) ?m(\d\d?)$", r"\1-\2"),  # 2024m1, from Stata and statistical offices
    (r"^([1-4])q[- ]?((?:19|20)?\d\d)$", r"q\1-\2"),
    (r"^(q[1-4])(?:[-/ ]| ?')(\d\d)$", r"1-\1-\2"),
    (MONTH_AND_SHORT_YEAR, r"1-\1-\2"),
)
_ANY_RESPELLING = "|".join(pattern for pattern, _ in _RESPELLINGS)
_CENTURY_PIVOT = 50  # a year of two digits is in the 1900s from here on
_NAMED = -1  # in place of a number of digits, for a month that is given by its name


class _Parts(NamedTuple):
    """The first, second or third part of each of some dates."""

    value: np.ndarray
    digits: np.ndarray  # 0 where a date has no such part


def date_order(date_format: str) -> str:
    """The order "dmy", "mdy" or "ymd", from that or from a pattern such as %d/%m/%Y or MM-DD-YYYY."""
    letters = re.sub("[^dmy]", "", str(date_format).lower().replace("%b", "m"))
    order = "".join(dict.fromkeys(letters))
    if order not in ORDERS:
        raise InputError(
            f"date_format must be dmy, mdy, ymd or a pattern like %d/%m/%Y, not {date_format!r}."
        )
    return order


def read_iso(words: pa.Array) -> np.ndarray | None:
    """Days since 1970 if all the words are ISO 8601 dates, which Arrow reads far quicker than a pattern."""
    if len(words) and re.match(r"\d{4}-\d\d-\d\d", words[0].as_py()):
        with suppress(pa.ArrowInvalid):
            moments = pc.ascii_upper(words).cast(pa.timestamp("us"))
            return days(arrow.raw(moments, "datetime64[us]"))
    return None


def read_dates(words: pa.Array, candidates: np.ndarray, local_clock: bool = False) -> dict[str, np.ndarray]:
    """Trimmed, lower-case words as days since 1970 under each order of parts, NaN where it does not fit.

    Only the words in the mask `candidates` are tried. A date that shows its own order, by a month's name or
    a full year in front, fits all three. A time with a zone is put in UTC, unless `local_clock`."""
    values = {order: np.full(len(words), np.nan) for order in ORDERS}
    if not candidates.any():
        return values
    words = arrow.select(words, candidates)
    if arrow.matches(words, _ANY_RESPELLING).any():
        for pattern, usual in _RESPELLINGS:
            words = pc.replace_substring_regex(words, pattern, usual)
    matching, parts = arrow.extract(words, _DATE)
    if not len(matching):
        return values
    places = np.flatnonzero(candidates)[matching]
    first, second, third = (_Parts(*arrow.lookup(parts[name], _read_part).T) for name in "abc")
    no_day = third.digits == 0
    dmy = np.where(no_day, _calendar(second, first, third), _calendar(third, second, first))
    mdy = np.where(no_day, dmy, _calendar(third, first, second))
    ymd = _calendar(first, second, third)
    month_is_clear = (first.digits == _NAMED) | (second.digits == _NAMED) | no_day
    evident = np.where(first.digits == 4, ymd, np.where(month_is_clear, np.fmax(dmy, mdy), np.nan))
    time = _time_of_day(parts, local_clock)
    values["dmy"][places] = np.where(np.isnan(evident), dmy, evident) + time
    values["mdy"][places] = np.where(np.isnan(evident), mdy, evident) + time
    values["ymd"][places] = np.where(np.isnan(ymd), evident, ymd) + time
    return values


def _read_part(text: str) -> tuple[int, int]:
    if text.isdigit() or not text:
        return int(text or 0), len(text)
    return _MONTH_NUMBERS.get(text, 0), _NAMED


def _calendar(year: _Parts, month: _Parts, day: _Parts) -> np.ndarray:
    """Days since 1970, with NaN where there is no such date. Without a day, it is the month's first."""
    century = np.where(year.value < _CENTURY_PIVOT, 2000, 1900)
    full_year = np.where(year.digits == 2, century + year.value, year.value)
    months = (12 * (full_year - 1970) + month.value - 1).astype("datetime64[M]")
    month_start, month_end = days(months), days(months + np.timedelta64(1, "M"))
    day_number = np.where(day.digits == 0, 1, day.value)
    real_year = (year.digits == 4) | ((year.digits == 2) & (day.digits > 0))
    real_month = (month.digits <= 2) & (month.value >= 1) & (month.value <= 12)
    real_day = np.isin(day.digits, (0, 1, 2)) & (day_number >= 1) & (day_number <= month_end - month_start)
    return np.where(real_year & real_month & real_day, month_start + day_number - 1, np.nan)


def _zone_minutes(zone: str) -> int:
    """How far a zone such as +02:00, -0530 or +01 is ahead of UTC."""
    if not zone:
        return 0
    minutes = 60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)
    return -minutes if zone.startswith("-") else minutes


def _time_of_day(parts: dict[str, pa.Array], local_clock: bool) -> np.ndarray:
    """Each date's time as a fraction of a day."""
    hour, minute, second, fraction = (
        arrow.lookup(parts[name], lambda text: float(text.replace(",", ".") or 0))
        for name in ("hour", "minute", "second", "fraction")
    )
    half = arrow.lookup(parts["half"], str)
    twelve_hour = hour % 12 + np.where(half == "p", 12, 0)
    hour = np.where(hour > 24, np.nan, np.where(half == "", hour, twelve_hour))
    minutes = 60 * hour + minute
    if not local_clock:
        minutes -= arrow.lookup(parts["zone"], _zone_minutes)
    result: np.ndarray = (60 * minutes + second + fraction) / SECONDS_PER_DAY
    return result
