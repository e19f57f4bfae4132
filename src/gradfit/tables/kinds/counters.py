"""Columns that only number the rows. In a file sorted by its target, one would seem to predict it."""

import math
import re

import numpy as np

from gradfit.tables.spelling import fold

_NUMBER = r"(no|nr|num|number|id|index|names?)"
# Names that mean nothing else, as words in lower case.
_IDENTIFIER = re.compile(
    rf"(.* )?id|(row|record|serial|sr|sl|s) ?{_NUMBER}|row|idx|unnamed \d+|level \d|序号|序號|编号|編號"
)
# Names that a quantity might have too: a price index, a number of visits.
_MAYBE_IDENTIFIER = re.compile(
    rf"|n°|nº|{_NUMBER}|(obs|observation|case|record|order|seq|serial)( ?{_NUMBER})?"
)
_MIN_ROWS = 4  # fewer whole numbers often all differ by chance
_MIN_DENSITY = 0.5  # row numbers have holes where rows were taken out, but most are still there


def _words(name: str) -> str:
    """CustomerID, customer_id and Customer.Id all become "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.split(r"[\s_.:#-]+", fold(spaced))).strip()


def is_named_like_a_counter(name: str) -> bool:
    words = _words(name)
    return bool(_IDENTIFIER.fullmatch(words) or _MAYBE_IDENTIFIER.fullmatch(words))


class CounterTest:
    """Watches a column's values go by, to tell whether they are whole numbers that all differ.

    It keeps no values. They must differ within each run, and their range must have room for all of them."""

    def __init__(self, name: str) -> None:
        self._name_is_enough = _IDENTIFIER.fullmatch(_words(name)) is not None
        self._possible = True
        self._count = 0
        self._lowest = math.inf
        self._highest = -math.inf

    def add(self, values: np.ndarray) -> None:
        """Take in a run of values, with NaN for a gap."""
        if not self._possible:
            return
        values = np.sort(values[np.isfinite(values)])
        if len(values):
            self._possible = bool((values == values.round()).all() and np.diff(values).all())
            self._count += len(values)
            self._lowest = min(self._lowest, values[0])
            self._highest = max(self._highest, values[-1])

    def passes(self) -> bool:
        """Whether the values so far, with the column's name, make it a counter."""
        room = self._highest - self._lowest + 1
        if not self._possible or not _MIN_ROWS <= self._count <= room:
            return False
        if self._name_is_enough or self._count == room:
            return True
        return self._lowest >= 0 and self._count >= _MIN_DENSITY * self._highest
