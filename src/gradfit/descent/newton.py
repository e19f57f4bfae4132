"""Preconditioned descent for the other losses, the L1 penalty and bounds: Newton steps with a line search.

A kink is first rounded off over a wide band of residuals, which then narrows until the rounding hides
nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from gradfit.descent.conjugate import Bounded
from gradfit.descent.curvature import Curvature
from gradfit.descent.geometry import Geometry
from gradfit.descent.inverse import EPS
from gradfit.descent.loop import Epochs
from gradfit.descent.objective import Objective, Point
from gradfit.descent.proximal import arrivals, model_minimum
from gradfit.problem.loss import SQUARED

NO_ORIGIN = np.zeros(0)
_FLOOR = 1e-4  # of an average row's curvature, added so that directions outside the band have some
_BAND_ROWS = 150  # for each parameter: enough rows to sample the band's curvature


def least_squares_start(geometry: Geometry, target: int) -> np.ndarray:
    """The sample's own penalised least-squares solution, as far as the Gram matrix gives it."""
    level, slope = geometry.level()[target], geometry.slope_at_level()
    if slope is None:
        return np.asarray(level[None])
    if geometry.penalty.smooth:
        return np.asarray((level - geometry.inverse.solve(slope[target]))[None])
    return model_minimum(geometry.curvature, level, slope[target])[0][None]


class Newton(Bounded):
    """For one target. An epoch moves along the step that the last one planned, then plans the next."""

    def __init__(
        self,
        objective: Objective,
        geometry: Geometry,
        target: int,
        start: np.ndarray | None = None,
        keep_path: bool = False,
        polish: bool = False,
    ) -> None:
        """`polish` goes on where outliers make up so much of a kinked loss that `tol` would be lax."""
        super().__init__(objective, geometry, slice(target, target + 1), keep_path)
        self.loss, self._polish, self._focus = objective.loss, polish and objective.loss.kinked, 1.0
        self._goal: np.ndarray | None = None
        self._reach, self._sampling = np.inf, self.geometry.step > 1
        if self.loss != SQUARED and self.geometry.full and objective.rows.size.gram_time > 1e6:
            self._sampling = getattr(self.geometry.inverse, "null", True) is None
        self._tol, self._floor, self._idle = 0.0, _FLOOR, 0
        self.gap = np.full(1, np.inf)
        if self.loss == SQUARED and not objective.prior:
            self.baseline = self.geometry.baseline[self.targets]
            if start is None:
                self.point = self._first_point(least_squares_start(self.geometry, target))
            else:
                self.point = objective.checked_at(np.maximum(start, objective.penalty.lower_bounds))
        else:
            level = objective.checked_at(self.geometry.level()[self.targets])
            self.baseline = level.value
            theta = least_squares_start(self.geometry, target) if start is None else start
            self.point = objective.checked_at(np.maximum(theta, objective.penalty.lower_bounds))
            if start is None and level.value[0] < self.point.value[0]:
                self.point = level
        self.theta = self.point.theta
        self._starts_free = start is None
        if self.point.value[0] <= self.resolution()[0]:  # no loss is below 0
            self.gap, self.stalled = self.point.value, True
        elif self.loss.bounded:
            slope = (self.loss.high - self.loss.low) / 2
            self._reach = self.point.value[0] / slope
            self._narrow_to(3 * slope * (slope / self.point.value[0]))

    def _narrow_to(self, k: float) -> None:
        k = float(self.loss.true_k if 4 * k > self.loss.true_k else k)
        if k != self.loss.k:
            self.loss = self.loss._replace(k=k)
            self.point = self.objective.at(self.point.theta, self.loss)

    def resolution(self) -> np.ndarray:
        squared = super().resolution() * min(self.loss.true_k, 2.0)
        slope = max(self.loss.high, -self.loss.low)
        return np.asarray(np.sqrt(squared) * slope if self.loss.kinked else squared)

    def advance(self, most: int, tol: float | None) -> Epochs:
        self._tol = (tol or 1e-12) * self._focus
        if self.stalled or (tol is None and self.updates and self.within(1e-14)):
            return self._arrive(0.0)
        if self._goal is None and not self._starts_free:
            self._plan()
        length = 1.0 if self._goal is None else self._search(self._goal - self.point.theta)
        self.theta = self.point.theta
        self._plan()
        if self.stalled:
            self.gap = self._final_gap
        return self._arrive(length)

    def settled(self, tol: float) -> bool:
        if self._polish and self.within(tol * self._focus) and (value := float(self.point.value[0])) > 0:
            slope = max(self.loss.high, -self.loss.low)
            usual = slope * self.objective.rows.residual_size(self.theta, 0.7, value / slope)
            self._focus = min(self._focus, max(10 * usual / value, 1e-6) if usual > 1e-9 * value else 1.0)
        return self.within(tol * self._focus)

    def _plan(self) -> None:
        """Choose the next step, and bound the gap by what that step promises and the rounding hides."""
        if self.geometry.misses(self.point.gradient) or (self._sampling and self.updates > self._patience()):
            self._stop_sampling()
        while True:
            value, slack = self.point.value[0], max(self.point.slack[0], 0.0)
            curvature, doubt, brittle = self._measure()
            goal, self._fall = model_minimum(curvature, self.point.theta[0], self.point.gradient[0])
            fall = abs(self._fall)  # below 0, it is all rounding error
            self._goal, self.gap = goal[None], np.minimum([fall * doubt + 3 * slack], value)
            self._final_gap, done = self.gap, self.within(self._tol)
            if done and self._floor > _FLOOR:  # which may be all that holds the step back
                self._floor = _FLOOR
                continue
            narrow = self.loss.k < self.loss.true_k and (fall <= 0.3 * slack or self.stalled)
            narrow = narrow and 6 * slack > self._tol * self.scale()[0] + self.resolution()[0]
            if brittle and (done or narrow):
                soft, lean = (
                    self._soft_fall(brittle),
                    (self.loss.high - self.loss.low) / min(self.loss.high, -self.loss.low),
                )
                unseen = 0.1 * lean * math.sqrt(soft) * math.sqrt(self._stake())
                self._final_gap, self.gap = np.minimum([self.gap + soft, self.gap + unseen], value)
                done, narrow = self.within(self._tol), narrow and (unseen <= 30 * slack or self.stalled)
            if done or not narrow:
                return
            self._floor, self._idle, self.stalled = max(self._floor / 3, 1e-12), 0, False
            self._narrow_to(10 * self.loss.k)

    def _stake(self) -> float:
        """The slope of a bounded loss times a typical residual, which inside a dead zone costs nothing."""
        return float(self.point.value[0] + self.loss.high * self.loss.dead_zone)

    def _soft_bend(self) -> float:
        """The curvature that a bounded loss has on average, over a move as long as a typical residual."""
        slope = (self.loss.high - self.loss.low) / 2
        return float(min(slope * (slope / self._stake()), self.loss.true_k))

    def _soft_fall(self, band_share: float) -> float:
        """What a step would promise with no more than that curvature. If the loss is in truth straight from
        here on, the gap is about the geometric mean of this and `_stake`."""
        bend, k = self._soft_bend(), self.loss.k
        soft = self.geometry.curvature.scaled(bend, with_ridge=False)
        noise = (
            float(super().resolution()[0]) * k * (k / bend) * band_share / 16
        )  # rounded residuals blur the slopes k-fold
        return max(abs(model_minimum(soft, self.point.theta[0], self.point.gradient[0])[1]) - noise, 0.0)

    def _patience(self) -> int:
        return 8 if self.loss == SQUARED else 40

    def _stop_sampling(self) -> None:
        self.geometry, self._sampling = self.geometry.exact(), False

    def _measure(self) -> tuple[Curvature, float, float]:
        """The curvature here; by what factor the fall that it promises may understate the gap; and, if it
        rests on a few rows, or on tied ones, that the least move could take out of the band, their share."""
        objective, geometry, whole = self.objective, self.geometry, self.geometry.curvature
        rows, size = objective.rows, objective.rows.basis.size
        doubt = 1 / geometry.share if whole.explicit else 100.0
        share, brittle = rows.size.weight / objective.weight, 0.0
        if self.loss == SQUARED:
            summary, parts = share * whole.summary, [(1 / objective.weight, rows)]
            if not objective.prior:
                return whole, doubt, 0.0
        else:
            band = rows.curved_at(self.point.theta, self.loss)
            count, weight = band.size.weighted_rows, band.size.weight
            step = max(count // (_BAND_ROWS * size), 1) if self._sampling else 1
            summary = band.gram(NO_ORIGIN, step) if whole.full else band.moments(NO_ORIGIN)
            factor, floor = self.loss.k / objective.weight, self._floor / rows.size.weighted_rows
            summary *= factor * weight / (summary[0, 0] or 1.0)
            summary += self.loss.k * share * floor * whole.summary
            parts = [] if step > 1 or geometry.step > 1 else [(factor, band), (factor * floor, rows)]
            doubt = max(doubt, 10.0 * step)
            judged = self.loss.bounded and self.point.value[0] > 0 and not objective.prior
            if judged and (count < 10 * size or factor * weight > 20 * self._soft_bend()):
                brittle = max(count, 1) / rows.size.weighted_rows
        prior, gone = objective.prior, None
        if prior:
            summary = summary + (prior.hessian if whole.full else prior.moments) / objective.weight
            gone = 1 / objective.weight, prior
        return (
            Curvature(objective.penalty, summary, whole.full, parts, gone if parts else None),
            doubt,
            brittle,
        )

    def _search(self, step: np.ndarray) -> float:
        """Move to where the slope along `step` is much flatter. The objective is convex along it."""
        before, penalty = self.point, self.objective.penalty

        def probe(length: float, point: Point) -> _Probe:
            gradient = point.gradient
            if penalty.l1:
                signs = np.sign(point.theta + (point.theta == 0) * (-step if length else step))
                gradient = gradient + penalty.l1_weights * signs
            return _Probe(length, point, float(gradient[0] @ step[0]), float(point.rounded[0]))

        start = low = best = probe(0.0, before)
        if self._fall <= 0 or start.slope >= 0:
            return self._give_up()
        distance, high = self._distance(step[0]), None
        most = 1e6 if penalty.smooth else min(max(float(arrivals(before.theta[0], step[0]).min()), 1.0), 1e6)
        length = min(1.0, 4 * self._reach / distance)
        for _ in range(40):
            here = probe(
                length,
                self.objective.at(np.maximum(before.theta + length * step, penalty.lower_bounds), self.loss),
            )
            noise = 8 * EPS * start.value * (here.slope < -start.slope)
            if here.slope <= 0 or here.value <= best.value + noise:
                best = here
                if abs(here.slope) <= -0.3 * start.slope or (here.slope < 0 and length >= most):
                    break
            low, high = (here, high) if here.slope < 0 else (low, here)
            if high is None:
                length = min(4 * length, most if length >= 1 else 1.0)
            elif best.length and high.length - low.length < 1e-3 * high.length:
                break
            else:
                length = _between(low, high)
        if np.array_equal(best.point.theta, before.theta):
            return self._give_up()
        if self._sampling and best.length < 0.02 and self._reach > distance:
            self._stop_sampling()
        if best.length > 1 or (best.length == 1 and self._floor > _FLOOR):  # the floor held the step back
            self._floor = max(self._floor / (100 if self._floor <= _FLOOR else 5), 1e-12)
        elif best.length < 0.2 and penalty.l1 and self.loss.bounded:  # only whole steps keep zeros in place
            soft = self._soft_bend() * self.objective.rows.size.weighted_rows / self.loss.k
            self._floor = max(min(self._floor * 0.3 / best.length, soft), self._floor)
        self._idle = self._idle + 1 if best.value >= start.value * (1 - 4 * EPS) else 0
        if self._idle >= 5:
            return self._give_up()
        self.point = best.point
        self._reach = best.length * distance if self.loss.bounded else np.inf
        return best.length

    def _distance(self, step: np.ndarray) -> float:
        """How far a step moves a typical prediction."""
        whole = self.geometry.curvature
        apart = float(step * step @ self.geometry.moments[1, : len(step)])
        return (
            math.sqrt(max(float(step @ whole.summary @ step), 1e-14 * apart) if whole.full else apart)
            or 1e-300
        )

    def _give_up(self) -> float:
        """No step lowers the loss. Unless a sample is to blame, that is as far as doubles go."""
        if self._sampling:
            self._stop_sampling()
        elif self._floor > _FLOOR:
            self._floor = _FLOOR
        else:
            self.stalled = True
        return 0.0


class _Probe(NamedTuple):
    """A place along a step."""

    length: float
    point: Point
    slope: float
    value: float


def _between(low: _Probe, high: _Probe) -> float:
    """A guess at the minimum. The tangents meet midway on a parabola, and otherwise at a kink."""
    width = high.length - low.length
    share = (high.slope - (high.value - low.value) / width) / (high.slope - low.slope)
    if not 0 < share < 1 or abs(share - 0.5) < 0.1:
        share = (
            min(max(low.slope / (low.slope - high.slope), 0.05), 0.7) if math.isfinite(high.slope) else 0.01
        )
    return low.length + width * min(max(share, 1e-3), 0.99)
