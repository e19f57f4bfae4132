"""Work on the pieces of a file in threads, with the results in the file's order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gradfit.kernels.threads import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 8  # one thread reads the file and stores the results, and it cannot keep more than this busy


def in_order(work: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Result]:
    """`work` of each item. The threads keep only a few items ahead, so that memory stays flat."""
    threads = min(thread_count(None), MAX_THREADS)
    pool = ThreadPoolExecutor(threads, "gradfit-read")
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
