"""A look at columns that a model does not use. One that cannot be read whole is passed over in silence."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.numbering import NO_LABEL, Numbering
from gradfit.tables.cells.typed import Typed
from gradfit.tables.formats.frame import Frame
from gradfit.tables.kinds.context import Context
from gradfit.tables.kinds.rule import Request
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.pipeline import convert_cells, decide_columns, tally_cells

Glance = dict[str, Typed]  # by name. A category's values are numbers that are equal where its labels are.

_NOWHERE = Context(locate=lambda origin, row: "")


def glance_at(
    name: str, runs: Sequence[ColumnCells], rows: np.ndarray | slice, context: Context = _NOWHERE
) -> Glance:
    """Read some rows of a column that comes in runs, by the usual typing rule. They must have no gap."""
    requests = [Request(name)] * len(runs)
    cells, tallies = tally_cells(requests, runs)
    total = Tally()
    for tally in tallies:
        total.merge(tally)
    (verdict,) = decide_columns(requests[:1], [total], context)
    if verdict.column is None or verdict.problem is not None:
        return {}
    if verdict.is_category:
        numbering = Numbering()
        values = np.concatenate([_numbered(each.coded(), numbering) for each in cells])[rows]
        has_gap = (values == NO_LABEL).any()
    else:
        values = np.concatenate(convert_cells(cells, [verdict] * len(cells)).values, dtype=float)[rows]
        has_gap = not np.isfinite(values).all()
    return {} if has_gap else {name: Typed(verdict.column.kind, values)}


def _numbered(cells: Coded, numbering: Numbering) -> np.ndarray:
    """Number only the labels in use: a few rows of a categorical type still carry all its labels."""
    used, numbers = cells.counts > 0, np.zeros(len(cells.labels), np.int32)
    numbers[used] = numbering.of_labels(cells.labels.select(used), cells.absent[used], cells.declared)
    return numbers.take(cells.codes)


def glance_at_frames(names: Sequence[str], parts: Sequence[Any]) -> Glance:
    """Read some columns of a frame that comes in parts."""
    frames, found = list(map(Frame, parts)), Glance()
    for name in names:
        try:
            found |= glance_at(name, [each.cells(each.names.index(name)) for each in frames], slice(None))
        except InputError:  # such as a column of lists
            continue
    return found
