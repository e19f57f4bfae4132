"""The typing rule: what a column is, judged on the tally of every one of its cells.

First comes the kind, then the format. A format must fit all the cells. Where two fit and disagree, other
columns or the model break the tie, or else the user is asked.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gradfit.tables.cells.notation import MARKS, NO, ORDERS, YES, mean_yes_or_no
from gradfit.tables.cells.typed import Kind
from gradfit.tables.kinds import problems
from gradfit.tables.kinds.context import Context
from gradfit.tables.kinds.tally import FEW, ZERO_OR_ONE, Example, Tally
from gradfit.tables.spelling import fold, spell
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import Levels

NEARLY_ALL = 0.9  # if this share of the cells are numbers, or dates, the rest are typos and never levels
_LEADING_ZERO_SHARE = 0.1  # of codes that are dealt out evenly, one in ten starts with a zero
# Days of the month run up to one of these, over three weeks or more. Years of two digits seldom do both.
_LAST_DAYS = range(28, 32)
_THREE_WEEKS = 21


class Request(NamedTuple):
    """A column to be read, and what is known of it beforehand."""

    name: str
    known: Column | None = None  # a model's column, or a category without levels if the user named it one
    numeric: bool = False  # it cannot be a category: a target, a weight, or an input that the user named so
    local_clock: bool = False  # see `Column`

    @property
    def is_category(self) -> bool:
        return self.known is not None and self.known.kind == "category"


class Verdict(NamedTuple):
    """How to read a column. `column` is None if it is empty, and only a guess if there is a `problem`."""

    column: Column | None
    reading: str = ""  # the format to convert with; `column.format` is set only where the cells needed one
    problem: Callable[[], str] | None = None

    @property
    def is_category(self) -> bool:
        return self.column is not None and self.column.kind == "category"


def decide(request: Request, tally: Tally, context: Context) -> Verdict:
    """The kind and format of a column."""
    column = request.known
    if column is None:
        kind = _kind(tally, request.numeric)
        if kind is None:
            return Verdict(None)
        is_boolean_input = kind == "boolean" and not request.numeric
        true_share = _true_share(tally) if is_boolean_input else None
        local_clock = kind == "date" and request.local_clock
        column = Column(request.name, kind, true_share=true_share, local_clock=local_clock)
        if true_share is not None and not _are_truth_values(tally):
            column = replace(column, answers=Levels(answer_words(tally), [1 - true_share, true_share]))
    if column.kind == "category":
        return Verdict(column)
    acceptable: set[Kind] = {"date"} if column.kind == "date" else {"number", "boolean"}
    if other_kinds := tally.typed - acceptable:
        return Verdict(column, problem=partial(problems.wrong_type, column, min(other_kinds)))
    if column.kind == "boolean" or (column.kind == "number" and _answers_for_numbers(tally)):
        return _as_boolean(column, tally, context)
    if not tally.filled:
        return Verdict(column, "dmy" if column.kind == "date" else ".")
    return _choose_format(request, column, tally, context)


def _kind(tally: Tally, numeric: bool) -> Kind | None:
    """The kind of a column that nothing is known of, or None if it is empty."""
    if "category" in tally.typed:
        return "number" if numeric else "category"
    if tally.typed:
        return max(tally.typed)  # if there are several, `decide` names the odd one
    if not tally.filled:
        return "category" if tally.has_labels and not numeric else None
    if numeric:
        return _kind_of_amounts(tally)
    if _are_days_of_months(tally):
        return "category"
    if tally.all_fit("date"):
        return "date"
    if tally.shapes["band"] == tally.filled or are_codes(tally):  # ages 50-, 55-, 60- are not negative
        return "category"
    if is_boolean(tally) and not tally.shapes["unknown"]:
        return "boolean"  # with "unknown" as a third answer, it is a category
    if are_amounts(tally):
        return "number"
    return _kind_despite_typos(tally)


def _kind_of_amounts(tally: Tally) -> Kind:
    """The kind of a column of text that cannot be a category."""
    if tally.all_fit("date") and not tally.all_fit("number"):
        return "date"
    return "boolean" if is_boolean(tally) else "number"


def _kind_despite_typos(tally: Tally) -> Kind:
    """The kind of a column in which some cells are numbers or dates, and others are words.

    Among nearly all numbers a word is a typo. So it is among a majority, unless those look like codes."""
    filled, numbers, dates = tally.filled, tally.fits["number"], tally.fits["date"]
    measured = len(tally.numbers) > FEW or any(not number.is_integer() for number in tally.numbers)
    has_few_typos = filled - numbers == 1 or (measured and len(tally.words) <= FEW)
    if numbers >= NEARLY_ALL * filled or (2 * numbers >= filled and has_few_typos):
        return "number"
    if dates >= NEARLY_ALL * filled or (2 * dates >= filled and filled - dates == 1):
        return "date"
    return "category"


def are_amounts(tally: Tally) -> bool:
    """Whether there are filled cells, and all are numbers in one format and one unit."""
    return bool(tally.filled and tally.fitting(MARKS)) and len(tally.units) <= 1


def are_codes(tally: Tally) -> bool:
    """Whether cells are digits whose leading zeros show them to be labels. One stray 05 does not."""
    zeros = tally.shapes["leading zero"]
    if not zeros or tally.shapes["digits"] < tally.filled:
        return False
    return len(tally.code_widths) == 1 or zeros >= _LEADING_ZERO_SHARE * tally.filled


def _are_days_of_months(tally: Tally) -> bool:
    """Whether cells such as Jan-19 are a month and a day, which is no date, and not a month and a year."""
    if not tally.short_years:
        return False
    first, last = min(tally.short_years), max(tally.short_years)
    return first >= 1 and last in _LAST_DAYS and last - first >= _THREE_WEEKS


def is_boolean(tally: Tally) -> bool:
    """Whether every filled cell is a word for yes or for no."""
    return tally.all_fit("boolean") and mean_yes_or_no(tally.words)


def _answers_for_numbers(tally: Tally) -> bool:
    """Whether words can stand for the 0 and 1 of a column of numbers. Some rows may well be all Y."""
    is_one_word = len(set(map(fold, tally.words))) == 1
    return is_boolean(tally) or (tally.all_fit("boolean") and is_one_word)


def _true_share(tally: Tally) -> float | None:
    total = tally.answers.total()
    return tally.answers[True] / total if total else None


def _are_truth_values(tally: Tally) -> bool:
    """Whether cells have the type bool, or the words that a file has for it. Those name no levels."""
    return set(map(fold, tally.words)) <= {"false", "true"}


def answer_words(tally: Tally) -> tuple[str, str]:
    """The words for no and for yes, as a boolean column spells them where it has them."""
    no = min((spell(word) for word in tally.words if fold(word) in NO), default="no")
    yes = min((spell(word) for word in tally.words if fold(word) in YES), default="yes")
    return no, yes


def _as_boolean(column: Column, tally: Tally, context: Context) -> Verdict:
    """The verdict on a column that should hold yes and no.

    Another word is an unseen level, if the model knows the average. A 2 never is."""
    odd = tally.misfits.get(ZERO_OR_ONE)
    if odd is None or (column.true_share is not None and not tally.shapes["other number"]):
        return Verdict(column, "boolean")
    return Verdict(column, "boolean", partial(problems.misfit, column, [odd], context, may_be_labels=False))


def _choose_format(request: Request, column: Column, tally: Tally, context: Context) -> Verdict:
    """The decimal mark of numbers, or the order of a date's parts."""
    is_number, is_new = column.kind == "number", request.known is None
    family, forced = (MARKS, context.decimal) if is_number else (ORDERS, context.date_order)
    allowed = [forced] if forced else list(family)
    fitting = tally.fitting(allowed)
    best = fitting[0] if fitting else max(allowed, key=lambda form: tally.fits[form])
    units = set(tally.units) if is_number else set()
    if is_number and tally.typed:
        units.add("")
    words = list(tally.words.values())

    def misfit(examples: list[Example]) -> Verdict:
        may_be_labels = is_new and not request.numeric
        return Verdict(column, best, partial(problems.misfit, column, examples, context, may_be_labels))

    if not _units_agree(units, column, is_new):
        if words and (len(units) > 1 or not fitting):
            return misfit(words)
        return Verdict(column, best, partial(problems.mixed_units, column, tally, context))
    if not fitting and column.kind in tally.misfits:
        return misfit(words if is_number and not any(units) else [tally.misfits[best]])
    if not fitting:
        return Verdict(column, best, partial(problems.mixed_formats, column, best, tally, context))
    if clash := tally.clash(fitting):
        chosen = _break_tie(fitting, clash, column, tally, context)
        if chosen is None:
            return Verdict(column, best, partial(problems.ambiguous, column, clash, fitting, context))
        best = chosen
    if not is_new:
        return Verdict(column, best)
    is_certain = bool(forced) or len(fitting) == 1
    worth_keeping = clash is not None or (is_certain and best != ".")
    unit = max(units, default="")  # the one that is not empty, if there is one
    return Verdict(replace(column, format=best if worth_keeping else "", unit=unit), best)


def _break_tie(
    fitting: list[str], clash: Example, column: Column, tally: Tally, context: Context
) -> str | None:
    """The one format that the column, its table, the model or custom points to, asked in that order."""
    shown = context.settled.intersection(MARKS if column.kind == "number" else ORDERS)
    point_by_custom = (
        context.point_is_usual and not shown and "," not in clash.word and not tally.shapes["hundreds"]
    )
    for hint in (tally.settles(), shown, {column.format}, {"."} if point_by_custom else set()):
        agreeing = [form for form in fitting if form in hint]
        if len(agreeing) == 1:
            return agreeing[0]
    return None


def _units_agree(units: set[str], column: Column, is_new: bool) -> bool:
    """Whether numbers are all in one unit, the model's. Only a currency sign may be left off some of them."""
    from gradfit.tables.cells.numerals import is_currency, is_symbol

    named = units - {""}
    if len(named) != 1:
        return not named
    (unit,) = named
    if not is_new and unit != column.unit and (column.unit or not is_symbol(unit)):
        return False
    return "" not in units or is_currency(unit)
