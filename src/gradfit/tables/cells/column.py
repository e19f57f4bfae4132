"""A run of one column's cells, in any of its three forms. Only text needs pyarrow, so it is loaded late."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.typed import Typed

if TYPE_CHECKING:
    from gradfit.tables.cells.text import Text

ColumnCells: TypeAlias = "Typed | Coded | Text"


def as_text(cells: ColumnCells) -> Text:
    """Any cells as the words that they would be written as."""
    if not isinstance(cells, Typed | Coded):
        return cells
    from gradfit.tables.cells.text import Text

    return Text.from_coded(cells.coded())
