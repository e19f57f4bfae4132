"""The optimum's loss, as a measure for steps that cannot tell how far they have to go."""

from functools import cached_property

from gradfit.descent.accuracy import BASELINE_SHARE, excess_scale
from gradfit.descent.direct import DirectSolver
from gradfit.descent.geometry import Geometry
from gradfit.descent.separation import Separation
from gradfit.descent.task import Task

_MOST_EPOCHS = 1000  # of the direct route, as in a default fit
_FINER = 100  # than the tolerance: how well the optimum must be known to say that a loss is within it
_EXCESS_DIGITS, _MOST_EXCESS_EPOCHS = 1e-3, 60  # a warning shows two digits of the excess
_ANY_PROOF = 1e-6  # a tolerance: any that is met proves that there is an optimum


class Yardstick:
    """Runs the direct route beside some steps, only as far as it takes to prove them short.

    It gives them the optimum's loss, and never its parameters. Only the advice in a warning reads those."""

    def __init__(self, task: Task, target: int, constant_share: float = BASELINE_SHARE) -> None:
        """For a constant target, the excess is relative to `constant_share` of the loss of predicting 0."""
        self._task, self._target, self._constant_share = task, target, constant_share

    @cached_property
    def solver(self) -> DirectSolver:
        solver = self._task.solver(self._target)
        solver.accuracy.polish = False
        solver.advance(1, None)
        return solver

    @property
    def geometry(self) -> Geometry:
        return self._task.geometry.dependable()

    @cached_property
    def baseline(self) -> float:
        """About the loss of predicting the mean."""
        solver = self.solver
        if baseline := float(solver.accuracy.baseline[0]):
            return baseline
        return self._constant_share / BASELINE_SHARE * float(solver.objective.at(0 * solver.theta).value[0])

    @property
    def best(self) -> float:
        """The lowest loss found so far."""
        return float(self.solver.point.value[0])

    @property
    def scale(self) -> float:
        """What J − J* is divided by."""
        return float(excess_scale(self.best, self.baseline))

    @cached_property
    def separation(self) -> Separation | None:
        """Why there is no optimum, if there is none."""
        while self.solver.objective.loss.link and self.sharpen(_ANY_PROOF):
            pass
        return self.solver.separation

    def threshold(self, tol: float) -> float:
        """Return a loss above which no fit is within `tol`."""
        return self.best + tol * self.scale + self.solver.accuracy.value_error(self.solver.point)

    def sharpen(self, tol: float) -> bool:
        """Take one more step toward the optimum, unless it is known well enough.

        Return whether one was taken."""
        solver = self.solver
        if solver.within(tol) or solver.stalled or solver.updates >= _MOST_EPOCHS:
            return False
        solver.advance(1, tol)
        return True

    def within(self, loss: float, tol: float) -> bool:
        """Whether a loss is proven to be within `tol` of the optimum."""
        while loss <= self.threshold(tol):
            if not self.sharpen(tol / _FINER):
                return self.solver.within(tol)
        return False

    def excess(self, loss: float) -> float:
        """Return the excess of a loss, to about three digits."""
        for _ in range(_MOST_EXCESS_EPOCHS):
            if not self.sharpen(_EXCESS_DIGITS * min(self._excess(loss), 1.0)):
                break
        return self._excess(loss)

    def _excess(self, loss: float) -> float:
        return max(loss - self.best, 0.0) / (self.scale or 1.0)
