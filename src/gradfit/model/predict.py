"""Predictions for whatever was passed as X."""

from typing import Any

import numpy as np

from gradfit.model import devices
from gradfit.model.inputs import is_scan
from gradfit.model.model import Model


def predict(model: Model, X: Any) -> Any:
    """(rows,), or (rows, targets) if y had columns."""
    if type(X) is not np.ndarray and devices.is_device_array(X):
        if gpu := devices.gpu_for(X, model.settings.device):
            return devices.like(X, gpu.predict(model, X))
        return devices.like(X, predict(model, devices.on_host(X, "X")))
    predictions = model.predict(model.layout.features(X))
    return predictions[0] if model.layout.flat else predictions.T
