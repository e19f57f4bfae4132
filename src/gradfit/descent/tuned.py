"""Stochastic or optimizer steps with nothing to tune: whitened columns, and a rate that finds itself."""

import math

import numpy as np

from gradfit.descent.conjugate import admissible
from gradfit.descent.inverse import Factor
from gradfit.descent.loop import Epochs, History
from gradfit.descent.objective import Point
from gradfit.descent.proximal import model_minimum
from gradfit.descent.task import Task, Yardstick
from gradfit.descent.textbook import Walker
from gradfit.kernels.update import AVERAGE, AVERAGED, SECOND_BIAS, SECOND_MOMENT, THETA, Rule
from gradfit.rows.walk import Walk
from gradfit.schedules import Clock

_LANE_ROWS = 200  # for each parameter: with fewer, the mean of the lanes' optima is not the table's
_SETBACK = 10.0  # an epoch that ends at this many times the lowest loss is undone
_EPOCH_PULL = 6.0  # an epoch at the first rate shrinks the error about e⁶ times; a larger one only adds noise


class Tuned(Walker):
    """The walk's own parameters u stand for θ = origin + W·u, where the curvature is the same in every
    direction. The rate is halved whenever an epoch fails to lower the loss, and grows back while they
    succeed.

    The L1 penalty and bounds do not separate in u. They enter an epoch as a constant slope, and after it a
    proximal step puts θ's zeros in place and corrects that slope (the method of multipliers).
    """

    def __init__(self, task: Task, target: int, start: np.ndarray, rule: Rule, seed: int | None) -> None:
        objective, geometry = task.objective(target), task.geometry.best()
        if geometry.misses(objective.checked_at(start).gradient):
            geometry = geometry.exact()
        penalty, inverse = objective.penalty, geometry.inverse
        self._geometry, self._path = geometry, [start[:0]] if task.settings.keep_path else None
        self.theta = (
            admissible(geometry, start) if penalty.smooth else np.maximum(start, penalty.lower_bounds)
        )
        self.point = objective.at(self.theta)
        self._multipliers = np.zeros(start.shape[1])
        self._mixed = isinstance(inverse, Factor)
        if isinstance(inverse, Factor):
            self._map, self._ridge = inverse.whitening, np.zeros(inverse.whitening.shape[1])
            if penalty.l2:  # turn the axes so that the ridge, too, acts on each one separately
                self._ridge, turn = np.linalg.eigh(penalty.ridge_gradient(self._map.T) @ self._map)
                self._map = self._map @ turn
            if not len(self._ridge):  # nothing can move
                self._map, self._ridge = np.zeros((start.shape[1], 1)), np.zeros(1)
            first, rule = np.zeros(1 + len(self._ridge)), rule._replace(fit_intercept=False)
        else:  # too many terms to whiten: scale them alone
            squares = geometry.moments[1, : start.shape[1]] + penalty.l2_weights
            self._map = np.where(squares > 0, squares, 1.0) ** -0.5
            first = self.theta[0] / self._map
        walk = Walk(first, objective.loss, rule._replace(even=True), Clock(0.0), seed)
        walk.path = [] if task.settings.keep_path else None
        super().__init__(objective, walk, Yardstick(task, target, constant_share=1e-22))
        self.value = float(self.point.value[0])
        self._anchor()
        self._best = self.point, walk.get(THETA), self._multipliers

        n, batch = objective.rows.size.rows, min(rule.batch, objective.rows.size.rows)
        walk.rule = walk.rule._replace(batch=batch)
        self._per_epoch = n / batch
        longest = (
            (self._steps.longest_row() / rule.mean_weight + walk.rule.fit_intercept) if batch < n else 0.0
        )
        most = 1 / (self._stiffest() + longest / batch * (1 - batch / n))
        if self._mixed and walk.shuffles and walk.path is None:  # each lane needs enough rows and steps
            useful = min(most * self._per_epoch / _EPOCH_PULL, n / (_LANE_ROWS * walk.size))
            walk.lanes = max(min(objective.rows.most_lanes, int(useful)), 1)
            self._per_epoch /= walk.lanes
        self._share = self._first_share = min(most, _EPOCH_PULL / self._per_epoch)
        # At a kink, many good steps fail to lower the loss, unless many rows average that out.
        self._cut = 0.5 ** (min(max(n / (300 * walk.size), 0.08), 1) if objective.loss.kinked else 1)
        self._successes = 0

    def _stiffest(self) -> float:
        """The largest eigenvalue of the curvature in u."""
        if self._mixed:
            return 1.0
        vector = np.ones(len(self._map))
        for _ in range(8):
            vector = self._map * self._geometry.curvature.times(self._map * vector / np.linalg.norm(vector))
        return float(np.linalg.norm(vector)) or 1.0

    def _anchor(self) -> None:
        """Make the rows that the walk takes, measured from where θ now is."""
        penalty, rows, walk = self.objective.penalty, self.objective.rows, self.walk
        if not self._mixed:
            self._steps = rows.for_steps(self._map[1:])
            if penalty.l2 or not penalty.smooth:
                scale = self._map
                walk.penalise(
                    penalty.l2_weights * scale**2, penalty.l1_weights * scale, penalty.lower_bounds, 0 * scale
                )
            return
        self._origin, self._steps = self.theta[0], rows.whitened(self._map, self.theta)
        nothing = np.zeros(walk.size)
        walk.put(THETA, nothing)
        if penalty.l2 or not penalty.smooth:
            tilt = (penalty.ridge_gradient(self._origin) + self._multipliers) @ self._map
            walk.penalise(np.r_[0, self._ridge], nothing, nothing - np.inf, np.r_[0, tilt])

    def _to_theta(self, u: np.ndarray) -> np.ndarray:
        return np.asarray(self._origin + u[..., 1:] @ self._map.T if self._mixed else u * self._map)

    def _units(self) -> tuple[float, float]:
        """A typical residual, and the loss's mean curvature over a move that long."""
        loss = self.walk.loss
        value = max(float(self._best[0].value[0]), 1e-300)
        if not loss.bounded:
            return math.sqrt(2 * value / loss.true_k), loss.true_k
        slope = (loss.high - loss.low) / 2
        residual = value / slope if loss.kinked else max(value / slope, math.sqrt(2 * value))
        return residual, min(loss.true_k, slope / residual)

    def advance(self, most: int, tol: float | None) -> Epochs:
        walk, objective = self.walk, self.objective
        (residual, bend), c = self._units(), walk.rule.optimizer
        stiffness = max(bend, float(self._ridge.max()) if self._mixed else bool(objective.penalty.l2))
        if c.v_gain:  # each parameter moves by about the rate; for AdaGrad, by less and less
            rate = self._share * residual * (self._per_epoch**0.5 if c.memory == 1 else 1) / walk.size**0.5
            walk.rule = walk.rule._replace(optimizer=c._replace(epsilon=1e-8 * residual * bend))
        else:
            rate = self._share / stiffness * (1 if self.whole_batch else 1 - c.momentum)
        walk.clock.schedule = rate
        walk.counters[AVERAGED] = 0  # an average is over the last epoch
        self._steps.epoch(walk)
        if c.m_gain and not self.whole_batch:
            walk.coast(rate)
        self.updates = walk.updates
        if self._path is not None and walk.path:
            self._path.append(self._to_theta(np.concatenate(walk.path)))
            walk.path.clear()

        self.theta = self._to_theta(walk.result)[None]
        if self._mixed and not objective.penalty.smooth and np.isfinite(self.theta).all():
            curvature, reached = self._geometry.curvature, self.theta[0]
            scaled = curvature.scaled(stiffness)
            self.theta = model_minimum(scaled, reached, -self._multipliers)[0][None]
            self._multipliers = self._multipliers - scaled.times(self.theta[0] - reached)
            self._anchor()
        before, self.point = self.point, objective.at(self.theta)
        self.value, lowest = float(self.point.value[0]), self._best[0].value[0]
        if self.value <= lowest:
            self._best = self.point, walk.get(THETA), self._multipliers
        if self.value <= _SETBACK * lowest:
            self._adapt(before)
        else:
            self._go_back()
        return [self.value], [rate]

    def _go_back(self) -> None:
        """To the best point so far, with a smaller rate."""
        self.point, place, self._multipliers = self._best
        self.theta, self.value = self.point.theta, float(self.point.value[0])
        self.walk.put(THETA, place)
        self.walk.put(AVERAGE, place)
        self.walk.forget_moments()
        self._share, self._successes = self._share / 2, 0
        if self._mixed and not self.objective.penalty.smooth:
            self._anchor()

    def _adapt(self, before: Point) -> None:
        walk, c = self.walk, self.walk.rule.optimizer
        if success := self.value < before.value[0]:
            if not walk.loss.bounded:  # squared gradients from far away would hold later steps back
                walk.state[SECOND_MOMENT] *= self.value / before.value[0]
            if self.whole_batch and c.v_gain:  # a step can lower the loss and still jump across the valley
                move = self.theta - before.theta
                success = np.vdot(2 * self.point.gradient + before.gradient, move) < 0
        self._successes = self._successes + 1 if success else 0
        if self._successes >= 2:
            self._share /= self._cut**0.38
            if not (walk.loss.bounded or c.v_gain):
                self._share = min(self._share, self._first_share)
        elif not self._successes:
            self._share *= self._cut
            if self.whole_batch:
                walk.forget_moments()
            elif c.v_gain and c.memory < 1:
                # Dividing a gradient by a mean square that it is a large part of leads away from the optimum.
                gain = max(c.v_gain / 4, 1e-9)
                walk.rule = walk.rule._replace(optimizer=c._replace(memory=1 - gain, v_gain=gain, debias=1.0))
                shrink = 0.25 if c.debias else 1.0
                walk.state[SECOND_MOMENT] *= shrink
                walk.counters[SECOND_BIAS] *= shrink

    def shortfall(self, history: History) -> str:
        return (
            f"The excess loss is {self.yardstick.excess(self.value):.1e}. Raise max_iter or tol; or, for the "
            "exact optimum, leave method and optimizer at 'auto'."
        )

    def path(self) -> np.ndarray | None:
        return None if self._path is None else np.concatenate(self._path)[:, None]
