"""Where the quoted cells of delimited text are. A quote inside a cell, as in 5" nail, opens none."""

import re

import numpy as np

_INSIDE_A_WORD = rb"[0-9A-Za-z.')/%\x80-\xff]"  # a quote after one of these is not at the start of a cell
_IS_INSIDE_A_WORD = np.array([re.match(_INSIDE_A_WORD, bytes([byte])) is not None for byte in range(256)])
_QUOTED_CELL = re.compile(rb'"(?<!%b")(?:[^"]++|"")*+(?:"|\Z)' % _INSIDE_A_WORD)


def quoted_spans(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where each quoted stretch starts, and where it ends. One that is never closed ends past the data."""
    byte = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(byte == ord('"'))
    starts = quotes[::2]
    # Quotes nearly always open and close in turn, which is far quicker to check than to parse them.
    if not _IS_INSIDE_A_WORD[byte[starts[starts > 0] - 1]].any():
        return starts, np.append(quotes[1::2], len(data))[: len(starts)] + 1
    spans = np.array([found.span() for found in _QUOTED_CELL.finditer(data + b" ")], np.intp).reshape(-1, 2)
    return spans[:, 0], spans[:, 1]


def last_record_end(data: bytes, limit: int) -> int:
    """Just past the last line feed before `limit` that is outside quotes, or 0 if there is none."""
    end = data.rfind(b"\n", 0, limit) + 1
    if b'"' not in data:
        return end
    starts, ends = quoted_spans(data)
    while (span := np.searchsorted(starts, end) - 1) >= 0 and ends[span] > end:
        end = data.rfind(b"\n", 0, starts[span]) + 1
    return end


def inside_quotes(data: bytes) -> np.ndarray:
    """A mask of the bytes that are in quoted cells."""
    starts, ends = quoted_spans(data)
    toggles = np.zeros(len(data) + 2, bool)
    toggles[starts] = True
    toggles[ends] ^= True
    return np.logical_xor.accumulate(toggles[: len(data)])
