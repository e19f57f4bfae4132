"""Where the partitions of Dask collections are kept and worked on: a cluster, or this machine's threads.

A *handle* stands for a value that the workers hold. A *call* is a list of arguments, any of which may be a
handle; it runs where its first argument is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradfit.errors import InputError

Collection: TypeAlias = Any  # a Dask array, frame or series
Handle: TypeAlias = Any
Call = list[Any]
Function = Callable[..., Any]


def is_collection(values: object) -> bool:
    """Whether the values are a Dask array, frame or series."""
    return hasattr(type(values), "__dask_graph__") and hasattr(type(values), "npartitions")


def is_array(collection: Collection) -> bool:
    """Whether a Dask collection is an array, and not a frame or a series."""
    return hasattr(type(collection), "chunks")


class Packed(ABC):
    """A value that is unpacked where it is used."""

    @abstractmethod
    def open(self) -> Any: ...


def perform(call: Call, function: Any) -> Any:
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

    def run(self, function: Function, calls: Sequence[Call], n_bytes: float = 1 << 28) -> list[Any]:
        """The result of each call, brought here. `n_bytes` is about what one call reads."""
        results = self._results(function, calls, n_bytes)
        for result in results:
            if isinstance(result, InputError):
                raise result
        return results


def together(compute: Function, collections: Sequence[Any], **options: Any) -> list[Any]:
    """The arrays in one graph, the frames in another: beside an array, Dask plans each frame on its own."""
    results: dict[int, Any] = {}
    for kind in (True, False):
        places = [at for at, each in enumerate(collections) if is_array(each) == kind]
        results.update(zip(places, compute(*(collections[at] for at in places), **options), strict=True))
    return [results[at] for at in range(len(collections))]
