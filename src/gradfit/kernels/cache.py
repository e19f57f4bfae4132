"""Compiled kernels on disk. Whatever has happened to the files, the worst outcome is to compile again.

Numba's own cache numbers a function's signatures in an index. Two processes can take the same number at once,
which leaves one's code under the other's signature, and a damaged file raises an error or is run as it is.
Here there is no index. Each signature has a file of its own, which starts with a digest of its contents and
of all that they were compiled for. So a file that is torn, stale or misplaced is simply not used.
"""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Kernels call across files, and compile the functions and tuples of these others too.
_PACKAGE = Path(__file__).parent.parent
_OTHER_SOURCES = ("optimizers.py", "problem/basis.py", "problem/deviance.py", "problem/loss.py")
_SOURCES = [*sorted(_PACKAGE.glob("kernels/*.py")), *(_PACKAGE / name for name in _OTHER_SOURCES)]
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
_DIGEST_BYTES = hashlib.sha256().digest_size
_NAME_DIGITS = 12  # of a key's digest: few, for Windows' short paths, and a clash only costs a compilation


class _Files:
    """One kernel's files. A `key` is Numba's: the types of the arguments, the processor and the bytecode."""

    def __init__(self, folder: str, stem: str) -> None:
        self._folder = Path(folder)
        self._stem = stem

    def load(self, key: object) -> object | None:
        try:
            contents = self._path(key).read_bytes()
        except OSError:
            return None
        digest, code = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
        return pickle.loads(code) if digest == _digest(key, code) else None

    def save(self, key: object, compiled: object) -> None:
        code = serialize.dumps(compiled)
        self._path(key).write_bytes(_digest(key, code) + code)

    def _path(self, key: object) -> Path:
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:_NAME_DIGITS]
        return self._folder / f"{self._stem}.{name}.nbc"


def _digest(key: object, code: bytes) -> bytes:
    return hashlib.sha256(repr((key, _VERSION, numba.__version__)).encode() + code).digest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, in the folder that Numba chooses, with the files described above.

    Making one raises `RuntimeError` if no folder can be written to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base)

    def load_overload(self, signature: object, context: object) -> object:
        """Numba's own method first imports all that compiling needs, which is a tenth of a short command's
        time. Compiled code needs only the allocator."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # the disk is full, or the file is another user's
            super().save_overload(signature, compiled)
