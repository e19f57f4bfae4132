"""Choosing alpha by cross-validation."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.descent.task import Task
from gradfit.errors import UnitsWarning, warn
from gradfit.inputs.table import Layout
from gradfit.kernels.threads import serial_blas
from gradfit.model.tuning import grid
from gradfit.model.tuning.results import Tuning
from gradfit.model.tuning.search import searched
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

_UNLIKE_TARGETS = 100  # times another's variance, at which a target all but chooses alpha alone


class Choice(NamedTuple):
    """The outcome of a search."""

    task: Task  # of all the rows, at the chosen alpha
    tuning: Tuning
    raw: np.ndarray  # the path's parameters there
    warning: str


def cross_validate(rows: Rows, layout: Layout, settings: Settings) -> Choice:
    """Choose alpha for some raw rows. Whatever the method, the paths are of optima, by the direct route."""
    direct = replace(settings, method="auto", learning_rate="auto", optimizer="auto", batch_size="auto")
    direct = replace(direct, tol="auto", keep_path=False)
    alphas = None if settings.alpha == "cv" else np.unique(settings.alpha)[::-1]
    with serial_blas():
        search, points = searched(rows, layout, direct, alphas)

    n_folds = len(search.fold_paths)
    errors = np.full(len(points.alphas), np.nan)
    if n_folds > 1:
        errors = points.losses.std(axis=1, ddof=1) / np.sqrt(n_folds)
    losses, coefficients = points.losses.mean(axis=1), points.raw[:, :, 1:]
    tuning = Tuning(
        points.alphas, losses, errors, coefficients, points.n_kept, n_folds, search.scheme.folds.date
    )
    warning = ""
    if search.fell_short:
        warning = (
            "Some of the fits behind the choice of alpha did not converge, so cv_results_ may be off. Drop "
            "columns that are nearly collinear, or give a list of larger alphas."
        )
    elif alphas is None and len(grid.extension(points.alphas, losses, points.n_kept, settings)):
        warning = (
            f"The held-out loss was still falling at alpha={tuning.alpha:.3g}, where the search ended. "
            "To try beyond it, give a list of alphas."
        )
    task = search.scheme.whole_task(search.penalty.scaled(tuning.alpha))
    if rows.n_targets > 1:
        _warn_of_unlike_targets(task.geometry.baseline, layout)
    chosen = Task(rows, settings, task.epsilons, task.penalty)
    if settings.method_for(rows.size.rows) == "direct":  # other methods want a geometry of their own
        chosen = chosen.with_geometry(task.geometry)
    return Choice(chosen, tuning, points.raw[tuning.best], warning)


def _warn_of_unlike_targets(variances: np.ndarray, layout: Layout) -> None:
    varying = np.flatnonzero(variances > 0)
    if len(varying) and variances.max() > _UNLIKE_TARGETS * variances[varying].min():
        least, most = layout.targets[varying[variances[varying].argmin()]], layout.targets[variances.argmax()]
        warn(
            f"The targets share one alpha, and {most!r} varies so much more than {least!r} that the choice "
            "suits only the first. Fit them one by one, or scale them alike.",
            UnitsWarning,
        )
