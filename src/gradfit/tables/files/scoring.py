"""Every row of a table, in order, as a model's features: what `predict` reads."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.files.fileset import Piece, Table
from gradfit.tables.formats.source import Parsed
from gradfit.tables.kinds.rule import Verdict, as_kind, convert, decide, level_codes
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.terms.schema import UNSEEN, Array, Features, Schema
from gradfit.tables.threads import in_order

_ENTRIES = 4_000_000  # features in one batch, at most


class Batch(NamedTuple):
    """A batch of a table's rows."""

    cells: Any  # a pyarrow table of the original cells as text; an empty one may be null
    X: Features  # finite everywhere, but meaningless where `missing`
    missing: Array  # True for each row that lacks an input
    unseen: dict[str, Counter[str]]  # per column, the rows of each level that the model never met


def stream_rows(table: Table, schema: Schema, inputs: list[int]) -> Iterator[Batch]:
    columns = list(schema.columns)
    exact = {at for at, column in zip(inputs, columns, strict=True) if column.levels}

    def parse(piece: Piece, text: bool = True) -> tuple[Piece, Parsed, list[Tally]]:
        parsed = table.parse(piece, inputs, exact, text)
        parsed.cells[:] = [as_kind(cells, c.kind) for cells, c in zip(parsed.cells, columns, strict=True)]
        runs = zip(parsed.cells, columns, strict=True)
        return piece, parsed, [Tally() if c.levels else Tally.of(cells, piece.origin) for cells, c in runs]

    def judge(tallies: list[Tally]) -> list[Verdict]:
        context = table.context().given(tallies)
        return [decide(c.name, tally, context, c) for c, tally in zip(columns, tallies, strict=True)]

    def add(totals: list[Tally], tallies: list[Tally]) -> list[Tally]:
        return [total.merge(tally) for total, tally in zip(totals, tallies, strict=True)]

    totals, plan = [Tally() for _ in columns], None
    for piece, parsed, tallies in in_order(parse, table.pieces()):
        if plan is None and any(tally.in_doubt() for tally in add(totals, tallies)):
            # Rows cannot be taken back, so a doubt about a format is settled on the whole table first.
            whole = [Tally() for _ in columns]
            for _, _, later in in_order(lambda piece: parse(piece, False), table.pieces()):
                add(whole, later)
            plan = judge(whole)
        verdicts = plan or judge(totals)
        if problem := next((verdict.problem for verdict in verdicts if verdict.problem), None):
            raise InputError(problem())
        values, unseen = np.empty((len(columns), parsed.rows)), {}
        for row, column, cells, verdict in zip(values, columns, parsed.cells, verdicts, strict=True):
            if column.levels:
                row[:], unseen[column.name] = level_codes(cells, column)
            else:
                row[:] = convert(cells, verdict)
        if (infinite := np.isinf(values)).any():
            at, line = np.argwhere(infinite)[0].tolist()
            where = table.locate(piece.origin, line)
            raise InputError(
                f"Column {columns[at].name!r} has an infinite number at {where}. Correct or empty it."
            )
        missing = np.asarray(np.isnan(values).any(axis=0))
        values[:, missing] = 0.0
        yield from _batches(
            schema, Batch(parsed.text, values, missing, {k: v for k, v in unseen.items() if v})
        )


def _batches(schema: Schema, rows: Batch) -> Iterator[Batch]:
    """Expand a block's values in slices, since a row with an unseen level fills all of its indicators."""
    values: Any = rows.X
    if not schema.categories and not schema.sparse:
        yield rows._replace(X=values.T)
        return
    entries = np.full(values.shape[1], len(values) if schema.sparse else len(schema.feature_names))
    for at in schema.categories:
        entries += schema.columns[at].width * (values[at] == UNSEEN)
    cuts = [0, *(np.flatnonzero(np.diff(entries.cumsum() // _ENTRIES)) + 1).tolist(), len(entries)]
    for start, stop in pairwise(cuts):
        X = schema.expand(values[:, start:stop])
        yield Batch(rows.cells[start:stop], X, rows.missing[start:stop], {} if start else rows.unseen)
