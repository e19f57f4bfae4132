"""What a run of a column's cells shows, in a form that merges with what other runs show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradfit.tables.cells.coded import Cells, Typed
from gradfit.tables.terms.schema import MARKS, ORDERS, Array, Kind

if TYPE_CHECKING:
    from gradfit.tables.cells.text import Text

FEW = 10  # distinct words that a tally remembers, beyond which there are "many"


class Example(NamedTuple):
    word: str
    origin: Any  # the run that holds the cell
    row: int


@dataclass
class Tally:
    """What some of a column's cells show.

    `fits` counts the filled cells of text that fit each format or kind. `examples` holds the first cell
    that shows a fact: ("not", format), ("unit", unit), or a pair of formats that disagree.
    """

    typed: set[Kind] = field(default_factory=set)
    filled: int = 0
    present: bool = False
    fits: Counter[str] = field(default_factory=Counter)
    examples: dict[tuple[str, str], Example] = field(default_factory=dict)
    numbers: set[float] = field(default_factory=set)
    others: dict[str, Example] = field(default_factory=dict)  # words that are not numbers
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Cells, origin: Any = None) -> Tally:
        if isinstance(cells, Typed):
            return cls({cells.kind})
        if not hasattr(cells, "words"):  # not `Text`, whose module a frame of numbers need not import
            return cls({"category"})
        tally = cls()
        tally._count(cells, origin)  # type: ignore[arg-type]
        return tally

    def _count(self, text: Text, origin: Any) -> None:
        filled = ~text.blank
        rows = np.bincount(text.codes, minlength=len(filled)) * filled
        self.filled, self.present = int(rows.sum()), not text.absent.all()

        def note(fact: tuple[str, str], which: Array) -> None:
            if which.any():
                word, row = text.example(which)
                self.examples[fact] = Example(word, origin, row)

        numerals, plain = text.numerals, text.numerals.plain
        readings = {**numerals.values, **text.dates, "boolean": text.booleans}
        fit = {form: ~np.isnan(values) for form, values in readings.items()}
        fit |= {"number": plain, "date": fit["dmy"] | fit["mdy"] | fit["ymd"]}
        self.fits["band"] = int(rows[text.matches(r"^\d{1,4}-$")].sum())
        note(("word", "unknown"), text.matches("^unknown$"))
        for form, which in fit.items():
            self.fits[form] = int(rows[which].sum())
            note(("not", form), filled & ~which)
        for a, b in (MARKS, *combinations(ORDERS, 2)):
            note((a, b), fit[a] & fit[b] & (readings[a] != readings[b]))
        for order in ORDERS:
            if fit[order].any():
                self.spans[order] = (np.nanmin(readings[order]), np.nanmax(readings[order]))
        value = np.where(fit["."], readings["."], readings[","])
        for code, unit in enumerate(numerals.units[:FEW]):
            note(
                ("unit", unit), (numerals.unit_codes == code) & ~np.isnan(value) & ((value != 0) | bool(unit))
            )
        note(("whole", "hundreds"), (readings["."] == readings[","]) & (abs(value) >= 100))
        note(("not", "0 or 1"), filled & ~fit["boolean"] & (value != 0) & (value != 1))
        self.numbers = set(value[plain][: FEW + 1].tolist())
        for code in np.flatnonzero(filled & ~plain)[: FEW + 1]:
            word, row = text.example(np.arange(len(filled)) == code)
            self.others[word] = Example(word, origin, row)

    def merge(self, later: Tally) -> Tally:
        """Add a later run's tally to this one."""
        self.typed |= later.typed
        if later.present or later.filled:
            self.filled, self.present = self.filled + later.filled, True
            self.fits.update(later.fits)
            self.examples |= {fact: e for fact, e in later.examples.items() if fact not in self.examples}
            if len(self.numbers) <= FEW:
                self.numbers |= later.numbers
            if len(self.others) <= FEW:
                self.others |= {word: e for word, e in later.others.items() if word not in self.others}
            for order, (low, high) in later.spans.items():
                old = self.spans.get(order, (low, high))
                self.spans[order] = (min(low, old[0]), max(high, old[1]))
        return self

    @property
    def units(self) -> list[str]:
        return [unit for fact, unit in self.examples if fact == "unit"]

    def fitting(self, formats: Iterable[str]) -> list[str]:
        """Those of `formats` that fit every cell."""
        found = [form for form in formats if self.fits[form] == self.filled]
        if self.filled and len(found) > 1 and "ymd" in found:
            # Few write yy/mm/dd. It is a candidate only if it puts the dates closer together.
            span = {order: self.spans[order][1] - self.spans[order][0] for order in found}
            if span.pop("ymd") >= min(span.values()):
                found.remove("ymd")
        return found

    def clash(self, formats: list[str]) -> Example | None:
        return next((self.examples[pair] for pair in combinations(formats, 2) if pair in self.examples), None)

    def in_doubt(self) -> bool:
        """Whether formats that disagree fit every cell."""
        return bool(self.filled) and any(self.clash(self.fitting(family)) for family in (MARKS, ORDERS))

    def settles(self) -> set[str]:
        """The formats that this column shows its file to use."""
        marks, orders = self.fitting(MARKS), self.fitting(ORDERS)
        if self.fits["number"] != self.filled:
            marks = []
        elif (clash := self.clash(marks)) and "," in clash.word:
            # Beside 950, or after a dollar or pound sign, 1,250 is over a thousand.
            grouped = ("whole", "hundreds") in self.examples or {"$", "£"} & set(self.units)
            marks = ["."] if grouped else marks
        return {found[0] for found in (marks, orders) if len(found) == 1}
