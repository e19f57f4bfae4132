"""Sentences about readings that may surprise the owner of the data, and how they are warned of."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping

from gradfit.errors import DataWarning, warn
from gradfit.tables.names import listing
from gradfit.tables.spelling import fold

_already_shown: set[str] = set()


def warn_once(message: str) -> None:
    """Give a DataWarning, but not a second time unless the user's filters ask for every one.

    Python means to do this itself, but forgets what it has shown whenever the filters are touched, and
    scikit-learn touches them in every fit of a search."""
    if _action_for(message) == "default":
        if message in _already_shown:
            return
        _already_shown.add(message)
    warn(message)


def _action_for(message: str) -> str:
    """What the first of the user's filters that applies to such a warning, from any module, says to do."""
    for action, pattern, category, module, _ in warnings.filters:
        if (
            issubclass(DataWarning, category)
            and module is None
            and (pattern is None or pattern.match(message))
        ):
            return action
    return "default"


def unseen_notes(unseen: Mapping[str, Counter[str]]) -> list[str]:
    """One sentence for each column with labels that the model never met, given the rows of each label."""
    return [
        f"Column {name!r} has levels unseen in training in {labels.total():,} of its rows "
        f"({listing([label for label, _ in labels.most_common()], 5)}). They count as the average level."
        for name, labels in unseen.items()
        if labels
    ]


def warn_of_unseen(unseen: Mapping[str, Counter[str]]) -> None:
    for note in unseen_notes(unseen):
        warn_once(note)


def merged_note(name: str, spellings: Iterable[str]) -> str | None:
    """A sentence if some of a column's spellings became one level: case matters in a genotype."""
    by_level: dict[str, list[str]] = {}
    for spelling in sorted(set(spellings)):
        by_level.setdefault(fold(spelling), []).append(spelling)
    most = max(by_level.values(), key=len, default=[])
    if len(most) < 2:
        return None
    return f"In column {name!r}, spellings such as {listing(most, 4)} count as one level."


def stray_mark_note(name: str, spellings: Iterable[str]) -> str | None:
    """A sentence if two of a column's levels differ only by a mark at the end, which is likely a slip."""
    words = sorted(set(spellings))
    marked = [word for word in words if word.endswith((".", ",", ";"))]
    keys = set(map(fold, words)) if marked else set()
    for word in marked:
        if fold(word[:-1]) in keys:
            pair = listing([word[:-1], word])
            return f"In column {name!r}, {pair} are separate levels. If they are one, respell it."
    return None
