"""The rows that a pass over a table stored, read back as a model takes them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from gradfit.errors import InputError, RowError
from gradfit.problem.features import BlockParts
from gradfit.problem.formula.formula import Formula
from gradfit.tables.faults import numbered
from gradfit.tables.files.dataset import block_columns
from gradfit.tables.files.selection import Selection
from gradfit.tables.files.storing import Store
from gradfit.tables.formula.learning import Observed
from gradfit.tables.formula.schema import FormulaSchema, filled_values
from gradfit.tables.spill import Runs, Spill
from gradfit.tables.terms.levels import Unseen, add_unseen
from gradfit.tables.terms.outcomes import Outcomes
from gradfit.tables.terms.schema import Schema
from gradfit.tables.threads import in_order

T = TypeVar("T")
_Inputs = list[np.ndarray] | np.ndarray  # the values of each; without any, an array of shape (0, rows)

_RUN_CELLS = 1 << 19  # 4 MiB of rows at a time, which stay in cache


@dataclass(frozen=True)
class StoredRows:
    """The rows that a `Store` gathered, without its tallies and labels, which need not outlive the pass."""

    inputs: Spill
    n_inputs: int
    stacks: Spill  # each row's `Selection.outcome_columns`
    stack_width: int
    outcomes: Outcomes
    weighted: bool
    level_codes: dict[int, np.ndarray]  # for a category's column, the code of each stored label number

    @classmethod
    def of(cls, store: Store, selection: Selection, level_codes: dict[int, np.ndarray]) -> "StoredRows":
        stack_width, outcomes = len(selection.outcome_columns), selection.outcomes
        return cls(
            store.inputs, store.n_inputs, store.stacks, stack_width, outcomes, selection.weighted, level_codes
        )

    def read(self, schema: Schema, runs: Runs) -> BlockParts:
        columns = self.block_columns(runs)
        if schema.takes_a_matrix and not self.level_codes:
            return schema.expand_matrix(self.inputs.rows(runs, self.n_inputs)), columns
        encoded = schema.encode(self.values(runs))
        return encoded.features, columns | encoded.carried

    def block_columns(self, runs: Runs) -> dict[str, np.ndarray]:
        return block_columns(self.stacks.rows(runs, self.stack_width), self.outcomes, self.weighted)

    def values(self, runs: Runs) -> _Inputs:
        """Each input's values, of which a category's are its levels' codes."""
        if not self.n_inputs:
            return np.empty((0, sum(stop - start for start, stop in runs)))
        values = list(self.inputs.rows(runs, self.n_inputs).T)
        for j, codes in self.level_codes.items():
            values[j] = codes.take(values[j].astype(np.intp))
        return values


def learn_formula(formula: Formula, inputs: Schema, stored: StoredRows, store: Store) -> Schema:
    """The schema of a formula on all the stored rows."""

    def observe(values: _Inputs, first_row: int) -> Observed:
        return Observed.of(formula, filled_values(inputs, values), first_row, store.rows_kept)

    observed = reduce(Observed.merge, _each_run(observe, stored, store))
    return FormulaSchema.of(formula, inputs, observed.learnt())


def unseen_values(schema: Schema, stored: StoredRows, store: Store) -> Unseen:
    """What `Schema.unseen_values` finds in all the stored rows."""
    return reduce(add_unseen, _each_run(lambda values, _: schema.unseen_values(values), stored, store))


def _each_run(visit: Callable[[_Inputs, int], T], stored: StoredRows, store: Store) -> Iterator[T]:
    """Visit the inputs of every row. A row in which the formula has no value is named by its line."""
    height = max(_RUN_CELLS // max(stored.n_inputs, 1), 1)

    def visit_run(start: int) -> T:
        runs = [(start, min(start + height, store.rows_kept))]
        with numbered(start):
            stored.block_columns(runs)  # which raises if the left side or an offset has no value
            return visit(stored.values(runs), start)

    try:
        yield from in_order(visit_run, iter(range(0, store.rows_kept, height)))
    except RowError as error:
        _, line = store.kept_rows.find(error.row)
        raise InputError(error.at(f"at {line}")) from None
