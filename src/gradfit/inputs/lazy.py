"""A function of each row of a Dask collection, as another collection that is computed when asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import arrays, offsets
from gradfit.inputs.adapter import RowFunction
from gradfit.inputs.partitions import partition_adapter
from gradfit.rows.workers import Collection, is_array, is_collection


def map_lazily(X: Collection, function: RowFunction, weight: Any, offset: Any = None) -> Collection:
    """Return an array with X's chunks of rows, or a series or frame with X's index."""
    function = function._replace(n_jobs=function.n_jobs or 1)  # Dask's own threads fill the cores
    offset = _cut_like(X, offset)
    if not is_array(X):
        mapper = _Mapper(function, weight, [0, *[math.nan] * X.npartitions])
        return X.map_partitions(mapper.of_frame, offset, meta=mapper.of_frame(X._meta))
    mapper = _Mapper(function, weight, np.cumsum([0, *X.chunks[0]]).tolist())
    chunks = (X.chunks[0], *function.row_shape)
    meta = np.empty((0,) * len(chunks))
    axes = {"drop_axis": 1 if len(chunks) == 1 else None, "new_axis": 2 if len(chunks) == 3 else None}
    return X.map_blocks(mapper.of_block, offset, chunks=chunks, meta=meta, **axes)


def _cut_like(X: Collection, offset: Any) -> Any:
    """Return an offset in X's partitions: a series beside a frame, or one column beside an array."""
    offsets.refuse_a_name(offset)
    if offset is None or np.isscalar(offset):
        return offset
    if is_collection(offset) and not is_array(offset):
        if not is_array(X) and offset.npartitions == X.npartitions:
            return offset
        offset = offset.to_dask_array(lengths=True)
    if not is_array(X):
        lengths = tuple(X.map_partitions(len).compute().tolist())
    else:
        lengths = (X if math.isfinite(X.shape[0]) else X.copy().compute_chunk_sizes()).chunks[0]
    if not is_collection(offset):
        offset = da.from_array(offsets.given_offset(offset, sum(lengths)))
    elif math.isnan(offset.size):
        offset = offset.copy().compute_chunk_sizes()
    arrays.check_one_per_row(offset.shape, sum(lengths), "offset")
    cut = offset.rechunk((lengths,))
    return cut[:, None] if is_array(X) else cut.to_dask_dataframe(index=X.index)


@dataclass(frozen=True)
class _Mapper:
    """What is sent to the workers, and called with each partition."""

    function: RowFunction
    weight: float | None
    first_rows: Sequence[float]  # of each partition; NaN where the lengths before it are unknown

    @property
    def column_names(self) -> list[str]:
        """The names of the numbers in one row's result, if there are several."""
        layout, parts = self.function.layout, self.function.parts
        if not parts:
            return list(layout.own_targets)
        if layout.flat:
            return list(parts)
        return [f"{target}_{part}" for target in layout.targets for part in parts]

    def of_block(self, block: Any, offset: Any = None, block_id: tuple[int, ...] = (0,)) -> np.ndarray:
        if not block.shape[0]:
            return np.empty((0, *self.function.row_shape))
        first_row = self.first_rows[block_id[0]]
        if not math.isnan(first_row):
            return self._results(block, offset, int(first_row))
        try:
            return self._results(block, offset, 0)
        except InputError as error:
            raise InputError(f"In partition {block_id[0]}: {error}") from None

    def of_frame(self, frame: Any, offset: Any = None, partition_info: dict[str, Any] | None = None) -> Any:
        import pandas as pd

        number = partition_info["number"] if partition_info else 0
        values = self.of_block(frame, offset, (number,))
        if not self.function.row_shape:
            return pd.Series(values, frame.index, name="prediction")
        names = self.column_names
        return pd.DataFrame(values.reshape(len(frame), len(names)), frame.index, names)

    def _results(self, block: Any, offset: Any, first_row: int) -> np.ndarray:
        offset = offset[:, 0] if np.ndim(offset) == 2 else offset
        return np.asarray(partition_adapter(block, first_row).map_rows(self.function, self.weight, offset))
