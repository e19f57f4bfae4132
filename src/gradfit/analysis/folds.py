"""Cross-validation: how models of different shapes do on rows that they were not fitted to."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.analysis.display import counted, listed
from gradfit.descent.objective import Objective
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Layout, Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.problem.loss import SQUARED, Loss, named_loss, pinball
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import FOLDS, Share, hold_out, split_rows
from gradfit.rows.source import Rows
from gradfit.tables.terms.schema import Schema

_FEWEST_ROWS = 2 * FOLDS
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


class Folds:
    """The rows split into folds, and the error by which to judge `variants` on them."""

    def __init__(
        self, rows: Rows, variants: list[Settings], schema: Schema | None = None, equal_sizes: bool = False
    ) -> None:
        """`equal_sizes` asks for folds with equally many training rows. Folds in time leave only the last."""
        n_rows = rows.size.weighted_rows
        if n_rows < _FEWEST_ROWS:
            raise InputError(
                f"Judging models by held-out rows takes at least {_FEWEST_ROWS} rows, not {n_rows}."
            )
        self.error, self._loss, self._factor = _measure_for(variants)
        split = split_rows(rows, schema, variants[0])
        self._date, parts = split.date, split.held_out_parts
        if n_rows >= _ONE_FOLD_FROM or (equal_sizes and split.date):
            parts = parts[-1:]
        pairs = [split.fold(rows, part) for part in parts]
        self._pairs = [pair for pair in pairs if all(each.size.weighted_rows for each in pair)]
        if not self._pairs:
            raise InputError("The rows of positive weight all fall on one side of the held-out split.")
        self._weights = np.array([held_out.size.weight for _, held_out in self._pairs])

    def describe(self) -> str:
        """Say in a sentence what the held-out error is measured on."""
        n_folds = len(self._pairs)
        if not self._date:
            which = "a random fifth of the rows" if n_folds == 1 else "each random fifth of the rows in turn"
            return f"Held-out error is measured on {which}, after fitting to the rest."
        rows = counted(sum(held_out.size.weighted_rows for _, held_out in self._pairs), "row")
        latest = f"Held-out error is measured on the latest {rows} by {listed([self._date.name])}"
        if n_folds == 1:
            return f"{latest}, after fitting to the earlier ones."
        return f"{latest}, in {n_folds} stretches of time, each after fitting to the rows before it."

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
        parts = [hold_out(rest, Share(share, index))[1] for index, (rest, _) in enumerate(self._pairs)]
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
