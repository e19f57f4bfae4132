"""Cross-validation: how models of different shapes do on rows that they were not fitted to."""

import math
from dataclasses import replace

import numpy as np

from gradfit.analysis.criterion import Criterion
from gradfit.analysis.display import counted, listed
from gradfit.analysis.scores import coverage_of
from gradfit.analysis.validation.refit import fit_to_part
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.relearning import fold_of, rewritten
from gradfit.inputs.table import Layout, Table
from gradfit.model.model import Model
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import FOLDS, Share, hold_out, split_rows
from gradfit.rows.source import Rows

_FEWEST_ROWS = 2 * FOLDS
_ONE_FOLD_FROM = 50_000  # rows, a fifth of which is enough to judge by
_SLIGHT = 1e-3  # a gain in error too small to pay for a more flexible model
# A gain that comes from one fold alone is exactly one standard error, and should count.
_STANDARD_ERRORS = 0.9


class Folds:
    """The rows split into folds, and the error by which to judge `variants` on them."""

    def __init__(self, table: Table, variants: list[Settings], equal_sizes: bool = False) -> None:
        """`equal_sizes` asks for folds with equally many training rows. Folds in time leave only the last."""
        rows, self._layout = table
        n_rows = rows.size.weighted_rows
        if n_rows < _FEWEST_ROWS:
            raise InputError(
                f"Judging models by held-out rows takes at least {_FEWEST_ROWS} rows, not {n_rows}."
            )
        self.criterion = Criterion.shared_by(variants)  # if there is none, each has its own
        names = {self.criterion_for(each).name for each in variants}
        self.error = " or ".join(sorted(names))
        split = split_rows(rows, table.layout.typed, variants[0])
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

    def judge(self, model: Model) -> tuple[np.ndarray, float]:
        """Fit as a model was fitted, to each fold's training rows. Return the mean loss on each fold's
        held-out rows, and for a quantile their coverage. The losses are infinite if one fit diverges."""
        criterion = self.criterion_for(model.settings)
        losses, coverages = [], []
        for training, testing in self._pairs:
            try:
                fitted, _, held_out = self._refit(model.layout, model.settings, training, testing)
            except DivergenceError:
                return np.full(len(self._pairs), np.inf), math.nan
            losses.append(criterion.mean_loss(fitted, held_out))
            coverages.append(coverage_of(fitted, held_out) if criterion.is_pinball else math.nan)
        return np.array(losses), float(np.average(coverages, weights=self._weights))

    def _refit(
        self, layout: Layout, settings: Settings, training: Rows, testing: Rows
    ) -> tuple[Model, Rows, Rows]:
        """Fit some of the table's rows. Return the model, and those rows and the others as it takes them."""
        table, held_out = fold_of(
            layout, *(rewritten(rows, self._layout, layout) for rows in (training, testing))
        )
        quiet = replace(settings, callback=None, verbose=False, keep_path=False)
        return fit_to_part(table, quiet), table.rows, held_out

    def criterion_for(self, settings: Settings) -> Criterion:
        return self.criterion or Criterion.of(settings)

    @property
    def training_rows(self) -> int:
        """The fewest rows that any fold leaves to fit."""
        return min(rest.size.weighted_rows for rest, _ in self._pairs)

    def on_share(self, layout: Layout, settings: Settings, share: float) -> tuple[float, float, float]:
        """Fit a share of each fold's training rows. Return their mean number, and the error on them and on
        the rows held out. The errors are NaN if a fit diverges, or has too few rows."""
        parts = [hold_out(rest, Share(share, index))[1] for index, (rest, _) in enumerate(self._pairs)]
        count = float(np.mean([part.size.weighted_rows for part in parts]))
        criterion = self.criterion_for(settings)
        losses = []
        for part, (_, testing) in zip(parts, self._pairs, strict=True):
            try:
                model, *sides = self._refit(layout, settings, part, testing)
            except (DivergenceError, InputError):
                return count, math.nan, math.nan
            losses.append([criterion.mean_loss(model, rows) for rows in sides])
        training, held_out = np.transpose(losses)
        return count, self.error_of(training, criterion), self.error_of(held_out, criterion)

    def error_of(self, losses: np.ndarray, criterion: Criterion) -> float:
        """Turn the mean loss of each fold into the error that is shown."""
        return criterion.error(float(np.average(losses, weights=self._weights)))

    def as_good(self, losses: np.ndarray, lowest: np.ndarray, rounding: float) -> bool:
        """Whether some folds' losses exceed the lowest only slightly, or by less than a standard error."""
        assert self.criterion
        error, least = (self.error_of(each, self.criterion) for each in (losses, lowest))
        extra = losses - lowest
        standard_error = extra.std(ddof=1) / math.sqrt(len(extra)) if len(extra) > 1 else 0.0
        is_slight = error <= least * (1 + _SLIGHT) + rounding
        return bool(is_slight or extra.mean() < _STANDARD_ERRORS * standard_error)
