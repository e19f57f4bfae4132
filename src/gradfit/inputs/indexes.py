"""The indexes of pandas objects, as evidence of whether X and y hold their rows in the same order."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import warn

_MODULUS = 2**64  # hashes are summed as unsigned 64-bit integers, which wrap round


class IndexDigest(NamedTuple):
    """A digest of an index. Those of a table's partitions join to give that of the whole."""

    n_rows: int
    members: int  # Σ hash(label), which no reordering changes
    order: int  # Σ position·hash(label), which nearly every reordering does
    rising: bool  # whether each label is above the one before
    first: Any
    last: Any

    @classmethod
    def of(cls, rows: Any) -> "IndexDigest":
        """Digest the index of a pandas frame or series that has rows."""
        from pandas.util import hash_pandas_object

        index = rows.index
        hashes = hash_pandas_object(index).to_numpy()
        order = hashes @ np.arange(len(index), dtype=np.uint64)
        rising = index.is_monotonic_increasing and index.is_unique
        return cls(len(index), int(hashes.sum()), int(order), rising, index[0], index[-1])

    def then(self, later: "IndexDigest") -> "IndexDigest":
        """Return the digest of these rows followed by `later`."""
        members = (self.members + later.members) % _MODULUS
        order = (self.order + later.order + self.n_rows * later.members) % _MODULUS
        rising = self.rising and later.rising and bool(self.last < later.first)
        return IndexDigest(self.n_rows + later.n_rows, members, order, rising, self.first, later.last)

    def equals(self, other: "IndexDigest") -> bool:
        return (self.n_rows, self.members, self.order) == (other.n_rows, other.members, other.order)

    def reorders(self, other: "IndexDigest") -> bool:
        """Whether these are the labels of `other` in another order."""
        return (self.n_rows, self.members) == (other.n_rows, other.members) and self.order != other.order


def is_pandas(values: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, (pandas.DataFrame, pandas.Series))


def warn_if_reordered(X: Any, values: Any, name: str) -> None:
    """Warn if X and the argument called `name` are pandas objects with one index in two orders."""
    if not (is_pandas(values) and is_pandas(X)) or X.index.equals(values.index):
        return
    if len(X) == len(values) and IndexDigest.of(values).reorders(IndexDigest.of(X)):
        warn(
            f"X and {name} have the same index in different orders, and rows are paired by position, not by "
            f"index. To pair them by index, pass {name}.loc[X.index]; by position, {name}.to_numpy()."
        )
