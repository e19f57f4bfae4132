"""Stochastic or optimizer steps with nothing to tune: they are preconditioned, and their rate finds itself.

The rate is cut whenever an epoch fails to lower the loss, and grows back while epochs succeed. That is the
"bold driver" rule (Battiti, 1989). Its constants were set by trials on some 450 real tables.
"""

import math

import numpy as np

from gradfit.descent.linked import curved_hessian
from gradfit.descent.loop import Epochs, History, Stepper
from gradfit.descent.objective import Point
from gradfit.descent.preconditioned import PreconditionedSteps, preconditioned_steps
from gradfit.descent.separation import NO_OPTIMUM, Separation
from gradfit.descent.task import Task
from gradfit.descent.yardstick import Yardstick
from gradfit.kernels.update import SECOND_BIAS, SECOND_MOMENT, UPDATES, Rule

_E_FOLDS_AN_EPOCH = 6.0  # an epoch at the first rate shrinks the error e⁶ times; more only adds noise
_REPLICA_ROWS = 200  # for each parameter: with fewer, the mean of the replicas' optima is not the table's
_SETBACK = 10.0  # an epoch that ends at this many times the lowest loss is undone
_CUT = 0.5  # of the rate, after an epoch that failed
# At a kink many good steps fail to lower the loss, unless this many rows for each parameter average that out.
# With fewer, the cut is raised to a power that is their share, down to the gentlest.
_ROWS_AT_A_KINK, _GENTLEST_CUT = 300, 0.08
# After two successes a rate grows by this power of the cut, so that five more undo two cuts.
_SUCCESSES_TO_GROW, _GROWTH = 2, 0.38
_MEMORY_GROWTH, _LONGEST_MEMORY = 4, 1e9  # in steps, of an adaptive optimizer's mean square
# A constant target has no variance to measure the excess by. This share of its square asks for eleven digits.
_CONSTANT_SHARE = 1e-22
# Under a link the curvature changes on the way. It is measured again once J has fallen by this share.
_FALL_TO_MEASURE = 0.01
_DAMPING = 0.01  # the majorant's share in it, so that rows with hardly any curvature left are still in reach
# With no optimum to reach, the steps end at either of these.
_NEAR_THE_INFIMUM = 1e-3  # an excess over the least loss that the yardstick found
_SMALL_LOSS = 0.01  # a share of the loss of predicting the mean


class Tuned(Stepper):
    """The stepper of a named method or optimizer at `learning_rate="auto"`, for one target."""

    def __init__(self, task: Task, target: int, start: np.ndarray, rule: Rule, seed: int | None) -> None:
        self.objective = objective = task.objective(target)
        self._yardstick = Yardstick(task, target, _CONSTANT_SHARE)
        point = objective.checked_at(start)
        geometry = task.geometry.dependable(point.gradient - objective.penalty.ridge_gradient(start))
        self._structure, self._rule, self._measured_at = geometry.structure, rule, float(point.value[0])
        if objective.loss.link:
            self._steps = steps = self._curved_steps(start, seed)
        else:
            hessian, preconditioner = geometry.hessian, geometry.preconditioner
            self._steps = steps = preconditioned_steps(objective, hessian, preconditioner, start, rule, seed)
        self.theta = steps.theta
        self.point = point if np.array_equal(self.theta, start) else objective.at(self.theta)
        self._best = self.point, steps.checkpoint()
        self._path = [start[:0]] if task.settings.keep_path else None
        state, n_rows = steps.state, objective.rows.size.rows
        state.path = [] if task.settings.keep_path else None
        self._whole_batch = state.rule.batch >= n_rows

        stable = steps.stable_relative_rate()
        if geometry.preconditioner.whitening is not None and state.shuffles and state.path is None:
            enough_steps = stable * steps.steps_an_epoch / _E_FOLDS_AN_EPOCH
            enough_rows = n_rows / (_REPLICA_ROWS * state.size)
            state.replicas = max(int(min(steps.rows.most_replicas, enough_steps, enough_rows)), 1)
        self._first_relative_rate = min(stable, _E_FOLDS_AN_EPOCH / steps.steps_an_epoch)
        self._relative_rate = self._first_relative_rate
        severity = min(max(n_rows / (_ROWS_AT_A_KINK * state.size), _GENTLEST_CUT), 1)
        self._cut = _CUT**severity if objective.loss.hinges else _CUT
        self._successes = 0

    def _curved_steps(self, theta: np.ndarray, seed: int | None) -> PreconditionedSteps:
        """Steps that are preconditioned by the loss's own Hessian at `theta`."""
        objective = self.objective
        hessian = curved_hessian(objective, theta, self._structure, damping=_DAMPING)
        preconditioner = hessian.preconditioner(objective.penalty)
        return preconditioned_steps(objective, hessian, preconditioner, theta, self._rule, seed)

    def _measure_again(self) -> None:
        """Go on from the present point with its own curvature, at the same share of the first rate."""
        old = self._steps.state
        self._steps = steps = self._curved_steps(self.theta, int(old.seed[0]) if old.shuffles else None)
        steps.state.path, steps.state.replicas = old.path, old.replicas
        steps.state.counters[UPDATES] = old.updates
        share = min(self._relative_rate / self._first_relative_rate, 1.0)
        self._first_relative_rate = min(
            steps.stable_relative_rate(), _E_FOLDS_AN_EPOCH / steps.steps_an_epoch
        )
        self._relative_rate, self._measured_at = share * self._first_relative_rate, float(self.point.value[0])
        self._best = self.point, steps.checkpoint()

    def advance(self, most: int, tol: float | None) -> Epochs:
        steps, lowest = self._steps, float(self._best[0].value[0])
        rate = steps.epoch(self._relative_rate, lowest)
        self.updates = steps.state.updates
        if self._path is not None and steps.last_path is not None:
            self._path.append(steps.last_path)
        before, self.point = self.point, self.objective.at(steps.theta)
        if self.point.value[0] <= lowest:
            self._best = self.point, steps.checkpoint()
        if self.point.value[0] <= _SETBACK * lowest:
            self._adapt(before)
        else:
            self.point, checkpoint = self._best
            steps.go_back(checkpoint)
            self._relative_rate, self._successes = self._relative_rate * _CUT, 0
        self.theta, value = steps.theta, float(self.point.value[0])
        if self.objective.loss.link:
            if value <= lowest and value < (1 - _FALL_TO_MEASURE) * self._measured_at:
                self._measure_again()
            if tol is not None and self._yardstick.separation:
                infimum, small_loss = self._yardstick.best, _SMALL_LOSS * self._yardstick.baseline
                self.stalled = value <= max((1 + _NEAR_THE_INFIMUM) * infimum, small_loss)
        return [value], [rate]

    def _adapt(self, before: Point) -> None:
        """Change the rate by how the last epoch went."""
        state, now = self._steps.state, self.point
        adaptive, bounded = state.rule.optimizer.is_adaptive, state.loss.steepest < math.inf
        success = now.value[0] < before.value[0]
        if success and not bounded:  # squared gradients from far away would hold later steps back
            state.vectors[SECOND_MOMENT] *= now.value[0] / before.value[0]
        if success and self._whole_batch and adaptive:
            # A step can lower the loss, yet jump across the valley. It fails if the slope along it ends
            # uphill by over half of what it began downhill.
            success = np.vdot(2 * now.gradient + before.gradient, now.theta - before.theta) < 0
        self._successes = self._successes + 1 if success else 0
        if self._successes >= _SUCCESSES_TO_GROW:
            self._relative_rate /= self._cut**_GROWTH
            if not (bounded or adaptive):  # these are the steps that can grow without limit
                self._relative_rate = min(self._relative_rate, self._first_relative_rate)
        elif not success:
            self._relative_rate *= self._cut
            if self._whole_batch:
                state.forget_moments()
            elif adaptive and not state.rule.optimizer.never_forgets:
                self._lengthen_memory()

    def _lengthen_memory(self) -> None:
        """Dividing a gradient by a mean square that it is a large part of leads away from the optimum."""
        state, constants = self._steps.state, self._steps.state.rule.optimizer
        gain = max(constants.v_gain / _MEMORY_GROWTH, 1 / _LONGEST_MEMORY)
        state.rule = state.rule._replace(
            optimizer=constants._replace(memory=1 - gain, v_gain=gain, debias=1.0)
        )
        if constants.debias:  # what it has gathered now counts for that much less of the longer memory
            state.vectors[SECOND_MOMENT] /= _MEMORY_GROWTH
            state.counters[SECOND_BIAS] /= _MEMORY_GROWTH

    def within(self, tol: float) -> bool:
        return self._yardstick.within(float(self.point.value[0]), tol)

    def excess(self) -> float:
        return self._yardstick.excess(float(self.point.value[0]))

    @property
    def separation(self) -> Separation | None:
        return self._yardstick.separation

    def shortfall(self, history: History) -> str:
        if self.separation:
            return NO_OPTIMUM
        return (
            f"The excess loss is {self.excess():.1e}. Raise max_iter or tol; or, for the exact optimum, "
            "leave method and optimizer at 'auto'."
        )

    def path(self) -> np.ndarray | None:
        return None if self._path is None else np.concatenate(self._path)[:, None]
