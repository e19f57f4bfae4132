"""Several files as one table, whose columns are those of the first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.sentinels import Sentinels
from gradfit.tables.formats.reader import Parsed, Reader, Wanted, second_table_advice
from gradfit.tables.kinds.context import Context
from gradfit.tables.kinds.tally import Origin
from gradfit.tables.names import Names, listing, shorten, unnamed


class Piece(NamedTuple):
    """A run of one file's rows, not yet parsed."""

    file: int
    number: int
    content: object

    @property
    def origin(self) -> Origin:
        return self.file, self.number


class Storage(TypedDict):
    """Some files, and how the first is stored. What its format does not have is None."""

    files: list[str]
    format: str
    encoding: str | None
    encoding_guessed_from: str | None  # a cell that shows the guess, or "" if there was none
    separator: str | None
    sheet: str | None
    compression: str | None
    header: bool


class FileSet:
    """The readers of some files. Its methods are theirs, with columns numbered as in the first file."""

    def __init__(self, readers: Sequence[Reader[Any]], known_na: tuple[str, ...] = ()) -> None:
        """`known_na` has the spellings of a missing cell that a model was trained with."""
        self.readers = readers
        self.first = readers[0]
        self.label = self.first.label
        self.labels = [label for reader in readers for label in reader.labels]
        self.names = Names(self.first.names, self.label, doubt=self.encoding_doubt())
        self._places = [self._align(reader) for reader in readers]
        options = self.first.options
        self.na = known_na + options.na
        self._sentinels = Sentinels(self.na, options.decimal) if self.na else None

    def name_of(self, column: int | None) -> str | None:
        """The name of a column that may not have been chosen, such as the weight's."""
        return None if column is None else self.first.names[column]

    def _align(self, reader: Reader[Any]) -> Sequence[int]:
        """Where the first file's columns are in another."""
        ours, theirs = self.first.names, reader.names
        if ours == theirs or (len(ours) == len(theirs) and not reader.has_header):
            return range(len(ours))
        named = [name for at, name in enumerate(theirs) if name != unnamed(at)]
        if extra := [name for name in named if self.names.find(name) is None]:
            raise InputError(
                f"{reader.label} has columns that {self.label} lacks: {listing(extra)}. "
                "Files read together must have the same columns."
            )
        return Names(theirs, reader.label).match(ours, f", which {self.label} has")

    def _wanted_of(self, file: int, wanted: Wanted) -> Wanted:
        if not file:
            return wanted
        places = self._places[file]
        columns = [places[at] for at in wanted.columns]
        return replace(wanted, columns=columns, as_labels={places[at] for at in wanted.as_labels})

    def check_unchanged(self) -> None:
        for reader in self.readers:
            reader.check_unchanged()

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        """Every file's pieces in turn. The files must not change before or while they are read."""
        self.check_unchanged()
        for file, reader in enumerate(self.readers):
            for number, content in enumerate(reader.pieces(self._wanted_of(file, wanted))):
                yield Piece(file, number, content)
        self.check_unchanged()

    def parse(self, piece: Piece, wanted: Wanted) -> Parsed:
        reader = self.readers[piece.file]
        parsed = reader.parse(piece.number, piece.content, self._wanted_of(piece.file, wanted))
        if self._sentinels is not None:
            parsed = parsed._replace(cells=[self._sentinels.remove(cells) for cells in parsed.cells])
        if parsed.text is not None and piece.file:
            text = parsed.text.select(list(self._places[piece.file]))
            parsed = parsed._replace(text=text.rename_columns(self.first.names))
        return parsed

    def mentions(self, piece: Piece, wanted: Wanted, pattern: str) -> np.ndarray | None:
        reader = self.readers[piece.file]
        return reader.mentions(piece.number, piece.content, self._wanted_of(piece.file, wanted), pattern)

    def locate(self, wanted: Wanted, origin: Origin, row: int) -> str:
        """Where a user finds a row, such as "line 12 of sales.csv"."""
        label, where = self.place(wanted, origin, row)
        return f"{where} of {label}"

    def place(self, wanted: Wanted, origin: Origin, row: int) -> tuple[str, str]:
        """A row's file, and where it is there, such as "line 12"."""
        file, number = origin
        reader, wanted = self.readers[file], self._wanted_of(file, wanted)
        return reader.label_at(number, row, wanted), reader.locate(number, row, wanted)

    def _advise(self, wanted: Wanted, origin: Origin, row: int) -> str:
        file, number = origin
        return second_table_advice(
            self.readers[file].rows_above_break(number, row, self._wanted_of(file, wanted))
        )

    def context(self, wanted: Wanted) -> Context:
        """What the typing rule may know of these files."""
        return Context(
            locate=partial(self.locate, wanted),
            advise=partial(self._advise, wanted),
            has_options=True,
            decimal=self.first.options.decimal,
            date_order=self.first.options.date_order,
            settled=frozenset(mark for reader in self.readers for mark in reader.marks),
            point_is_usual=all(reader.point_is_usual for reader in self.readers),
        )

    def encoding_doubt(self) -> str:
        """A sentence on the first file whose encoding is only a guess, if there is one."""
        for file in (file for reader in self.readers for file in reader.files if file.guessed_from):
            return (
                f"The encoding of {file.label} was guessed to be {file.encoding}, under which it has "
                f"{shorten(file.guessed_from)}. Name the right one with --encoding (in Python, encoding=), "
                "such as gb18030 or cp1252."
            )
        return ""

    def gap_causes(self) -> list[str]:
        return [cause for reader in self.readers for cause in reader.gap_causes.values()]

    def notes(self) -> list[str]:
        if len(self.readers) == 1:
            return list(self.first.notes)
        return [f"{reader.label}: {note}" for reader in self.readers for note in reader.notes]

    def storage(self) -> Storage:
        facts = self.first.facts()
        return Storage(
            files=self.labels,
            format=facts["format"],
            encoding=facts.get("encoding"),
            encoding_guessed_from=facts.get("encoding_guessed_from"),
            separator=facts.get("separator"),
            sheet=facts.get("sheet"),
            compression=self.first.files[0].compression,
            header=self.first.has_header,
        )
