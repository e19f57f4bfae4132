"""A table's features, made again by what only some of its rows teach.

A spline's knots and the means that fill gaps are learnt from rows. A fold must learn them from its training
rows alone: with knots among the dates that it holds out, its forecast would be wild. The table is not read
again, since a block has all the inputs that its features were made of."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from gradfit.inputs.table import Layout, Table
from gradfit.problem.features import CodedFeatures, Features
from gradfit.problem.formula.expression import is_call
from gradfit.rows.block import Block
from gradfit.rows.host import on_host, with_features
from gradfit.rows.source import Rows
from gradfit.rows.sums import feature_values, where
from gradfit.tables.formula.learning import Observed
from gradfit.tables.formula.schema import FormulaSchema, filled_values
from gradfit.tables.terms.schema import Schema


def learns_from_rows(layout: Layout) -> bool:
    """Whether `relearnt` can give another layout."""
    return _has_means(layout) or _has_knots(layout)


def relearnt(layout: Layout, training: Rows) -> Layout:
    """Return a layout with the same terms, and the means and knots of some raw rows of positive weight."""
    if not (learns_from_rows(layout) and training.size.weighted_rows):
        return layout
    schema = layout.schema
    inputs = _with_own_means(layout, training) if _has_means(layout) else schema.inputs
    if not isinstance(schema, FormulaSchema):
        return replace(layout, typed=inputs)
    learnt = schema.learnt
    if _has_knots(layout):
        in_blocks = training.map(partial(_observed, layout, inputs, training.size.weighted_rows))
        observed = reduce(Observed.merge, filter(None, in_blocks))
        learnt = replace(learnt, knots=observed.knots_in_place_of(learnt.knots))
    return replace(layout, typed=FormulaSchema.of(schema.formula, inputs, learnt, schema.every_level))


def rewritten(rows: Rows, layout: Layout, other: Layout) -> Rows:
    """Return raw rows of one layout as those of another, which `relearnt` made of it.

    The other may also have any formula of the same target, if that uses none but the first one's inputs."""
    if other.typed is layout.typed:
        return rows if other.raw is rows.basis else rows.with_basis(other.raw)
    if layout.formula:
        change, sparse = _encoded_again, other.schema.sparse
    else:
        change, sparse = _filled_again, rows.sparse
    return rows.with_features(partial(change, layout, other), other.raw, sparse, other.names)


def fold_of(layout: Layout, training: Rows, testing: Rows) -> tuple[Table, Rows]:
    """Return the table that a fold fits, and its held-out rows with the same features."""
    own = relearnt(layout, training)
    return Table(rewritten(training, layout, own), own), rewritten(testing, layout, own)


def _has_means(layout: Layout) -> bool:
    return layout.typed is not None and bool(layout.typed.inputs.marked)


def _has_knots(layout: Layout) -> bool:
    return layout.formula is not None and any(is_call(factor, "spline") for factor in layout.formula.factors)


def _weighted_on_host(block: Block) -> Block:
    """The rows of positive weight, without their weights: a fit's own means and knots take no weights."""
    if block.weight is not None:
        block = where(block, block.weight > 0).with_columns(weight=None)
    return on_host(block)


def _with_own_means(layout: Layout, training: Rows) -> Schema:
    """Return a layout's inputs, with gaps filled by the means of some rows.

    A column that has nothing but gaps in these rows is filled with 0, as it would be in a fit to them."""
    inputs = layout.schema.inputs
    assert inputs.filling is not None
    marked, values = list(inputs.marked), inputs.filling.values.copy()
    filled_sums, n_gaps = training.total(partial(_filled_sums, layout))
    n_known = training.size.weighted_rows - n_gaps
    values[marked] = np.where(n_known > 0, (filled_sums - n_gaps * values[marked]) / n_known.clip(1), 0.0)
    return replace(inputs, filling=replace(inputs.filling, values=values))


def _filled_sums(layout: Layout, block: Block) -> np.ndarray:
    """For each column that has an indicator of gaps: the sum of its filled cells, and its number of gaps."""
    block, schema = _weighted_on_host(block), layout.schema
    names = [schema.inputs.names[j] for j in schema.inputs.marked]
    if not block.n_rows:
        return np.zeros((2, len(names)))
    sums = block.term_moments()[0, 1 : 1 + schema.n_features]
    if layout.formula:
        return np.array([[layout.input_values(name, block).sum() for name in names], sums[-len(names) :]])
    return np.asarray(sums[np.transpose(schema.gap_pairs)])


def _input_columns(layout: Layout, names: Sequence[str], block: Block) -> list[np.ndarray]:
    """Some of a formula's inputs in a block on the host, with NaN again where a number was filled."""
    inputs = layout.schema.inputs
    first_indicator = layout.schema.n_features - len(inputs.marked)
    indicators = {inputs.names[j]: feature for feature, j in enumerate(inputs.marked, first_indicator)}
    columns = []
    for name in names:
        values = layout.input_values(name, block)
        if name in indicators:
            values = np.where(feature_values(indicators[name], block) == 1, np.nan, values)
        columns.append(values)
    return columns


def _observed(layout: Layout, inputs: Schema, n_rows: int, block: Block) -> Observed | None:
    assert layout.formula
    block = _weighted_on_host(block)
    if not block.n_rows:
        return None
    values = filled_values(inputs, _input_columns(layout, inputs.names, block))
    return Observed.of(layout.formula, values, block.first_row, n_rows)


def _encoded_again(layout: Layout, other: Layout, block: Block) -> Block:
    columns = _input_columns(layout, other.schema.inputs.names, on_host(block))
    encoded = other.schema.encode(columns or np.empty((0, block.n_rows)), block.n_jobs)
    return with_features(block, encoded.features, other.raw, encoded.carried)


def _filled_again(layout: Layout, other: Layout, block: Block) -> Block:
    old, new = layout.schema, other.schema
    assert old.filling is not None
    assert new.filling is not None
    shifts = (new.filling.values - old.filling.values)[list(old.marked)]
    return with_features(block, _with_gaps_moved(block.features(), old.gap_pairs, shifts), other.raw, {})


def _with_gaps_moved(x: Features, pairs: Sequence[tuple[int, int]], shifts: np.ndarray) -> Features:
    """Add to each feature of `Schema.gap_pairs` its shift times its indicator."""
    features, indicators = np.transpose(pairs)
    if isinstance(x, CodedFeatures):
        places = {feature: place for place, feature in enumerate(x.number_features)}
        among_numbers = [(places[feature], places[indicator]) for feature, indicator in pairs]
        return replace(x, numbers=_columns_moved(x.numbers, among_numbers, shifts))
    if isinstance(x, tuple):
        return _columns_moved(x, pairs, shifts)
    if isinstance(x, np.ndarray):
        moved = x.astype(np.float64)
        moved[:, features] += shifts * x[:, indicators]
        return moved
    from scipy.sparse import csr_array

    return x + x @ csr_array((shifts, (indicators, features)), shape=(x.shape[1], x.shape[1]))


def _columns_moved(
    x: tuple[np.ndarray, ...], pairs: Sequence[tuple[int, int]], shifts: np.ndarray
) -> tuple[np.ndarray, ...]:
    columns = list(x)
    for (feature, indicator), shift in zip(pairs, shifts, strict=True):
        columns[feature] = x[feature] + shift * x[indicator]
    return tuple(columns)
