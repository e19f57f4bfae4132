"""Every row of a table, in order, as a model's features: what `predict` reads."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError, RowError
from gradfit.problem.features import Features
from gradfit.tables import pipeline
from gradfit.tables.faults import numbered
from gradfit.tables.files.account import check_some_level_is_known
from gradfit.tables.files.fileset import FileSet, Piece
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.formula.learning import numeric_parts
from gradfit.tables.formula.schema import filled_values
from gradfit.tables.formula.values import Values
from gradfit.tables.kinds.rule import Request, Verdict
from gradfit.tables.kinds.tally import Origin, Tally
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.gaps import find_gaps, zero_gaps
from gradfit.tables.terms.levels import UNSEEN, Unseen
from gradfit.tables.terms.outcomes import Outcomes
from gradfit.tables.terms.schema import Schema
from gradfit.tables.threads import in_order

_MAX_BATCH_ENTRIES = 4_000_000  # 32 MB of features


class Undefined(NamedTuple):
    """Rows in which a formula has no value, as for the logarithm of 0."""

    n_rows: int
    first: str  # what is amiss with the first, and where


class Batch(NamedTuple):
    """Some of a table's rows, to be predicted."""

    cells: pa.Table  # the original cells as text; an empty one may be null
    X: Features  # finite everywhere, but meaningless where `missing`
    further: np.ndarray  # the numbers in any other columns asked for, as (columns, rows), with NaN for a gap
    missing: np.ndarray  # a mask of the rows that are `undefined`, or have a gap that the model does not fill
    unseen: Unseen
    offset: np.ndarray | None = None
    undefined: Undefined | None = None


class _ParsedPiece(NamedTuple):
    origin: Origin
    text: pa.Table
    tallied: pipeline.Tallied


class Scorer:
    """Reads a table's columns `inputs` as a model's, then any that make its offset, and last `further`."""

    def __init__(
        self, files: FileSet, schema: Schema, inputs: list[int], offset: str | int | None, further: list[int]
    ) -> None:
        self._files = files
        self._schema = schema
        self._outcomes = Outcomes(schema.formula, has_given_offset=offset is not None)
        offsets = files.names.match(self._outcomes.offset_columns)
        if offset is not None:
            offsets.append(files.names.resolve(offset))
        self._columns = inputs + offsets + further
        self._requests = pipeline.requests_of(schema.inputs)
        self._requests += [Request(files.first.names[at], numeric=True) for at in offsets + further]
        as_labels = {inputs[j] for j in schema.inputs.categories}
        self._wanted = Wanted(list(dict.fromkeys(self._columns)), as_labels, every_row=True, text=True)

    def batches(self) -> Iterator[Batch]:
        so_far = [Tally() for _ in self._requests]
        final: list[Verdict] | None = None
        for piece in self._pieces(self._wanted):
            pipeline.merge_tallies(so_far, piece.tallied.tallies)
            if final is None and any(tally.in_doubt() for tally in so_far):
                # Rows cannot be taken back, so a doubt about a format is settled on the whole table first.
                final = self._decide(self._tally_everything())
            yield from self._batches_of(piece, final or self._decide(so_far))

    def _pieces(self, wanted: Wanted) -> Iterator[_ParsedPiece]:
        def parse(piece: Piece) -> _ParsedPiece:
            parsed = self._files.parse(piece, wanted)
            by_column = dict(zip(wanted.columns, parsed.cells, strict=True))
            tallied = pipeline.tally_cells(
                self._requests, map(by_column.__getitem__, self._columns), piece.origin
            )
            return _ParsedPiece(piece.origin, parsed.text, tallied)

        return in_order(parse, self._files.pieces(wanted))

    def _tally_everything(self) -> list[Tally]:
        tallies = [Tally() for _ in self._requests]
        for piece in self._pieces(replace(self._wanted, text=False)):
            pipeline.merge_tallies(tallies, piece.tallied.tallies)
        return tallies

    def _decide(self, tallies: list[Tally]) -> list[Verdict]:
        verdicts = pipeline.decide_columns(self._requests, tallies, self._files.context(self._wanted))
        pipeline.check_verdicts(verdicts)
        return verdicts

    def _batches_of(self, piece: _ParsedPiece, verdicts: list[Verdict]) -> Iterator[Batch]:
        try:
            yield from self._expand(*self._convert(piece, verdicts))
        except RowError as error:
            where = self._files.locate(self._wanted, piece.origin, error.row)
            raise InputError(error.at(f"at {where}")) from None

    def _convert(self, piece: _ParsedPiece, verdicts: list[Verdict]) -> tuple[np.ndarray, Batch]:
        """A piece's inputs, with a row for each column, and the piece as one batch of those values."""
        columns, unseen = pipeline.convert_cells(piece.tallied.cells, verdicts)
        values = np.array(columns, dtype=np.float64).reshape(len(columns), len(piece.text))
        inputs = self._schema.inputs
        if (infinite := np.isinf(values)).any():
            j, row = np.argwhere(infinite)[0].tolist()
            fault = f"Column {self._requests[j].name!r} has an infinite number"
            raise RowError(fault, row, ". Correct or empty it.")
        n_inputs = len(inputs.columns)
        values, of_offset, further = np.split(values, [n_inputs, n_inputs + self._outcomes.n_offset_columns])
        fills = inputs.filling is not None
        gaps = find_gaps(values) if fills else zero_gaps(values)
        if unseen and piece.origin[1] == 0:
            filled = (values.shape[1] - gaps.by_column).tolist()
            check_some_level_is_known(self._files, unseen, dict(zip(inputs.names, filled, strict=True)))
        unanswered = np.zeros_like(gaps.rows) if fills else gaps.rows
        if len(of_offset):
            unanswered |= find_gaps(of_offset).rows
        without_value, undefined = self._undefined(piece.origin, values, of_offset, unanswered)
        unanswered = unanswered | without_value
        offset = self._outcomes.offset(of_offset, unanswered)
        return values, Batch(piece.text, values.T, further, unanswered, unseen, offset, undefined)

    def _undefined(
        self, origin: Origin, values: np.ndarray, of_offset: np.ndarray, skipped: np.ndarray
    ) -> tuple[np.ndarray, Undefined | None]:
        """Find the rows in which a formula's terms or offsets have no value."""
        formula, inputs = self._schema.formula, self._schema.inputs
        if formula is None:
            return np.zeros_like(skipped), None
        of_terms = filled_values(inputs, values, skipped=skipped)
        rows, fault = of_terms.undefined_rows(numeric_parts(formula, of_terms.columns))
        if formula.offsets:
            columns = [Column(name) for name in formula.offset_columns]
            more, other = Values(columns, of_offset[: len(columns)], skipped).undefined_rows(formula.offsets)
            rows, fault = rows | more, fault or other
        if fault is None:
            return rows, None
        where = self._files.locate(self._wanted, origin, fault.row)
        return rows, Undefined(int(rows.sum()), f"{fault.fault} at {where}")

    def _expand(self, values: np.ndarray, batch: Batch) -> Iterator[Batch]:
        """A batch with features, in slices, since a row with an unseen level fills all of its indicators."""
        schema = self._schema
        if schema.takes_a_matrix:
            yield batch._replace(X=schema.expand_matrix(values.T))
            return
        entries = np.full(values.shape[1], schema.row_entries if schema.sparse else schema.n_features)
        for j in schema.inputs.categories:
            entries[(values[j] == UNSEEN) | np.isnan(values[j])] += schema.inputs.columns[j].width
        cuts = np.flatnonzero(np.diff(entries.cumsum() // _MAX_BATCH_ENTRIES)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(entries)]):
            missing = batch.missing[start:stop]
            with numbered(start):
                X, _, unseen = schema.encode(values[:, start:stop], skipped=missing)
            part = Batch(
                cells=batch.cells[start:stop],
                X=X,
                further=batch.further[:, start:stop],
                missing=missing,
                unseen=unseen,
                offset=None if batch.offset is None else batch.offset[start:stop],
            )
            if start == 0:  # the first slice tells of the whole batch
                part = part._replace(unseen=batch.unseen | unseen, undefined=batch.undefined)
            yield part
