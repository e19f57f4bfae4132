"""What a run of a column's cells shows, in a form that merges with what other runs show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.notation import MARKS, MAX_CODE_DIGITS, ORDERS
from gradfit.tables.cells.typed import Kind, Typed

if TYPE_CHECKING:
    from gradfit.tables.cells.text import Text

# Where a run of cells is from: which file, and which piece of it. For a frame, 0 and its first row.
Origin: TypeAlias = tuple[int, int]
Key = TypeVar("Key")

FEW = 10  # distinct words that a tally remembers, beyond which there are "many"
ZERO_OR_ONE = "0 or 1"  # a reading that takes these two numbers, and the words for yes and no


class Example(NamedTuple):
    """A cell to show in a message."""

    word: str
    origin: Origin
    row: int


@dataclass
class Tally:
    """What some of a column's cells show.

    A reading is a decimal mark, an order of a date's parts, or a kind. A cell is filled if it is text and
    would not be a gap among numbers. Each example is the first cell of its sort."""

    typed: set[Kind] = field(default_factory=set)  # the kinds of the cells that needed no parsing
    has_labels: bool = False  # whether some text would not be a gap in a category
    filled: int = 0
    fits: Counter[str] = field(default_factory=Counter)  # for each reading, the filled cells that fit it
    shapes: Counter[str] = field(default_factory=Counter)  # cells of each telling shape: see `_count_shapes`
    answers: Counter[bool] = field(default_factory=Counter)  # cells that say yes, and cells that say no
    misfits: dict[str, Example] = field(default_factory=dict)  # for each reading, a cell that does not fit
    clashes: dict[tuple[str, str], Example] = field(default_factory=dict)  # one that two formats disagree on
    units: dict[str, Example] = field(default_factory=dict)  # a number in each unit
    words: dict[str, Example] = field(default_factory=dict)  # a few of the words that are not numbers
    numbers: set[float] = field(default_factory=set)  # a few of the numbers
    code_widths: set[int] = field(default_factory=set)  # the lengths of cells that are only digits
    short_years: set[int] = field(default_factory=set)  # the 19 of Jan-19
    date_spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # first and last, by order

    @classmethod
    def of(cls, cells: ColumnCells, origin: Origin = (0, 0)) -> Tally:
        """The tally of one run of cells."""
        tally = cls()
        if isinstance(cells, Coded):
            tally.typed.add("category")
        elif isinstance(cells, Typed):
            tally.typed.add(cells.kind)
            if cells.kind == "boolean":
                tally.answers[True] = int(np.count_nonzero(cells.values == 1))
                tally.answers[False] = int(np.count_nonzero(cells.values == 0))
        else:
            _TextCounter(tally, cells, origin).count()
        return tally

    def merge(self, later: Tally) -> None:
        """Add a later run's tally to this one."""
        self.typed |= later.typed
        if later.answers:
            self.answers.update(later.answers)
        if not (later.has_labels or later.filled):
            return
        self.has_labels = True
        self.filled += later.filled
        self.fits.update(later.fits)
        self.shapes.update(later.shapes)
        self.code_widths |= later.code_widths
        self.short_years |= later.short_years
        _keep_first(self.misfits, later.misfits)
        _keep_first(self.clashes, later.clashes)
        _keep_first(self.units, later.units)
        if len(self.words) <= FEW:
            _keep_first(self.words, later.words)
        if len(self.numbers) <= FEW:
            self.numbers |= later.numbers
        for order, (first, last) in later.date_spans.items():
            own_first, own_last = self.date_spans.get(order, (first, last))
            self.date_spans[order] = (min(first, own_first), max(last, own_last))

    def all_fit(self, reading: str) -> bool:
        """Whether every filled cell fits a reading."""
        return self.fits[reading] == self.filled

    def fitting(self, formats: Iterable[str]) -> list[str]:
        """Those of `formats` that fit every cell."""
        found = [form for form in formats if self.all_fit(form)]
        if self.filled and len(found) > 1 and "ymd" in found:
            # Few write yy/mm/dd. It is a candidate only if it puts the dates closer together.
            lengths = {order: self.date_spans[order][1] - self.date_spans[order][0] for order in found}
            if lengths.pop("ymd") >= min(lengths.values()):
                found.remove("ymd")
        return found

    def clash(self, formats: list[str]) -> Example | None:
        """A cell that two of `formats` read differently, if there is one."""
        for one, other in combinations(formats, 2):
            if example := self.clashes.get((one, other)) or self.clashes.get((other, one)):
                return example
        return None

    def in_doubt(self) -> bool:
        """Whether formats that disagree fit every cell."""
        return bool(self.filled) and any(self.clash(self.fitting(family)) for family in (MARKS, ORDERS))

    def settles(self) -> set[str]:
        """The formats that this column shows its file to use."""
        marks = self.fitting(MARKS) if self.all_fit("number") else []
        clash = self.clash(marks)
        # Beside 950, or after a dollar or pound sign, 1,250 is over a thousand.
        if clash and "," in clash.word and (self.shapes["hundreds"] or {"$", "£"} & self.units.keys()):
            marks = ["."]
        return {found[0] for found in (marks, self.fitting(ORDERS)) if len(found) == 1}


def _keep_first(examples: dict[Key, Example], later: dict[Key, Example]) -> None:
    for key, example in later.items():
        examples.setdefault(key, example)


class _TextCounter:
    """Fills in a tally from a run of text. Its masks have an entry for each distinct word."""

    def __init__(self, tally: Tally, text: Text, origin: Origin) -> None:
        self._tally = tally
        self._text = text
        self._origin = origin
        self._counts = text.coded().counts
        self._filled = ~text.blank
        self._number = text.numerals.under_first_fitting()

    def count(self) -> None:
        self._tally.has_labels = not self._text.absent.all()
        self._tally.filled = self._cells(self._filled)
        self._count_readings()
        self._count_shapes()
        self._remember_words()

    def _cells(self, mask: np.ndarray) -> int:
        return int(self._counts[mask].sum())

    def _example(self, code: int) -> Example:
        word, row = self._text.first_cell(code)
        return Example(word, self._origin, row)

    def _remember(self, examples: dict[Key, Example], key: Key, mask: np.ndarray) -> None:
        if mask.any():
            examples[key] = self._example(int(mask.argmax()))

    def _count_readings(self) -> None:
        tally, text = self._tally, self._text
        values = {**text.numerals.values, **text.dates, "boolean": text.booleans}
        fits = {reading: ~np.isnan(value) for reading, value in values.items()}
        fits["number"] = text.numerals.plain
        fits["date"] = fits["dmy"] | fits["mdy"] | fits["ymd"]
        fits[ZERO_OR_ONE] = fits["boolean"] | (self._number == 0) | (self._number == 1)
        for reading, fit in fits.items():
            tally.fits[reading] = self._cells(fit)
            self._remember(tally.misfits, reading, self._filled & ~fit)
        for one, other in (MARKS, *combinations(ORDERS, 2)):
            if tally.fits[one] and tally.fits[other]:
                disagree = fits[one] & fits[other] & (values[one] != values[other])
                self._remember(tally.clashes, (one, other), disagree)
        for order in ORDERS:
            if tally.fits[order]:
                tally.date_spans[order] = (np.nanmin(values[order]), np.nanmax(values[order]))
        if tally.fits["date"]:
            tally.short_years = text.short_years()
        tally.answers[True] = self._cells(text.booleans == 1)
        tally.answers[False] = self._cells(text.booleans == 0)

    def _count_shapes(self) -> None:
        text, values = self._text, self._text.numerals.values
        shapes = {
            "unknown": text.among("unknown"),
            "band": text.matches(r"^\d{1,4}-$"),  # of ages, such as 50-
            "hundreds": (values["."] == values[","]) & (abs(self._number) >= 100),  # with no mark in them
            "digits": text.matches(rf"^\d{{1,{MAX_CODE_DIGITS}}}$"),
            "leading zero": text.matches(r"^0\d+$"),
            "other number": text.numerals.plain & (self._number != 0) & (self._number != 1),
        }
        self._tally.shapes.update({shape: self._cells(mask) for shape, mask in shapes.items()})
        self._tally.code_widths = text.widths(shapes["digits"])

    def _remember_words(self) -> None:
        tally, numerals = self._tally, self._text.numerals
        for code, unit in enumerate(numerals.units[:FEW]):
            in_unit = (numerals.unit_codes == code) & ~np.isnan(self._number)
            if not unit:
                in_unit &= self._number != 0  # zero is the same in any unit
            self._remember(tally.units, unit, in_unit)
        plain = numerals.plain
        tally.numbers = set(self._number[plain][: FEW + 1].tolist())
        for code in np.flatnonzero(self._filled & ~plain)[: FEW + 1].tolist():
            example = self._example(code)
            tally.words[example.word] = example
