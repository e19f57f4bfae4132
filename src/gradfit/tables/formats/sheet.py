"""The values in a sheet's cells, as text and as the cells of a column."""

import datetime
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from gradfit.tables.cells import arrow
from gradfit.tables.cells.text import Text
from gradfit.tables.cells.typed import SECONDS_PER_DAY, Typed

# An empty cell, and one that holds an error such as #N/A, is the empty string.
Value: TypeAlias = str | bool | int | float | datetime.time | datetime.date | datetime.timedelta

# A sheet counts days from here, so 36:00 in the format h:mm comes as noon on 1 January 1900. No real date
# in a column of times is before March of that year, where the sheet's calendar has a day that never was.
_DAY_ZERO = datetime.datetime(1899, 12, 31)
_FIRST_REAL_DATE = datetime.datetime(1900, 3, 1)
_TIMES = frozenset({datetime.time, datetime.timedelta})
_MAX_EXACT_INTEGER = 2.0**53


def is_empty(value: Value) -> bool:
    return isinstance(value, str) and not value.strip()


def as_written(value: Value) -> str:
    """A value as text that keeps all its digits."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        sign = "-" if value.total_seconds() < 0 else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def as_number_text(value: Value) -> str:
    """`as_written`, but with an amount of time as its seconds."""
    return as_written(_seconds(value) if type(value) in _TIMES else value)


def holds_times(values: Sequence[Value]) -> bool:
    """Whether some of the values are durations or times of day."""
    return not _TIMES.isdisjoint(map(type, values))


def _seconds(value: Value) -> Value:
    """A value in a column of times as seconds. A plain number there is days, as the sheet itself has it."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.time):
        return (datetime.datetime.combine(_DAY_ZERO, value) - _DAY_ZERO).total_seconds()
    if isinstance(value, datetime.date):
        moment = datetime.datetime.fromisoformat(value.isoformat())
        return (moment - _DAY_ZERO).total_seconds() if moment < _FIRST_REAL_DATE else value
    return value if isinstance(value, str | bool) else float(value * SECONDS_PER_DAY)


def written_cells(values: Sequence[Value]) -> Text:
    return Text(arrow.strings([as_written(value) for value in values]))


def column_cells(values: Sequence[Value]) -> Typed | Text:
    """Numbers, if the cells hold nothing else but gaps. Otherwise text, for the typing rule."""
    if holds_times(values):
        values = [_seconds(value) for value in values]
    types = set(map(type, values))
    if types == {str} or not types <= {int, float, str}:
        return written_cells(values)
    words = list({value for value in values if isinstance(value, str)})
    if words and not Text(arrow.strings(words)).blank.all():
        return written_cells(values)
    return Typed("number", np.array([np.nan if isinstance(v, str) else v for v in values], dtype=np.float64))
