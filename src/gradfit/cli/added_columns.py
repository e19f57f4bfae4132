"""The columns that `gradfit predict` adds to a table: predictions, their bounds, and residuals."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gradfit.analysis.display import listed
from gradfit.cli import console
from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.model.intervals import Intervals
from gradfit.model.model import Model
from gradfit.rows.host import make_block
from gradfit.tables import writing
from gradfit.tables.formula.values import Values
from gradfit.tables.scan import Batch, Scan
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.outcomes import Outcomes


class Answer(NamedTuple):
    """A batch of rows, its predictions as (targets, rows), and its lines of output."""

    batch: Batch
    predictions: np.ndarray
    lines: memoryview


class AddedColumns:
    """Works out the added columns of one table, a batch at a time."""

    def __init__(
        self, model: Model, table: Scan, intervals: Intervals | None, for_mean: bool, with_residuals: bool
    ) -> None:
        """`for_mean` says that the `intervals` are for the mean of such rows, and not for one new row."""
        self._model = model
        self._layout = model.layout
        self._intervals = intervals
        self._for_mean = for_mean
        self._target_columns = _target_columns(table, model.layout) if with_residuals else []
        self._weight_column = None
        weight_column = model.layout.weight_column
        if intervals and not for_mean and weight_column and table.has_named_column(weight_column):
            self._weight_column = weight_column
        self._names = self._added_names()

    @property
    def needed_columns(self) -> list[str]:
        """The table's columns that a batch must have in `Batch.further`: true values, and last any weight."""
        if self._weight_column is None:
            return self._target_columns
        return [*self._target_columns, self._weight_column]

    def _added_names(self) -> list[str]:
        suffixes = [""]
        if self._intervals:
            suffixes += ["_mean_low", "_mean_high"] if self._for_mean else ["_low", "_high"]
        names, targets = [], self._layout.own_targets
        for target in targets:
            of_target = f"_{target}" if len(targets) > 1 else ""
            names += [f"prediction{of_target}{suffix}" for suffix in suffixes]
            if self._target_columns:
                names.append(f"residual{of_target}")
        return names

    def header_line(self, own: list[str]) -> bytes:
        """The output's first line. The added columns keep their names, so the table's `own` give way."""
        names = list(own)
        for at, name in enumerate(own):
            if name in self._names:
                while names[at] in self._names or names.count(names[at]) > 1:
                    names[at] += "_old"
                console.note([f"The table's own column '{name}' is now called '{names[at]}'."])
        return writing.header_line(names + self._names)

    def checked(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Pass on a table's batches, and raise at the first negative weight."""
        rows_before = 0
        for batch in batches:
            if self._weight_column and (negative := batch.further[-1] < 0).any():
                raise InputError(
                    f"Column {listed([self._weight_column])} has a negative weight in row "
                    f"{rows_before + negative.argmax() + 1:,} of the data. Correct or empty it."
                )
            rows_before += len(batch.missing)
            yield batch

    def answer(self, batch: Batch) -> Answer:
        """Predict a batch, and write its lines. Several threads may call this at once."""
        fitted = self._model.predict(batch.X)
        predictions = self._layout.to_own_units(fitted, batch.offset)
        parts = [predictions[:, None]]  # each is (targets, columns, rows)
        if self._intervals:
            parts.append(self._bounds(self._intervals, batch, fitted).swapaxes(1, 2))
        if self._target_columns:
            true_values = _true_values(self._layout, batch.further[: len(self._target_columns)])
            parts.append((true_values - predictions)[:, None])
        numbers = np.concatenate(parts, axis=1).reshape(len(self._names), -1)
        return Answer(batch, predictions, writing.lines(batch.cells, numbers, batch.missing))

    def _bounds(self, intervals: Intervals, batch: Batch, fitted: np.ndarray) -> np.ndarray:
        """The bounds, as (targets, rows, 2). An empty cell among the weights is the mean weight."""
        weights = None
        if self._weight_column:
            weights = np.nan_to_num(batch.further[-1], nan=intervals.mean_weight)
        bounds = intervals.around(fitted, make_block(batch.X, None, weights, intervals.basis, 1))
        return np.asarray(self._layout.to_own_units(bounds, batch.offset))

    def notes(self) -> list[str]:
        """Sentences on what the added columns mean, where their names do not say."""
        notes = []
        if classes := self._layout.classes:
            notes.append(f"Each prediction is the chance of {listed([str(classes[1])])}.")
        if self._weight_column:
            notes.append(f"Each interval is for the row's own {listed([self._weight_column])}.")
        elif self._intervals and not self._for_mean and self._intervals.mean_weight != 1:
            notes.append(
                "The model was fitted with weights, and these intervals are for rows of mean weight."
            )
        return notes


def _computed_from(layout: Layout) -> tuple[str, ...]:
    """The columns on a formula's left side, unless they are just what is predicted."""
    return () if layout.response_columns == layout.own_targets else layout.response_columns


def _target_columns(table: Scan, layout: Layout) -> list[str]:
    """The table's columns that the true values come from."""
    if layout.classes:
        raise InputError("A classifier has no --residuals. To score it on these rows, use gradfit evaluate.")
    try:
        return [table.resolve(name) for name in _computed_from(layout) or layout.own_targets]
    except InputError as error:
        raise InputError(f"--residuals needs the true values. {error}") from None


def _true_values(layout: Layout, columns: np.ndarray) -> np.ndarray:
    """The targets in the units of the predictions, as (targets, rows), with NaN for a gap."""
    if not (left_side := _computed_from(layout)):
        return columns
    assert layout.formula
    assert layout.formula.response
    values = Values([Column(name) for name in left_side], columns)
    undefined, _ = values.undefined_rows([layout.formula.response])
    fitted = Outcomes(layout.formula).response(columns, undefined)[None]
    return np.where(undefined, np.nan, fitted if layout.link else layout.to_own_units(fitted))
