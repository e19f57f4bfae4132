"""The typing rule: what a column is, judged on every one of its cells.

Runs of cells are summed up in tallies, tallies merge, and `decide` reads the total. A format must fit all
the cells. Where two fit and disagree, other columns or the model break the tie, or else the user is asked.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.tables.cells.coded import Cells, Typed
from gradfit.tables.kinds.tally import FEW, Example, Tally
from gradfit.tables.names import shorten
from gradfit.tables.terms.schema import MARKS, ORDERS, Array, Column, Kind

_PLURAL = {"number": "numbers", "date": "dates", "boolean": "booleans"}


@dataclass(frozen=True)
class Context:
    """What is known beyond one column: the user's options, and what the rest of the table shows."""

    locate: Callable[[Any, int], str]
    decimal: str | None = None
    date_order: str | None = None
    settled: frozenset[str] = frozenset()
    point_is_usual: bool = True
    has_options: bool = True

    def given(self, tallies: Iterable[Tally]) -> Context:
        shown = (tally.settles() for tally in tallies if tally.filled)
        return replace(self, settled=self.settled.union(*shown))

    def show(self, example: Example) -> str:
        return f"{shorten(example.word)} ({self.locate(example.origin, example.row)})"

    def remedy(self, option: str, *values: str) -> str:
        if not self.has_options:
            return "Convert the column before passing it."
        flags = " or ".join(f"--{option.replace('_', '-')} {value}" for value in values)
        return f"Say which with {flags} (in Python, {option}={values[0]!r})."


class Verdict(NamedTuple):
    """How to read a column. `column` is None if it is empty, and only a guess if there is a `problem`."""

    column: Column | None
    problem: Callable[[], str] | None = None
    reading: str = ""  # the format to convert with; `column.format` is set only where the cells needed one


def decide(
    name: str, tally: Tally, context: Context, model: Column | None = None, numeric: bool = False
) -> Verdict:
    """The kind and format of a column. `model` fixes its kind; `numeric` rules out a category."""
    if model is not None and model.kind == "category":
        return Verdict(model)
    kind = model.kind if model is not None else _kind(tally, numeric)
    if kind is None or kind == "category":
        return Verdict(kind and Column(name, kind))
    column = model or Column(name, kind)
    if strangers := tally.typed - ({kind} if kind == "date" else {"number", "boolean"}):
        stranger = _PLURAL.get(min(strangers), "categories")
        return Verdict(column, lambda: f"Column {name!r} should hold {_PLURAL[kind]}, but holds {stranger}.")
    if not tally.filled:
        return Verdict(column, None, "dmy" if kind == "date" else ".")
    if kind == "boolean" or (kind == "number" and tally.fits["boolean"] == tally.filled):
        odd = tally.examples.get(("not", "0 or 1"))
        return Verdict(column, odd and (lambda: _misfit(column, [odd], context, False)), "boolean")
    return _choose_format(column, tally, context, free=model is None, as_input=model is None and not numeric)


def _kind(tally: Tally, numeric: bool) -> Kind | None:
    if "category" in tally.typed:
        return "number" if numeric else "category"
    filled, fits = tally.filled, tally.fits
    if not filled:
        return max(tally.typed) if tally.typed else ("category" if tally.present and not numeric else None)
    if tally.typed - {"number"}:
        return max(tally.typed)
    if fits["date"] == filled and not tally.typed and not (numeric and fits["number"] == filled):
        return "date"
    if fits["band"] == filled and not (tally.typed or numeric):  # ages 50-, 55-, 60- are not negative
        return "category"
    if fits["boolean"] == filled and not tally.typed:
        if ("word", "unknown") in tally.examples and not numeric:  # an answer, like yes and no
            return "category"
        letters = {word.strip().lower() for word in tally.others}
        if any(len(word) > 1 for word in letters) or letters in ({"n", "y"}, {"f", "t"}):
            return "boolean"
    if numeric or tally.typed or (tally.fitting(MARKS) and len(tally.units) <= 1):
        return "number"
    # Nearly all numbers is a typo, never a category. So is a majority of them, unless they look like codes.
    measured = len(tally.numbers) > FEW or any(not number.is_integer() for number in tally.numbers)
    for kind, varied in (("number", measured and len(tally.others) <= FEW), ("date", False)):
        if fits[kind] >= 0.9 * filled or (2 * fits[kind] >= filled and (varied or filled - fits[kind] == 1)):
            return "number" if kind == "number" else "date"
    return "category"


def _misfit(column: Column, examples: list[Example], context: Context, as_input: bool) -> str:
    cells = ", ".join(map(context.show, examples[:3])) + (" and more" if len(examples) > 3 else "")
    labels = ", or name the column in --categorical (in Python, categorical=) if they are labels"
    return (
        f"Column {column.name!r} should hold {_PLURAL[column.kind]}, but has {cells}. "
        f"Correct or empty such cells{labels if as_input else ''}."
    )


def _mixed_units(column: Column, tally: Tally, context: Context) -> str:
    cells = ", ".join(context.show(tally.examples["unit", unit]) for unit in tally.units[:3])
    trained = f" with the {column.unit!r} of training" if column.unit else ""
    return f"Column {column.name!r} mixes units{trained}: {cells}. Write all its numbers in one unit."


def _mixed_formats(column: Column, form: str, tally: Tally, context: Context) -> str:
    number = column.kind == "number"
    rule = f"the decimal mark {form!r}" if number else f"the order {form}"
    why = (
        "that was asked for" if (context.decimal if number else context.date_order) else "of its other cells"
    )
    return (
        f"In column {column.name!r}, {context.show(tally.examples['not', form])} does not fit {rule} {why}. "
        f"Write all its {_PLURAL[column.kind]} one way."
    )


def _ambiguous(column: Column, clash: Example, formats: list[str], context: Context) -> str:
    doubt, option = "is a date in several orders", "date_format"
    if column.kind == "number":
        doubt, option = "may have a decimal mark or a thousands separator", "decimal"
    remedy = context.remedy(option, *formats)
    return f"In column {column.name!r}, {context.show(clash)} {doubt}, and nothing settles it. {remedy}"


def _choose_format(column: Column, tally: Tally, context: Context, free: bool, as_input: bool) -> Verdict:
    number, examples, others = column.kind == "number", tally.examples, list(tally.others.values())
    family, forced = (MARKS, context.decimal) if number else (ORDERS, context.date_order)
    allowed = [forced] if forced else list(family)
    found = tally.fitting(allowed)
    best = found[0] if found else max(allowed, key=lambda form: tally.fits[form])
    units = {*tally.units, *([""] if tally.typed else [])} if number else set()

    def failed(explain: Callable[..., str], *facts: Any) -> Verdict:
        return Verdict(column, partial(explain, column, *facts), best)

    if not _units_agree(units, column, free):
        if others and (len(units) > 1 or not found):
            return failed(_misfit, others, context, as_input)
        return failed(_mixed_units, tally, context)
    if not found and ("not", column.kind) in examples:
        odd = others if number and not any(units) else [examples["not", best]]
        return failed(_misfit, odd, context, as_input)
    if not found:
        return failed(_mixed_formats, best, tally, context)
    if clash := tally.clash(found):
        shown = context.settled & set(family)
        usual = "," not in clash.word and context.point_is_usual and ("whole", "hundreds") not in examples
        hints = (tally.settles(), shown, {column.format}, {"."} if usual and not shown else set())
        chosen = next((both for hint in hints if len(both := hint & set(found)) == 1), None)
        if chosen is None:
            return failed(_ambiguous, clash, found, context)
        (best,) = chosen
    if free:
        needed = clash or (best != "." and (forced or len(found) == 1))
        column = replace(column, format=best if needed else "", unit=max(units, default=""))
    return Verdict(column, None, best)


def _units_agree(units: set[str], column: Column, free: bool) -> bool:
    """Whether numbers are all in one unit. Only a currency sign may be left off some of them."""
    from gradfit.tables.cells.numerals import is_currency, is_symbol

    named = units - {""}
    if len(named) != 1:
        return not named
    (unit,) = named
    if not free and unit != column.unit and (column.unit or not is_symbol(unit)):
        return False
    return "" not in units or is_currency(unit)


def convert(cells: Cells, verdict: Verdict) -> Array:
    """The values of a column that is not a category, with NaN where a cell is missing or does not fit."""
    if isinstance(cells, Typed):
        return cells.values
    from gradfit.tables.cells.text import as_text

    text, form = as_text(cells), verdict.reading
    if form == "boolean":
        values = np.where(np.isnan(text.booleans), text.numerals.values["."], text.booleans)
    else:
        values = text.dates[form] if form in ORDERS else text.numerals.values[form or "."]
    result: Array = values[text.codes]
    return result


def as_kind(cells: Cells, kind: Kind) -> Cells:
    """Cells ready to be tallied as `kind`: those typed as something else are judged by their text."""
    if kind == "category" or (isinstance(cells, Typed) and _serves(cells, kind)):
        return cells
    from gradfit.tables.cells.text import as_text

    return as_text(cells)


def _serves(cells: Typed, kind: Kind) -> bool:
    if (cells.kind, kind) == ("number", "boolean"):
        return bool(((cells.values == 0) | (cells.values == 1) | np.isnan(cells.values)).all())
    return cells.kind == kind or (cells.kind, kind) == ("boolean", "number")


def level_codes(cells: Cells, column: Column) -> tuple[Array, Counter[str]]:
    """Each cell's level in a model's category (NaN if missing), and the rows of each unseen label."""
    coded = cells.coded()
    codes = column.codes(coded.labels)
    codes[coded.absent & (codes < 0)] = np.nan
    values = codes[coded.codes]
    return values, coded.counts(values < 0) if (codes < 0).any() else Counter()
