"""The levels of a category: found from its labels in training, and looked up in later data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from gradfit.errors import InputError
from gradfit.tables.cells.coded import Labels
from gradfit.tables.cells.notation import NO, YES
from gradfit.tables.spelling import fold, fold_zeros, spell
from gradfit.tables.terms.order import level_ranks

UNSEEN = -1  # the code of a label that is none of the model's levels
SPARE_LEVEL, GAP_LEVEL = "(none yet)", "(missing)"
MAX_LEVELS = 1_000_000  # each has a name and a coefficient in the model file, which is then about 50 MB

# By column, or by expression of a formula: the rows of each label that is none of the model's levels.
Unseen: TypeAlias = dict[str, Counter[str]]


class Levels(Sequence[str]):
    """The names of a category's levels, the reference first.

    A fit needs only their number, and naming 100,000 of them takes longer than the fit. So `names` may be a
    function, which is called when a name is first wanted. `shares` are the levels' frequencies in training.
    `declared` says that the data's own type listed them, so two may differ in nothing but their case."""

    def __init__(
        self,
        names: tuple[str, ...] | Callable[[], tuple[str, ...]] = (),
        shares: ArrayLike = (),
        declared: bool = False,
        found_from: tuple[Labels, np.ndarray] | None = None,
    ) -> None:
        """`found_from` has the labels in training and their codes, so the same labels need no names again."""
        self._found_from = found_from
        self._names = names
        self.shares = np.asarray(shares, dtype=np.float64)
        self.declared = declared

    @property
    def names(self) -> tuple[str, ...]:
        names = self._names
        if callable(names):
            self._names = names = names()
        return names

    def __len__(self) -> int:
        return len(self.shares)

    @overload
    def __getitem__(self, at: int) -> str: ...
    @overload
    def __getitem__(self, at: slice) -> tuple[str, ...]: ...
    def __getitem__(self, at: int | slice) -> str | tuple[str, ...]:
        return self.names[at]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Levels):
            return self.names == other.names and np.array_equal(self.shares, other.shares)
        return self.names == other

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        return f"Levels{self.names!r}"

    def __reduce__(self) -> tuple[type[Levels], tuple[object, ...]]:
        return Levels, (self.names, self.shares, self.declared)

    def codes(self, labels: Labels) -> np.ndarray:
        """Each label's place among the levels, or UNSEEN. The closest spelling wins."""
        if self._found_from and labels.equals(self._found_from[0]):
            return self._found_from[1]
        exact = self._by_name
        codes = [exact[label] if label in exact else self._loose_code(label) for label in labels.tolist()]
        return np.array(codes, dtype=np.int32)

    def _loose_code(self, label: str) -> int:
        if (name := spell(label)) in self._by_name:
            return self._by_name[name]
        if (key := fold(label)) in self._by_fold:
            return self._by_fold[key]
        # A level that was saved without its zeros, or a code that has lost them since, is still known.
        return self._by_fold_zeros.get(fold_zeros(label), UNSEEN)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self)), strict=True))

    @cached_property
    def _by_fold(self) -> dict[str, int]:
        """A category of no and yes knows every word for them, as a boolean does."""
        codes = self._by_key(fold)
        keys = [key for key in codes if key != GAP_LEVEL]
        if len(keys) == 2 and keys[0] in NO and keys[1] in YES:
            codes |= dict.fromkeys((*NO, "0"), codes[keys[0]]) | dict.fromkeys((*YES, "1"), codes[keys[1]])
        return codes

    @cached_property
    def _by_fold_zeros(self) -> dict[str, int]:
        return self._by_key(fold_zeros)

    def _by_key(self, key_of: Callable[[str], str]) -> dict[str, int]:
        """The code for each level's key. A key that two levels share stands for neither."""
        codes: dict[str, int] = {}
        for code, key in enumerate(map(key_of, self.names)):
            codes[key] = UNSEEN if key in codes else code
        return codes


def find_levels(name: str, labels: Labels, counts: np.ndarray, declared: bool) -> tuple[Levels, np.ndarray]:
    """The levels of a column that has `counts` rows of each label, and each label's code among them.

    A label with no rows is no level. Declared labels keep their order, and are never merged."""
    used = counts > 0
    labels, counts = labels.select(used), counts[used]
    ranks = np.arange(len(labels), dtype=np.int32) if declared else level_ranks(labels)
    totals = np.bincount(ranks, counts)
    if len(totals) > MAX_LEVELS:
        raise too_many_levels(name)
    codes = np.full(len(used), UNSEEN, np.int32)
    codes[used] = ranks
    names = partial(_declared_names, labels) if declared else partial(_usual_spellings, labels, ranks, counts)
    return Levels(names, totals / counts.sum(), declared, (labels, ranks)), codes


def with_late_labels(name: str, levels: Levels, labels: Counter[str], n_rows: int) -> Levels:
    """The levels, and after them those of some labels that are none of them.

    `labels` has the rows of each, among `n_rows` in all."""
    counts = np.array(list(labels.values()))
    late, _ = find_levels(name, Labels(list(labels)), counts, levels.declared)
    names, shares = levels.names, levels.shares
    if names[-1] == SPARE_LEVEL:
        names, shares = names[:-1], shares[:-1]
    if len(names) + len(late) > MAX_LEVELS:
        raise too_many_levels(name)
    late_share = counts.sum() / max(n_rows, counts.sum() + 1)
    shares = np.concatenate([shares * (1 - late_share), late.shares * late_share])
    return Levels(names + late.names, shares, levels.declared)


def add_unseen(total: Unseen, later: Mapping[str, Counter[str]]) -> Unseen:
    """Add the unseen labels of some more rows to `total`, and return that."""
    for name, labels in later.items():
        total.setdefault(name, Counter()).update(labels)
    return total


def without_shares(label: str, levels: Levels, terms: Collection[str]) -> Levels:
    """The same levels, with the shares of those that `terms` name given to the others, if any are left."""
    shares = levels.shares * [f"{label}[{name}]" not in terms for name in levels.names]
    if not shares.any() or np.array_equal(shares, levels.shares):
        return levels
    return Levels(levels.names, shares / shares.sum(), levels.declared)


def with_spare_level(levels: Levels) -> Levels:
    """The levels and one that no row has, whose place the first late label takes."""
    return Levels((*levels.names, SPARE_LEVEL), np.append(levels.shares, 0.0), levels.declared)


def _declared_names(labels: Labels) -> tuple[str, ...]:
    """Labels spelled as levels are, unless that would make two of them alike."""
    words = labels.tolist()
    names = tuple(map(spell, words))
    return names if len(set(names)) == len(names) else tuple(words)


def _usual_spellings(labels: Labels, ranks: np.ndarray, counts: np.ndarray) -> tuple[str, ...]:
    """Each level's most common spelling. Of two that are as common, it is the first in the alphabet."""
    rows: Counter[tuple[int, str]] = Counter()
    for rank, label, count in zip(ranks.tolist(), labels.tolist(), counts.tolist(), strict=True):
        rows[rank, spell(label)] += count
    names: dict[int, str] = {}
    for rank, name in rows:
        rival = names.get(rank)
        if rival is None or (-rows[rank, name], name) < (-rows[rank, rival], rival):
            names[rank] = name
    return tuple(names[rank] for rank in range(len(names)))


def too_many_levels(name: str) -> InputError:
    return InputError(f"Column {name!r} has more than {MAX_LEVELS:,} levels, the limit. Leave it out.")
