"""A formula as a model file holds it: each factor as text in the formulas' notation, and what it learnt."""

import msgspec
import numpy as np

from gradfit.problem.formula.expression import Call, Expression, is_call
from gradfit.problem.formula.formula import Formula
from gradfit.problem.formula.parsing import MAX_FACTORS, check_response, parse_expression, parse_factor
from gradfit.tables.formula import splines
from gradfit.tables.formula.factors import labelled
from gradfit.tables.formula.learning import Learnt, finds_own_levels
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.saved import SavedColumn, damaged, save_column
from gradfit.tables.terms.schema import Schema


class SavedFormula(msgspec.Struct):
    response: str | None
    terms: list[list[str]]
    offsets: list[str]
    intercept: bool
    every_level: bool
    knots: dict[str, list[float]]
    levels: list[SavedColumn]  # each is named by its expression
    centred: list[str]


class _Holder(msgspec.Struct):
    formula: SavedFormula


def to_data(formula: Formula, learnt: Learnt, every_level: bool) -> object:
    levels = [save_column(Column(str(name), "category", each)) for name, each in learnt.levels.items()]
    record = SavedFormula(
        response=None if formula.response is None else str(formula.response),
        terms=[[str(factor) for factor in term] for term in formula.terms],
        offsets=[str(offset) for offset in formula.offsets],
        intercept=formula.intercept,
        every_level=every_level,
        knots={str(call): knots.tolist() for call, knots in learnt.knots.items()},
        levels=[each for each in levels if isinstance(each, SavedColumn)],
        centred=sorted(map(str, learnt.centred)),
    )
    return msgspec.to_builtins(record)


def from_data(data: object, inputs: Schema) -> tuple[Formula, Learnt, bool]:
    """Undo `to_data`, for data that may be damaged. `data` has the result of that under "formula"."""
    try:
        saved = msgspec.convert(data, _Holder).formula
    except msgspec.ValidationError as error:
        raise damaged(str(error)) from None
    formula = _formula(saved)
    if set(formula.input_columns) != set(inputs.names):
        raise damaged("they are not those of the formula")
    return formula, _learnt(saved, formula, inputs), saved.every_level


def _formula(saved: SavedFormula) -> Formula:
    factors = {text: parse_factor(text) for text in {text for term in saved.terms for text in term}}
    terms = tuple(tuple(factors[text] for text in term) for term in saved.terms)
    are_products = all(0 < len(term) == len(set(term)) <= MAX_FACTORS for term in terms)
    if not are_products or any(is_call(factor, "offset") for factor in factors.values()):
        raise damaged("the formula has an unusable term")
    response = None if saved.response is None else parse_factor(saved.response)
    if response is not None:
        check_response(response)
    return Formula(response, terms, tuple(map(parse_expression, saved.offsets)), saved.intercept)


def _learnt(saved: SavedFormula, formula: Formula, inputs: Schema) -> Learnt:
    columns = {column.name: column for column in inputs.columns}
    known_levels = {each.name: each.column().levels for each in saved.levels}
    knots: dict[Expression, np.ndarray] = {}
    levels = {}
    for factor in formula.factors:
        if isinstance(factor, Call) and factor.function == "spline":
            knots[factor] = np.array(saved.knots.get(str(factor), []))
            if len(knots[factor]) != factor.count + 1 or not splines.are_usable(knots[factor]):
                raise damaged(f"{factor} has unusable knots")
        elif finds_own_levels(factor, columns):
            if not (found := known_levels.get(str(labelled(factor)))):
                raise damaged(f"{factor} has no levels")
            levels[labelled(factor)] = found
    centred = set(saved.centred)
    return Learnt(knots, levels, frozenset(factor for factor in formula.factors if str(factor) in centred))
