"""One regression problem with its settings: its losses, its geometry and its direct solvers."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gradfit.descent.direct import DirectSolver, solves_all_targets
from gradfit.descent.first_guess import constant_model
from gradfit.descent.geometry import Geometry
from gradfit.descent.loop import descend
from gradfit.descent.objective import Objective
from gradfit.linalg.structure import FEW_SPARSE_TERMS
from gradfit.problem.loss import LOSSES, SQUARED, Loss
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows
from gradfit.rows.sums import RESIDUAL_EDGES, residual_histogram

_WHITENED_TERMS = 1024  # of a sparse table, up to which stochastic steps are worth making its rows dense

_MEDIAN_IN_SIGMAS = 0.6744897501960817  # the median of |z|, for a standard normal z
_AROUND_THE_MEDIAN = np.linspace(0.4501, 0.5501, 11)  # just off the round shares, where bins may be empty
_LEAST_NOISE = 1e-8  # of the root mean square residual, so that epsilon is never 0
_NOISE_EPOCHS, _SQUARED_TOL, _ROBUST_TOL = 20, 1e-6, 1e-4  # a fit that only measures the noise can be rough
# Each robust fit divides epsilon by one of these. Two plain rounds settle ordinary tables. Later ones are
# for gross outliers, and gain up to two digits more each: too small an epsilon still gives a sound median.
_EPSILON_DIVISORS = (1, 1, 10, 100, 100, 100, 100)
_SETTLED_NOISE = 0.8  # of its last estimate, above which the noise has stopped falling


class Task:
    """One regression problem, on raw rows. Anything that takes a pass is put off until a stepper needs it."""

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        epsilons: dict[int, float] | None = None,
        penalty: Penalty | None = None,
    ) -> None:
        """`epsilons` holds each target's epsilon, and gets those that it lacks when they are chosen.

        `penalty` is needed where the settings leave its alpha or its spreads to the rows."""
        self.rows, self.settings = rows, settings
        self.penalty = penalty.in_basis(rows.basis) if penalty else Penalty.of(settings, rows.basis)
        self.epsilons = {} if epsilons is None else epsilons
        self._family = LOSSES[settings.loss]
        self._starts: dict[int, np.ndarray] = {}

    @cached_property
    def geometry(self) -> Geometry:
        settings, rows = self.settings, self.rows
        whitens = not settings.textbook and settings.method_for(rows.size.rows) != "direct"
        dense_up_to = _WHITENED_TERMS if whitens else FEW_SPARSE_TERMS
        return Geometry.of(rows, self.penalty, self._family.has_kinks, dense_up_to, bool(settings.deviance))

    def with_geometry(self, geometry: Geometry) -> "Task":
        """The same rows, with a geometry that has been measured already, and its penalty."""
        task = Task(self.rows, self.settings, self.epsilons, geometry.penalty)
        task.geometry = geometry
        return task

    def with_penalty(self, penalty: Penalty) -> "Task":
        """The same rows under a penalty of the same kind. What has been measured of them is shared."""
        if "geometry" not in vars(self):  # where the property is cached
            return Task(self.rows, self.settings, self.epsilons, penalty)
        geometry = self.geometry.dependable()
        return self.with_geometry(geometry.with_penalty(penalty.in_basis(geometry.rows.basis)))

    def epsilon(self, target: int) -> float:
        """A target's epsilon, or 0 if the loss has none."""
        if self._family.auto_epsilon is not None and target not in self.epsilons:
            epsilon = self.settings.epsilon
            self.epsilons[target] = self._auto_epsilon(target) if epsilon == "auto" else float(epsilon)
        return self.epsilons.get(target, 0.0)

    def loss(self, target: int) -> Loss:
        return self.settings.loss_with(self.epsilon(target))

    def objective(self, target: int, loss: Loss | None = None) -> Objective:
        """One target's objective in the geometry's basis, with its own loss unless another is given."""
        geometry = self.geometry
        return Objective(geometry.rows, loss or self.loss(target), geometry.penalty).of_target(target)

    def constant_model(self, geometry: Geometry | None = None) -> np.ndarray:
        """The parameters that predict each target's mean, in the basis of a geometry: by default its own."""
        geometry = geometry or self.geometry
        if not (loss := self.settings.deviance):
            return geometry.constant_model()
        objective = Objective(geometry.rows, loss, geometry.penalty)
        targets = range(self.rows.n_targets)
        return np.concatenate([constant_model(objective.of_target(j), loss).theta for j in targets])

    def solver(self, target: int, start: np.ndarray | None = None, keep_path: bool = False) -> DirectSolver:
        """The direct solver of one target."""
        objective = self.objective(target)
        start = self._starts.get(target) if start is None else start
        polish = self.settings.tol == "auto"
        return DirectSolver(objective, self.geometry, slice(target, target + 1), start, keep_path, polish)

    def solvers(self, start: np.ndarray | None) -> list[DirectSolver]:
        """The direct solvers of all the targets. For least squares and ridge, one serves them all."""
        settings, geometry = self.settings, self.geometry
        of_all = Objective(geometry.rows, self.loss(0), geometry.penalty)
        if solves_all_targets(of_all):
            polish = settings.tol == "auto"
            return [DirectSolver(of_all, geometry, slice(None), start, settings.keep_path, polish)]
        targets = range(self.rows.n_targets)
        return [
            self.solver(j, None if start is None else start[j : j + 1], settings.keep_path) for j in targets
        ]

    def _auto_epsilon(self, target: int) -> float:
        """A multiple of the noise's standard deviation, judged by the median residual.

        Outliers inflate that under least squares. A loss that resists them judges it again under its own fit,
        until it stops falling."""
        multiple, targets = self._family.auto_epsilon or 0.0, slice(target, target + 1)
        squared = self.objective(target, SQUARED)
        solver = DirectSolver(squared, self.geometry, targets)
        descend(solver, _NOISE_EPOCHS, _SQUARED_TOL)
        unit = float(np.sqrt(2 * solver.point.value[0] + solver.accuracy.resolution(solver.theta)[0])) or 1.0
        noise = _noise(squared.rows, solver.theta, unit)
        for divisor in _EPSILON_DIVISORS if self._family.resists_outliers else ():
            robust = replace(squared, loss=self.settings.loss_with(multiple * noise / divisor))
            solver = DirectSolver(robust, self.geometry, targets, solver.theta)
            solver.accuracy.needs_proof = False
            # Outliers may be nearly all of J.
            descend(solver, _NOISE_EPOCHS, _ROBUST_TOL * min(noise / unit, 1))
            self._starts[target] = solver.theta
            last_noise, noise = noise, _noise(squared.rows, solver.theta, unit)
            if noise > _SETTLED_NOISE * last_noise:
                break
        return multiple * noise


def _noise(rows: Rows, theta: np.ndarray, unit: float) -> float:
    """Estimate the noise's standard deviation from the median of |residual|.

    It is the mean over the middle tenth of the rows, which unlike any one place moves smoothly with the
    weights."""
    histogram = rows.total(lambda block: residual_histogram(block, theta, unit))
    below = np.concatenate([[0.0], np.cumsum(histogram)])
    median = float(np.interp(_AROUND_THE_MEDIAN * below[-1], below, RESIDUAL_EDGES).mean())
    return unit * max(median / _MEDIAN_IN_SIGMAS, _LEAST_NOISE)
