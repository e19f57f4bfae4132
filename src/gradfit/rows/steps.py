"""Rows arranged for stochastic and mini-batch steps: one block of them, and a whole source."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gradfit.rows.optimizer_state import OptimizerState

_CALL_TIME = 2e8  # nanoseconds that a kernel may run, since Ctrl-C waits for it
_ROW_TIME = 20  # nanoseconds that a shuffled row takes to fetch


class EpochRun(NamedTuple):
    """Several epochs that were taken in one call."""

    losses: np.ndarray  # J after each
    rates: np.ndarray  # the first rate of each


class Limits(NamedTuple):
    """A run of epochs ends once J has been at most `low` for `patience` in a row, or is not below `high`."""

    low: float
    patience: int
    high: float


class StepBlock(ABC):
    """What `Block.for_steps` makes."""

    copied_bytes = 0  # of the rows that it made, and does not share with its block

    @abstractmethod
    def step_through(self, state: OptimizerState) -> None:
        """Take every row once. A batch that is not full at the end stays open for the next block."""

    @abstractmethod
    def longest_row(self) -> float:
        """Return the largest w·‖terms‖²."""

    def epochs(self, state: OptimizerState, most: int, limits: Limits) -> EpochRun | None:
        """Take up to `most` epochs, within the `limits`, if the block is so small that a call from
        Python for each epoch would cost more than the epoch."""
        return None


def short_runs(order: np.ndarray, step_time: float) -> list[np.ndarray]:
    """Cut an order of rows into runs for one call each. `step_time` is a row's arithmetic, in nanoseconds."""
    length = 1 + int(_CALL_TIME / (_ROW_TIME + step_time))
    return [order[start : start + length] for start in range(0, len(order), length)]


class StepRows(ABC):
    """What `Rows.for_steps` makes."""

    most_replicas = 1  # for `OptimizerState.replicas`

    @abstractmethod
    def epoch(self, state: OptimizerState) -> None:
        """Take every row once, and finish the last batch."""

    @abstractmethod
    def longest_row(self) -> float:
        """Return the largest w·‖terms‖²."""

    def epochs(self, state: OptimizerState, most: int, limits: Limits) -> EpochRun | None:
        """See `StepBlock.epochs`."""
        return None
