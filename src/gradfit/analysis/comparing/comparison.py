"""The result of `gradfit.compare`, and how it reads."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gradfit.analysis.comparing.runs import Run
from gradfit.analysis.display import (
    counted,
    harmless,
    html_heading,
    html_paragraphs,
    html_table,
    number,
    text_table,
)
from gradfit.analysis.optimum import Optimum
from gradfit.inputs.table import Table

_COLUMNS = ("label", "status", "time", "epochs", "updates", "loss", "excess", "train_error", "held_out_error")
EXACT = 1e-14  # an excess loss below this is rounding


def duration(seconds: float) -> str:
    return f"{number(seconds * 1e3, 3)} ms" if seconds < 1 else f"{number(seconds, 3)} s"


def _excess(value: float) -> str:
    if not math.isfinite(value):
        return "-"
    return f"<{EXACT:.0e}" if value < EXACT else f"{value:.1e}"


def _for_json(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Runs side by side. Iterate over it for its `Run`s, or index it by position or label."""

    varied: str  # the settings that differ
    runs: list[Run]
    notes: list[str]
    data: Table
    optimum: Optimum | None = None  # if the runs share one objective
    error: str = ""  # otherwise, the name of the error that judges them

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, which: int | str) -> Run:
        return {run.label: run for run in self.runs}[which] if isinstance(which, str) else self.runs[which]

    @property
    def best(self) -> Run | None:
        """The run that won, or None if every run diverged, or they aim at different quantiles."""
        return next((run for run in self.runs if run.best), None)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON. What is not finite, or does not apply, is None."""
        runs = [
            {name: _for_json(getattr(run, name)) for name in (*_COLUMNS, "coverage", "best", "note")}
            for run in self.runs
        ]
        return {
            "varied": self.varied,
            "rows_used": self.data.rows.size.weighted_rows,
            "error": self.error or None,
            "runs": runs,
            "notes": self.notes,
        }

    def heading(self) -> str:
        targets = ", ".join(self.data.layout.own_targets)
        return f"{targets}, from {counted(self.data.rows.size.weighted_rows, 'row')}"

    def table(self) -> list[list[str]]:
        """The header and a row for each run, as text."""
        if self.optimum:
            header = ["excess loss", "time", "epochs", "updates"]
            cells = [
                [_excess(run.excess), duration(run.time), f"{run.epochs:,}", f"{run.updates:,}"]
                for run in self
            ]
        else:
            header = [f"held-out {self.error}", f"training {self.error}", "time"]
            cells = [
                [number(run.held_out_error), number(run.train_error), duration(run.time)] for run in self
            ]
            if any(math.isfinite(run.coverage) for run in self):
                header.insert(1, "coverage")
                for run, figures in zip(self, cells, strict=True):
                    figures.insert(1, f"{run.coverage:.1%}" if math.isfinite(run.coverage) else "-")
        rows = [[self.varied, "result", *header]]
        for run, figures in zip(self, cells, strict=True):
            result = f"{run.status}, best" if run.best else run.status
            rows.append([run.label, result, *figures])
        return rows

    def verdict(self) -> str:
        """The result in plain words."""
        if not (best := self.best):
            if any(math.isfinite(run.held_out_error) for run in self):
                return (
                    "The runs aim at different quantiles, so each is scored by its own loss and none is best."
                )
            return "Every run diverged. Try smaller rates."
        if not self.optimum:
            return (
                f"The best {self.varied} is {best.label}: on rows that it was not fitted to, its "
                f"{self.error} is {number(best.held_out_error)}."
            )
        work = f"{duration(best.time)} ({counted(best.epochs, 'epoch')})"
        if best.status == "converged":
            return f"The quickest to reach the optimum was {best.label}, in {work}."
        return (
            f"No run is known to have reached the optimum. The closest was {best.label}, with an excess "
            f"loss of {_excess(best.excess)} after {work}."
        )

    def shortfalls(self) -> list[str]:
        """Why runs fell short, and what to do."""
        return [f"{self.varied} {run.label}: {run.note}" for run in self if run.note]

    def thinned(self, most: int) -> "Comparison":
        """The best run, and others evenly spaced: as many as a picture can hold."""
        stride = 1 if len(self) <= most else math.ceil(len(self) / (most - 1))
        return replace(self, runs=[run for at, run in enumerate(self) if run.best or at % stride == 0])

    def text(self) -> str:
        """The table and the verdict, without the shortfalls."""
        parts = [[self.heading()], [self.verdict()], self.notes]
        heading, verdict, notes = ("\n".join(map(harmless, lines)) for lines in parts)
        return "\n\n".join(filter(None, [heading, text_table(self.table(), left=2), verdict, notes]))

    def __repr__(self) -> str:
        return "\n".join([self.text(), *map(harmless, self.shortfalls())])

    def _repr_html_(self) -> str:
        after = html_paragraphs([self.verdict(), *self.notes, *self.shortfalls()])
        return f"<div>{html_heading(self.heading())}{html_table(self.table())}{after}</div>"
