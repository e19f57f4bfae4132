"""Finding the column that a user or a model names."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

from gradfit.errors import InputError
from gradfit.tables.terms.schema import fold


def shorten(text: str, limit: int = 60) -> str:
    """`text` quoted for a message, with control characters escaped."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listing(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(shorten, names[:limit])) + more


def several(value: Any) -> list[Any]:
    """None, one column or many, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _loosely(name: str) -> str:
    return fold(name).lstrip("# ")  # numpy.savetxt starts its header with "# "


class Names:
    """A table's column names. An exact name wins, then one in another case or padding, then a position."""

    def __init__(self, names: Sequence[str], owner: str, first_position: int = 1) -> None:
        self.names, self.owner, self.first_position = names, owner, first_position
        self._exact = dict(zip(names, range(len(names)), strict=True))

    @cached_property
    def _loose(self) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        for at, key in enumerate(map(_loosely, self.names)):
            found[key] = None if key in found else at
        return found

    def find(self, name: str) -> int | None:
        return self._exact[name] if name in self._exact else self._loose.get(_loosely(name))

    def resolve(self, column: object) -> int:
        """The index, from 0, of a column given by its name or position."""
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise InputError(f"A column is given by its name or position, not by {column!r}.")
        name = str(column)
        if (at := self.find(name)) is not None:
            return at
        if name.strip().isdecimal() and len(name) < 12:
            first, last = self.first_position, len(self.names) + self.first_position - 1
            if first <= int(name) <= last:
                return int(name) - first
            raise InputError(f"{self.owner} has no column {int(name)}: positions run from {first} to {last}.")
        raise self._absent(name, "")

    def match(self, wanted: Sequence[str], why: str = ", which the model needs") -> list[int]:
        """The indices of a model's columns."""
        found: dict[int, str] = {}
        for name in wanted:
            at = self.find(name)
            if at is None or at in found:
                raise self._absent(found[at] if at is not None and name in self._exact else name, why)
            found[at] = name
        return list(found)

    def _absent(self, name: str, why: str) -> InputError:
        from difflib import get_close_matches

        key, known = fold(name), {fold(other): other for other in self.names[:20_000]}
        close = get_close_matches(key, known, 1) or [other for other in known if key and key in other]
        guess = f" Did you mean {shorten(known[close[0]])}?" if close else ""
        return InputError(
            f"{self.owner} has no column {shorten(name)}{why}.{guess} Its columns are {listing(self.names)}."
        )
