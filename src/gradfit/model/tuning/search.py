"""Choosing alpha by cross-validation."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.descent.task import Task
from gradfit.errors import InputError, UnitsWarning
from gradfit.inputs.table import Layout
from gradfit.kernels.threads import parallel_map, serial_blas
from gradfit.model.tuning import grid
from gradfit.model.tuning.folds import Folds
from gradfit.model.tuning.from_fits import trials_from_fits
from gradfit.model.tuning.from_sums import fits_in_sums, trials_from_sums
from gradfit.model.tuning.results import Tuning
from gradfit.model.tuning.trials import Trials
from gradfit.model.watchers import alpha_bar
from gradfit.problem.loss import LOSSES
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

_MOST_EXTENSIONS = 8  # which make the grid six times as long, and reach the end of a lasso's digits
_UNLIKE_TARGETS = 100  # times another's variance, at which a target all but chooses alpha alone
_ROWS_A_TERM = 10  # with so many, the residuals of a fit without a penalty are within 5% of the noise


class Choice(NamedTuple):
    """The outcome of a search."""

    task: Task  # of all the rows, at the chosen alpha
    tuning: Tuning
    raw: np.ndarray  # the path's parameters there
    warning: str


class _Points(NamedTuple):
    """Some alphas, with what was found at each."""

    alphas: np.ndarray
    raw: np.ndarray  # (alphas, targets, parameters), on all the rows
    losses: np.ndarray  # (alphas, folds)

    @classmethod
    def joined(cls, pieces: list[_Points]) -> _Points:
        """Put runs of falling alphas end to end."""
        pieces = sorted(pieces, key=lambda piece: -piece.alphas[0])
        return pieces[0] if len(pieces) == 1 else cls(*map(np.concatenate, zip(*pieces, strict=True)))

    @property
    def n_kept(self) -> np.ndarray:
        return np.asarray(np.count_nonzero(self.raw[:, :, 1:].any(axis=1), axis=1))


def cross_validate(rows: Rows, layout: Layout, settings: Settings) -> Choice:
    """Choose alpha for some raw rows. Whatever the method, the paths are of optima, by the direct route."""
    direct = replace(settings, method="auto", learning_rate="auto", optimizer="auto", batch_size="auto")
    direct = replace(direct, tol="auto", keep_path=False)
    folds = Folds.of(rows, layout, settings)
    with serial_blas():
        task = Task(rows, direct, penalty=Penalty.of(settings, rows.basis, 1.0))
        trials = _trials(_with_epsilons(task, folds), folds)
        alphas = None if settings.alpha == "cv" else np.unique(settings.alpha)[::-1]
        points = _search(trials, alphas)
        if trials.fell_short and not trials.uses_rows:  # the columns are too nearly collinear for sums
            trials = trials_from_fits(task, folds)
            points = _search(trials, alphas)

    n_folds = len(trials.folds)
    errors = np.full(len(points.alphas), np.nan)
    if n_folds > 1:
        errors = points.losses.std(axis=1, ddof=1) / np.sqrt(n_folds)
    losses, coefficients = points.losses.mean(axis=1), points.raw[:, :, 1:]
    tuning = Tuning(points.alphas, losses, errors, coefficients, points.n_kept, n_folds, folds.date)
    warning = ""
    if trials.fell_short:
        warning = (
            "Some of the fits behind the choice of alpha did not converge, so cv_results_ may be off. Drop "
            "columns that are nearly collinear, or give a list of larger alphas."
        )
    elif alphas is None and len(grid.extension(points.alphas, losses, points.n_kept)):
        warning = (
            f"The held-out loss was still falling at alpha={tuning.alpha:.3g}, where the search ended. "
            "To try beyond it, give a list of alphas."
        )
    if rows.n_targets > 1:
        _warn_of_unlike_targets(trials.task.geometry.baseline, layout)
    chosen = Task(rows, settings, trials.task.epsilons, trials.task.penalty.scaled(tuning.alpha))
    if settings.method_for(rows.size.rows) == "auto":  # other methods want a geometry of their own
        chosen = chosen.with_geometry(trials.task.with_penalty(chosen.penalty).geometry)
    return Choice(chosen, tuning, points.raw[tuning.best], warning)


def _warn_of_unlike_targets(variances: np.ndarray, layout: Layout) -> None:
    varying = np.flatnonzero(variances > 0)
    if len(varying) and variances.max() > _UNLIKE_TARGETS * variances[varying].min():
        least, most = layout.targets[varying[variances[varying].argmin()]], layout.targets[variances.argmax()]
        warnings.warn(
            f"The targets share one alpha, and {most!r} varies so much more than {least!r} that the choice "
            "suits only the first. Fit them one by one, or scale them alike.",
            UnitsWarning,
            stacklevel=6,  # the caller of `fit`
        )


def _trials(task: Task, folds: Folds) -> Trials:
    """Take the quickest way that the loss and the table allow."""
    if task.settings.squared_loss and fits_in_sums(task, folds):
        trials = trials_from_sums(task, folds)
    else:
        from gradfit.model.tuning import from_columns  # SciPy's sparse matrices take long to import

        by_columns = task.settings.squared_loss and from_columns.fits_in_columns(task)
        trials = (
            from_columns.trials_from_columns(task, folds) if by_columns else trials_from_fits(task, folds)
        )
    if not trials.folds:
        raise InputError(
            f"alpha cannot be cross-validated on {task.rows.size.weighted_rows} sample(s): no fold has rows "
            "of some weight both to fit and to hold out. Give alpha a number."
        )
    return trials


def _with_epsilons(task: Task, folds: Folds) -> Task:
    """Settle `epsilon="auto"` once, so that every fold and alpha is scored by the same loss.

    The noise is judged by the residuals of a fit without a penalty, unless that would fit the noise too. Then
    it is the lesser of two bounds: the target's own robust spread, and the squared loss's held-out error."""
    rows, settings = task.rows, task.settings
    multiple = LOSSES[settings.loss].auto_epsilon
    if multiple is None or settings.epsilon != "auto":
        return task
    is_tall = rows.size.weighted_rows >= _ROWS_A_TERM * rows.basis.size
    for_squares = replace(settings, loss="squared_error", verbose=False)
    unpenalised = Task(rows, settings, task.epsilons, task.penalty.scaled(0.0))
    for target in range(rows.n_targets):
        if is_tall:
            unpenalised.loss(target)
            continue
        one = rows.with_targets(slice(target, target + 1))
        squared = _trials(Task(one, for_squares, penalty=task.penalty), folds)
        points = _search(squared, None)
        flat = Task(one, settings, penalty=squared.task.penalty.scaled(points.alphas[0]))
        flat.loss(0)
        held_out_error = float(np.sqrt(2 * points.losses.mean(axis=1).min()))
        task.epsilons[target] = min(flat.epsilons[0], multiple * held_out_error or np.inf)
    return task


def _search(trials: Trials, alphas: np.ndarray | None) -> _Points:
    """Try the given alphas; or else a grid, which is extended while the best lies at its end."""
    n_extensions = _MOST_EXTENSIONS if alphas is None else 0
    alphas = grid.first_grid(trials) if alphas is None else alphas
    with alpha_bar(bool(trials.task.settings.verbose)) as report:
        points = _solved(trials, alphas, report)
        for _ in range(n_extensions):
            more = grid.extension(points.alphas, points.losses.mean(axis=1), points.n_kept)
            if not len(more):
                break
            n_old, is_downward = len(points.alphas), more[0] < points.alphas[-1]
            points = _Points.joined([points, _solved(trials, more, report)])
            if is_downward:
                length = grid.useful_length(points.losses.mean(axis=1), n_old)
                points = _Points(*(each[:length] for each in points))
    if not np.isfinite(points.losses).all():
        trials.task.rows.require_finite(points.losses)
    return points


def _solved(trials: Trials, alphas: np.ndarray, report: Callable[[int, int], None]) -> _Points:
    """Follow every path through some falling alphas."""

    @np.errstate(all="ignore")
    def follow(job: tuple[int, np.ndarray]) -> np.ndarray:
        index, some = job
        if not index:
            minima = trials.whole.minima(some)
            return trials.basis.to_raw(minima.reshape(-1, trials.basis.size)).reshape(minima.shape)
        return np.asarray(trials.folds[index - 1].held_out_losses(some).mean(axis=1))

    pieces = []
    report(0, len(alphas))
    for first in range(0, len(alphas), trials.stride):
        some = alphas[first : first + trials.stride]
        jobs = [(index, some) for index in range(1 + len(trials.folds))]
        raw, *losses = parallel_map(follow, jobs, trials.n_jobs)
        pieces.append(_Points(some, raw, np.column_stack(losses)))
        report(len(some), len(alphas) - first - len(some))
    return _Points.joined(pieces)
