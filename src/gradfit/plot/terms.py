"""The coefficients, with their confidence intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.analysis.comparing.comparison import Comparison
from gradfit.analysis.display import number, width
from gradfit.analysis.results import Term
from gradfit.analysis.scores import log_unit_of
from gradfit.analysis.statistics import plain_terms, summaries_of
from gradfit.analysis.summary import Summaries, Summary
from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.model.intervals import checked_level
from gradfit.model.model import Model
from gradfit.plot import style
from gradfit.plot.lettering import as_written, lettered, wrapped
from gradfit.plot.subjects import NO_TERMS, Runs, first_model, position, require_count, table_for
from gradfit.problem.basis import Basis
from gradfit.rows.source import Rows

_LABEL_CELLS = 28  # of a term's name, on one line
_ROOM_TO_WRAP = 9  # terms; more than this leave no room for names on two lines
_ROOMY_TERMS, _ROOMY_CELLS = 12, 20  # more terms, or longer names, get smaller letters
_WIDE_CHANGE = np.log(4)  # beyond which one rise in per cent would crowd every fall against the axis
_MOST_MARKS, _MOST_DOUBLINGS = 6, 1000  # the second is near the largest that a double can hold


def numeric_features(layout: Layout) -> np.ndarray:
    """Which features are numbers or dates, and not the indicators of a category."""
    return np.array(layout.schema.groups) < 0


def term_spreads(rows: Rows, basis: Basis) -> np.ndarray:
    """The standard deviation of each raw term. A `basis` that centres them keeps more digits."""
    basis = Basis.identity(basis.terms) if basis.mixes_terms else basis
    mean, square = rows.with_basis(basis).total(lambda block: block.term_moments())[:, 1:] / rows.size.weight
    return np.asarray(np.sqrt(np.maximum(square - mean * mean, 0)) * basis.term_scale)


def term_steps(model: Model, spreads: np.ndarray) -> np.ndarray:
    """A typical change in each term: its standard deviation, but for an indicator from 0 to 1."""
    steps = spreads.copy()
    steps[np.flatnonzero(~numeric_features(model.layout))] = 1.0
    return steps


def coefficients(
    model: Runs,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    level: float = 0.95,
    standardize: bool = False,
    top: int | None = 20,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each term's coefficient: the `top` largest, if there are more. `model` may be a result of `summarize`.

    With the rows that it was fitted to, each has its confidence interval, where that is valid. `standardize`
    multiplies each by its term's standard deviation, so that columns in different units can be compared."""
    if top is not None:
        require_count("top", top, 1)
    if isinstance(model, Summaries):
        model = list(model.values())[position(list(model), target, "target")]
    spreads = None
    if isinstance(model, Summary):
        terms, level = _identified(model), model.level
    else:
        fitted = first_model(model)
        j = position(fitted.layout.targets, target, "target")
        if X is None and not isinstance(model, Comparison):
            terms = plain_terms(fitted, j)
        else:
            rows = table_for(model, X, y, sample_weight, offset).rows.with_basis(fitted.layout.raw)
            terms = _identified(summaries_of(fitted, rows, level=checked_level(level))[j])
            spreads = term_steps(fitted, term_spreads(rows, fitted.basis)) if standardize else None
    if standardize and spreads is None:
        raise InputError("standardize needs the data: pass the model, X and y.")
    return draw_terms(
        ax, terms, level, spreads, top, "standardised coefficient" if standardize else "coefficient"
    )


def _identified(summary: Summary) -> Mapping[str, Term]:
    """The terms, with no dot for a coefficient that is arbitrary."""
    return {**summary.terms, **dict.fromkeys(summary.not_identified, Term(np.nan))}


def draw_effects(
    ax: Axes, terms: Mapping[str, Term], level: float, steps: np.ndarray, layout: Layout
) -> Axes:
    """Draw how far a step in each term moves the prediction: in per cent, if that is a logarithm."""
    if not (log_unit := log_unit_of(layout)):
        return draw_terms(
            ax, terms, level, steps, len(terms), f"change in {layout.targets[0]}", keep_order=True
        )
    figures = np.array([[each.coef, each.ci_low, each.ci_high] for each in terms.values()], dtype=float)
    logarithms = log_unit * figures * steps[:, None]
    is_wide = bool((abs(logarithms) > _WIDE_CHANGE).any())
    shown = logarithms if is_wide else 100 * np.expm1(logarithms)
    terms = {
        name: Term(coef, ci_low=low, ci_high=high)
        for name, (coef, low, high) in zip(terms, shown.tolist(), strict=True)
    }
    changed = f"the odds of {layout.classes[1]}" if layout.classes else layout.own_targets[0]
    ax = draw_terms(ax, terms, level, None, len(terms), f"change in {changed}, in per cent", keep_order=True)
    if is_wide:
        _mark_in_per_cent(ax)
    return ax


def _mark_in_per_cent(ax: Axes) -> None:
    """Mark an axis of logarithms at some powers of two, on which a halving is as long as a doubling."""
    low, high = np.clip(np.array(ax.get_xlim()) / np.log(2), -_MOST_DOUBLINGS, _MOST_DOUBLINGS)
    stride = np.ceil((high - low) / _MOST_MARKS)
    powers = stride * np.arange(np.ceil(low / stride), np.floor(high / stride) + 1)
    ax.set_xticks(powers * np.log(2), [number(100 * (2**power - 1), 4) for power in powers])


def draw_terms(
    ax: Axes | None,
    terms: Mapping[str, Term],
    level: float,
    spreads: np.ndarray | None,
    top: int | None,
    meaning: str,
    keep_order: bool = False,
) -> Axes:
    """Draw the `top` largest coefficients with their intervals, each times its spread if those are given.

    `meaning` labels their axis."""
    slopes = {name: term for name, term in terms.items() if name != "intercept"}
    if not slopes:
        raise InputError(NO_TERMS)
    names = list(slopes)
    values = np.array([[term.coef, term.ci_low, term.ci_high] for term in slopes.values()], dtype=float)
    if spreads is not None:
        values *= spreads[:, None]
    order = (np.arange(len(names)) if keep_order else np.argsort(-abs(values[:, 0]), kind="stable"))[:top]
    coef, low, high = values[order].T
    places = np.arange(len(order))

    ax = style.axes(ax)
    ax.axvline(0, color=style.GREY, linewidth=1)
    ax.hlines(places, low, high, color=style.BLUE, linewidth=1.8)
    ax.plot(coef, places, "o", color=style.BLUE, markersize=5)
    shorten = wrapped if len(order) <= _ROOM_TO_WRAP else lettered
    shown = [shorten(names[at], _LABEL_CELLS) for at in order]
    crowded = len(shown) > _ROOMY_TERMS or max(map(width, shown)) > _ROOMY_CELLS
    ax.set_yticks(places, shown, fontsize="small" if crowded else None, **as_written(*shown))
    ax.set_ylim(len(order) - 0.4, -0.6)  # the largest on top

    notes = []
    if np.isfinite(low).any():
        notes.append(f"{level * 100:g}% intervals")
    if len(order) < len(names):
        notes.append(f"largest {len(order)} of {len(names):,}")
    style.label(ax, meaning, "", "; ".join(notes))
    ax.locator_params("x", nbins=4)
    return ax
