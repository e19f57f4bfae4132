"""One timed run of a descent, and plain steps on standardised columns."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import TypeVar

import numpy as np

from gradfit.descent.accuracy import excess_scale
from gradfit.descent.diagnosis import WOBBLING, rises_often
from gradfit.descent.flat import flat_model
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
from gradfit.problem.loss import Deviance, Loss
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
    "power",
    "alpha",
    "l1_ratio",
    "cv",
    "standardize",
    "positive",
}
_FINER = 1000  # the optimum's tolerance is this many times finer than that of the runs measured against it

# Shares of the greatest stable rate that `plain_rate` takes.
_BATCH_SHARE = 0.5  # which settles the stiffest direction in one step
_NOISY_SHARE = 0.15  # for smaller batches, whose wobble grows with the rate,
_ROW_SHARE = 0.3  # and at most this share of a single row's, times the root of the batch size
# At a kink the steps do not shrink as the optimum nears, so they must be shorter.
_KINK_BATCH_SHARE, _KINK_NOISY_FACTOR = 0.03, 0.3
_ADAGRAD_FACTOR = 30  # its steps shrink by themselves
_USUAL_RATE = 0.1  # for rows that set no limit, as when every column is constant

_Losses = TypeVar("_Losses", float, np.ndarray)


@dataclass(frozen=True, eq=False)
class Run:
    """A row of a comparison. A run that diverged has no `model`, and an infinite `excess`."""

    label: str
    status: str  # "converged", "too slow", "wobbling", "stopped", "no optimum" or "diverged"
    time: float  # seconds, without compiling
    epochs: int
    updates: int
    loss: float
    excess: float = np.nan
    train_error: float = np.nan
    held_out_error: float = np.nan
    coverage: float = np.nan  # by a quantile: the share of held-out rows at or below the prediction
    best: bool = False
    note: str = ""  # why it fell short, and what to do
    settings: Settings = field(default=Settings(), repr=False)
    history: History = field(default_factory=dict, repr=False)
    model: Model | None = field(default=None, repr=False)
    source: Table | None = field(default=None, repr=False)  # whose folds judged it, if any did
    divergence: DivergenceError | None = field(default=None, repr=False)  # its `result` is the run so far

    @property
    def coef(self) -> np.ndarray | None:
        """The coefficients in the columns' own units, shaped like `GDRegressor.coef_`."""
        return shaped(self.model.raw, self.model.layout.flat)[0] if self.model else None

    @property
    def intercept(self) -> float | np.ndarray | None:
        return shaped(self.model.raw, self.model.layout.flat)[1] if self.model else None


def shape_only(settings: Settings) -> Settings:
    """Return the settings of the default fit for the same J."""
    return Settings(**{name: getattr(settings, name) for name in [*SHAPE, "n_jobs"]})


def model_loss(model: Model, target: int) -> Loss:
    """Return the loss that a model was fitted with, with the epsilon that it used for this target."""
    return model.settings.loss_with(model.epsilons.get(target, 0.0))


def objective_of(model: Model, rows: Rows, target: int, basis: Basis | None = None) -> Objective:
    """The J that `model` minimised, over any rows, in its own basis or in another."""
    basis = basis or model.basis
    whole = Objective(rows.with_basis(basis), model_loss(model, target), model.penalty(basis))
    return whole.of_target(target)


class Optimum:
    """The lowest that J can go, against which excess loss is measured."""

    def __init__(self, table: Table, settings: Settings) -> None:
        rows = table.rows
        self._rows = rows
        direct = shape_only(settings)
        tol = (direct.tolerance(stochastic=False) or 0.0) / _FINER
        self.model = fit(table, replace(direct, tol=tol))
        self.loss = self.loss_of(self.model)

        ranges = rows.ranges()
        of_mean = 0.0
        for target, total in enumerate(ranges.total[-rows.n_targets :]):
            flat = np.zeros((1, rows.basis.size))
            flat[0, 0] = total / ranges.weight
            objective = Objective(rows, model_loss(self.model, target), Penalty(rows.basis))
            if isinstance(objective.loss, Deviance):
                flat = flat_model(objective.of_target(target), objective.loss).theta
            of_mean += objective.of_target(target).at(flat).value[0]
        self._scale = float(excess_scale(self.loss, of_mean)) or 1.0

    def loss_of(self, model: Model) -> float:
        """Return a model's J on these rows, summed over its targets."""
        values = (
            objective_of(model, self._rows, j).at(theta[None]).value for j, theta in enumerate(model.theta)
        )
        return float(sum(value[0] for value in values))

    def excess(self, loss: _Losses) -> _Losses:
        """Return the excess loss of a value of J, or of each in an array."""
        excess: _Losses = np.maximum(loss - self.loss, 0.0) / self._scale
        return excess


def standardised(table: Table, penalty: Penalty) -> Table:
    """The same rows, seen with each column's mean at 0 and its standard deviation at 1.

    Columns are only scaled where centring would fill a sparse table or change the problem."""
    rows, terms = table.rows, table.rows.basis.terms
    d, ranges = terms.n_inputs, rows.ranges()
    constrained = not terms.linear and penalty.shrinks
    centre = rows.require_finite(ranges.mean)[:d]
    if rows.sparse or constrained or not penalty.fit_intercept:
        centre = np.zeros(d)
    inputs = rows.with_basis(replace(plain_basis(d), centre=centre))
    # A ridge counts as variance, or it would make a narrow column the stiffest by far.
    squares = rows.require_finite(inputs.total(lambda block: block.term_moments()))[1, 1:]
    ridge = penalty.l2 if penalty.spreads is None else penalty.l2 * penalty.spreads[:d] ** 2
    spread = np.sqrt(squares / ranges.weight + ridge)
    basis = rows.basis.recentred(centre, np.where(spread > 0, spread, 1.0))
    return Table(rows.with_basis(basis), table.layout)


def plain_rate(rows: Rows, settings: Settings, penalty: Penalty) -> float:
    """A constant rate such as a careful user would pick: well inside what is stable for this batch size."""
    n, loss = rows.size.rows, Task(rows, settings, penalty=penalty).loss(0)
    penalty, start = penalty.in_basis(rows.basis), np.zeros(rows.basis.size)

    def stable(batch: int) -> float:
        rule = step_rule(settings, batch, rows.size.weight / n)
        state = initial_state(settings, start, loss, rule, penalty, None)
        return Textbook(Objective(rows, loss, penalty).of_target(0), state, None).stable_rate()

    batch = settings.batch_rows(replace(settings, learning_rate=1.0).method_for(n), n, rows.on_gpu)
    if batch >= n:
        rate = stable(n) * (_KINK_BATCH_SHARE if loss.hinges else _BATCH_SHARE)
    else:
        rate = min(_NOISY_SHARE * stable(n), _ROW_SHARE * batch**0.5 * stable(1))
        if loss.hinges:
            rate *= _KINK_NOISY_FACTOR
    if settings.rule.constants().memory == 1:  # it never forgets a gradient
        rate *= _ADAGRAD_FACTOR
    return float(f"{rate:.2g}") if 0 < rate < np.inf else _USUAL_RATE


def timed_run(label: str, table: Table, settings: Settings) -> Run:
    """Fit once for an epoch, which compiles whatever needs it, and then in earnest."""
    with suppress(DivergenceError):
        quiet = replace(settings, callback=None, verbose=False)
        fit(table, replace(quiet, max_iter=1, tol=None) if settings.textbook else replace(quiet, max_iter=2))
    started = perf_counter()
    try:
        model = fit(table, settings)
    except DivergenceError as error:
        run = _run(label, "diverged", error.history, str(error), settings, None)
        return replace(run, divergence=error.with_traceback(None))  # the frames would keep the rows alive
    history = model.history
    if not settings.textbook:  # its survey of the table is part of the method
        history = {**history, "time": history["time"] + (perf_counter() - started - history["time"][-1])}
    return _run(label, _status(model), history, model.warning, settings, model)


def _status(model: Model) -> str:
    if model.converged:
        return "converged"
    if not model.warning:
        return "stopped"
    if model.separation is not None:
        return "no optimum"
    if model.settings.textbook:  # its diagnosis has weighed more evidence than the losses alone
        return WOBBLING if WOBBLING in model.warning else "too slow"
    return WOBBLING if rises_often(model.history["loss"]) else "too slow"


def _run(
    label: str, status: str, history: History, note: str, settings: Settings, model: Model | None
) -> Run:
    time, updates, loss = (history[name][-1].item() for name in ("time", "updates", "loss"))
    epochs = len(history["loss"])
    return Run(
        label, status, time, epochs, updates, loss, note=note, settings=settings, history=history, model=model
    )
