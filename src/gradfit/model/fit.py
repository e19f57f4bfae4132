"""From a table and settings to a model: choose the stepper, and run the loop."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gradfit.descent.direct import DirectSolver
from gradfit.descent.least_squares import ACCURATE_FACTOR
from gradfit.descent.linked import curved_hessian
from gradfit.descent.loop import Ending, History, Stepper, Watcher, descend, together
from gradfit.descent.objective import Objective, Point
from gradfit.descent.separation import Separation
from gradfit.descent.task import Task
from gradfit.descent.textbook import Textbook, initial_state, step_rule
from gradfit.descent.tuned import Tuned
from gradfit.descent.yardstick import Yardstick
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs import arrays
from gradfit.inputs.lookup import placed
from gradfit.inputs.table import Layout, Table
from gradfit.kernels.threads import serial_blas_for
from gradfit.linalg.quadratic import Quadratic
from gradfit.linalg.structure import Kind, factor_time
from gradfit.model.model import Draws, Model, RowsSeen
from gradfit.model.privacy.counts import count_rows
from gradfit.model.separation import with_separation
from gradfit.model.sufficient import SufficientStatistics, as_quadratic
from gradfit.model.tuning.spreads import measure_spreads
from gradfit.model.watchers import EarlyStopping, State, progress_bar
from gradfit.optimizers import Plain
from gradfit.problem.basis import Basis
from gradfit.problem.loss import LOSSES, SQUARED
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import Share, hold_out
from gradfit.rows.source import Rows
from gradfit.rows.sums import target_squares

if TYPE_CHECKING:
    from gradfit.model.tuning.choice import Choice

# BLAS's own threads pay for a factor of this many terms, if it takes this share of the Hessian's time.
_LARGE_FACTOR_TERMS, _FACTOR_SHARE = 1200, 0.2
# A sample that should hold this many rows of a term holds just one, and gives it away, once in 500,000 times.
_SAMPLED_ROWS_A_TERM = 16
_UNDRAWN = Draws()
_NO_CONTEXT = nullcontext()


@np.errstate(all="ignore")  # overflow and NaN are found in the sums, and explained
def fit(
    table: Table,
    settings: Settings,
    coef_init: ArrayLike | None = None,
    intercept_init: ArrayLike | None = None,
    warm: Model | None = None,
    draws: Draws = _UNDRAWN,
) -> Model:
    """Fit a model to a table, from `warm` if that is given. If it falls short, its `warning` says so.

    `draws` are those of a model whose steps are to be repeated."""
    rows, layout = placed(table, settings)
    require_weight(rows)
    first_held_out, seed = draws
    held_out = None
    if settings.early_stopping:
        if first_held_out is None:
            first_held_out = int(settings.generator().integers(rows.size.rows))
        rows, held_out = _hold_out(rows, settings, first_held_out)
    task, choice = task_for(rows, layout, settings)
    method = settings.method_for(rows.size.rows)
    batch = settings.batch_rows(method, rows.size.rows, rows.on_gpu)
    tol = settings.tolerance(stochastic=batch < rows.size.rows)

    with _blas_threads(task):
        basis = rows.basis if settings.textbook else task.geometry.rows.basis
        start = _asked_start(task, basis, coef_init, intercept_init, warm)
        steppers: Sequence[Stepper]
        if method == "direct":
            steppers = task.solvers(_from_path(task, basis, choice) if start is None else start)
        else:
            start = _default_start(task, basis) if start is None else start
            if seed is None and batch < rows.size.rows:
                seed = shuffle_seed(settings)
            steppers = _steppers_for_method(task, batch, start, seed)
        stepper = together(steppers)

        watchers: list[Watcher] = []
        if callback := settings.callback:
            watchers.append(
                lambda epoch, loss, rate: callback(
                    State.of(epoch, loss, rate, basis.to_raw(stepper.theta), layout.flat)
                )
            )
        early_stopping = None
        if held_out:
            early_stopping = EarlyStopping(
                stepper, _objectives(task, held_out, basis), settings.n_iter_no_change, tol or 0.0
            )
            watchers.append(early_stopping)

        def model_at(theta: np.ndarray, history: History, converged: bool, warning: str) -> Model:
            path = stepper.path()
            if path is not None:
                path = basis.to_raw(path.reshape(-1, basis.size)).reshape(path.shape)
            worth_summarising = converged or not settings.textbook
            return Model(
                layout,
                settings,
                basis,
                theta,
                method="batch" if method == "direct" else method,  # its steps, too, use every row
                converged=converged,
                n_iter=len(history["loss"]),
                history=history,
                warning=warning or (choice.warning if choice else ""),
                epsilons=task.epsilons,
                start=None if start is None else basis.to_raw(start),
                path=path,
                statistics=_statistics(task, steppers, layout, basis, theta) if worth_summarising else None,
                optimizer_states=tuple(each.state for each in steppers if isinstance(each, Textbook)),
                seen=RowsSeen(
                    rows.size.rows, rows.size.weight, rows.total(target_squares) if settings.textbook else 0.0
                ),
                spreads=task.penalty.spreads,
                tuning=choice.tuning if choice else None,
                draws=Draws(first_held_out, seed),
            )

        try:
            with progress_bar(settings.max_iter) if settings.verbose else _NO_CONTEXT as progress:
                history, ending, warning = descend(stepper, settings.max_iter, tol, watchers, progress)
        except DivergenceError as error:
            if settings.textbook:
                error.result = model_at(stepper.theta, error.history, False, str(error))
            raise

        theta, converged = stepper.theta, ending is Ending.CONVERGED
        if tol is None and isinstance(steppers[0], DirectSolver):
            converged = stepper.within(replace(settings, tol="auto").tolerance(stochastic=False) or 0.0)
        if early_stopping:
            history["validation_loss"] = np.array(early_stopping.losses)
            theta, converged = early_stopping.best, converged and np.array_equal(early_stopping.best, theta)
        model = model_at(theta, history, converged, warning)
        return with_separation(model, _separations(steppers)) if warning and settings.deviance else model


def _separations(steppers: Sequence[Stepper]) -> list[Separation | None]:
    return [
        each.separation if isinstance(each, DirectSolver | Tuned | Textbook) else None for each in steppers
    ]


def require_weight(rows: Rows) -> None:
    if not rows.size.weighted_rows:
        raise InputError(
            "Every sample weight is zero: there is no row to fit." if rows.size.rows else "X has no rows."
        )


def task_for(rows: Rows, layout: Layout, settings: Settings) -> tuple[Task, "Choice | None"]:
    """The problem to solve, once the rows have given what the settings leave to them of the penalty."""
    if settings.cross_validates:
        from gradfit.model.tuning.choice import cross_validate  # which other fits need not import

        choice = cross_validate(rows, layout, settings)
        return choice.task, choice
    penalty = Penalty.of(settings, rows.basis)
    if settings.standardizes:
        penalty = penalty.with_spreads(measure_spreads(rows))
    return Task(rows, settings, penalty=penalty), None


def _blas_threads(task: Task) -> AbstractContextManager[None]:
    """Hold BLAS to one thread, unless large factors are much of the work. Under L1, smooth losses have only
    those of an active set."""
    rows, settings = task.rows, task.settings
    size = rows.basis.size
    active_set = not task.penalty.smooth and not LOSSES[settings.loss].has_kinks
    if size > _LARGE_FACTOR_TERMS and not (settings.textbook or active_set):
        dense = task.geometry.structure.kind is Kind.DENSE
        if dense and factor_time(size) > _FACTOR_SHARE * rows.size.gram_time:
            return _NO_CONTEXT
    return serial_blas_for(size)


def _hold_out(rows: Rows, settings: Settings, first_row: int) -> tuple[Rows, Rows]:
    """The rows to fit, and those that early stopping watches."""
    training, held_out = hold_out(rows, Share(settings.validation_fraction, first_row))
    if not (training.size.weighted_rows and held_out.size.weighted_rows):
        raise InputError(
            f"Holding out {settings.validation_fraction:g} of {rows.size.weighted_rows} "
            "sample(s) leaves one side empty. Change validation_fraction, or turn early_stopping off."
        )
    if not np.isfinite(rows.evaluate(np.zeros((rows.n_targets, rows.basis.size)), SQUARED)).all():
        rows.check_cells()  # while the rows still have the user's numbers
    return training, held_out


def _objectives(task: Task, raw_rows: Rows, basis: Basis) -> list[Objective]:
    """Each target's loss on some other rows, without the penalty."""
    rows = raw_rows.with_basis(basis)
    return [Objective(rows, task.loss(j), Penalty(basis)).of_target(j) for j in range(rows.n_targets)]


def _asked_start(
    task: Task, basis: Basis, coef: ArrayLike | None, intercept: ArrayLike | None, warm: Model | None
) -> np.ndarray | None:
    """The user's `starting_point`. A random one is in the target's units, but for textbook steps."""
    settings = task.settings
    scaled = settings.init == "random" and not (settings.textbook or settings.deviance)
    unit = np.sqrt(task.geometry.baseline)[:, None] if scaled else 1.0
    return starting_point(settings, basis, task.rows.n_targets, coef, intercept, warm, unit)


def _default_start(task: Task, basis: Basis) -> np.ndarray:
    """Zeros, but for tuned steps under a link: the curvature at 0 could be a millionth of the optimum's."""
    if task.settings.deviance and not task.settings.textbook:
        return task.constant_model()
    return np.zeros((task.rows.n_targets, basis.size))


def _from_path(task: Task, basis: Basis, choice: "Choice | None") -> np.ndarray | None:
    """The start that cross-validation gives the direct route. A ridge's normal equations need none."""
    if choice is None or (task.penalty.smooth and task.settings.squared_loss):
        return None
    return basis.from_raw(choice.raw)


def starting_point(
    settings: Settings,
    basis: Basis,
    n_targets: int,
    coef: ArrayLike | None = None,
    intercept: ArrayLike | None = None,
    warm: Model | None = None,
    unit: np.ndarray | float = 1.0,
) -> np.ndarray | None:
    """The start that the user asked for, in `basis`; None if they left it at zeros.

    `unit` is the size of a random start."""
    shape = n_targets, basis.size
    if warm:
        if warm.raw.shape != shape:
            raise InputError(
                f"warm_start needs the last fit's {warm.raw.shape[1] - 1} term(s) and {len(warm.raw)} "
                f"target(s), and this one has {shape[1] - 1} and {shape[0]}. Turn it off to start afresh."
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


def _steppers_for_method(task: Task, batch: int, start: np.ndarray, seed: int | None) -> Sequence[Stepper]:
    """The steppers of batch, mini-batch or stochastic descent: one for each target, or one for them all."""
    settings, rows = task.settings, task.rows
    whole_batch, targets = batch >= rows.size.rows, range(rows.n_targets)
    if whole_batch and not settings.textbook and settings.chosen_optimizer == Plain():
        return task.solvers(start)  # plain whole batches with no given rate ask for nothing but the optimum

    rule = step_rule(settings, min(batch, rows.size.rows), rows.size.weight / rows.size.rows)
    if not settings.textbook:
        return [Tuned(task, j, start[j : j + 1], rule, seed) for j in targets]
    penalty, steppers = task.penalty, []
    for j in targets:
        state = initial_state(settings, start[j], task.loss(j), rule, penalty, seed)
        state.path = [] if settings.keep_path else None
        steppers.append(
            Textbook(Objective(rows, state.loss, penalty).of_target(j), state, Yardstick(task, j))
        )
    return steppers


def _statistics(
    task: Task, steppers: Sequence[Stepper], layout: Layout, basis: Basis, theta: np.ndarray
) -> SufficientStatistics:
    """What the rows amount to near the fitted parameters, which are in `basis`."""
    geometry, squared = task.geometry.dependable(), task.settings.squared_loss
    # A saved model withholds a term's only row, so a sample must not leave a row alone by chance.
    enough = 2 if geometry.stride == 1 else _SAMPLED_ROWS_A_TERM * geometry.stride
    counts = count_rows(task.rows, layout, enough, geometry.hessian.moments if geometry.stride == 1 else None)
    if geometry.stride > 1 and counts is not None and ((counts > 1) & (counts < enough)).any():
        geometry = geometry.stronger() or geometry
    own_basis = geometry.rows.basis
    if basis is not own_basis:
        theta = own_basis.from_raw(basis.to_raw(theta))
    unpenalised = geometry.preconditioner if squared and not geometry.penalty.shrinks else None
    hessian = geometry.hessian.without_rows(unpenalised)
    known = [each.point for each in steppers if isinstance(each, DirectSolver | Tuned)]

    def point_at(objective: Objective, parameters: np.ndarray) -> Point:
        for point in known:
            if point.theta is parameters or np.array_equal(point.theta, parameters):
                return point
        if squared and task.settings.textbook and geometry.preconditioner.error < ACCURATE_FACTOR:
            from_sums = geometry.loss_from_sums(parameters, slice(None))  # which spares compiling a pass
            if from_sums:
                return objective.penalised(from_sums)
        return objective.at(parameters)

    def quadratic_of(target: int) -> Quadratic:
        objective, solver = task.objective(target), steppers[target]
        point = point_at(objective, theta[target : target + 1])
        curved = mean_curvature = None
        if isinstance(solver, DirectSolver) and solver.point is point:
            curved, mean_curvature = solver.progress.hessian, solver.progress.mean_curvature
        if objective.loss.link and not curved:
            curved = curved_hessian(objective, point.theta, geometry.structure, geometry.stride)
        return as_quadratic(objective, hessian, point, curved, mean_curvature=mean_curvature)

    quadratics: tuple[Quadratic, ...]
    if squared:  # whose targets share one
        of_all = Objective(geometry.rows, SQUARED, geometry.penalty)
        quadratics = (as_quadratic(of_all, hessian, point_at(of_all, theta)),)
    else:
        quadratics = tuple(map(quadratic_of, range(len(theta))))
    return SufficientStatistics(own_basis, quadratics, squared and hessian.exact, counts)
