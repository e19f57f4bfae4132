"""Fit a file's columns, and gather everything that there is to say about the fit."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from gradfit.analysis.advice import Advice
from gradfit.analysis.columns.codes import Suggestion, better_as_categories
from gradfit.analysis.columns.order import counters, sorted_by_target
from gradfit.analysis.criterion import Criterion
from gradfit.analysis.diagnostics import lone_rows
from gradfit.analysis.display import counted, listed, number, per_cent
from gradfit.analysis.inference.assumption import CLASSICAL, Noise
from gradfit.analysis.penalty import choice_data
from gradfit.analysis.statistics import summaries, summaries_of, surveyed
from gradfit.analysis.summary import Summary
from gradfit.analysis.survey.sums import model_residuals
from gradfit.analysis.validation.holdout import HeldOut, held_out
from gradfit.inputs.lookup import placed
from gradfit.inputs.scanned import IN_MEMORY_BYTES, dataset_table, reading_notes, runs_table
from gradfit.inputs.table import Table
from gradfit.kernels.threads import serial_blas
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.model.tuning.units import uneven_penalty
from gradfit.problem.settings import Settings
from gradfit.rows.dates import date_in_use
from gradfit.rows.source import MemoryRows, Rows
from gradfit.tables.scan import Dataset, Reading

SAMPLE_ROWS = 50_000  # a fifth of which gives the held-out error to about 1%
_ROWS_A_TERM = 200  # a fit to this many has an error within about 0.3% of a fit to all
_RUNS = 1024  # of rows, in a sample: enough to cover a sorted table evenly
_GAPPY = 0.2  # the share of missing cells at which a column may cost more than it gives
_SHOWN_SUGGESTIONS = 3


@dataclass(frozen=True)
class Findings:
    """A model, the raw rows that it was fitted to, and what was found out about it as plain data."""

    model: Model = field(repr=False)
    rows: Rows = field(repr=False)
    sample: Rows = field(repr=False)  # `rows`, or some from all over a large table
    reading: Reading
    summary: Summary
    held_out: HeldOut | None
    suggestions: list[Suggestion]
    sorted_counters: list[str]  # columns that count the rows, where those are sorted by the target

    @property
    def criterion(self) -> Criterion:
        return Criterion.of(self.model.settings)

    def reading_notes(self) -> list[str]:
        return reading_notes(self.reading)

    def warnings(self, advice: Advice) -> list[str]:
        """Return a sentence or two on each thing that may make the fit mislead."""
        found = [self.model.warning] if self.model.warning else []
        rows_read, inputs = self.reading["rows_read"], self.reading["columns"]
        gaps = self.reading["missing"].items()
        gappy = [name for name, count in gaps if count > _GAPPY * rows_read and name in inputs]
        if gappy and not self.reading["filled"] and len(gappy) < len(inputs):
            found.append(
                f"Only {self.summary.rows_used:,} of {rows_read:,} rows were complete. To keep more of them, "
                f"add --missing fill, or {advice('drop', gappy)}"
            )
        found += self.summary.warnings(advice)
        if self.held_out and self.held_out.is_worse_than_constant:
            found.append(
                f"On the held-out rows, this model does worse than predicting the {self.criterion.constant}."
            )
        return found

    def notes(self, advice: Advice) -> list[str]:
        """Return a sentence or two on each change that may make the model better."""
        notes = [
            f"{listed([name])} counts the rows, and they are sorted by {listed([self.summary.target])}, so "
            f"it may only seem to predict it. If it is a row number or a rank, {advice('drop', [name])}"
            for name in self.sorted_counters
        ]
        if uneven := uneven_penalty(self.model):
            notes.append(
                f"{uneven} To treat them alike, add --standardize, or give --alpha cv, which also chooses "
                "alpha. To keep it so, add --no-standardize."
            )
        r2 = self.summary.r2
        for each in self.suggestions[:_SHOWN_SUGGESTIONS]:
            notes.append(
                f"{listed([each.column])} has only {each.values} values. As a category it would raise R2 "
                f"from {r2:.2f} to {min(r2 + each.r2_gain, 1):.2f}: {advice('categorical', [each.column])}"
            )
        return notes

    def held_out_text(self) -> str:
        """Return the held-out error as one line, which is empty if there is none."""
        held = self.held_out
        if not held:
            return ""
        rows = counted(held.rows, "random row")
        if held.latest_by:
            rows = f"the latest {counted(held.rows, 'row')} by {listed([held.latest_by])}"
        if held.of_rows < self.summary.rows_used:
            rows += f" from a sample of {held.of_rows:,}"
        baseline = f"{number(held.baseline_error)} for predicting the {self.criterion.constant}"
        figures = [f"{held.measure} {number(held.error)}, against {baseline}"]
        if held.coverage is not None:
            figures.append(f"coverage {held.coverage:.1%}")
        if held.auc is not None:
            figures.append(f"AUC {number(held.auc)}")
        if held.relative_error is not None and held.coverage is None:
            figures.append(f"typically off by {per_cent(held.relative_error)}")
        return f"Held out ({rows}): {'; '.join(figures)}"

    def to_dict(self) -> dict[str, Any]:
        """Return the summary and the other findings as plain data, ready for JSON."""
        return self.summary.to_dict() | {
            "rows_dropped": self.reading["rows_dropped"],
            "method": self.model.method,
            "epochs": self.model.n_iter,
            "held_out": self.held_out and asdict(self.held_out),
            "categorical_suggestions": [asdict(each) for each in self.suggestions],
            "sorted_counters": self.sorted_counters,
            "reading": self.reading,
            **choice_data(self.model),
        }

    def recorded(self) -> Model:
        """Return the model with what `show` and `predict` report from. It takes another pass."""
        # Terms without standard errors would only repeat the model's coefficients.
        every = self.summary.terms if self.summary.covariance else {}
        in_table = set(self.summary.listed_terms or every)
        terms = {name: term for name, term in every.items() if name in in_table or term.std_error is not None}
        rows = [row.as_printed() for row in self.summary.influential_rows]
        # The model file may have to withhold the very row that such a diagnostic tells of.
        diagnostics = [each for each in self.summary.diagnostics if each.kind != lone_rows.KIND]
        summary = replace(self.summary, terms=terms, influential_rows=rows, diagnostics=diagnostics)
        return replace(
            self.model, ranges=np.array(self.rows.ranges()[:2]), summary=summary.to_dict() | {"ratios": {}}
        )


def investigate(
    dataset: Dataset, settings: Settings, noise: Noise = CLASSICAL, level: float = 0.95
) -> Findings:
    """Fit a dataset of one target, and examine the fit."""
    table = dataset_table(dataset, settings)
    model = fit(placed(table, settings), settings)
    if settings.deviance:
        summary = summaries_of(model, table.rows, noise, level)[0]
    else:
        survey = surveyed(model, table.rows, noise)
        summary = summaries(survey, noise, level)[0]
        if summary.covariance and survey.equations and not (model.statistics and model.statistics.exact):
            model = replace(model, statistics=survey.statistics())  # the fit had only sampled its Hessian
    if summary.autocorrelation is not None:
        by_date = _autocorrelation_by_date(model, table.rows)
        summary = replace(summary, autocorrelation=max(summary.autocorrelation, by_date))
    sample = _sample(dataset, table, settings)
    with serial_blas():
        held, suggestions = held_out(model, sample), better_as_categories(model, sample)
    sorted_counters = _sorted_counters(table, sample)
    return Findings(model, table.rows, sample, dataset.reading, summary, held, suggestions, sorted_counters)


def _sample(dataset: Dataset, table: Table, settings: Settings) -> Rows:
    """Read a short run of rows from each stretch of a large table, in their order.

    All the rows stand in for a sample that would be over half of them, or would not fit in memory."""
    wanted, n_rows = max(SAMPLE_ROWS, _ROWS_A_TERM * table.layout.raw.size), dataset.n_rows
    if 2 * wanted > n_rows or wanted * dataset.row_bytes > 2 * IN_MEMORY_BYTES:
        return table.rows
    length, stretch = math.ceil(wanted / _RUNS), n_rows // _RUNS
    offsets = np.random.default_rng(0).integers(0, stretch - length, _RUNS)
    starts = np.arange(_RUNS) * n_rows // _RUNS + offsets
    return runs_table(dataset, [(start, start + length) for start in starts], settings, table.layout).rows


def _sorted_counters(table: Table, sample: Rows) -> list[str]:
    """Name the columns that count the rows, if those are sorted by the target. The sample spares a pass."""
    if not (sorted_by_target(sample) and sorted_by_target(table.rows)):
        return []
    names = table.layout.schema.names
    return [names[column] for column in counters(table.layout, table.rows, range(len(names)))]


def _autocorrelation_by_date(model: Model, rows: Rows) -> float:
    """Return the autocorrelation of the residuals in order of date, for a file that is in some other order.

    It is −1, the least there is, if there is no date or the rows are not in memory."""
    date = date_in_use(model.layout.typed)
    if not date or not isinstance(rows, MemoryRows):
        return -1.0
    block = rows.block
    residuals = model_residuals(block, model.basis, model.theta)[0]
    if block.weight is not None:
        residuals *= np.sqrt(block.weight)
    residuals = residuals[np.argsort(date.days(block), kind="stable")]
    return float(residuals[1:] @ residuals[:-1] / (residuals @ residuals))
