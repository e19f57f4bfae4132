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

_PARTITION_BYTES = 1 << 28  # assumed until one is measured: twice the size that Dask aims at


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
    """Run one call, and return an `InputError` in place of raising it.

    Bad input is then a result like any other, and the first in the table's order is the one that is raised.
    """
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
    """Whatever holds the partitions and runs functions on them."""

    threads: int  # in all
    n_jobs: int  # for one call

    @abstractmethod
    def persist(self, collections: Sequence[Collection]) -> list[list[Handle]]:
        """Return a handle for each partition of each collection. What they share is computed once."""

    @abstractmethod
    def keep(self, function: Function, calls: Sequence[Call]) -> list[Handle]:
        """Run the calls, and return a handle for each result."""

    @abstractmethod
    def _results(self, function: Function, calls: Sequence[Call], n_bytes: float) -> list[Any]:
        """Run the calls, and return each result, or its `InputError`."""

    @abstractmethod
    def overhead(self, n_calls: int, n_bytes: float) -> float:
        """Return what a round of calls costs beyond their own work, in nanoseconds of one thread."""

    def share(self, value: object) -> Handle:
        """Return a handle for a value that many calls take."""
        return value

    def run(self, function: Function, calls: Sequence[Call], n_bytes: float = _PARTITION_BYTES) -> list[Any]:
        """Run the calls, and bring their results here. `n_bytes` is about what one call reads."""
        results = self._results(function, calls, n_bytes)
        for result in results:
            if isinstance(result, InputError):
                raise result
        return results


def together(compute: Function, collections: Sequence[Collection], **options: Any) -> list[Any]:
    """Apply `dask.compute` or `dask.persist` to the arrays in one graph, and to the frames in another.

    Beside an array, Dask would plan each frame on its own, and repeat the work that they share.
    """
    arrays = iter(compute(*(each for each in collections if is_array(each)), **options))
    frames = iter(compute(*(each for each in collections if not is_array(each)), **options))
    return [next(arrays if is_array(each) else frames) for each in collections]
