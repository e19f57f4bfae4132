"""How each selected column of a table is to be read, or why it is left out.

Columns are numbered here by slot: first the inputs, then the targets, the offsets and the weight."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gradfit.tables.cells.coded import Coded, Labels
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.files.account import numeric_advice
from gradfit.tables.files.fileset import FileSet, Piece
from gradfit.tables.files.selection import Selection
from gradfit.tables.formats.outline import ROW_NUMBERS
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.kinds.counters import CounterTest, is_named_like_a_counter
from gradfit.tables.kinds.labels import LabelCounts
from gradfit.tables.kinds.rule import Request, Verdict, are_codes
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.pipeline import Tallied, convert_cells, decide_columns, requests_of, tally_cells
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import MAX_LEVELS, Levels, too_many_levels

MAX_UNASKED_LEVELS = 100_000  # past this, gathering the labels of what is surely free text wastes memory


@dataclass(frozen=True)
class Plan:
    """A verdict for each slot, and the reason for each slot that is left out all the same."""

    verdicts: list[Verdict]
    left_out: dict[int, str]

    @property
    def kept(self) -> list[int]:
        return [slot for slot in range(len(self.verdicts)) if slot not in self.left_out]

    def stores_the_same_as(self, guess: "Plan", tallies: Sequence[Tally]) -> bool:
        """Whether the rows that were stored under `guess` are those that this plan would give."""
        if self.left_out.keys() != guess.left_out.keys():
            return False
        return all(
            _read_alike(guess.verdicts[slot], self.verdicts[slot], tallies[slot]) for slot in self.kept
        )


def _read_alike(guess: Verdict, final: Verdict, tally: Tally) -> bool:
    """Whether two verdicts give the same value to every cell of a tally."""
    if guess.column is None or final.column is None or guess.column.kind != final.column.kind:
        return False
    if guess.reading == final.reading or not tally.filled:
        return True
    return tally.all_fit(guess.reading) and not tally.clash([guess.reading, final.reading])


@dataclass
class Findings:
    """What some rows show about the selected columns."""

    tallies: list[Tally]
    labels: dict[int, LabelCounts] = field(default_factory=dict)  # of the categories whose levels are open
    counters: dict[int, CounterTest] = field(default_factory=dict)  # of the numbers named like a row number


class Planner:
    """Parses the selected columns, and judges them."""

    def __init__(self, files: FileSet, selection: Selection) -> None:
        self.files = files
        self.selection = selection
        self.columns = selection.inputs + selection.outcome_columns  # the table's column in each slot
        self.requests = _requests(files.first.names, selection)
        self.unparsed: dict[int, str] = {}  # slots that are no longer even parsed, and why
        self.as_text: set[int] = set()  # slots that start as bare numbers, but must be judged by their text
        # Inputs that the user did not ask for by name, and that may therefore be left out.
        self.optional = {slot for slot, at in enumerate(selection.inputs) if at not in selection.asked}
        self._named_like_counters = {
            s for s in self.optional if is_named_like_a_counter(self.requests[s].name)
        }

    def wanted(self, slots: Sequence[int] | None = None) -> Wanted:
        """What to read of the files for some slots, or for all."""
        slots = range(len(self.columns)) if slots is None else slots
        as_labels = {self.columns[s] for s in slots if self.requests[s].is_category or s in self.as_text}
        return Wanted(list(dict.fromkeys(self.columns[slot] for slot in slots)), as_labels)

    def tally(self, piece: Piece) -> Tallied:
        """A piece's cells in every slot. One that is no longer parsed has only gaps."""
        slots = [slot for slot in range(len(self.columns)) if slot not in self.unparsed]
        wanted = self.wanted(slots)
        parsed = self.files.parse(piece, wanted)
        gaps = Coded(Labels([""]), np.zeros(parsed.n_rows, np.int32), absent=np.ones(1, bool))
        by_column = dict(zip(wanted.columns, parsed.cells, strict=True))  # one may be in two slots
        by_slot: dict[int, ColumnCells] = {slot: by_column[self.columns[slot]] for slot in slots}
        cells = [by_slot.get(slot, gaps) for slot in range(len(self.columns))]
        return tally_cells(self.requests, cells, piece.origin)

    def no_findings(self, verdicts: Sequence[Verdict]) -> Findings:
        """Empty findings, ready to gather what these verdicts leave open."""
        findings = Findings([Tally() for _ in verdicts])
        for slot, verdict in enumerate(verdicts):
            if verdict.column is None:
                continue
            if verdict.is_category and not verdict.column.levels:
                findings.labels[slot] = LabelCounts(
                    MAX_UNASKED_LEVELS if slot in self.optional else MAX_LEVELS
                )
            elif verdict.column.kind == "number" and slot in self._named_like_counters:
                findings.counters[slot] = CounterTest(verdict.column.name)
        return findings

    def guess(self, first: Tallied) -> Plan:
        """The plan that the first piece suggests."""
        verdicts = self.plan(Findings(first.tallies)).verdicts
        findings = self.no_findings(verdicts)
        findings.tallies = first.tallies
        for slot, labels in findings.labels.items():
            labels.add(first.cells[slot].coded())
        for slot, counter in findings.counters.items():
            counter.add(convert_cells([first.cells[slot]], [verdicts[slot]]).values[0])
        return self.plan(findings)

    def plan(self, findings: Findings) -> Plan:
        """The plan that some findings call for."""
        verdicts = decide_columns(self.requests, findings.tallies, self.files.context(self.wanted()))
        left_out = {}
        for slot, verdict in enumerate(verdicts):
            name = self.requests[slot].name
            if slot in self.optional:
                if reason := self.unparsed.get(slot) or _reason_to_leave_out(verdict, findings, slot):
                    left_out[slot] = reason
            elif verdict.column is None:
                verdicts[slot] = Verdict(Column(name))  # numbers, all of them missing
            elif slot in findings.labels and findings.labels[slot].overflowed:
                raise too_many_levels(name)
        return Plan(verdicts, left_out)


def _requests(names: Sequence[str], selection: Selection) -> list[Request]:
    """What is known of each slot beforehand."""
    outcomes = [Request(names[at], numeric=True) for at in selection.outcome_columns]
    if selection.classes:
        name = outcomes[0].name
        outcomes[0] = Request(name, Column(name, "category", Levels(selection.classes, [0.5, 0.5])))
    if selection.model is not None:
        return requests_of(selection.model.inputs) + outcomes
    in_calendar = selection.formula.calendar_columns if selection.formula else ()
    inputs = []
    for at in selection.inputs:
        name = names[at]
        if at in selection.categorical:
            inputs.append(Request(name, Column(name, "category")))
        else:
            inputs.append(Request(name, numeric=at in selection.numeric, local_clock=name in in_calendar))
    return inputs + outcomes


def _reason_to_leave_out(verdict: Verdict, findings: Findings, slot: int) -> str | None:
    """Why a column should not be an input unless the user asks."""
    if verdict.column is None:
        return "it is empty"
    if verdict.is_category and slot in findings.labels:
        reason = findings.labels[slot].reason_to_leave_out()
        if reason and are_codes(findings.tallies[slot]):
            return f"{reason}, and leading zeros. {numeric_advice(verdict.column.name)}"
        return reason
    is_number = verdict.column.kind == "number" and verdict.problem is None
    if is_number and slot in findings.counters and findings.counters[slot].passes():
        return f"{ROW_NUMBERS}, to judge by its name and its values"
    return None
