"""Telling someone who is waiting that the wait is for the compiler, and will not come again."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

_PATIENCE = 1.0  # seconds of compiling, over all the kernels of a process
_TEXT = "gradfit is compiling for this machine, which takes a few seconds. Later runs reuse the result."


def _is_watched() -> bool:
    """Whether output goes to a terminal or a notebook, and none of it to a pipe or a file."""
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    return all(stream is not None and stream.isatty() for stream in (sys.stdout, sys.stderr))


class Notice:
    """Speaks at most once."""

    def __init__(self) -> None:
        self._wanted = True
        self._silenced = False
        self._waited = 0.0

    def silence(self) -> None:
        self._wanted = False
        self._silenced = True

    @property
    def is_heard(self) -> bool:
        """Whether someone is watching, and would take a word on any long wait."""
        return not self._silenced and _is_watched()

    @contextmanager
    def waiting(self, is_compiling: Callable[[], bool]) -> Iterator[None]:
        """Time the wait for a kernel. It does not count unless `is_compiling`: the kernel may be on disk."""
        if not (self._wanted and _is_watched()):
            yield
            return
        started = perf_counter()
        timer = threading.Timer(max(_PATIENCE - self._waited, 0.0), self._speak, [is_compiling])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if is_compiling():
                self._waited += perf_counter() - started

    def _speak(self, is_compiling: Callable[[], bool]) -> None:
        if self._wanted and is_compiling():
            self._wanted = False
            print(_TEXT, file=sys.stderr, flush=True)


NOTICE = Notice()
