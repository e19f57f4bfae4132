"""The interface for adding sums to the one pass that a `Survey` makes over the rows."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block

Sums = TypeVar("Sums")


class Piece(ABC, Generic[Sums]):
    """Something to sum over a model's residuals. It is sent to Dask's workers, so it must pickle."""

    @abstractmethod
    def of(self, block: Block, residuals: PerRow) -> Sums:
        """Return one block's sums, on the host. The block may be on a GPU, or have no row of any weight.

        `residuals` is prediction − y, as (targets, rows). Other pieces share it, so it must not be changed.
        The block is in the survey's basis."""

    @abstractmethod
    def merge(self, earlier: Sums, later: Sums) -> Sums:
        """Join the sums of two neighbouring runs of rows."""
