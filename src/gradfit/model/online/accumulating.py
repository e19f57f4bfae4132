"""The default `partial_fit`: the rows seen are kept as a quadratic, whose minimum is found when asked for.

For the squared loss that quadratic is exact. For the others it is taken at the solution of the moment, so the
latest rows wait, as they are, until there are enough of them to say where that is.
"""

from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from gradfit.descent.active_set import minimise_model
from gradfit.descent.direct import DirectSolver
from gradfit.descent.linked import curved_hessian
from gradfit.descent.loop import descend
from gradfit.descent.objective import Objective
from gradfit.descent.task import Task
from gradfit.errors import ConvergenceWarning, warn
from gradfit.inputs.table import Layout
from gradfit.kernels.threads import serial_blas_for
from gradfit.linalg.quadratic import Quadratic
from gradfit.model.model import Model
from gradfit.model.online.base import Learner
from gradfit.model.online.first_row import is_centred_on_a_row, recentred
from gradfit.model.online.past import chunk_geometry, faded, softened, statistics_to_carry_on
from gradfit.model.sufficient import SufficientStatistics, add_least_squares, as_quadratic, penalised_optimum
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.host import cell_norm, joined
from gradfit.rows.source import MemoryRows, Rows

if TYPE_CHECKING:
    from gradfit.model.online.growth import Growth

# How many rows may wait. Under the squared loss that only spreads the cost of a solve.
_WAITING_FOR_SPEED = 256
_WAITING_A_TERM, _FEWEST_WAITING, _MOST_WAITING = 20, 2048, 20_000
_LARGEST_TERM = 1e100  # a chunk with none larger cannot overflow, and so cannot fail later, while it waits
_MOST_EPOCHS, _ROUGH_TOL = 200, 1e-5  # for a chunk, where the past is an approximation in any case
_UNRESOLVED = (
    "Some columns are too nearly collinear for partial_fit to tell apart, so this is not the optimum. "
    "Replace one of them by its difference from the others, add a small alpha, or call fit."
)


class AccumulatingLearner(Learner):
    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        super().__init__(layout, settings, before)
        self._statistics = statistics_to_carry_on(before, settings)
        self._waiting: list[Block] = []
        self._n_waiting = 0
        # Whether the last solve under a link had every row, and reached their optimum.
        self._is_proven = False
        self._most_waiting = min(max(_WAITING_A_TERM * layout.raw.size, _FEWEST_WAITING), _MOST_WAITING)
        if settings.squared_loss:
            self._most_waiting = _WAITING_FOR_SPEED
        self._largest_input = _LARGEST_TERM ** (1 / len(layout.raw.terms.ends))

    @np.errstate(all="ignore")
    def _learn(self, rows: Rows) -> None:
        can_wait = isinstance(rows, MemoryRows) and not rows.on_gpu and rows.size.rows < self._most_waiting
        waiting = self._waiting
        if can_wait:
            assert isinstance(rows, MemoryRows)
            copy = joined(rows.block)  # the caller may overwrite its own
            if not cell_norm(copy) < self._largest_input:
                rows.check_cells()
            elif self._n_waiting + copy.n_rows < self._most_waiting:
                self._waiting.append(copy)
                self._n_waiting += copy.n_rows
                return
            rows, waiting = MemoryRows(joined(*waiting, copy), self.layout.names), []
        epsilons, statistics = self._epsilons.with_rows(rows, self.settings, self._penalty), self._statistics
        if waiting:
            statistics = self._with_rows(self._waiting_rows(), statistics, epsilons.values)
        statistics = self._with_rows(rows, statistics, epsilons.values)
        self._statistics, self._waiting, self._n_waiting, self._epsilons = statistics, [], 0, epsilons

    def _grown(self, growth: "Growth") -> Learner:
        """The rows that wait go on waiting: solving for so few would only spoil the approximation."""
        if self._tuning or self._penalty.spreads is not None:  # only a model can hand those on
            return super()._grown(growth)
        wider = AccumulatingLearner(growth.layout, self.settings, None)
        wider.rows_learnt, wider._calls = self.rows_learnt, self._calls
        wider._log = self._log.copy()
        wider._statistics = self._statistics and growth.statistics(self._statistics)
        if self._waiting:
            wider._waiting, wider._n_waiting = [growth.block(joined(*self._waiting))], self._n_waiting
        return wider

    def _waiting_rows(self) -> MemoryRows:
        return MemoryRows(joined(*self._waiting), self.layout.names)

    def _with_rows(
        self, rows: Rows, past: SufficientStatistics | None, epsilons: dict[int, float]
    ) -> SufficientStatistics:
        """Some statistics, with more rows in them."""
        rows, weighty_past = faded(rows, past, self.settings.half_life)
        return self._summed(rows, weighty_past, epsilons).counting(rows, self.layout, weighty_past)

    def _summed(
        self, rows: Rows, weighty_past: SufficientStatistics | None, epsilons: dict[int, float]
    ) -> SufficientStatistics:
        task = Task(rows, self.settings, epsilons, self._penalty)
        with serial_blas_for(rows.basis.size):
            if weighty_past and is_centred_on_a_row(weighty_past):
                weighty_past = recentred(weighty_past, task)
            geometry = chunk_geometry(task, weighty_past, with_penalty=False)
            if self.settings.squared_loss and geometry.hessian.form.complete:
                return add_least_squares(geometry, weighty_past)
            geometry = geometry.with_penalty(self._penalty.in_basis(geometry.rows.basis))
            priors = weighty_past.by_target() if weighty_past else [None] * rows.n_targets
            hessian, quadratics = geometry.hessian.without_rows(None), []
            for j, prior in enumerate(priors):
                best = prior and prior.at_its_best
                objective = softened(
                    Objective(geometry.rows, task.loss(j), geometry.penalty, best).of_target(j)
                )
                start, polish = prior.anchor if prior else None, bool(objective.loss.link) and not prior
                solver = DirectSolver(objective, geometry, slice(j, j + 1), start, polish=polish)
                descend(
                    solver, _MOST_EPOCHS, _ROUGH_TOL if prior else self.settings.tolerance(stochastic=False)
                )
                point, curved, past = solver.point, None, None
                if objective.loss.link:
                    curved, past = curved_hessian(objective, point.theta, geometry.structure), prior
                    is_proven = not prior and solver.within(self.settings.tolerance(stochastic=False) or 0.0)
                    self._is_proven = is_proven and (j == 0 or self._is_proven)
                quadratic = as_quadratic(objective, hessian, point, curved, past)
                if prior and not objective.loss.hinges and solver.within(_ROUGH_TOL):
                    quadratic = _at_its_minimum(quadratic, geometry.penalty)
                quadratics.append(quadratic)
        return SufficientStatistics.of_targets(geometry.rows.basis, quadratics, self.settings.squared_loss)

    @np.errstate(all="ignore")
    def _build(self) -> Model:
        started, epsilons, statistics = perf_counter(), self._epsilons.values, self._statistics
        if self._waiting:
            rows = self._waiting_rows()
            epsilons = self._epsilons.with_rows(rows, self.settings, self._penalty).values
            statistics = self._with_rows(rows, statistics, epsilons)
        assert statistics
        penalty = self._penalty.in_basis(statistics.basis)
        theta, converged = np.concatenate([each.anchor for each in statistics.quadratics]), self._is_proven
        if self.settings.squared_loss and statistics.hessian.form.complete:
            self._statistics, self._waiting, self._n_waiting = statistics, [], 0
            with serial_blas_for(statistics.basis.size):
                theta, converged = penalised_optimum(statistics, penalty)
            converged = converged and statistics.exact
            if statistics.withheld is not None:  # a withheld row's own term cannot follow the others
                converged = False
            elif not converged and statistics.hessian.exact:
                warn(_UNRESOLVED, ConvergenceWarning)
        losses = [
            max(each.at(row[None])[0][0], 0.0)
            for each, row in zip(statistics.by_target(), theta, strict=True)
        ]
        self._log.add(
            [sum(losses) + penalty.value(theta).sum()], [1.0], perf_counter() - started, self._calls
        )
        fitted = self.layout, self.settings, statistics.basis, theta, "batch"
        return Model(*fitted, converged, self._calls, {}, epsilons=epsilons, statistics=statistics)


def _at_its_minimum(quadratic: Quadratic, penalty: Penalty) -> Quadratic:
    """Take the step that a rough solve left out, which needs no rows.

    A rough solve leaves a multiple of the chunk's gradient, which after a chunk of one row would give that
    row away. Under a kink it leaves none, since the interior-point method reports a balanced subgradient."""
    best, theta = quadratic.at_its_best, quadratic.anchor
    hessian = best.hessian
    assert hessian
    if not hessian.form.complete:  # without the rows, its diagonal is all that the quadratic has
        hessian = replace(hessian, through_rows=hessian.form.times)
    gradient = quadratic.gradient + penalty.ridge_gradient(theta)
    theta = minimise_model(hessian, penalty, theta[0], gradient[0]).theta[None]
    value, gradient = best.at(theta)
    return replace(quadratic, anchor=theta, value=np.maximum(value, 0), gradient=gradient)
