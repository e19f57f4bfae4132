"""What a model knows about its columns, and how their values become features."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from gradfit.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array: TypeAlias = NDArray[Any]
Features: TypeAlias = "Array | tuple[Array, ...] | csr_array"
Kind = Literal["number", "boolean", "date", "category"]

MARKS = (".", ",")
ORDERS = ("dmy", "mdy", "ymd")
UNSEEN = -1  # the code of a level that the model never met
MAX_LEVELS = 1_000_000
MAX_UNSEEN_ENTRIES = 100_000_000

_CODE = re.compile(r"([+-]?[0-9]{1,40})(\.0*)?")
_FULL_WIDTH = {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}  # ASCII, as East Asian keyboards type it
_FRACTION = re.compile(r"[+-]?[0-9]{0,15}\.[0-9]{1,17}")


def tidy(text: str) -> str:
    """`text` without padding or invisible characters, and with its accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.replace("\0", "").split())


def spell(value: object) -> str:
    """A level's name: 1, 1.0 and " 1" are all "1"."""
    text = tidy(str(value))
    code = _CODE.fullmatch(text)
    return str(int(code[1])) if code else text


def fold(value: object) -> str:
    """What all the spellings of one level, or of one column's name, have in common."""
    text = str(value)
    return spell(text if text.isascii() else text.translate(_FULL_WIDTH)).casefold()


def _level_order(key: str) -> tuple[float, str]:
    return (float(key) if _CODE.fullmatch(key) or _FRACTION.fullmatch(key) else math.inf, key)


@dataclass(frozen=True)
class Column:
    """One input column. A date is days since 1970-01-01, and a boolean is 0 or 1.

    `levels` start with the reference, and `shares` are their frequencies in training. `format` is the
    decimal mark or the order of a date's parts: it only breaks ties in later files. `unit` is what was
    written beside the numbers.
    """

    name: str
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()
    format: str = ""
    unit: str = ""

    @property
    def width(self) -> int:
        """How many features the column becomes."""
        return len(self.levels) - 1 if self.kind == "category" else 1

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {fold(level): code for code, level in enumerate(self.levels)}

    def codes(self, labels: Iterable[object]) -> Array:
        """Each label's place among the levels, or UNSEEN."""
        return np.array([self._codes.get(fold(label), UNSEEN) for label in labels], dtype=np.float64)

    def with_levels(self, counts: Mapping[str, int]) -> Column:
        """This category, given the rows of each label. Levels are sorted, and take their usual spelling."""
        spellings: Counter[str] = Counter()
        for label, rows in counts.items():
            if rows:
                spellings[spell(label)] += rows
        names: dict[str, str] = {}
        totals: Counter[str] = Counter()
        for name, rows in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
            names.setdefault(key := fold(name), name)
            totals[key] += rows
        if len(names) > MAX_LEVELS:
            raise too_many_levels(self.name)
        keys, total = sorted(names, key=_level_order), totals.total()
        return replace(
            self, levels=tuple(names[key] for key in keys), shares=tuple(totals[key] / total for key in keys)
        )


def too_many_levels(name: str) -> InputError:
    return InputError(f"Column {name!r} has more than {MAX_LEVELS:,} levels, the limit. Leave it out.")


@dataclass(frozen=True)
class _Numbers(Sequence[Column]):
    """Plain number columns, made on demand: there can be millions."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: Any) -> Any:
        return _Numbers(self.names[at]) if isinstance(at, slice) else Column(self.names[at])


@dataclass(frozen=True, eq=False)
class Schema:
    """A model's input columns, in order.

    `file_width` is the number of columns in the training file if it had no header, since columns are then
    known by position alone. `stored_sparse` says that the numbers themselves come sparse.
    """

    columns: Sequence[Column]
    file_width: int = 0
    stored_sparse: bool = False

    @classmethod
    def numeric(cls, names: Iterable[str], stored_sparse: bool = False) -> Schema:
        return cls(_Numbers(tuple(names)), stored_sparse=stored_sparse)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names."""
        if isinstance(self.columns, _Numbers):
            return self.columns.names
        return tuple(column.name for column in self.columns)

    @cached_property
    def all_numbers(self) -> bool:
        return isinstance(self.columns, _Numbers) or all(column.kind == "number" for column in self.columns)

    @cached_property
    def categories(self) -> tuple[int, ...]:
        """The indices of the columns that are categories."""
        return (
            () if self.all_numbers else tuple(j for j, c in enumerate(self.columns) if c.kind == "category")
        )

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        if not self.categories:
            return self.names
        return tuple(
            name
            for c in self.columns
            for name in ([f"{c.name}[{level}]" for level in c.levels[1:]] if c.levels else [c.name])
        )

    @cached_property
    def feature_columns(self) -> tuple[int, ...]:
        """The index of the column behind each feature."""
        if not self.categories:
            return tuple(range(len(self.columns)))
        return tuple(j for j, column in enumerate(self.columns) for _ in range(column.width))

    @cached_property
    def groups(self) -> tuple[int, ...]:
        """Per feature: -1 for a number or a date, and its column's index for an indicator."""
        if self.all_numbers:
            return (-1,) * len(self.columns)
        return tuple(-1 if self.columns[j].kind in ("number", "date") else j for j in self.feature_columns)

    @cached_property
    def sparse(self) -> bool:
        """Whether features come as CSR: there are many, and most of each row is zero."""
        many = max(100, 8 * len(self.columns))
        return self.stored_sparse or (bool(self.categories) and len(self.feature_columns) > many)

    def expand(self, values: Sequence[Array] | Array) -> Features:
        """Features from one array per column, in which a category holds its levels' codes."""
        if self.sparse:
            return self._expand_sparse(values)
        features: list[Array] = []
        for column, value in zip(self.columns, values, strict=True):
            if column.kind != "category":
                features.append(np.ascontiguousarray(value, dtype=np.float64))
                continue
            indicators = (np.arange(1, len(column.levels))[:, None] == value).astype(np.float64)
            indicators[:, value == UNSEEN] = np.array(column.shares[1:])[:, None]
            features.extend(indicators)
        return tuple(features) if features else np.empty((len(values[0]), 0))

    def _expand_sparse(self, values: Sequence[Array] | Array) -> csr_array:
        from scipy.sparse import csr_array

        shape = (len(values[0]), len(self.feature_columns))
        index = np.int32 if max(shape[0] * len(values), shape[1]) < 2**31 else np.int64
        data = np.empty((shape[0], len(values)))
        indices = np.empty(data.shape, index)
        averages, start = [], 0
        for j, (column, value) in enumerate(zip(self.columns, values, strict=True)):
            if column.kind != "category":
                data[:, j], indices[:, j] = value, start
            else:
                data[:, j], indices[:, j] = value > 0, start + value - 1
                if (unseen := value == UNSEEN).any():
                    averages.append(_average_level(column, unseen, start, shape))
            start += column.width
        stored = data != 0
        ends = np.zeros(shape[0] + 1, index)
        np.cumsum(stored.sum(axis=1), out=ends[1:])
        return sum(averages, csr_array((data[stored], indices[stored], ends), shape=shape))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. A plain number column is just its name."""
        plain = isinstance(self.columns, _Numbers)
        columns = list(self.names) if plain else [_column_to_data(column) for column in self.columns]
        return {"columns": columns, "file_width": self.file_width, "stored_sparse": self.stored_sparse}

    @classmethod
    def from_dict(cls, data: Any) -> Schema:
        """The inverse of `to_dict`, for data that may be damaged."""
        _require(isinstance(data, dict) and isinstance(data.get("columns"), list), "no list of columns")
        items, width, sparse = data["columns"], data.get("file_width", 0), data.get("stored_sparse", False)
        _require(type(width) is int and width >= 0 and type(sparse) is bool, "a setting of the wrong type")
        plain = set(map(type, items)) <= {str}
        schema = cls(_Numbers(tuple(items)) if plain else tuple(map(_column_from_data, items)), width, sparse)
        _require(len(set(schema.names)) == len(items), "two columns with one name")
        return schema


def _average_level(column: Column, unseen: Array, start: int, shape: tuple[int, int]) -> csr_array:
    from scipy.sparse import csr_array

    rows, width = int(unseen.sum()), column.width
    if rows * width > MAX_UNSEEN_ENTRIES:
        raise InputError(
            f"Column {column.name!r} has {width + 1:,} levels, and {rows:,} rows hold none of them. "
            f"Pass at most {MAX_UNSEEN_ENTRIES // width:,} such rows at a time."
        )
    ends = np.concatenate([[0], np.cumsum(unseen) * width]).astype(np.int32)
    indices = np.tile(np.arange(start, start + width, dtype=np.int32), rows)
    return csr_array((np.tile(column.shares[1:], rows), indices, ends), shape=shape)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise InputError(f"The model's description of its columns is damaged: it has {fault}.")


def _column_to_data(column: Column) -> str | dict[str, Any]:
    if column.kind == "number" and not column.format and not column.unit:
        return column.name
    values = ((field.name, getattr(column, field.name)) for field in fields(Column))
    return {key: list(v) if isinstance(v, tuple) else v for key, v in values if v or key == "name"}


def _column_from_data(item: Any) -> Column:
    if isinstance(item, str):
        return Column(item)
    _require(isinstance(item, dict) and isinstance(item.get("name"), str), "a column without a name")
    name, kind, form, unit = item["name"], item.get("kind"), item.get("format", ""), item.get("unit", "")
    levels, shares = item.get("levels", []), item.get("shares", [])
    _require(kind in get_args(Kind), f"no known kind for {name!r}")
    formats = {"number": MARKS, "date": ORDERS}.get(kind, ())
    _require(form in ("", *formats) and isinstance(unit, str), f"no known format for {name!r}")
    _require(
        isinstance(levels, list)
        and all(isinstance(level, str) for level in levels)
        and bool(levels) == (kind == "category")
        and len(set(map(fold, levels))) == len(levels) <= MAX_LEVELS,
        f"unusable levels for {name!r}",
    )
    _require(
        isinstance(shares, list)
        and len(shares) == len(levels)
        and all(type(share) in (int, float) and 0 <= share <= 1 for share in shares)
        and (not shares or abs(math.fsum(shares) - 1) < 1e-6),
        f"unusable shares for {name!r}",
    )
    return Column(name, kind, tuple(levels), tuple(map(float, shares)), form, unit)
