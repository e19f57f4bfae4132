"""Several files as one table, parsed block by block on a few threads."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

from gradfit.errors import InputError
from gradfit.tables.formats.source import Parsed, Source
from gradfit.tables.kinds.rule import Context
from gradfit.tables.names import Names, listing


class Piece(NamedTuple):
    """A block of rows, not yet parsed."""

    file: int
    number: int
    block: Any

    @property
    def origin(self) -> tuple[int, int]:
        return self.file, self.number


class Table:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, self.first = sources, sources[0]
        self.label = self.first.file.label
        self.names = Names(self.first.names, self.label)
        self._places: list[Sequence[int]] = [self._align(source) for source in sources]

    def _align(self, source: Source) -> Sequence[int]:
        """Where the first file's columns are in another."""
        ours, theirs = self.first.names, source.names
        if ours == theirs or (len(ours) == len(theirs) and not source.has_header):
            return range(len(ours))
        named = [name for at, name in enumerate(theirs, 1) if name != f"column{at}"]
        if extra := [name for name in named if self.names.find(name) is None]:
            raise InputError(
                f"{source.file.label} has columns that {self.label} lacks: {listing(extra)}. "
                "Files read together must have the same columns."
            )
        return Names(theirs, source.file.label).match(ours, f", which {self.label} has")

    def with_empty_rows(self) -> "Table":
        """The same files, for a result that must have a row for each of theirs."""
        sources = list(map(copy, self.sources))
        for source in sources:
            source.keeps_empty_rows = True
        return Table(sources)

    def pieces(self, wanted: Sequence[int] | None = None) -> Iterator[Piece]:
        for file, (source, places) in enumerate(zip(self.sources, self._places, strict=True)):
            for number, block in enumerate(source.blocks(wanted and [places[at] for at in wanted])):
                yield Piece(file, number, block)

    def parse(self, piece: Piece, wanted: Sequence[int], exact: set[int], text: bool = False) -> Parsed:
        places = self._places[piece.file]
        parsed = self.sources[piece.file].parse(
            piece.block, [places[at] for at in wanted], {places[at] for at in exact}, text
        )
        if text and piece.file:
            return parsed._replace(text=parsed.text.select(list(places)).rename_columns(self.first.names))
        return parsed

    def locate(self, origin: tuple[int, int], row: int) -> str:
        source = self.sources[origin[0]]
        return f"{source.locate(origin[1], row)} of {source.file.label}"

    def context(self) -> Context:
        options, marks = self.first.options, frozenset().union(*(source.marks for source in self.sources))
        usual = all(source.point_is_usual for source in self.sources)
        return Context(self.locate, options.decimal, options.date_order, marks, usual)

    def notes(self) -> list[str]:
        many = len(self.sources) > 1
        return [f"{s.file.label}: {note}" if many else note for s in self.sources for note in s.notes]

    def facts(self) -> dict[str, Any]:
        unknown = dict.fromkeys(("format", "encoding", "separator", "sheet"))
        own = {"compression": self.first.file.compression, "header": self.first.has_header}
        return {
            "files": [source.file.label for source in self.sources],
            **unknown,
            **self.first.facts(),
            **own,
        }
