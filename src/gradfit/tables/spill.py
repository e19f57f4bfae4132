"""Bytes kept for later: in memory while they are few, then in a temporary file that has no name."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.terms.schema import Array

MEMORY_BYTES = 32 << 20


class Spill:
    """Appended to by one thread, then read at any offset by many."""

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()
        self._file: io.RawIOBase | None = None
        self._lock = threading.Lock()

    def append(self, data: bytes | Array) -> None:
        view = (
            np.ravel(data).view(np.uint8) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        ).data
        self.size += len(view)
        if self.size <= MEMORY_BYTES:
            self._memory += view
            return
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            for rest in (memoryview(self._memory), view):
                while len(rest):
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise InputError(
                f"This table needs a temporary file, which could not be written: {error.strerror or error}. "
                "Free some disk space, or set TMPDIR to a folder that has enough."
            ) from None
        self._memory = bytearray()

    def read_into(self, target: memoryview, offset: int) -> None:
        if self._file is None:
            target[:] = memoryview(self._memory)[offset : offset + len(target)]
            return
        while len(target):
            if hasattr(os, "preadv"):
                count = os.preadv(self._file.fileno(), [target], offset)
            else:
                with self._lock:
                    self._file.seek(offset)
                    count = self._file.readinto(target) or 0
            if not count:
                raise OSError("The table's temporary file was cut short.")
            target, offset = target[count:], offset + count

    def rows(self, ranges: Sequence[tuple[int, int]], width: int, dtype: Any = np.float64) -> Array:
        """Runs of fixed-width rows, one after another."""
        result = np.empty((sum(stop - start for start, stop in ranges), width), dtype)
        target, size, at = result.ravel().view(np.uint8).data, width * result.itemsize, 0
        for start, stop in ranges:
            self.read_into(target[at : (at := at + (stop - start) * size)], start * size)
        return result


class SpillReader(io.RawIOBase):
    """A spill as a file, with a position of its own."""

    def __init__(self, spill: Spill) -> None:
        self._spill, self._at = spill, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._spill.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)[: max(0, self._spill.size - self._at)]
        self._spill.read_into(target, self._at)
        self._at += len(target)
        return len(target)
