"""The workers of a `distributed.Client`."""

import math
import pickle
import uuid
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle
import dask
import numpy as np
from dask.core import flatten
from distributed import Client, Future, futures_of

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

_TASK_SHARE = 8  # a task holds all its partitions at once, in 1/8 of its thread's memory at most
_USUAL_MEMORY = 1 << 31  # for each thread of a worker that has no limit
_INLINE_BYTES = 1 << 16  # anything larger that every call needs goes to each worker once
_ROUND_TRIP, _PER_TASK, _PER_CALL = 5e6, 6e5, 1e5  # nanoseconds that the scheduler takes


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


def _perform_all(calls: list[Call], function: _Parcel) -> bytes:
    """Run several calls as one task. Their results go back as one string of bytes, which is sent fastest."""
    return pickle.dumps([perform(call, function) for call in calls], pickle.HIGHEST_PROTOCOL)


def _futures_of(collection: Collection) -> list[Future | None]:
    """Return the future of each partition, or None for one that is not persisted."""
    known = {future.key: future for future in futures_of(collection)}
    keys = list(flatten(collection.__dask_keys__()))
    if not is_array(collection):  # a frame's keys are other names for those of its futures
        graph = collection.__dask_graph__()
        keys = [key if key in known else getattr(graph[key], "target", graph[key]) for key in keys]
    return [known.get(key) for key in keys]


class Traffic(NamedTuple):
    """What one round trip took, without Dask's own messages."""

    tasks: int
    sent: int  # bytes
    received: int


class _Task(NamedTuple):
    worker: str | None  # the address of the one that holds its data, if any does yet
    argument: Any


class Cluster(Workers):
    """Handles are futures. The scheduler knows how each was made, and makes it again if its worker dies."""

    def __init__(self, client: Client, n_jobs: int | None) -> None:
        workers = client.scheduler_info(n_workers=-1).get("workers", {})
        limited = [worker for worker in workers.values() if worker["memory_limit"]]
        thread_bytes = min(
            (each["memory_limit"] / each["nthreads"] for each in limited), default=_USUAL_MEMORY
        )
        self._client = client
        self._threads = {address: worker["nthreads"] for address, worker in workers.items()}
        self._task_bytes = thread_bytes / _TASK_SHARE
        self._latest: list[Future] = []
        self.n_jobs = n_jobs or 1
        self.threads = max(sum(self._threads.values()), 1)
        self.traffic: list[Traffic] = []

    def persist(self, collections: Sequence[Collection]) -> list[list[Handle]]:
        # An array that is persisted already is read in place. Persisting a frame again costs nothing.
        handles = [_futures_of(each) if is_array(each) else [None] for each in collections]
        lazy = [at for at, futures in enumerate(handles) if None in futures]
        for at, persisted in zip(lazy, together(dask.persist, [collections[at] for at in lazy]), strict=True):
            handles[at] = _futures_of(persisted)
        return handles

    def share(self, value: object) -> Handle:
        parcel = _Parcel(cloudpickle.dumps(value))
        if len(parcel.content) <= _INLINE_BYTES:
            return parcel
        return self._client.submit(_Parcel, parcel.content, pure=False)

    def keep(self, function: Function, calls: Sequence[Call]) -> list[Handle]:
        worker_of = {at: worker for worker, places in self._by_worker(calls).items() for at in places}
        tasks = [_Task(worker_of[at], call) for at, call in enumerate(calls)]
        return self._submit(perform, tasks, _Parcel(cloudpickle.dumps(function)))

    def overhead(self, n_calls: int, n_bytes: float) -> float:
        n_tasks = self._count_tasks(n_calls, n_bytes, self.threads)
        idle_threads = min(self.threads, n_calls)
        return (_ROUND_TRIP + _PER_TASK * n_tasks + _PER_CALL * n_calls) * idle_threads

    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]:
        parcel = _Parcel(cloudpickle.dumps(function))
        tasks: list[_Task] = []
        order: list[int] = []  # of the calls, as the tasks hold them
        for worker, places in self._by_worker(calls).items():
            n_tasks = self._count_tasks(len(places), n_bytes, self._threads.get(worker, len(places)))
            tasks += [_Task(worker, [calls[at] for at in group]) for group in np.array_split(places, n_tasks)]
            order += places
        # The last round's futures are let go only now, so that their message does not hold this one back.
        self._latest = self._submit(_perform_all, tasks, parcel)
        answers = self._client.gather(self._latest)
        sent_to_each = sum(len(each.content) for each in (parcel, *calls[0]) if isinstance(each, _Parcel))
        self.traffic.append(Traffic(len(tasks), sent_to_each * len(tasks), sum(map(len, answers))))
        results = (result for answer in answers for result in pickle.loads(answer))
        by_place = dict(zip(order, results, strict=True))
        return [by_place[at] for at in range(len(calls))]

    def _by_worker(self, calls: Sequence[Call]) -> dict[str | None, list[int]]:
        """Group the calls' places by the worker that holds their first argument, or by None if none does."""
        futures = [call[0] for call in calls if isinstance(call[0], Future)]
        holders = self._client.who_has(futures) if futures else {}
        places: dict[str | None, list[int]] = defaultdict(list)
        for at, call in enumerate(calls):
            candidates = holders.get(call[0].key, ()) if isinstance(call[0], Future) else ()
            least_busy = min(candidates, key=lambda worker: len(places.get(worker, ())), default=None)
            places[least_busy].append(at)
        return places

    def _count_tasks(self, n_calls: int, n_bytes: float, threads: int) -> int:
        """Return as few tasks as keep the threads equally busy, since the scheduler charges by the task."""
        tasks_a_thread = max(math.ceil(n_calls * n_bytes / (threads * self._task_bytes)), 1)
        return min(threads * tasks_a_thread, n_calls)

    def _submit(self, runner: Function, tasks: list[_Task], parcel: _Parcel) -> list[Future]:
        """Send all the tasks as one graph, since the client holds a second message back for up to 10 ms."""
        name = f"gradfit-{runner.__name__.strip('_')}-{uuid.uuid4().hex}"
        keys = [(name, at) for at in range(len(tasks))]
        preferred = {key: [task.worker] for key, task in zip(keys, tasks, strict=True) if task.worker}
        with dask.annotate(workers=defaultdict(list, preferred).__getitem__, allow_other_workers=True):
            return list(
                self._client.map(runner, [task.argument for task in tasks], key=keys, function=parcel)
            )
