"""What cross-validation found."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Tuning:
    """Each array has an entry for each alpha, from the largest down."""

    alphas: np.ndarray
    losses: np.ndarray  # the mean over folds and targets of the held-out mean loss, with no penalty
    std_errors: np.ndarray  # of those means; NaN if there was one fold
    coefficients: np.ndarray | None  # (alphas, targets, terms), on all the rows; None if they are withheld
    n_kept: np.ndarray  # how many terms have a coefficient other than 0
    n_folds: int
    date: str | None = None  # the column by which the folds follow one another, if they do

    @property
    def best(self) -> int:
        """The place of the least loss; among equals, that of the largest alpha."""
        return int(self.losses.argmin())

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.best])
