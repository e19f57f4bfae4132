"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Numba notices a change only in a kernel's own file, and kernels here call across files. Their cached code
# is therefore filed under a name that changes with any file that they are compiled from.
_PACKAGE = Path(__file__).parent.parent
_SOURCES = [*sorted(_PACKAGE.glob("kernels/*.py")), _PACKAGE / "problem/loss.py", _PACKAGE / "optimizers.py"]
_VERSION = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """A function that Python calls: it releases the GIL, and is cached on disk."""
    function.__qualname__ += f"_{_VERSION:08x}"
    try:
        return cast(F, numba.njit(nogil=True, cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no writable cache folder: compile in each process
        return cast(F, numba.njit(nogil=True, **_OPTIONS)(function))


def inner(function: F) -> F:
    """A function that only kernels call. It is spared reference counting, so it must not make an array, nor
    return one, not even a view."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def allocating(function: F) -> F:
    """A function that only kernels call, and that makes or returns arrays."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))
