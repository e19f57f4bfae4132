"""Which encoding a file's text is in, and whether it is text at all."""

import codecs
import math
import re
from itertools import islice

GUESSES = ("cp1252", "gb18030")  # unlike Unicode's encodings, these cannot be told apart in a short text
_NARROW = ["utf_8", "cp1252", "gb18030"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be"]
_HEAD_BYTES = 4096
_SAMPLE_LINES = 200
_CONTROLS = bytes([*range(9), *range(14, 26), *range(28, 32)])  # but for white space, Ctrl-Z and escape
# A tenth of random bytes are control characters. Text has none, or a few by accident.
_MAX_CONTROL_SHARE = 0.02
_MAX_STRAY_CONTROLS = 3


def is_wide(head: bytes) -> bool:
    """Whether text takes two bytes a character. Digits and separators then make half its bytes zero."""
    start = head[:_HEAD_BYTES].rstrip(b"\0")
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or 4 * start.count(0) > len(start)


def is_binary(head: bytes, separator: str | None) -> bool:
    """Whether the first bytes of a file, in an encoding that extends ASCII, cannot be text."""
    start = head[:_HEAD_BYTES].rstrip(b"\0").replace((separator or " ").encode(), b" ")
    controls = len(start) - len(start.translate(None, _CONTROLS))
    return controls > max(_MAX_STRAY_CONTROLS, _MAX_CONTROL_SHARE * len(start))


def guess_encoding(data: bytes, wide: bool) -> str:
    """The encoding under which `data` is least garbled. Valid UTF-8 is never an accident, so it wins."""
    from charset_normalizer import from_bytes

    head = data[: min(_HEAD_BYTES, len(data) - len(data) % 2)] if wide else _foreign_lines(data)
    candidates = _WIDE if wide else _NARROW
    found = from_bytes(head, steps=1, chunk_size=len(head), threshold=math.inf, cp_isolation=candidates)
    ranks = [(match.encoding != "utf_8", match.chaos, match.encoding) for match in found]
    return codecs.lookup(min(ranks)[-1] if ranks else "utf-8").name


def _foreign_lines(data: bytes) -> bytes:
    """The first lines that are not ASCII, which reads alike in all these encodings."""
    return b"\n".join(islice((line for line in data.splitlines() if not line.isascii()), _SAMPLE_LINES))


def first_foreign_cell(data: bytes, encoding: str) -> str:
    """The first cell that is not ASCII, from which a reader can judge the encoding."""
    cells = re.split(r'[,;|"\t\n]', _foreign_lines(data).decode(encoding, "replace"))
    return next((cell.strip() for cell in cells if not cell.isascii()), "")
