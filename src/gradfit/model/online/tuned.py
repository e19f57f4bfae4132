"""`partial_fit` with a named method and no rate: each chunk is one epoch of that method's own steps.

They are preconditioned by the Hessian of all the rows so far. Their rate falls with the root of the number of
rows, as in online gradient descent (Zinkevich, 2003), so they settle on steady data and still follow a drift.
"""

import math
from time import perf_counter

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
from gradfit.model.online.past import chunk_geometry, faded, statistics_to_carry_on
from gradfit.model.sufficient import SufficientStatistics, as_quadratic
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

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

    @np.errstate(all="ignore")
    def _learn(self, rows: Rows) -> None:
        started, epsilons = perf_counter(), dict(self._epsilons)
        settings, past, size = self.settings, self._statistics, rows.size
        task = Task(rows, settings, epsilons, self._penalty)
        start = self._theta
        if past and start is not None and is_centred_on_a_row(past):
            raw_start, past = past.basis.to_raw(start), recentred(past, task)
            start = past.basis.from_raw(raw_start)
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
                whole = Objective(chunk.rows, chunk.loss, chunk.penalty, prior)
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
        self._log.add([loss], [rate], perf_counter() - started, self._log.updates + steps.state.updates)

    def _build(self) -> Model:
        assert self._statistics
        assert self._theta is not None
        fitted = self.layout, self.settings, self._statistics.basis, self._theta, self._method
        return Model(*fitted, False, self._calls, {}, epsilons=self._epsilons, statistics=self._statistics)


def _curvature_so_far(objective: Objective, theta: np.ndarray, structure: Structure) -> Hessian:
    """The Hessian of a loss with a link, over a chunk and the past. The chunk's rows count with their
    majorants, so that none which is far from its target can throw the steps."""
    hessian, prior = curved_hessian(objective, theta, structure, damping=1.0), objective.prior
    if prior is None or not (past := prior.curved or prior.hessian):
        return hessian
    return hessian.mean_with(past, objective.rows.size.weight, prior.weight).without_rows(None)
