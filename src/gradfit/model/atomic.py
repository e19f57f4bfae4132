"""Writing a file whole or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well. An OSError names `path`."""
    given = os.path.expanduser(os.fspath(path))
    try:
        mode = os.stat(given).st_mode if os.path.exists(given) else None
        if mode is not None and not stat.S_ISREG(mode):  # a pipe or a device cannot be replaced
            with open(given, "wb") as file:
                yield file
            return
        if mode is not None and not os.access(given, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        final = os.path.realpath(given) if os.path.islink(given) else given
        temporary = os.path.join(os.path.dirname(final), f".gradfit-{os.urandom(6).hex()}.tmp")
        try:
            with open(temporary, "xb") as file:
                if mode is not None:
                    os.chmod(temporary, stat.S_IMODE(mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, final)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, given) from None
