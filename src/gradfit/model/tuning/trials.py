"""What cross-validation works with, however the paths are found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradfit.descent.path.base import Path
from gradfit.descent.task import Task
from gradfit.problem.basis import Basis


class Trial(NamedTuple):
    """One fold."""

    path: Path  # on its training rows
    held_out_losses: Callable[[np.ndarray], np.ndarray]  # from some alphas, to (alphas, targets)

    @classmethod
    def scoring_minima(cls, path: Path, losses_at: Callable[[np.ndarray], np.ndarray]) -> "Trial":
        """A fold whose held-out losses are a function of the path's minima."""
        return cls(path, lambda alphas: losses_at(path.minima(alphas)))


@dataclass(frozen=True, eq=False)
class Trials:
    """The paths of all the rows and of each fold, and what a grid of alphas is made from."""

    task: Task  # of all the rows, at alpha = 1, with whatever has been measured of them
    basis: Basis  # of the paths
    whole: Path
    folds: list[Trial]
    deviations: np.ndarray  # of the raw terms
    # The loss's gradient where only the intercept is fitted, with a row for each target. Only L1 needs it.
    first_gradient: Callable[[], np.ndarray]
    curvature: float = 1.0  # about the loss's second derivative
    n_alphas: int = 100  # in a grid
    stride: int = 100  # alphas that are solved between two reports of progress
    n_jobs: int | None = 1  # threads for the paths
    uses_rows: bool = False  # whether every minimum is refined on the rows, and so as precise as can be

    @property
    def fell_short(self) -> bool:
        """Whether some minimum so far may be off."""
        return any(path.n_unsolved for path in [self.whole, *(fold.path for fold in self.folds)])
