"""What cross-validation needs of some rows, however their paths are found."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gradfit.descent.path.base import Path
from gradfit.descent.task import Task
from gradfit.model.tuning.folds import Fold, Folds
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty

Scorer: TypeAlias = Callable[[np.ndarray], np.ndarray]  # from some alphas, to losses as (alphas, targets)


class FoldPath(NamedTuple):
    """One fold, ready to try alphas on."""

    path: Path  # on its training rows
    held_out_losses: Scorer


class Scheme(ABC):
    """One way to find paths on the sides of some folds, and to score them. A side is known by its number."""

    basis: Basis  # of the paths
    n_alphas = 100  # in a grid
    stride = 100  # alphas that are solved between two reports of progress
    n_jobs: int | None = 1  # threads for the paths

    def __init__(self, task: Task, folds: Folds) -> None:
        """`task` has the raw rows, and the penalty of alpha = 1 with no spreads."""
        self.task, self.folds = task, folds

    @abstractmethod
    def has_rows(self, side: int) -> bool:
        """Whether a side has any of positive weight."""

    @abstractmethod
    def spreads(self, side: int) -> np.ndarray:
        """Measure each raw term's spread on a side."""

    @abstractmethod
    def path(self, side: int, penalty: Penalty) -> Path:
        """Make a side's path under its own penalty."""

    @abstractmethod
    def scorer(self, side: int, path: Path) -> Scorer:
        """Make the function that gives a side's mean loss along another's path."""

    @abstractmethod
    def deviations(self) -> np.ndarray:
        """Each raw term's standard deviation on all the rows."""

    @abstractmethod
    def entry_weight(self, penalty: Penalty) -> float:
        """The weight of L1 below which the first term enters the model of all the rows."""

    def curvature(self) -> float:
        """About the loss's second derivative."""
        return 1.0

    def whole_task(self, penalty: Penalty) -> Task:
        """The task of all the rows under their penalty, with whatever has been measured of them."""
        return self.task.with_penalty(penalty)

    def penalty(self, side: int) -> Penalty:
        """A side's penalty at alpha = 1."""
        penalty = self.task.penalty.in_basis(self.basis)
        return penalty.with_spreads(self.spreads(side)) if self.task.settings.standardizes else penalty

    def fold_path(self, fold: Fold) -> FoldPath | None:
        """Return None if the fold has nothing to fit, or nothing to hold out."""
        if not all(map(self.has_rows, fold)):
            return None
        path = self.path(fold.training, self.penalty(fold.training))
        return FoldPath(path, self.scorer(fold.testing, path))
