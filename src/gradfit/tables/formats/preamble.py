"""The head of a text file: what is passed over unread, and the sample that the rest gives."""

import re
from typing import NamedTuple

from gradfit.errors import InputError
from gradfit.tables.formats.dialect import after_lines
from gradfit.tables.formats.quotes import last_record_end
from gradfit.tables.formats.streams import HEAD_BYTES, MAX_LINE_BYTES, InputFile

_MIN_LINES = 50  # that the head must have below what is passed over, however long they are
_MAX_LINES = 1000  # enough for a sample, even with several empty lines to each row
_KEPT_COMMENTS = 4  # the last few may be a header, with its units and a rule under it
# Lines that start with #, unless that begins a cell of one word, such as #12, #id or #N/A.
_COMMENTS = re.compile(rb'(?:[ \t\r]*\n|"?#(?![\w/!?]+"?[,;\t|])[^\n]*\n)*+')


class Head(NamedTuple):
    """The first lines of a text file. Those passed over are left empty, so the rest keep their numbers."""

    text: bytes
    separator: str | None  # as the file itself declares it, in Excel's way
    notes: list[str]


def read_head(file: InputFile, skip_rows: int) -> Head:
    below = _below_skipped(file, skip_rows)
    if re.match(rb'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html|table)', below, re.IGNORECASE):
        raise InputError(f"{file.label} looks like JSON, XML or HTML. Save the table as CSV or Parquet.")
    passed, separator, notes = skip_rows, None, []
    if declared := re.match(rb'\s*"?sep=(.)"?\r?\n', below, re.IGNORECASE):
        passed += declared[0].count(b"\n")
        separator, below = declared[1].decode("latin-1"), below[declared.end() :]
    end = _end_of_comments(below)
    comments = [at for at, line in enumerate(below[:end].split(b"\n")) if line.strip()]
    if len(comments) > _KEPT_COMMENTS and below[end:].strip():
        n_lines = comments[-_KEPT_COMMENTS]
        notes.append(f"Skipped the comments above the table, up to line {passed + n_lines:,}.")
        passed, below = passed + n_lines, after_lines(below, n_lines)
    end = _end_of_comments(below)
    below = b"".join(map(_without_open_quote, below[:end].splitlines(keepends=True))) + below[end:]
    sampled = below[: len(below) - len(after_lines(below, _MAX_LINES))]
    return Head(b"\n" * passed + sampled, separator, notes)


def _without_open_quote(comment: bytes) -> bytes:
    """A quote that a comment never closes would swallow the table."""
    return comment if last_record_end(comment, len(comment)) else comment.replace(b'"', b"'")


def _below_skipped(file: InputFile, skip_rows: int) -> bytes:
    """Enough of the text below the skipped lines to get well past any comments."""
    text, comments_end = bytearray(), 0
    for data in file.lines(HEAD_BYTES):
        text += after_lines(data, skip_rows)
        skip_rows = max(0, skip_rows - data.count(b"\n"))
        comments_end = _end_of_comments(text, comments_end)
        if text.count(b"\n", comments_end) > _MIN_LINES or len(text) > MAX_LINE_BYTES:
            break
    return bytes(text)


def _end_of_comments(text: bytes | bytearray, start: int = 0) -> int:
    found = _COMMENTS.match(text, start)
    return found.end() if found else start
