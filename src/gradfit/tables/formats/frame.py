"""A pandas, Polars or Arrow frame, or a 2-D array, as named columns of cells.

None of those libraries is imported here: whoever made the frame has done that."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.coded import MANY_LABELS, Coded, Labels
from gradfit.tables.cells.column import ColumnCells
from gradfit.tables.cells.typed import Typed, coded_integers, days, seconds
from gradfit.tables.names import Names, check_distinct, positional_names

if TYPE_CHECKING:
    import narwhals as nw
    import pandas as pd
    import polars as pl

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))
_WIDE_INTEGERS = ("Int128", "UInt128")  # Polars has them, and neither NumPy nor Arrow does
_MAX_COPIED_CELLS = 20_000  # up to here, one copy costs less than a call for each column


class ColumnDict:
    """Arrays by name: the frame of rows that came as dicts or as an array, and need no library."""

    def __init__(self, arrays: dict[str, np.ndarray], n_rows: int = 0) -> None:
        """`n_rows` is needed only if there is no array, as for the inputs of `y ~ 1`."""
        self.arrays = arrays
        self._n_rows = len(next(iter(arrays.values()))) if arrays else n_rows
        self.columns = list(arrays)
        self.dtypes = [array.dtype for array in arrays.values()]

    def __len__(self) -> int:
        return self._n_rows

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.columns)

    # The rest are as an Arrow table has them.

    def select(self, names: Sequence[str]) -> ColumnDict:
        return ColumnDict({name: self.arrays[name] for name in names}, len(self))

    def take(self, rows: np.ndarray) -> ColumnDict:
        return ColumnDict({name: array[rows] for name, array in self.arrays.items()}, len(rows))

    def filter(self, kept: np.ndarray) -> ColumnDict:
        return self.take(np.flatnonzero(kept))


def _library(X: object) -> str | None:
    """The module that a frame comes from, "dict" for a `ColumnDict`, or None if it is no frame."""
    if type(X) is ColumnDict:
        return "dict"
    for module, name in _FRAMES:
        if isinstance(X, getattr(sys.modules.get(module), name, ())):
            return module
    return None


def is_frame(X: object) -> bool:
    """Whether `X` is a pandas, Polars or Arrow table held in memory."""
    return _library(X) is not None


class Frame:
    """The columns of a frame or of a 2-D array."""

    def __init__(self, X: Any) -> None:
        self._library = _library(X)
        if self._library is None:
            X = np.asarray(X, dtype=None if isinstance(X, np.ndarray) else object)
            if X.ndim != 2:
                raise InputError(f"X must be a table of rows and columns, but its shape is {X.shape}.")
            self.names = positional_names(X.shape[1])
        elif self._library == "pandas":
            self.names = tuple(map(str, X.columns.tolist()))
        else:
            self.names = tuple(X.column_names if self._library == "pyarrow" else X.columns)
        check_distinct(self.names, "X")
        self._native = X

    def __len__(self) -> int:
        return len(self._native)

    def find(self, wanted: tuple[str, ...]) -> Sequence[int]:
        """Where a model's columns are: by name, or by position if either side has no names."""
        if self.names == wanted:
            return range(len(wanted))
        model_is_unnamed = wanted == positional_names(len(wanted)) and not set(wanted) <= set(self.names)
        if self._library is not None and not model_is_unnamed:
            return Names(self.names, "X").match(wanted)
        if len(self.names) != len(wanted):
            raise InputError(f"X has {len(self.names)} features, but the model is expecting {len(wanted)}.")
        return range(len(wanted))

    def select(self, places: Sequence[int], names: Sequence[str]) -> Any:
        """A frame of the same library with some of the columns, under other names. No cell is copied."""
        X, renamed = self._native, dict(zip(names, places, strict=True))
        if not renamed:  # not every library's frame keeps its height then
            return X.iloc[:, :0] if self._library == "pandas" else ColumnDict({}, len(self))
        if self._library == "pandas":
            columns = {name: X.iloc[:, at] for name, at in renamed.items()}
            return sys.modules["pandas"].DataFrame(columns, copy=False)
        if self._library == "polars":
            return type(X)({name: X.to_series(at) for name, at in renamed.items()})
        if self._library == "pyarrow":
            selected = X.select(list(places)).rename_columns(list(names))
            return selected.replace_schema_metadata(X.schema.metadata)
        return ColumnDict({name: X.arrays[self.names[at]] for name, at in renamed.items()})

    def all_numbers(self) -> bool:
        """Whether the columns' types alone show them all to be numbers that NumPy can hold."""
        X = self._native
        if self._library == "pandas":
            return all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes.tolist())
        if self._library == "polars":
            return all(map(_is_polars_number, X.dtypes))
        return self._library is None and X.dtype.kind in "fiu"

    def has_text_type(self, at: int) -> bool:
        """Whether an empty column's type shows it to be text.

        Python objects could be anything, unless they are NaN, which pandas would otherwise keep as floats."""
        import narwhals as nw

        if self._library in (None, "dict"):
            return False
        if self._library == "pandas" and self._native.dtypes.iloc[at] == "object":
            return any(isinstance(cell, float) for cell in self._native.iloc[:, at])
        return bool(self._narwhals[:, at].dtype == nw.String)

    def as_one_array(self) -> np.ndarray | None:
        """All the columns as one array of floats, where that is quicker than taking each."""
        X = self._native
        small = len(X) * len(self.names) <= _MAX_COPIED_CELLS
        if self._library is None:
            values = X
        elif self._library == "pandas" and (small or (self.all_numbers() and _is_one_block(X))):
            values = X.to_numpy()
        elif self._library == "polars" and small and self.all_numbers():
            values = X.to_numpy()
            if values.dtype.kind == "f" and np.isnan(values).any():  # perhaps a null
                return None
        else:
            return None
        if values.dtype.kind not in "fiu":
            return None
        result: np.ndarray = values if values.dtype in (np.float32, np.float64) else values.astype(np.float64)
        return result

    def cells(self, at: int, as_labels: bool = False) -> ColumnCells:
        """A column's cells. With `as_labels`, integers keep all their digits, as codes must."""
        name, X = self.names[at], self._native
        if self._library is None:
            return _from_numpy(X[:, at], name, as_labels)
        if self._library == "dict":
            return _from_numpy(X.arrays[name], name, as_labels)
        if self._library == "pyarrow":
            return self._arrow_cells(at, as_labels)
        if self._library == "pandas":
            cells = _from_pandas(X.iloc[:, at], name, as_labels)
        else:
            cells = _from_polars_categories(X.to_series(at))
        return self._narwhals_cells(at, as_labels) if cells is None else cells

    def _arrow_cells(self, at: int, as_labels: bool) -> ColumnCells:
        import pyarrow as pa

        from gradfit.tables.cells.extensions import decoded
        from gradfit.tables.cells.foreign import from_arrow

        name, array = self.names[at], decoded(self._native.column(at), self._native.field(at))
        categorical = name in self._pandas_categoricals
        is_number = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
        if is_number and not array.null_count and not categorical:
            return _from_numpy(array.to_numpy(), name, as_labels)
        return from_arrow(array, name, as_labels, categorical)

    @cached_property
    def _pandas_categoricals(self) -> set[str]:
        from gradfit.tables.cells.foreign import pandas_categoricals

        return pandas_categoricals(self._native.schema)

    @cached_property
    def _narwhals(self) -> nw.DataFrame[Any]:
        import narwhals as nw

        frame: nw.DataFrame[Any] = nw.from_native(self._native, eager_only=True)
        return frame

    def _narwhals_cells(self, at: int, as_labels: bool) -> ColumnCells:
        """Through NumPy where that can hold the values, which spares loading pyarrow. Otherwise as Arrow."""
        import narwhals as nw

        name, series = self.names[at], self._narwhals[:, at]
        if type(series.dtype).__name__ in _WIDE_INTEGERS:
            series = series.cast(nw.String if as_labels else nw.Float64)
        dtype = series.dtype
        if dtype == nw.Object:
            return _from_numpy(series.to_numpy(), name, as_labels)
        has_zone = isinstance(dtype, nw.Datetime) and dtype.time_zone is not None
        if not series.null_count() and not has_zone:
            if dtype.is_decimal():
                return Typed("number", series.cast(nw.Float64).to_numpy())
            if dtype.is_numeric() or dtype in (nw.Boolean, nw.Date, nw.Datetime, nw.Duration):
                return _from_numpy(series.to_numpy(), name, as_labels)
        import pyarrow as pa

        from gradfit.tables.cells.extensions import decoded
        from gradfit.tables.cells.foreign import from_arrow

        array = series.to_arrow()
        return from_arrow(decoded(array, pa.field(name, array.type)), name, as_labels)


def _is_polars_number(dtype: pl.DataType) -> bool:
    return dtype.is_float() or (dtype.is_integer() and type(dtype).__name__ not in _WIDE_INTEGERS)


def _is_one_block(X: pd.DataFrame) -> bool:
    """Whether a pandas frame is a view of a single 2-D array."""
    top = X.iloc[:2]
    return bool(np.may_share_memory(top.to_numpy(), top.iloc[:, 0].to_numpy()))


def _from_numpy(values: np.ndarray, name: str, as_labels: bool) -> ColumnCells:
    kind = values.dtype.kind
    if kind in "fiu":
        return Typed("number", values, in_place=True)
    if kind == "b":
        return Typed("boolean", values)
    if kind == "M":
        return Typed("date", days(values))
    if kind == "m":
        return Typed("number", seconds(values))
    if kind == "c":
        raise InputError(f"Complex data not supported: column {name!r} holds complex numbers.")
    from gradfit.tables.cells.foreign import from_objects

    return from_objects(values, name, as_labels)


def _from_pandas(series: pd.Series, name: str, as_labels: bool) -> ColumnCells | None:
    """The cells of a column in one of the types that only pandas has, or that NumPy holds as it is."""
    if isinstance(series.dtype, np.dtype) or hasattr(series, "sparse"):
        return _from_numpy(series.to_numpy(), name, as_labels)
    if series.dtype.name.startswith("period"):
        return _from_numpy(series.dt.to_timestamp().to_numpy(), name, as_labels)
    if series.dtype.name != "category":
        return None
    categories, declared = series.array.categories, True
    if categories.dtype.kind in "iu":
        labels = Labels(categories.to_numpy())
    elif len(categories) >= MANY_LABELS and categories.inferred_type == "string":
        import pyarrow as pa

        from gradfit.tables.cells import arrow

        labels = Labels(arrow.whole(pa.array(categories)))
    else:
        labels = Labels([str(category) for category in categories.tolist()])
        declared = len(set(labels.tolist())) == len(labels)  # 1 and "1" cannot be told apart once saved
    return Coded.from_categories(labels, series.array.codes, declared)


def _from_polars_categories(series: pl.Series) -> Coded | None:
    """The cells of an enum or a categorical. Only an enum declares its levels and their order."""
    import polars as pl

    dtype = series.dtype
    if not isinstance(dtype, pl.Enum | pl.Categorical):
        return None
    physical = series.to_physical()
    if series.null_count():
        physical = physical.cast(pl.Int64).fill_null(-1)
    codes = physical.to_numpy()
    if isinstance(dtype, pl.Enum):
        return Coded.from_categories(_polars_labels(dtype.categories), codes, declared=True)
    # A categorical's codes may be shared with other columns, so each label is fetched from a row with it.
    coded = coded_integers(codes)
    rows = np.empty(len(coded.labels), np.uint32)
    rows[coded.codes] = np.arange(len(codes), dtype=np.uint32)
    labels = _polars_labels(series.gather(rows).cast(pl.String).fill_null(""))
    return Coded(labels, coded.codes, labels.blank(), counts=coded.counts)


def _polars_labels(words: pl.Series) -> Labels:
    return Labels(words.to_arrow() if len(words) >= MANY_LABELS else words.to_list())
