"""A run of one column's cells, as a file or a frame holds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gradfit.tables.terms.schema import Array, Kind


class Typed(NamedTuple):
    """Numbers, booleans or days that need no parsing. NaN is missing."""

    kind: Kind
    values: Array

    def coded(self) -> Coded:
        distinct, codes = np.unique(self.values, return_inverse=True)
        if self.kind == "boolean":
            labels = ["true" if value else "false" for value in distinct]
        elif self.kind == "date":
            seconds = np.round(np.nan_to_num(distinct) * 86400).astype("datetime64[s]")
            labels = [str(moment).replace("T", " ").removesuffix(" 00:00:00") for moment in seconds]
        else:
            labels = [str(int(value) if float(value).is_integer() else value) for value in distinct]
        return Coded(labels, codes, np.isnan(distinct))


class Coded:
    """Cells as codes into their distinct labels. `absent` marks the labels that stand for no value."""

    def __init__(self, labels: Sequence[str], codes: Array, absent: Array) -> None:
        self.labels, self.codes, self.absent = labels, codes, absent

    def coded(self) -> Coded:
        return self

    def counts(self, rows: Array | None = None) -> Counter[str]:
        """How often each label occurs, among all cells or those in the mask `rows`."""
        totals = np.bincount(self.codes if rows is None else self.codes[rows], minlength=len(self.absent))
        counts: Counter[str] = Counter()
        for label, total in zip(self.labels, np.where(self.absent, 0, totals).tolist(), strict=True):
            if total:
                counts[label] += total
        return counts


Cells: TypeAlias = Typed | Coded


def days(moments: Array) -> Array:
    """NumPy datetimes as days since 1970-01-01, with NaN for NaT."""
    whole = moments.astype("datetime64[D]")
    day = np.timedelta64(1, "D")
    result: Array = (whole - np.datetime64(0, "D")) / day + (moments - whole) / day
    return result
