"""`partial_fit` with an explicit rate: each chunk is one epoch of the textbook's steps."""

import math
from time import perf_counter

import numpy as np

from gradfit.descent.loop import divergence
from gradfit.descent.objective import Objective
from gradfit.descent.task import Task
from gradfit.descent.textbook import Textbook, initial_state, step_rule
from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.kernels.update import L2, THETA
from gradfit.model.fit import shuffle_seed, starting_point
from gradfit.model.model import Model, RowsSeen
from gradfit.model.online.base import Learner
from gradfit.model.online.epsilons import Epsilons
from gradfit.problem.settings import Settings
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.source import Rows
from gradfit.rows.sums import target_squares

# Times the loss of predicting 0. One chunk's loss is noisier than a table's, so this is larger than for a
# fit.
_RUINED = 1e4


class TextbookLearner(Learner):
    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        super().__init__(layout, settings, before)
        if settings.half_life is not None:
            raise InputError(
                "half_life is for learning_rate='auto'. Steps at a given rate forget by themselves, in about "
                "1 / rate rows."
            )
        self._method = self._step_method()
        self._before, self._states = before, tuple[OptimizerState, ...]()
        self._start_loss = 0.0  # a start far from the targets is not divergence
        self._seen = before.seen if before else RowsSeen()

    def _first_states(
        self, rows: Rows, before: Model | None, epsilons: Epsilons
    ) -> tuple[OptimizerState, ...]:
        """Each target's optimizer under the present settings, carrying on from the model before."""
        settings = self.settings
        start = starting_point(settings, rows.basis, rows.n_targets, warm=before)
        task, seed, states = Task(rows, settings, epsilons.values, self._penalty), shuffle_seed(settings), []
        for j, theta in enumerate(np.zeros((rows.n_targets, rows.basis.size)) if start is None else start):
            state = initial_state(
                settings, theta, task.loss(j), step_rule(settings, 1, 1.0), self._penalty, seed
            )
            if before and before.optimizer_states:
                _carry_on(state, before.optimizer_states[j].copy())
                if settings.chosen_optimizer != before.settings.chosen_optimizer:
                    state.forget_moments()
            states.append(state)
        return tuple(states)

    @np.errstate(all="ignore")
    def _learn(self, rows: Rows) -> None:
        started, size = perf_counter(), rows.size
        n_rows, weight, squares = self._seen
        seen = RowsSeen(n_rows + size.rows, weight + size.weight, squares + rows.total(target_squares))
        batch = min(self.settings.batch_rows(self._method, size.rows, rows.on_gpu), size.rows)
        mean_weight = seen.weight / seen.rows
        epsilons = self._epsilons.with_rows(rows, self.settings, self._penalty)
        is_new_loss = not self._states or epsilons.values != self._epsilons.values
        if is_new_loss:
            states = self._first_states(rows, self.model if self._states else self._before, epsilons)
        else:
            states = tuple(map(OptimizerState.copy, self._states))
        total_loss = 0.0
        for j, state in enumerate(states):
            if (state.rule.batch, state.rule.mean_weight) != (batch, mean_weight):
                state.rule = state.rule._replace(batch=batch, mean_weight=mean_weight)
            objective = Objective(rows, state.loss, self._penalty).of_target(j)
            if is_new_loss:
                self._start_loss = max(
                    self._start_loss, float(objective.checked_at(state.result[None]).value[0])
                )
            usual_loss = max(state.loss.mean_at_most(seen.target_squares / seen.weight), self._start_loss)
            stepper = Textbook(objective, state, None, usual_loss or math.inf)
            losses, rates = stepper.advance(1, None)
            if not (math.isfinite(stepper.value) and stepper.value <= _RUINED * stepper.usual_loss):
                rows.check_cells()
                failed = self._log.copy()
                failed.add(losses, rates, math.nan, state.updates)
                raise divergence(stepper, failed.history())
            total_loss += stepper.value
        self._states, self._seen, self._before, self._epsilons = states, seen, None, epsilons
        self._log.add([total_loss], rates, perf_counter() - started, states[0].updates)

    def _build(self) -> Model:
        theta = np.array([state.result for state in self._states])
        fitted = self.layout, self.settings, self.layout.raw, theta, self._method
        return Model(
            *fitted,
            False,
            self._calls,
            {},
            epsilons=self._epsilons.values,
            optimizer_states=self._states,
            seen=self._seen,
        )


def _carry_on(state: OptimizerState, old: OptimizerState) -> None:
    """Give a new optimizer the parameters, moments and place in the schedule of an old one."""
    state.vectors[THETA:L2], state.counters = old.vectors[THETA:L2], old.counters
    if state.shuffles and old.shuffles:
        state.seed = old.seed
    if old.clock.schedule == state.clock.schedule:
        state.clock = old.clock
    state.clock.epoch = old.clock.epoch
