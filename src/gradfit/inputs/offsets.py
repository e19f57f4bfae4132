"""The offset of some rows in memory: as it was given, and from the columns that a model names."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import arrays
from gradfit.tables import frames
from gradfit.tables.terms.outcomes import Outcomes

if TYPE_CHECKING:
    from gradfit.problem.formula.formula import Formula


def refuse_a_name(offset: object) -> None:
    if isinstance(offset, str):
        raise InputError(
            f"offset is a number for each row here, such as X[{offset!r}]. To name a column of a frame, put "
            "offset() in a formula."
        )


def given_offset(offset: Any, n_rows: int) -> np.ndarray:
    """Return the argument `offset` as a number for each row."""
    refuse_a_name(offset)
    numbers = arrays.numbers(offset, "offset")
    arrays.check_one_per_row(numbers.shape, n_rows, "offset")
    return np.broadcast_to(numbers, n_rows)


class Offsets(NamedTuple):
    """How some rows get their offset, and the part of the stack of `outcomes` that it comes from."""

    outcomes: Outcomes
    stack: np.ndarray


def find_offsets(
    named: Callable[[], Any],
    n_rows: int,
    formula: "Formula | None",
    offset: Any,
    column: str | None,
    first_row: int,
) -> Offsets:
    """Read what the offset of some rows is made of.

    `named` gives the rows as a frame. Unless an offset is given, it is in the `column` that it was in."""
    outcomes = Outcomes(formula, has_given_offset=offset is not None or column is not None)
    parts = [np.empty((0, n_rows))]
    if outcomes.offset_columns:
        parts.append(frames.numbers(named(), outcomes.offset_columns, first_row))
    if offset is not None:
        parts.append(given_offset(offset, n_rows)[None])
    elif column is not None:
        parts.append(frames.numbers(named(), [column], first_row, ", the model's offset (or pass offset=)"))
    return Offsets(outcomes, np.concatenate(parts))
