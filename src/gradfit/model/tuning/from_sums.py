"""Cross-validating the squared loss from each part's normal equations, which one pass gives."""

from __future__ import annotations

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.descent.geometry import Geometry
from gradfit.descent.path.gram import gram_path, mean_losses
from gradfit.descent.task import Task
from gradfit.kernels.threads import parallel_map
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import NormalEquations, NormalSums, block_sums
from gradfit.linalg.structure import DENSE, can_be_dense, is_wide
from gradfit.model.tuning.folds import Folds, on_side
from gradfit.model.tuning.spreads import TermSums, unmixed
from gradfit.model.tuning.trials import Trial, Trials
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block

# Past this many terms, sweeps over sparse columns are quicker than factors of their matrix. An elastic net
# needs a new factor at each alpha.
_MOST_SPARSE_TERMS, _MOST_SPARSE_NET_TERMS = 1500, 600
_MOST_NUMBERS = 1 << 29  # in all the matrices together: 4 GiB
_MATRICES_A_FOLD = 4  # a part's, both sides', and a factor or the eigenvectors
_THREADED_TERMS = 48  # with fewer, a path takes less time than waking a thread
_QUICK_TERMS, _SLOW_STRIDE = 1000, 10  # with more, a lasso's paths take over a second


class _Sums(NamedTuple):
    """All that is needed of some rows."""

    normal: NormalSums
    terms: TermSums | None  # only under `standardize`, or for a polynomial

    def merge(self, other: _Sums) -> _Sums:
        return _Sums(
            self.normal.merge(other.normal), self.terms and other.terms and self.terms.merge(other.terms)
        )

    @property
    def weight(self) -> float:
        return self.normal.form.total_weight

    def averaged(self) -> NormalEquations:
        form, cross, squares = self.normal
        return NormalEquations(
            Hessian(form.scaled(1 / self.weight)), cross / self.weight, squares / self.weight
        )


def fits_in_sums(task: Task, folds: Folds) -> bool:
    """Whether every fold can have its whole Gram matrix, and that is the quickest way."""
    rows, size = task.rows, task.rows.basis.size
    is_net = task.penalty.l2 and not task.penalty.smooth
    is_large = rows.sparse and size > (_MOST_SPARSE_NET_TERMS if is_net else _MOST_SPARSE_TERMS)
    if is_large or is_wide(rows.size.weighted_rows, size):
        return False
    return can_be_dense(rows) and _MATRICES_A_FOLD * len(folds.testing) * size * size <= _MOST_NUMBERS


def trials_from_sums(task: Task, folds: Folds) -> Trials:
    """`task` has the raw rows, and the penalty of alpha = 1."""
    penalty, standardizes = task.penalty, task.settings.standardizes
    basis, origin = condition(task.rows, penalty)
    if not penalty.fit_intercept:
        basis, origin = unmixed(basis), np.zeros(len(origin))
    rows = task.rows.with_basis(basis)

    # Sum each part once. Where folds overlap so as to make many parts, sum each side instead.
    n_folds, n_parts = folds.testing.shape
    sides = np.vstack([np.ones(n_parts, np.int64), folds.training, folds.testing])
    groups, recipes = np.eye(n_parts, dtype=np.int64), sides
    if n_parts > len(sides):
        groups, recipes = sides, np.eye(len(sides), dtype=np.int64)
    measure = partial(_group_sums, groups, origin, standardizes or basis.mixes_terms)
    sums = folds.labelled(task.rows).with_basis(basis).total(measure, _merged, len(groups) * basis.size**2)

    def side_sums(recipe: np.ndarray) -> _Sums:
        return reduce(_Sums.merge, [sums[group] for group in np.arange(len(sums)).repeat(recipe)])

    def penalty_of(side: _Sums) -> Penalty:
        spreads = side.terms.spreads(basis) if standardizes and side.terms else None
        return penalty.in_basis(basis).with_spreads(spreads)

    @np.errstate(all="ignore")
    def trial(fold: int) -> Trial | None:
        training, testing = side_sums(recipes[1 + fold]), side_sums(recipes[1 + n_folds + fold])
        if not (training.weight and testing.weight):
            return None
        path = gram_path(training.averaged(), origin, penalty_of(training))
        return Trial.scoring_minima(path, partial(mean_losses, testing.averaged(), origin))

    whole = side_sums(recipes[0])
    equations = whole.normal.averaged(rows)
    geometry = Geometry(rows, penalty_of(whole), origin, DENSE, equations=equations)
    terms = whole.terms or TermSums(whole.normal.form.moments, np.zeros(0), np.zeros(0))
    n_jobs = rows.n_jobs if basis.size >= _THREADED_TERMS else 1
    return Trials(
        task.with_geometry(geometry),
        basis,
        gram_path(equations, origin, geometry.penalty),
        [each for each in parallel_map(trial, range(n_folds), n_jobs) if each],
        terms.deviations(basis),
        geometry.gradient_at_flat_model,
        stride=Trials.stride if basis.size <= _QUICK_TERMS or penalty.smooth else _SLOW_STRIDE,
        n_jobs=n_jobs,
    )


def _group_sums(groups: np.ndarray, origin: np.ndarray, with_terms: bool, block: Block) -> list[_Sums]:
    """A labelled block's share of the sums of each group, which is a side."""
    sums = []
    for group in groups:
        some = on_side(group, block)
        normal = block_sums(DENSE, origin, 1, some)
        sums.append(_Sums(normal, TermSums.of(some, normal.form.moments) if with_terms else None))
    return sums


def _merged(first: list[_Sums], second: list[_Sums]) -> list[_Sums]:
    return list(map(_Sums.merge, first, second))
