"""Files of statistics programs, read whole: Stata's through pandas, ARFF through SciPy."""

import io
import struct
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.formats.columnar import Columnar
from gradfit.tables.formats.streams import HEAD_BYTES


class _HeldInMemory(Columnar):
    @abstractmethod
    def _read(self) -> pa.Table:
        """The whole table."""

    @cached_property
    def _table(self) -> pa.Table:
        return self._read()

    def _schema(self) -> pa.Schema:
        return self._table.schema

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._table.to_batches()


class Stata(_HeldInMemory):
    """A .dta file. A column whose values all have labels is a category, in the order of its values."""

    format_name = "Stata"

    def _read(self) -> pa.Table:
        try:
            import pandas as pd
        except ImportError:
            raise InputError(
                f"{self.label} is a Stata file, which needs pandas: pip install pandas"
            ) from None
        with self.files[0].open() as stream:
            data = stream.read()
        try:
            frame = pd.read_stata(io.BytesIO(data))
        except (ValueError, LookupError, OverflowError, struct.error) as error:
            raise InputError(f"{self.label} is a Stata file that cannot be read: {error}") from None
        for name in frame.select_dtypes("category"):
            if (
                frame[name].cat.categories.inferred_type != "string"
            ):  # numbers, with a label such as "refused"
                frame[name] = frame[name].astype(object).map(str, na_action="ignore")
        return pa.Table.from_pandas(frame, preserve_index=False)


class Arff(_HeldInMemory):
    """A file in Weka's format. A nominal attribute is a category, in its declared order."""

    format_name = "ARFF"

    def _read(self) -> pa.Table:
        from scipy.io import arff

        text = b"".join(self.files[0].lines(HEAD_BYTES)).decode()
        try:
            rows, attributes = arff.loadarff(io.StringIO(text, newline=None))
        except (arff.ArffError, ValueError, LookupError, NotImplementedError, StopIteration) as error:
            raise InputError(
                f"{self.label} is an ARFF file that cannot be read ({error}). If it has sparse rows, string "
                "attributes or levels that are not ASCII, save it as CSV."
            ) from None
        columns = {name: _arff_column(rows[name], *attributes[name]) for name in attributes.names()}
        return pa.table(columns)


def _arff_column(values: np.ndarray, kind: str, levels: tuple[str, ...] | None) -> pa.Array:
    if kind == "date":
        return pa.array(values.astype("datetime64[ms]"))
    if kind != "nominal" or levels is None:
        return pa.array(values)
    places = {level.encode(): code for code, level in enumerate(levels)}
    codes = pa.array([places.get(value) for value in values.tolist()], pa.int32())  # ? is none of them
    return pa.DictionaryArray.from_arrays(codes, pa.array(levels, pa.string()), ordered=True)
