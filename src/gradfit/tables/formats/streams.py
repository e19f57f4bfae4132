"""From a path or standard input to its bytes, unpacked, and then to runs of whole UTF-8 lines."""

import codecs
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.formats.encodings import GUESSES, first_foreign_cell, guess_encoding, is_wide
from gradfit.tables.formats.quotes import last_record_end
from gradfit.tables.spill import Spill, SpillReader

MAX_LINE_BYTES = 64 << 20  # room for 200,000 long cells, and a stop to a file that has no line ends
HEAD_BYTES = 256 << 10  # what is read to find a file's format and outline
_START_BYTES = 4096
_PIPE_BYTES = 1 << 20
_MAX_QUOTED_BYTES = 8 << 20  # a quote that is still open after this much is a mistake, and not a long cell
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY&SY": "bz2",
    rb"\xfd7zXZ\x00": "lzma",
    rb"\x28\xb5\x2f\xfd": "zstd",
}


class _Stamp(NamedTuple):
    """What tells one state of a file from another. Its clock is too coarse to do so alone."""

    size: int
    modified: int
    start: bytes


class InputFile:
    """A file that can be read again from its start, even if it is a pipe."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path = path
        self.label = "standard input" if path == "-" else path
        self.encoding = encoding  # None for as long as the text has been ASCII
        self.guessed_from = ""  # if the encoding is only a guess, a cell as it reads under that guess
        self._copy: Spill | None = None
        with self._explained():
            if path == "-" or not stat.S_ISREG(os.stat(path).st_mode):
                self._copy = _copy_of_pipe(path)
        self._stamp = self._take_stamp()
        magics = (name for magic, name in _COMPRESSIONS.items() if re.match(magic, self._stamp.start))
        self.compression = next(magics, None)
        with self.open() as stream:
            self.start = stream.read(_START_BYTES)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self.label}: {cause}.") from None

    def _open_packed(self) -> BinaryIO:
        return io.BufferedReader(SpillReader(self._copy)) if self._copy else open(self.path, "rb")

    def _take_stamp(self) -> _Stamp:
        with self._explained(), self._open_packed() as file:
            start = file.read(_START_BYTES)
            if self._copy:
                return _Stamp(self._copy.size, 0, start)
            status = os.fstat(file.fileno())
            return _Stamp(status.st_size, status.st_mtime_ns, start)

    def check_unchanged(self) -> None:
        """What was learned of the file when it was scanned, such as its columns' order, must still hold."""
        if self._take_stamp() != self._stamp:
            raise InputError(f"{self.label} has changed since it was scanned. Scan it again.")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The file's bytes, unpacked. A fault in reading them becomes an InputError."""
        with self._explained(), self._open_packed() as file, _unpacked(file, self.compression) as stream:
            yield stream

    def _decoded(self, size: int) -> Iterator[bytes]:
        """The text as UTF-8, about `size` bytes at a time. ASCII is passed on as it is, without a copy."""
        wide = is_wide(self.start)
        decoder = None
        offset = 0
        with self.open() as stream:
            runs = iter(lambda: stream.read(size) + stream.readline(size), b"")
            for data in chain(runs, [b""]):  # the empty one flushes the decoder
                plain = not wide and data.isascii()
                if decoder is None and not plain:
                    decoder = codecs.getincrementaldecoder(self.encoding or self._guess(data, wide))()
                if decoder is None or (plain and self.encoding == "utf-8" and not decoder.getstate()[0]):
                    text = data
                else:
                    text = self._decode(decoder, data, offset)
                yield text if offset else text.removeprefix(codecs.BOM_UTF8)
                offset += len(data)

    def _guess(self, data: bytes, wide: bool) -> str:
        self.encoding = guess_encoding(data, wide)
        if self.encoding in GUESSES:
            self.guessed_from = first_foreign_cell(data, self.encoding)
        return self.encoding

    def _decode(self, decoder: codecs.IncrementalDecoder, data: bytes, offset: int) -> bytes:
        try:
            return decoder.decode(data, final=not data).encode()
        except UnicodeError as error:
            raise InputError(
                f"{self.label} is not valid {self.encoding} text, near byte "
                f"{offset + getattr(error, 'start', 0):,}. Name its encoding with --encoding "
                "(in Python, encoding=), or save it as UTF-8."
            ) from None

    def lines(self, size: int) -> Iterator[bytes]:
        """Runs of about `size` bytes of UTF-8, each ending with a line feed that is outside quotes."""
        rest = b""
        for text in self._decoded(size):
            data = _with_line_feeds(rest + text)
            if len(data) > MAX_LINE_BYTES and not 0 <= data.find(b"\n") <= MAX_LINE_BYTES:
                raise InputError(
                    f"{self.label} has a line longer than {MAX_LINE_BYTES >> 20} MiB, the limit."
                )
            end = last_record_end(data, len(data))
            if len(data) - end > _MAX_QUOTED_BYTES:
                end = data.rfind(b"\n") + 1
            rest = data[end:]
            if end:
                yield data[:end]
        if rest := rest.rstrip(b"\x1a\0"):  # old programs end a file with Ctrl-Z, or pad it
            yield rest if rest.endswith(b"\n") else rest + b"\n"


def _copy_of_pipe(path: str) -> Spill:
    copy = Spill()
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe:
        while data := pipe.read(_PIPE_BYTES):
            copy.append(data)
    return copy


@contextmanager
def _unpacked(file: BinaryIO, compression: str | None) -> Iterator[BinaryIO]:
    """Python can be built without bz2 or lzma, so each is imported only for a file that needs it."""
    faults: tuple[type[Exception], ...] = ()
    with ExitStack() as stack:
        stream: object = file
        if compression == "gzip":
            import gzip

            stream = stack.enter_context(gzip.open(file))
        elif compression == "bz2":
            import bz2

            stream = stack.enter_context(bz2.open(file))
        elif compression == "lzma":
            import lzma

            stream, faults = stack.enter_context(lzma.open(file)), (lzma.LZMAError,)
        elif compression == "zstd":
            stream = stack.enter_context(io.BufferedReader(pa.CompressedInputStream(file, "zstd")))
        try:
            yield cast(BinaryIO, stream)
        except faults as error:
            raise OSError(str(error)) from None


def _with_line_feeds(data: bytes) -> bytes:
    """A carriage return alone ends a line too. One at the very end may yet be followed by a line feed."""
    if b"\r" not in data:
        return data
    byte = np.frombuffer(data, np.uint8)
    alone = (byte[:-1] == ord("\r")) & (byte[1:] != ord("\n"))
    return re.sub(rb"\r(?=[^\n])", b"\n", data) if alone.any() else data
