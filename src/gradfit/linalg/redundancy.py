"""The rank of a bordered Hessian, without a dense factor of its categories.

Levels are redundant where one category is nested in another, where the rows fall into groups that share no
level, or as age, year and year of birth are. A *probe* finds all of these: for a random v, the part v −
M⁺·M·v lies in the null space, so the rank of some such parts is that space's dimension. Two probes, which
usually ride along with the first solve, show whether there is any. If there is, the many relations between
two categories are read off their graph, and probes count the few that are left.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gradfit.linalg.bordered import BorderedForm, EliminationFactor
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.schur import LEAST_NULL_SHARE, PROBES
from gradfit.problem.penalty import Penalty

_SPARE_PROBES = 4  # beyond the rank that they show, before it is believed
_MOST_PROBES = 256  # any further relations go uncounted, which makes standard errors a little larger
_ROUNDING = 1e-12  # of a level's weight, as in `gradfit.linalg.schur`
_MOST_ERROR = 1e-7  # a bound on the error of an inverse, of which a standard error has at most half
_NEGLIGIBLE = 1e-22  # the squared size at which a right-hand side of size 1 counts as solved


class Inverted(NamedTuple):
    """A Hessian's inverse, its rank, and that inverse times some gradients."""

    inverse: EliminationFactor
    rank: int
    steps: np.ndarray


def invert(
    hessian: Hessian,
    penalty: Penalty,
    categories: Sequence[range],
    gradients: np.ndarray,
    movable: np.ndarray | None = None,
) -> Inverted:
    """Invert a bordered Hessian, or the part of it that is `movable`, and count its rank.

    `categories` has the indicators of each category, the eliminated one first. `gradients` are rows, in units
    where the residuals are about 1."""
    form = hessian.form
    assert isinstance(form, BorderedForm)
    free = hessian.system(penalty, movable).free.copy()
    generator = np.random.default_rng(0)

    # The intercept is that of the reference level, which has few of the rows. An inverse for results would
    # always measure it again, at the cost of a second solve, though it has digits to spare.
    precise = False
    inverse = _factor(hessian, penalty, free, precise)
    steps, nullity = inverse.solve(gradients, _NEGLIGIBLE), 0
    independent = inverse.independent
    if inverse.dense_factor.error > _MOST_ERROR:
        precise = True
        inverse = _factor(hessian, penalty, free, precise)
    if not independent and _rank_of(form, _null_parts(form, inverse, _probes(form, free, PROBES, generator))):
        free[_redundant_parameters(form, categories, free)] = False
        inverse = _factor(hessian, penalty, free, precise)
        nullity = _nullity(form, inverse, free, generator)
    n_sparse = int(np.count_nonzero(free) - np.count_nonzero(free[form.dense]))
    return Inverted(inverse, n_sparse - nullity + inverse.dense_factor.rank, steps)


def _factor(hessian: Hessian, penalty: Penalty, free: np.ndarray, precise: bool) -> EliminationFactor:
    inverse = hessian.preconditioner(penalty, free, for_results=precise)
    assert isinstance(inverse, EliminationFactor)
    inverse.recall()
    return inverse


def _remaining(form: BorderedForm) -> np.ndarray:
    """A mask of the parameters that are neither dense nor eliminated. Every null direction has some."""
    remaining = np.ones(len(form.diagonal), bool)
    remaining[form.dense] = False
    if form.blocks is not None:
        remaining[form.eliminated.start : form.eliminated.stop] = False
    return remaining


def _probes(form: BorderedForm, free: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Draw random moves of the remaining parameters, in which each has about the same effect."""
    moved = np.flatnonzero(_remaining(form) & free)
    probes = np.zeros((count if len(moved) else 0, len(free)))
    probes[:, moved] = generator.standard_normal((len(probes), len(moved))) / np.sqrt(form.diagonal[moved])
    return probes


def _null_parts(form: BorderedForm, inverse: EliminationFactor, moves: np.ndarray) -> np.ndarray:
    return np.asarray(moves - inverse.solve(form.times(moves), _NEGLIGIBLE))


def _rank_of(form: BorderedForm, null_parts: np.ndarray) -> int:
    remaining = np.flatnonzero(_remaining(form))
    scaled = null_parts[:, remaining] * np.sqrt(form.diagonal[remaining])
    return int(np.linalg.matrix_rank(scaled, LEAST_NULL_SHARE)) if scaled.size else 0


def _nullity(
    form: BorderedForm, inverse: EliminationFactor, free: np.ndarray, generator: np.random.Generator
) -> int:
    """Count the null directions of the free sparse parameters, with twice as many probes each time."""
    null_parts = np.zeros((0, len(free)))
    while True:
        parts = _probes(form, free, max(len(null_parts), _SPARE_PROBES), generator)
        for _ in range(2):  # the second time takes out what poor connections left of the first one's error
            parts = _null_parts(form, inverse, parts)
        null_parts = np.vstack([null_parts, parts])
        nullity = _rank_of(form, null_parts)
        if not nullity or nullity <= len(null_parts) - _SPARE_PROBES or len(null_parts) >= _MOST_PROBES:
            return nullity


def _redundant_parameters(form: BorderedForm, categories: Sequence[range], free: np.ndarray) -> np.ndarray:
    """Find parameters that can all be held at 0 without changing what the others span.

    Each category gives up levels to only one earlier category, so that the relations are independent."""
    pairs = sparse.csr_array(form.pairs + form.pairs.T)
    given_up = dict.fromkeys(categories, np.zeros(0, np.intp))
    for earlier, later in combinations(categories, 2):
        levels = _one_of_each_closed_group(pairs, form.diagonal, earlier, later, free)
        given_up[later] = max(given_up[later], levels, key=len)
    others = _remaining(form) & free
    for category in categories:
        others[category.start : category.stop] = False
    return np.concatenate([*given_up.values(), _explained_by_eliminated(form, pairs, free, others)])


def _one_of_each_closed_group(
    pairs: sparse.csr_array, weights: np.ndarray, earlier: range, later: range, free: np.ndarray
) -> np.ndarray:
    """Return a level of `later` from each group of levels of two categories that cover the same rows."""
    first, second = (each.start + np.flatnonzero(free[each.start : each.stop]) for each in (earlier, later))
    shared = pairs[first][:, second]
    n_groups, groups = connected_components(sparse.block_array([[None, shared], [shared.T, None]]))
    # A level with rows to spare meets the other category's reference level, and its group is not closed.
    own = weights[np.concatenate([first, second])]
    has_spare_rows = own - np.concatenate([shared.sum(axis=1), shared.sum(axis=0)]) > _ROUNDING * own
    is_open = np.bincount(groups, has_spare_rows, n_groups) > 0
    found, places = np.unique(groups[len(first) :], return_index=True)
    return np.asarray(second[places[~is_open[found]]])


def _explained_by_eliminated(
    form: BorderedForm, pairs: sparse.csr_array, free: np.ndarray, among: np.ndarray
) -> np.ndarray:
    """Return the parameters that the eliminated category spans, such as the slope in a level of one row."""
    levels, candidates = np.flatnonzero(free & ~_remaining(form)), np.flatnonzero(among)
    coupling = pairs[candidates][:, levels]
    explained = coupling.multiply(coupling) @ (1 / form.diagonal[levels])
    return np.asarray(candidates[explained > (1 - _ROUNDING) * form.diagonal[candidates]])
