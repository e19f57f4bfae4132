"""Columns that repeat each other, and columns that repeat the target."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gradfit.analysis.survey import Survey
from gradfit.problem.moments import mean_and_variance
from gradfit.problem.penalty import Penalty

_NEGLIGIBLE = 1e-6  # of a null direction's largest entry
_EXACT, _NEARLY_EXACT, _A_COPY = 1e-12, 1e-5, 1e-3  # shares of the target's variance left unexplained
_FEW_COLUMNS = 4


class Collinearity(NamedTuple):
    undetermined: np.ndarray  # for the intercept and each raw term: whether the rows cannot settle it
    groups: list[list[str]]  # columns whose terms depend on each other
    constant: list[str]
    spare: list[str]  # columns that can be dropped without changing the fit


def _owners(survey: Survey) -> list[frozenset[int]]:
    """The columns behind the intercept and each term."""
    layout = survey.model.layout
    owners = [frozenset({column}) for column in layout.schema.feature_columns]
    for parent, factor in zip(
        layout.raw.terms.parents.tolist(), layout.raw.terms.factors.tolist(), strict=True
    ):
        owners.append(owners[parent] | owners[factor])
    return [frozenset(), *owners]


def collinearity(survey: Survey) -> Collinearity:
    basis, schema = survey.rows.basis, survey.model.layout.schema
    if not survey.equations or survey.inverse.rank >= min(
        basis.size - (not survey.model.settings.fit_intercept), survey.rows.size.weighted_rows
    ):
        return Collinearity(np.zeros(basis.size, bool), [], [], [])
    lengths, owners = np.sqrt(survey.hessian.moments[1]), _owners(survey)
    unvarying = ~survey.hessian.system(
        Penalty(basis, fit_intercept=survey.model.settings.fit_intercept)
    ).varies
    unvarying[0] = False
    widths = Counter(schema.feature_columns)
    # Of terms that repeat each other, the spare one is a product, or else in the narrowest and latest column.
    order = sorted(
        range(1, basis.size),
        key=lambda t: (t <= basis.terms.n_inputs, max(widths[column] for column in owners[t]), -t),
    )
    null = np.zeros((0, basis.size)) if survey.inverse.null is None else survey.inverse.null.T * lengths
    relations, pivots = _echelon(null, order)
    involved = [set().union(*(owners[t] for t in np.flatnonzero(row))) for row in relations]
    lone = {t for t, row in zip(pivots, relations, strict=True) if np.count_nonzero(row[1:]) == 1}
    flat = lone | set(np.flatnonzero(unvarying).tolist())

    def wholly(terms: set[int], last: int) -> list[int]:
        """The columns that have all their terms, up to the `last`, among `terms`."""
        sides = ([owners[t] for t in range(1, last + 1) if (t in terms) == side] for side in (True, False))
        inside, outside = (set[int]().union(*side) for side in sides)
        return sorted(inside - outside)

    moves, constant = relations / np.where(lengths > 0, lengths, 1), wholly(flat, basis.terms.n_inputs)
    bound = basis.raw_sizes(moves)
    undetermined = (abs(basis.to_raw(moves)) > _NEGLIGIBLE * bound).any(0) | unvarying
    groups = [group for group in _joined([each - set(constant) for each in involved]) if group]
    spare = wholly(flat | set(pivots), basis.size - 1)
    named = [[schema.names[j] for j in each] for each in (constant, spare, *groups)]
    return Collinearity(undetermined, named[2:], named[0], named[1])


def _echelon(rows: np.ndarray, order: list[int]) -> tuple[np.ndarray, list[int]]:
    """Rows with the same span, each of which alone holds one term, taken as early in `order` as can be."""
    rows = rows / abs(rows).max(1, keepdims=True)
    free, pivots = np.ones(len(rows), bool), {}
    for term in order:
        sizes = abs(rows[:, term]) * free
        if sizes.max(initial=0.0) > 1000 * _NEGLIGIBLE:
            best = int(sizes.argmax())
            others = abs(rows[:, term]) > 1e-12
            others[best] = free[best] = False
            rows[others] -= np.outer(rows[others, term] / rows[best, term], rows[best])
            rows[others] /= abs(rows[others]).max(1, keepdims=True)
            pivots[best] = term
    kept = rows[list(pivots)]
    return np.where(abs(kept) > _NEGLIGIBLE, kept, 0.0), list(pivots.values())


def _joined(sets: list[set[int]]) -> list[list[int]]:
    """The unions of sets that overlap."""
    groups: list[set[int]] = []
    for new in sets:
        groups = [g for g in groups if not g & new] + [new.union(*(g for g in groups if g & new))]
    return sorted(map(sorted, groups))


def give_aways(survey: Survey, target: int) -> list[str]:
    """Columns from which the target can simply be worked out: a copy of it, or its parts."""
    names, variance = survey.model.layout.schema.names, survey.target_variance[target]
    if not (survey.equations and variance and len(names) > 1):
        return []
    left = (survey.mean_square[target] - survey.avoidable[target]) / variance
    if left > _A_COPY or survey.rows.size.weighted_rows < survey.inverse.rank + 5:
        return []
    owners, moments = _owners(survey), survey.hessian.moments
    spread = mean_and_variance(moments)[1]
    alone = np.square(survey.covariances(target) / np.sqrt(variance)) > (1 - _A_COPY) * spread
    copies = np.flatnonzero((alone & (spread > 1e-9 * moments[1]))[: 1 + survey.rows.basis.terms.n_inputs])
    columns = set().union(*(owners[t] for t in copies))
    if not columns and left < _NEARLY_EXACT:
        # Without term j, the mean squared error would rise by θⱼ² / (M⁺)ⱼⱼ.
        best = survey.theta[target] - survey.inverse.solve(survey.gradient[target])
        doubt = np.square(survey.whitening).sum(1)
        needed = np.flatnonzero((doubt > 0) & (best * best / variance > max(30 * left, 1e-10) * doubt))
        columns = set().union(*(owners[t] for t in needed))
        if left > _EXACT and len(columns) > min(_FEW_COLUMNS, len(names) - 1):
            return []
    return [names[column] for column in sorted(columns)]
