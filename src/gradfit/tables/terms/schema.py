"""A model's input columns, and the features that they become."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from gradfit.problem.features import Features
from gradfit.tables.names import positional_names
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.filling import ColumnTotals, Filling, gap_code, with_gap_level
from gradfit.tables.terms.indicators import dense_features, sparse_features
from gradfit.tables.terms.levels import UNSEEN, Unseen, with_late_labels, with_spare_level, without_shares

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gradfit.problem.formula.formula import Formula

# Indicators are written out while there are at most this many features, or this many for each column.
# Up to there the dense kernels are the quicker, though most of what they multiply is zero.
_MAX_DENSE_FEATURES = 100
_MAX_DENSE_FEATURES_PER_COLUMN = 8


class Encoded(NamedTuple):
    """Some rows as a model takes them."""

    features: Features
    carried: dict[str, np.ndarray]  # the block's columns for the inputs of `Schema.carried`
    unseen: Unseen  # among the values of a formula's expressions


def carried_name(column: str) -> str:
    """The name that a block has for one of `Schema.carried`."""
    return f"input {column}"


@dataclass(frozen=True)
class _NumberColumns(Sequence[Column]):
    """Plain number columns, made on demand: there can be millions."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, at: int) -> Column: ...
    @overload
    def __getitem__(self, at: slice) -> _NumberColumns: ...
    def __getitem__(self, at: int | slice) -> Column | _NumberColumns:
        return _NumberColumns(self.names[at]) if isinstance(at, slice) else Column(self.names[at])


@dataclass(frozen=True, eq=False)
class Schema:
    """A model's input columns, in order.

    `file_width` is the number of columns in the training file if it had no header, since columns are then
    known by position alone. `stored_sparse` says that the numbers themselves come sparse. With a `filling`,
    rows may have gaps, and the features end with the indicators of those. `na` has the user's spellings of
    a missing cell in the training file, which hold in later files too.
    """

    columns: Sequence[Column]
    file_width: int = 0
    stored_sparse: bool = False
    filling: Filling | None = None
    na: tuple[str, ...] = ()

    @classmethod
    def numeric(cls, names: Iterable[str], stored_sparse: bool = False) -> Schema:
        """The schema of columns that are all plain numbers."""
        return cls(_NumberColumns(tuple(names)), stored_sparse=stored_sparse)

    @classmethod
    @lru_cache(maxsize=8)
    def positional(cls, n_columns: int) -> Schema:
        """The schema of an array of numbers, whose columns are called x0, x1 and so on."""
        return cls.numeric(positional_names(n_columns))

    @property
    def inputs(self) -> Schema:
        """The columns as they are read from a table."""
        return self

    @property
    def formula(self) -> Formula | None:
        """The formula whose terms the columns are, if they are not the inputs themselves."""
        return None

    @cached_property
    def powers(self) -> dict[int, int]:
        """The features whose higher powers are terms of the basis, each with its highest power."""
        return {}

    @cached_property
    def carried(self) -> tuple[str, ...]:
        """The inputs that the features do not show, and that blocks therefore carry as columns."""
        return ()

    @cached_property
    def row_entries(self) -> int:
        """About how many of a row's features are not 0."""
        return len(self.columns)

    @property
    def every_level(self) -> bool:
        """Whether each level has a feature, so that none is a reference."""
        return any(not self.columns[j].has_reference for j in self.categories)

    def coded(self, every_level: bool, intercept: bool = True) -> Schema:
        """This schema with a feature for every level, or with a reference level in each category.

        Only a formula makes up for the lack of an `intercept`."""
        schema = self.with_answers_as_levels() if every_level else self
        columns = {j: schema.columns[j] for j in schema.categories}
        return schema._with_columns(
            {
                j: replace(column, has_reference=not every_level)
                for j, column in columns.items()
                if column.has_reference == every_level
            }
        )

    def with_answers_as_levels(self, but_for: Collection[str] = ()) -> Schema:
        """This schema, with a category for each boolean of yes and no. Its 0 and 1 are then codes."""
        if self.all_numbers:
            return self
        changes = {
            j: Column(column.name, "category", column.answers)
            for j, column in enumerate(self.columns)
            if column.answers and column.name not in but_for
        }
        schema = self._with_columns(changes)
        if changes and self.filling is not None:
            return schema._filling_with(self.filling.values, self.filling.gaps)
        return schema

    def _with_columns(self, changes: Mapping[int, Column]) -> Schema:
        """This schema with other columns in some places, or itself if there are none."""
        if not changes:
            return self
        return replace(self, columns=tuple(changes.get(j, column) for j, column in enumerate(self.columns)))

    def by_local_clocks(self, names: Collection[str]) -> Schema:
        """This schema, with some of its columns read by their own time zones' clocks, if they are dates."""
        columns = (
            replace(each, local_clock=each.kind == "date" and each.name in names) for each in self.columns
        )
        return replace(self, columns=tuple(columns))

    def restricted_to(self, names: Sequence[str]) -> Schema:
        """The schema of some of these columns."""
        places = [self.names.index(name) for name in names]
        schema = replace(self, columns=tuple(self.columns[j] for j in places), filling=None)
        if self.filling is None:
            return schema
        return schema._filling_with(self.filling.values[places], self.filling.gaps[places])

    def filled_from(self, totals: ColumnTotals) -> Schema:
        """This schema, having learnt from the totals of the training rows how to fill gaps."""
        changes = {}
        with_gaps = [] if self.all_numbers else np.flatnonzero(totals.gaps).tolist()
        for j in with_gaps:
            column, share = self.columns[j], totals.gaps[j] / totals.n_rows
            if column.kind == "category":
                changes[j] = replace(column, levels=with_gap_level(column.levels, share))
            elif column.answers:
                changes[j] = replace(column, answers=with_gap_level(column.answers, share))
        return self._with_columns(changes)._filling_with(totals.means, totals.gaps)

    def _filling_with(self, means: np.ndarray, gaps: np.ndarray) -> Schema:
        values, has_indicator = means.copy(), gaps > 0
        for j in self.categories:
            values[j] = gap_code(self.columns[j].levels) if gaps[j] else UNSEEN
            has_indicator[j] = False
        return replace(self, filling=Filling(values, gaps, np.flatnonzero(has_indicator)))

    def with_late_levels(self, unseen: Mapping[str, Counter[str]], n_rows: int) -> Schema:
        """This schema, with levels for the labels that its categories never met. `n_rows` counts every row.

        A model needs a feature, so if there is none, the first category gets a spare level."""
        wider = self.with_late_labels(unseen, n_rows)
        if wider is not self or self.n_features or not self.categories:
            return wider
        first = replace(self.columns[0], levels=with_spare_level(self.columns[0].levels))
        return replace(self, columns=(first, *self.columns[1:]))

    def with_late_labels(self, unseen: Mapping[str, Counter[str]], n_rows: int) -> Schema:
        """`with_late_levels`, but with no spare level."""
        changes = {}
        for j in self.categories:
            column = self.columns[j]
            if labels := unseen.get(column.name):
                changes[j] = replace(
                    column, levels=with_late_labels(column.name, column.levels, labels, n_rows)
                )
        return self._with_columns(changes)

    def without_shares(self, terms: Collection[str]) -> Schema:
        """This schema, with the levels of some terms, such as `g[a]`, left out of a new label's average."""
        categories = {j: self.columns[j] for j in self.categories}
        return self._with_columns(
            {
                j: replace(each, levels=without_shares(each.name, each.levels, terms))
                for j, each in categories.items()
            }
        )

    def feature_places(self, wider: Schema) -> np.ndarray:
        """Where each feature is among those of a schema that `with_late_levels` made from this one."""
        widths, new_widths = (np.array([column.width for column in each.columns]) for each in (self, wider))
        gained_before = np.append(0, np.cumsum(new_widths - widths))
        shifts = np.repeat(gained_before, [*widths, len(self.marked)])
        return np.asarray(np.arange(self.n_features) + shifts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schema) or self.filling != other.filling:
            return False
        if self.file_width != other.file_width or self.stored_sparse != other.stored_sparse:
            return False
        if self.na != other.na:
            return False
        return self.columns == other.columns or list(self.columns) == list(other.columns)

    def __hash__(self) -> int:
        return hash(self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names."""
        if isinstance(self.columns, _NumberColumns):
            return self.columns.names
        return tuple(column.name for column in self.columns)

    @cached_property
    def all_numbers(self) -> bool:
        return isinstance(self.columns, _NumberColumns) or all(c.kind == "number" for c in self.columns)

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """The indices of the columns that are categories."""
        if self.all_numbers:
            return ()
        return tuple(j for j, column in enumerate(self.columns) if column.kind == "category")

    @cached_property
    def marked(self) -> tuple[int, ...]:
        """The indices of the columns whose gaps have an indicator."""
        return () if self.filling is None else tuple(self.filling.marked.tolist())

    @cached_property
    def filled_cells(self) -> dict[str, int]:
        """How many gaps were filled in training, in each column that had any, the one with the most first."""
        if self.filling is None:
            return {}
        gaps = self.filling.gaps
        return {self.names[j]: int(gaps[j]) for j in sorted(np.flatnonzero(gaps), key=lambda j: -gaps[j])}

    @cached_property
    def gap_indicators(self) -> tuple[Column, ...]:
        return tuple(Column(f"{self.names[j]}[missing]", "boolean") for j in self.marked)

    @cached_property
    def n_features(self) -> int:
        """How many features there are, found without listing them."""
        return len(self.columns) + sum(self.columns[j].width - 1 for j in self.categories) + len(self.marked)

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        own = self.names
        if self.categories:
            own = tuple(name for column in self.columns for name in column.feature_names)
        return own + tuple(indicator.name for indicator in self.gap_indicators)

    @cached_property
    def gap_pairs(self) -> tuple[tuple[int, int], ...]:
        """For each column whose gaps have an indicator, the index of its feature and of that indicator."""
        if not self.marked:
            return ()
        firsts = np.cumsum([0, *(column.width for column in self.columns)]).tolist()
        return tuple((firsts[j], indicator) for indicator, j in enumerate(self.marked, firsts[-1]))

    @cached_property
    def feature_columns(self) -> tuple[int, ...]:
        """The index of the column behind each feature."""
        if not self.categories:
            return tuple(range(len(self.columns))) + self.marked
        return self._for_each_feature(range(len(self.columns)))

    @cached_property
    def groups(self) -> tuple[int, ...]:
        """For each feature, its column's index if it is an indicator, and otherwise -1."""
        if self.all_numbers:
            return (-1,) * len(self.columns) + self.marked
        kinds = [column.kind for column in self.columns]
        return self._for_each_feature(
            [j if kind in ("category", "boolean") else -1 for j, kind in enumerate(kinds)]
        )

    def _for_each_feature(self, by_column: Sequence[int]) -> tuple[int, ...]:
        return tuple(np.repeat(by_column, [column.width for column in self.columns]).tolist()) + self.marked

    @property
    def row_values(self) -> int:
        """About how many numbers one row's features take. A sparse entry has an index too."""
        return 2 * self.row_entries if self.sparse else self.n_features

    @cached_property
    def sparse(self) -> bool:
        """Whether most of each row is zero, so that features come as codes or as a sparse matrix."""
        most_dense = max(_MAX_DENSE_FEATURES, _MAX_DENSE_FEATURES_PER_COLUMN * self.row_entries)
        return self.stored_sparse or self.n_features > most_dense

    def expand(
        self, values: Sequence[np.ndarray] | np.ndarray, n_jobs: int | None = 1, training: bool = False
    ) -> Features:
        """Features from one array for each column. A category's holds its levels' codes.

        They may have gaps only if there is a filling. `training` says that it was learnt from these rows."""
        columns = self.columns
        if self.filling is not None:
            columns = (*columns, *self.gap_indicators)
            values = self.filling.fill_columns(values, n_jobs, training)
        return sparse_features(columns, values) if self.sparse else dense_features(columns, values)

    def encode(
        self,
        values: Sequence[np.ndarray] | np.ndarray,
        n_jobs: int | None = 1,
        skipped: np.ndarray | None = None,
    ) -> Encoded:
        """`expand`, with all else that the rows give. Those that are `skipped` hold mere zeros."""
        return Encoded(self.expand(values, n_jobs), {}, {})

    def unseen_values(self, values: Sequence[np.ndarray] | np.ndarray) -> Unseen:
        """What `encode` would find unseen. It raises where `encode` would, but makes no features."""
        return {}

    def reference_cells(self, indicators: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Parameters that predict 1 where a reference level meets other levels in a formula's term, else 0.

        They are the intercept and one for each feature. `indicators` has those of the features of 0 or 1."""
        return []

    @property
    def takes_a_matrix(self) -> bool:
        """Whether `expand_matrix` makes the features of a dense array of rows, as `encode` would."""
        return not (self.categories or self.sparse or self.formula)

    def expand_matrix(self, x: np.ndarray | csr_array) -> Features:
        """`expand` for a matrix of rows, where no column is a category. It is copied only to be filled."""
        return x if self.filling is None else self.filling.fill_matrix(x)

    def learn_to_fill(self, x: np.ndarray | csr_array, n_jobs: int | None) -> tuple[Schema, Features]:
        """This schema with the filling that a matrix of training rows calls for, and those rows' features."""
        schema = self.filled_from(ColumnTotals.of_matrix(x, n_jobs))
        assert schema.filling is not None
        return schema, schema.filling.fill_matrix(x, n_jobs, training=True)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for a model file."""
        from gradfit.tables.terms import saved

        plain = isinstance(self.columns, _NumberColumns)
        columns = self.names if plain else map(saved.save_column, self.columns)
        record = saved.SavedSchema(list(columns), self.file_width, self.stored_sparse)
        if self.na:
            record.na = list(self.na)
        if self.filling is not None:
            means: list[float | None] = self.filling.values.tolist()
            for j in self.categories:
                means[j] = None
            record.fill = saved.SavedFilling(means, self.filling.gaps.tolist())
        return saved.to_data(record)

    @classmethod
    def from_dict(cls, data: object) -> Schema:
        """The inverse of `to_dict`, for data that may be damaged."""
        from gradfit.tables.terms import saved

        found = saved.from_data(data)
        plain_names = tuple(item for item in found.columns if isinstance(item, str))
        columns: Sequence[Column] = _NumberColumns(plain_names)
        if len(plain_names) < len(found.columns):
            columns = tuple(
                Column(item) if isinstance(item, str) else item.column() for item in found.columns
            )
        schema = cls(columns, found.file_width, found.stored_sparse, na=tuple(found.na or ()))
        if len(set(schema.names)) < len(columns):
            raise saved.damaged("two of them have one name")
        if isinstance(found.fill, saved.SavedFilling):
            return schema._filling_with(*found.fill.arrays(len(columns), schema.categories))
        return schema
