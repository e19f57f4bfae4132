"""Predictions and their intervals, for whatever was passed as X."""

from dataclasses import replace
from typing import Any

from gradfit.inputs.adapter import RowFunction, Values
from gradfit.inputs.lookup import adapter_for, offset_beside
from gradfit.model.intervals import Intervals
from gradfit.model.model import Model
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block


def predict(model: Model, X: Any, offset: Any = None) -> Any:
    """Return (rows,), or (rows, targets) if y had columns, in X's own kind of container."""
    if offset is not None:
        offset = offset_beside(X, offset)
    return adapter_for(X, model.settings.device).map_rows(_row_function(model, None, ()), None, offset)


def predict_interval(
    model: Model, X: Any, level: float, sample_weight: Any = None, offset: Any = None, mean: bool = False
) -> Any:
    """Return (rows, 2), or (rows, targets, 2) if y had columns, in X's own kind of container."""
    function = _row_function(model, Intervals.of(model, level, mean), ("low", "high"))
    if offset is not None:
        offset = offset_beside(X, offset)
    return adapter_for(X, model.settings.device).map_rows(function, sample_weight, offset)


def _row_function(model: Model, intervals: Intervals | None, parts: tuple[str, ...]) -> RowFunction:
    compute, settings = _Predictor(model, intervals), model.settings
    return RowFunction(compute, model.layout, model.basis, settings.n_jobs, parts, settings.missing == "drop")


class _Predictor:
    """Gives the predictions for a block of new rows or, with `intervals`, the bounds around them."""

    def __init__(self, model: Model, intervals: Intervals | None) -> None:
        self._model = model
        self._intervals = intervals

    def __call__(self, block: Block) -> Values:
        predictions = self._model.predict_block(block)
        if self._intervals is None:
            return self._model.in_own_units(predictions, block)
        bounds = self._intervals.around(predictions, block)
        return self._model.layout.to_own_units(bounds, block.columns.get("offset"))

    def __reduce__(self) -> tuple[Any, ...]:
        """Dask's workers need no history and no curvature, and a callback may not even pickle."""
        settings = Settings(fit_intercept=self._model.settings.fit_intercept)
        bare = replace(
            self._model, settings=settings, history={}, path=None, statistics=None, optimizer_states=()
        )
        return _Predictor, (bare, self._intervals)
