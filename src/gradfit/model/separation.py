"""A fit that has no optimum, in terms of the user's own columns and levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradfit.descent.separation import NO_OPTIMUM, Separation
from gradfit.inputs.table import Layout
from gradfit.model.model import Model
from gradfit.problem.link import Link
from gradfit.tables.names import listing
from gradfit.tables.terms.column import Column

_NAMED_SHARE = 1e-6  # of the largest move of a parameter, which is more than rounding
_MOST_NAMED = 5


def with_separation(model: Model, separations: Sequence[Separation | None]) -> Model:
    """Give a model what its targets' fits have proved, and a warning of it.

    A separated level's coefficient is arbitrary, so it has no share in a new level's average."""
    if not any(separations):
        return model
    layout, directions = model.layout, np.zeros(model.theta.shape)
    warnings, moved = [], set[str]()
    for target, separation in enumerate(separations):
        if separation:
            names = _moved_terms(separation, layout)
            warnings.append(_warning(separation, names, layout, target))
            directions[target] = separation.raw
            moved.update(names)
    if layout.has_categories:
        layout = replace(layout, typed=layout.schema.without_shares(moved))
    return replace(model, layout=layout, warning=" ".join(warnings), separation=directions)


def _warning(separation: Separation, names: list[str], layout: Layout, target: int) -> str:
    start = f"{NO_OPTIMUM} for {layout.targets[target]!r}, because"
    if not names:
        what = "of one class" if layout.link is Link.LOGIT else "0"
        return f"{start} every target is {what}. Fit on rows whose targets differ."
    rows = "1 row" if separation.n_rows == 1 else f"{separation.n_rows:,} rows"
    found = f"the class of {rows}" if layout.link is Link.LOGIT else f"the target of 0 in {rows}"
    return (
        f"{start} of separation: {found} can be told without error from {listing(names, _MOST_NAMED)}. "
        "Those coefficients would grow without bound, so their sizes mean nothing. Add a ridge, as with "
        "alpha='cv'; or drop those terms, or merge a level whose rows are all alike into another."
    )


def _moved_terms(separation: Separation, layout: Layout) -> list[str]:
    """The terms that the direction moves, the furthest first.

    To move a reference level, it moves the intercept, and all the other levels back. Then that level is named
    in their place."""
    direction, basis = separation.direction, separation.basis
    names, sizes = layout.term_names.copy(), abs(direction[1:])
    least = _NAMED_SHARE * abs(direction).max()
    raw, first, references = basis.to_raw(direction[None])[0], 1, []
    for column in layout.schema.columns if layout.has_categories else ():
        terms, first = slice(first, first + column.width), first + column.width
        if column.reference is None or not column.width:
            continue
        moves = np.append(0.0, raw[terms])
        shift = min(
            (0.0, -raw[0], np.median(moves)),
            key=lambda shift: np.count_nonzero(abs(np.append(moves - shift, raw[0] + shift)) > least),
        )
        if abs(shift) > least:
            raw[0] += shift
            sizes[terms.start - 1 : terms.stop - 1] = abs(moves[1:] - shift)
            names.append(_reference_name(column))
            references.append(abs(shift))
    sizes = np.append(sizes, references)
    moved = np.flatnonzero(sizes > least)
    return [names[j] for j in moved[np.argsort(-sizes[moved], kind="stable")]]


def _reference_name(column: Column) -> str:
    """As the other levels' terms are named, which in a formula may not be after the column."""
    stem = column.feature_names[0].removesuffix(f"[{column.term_levels[0]}]")
    return f"{stem}[{column.reference}]"
