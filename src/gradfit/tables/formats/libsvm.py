"""LIBSVM files: a label, then index:value pairs. Index 7 is the column x7."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Typed
from gradfit.tables.formats.delimited import BLOCK_BYTES, spaces_to_tabs
from gradfit.tables.formats.source import Options, Parsed, Source
from gradfit.tables.formats.streams import Input
from gradfit.tables.names import shorten
from gradfit.tables.spill import Spill
from gradfit.tables.terms.schema import Array
from gradfit.tables.threads import in_order

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_INDEX = 20_000_000
_NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan))"
_LINE = re.compile(rb"\s*%b(?:\s+qid:\d+)?(?:\s+\d+:%b)*+\s*" % (_NUMBER, _NUMBER))


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    lines = (line.partition(b"#")[0] for line in data.split(b"\n"))
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def is_libsvm(head: bytes) -> bool:
    lines = [line for _, line in islice(_lines(head), 20)]
    if all(re.fullmatch(rb"\s*\S+\s+\d\d:[0-5]\d\s*", line) for line in lines):  # a number and a time of day
        return False
    return any(b":" in line for line in lines) and 2 * sum(bool(_LINE.fullmatch(x)) for x in lines) > len(
        lines
    )


class Libsvm(Source):
    """Parsed once, as it is opened, since only the last row tells how many columns there are."""

    def __init__(self, files: Sequence[Input], options: Options) -> None:
        super().__init__(files[0], options)
        self._labels = [file.label for file in files]
        self._ends, self._indices, self._values = Spill(), Spill(), Spill()
        self._ends.append(np.zeros(1, np.int64))
        self.n_rows = self.n_entries = 0
        self._first, last, gaps = 1, 0, []
        for starts, indices, values in in_order(lambda block: self._read(*block), _numbered_blocks(files)):
            if len(starts):
                self._ends.append(np.append(starts[1:], len(values)) + self.n_entries)
                self._indices.append(indices)
                self._values.append(values)
                self._first, last = 0 if (indices == 0).any() else self._first, max(last, int(indices.max()))
                gaps.append(np.isnan(values).any())
            self.n_rows, self.n_entries = self.n_rows + len(starts), self.n_entries + len(values)
        self.has_gaps = any(gaps)
        self.names = ["label", *(f"x{index}" for index in range(self._first, last + 1))]

    def _read(self, file: Input, before: int, data: bytes) -> tuple[Array, Array, Array]:
        with suppress(ValueError):
            return _entries(data)
        for number, line in _lines(data):
            try:
                _entries(line + b"\n")
            except ValueError:
                before, data = before + number, line
                break
        raise InputError(
            f"{file.label}, line {before} is not a label followed by index:value pairs, with finite values "
            f"and distinct indices up to {MAX_INDEX:,}: {shorten(data.decode())}. Correct that line."
        )

    def widen(self, names: Sequence[str]) -> None:
        """Add a model's columns that this file never mentions: they are all zeros."""
        known = set(self.names)
        self.names = self.names + [n for n in names if n not in known and re.fullmatch(r"x\d+", n)]

    def _arrays(self, ranges: Sequence[tuple[int, int]]) -> tuple[Array, Array, Array]:
        ends = [self._ends.rows([(start, stop + 1)], 1, np.int64).ravel() for start, stop in ranges]
        spans = [(int(run[0]), int(run[-1])) for run in ends]
        indices = self._indices.rows(spans, 1, np.int32).ravel()
        columns = np.maximum(indices + np.int32(1 - self._first), 0)  # the label's index is -1
        return (
            self._values.rows(spans, 1).ravel(),
            columns,
            np.concatenate([[0], *map(np.diff, ends)]).cumsum(),
        )

    def matrix(self, ranges: Sequence[tuple[int, int]]) -> csr_array:
        """Runs of rows, with the label in column 0."""
        from scipy.sparse import csr_array

        values, columns, ends = self._arrays(ranges)
        ends = ends.astype(np.int32 if len(values) < 2**31 else np.int64)
        return csr_array((values, columns, ends), shape=(len(ends) - 1, len(self.names)))

    def facts(self) -> dict[str, Any]:
        return {"format": "libsvm", "files": self._labels}

    def runs(self, row_entries: float) -> list[tuple[int, int]]:
        self._step = step = max(1, int(500_000 / row_entries))
        return [(start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step)]

    def blocks(self, wanted: Sequence[int] | None = None) -> Iterator[tuple[int, int]]:
        return iter(self.runs(min(len(self.names), 1000 + self.n_entries / max(1, self.n_rows))))

    def parse(self, block: Any, wanted: Sequence[int], exact: Collection[int], text: bool = False) -> Parsed:
        values, columns, ends = self._arrays([block])
        places = np.full(len(self.names), len(wanted))
        places[list(wanted)] = np.arange(len(wanted))  # a column that is wanted twice is filled once
        table = np.zeros((len(wanted) + 1, len(ends) - 1))
        table[places[columns], np.repeat(np.arange(len(ends) - 1), np.diff(ends))] = values
        cells = [Typed("number", table[places[at]]) for at in wanted]
        return Parsed(len(ends) - 1, list(cells), label_text(values[ends[:-1]]) if text else None)

    def locate(self, block: int, row: int) -> str:
        return f"row {block * self._step + row + 1}"


def _numbered_blocks(files: Sequence[Input]) -> Iterator[tuple[Input, int, bytes]]:
    for file in files:
        before = 0
        for data in file.blocks(BLOCK_BYTES):
            yield file, before, data
            before += data.count(b"\n")


def label_text(labels: Array) -> pa.Table:
    return pa.Table.from_arrays([arrow.from_numpy(labels).cast(pa.string())], ["label"])


def _entries(data: bytes) -> tuple[Array, Array, Array]:
    """Where each row starts, and every entry's index and value. A ValueError if the text is not LIBSVM."""
    if b"#" in data or b"qid:" in data:
        data = re.sub(rb"#.*|qid:\d+", b"", data)
    data = spaces_to_tabs(data, quoted=False)
    if b"\n\n" in data or data.startswith(b"\n"):
        data = re.sub(rb"\n\n+", b"\n", data).lstrip(b"\n")
    if not data:
        return np.empty(0), np.empty(0), np.empty(0)
    byte = np.frombuffer(data, np.uint8)
    breaks = (byte == 9) | (byte == 10) | (byte == 58)
    at = np.flatnonzero(breaks)
    offsets = np.append(0, at - np.arange(len(at)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(byte[~breaks])]
    numbers = arrow.floats(pa.Array.from_buffers(pa.large_string(), len(at), buffers))
    after = byte[at]
    before = np.append(10, after[:-1])
    is_index, is_label = after == 58, before == 10
    index = numbers[is_index]
    usable = (index >= 0) & (index <= MAX_INDEX) & (index == index.round())
    if (is_index != (before == 9)).any() or not usable.all() or np.isinf(numbers).any():
        raise ValueError
    values, is_label = numbers[~is_index], is_label[~is_index]
    indices = np.full(len(values), -1, np.int32)
    indices[~is_label] = index
    if ((np.diff(indices) <= 0) & ~is_label[1:]).any():
        order = np.lexsort((indices, is_label.cumsum()))
        indices, values = indices[order], values[order]
        if ((np.diff(indices) == 0) & ~is_label[1:]).any():
            raise ValueError
    return np.flatnonzero(is_label), indices, values
