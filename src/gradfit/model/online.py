"""Learning from one chunk at a time. A chunk that raises leaves a learner as it was."""

import math
import warnings
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from gradfit.descent.geometry import REMEMBERED_TERMS, Geometry
from gradfit.descent.loop import History, descend, divergence
from gradfit.descent.newton import Newton
from gradfit.descent.objective import Objective
from gradfit.descent.remember import minimum, remembered, summed
from gradfit.descent.task import Task
from gradfit.descent.textbook import Textbook, new_walk, step_rule
from gradfit.errors import ConvergenceWarning, InputError
from gradfit.inputs.table import Layout
from gradfit.kernels.threads import serial_blas_for
from gradfit.kernels.update import L2, THETA
from gradfit.model.fit import require_weight, shuffle_seed, starting_point
from gradfit.model.model import Memory, Model
from gradfit.model.watchers import State
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import MemoryRows, Rows, stacked
from gradfit.rows.walk import Walk

HISTORY_LENGTH = 1000
_RUINED = 1e4  # times the loss of predicting 0, on the chunk just learned
_HISTORY = ("loss", "learning_rate", "time", "updates")
_UNRESOLVED = (
    "Some columns are too nearly collinear for partial_fit to tell apart, so this is not the optimum. "
    "Replace one of them by its difference from the others, add a small alpha, or call fit."
)
_FIXED = ("degree", "interaction_only", "fit_intercept", "loss", "quantile", "epsilon")


class Learner(ABC):
    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        """`before` is the model to carry on from."""
        if settings.early_stopping:
            raise InputError(
                "early_stopping needs all the rows at once: use fit, or turn it off for partial_fit."
            )
        for name in _FIXED:
            if before and getattr(before.settings, name) != getattr(settings, name):
                raise InputError(f"{name} has changed since the model was started. Set it back, or call fit.")
        self.layout, self.settings = layout, settings
        self._calls = before.n_iter if before else 0
        self._epsilons = dict(before.epsilons) if before else {}
        columns = [before.history[key][-HISTORY_LENGTH:].tolist() for key in _HISTORY] if before else []
        self._history: deque[Any] = deque(zip(*columns, strict=True), HISTORY_LENGTH)
        self._model: Model | None = None

    @abstractmethod
    def add(self, rows: Rows) -> None: ...

    @abstractmethod
    def _build(self) -> Model: ...

    @property
    def model(self) -> Model:
        self._model = self._model or self._build()
        return self._model

    @property
    def whole_model(self) -> Model:
        """`model` with its history, which takes longer to gather than a prediction."""
        return replace(self.model, history=_as_history(self._history))

    def _added(self) -> None:
        self._model = None
        self._calls += 1
        if self.settings.callback:
            raw, (loss, rate, _, _) = self.model.raw, self._history[-1]
            self.settings.callback(State.of(self._calls - 1, loss, rate, raw, self.layout.flat))

    def _record(self, loss: float, rate: float, seconds: float, updates: int) -> None:
        self._history.append(
            (loss, rate, seconds + (self._history[-1][2] if self._history else 0.0), updates)
        )


def _as_history(epochs: deque[Any]) -> History:
    return dict(zip(_HISTORY, map(np.array, zip(*epochs, strict=True)), strict=False))


def learner(layout: Layout, settings: Settings, before: Model | None) -> Learner:
    return (Stepping if settings.textbook else Accumulating)(layout, settings, before)


class Stepping(Learner):
    """With an explicit rate: each chunk is one epoch of the textbook's steps."""

    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        super().__init__(layout, settings, before)
        self._method = (
            "sgd" if settings.method == "auto" and settings.batch_size == "auto" else settings.method_for(0)
        )
        self._penalty = Penalty.of(settings, layout.raw)
        self._before, self._walks = before, tuple[Walk, ...]()
        self._start_loss = 0.0
        self._seen = before.seen if before else (0, 0.0, 0.0)

    def _first_walks(self, rows: Rows) -> tuple[Walk, ...]:
        settings, before, k = self.settings, self._before, len(self.layout.targets)
        start = starting_point(settings, rows.basis, k, warm=before)
        task, seed = Task(rows, settings), shuffle_seed(settings)
        task.epsilons = self._epsilons
        walks = []
        for j in range(k):
            theta = np.zeros(rows.basis.size) if start is None else start[j]
            walks.append(
                walk := new_walk(
                    settings, theta, task.loss(j), step_rule(settings, 1, 1.0), self._penalty, seed
                )
            )
            if before and before.walks:
                old = before.walks[j].copy()
                walk.state[THETA:L2], walk.counters = old.state[THETA:L2], old.counters
                walk.seed = old.seed if walk.shuffles and old.shuffles else walk.seed
                walk.clock = old.clock if old.clock.schedule == walk.clock.schedule else walk.clock
                walk.clock.epoch = old.clock.epoch
                if settings.rule != before.settings.rule:
                    walk.forget_moments()
        return tuple(walks)

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        started, settings, size = perf_counter(), self.settings, rows.size
        n, weight, squares = self._seen
        if not size.weighted_rows:
            if not weight:
                require_weight(rows)
            return
        n, weight, squares = n + size.rows, weight + size.weight, squares + rows.target_squares()
        batch = min(settings.batch_rows(self._method, size.rows, rows.on_gpu), size.rows)
        walks, total = tuple(map(Walk.copy, self._walks)) or self._first_walks(rows), 0.0
        for j, walk in enumerate(walks):
            if (walk.rule.batch, walk.rule.mean_weight) != (batch, weight / n):
                walk.rule = walk.rule._replace(batch=batch, mean_weight=weight / n)
            usual = walk.loss.about(squares / weight)
            objective = Objective(rows, walk.loss, self._penalty).of_target(j)
            if not self._walks:  # a start far from the targets is not divergence
                self._start_loss = max(
                    self._start_loss, float(objective.checked_at(walk.result[None]).value[0])
                )
            stepper = Textbook(objective, walk, None, max(usual, self._start_loss) or math.inf)
            losses, rates = stepper.advance(1, None)
            if not losses[0] <= _RUINED * stepper.usual_loss or not math.isfinite(losses[0]):
                rows.check_cells()
                failed = deque([*self._history, (losses[0], rates[0], math.nan, walk.updates)])
                raise divergence(stepper, _as_history(failed))
            total += losses[0]
        self._walks, self._seen, self._before = walks, (n, weight, squares), None
        self._record(total, rates[0], perf_counter() - started, walks[0].updates)
        self._added()

    def _build(self) -> Model:
        if self._before:
            return self._before
        theta = np.array([walk.result for walk in self._walks])
        fitted = self.layout, self.settings, self.layout.raw, theta, self._method, False, self._calls
        return Model(*fitted, {}, "", self._epsilons, walks=self._walks, seen=self._seen)


class Accumulating(Learner):
    """With the default rate: the rows seen are kept as a quadratic, whose minimum is found when asked for.

    For the squared loss that quadratic is exact. For the others it is taken at the solution of the moment, so
    the latest rows wait, as they are, until there are enough of them to say where that is."""

    def __init__(self, layout: Layout, settings: Settings, before: Model | None) -> None:
        super().__init__(layout, settings, before)
        if before and not before.memory:
            raise InputError(
                "This model kept no summary of its rows, so partial_fit cannot carry on with "
                "learning_rate='auto'. Give an explicit rate, or call fit."
            )
        self._memory = before.memory if before else None
        if self._memory and self._memory.basis.mixes_terms and (settings.l1 or settings.positive):
            raise InputError("A polynomial cannot gain an L1 penalty or a bound midway. Call fit.")
        self._waiting: list[tuple[Any, np.ndarray, np.ndarray]] = []
        self._waiting_rows = 0
        size = layout.raw.size
        self._full = size <= REMEMBERED_TERMS if not self._memory else self._memory.quadratics[0].full
        self._exact = self._full and settings.loss == "squared_error"
        self._room = 256 if self._exact else max(2048, min(20 * size, 20_000))
        self._largest = 1e100 ** (1 / len(layout.raw.terms.ends))

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        if not rows.size.weighted_rows:
            if not (self._memory or self._waiting):
                require_weight(rows)
            return
        fits = self._waiting_rows + rows.size.rows < self._room
        copy = rows.gathered() if fits or (self._waiting and not self._exact) else None
        if copy and not abs(copy[0]).max() + abs(copy[1]).max() < self._largest:
            rows.check_cells()
            fits = False
        if copy and fits:
            self._waiting.append(copy)
            self._waiting_rows += rows.size.rows
        else:
            epsilons, memory = dict(self._epsilons), self._memory
            with serial_blas_for(self.layout.raw.size):
                if copy:
                    rows = self._joined([*self._waiting, copy])
                elif self._waiting:
                    memory = self._absorb(self._joined(self._waiting), memory, epsilons)
                self._memory = self._absorb(rows, memory, epsilons)
            self._waiting, self._waiting_rows, self._epsilons = [], 0, epsilons
        self._added()

    def _joined(self, chunks: list[tuple[Any, np.ndarray, np.ndarray]]) -> Rows:
        return MemoryRows(stacked(chunks, self.layout.raw, self.settings.n_jobs), self.layout.names)

    def _absorb(self, rows: Rows, memory: Memory | None, epsilons: dict[int, float]) -> Memory:
        """The memory with these rows in it."""
        settings, k = self.settings, rows.n_targets
        task = Task(rows, settings)
        task.epsilons = epsilons
        if memory:  # a value near each target's mean: the mean prediction so far
            basis = memory.basis
            origin = np.concatenate(
                [each.anchor @ each.moments[0] / each.moments[0, 0] for each in memory.quadratics]
            )
        else:
            basis, origin = task.geometry.rows.basis, task.geometry.origin
        penalty = (
            Penalty(basis, fit_intercept=settings.fit_intercept)
            if self._exact
            else Penalty.of(settings, basis)
        )
        geometry = Geometry(rows.with_basis(basis), penalty, origin, 1, self._full)
        if self._exact:
            return Memory(basis, (summed(geometry, memory.quadratics[0] if memory else None),))

        priors = [part for each in memory.quadratics for part in each.by_target()] if memory else [None] * k
        quadratics = []
        for j, prior in enumerate(priors):
            objective = Objective(geometry.rows, task.loss(j), penalty, prior).of_target(j)
            if prior and objective.loss.kinked:
                # A kink's curvature is about 1 / the typical residual, which early rows can make look tiny.
                then, now = prior.value[0] / prior.weight, objective.checked_at(prior.anchor).value[0]
                softer = min(2 * max(then, 1e-150) / max(now, 1e-150), 1)
                objective = replace(objective, prior=replace(prior, hessian=prior.hessian * softer))
            solver = Newton(objective, geometry, j, prior.anchor if prior else None)
            descend(solver, 200, settings.tolerance(stochastic=not self._full))
            quadratics.append(remembered(objective, geometry, solver.point))
        return Memory(basis, tuple(quadratics))

    @np.errstate(all="ignore")
    def _build(self) -> Model:
        started, memory, epsilons = perf_counter(), self._memory, dict(self._epsilons)
        if self._waiting:
            with serial_blas_for(self.layout.raw.size):
                memory = self._absorb(self._joined(self._waiting), memory, epsilons)
            if self._exact:
                self._memory, self._waiting, self._waiting_rows = memory, [], 0
        assert memory
        penalty = Penalty.of(self.settings, memory.basis)
        thetas, converged = [each.anchor for each in memory.quadratics], False
        if self._exact:
            with serial_blas_for(self.layout.raw.size):
                thetas[0], converged = minimum(memory.quadratics[0], penalty)
            if not converged:
                warnings.warn(_UNRESOLVED, ConvergenceWarning, stacklevel=2)
        loss = 0.0
        for each, theta in zip(memory.quadratics, thetas, strict=True):
            loss += float((np.maximum(each.at(theta)[0], 0) / each.weight + penalty.value(theta)).sum())
        self._record(loss, 1.0, perf_counter() - started, self._calls)
        fitted = self.layout, self.settings, memory.basis, np.concatenate(thetas)
        return Model(*fitted, "batch", converged, self._calls, {}, "", epsilons, memory=memory)
