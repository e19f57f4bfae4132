"""`gradfit.scan`: a table in one or more files, of any size."""

import codecs
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real

from gradfit.errors import InputError
from gradfit.problem.formula.expression import Name
from gradfit.problem.formula.parsing import outline
from gradfit.problem.settings import Settings
from gradfit.tables.cells.dates import date_order
from gradfit.tables.cells.notation import MARKS
from gradfit.tables.files.account import Reading
from gradfit.tables.files.classes import are_no_and_yes, find_classes
from gradfit.tables.files.dataset import Dataset
from gradfit.tables.files.fileset import FileSet
from gradfit.tables.files.loading import load
from gradfit.tables.files.scoring import Batch, Scorer
from gradfit.tables.files.selection import Choices, choose, model_columns
from gradfit.tables.files.wide import load_wide, wide_batches
from gradfit.tables.formats.delimited import Delimited
from gradfit.tables.formats.detect import open_readers
from gradfit.tables.formats.dialect import SPACES
from gradfit.tables.formats.libsvm import Libsvm
from gradfit.tables.formats.reader import Options
from gradfit.tables.names import ColumnChoice, one_or_more, several
from gradfit.tables.terms.schema import Schema

__all__ = ["Batch", "Dataset", "Reading", "Scan", "scan"]

Path = str | os.PathLike[str]

_MAX_SKIPPED_ROWS = 1_000_000  # each is kept as an empty line, so that the others keep their numbers
_SEPARATOR_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "space": SPACES,
    "whitespace": SPACES,
}


class Scan:
    """A table whose header has been read. Pass it as `X`, with a column's name as `y`."""

    def __init__(self, files: FileSet) -> None:
        self._files = files

    def __repr__(self) -> str:
        return f"<Scan of {self._files.label}: {len(self._files.first.names)} columns>"

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names. Without a header they are column1, column2 and so on."""
        return tuple(self._files.first.names)

    @property
    def notes(self) -> list[str]:
        """What has been skipped or assumed so far, as sentences."""
        return self._files.notes()

    def has_named_column(self, name: str) -> bool:
        """Whether the file has a header with this name in it, matched as a model's inputs are."""
        return self._files.first.has_header and self._files.names.find(name) is not None

    def resolve(self, column: str | int) -> str:
        """The name of a column given by its name or its position, from 1. A name wins."""
        return self._files.first.names[self._files.names.resolve(column)]

    def select(
        self,
        target: ColumnChoice = None,
        *,
        formula: str | None = None,
        use: ColumnChoice = None,
        drop: ColumnChoice = None,
        categorical: ColumnChoice = None,
        numeric: ColumnChoice = None,
        weight: str | int | None = None,
        offset: str | int | None = None,
        missing: str = "auto",
        schema: Schema | None = None,
        progress: Callable[[int], None] | None = None,
        classes: Sequence[object] = (),
    ) -> Dataset:
        """Parse the chosen columns, and deal with their gaps as `GDRegressor` does under the rule `missing`.

        `target`, `use`, `drop`, `categorical` and `numeric` each take one column or several. Those in
        `numeric` are amounts, though they look like codes. With a model's `schema`, the inputs are its
        columns, read as its kinds. `progress` is called with the rows read so far.

        In a `formula`, a dot stands for the inputs that these choices give, and `drop` may name terms. A
        target whose `classes` are two words is read as 0 for the first and 1 for the second.
        """
        settings = Settings.checked(missing=missing, formula=formula)
        files = self._files_for(None if schema is None else schema.inputs)
        choices = Choices(target, use, drop, categorical, numeric, weight, offset)
        selection = replace(choose(files, choices, settings.formula, schema), missing=settings.missing)
        if isinstance(files.first, Libsvm) and files.first.is_better_sparse(len(selection.inputs)):
            return load_wide(files, files.first, selection)
        words = tuple(each for each in classes if isinstance(each, str))
        if len(words) not in (0, 2):
            raise InputError(f"classes must be two words, not {classes!r}.")
        if words and not are_no_and_yes(words):
            selection = replace(selection, classes=words)
        return replace(load(files, selection, progress), formula=formula, classes=words)

    def classes(self, target: ColumnChoice = None, formula: str | None = None) -> tuple[str, ...]:
        """The labels in the first rows of the target, or of a formula's left side. Numbers are no labels."""
        columns = several(target)
        if not columns and formula is not None:
            left = outline(formula)
            if isinstance(left.response, Name) and self._files.names.find(left.target) is not None:
                columns = [left.target]
        if len(columns) != 1 or isinstance(self._files.first, Libsvm):
            return ()
        return find_classes(self._files, self._files.names.resolve(columns[0]))

    def rows(
        self, schema: Schema, offset: str | int | None = None, further: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """Every row in order, in batches, read as the inputs of a model with this `schema`.

        `offset` is the column of an offset that is not in the schema's formula. The columns in `further` are
        read too, as a target or a weight is in a fit."""
        only_inputs = offset is None and not further
        if only_inputs and (one_column := _as_one_column(self._files, schema.inputs)):
            self._files = one_column
        files = self._files_for(schema.inputs)
        inputs = model_columns(files, schema.inputs, only_inputs)
        further_columns = [files.names.resolve(name) for name in further]
        if (
            isinstance(files.first, Libsvm)
            and schema.all_numbers
            and offset is None
            and files.first.is_better_sparse(len(inputs))
        ):
            return wide_batches(files.first, inputs, further_columns, schema)
        return Scorer(files, schema, inputs, offset, further_columns).batches()

    def _files_for(self, schema: Schema | None) -> FileSet:
        """The files as they were scanned, or with a model's columns and spellings of a missing cell."""
        self._files.check_unchanged()
        if schema is None:
            return self._files
        first = self._files.first
        if isinstance(first, Libsvm):
            first.widen(schema.names)
            self._files = FileSet([first])
            if not set(schema.na) <= set(first.options.na):  # its gaps are marked only as it is opened
                reopened = Libsvm(first.files, replace(first.options, na=schema.na + first.options.na))
                reopened.widen(schema.names)
                return FileSet([reopened])
        return FileSet(self._files.readers, schema.na) if schema.na else self._files


def _as_one_column(files: FileSet, inputs: Schema) -> FileSet | None:
    """The file as a model's only input with decimal commas, if it was mistaken for two columns.

    The sign of that is the input's name above them, which passed for a title. Without a name, 1,5 may
    also be a row like those of a training file with two columns, unless that had decimal commas."""
    first = files.first
    if len(files.readers) > 1 or len(inputs.columns) != 1 or not isinstance(first, Delimited):
        return None
    guessed_commas = first.options.separator is None and first.facts()["separator"] == ","
    if not guessed_commas or len(first.names) != 2 or first.has_header:
        return None
    (column,) = inputs.columns
    one_column = FileSet([Delimited(first.file, replace(first.options, separator=";"))])
    if one_column.names.find(column.name) is None:
        return None
    is_like_training = not one_column.first.has_header and inputs.file_width == 2 and column.format != ","
    return None if is_like_training else one_column


def scan(
    path: Path | Sequence[Path],
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    max_rows: int | None = None,
    date_format: str | None = None,
    na: str | float | Iterable[str | float] | None = None,
) -> Scan:
    """Open a table: delimited text, a workbook, Parquet, Feather, Stata, ARFF or LIBSVM, compressed or not.

    `path` is a file, several with the same columns, a folder of Parquet files, or "-" for standard input.
    The options overrule what would be found from the file: a workbook's `sheet` (a name, or a position from
    1), the text's `encoding`, the `separator`, the `decimal` mark ("." or ","), whether there is a `header`,
    how many lines to pass over before it (`skip_rows`), and the `date_format` ("dmy", "mdy", "ymd" or a
    pattern such as "%d/%m/%Y"). `max_rows` is the most rows of data to read from each file, and `na` holds
    more spellings of a missing cell, such as "n.v." or -999.
    """
    paths = _checked_paths(path)
    if decimal not in (None, *MARKS):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if header is not None and not isinstance(header, bool):
        raise InputError(f"header must be True, False or None, not {header!r}. skip_rows passes over lines.")
    skip_rows = skip_rows or 0
    if not isinstance(skip_rows, Integral) or not 0 <= skip_rows <= _MAX_SKIPPED_ROWS:
        raise InputError(
            f"skip_rows must be a whole number from 0 to {_MAX_SKIPPED_ROWS:,}, not {skip_rows!r}."
        )
    options = Options(
        sheet=sheet,
        separator=_checked_separator(separator),
        decimal=decimal,
        header=header,
        skip_rows=int(skip_rows),
        date_order=date_order(date_format) if date_format else None,
        na=_checked_na(na),
        max_rows=_checked_max_rows(max_rows),
    )
    return Scan(FileSet(open_readers(paths, _checked_encoding(encoding), options)))


def _checked_paths(path: object) -> list[str]:
    paths = one_or_more(path)
    usable = [each for each in paths if isinstance(each, str | os.PathLike)]
    if not paths or len(usable) < len(paths):
        raise InputError(f"scan needs a path, a list of paths, or '-' for standard input, not {path!r}.")
    return [os.path.expanduser(os.fspath(each)) for each in usable]


def _checked_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if not isinstance(separator, str) or len(separator.encode()) != 1 or separator in '"\r\n\0':
        raise InputError(f"separator must be one ASCII character, 'tab' or 'whitespace', not {separator!r}.")
    return separator


def _checked_encoding(encoding: str | None) -> str | None:
    if encoding is None:
        return None
    try:
        b"\0\0\0\0".decode(encoding)  # Python also has codecs, such as rot13, that are not encodings
    except (LookupError, TypeError, UnicodeError):
        raise InputError(f"{encoding!r} is not a known encoding. Try utf-8, cp1252 or gb18030.") from None
    return codecs.lookup(encoding).name


def _checked_max_rows(max_rows: object) -> int | None:
    if max_rows is None:
        return None
    if (
        isinstance(max_rows, bool)
        or not isinstance(max_rows, Integral)
        or not 1 <= int(max_rows) <= sys.maxsize
    ):
        raise InputError(f"max_rows must be a whole number from 1 up, not {max_rows!r}.")
    return int(max_rows)


def _checked_na(na: object) -> tuple[str, ...]:
    if na is None:
        return ()
    words = one_or_more(na)
    if isinstance(na, dict | bytes) or not all(isinstance(word, str | Real) for word in words):
        raise InputError(f"na must be a word or a number, or a list of them, not {na!r}.")
    return tuple(map(str, words))
