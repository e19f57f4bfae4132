"""The reader for each file. A file's first bytes tell its format, whatever it is called."""

import os
import re
from collections.abc import Sequence
from typing import Any

from gradfit.errors import InputError
from gradfit.tables.formats.delimited import Delimited
from gradfit.tables.formats.encodings import is_binary, is_wide
from gradfit.tables.formats.libsvm import Libsvm, is_libsvm
from gradfit.tables.formats.reader import Options, Reader
from gradfit.tables.formats.streams import HEAD_BYTES, InputFile

_SIGNATURES = {
    "parquet": rb"PAR1\x15",
    "feather": rb"ARROW1\0\0",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",  # before release 117: its number, and the byte order
}
_ARFF = re.compile(rb"(?:\s*+%[^\n]*\n)*+\s*+@relation\s", re.IGNORECASE)
_PDF = b"%PDF-"  # it starts as text does


def open_readers(paths: Sequence[str], encoding: str | None, options: Options) -> list[Reader[Any]]:
    """A reader for each path, or one for them all if they are in LIBSVM's format."""
    files = {path: InputFile(path, encoding) for path in paths if path == "-" or not os.path.isdir(path)}
    formats = {path: _format_of(file, options) for path, file in files.items()}
    if all(formats.get(path) == "libsvm" for path in paths):
        return [Libsvm([files[path] for path in paths], options)]
    return [
        _open_file(files[path], formats[path], options) if path in files else _open_folder(path, options)
        for path in paths
    ]


def _format_of(file: InputFile, options: Options) -> str:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, file.start):
            return name
    head = _head_of_text(file, options)
    if head is None:
        raise InputError(
            f"{file.label} is a binary file in a format that gradfit does not read. Save the table as CSV, "
            "or as Parquet, Feather, Excel, Stata, ARFF or LIBSVM."
        )
    if _ARFF.match(head):
        return "arff"
    return "libsvm" if not options.separator and is_libsvm(head) else "text"


def _head_of_text(file: InputFile, options: Options) -> bytes | None:
    """The first lines of a file, or None if it is not text."""
    start = file.start
    if is_wide(start):
        # In UTF-16, zero bytes come at even places or at odd ones, and hardly ever at both.
        even, odd = start.rstrip(b"\0")[::2].count(0), start.rstrip(b"\0")[1::2].count(0)
        if file.encoding is None and min(even, odd) > max(even, odd) // 4 + 1:
            return None
    elif start.startswith(_PDF) or (file.encoding is None and is_binary(start, options.separator)):
        return None
    head = next(file.lines(HEAD_BYTES), b"")
    return None if is_binary(head, options.separator) else head


def _open_file(file: InputFile, format_name: str, options: Options) -> Reader[Any]:
    """Each library is imported only for a file that needs it."""
    if format_name == "workbook":
        from gradfit.tables.formats.workbook import Workbook

        return Workbook(file, options)
    if format_name in ("parquet", "feather"):
        from gradfit.tables.formats.columnar import Feather, Parquet

        return Parquet([file], options) if format_name == "parquet" else Feather([file], options)
    if format_name in ("stata", "arff"):
        from gradfit.tables.formats.arff import Arff
        from gradfit.tables.formats.stata import Stata

        return Stata([file], options) if format_name == "stata" else Arff([file], options)
    return Delimited(file, options)


def _open_folder(path: str, options: Options) -> Reader[Any]:
    from gradfit.tables.formats.columnar import ParquetFolder

    return ParquetFolder(path, options)
