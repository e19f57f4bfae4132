"""Pictures of predicted chances and means: whether they come true, and a classifier's boundary."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.plot import cloud, style
from gradfit.plot.replay import model_at
from gradfit.plot.section import in_own_units
from gradfit.plot.stages import stages_of
from gradfit.plot.subjects import Runs, first_model, position, require_count, table_for
from gradfit.rows.block import Block
from gradfit.rows.sums import feature_values, weighted

_STANDARD_ERRORS = 2  # to each side of a group's mean
_GRID_POINTS = 120  # along each side, for a boundary that may be curved
_MOST_DOTS = 5000
_CLASS_PENS: tuple[dict[str, Any], ...] = (
    {"marker": "o", "facecolors": "none", "edgecolors": style.GREY},
    {"marker": "+", "color": style.BLUE},
)


def _outcomes(model: Model, target: int, block: Block) -> list[np.ndarray]:
    return [*in_own_units(model, target, block), weighted(block, np.ones(block.n_rows))]


def calibration(
    model: Runs,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    groups: int = 10,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """What happened against what was predicted, in equal `groups` of rows from the lowest prediction up.

    If chances or means can be taken at their word, each dot is near the line. Its bar is two standard errors
    to each side."""
    require_count("groups", groups, 2)
    fitted = first_model(model)
    j = position(fitted.layout.targets, target, "target")
    rows = table_for(model, X, y, sample_weight, offset).rows
    actual, predicted, weight = cloud.points(rows, partial(_outcomes, fitted, j))
    # Rows with equal predictions stay together, so that their order in the table cannot part the outcomes.
    edges = np.quantile(predicted, np.arange(1, groups) / groups)
    group = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    totals = np.bincount(group, weight)
    expected, observed = (np.bincount(group, weight * each) / totals for each in (predicted, actual))
    errors = np.sqrt(np.bincount(group, np.square(weight * (actual - predicted)))) / totals

    ax = style.axes(ax)
    ends = [min(expected.min(), observed.min()), max(expected.max(), observed.max())]
    line = ax.plot(ends, ends, "--", color=style.VERMILION, linewidth=1.4)
    ax.errorbar(expected, observed, _STANDARD_ERRORS * errors, fmt="o", color=style.BLUE, markersize=5)
    if classes := fitted.layout.classes:
        style.label(ax, f"predicted chance of {classes[1]}", f"share that were {classes[1]}")
    else:
        name = fitted.layout.own_targets[j]
        style.label(ax, f"predicted {name}", f"mean actual {name}")
    style.legend(ax, line, ["predicted = actual"])
    return ax


def _places_and_class(block: Block) -> list[np.ndarray]:
    return [feature_values(0, block), feature_values(1, block), block.y[0]]


@np.errstate(all="ignore")
def boundary(
    run: Runs, X: Any = None, y: Any = None, *, at: Iterable[int] | None = None, ax: Axes | None = None
) -> Axes:
    """The rows of two numeric columns by class, and where a classifier's chance is one half.

    That is drawn after each number of updates in `at`, as in `steps`, and at the best fit."""
    layout = first_model(run).layout
    if not (layout.classes and layout.raw.terms.n_inputs == 2 and not layout.has_categories):
        raise InputError(
            "This picture needs a GDClassifier of two numeric columns. For others, use plot.fit."
        )
    stages = stages_of(run, X, y, at, 0)
    across, up, classes = cloud.points(stages.table.rows.with_basis(layout.raw), _places_and_class)
    ax = style.axes(ax)
    stride = math.ceil(len(classes) / _MOST_DOTS)
    shown = np.arange(len(classes)) % stride == 0
    handles: list[Any] = []
    for code, pen in enumerate(_CLASS_PENS):
        rows = shown & (classes == code)
        handles.append(ax.scatter(across[rows], up[rows], 22, linewidths=0.9, **pen))
    labels = [str(label) for label in layout.classes]

    grid = np.meshgrid(np.linspace(*ax.get_xlim(), _GRID_POINTS), np.linspace(*ax.get_ylim(), _GRID_POINTS))
    places = np.column_stack([each.ravel() for each in grid])
    boundaries: list[tuple[str, Model, dict[str, Any]]] = [
        (f"step {step:,}", model_at(stages.descent.model, stages.descent.path[step]), {"colors": [colour]})
        for step, colour in zip(stages.shown, stages.colours, strict=True)
    ]
    boundaries.append(("best fit", stages.optimum.model, {"colors": [style.BLACK], "linestyles": ":"}))
    for label, model, pen in boundaries:
        eta = model.predict(places)[0].reshape(grid[0].shape)
        if eta.min() < 0 < eta.max():  # or else the boundary is not in view, as at a start of zeros
            handles += ax.contour(*grid, eta, [0.0], linewidths=1.8, **pen).legend_elements()[0]
            labels.append(label)
    first, second = layout.schema.feature_names
    style.label(ax, first, second)
    style.legend(ax, handles, labels)
    return ax
