"""What every kind of input becomes: a source of rows, and the layout of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from gradfit.errors import InputError, warn
from gradfit.inputs.precision import DOUBLE
from gradfit.problem.basis import Basis, plain_basis
from gradfit.problem.link import Link
from gradfit.problem.loss import PerRow
from gradfit.problem.per_row import library_of
from gradfit.problem.settings import Settings
from gradfit.problem.terms import make_terms, with_powers
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.tables.terms.schema import Schema, carried_name

if TYPE_CHECKING:
    from gradfit.problem.formula.formula import Formula
    from gradfit.problem.formula.response import Transform

Classes: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns that a model takes and gives.

    A *column* is the user's. It becomes one *feature*, or several if it is a category, and the features
    multiply to give the *terms*.
    """

    typed: Schema | None  # the columns' names and kinds; None for a plain array of numbers
    raw: Basis  # the terms, on the raw features
    targets: tuple[str, ...]
    flat: bool  # whether y came as one flat column
    named: bool = False  # whether the columns' names are the user's
    # For each feature, the machine epsilon of the type that its column came in. None if all are float64's.
    precision: np.ndarray | None = None
    weight_column: str | None = None  # the name that the weights had in a file
    offset_column: str | None = None  # and that the offset had, if it was given apart from any formula
    took_offset: bool = False  # whether one was given as numbers, which new rows then need too
    link: Link | None = None  # of the loss
    classes: Classes = ()  # for the logistic loss: the labels that a target of 0 and of 1 stand for

    @classmethod
    def of(
        cls,
        columns: Schema | int,
        settings: Settings,
        targets: Sequence[str],
        flat: bool,
        named: bool = False,
        precision: np.ndarray | None = None,
    ) -> "Layout":
        """Make the terms that `settings` ask for. `columns` is a schema, or a count of plain numbers."""
        if isinstance(columns, int):
            schema, n_features = None, columns
        else:
            schema, n_features = columns, columns.n_features
        if not n_features and not (schema and schema.formula and not schema.formula.terms):
            raise InputError(
                "There is nothing to fit on: no column is left, or each is a category of one level."
            )
        if (
            schema
            and schema.categories
            and not (settings.fit_intercept or schema.every_level or schema.formula)
        ):
            _warn_of_a_fixed_reference(schema)
        raw = _raw_basis(schema, n_features, settings, precision)
        loss = settings.deviance
        layout = cls(schema, raw, tuple(targets), flat, named, precision, link=loss.link if loss else None)
        if loss and layout.transform:
            raise InputError(
                f"The {settings.loss} loss has a link of its own, so it takes no {layout.transform} on the "
                f"formula's left side. Write {layout.own_targets[0]} there."
            )
        return layout

    def widened(self, schema: Schema, settings: Settings) -> "Layout":
        """Return this layout for the same columns with more levels, or itself if the schema is its own."""
        if schema is self.schema:
            return self
        precision = None
        if self.precision is not None:
            precision = np.full(schema.n_features, DOUBLE)
            precision[self.schema.feature_places(schema)] = self.precision
        raw = _raw_basis(schema, schema.n_features, settings, precision)
        return replace(self, typed=schema, raw=raw, precision=precision)

    @cached_property
    def schema(self) -> Schema:
        """The columns, which for a plain array are numbers called x0, x1 and so on."""
        return self.typed or Schema.positional(self.raw.terms.n_inputs)

    @cached_property
    def formula(self) -> "Formula | None":
        return None if self.typed is None else self.typed.formula

    @property
    def response_columns(self) -> tuple[str, ...]:
        """The columns on the left side of the formula, if there is one."""
        return self.formula.response_columns if self.formula else ()

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        """The columns that X must have."""
        offsets = self.formula.offset_columns if self.formula else ()
        return (
            tuple(dict.fromkeys(self.schema.inputs.names + offsets)) if offsets else self.schema.inputs.names
        )

    @cached_property
    def n_columns(self) -> int:
        return len(self.input_names) if self.typed else self.raw.terms.n_inputs

    @cached_property
    def has_offset(self) -> bool:
        """Whether the model finds an offset among X's columns."""
        return self.offset_column is not None or bool(self.formula and self.formula.offsets)

    @cached_property
    def picks_columns(self) -> bool:
        """Whether X may have columns that are no features, which the model then tells apart by name."""
        return self.formula is not None or self.offset_column is not None

    @cached_property
    def has_categories(self) -> bool:
        return self.typed is not None and bool(self.typed.categories)

    @cached_property
    def fills(self) -> bool:
        """Whether the model has learnt to fill gaps."""
        return self.typed is not None and self.typed.inputs.filling is not None

    @cached_property
    def term_names(self) -> list[str]:
        return self.raw.terms.names(self.schema.feature_names)

    @cached_property
    def coefficients_by_column(self) -> dict[str, np.ndarray]:
        """For each of the schema's columns, the parameters of the terms that it is in. 0 is the intercept."""
        terms, names = self.raw.terms, self.schema.names
        if not names:
            return {}
        latest = np.array(self.schema.feature_columns)[:, None]  # the columns in each term of one degree
        pairs = [latest[:, 0] * self.raw.size + np.arange(1, 1 + terms.n_inputs)]
        column_of_input = latest[:, 0]
        for (parents, factors), start in zip(terms.by_degree(), terms.ends, strict=False):
            latest = np.column_stack([latest[parents - (start - len(latest))], column_of_input[factors]])
            parameters = np.arange(1 + start, 1 + start + len(latest))
            pairs.append(np.ravel(latest * self.raw.size + parameters[:, None]))
        in_order = np.sort(np.concatenate(pairs))  # several times as quick as `np.unique`, which hashes
        columns, parameters = np.divmod(in_order[np.diff(in_order, prepend=-1) > 0], self.raw.size)
        cuts = np.searchsorted(columns, np.arange(1, len(names)))
        return dict(zip(names, np.split(parameters, cuts), strict=True))

    @cached_property
    def _transform(self) -> "Transform | None":
        if self.formula is None:
            return None
        from gradfit.problem.formula.response import transform_of

        return transform_of(self.formula.response)

    @property
    def transform(self) -> str | None:
        """The function of the target that was fitted, if predictions undo it."""
        return None if self._transform is None else self._transform.function

    @property
    def own_targets(self) -> tuple[str, ...]:
        """The names of what is predicted, which `targets` gives as it was fitted."""
        return self.targets if self._transform is None else (self._transform.target,)

    def to_own_units(self, values: PerRow, offset: PerRow | None = None) -> PerRow:
        """Return fitted values, (targets, rows) or (targets, rows, parts), in the targets' own units."""
        if offset is not None:
            values = values + (offset if values.ndim == 2 else offset[:, None])
        with np.errstate(over="ignore"):
            if self.link:
                return self.link.mean(values)
            return values if self._transform is None else self._transform.undo(values, library_of(values))

    def own_targets_of(self, block: Block) -> PerRow:
        """Return a block's targets, (targets, rows), in their own units."""
        return block.y if self.link else self.to_own_units(block.y, block.offset)

    def input_values(self, name: str, block: Block) -> PerRow:
        """Return one of the user's columns in a block of rows to fit. A category's values are its codes."""
        if name in self.schema.carried:
            return block.columns[carried_name(name)]
        place = self.schema.names.index(name)
        column = self.schema.columns[place]
        first = 1 + (
            place if self.schema.all_numbers else sum(each.width for each in self.schema.columns[:place])
        )
        raw = block.with_basis(self.raw)
        if column.kind == "category":
            return raw.levels(range(first, first + column.width)) + float(column.first_code - 1)
        picker = np.zeros((1, self.raw.size))
        picker[0, first : first + column.width] = 1.0
        return raw.predict(picker)[0]

    def names(self) -> list[str]:
        """Return the names of the features and then of the targets, for messages."""
        return [*self.schema.feature_names, *self.targets]

    def check_columns(self, count: int) -> None:
        if count != self.n_columns:
            estimator = "GDClassifier" if self.classes else "GDRegressor"
            raise InputError(
                f"X has {count} features, but {estimator} is expecting {self.n_columns} features as input."
            )

    def check_targets(self, count: int) -> None:
        if count != len(self.targets):
            raise InputError(f"y has {count} target(s), but the model has {len(self.targets)}.")


class Table(NamedTuple):
    """Rows to fit or to score, in the raw terms of their layout."""

    rows: Rows
    layout: Layout


def has_formula(settings: Settings, layout: Layout | None) -> bool:
    """Whether rows are read through a formula: a fitted model's, or else that of the settings."""
    return (layout.formula if layout else settings.formula) is not None


def has_penalty(settings: Settings) -> bool:
    """Whether every level needs a term, since a penalised fit would depend on which is the reference."""
    return isinstance(settings.alpha, str) or bool(np.any(settings.alpha))


def _raw_basis(
    schema: Schema | None, n_features: int, settings: Settings, precision: np.ndarray | None
) -> Basis:
    if schema is not None and schema.powers:
        raw = Basis.identity(with_powers(n_features, schema.powers))
    elif settings.degree == 1:
        raw = plain_basis(n_features)
    else:
        groups, gap_pairs = None, None
        if schema is not None and (schema.marked or not schema.all_numbers):
            groups, gap_pairs = schema.groups, schema.gap_pairs
        terms = make_terms(n_features, settings.degree, bool(settings.interaction_only), groups, gap_pairs)
        raw = Basis.identity(terms)
    return raw if precision is None else replace(raw, precision=precision)


def _warn_of_a_fixed_reference(schema: Schema) -> None:
    column = schema.columns[schema.categories[0]]
    warn(
        f"Without an intercept, the reference level {column.levels[0]!r} of {column.name!r} is held at 0. "
        "To fit it like the others, keep the intercept, or name the columns in a formula."
    )
