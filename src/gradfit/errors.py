"""What gradfit raises and warns."""

import os
import sys
import warnings
from types import FrameType
from typing import Any

GAP_REMEDY = 'Fit with missing="fill" to fill the gaps in X, or with missing="drop" to leave such rows out.'

_PACKAGE = os.path.dirname(__file__) + os.sep


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message says what, where, and what to do."""


class RowError(InputError):
    """A fault in one of some rows. Whoever knows where they came from words the message with `at`."""

    def __init__(self, fault: str, row: int, details: str) -> None:
        super().__init__(fault, row, details)
        self.fault, self.row, self.details = fault, row, details

    def __str__(self) -> str:
        return self.at(f"in row {self.row} (counted from 0)")

    def at(self, place: str) -> str:
        return f"{self.fault} {place}{self.details}"

    def in_row(self, row: int) -> "RowError":
        return RowError(self.fault, row, self.details)


class DivergenceError(ArithmeticError):
    """The learning rate made the loss grow without bound.

    `history` holds the epochs so far, and `stable_rate` a rate at which the same steps do not diverge.
    `result` is the run as far as it went, for `gradfit.plot`: a fit's model, with its settings, its start and
    its path if that was kept, or the `Minimum` of `minimize`. It is None after `partial_fit` or pickling.
    """

    result: object = None

    def __init__(self, message: str, history: dict[str, Any], stable_rate: float) -> None:
        super().__init__(message)
        self.history = history
        self.stable_rate = stable_rate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.history, self.stable_rate)


class ConvergenceWarning(UserWarning):
    """A fit stopped short of `tol`. The message gives the likely cause and its remedy."""


class DataWarning(UserWarning):
    """The data was usable, but not all of it as given: rows were dropped, or a level is new."""


class UnitsWarning(UserWarning):
    """A penalty is on raw coefficients, and the columns' spreads differ widely. `standardize` settles it."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Give a warning that points at the line which called gradfit, however deep inside it this is."""
    frame: FrameType | None = sys._getframe()
    level = outermost = 1
    while frame:
        if frame.f_code.co_filename.startswith(_PACKAGE):
            outermost = level
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=outermost + 1)
