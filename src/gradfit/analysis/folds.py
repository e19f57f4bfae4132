"""Cross-validation: how models of different shapes do on rows that they were not fitted to."""

import math
from dataclasses import replace

import numpy as np

from gradfit.descent.objective import Objective
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Layout, Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.problem.loss import SQUARED, pinball
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import Fold, hold_out
from gradfit.rows.source import Rows

_FOLDS = 5
_ONE_FOLD_FROM = 50_000  # rows, a fifth of which is enough to judge by
_SLIGHT = 1e-3  # a gain in error too small to pay for a more flexible model


class Folds:
    """Each fifth of the rows is held out in turn. Squared errors judge least squares, and absolute errors
    judge the losses that are meant to shrug off outliers."""

    def __init__(self, rows: Rows, variants: list[Settings]) -> None:
        first, n = variants[0], rows.size.weighted_rows
        if n < 2 * _FOLDS:
            raise InputError(f"Judging models by held-out rows takes at least {2 * _FOLDS} rows, not {n}.")
        self._loss, self._factor, self.error = pinball(0.5), 2.0, "MAE"
        if all("squared" in each.loss for each in variants):
            self._loss, self.error = SQUARED, "RMSE"
        elif {(each.loss, each.quantile) for each in variants} == {("quantile", first.quantile)}:
            self._loss, self._factor, self.error = (
                pinball(first.quantile),
                1.0,
                "pinball loss",
            )
        start = int(first.generator().integers(rows.size.rows))
        n_folds = _FOLDS if n < _ONE_FOLD_FROM else 1
        pairs = [hold_out(rows, Fold(1 / _FOLDS, start, index)) for index in range(n_folds)]
        self._pairs = [pair for pair in pairs if all(each.size.weighted_rows for each in pair)]
        self._weights = np.array([held_out.size.weight for _, held_out in self._pairs])

    def describe(self) -> str:
        which = "a fifth of the rows" if len(self._pairs) == 1 else "each fifth of the rows in turn"
        return f"Held-out error is measured on {which}, after fitting to the rest."

    def mean_loss(self, model: Model, rows: Rows) -> float:
        objective = Objective(rows.with_basis(model.basis), self._loss, Penalty(model.basis))
        return self._factor * float(objective.at(model.theta).value.mean())

    def losses(self, layout: Layout, settings: Settings) -> np.ndarray:
        """On each fold."""
        quiet = replace(settings, callback=None, verbose=False, keep_path=False)
        try:
            return np.array(
                [
                    self.mean_loss(fit(Table(rest.with_basis(layout.raw), layout), quiet), held_out)
                    for rest, held_out in self._pairs
                ]
            )
        except DivergenceError:
            return np.full(len(self._pairs), np.inf)

    def error_of(self, losses: np.ndarray | float) -> float:
        mean = float(np.average(losses, weights=self._weights) if np.ndim(losses) else losses)
        return math.sqrt(mean) if self._loss.is_quadratic else mean

    def as_good(self, losses: np.ndarray, lowest: np.ndarray, rounding: float) -> bool:
        """Whether the difference is slight, or less than its own standard error over the folds."""
        extra = losses - lowest
        doubt = extra.std(ddof=1) / math.sqrt(len(extra)) if len(extra) > 1 else 0.0
        slight = self.error_of(losses) <= self.error_of(lowest) * (1 + _SLIGHT) + rounding
        return bool(slight or extra.mean() < 0.9 * doubt)
