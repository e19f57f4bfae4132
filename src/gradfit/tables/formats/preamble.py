"""The head of a text file: what is passed over unread, and the lines that are left for a sample."""

import re
from itertools import groupby
from typing import NamedTuple

from gradfit.errors import InputError
from gradfit.tables.formats.dialect import after_lines
from gradfit.tables.formats.quotes import last_record_end
from gradfit.tables.formats.streams import HEAD_BYTES, MAX_LINE_BYTES, InputFile

_MIN_LINES = 50  # that the head must have besides comments, however long they are
_MAX_LINES = 1000  # enough for a sample, even with several empty lines to each row
_KEPT_COMMENTS = 4  # the last few of a run may be a header, with its units and a rule under it
_MARKED = re.compile(rb'[ \t]*"?#')
_MARKED_CELL = re.compile(rb'"?#(\d|[\w/!?]+"?[,;\t|])')  # such as #12, #ff0000 or #N/A: it may start a row
_NUMBER_CELL = re.compile(rb'(?:^|[,;\t| "])[-+]?\.?\d')


class Head(NamedTuple):
    """The first lines of a text file. Those passed over are left empty, so the rest keep their numbers."""

    text: bytes
    separator: str | None  # as the file itself declares it, in Excel's way
    notes: list[str]


def read_head(file: InputFile, skip_rows: int) -> Head:
    """The head of a file, without its first `skip_rows` lines or the bulk of any long run of comments."""
    text = _below_skipped(file, skip_rows)
    if re.match(rb'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html|table)', text, re.IGNORECASE):
        raise InputError(f"{file.label} looks like JSON, XML or HTML. Save the table as CSV or Parquet.")
    separator = None
    if declared := re.match(rb'\s*"?sep=(.)"?\r?\n', text, re.IGNORECASE):
        skip_rows += declared[0].count(b"\n")
        separator, text = declared[1].decode("latin-1"), text[declared.end() :]
    lines = _first_lines(text)
    notes = []
    for run in _runs_of_comments(lines):
        passed, kept = run[:-_KEPT_COMMENTS], run[-_KEPT_COMMENTS:]
        for at in passed:
            lines[at] = b"\n"
        for at in kept:
            lines[at] = _inert(lines[at])
        if passed:
            first, last = skip_rows + passed[0] + 1, skip_rows + passed[-1] + 1
            notes.append(f"Skipped the comments on lines {first:,} to {last:,}.")
    return Head(b"\n" * skip_rows + b"".join(lines), separator, notes)


def _inert(comment: bytes) -> bytes:
    """A comment that cannot pass for a row, or open a quote that swallows the table."""
    if _MARKED_CELL.match(comment) and _NUMBER_CELL.search(comment):
        comment = comment.replace(b"#", b"# ", 1)
    return comment if last_record_end(comment, len(comment)) else comment.replace(b'"', b"'")


def _below_skipped(file: InputFile, skip_rows: int) -> bytes:
    """Enough of the text below the skipped lines to get well past any comments."""
    text, n_lines = b"", 0
    for data in file.lines(HEAD_BYTES):
        below = after_lines(data, skip_rows)
        skip_rows = max(0, skip_rows - data.count(b"\n"))
        text += below
        n_lines += sum(1 for line in _first_lines(below) if not _is_comment(line))
        if n_lines > _MIN_LINES or len(text) > MAX_LINE_BYTES:
            break
    return text


def _first_lines(text: bytes) -> list[bytes]:
    """The lines of `text`, up to as many as a sample needs besides comments."""
    lines: list[bytes] = []
    n_others = 0
    for line in re.finditer(rb".*\n", text):
        lines.append(line[0])
        if not _is_comment(line[0]):
            n_others += 1
        if n_others == _MAX_LINES:
            break
    return lines


def _is_comment(line: bytes) -> bool:
    return bool(_MARKED.match(line)) and not _MARKED_CELL.match(line)


def _runs_of_comments(lines: list[bytes]) -> list[list[int]]:
    """The indices of the comments, in runs that only empty lines break.

    A line such as #key,value could be a row. It is a comment only at the top, above a header and its rows."""
    filled = [at for at, line in enumerate(lines) if line.strip()]
    n_marked = next((count for count, at in enumerate(filled) if not _MARKED.match(lines[at])), len(filled))
    top, rest = filled[:n_marked], filled[n_marked:]
    if len(rest) < 2 or _NUMBER_CELL.search(lines[rest[0]]) or not _NUMBER_CELL.search(lines[rest[1]]):
        top, rest = [], filled
    runs = groupby(rest, key=lambda at: _is_comment(lines[at]))
    return [top, *(list(run) for is_comment, run in runs if is_comment)]
