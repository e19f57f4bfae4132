"""Columns as features, in which a category has an indicator for each level but its reference, if any.

A row whose level is unseen counts as the average level: each indicator holds its level's share."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from gradfit.errors import InputError
from gradfit.kernels.threads import parallel_map, split
from gradfit.problem.features import CodedFeatures, Features
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import UNSEEN

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WRITING_TIME = 1.5  # about the nanoseconds to write a cell of a new array, most of it to map the memory
MAX_UNSEEN_ENTRIES = 100_000_000  # 1.2 GB as a sparse matrix


def dense_features(columns: Sequence[Column], values: Sequence[np.ndarray] | np.ndarray) -> Features:
    """Every feature written out as a column of its own."""
    features: list[np.ndarray] = []
    for column, value in zip(columns, values, strict=True):
        if column.kind != "category":
            features.append(np.ascontiguousarray(value, dtype=np.float64))
            continue
        features.extend(indicator_columns(column, value))
    return tuple(features) if features else np.empty((len(values[0]), 0))


def indicator_columns(column: Column, codes: np.ndarray, n_jobs: int | None = 1) -> Sequence[np.ndarray]:
    """A category's features, from its rows' codes."""
    indicators = np.empty((column.width, len(codes)))
    levels = np.arange(column.first_code, len(column.levels), dtype=np.int32)

    def write(span: tuple[int, int]) -> None:
        rows = slice(*span)
        np.equal(levels[:, None], codes[rows], out=indicators[:, rows], casting="unsafe")

    parallel_map(write, split(len(codes), indicators.size * WRITING_TIME), n_jobs)
    if codes.min(initial=0) == UNSEEN:
        indicators[:, codes == UNSEEN] = column.levels.shares[column.first_code :, None]
    return list(indicators)


def sparse_features(
    columns: Sequence[Column], values: Sequence[np.ndarray] | np.ndarray
) -> CodedFeatures | csr_array:
    """Numbers beside the categories' codes; or a sparse matrix, if there is no category or a level is new."""
    first_features = [0, *accumulate(column.width for column in columns)]
    categories = [j for j, column in enumerate(columns) if column.kind == "category"]
    numbers = [j for j, column in enumerate(columns) if column.kind != "category"]
    features = CodedFeatures(
        numbers=tuple(np.ascontiguousarray(values[j], dtype=np.float64) for j in numbers),
        number_features=tuple(first_features[j] for j in numbers),
        codes=np.empty((len(categories), len(values[0])), np.int32),
        first_indicators=tuple(first_features[j] for j in categories),
        n_levels=tuple(columns[j].width + 1 for j in categories),
    )
    averages = []
    for codes, j in zip(features.codes, categories, strict=True):
        codes[:] = values[j]
        unseen = codes == UNSEEN if codes.min(initial=0) == UNSEEN else None
        if not columns[j].has_reference:
            codes += 1  # no row is left with the code of a reference
        if unseen is not None:
            averages.append(_average_level(columns[j], unseen, first_features[j], features.shape))
            codes[unseen] = 0
    if categories and not averages:
        return features
    return sum(averages, features.tocsr())


def _average_level(column: Column, unseen: np.ndarray, first: int, shape: tuple[int, int]) -> csr_array:
    """A matrix with the levels' shares, from feature `first` on, in each row of the mask `unseen`."""
    from scipy.sparse import csr_array

    n_rows, width = int(unseen.sum()), column.width
    if n_rows * width > MAX_UNSEEN_ENTRIES:
        raise InputError(
            f"Column {column.name!r} has {len(column.levels):,} levels, and {n_rows:,} rows hold none of "
            f"them. Pass at most {MAX_UNSEEN_ENTRIES // width:,} such rows at a time."
        )
    row_starts = np.concatenate([[0], np.cumsum(unseen) * width]).astype(np.int32)
    features = np.tile(np.arange(first, first + width, dtype=np.int32), n_rows)
    shares = column.levels.shares[column.first_code :]
    return csr_array((np.tile(shares, n_rows), features, row_starts), shape=shape)
