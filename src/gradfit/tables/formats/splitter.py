"""Regular delimited text as cells. pyarrow splits it, and converts only the columns of bare numbers.

A bare number is digits with at most a sign, one decimal mark and an exponent. Converting those while they
are split is several times as fast as the typing rule, and gives the same values."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from gradfit.tables.cells import arrow
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.notation import MARKS, MAX_CODE_DIGITS
from gradfit.tables.cells.text import MISSING, NO_VALUE, Text
from gradfit.tables.cells.typed import Typed
from gradfit.tables.formats.grid import Grid
from gradfit.tables.formats.outline import Outline
from gradfit.tables.formats.reader import Parsed, Wanted

_USUAL_GAPS = ["", "NA"]
_ALL_GAPS = sorted({form for word in MISSING + NO_VALUE for form in (word, word.upper(), word.title())})
_LEADING_ZERO = r"^\s*0\d+\s*$"


def _bare_pattern(mark: str) -> str:
    return rf"^[ \t]*[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?[ \t]*$"


class NumberColumns:
    """What a sample shows about the columns of numbers. Each mask has an entry for each column."""

    def __init__(self, grid: Grid, outline: Outline) -> None:
        body = outline.body
        blank = grid.blank[body]

        def all_match(pattern: str) -> np.ndarray:
            return np.asarray((grid.matches(pattern)[body] | blank).all(axis=0))

        values = {mark: grid.numbers(mark)[body] for mark in MARKS}
        numeric = outline.numeric & body.any()
        fits = {mark: (~np.isnan(values[mark]) | blank).all(axis=0) & numeric for mark in MARKS}
        self.marks = {mark for mark, other in (MARKS, MARKS[::-1]) if (fits[mark] & ~fits[other]).any()}
        self.only_digits = all_match(r"^\d+$")  # these may yet prove to be codes
        codes = self.only_digits & grid.matches(_LEADING_ZERO)[body].any(axis=0)
        compact_dates = all_match(r"^(19|20)\d\d[01]\d[0-3]\d$")
        self.bare = {m: all_match(_bare_pattern(m)) & fits[m] & ~compact_dates & ~codes for m in MARKS}
        # The columns that both marks fit, and read differently.
        self.doubtful = fits["."] & fits[","] & ((values["."] != values[","]) & ~blank).any(axis=0)


class Splitter:
    """Splits the pieces of one file. Threads share it, and what one learns of a column serves the others."""

    def __init__(
        self, delimiter: str, width: int, mark: str, bare: np.ndarray, only_digits: np.ndarray
    ) -> None:
        """The masks are of the columns that start with `bare` numbers, and with `only_digits`."""
        self.mark = mark
        self.bare: frozenset[int] = frozenset(np.flatnonzero(bare).tolist())
        self._only_digits: frozenset[int] = frozenset(np.flatnonzero(only_digits).tolist())
        self._delimiter = delimiter
        self._keys = [str(at) for at in range(width)]
        self._gaps = _USUAL_GAPS
        self._no_longer_bare: frozenset[int] = frozenset()  # bare at first, but not further down

    def expect_gaps(self) -> None:
        """Know every spelling of a gap from now on. That slows pyarrow by a tenth, so it waits for a need."""
        self._gaps = _ALL_GAPS

    def split(self, data: bytes, wanted: Wanted) -> Parsed | None:
        """The wanted cells, or None if a row has the wrong length or a bare column holds something else."""
        bare = self._bare_among(wanted)
        maybe_codes = sorted(bare & self._only_digits)
        if maybe_codes and _has_leading_zero(data, self._delimiter):
            if (text := self.text(data, maybe_codes)) is None:
                return None
            columns = zip(maybe_codes, text.columns, strict=True)
            self._read_as_text(
                at for at, cells in columns if arrow.matches(arrow.whole(cells), _LEADING_ZERO).any()
            )
            bare = self._bare_among(wanted)
        return self._cells(data, wanted.columns, bare)

    def split_mixed(self, data: bytes, wanted: Wanted) -> Parsed | None:
        """The wanted cells, once the columns that are no longer bare are found. None if a row is ragged."""
        bare = sorted(self._bare_among(wanted))
        if (text := self.text(data, bare)) is None:
            return None
        self._read_as_text(
            at for at, cells in zip(bare, text.columns, strict=False) if not self._is_bare(cells)
        )
        return self.split(data, wanted) or self._cells(data, wanted.columns, bare=())

    def text(self, data: bytes, columns: Sequence[int]) -> pa.Table | None:
        """Some columns as text, or None if a row has the wrong length."""
        return self._read(data, columns, bare=())

    def _bare_among(self, wanted: Wanted) -> frozenset[int]:
        return self.bare.intersection(wanted.columns).difference(self._no_longer_bare, wanted.as_labels)

    def _read_as_text(self, columns: Iterable[int]) -> None:
        found = frozenset(columns)  # sought first, or another thread's finding could be lost
        self._no_longer_bare |= found

    def _is_bare(self, cells: pa.ChunkedArray) -> bool:
        words = arrow.whole(cells)
        return bool((arrow.matches(words, _bare_pattern(self.mark)) | arrow.among(words, self._gaps)).all())

    def _cells(self, data: bytes, columns: Sequence[int], bare: Collection[int]) -> Parsed | None:
        if (table := self._read(data, columns, bare)) is None:
            return None
        cells: list[ColumnCells] = []
        for at in columns:
            array = arrow.whole(table.column(self._keys[at]))
            cells.append(Typed("number", arrow.floats(array)) if at in bare else Text(array))
        return Parsed(table.num_rows, cells)

    def _read(self, data: bytes, columns: Sequence[int], bare: Collection[int]) -> pa.Table | None:
        number, text = pa.float64(), pa.string()
        types = {self._keys[at]: number if at in bare else text for at in columns or [0]}
        reading = arrow_csv.ReadOptions(column_names=self._keys, use_threads=False, block_size=len(data) + 1)
        parsing = arrow_csv.ParseOptions(
            delimiter=self._delimiter,
            newlines_in_values=b'"' in data,
            ignore_empty_lines=len(self._keys) > 1,
        )
        converting = arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types),
            null_values=self._gaps,
            decimal_point=self.mark,
        )
        try:
            return arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None


def _has_leading_zero(data: bytes, delimiter: str) -> bool:
    """Whether some cell may be a code such as 02139. A false alarm costs only a second look."""
    byte = np.frombuffer(data, np.uint8)

    def is_digit(values: np.ndarray) -> np.ndarray:
        result: np.ndarray = values - np.uint8(ord("0")) < 10
        return result

    def is_boundary(values: np.ndarray) -> np.ndarray:
        result: np.ndarray = (values <= ord('"')) | (values == ord(delimiter))  # white space comes first
        return result

    if re.match(rb"0\d", data):
        return True
    ends = 2 + np.flatnonzero((byte[1:-1] == ord("0")) & is_boundary(byte[:-2]) & is_digit(byte[2:]))
    for _ in range(MAX_CODE_DIGITS):
        if not len(ends):
            break
        ends = ends + 1  # the data ends with a line feed, so this stays inside it
        if is_boundary(byte[ends]).any():
            return True
        ends = ends[is_digit(byte[ends])]
    return False
