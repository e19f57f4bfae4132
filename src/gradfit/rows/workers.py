"""Where the partitions of Dask collections are kept and worked on: a cluster, or this machine's threads.

A *handle* stands for a value that the workers hold. A *call* is a list of arguments, any of which may be a
handle; it runs where its first argument is.
"""

import math
import os
import pickle
import tempfile
import uuid
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import cloudpickle
import dask
import numpy as np
from dask.core import flatten

from gradfit.errors import InputError
from gradfit.kernels.threads import parallel_map, thread_count

Call = list[Any]
Function = Callable[..., Any]
_TASK_SHARE = 8  # a task holds all its partitions at once, in 1/8 of its thread's memory at most
_USUAL_MEMORY = 1 << 31  # for each thread of a worker that has no limit
_INLINE_BYTES = 1 << 16  # anything larger that every call needs goes to each worker once
_ROUND_TRIP, _PER_TASK = 1e7, 6e5  # nanoseconds that the scheduler takes


def is_array(collection: Any) -> bool:
    """Whether a Dask collection is an array, and not a frame or a series."""
    return hasattr(type(collection), "chunks")


class Packed(ABC):
    """A value that is unpacked where it is used."""

    @abstractmethod
    def open(self) -> Any: ...


class _Parcel(Packed):
    """Pickled once for all its tasks. The scheduler passes it on without importing what is inside."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.content,)

    @cached_property
    def _value(self) -> Any:
        return pickle.loads(self.content)

    def open(self) -> Any:
        return self._value


class _OnDisk(Packed):
    def __init__(self, value: Any) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="gradfit-")
        weakref.finalize(self, os.remove, self._path)
        with open(descriptor, "wb") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)

    def open(self) -> Any:
        with open(self._path, "rb") as file:
            return pickle.load(file)


def _perform(call: Call, function: Any) -> Any:
    """Bad input is a result like any other, so that the first in the table's order is the one raised."""
    function, *arguments = (each.open() if isinstance(each, Packed) else each for each in (function, *call))
    for argument in arguments:
        if isinstance(argument, InputError):
            return argument
    try:
        with np.errstate(all="ignore"):  # overflow and NaN are found in the sums, and explained
            return function(*arguments)
    except InputError as error:
        return error.with_traceback(None)


def _perform_all(calls: list[Call], function: Any) -> bytes:
    return pickle.dumps([_perform(call, function) for call in calls], pickle.HIGHEST_PROTOCOL)


class Workers(ABC):
    threads: int  # in all
    n_jobs: int  # for one call

    @abstractmethod
    def persist(self, collections: Sequence[Any]) -> list[list[Any]]:
        """A handle for each partition of each collection. What they have in common is computed once."""

    @abstractmethod
    def keep(self, function: Function, calls: Sequence[Call]) -> list[Any]:
        """A handle for the result of each call."""

    @abstractmethod
    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]: ...

    @abstractmethod
    def overhead(self, n_calls: int, n_bytes: float) -> float:
        """What a round of calls costs beyond their own work, in nanoseconds of one thread."""

    def share(self, value: Any) -> Any:
        """A handle for a value that many calls take."""
        return value

    def run(
        self, function: Function, calls: Sequence[Call], n_bytes: float = _USUAL_MEMORY / _TASK_SHARE
    ) -> list[Any]:
        """The result of each call, brought here. `n_bytes` is about what one call reads."""
        results = self._results(function, calls, n_bytes)
        for result in results:
            if isinstance(result, InputError):
                raise result
        return results


def workers_for(n_jobs: int | None, n_partitions: int) -> Workers:
    """Those that Dask itself would compute on."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return Cluster(client, n_jobs) if hasattr(client, "who_has") else Threads(n_jobs, n_partitions)


def _together(compute: Function, collections: Sequence[Any], **options: Any) -> list[Any]:
    """The arrays in one graph, and the frames in another: beside an array, Dask plans each frame on its own."""
    results: dict[int, Any] = {}
    for kind in (True, False):
        places = [at for at, each in enumerate(collections) if is_array(each) == kind]
        results.update(zip(places, compute(*(collections[at] for at in places), **options), strict=True))
    return [results[at] for at in range(len(collections))]


class Traffic(NamedTuple):
    """Of one round trip, without Dask's own messages."""

    tasks: int
    sent: int  # bytes
    received: int


class Cluster(Workers):
    """Handles are futures. The scheduler knows how each was made, and makes it again if its worker dies."""

    def __init__(self, client: Any, n_jobs: int | None) -> None:
        self._client, self.n_jobs = client, n_jobs or 1
        known = client.scheduler_info(-1).get("workers", {})
        self._threads = {address: worker["nthreads"] for address, worker in known.items()}
        memory = (each["memory_limit"] / each["nthreads"] for each in known.values() if each["memory_limit"])
        self._task_bytes = min(memory, default=_USUAL_MEMORY) / _TASK_SHARE
        self.threads = max(sum(self._threads.values()), 1)
        self.traffic: list[Traffic] = []

    def persist(self, collections: Sequence[Any]) -> list[list[Any]]:
        from distributed import futures_of

        def futures(collection: Any) -> list[Any]:
            known = {future.key: future for future in futures_of(collection)}
            keys = list(flatten(collection.__dask_keys__()))
            if not is_array(collection):  # a frame's keys are other names for those of its futures
                graph = collection.__dask_graph__()
                keys = [key if key in known else getattr(graph[key], "target", graph[key]) for key in keys]
            return [known.get(key) for key in keys]

        found = [futures(each) if is_array(each) else [None] for each in collections]
        lazy = [at for at, handles in enumerate(found) if None in handles]
        for at, persisted in zip(
            lazy, _together(dask.persist, [collections[at] for at in lazy]), strict=True
        ):
            found[at] = futures(persisted)
        return found

    def share(self, value: Any) -> Any:
        parcel = _Parcel(cloudpickle.dumps(value))
        if len(parcel.content) <= _INLINE_BYTES:
            return parcel
        return self._client.submit(_Parcel, parcel.content, pure=False)

    def _by_worker(self, calls: Sequence[Call]) -> dict[str | None, list[int]]:
        """The calls whose first argument each worker holds; under None, those that wait for theirs."""
        from distributed import Future

        futures = [call[0] for call in calls if isinstance(call[0], Future)]
        holders = self._client.who_has(futures) if futures else {}
        homes: dict[str | None, list[int]] = defaultdict(list)
        for at, call in enumerate(calls):
            found = holders.get(call[0].key, ()) if isinstance(call[0], Future) else ()
            homes[min(found, key=lambda worker: len(homes.get(worker, ())), default=None)].append(at)
        return homes

    def _tasks(self, n_calls: int, n_bytes: float, threads: int) -> int:
        """As few as keep the threads equally busy: the scheduler charges by the task."""
        return min(threads * max(math.ceil(n_calls * n_bytes / (threads * self._task_bytes)), 1), n_calls)

    def _submit(self, perform: Function, items: list[Any], parcel: _Parcel, home: str | None) -> Any:
        place = {"workers": [home], "allow_other_workers": True} if home else {}
        name = f"gradfit{perform.__name__}-{uuid.uuid4().hex}"
        keys = [(name, at) for at in range(len(items))]
        return self._client.map(perform, items, key=keys, function=parcel, **place)

    def keep(self, function: Function, calls: Sequence[Call]) -> list[Any]:
        parcel, kept = _Parcel(cloudpickle.dumps(function)), dict[int, Any]()
        for home, places in self._by_worker(calls).items():
            futures = self._submit(_perform, [calls[at] for at in places], parcel, home)
            kept.update(zip(places, futures, strict=True))
        return [kept[at] for at in range(len(calls))]

    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]:
        parcel, order, futures = _Parcel(cloudpickle.dumps(function)), [], []
        for home, places in self._by_worker(calls).items():
            tasks = self._tasks(len(places), n_bytes, self._threads.get(home, len(places)))
            groups = [group.tolist() for group in np.array_split(places, tasks)]
            futures += self._submit(
                _perform_all, [[calls[at] for at in group] for group in groups], parcel, home
            )
            order += places
        answers = self._client.gather(futures)
        sent = sum(len(each.content) for each in (parcel, *calls[0]) if isinstance(each, _Parcel))
        self.traffic.append(Traffic(len(futures), sent * len(futures), sum(map(len, answers))))
        results = dict(zip(order, (each for answer in answers for each in pickle.loads(answer)), strict=True))
        return [results[at] for at in range(len(calls))]

    def overhead(self, n_calls: int, n_bytes: float) -> float:
        tasks = self._tasks(n_calls, n_bytes, self.threads)
        return (_ROUND_TRIP + _PER_TASK * tasks) * min(self.threads, n_calls)


def _memory_is_short() -> bool:
    import psutil
    from distributed.system import MEMORY_LIMIT

    return bool(psutil.Process().memory_info().rss > MEMORY_LIMIT / 2)


def _stored(value: Any) -> Any:
    return _OnDisk(value) if _memory_is_short() else value


class _Shelf:
    """Takes partitions out of a graph as they are computed, and leaves a ticket in the place of each."""

    def __init__(self) -> None:
        self.held: dict[int, Any] = {}
        self._tickets, self._token = count(), uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, partition: Any, wrap: Function) -> Any:
        self.held[ticket := next(self._tickets)] = _stored(partition)
        return wrap(ticket)

    def tickets(self, collection: Any) -> Any:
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

    def persist(self, collections: Sequence[Any]) -> list[list[Any]]:
        shelf, serial = _Shelf(), dask.base.get_scheduler() is dask.get
        tickets = _together(
            dask.compute,
            [shelf.tickets(each) for each in collections],
            scheduler="sync" if serial else "threads",
        )
        return [[shelf.held[ticket] for ticket in np.ravel(each).tolist()] for each in tickets]

    def keep(self, function: Function, calls: Sequence[Call]) -> list[Any]:
        return parallel_map(lambda call: _stored(_perform(call, function)), calls, self.threads)

    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]:
        return parallel_map(lambda call: _perform(call, function), calls, self.threads)

    def overhead(self, n_calls: int, n_bytes: float) -> float:
        return 1e5 * n_calls
