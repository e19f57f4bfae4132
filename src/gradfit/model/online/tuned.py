"""`partial_fit` with a named method and no rate: each chunk is one epoch of that method's own steps.

They are preconditioned by the Hessian of all the rows so far. Their rate falls with the root of the number of
rows, as in online gradient descent (Zinkevich, 2003), so they settle on steady data and still follow a drift.
"""

import math
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from gradfit.descent.linked import curved_hessian
from gradfit.descent.objective import Objective
from gradfit.descent.preconditioned import preconditioned_steps
from gradfit.descent.task import Task
from gradfit.descent.textbook import step_rule
from gradfit.inputs.table import Layout
from gradfit.kernels.threads import serial_blas_for
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.structure import Structure
from gradfit.model.fit import shuffle_seed, starting_point
from gradfit.model.model import Model
from gradfit.model.online.base import Learner
from gradfit.model.online.first_row import is_centred_on_a_row, recentred
from gradfit.model.online.past import chunk_geometry, enough_rows, faded, softened, statistics_to_carry_on
from gradfit.model.sufficient import SufficientStatistics, as_quadratic
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined
from gradfit.rows.source import MemoryRows, Rows

if TYPE_CHECKING:
    from gradfit.model.online.growth import Growth

# A row's relative rate is this over √(rows so far × parameters). Noise then leaves an excess loss of about
# √(parameters / rows) / 4: a quarter of a percent for ten parameters and 100,000 rows.
_RATE = 0.5


class TunedLearner(Learner):
    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        super().__init__(layout, settings, before)
        self._statistics = past = statistics_to_carry_on(before, settings)
        self._theta: np.ndarray | None = None  # in the statistics' basis
        if before and past:
            self._theta = (
                before.theta if past.basis.same_as(before.basis) else past.basis.from_raw(before.raw)
            )
        self._method = self._step_method()
        # A fit to a few rows can throw later steps far off. So until there are enough, each call starts anew.
        self._first_rows: list[Block] | None = None if before else []

    def _grown(self, growth: "Growth") -> Learner:
        wider = TunedLearner(growth.layout, self.settings, growth.model(self.whole_model))
        wider._first_rows = self._first_rows and [growth.block(each) for each in self._first_rows]
        return wider

    @np.errstate(all="ignore")
    def _learn(self, rows: Rows) -> None:
        started, epsilons = perf_counter(), self._epsilons.with_rows(rows, self.settings, self._penalty)
        settings, past, start = self.settings, self._statistics, self._theta
        if self._first_rows:
            start = None
            if rows.size.weighted_rows < enough_rows(rows.basis.size):  # a larger chunk stays where it is
                rows, past = MemoryRows(joined(*self._first_rows, gathered(rows).block), rows.names), None
        task, size = Task(rows, settings, epsilons.values, self._penalty), rows.size
        if past and is_centred_on_a_row(past):
            old_basis, past = past.basis, recentred(past, task)
            start = None if start is None else past.basis.from_raw(old_basis.to_raw(start))
        if past and settings.half_life is not None:
            past = faded(rows, past, settings.half_life)[1] or past
        n_rows = size.weighted_rows + (past.quadratics[0].n_rows if past else 0)
        row_rate = max(
            _RATE / math.sqrt(n_rows * rows.basis.size), math.log(2) / (settings.half_life or math.inf)
        )
        batch = min(settings.batch_rows(self._method, size.rows, rows.on_gpu), size.rows)
        rule, seed = step_rule(settings, batch, size.weight / size.rows), shuffle_seed(settings)
        seed = seed if seed is None else (seed + self._calls) % 2**63

        with serial_blas_for(rows.basis.size):
            geometry = chunk_geometry(task, past, with_penalty=True)
            basis, hessian = geometry.rows.basis, geometry.hessian
            if past:
                # Under another loss, the past's Hessian is its mean AᵀWA times a curvature.
                of_past = past.hessian.scaled(1 / past.hessian.moments[0, 0])
                hessian = hessian.mean_with(of_past, size.weight, past.quadratics[0].weight)
                hessian = hessian.without_rows(None)
            preconditioner = hessian.preconditioner(geometry.penalty)
            if start is None:
                start = starting_point(settings, basis, rows.n_targets)
            if start is None:
                start = task.constant_model(geometry)

            priors = past.by_target() if past else [None] * rows.n_targets
            own_hessian, quadratics, loss = geometry.hessian.without_rows(None), [], 0.0
            for j, prior in enumerate(priors):
                chunk = Objective(geometry.rows, task.loss(j), geometry.penalty).of_target(j)
                whole = softened(Objective(chunk.rows, chunk.loss, chunk.penalty, prior))
                mean_loss = float(whole.checked_at(start[j : j + 1]).value[0])
                if chunk.loss.link:
                    hessian = _curvature_so_far(whole, start[j : j + 1], geometry.structure)
                    preconditioner = hessian.preconditioner(geometry.penalty)
                steps = preconditioned_steps(chunk, hessian, preconditioner, start[j : j + 1], rule, seed)
                relative_rate = min(steps.stable_relative_rate(), batch * row_rate)
                rate = steps.epoch(relative_rate, mean_loss, min(relative_rate * steps.steps_an_epoch, 1.0))
                point = whole.checked_at(steps.theta)
                curved = curved_hessian(chunk, point.theta, geometry.structure) if chunk.loss.link else None
                quadratics.append(as_quadratic(whole, own_hessian, point, curved))
                loss += float(point.value[0])
        self._theta = np.concatenate([each.anchor for each in quadratics])
        statistics = SufficientStatistics.of_targets(basis, quadratics, settings.squared_loss)
        self._statistics, self._epsilons = statistics.counting(rows, self.layout, past), epsilons
        if self._first_rows is not None:
            is_enough = n_rows >= enough_rows(basis.size)
            self._first_rows = None if is_enough else [joined(gathered(rows).block)]
        self._log.add([loss], [rate], perf_counter() - started, self._log.updates + steps.state.updates)

    def _build(self) -> Model:
        assert self._statistics
        assert self._theta is not None
        fitted = self.layout, self.settings, self._statistics.basis, self._theta, self._method
        return Model(
            *fitted, False, self._calls, {}, epsilons=self._epsilons.values, statistics=self._statistics
        )


def _curvature_so_far(objective: Objective, theta: np.ndarray, structure: Structure) -> Hessian:
    """The Hessian of a loss with a link, over a chunk and the past. The chunk's rows count with their
    majorants, so that none which is far from its target can throw the steps."""
    hessian, prior = curved_hessian(objective, theta, structure, damping=1.0), objective.prior
    if prior is None or not (past := prior.curved or prior.hessian):
        return hessian
    return hessian.mean_with(past, objective.rows.size.weight, prior.weight).without_rows(None)
