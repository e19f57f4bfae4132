"""The one way from cells to values, for frames and files, in training and later: tally, decide, convert."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.kinds.context import Context
from gradfit.tables.kinds.convert import convert, prepare
from gradfit.tables.kinds.rule import Request, Verdict, decide
from gradfit.tables.kinds.tally import Origin, Tally
from gradfit.tables.terms.levels import Unseen
from gradfit.tables.terms.schema import Schema


class Tallied(NamedTuple):
    """A run of rows: each column's cells, ready to convert, and what they show."""

    cells: list[ColumnCells]
    tallies: list[Tally]


class Converted(NamedTuple):
    """A run of rows as values, which `terms.gaps` takes next and then `Schema.expand`."""

    values: list[np.ndarray]  # for each column, with NaN for a gap
    unseen: Unseen


def requests_of(schema: Schema) -> list[Request]:
    """A request to read each of a model's columns as it was read in training."""
    return [Request(column.name, column) for column in schema.columns]


def tally_cells(
    requests: Sequence[Request], cells: Iterable[ColumnCells], origin: Origin = (0, 0)
) -> Tallied:
    """What a run of rows shows about each column."""
    prepared = [prepare(each, request) for each, request in zip(cells, requests, strict=True)]
    return Tallied(prepared, [Tally.of(each, origin) for each in prepared])


def merge_tallies(totals: Sequence[Tally], later: Sequence[Tally]) -> None:
    """Add a later run's tallies to those of the runs before it."""
    for total, tally in zip(totals, later, strict=True):
        total.merge(tally)


def decide_columns(requests: Sequence[Request], tallies: Sequence[Tally], context: Context) -> list[Verdict]:
    """How to read each column, in the light of all the others."""
    context = context.given(tallies)
    return [decide(request, tally, context) for request, tally in zip(requests, tallies, strict=True)]


def check_verdicts(verdicts: Iterable[Verdict]) -> None:
    """Raise on the first column that no reading fits."""
    for verdict in verdicts:
        if verdict.problem is not None:
            raise InputError(verdict.problem())


def convert_cells(cells: Sequence[ColumnCells], verdicts: Sequence[Verdict]) -> Converted:
    """The values of a run of rows."""
    result = Converted([], {})
    for each, verdict in zip(cells, verdicts, strict=True):
        values, unseen = convert(each, verdict)
        result.values.append(values)
        if unseen and verdict.column is not None:
            result.unseen[verdict.column.name] = unseen
    return result
