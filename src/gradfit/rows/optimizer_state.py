"""The state of a descent by plain or optimizer steps, as it travels through the blocks of rows."""

from __future__ import annotations

import numpy as np

from gradfit.errors import InputError
from gradfit.kernels import update
from gradfit.kernels.simd import LANES, aligned_zeros, padded
from gradfit.kernels.update import AVERAGE, AVERAGED, FILLED, SUM, THETA, UPDATES, Rule
from gradfit.problem.loss import Loss, LossConstants
from gradfit.schedules import Clock, Schedule

MAX_PATH_CELLS = 1 << 28  # 2 GiB of recorded parameters
_NO_PATH = np.zeros((0, 0))
_IN_ORDER = np.zeros(0, np.uint64)


class OptimizerState:
    """The parameters, the optimizer's moments and the place in the schedule, for one target.

    `vectors` and `counters` are laid out as `gradfit.kernels.update` says. It can be pickled."""

    def __init__(self, start: np.ndarray, loss: Loss, rule: Rule, clock: Clock, seed: int | None) -> None:
        """With no `seed`, rows are taken in order."""
        self.size, self.loss, self.rule, self.clock = len(start), loss, rule, clock
        width = padded(self.size - 1) + LANES
        self.vectors = aligned_zeros(update.N_VECTORS * width).reshape(-1, width)
        self.vectors[update.LOWER] = -np.inf
        self.counters = np.zeros(update.SECOND_BIAS + 1)
        self.seed = _IN_ORDER if seed is None else np.array([seed], np.uint64)
        self.path: list[np.ndarray] | None = None  # a list collects the parameters after every update
        self.replicas = 1  # copies that share out an epoch's rows on a cluster, and are then averaged
        self.put(THETA, start)

    def copy(self) -> OptimizerState:
        # `partial_fit` copies for every chunk, so nothing is made twice.
        twin = object.__new__(OptimizerState)
        twin.size, twin.loss, twin.rule = self.size, self.loss, self.rule
        twin.path, twin.replicas = self.path, self.replicas
        twin.clock = self.clock.copy()
        twin.vectors, twin.counters, twin.seed = self.vectors.copy(), self.counters.copy(), self.seed.copy()
        return twin

    def restarted(self, start: np.ndarray, schedule: Schedule, shuffle: int) -> OptimizerState:
        """Return the same optimizer and penalty before any step. Each number `shuffle` gives other orders."""
        seed = int(self.seed[0]) ^ shuffle if self.shuffles else None
        fresh = OptimizerState(start, self.loss, self.rule, Clock(schedule), seed)
        fresh.vectors[update.L2 :] = self.vectors[update.L2 :]
        return fresh

    def put(self, row: int, values: np.ndarray) -> None:
        """Set one of the vectors from [intercept, coefficients…]."""
        self.vectors[row, -LANES] = values[0]
        self.vectors[row, : self.size - 1] = values[1:]

    def get(self, row: int) -> np.ndarray:
        """Return one of the vectors as [intercept, coefficients…]."""
        return np.concatenate([self.vectors[row, -LANES : 1 - LANES], self.vectors[row, : self.size - 1]])

    def penalise(self, l2: np.ndarray, l1: np.ndarray, lower: np.ndarray, linear: np.ndarray) -> None:
        """Add l2·θ²/2 + l1·|θ| + linear·θ to the objective, and keep θ ≥ lower."""
        for row, values in ((update.L2, l2), (update.L1, l1), (update.LOWER, lower), (update.LINEAR, linear)):
            self.put(row, values)
        self.rule = self.rule._replace(penalised=True)

    def forget_moments(self) -> None:
        self.vectors[update.FIRST_MOMENT : update.SECOND_MOMENT + 1] = 0
        self.counters[update.FIRST_BIAS :] = 0

    def spend_momentum(self, rate: float) -> None:
        """Go at once as far as momentum alone would carry, so that the last rows count like the others."""
        constants, vectors = self.rule.optimizer, self.vectors
        later_steps = constants.m_share * constants.momentum / (1 - constants.momentum)
        move = rate * later_steps * vectors[update.FIRST_MOMENT]
        if constants.is_adaptive:
            mean_square = vectors[update.SECOND_MOMENT] / self.counters[update.SECOND_BIAS]
            move /= np.sqrt(mean_square) + constants.epsilon
            self.counters[update.FIRST_BIAS] = 1.0
        if not vectors[update.L1].any():  # the move would spoil an L1 penalty's exact zeros
            vectors[THETA] = np.maximum(vectors[THETA] - move, vectors[update.LOWER])
            vectors[update.FIRST_MOMENT] = 0.0

    @property
    def shuffles(self) -> bool:
        return len(self.seed) > 0

    @property
    def averaging(self) -> bool:
        return bool(self.counters[AVERAGED])

    @property
    def result(self) -> np.ndarray:
        """The parameters to report: the mean of the iterates once averaging has begun, or else the latest."""
        return self.get(AVERAGE if self.averaging else THETA)

    @property
    def updates(self) -> int:
        return int(self.counters[UPDATES])

    def next_order(self, count: int) -> np.ndarray:
        """Draw the order in which to take the next `count` rows or blocks."""
        if not self.shuffles or count == 1:
            return np.arange(count, dtype=np.uint32)
        order = np.empty(count, np.uint32)
        update.permute(order, self.seed)
        return order

    def rates(self, steps: int, epochs: int = 1) -> np.ndarray:
        """For each of the next epochs, the rates of its `steps` updates, or the one rate that they share."""
        if self.clock.per_step:
            return self.clock.rates(self.updates, epochs * max(steps, 1)).reshape(epochs, -1)
        return self.clock.rates(self.clock.epoch, epochs).reshape(epochs, 1)

    def room_in_path(self, steps: int) -> np.ndarray:
        """Lengthen the path, if one is kept, and return the new rows for a kernel to fill."""
        if self.path is None or not steps:
            return _NO_PATH
        if (self.updates + steps) * self.size > MAX_PATH_CELLS:
            raise InputError(
                f"keep_path would hold more than {MAX_PATH_CELLS:,} numbers. Use fewer epochs, fewer rows or "
                "larger batches; a callback sees the parameters after every epoch."
            )
        self.path.append(np.empty((steps, self.size)))
        return self.path[-1]

    def kernel_arguments(
        self, n_rows: int
    ) -> tuple[LossConstants, Rule, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """What a stepping kernel takes after the rows, in order to step through `n_rows` more of them."""
        steps = (int(self.counters[FILLED]) + n_rows) // self.rule.batch
        rates, path = self.rates(steps)[0], self.room_in_path(steps)
        return self.loss.constants, self.rule, self.vectors, self.counters, rates, path

    def finish_batch(self) -> None:
        """Step on the short batch that ends an epoch, if there is one."""
        if self.counters[FILLED]:
            rate = self.rates(1)[0, 0]
            update.finish_batch(self.rule, self.vectors, self.counters, rate, self.room_in_path(1))

    def step(self, gradient_sum: np.ndarray, n_rows: int) -> None:
        """Step on a batch whose weighted gradients were summed elsewhere."""
        self.put(SUM, gradient_sum)
        self.counters[FILLED] = n_rows
        self.finish_batch()
