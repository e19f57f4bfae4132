"""A mapping and a list whose costly entries are made only if someone asks for them."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from typing import Any, TypeVar, overload

Value = TypeVar("Value")


class LazyMapping(Mapping[str, Value]):
    """Naming 100,000 levels takes longer than fitting them, and a summary seldom shows them."""

    def __init__(self, known: dict[str, Value], make_all: Callable[[], dict[str, Value]]) -> None:
        """`make_all` gives every entry, with the `known` ones among them."""
        self._known, self._make_all = known, make_all

    @cached_property
    def _all(self) -> dict[str, Value]:
        return self._make_all()

    def __getitem__(self, name: str) -> Value:
        return self._known[name] if name in self._known else self._all[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def items(self) -> ItemsView[str, Value]:
        return self._all.items()

    def values(self) -> ValuesView[Value]:
        return self._all.values()

    def __repr__(self) -> str:
        return repr(self._all)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Value]]]:
        return dict, (self._all,)


class LazyList(Sequence[Value]):
    """It is pickled and copied as a plain list, so whatever it is worked out from stays behind."""

    def __init__(self, work: Callable[[], list[Value]]) -> None:
        self._source: Callable[[], list[Value]] | list[Value] = work

    @property
    def _items(self) -> list[Value]:
        source = self._source
        self._source = items = source if isinstance(source, list) else source()
        return items

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, at: int) -> Value: ...
    @overload
    def __getitem__(self, at: slice) -> list[Value]: ...
    def __getitem__(self, at: int | slice) -> Value | list[Value]:
        return self._items[at]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._items == list(other)

    def __repr__(self) -> str:
        return repr(self._items)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._items,)
