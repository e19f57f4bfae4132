"""Sentences about readings that may surprise the owner of the data."""

from collections import Counter
from collections.abc import Mapping

from gradfit.tables.names import listing


def unseen_notes(unseen: Mapping[str, Counter[str]]) -> list[str]:
    """One sentence for each column, from the rows of each of its unseen labels."""
    return [
        f"Column {name!r} has levels unseen in training in {labels.total():,} of its rows "
        f"({listing([label for label, _ in labels.most_common()], 5)}). They count as the average level."
        for name, labels in unseen.items()
        if labels
    ]
