"""Predictions for whatever was passed as X."""

from typing import Any

import numpy as np

from gradfit.model.inputs import is_scan
from gradfit.model.model import Model


def predict(model: Model, X: Any) -> Any:
    """(rows,), or (rows, targets) if y had columns."""
    predictions = model.predict(model.layout.features(X))
    return predictions[0] if model.layout.flat else predictions.T
