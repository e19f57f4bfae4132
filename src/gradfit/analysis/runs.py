"""One timed run of a descent, and plain steps on standardised columns."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

import numpy as np

from gradfit.descent.accuracy import excess_scale
from gradfit.descent.loop import History
from gradfit.descent.objective import Objective
from gradfit.descent.task import Task
from gradfit.descent.textbook import Textbook, initial_state, step_rule
from gradfit.errors import DivergenceError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.model.watchers import shaped
from gradfit.problem.basis import Basis, plain_basis
from gradfit.problem.loss import Loss, named_loss
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

# The settings that change J itself, and not just the way down it.
SHAPE = {
    "degree",
    "interaction_only",
    "fit_intercept",
    "loss",
    "epsilon",
    "quantile",
    "alpha",
    "l1_ratio",
    "positive",
}


@dataclass(frozen=True, eq=False)
class Run:
    """A row of a comparison. A run that diverged has no `model`, and an infinite `excess`."""

    label: str
    status: str  # "converged", "too slow", "wobbling", "stopped" or "diverged"
    time: float  # seconds, without compiling
    epochs: int
    updates: int
    loss: float
    excess: float = np.nan
    train_error: float = np.nan
    held_out_error: float = np.nan
    best: bool = False
    note: str = ""  # why it fell short, and what to do
    settings: Settings = field(default=Settings(), repr=False)
    history: History = field(default_factory=dict, repr=False)
    model: Model | None = field(default=None, repr=False)

    @property
    def coef(self) -> Any:
        """As `GDRegressor`'s `coef_`, in the columns' own units."""
        return shaped(self.model.raw, self.model.layout.flat)[0] if self.model else None

    @property
    def intercept(self) -> Any:
        return shaped(self.model.raw, self.model.layout.flat)[1] if self.model else None


def shape_only(settings: Settings) -> Settings:
    """The default fit's settings, for the same J."""
    return Settings(**{name: getattr(settings, name) for name in [*SHAPE, "n_jobs"]})


def model_loss(model: Model, target: int) -> Loss:
    return named_loss(model.settings.loss, model.epsilons.get(target, 0.0), float(model.settings.quantile))


def objective_of(model: Model, rows: Rows, target: int, basis: Basis | None = None) -> Objective:
    """The J that `model` minimised, over any rows, in its own basis or in another."""
    basis = basis or model.basis
    whole = Objective(rows.with_basis(basis), model_loss(model, target), Penalty.of(model.settings, basis))
    return whole.of_target(target)


class Optimum:
    """The lowest that J can go, against which excess loss is measured."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self._rows = rows = table.rows
        direct = shape_only(settings)
        self.model = model = fit(table, replace(direct, tol=(direct.tolerance(False) or 0.0) / 1000))
        self.loss = self.loss_of(model)
        ranges, level = rows.ranges(), np.zeros_like(model.theta)
        level[:, 0] = ranges.total[-rows.n_targets :] / ranges.weight
        of_mean = sum(
            Objective(rows, model_loss(model, j), Penalty(rows.basis)).of_target(j).at(theta[None]).value[0]
            for j, theta in enumerate(level)
        )
        self._scale = float(excess_scale(self.loss, of_mean)) or 1.0

    def loss_of(self, model: Model) -> float:
        values = (
            objective_of(model, self._rows, j).at(theta[None]).value for j, theta in enumerate(model.theta)
        )
        return float(sum(value[0] for value in values))

    def excess(self, loss: Any) -> Any:
        return np.maximum(loss - self.loss, 0.0) / self._scale


def standardised(table: Table, settings: Settings) -> Table:
    """The same rows, seen with each column's mean at 0 and its standard deviation at 1.

    Columns are only scaled where centring would fill a sparse table or change the problem."""
    rows, terms = table.rows, table.rows.basis.terms
    d, ranges = terms.n_inputs, rows.ranges()
    constrained = not terms.linear and (settings.alpha or settings.positive)
    centre = rows.require_finite(ranges.mean)[:d]
    if rows.sparse or constrained or not settings.fit_intercept:
        centre = np.zeros(d)
    inputs = rows.with_basis(replace(plain_basis(d), centre=centre))
    # A ridge counts as variance, or it would make a narrow column the stiffest by far.
    spread = np.sqrt(
        rows.require_finite(inputs.total(lambda block: block.term_moments()))[1, 1:] / ranges.weight
        + settings.l2
    )
    return Table(
        rows.with_basis(rows.basis.recentred(centre, np.where(spread > 0, spread, 1.0))), table.layout
    )


def plain_rate(rows: Rows, settings: Settings) -> float:
    """A constant rate such as a careful user would pick: well inside what is stable for this batch size."""
    n, loss = rows.size.rows, Task(rows, settings).loss(0)
    penalty, start = Penalty.of(settings, rows.basis), np.zeros(rows.basis.size)

    def stable(batch: int) -> float:
        state = initial_state(
            settings, start, loss, step_rule(settings, batch, rows.size.weight / n), penalty, None
        )
        return Textbook(Objective(rows, loss, penalty).of_target(0), state, None).stable_rate()

    batch = settings.batch_rows(replace(settings, learning_rate=1.0).method_for(n), n, rows.on_gpu)
    if batch >= n:
        rate = stable(n) * (0.03 if loss.hinges else 0.5)
    else:
        rate = min(0.15 * stable(n), 0.3 * batch**0.5 * stable(1)) * (0.3 if loss.hinges else 1)
    if settings.rule.constants().memory == 1:  # AdaGrad's steps shrink by themselves
        rate *= 30
    return float(f"{rate:.2g}") if 0 < rate < np.inf else 0.1


def timed_run(label: str, table: Table, settings: Settings) -> Run:
    """Fit once for an epoch, which compiles whatever needs it, and then in earnest."""
    with suppress(DivergenceError):
        quiet = replace(settings, callback=None, verbose=False)
        fit(table, replace(quiet, max_iter=1, tol=None) if settings.textbook else replace(quiet, max_iter=2))
    started = perf_counter()
    try:
        model = fit(table, settings)
    except DivergenceError as error:
        return _run(label, "diverged", error.history, str(error), settings, None)
    history = model.history
    if not settings.textbook:  # its survey of the table is part of the method
        history = {**history, "time": history["time"] + (perf_counter() - started - history["time"][-1])}
    status = "converged" if model.converged else _shortfall(history["loss"]) if model.warning else "stopped"
    return _run(label, status, history, model.warning, settings, model)


def _shortfall(losses: np.ndarray) -> str:
    recent = losses[len(losses) // 2 :]
    rose = np.count_nonzero(np.diff(recent) > 1e-12 * recent[1:])
    return "wobbling" if rose > len(recent) / 5 else "too slow"


def _run(
    label: str, status: str, history: History, note: str, settings: Settings, model: Model | None
) -> Run:
    time, updates, loss = (history[name][-1].item() for name in ("time", "updates", "loss"))
    epochs = len(history["loss"])
    return Run(
        label, status, time, epochs, updates, loss, note=note, settings=settings, history=history, model=model
    )
