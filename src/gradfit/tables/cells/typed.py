"""Cells that come as numbers, booleans or dates, and need no parsing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from gradfit.tables.cells.coded import Coded, Labels

# Only a formula's term is a compound: several features that are not the indicators of one category.
Kind: TypeAlias = Literal["number", "boolean", "date", "category", "compound"]

SECONDS_PER_DAY = 86_400
# Integers are counted in a table with an entry for every value in their range, if that has at most this
# many entries for each cell. Past that, clearing and searching the table costs more than hashing.
_TABLE_ENTRIES_PER_CELL = 8
_HASHED_CELLS = 100_000  # from here on, hashing saves enough over sorting to repay loading pyarrow


@dataclass(frozen=True)
class Typed:
    """Numbers, booleans as 0 and 1, or dates as days since 1970-01-01. NaN is a gap.

    `in_place` marks numbers that are still the user's own array. They are not searched for gaps, which
    would cost a pass over them: the solver's first pass finds any NaN."""

    kind: Kind
    values: np.ndarray
    in_place: bool = False
    local_dates: Callable[[], np.ndarray] | None = None  # gives dates with a zone by its clock, not UTC's

    def __len__(self) -> int:
        return len(self.values)

    def coded(self) -> Coded:
        """These cells as labels."""
        if self.kind == "number" and (integers := _as_integers(self.values)) is not None:
            return coded_integers(integers)
        distinct, codes = np.unique(self.values, return_inverse=True)
        if self.kind == "boolean":
            labels = ["true" if value else "false" for value in distinct]
        elif self.kind == "date":
            moments = np.round(np.nan_to_num(distinct) * SECONDS_PER_DAY).astype("datetime64[s]")
            labels = [str(moment).replace("T", " ").removesuffix(" 00:00:00") for moment in moments]
        else:
            labels = [str(int(value) if float(value).is_integer() else value) for value in distinct]
        return Coded(Labels(labels), codes, np.isnan(distinct))


def _as_integers(values: np.ndarray) -> np.ndarray | None:
    """`values` in an integer type, if every one is a whole number."""
    if values.dtype.kind in "iu":
        return values
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int64)
    return integers if (integers == values).all() else None


def coded_integers(values: np.ndarray) -> Coded:
    """Integers as labels, found without sorting the cells wherever that is quicker."""
    lowest, highest = (values.min(), values.max()) if len(values) else (0, np.iinfo(np.int64).max)
    counts = None
    if int(highest) - int(lowest) < _TABLE_ENTRIES_PER_CELL * len(values):
        codes = np.subtract(values, lowest, dtype=np.intp, casting="unsafe")
        counts = np.bincount(codes)
        present = np.flatnonzero(counts)
        distinct = present.astype(values.dtype) + lowest
        if len(present) < len(counts):
            places = np.cumsum(counts > 0, dtype=np.int32) - np.int32(1)
            codes, counts = places.take(codes), counts[present]
    elif len(values) >= _HASHED_CELLS and values.dtype.isnative:
        from gradfit.tables.cells import arrow

        found, codes = arrow.distinct(arrow.from_numpy(values))
        distinct = arrow.raw(found, values.dtype)
    else:
        distinct, codes = np.unique(values, return_inverse=True)
    return Coded(Labels(distinct), codes, np.zeros(len(distinct), bool), counts=counts)


def days(moments: np.ndarray) -> np.ndarray:
    """NumPy datetimes as days since 1970-01-01, with NaN for NaT."""
    dates = moments.astype("datetime64[D]")
    day = np.timedelta64(1, "D")
    result: np.ndarray = (dates - np.datetime64(0, "D")) / day + (moments - dates) / day
    return result


def seconds(durations: np.ndarray) -> np.ndarray:
    """NumPy timedeltas as seconds, with NaN for NaT."""
    result: np.ndarray = durations / np.timedelta64(1, "s")
    return result
