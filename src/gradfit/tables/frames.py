"""pandas, Polars and Arrow frames, and NumPy tables with categories, as features."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.errors import DataWarning, InputError
from gradfit.tables.cells.coded import Cells, Coded, Typed, days
from gradfit.tables.kinds.rule import Context, Verdict, as_kind, convert, decide, level_codes
from gradfit.tables.kinds.tally import Tally
from gradfit.tables.names import Names, listing, several
from gradfit.tables.notes import unseen_notes
from gradfit.tables.terms.schema import MAX_LEVELS, Array, Column, Features, Schema, too_many_levels

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))
_SMALL = 20_000  # cells, below which one copy costs less than a call for each column


def _library(X: object) -> str | None:
    for module, name in _FRAMES:
        if isinstance(X, getattr(sys.modules.get(module), name, ())):
            return module
    return None


def is_frame(X: object) -> bool:
    """Whether `X` is a pandas, Polars or Arrow table held in memory."""
    return _library(X) is not None


def _numpy_cells(values: Array, name: str, exact: bool) -> Cells:
    kind = values.dtype.kind
    if kind in "fiub":
        return Typed("boolean" if kind == "b" else "number", values)
    if kind == "M":
        return Typed("date", days(values))
    if kind == "m":
        return Typed("number", values / np.timedelta64(1, "s"))
    if kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} holds complex numbers.")
    from gradfit.tables.cells.text import from_objects

    return from_objects(values, name, exact)


class _Table:
    """The columns of a frame or of a 2-D array."""

    def __init__(self, X: Any, first_row: int = 0) -> None:
        self.first_row = first_row  # for messages, where X is a partition of a larger table
        self.library = _library(X)
        if self.library is None:
            X = np.asarray(X, dtype=None if isinstance(X, np.ndarray) else object)
            if X.ndim != 2:
                raise InputError(f"X must be a table of rows and columns, but its shape is {X.shape}.")
            self.names = _positional(X.shape[1])
        elif self.library == "pandas":
            self.names = tuple(map(str, X.columns.tolist()))
        else:
            self.names = tuple(X.columns if self.library == "polars" else X.column_names)
        if len(set(self.names)) < len(self.names):
            twice = [name for name, count in Counter(self.names).items() if count > 1]
            raise InputError(f"X has more than one column called {listing(twice)}. Rename or drop one.")
        self.X = X

    def all_numbers(self) -> bool:
        if self.library == "pandas":
            return all(isinstance(t, np.dtype) and t.kind in "fiu" for t in self.X.dtypes.tolist())
        if self.library == "polars":
            return all(t.is_float() or t.is_integer() for t in self.X.dtypes)
        return self.library is None and self.X.dtype.kind in "fiu"

    def whole(self) -> Array | None:
        """All the columns as one array of floats, where that is quicker than taking each."""
        X = self.X
        small = len(X) * len(self.names) <= _SMALL
        if self.library is None:
            values = X
        elif self.library == "pandas" and (small or (self.all_numbers() and self._one_block())):
            values = X.to_numpy()
        elif self.library == "polars" and small and self.all_numbers():
            values = X.to_numpy()
            if values.dtype.kind == "f" and np.isnan(values).any():  # perhaps a null
                return None
        else:
            return None
        if values.dtype.kind not in "fiu":
            return None
        result: Array = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
        return result

    def _one_block(self) -> bool:
        """Whether a pandas frame is a view of a single 2-D array."""
        top = self.X.iloc[:2]
        return bool(np.may_share_memory(top.to_numpy(), top.iloc[:, 0].to_numpy()))

    @cached_property
    def _frame(self) -> Any:
        import narwhals as nw

        batch = self.library == "pyarrow" and not hasattr(self.X, "to_batches")
        return nw.from_native(sys.modules["pyarrow"].Table.from_batches([self.X]) if batch else self.X)

    def cells(self, at: int, exact: bool = False) -> Cells:
        """A column's cells. A null where NaN cannot stand for it is an error."""
        name = self.names[at]
        if self.library is None:
            return _numpy_cells(self.X[:, at], name, exact)
        if self.library == "pandas":
            native = self.X.iloc[:, at]
            if isinstance(native.dtype, np.dtype) or hasattr(native, "sparse"):
                return _numpy_cells(native.to_numpy(), name, exact)
            if native.dtype.name.startswith("period"):
                return _numpy_cells(native.dt.to_timestamp().to_numpy(), name, exact)
            if native.dtype.name == "category":
                labels = [*map(str, native.cat.categories), ""]
                codes = native.cat.codes.to_numpy().astype(np.intp) % len(labels)
                return Coded(labels, codes, np.array([not label.strip() for label in labels]))
        return self._series_cells(self._frame.get_column(self._frame.columns[at]), name, exact)

    def _series_cells(self, series: Any, name: str, exact: bool) -> Cells:
        import narwhals as nw

        if series.null_count():
            raise _missing(name, self.first_row + int(series.is_null().arg_true()[0]))
        kind = series.dtype
        if kind.is_float() or kind.is_integer() or kind in (nw.Boolean, nw.Date, nw.Duration, nw.Object):
            return _numpy_cells(series.to_numpy(), name, exact)
        if kind.is_decimal():
            return Typed("number", series.cast(nw.Float64).to_numpy())
        if kind == nw.Datetime:
            if kind.time_zone is not None:
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return _numpy_cells(series.to_numpy(), name, exact)
        if kind in (nw.Categorical, nw.Enum) and self.library == "polars":
            words = series.cast(nw.String)
            labels = words.unique().to_list()
            codes = words.cast(nw.Enum(labels)).to_native().to_physical().to_numpy().astype(np.intp)
            return Coded(labels, codes, np.array([not label.strip() for label in labels], dtype=bool))
        from gradfit.tables.cells.text import from_arrow

        return from_arrow(series.to_arrow(), name, exact)

    def find(self, schema: Schema) -> Sequence[int]:
        """Where a model's columns are: by name, or by position if either side has no names."""
        wanted = schema.names
        if self.names == wanted:
            return range(len(wanted))
        unnamed = wanted == _positional(len(wanted)) and not set(wanted) <= set(self.names)
        if self.library is not None and not unnamed:
            return Names(self.names, "X").match(wanted)
        if len(self.names) != len(wanted):
            raise InputError(f"X has {len(self.names)} features, but the model is expecting {len(wanted)}.")
        return range(len(wanted))


def _positional(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def _missing(name: str, row: int, word: str = "") -> InputError:
    return InputError(
        f"X has a missing value (NaN) in column {name!r}, row {row} (counted from 0). Drop or fill such rows."
        + f" If {word!r} is a level, give the column a categorical type." * (word.strip() not in ("", "nan"))
    )


def _context(tallies: Iterable[Tally], first_row: int = 0) -> Context:
    def locate(part: Any, row: int) -> str:
        return f"row {first_row + row}"

    return Context(locate, has_options=False).given(tallies)


def _accept(verdict: Verdict) -> Verdict:
    if verdict.problem is not None:
        raise InputError(verdict.problem())
    return verdict


@dataclass
class PartitionTally:
    """What one partition of a frame shows about its columns. It can be pickled."""

    names: tuple[str, ...]
    tallies: list[Tally]
    levels: list[Counter[str] | None]  # None where there are too many


def _renumber(part: PartitionTally, first_row: int) -> PartitionTally:
    """Count the rows of a partition's examples from `first_row`, as the whole frame does."""
    shown: list[dict[Any, Any]] = [each for tally in part.tallies for each in (tally.examples, tally.others)]
    for examples in shown:
        examples.update({key: e._replace(row=first_row + e.row) for key, e in examples.items()})
    return part


def tally_partition(X: Any, categorical: Any = None, first_row: int = 0) -> PartitionTally:
    """Sum up one partition, for `merge_partitions`."""
    return _renumber(_survey(_Table(X, first_row), categorical, whole=False), first_row)


def _survey(table: _Table, categorical: Any, whole: bool) -> PartitionTally:
    names = Names(table.names, "X", first_position=0)
    declared = {names.resolve(column) for column in several(categorical)}
    result = PartitionTally(table.names, [], [])
    for at in range(len(table.names)):
        cells = table.cells(at, exact=at in declared)
        tally = Tally({"category"}) if at in declared else Tally.of(cells)
        levels: Counter[str] | None = Counter()
        numbers = whole and 0 < tally.filled == tally.fits["number"] and not tally.fits["band"]
        if at in declared or not (isinstance(cells, Typed) or numbers):
            coded = cells.coded()
            levels = coded.counts() if len(coded.absent) <= 2 * MAX_LEVELS else None
        result.tallies.append(tally)
        result.levels.append(levels)
    return result


def merge_partitions(surveys: Iterable[PartitionTally]) -> Schema:
    """The schema of a frame whose partitions gave `surveys`. Pass it to `encode` with each partition."""
    parts = list(surveys)
    names = parts[0].names
    if any(part.names != names for part in parts):
        raise InputError("The partitions of X have different columns.")
    tallies = [Tally() for _ in names]
    for part in parts:
        for total, tally in zip(tallies, part.tallies, strict=True):
            total.merge(tally)
    context, columns = _context(tallies), []
    for at, (name, tally) in enumerate(zip(names, tallies, strict=True)):
        column = _accept(decide(name, tally, context)).column
        if column is not None and column.kind == "category":
            counts: Counter[str] = Counter()
            for part in parts:
                if part.levels[at] is None or len(counts) > 2 * MAX_LEVELS:
                    raise too_many_levels(name)
                counts.update(part.levels[at])
            column = column.with_levels(counts) if counts else None
        columns.append(column or Column(name))  # `encode` names an empty column's first missing cell
    return Schema(tuple(columns))


def infer_schema(X: Any, categorical: Any = None) -> Schema:
    """The kinds and levels of the columns of `X`. `categorical` holds names, or positions from 0."""
    table = _Table(X)
    if categorical is None and table.all_numbers():
        return Schema.numeric(table.names)
    return merge_partitions([_survey(table, categorical, whole=True)])


def encode(X: Any, schema: Schema, first_row: int = 0) -> Features:
    """The features of `X`, with its columns read as `schema` says. NaN in a column of floats stays.

    Messages count the rows from `first_row`."""
    table = _Table(X, first_row)
    places = table.find(schema)
    if schema.all_numbers and places == range(len(table.names)) and (whole := table.whole()) is not None:
        return whole
    columns = list(schema.columns)
    cells = [as_kind(table.cells(at, bool(c.levels)), c.kind) for at, c in zip(places, columns, strict=True)]
    tallies = [Tally() if c.levels else Tally.of(run) for run, c in zip(cells, columns, strict=True)]
    context, values, unseen = _context(tallies, first_row), [], {}
    for column, run, tally in zip(columns, cells, tallies, strict=True):
        if column.kind == "category":
            value, unseen[column.name] = level_codes(run, column)
        else:
            value = convert(run, _accept(decide(column.name, tally, context, column)))
        if (column.kind != "number" or not isinstance(run, Typed)) and (gaps := np.isnan(value)).any():
            row = int(gaps.argmax())
            word = "" if isinstance(run, Typed) else run.labels[run.codes[row]]
            raise _missing(column.name, first_row + row, word)
        values.append(value)
    for message in unseen_notes(unseen):
        warnings.warn(message, DataWarning, stacklevel=3)
    if not values:
        return np.empty((len(table.X), 0))
    if schema.all_numbers and all(value.dtype == np.float32 for value in values):
        return tuple(map(np.ascontiguousarray, values))
    return schema.expand(values)


def schema_and_features(X: Any, categorical: Any = None) -> tuple[Schema, Features]:
    """The schema that `X` suggests, and its features under that schema."""
    schema = infer_schema(X, categorical)
    return schema, encode(X, schema)
