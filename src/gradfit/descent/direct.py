"""The stepper of the direct route, which goes to the optimum by the best method for the objective."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradfit.descent.accuracy import Accuracy, Progress
from gradfit.descent.geometry import Geometry
from gradfit.descent.kinks.route import kinked_route
from gradfit.descent.least_squares import least_squares_route
from gradfit.descent.linked import linked_route
from gradfit.descent.loop import Epochs, History, Stepper
from gradfit.descent.newton import newton_route
from gradfit.descent.objective import Objective, Point
from gradfit.descent.separation import NO_OPTIMUM, Separation
from gradfit.problem.loss import Deviance

_FINEST_TOL = 1e-14  # what a method aims at when there is no tolerance: the last digits of J


def solves_all_targets(objective: Objective) -> bool:
    """Whether the objective is a quadratic, whose targets share every pass. Otherwise each has a solver."""
    return objective.loss.is_quadratic and objective.penalty.smooth and not objective.prior


class DirectSolver(Stepper):
    """Follows a *route*: a generator that yields the `Progress` of each epoch, until it can do no more."""

    def __init__(
        self,
        objective: Objective,
        geometry: Geometry,
        targets: slice,
        start: np.ndarray | None = None,
        keep_path: bool = False,
        polish: bool = False,
    ) -> None:
        """`targets` says which of the geometry's targets the objective has."""
        self.objective = objective
        geometry = geometry.dependable()
        self._route: Iterator[Progress]
        if objective.loss.is_quadratic and not objective.prior:
            constant, baseline = None, geometry.baseline[targets]  # the first reading sums the equations
        elif objective.loss.link:
            constant, baseline = None, np.zeros(1)  # `linked_route` measures both
        else:
            constant = objective.checked_at(geometry.constant_model()[targets])
            baseline = constant.value
            if not objective.penalty.fit_intercept:  # a target far from 0 must not loosen the tolerance
                unpenalised = replace(objective, penalty=objective.penalty.without_shrinkage())
                baseline = np.minimum(baseline, unpenalised.at(geometry.mean_model()[targets]).value)
        self.accuracy = Accuracy(geometry, objective.loss, targets, baseline, polish)
        if solves_all_targets(objective):
            self._route = least_squares_route(objective, self.accuracy, start)
        elif isinstance(objective.loss, Deviance):
            self._route = linked_route(objective, objective.loss, self.accuracy, start)
        elif objective.loss.hinges:
            assert constant
            self._route = kinked_route(objective, self.accuracy, start, constant)
        else:
            self._route = newton_route(objective, self.accuracy, start, constant)
        self.theta = np.zeros((len(baseline), objective.rows.basis.size)) if start is None else start
        self._path: list[np.ndarray] | None = [] if keep_path else None

    @property
    def point(self) -> Point:
        return self.progress.point

    @property
    def separation(self) -> Separation | None:
        return self.progress.separation

    def advance(self, most: int, tol: float | None) -> Epochs:
        self.accuracy.tol = _FINEST_TOL if tol is None else tol
        progress = None
        if not (self.updates and self.settled(self.accuracy.tol)):  # it may only be waiting for other targets
            progress = next(self._route, None)
            self.stalled = progress is None
        self.progress: Progress = progress or self.progress._replace(rate=0.0, polished=True)
        self.theta = self.point.theta
        self.updates += 1
        if self._path is not None:
            self._path.append(self.theta)
        return [float(self.point.value.sum())], [self.progress.rate]

    def within(self, tol: float) -> bool:
        return self.accuracy.within(self.point, self.progress.gap, tol)

    def settled(self, tol: float) -> bool:
        return self.progress.polished and self.within(tol)

    def excess(self) -> float:
        """A bound on the excess loss, which is infinite without evidence."""
        value, gap = self.point.value, self.progress.gap
        return float(np.max(gap / self.accuracy.scale(value, gap))) if (gap < value).all() else math.inf

    def shortfall(self, history: History) -> str:
        if self.separation:
            return NO_OPTIMUM
        size = "How far it is from the optimum is not known. "
        if 0 < (excess := self.excess()) < math.inf:
            digit = 10.0 ** (math.floor(math.log10(excess)) - 1)  # round up, so as never to understate it
            size = f"The excess loss may be as large as {math.ceil(excess / digit) * digit:.1e}. "
        if self.stalled:
            return (
                f"{size}Further steps make no progress, as happens when columns are nearly collinear or lie "
                "far from 0. Drop or centre such columns, or raise tol."
            )
        return f"{size}It is still falling: raise max_iter, or add a small ridge penalty with alpha."

    def path(self) -> np.ndarray | None:
        return None if self._path is None else np.array(self._path)
