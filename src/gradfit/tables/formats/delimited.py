"""CSV and its kin: text with a row on each line."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.text import Text
from gradfit.tables.cells.typed import Typed
from gradfit.tables.formats import ragged
from gradfit.tables.formats.dialect import SEPARATORS, SPACES, Dialect, Trial, after_lines
from gradfit.tables.formats.footer import find_footer, footer_notes, row_after_break, tail_rows
from gradfit.tables.formats.grid import Record, sample
from gradfit.tables.formats.outline import REPEATED_HEADER, find_outline
from gradfit.tables.formats.preamble import Head, read_head
from gradfit.tables.formats.quotes import last_record_end
from gradfit.tables.formats.reader import Facts, Options, Parsed, Reader, Wanted, second_table_advice
from gradfit.tables.formats.splitter import NumberColumns, Splitter
from gradfit.tables.formats.streams import InputFile
from gradfit.tables.names import shorten

PIECE_BYTES = 2 << 20  # with its cells and values, about what one core's cache holds
# Each column costs some Python calls for each piece, so a table wider than this gets longer pieces.
_COLUMNS_PER_PIECE = 256
_MAX_PIECE_GROWTH = 16
_MIN_LAST_PIECE = 1 / 8  # of the usual size: a shorter one joins the piece before, so no footer is split


class _Counts(NamedTuple):
    lines: int
    rows: int


class Delimited(Reader[bytes]):
    """A text file, whose pieces are runs of whole lines."""

    def __init__(self, file: InputFile, options: Options) -> None:
        super().__init__([file], options)
        self.file = file
        head = read_head(file, options.skip_rows)
        best = self._best_trial(head)
        self._dialect, records, grid = best.dialect, best.records, best.grid
        self._outline = outline = find_outline(grid, options.header)
        self.names = outline.names
        self.has_header = outline.header is not None
        self.left_out = outline.left_out
        self.point_is_usual = self._dialect.separator != ";"
        self.note(head.notes + outline.notes)
        body = (record for record, is_data in zip(records, outline.body, strict=True) if is_data)
        titles = None if outline.header is None else outline.header.cells
        self._first_rows = [record for record in body if record.cells != titles and not record.is_marked]
        self._header_line = b""
        if outline.header is not None:
            self._header_line = self._dialect.regular(head.text).split(b"\n")[outline.header.line - 1]
        self._numbers = NumberColumns(grid, outline)
        self.marks = set(self._numbers.marks)
        self._splitter = self._make_splitter()
        self._counts: dict[tuple[int, bool], _Counts] = {}  # of the pieces parsed, by number and `every_row`

    def _best_trial(self, head: Head) -> Trial:
        """The dialect that splits the head best, and the sample that it gives."""
        known = self.options.separator or head.separator
        trials = []
        for separator in [known] if known else SEPARATORS:
            dialect = Dialect(separator, padded=f'{separator} "'.encode() in head.text)
            records = sample(dialect.records(dialect.regular(head.text)), self.options.max_rows)
            if not records:
                if known or separator.encode() in head.text or not head.text.strip():
                    raise self.empty()
                records = [Record(1, [""])]
            self.check_width(max(len(record.cells) for record in records))
            trials.append(Trial(dialect, records))
        return max(trials, key=Trial.score)

    def _make_splitter(self) -> Splitter:
        """A splitter that converts the columns whose decimal mark is beyond doubt."""
        marks = {self.options.decimal} if self.options.decimal else self.marks
        mark = "," if marks == {","} else "."
        bare = self._numbers.bare[mark]
        mark_is_certain = len(marks) == 1 or self._dialect.separator == ","
        if not mark_is_certain:
            point_by_custom = not marks and self.point_is_usual
            bare = bare & ~self._numbers.doubtful if point_by_custom else np.zeros_like(bare)
        return Splitter(self._dialect.delimiter, len(self.names), mark, bare, self._numbers.only_digits)

    def learn(self, marks: set[str]) -> bool:
        self.marks |= marks
        old, new = self._splitter, self._make_splitter()
        if (new.mark, new.bare) != (old.mark, old.bare):
            self._splitter = new
        return bool(old.bare) and (new.mark != old.mark or not old.bare <= new.bare)

    def facts(self) -> Facts:
        separator = self._dialect.separator
        return {
            "format": "text",
            "encoding": self.file.encoding or "utf-8",
            "encoding_guessed_from": self.file.guessed_from,
            "separator": "whitespace" if separator == SPACES else separator,
        }

    def pieces(self, wanted: Wanted) -> Iterator[bytes]:
        if self.options.max_rows is None:
            return self._all_pieces()
        return self._limited(self._all_pieces(), self.options.max_rows, wanted)

    def _all_pieces(self) -> Iterator[bytes]:
        """The text between the header and the footer, in runs of whole lines."""
        growth = min(max(1, len(self.names) // _COLUMNS_PER_PIECE), _MAX_PIECE_GROWTH)
        size = PIECE_BYTES * growth
        to_skip, held = self._outline.first_line - 1, b""
        for data in self.file.lines(size):
            if to_skip > 0:
                data, to_skip = after_lines(data, to_skip), to_skip - data.count(b"\n")
            if held and len(data) > _MIN_LAST_PIECE * size:
                yield held
                held = b""
            held += data
        if last := self._without_footer(held):
            yield last

    def _limited(self, pieces: Iterable[bytes], count: int, wanted: Wanted) -> Iterator[bytes]:
        """The pieces that hold the first `count` rows, of which the last is cut short."""
        for data in pieces:
            rows = list(islice(self._rows(data, wanted), count))
            count -= len(rows)
            if not count:
                rest = after_lines(data, rows[-1].line + rows[-1].height - 1)
                yield data[: len(data) - len(rest)]
                return
            yield data

    def _without_footer(self, data: bytes) -> bytes:
        """The last piece, without any totals and notes below the table."""
        above_tail = data.rsplit(b"\n", tail_rows(self._outline))[0]
        start = last_record_end(data, len(above_tail) + 1) if b"\n" in above_tail else 0
        tail = data[start:]
        records = [record for record in self._dialect.records(self._dialect.regular(tail)) if record.filled]
        if footer := find_footer(records, self._outline):
            self.note(footer_notes(footer))
            data = data[: len(data) - len(after_lines(tail, footer[0].line - 1))]
        return data.rstrip(b"\r\n") + b"\n" if data.strip() else b""

    def parse(self, number: int, content: bytes, wanted: Wanted) -> Parsed:
        data, parsed = self._split(self._dialect.regular(content), wanted)
        if parsed is None or (b'"' in data and parsed.n_rows != data.count(b"\n")):
            self._check_rows(number, data, wanted)
        if parsed is None:
            raise InputError(
                f"{self.label} cannot be split into cells below {self.locate(number, 0, wanted)}."
            )
        n_lines = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
        self._counts[number, wanted.every_row] = _Counts(n_lines, parsed.n_rows)
        if wanted.text and (text := self._splitter.text(data, range(len(self.names)))) is not None:
            return parsed._replace(text=text.rename_columns(self.names))
        return parsed

    def _split(self, data: bytes, wanted: Wanted) -> tuple[bytes, Parsed | None]:
        """Regular text as it had to be cleaned, and its cells. Each step costs more than the last."""
        splitter, has_hash = self._splitter, b"#" in data
        if has_hash and self._outline.numeric[-1]:
            data, n_comments = ragged.without_end_comments(data, self._dialect)
            if n_comments:
                self.note([ragged.COMMENTS])
        parsed = splitter.split(data, wanted)
        if parsed is None or _has_empty_row(parsed) or self._may_repeat_header(parsed, data):
            splitter.expect_gaps()
            cleaned, repeats = self._without_repeats(self._without_empty_rows(data, wanted))
            if repeats:
                self.note([REPEATED_HEADER])
            if parsed is None or cleaned != data:
                data = cleaned
                parsed = splitter.split(data, wanted) or splitter.split_mixed(data, wanted)
        if parsed is None or (has_hash and re.search(rb"(?m)^ *#\s", data)):
            data, notes = ragged.mend(data, self._dialect, len(self.names), wanted.columns, self._first_rows)
            self.note(sorted(notes))
            parsed = splitter.split(data, wanted) or splitter.split_mixed(data, wanted)
        return data, parsed

    def _may_repeat_header(self, parsed: Parsed, data: bytes) -> bool:
        """Whether the header may be among the rows, where only bare numbers would have refused it."""
        has_text = any(isinstance(cells, Text) for cells in parsed.cells)
        return self.has_header and has_text and self._header_line in data

    def _without_empty_rows(self, data: bytes, wanted: Wanted) -> bytes:
        """Rows of nothing but separators as empty lines, unless they are whole and every row is wanted."""
        if len(self.names) == 1:
            return data
        delimiter = re.escape(self._dialect.delimiter.encode())
        cell = rb"[^\n%b]*" % delimiter
        not_whole = rb"(?!(?:%b%b){%d}%b\n)" % (cell, delimiter, len(self.names) - 1, cell)
        empty_row = rb'\n%b(?:[ \t\r%b]|"")+(?=\n)' % (not_whole if wanted.every_row else b"", delimiter)
        return re.sub(empty_row, b"\n", b"\n" + data)[1:]

    def _without_repeats(self, data: bytes) -> tuple[bytes, int]:
        """Repeats of the header as empty lines, and their number. Joined files may each bring their BOM."""
        if not self._header_line or self._header_line + b"\n" not in data:
            return data, 0
        return re.subn(rb"(?m)^(\xef\xbb\xbf)?%b$" % re.escape(self._header_line), b"", data)

    def _rows(self, content: bytes, wanted: Wanted) -> Iterator[Record]:
        """The records of a piece that are rows of data, as `parse` counts them."""
        data, _ = self._without_repeats(self._without_empty_rows(self._dialect.regular(content), wanted))
        width = len(self.names)
        for record in self._dialect.records(data):
            if (record.cells or width == 1) and not (ragged.is_comment(record, width) and record.height == 1):
                yield record

    def _check_rows(self, number: int, data: bytes, wanted: Wanted) -> None:
        """Raise on the first ragged row, or quote that swallows the rows after it."""
        bad_quote = self._dialect.first_bad_quote(data)
        rows = (record for record in self._dialect.records(data) if record.cells or len(self.names) == 1)
        for row, record in enumerate(rows):
            if record.line == bad_quote and any("\n" in cell for cell in record.cells):
                fault = "opens a quote that is not closed where the cell ends"
            elif record.cells and len(record.cells) != len(self.names):
                cells = f"{len(record.cells)} cells" if len(record.cells) > 1 else "one cell"
                fault = f"has {cells} where the table has {len(self.names)} columns"
            else:
                continue
            line = after_lines(data, record.line - 1).partition(b"\n")[0].decode(errors="replace").rstrip()
            remedy = second_table_advice(self.rows_above_break(number, row, wanted)) or (
                "Or overrule with --separator or --skip-rows (in Python, separator=, skip_rows=)."
            )
            raise InputError(
                f"{self.label}, {self.locate(number, row, wanted)} {fault}: {shorten(line)}. "
                f"Correct that line. {remedy}"
            )

    def _pieces_up_to(self, number: int, wanted: Wanted) -> Iterator[bytes]:
        """Read the file again, to find a row among blank lines, comments or cells of several lines."""
        return islice(self.pieces(wanted), number + 1)

    def locate(self, number: int, row: int, wanted: Wanted) -> str:
        counts = [self._counts.get((each, wanted.every_row)) for each in range(number + 1)]
        if (own := counts.pop()) and own.lines == own.rows and all(counts):  # each of its lines is a row
            return f"line {self._outline.first_line + sum(each.lines for each in counts if each) + row}"
        lines_before, content = self._outline.first_line - 1, b""
        for piece in self._pieces_up_to(number, wanted):
            lines_before += content.count(b"\n")
            content = piece
        record = next(islice(self._rows(content, wanted), row, None), Record(1, []))
        return f"line {lines_before + record.line}"

    def rows_above_break(self, number: int, row: int, wanted: Wanted) -> int | None:
        content = next(islice(self.pieces(wanted), number, None), b"")
        records = list(islice(self._rows(content, wanted), row + 1))
        is_apart = np.array([False] + [later.is_apart_from(above) for above, later in pairwise(records)])
        if (first_after := row_after_break(is_apart, len(records) - 1)) is None:
            return None
        earlier = self._pieces_up_to(number - 1, wanted)
        return first_after + sum(1 for piece in earlier for _ in self._rows(piece, wanted))

    def mentions(self, number: int, content: bytes, wanted: Wanted, pattern: str) -> np.ndarray | None:
        if not arrow.matches(arrow.strings([content.decode(errors="replace")]), pattern)[0]:
            return None
        data, _ = self._split(self._dialect.regular(content), wanted)
        if (text := self._splitter.text(data, range(len(self.names)))) is None:
            return None
        found = [arrow.matches(arrow.whole(column), pattern) for column in text.columns]
        return np.asarray(np.any(found, axis=0))


def _has_empty_row(parsed: Parsed) -> bool:
    """Whether some row has no value in any of the parsed columns."""
    empty = np.ones(parsed.n_rows, bool)
    for cells in parsed.cells:
        empty &= np.isnan(cells.values) if isinstance(cells, Typed) else cells.absent[cells.codes]
        if not empty.any():
            return False
    return True
