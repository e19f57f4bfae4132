"""A path for any loss and any source of rows: the direct route at each alpha, started from the last."""

import numpy as np

from gradfit.descent.loop import descend, together
from gradfit.descent.path.base import Path
from gradfit.descent.task import Task
from gradfit.problem.basis import Basis

_MOST_EPOCHS = 1000  # as for a fit, though from so near a start the direct route seldom needs ten
_TOL = 1e-10
_GOOD_ENOUGH = 1e-6  # of J: a minimum that is proven only to this still ranks the alphas


class WarmPath(Path):
    """All the targets of a task, whose penalty is that of alpha = 1. Parameters are in `basis`."""

    def __init__(self, task: Task, basis: Basis, start: np.ndarray | None = None) -> None:
        self._task, self._unit, self._basis = task, task.penalty, basis
        self._own_basis = task.geometry.rows.basis
        self._theta = None if start is None else _converted(start, basis, self._own_basis)

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima = []
        for alpha in alphas:
            self._task = self._task.with_penalty(self._unit.scaled(alpha))
            stepper = together(self._task.solvers(self._theta))
            descend(stepper, _MOST_EPOCHS, _TOL)
            self.n_unsolved += not stepper.within(_GOOD_ENOUGH)
            self._theta = stepper.theta
            minima.append(_converted(stepper.theta, self._own_basis, self._basis))
        return np.array(minima)


def _converted(theta: np.ndarray, old: Basis, new: Basis) -> np.ndarray:
    return theta if old.same_as(new) else new.from_raw(old.to_raw(theta))
