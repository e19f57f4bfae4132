"""From a table and settings to a model: choose the stepper, and run the loop."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from gradfit.descent.conjugate import Bounded, Conjugate
from gradfit.descent.geometry import REMEMBERED_TERMS
from gradfit.descent.inverse import Factor
from gradfit.descent.loop import Ending, Stepper, Together, Watcher, descend
from gradfit.descent.objective import Objective
from gradfit.descent.remember import remembered, rooted
from gradfit.descent.task import Task, Yardstick
from gradfit.descent.textbook import Textbook, new_walk, step_rule
from gradfit.descent.tuned import Tuned
from gradfit.errors import InputError
from gradfit.inputs import arrays
from gradfit.inputs.lookup import placed
from gradfit.inputs.table import Table
from gradfit.kernels.threads import serial_blas_for
from gradfit.model.model import Memory, Model
from gradfit.model.watchers import EarlyStopping, State, progress_bar
from gradfit.optimizers import Plain
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows


@np.errstate(all="ignore")  # overflow and NaN are found in the sums, and explained
def fit(
    table: Table,
    settings: Settings,
    coef_init: Any = None,
    intercept_init: Any = None,
    warm: Model | None = None,
) -> Model:
    """`warm` is a model to start from. A fit that falls short says so in the model's `warning`."""
    rows, layout = placed(table, settings)
    require_weight(rows)
    held_out = None
    if settings.early_stopping:
        rows, held_out = _split(rows, settings)
    task = Task(rows, settings)
    method, size = settings.method_for(rows.size.rows), rows.basis.size
    batch = settings.batch_rows(method, rows.size.rows, rows.on_gpu)
    tol = settings.tolerance(stochastic=method != "auto" and batch < rows.size.rows)

    with ExitStack() as stack:
        one_large_solve = (
            task.quadratic and not rows.sparse and size > 1200 and size / 1.5 <= rows.size.rows < 4 * size
        )
        if not one_large_solve:
            stack.enter_context(serial_blas_for(size))
        basis = rows.basis if settings.textbook else task.geometry.rows.basis
        unit = (
            1.0
            if settings.textbook or settings.init != "random"
            else np.sqrt(task.geometry.baseline)[:, None]
        )
        start = starting_point(settings, basis, rows.n_targets, coef_init, intercept_init, warm, unit)
        if start is None and method != "auto":
            start = np.zeros((rows.n_targets, size))
        steppers = _steppers(task, method, batch, start)
        stepper = steppers[0] if len(steppers) == 1 else Together(steppers)

        watchers: list[Watcher] = []
        if callback := settings.callback:
            watchers.append(
                lambda epoch, loss, rate: callback(
                    State.of(epoch, loss, rate, basis.to_raw(stepper.theta), layout.flat)
                )
            )
        early = None
        if held_out:
            scored = Objective(held_out.with_basis(basis), SQUARED, Penalty(basis))
            losses = [replace(scored, loss=task.loss(j)).of_target(j) for j in range(rows.n_targets)]
            watchers.append(early := EarlyStopping(stepper, losses, settings.n_iter_no_change, tol or 0.0))
        progress = stack.enter_context(progress_bar(settings.max_iter)) if settings.verbose else None
        history, ending, warning = descend(stepper, settings.max_iter, tol, watchers, progress)

        theta, converged = stepper.theta, ending is Ending.CONVERGED
        if tol is None and all(isinstance(each, Bounded) for each in steppers):
            converged = stepper.within(replace(settings, tol="auto").tolerance(False) or 0.0)
        if early:
            history["validation_loss"] = np.array(early.losses)
            theta, converged = early.best, converged and np.array_equal(early.best, theta)
        memory = _memory(task, stepper, basis, theta) if converged or not settings.textbook else None

    path = stepper.path()
    return Model(
        layout,
        settings,
        basis,
        theta,
        "batch" if method == "auto" else method,
        converged,
        len(history["loss"]),
        history,
        warning,
        task.epsilons,
        None if start is None else basis.to_raw(start),
        None if path is None else basis.to_raw(path.reshape(-1, size)).reshape(path.shape),
        memory,
        tuple(each.walk for each in steppers if isinstance(each, Textbook)),
        (rows.size.rows, rows.size.weight, rows.target_squares() if settings.textbook else 0.0),
    )


def require_weight(rows: Rows) -> None:
    if not rows.size.weighted_rows:
        raise InputError(
            "Every sample weight is zero: there is no row to fit." if rows.size.rows else "X has no rows."
        )


def _split(rows: Rows, settings: Settings) -> tuple[Rows, Rows]:
    first = int(settings.generator().integers(rows.size.rows))
    training, held_out = (rows.part(settings.validation_fraction, first, held) for held in (False, True))
    if not (training.size.weighted_rows and held_out.size.weighted_rows):
        raise InputError(
            f"Holding out {settings.validation_fraction:g} of {rows.size.weighted_rows} "
            "sample(s) leaves one side empty. Change validation_fraction, or turn early_stopping off."
        )
    if not np.isfinite(rows.evaluate(np.zeros((rows.n_targets, rows.basis.size)), SQUARED)).all():
        rows.check_cells()  # while the rows still have the user's numbers
    return training, held_out


def starting_point(
    settings: Settings,
    basis: Basis,
    n_targets: int,
    coef: Any = None,
    intercept: Any = None,
    warm: Model | None = None,
    unit: Any = 1.0,
) -> np.ndarray | None:
    """The start that the user asked for, in `basis`; None if they left it at zeros. `unit` is the size of a
    random one."""
    shape = n_targets, basis.size
    if warm:
        if warm.raw.shape != shape:
            raise InputError(
                f"warm_start needs the last fit's {warm.raw.shape[1] - 1} term(s) and "
                f"{len(warm.raw)} target(s), "
                f"and this one has {shape[1] - 1} and {shape[0]}. Turn it off to start afresh."
            )
        raw = warm.raw
    elif settings.init == "random":
        raw = basis.to_raw(settings.generator().standard_normal(shape) * unit)
    elif coef is None and intercept is None:
        return None
    else:
        raw = np.zeros(shape)
    raw = arrays.starting_values(coef, intercept, raw)
    if not settings.fit_intercept:
        if intercept is not None and raw[:, 0].any():
            raise InputError("intercept_init was given, but fit_intercept=False keeps the intercept at 0.")
        raw[:, 0] = 0.0
    return basis.from_raw(raw)


def shuffle_seed(settings: Settings) -> int | None:
    return int(settings.generator().integers(2**63)) if settings.shuffle else None


def _steppers(task: Task, method: str, batch: int, start: np.ndarray | None) -> list[Stepper]:
    settings, rows, targets = task.settings, task.rows, range(task.rows.n_targets)
    plain = settings.rule == Plain()
    if start is None or (not settings.textbook and plain and batch >= rows.size.rows):
        if task.quadratic:
            everything = Objective(task.geometry.rows, SQUARED, task.geometry.penalty)
            return [
                Conjugate(
                    everything, task.geometry, slice(None), start, settings.keep_path, settings.tol == "auto"
                )
            ]
        return [
            task.solver(j, None if start is None else start[j : j + 1], settings.keep_path) for j in targets
        ]

    rule = step_rule(settings, min(batch, rows.size.rows), rows.size.weight / rows.size.rows)
    seed = shuffle_seed(settings) if batch < rows.size.rows else None
    if not settings.textbook:
        return [Tuned(task, j, start[j : j + 1], rule, seed) for j in targets]
    penalty, steppers = Penalty.of(settings, rows.basis), list[Stepper]()
    for j in targets:
        walk = new_walk(settings, start[j], task.loss(j), rule, penalty, seed)
        walk.path = [] if settings.keep_path else None
        steppers.append(Textbook(Objective(rows, walk.loss, penalty).of_target(j), walk, Yardstick(task, j)))
    return steppers


def _memory(task: Task, stepper: Stepper, basis: Basis, theta: np.ndarray) -> Memory:
    geometry = task.geometry.best()
    own = geometry.rows.basis
    if basis is not own:
        theta = own.from_raw(basis.to_raw(theta))
    if task.settings.loss == "squared_error":
        objectives = [(Objective(geometry.rows, SQUARED, geometry.penalty), theta)]
    else:
        objectives = [(task.objective(j), theta[j : j + 1]) for j in range(len(theta))]
    known = [getattr(each, "point", None) for each in getattr(stepper, "steppers", [stepper])]
    quadratics = []
    for objective, at in objectives:
        point = next((p for p in known if p and np.array_equal(p.theta, at)), None) or objective.at(at)
        quadratics.append(remembered(objective, geometry, point))
    if task.quadratic and not task.settings.l2 and quadratics[0].full:
        inverse = geometry.inverse
        if isinstance(inverse, Factor) and inverse.beyond_the_matrix:
            quadratics[0] = rooted(quadratics[0], geometry.curvature, inverse)
    put_off = not quadratics[0].full and own.size <= REMEMBERED_TERMS
    return Memory(own, tuple(quadratics), geometry.root if put_off else None)
