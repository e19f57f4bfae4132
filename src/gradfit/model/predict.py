"""Predictions for whatever was passed as X."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.model import arrays, devices
from gradfit.model.inputs import is_dask, is_scan
from gradfit.model.intervals import Intervals
from gradfit.model.model import Model


def predict(model: Model, X: Any) -> Any:
    """(rows,), or (rows, targets) if y had columns."""
    if type(X) is not np.ndarray and is_dask(X):
        from gradfit.model.lazy import lazy_predictions

        return lazy_predictions(model, X)
    if type(X) is not np.ndarray and devices.is_device_array(X):
        if gpu := devices.gpu_for(X, model.settings.device):
            return devices.like(X, gpu.predict(model, X))
        return devices.like(X, predict(model, devices.on_host(X, "X")))
    predictions = _for_rows(model, X, model.predict)
    return predictions[0] if model.layout.flat else predictions.T


def predict_interval(model: Model, X: Any, level: float, sample_weight: Any = None) -> Any:
    """(rows, 2), or (rows, targets, 2) if y had columns."""
    intervals = Intervals.of(model, level)
    if is_dask(X):
        from gradfit.model.lazy import lazy_predictions

        if not (sample_weight is None or np.isscalar(sample_weight)):
            raise InputError("The rows of a Dask collection share one sample_weight here: pass a number.")
        return lazy_predictions(model, X, intervals, sample_weight)
    if gpu := devices.gpu_for(X, model.settings.device):
        return devices.like(X, gpu.predict_interval(model, intervals, X, sample_weight))
    sample_weight = devices.on_host(sample_weight, "sample_weight")
    if sample_weight is not None and is_scan(X) and not isinstance(sample_weight, int | float):
        raise InputError("The rows of a scanned file share one sample_weight: pass a number.")

    def bounds(features: Any) -> np.ndarray:
        predictions = model.predict(features)
        return intervals.around(predictions, features, arrays.weights(sample_weight, predictions.shape[1]))

    found = _for_rows(model, devices.on_host(X, "X"), bounds)
    return devices.like(X, found[0] if model.layout.flat else found.swapaxes(0, 1))


def _for_rows(model: Model, X: Any, compute: Callable[[Any], np.ndarray]) -> np.ndarray:
    if type(X) is not np.ndarray and is_scan(X):
        from gradfit.model.scanned import for_every_row

        return for_every_row(X, model.layout, compute)
    return compute(model.layout.features(X))
