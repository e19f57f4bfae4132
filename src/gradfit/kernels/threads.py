"""Serial kernels on a pool of threads. Numba's own `parallel=True` is unsafe under threads and `fork`."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

A = TypeVar("A")
T = TypeVar("T")
_SERIAL_BLAS_FROM = 64  # terms; below this BLAS starts no threads
_WORTH_A_THREAD = 60_000  # nanoseconds of work, about what it takes to wake a thread and hear back
_LONGEST_PART = 2e8  # nanoseconds; Ctrl-C has to wait for a part to end
_ALIGNMENT = 8  # rows: a range starts on a whole vector
_MOST_THREADS = 256


def thread_count(n_jobs: int | None) -> int:
    """`n_jobs` as scikit-learn reads it, with None for every core that the process may use."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allowed = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask share out the cores through it
    if n_jobs is None and allowed.isdigit() and int(allowed):
        return min(cores, int(allowed))
    return max(cores + 1 + (n_jobs or -1), 1)


def split(count: int, nanoseconds: float, most: int = 1 << 20) -> list[tuple[int, int]]:
    """Cut `count` rows, whose work takes `nanoseconds` in all, into `most` ranges or fewer.

    The ranges do not depend on the number of threads, so neither do sums over them. Their number grows as the
    square root of the work, so that the cost of handing them out stays a small share of it."""
    if nanoseconds < 4 * _WORTH_A_THREAD or not count:
        return [(0, count)]
    parts = 1
    while 2 * parts <= most:
        worth_doubling = (2 * parts) ** 2 * _WORTH_A_THREAD <= nanoseconds
        if not worth_doubling and nanoseconds <= parts * _LONGEST_PART:
            break
        parts *= 2
    edges = [count * part // parts // _ALIGNMENT * _ALIGNMENT for part in range(parts)] + [count]
    return [(start, stop) for start, stop in pairwise(edges) if start < stop]


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, "gradfit")  # threads start only when none is idle


def parallel_map(function: Callable[[A], T], items: Sequence[A], n_jobs: int | None) -> list[T]:
    """`function` of each item, in order. The calling thread works too."""
    others = min(thread_count(n_jobs), len(items)) - 1 if len(items) > 1 else 0
    if not others:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items)))[::-1]

    def work() -> None:
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        finally:
            waiting.clear()

    futures = [_pool().submit(work) for _ in range(others)]
    try:
        work()
    finally:  # even on Ctrl-C: kernels read memory by address, and must end before their caller lets it go
        for future in futures:
            if not future.cancel():
                future.result()
    return results


def parallel_sum(
    part: Callable[[int, int], np.ndarray], spans: Sequence[tuple[int, int]], n_jobs: int | None
) -> np.ndarray:
    """Add up the new arrays that `part(start, stop)` gives for each span, always in the same order."""
    if len(spans) == 1:
        return part(*spans[0])
    total, *others = parallel_map(lambda span: part(*span), spans, n_jobs)
    for other in others:
        total += other
    return total


class _BlasLimit:
    """BLAS's thread count is one setting for the process, so fits that overlap share one limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limit: Any = None


_blas = _BlasLimit()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to the calling thread: after each call its own spin, on the cores that kernels need."""
    with _blas.lock:
        if not _blas.holders:
            _blas.limit = _controller().limit(limits=1)
        _blas.holders += 1
    try:
        yield
    finally:
        with _blas.lock:
            _blas.holders -= 1
            if not _blas.holders:
                _blas.limit.restore_original_limits()


def serial_blas_for(terms: int) -> AbstractContextManager[None]:
    """`serial_blas`, where a problem is large enough to need it."""
    return serial_blas() if terms > _SERIAL_BLAS_FROM else nullcontext()


def _after_fork() -> None:
    """A child process has none of its parent's threads, and one of them may have held the lock."""
    _pool.cache_clear()
    _blas.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
