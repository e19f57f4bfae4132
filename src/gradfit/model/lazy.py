"""Predictions for Dask arrays and frames, as collections of the same kind."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.model import arrays
from gradfit.model.cluster import checked, renumbered, scipy_block
from gradfit.model.inputs import Layout
from gradfit.model.intervals import Intervals
from gradfit.model.model import Model
from gradfit.problem.settings import Settings
from gradfit.rows.workers import Function, is_array


def _predictions(model: Model, intervals: Intervals | None, weight: Any, features: Any) -> np.ndarray:
    predictions = model.predict(features)
    if not intervals:
        return predictions
    return intervals.around(predictions, features, arrays.weights(weight, predictions.shape[1]))


@dataclass(frozen=True)
class _Predictor:
    layout: Layout
    compute: Function  # from features to (targets, rows, …)
    tail: tuple[int, ...]  # the shape of one row's result
    firsts: list[float]  # the first row of each partition, or NaN where that is unknown

    def of_block(self, block: Any, block_id: tuple[int, ...] = (0,)) -> np.ndarray:
        if not (n_rows := block.shape[0]):
            return np.empty((0, *self.tail))
        try:
            values: np.ndarray = self.compute(self.layout.features(scipy_block(block)))
        except InputError as error:
            if math.isnan(first := self.firsts[block_id[0]]):
                raise InputError(f"In partition {block_id[0]}: {error}") from None
            raise renumbered(error, int(first)) from None
        return values.swapaxes(0, 1).reshape(n_rows, *self.tail)

    def of_frame(self, frame: Any, columns: list[str], partition_info: dict[str, Any] | None = None) -> Any:
        import pandas as pd

        values = self.of_block(frame, ((partition_info or {}).get("number", 0),))
        if not self.tail:
            return pd.Series(values, frame.index, name="prediction")
        return pd.DataFrame(values.reshape(len(frame), len(columns)), frame.index, columns)


def lazy_predictions(model: Model, X: Any, intervals: Intervals | None = None, weight: Any = None) -> Any:
    """An array with X's chunks, or a series or frame with X's index; of bounds, given `intervals`."""
    X, layout = checked(X, model.layout), model.layout
    # Workers need no history, no curvature and no callback.
    settings = Settings(n_jobs=model.settings.n_jobs or 1)
    bare = Model(layout, settings, model.basis, model.theta, model.method, False, 0, {})
    compute = partial(_predictions, bare, intervals and replace(intervals, n_jobs=settings.n_jobs), weight)
    tail = (len(layout.targets),) * (not layout.flat) + (2,) * bool(intervals)
    if not is_array(X):
        columns = list(layout.targets)
        if intervals:
            columns = [f"{name}_" * (not layout.flat) + end for name in columns for end in ("low", "high")]
        predictor = _Predictor(layout, compute, tail, [0, *[math.nan] * X.npartitions])
        return X.map_partitions(predictor.of_frame, columns, meta=predictor.of_frame(X._meta, columns))
    predictor = _Predictor(layout, compute, tail, np.cumsum([0, *X.chunks[0]]).tolist())
    axes = {0: {"drop_axis": 1}, 1: {}, 2: {"new_axis": 2}}[len(tail)]
    meta = np.empty((0,) * (1 + len(tail)))
    return X.map_blocks(predictor.of_block, chunks=(X.chunks[0], *tail), meta=meta, **axes)
