"""Fit a file's columns, and gather everything that there is to say about the fit."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from gradfit.analysis.codes import Suggestion, better_as_categories
from gradfit.analysis.display import counted, listed, number
from gradfit.analysis.holdout import HeldOut, feature_values, first_date, held_out
from gradfit.analysis.statistics import summaries
from gradfit.analysis.summary import Summary
from gradfit.analysis.survey import Survey, model_residuals
from gradfit.inputs.lookup import placed
from gradfit.inputs.scanned import IN_MEMORY_BYTES, chunk_table, dataset_table, reading_notes
from gradfit.inputs.table import Table
from gradfit.kernels.threads import serial_blas
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.problem.settings import Settings
from gradfit.rows.source import MemoryRows, Rows
from gradfit.tables.scan import Dataset

SAMPLE_ROWS = 50_000
_ROWS_A_TERM = 200  # a fit to this many has an error within about 0.3% of a fit to all
_RUNS = 1024
_GAPPY = 0.2  # the share of missing cells at which a column may cost more than it gives

Advice = Callable[[str, Sequence[str]], str]  # from an option and some columns to what the user should type


@dataclass(frozen=True)
class Findings:
    """`rows` and `sample` are raw. The rest, but for the model, is plain data."""

    model: Model = field(repr=False)
    rows: Rows = field(repr=False)
    sample: Rows = field(repr=False)  # `rows`, or some from all over a large table
    reading: dict[str, Any]  # see `gradfit.tables.files.account.describe`
    summary: Summary
    held_out: HeldOut | None
    suggestions: list[Suggestion]

    def reading_notes(self) -> list[str]:
        return reading_notes(self.reading)

    def warnings(self, advice: Advice) -> list[str]:
        """What may make the fit mislead."""
        found = [self.model.warning] if self.model.warning else []
        read, missing = self.reading["rows_read"], self.reading["missing"]
        inputs = self.reading["columns"]
        gappy = [name for name, count in missing.items() if count > _GAPPY * read and name in inputs]
        if gappy and not self.reading["filled"] and len(gappy) < len(inputs):
            found.append(
                f"Only {self.summary.rows_used:,} of {read:,} rows were complete. To keep more of them, "
                f"add --missing fill, or {advice('drop', gappy)}"
            )
        found += self.summary.warnings(lambda columns: advice("drop", columns))
        aims_at_mean = self.model.settings.loss != "quantile" or self.model.settings.quantile == 0.5
        if aims_at_mean and (held := self.held_out) and held.rmse > 1.01 * held.baseline_rmse > 0:
            found.append("On the held-out rows, this model does worse than predicting the mean.")
        return found

    def notes(self, advice: Advice) -> list[str]:
        """What may make it better."""
        r2 = self.summary.r2
        return [
            f"{listed([each.column])} has only {each.values} values. As a category it would raise R2 from "
            f"{r2:.2f} to {min(r2 + each.r2_gain, 1):.2f}: {advice('categorical', [each.column])}"
            for each in self.suggestions[:3]
        ]

    def held_out_text(self) -> str:
        if not (held := self.held_out):
            return ""
        rows = counted(held.rows, "random row")
        if held.latest_by:
            rows = f"the latest {counted(held.rows, 'row')} by {listed([held.latest_by])}"
        sampled = f" from a sample of {held.of_rows:,}" * (held.of_rows < self.summary.rows_used)
        errors = f"RMSE {number(held.rmse)}, against {number(held.baseline_rmse)} for predicting the mean"
        return f"Held out ({rows}{sampled}): {errors}"

    def to_dict(self) -> dict[str, Any]:
        """The summary's, and more."""
        return self.summary.to_dict() | {
            "rows_dropped": self.reading["rows_dropped"],
            "method": self.model.method,
            "epochs": self.model.n_iter,
            "held_out": self.held_out and asdict(self.held_out),
            "categorical_suggestions": [asdict(each) for each in self.suggestions],
            "reading": self.reading,
        }

    def recorded(self) -> Model:
        """The model with what `show` and `predict` report from. It takes another pass over the rows."""
        summary = self.summary if self.summary.covariance else replace(self.summary, terms={})  # no repeats
        return replace(self.model, ranges=np.array(self.rows.ranges()[:2]), summary=summary.to_dict())


def investigate(
    dataset: Dataset, settings: Settings, covariance: str = "classical", level: float = 0.95
) -> Findings:
    """`dataset` has one target. `covariance` is from `gradfit.analysis.inference.covariance_kind`."""
    table = dataset_table(dataset, settings)
    model = fit(placed(table, settings), settings)
    survey, sample = Survey.of(model, table.rows), _sample(dataset, table, settings)
    summary = summaries(survey, covariance, level)[0]
    if summary.covariance and not (
        model.statistics and model.statistics.exact
    ):  # as after a fit that sampled
        model = replace(model, statistics=survey.statistics())
    if summary.autocorrelation is not None:
        alike = max(summary.autocorrelation, _autocorrelation_by_date(model, table.rows))
        summary = replace(summary, autocorrelation=alike)
    with serial_blas():
        checks = held_out(model, sample), better_as_categories(model, sample)
    return Findings(model, table.rows, sample, dataset.reading, summary, *checks)


def _sample(dataset: Dataset, table: Table, settings: Settings) -> Rows:
    """A short run of rows from each stretch of a large table."""
    wanted, n = max(SAMPLE_ROWS, _ROWS_A_TERM * table.layout.raw.size), dataset.n_rows
    if 2 * wanted > n or wanted * dataset.row_bytes > 2 * IN_MEMORY_BYTES:
        return table.rows
    length, stretch = -(-wanted // _RUNS), n // _RUNS
    starts = np.arange(_RUNS) * n // _RUNS + np.random.default_rng(0).integers(0, stretch - length, _RUNS)
    return chunk_table(
        dataset.read([(start, start + length) for start in starts]), settings, table.layout
    ).rows


def _autocorrelation_by_date(model: Model, rows: Rows) -> float:
    """For a time series whose file is in some other order."""
    if not (date := first_date(model)) or not isinstance(rows, MemoryRows):
        return -1.0
    block = rows.block
    r = model_residuals(block, model.basis, model.theta)[0] * (
        1.0 if block.weight is None else np.sqrt(block.weight)
    )
    r = r[np.argsort(feature_values(date[1], block), kind="stable")]
    return float(r[1:] @ r[:-1] / (r @ r))
