"""The meat of a sandwich for noise that is alike within clusters of rows, one-way or two-way.

Two-way clustering is Cameron, Gelbach and Miller's: the two one-way meats, less that of their intersections.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.analysis.display import listed
from gradfit.analysis.inference.absorbed import indicator_spans
from gradfit.analysis.inference.assumption import Noise
from gradfit.analysis.inference.information import Information
from gradfit.analysis.inference.sandwich import RowScores
from gradfit.analysis.survey.sums import Survey
from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.kernels.leverage import add_by_group, note_groups, number_pairs
from gradfit.kernels.threads import parallel_map, split
from gradfit.problem.basis import Basis
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.tables.cells.numbering import NO_LABEL
from gradfit.tables.cells.typed import coded_integers

_WAYS = ("first cluster", "second cluster")  # the blocks' columns
_UNWEIGHTED = -2  # stands for the cluster of a row that has no weight, and so is in none
# A thread's part of the rows has sums of its own, which pay if it has this many rows for each group.
_ROWS_A_GROUP, _MOST_PARTS = 4, 8
_KEY_BITS = 32  # of a cluster's number


class _GroupSums(NamedTuple):
    """The sum of the scores for each of some keys."""

    keys: np.ndarray
    sums: np.ndarray

    @classmethod
    def zeros(cls, keys: np.ndarray, width: int) -> tuple[_GroupSums, np.ndarray]:
        """Return empty sums for the distinct ones among some keys, and each key's place in them."""
        coded = coded_integers(keys)
        distinct = np.asarray(coded.labels.values)
        return cls(distinct, np.zeros((len(distinct), width))), coded.codes

    @classmethod
    def joined(cls, parts: list[_GroupSums]) -> _GroupSums:
        if len(parts) == 1:
            return parts[0]
        keys, sums = map(np.concatenate, zip(*parts, strict=True))
        whole, places = cls.zeros(keys, sums.shape[1])
        add_by_group(whole.sums, places, sums, np.ones(len(keys)))
        return whole


# For each way, and then for their intersections: sums that are yet to be joined.
_Parts = list[list[_GroupSums]]


def _merged(earlier: _Parts, later: _Parts) -> _Parts:
    """Parts are joined only once they outweigh the first, so that all the joining takes linear time."""
    merged = []
    for first, second in zip(earlier, later, strict=True):
        parts = first + second
        is_due = sum(len(part.keys) for part in parts[1:]) >= len(parts[0].keys)
        merged.append([_GroupSums.joined(parts)] if is_due else parts)
    return merged


def _cluster_numbers(way: str, block: Block) -> np.ndarray:
    numbers = block.to_host(block.columns[way])
    return (
        numbers if block.weight is None else np.where(block.to_host(block.weight > 0), numbers, _UNWEIGHTED)
    )


def _block_sums(ways: tuple[str, ...], scores: RowScores, block: Block) -> _Parts:
    keys = [_cluster_numbers(way, block) for way in ways]
    width = scores.whitening.shape[1]
    groups = [_GroupSums.zeros(each, width) for each in keys]
    if len(groups) == 2:
        (first, in_first), (second, in_second) = groups
        places, examples = number_pairs(in_first, len(first.keys), in_second, len(second.keys))
        pair_keys = keys[0][examples].astype(np.int64) << _KEY_BITS | keys[1][examples]
        groups.append((_GroupSums(pair_keys, np.zeros((len(examples), width))), places))

    def sums_of(span: tuple[int, int]) -> list[np.ndarray]:
        own = [whole.sums if span[0] == 0 else np.zeros_like(whole.sums) for whole, _ in groups]
        for rows, tile, factors in scores.tiles(block, span):
            for sums, (_, places) in zip(own, groups, strict=True):
                add_by_group(sums, places[rows], tile, factors)
        return own

    n_groups = sum(len(whole.keys) for whole, _ in groups)
    most_parts = block.n_rows // (_ROWS_A_GROUP * n_groups + 1) if block.xp is np else 1
    spans = split(block.n_rows, block.costs().pass_time, min(most_parts, _MOST_PARTS))
    first_part, *other_parts = parallel_map(sums_of, spans, block.n_jobs)
    for part in other_parts:
        for total, sums in zip(first_part, part, strict=True):
            total += sums
    return [[sums] for sums, _ in groups]


def _first_gap(way: str, block: Block) -> list[int]:
    return [
        block.first_row + row for row in np.flatnonzero(_cluster_numbers(way, block) == NO_LABEL)[:1].tolist()
    ]


class Clustered(NamedTuple):
    """A meat, with its small-sample factor, and what went into that factor."""

    meat: np.ndarray
    counts: dict[str, int]  # of the clusters of each way
    nested: list[str]  # the categories in which each level lies within one cluster, and their products
    rests_on_one_cluster: np.ndarray  # a mask of the parameters


class Clusters:
    """The rows of a survey, with their clusters."""

    def __init__(self, survey: Survey, noise: Noise) -> None:
        rows, provenance = survey.with_residuals, survey.rows.provenance
        assert provenance
        self._survey, self._names = survey, [name for name, _ in noise.clusters]
        self._labels = [labels for _, labels in noise.clusters]
        self._ways = _WAYS[: len(self._names)]
        for way, labels in zip(self._ways, self._labels, strict=True):
            rows = provenance.with_labels(rows, way, labels)
        self._rows: Rows = rows

    def meat(self, information: Information, scores: RowScores) -> Clustered:
        """Scale by G/(G − 1)·(n − 1)/(n − k), where G is the lesser number of clusters."""
        parts = self._rows.total(partial(_block_sums, self._ways, scores), _merged)
        groups = [_GroupSums.joined(each) for each in parts]
        counts = [self._checked_count(at, groups[at].keys) for at in range(len(self._ways))]
        meats = [group.sums.T @ group.sums for group in groups]
        meat = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]

        nested = self._nested_categories(counts)
        n_rows, n_clusters = self._rows.size.weighted_rows, min(counts)
        n_counted = information.rank - self._rank_beyond_a_constant(information, nested)
        factor = n_clusters / (n_clusters - 1) * (n_rows - 1) / (n_rows - n_counted)
        named_counts = dict(zip(self._names, counts, strict=True))
        return Clustered(
            factor * meat, named_counts, *_within_clusters(self._survey.model.layout, list(nested))
        )

    def _checked_count(self, at: int, keys: np.ndarray) -> int:
        name = listed([self._names[at]])
        if (keys == NO_LABEL).any():
            assert self._rows.provenance
            place = self._rows.provenance.place(self._rows.total(partial(_first_gap, self._ways[at]))[0])
            raise InputError(
                f"{name} has no value at {place.name()}, so that row is in no cluster. Give it one, or leave "
                "such rows out of the table and fit again."
            )
        count = int(np.count_nonzero(keys >= 0))
        if count < 2:
            raise InputError(
                f"{name} is the same in every row, and clustered errors need at least two clusters. They are "
                "reliable from a few dozen."
            )
        return count

    def _nested_categories(self, counts: list[int]) -> dict[str, int | None]:
        """Find the categories that are nested in either way's clusters, and count their levels in use.

        The cells of its product with other categories are nested too. Those take in the others' own levels,
        and are not counted."""
        layout = self._survey.model.layout
        nested: dict[str, int | None] = {}
        spans = indicator_spans(layout)
        for labels, n_clusters in zip(self._labels, counts, strict=True):
            if isinstance(labels, str) and labels in spans:
                nested[labels] = n_clusters
        for column in layout.schema.columns if spans else ():
            if column.name not in spans:
                continue
            if any(nested.get(factor) for factor in column.multiplies):
                members = [name for name in (*column.multiplies, column.name) if name in spans]
                nested = dict.fromkeys(members) | nested
            for way, n_clusters in zip(self._ways, counts, strict=True):
                if column.name in nested or column.width + 1 < n_clusters:  # each cluster needs a level
                    continue
                if n_levels := self._levels_if_nested(spans[column.name], way):
                    nested[column.name] = n_levels
        return nested

    def _levels_if_nested(self, span: range, way: str) -> int:
        """Count a category's levels in use, or return 0 if one of them lies in several clusters."""
        finding = partial(_cluster_of_levels, self._survey.model.layout.raw, span, way)
        found = self._rows.total(finding, _agreed, len(span))
        return 0 if found is None else int(np.count_nonzero(found >= 0))

    def _rank_beyond_a_constant(self, information: Information, nested: dict[str, int | None]) -> int:
        """Count the parameters that nested categories add to an intercept."""
        if len(nested) <= 1:
            return sum((n_levels or 1) - 1 for n_levels in nested.values())
        layout = self._survey.model.layout
        movable, spans = np.zeros(layout.raw.size, bool), indicator_spans(layout)
        for name in nested:
            movable[spans[name].start : spans[name].stop] = True
        movable[0] = True
        return information.rank_of(movable) - 1


def _within_clusters(layout: Layout, categories: list[str]) -> tuple[list[str], np.ndarray]:
    """Return nested categories with their products, and a mask of the parameters that one cluster settles.

    Those include the reference level's own: the intercept, and any term that the levels multiply."""
    mask = np.zeros(layout.raw.size, bool)
    if not categories:
        return [], mask
    columns = layout.schema.columns
    names = [
        each.name for each in columns if each.name in categories or set(each.multiplies) & set(categories)
    ]
    settled = list(names)
    if layout.formula:
        factors = {
            name: set(term) for name, term in zip(layout.schema.names, layout.formula.terms, strict=False)
        }
        products = [factors[name] for name in names if name in factors]
        settled += [name for name, own in factors.items() if any(own < product for product in products)]
    elif not layout.raw.terms.linear:  # every term below the top degree has such a product
        mask[: 1 + layout.raw.terms.ends[-2]] = True
    for name in settled:
        mask[layout.coefficients_by_column[name]] = True
    mask[0] = True
    return names, mask


def _cluster_of_levels(raw: Basis, span: range, way: str, block: Block) -> np.ndarray | None:
    """Return each level's cluster, or −1 if it has no row here. None means that some level has two."""
    levels, clusters = block.with_basis(raw).levels(span), _cluster_numbers(way, block)
    if block.weight is not None:
        levels, clusters = levels[clusters >= 0], clusters[clusters >= 0]
    found = np.full(len(span) + 1, -1, np.int32)
    return found if note_groups(found, levels, clusters) else None


def _agreed(earlier: np.ndarray | None, later: np.ndarray | None) -> np.ndarray | None:
    if earlier is None or later is None or ((earlier != later) & (earlier >= 0) & (later >= 0)).any():
        return None
    return np.asarray(np.maximum(earlier, later))
