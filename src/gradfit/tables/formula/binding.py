"""Finding a formula's columns in a table."""

from collections.abc import Sequence

from gradfit.errors import InputError
from gradfit.problem.formula.formula import Formula
from gradfit.problem.formula.parsing import has_dot, outline, parse
from gradfit.tables.names import Names

NAMED_BY_FORMULA = ", which the formula names"


def bind(text: str, names: Names, others: Sequence[str], has_target: bool) -> Formula:
    """Read a formula with the table's own spelling of each name, and with `others` in place of a dot.

    With `has_target`, the target comes apart from the table, which need not have the left side's column."""
    may_lack = outline(text).response_columns if has_target else ()

    def resolve(name: str) -> str:
        if name in may_lack and names.find(name) is None:
            return name
        return names.names[names.match([name], NAMED_BY_FORMULA)[0]]

    formula = parse(text, others, resolve)
    if not formula.terms and (has_dot(text) or not formula.intercept):
        raise InputError("The formula has no term to fit. Name a column to the right of ~, as in y ~ x.")
    return formula
