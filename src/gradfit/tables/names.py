"""Finding the column that a user or a model names, and quoting names in messages."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

from gradfit.errors import InputError
from gradfit.tables.spelling import fold, fold_zeros

# No column, one, or several, each given by its name or its position.
ColumnChoice: TypeAlias = str | int | Iterable[str | int] | None

NEEDED_BY_MODEL = ", which the model needs"  # follows the name of a column that a table lacks

_MAX_POSITION_DIGITS = 11  # a longer number can only be meant as a name
_MAX_NAMES_COMPARED = 20_000  # the search for a near miss takes about a second at this size


def shorten(text: str, limit: int = 60) -> str:
    """`text` quoted for a message, with control characters escaped."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listing(names: Sequence[str], limit: int = 12) -> str:
    """The first `limit` names, quoted for a message, and how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(shorten, names[:limit])) + more


def one_or_more(given: object) -> list[Any]:
    """An argument that may be one item or a collection of them, as a list. A string is one item."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]


def several(choice: ColumnChoice) -> list[str | int]:
    """The columns of a choice, as a list."""
    return [] if choice is None else one_or_more(choice)


def unnamed(at: int) -> str:
    """What a file's column is called if it has no name. `at` counts from 0."""
    return f"column{at + 1}"


def positional_names(count: int) -> tuple[str, ...]:
    """What an array's columns are called."""
    return tuple(f"x{j}" for j in range(count))


def check_distinct(names: Sequence[str], owner: str) -> None:
    """Refuse a table in which two columns share a name. `owner` is what the message calls it."""
    if len(set(names)) < len(names):
        twice = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"{owner} has more than one column called {listing(twice)}. Rename or drop one.")


def _loosely(name: str) -> str:
    return fold_zeros(name).lstrip("# ")  # numpy.savetxt starts its header with "# "


class Names:
    """A table's column names. An exact name wins, then one in another case or padding, then a position."""

    def __init__(self, names: Sequence[str], owner: str, first_position: int = 1, doubt: str = "") -> None:
        """`owner` is what messages call the table, and `doubt` a sentence on why a name may be misread."""
        self.names = names
        self._owner = owner
        self._first_position = first_position
        self._doubt = doubt
        self._exact = dict(zip(names, range(len(names)), strict=True))

    @cached_property
    def _loose(self) -> dict[str, int | None]:
        """Each loose spelling's column, or None where two columns share it."""
        found: dict[str, int | None] = {}
        for at, key in enumerate(map(_loosely, self.names)):
            found[key] = None if key in found else at
        return found

    def find(self, name: str) -> int | None:
        """The index of the column with this name, if there is one."""
        if name in self._exact:
            return self._exact[name]
        return self._loose.get(_loosely(name))

    def resolve(self, column: object) -> int:
        """The index, from 0, of a column given by its name or position."""
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise InputError(f"A column is given by its name or position, not by {column!r}.")
        name = str(column)
        if (at := self.find(name)) is not None:
            return at
        if not name.strip().isdecimal() or len(name) > _MAX_POSITION_DIGITS:
            raise self._no_such_column(name, "")
        position, first = int(name), self._first_position
        last = first + len(self.names) - 1
        if not first <= position <= last:
            raise InputError(f"{self._owner} has no column {position}: positions run from {first} to {last}.")
        return position - first

    def match(self, wanted: Sequence[str], why: str = NEEDED_BY_MODEL) -> list[int]:
        """The index of each wanted name. No column serves for two of them."""
        found: dict[int, str] = {}
        for name in wanted:
            at = self.find(name)
            if at is None:
                raise self._no_such_column(name, why)
            if at in found:
                inexact = found[at] if name in self._exact else name
                raise self._no_such_column(inexact, why)
            found[at] = name
        return list(found)

    def _no_such_column(self, name: str, why: str) -> InputError:
        from difflib import get_close_matches

        key = fold(name)
        known = {fold(other): other for other in self.names[:_MAX_NAMES_COMPARED]}
        close = get_close_matches(key, known, 1) or [other for other in known if key and key in other]
        sentences = [f"{self._owner} has no column {shorten(name)}{why}."]
        if close:
            sentences.append(f"Did you mean {shorten(known[close[0]])}?")
        sentences.append(f"Its columns are {listing(self.names)}.")
        if self._doubt:
            sentences.append(self._doubt)
        return InputError(" ".join(sentences))
