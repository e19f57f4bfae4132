"""Every row of a table, in order, as a model's features: what `predict` reads."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.problem.features import Features
from gradfit.tables import pipeline
from gradfit.tables.files.account import check_some_level_is_known
from gradfit.tables.files.fileset import FileSet, Piece
from gradfit.tables.formats.reader import Wanted
from gradfit.tables.kinds.rule import Verdict
from gradfit.tables.kinds.tally import Origin, Tally
from gradfit.tables.terms.gaps import find_gaps, zero_gaps
from gradfit.tables.terms.levels import UNSEEN
from gradfit.tables.terms.schema import Schema
from gradfit.tables.threads import in_order

_MAX_BATCH_ENTRIES = 4_000_000  # 32 MB of features


class Batch(NamedTuple):
    """Some of a table's rows, to be predicted."""

    cells: pa.Table  # the original cells as text; an empty one may be null
    X: Features  # finite everywhere, but meaningless where `missing`
    missing: np.ndarray  # True for each row that lacks an input, unless the model fills it
    unseen: dict[str, Counter[str]]  # per column, the rows of each level that the model never met


class _ParsedPiece(NamedTuple):
    origin: Origin
    text: pa.Table
    tallied: pipeline.Tallied


class Scorer:
    """Reads a table's columns `inputs` as those of a model."""

    def __init__(self, files: FileSet, schema: Schema, inputs: list[int]) -> None:
        self._files = files
        self._schema = schema
        self._requests = pipeline.requests_of(schema)
        as_labels = {inputs[j] for j in schema.categories}
        self._wanted = Wanted(inputs, as_labels, every_row=True, text=True)

    def batches(self) -> Iterator[Batch]:
        so_far = [Tally() for _ in self._requests]
        final: list[Verdict] | None = None
        for piece in self._pieces(self._wanted):
            pipeline.merge_tallies(so_far, piece.tallied.tallies)
            if final is None and any(tally.in_doubt() for tally in so_far):
                # Rows cannot be taken back, so a doubt about a format is settled on the whole table first.
                final = self._decide(self._tally_everything())
            yield from self._expand(*self._convert(piece, final or self._decide(so_far)))

    def _pieces(self, wanted: Wanted) -> Iterator[_ParsedPiece]:
        def parse(piece: Piece) -> _ParsedPiece:
            parsed = self._files.parse(piece, wanted)
            return _ParsedPiece(
                piece.origin, parsed.text, pipeline.tally_cells(self._requests, parsed.cells, piece.origin)
            )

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

    def _convert(self, piece: _ParsedPiece, verdicts: list[Verdict]) -> tuple[np.ndarray, Batch]:
        """A piece's values, with a row for each column, and the piece as one batch of those values."""
        columns, unseen = pipeline.convert_cells(piece.tallied.cells, verdicts)
        values = np.array(columns, dtype=np.float64)
        if (infinite := np.isinf(values)).any():
            j, row = np.argwhere(infinite)[0].tolist()
            where = self._files.locate(self._wanted, piece.origin, row)
            raise InputError(
                f"Column {self._schema.names[j]!r} has an infinite number at {where}. Correct or empty it."
            )
        fills = self._schema.filling is not None
        gaps = find_gaps(values) if fills else zero_gaps(values)
        if unseen and piece.origin[1] == 0:
            filled = (values.shape[1] - gaps.by_column).tolist()
            check_some_level_is_known(self._files, unseen, dict(zip(self._schema.names, filled, strict=True)))
        unanswered = np.zeros_like(gaps.rows) if fills else gaps.rows
        return values, Batch(piece.text, values.T, unanswered, unseen)

    def _expand(self, values: np.ndarray, batch: Batch) -> Iterator[Batch]:
        """A batch with features, in slices, since a row with an unseen level fills all of its indicators."""
        schema = self._schema
        if not schema.categories and not schema.sparse:
            yield batch._replace(X=schema.expand_matrix(values.T))
            return
        entries = np.full(values.shape[1], len(values) if schema.sparse else schema.n_features)
        for j in schema.categories:
            entries[(values[j] == UNSEEN) | np.isnan(values[j])] += schema.columns[j].width
        cuts = np.flatnonzero(np.diff(entries.cumsum() // _MAX_BATCH_ENTRIES)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(entries)]):
            X = schema.expand(values[:, start:stop])
            yield Batch(batch.cells[start:stop], X, batch.missing[start:stop], {} if start else batch.unseen)
