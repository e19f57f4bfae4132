"""Cells that are labels, each kept as a code into the column's distinct labels."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

# From this many labels on, it pays to load pyarrow and have it work on all of them at once.
MANY_LABELS = 2000


class Labels:
    """Distinct labels, left as integers or Arrow strings until someone wants them as Python's strings."""

    def __init__(self, values: list[str] | np.ndarray | pa.Array) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def tolist(self) -> list[str]:
        if isinstance(self.values, list):
            return self.values
        if isinstance(self.values, np.ndarray):
            return list(map(str, self.values.tolist()))
        words: list[str] = self.values.to_pylist()
        return words

    def equals(self, other: Labels) -> bool:
        """Whether these are the same labels in the same order and storage. None is written out to see."""
        ours, theirs = self.values, other.values
        if isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray):
            return type(ours) is type(theirs) and np.array_equal(ours, theirs)
        return type(ours) is type(theirs) and bool(ours == theirs)

    def select(self, mask: np.ndarray) -> Labels:
        """The labels where `mask` is true."""
        if mask.all():
            return self
        if isinstance(self.values, list):
            return Labels([self.values[at] for at in np.flatnonzero(mask).tolist()])
        if isinstance(self.values, np.ndarray):
            return Labels(self.values[mask])
        from gradfit.tables.cells import arrow

        return Labels(arrow.select(self.values, mask))

    def blank(self) -> np.ndarray:
        """A mask of the labels that are empty, or nothing but white space."""
        if isinstance(self.values, list):
            return np.array([not label.strip() for label in self.values], dtype=bool)
        if isinstance(self.values, np.ndarray):
            return np.zeros(len(self), bool)
        from gradfit.tables.cells import arrow

        return arrow.matches(self.values, r"^[\s\pZ]*$")


class Coded:
    """Cells as codes into their distinct labels."""

    def __init__(
        self,
        labels: Labels,
        codes: np.ndarray,
        absent: np.ndarray,
        declared: bool = False,
        counts: np.ndarray | None = None,
    ) -> None:
        """`absent` marks the labels that stand for no value, and `counts` has the cells of each, if known.

        `declared` says that the column's own type lists these labels as its levels, in this order."""
        self.labels = labels
        self.codes = codes
        self.absent = absent
        self.declared = declared
        self._counts = counts

    @classmethod
    def from_categories(cls, labels: Labels, codes: np.ndarray, declared: bool) -> Coded:
        """The cells of a categorical type, in which a negative code or a blank label is a gap."""
        if len(codes) and codes.min() < 0:
            codes = np.where(codes < 0, len(labels), codes.astype(np.intp))
            labels = Labels([*labels.tolist(), ""])
        return cls(labels, codes, labels.blank(), declared)

    def __len__(self) -> int:
        return len(self.codes)

    def coded(self) -> Coded:
        return self

    @property
    def counts(self) -> np.ndarray:
        """How many cells hold each label."""
        if self._counts is None:
            self._counts = np.bincount(self.codes, minlength=len(self.labels))
        return self._counts

    def counted(self, mask: np.ndarray) -> Counter[str]:
        """How many cells hold each of the labels in `mask`, by label."""
        if not mask.any():
            return Counter()
        mask = mask & (self.counts > 0)
        return Counter(dict(zip(self.labels.select(mask).tolist(), self.counts[mask].tolist(), strict=True)))
