"""A list that is worked out only if someone looks at it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")


class Deferred(Sequence[T]):
    """It is pickled and copied as a plain list, so whatever it is worked out from stays behind."""

    def __init__(self, work: Callable[[], list[T]]) -> None:
        self._source: Callable[[], list[T]] | list[T] = work

    @property
    def _items(self) -> list[T]:
        source = self._source
        self._source = items = source if isinstance(source, list) else source()
        return items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> list[T]: ...
    def __getitem__(self, at: int | slice) -> T | list[T]:
        return self._items[at]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._items == list(other)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._items,)
