"""One regression problem with its settings, and the direct route to its optimum."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradfit.descent.conjugate import Bounded, Conjugate
from gradfit.descent.geometry import Geometry, conditioned
from gradfit.descent.loop import descend
from gradfit.descent.newton import Newton
from gradfit.descent.objective import BASELINE_SHARE, Objective
from gradfit.problem.loss import SQUARED, Loss, named_loss
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

_HUBER_SIGMAS = 1.345  # 95% as efficient as least squares under normal noise
_TUBE_SIGMAS = 0.1
_MEDIAN_IN_SIGMAS = 0.6744897501960817


class Task:
    """`rows` are raw. Anything that takes a pass is put off until a stepper needs it."""

    def __init__(self, rows: Rows, settings: Settings) -> None:
        self.rows, self.settings = rows, settings
        self.epsilons: dict[int, float] = {}
        self._starts: dict[int, np.ndarray] = {}
        self._geometry: Geometry | None = None

    @property
    def geometry(self) -> Geometry:
        self._geometry = self._geometry or conditioned(self.rows, self.settings)
        return self._geometry

    @property
    def quadratic(self) -> bool:
        return self.settings.loss == "squared_error" and not (self.settings.l1 or self.settings.positive)

    def loss(self, target: int) -> Loss:
        settings = self.settings
        if settings.loss in ("squared_error", "quantile"):
            return named_loss(settings.loss, 0.0, float(settings.quantile))
        if target not in self.epsilons:
            self.epsilons[target] = (
                self._epsilon(target) if settings.epsilon == "auto" else float(settings.epsilon)
            )
        return named_loss(settings.loss, self.epsilons[target], 0.0)

    def objective(self, target: int, loss: Loss | None = None) -> Objective:
        """In the geometry's basis."""
        return Objective(self.geometry.rows, loss or self.loss(target), self.geometry.penalty).of_target(
            target
        )

    def solver(self, target: int, start: np.ndarray | None = None, keep_path: bool = False) -> Bounded:
        objective = self.objective(target)
        if self.quadratic:
            return Conjugate(objective, self.geometry, slice(target, target + 1), start, keep_path)
        start = self._starts.get(target) if start is None else start
        return Newton(objective, self.geometry, target, start, keep_path, self.settings.tol == "auto")

    def _epsilon(self, target: int) -> float:
        """A multiple of the noise's standard deviation, judged by the median residual. Outliers inflate that
        under least squares, so for Huber it is judged again under Huber's fit until it stops falling."""
        squared = self.objective(target, SQUARED)
        solver: Bounded = Newton(squared, self.geometry, target)
        descend(solver, 20, 1e-6)
        unit = float(np.sqrt(2 * solver.point.value[0] + solver.resolution()[0])) or 1.0
        sigma = _noise(squared.rows, solver.theta, unit)
        if self.settings.loss != "huber":
            return _TUBE_SIGMAS * sigma
        for hurry in (1, 1, 10, 100, 100, 100, 100):  # too small an epsilon still gives a sound median
            loss = named_loss("huber", _HUBER_SIGMAS * sigma / hurry, 0.0)
            solver = Newton(replace(squared, loss=loss), self.geometry, target, solver.theta)
            descend(solver, 20, 1e-4 * min(sigma / unit, 1))  # outliers may make up nearly all of the loss
            before, sigma = sigma, _noise(squared.rows, solver.theta, unit)
            if sigma > 0.8 * before:
                break
        self._starts[target] = solver.theta
        return _HUBER_SIGMAS * sigma


def _noise(rows: Rows, theta: np.ndarray, unit: float) -> float:
    return max(rows.residual_size(theta, 0.5, unit) / _MEDIAN_IN_SIGMAS, 1e-8 * unit)


@dataclass
class Yardstick:
    """The optimum's loss, as a measure for steppers that cannot tell how far they have to go.

    It gives them no parameters. The direct route is followed only until it proves them short."""

    task: Task
    target: int
    constant_share: float = BASELINE_SHARE  # for a constant target, of the loss of predicting 0
    _steps: int = 0

    @cached_property
    def solver(self) -> Bounded:
        solver = self.task.solver(self.target)
        solver.advance(1, None)
        return solver

    @cached_property
    def _floor(self) -> float:
        if baseline := float(self.solver.baseline[0]):
            return BASELINE_SHARE * baseline
        return self.constant_share * float(self.solver.objective.at(0 * self.solver.theta).value[0])

    @property
    def best(self) -> float:
        return float(self.solver.point.value[0])

    def threshold(self, tol: float) -> float:
        """A loss above this is not within `tol`."""
        rounding = float(self.solver.resolution()[0])
        if not self.solver.objective.loss.kinked:  # rounded predictions also blur the loss as it is summed
            rounding += rounding**0.5 * (self.best / self.task.rows.size.rows) ** 0.5
        return self.best + tol * max(self.best, self._floor) + rounding

    def _sharpen(self, tol: float) -> bool:
        """Take one more step toward the optimum, unless that is already known well enough."""
        if self.solver.within(tol) or self.solver.stalled or self._steps >= 1000:
            return False
        self._steps += 1
        self.solver.advance(1, tol)
        return True

    def within(self, loss: float, tol: float) -> bool:
        while loss <= self.threshold(tol):
            if not self._sharpen(tol / 100):
                return self.solver.within(tol)
        return False

    def excess(self, loss: float) -> float:
        for _ in range(40):
            if not self._sharpen(1e-3 * self._excess(loss) / (1 + self._excess(loss))):
                break
        return self._excess(loss)

    def _excess(self, loss: float) -> float:
        return max(loss - self.best, 0.0) / (max(self.best, self._floor) or 1.0)
