"""The state of stochastic descent, as it travels through blocks of rows."""

from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.kernels import update
from gradfit.kernels.simd import LANES, aligned_zeros, padded
from gradfit.kernels.update import AVERAGE, AVERAGED, FILLED, SUM, THETA, UPDATES, Rule
from gradfit.problem.loss import Loss
from gradfit.schedules import Clock

MAX_PATH_CELLS = 1 << 28
NO_PATH = np.zeros((0, 0))
_IN_ORDER = np.zeros(0, np.uint64)


class Walk:
    """Parameters, optimizer state and place in the schedule, for one target. It can be pickled."""

    lanes = 1  # copies of it that may share out an epoch's rows, side by side, and then be averaged

    def __init__(self, start: np.ndarray, loss: Loss, rule: Rule, clock: Clock, seed: int | None) -> None:
        """With no `seed`, rows are taken in order."""
        self.size, self.loss, self.rule, self.clock = len(start), loss, rule, clock
        width = padded(self.size - 1) + LANES
        self.state = aligned_zeros((update.TILT + 1) * width).reshape(-1, width)
        self.state[update.LOWER] = -np.inf
        self.counters = np.zeros(update.SECOND_BIAS + 1)
        self.seed = _IN_ORDER if seed is None else np.array([seed], np.uint64)
        self.path: list[np.ndarray] | None = None  # a list collects the parameters after every update
        self.put(THETA, start)

    def copy(self) -> "Walk":
        twin, clock = object.__new__(Walk), object.__new__(Clock)
        clock.__dict__.update(self.clock.__dict__)
        twin.__dict__.update(
            self.__dict__, clock=clock, state=self.state.copy(), counters=self.counters.copy()
        )
        twin.seed = self.seed.copy()
        return twin

    def put(self, row: int, values: np.ndarray) -> None:
        """Set a row of the state from [intercept, coefficients…]."""
        self.state[row, -LANES], self.state[row, : self.size - 1] = values[0], values[1:]

    def get(self, row: int) -> np.ndarray:
        return np.concatenate([self.state[row, -LANES : 1 - LANES], self.state[row, : self.size - 1]])

    def penalise(self, l2: np.ndarray, l1: np.ndarray, lower: np.ndarray, tilt: np.ndarray) -> None:
        """Add l2·θ²/2 + l1·|θ| + tilt·θ to the objective, and keep θ ≥ lower."""
        for row, values in ((update.L2, l2), (update.L1, l1), (update.LOWER, lower), (update.TILT, tilt)):
            self.put(row, values)
        self.rule = self.rule._replace(penalised=True)

    def forget_moments(self) -> None:
        self.state[update.FIRST_MOMENT : update.SECOND_MOMENT + 1] = 0
        self.counters[update.FIRST_BIAS :] = 0

    def coast(self, rate: float) -> None:
        """Go at once as far as momentum would carry on its own, so that the last rows count like the
        others."""
        c, state = self.rule.optimizer, self.state
        move = rate * c.m_share * c.momentum / (1 - c.momentum) * state[update.FIRST_MOMENT]
        if c.v_gain:
            move /= np.sqrt(state[update.SECOND_MOMENT] / self.counters[update.SECOND_BIAS]) + c.epsilon
            self.counters[update.FIRST_BIAS] = 1.0
        if not state[update.L1].any():  # whose exact zeros that would spoil
            state[THETA], state[update.FIRST_MOMENT] = (
                np.maximum(state[THETA] - move, state[update.LOWER]),
                0.0,
            )

    @property
    def shuffles(self) -> bool:
        return len(self.seed) > 0

    @property
    def averaging(self) -> bool:
        return bool(self.counters[AVERAGED])

    @property
    def result(self) -> np.ndarray:
        return self.get(AVERAGE if self.averaging else THETA)

    @property
    def updates(self) -> int:
        return int(self.counters[UPDATES])

    def order(self, count: int) -> np.ndarray:
        """The order in which to take the next `count` things."""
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
        if self.path is None or not steps:
            return NO_PATH
        if (self.updates + steps) * self.size > MAX_PATH_CELLS:
            raise InputError(
                f"keep_path would hold more than {MAX_PATH_CELLS:,} numbers. Use fewer epochs, fewer rows or "
                "larger batches; a callback sees the parameters after every epoch."
            )
        self.path.append(np.empty((steps, self.size)))
        return self.path[-1]

    def over(self, n_rows: int) -> tuple[Any, ...]:
        """The arguments that a stepping kernel takes, after the rows, to take `n_rows` more of them."""
        steps = (int(self.counters[FILLED]) + n_rows) // self.rule.batch
        return self.loss, self.rule, self.state, self.counters, self.rates(steps)[0], self.room_in_path(steps)

    def finish(self) -> None:
        """Step on the short batch that ends an epoch, if there is one."""
        if self.counters[FILLED]:
            update.finish_batch(
                self.rule, self.state, self.counters, self.rates(1)[0, 0], self.room_in_path(1)
            )

    def step(self, gradient_sum: np.ndarray, n_rows: int) -> None:
        """Step on a batch whose weighted gradients were summed elsewhere."""
        self.put(SUM, gradient_sum)
        self.counters[FILLED] = n_rows
        self.finish()
