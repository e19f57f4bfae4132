"""One pass over a table that types its columns and stores its complete rows.

The first block suggests each column's kind, and rows are stored under that guess while every cell is tallied.
Only if the whole table then decides otherwise, which is rare, is it parsed again.
"""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.numerals import is_currency
from gradfit.tables.files.account import check_usable, describe, spelling_notes, unit_note
from gradfit.tables.files.dataset import Chunk, Dataset, Ranges, make_chunk
from gradfit.tables.files.fileset import Piece, Table
from gradfit.tables.files.selection import Selection
from gradfit.tables.formats.source import Parsed
from gradfit.tables.formats.totals import TOTAL, find_totals
from gradfit.tables.kinds.labels import Labels
from gradfit.tables.kinds.rule import Verdict, as_kind, convert, decide
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.notes import unseen_notes
from gradfit.tables.spill import Spill
from gradfit.tables.terms.schema import MARKS, MAX_LEVELS, Array, Column, Schema, too_many_levels
from gradfit.tables.threads import in_order

MAX_UNASKED_LEVELS = 100_000
_OUT = Verdict(None)


class _Block(NamedTuple):
    piece: Piece
    totals: Array  # the rows that add up others
    tallies: list[Tally]
    coded: dict[int, Coded]
    inputs: Array  # the complete rows, with categories still to be filled in
    outcomes: Array
    complete: Array
    missing: Array  # cells in each column
    fault: Callable[[], str] | None


class Loader:
    """Columns are numbered here by slot: the inputs, then the outcomes."""

    def __init__(self, table: Table, selection: Selection, progress: Callable[[int], None] | None) -> None:
        self.table, self.selection, self.progress = table, selection, progress
        self.wanted, self.n_inputs = selection.inputs + selection.outcomes, len(selection.inputs)
        self.names = [table.first.names[at] for at in self.wanted]
        self.models: list[Column | None] = [None] * len(self.wanted)
        if selection.model is not None:
            self.models[: self.n_inputs] = selection.model.columns
        for slot, at in enumerate(selection.inputs):
            if at in selection.categorical:
                self.models[slot] = Column(self.names[slot], "category")
        self.exact = {
            at for at, m in zip(self.wanted, self.models, strict=True) if m and m.kind == "category"
        }
        self.labelled: set[int] = set()  # slots whose labels are collected
        self.wordy: set[int] = set()  # columns that start as bare numbers, but hold too many words for typos
        self.abandoned: dict[int, str] = {}  # slots that are no longer parsed, and why
        self.plan: list[Verdict] = []

    def load(self) -> Dataset:
        while True:
            self._pass()
            if jottings := self._jottings():
                self.abandoned |= dict.fromkeys(jottings, "it has no name, and is mostly empty")
                self.plan = []
                continue
            verdicts = self._decide(self.tallies, self.labels)
            marks = set(self.table.context().given(self.tallies).settled) & set(MARKS)
            learnt = [source.learn(marks) for source in self.table.sources]
            wordy = {
                at
                for at, tally in zip(self.selection.inputs, self.tallies, strict=False)
                if "number" in tally.typed and tally.filled - tally.fits["number"] > 0.1 * self.n_read
            }
            if any(learnt) or not wordy <= self.wordy:
                self.wordy |= wordy
                self.plan = verdicts
                continue
            if problem := next((verdict.problem for verdict in verdicts if verdict.problem), self.fault):
                raise InputError(problem())
            if all(map(_alike, self.plan, verdicts, self.tallies)):
                return self._dataset(verdicts)
            self.plan = verdicts

    def _jottings(self) -> list[int]:
        """Remarks and sums beside the table, which would otherwise cost it most of its rows."""
        return [
            slot
            for slot, missing in zip(self.kept, self.missing.tolist(), strict=True)
            if 2 * missing > self.n_read
            and self.table.first.has_header
            and self._is_optional(slot)
            and self.names[slot] == f"column{self.wanted[slot] + 1}"
        ]

    def _is_optional(self, slot: int) -> bool:
        """Whether it is an input that the user did not ask for by name."""
        return slot < self.n_inputs and self.wanted[slot] not in self.selection.asked

    def _parse(self, piece: Piece) -> tuple[Parsed, list[Tally]]:
        slots = [slot for slot in range(len(self.wanted)) if slot not in self.abandoned]
        parsed = self.table.parse(piece, [self.wanted[slot] for slot in slots], self.exact | self.wordy)
        unread = Coded([""], np.zeros(parsed.rows, np.intp), np.ones(1, bool))
        found = dict(zip(slots, parsed.cells, strict=True))
        parsed.cells[:] = [found.get(slot, unread) for slot in range(len(self.wanted))]
        tallies = []
        for slot, (cells, model) in enumerate(zip(parsed.cells, self.models, strict=True)):
            if model is not None:
                cells = parsed.cells[slot] = as_kind(cells, model.kind)
            tallies.append(Tally() if self.wanted[slot] in self.exact else Tally.of(cells, piece.origin))
        return parsed, tallies

    def _new_labels(self, slot: int) -> Labels:
        return Labels(MAX_LEVELS if self.wanted[slot] in self.selection.asked else MAX_UNASKED_LEVELS)

    def _decide(self, tallies: list[Tally], labels: dict[int, Labels]) -> list[Verdict]:
        context, verdicts = self.table.context().given(tallies), []
        self.left_out = dict(self.selection.left_out)
        for slot, (name, tally, model) in enumerate(zip(self.names, tallies, self.models, strict=True)):
            verdict = decide(name, tally, context, model, numeric=slot >= self.n_inputs)
            free = self._is_optional(slot)
            if _is_category(verdict):
                self.labelled.add(slot)
            else:
                self.labelled.discard(slot)
            reason = "it is empty" if verdict.column is None else None
            if _is_category(verdict) and slot in labels:
                reason = labels[slot].objection() if labels[slot].filled else "it is empty"
                if labels[slot].overflowed and not free:
                    raise too_many_levels(name)
            if (reason := self.abandoned.get(slot, reason)) and free:
                self.left_out[name], verdict = reason, _OUT
            verdicts.append(verdict if verdict.column or free else Verdict(Column(name)))
        return verdicts

    def _guess(self, parsed: Parsed, tallies: list[Tally]) -> list[Verdict]:
        self._decide(tallies, {})
        labels = {slot: self._new_labels(slot) for slot in self.labelled}
        for slot, found in labels.items():
            found.add(parsed.cells[slot].coded())
        return self._decide(tallies, labels)

    def _pass(self) -> None:
        pieces = self.table.pieces(self.wanted)
        if (first := next(pieces, None)) is None:
            raise InputError(f"{self.table.label} has a header but no rows of data.")
        opening = self._parse(first)
        self.plan = self.plan or self._guess(*opening)
        self.kept = [slot for slot, verdict in enumerate(self.plan) if verdict.column]
        self.labels = {slot: self._new_labels(slot) for slot in self.labelled}
        self.tallies = [Tally() for _ in self.wanted]
        self.inputs, self.outcomes, self.missing = Spill(), Spill(), np.zeros(len(self.kept), np.int64)
        self.n_read = self.n_rows = 0
        self.totals: dict[int, Array] = {}  # by file
        self.fault: Callable[[], str] | None = None
        rest = in_order(lambda piece: self._convert(piece, *self._parse(piece)), pieces)
        for block in chain([self._convert(first, *opening)], rest):
            self._store(block)
            if self.progress is not None:
                self.progress(self.n_read)

    def _convert(self, piece: Piece, parsed: Parsed, tallies: list[Tally]) -> _Block:
        coded = {slot: parsed.cells[slot].coded() for slot in self.labels}
        values = self._values(parsed, coded)
        finite, fault, totals = np.isfinite(values), None, self._totals(piece, values)
        complete, missing = np.ones(parsed.rows, bool), np.zeros(len(values), np.int64)
        if self.selection.weighted and (negative := values[-1] < 0).any():
            fault = self._fault("a negative weight", -1, piece, int(negative.argmax()))
        if len(totals) or not finite.all():
            if (infinite := np.isinf(values)).any():
                column, at = np.argwhere(infinite)[0].tolist()
                fault = self._fault("an infinite number", column, piece, at)
            finite[:, totals] = True
            complete, missing = np.asarray(finite.all(axis=0)), parsed.rows - finite.sum(axis=1)
            complete[totals] = False
            values = values.T[complete].T
        split = len(values) - len(self.selection.outcomes)
        inputs, outcomes = values[:split].T.copy(), values[split:].T.copy()
        return _Block(piece, totals, tallies, coded, inputs, outcomes, complete, missing, fault)

    def _totals(self, piece: Piece, values: Array) -> Array:
        """Sums are sought in a file's first block, which is all of any table that was added up by hand."""
        source, rows = self.table.sources[piece.file], values.shape[1]
        if piece.number or rows < 3:
            return np.zeros(0, np.intp)

        def labelled() -> Array:
            found = source.mentions(piece.block, rf"(?i)(^|[^\pL])({TOTAL})($|[^\pL])")
            return np.zeros(rows, bool) if found is None else found

        columns = [self.plan[slot].column for slot in self.kept[: len(self.kept) - self.selection.weighted]]
        summed = [at for at, column in enumerate(columns) if column and column.kind == "number"]
        return np.flatnonzero(find_totals(values[summed], labelled) if summed else ())

    def _values(self, parsed: Parsed, coded: dict[int, Coded]) -> Array:
        """A row for each kept column. A category shows only where it is missing."""
        if parsed.numbers is not None and not coded and len(self.kept) == len(self.wanted):
            return parsed.numbers.T
        values = np.empty((len(self.kept), parsed.rows))
        for row, slot in zip(values, self.kept, strict=True):
            if slot in coded:
                row[:] = np.where(coded[slot].absent, np.nan, 0.0)[coded[slot].codes]
            else:
                row[:] = convert(parsed.cells[slot], self.plan[slot])
        return values

    def _fault(self, what: str, column: int, piece: Piece, row: int) -> Callable[[], str]:
        name, origin = self.names[self.kept[column]], piece.origin
        return lambda: (
            f"Column {name!r} has {what} at {self.table.locate(origin, row)}. Correct or empty that cell."
        )

    def _store(self, block: _Block) -> None:
        for total, tally in zip(self.tallies, block.tallies, strict=True):
            total.merge(tally)
        for slot, cells in block.coded.items():
            labels = self.labels[slot]
            numbers = labels.add(cells)
            if self.plan[slot].column and not labels.overflowed:
                block.inputs[:, self.kept.index(slot)] = numbers[block.complete]
                labels.complete.update(cells.counts(block.complete))
            elif labels.overflowed and not self.plan[slot].column:
                self.abandoned[slot] = str(labels.objection())
        self.inputs.append(block.inputs)
        self.outcomes.append(block.outcomes)
        self.missing += block.missing
        self.fault = self.fault or block.fault
        self.n_read += len(block.complete) - len(block.totals)
        self.n_rows += len(block.outcomes)
        if len(block.totals):
            self.totals[block.piece.file] = block.totals
        elif block.piece.file in self.totals:
            raise InputError(
                f"There are totals among the rows, from {self._first_total(block.piece.file)} on, and the "
                "file is too long to tell them all from data. Remove them."
            )

    def _first_total(self, file: int) -> str:
        return self.table.locate((file, 0), int(self.totals[file][0]))

    def _dataset(self, verdicts: list[Verdict]) -> Dataset:
        selection, model = self.selection, self.selection.model
        missing = {self.names[slot]: n for slot, n in zip(self.kept, self.missing.tolist(), strict=True) if n}
        missing = dict(Counter(missing).most_common())
        columns = [verdict.column for verdict in verdicts if verdict.column]
        width, n_outcomes = len(columns) - len(selection.outcomes), len(selection.outcomes)
        check_usable(self.table, self.n_rows, self.n_read, missing, width, self.left_out)
        notes = []
        for file, rows in self.totals.items():
            which = "a total" if len(rows) == 1 else f"{len(rows):,} totals, the first"
            notes.append(f"Skipped {which} at {self._first_total(file)}, since it adds up other rows.")
        levels, unseen = {}, {}
        for place, slot in enumerate(self.kept):
            if labels := self.labels.get(slot):
                column = columns[place] = (
                    columns[place] if model else columns[place].with_levels(labels.complete)
                )
                notes += [] if model else spelling_notes(column, labels.complete)
                levels[place] = codes = column.codes(labels.numbers)
                unseen[column.name] = +Counter(
                    {w: labels.complete[w] for w, n in labels.numbers.items() if codes[n] < 0}
                )
        schema = model or Schema(
            tuple(columns[:width]), 0 if self.table.first.has_header else len(self.table.first.names)
        )
        inputs, outcomes = self.inputs, self.outcomes

        def fetch(ranges: Ranges) -> Chunk:
            X: Any = inputs.rows(ranges, width)
            if levels or schema.sparse:
                X = schema.expand(
                    [levels[j][v.astype(np.intp)] if j in levels else v for j, v in enumerate(X.T)]
                )
            return make_chunk(X, outcomes.rows(ranges, n_outcomes), selection.weighted)

        notes += [unit_note(column) for column in columns if column.unit and not is_currency(column.unit)]
        reading = describe(self.table, schema, self.left_out, self.n_read, self.n_rows, missing)
        reading["notes"] += notes + unseen_notes(unseen)
        targets = tuple(self.table.first.names[at] for at in selection.targets)
        row_bytes = 8 * (n_outcomes + (2 * width if schema.sparse else len(schema.feature_names)))
        return Dataset(schema, targets, self.n_rows, reading, selection.weighted, row_bytes, fetch)


def _is_category(verdict: Verdict) -> bool:
    return verdict.column is not None and verdict.column.kind == "category"


def _alike(guess: Verdict, final: Verdict, tally: Tally) -> bool:
    """Whether the rows stored under `guess` are those that `final` would give."""
    if guess.column is None or final.column is None or guess.column.kind != final.column.kind:
        return guess.column is final.column
    if guess.reading == final.reading or not tally.filled:
        return True
    both = sorted((guess.reading, final.reading), key=lambda form: form != ".")
    return tally.fits[guess.reading] == tally.filled and not (tally.clash(both) or tally.clash(both[::-1]))
