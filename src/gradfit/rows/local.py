"""This machine's threads, as the workers for Dask collections where there is no cluster."""

import os
import pickle
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from itertools import count
from typing import Any

import dask
import numpy as np
import psutil
from distributed.system import MEMORY_LIMIT

from gradfit.kernels.threads import parallel_map, thread_count
from gradfit.rows.workers import (
    Call,
    Collection,
    Function,
    Handle,
    Packed,
    Workers,
    is_array,
    perform,
    together,
)

_PER_CALL = 1e5  # nanoseconds to hand a call to a thread and make its block


class _OnDisk(Packed):
    """A value in a temporary file that only this user can read, and that goes when this object does."""

    def __init__(self, value: Any) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="gradfit-")
        weakref.finalize(self, os.remove, self._path)
        with open(descriptor, "wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def open(self) -> Any:
        with open(self._path, "rb") as file:
            return pickle.load(file)


def _memory_is_short() -> bool:
    return bool(psutil.Process().memory_info().rss > MEMORY_LIMIT / 2)


def _stored(value: object) -> Handle:
    return _OnDisk(value) if _memory_is_short() else value


class _Shelf:
    """Takes partitions out of a graph as they are computed, and leaves a ticket in the place of each."""

    def __init__(self) -> None:
        self.held: dict[int, Any] = {}
        self._tickets = count()
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, partition: Any, wrap: Function) -> Any:
        ticket = next(self._tickets)
        self.held[ticket] = _stored(partition)
        return wrap(ticket)

    def tickets(self, collection: Collection) -> Collection:
        """Return a collection of one ticket for each partition. Computing it fills the shelf."""
        if not is_array(collection):
            from pandas import Series

            return collection.map_partitions(self, Series, meta=Series([0])[:0], enforce_metadata=False)
        ones = (1,) * collection.ndim
        return collection.map_blocks(
            self, lambda ticket: np.full(ones, ticket), chunks=ones, meta=np.empty((0,) * len(ones), int)
        )


class Threads(Workers):
    """Handles are the values themselves, or temporary files once the process fills half the memory."""

    def __init__(self, n_jobs: int | None, n_partitions: int) -> None:
        self.threads = thread_count(n_jobs)
        self.n_jobs = max(self.threads // n_partitions, 1)

    def persist(self, collections: Sequence[Collection]) -> list[list[Handle]]:
        shelf = _Shelf()
        # The shelf is in this process, so Dask's scheduler of processes cannot fill it.
        scheduler = "sync" if dask.base.get_scheduler() is dask.get else "threads"
        tickets = together(dask.compute, [shelf.tickets(each) for each in collections], scheduler=scheduler)
        return [[shelf.held[ticket] for ticket in np.ravel(each).tolist()] for each in tickets]

    def keep(self, function: Function, calls: Sequence[Call]) -> list[Handle]:
        return parallel_map(lambda call: _stored(perform(call, function)), calls, self.threads)

    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]:
        return parallel_map(lambda call: perform(call, function), calls, self.threads)

    def overhead(self, n_calls: int, n_bytes: float) -> float:
        return _PER_CALL * n_calls
