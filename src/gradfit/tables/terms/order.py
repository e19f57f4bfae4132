"""Which of a column's labels are one level, and in what order the levels come."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gradfit.tables.cells.coded import MANY_LABELS, Labels
from gradfit.tables.spelling import FRACTION, WHOLE_NUMBER, fold, level_order

if TYPE_CHECKING:
    import pyarrow as pa

# Words that `fold` only puts in lower case: digits alone, or printable ASCII with single spaces inside it
# whose first word has a character that no number has.
_PLAIN = r"^(?:[0-9]+|[0-9.+-]*[!-*,/:-~][!-~]*(?: [!-~]+)*)$"


def level_ranks(labels: Labels) -> np.ndarray:
    """Each label's level, counted from 0 in sorted order. Spellings of one level get the same number."""
    if isinstance(labels.values, np.ndarray):
        return _ranks_of_integers(labels.values)
    if isinstance(labels.values, list) or len(labels) < MANY_LABELS:
        return _ranks_of_few(labels.tolist())
    return _ranks_of_many(labels.values)


def _ranks_of_integers(values: np.ndarray) -> np.ndarray:
    ranks = np.arange(len(values), dtype=np.int32)
    if not (values[:-1] < values[1:]).all():
        ranks[np.argsort(values)] = ranks.copy()
    return ranks


def _ranks_of_few(words: list[str]) -> np.ndarray:
    keys = [fold(word) for word in words]
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys), key=level_order))}
    return np.array([ranks[key] for key in keys], dtype=np.int32)


def _ranks_of_many(words: pa.Array) -> np.ndarray:
    """What `_ranks_of_few` gives, with Python called only for the words that are not plain."""
    import pyarrow.compute as pc

    from gradfit.tables.cells import arrow

    keys = arrow.rewrite(pc.ascii_lower(words), ~arrow.matches(words, _PLAIN), fold)
    order = arrow.raw(pc.sort_indices(keys), np.int64)
    is_number = arrow.matches(keys, f"^(?:{WHOLE_NUMBER}|{FRACTION})$")
    if is_number.any():
        values = np.full(len(keys), np.inf)
        values[is_number] = arrow.floats(arrow.select(keys, is_number))
        order = order[np.argsort(values[order], kind="stable")]
    in_order = keys.take(arrow.from_numpy(order))
    starts_level = arrow.flags(pc.not_equal(in_order[1:], in_order[:-1]))
    ranks = np.zeros(len(keys), np.int32)
    ranks[order[1:]] = np.cumsum(starts_level)
    return ranks
