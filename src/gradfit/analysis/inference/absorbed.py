"""Categories that have too many levels to list, and the Hessian in which they are eliminated.

The other terms are the *listed* ones. Their standard errors come from what the absorbed categories leave of
them (Frisch, Waugh and Lovell), at a cost that grows only in proportion to the levels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gradfit.analysis.survey.sums import MOST_TERMS, Survey
from gradfit.inputs.table import Layout
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian, product_through_rows
from gradfit.linalg.preconditioner import Form
from gradfit.linalg.structure import Kind, Structure

# Beside absorbed categories, one of fewer terms than this is still listed, as months and weekdays are.
MOST_LISTED_LEVELS = 12
# Clustered and Newey-West errors cost a product of every row with the whole inverse, so they absorb
# categories as soon as those have this many terms between them.
MANY_LEVELS = 256
_MOST_BORDER_CELLS = 1 << 27  # the listed terms times all the terms: 1 GiB
_SAME_SUMS = 1e-12  # of their scale, by which two sums over the same rows may differ


@dataclass(frozen=True, eq=False)
class Absorbed:
    """The large categories of a layout, and their products with other columns."""

    layout: Layout
    columns: dict[str, np.ndarray]  # the parameters of each, by name

    @classmethod
    def of(cls, layout: Layout) -> Absorbed | None:
        """Return None if the large categories are small enough to list."""
        if layout.raw.size <= MANY_LEVELS or layout.schema.all_numbers:
            return None
        large = columns_of_levels(layout, least_terms=MOST_LISTED_LEVELS)
        absorbed = cls(layout, {name: layout.coefficients_by_column[name] for name in large})
        return absorbed if layout.raw.size - len(absorbed.listed) > MANY_LEVELS else None

    @cached_property
    def listed(self) -> np.ndarray:
        """The other parameters, from the intercept on."""
        return parameters_outside(self.layout, list(self.columns))

    @property
    def leaves_few_terms(self) -> bool:
        n_listed = len(self.listed)
        return n_listed <= MOST_TERMS and n_listed * self.layout.raw.size <= _MOST_BORDER_CELLS

    @cached_property
    def categories(self) -> list[range]:
        """The indicators of each absorbed category, the largest first."""
        spans = [span for name, span in indicator_spans(self.layout).items() if name in self.columns]
        return sorted(spans, key=len, reverse=True)

    def hessian(self, survey: Survey) -> Hessian:
        """Return the rows' mean AᵀWA, in a bordered form whose dense parameters are the listed ones."""
        rows = survey.rows
        through_rows = partial(product_through_rows, rows, rows.size.weight)
        eliminated = self.categories[0] if self.categories else range(1, 1)
        form = _fitted_form(survey, self.listed, eliminated)
        if form is None:
            # Small categories are left as codes for the pass, which is several times as quick.
            numbers = self.listed
            for span in indicator_spans(self.layout).values():
                numbers = numbers[(numbers < span.start) | (numbers >= span.stop)]
            form = measure_hessian(rows, Structure(Kind.BORDERED, numbers, eliminated), rows.size.weight).form
        return Hessian(_with_dense(form, self.listed), through_rows=through_rows)


def columns_of_levels(layout: Layout, least_terms: int = 0) -> list[str]:
    """Name the categories, and the terms of a formula that multiply one."""
    columns = () if layout.schema.all_numbers else layout.schema.columns
    of_levels = [column for column in columns if column.kind == "category" or column.multiplies]
    return [column.name for column in of_levels if column.width >= least_terms]


def indicator_spans(layout: Layout) -> dict[str, range]:
    """Return the parameters of each category's own indicators, by its name."""
    spans, first = {}, 1
    for column in () if layout.schema.all_numbers else layout.schema.columns:
        if column.kind == "category":
            spans[column.name] = range(first, first + column.width)
        first += column.width
    return spans


def parameters_outside(layout: Layout, names: list[str]) -> np.ndarray:
    """Return the parameters of the terms that hold none of some columns."""
    outside = np.ones(layout.raw.size, bool)
    for name in names:
        outside[layout.coefficients_by_column[name]] = False
    return np.flatnonzero(outside)


def _fitted_form(survey: Survey, listed: np.ndarray, eliminated: range) -> Form | None:
    """Return the form that the fit measured, if it will serve and is that of these very rows.

    Measuring it again takes about ten passes. A sum of squared residuals that has all the digits of the fit's
    shows that the rows are the same. Failing that, one pass with a random vector tells (Freivalds's test)."""
    statistics, rows = survey.model.statistics, survey.rows
    if not (statistics and statistics.hessian.exact and statistics.basis.same_as(rows.basis)):
        return None
    form = statistics.hessian.form
    kind, dense = form.structure.kind, form.structure.dense
    if (
        kind is not Kind.BORDERED
        or form.structure.eliminated != eliminated
        or not np.isin(dense, listed).all()
    ):
        return None
    fitted, size = statistics.quadratics[0], rows.size
    is_same_size = fitted.n_rows == size.weighted_rows and fitted.weight == size.weight
    is_whole = is_same_size and statistics.withheld is None
    if is_whole and (abs(2 * fitted.value - survey.mean_square) < _SAME_SUMS * survey.mean_square).all():
        return form
    vector = np.random.default_rng(0).uniform(-1, 1, rows.basis.size)
    lengths = np.sqrt(form.moments[1])
    differences = form.times(vector) - product_through_rows(rows, rows.size.weight, vector)
    return form if (abs(differences) <= _SAME_SUMS * lengths * np.linalg.norm(lengths)).all() else None


def _with_dense(form: Form, dense: np.ndarray) -> Form:
    """Return the same bordered Hessian with more of its parameters among the dense ones."""
    from scipy import sparse

    from gradfit.linalg.bordered import BorderedForm

    assert isinstance(form, BorderedForm)
    if len(dense) == len(form.dense):
        return form
    units = np.zeros((len(dense), len(form.diagonal)))
    units[np.arange(len(dense)), dense] = 1.0
    without_dense = sparse.diags_array(1 - units.sum(axis=0), format="csr")
    pairs = sparse.csr_array(without_dense @ form.pairs @ without_dense)
    return replace(form, dense=dense, border=form.times(units), pairs=pairs)
