"""One pass over a table: the rows to fit are stored under a plan, while every cell is tallied."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.coded import Coded
from gradfit.tables.files.account import FILE_GAP_REMEDY
from gradfit.tables.files.fileset import Piece
from gradfit.tables.files.kept import KeptRows
from gradfit.tables.files.planning import Plan, Planner
from gradfit.tables.formats.totals import MENTION, find_totals
from gradfit.tables.kinds.tally import Origin, Tally
from gradfit.tables.pipeline import Tallied, convert_cells, merge_tallies
from gradfit.tables.spill import Spill
from gradfit.tables.terms.filling import ColumnTotals
from gradfit.tables.terms.gaps import RowCounts, find_gaps
from gradfit.tables.terms.levels import Unseen, add_unseen

Fault = Callable[[], str]  # gives the message on a bad cell, whose line is slow to find

_MIN_ROWS_WITH_TOTAL = 3  # two rows and their sum
GAP_NUMBER = -1  # stored for a gap in a category whose levels are open


class ConvertedPiece(NamedTuple):
    """What a thread makes of one piece, ready to be stored."""

    origin: Origin
    tallies: list[Tally]
    n_rows: int  # without the totals
    totals: np.ndarray  # the rows that add up others
    is_kept: np.ndarray  # for each of its rows, the totals too
    inputs: np.ndarray  # the rows to fit; a category whose levels are open holds the piece's own codes
    stack: np.ndarray  # the same rows of `Selection.outcome_columns`
    gaps: np.ndarray  # in each kept column
    counts: RowCounts
    column_totals: ColumnTotals | None  # of the inputs, if their gaps are filled
    labelled: dict[int, Coded]  # the cells of the slots whose labels are gathered
    counted: dict[int, np.ndarray]  # the values of the slots that may be counters
    unseen: Unseen
    fault: Fault | None


class Store:
    """The rows of one pass. `convert` runs in many threads, and `add` in one, in the table's order.

    A category whose levels are open is stored as the numbers that its `LabelCounts` gives."""

    def __init__(self, planner: Planner, plan: Plan, fills: bool) -> None:
        """Start a pass. With `fills`, rows that lack an input are stored too, with their gaps."""
        self.plan = plan
        self.fills = fills
        self.kept = plan.kept
        self.findings = planner.no_findings(plan.verdicts)
        self.inputs, self.stacks = Spill(), Spill()
        self.kept_rows = KeptRows(planner.files, planner.wanted())
        self.n_inputs = len(self.kept) - len(planner.selection.outcome_columns)
        self.rows_read = 0
        self.rows_kept = 0
        self.gaps = np.zeros(len(self.kept), np.int64)
        self.counts = RowCounts()
        self.column_totals = ColumnTotals.empty(self.n_inputs)
        self.unseen: Unseen = {}
        self.totals: dict[int, np.ndarray] = {}  # by file
        self.fault: Fault | None = None  # the first cell that cannot be fitted, if the plan holds
        self._planner = planner
        self._places = {slot: place for place, slot in enumerate(self.kept)}
        self._locate = partial(planner.files.locate, planner.wanted())

    def convert(self, piece: Piece, tallied: Tallied) -> ConvertedPiece:
        """A piece's values under the plan, without its totals and the rows that are dropped."""
        cells, verdicts = tallied.cells, self.plan.verdicts
        labelled = {slot: cells[slot].coded() for slot in self.findings.labels}
        counted = {s: convert_cells([cells[s]], [verdicts[s]]).values[0] for s in self.findings.counters}
        columns, unseen = convert_cells([cells[s] for s in self.kept], [verdicts[s] for s in self.kept])
        if self._planner.selection.classes:  # a third class is no unseen level, and is refused with its row
            unseen.pop(self._planner.requests[self.kept[self.n_inputs]].name, None)
        values = np.array(columns, dtype=np.float64)
        fault = self._find_fault(piece.origin, values)
        totals = self._find_totals(piece, values)
        if self._planner.selection.missing == "error":
            fault = fault or self._find_gap(piece.origin, values, totals)
        is_kept = np.ones(values.shape[1], bool)
        if len(totals):
            is_kept[totals] = False
            values = np.delete(values, totals, axis=1)
        n_rows, gaps = values.shape[1], find_gaps(values)
        unfillable = np.isnan(values[self.n_inputs :]).any(axis=0)
        dropped = unfillable if self.fills else gaps.rows
        if dropped.any():
            is_kept[np.flatnonzero(is_kept)[dropped]] = False
            values = values.compress(~dropped, axis=1)
        inputs = values[: self.n_inputs].T.copy()
        return ConvertedPiece(
            origin=piece.origin,
            tallies=tallied.tallies,
            n_rows=n_rows,
            totals=totals,
            is_kept=is_kept,
            inputs=inputs,
            stack=values[self.n_inputs :].T.copy(),
            gaps=gaps.by_column,
            counts=RowCounts(n_rows - int(unfillable.sum()), n_rows - int(gaps.rows.sum())),
            column_totals=ColumnTotals.of_matrix(inputs) if self.fills else None,
            labelled=labelled,
            counted=counted,
            unseen=unseen,
            fault=fault,
        )

    def _find_fault(self, origin: Origin, values: np.ndarray) -> Fault | None:
        """The first infinite number or negative weight in a piece's values."""
        remedy = "Correct or empty that cell."
        if (infinite := np.isinf(values)).any():
            place, row = np.argwhere(infinite)[0].tolist()
            return self._fault("an infinite number", place, origin, row, remedy)
        if self._planner.selection.weighted and (negative := values[-1] < 0).any():
            return self._fault("a negative weight", -1, origin, int(negative.argmax()), remedy)
        return None

    def _find_gap(self, origin: Origin, values: np.ndarray, totals: np.ndarray) -> Fault | None:
        """The first gap in a piece's values, outside the rows of `totals`."""
        missing = np.isnan(values.T)
        missing[totals] = False
        if not missing.any():
            return None
        row, place = np.argwhere(missing)[0].tolist()
        return self._fault("a missing value", place, origin, row, FILE_GAP_REMEDY)

    def _fault(self, what: str, place: int, origin: Origin, row: int, remedy: str) -> Fault:
        name = self._planner.requests[self.kept[place]].name
        return lambda: f"Column {name!r} has {what} at {self._locate(origin, row)}. {remedy}"

    def _find_totals(self, piece: Piece, values: np.ndarray) -> np.ndarray:
        """The indices of the rows that add up others.

        They are sought in a file's first piece, which is all of any table that was added up by hand."""
        planner, n_rows = self._planner, values.shape[1]
        if piece.number or n_rows < _MIN_ROWS_WITH_TOTAL:
            return np.zeros(0, np.intp)

        def labelled() -> np.ndarray:
            found = planner.files.mentions(piece, planner.wanted(), MENTION)
            return np.zeros(n_rows, bool) if found is None else found

        slots = self.kept[: self.n_inputs + len(planner.selection.targets)]  # no offset or weight need add up
        columns = [self.plan.verdicts[slot].column for slot in slots]
        summed = [place for place, column in enumerate(columns) if column and column.kind == "number"]
        if not summed:
            return np.zeros(0, np.intp)
        return np.flatnonzero(find_totals(values[summed], labelled))

    def add(self, piece: ConvertedPiece) -> None:
        """Store the next piece, and take in what it shows."""
        merge_tallies(self.findings.tallies, piece.tallies)
        for slot, cells in piece.labelled.items():
            self._add_labels(slot, cells, piece.inputs)
        for slot, values in piece.counted.items():
            self.findings.counters[slot].add(np.delete(values, piece.totals))
        add_unseen(self.unseen, piece.unseen)
        self.kept_rows.add(piece.origin, piece.is_kept)
        self.inputs.append(piece.inputs)
        self.stacks.append(piece.stack)
        self.gaps += piece.gaps
        self.counts = self.counts.plus(piece.counts)
        if piece.column_totals is not None:
            self.column_totals += piece.column_totals
        self.fault = self.fault or piece.fault
        self.rows_read += piece.n_rows
        self.rows_kept += len(piece.stack)
        file, _ = piece.origin
        if len(piece.totals):
            self.totals[file] = piece.totals
        elif file in self.totals:
            raise InputError(
                f"There are totals among the rows, from {self._first_total(file)} on, and the "
                "file is too long to tell them all from data. Remove them."
            )

    def _add_labels(self, slot: int, cells: Coded, inputs: np.ndarray) -> None:
        """Gather a piece's labels, and put their numbers in `inputs` in place of the piece's own codes."""
        labels = self.findings.labels[slot]
        if slot not in self._places:
            labels.add(cells)
            if labels.overflowed:
                self._planner.unparsed.setdefault(slot, str(labels.reason_to_leave_out()))
            return
        column, n_labels = inputs[:, self._places[slot]], len(cells.labels)
        own_codes = (np.fmin(column, n_labels) if self.fills else column).astype(np.intp)  # a gap is n_labels
        numbers = labels.add(cells, np.bincount(own_codes, minlength=n_labels)[:n_labels])
        column[:] = np.append(numbers, GAP_NUMBER)[own_codes]

    def _first_total(self, file: int) -> str:
        return self._locate((file, 0), int(self.totals[file][0]))

    def notes_on_totals(self) -> list[str]:
        notes = []
        for file, rows in self.totals.items():
            which = "a total" if len(rows) == 1 else f"{len(rows):,} totals, the first"
            notes.append(f"Skipped {which} at {self._first_total(file)}, since it adds up other rows.")
        return notes
