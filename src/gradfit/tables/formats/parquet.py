"""Parquet files, a batch of rows at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gradfit.errors import InputError
from gradfit.tables.cells import arrow
from gradfit.tables.cells.text import from_arrow
from gradfit.tables.formats.source import Options, Parsed, Source
from gradfit.tables.formats.streams import Input
from gradfit.tables.names import listing


class Parquet(Source):
    def __init__(self, file: Input, options: Options) -> None:
        super().__init__(file, options)
        with self._open() as table:
            self.names = table.schema_arrow.names
        self.check_width(len(self.names))
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"{file.label} has more than one column called {listing(twice)}. Rename one.")
        self._batch = max(256, 500_000 // max(1, len(self.names)))
        if "__index_level_0__" in self.names:
            self.row_labels = self.names.index("__index_level_0__")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.file.open() as stream:
            try:
                yield pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            except pa.ArrowException as error:
                raise InputError(f"{self.file.label} is a damaged Parquet file: {error}") from None

    def facts(self) -> dict[str, Any]:
        return {"format": "parquet"}

    def blocks(self, wanted: Sequence[int] | None = None) -> Iterator[pa.RecordBatch]:
        self._starts = [0]
        columns = None if wanted is None else [self.names[at] for at in set(wanted)]
        with self._open() as table:
            for batch in table.iter_batches(self._batch, columns=columns, use_threads=False):
                self._starts.append(self._starts[-1] + batch.num_rows)
                yield batch

    def parse(self, block: Any, wanted: Sequence[int], exact: Collection[int], text: bool = False) -> Parsed:
        cells = [from_arrow(block.column(self.names[at]), self.names[at], at in exact) for at in wanted]
        table = pa.Table.from_arrays([*map(_as_text, block.columns)], self.names) if text else None
        return Parsed(block.num_rows, cells, table)

    def locate(self, block: int, row: int) -> str:
        return f"row {self._starts[block] + row + 1}"


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return arrow.strings(["" if cell is None else str(cell) for cell in column.to_pylist()]).cast(
            pa.string()
        )
