"""`gradfit.scan`: a table in one or more files, of any size."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gradfit.errors import InputError
from gradfit.tables.cells.dates import date_order
from gradfit.tables.files.dataset import Chunk, Dataset
from gradfit.tables.files.fileset import Table
from gradfit.tables.files.loading import Loader
from gradfit.tables.files.scoring import Batch, stream_rows
from gradfit.tables.files.selection import choose, model_columns
from gradfit.tables.files.wide import is_wide, load_wide, wide_rows
from gradfit.tables.formats.delimited import SPACES, Delimited
from gradfit.tables.formats.libsvm import Libsvm, is_libsvm
from gradfit.tables.formats.source import Options, Source
from gradfit.tables.formats.streams import Input
from gradfit.tables.terms.schema import MARKS, Schema

__all__ = ["Batch", "Chunk", "Dataset", "Scan", "scan"]

Path = str | os.PathLike[str]
_PARQUET, _WORKBOOKS = b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "space": SPACES,
    "whitespace": SPACES,
}


class Scan:
    """A table whose header has been read. Pass it as `X`, with a column's name as `y`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._table = Table(sources)

    def __repr__(self) -> str:
        return f"<Scan of {self._table.label}: {len(self._table.first.names)} columns>"

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names. Without a header they are column1, column2 and so on."""
        return tuple(self._table.first.names)

    @property
    def notes(self) -> list[str]:
        """What has been skipped or assumed so far, as sentences."""
        return self._table.notes()

    def resolve(self, column: str | int) -> str:
        """The name of a column given by its name or its position, from 1. A name wins."""
        return self._table.first.names[self._table.names.resolve(column)]

    def select(
        self,
        target: Any,
        *,
        use: Any = None,
        drop: Any = None,
        categorical: Any = None,
        weight: str | int | None = None,
        schema: Schema | None = None,
        progress: Callable[[int], None] | None = None,
    ) -> Dataset:
        """Parse the chosen columns, and keep the rows in which none of them is missing.

        `target`, `use`, `drop` and `categorical` each take one column or several. With a model's `schema`,
        the inputs are its columns, read as its kinds. `progress` is called with the rows read so far.
        """
        table = self._table if schema is None else self._table_for(schema)
        selection = choose(table, target, use, drop, categorical, weight, schema)
        if is_wide(table, len(selection.inputs)):
            return load_wide(table, selection)
        return Loader(table, selection, progress).load()

    def rows(self, schema: Schema) -> Iterator[Batch]:
        """Every row in order, in batches, read as the inputs of a model with this `schema`."""
        table = self._table_for(schema).with_empty_rows()
        inputs = model_columns(table, schema)
        if isinstance(table.first, Libsvm) and schema.all_numbers and is_wide(table, len(inputs)):
            return wide_rows(table.first, inputs)
        return stream_rows(table, schema, inputs)

    def _table_for(self, schema: Schema) -> Table:
        first = self._table.first
        if isinstance(first, Libsvm):
            first.widen(schema.names)
            self._table = Table(self._table.sources)
        elif isinstance(first, Delimited) and (len(schema.names), len(first.names), first.has_header) == (
            1,
            2,
            False,
        ):
            # One name above decimal commas looks like a title above two columns.
            lone = Table([Delimited(first.file, replace(first.options, separator=";"))])
            if len(self._table.sources) == 1 and lone.names.find(schema.names[0]) is not None:
                self._table = lone
        return self._table


def scan(
    path: Path | Sequence[Path],
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    date_format: str | None = None,
) -> Scan:
    """Open a table: delimited text, Parquet, a workbook or LIBSVM, compressed or not.

    `path` is a file, several with the same columns, or "-" for standard input. The options overrule what
    would be found from the file: a workbook's `sheet` (a name, or a position from 1), the text's `encoding`,
    the `separator`, the `decimal` mark ("." or ","), whether there is a `header`, how many lines to pass over
    before it (`skip_rows`), and the `date_format` ("dmy", "mdy", "ymd" or a pattern such as "%d/%m/%Y").
    """
    paths = [path] if isinstance(path, str | os.PathLike) else path
    if (
        not isinstance(paths, Iterable)
        or not (paths := list(paths))
        or not all(isinstance(p, str | os.PathLike) for p in paths)
    ):
        raise InputError(f"scan needs a path, a list of paths, or '-' for standard input, not {path!r}.")
    separator = separator and _SEPARATORS.get(separator, separator)
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
        raise InputError(f"separator must be one ASCII character, 'tab' or 'whitespace', not {separator!r}.")
    if decimal not in (None, *MARKS):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if header is not None and not isinstance(header, bool):
        raise InputError(f"header must be True, False or None, not {header!r}. skip_rows passes over lines.")
    if not isinstance(skip_rows or 0, int) or not 0 <= (skip_rows or 0) <= 1_000_000:
        raise InputError(f"skip_rows must be a whole number from 0 to 1,000,000, not {skip_rows!r}.")
    if encoding is not None:
        try:
            b"\0\0\0\0".decode(encoding := codecs.lookup(encoding).name)
        except (LookupError, UnicodeError):
            raise InputError(f"{encoding!r} is not a known encoding. Try utf-8, cp1252 or gb18030.") from None
    options = Options(
        sheet, separator, decimal, header, skip_rows or 0, date_format and date_order(date_format)
    )
    files = [Input(os.path.expanduser(os.fspath(one)), encoding) for one in paths]
    if not options.separator and all(_holds_libsvm(file) for file in files):
        return Scan([Libsvm(files, options)])
    return Scan([_open(file, options) for file in files])


def _open(file: Input, options: Options) -> Source:
    """A file's first bytes tell its format, whatever it is called."""
    if file.start.startswith(_PARQUET):
        from gradfit.tables.formats.parquet import Parquet

        return Parquet(file, options)
    if file.start.startswith(_WORKBOOKS):
        from gradfit.tables.formats.workbook import Workbook

        return Workbook(file, options)
    return Delimited(file, options)


def _holds_libsvm(file: Input) -> bool:
    return not file.start.startswith((_PARQUET, *_WORKBOOKS)) and is_libsvm(next(file.blocks(1 << 18), b""))
