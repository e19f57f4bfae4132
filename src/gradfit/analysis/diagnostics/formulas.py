"""A model's whole formula, changed so as to mend a fault. A model without one is given one."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from gradfit.analysis.diagnostics.shape import Bend, Season
from gradfit.model.model import Model
from gradfit.problem.formula.expression import Call, Expression, Name
from gradfit.problem.formula.formula import Formula, Term
from gradfit.tables.terms.column import Column

_SPELT_OUT = 12  # terms. More are written as a dot, if the model has all the columns that a dot stands for.
_CURVES = {"square": ("poly", 2), "cube": ("poly", 3), "log": ("log", 0), "spline": ("spline", 4)}
_TRIED_LEVELS = 5


def can_be_written(model: Model) -> bool:
    """Whether the model's formula is of a readable length. A `degree` may make a great many products."""
    n_columns, degree = len(model.layout.schema.columns), model.settings.degree
    return degree == 1 or (degree == 2 and math.comb(n_columns + 1, 2) <= _SPELT_OUT) or n_columns == 1


def changed_formula(
    model: Model, seasons: Sequence[Season] = (), bends: Sequence[Bend] = (), log_target: bool = False
) -> dict[str, list[str]]:
    """Return the options that give each season a term, each bend a curve, or the target a logarithm."""
    text = _changed(model, seasons, bends, log_target)
    return {"formula": [text]} if model.settings.degree == 1 else {"formula": [text], "degree": ["1"]}


def _changed(model: Model, seasons: Sequence[Season], bends: Sequence[Bend], log_target: bool) -> str:
    formula = _formula_of(model)
    if log_target:
        assert formula.response is not None
        formula = replace(formula, response=Call("log", formula.response))
    names = model.layout.schema.names
    curves: dict[Expression, Expression] = {}
    for bend in bends:
        (factor,) = formula.terms[names.index(bend.term)]
        function, count = _CURVES[bend.curve]
        curves[factor] = Call(function, factor, count) if count else Call(function, factor)
    added = [Call(season.cycle, Name(season.date)) for season in seasons]

    if _is_all_columns(model, formula):
        left = "" if formula.response is None else f"{formula.response} "
        removed = "".join(f" - {factor}" for factor in curves)
        further = "".join(f" + {factor}" for factor in (*curves.values(), *added))
        return f"{left}~ .{removed}{further}{'' if formula.intercept else ' - 1'}"
    terms = [tuple(curves.get(factor, factor) for factor in term) for term in formula.terms]
    return str(replace(formula, terms=(*terms, *((factor,) for factor in added))))


def _formula_of(model: Model) -> Formula:
    layout = model.layout
    response = Name(layout.targets[0]) if len(layout.targets) == 1 else None
    if own := layout.schema.formula:
        return own if own.response is not None else replace(own, response=response)
    settings, columns = model.settings, layout.schema.columns
    terms: list[Term] = [(_factor(column),) for column in columns]
    if settings.degree > 1:
        terms += combinations(map(_factor, columns), 2)
        for at, column in enumerate(columns):
            if column.kind in ("number", "date") and not settings.interaction_only:
                terms[at] = (Call("poly", Name(column.name), settings.degree),)
    return Formula(response, tuple(terms), intercept=bool(settings.fit_intercept))


def _factor(column: Column) -> Expression:
    """A category whose levels look like numbers says that it is one."""
    looks_numeric = any(re.fullmatch(r"[-+.\d]+", level) for level in column.levels[:_TRIED_LEVELS])
    return Call("C", Name(column.name)) if looks_numeric else Name(column.name)


def _is_all_columns(model: Model, formula: Formula) -> bool:
    """Whether the right-hand side is long, and is all that a dot stands for."""
    given = model.settings.formula
    is_dot = given is None or given.rpartition("~")[2].strip() == "."
    return is_dot and len(formula.terms) > _SPELT_OUT
