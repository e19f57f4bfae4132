"""One timed run of a descent, and plain steps on standardised columns."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from gradfit.descent.diagnosis import WOBBLING, rises_often
from gradfit.descent.loop import History
from gradfit.descent.objective import Objective
from gradfit.descent.task import Task
from gradfit.descent.textbook import Textbook, initial_state, step_rule
from gradfit.errors import DivergenceError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.model.watchers import shaped
from gradfit.problem.basis import plain_basis
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

# Shares of the greatest stable rate that `plain_rate` takes.
_BATCH_SHARE = 0.5  # which settles the stiffest direction in one step
_NOISY_SHARE = 0.15  # for smaller batches, whose wobble grows with the rate,
_ROW_SHARE = 0.3  # and at most this share of a single row's, times the root of the batch size
# At a kink the steps do not shrink as the optimum nears, so they must be shorter.
_KINK_BATCH_SHARE, _KINK_NOISY_FACTOR = 0.03, 0.3
_ADAGRAD_FACTOR = 30  # its steps shrink by themselves
_USUAL_RATE = 0.1  # for rows that set no limit, as when every column is constant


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
    if settings.chosen_optimizer.constants().memory == 1:  # it never forgets a gradient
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
