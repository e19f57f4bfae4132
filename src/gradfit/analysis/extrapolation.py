"""Predictions that the rows fitted give no ground for."""

from typing import Any

import numpy as np

from gradfit.analysis.display import counted, listed
from gradfit.model.model import Model
from gradfit.problem.moments import mean_and_variance

FAR = 0.25  # beyond the training range, as a share of its width
_DEVIATIONS = 4


@np.errstate(all="ignore")
def _likely_ranges(model: Model) -> np.ndarray:
    """The library's fit spends no pass on ranges, but its curvature holds each number's mean and spread."""
    width, schema = model.basis.terms.n_inputs, model.layout.schema
    ranges = np.repeat([[-np.inf], [np.inf]], width + len(model.theta), axis=1)
    if (statistics := model.statistics) and not schema.stored_sparse:
        moments = statistics.hessian.moments
        mean, variance = mean_and_variance(moments[:, 1 : 1 + width], weight=moments[0, 0])
        reach = _DEVIATIONS * np.sqrt(variance)
        ends = statistics.basis.centre + statistics.basis.scale * np.array([mean - reach, mean + reach])
        known = np.flatnonzero((np.array(schema.groups) < 0) & (reach > 0))
        ranges[:, known] = ends[:, known]
    return ranges


class Extrapolation:
    """Counts, batch by batch, inputs far outside the training range, and negative predictions for a target
    that never was."""

    def __init__(self, model: Model) -> None:
        self._model, self._width = model, model.basis.terms.n_inputs
        self._ranges = _likely_ranges(model) if model.ranges is None else model.ranges
        self._far_rows, self._far = 0, np.zeros(self._width, np.int64)
        self._negative = np.zeros(len(model.theta), np.int64)

    @np.errstate(all="ignore")
    def add(self, features: Any, predictions: np.ndarray, complete: np.ndarray) -> None:
        low, high = self._ranges[:, : self._width]
        low, high = low - FAR * (high - low), high + FAR * (high - low)
        if isinstance(features, np.ndarray | tuple):
            x = features if isinstance(features, np.ndarray) else np.array(features).T
            rows, columns = np.nonzero((x < low) | (x > high))
        else:
            x = features.tocsr().tocoo()
            far = (x.data < low[x.col]) | (x.data > high[x.col])
            rows, columns = x.row[far], x.col[far]
        self._far_rows += len(np.unique(rows[complete[rows]]))
        self._far += np.bincount(columns[complete[rows]], minlength=self._width)
        self._negative += ((predictions < 0) & complete).sum(1) * (self._ranges[0, self._width :] >= 0)

    def notes(self) -> list[str]:
        layout, notes = self._model.layout, []
        if self._far_rows:
            worst = np.argsort(-self._far, kind="stable")[: np.count_nonzero(self._far)].tolist()
            names = [layout.schema.feature_names[feature] for feature in worst]
            notes.append(
                f"Inputs lie far outside the training range in {counted(self._far_rows, 'row')} "
                f"({listed(names, 5)}), so those predictions are extrapolations."
            )
        for name, count in zip(layout.targets, self._negative.tolist(), strict=True):
            if count:
                notes.append(
                    f"The prediction is negative in {counted(count, 'row')}, though {listed([name])} never "
                    "was in training. Nothing was clipped."
                )
        return notes
