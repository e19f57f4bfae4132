"""The parts of dates, which are days since 1970-01-01."""

import numpy as np

from gradfit.problem.formula.expression import Call, Expression

# The labels of each part that is a category, and the number that the first has in arithmetic.
LABELS = {
    "quarter": ("Q1", "Q2", "Q3", "Q4"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "hour": tuple(map(str, range(24))),
}
FIRST_NUMBER = {"quarter": 1, "month": 1, "weekday": 1, "hour": 0}

_THURSDAY = 3  # the weekday of 1970-01-01, counting Monday as 0
# An hour is not exact as a share of a day. Until the year 9999 that rounding is below this many hours.
_ROUNDING = 2e-8
_FARTHEST = 1e9  # days, beyond which nothing is a date


def calendar_part(part: str, days: np.ndarray) -> np.ndarray:
    """Return a part of each date as a number, with Monday as 1. It is NaN where there is no date."""
    is_date = abs(days) < _FARTHEST
    hours = np.floor(np.where(is_date, days, 0.0) * 24 + _ROUNDING).astype(np.int64)
    if part == "hour":
        numbers = hours % 24
    elif part == "weekday":
        numbers = (hours // 24 + _THURSDAY) % 7 + 1
    elif part == "month":
        numbers = _months(hours // 24) % 12 + 1
    elif part == "quarter":
        numbers = _months(hours // 24) % 12 // 3 + 1
    else:
        numbers = _months(hours // 24) // 12 + 1970
    return np.where(is_date, numbers, np.nan)


def level_name(expression: Expression, given: str) -> str:
    """Return the label of a level that may be given by its number, as in C(month(sold), reference=7)."""
    if not isinstance(expression, Call) or expression.function not in LABELS:
        return given
    numbered = enumerate(LABELS[expression.function], FIRST_NUMBER[expression.function])
    return {str(number): name for number, name in numbered}.get(given, given)


def _months(days: np.ndarray) -> np.ndarray:
    """Count the months since January 1970. NumPy's calendar is slow, so many rows share a table of days."""
    if days.size and (last := days.max()) - (first := days.min()) < days.size - 1:
        return np.asarray(_months(np.arange(first, last + 1)).take(days - first))
    return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
