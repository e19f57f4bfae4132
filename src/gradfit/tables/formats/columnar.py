"""Formats whose columns come with their types, as Arrow batches: Parquet and Feather."""

import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.extensions import decoded, pandas_types_unregistered
from gradfit.tables.cells.foreign import from_arrow, pandas_categoricals
from gradfit.tables.formats.reader import Facts, Options, Parsed, Reader, Wanted
from gradfit.tables.formats.streams import InputFile
from gradfit.tables.names import check_distinct

_PIECE_CELLS = 500_000  # 4 MB as numbers, like a piece of text
_MIN_PIECE_ROWS = 256
_PARQUET_BUFFER_BYTES = 64 << 10  # for each column, so that a large row group is never in memory whole


class Columnar(Reader[pa.RecordBatch]):
    """A table of typed columns, whose pieces are Arrow batches."""

    format_name: str

    def __init__(self, files: Sequence[InputFile], options: Options, label: str | None = None) -> None:
        super().__init__(files, options, label)
        with self._explained():
            schema = self._schema()
        self.names = schema.names
        if not self.names:
            raise self.empty()
        self.check_width(len(self.names))
        check_distinct(self.names, self.label)
        self._fields = list(schema)
        self._categoricals = pandas_categoricals(schema)
        index = [*(schema.pandas_metadata or {}).get("index_columns", []), "__index_level_0__"]
        self.left_out = {
            at: "it is the index of the frame that was saved"
            for at, name in enumerate(self.names)
            if name in index
        }
        self._piece_rows = max(_MIN_PIECE_ROWS, _PIECE_CELLS // len(self.names))
        self._first_rows: dict[int, int] = {}  # of each piece that has been read

    @abstractmethod
    def _schema(self) -> pa.Schema:
        """The columns' names and types."""

    @abstractmethod
    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """All the rows, with at least these columns, in batches of any size."""

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.label} is a damaged {self.format_name} file: {error}") from None

    def facts(self) -> Facts:
        return {"format": self.format_name.lower()}

    def pieces(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        names = self.names if wanted.text else [self.names[at] for at in set(wanted.columns)]
        limit = self.options.max_rows
        number = n_rows = 0
        with self._explained():
            for batch in self._batches(names):
                batch = batch if limit is None else batch[: limit - n_rows]
                for start in range(0, batch.num_rows, self._piece_rows):
                    self._first_rows[number] = n_rows + start
                    yield batch[start : start + self._piece_rows]
                    number += 1
                n_rows += batch.num_rows
                if n_rows == limit:
                    return

    def parse(self, number: int, content: pa.RecordBatch, wanted: Wanted) -> Parsed:
        needed = range(len(self.names)) if wanted.text else wanted.columns
        columns = {at: decoded(content.column(self.names[at]), self._fields[at]) for at in needed}
        cells = []
        for at in wanted.columns:
            name = self.names[at]
            cells.append(from_arrow(columns[at], name, at in wanted.as_labels, name in self._categoricals))
        if not wanted.text:
            return Parsed(content.num_rows, cells)
        text = pa.Table.from_arrays([_as_text(column) for column in columns.values()], self.names)
        return Parsed(content.num_rows, cells, text)

    def locate(self, number: int, row: int, wanted: Wanted) -> str:
        return f"row {self._first_rows[number] + row + 1}"


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # lists and records
        cells = ["" if cell is None else str(cell) for cell in column.to_pylist()]
        return arrow.strings(cells).cast(pa.string())


class HeldInMemory(Columnar):
    """A format that can only be read whole."""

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


class Parquet(Columnar):
    """One Parquet file."""

    format_name = "Parquet"

    def _schema(self) -> pa.Schema:
        with self.files[0].open() as stream:
            return pq.ParquetFile(stream).schema_arrow

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self.files[0].open() as stream:
            file = pq.ParquetFile(stream, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False)
            yield from file.iter_batches(self._piece_rows, columns=names, use_threads=False)


class ParquetFolder(Columnar):
    """A folder of Parquet files, in which a subfolder such as site=a gives its rows a column."""

    format_name = "Parquet"

    def __init__(self, path: str, options: Options) -> None:
        import pyarrow.dataset as ds

        self._path = path
        try:
            files = self._listing()
            if not files:
                raise InputError(f"{path} is a folder with no Parquet file in it. Name the files to read.")
            # One file may have whole numbers, or nothing, in a column where another has fractions.
            stored = pa.unify_schemas([pq.read_schema(file) for file in files], promote_options="permissive")
        except pa.ArrowTypeError as error:
            raise InputError(f"The files in {path} disagree on a column's type: {error}") from None
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is a folder, and not one of Parquet files alone ({error}). Name the files to read."
            ) from None
        folders = (part for file in files for part in Path(os.path.relpath(file, path)).parts[:-1])
        names = dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders if "=" in folder)
        # The keys stay text, for the typing rule: pyarrow would make a number of zip=02139.
        keys = pa.schema([(name, pa.string()) for name in names if name not in stored.names])
        self._dataset = ds.dataset(
            files,
            pa.unify_schemas([stored, keys]),
            format="parquet",
            partitioning=ds.partitioning(keys, flavor="hive"),
            partition_base_dir=path,
        )
        super().__init__([InputFile(file) for file in files], options, label=path)

    def _listing(self) -> list[str]:
        """The folder's files as they were written, with part.2 before part.10."""
        import pyarrow.dataset as ds

        return sorted(ds.dataset(self._path, pa.schema([]), format="parquet").files, key=_natural_order)

    def check_unchanged(self) -> None:
        super().check_unchanged()
        if self._listing() != [file.path for file in self.files]:
            raise InputError(f"{self.label} has gained files since it was scanned. Scan it again.")

    def _schema(self) -> pa.Schema:
        return self._dataset.schema

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield from self._dataset.to_batches(
            columns=names, batch_size=self._piece_rows, batch_readahead=1, fragment_readahead=1
        )


def _natural_order(name: str) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


class Feather(Columnar):
    """A file in Arrow's own format, which is also Feather's."""

    format_name = "Feather"

    def _schema(self) -> pa.Schema:
        with self.files[0].open() as stream:
            return _open_feather(stream).schema

    def _batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self.files[0].open() as stream:
            file = _open_feather(stream)
            for number in range(file.num_record_batches):
                yield file.get_batch(number)


def _open_feather(stream: BinaryIO) -> pa.ipc.RecordBatchFileReader:
    """Open a file, even if it has a category of intervals or periods, as `pd.cut` makes.

    Arrow gives such a column's extension type to its codes, not to its levels. With pandas' types registered,
    intervals then raise, and periods are read from memory beyond the codes."""
    with suppress(TypeError):
        file = pa.ipc.open_file(stream)
        categoricals = pandas_categoricals(file.schema)
        if not any(
            isinstance(field.type, pa.ExtensionType) for field in file.schema if field.name in categoricals
        ):
            return file
    with pandas_types_unregistered():
        return pa.ipc.open_file(stream)
