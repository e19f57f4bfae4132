"""Cross-validation: how models of different shapes do on rows that they were not fitted to."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.objective import Objective
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Layout, Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.problem.loss import SQUARED, Loss, PerRow, named_loss, pinball
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.holdout import Fold, hold_out
from gradfit.rows.source import Rows
from gradfit.rows.sums import row_numbers

_FOLDS = 5
_FEWEST_ROWS = 2 * _FOLDS
_ONE_FOLD_FROM = 50_000  # rows, a fifth of which is enough to judge by
_SLIGHT = 1e-3  # a gain in error too small to pay for a more flexible model
# A gain that comes from one fold alone is exactly one standard error, and should count.
_STANDARD_ERRORS = 0.9
_ANY_EPSILON = 1.0  # what kind of loss it is does not depend on it


class _Measure(NamedTuple):
    """An error to judge models by: `factor` times a mean loss, or the root of that for the squared loss."""

    name: str
    loss: Loss
    factor: float


def _measure_for(variants: list[Settings]) -> _Measure:
    """Squared errors judge losses that grow like a square, and a quantile's own loss judges fits of it.

    Absolute errors judge the rest, which are meant to shrug off outliers."""
    losses = [named_loss(each.loss, _ANY_EPSILON, each.quantile) for each in variants]
    if all(math.isinf(loss.steepest) for loss in losses):
        return _Measure("RMSE", SQUARED, 2.0)
    of_quantile = pinball(variants[0].quantile)
    if all(loss == of_quantile for loss in losses):
        return _Measure("pinball loss", of_quantile, 1.0)
    return _Measure("MAE", pinball(0.5), 2.0)


def _refit(rows: Rows, layout: Layout, settings: Settings) -> Model:
    quiet = replace(settings, callback=None, verbose=False, keep_path=False)
    return fit(Table(rows.with_basis(layout.raw), layout), quiet)


def _in_share(share: float, shift: float, block: Block) -> PerRow:
    """Choose rows evenly, so that a larger share holds a smaller one, and another `shift` has other rows.

    This is how a `Fold` chooses, but by √2, which keeps no step with its golden section."""
    return (block.xp.asarray(row_numbers(block), dtype=block.xp.float64) * math.sqrt(2) + shift) % 1 < share


class Folds:
    """The rows split so that each fifth is held out in turn, and the error by which to judge `variants`."""

    def __init__(self, rows: Rows, variants: list[Settings]) -> None:
        n_rows = rows.size.weighted_rows
        if n_rows < _FEWEST_ROWS:
            raise InputError(
                f"Judging models by held-out rows takes at least {_FEWEST_ROWS} rows, not {n_rows}."
            )
        self.error, self._loss, self._factor = _measure_for(variants)
        start = int(variants[0].generator().integers(rows.size.rows))
        n_folds = _FOLDS if n_rows < _ONE_FOLD_FROM else 1
        pairs = [hold_out(rows, Fold(1 / _FOLDS, start, index)) for index in range(n_folds)]
        self._pairs = [pair for pair in pairs if all(each.size.weighted_rows for each in pair)]
        self._weights = np.array([held_out.size.weight for _, held_out in self._pairs])

    def describe(self) -> str:
        which = "a fifth of the rows" if len(self._pairs) == 1 else "each fifth of the rows in turn"
        return f"Held-out error is measured on {which}, after fitting to the rest."

    def mean_loss(self, model: Model, rows: Rows) -> float:
        """Return the judging loss of a model on some rows, as a mean over them and over the targets."""
        objective = Objective(rows.with_basis(model.basis), self._loss, Penalty(model.basis))
        return self._factor * float(objective.at(model.theta).value.mean())

    def losses(self, layout: Layout, settings: Settings) -> np.ndarray:
        """Return the mean loss on each fold of a fit to the others. All are infinite if one fit diverges."""
        try:
            return np.array(
                [self.mean_loss(_refit(rest, layout, settings), held_out) for rest, held_out in self._pairs]
            )
        except DivergenceError:
            return np.full(len(self._pairs), np.inf)

    @property
    def training_rows(self) -> int:
        """The fewest rows that any fold leaves to fit."""
        return min(rest.size.weighted_rows for rest, _ in self._pairs)

    def on_share(self, layout: Layout, settings: Settings, share: float) -> tuple[float, float, float]:
        """Fit a share of each fold's training rows. Return their mean number, and the error on them and on
        the rows held out. The errors are NaN if a fit diverges, or has too few rows."""
        parts = [
            hold_out(rest, partial(_in_share, share, index / _FOLDS))[1]
            for index, (rest, _) in enumerate(self._pairs)
        ]
        count = float(np.mean([part.size.weighted_rows for part in parts]))
        try:
            models = [_refit(part, layout, settings) for part in parts]
        except (DivergenceError, InputError):
            return count, math.nan, math.nan
        training = np.array(list(map(self.mean_loss, models, parts)))
        held_out = np.array(list(map(self.mean_loss, models, [rows for _, rows in self._pairs])))
        return count, self.error_of(training), self.error_of(held_out)

    def error_of(self, losses: np.ndarray | float) -> float:
        """Turn a mean loss, or one for each fold, into the error that is shown."""
        mean = float(np.average(losses, weights=self._weights) if np.ndim(losses) else losses)
        return math.sqrt(mean) if self._loss.is_quadratic else mean

    def as_good(self, losses: np.ndarray, lowest: np.ndarray, rounding: float) -> bool:
        """Whether some folds' losses exceed the lowest only slightly, or by less than a standard error."""
        extra = losses - lowest
        standard_error = extra.std(ddof=1) / math.sqrt(len(extra)) if len(extra) > 1 else 0.0
        is_slight = self.error_of(losses) <= self.error_of(lowest) * (1 + _SLIGHT) + rounding
        return bool(is_slight or extra.mean() < _STANDARD_ERRORS * standard_error)
