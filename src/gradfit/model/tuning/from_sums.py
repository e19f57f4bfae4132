"""Cross-validating the squared loss from each part's normal equations, which one pass gives."""

from __future__ import annotations

from functools import partial, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.descent.geometry import Geometry
from gradfit.descent.path.base import Path, entry_weights
from gradfit.descent.path.gram import gram_path, mean_losses
from gradfit.descent.task import Task
from gradfit.linalg.dense import DenseForm
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import NormalEquations, NormalSums, block_sums
from gradfit.linalg.structure import DENSE, can_be_dense, is_wide
from gradfit.model.tuning.folds import EVERY_ROW, Folds, on_side
from gradfit.model.tuning.from_fits import scorer_on_rows
from gradfit.model.tuning.scheme import Scheme, Scorer
from gradfit.model.tuning.spreads import TermSums, unmixed
from gradfit.problem.loss import SQUARED
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block

# Measured on counts of words: a search by sweeps takes as long as this many passes, and one from sums these
# nanoseconds for each entry of the matrix. A ridge needs its eigenvectors, or a new factor at each alpha.
_SWEEPS, _LASSO_ENTRY_TIME, _RIDGE_ENTRY_TIME = 2200, 350, 1100
_FEWEST_SWEPT_TERMS = 400  # with fewer, the exact path takes under a tenth of a second
_FEWEST_SWEPT_ROWS, _FEWEST_SWEPT_ROWS_WITH_RIDGE = 800, 2000  # fewer rows make it as quick
_MOST_NUMBERS = 1 << 29  # in all the matrices together: 4 GiB
_MATRICES_A_FOLD = 4  # a part's, both sides', and a factor or the eigenvectors
_THREADED_TERMS = 48  # with fewer, a path takes less time than waking a thread
_QUICK_TERMS, _SLOW_STRIDE = 2000, 20  # with more, a lasso's paths take over a second
_LEAST_LOSS_SHARE = 1e-8  # of the targets' mean square: that leaves a loss seven digits


class _Sums(NamedTuple):
    """All that is needed of some rows."""

    normal: NormalSums
    terms: TermSums

    def merge(self, other: _Sums) -> _Sums:
        return _Sums(self.normal.merge(other.normal), self.terms.merge(other.terms))


def is_quicker_swept(task: Task) -> bool:
    """Whether sweeps over a sparse table's columns take less time than the factors of its matrix would."""
    rows, size, penalty = task.rows, task.rows.basis.size, task.penalty
    fewest_rows = _FEWEST_SWEPT_ROWS_WITH_RIDGE if penalty.smooth else _FEWEST_SWEPT_ROWS
    if not rows.sparse or size < _FEWEST_SWEPT_TERMS or rows.size.weighted_rows < fewest_rows:
        return False
    return size**2 * (_RIDGE_ENTRY_TIME if penalty.l2 else _LASSO_ENTRY_TIME) > _SWEEPS * rows.size.pass_time


def fits_in_sums(task: Task, folds: Folds) -> bool:
    """Whether every fold can have its whole Gram matrix, and that is the quickest way."""
    rows, size = task.rows, task.rows.basis.size
    if is_quicker_swept(task) or is_wide(rows.size.weighted_rows, size):
        return False
    return can_be_dense(rows) and _MATRICES_A_FOLD * len(folds.each) * size * size <= _MOST_NUMBERS


class FromSums(Scheme):
    """A side's sums are those of its parts, added up. None is a difference, which would lose digits."""

    def __init__(self, task: Task, folds: Folds) -> None:
        super().__init__(task, folds)
        basis, origin = condition(task.rows, task.penalty)
        if not task.penalty.fit_intercept:
            basis, origin = unmixed(basis), np.zeros(len(origin))
        self.basis, self._origin, self._rows = basis, origin, task.rows.with_basis(basis)
        self.n_jobs = task.rows.n_jobs if basis.size >= _THREADED_TERMS else 1
        if basis.size > _QUICK_TERMS and not task.penalty.smooth:
            self.stride = _SLOW_STRIDE

        # Sum each part once. Where there are more parts than sides, sum each side instead.
        n_sides, n_parts = folds.sides.shape
        groups, self._recipes = np.eye(n_parts, dtype=np.int64), folds.sides
        if n_parts > n_sides:
            groups, self._recipes = folds.sides, np.eye(n_sides, dtype=np.int64)
        measure = partial(_group_sums, groups, origin, task.settings.standardizes)
        labelled = folds.labelled(task.rows).with_basis(basis)
        self._groups = labelled.total(measure, _merged, len(groups) * basis.size**2)
        self._whole = reduce(_Sums.merge, self._groups_of(EVERY_ROW)).normal.averaged(self._rows)

    def _groups_of(self, side: int) -> list[_Sums]:
        return [self._groups[group] for group in np.arange(len(self._groups)).repeat(self._recipes[side])]

    def _equations(self, side: int) -> NormalEquations:
        """A fold's have no way back to the rows, which would keep them in memory."""
        if side == EVERY_ROW:
            return self._whole
        forms, crosses, squares = zip(*(group.normal for group in self._groups_of(side)), strict=True)
        matrix = reduce(iadd, (form.matrix for form in forms[1:]), forms[0].matrix.copy())  # in one array
        weight = float(matrix[0, 0])
        matrix /= weight
        return NormalEquations(
            Hessian(DenseForm(matrix)), np.sum(crosses, 0) / weight, np.sum(squares, 0) / weight
        )

    def _term_sums(self, side: int) -> TermSums:
        return reduce(TermSums.merge, [group.terms for group in self._groups_of(side)])

    def _geometry(self, penalty: Penalty) -> Geometry:
        return Geometry(self._rows, penalty, self._origin, DENSE, equations=self._whole)

    def has_rows(self, side: int) -> bool:
        return any(group.normal.form.total_weight for group in self._groups_of(side))

    def spreads(self, side: int) -> np.ndarray:
        return self._term_sums(side).spreads(self.basis)

    def path(self, side: int, penalty: Penalty) -> Path:
        return gram_path(self._equations(side), self._origin, penalty)

    def scorer(self, side: int, path: Path) -> Scorer:
        losses_at = partial(mean_losses, self._equations(side), self._origin)
        return lambda alphas: losses_at(path.minima(alphas))

    def deviations(self) -> np.ndarray:
        return self._term_sums(EVERY_ROW).deviations(self.basis)

    def entry_weight(self, penalty: Penalty) -> float:
        return float(entry_weights(penalty, self._geometry(penalty).gradient_at_constant_model()).max())

    def whole_task(self, penalty: Penalty) -> Task:
        return self.task.with_geometry(self._geometry(penalty))

    def has_digits_for(self, loss: float) -> bool:
        """Whether sums can give a held-out loss so small. It is a difference of some as large as y's."""
        return bool(loss >= _LEAST_LOSS_SHARE * self._whole.target_squares.mean())


class ScoredOnRows(FromSums):
    """The same paths, where the fit is so close that its loss must be summed row by row."""

    def __init__(self, task: Task, folds: Folds) -> None:
        super().__init__(task, folds)
        self.n_jobs = 1  # a pass has threads of its own

    def scorer(self, side: int, path: Path) -> Scorer:
        rows = self.folds.copied(side, self.folds.labelled(self.task.rows)).with_basis(self.basis)
        return scorer_on_rows(rows, [SQUARED] * rows.n_targets, path)


def _group_sums(groups: np.ndarray, origin: np.ndarray, with_ends: bool, block: Block) -> list[_Sums]:
    """A labelled block's share of the sums of each group, which is a side."""
    sums = []
    for group in groups:
        some = on_side(group, block)
        normal = block_sums(DENSE, origin, 1, some)
        sums.append(_Sums(normal, TermSums.of(some, normal.form.moments, with_ends)))
    return sums


def _merged(first: list[_Sums], second: list[_Sums]) -> list[_Sums]:
    return list(map(_Sums.merge, first, second))
