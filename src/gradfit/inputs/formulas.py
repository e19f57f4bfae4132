"""A formula on a table in memory, or on one partition of a larger one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import arrays
from gradfit.inputs.indexes import is_pandas
from gradfit.inputs.table import Layout, has_penalty
from gradfit.problem.formula.formula import Formula
from gradfit.problem.settings import Settings
from gradfit.tables import frames
from gradfit.tables.formats.frame import ColumnDict, Frame, is_frame
from gradfit.tables.formula.binding import NAMED_BY_FORMULA, bind
from gradfit.tables.formula.learning import Observed
from gradfit.tables.formula.schema import FormulaSchema, filled_values
from gradfit.tables.names import Names, listing, positional_names, several
from gradfit.tables.notes import warn_of_unseen
from gradfit.tables.terms.levels import Unseen
from gradfit.tables.terms.schema import Encoded, Schema


def named_columns(cells: Any, layout: Layout | None) -> Any:
    """Return a frame as it is. An array's columns are x0, x1 and so on, or else a model's, in their order."""
    if is_frame(cells):
        return cells
    if arrays.is_sparse(cells):
        raise InputError("A formula needs a frame or a dense array, and X is sparse. Pass X.toarray().")
    names = positional_names(cells.shape[1])
    if layout and not set(layout.input_names) <= set(names):
        layout.check_columns(len(names))
        names = layout.input_names
    return ColumnDict(dict(zip(names, cells.T, strict=True)))


def _index_advice(X: Any) -> str:
    """Return a sentence for a frame whose index has a name, and so looks like one of its columns."""
    names = [str(name) for name in X.index.names if name is not None] if is_pandas(X) else []
    return f"Its index, {listing(names)}, becomes a column with X.reset_index()." if names else ""


class FormulaReader(NamedTuple):
    """A formula whose columns have been found in a table. It can be pickled."""

    formula: Formula
    categorical: tuple[str, ...] = ()  # the inputs to read as labels

    @classmethod
    def of(cls, X: Any, y: Any, settings: Settings, layout: Layout | None) -> "FormulaReader":
        if layout and layout.formula:
            return cls(layout.formula)
        assert settings.formula is not None
        names = Names(Frame(X).names, "X", first_position=0, doubt=_index_advice(X))
        formula = bind(settings.formula, names, names.names, has_target=y is not None)
        categorical = {names.names[names.resolve(column)] for column in several(settings.categorical)}
        categorical.update(formula.label_columns)
        return cls(formula, tuple(name for name in formula.input_columns if name in categorical))

    def settings(self, settings: Settings) -> Settings:
        """Return the settings with which to type the result of `inputs`."""
        return replace(settings, categorical=self.categorical or None)

    def inputs(self, X: Any) -> Any:
        """Return a frame of the columns that the terms use."""
        return frames.select(X, self.formula.input_columns, NAMED_BY_FORMULA)

    def targets(self, X: Any, y: Any, first_row: int) -> tuple[np.ndarray, bool]:
        """Return the first part of `Outcomes`' stack, and whether the target is flat.

        A y beside a left side stands for the column that it names, as scikit-learn's searches need."""
        names = self.formula.response_columns
        if not names:
            return arrays.targets(y, len(X))
        if y is None:
            return frames.numbers(X, names, first_row, NAMED_BY_FORMULA), True
        given, _ = arrays.targets(y, len(X))
        if len(given) == len(names) == 1:
            if Names(Frame(X).names, "X").find(names[0]) is None:
                return given, True
            if np.array_equal(given, frames.numbers(X, names, first_row), equal_nan=True):
                return given, True
        raise InputError(
            f"The formula takes its target from {listing(names)} in X, and y holds something else. "
            "Leave y out, or the formula's left side."
        )


def learn(
    formula: Formula, inputs: Schema, observed: Observed, settings: Settings, rows_learnt: int | None
) -> FormulaSchema:
    """Return the schema of a new model. `Adapter.table` explains `rows_learnt`."""
    formula = replace(formula, intercept=bool(settings.fit_intercept))
    schema = FormulaSchema.of(formula, inputs, observed.learnt(), has_penalty(settings))
    return schema if rows_learnt is None else schema.with_late_levels({}, rows_learnt)


class FormulaRows(NamedTuple):
    """A frame of a formula's inputs. A `RowError` counts its rows from 0, other errors from `first_row`."""

    X: Any
    first_row: int = 0

    def new(self, formula: Formula, settings: Settings, rows_learnt: int | None) -> tuple[Schema, Encoded]:
        """Learn a formula from these rows alone, and encode them."""
        fill, n_jobs = settings.missing == "fill", settings.n_jobs
        inputs, columns = frames.schema_and_values(
            self.X, settings.categorical, formula.calendar_columns, fill, n_jobs
        )
        values = filled_values(inputs, self._with_height(columns), n_jobs)
        schema = learn(formula, inputs, Observed.of(formula, values, 0, len(self.X)), settings, rows_learnt)
        if schema.inputs is not inputs:
            values = filled_values(schema.inputs, columns, n_jobs)
        return schema, schema.encode_values(values, n_jobs)

    def known(self, schema: Schema, settings: Settings, rows_learnt: int | None) -> tuple[Schema, Encoded]:
        """Encode these rows for a model. If they are its next chunk, their new labels become levels."""
        if rows_learnt is not None:
            schema = schema.with_late_levels(self.unseen_labels(schema), rows_learnt + len(self.X))
        return schema, self.encoded(schema, settings.n_jobs)

    def encoded(self, schema: Schema, n_jobs: int | None) -> Encoded:
        columns, unseen = frames.values(self.X, schema.inputs, self.first_row)
        encoded = schema.encode(self._with_height(columns), n_jobs)
        warn_of_unseen(unseen | encoded.unseen)
        return encoded

    def observe(self, formula: Formula, inputs: Schema, n_rows: int) -> Observed:
        """Observe these rows, as one partition of a table of `n_rows`."""
        columns, _ = frames.values(self.X, inputs, self.first_row)
        return Observed.of(formula, filled_values(inputs, self._with_height(columns)), self.first_row, n_rows)

    def unseen_labels(self, schema: Schema) -> Unseen:
        """By column or expression, the rows of each label that is none of the schema's levels."""
        columns, unseen = frames.values(self.X, schema.inputs, self.first_row)
        return unseen | schema.unseen_values(self._with_height(columns))

    def _with_height(self, columns: Sequence[np.ndarray]) -> Sequence[np.ndarray] | np.ndarray:
        """Return some columns in a form that shows the number of rows, even for `y ~ 1`, which has none."""
        return columns or np.empty((0, len(self.X)))
