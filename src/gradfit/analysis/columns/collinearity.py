"""Columns that repeat each other, and which of them to drop.

A *relation* is a combination of terms that is 0 in every row: a null direction of the Hessian.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gradfit.analysis.columns.importance import LEAST_SHARE, inputs_by_term
from gradfit.analysis.columns.order import counters
from gradfit.analysis.inference.information import Information
from gradfit.analysis.results import ColumnTest
from gradfit.analysis.survey.sums import Survey
from gradfit.inputs.table import Layout

RELATION_ROUNDING = 1e-6  # of a relation's largest entry: what is smaller is rounding, even in float32
_LEAST_PIVOT = 1e-3  # of the same: dividing by less would lift rounding above that
_ALREADY_ZERO = 1e-12  # of the same: an entry that is not worth eliminating
# The textbooks' 10 is common in sound models. This one makes a standard error seven times as large.
_HUGE_INFLATION = 50
_SHARE_DECIMALS = 5  # levels whose shares in a relation agree to this many have the same share


class Collinearity(NamedTuple):
    """What the relations among a model's terms mean for its columns, which are given by name."""

    # The first three have an entry for each listed raw parameter.
    undetermined: np.ndarray  # whether the rows cannot settle it
    unvarying: np.ndarray  # whether that is because its term is constant
    relations: np.ndarray  # as rows
    groups: list[list[str]]  # columns whose terms depend on each other
    levels: list[list[str]]  # for each group, the levels that coincide and that no spare column accounts for
    constant: list[str]
    spare: list[str]  # columns that can be dropped without changing the fit
    # The survey's parameters with the spare terms at 0, as R would give them. None if nothing is collinear.
    without_spares: np.ndarray | None = None


def collinearity(survey: Survey, information: Information | None) -> Collinearity:
    """Find the collinear columns. With more terms than rows all of them would be, so none is named.

    Relations among absorbed categories alone do not touch the listed terms, and are passed over."""
    basis, schema = survey.rows.basis, survey.model.layout.schema
    n_listed = len(information.listed) if information else basis.size
    n_parameters = n_listed if survey.model.settings.fit_intercept else n_listed - 1
    if (
        not information
        or information.whitening.shape[1] >= n_parameters
        or information.rank >= survey.rows.size.weighted_rows
    ):
        none = np.zeros(n_listed, bool)
        return Collinearity(none, none, np.zeros((0, n_listed)), [], [], [], [])

    owners, listed, lengths = survey.term_columns, information.listed, np.sqrt(information.hessian.moments[1])
    null = np.zeros((0, basis.size)) if information.null is None else information.null.T * lengths
    relations, pivots = _echelon(null, _most_dispensable_first(survey, null))

    if schema.every_level:
        # A category's levels then add up to a constant by design, and the penalty settles them.
        coded = {j for j, each in enumerate(schema.columns) if each.kind == "category" or each.multiplies}
        kept = [i for i, each in enumerate(relations) if not survey.columns_of(np.flatnonzero(each)) & coded]
        relations, pivots = relations[kept], [pivots[i] for i in kept]

    unvarying = np.zeros(basis.size, bool)
    unvarying[listed[1:]] = ~information.hessian.system(survey.no_penalty).varies[listed[1:]]
    constant_terms = set(np.flatnonzero(unvarying).tolist())
    for pivot, relation in zip(pivots, relations, strict=True):
        if np.count_nonzero(relation[1:]) == 1:
            constant_terms.add(pivot)
    constant = _columns_within(constant_terms, owners[: 1 + basis.terms.n_inputs])
    spare = _columns_within(constant_terms | set(pivots), owners)

    moves = relations / np.where(lengths > 0, lengths, 1)
    raw_moves = basis.to_raw(moves)
    raw_moves[~(abs(raw_moves) > RELATION_ROUNDING * basis.raw_sizes(moves))] = 0.0
    involved = [survey.columns_of(np.flatnonzero(relation)) - constant for relation in relations]
    groups = [group for group in _overlapping_unions(involved) if group]
    levels = []
    for group in groups:
        unmended = [i for i, pivot in enumerate(pivots) if involved[i] & group and not owners[pivot] & spare]
        levels.append(_coinciding_levels(survey, group, raw_moves[unmended]))

    def names(columns: set[int]) -> list[str]:
        return [schema.names[column] for column in sorted(columns)]

    undetermined = raw_moves.any(axis=0) | unvarying
    of_listed = undetermined[listed], unvarying[listed], raw_moves[:, listed]
    steps = survey.theta[:, pivots] / moves[range(len(pivots)), pivots]
    return Collinearity(
        *of_listed,
        list(map(names, groups)),
        levels,
        names(constant),
        names(spare),
        survey.theta - steps @ moves,
    )


def inflated_columns(layout: Layout, tests: Mapping[str, ColumnTest]) -> dict[str, float]:
    """Return the VIF of each column that is nearly collinear, the least significant first.

    Terms that share an input, as x and x:z do, are alike by design, and so are passed over."""
    large = {name: test.vif for name, test in tests.items() if test.vif and test.vif > _HUGE_INFLATION}
    if not large:
        return {}
    inputs = inputs_by_term(layout)
    uses = Counter(name for names in inputs.values() for name in names)
    unshared = [term for term in large if all(uses[name] == 1 for name in inputs[term])]
    return {term: large[term] for term in sorted(unshared, key=lambda term: tests[term].f or 0.0)}


def without_weakest(
    survey: Survey, information: Information, theta: np.ndarray, target: int, inflated: Iterable[str]
) -> np.ndarray:
    """Return some parameters as a fit without the first inflated term would have them, if it adds little.

    Beside a category that nearly settles it, such a term and the levels have large parts that cancel."""
    parameters = survey.model.layout.coefficients_by_column[next(iter(inflated))]
    if len(parameters) > 1 or survey.rows.basis.mixes_terms:
        return theta
    own = information.whitening[parameters[0]]
    step = theta[target, parameters[0]] / (own @ own)
    explained = survey.target_variance[target] - survey.mean_square[target]
    if step * theta[target, parameters[0]] >= LEAST_SHARE * explained:
        return theta
    return np.asarray(theta - step * (information.whitening @ own))


def _most_dispensable_first(survey: Survey, null: np.ndarray) -> list[int]:
    """Order the terms by how readily each is given up, among terms that repeat each other.

    Products go first, and then the narrowest columns. Of those a counter goes first, and a date last."""
    layout, owners = survey.model.layout, survey.term_columns
    in_relations = (abs(null) > RELATION_ROUNDING * abs(null).max(axis=1, keepdims=True)).any(axis=0)
    suspects = survey.columns_of(np.flatnonzero(in_relations))
    counting = set(counters(layout, survey.rows, sorted(suspects)))
    dates = {column for column in suspects if layout.schema.columns[column].kind == "date"}
    widths = Counter(layout.schema.feature_columns)

    def worth(term: int) -> tuple[bool, int, bool, bool, int]:
        columns = owners[term]
        is_input = term <= layout.raw.terms.n_inputs
        width = max(widths[column] for column in columns)
        return is_input, width, not columns & counting, bool(columns & dates), -term

    return sorted(range(1, len(owners)), key=worth)


def _echelon(relations: np.ndarray, order: list[int]) -> tuple[np.ndarray, list[int]]:
    """Bring relations to reduced echelon form, by Gauss-Jordan elimination, and return their pivots too.

    A relation's pivot is a term that no other one holds. It is taken as early in `order` as can be."""
    rows = relations / abs(relations).max(axis=1, keepdims=True)
    lacks_pivot = np.ones(len(rows), bool)
    pivots: dict[int, int] = {}
    for term in order:
        if len(pivots) == len(rows):
            break
        sizes = abs(rows[:, term]) * lacks_pivot
        if not sizes.max(initial=0.0) > _LEAST_PIVOT:
            continue
        best = int(sizes.argmax())
        pivots[best] = term
        lacks_pivot[best] = False
        others = abs(rows[:, term]) > _ALREADY_ZERO
        others[best] = False
        rows[others] -= np.outer(rows[others, term] / rows[best, term], rows[best])
        rows[others] /= abs(rows[others]).max(axis=1, keepdims=True)
    kept = rows[list(pivots)]
    return np.where(abs(kept) > RELATION_ROUNDING, kept, 0.0), list(pivots.values())


def _columns_within(terms: set[int], owners: list[frozenset[int]]) -> set[int]:
    """Return the columns that have all their terms among `terms`. `owners` gives each term's columns."""
    inside: set[int] = set()
    outside: set[int] = set()
    for term, columns in enumerate(owners):
        (inside if term in terms else outside).update(columns)
    return inside - outside


def _overlapping_unions(sets: list[set[int]]) -> list[set[int]]:
    """Join the sets that overlap, directly or through others."""
    unions: list[set[int]] = []
    for new in sets:
        touched = [union for union in unions if union & new]
        unions = [union for union in unions if not union & new]
        unions.append(new.union(*touched))
    return sorted(unions, key=sorted)


def _coinciding_levels(survey: Survey, group: set[int], raw_relations: np.ndarray) -> list[str]:
    """Name the levels, and the indicators of gaps, that some relations among a group of columns are about."""
    layout = survey.model.layout
    feature_columns = np.array(layout.schema.feature_columns)
    names = []
    for place in sorted(group):
        column = layout.schema.columns[place]
        terms = 1 + np.flatnonzero(feature_columns == place)
        if place in layout.schema.marked:
            value, gap_indicator = terms.tolist()
            if raw_relations[:, gap_indicator].any() and not raw_relations[:, value].any():
                names.append(layout.schema.feature_names[gap_indicator - 1])
        if column.kind != "category":
            continue
        coincides, of_reference = np.zeros(len(column.levels), bool), np.zeros(column.first_code)
        for relation in raw_relations:
            shares = np.append(of_reference, relation[terms])
            coincides |= _odd_levels(shares, survey.model.settings.fit_intercept)
        names += [f"{column.name}[{column.levels[level]}]" for level in np.flatnonzero(coincides).tolist()]
    return names


def _odd_levels(shares: np.ndarray, has_intercept: bool) -> np.ndarray:
    """Say which of a category's levels stand out in a relation. The reference comes first, with no share.

    A share that all the levels have belongs to the intercept. So where all the other levels have the same,
    the relation is about the reference."""
    shares = np.round(shares / (abs(shares).max() or 1.0), _SHARE_DECIMALS)
    usual = Counter(shares.tolist()).most_common(1)[0][0] if has_intercept else 0.0
    return np.asarray(shares != usual)
