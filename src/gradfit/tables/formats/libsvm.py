"""LIBSVM files: a label, then index:value pairs. Index 7 is the column x7."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.sentinels import Sentinels
from gradfit.tables.cells.typed import Typed
from gradfit.tables.formats.delimited import PIECE_BYTES
from gradfit.tables.formats.dialect import spaces_to_tabs
from gradfit.tables.formats.reader import Facts, Options, Parsed, Reader, Wanted
from gradfit.tables.formats.streams import InputFile
from gradfit.tables.names import shorten
from gradfit.tables.spill import Runs, Spill
from gradfit.tables.threads import in_order

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_INDEX = 20_000_000  # every column has a name, and this many take over a gigabyte
_LABEL = -1  # the index under which a row's label is stored, as its first entry
_PIECE_VALUES = 500_000  # 4 MB, like a piece of text
_MAX_DENSE_COLUMNS = 1000  # a wider table is read in full only as a sparse matrix
_MIN_SPARSE_COLUMNS = 100  # up to here, dense rows are small however many of their cells are zero
_MAX_SPARSE_SHARE = 0.25  # of the cells that are stored, for a table between those widths to stay sparse
_SNIFFED_LINES = 20
_NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan))"
_LINE = re.compile(rb"\s*%b(?:\s+qid:\d+)?(?:\s+\d+:%b)*+\s*" % (_NUMBER, _NUMBER))


class _Lines(NamedTuple):
    """A run of a file's lines."""

    file: InputFile
    lines_before: int
    data: bytes


class _Entries(NamedTuple):
    """Some rows' labels and pairs, one row after another."""

    indices: np.ndarray
    values: np.ndarray


def _numbered_lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that hold more than a comment, with their numbers from 1."""
    lines = (line.partition(b"#")[0] for line in data.split(b"\n"))
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def is_libsvm(head: bytes) -> bool:
    """Whether most of the first lines are in this format. A broken one is then named when it is read."""
    lines = [line for _, line in islice(_numbered_lines(head), _SNIFFED_LINES)]
    if all(re.fullmatch(rb"\s*\S+\s+\d\d:[0-5]\d\s*", line) for line in lines):  # a number and a time of day
        return False
    well_formed = sum(1 for line in lines if _LINE.fullmatch(line))
    return any(b":" in line for line in lines) and 2 * well_formed > len(lines)


class Libsvm(Reader[tuple[int, int]]):
    """Files that are parsed once, as they are opened: only the last row tells how many columns there are.

    A piece is a run of the stored rows."""

    def __init__(self, files: Sequence[InputFile], options: Options) -> None:
        super().__init__(files, options)
        self.n_rows = 0
        self.n_entries = 0
        self.has_gaps = False
        self._first_index = 1  # or 0, if any row uses it
        self._last_index = 0
        self._row_starts, self._indices, self._values = Spill(), Spill(), Spill()
        self._row_starts.append(np.zeros(1, np.int64))
        self._sentinels = Sentinels(options.na, ".").numbers
        self._first_rows: list[int] = []  # of each file
        for file in files:
            self._first_rows.append(self.n_rows)
            self._read_file(file)
        self.names = ["label", *(f"x{index}" for index in range(self._first_index, self._last_index + 1))]

    def _read_file(self, file: InputFile) -> None:
        last_row = None if self.options.max_rows is None else self.n_rows + self.options.max_rows
        for entries in in_order(_parse_or_explain, _runs_of_lines(file)):
            if last_row is not None:
                entries = _first_rows(entries, last_row - self.n_rows)
            self._store(entries)
            if self.n_rows == last_row:
                return

    def _store(self, entries: _Entries) -> None:
        indices, values = entries
        if not len(values):
            return
        if len(self._sentinels):
            values = np.where(np.isin(values, self._sentinels), np.nan, values)
        ends = np.append(np.flatnonzero(indices == _LABEL)[1:], len(values))
        self._row_starts.append(ends + self.n_entries)
        self._indices.append(indices)
        self._values.append(values)
        self.n_rows += len(ends)
        self.n_entries += len(values)
        self.has_gaps |= bool(np.isnan(values).any())
        if (indices == 0).any():
            self._first_index = 0
        self._last_index = max(self._last_index, int(indices.max()))

    def widen(self, names: Sequence[str]) -> None:
        """Add a model's columns that this file never mentions: they are all zeros."""
        known = set(self.names)
        self.names = self.names + [
            name for name in names if name not in known and re.fullmatch(r"x\d+", name)
        ]

    def _stored(self, runs: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, their columns, and where each row starts, as a CSR matrix has them."""
        starts = [self._row_starts.rows([(start, stop + 1)], 1, np.int64).ravel() for start, stop in runs]
        spans = [(int(each[0]), int(each[-1])) for each in starts]
        indices = self._indices.rows(spans, 1, np.int32).ravel()
        columns = np.maximum(indices + np.int32(1 - self._first_index), 0)
        row_starts = np.concatenate([[0], *map(np.diff, starts)]).cumsum()
        return self._values.rows(spans, 1).ravel(), columns, row_starts

    def matrix(self, runs: Runs) -> csr_array:
        """Runs of rows, with the label in column 0."""
        from scipy.sparse import csr_array

        values, columns, starts = self._stored(runs)
        starts = starts.astype(np.int32 if len(values) < 2**31 else np.int64)
        return csr_array((values, columns, starts), shape=(len(starts) - 1, len(self.names)))

    def facts(self) -> Facts:
        return {"format": "libsvm"}

    @property
    def labels(self) -> list[str]:
        return [file.label for file in self.files]

    def _runs(self, values_per_row: float) -> list[tuple[int, int]]:
        step = max(1, int(_PIECE_VALUES / values_per_row))
        return [(start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step)]

    def sparse_runs(self) -> list[tuple[int, int]]:
        """All the rows, in runs of a size to pass to `matrix`."""
        return self._runs(self.n_entries / self.n_rows)

    def pieces(self, wanted: Wanted) -> Iterator[tuple[int, int]]:
        stored = self.n_entries / max(1, self.n_rows)
        return iter(self._runs(min(len(self.names), _MAX_DENSE_COLUMNS + stored)))

    def is_better_sparse(self, n_inputs: int) -> bool:
        """Whether so many of these columns are better kept sparse: they are very many, or mostly zeros."""
        if n_inputs <= _MIN_SPARSE_COLUMNS:
            return False
        n_cells = self.n_rows * len(self.names)
        return n_inputs > _MAX_DENSE_COLUMNS or self.n_entries < _MAX_SPARSE_SHARE * n_cells

    def parse(self, number: int, content: tuple[int, int], wanted: Wanted) -> Parsed:
        values, columns, starts = self._stored([content])
        n_rows, n_wanted = len(starts) - 1, len(wanted.columns)
        places = np.full(len(self.names), n_wanted)  # the other columns all go to one spare row
        places[list(wanted.columns)] = np.arange(n_wanted)
        dense = np.zeros((n_wanted + 1, n_rows))
        dense[places[columns], np.repeat(np.arange(n_rows), np.diff(starts))] = values
        cells: list[ColumnCells] = [Typed("number", dense[places[at]]) for at in wanted.columns]
        return Parsed(n_rows, cells, label_text(values[starts[:-1]]) if wanted.text else None)

    def place(self, row: int) -> tuple[str, str]:
        """The file that one of the stored rows came from, and where it is there, such as "row 12"."""
        file = bisect_right(self._first_rows, row) - 1
        return self.files[file].label, f"row {row - self._first_rows[file] + 1}"

    def _place_in_piece(self, number: int, row: int, wanted: Wanted) -> tuple[str, str]:
        first_row, _ = next(islice(self.pieces(wanted), number, None))
        return self.place(first_row + row)

    def locate(self, number: int, row: int, wanted: Wanted) -> str:
        _, where = self._place_in_piece(number, row, wanted)
        return where

    def label_at(self, number: int, row: int, wanted: Wanted) -> str:
        label, _ = self._place_in_piece(number, row, wanted)
        return label


def label_text(labels: np.ndarray) -> pa.Table:
    """Rows as they are written beside their predictions: by their labels alone."""
    return pa.Table.from_arrays([arrow.from_numpy(labels).cast(pa.string())], ["label"])


def _runs_of_lines(file: InputFile) -> Iterator[_Lines]:
    lines_before = 0
    for data in file.lines(PIECE_BYTES):
        yield _Lines(file, lines_before, data)
        lines_before += data.count(b"\n")


def _first_rows(entries: _Entries, count: int) -> _Entries:
    starts = np.flatnonzero(entries.indices == _LABEL)
    end = starts[count] if count < len(starts) else len(entries.values)
    return _Entries(entries.indices[:end], entries.values[:end])


def _parse_or_explain(lines: _Lines) -> _Entries:
    with suppress(ValueError):
        return _parse(lines.data)
    number, line = next(
        (pair for pair in _numbered_lines(lines.data) if _is_broken(pair[1])), (1, lines.data)
    )
    raise InputError(
        f"{lines.file.label}, line {lines.lines_before + number} is not a label followed by index:value "
        f"pairs, with finite values and distinct indices up to {MAX_INDEX:,}: {shorten(line.decode())}. "
        "Correct that line."
    )


def _is_broken(line: bytes) -> bool:
    try:
        _parse(line + b"\n")
    except ValueError:
        return True
    return False


def _parse(data: bytes) -> _Entries:
    """The entries of whole lines, each row's sorted by index. A ValueError if the text is not LIBSVM."""
    data = _regular(data)
    if not data:
        return _Entries(np.empty(0, np.int32), np.empty(0))
    numbers, after = _numbers(data)
    before = np.append(ord("\n"), after[:-1])
    is_index, is_label = after == ord(":"), before == ord("\n")
    written = numbers[is_index]
    usable = (written >= 0) & (written <= MAX_INDEX) & (written == written.round())
    if (is_index != (before == ord("\t"))).any() or not usable.all() or np.isinf(numbers).any():
        raise ValueError
    values, is_label = numbers[~is_index], is_label[~is_index]
    indices = np.full(len(values), _LABEL, np.int32)
    indices[~is_label] = written
    if ((np.diff(indices) <= 0) & ~is_label[1:]).any():
        order = np.lexsort((indices, is_label.cumsum()))
        indices, values = indices[order], values[order]
        if ((np.diff(indices) == 0) & ~is_label[1:]).any():
            raise ValueError
    return _Entries(indices, values)


def _regular(data: bytes) -> bytes:
    """Lines without comments, query ids or empty ones, and with one tab between their parts."""
    if b"#" in data or b"qid:" in data:
        data = re.sub(rb"#.*|qid:\d+", b"", data)
    data = spaces_to_tabs(data, quoted=False)
    if b"\n\n" in data or data.startswith(b"\n"):
        data = re.sub(rb"\n\n+", b"\n", data).lstrip(b"\n")
    return data


def _numbers(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Every number in regular text, converted by Arrow, and the tab, colon or line feed that ends it."""
    byte = np.frombuffer(data, np.uint8)
    is_end = (byte == ord("\t")) | (byte == ord("\n")) | (byte == ord(":"))
    ends = np.flatnonzero(is_end)
    offsets = np.append(0, ends - np.arange(len(ends)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(byte[~is_end])]
    return arrow.floats(pa.Array.from_buffers(pa.large_string(), len(ends), buffers)), byte[ends]
