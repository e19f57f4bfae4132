"""CSV and its kin. pyarrow splits the cells, and converts only columns of bare numbers."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.coded import Cells, Typed
from gradfit.tables.cells.text import MISSING, NO_VALUE, Text
from gradfit.tables.formats.layout import (
    REPEATED_HEADER,
    Grid,
    Row,
    find_footer,
    find_layout,
    footer_notes,
    sample,
)
from gradfit.tables.formats.source import Options, Parsed, Source
from gradfit.tables.formats.streams import MAX_LINE_BYTES, Input
from gradfit.tables.names import shorten
from gradfit.tables.terms.schema import Array

BLOCK_BYTES = 2 << 20
COMPILED_BYTES = 16 << 20  # a smaller file would not repay loading the compiled parser
SPACES = " "
_NULLS = sorted({form for word in MISSING + NO_VALUE for form in (word, word.upper(), word.title())})


class Block(NamedTuple):
    number: int
    data: bytes


def spaces_to_tabs(data: bytes, quoted: bool = True) -> bytes:
    """One tab for each run of spaces and tabs, none at the ends of lines, and quoted text untouched."""
    byte = np.frombuffer(data, np.uint8)
    space = (byte == 32) | (byte == 9) | (byte == 13)
    if quoted and b'"' in data:
        space &= ~np.logical_xor.accumulate(byte == 34)
    keep = ~space
    keep[1:] |= ~(space | (byte == 10))[:-1]
    byte = np.where(space, np.uint8(9), byte)[keep]
    return bytes(byte.data).replace(b"\t\n", b"\n")


def _records(data: bytes, delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Rows with their line numbers, the slow way: for the two ends of a file, and for messages."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", "replace", newline="\n")
    reader, line = csv.reader(lines, delimiter=delimiter, strict=strict), 1
    try:
        for cells in reader:
            yield Row(line, cells, reader.line_num + 1 - line)
            line = reader.line_num + 1
    except csv.Error:
        yield Row(-line, [])


def _after_lines(data: bytes, count: int) -> bytes:
    *skipped, rest = data.split(b"\n", min(count, len(data)))
    return rest if len(skipped) == count else b""


class Delimited(Source):
    def __init__(self, file: Input, options: Options) -> None:
        super().__init__(file, options)
        head, skip = b"", options.skip_rows
        for block in file.blocks(1 << 18):
            head += block
            if head.count(b"\n") > skip + 50 or len(head) > MAX_LINE_BYTES:
                break
        if head[:4096].count(0) > len(head[:4096]) // 3 or head.startswith((b"%PDF", b"\x89PNG")):
            raise InputError(f"{file.label} is not a table in a known format: CSV, Parquet, Excel or LIBSVM.")
        head = b"\n" * skip + _after_lines(head, skip)
        if re.match(rb'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html|table)', head, re.IGNORECASE):
            raise InputError(f"{file.label} looks like JSON, XML or HTML. Save the table as CSV or Parquet.")
        declared = re.match(rb'\s*"?sep=(.)"?\r?\n', head, re.IGNORECASE)
        known = options.separator or (declared and declared[1].decode("latin-1"))
        if declared:
            head = b"\n" * declared[0].count(b"\n") + head[declared.end() :]
        _, self.separator, self._padded, rows, grid = max(
            (
                self._try(head, separator)
                for separator in ([known] if known else ("\t", ";", "|", ",", SPACES))
            ),
            key=lambda trial: trial[0],
        )
        self.layout = layout = find_layout(rows, grid or Grid(rows), options.header)
        self.names, self.has_header = layout.names, layout.header is not None
        self.row_labels, self.marks = layout.row_labels, set(layout.marks)
        self.point_is_usual = self.separator != ";"
        self.note(layout.notes)
        self._delimiter = "\t" if self.separator == SPACES else self.separator
        self._header_line = b""
        if layout.header is not None:
            self._header_line = self._regular(head).split(b"\n", layout.header.line)[layout.header.line - 1]
        self._size = min(max(BLOCK_BYTES, len(self.names) * BLOCK_BYTES >> 8), 16 * BLOCK_BYTES)
        self._keys = [str(at) for at in range(len(self.names))]
        self._mark, self._bare = self._bare_columns()
        self._nulls = ["", "NA"]  # the full list slows pyarrow by a tenth, so it waits for a need
        self._dirty: set[int] = set()  # bare at first, but not further down

    def _regular(self, data: bytes) -> bytes:
        """Text in the one form that both splitters read alike."""
        if self.separator == SPACES:
            return spaces_to_tabs(data)
        if self._padded:
            return re.sub(rb"(?<=%b) +(?=\")" % re.escape(self.separator.encode()), b"", data)
        return data

    def _try(self, head: bytes, separator: str) -> tuple[float, str, bool, list[Row], Grid | None]:
        """Score a separator by how alike the rows' lengths are, and by how many cells become numbers."""
        self.separator, self._padded = separator, f'{separator} "'.encode() in head
        lines = b"\n".join(head.split(b"\n", self.options.skip_rows + 1000)[:-1]) + b"\n"
        rows = sample(_records(self._regular(lines), "\t" if separator == SPACES else separator))
        if not rows:
            if separator.encode() in head or self.options.separator or not head.strip():
                raise self.empty()
            rows = [Row(1, [""])]
        self.check_width(max(len(row.cells) for row in rows))
        alone = sum(len(row.cells) == 1 for row in rows) / len(rows)
        if alone > 0.8:
            return 0.04 * alone + 0.001 * (separator == ","), separator, self._padded, rows, None
        grid = Grid(rows)
        share = grid.valued[grid.whole].sum() / max(1, (~grid.blank[grid.whole]).sum())
        score = grid.whole.mean() * (0.8 * share if separator == SPACES else share + 0.1)
        return float(score), separator, self._padded, rows, grid

    def _bare_columns(self) -> tuple[str, set[int]]:
        """The decimal mark, and the columns that pyarrow may convert because it is beyond doubt for them."""
        marks = {self.options.decimal} if self.options.decimal else self.marks
        mark = "," if marks == {","} else "."
        bare = self.layout.bare.get(mark, {})
        if len(marks) == 1 or self.separator == ",":
            return mark, set(bare)
        return mark, {
            at for at, doubtful in bare.items() if not doubtful and not marks and self.point_is_usual
        }

    def learn(self, marks: set[str]) -> bool:
        self.marks |= marks
        mark, bare = self._mark, self._bare
        self._mark, self._bare = self._bare_columns()
        return bool(bare) and (mark != self._mark or not bare <= self._bare)

    def facts(self) -> dict[str, Any]:
        separator = "whitespace" if self.separator == SPACES else self.separator
        return {"format": "text", "encoding": self.file.encoding or "utf-8", "separator": separator}

    def blocks(self, wanted: Sequence[int] | None = None) -> Iterator[Block]:
        skip, number, held = self.layout.first_line - 1, 0, b""
        for data in self.file.blocks(self._size):
            if skip > 0:
                data, skip = _after_lines(data, skip), skip - data.count(b"\n")
            if held and len(data) > self._size // 8:  # the last block must hold all of a footer
                yield Block(number, held)
                number, held = number + 1, b""
            held += data
        if held := self._without_footer(held):
            yield Block(number, held)

    def _without_footer(self, data: bytes) -> bytes:
        lines = data.rsplit(b"\n", max(15, 4000 // len(self.names)))
        start = len(lines[0]) + 1 if b"\n" in lines[0] else 0
        while data.count(b'"', start) % 2 and start:
            start = data.find(b"\n", start) + 1
        tail = data[start:]
        rows = [row for row in _records(self._regular(tail), self._delimiter) if row.filled]
        if footer := find_footer(rows, self.layout):
            self.note(footer_notes(footer))
            data = data[: len(data) - len(_after_lines(tail, footer[0].line - 1))]
        return data.rstrip(b"\r\n") + b"\n" if data.strip() else b""

    def _without_gaps(self, data: bytes) -> bytes:
        """Rows with no cells, and repeats of the header, as empty lines."""
        if len(self.names) > 1:
            mark = re.escape(self._delimiter.encode())
            whole = rb"(?!(?:[^\n%b]*%b){%d}[^\n%b]*\n)" % (mark, mark, len(self.names) - 1, mark)
            gap = rb'\n%b(?:[ \t\r%b]|"")+(?=\n)' % (whole * self.keeps_empty_rows, mark)
            data = re.sub(gap, b"\n", b"\n" + data)[1:]
        if self._header_line and self._header_line + b"\n" in data:
            data, count = re.subn(rb"(?m)^(\xef\xbb\xbf)?%b$" % re.escape(self._header_line), b"", data)
            self.note([REPEATED_HEADER] * bool(count))
        return data

    def _split(self, data: bytes, wanted: Sequence[int], bare: Collection[int]) -> pa.Table:
        number, text = pa.float64(), pa.string()
        types = {self._keys[at]: number if at in bare else text for at in wanted}
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=self._keys, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=len(self.names) > 1,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                include_columns=list(types),
                null_values=self._nulls,
                decimal_point=self._mark,
            ),
        )

    def parse(
        self, block: Block, wanted: Sequence[int], exact: Collection[int], text: bool = False
    ) -> Parsed:
        data = self._regular(block.data)
        parsed = self._cells(data, wanted, exact)
        if parsed is None or _has_gap(parsed) or self._may_repeat_header(parsed, data):
            self._nulls = _NULLS
            if (cleaned := self._without_gaps(data)) != data:
                data, parsed = cleaned, None
            parsed = parsed or self._cells(data, wanted, exact, persist=True)
        if parsed is None or (b'"' in data and parsed.rows != data.count(b"\n")):
            self._check(block, data)
        if parsed is None:
            raise InputError(
                f"{self.file.label} cannot be split into cells below {self.locate(block.number, 0)}."
            )
        if text:
            return parsed._replace(
                text=self._split(data, range(len(self.names)), ()).rename_columns(self.names)
            )
        return parsed

    def mentions(self, block: Block, pattern: str) -> Array | None:
        if not arrow.matches(arrow.strings([block.data.decode(errors="replace")]), pattern)[0]:
            return None
        return arrow.rows_matching(self.parse(block, [0], {0}, True).text.columns, pattern)

    def _may_repeat_header(self, parsed: Parsed, data: bytes) -> bool:
        words = self.has_header and any(isinstance(cells, Text) for cells in parsed.cells)
        return words and self._header_line in data

    def _cells(
        self, data: bytes, wanted: Sequence[int], exact: Collection[int], persist: bool = False
    ) -> Parsed | None:
        bare = self._bare.difference(self._dirty, exact)
        if wanted and self.file.size > COMPILED_BYTES and bare.issuperset(wanted):
            from gradfit.tables.formats.bare import read_bare

            rows = read_bare(data, self._delimiter, self._mark, len(self.names), wanted)
            if rows is not None:
                return Parsed(len(rows), [Typed("number", column) for column in rows.T], None, rows)
        for attempt in range(5):
            try:
                table = self._split(data, wanted or [0], bare)
            except pa.ArrowInvalid as error:
                column = re.match(r"In CSV column #(\d+)", str(error))
                if not (persist and column):
                    return None
                self._dirty = self._dirty | {int(column[1])}
                bare = bare - self._dirty if attempt < 3 else set()
                continue
            arrays = [arrow.whole(table.column(self._keys[at])) for at in wanted]
            cells: list[Cells] = [
                Typed("number", arrow.floats(array)) if at in bare else Text(array)
                for at, array in zip(wanted, arrays, strict=True)
            ]
            return Parsed(table.num_rows, cells)
        return None

    def _check(self, block: Block, data: bytes) -> None:
        """Raise on the first ragged row, or quote that swallows the rows after it."""
        lines = data.split(b"\n")
        closed = re.sub(rb'" +(?=[\r\n%b])' % re.escape(self._delimiter.encode()), b'"', data)
        broken = next(
            (-row.line for row in _records(closed, self._delimiter, strict=True) if row.line < 0), 0
        )
        for row in _records(data, self._delimiter):
            if row.line == broken and any("\n" in cell for cell in row.cells):
                fault = "opens a quote that is not closed where the cell ends"
            elif row.cells and len(row.cells) != len(self.names):
                cells = f"{len(row.cells)} cells" if len(row.cells) > 1 else "one cell"
                fault = f"has {cells} where the table has {len(self.names)} columns"
            else:
                continue
            raise InputError(
                f"{self.file.label}, line {self._find(block.number)[0] + row.line} {fault}: "
                f"{shorten(lines[row.line - 1].decode(errors='replace').rstrip())}. Correct that line. "
                "Or overrule with --separator or --skip-rows (in Python, separator=, skip_rows=)."
            )

    def _find(self, number: int) -> tuple[int, bytes]:
        """The lines before a block, and its text. They are counted only when a message needs them."""
        before, data = self.layout.first_line - 1, b""
        for block in islice(self.blocks(), number + 1):
            before, data = before + data.count(b"\n"), block.data
        return before, data

    def locate(self, block: int, row: int) -> str:
        before, data = self._find(block)
        records = _records(self._without_gaps(self._regular(data)), self._delimiter)
        found = next(islice((r for r in records if r.cells or len(self.names) == 1), row, None), Row(1, []))
        return f"line {before + abs(found.line)}"


def _has_gap(parsed: Parsed) -> bool:
    """Whether some row has no value in any of the parsed columns."""
    gap = np.ones(parsed.rows, bool)
    for cells in parsed.cells:
        gap &= np.isnan(cells.values) if isinstance(cells, Typed) else cells.absent[cells.codes]
        if not gap.any():
            return False
    return True
