"""The adapter for rows that come as dicts, from a column's name to its cell."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.arrays import is_sparse
from gradfit.inputs.memory import ArrayAdapter, FrameAdapter
from gradfit.inputs.table import Layout, Table
from gradfit.problem.settings import Settings
from gradfit.tables.formats.frame import ColumnDict
from gradfit.tables.names import Names

Record = Mapping[Any, Any]

_ONE_ROW = (
    "A dict is one row, with one value for each column. For several rows, pass a list of dicts or a frame."
)


def is_records(X: object) -> bool:
    """Whether X is a dict, or a list that starts with one."""
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Mapping)
    return isinstance(X, Mapping) and not is_sparse(X)  # SciPy's dictionary of keys is a dict too


class RecordsAdapter(Adapter):
    """One row as a dict, or a list of them. Keys are matched with a model's columns as a frame's names are.

    A key that only some of the rows have is a missing cell in the others.
    """

    def __init__(self, X: Any) -> None:
        self._records: Sequence[Record] = [X] if isinstance(X, Mapping) else X

    def table(
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any = None,
    ) -> Table:
        if not layout and settings.formula is None:
            raise InputError("A new model cannot be fitted to dicts. Pass a frame, such as DataFrame(X).")
        return self._adapter(layout).table(y, sample_weight, settings, layout, rows_learnt, offset)

    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> Any:
        return self._adapter(function.layout).map_rows(function, sample_weight, offset)

    def _adapter(self, layout: Layout | None) -> Adapter:
        if layout and not layout.picks_columns:
            return self._cells(layout)
        return FrameAdapter(self.as_frame())

    def as_frame(self) -> ColumnDict:
        """Return a column for every key, for a model to pick from."""
        columns = {}
        for key in self._keys():
            cells = [record.get(key) for record in self._records]
            dtype = float if set(map(type, cells)) == {float} else object
            columns[str(key)] = np.fromiter(cells, dtype, len(cells))
        if columns and all(_holds_several(type(column[0])) for column in columns.values()):
            raise InputError(_ONE_ROW)
        return ColumnDict(columns)

    def _cells(self, layout: Layout) -> ArrayAdapter:
        """Return the model's columns, in its order."""
        keys = self._keys_for(layout)
        rows = [[record.get(key) for key in keys] for record in self._records]
        types = {type(cell) for row in rows for cell in row}
        if types <= {float, int}:
            return ArrayAdapter(rows)
        if any(map(_holds_several, types)):
            raise InputError(_ONE_ROW)
        return _Cells(np.array(rows, dtype=object))

    def _keys(self) -> dict[Any, None]:
        keys: dict[Any, None] = {}
        for row, record in enumerate(self._records):
            if not isinstance(record, Mapping):
                raise InputError(f"X is a list of dicts, but row {row} is a {type(record).__name__}.")
            keys.update(dict.fromkeys(record))
        return keys

    def _keys_for(self, layout: Layout) -> list[Any]:
        """Return the key that holds each of the model's columns."""
        keys = self._keys()
        given, wanted = list(keys), layout.schema.names
        if all(name in keys for name in wanted):
            return list(wanted)
        return [given[at] for at in Names([str(key) for key in given], "X").match(wanted)]


def _holds_several(cell_type: type) -> bool:
    return issubclass(cell_type, Sized) and not issubclass(cell_type, str | bytes)


class _Cells(ArrayAdapter):
    """An array of Python objects of any type, such as dates, which only the model's schema can read."""

    def cells(self) -> Any:
        return self.X
