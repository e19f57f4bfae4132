"""The search through the alphas: which scheme finds the paths, and what each fold learns for itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.task import Task
from gradfit.errors import InputError
from gradfit.inputs.relearning import learns_from_rows, relearnt, rewritten
from gradfit.inputs.table import Layout
from gradfit.kernels.threads import parallel_map
from gradfit.model.tuning import grid
from gradfit.model.tuning.folds import EVERY_ROW, Fold, Folds
from gradfit.model.tuning.from_copies import FromCopies, fits_in_copies
from gradfit.model.tuning.from_fits import FromFits
from gradfit.model.tuning.from_sums import FromSums, ScoredOnRows, fits_in_sums
from gradfit.model.tuning.scheme import FoldPath, Scheme
from gradfit.model.tuning.spreads import measure_spreads
from gradfit.model.watchers import alpha_bar
from gradfit.problem.loss import LOSSES
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import FOLDS
from gradfit.rows.source import Rows

_MOST_EXTENSIONS = 8  # which make the grid six times as long, and reach the end of a lasso's digits
_ROWS_A_TERM = 10  # with so many, the residuals of a fit without a penalty are within 5% of the noise
_FLATTENING_RIDGE = 100  # for each standardised term: it shrinks every direction a hundredfold


class Points(NamedTuple):
    """Some alphas, with what was found at each."""

    alphas: np.ndarray
    raw: np.ndarray  # (alphas, targets, parameters), on all the rows
    losses: np.ndarray  # (alphas, folds)

    @classmethod
    def joined(cls, pieces: list[Points]) -> Points:
        """Put runs of falling alphas end to end."""
        pieces = sorted(pieces, key=lambda piece: -piece.alphas[0])
        return pieces[0] if len(pieces) == 1 else cls(*map(np.concatenate, zip(*pieces, strict=True)))

    @property
    def n_kept(self) -> np.ndarray:
        return np.asarray(np.count_nonzero(self.raw[:, :, 1:].any(axis=1), axis=1))


def searched(
    rows: Rows, layout: Layout, settings: Settings, alphas: np.ndarray | None
) -> tuple[Search, Points]:
    """Search by the quickest scheme, and again by a more precise one if that lacked the digits."""
    folds = Folds.of(rows, layout, settings)
    task = Task(rows, settings, _epsilons(rows, layout, settings), Penalty.of(settings, rows.basis, 1.0))
    search = Search(_quickest_scheme(task, folds)(task, folds), layout)
    points = search.run(alphas)
    scheme = search.scheme
    if search.fell_short and type(scheme) is not FromFits:  # the columns are too nearly collinear
        search = Search(FromFits(task, folds), layout)
    elif isinstance(scheme, FromSums) and not scheme.has_digits_for(points.losses.mean(axis=1).min()):
        search = Search(ScoredOnRows(task, folds), layout)
    else:
        return search, points
    return search, search.run(alphas)


def _quickest_scheme(task: Task, folds: Folds) -> type[Scheme]:
    if not task.settings.squared_loss:
        return FromCopies if fits_in_copies(task, folds) else FromFits
    if fits_in_sums(task, folds):
        return FromSums
    from gradfit.model.tuning import from_columns  # SciPy's sparse matrices take long to import

    return from_columns.FromColumns if from_columns.fits_in_columns(task) else FromFits


def _learns_epsilon(settings: Settings) -> bool:
    return settings.epsilon == "auto" and LOSSES[settings.loss].auto_epsilon is not None


def _epsilons(rows: Rows, layout: Layout, settings: Settings) -> dict[int, float]:
    """Settle `epsilon="auto"` for some rows, so that every alpha is fitted and scored by the same loss.

    The noise is judged by the residuals of a fit without a penalty, unless that would fit the noise too. Then
    it is the lesser of two bounds: the target's own robust spread, and the squared loss's held-out error."""
    if not _learns_epsilon(settings):
        return {}
    n_rows, size = rows.size.weighted_rows, rows.basis.size
    is_tall, penalty = n_rows >= _ROWS_A_TERM * size, Penalty.of(settings, rows.basis, 0.0)
    if not is_tall:
        penalty = penalty.with_ridge(_FLATTENING_RIDGE * size).with_spreads(measure_spreads(rows))
    task = Task(rows, settings, penalty=penalty)
    epsilons = {target: task.epsilon(target) for target in range(rows.n_targets)}
    if is_tall or n_rows < FOLDS:
        return epsilons
    multiple = LOSSES[settings.loss].auto_epsilon or 0.0
    for_squares = replace(settings, loss="squared_error", cv=FOLDS, verbose=False)
    for target in epsilons:
        _, points = searched(rows.with_targets(slice(target, target + 1)), layout, for_squares, None)
        held_out_error = float(np.sqrt(2 * points.losses.mean(axis=1).min()))
        epsilons[target] = min(epsilons[target], multiple * held_out_error or np.inf)
    return epsilons


def _relearnt_fold_path(scheme: Scheme, layout: Layout, fold: Fold) -> FoldPath | None:
    """A fold with the knots, the means for gaps and the epsilon that its own training rows give."""
    if not all(map(scheme.has_rows, fold)):
        return None
    task, folds = scheme.task, scheme.folds
    own = relearnt(layout, folds.weighted_for(fold.training, folds.labelled(task.rows)))
    rows = rewritten(task.rows, layout, own)
    epsilons = {}
    if _learns_epsilon(task.settings):
        epsilons = _epsilons(folds.copied(fold.training, folds.labelled(rows)), own, task.settings)
    alone = folds.only(fold)
    return type(scheme)(Task(rows, task.settings, epsilons, task.penalty), alone).fold_path(*alone.each)


class Search:
    """The paths of all the rows and of each fold, under one scheme."""

    def __init__(self, scheme: Scheme, layout: Layout) -> None:
        self.scheme, self.penalty = scheme, scheme.penalty(EVERY_ROW)
        if learns_from_rows(layout) or _learns_epsilon(scheme.task.settings):
            fold_paths = [_relearnt_fold_path(scheme, layout, fold) for fold in scheme.folds.each]
        else:
            fold_paths = parallel_map(
                np.errstate(all="ignore")(scheme.fold_path), scheme.folds.each, scheme.n_jobs
            )
        self.fold_paths = list(filter(None, fold_paths))
        if not self.fold_paths:
            raise InputError(
                f"alpha cannot be cross-validated on {scheme.task.rows.size.weighted_rows} sample(s): no "
                "fold has rows of some weight both to fit and to hold out. Give alpha a number."
            )
        self._whole = scheme.path(EVERY_ROW, self.penalty)

    @property
    def fell_short(self) -> bool:
        """Whether some minimum so far may be off."""
        return any(path.n_unsolved for path in [self._whole, *(each.path for each in self.fold_paths)])

    def run(self, alphas: np.ndarray | None) -> Points:
        """Try the given alphas; or else a grid, which is extended while the best lies at its end."""
        task, n_extensions = self.scheme.task, _MOST_EXTENSIONS if alphas is None else 0
        alphas = grid.first_grid(self.scheme, self.penalty) if alphas is None else alphas
        with alpha_bar(bool(task.settings.verbose)) as report:
            points = self._solved(alphas, report)
            for _ in range(n_extensions):
                more = grid.extension(points.alphas, points.losses.mean(axis=1), points.n_kept, task.settings)
                if not len(more):
                    break
                n_old, is_downward = len(points.alphas), more[0] < points.alphas[-1]
                points = Points.joined([points, self._solved(more, report)])
                if is_downward:
                    length = grid.useful_length(points.losses.mean(axis=1), n_old, task.settings)
                    points = Points(*(each[:length] for each in points))
        task.rows.require_finite(points.losses)
        return points

    def _solved(self, alphas: np.ndarray, report: Callable[[int, int], None]) -> Points:
        """Follow every path through some falling alphas."""
        followers = [self._raw_minima, *(each.held_out_losses for each in self.fold_paths)]
        pieces, stride = [], self.scheme.stride
        report(0, len(alphas))
        for first in range(0, len(alphas), stride):
            some = alphas[first : first + stride]
            raw, *losses = parallel_map(partial(_follow, some), followers, self.scheme.n_jobs)
            pieces.append(Points(some, raw, np.mean(losses, axis=2).T))
            report(len(some), len(alphas) - first - len(some))
        return Points.joined(pieces)

    def _raw_minima(self, alphas: np.ndarray) -> np.ndarray:
        minima, basis = self._whole.minima(alphas), self.scheme.basis
        return basis.to_raw(minima.reshape(-1, basis.size)).reshape(minima.shape)


@np.errstate(all="ignore")  # which each thread must set for itself
def _follow(alphas: np.ndarray, follower: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return follower(alphas)
