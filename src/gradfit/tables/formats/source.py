"""What every file format offers: named columns, in blocks of rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradfit.errors import InputError
from gradfit.tables.cells.coded import Cells
from gradfit.tables.formats.streams import Input
from gradfit.tables.terms.schema import Array

MAX_COLUMNS = 200_000


@dataclass(frozen=True)
class Options:
    """What the user says about a file. None leaves it to be found."""

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    date_order: str | None = None


class Parsed(NamedTuple):
    rows: int
    cells: list[Cells]
    text: Any = None  # on request, a pyarrow table of every cell as text
    numbers: Array | None = None  # the cells again as rows, if that is how they were read


class Source(ABC):
    """One file. `blocks` runs in one thread, and `parse` in many."""

    names: list[str]
    has_header = True
    row_labels: int | None = None
    point_is_usual = True
    keeps_empty_rows = False  # those whose cells are all empty, as opposed to blank lines

    def __init__(self, file: Input, options: Options) -> None:
        self.file, self.options = file, options
        self.notes: dict[str, None] = {}  # an ordered set, since a file may be read twice
        self.marks: set[str] = set()

    @abstractmethod
    def facts(self) -> dict[str, Any]:
        """The format, and its encoding, separator or sheet."""

    @abstractmethod
    def blocks(self, wanted: Sequence[int] | None = None) -> Iterator[Any]:
        """Runs of rows. They may lack the columns that are not `wanted`."""

    @abstractmethod
    def parse(self, block: Any, wanted: Sequence[int], exact: Collection[int], text: bool = False) -> Parsed:
        """The cells of the `wanted` columns. Those in `exact` are labels, not to be rounded to floats."""

    @abstractmethod
    def locate(self, block: int, row: int) -> str:
        """Where a user finds a row of the block with that number, such as "line 12"."""

    def mentions(self, block: Any, pattern: str) -> Array | None:
        """Which rows have a cell that matches a pattern. None for formats that only programs write."""
        return None

    def learn(self, marks: set[str]) -> bool:
        """Take in the decimal marks that the whole table shows. True if it must now be parsed again."""
        return False

    def note(self, notes: Sequence[str]) -> None:
        self.notes.update(dict.fromkeys(notes))

    def check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise InputError(
                f"{self.file.label} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Wider data can be read in LIBSVM format."
            )

    def empty(self) -> InputError:
        return InputError(f"{self.file.label} is empty: it holds no table.")
