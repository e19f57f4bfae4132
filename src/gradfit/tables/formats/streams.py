"""From a path or standard input to blocks of whole UTF-8 lines."""

import codecs
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.spill import Spill, SpillReader

MAX_LINE_BYTES = 64 << 20
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030")
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY&SY": "bz2", rb"\xfd7zXZ\x00": "lzma"}


class Input:
    """A file that can be read again from its start, even if it is a pipe."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        self.path, self.encoding = path, encoding
        self.label = "standard input" if path == "-" else path
        self.compression: str | None = None
        self._copy: Spill | None = None
        try:
            if path == "-" or not stat.S_ISREG(os.stat(path).st_mode):
                self._copy = Spill()
                with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe:
                    while data := pipe.read(1 << 20):
                        self._copy.append(data)
            self.size = self._copy.size if self._copy else os.path.getsize(path)
        except OSError as error:
            raise InputError(f"Cannot read {self.label}: {error.strerror}.") from None
        start = self._first_bytes()
        self.compression = next(
            (name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None
        )
        self.start = self._first_bytes() if self.compression else start

    def _first_bytes(self) -> bytes:
        with self.open() as file:
            data: bytes = file.read(16)
            return data

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The decompressed bytes. A fault in reading them becomes an InputError."""
        module = import_module(self.compression) if self.compression else None
        try:
            with (
                io.BufferedReader(SpillReader(self._copy)) if self._copy else open(self.path, "rb") as file,
                module.open(file) if module else nullcontext(file) as stream,
            ):
                yield stream
        except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)) as error:
            raise InputError(
                f"Cannot read {self.label}: {getattr(error, 'strerror', None) or error}."
            ) from None

    def _decoded(self, size: int) -> Iterator[bytes]:
        decoder, offset = None, 0
        with self.open() as file:
            data = file.read(size) + file.readline(size)
            wide = data[:200].count(0) > len(data[:200]) // 4
            while data or decoder:
                plain = not wide and data.isascii()
                if decoder is None and not plain:
                    self.encoding = self.encoding or _detect(data, wide)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                try:
                    direct = decoder is None or (
                        plain and self.encoding in ENCODINGS[:2] and not decoder.getstate()[0]
                    )
                    text = data if direct or decoder is None else decoder.decode(data, not data).encode()
                except UnicodeError as error:
                    raise InputError(
                        f"{self.label} is not valid {self.encoding} text, near byte "
                        f"{offset + getattr(error, 'start', 0):,}. Name its encoding with --encoding "
                        "(in Python, encoding=), or save it as UTF-8."
                    ) from None
                yield text if offset else text.removeprefix(codecs.BOM_UTF8)
                if not data:
                    return
                offset, data = offset + len(data), file.read(size) + file.readline(size)

    def blocks(self, size: int) -> Iterator[bytes]:
        """Blocks of about `size` bytes, each ending with a line feed that is outside quotes."""
        rest = b""
        for data in self._decoded(size):
            data = rest + data
            if b"\r" in data:
                byte = np.frombuffer(data, np.uint8)
                if ((byte[:-1] == 13) & (byte[1:] != 10)).any():  # a carriage return alone ends a line too
                    data = re.sub(rb"\r(?=[^\n])", b"\n", data)
            if len(data) > MAX_LINE_BYTES and not 0 <= data.find(b"\n") <= MAX_LINE_BYTES:
                raise InputError(
                    f"{self.label} has a line longer than {MAX_LINE_BYTES >> 20} MiB, the limit."
                )
            cut = _last_record_end(data)
            rest = data[cut:]
            if cut:
                yield data[:cut]
        if rest := rest.rstrip(b"\x1a\0"):
            yield rest if rest.endswith(b"\n") else rest + b"\n"


def _detect(data: bytes, wide: bool) -> str:
    import chardet

    # ASCII says nothing, so the sample is the lines that are not.
    if not wide and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = b"\n".join(line for line in data.splitlines() if not line.isascii()).replace(b"\0", b"")
    found = chardet.detect(data, include_encodings=ENCODINGS, max_bytes=50_000)["encoding"]
    return codecs.lookup(found or "utf-8").name


def _last_record_end(data: bytes) -> int:
    end = last = data.rfind(b"\n") + 1
    if b'"' not in data:
        return last
    quotes = data.count(b'"', 0, end)
    for _ in range(1000):
        if quotes % 2 == 0:
            return end if end or len(data) < 8 << 20 else last
        start = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', start, end), start
    return last  # a lone quote, as in 5" nail, and no cell of so many lines
