"""Several formulas on the same rows and folds.

By itself each would drop the rows that lack its own columns, and go by time only if it had a date. So each is
read with the factors of them all, and takes its own terms from that table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradfit.analysis.display import listed
from gradfit.errors import InputError
from gradfit.inputs.table import Layout, Table, has_penalty
from gradfit.problem.formula.expression import Call
from gradfit.problem.formula.formula import Formula
from gradfit.problem.settings import Settings
from gradfit.tables.formula.schema import FormulaSchema

Reader = Callable[[Settings], Table]


class Shared(NamedTuple):
    """A formula, and the table that has its left side and offsets beside every formula's factors."""

    formula: Formula
    table: Table

    def schema(self, settings: Settings) -> FormulaSchema:
        """Return the schema of the formula's own terms."""
        whole = self.table.layout.schema
        assert isinstance(whole, FormulaSchema)
        inputs = whole.inputs.restricted_to(self.formula.input_columns)
        return FormulaSchema.of(self.formula, inputs, whole.learnt, has_penalty(settings))


def shared_tables(variants: Sequence[Settings], read: Reader) -> list[Shared]:
    """Read the rows for some settings, each of which has another formula."""
    layouts = [read(settings).layout for settings in variants]
    _require_one_target(layouts)
    formulas = [layout.formula for layout in layouts if layout.formula]  # with the table's names for a dot
    factors = [factor for formula in formulas for factor in formula.factors]
    factors += [Call("I", offset) for formula in formulas for offset in formula.offsets]
    terms = tuple((factor,) for factor in dict.fromkeys(factors))

    tables: dict[str, Table] = {}
    shared = []
    for formula, settings in zip(formulas, variants, strict=True):
        text = str(replace(formula, terms=terms, intercept=True))
        if text not in tables:
            tables[text] = read(replace(settings, formula=text, fit_intercept=True))
        shared.append(Shared(formula, tables[text]))
    if len({table.rows.size.rows for table in tables.values()}) > 1:
        raise InputError(
            "Some rows lack a formula's offset, which is never filled, so the formulas would be fitted to "
            "different rows. Drop the incomplete rows, with missing='drop'."
        )
    return shared


def _require_one_target(layouts: Sequence[Layout]) -> None:
    targets = list(dict.fromkeys(layout.own_targets[0] for layout in layouts))
    if len(targets) > 1:
        raise InputError(
            f"The formulas predict {listed(targets)}, whose errors cannot be compared. Give them one left "
            "side, or its log, log1p or sqrt."
        )
