"""Bytes kept for later: in memory while they are few, then in a temporary file that has no name."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gradfit.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Runs: TypeAlias = Sequence[tuple[int, int]]  # of rows, each from its start to just before its stop

MEMORY_BYTES = 32 << 20  # small beside the interpreter itself, yet most files never touch the disk


class Spill:
    """A store of bytes that one thread appends to, and that many then read at any offset."""

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()
        self._file: io.RawIOBase | None = None
        self._lock = threading.Lock()

    def append(self, data: bytes | np.ndarray) -> None:
        """Add bytes, or an array's values row by row."""
        view = np.ravel(data).view(np.uint8).data if isinstance(data, np.ndarray) else memoryview(data)
        self.size += len(view)
        if self.size <= MEMORY_BYTES:
            self._memory += view
            return
        try:
            self._write(memoryview(self._memory))
            self._write(view)
        except OSError as error:
            raise InputError(
                f"This table needs a temporary file, which could not be written: {error.strerror or error}. "
                "Free some disk space, or set TMPDIR to a folder that has enough."
            ) from None
        self._memory = bytearray()

    def _write(self, data: memoryview) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        while len(data):
            written = self._file.write(data)
            data = data[written:]

    def read_into(self, target: memoryview, offset: int) -> None:
        """Fill `target` with the bytes from `offset` on."""
        if self._file is None:
            target[:] = memoryview(self._memory)[offset : offset + len(target)]
            return
        while len(target):
            if hasattr(os, "preadv"):
                count = os.preadv(self._file.fileno(), [target], offset)
            else:  # on Windows, threads take turns at the file's one position
                with self._lock:
                    self._file.seek(offset)
                    count = self._file.readinto(target) or 0
            if not count:
                raise OSError("The table's temporary file was cut short.")
            target = target[count:]
            offset += count

    def rows(self, runs: Runs, width: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Runs of rows that were appended with `width` values each, one run after another."""
        result = np.empty((sum(stop - start for start, stop in runs), width), dtype)
        target = result.ravel().view(np.uint8).data
        row_bytes = width * result.itemsize
        for start, stop in runs:
            size = (stop - start) * row_bytes
            self.read_into(target[:size], start * row_bytes)
            target = target[size:]
        return result


class SpillReader(io.RawIOBase):
    """A spill as a file, with a position of its own."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        bases = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._spill.size}
        self._position = bases[whence] + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        remaining = max(0, self._spill.size - self._position)
        target = memoryview(buffer)[:remaining]
        self._spill.read_into(target, self._position)
        self._position += len(target)
        return len(target)
