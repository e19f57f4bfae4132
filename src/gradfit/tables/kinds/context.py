"""What the typing rule knows beyond one column's cells."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from gradfit.tables.kinds.tally import Example, Origin, Tally
from gradfit.tables.names import shorten


def _no_advice(origin: Origin, row: int) -> str:
    return ""


@dataclass(frozen=True)
class Context:
    """The user's options, what the rest of the table shows, and how to point at a cell.

    The defaults are those of a frame."""

    locate: Callable[[Origin, int], str]
    advise: Callable[[Origin, int], str] = _no_advice  # a sentence, if another table seems to start at a row
    has_options: bool = False  # whether there are reading options for a message to offer
    decimal: str | None = None
    date_order: str | None = None
    settled: frozenset[str] = frozenset()  # formats that other columns show the table to use
    point_is_usual: bool = True  # not so in a file with semicolons, nor for text in a workbook

    def given(self, tallies: Iterable[Tally]) -> Context:
        """This context, with the formats that these columns settle."""
        shown = (tally.settles() for tally in tallies if tally.filled)
        return replace(self, settled=self.settled.union(*shown))

    def show(self, example: Example) -> str:
        """A cell and its place, for a message."""
        return f"{shorten(example.word)} ({self.locate(example.origin, example.row)})"
