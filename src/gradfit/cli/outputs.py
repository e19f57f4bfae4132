"""The files that a command writes."""

import os
from collections.abc import Iterable

from gradfit.cli import console
from gradfit.errors import InputError
from gradfit.model.atomic import replacing
from gradfit.model.extensions import OutputFormat, check_extension


def check_output(path: str | None, written_as: OutputFormat, inputs: Iterable[str | None]) -> None:
    """Find out before the work whether its result, which is CSV, JSON or HTML, has a place to go."""
    if path is None:
        return
    path = os.path.expanduser(path)
    if not path or os.path.isdir(path):
        raise InputError(f"Cannot write {path!r}: give the name of a file, not a folder.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise InputError(f"Cannot write {path}: there is no folder {folder}.")
    for other in map(os.path.expanduser, filter(None, inputs)):
        if _is_same_file(path, other):
            raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
    check_extension(path, written_as)


def _is_same_file(path: str, other: str) -> bool:
    """Whether two paths lead to one file, which need not exist yet."""
    if os.path.isfile(path) and os.path.isfile(other):
        return os.path.samefile(path, other)
    return os.path.abspath(path) == os.path.abspath(other)


def write_report(path: str, page: str) -> None:
    """Write an HTML page, and say so."""
    with replacing(path) as file:
        file.write(page.encode())
    console.remark([f"Wrote the report as {path}."])
