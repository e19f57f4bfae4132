"""The forms in which the features of some rows are handed from a table to the solver."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class CodedFeatures:
    """Numbers beside categories that are kept as integer codes, and not as their indicators.

    In category c, code 0 is the reference level, which has no feature. Any other code k stands for a 1 in
    feature `first_indicators[c] + k − 1`."""

    numbers: tuple[np.ndarray, ...]  # contiguous float64 columns; there may be none
    number_features: tuple[int, ...]  # which feature each of them is
    codes: np.ndarray  # int32 and contiguous, (categories, rows), each from 0 to below its `n_levels`
    first_indicators: tuple[int, ...]
    n_levels: tuple[int, ...]  # with the reference

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], len(self.numbers) + sum(self.n_levels) - len(self.n_levels)

    def __getitem__(self, rows: np.ndarray | slice) -> CodedFeatures:
        numbers = tuple(np.ascontiguousarray(column[rows]) for column in self.numbers)
        return replace(self, numbers=numbers, codes=np.ascontiguousarray(self.codes[:, rows]))

    def tocsr(self) -> csr_array:
        """The same features as a sparse matrix."""
        from scipy.sparse import csr_array

        n_rows, n_features = self.shape
        n_columns = len(self.numbers) + len(self.codes)
        index_type = np.int32 if max(n_rows * n_columns, n_features) < 2**31 else np.int64
        values = np.empty((n_rows, n_columns))
        features = np.empty((n_rows, n_columns), index_type)
        places = np.argsort(np.argsort([*self.number_features, *self.first_indicators], kind="stable"))
        for place, column, feature in zip(places, self.numbers, self.number_features, strict=False):
            values[:, place] = column
            features[:, place] = feature
        category_places = places[len(self.numbers) :]
        for place, codes, first in zip(category_places, self.codes, self.first_indicators, strict=True):
            values[:, place] = codes > 0
            features[:, place] = codes + (first - 1)
        stored = values != 0
        starts = np.zeros(n_rows + 1, index_type)
        np.cumsum(stored.sum(axis=1), out=starts[1:])
        return csr_array((values[stored], features[stored], starts), shape=self.shape)


# A 2-D array, separate columns, a sparse matrix, or numbers with codes.
Features: TypeAlias = "np.ndarray | tuple[np.ndarray, ...] | csr_array | CodedFeatures"
# The features of a block's rows, and its columns by name.
BlockParts: TypeAlias = "tuple[Features, dict[str, np.ndarray]]"
