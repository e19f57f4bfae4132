"""Weka's ARFF: a line for each attribute, and then a line for each row.

SciPy's reader is not used, since it refuses strings, accents, and any quote that the first row lacks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from gradfit.errors import InputError
from gradfit.tables.formats.columnar import HeldInMemory
from gradfit.tables.formats.streams import HEAD_BYTES
from gradfit.tables.names import shorten

# Quoted text, a comment, a brace, or a bare word. Commas and white space only separate.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}]+""")
_NUMERIC_TYPES = ("numeric", "real", "integer")
_TEXT_TYPES = ("string", "date")  # the typing rule reads these

Cell = str | float | int | None  # a nominal value is its level's code


class _Attribute(NamedTuple):
    name: str
    is_numeric: bool = False
    levels: dict[str, int] | None = None

    def cell(self, token: str) -> Cell:
        if token == "?":
            return None
        word = _unquoted(token)
        if self.levels is None:
            return float(word) if self.is_numeric else word
        if word not in self.levels:
            raise ValueError(f"{shorten(word)} is not a declared level of {self.name!r}")
        return self.levels[word]

    def column(self, cells: tuple[Cell, ...]) -> pa.Array:
        if self.levels is None:
            return pa.array(cells, pa.float64() if self.is_numeric else pa.string())
        levels = pa.array(list(self.levels), pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(cells, pa.int32()), levels, ordered=True)


class Arff(HeldInMemory):
    """A file in Weka's format. A nominal attribute is a category, in its declared order."""

    format_name = "ARFF"

    def _read(self) -> pa.Table:
        attributes: list[_Attribute] = []
        rows: list[list[Cell]] = []
        in_data = False
        for line, tokens in self._lines():
            try:
                if in_data:
                    rows.append(_row(tokens, attributes))
                elif tokens[0].lower() == "@attribute":
                    attributes.append(_attribute(tokens))
                else:
                    in_data = tokens[0].lower() == "@data"
            except ValueError as error:
                raise InputError(f"{self.label}, line {line} cannot be read as ARFF: {error}.") from None
        if not rows:
            raise self.empty()
        columns = map(_Attribute.column, attributes, zip(*rows, strict=True))
        return pa.table(list(columns), [attribute.name for attribute in attributes])

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        """The number and the tokens of each line that is more than a comment."""
        text = b"".join(self.files[0].lines(HEAD_BYTES)).decode()
        for number, line in enumerate(text.split("\n"), 1):
            if tokens := [token for token in _TOKEN.findall(line) if not token.startswith("%")]:
                yield number, tokens


def _unquoted(token: str) -> str:
    is_quoted = len(token) > 1 and token[0] == token[-1] and token[0] in "'\""
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if is_quoted else token


def _attribute(tokens: list[str]) -> _Attribute:
    _, name, kind, *rest = tokens if len(tokens) > 2 else [*tokens, "", ""]
    if kind == "{" and rest[-1:] == ["}"]:
        levels = dict.fromkeys(map(_unquoted, rest[:-1]))
        return _Attribute(_unquoted(name), levels={level: code for code, level in enumerate(levels)})
    if kind.lower() not in _NUMERIC_TYPES + _TEXT_TYPES:
        raise ValueError("an attribute needs a name, and then numeric, string, date or its levels in braces")
    return _Attribute(_unquoted(name), is_numeric=kind.lower() in _NUMERIC_TYPES)


def _row(tokens: list[str], attributes: list[_Attribute]) -> list[Cell]:
    if "{" in tokens:
        raise ValueError("it is a sparse or a weighted row. Save the table as CSV or LIBSVM")
    if len(tokens) != len(attributes):
        raise ValueError(f"the attributes number {len(attributes)}, and its cells {len(tokens)}")
    return list(map(_Attribute.cell, attributes, tokens))
