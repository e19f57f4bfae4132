"""Stochastic or optimizer steps in coordinates u where the curvature is about the same in every direction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from gradfit.descent.active_set import minimise_model
from gradfit.descent.objective import Objective
from gradfit.kernels.update import AVERAGE, AVERAGED, THETA, Rule
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.iterative import largest_eigenvalue
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.problem.loss import SQUARED, Loss, PerRow
from gradfit.rows.block import Block, Whitening
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.steps import StepRows
from gradfit.rows.sums import counted_eta, weighted
from gradfit.schedules import Clock

_ADAPTIVE_EPSILON = 1e-8  # the usual one, here in units of a typical gradient
_LEAST_LOSS = np.finfo(float).tiny / np.finfo(float).eps  # stands in for 0, and can still be divided by
_POWER_STEPS = 8  # each may be a pass, and the first rate need only be within a factor of two


class Checkpoint(NamedTuple):
    """A place to come back to."""

    theta: np.ndarray
    position: np.ndarray  # the same in u
    multipliers: np.ndarray


def preconditioned_steps(
    objective: Objective,
    hessian: Hessian,
    preconditioner: Preconditioner,
    start: np.ndarray,
    rule: Rule,
    seed: int | None,
) -> "PreconditionedSteps":
    """Whiten the terms if the preconditioner can, and otherwise only scale them.

    The Hessian is that of the squared loss; or, for a loss with a link, its own near the start."""
    start = np.maximum(start, objective.penalty.lower_bounds)
    rule = rule._replace(batch=min(rule.batch, objective.rows.size.rows), tuned=True)
    if preconditioner.whitening is None:
        return _ScaledSteps(objective, hessian, start, rule, seed)
    return _WhitenedSteps(objective, hessian, preconditioner.whitening, start, rule, seed)


class PreconditionedSteps(ABC):
    """Epochs for one target, at a *relative rate*: at 1, a whole batch would step to the minimum."""

    state: OptimizerState  # whose parameters are u
    rows: StepRows
    theta: np.ndarray
    _unit = 1.0  # the curvature that the preconditioner aims at in u
    last_path: np.ndarray | None = None  # θ after each update of the last epoch, if the state keeps a path

    def __init__(self, objective: Objective, hessian: Hessian) -> None:
        self._objective, self._hessian = objective, hessian
        self._multipliers = np.zeros(objective.rows.basis.size)  # see `_WhitenedSteps`

    @abstractmethod
    def to_theta(self, positions: np.ndarray) -> np.ndarray:
        """Convert from u."""

    @abstractmethod
    def _greatest_eigenvalue(self) -> float:
        """Of the squared loss's curvature in u."""

    @abstractmethod
    def _greatest_ridge(self) -> float:
        """The ridge's largest curvature in u."""

    @abstractmethod
    def _squared_lengths(self) -> Callable[[Block], PerRow]:
        """Return a function that gives ‖row‖² in u, for the rows of a block."""

    def _after_epoch(self, curvature: float) -> None:  # noqa: B027
        """Deal with whatever part of the penalty the steps could not."""

    def _after_moving(self) -> None:  # noqa: B027
        """Make u agree with a θ that has been set."""

    @property
    def steps_an_epoch(self) -> float:
        return self._objective.rows.size.rows / self.state.rule.batch / self.state.replicas

    def stable_relative_rate(self) -> float:
        """1 / the expected smoothness of a batch (Gower and others, 2019), in which the longest row counts
        for less the larger the batch is."""
        rule, n_rows = self.state.rule, self._objective.rows.size.rows
        longest = self._longest_row() / rule.mean_weight if rule.batch < n_rows else 0.0
        return self._unit / (self._greatest_eigenvalue() + longest / rule.batch * (1 - rule.batch / n_rows))

    def _longest_row(self) -> float:
        """The largest w·‖row‖² in u, with the intercept's share. Under a link, w includes the curvature."""
        rule, loss = self.state.rule, self.state.loss
        if not loss.link:
            return self.rows.longest_row() + rule.fit_intercept * rule.mean_weight
        return self._objective.rows.total(
            partial(_longest_curved_row, loss, self.theta, self._squared_lengths()), max
        )

    def epoch(self, relative_rate: float, mean_loss: float, share_of_way: float = 1.0) -> float:
        """Take an epoch, and return the rate that it had.

        `mean_loss` sets the units of a loss other than the squared. `share_of_way` is about how much of the
        way to the minimum the epoch can go."""
        state = self.state
        loss = SQUARED if state.loss.link else state.loss  # which is what its own Hessian makes it look like
        constants, whole_batch = state.rule.optimizer, state.rule.batch >= self._objective.rows.size.rows
        mean_loss = max(mean_loss, _LEAST_LOSS)
        residual, loss_curvature = loss.typical_residual(mean_loss), loss.mean_curvature(mean_loss)
        residual, loss_curvature = residual / math.sqrt(self._unit), loss_curvature * self._unit
        curvature = max(loss_curvature, self._greatest_ridge())
        if constants.is_adaptive:  # each parameter moves by about the rate; with AdaGrad, by less and less
            rate = relative_rate * residual / math.sqrt(state.size)
            rate *= math.sqrt(self.steps_an_epoch) if constants.never_forgets else 1
            epsilon = _ADAPTIVE_EPSILON * residual * loss_curvature
            state.rule = state.rule._replace(optimizer=constants._replace(epsilon=epsilon))
        else:
            rate = relative_rate / curvature * (1 if whole_batch else 1 - constants.momentum)
        state.clock.schedule = rate
        state.counters[AVERAGED] = 0  # an average is over the last epoch
        self.rows.epoch(state)
        if constants.m_gain and not whole_batch:
            state.spend_momentum(rate)
        self.theta = self.to_theta(state.result)[None]
        self.last_path = self.to_theta(np.concatenate(state.path)) if state.path else None
        if state.path:
            state.path.clear()
        self._after_epoch(curvature / share_of_way)
        return rate

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.theta, self.state.get(THETA), self._multipliers)

    def go_back(self, checkpoint: Checkpoint) -> None:
        self.theta, self._multipliers = checkpoint.theta, checkpoint.multipliers
        self.state.put(THETA, checkpoint.position)
        self.state.put(AVERAGE, checkpoint.position)
        self.state.forget_moments()
        self._after_moving()


def _longest_curved_row(
    loss: Loss, theta: np.ndarray, lengths: Callable[[Block], PerRow], block: Block
) -> float:
    """A step on a row must not overshoot by its curvature, nor move its η by much over 1 by its slope."""
    if not block.n_rows:
        return 0.0
    eta, y = counted_eta(block, theta, loss)[0], block.y[0]
    curvature = block.xp.maximum(loss.curvature(eta, y), abs(loss.slope(eta, y)))
    return float(weighted(block, curvature * lengths(block)).max())


def _scaled_lengths(scale: np.ndarray, block: Block) -> float:
    """The largest squared length of a block's rows, with each term times its scale."""
    return block.with_columns(weight=None).for_steps(scale[1:]).longest_row() + 1


class _ScaledSteps(PreconditionedSteps):
    """θ = scale·u. Sparse rows stay sparse, and the penalty still acts on each parameter by itself."""

    def __init__(
        self, objective: Objective, hessian: Hessian, start: np.ndarray, rule: Rule, seed: int | None
    ) -> None:
        super().__init__(objective, hessian)
        penalty = objective.penalty
        squares = hessian.moments[1] + penalty.l2_weights
        self.theta, self._scale = start, 1 / np.sqrt(np.where(squares > 0, squares, 1.0))
        # The optimizer's intercept cannot be scaled, so under a link the terms take on its curvature.
        if objective.loss.link:
            self._unit, self._scale = float(squares[0]), self._scale / self._scale[0]
        self.state = OptimizerState(start[0] / self._scale, objective.loss, rule, Clock(0.0), seed)
        self.rows = objective.rows.for_steps(self._scale[1:])
        if penalty.shrinks:
            l2, l1 = penalty.l2_weights * self._scale**2, penalty.l1_weights * self._scale
            self.state.penalise(l2, l1, penalty.lower_bounds, np.zeros(len(l2)))

    def to_theta(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(positions * self._scale)

    def _greatest_eigenvalue(self) -> float:
        def times(position: np.ndarray) -> np.ndarray:
            theta = self.to_theta(position)
            return np.asarray(
                self._scale * (self._hessian.times(theta) + self._objective.penalty.ridge_gradient(theta))
            )

        return largest_eigenvalue(times, np.ones(len(self._scale)), _POWER_STEPS) or 1.0

    def _greatest_ridge(self) -> float:
        return self._unit if self._objective.penalty.l2 else 0.0

    def _squared_lengths(self) -> Callable[[Block], PerRow]:
        return partial(_scaled_lengths, self._scale)


class _WhitenedSteps(PreconditionedSteps):
    """θ = origin + Z·u, where Z is the whitening. The optimizer's own intercept, u[0], takes no part.

    The L1 penalty and bounds do not separate in u. They enter an epoch as a constant slope. After it, a
    proximal step puts θ's zeros in place and corrects that slope: the method of multipliers."""

    def __init__(
        self,
        objective: Objective,
        hessian: Hessian,
        whitening: np.ndarray,
        start: np.ndarray,
        rule: Rule,
        seed: int | None,
    ) -> None:
        super().__init__(objective, hessian)
        penalty, size = objective.penalty, len(whitening)
        if penalty.smooth and whitening.shape[1] < size and start.any():
            # Steps could never undo a part of the start that lies outside their span.
            start = (hessian.precise_times(start) + penalty.ridge_gradient(start)) @ whitening @ whitening.T
        if not whitening.shape[1]:  # nothing can move
            whitening = np.zeros((size, 1))
        self._ridge = np.zeros(whitening.shape[1])
        if penalty.l2:  # rotate the axes so that the ridge, too, acts on each one separately
            self._ridge, rotation = np.linalg.eigh(penalty.ridge_gradient(whitening.T) @ whitening)
            whitening = whitening @ rotation
        self.theta, self._whitening = start, whitening
        position, rule = np.zeros(1 + whitening.shape[1]), rule._replace(fit_intercept=False)
        self.state = OptimizerState(position, objective.loss, rule, Clock(0.0), seed)
        self._move_origin()

    def _move_origin(self) -> None:
        """Measure u from where θ now is."""
        penalty, state = self._objective.penalty, self.state
        self._origin = self.theta[0]
        self.rows = self._objective.rows.for_steps(Whitening(self.theta, self._whitening, state.loss))
        zeros = np.zeros(state.size)
        state.put(THETA, zeros)
        if penalty.shrinks:
            slope = (penalty.ridge_gradient(self._origin) + self._multipliers) @ self._whitening
            state.penalise(
                np.append(0, self._ridge), zeros, np.full(state.size, -np.inf), np.append(0, slope)
            )

    def to_theta(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self._origin + positions[..., 1:] @ self._whitening.T)

    def _greatest_eigenvalue(self) -> float:
        return 1.0

    def _greatest_ridge(self) -> float:
        return float(self._ridge.max())

    def _squared_lengths(self) -> Callable[[Block], PerRow]:
        return methodcaller("squared_lengths", self._whitening)

    def _after_epoch(self, curvature: float) -> None:
        penalty, reached = self._objective.penalty, self.theta[0]
        if penalty.smooth or not np.isfinite(reached).all():
            return
        hessian, penalty = self._hessian.scaled(curvature), penalty.with_ridge(penalty.l2 * curvature)
        self.theta = minimise_model(hessian, penalty, reached, -self._multipliers).theta[None]
        move = self.theta[0] - reached
        self._multipliers = self._multipliers - hessian.times(move) - penalty.ridge_gradient(move)
        self._move_origin()

    def _after_moving(self) -> None:
        if not self._objective.penalty.smooth:
            self._move_origin()
