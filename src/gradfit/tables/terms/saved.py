"""A schema as a model file holds it. msgspec checks the types, and the records check the rest."""

import math
from typing import Annotated

import msgspec
import numpy as np

from gradfit.errors import InputError
from gradfit.tables.cells.notation import MARKS, ORDERS
from gradfit.tables.cells.typed import Kind
from gradfit.tables.spelling import fold
from gradfit.tables.terms.column import Column
from gradfit.tables.terms.levels import MAX_LEVELS, Levels

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

_FORMATS: dict[Kind, tuple[str, ...]] = {"number": MARKS, "date": ORDERS}
_SHARE_TOLERANCE = 1e-6  # far above the rounding of a million shares, and far below any edit by hand


class SavedColumn(msgspec.Struct, omit_defaults=True):
    """A column about which there is more to say than its name."""

    name: str
    kind: Kind
    levels: Annotated[list[str], msgspec.Meta(max_length=MAX_LEVELS)] = []
    shares: list[Share] = []
    format: str = ""
    unit: str = ""
    declared: bool = False
    true_share: Share | None = None
    has_reference: bool = True
    local_clock: bool = False

    def column(self) -> Column:
        """The column that this describes, if its parts agree with each other."""
        if self.kind == "compound":
            raise damaged(f"{self.name!r} is of no kind that a table has")
        if self.format not in ("", *_FORMATS.get(self.kind, ())):
            raise damaged(f"{self.name!r} has no known format")
        keys = self.levels if self.declared else map(fold, self.levels)
        if bool(self.levels) != (self.kind == "category") or len(set(keys)) != len(self.levels):
            raise damaged(f"{self.name!r} has unusable levels")
        adds_up = not self.shares or abs(math.fsum(self.shares) - 1) < _SHARE_TOLERANCE
        if len(self.shares) != len(self.levels) or not adds_up:
            raise damaged(f"{self.name!r} has unusable shares")
        levels = Levels(tuple(self.levels), self.shares, self.declared)
        return Column(
            self.name,
            self.kind,
            levels,
            format=self.format,
            unit=self.unit,
            true_share=self.true_share,
            has_reference=self.has_reference,
            local_clock=self.local_clock,
        )


class SavedFilling(msgspec.Struct):
    """For each column, the mean that fills its gaps, or null for a category; and its gaps in training."""

    means: list[float | None]
    gaps: list[Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]]

    def arrays(self, n_columns: int, categories: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The means and the gaps, if they suit the columns."""
        means = np.array(self.means, dtype=np.float64)
        without_mean = tuple(np.flatnonzero(~np.isfinite(means)).tolist())
        if not len(means) == len(self.gaps) == n_columns or without_mean != categories:
            raise damaged("what fills their gaps does not match them")
        return means, np.array(self.gaps, dtype=np.int64)


class SavedSchema(msgspec.Struct):
    """A model's columns, of which a plain number is just its name."""

    columns: list[str | SavedColumn]
    file_width: Annotated[int, msgspec.Meta(ge=0)] = 0
    stored_sparse: bool = False
    fill: SavedFilling | msgspec.UnsetType = msgspec.UNSET
    na: list[str] | msgspec.UnsetType = msgspec.UNSET


def save_column(column: Column) -> str | SavedColumn:
    if column.kind == "number" and not column.format and not column.unit:
        return column.name
    return SavedColumn(
        name=column.name,
        kind=column.kind,
        levels=list(column.levels),
        shares=list(column.shares),
        format=column.format,
        unit=column.unit,
        declared=column.levels.declared,
        true_share=column.true_share,
        has_reference=column.has_reference,
        local_clock=column.local_clock,
    )


def to_data(schema: SavedSchema) -> dict[str, object]:
    data: dict[str, object] = msgspec.to_builtins(schema)
    return data


def from_data(data: object) -> SavedSchema:
    try:
        return msgspec.convert(data, SavedSchema)
    except msgspec.ValidationError as error:
        raise damaged(str(error)) from None


def damaged(fault: str) -> InputError:
    return InputError(f"The model's description of its columns is damaged: {fault}.")
