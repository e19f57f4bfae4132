"""Predictions and their intervals, for whatever was passed as X."""

from collections.abc import Callable
from typing import Any

from gradfit.inputs.adapter import RowFunction, Values
from gradfit.inputs.lookup import adapter_for, offset_beside, warn_if_forgotten
from gradfit.model.intervals import Intervals
from gradfit.model.model import Model
from gradfit.problem.link import Link
from gradfit.rows.block import Block


def predict(model: Model, X: Any, offset: Any = None) -> Any:
    """Return (rows,), or (rows, targets) if y had columns, in X's own kind of container."""
    return _map_rows(_Predictor(model, None), (), model, X, offset)


def predict_eta(model: Model, X: Any, offset: Any = None) -> Any:
    """Return b + θ·x + offset for a classifier, as `predict` returns its predictions."""
    return _map_rows(_Classifier(model, chances=False), (), model, X, offset)


def predict_chances(model: Model, X: Any, offset: Any = None) -> Any:
    """Return the chance of each of a classifier's classes, as (rows, 2)."""
    return _map_rows(
        _Classifier(model, chances=True), tuple(map(str, model.layout.classes)), model, X, offset
    )


def predict_interval(
    model: Model, X: Any, level: float, sample_weight: Any = None, offset: Any = None, mean: bool = False
) -> Any:
    """Return (rows, 2), or (rows, targets, 2) if y had columns, in X's own kind of container."""
    bounds = _Predictor(model, Intervals.of(model, level, mean))
    return _map_rows(bounds, ("low", "high"), model, X, offset, sample_weight)


def _map_rows(
    compute: Callable[[Block], Values],
    parts: tuple[str, ...],
    model: Model,
    X: Any,
    offset: Any,
    sample_weight: Any = None,
) -> Any:
    """`parts` name the values that `compute` gives for each row and target, if there are several."""
    settings, layout = model.settings, model.layout
    function = RowFunction(compute, layout, model.basis, settings.n_jobs, parts, _skips_gaps(model))
    warn_if_forgotten(layout, offset)
    if offset is not None:
        offset = offset_beside(X, offset)
    return adapter_for(X, settings.device).map_rows(function, sample_weight, offset)


def _skips_gaps(model: Model) -> bool:
    """Whether a row with a gap gets NaN: the user has allowed gaps, and the model has no way to fill them.

    Only a first fit learns a filling, so a model lacks one if missing="fill" was set before a later chunk."""
    missing = model.settings.missing
    return missing == "drop" or (missing == "fill" and not model.layout.fills)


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
        return _Predictor, (self._model.bare(), self._intervals)


class _Classifier:
    """Gives η for a block of new rows, or else the `chances` of both classes."""

    def __init__(self, model: Model, chances: bool) -> None:
        self._model = model
        self._chances = chances

    def __call__(self, block: Block) -> Values:
        eta = self._model.predict_block(block)
        if block.offset is not None:
            eta = eta + block.offset
        # Each chance has its own sigmoid, since 1 less the other would lose the digits of a small one.
        return Link.LOGIT.mean(block.xp.stack([-eta, eta], -1)) if self._chances else eta

    def __reduce__(self) -> tuple[Any, ...]:
        return _Classifier, (self._model.bare(), self._chances)
