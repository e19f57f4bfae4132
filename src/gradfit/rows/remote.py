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
from distributed import Future, futures_of

from gradfit.rows.workers import Call, Function, Packed, Workers, is_array, perform, together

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


def _perform_all(calls: list[Call], function: Any) -> bytes:
    return pickle.dumps([perform(call, function) for call in calls], pickle.HIGHEST_PROTOCOL)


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
        self._latest: list[Any] = []

    def persist(self, collections: Sequence[Any]) -> list[list[Any]]:
        def futures(collection: Any) -> list[Any]:
            known = {future.key: future for future in futures_of(collection)}
            keys = list(flatten(collection.__dask_keys__()))
            if not is_array(collection):  # a frame's keys are other names for those of its futures
                graph = collection.__dask_graph__()
                keys = [key if key in known else getattr(graph[key], "target", graph[key]) for key in keys]
            return [known.get(key) for key in keys]

        found = [futures(each) if is_array(each) else [None] for each in collections]
        lazy = [at for at, handles in enumerate(found) if None in handles]
        for at, persisted in zip(lazy, together(dask.persist, [collections[at] for at in lazy]), strict=True):
            found[at] = futures(persisted)
        return found

    def share(self, value: Any) -> Any:
        parcel = _Parcel(cloudpickle.dumps(value))
        if len(parcel.content) <= _INLINE_BYTES:
            return parcel
        return self._client.submit(_Parcel, parcel.content, pure=False)

    def _by_worker(self, calls: Sequence[Call]) -> dict[str | None, list[int]]:
        """The calls whose first argument each worker holds; under None, those that wait for theirs."""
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

    def _submit(self, task: Function, placed: list[tuple[str | None, Any]], parcel: _Parcel) -> list[Any]:
        """One graph for all the workers: the client holds a second message back for up to 10 ms."""
        name = f"gradfit-{task.__name__.strip('_')}-{uuid.uuid4().hex}"
        homes = defaultdict(list, {(name, at): [home] if home else [] for at, (home, _) in enumerate(placed)})
        with dask.annotate(workers=homes.__getitem__, allow_other_workers=True):
            return list(
                self._client.map(task, [item for _, item in placed], key=list(homes), function=parcel)
            )

    def keep(self, function: Function, calls: Sequence[Call]) -> list[Any]:
        homes = {at: home for home, places in self._by_worker(calls).items() for at in places}
        placed = [(homes[at], call) for at, call in enumerate(calls)]
        return self._submit(perform, placed, _Parcel(cloudpickle.dumps(function)))

    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]:
        parcel, order, placed = _Parcel(cloudpickle.dumps(function)), [], []
        for home, places in self._by_worker(calls).items():
            tasks = self._tasks(len(places), n_bytes, self._threads.get(home, len(places)))
            placed += [(home, [calls[at] for at in group]) for group in np.array_split(places, tasks)]
            order += places
        # The last round's futures are let go only now, so that their message does not hold this one back.
        futures = self._latest = self._submit(_perform_all, placed, parcel)
        answers = self._client.gather(futures)
        sent = sum(len(each.content) for each in (parcel, *calls[0]) if isinstance(each, _Parcel))
        self.traffic.append(Traffic(len(futures), sent * len(futures), sum(map(len, answers))))
        results = dict(zip(order, (each for answer in answers for each in pickle.loads(answer)), strict=True))
        return [results[at] for at in range(len(calls))]

    def overhead(self, n_calls: int, n_bytes: float) -> float:
        tasks = self._tasks(n_calls, n_bytes, self.threads)
        return (_ROUND_TRIP + _PER_TASK * tasks + _PER_CALL * n_calls) * min(self.threads, n_calls)
