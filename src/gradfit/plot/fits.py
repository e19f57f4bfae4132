"""A fit among its rows: the fitted curve, the residuals, and predicted against actual."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.plot import cloud, style
from gradfit.plot.subjects import Runs, first_model, legend_title, position, subjects, table_for
from gradfit.plot.terms import numeric_features, term_spreads
from gradfit.problem.basis import plain_basis
from gradfit.problem.terms import make_terms
from gradfit.rows.block import Block
from gradfit.rows.source import Rows

_GUIDE: dict[str, Any] = {"color": style.VERMILION, "linewidth": 1.4, "linestyle": "--", "zorder": 3}
_CURVE_POINTS = 300
_OVERSHOOT = 0.25  # of the rows' range: how far a wild curve may stretch the axis, so as not to squash them


def _outcomes(model: Model, target: int, feature: int | None, block: Block) -> list[np.ndarray]:
    """Each row's target and prediction, and its value of a feature."""
    found = [block.y[target], block.with_basis(model.basis).predict(model.theta[target : target + 1])[0]]
    if feature is not None:
        inputs = plain_basis(model.basis.terms.n_inputs)
        found.append(block.with_basis(inputs).predict(np.eye(1, inputs.size, 1 + feature))[0])
    return found


def _scored(runs: Runs, X: Any, y: Any, target: int | str) -> tuple[np.ndarray, np.ndarray, str]:
    """A target's actual and predicted values in each row, and its name."""
    model = first_model(runs)
    j = position(model.layout.targets, target, "target")
    actual, prediction = cloud.points(table_for(runs, X, y).rows, partial(_outcomes, model, j, None))
    return actual, prediction, model.layout.targets[j]


def residuals(
    model: Runs, X: Any = None, y: Any = None, *, target: int | str = 0, ax: Axes | None = None
) -> Axes:
    """Actual minus predicted, against predicted. A bend or a fan is something that the model misses."""
    actual, prediction, name = _scored(model, X, y, target)
    ax = style.axes(ax)
    cloud.draw(ax, prediction, actual - prediction)
    ax.axhline(0, **_GUIDE)
    style.label(ax, f"predicted {name}", "residual (actual − predicted)")
    return ax


def predicted(
    model: Runs, X: Any = None, y: Any = None, *, target: int | str = 0, ax: Axes | None = None
) -> Axes:
    """Predicted against actual, with the line on which they are equal."""
    actual, prediction, name = _scored(model, X, y, target)
    ax = style.axes(ax)
    cloud.draw(ax, actual, prediction)
    ends = [actual.min(), actual.max()]
    line = ax.plot(ends, ends, **_GUIDE)
    style.label(ax, f"actual {name}", f"predicted {name}")
    style.legend(ax, line, ["predicted = actual"])
    return ax


def _along(model: Model, target: int, feature: int, means: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The prediction as one feature takes `values`, with the others at their means.

    That is a polynomial in the feature, so a few predictions give it exactly, for any number of values."""
    degree = len(model.basis.terms.ends)
    low, high = values.min(), values.max()
    middle = (low + high) / 2
    half = (high - low) / 2 or 1.0

    def at(places: np.ndarray) -> np.ndarray:
        rows = np.tile(means, (len(places), 1))
        rows[:, feature] = middle + half * places
        return np.asarray(model.predict(rows)[target])

    return np.asarray(np.polynomial.Chebyshev.interpolate(at, degree)((values - middle) / half))


def _main_feature(model: Model, rows: Rows, target: int) -> int:
    """The number or date whose own spread moves the prediction most."""
    d = model.basis.terms.n_inputs
    if d == 1:
        return 0
    slopes = model.theta[target, 1 : 1 + d] / model.basis.scale
    effects = abs(slopes) * term_spreads(rows, replace(model.basis, terms=make_terms(d)))
    return int(np.argmax(np.where(numeric_features(model.layout), effects, -1.0)))


def fit(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    *,
    column: int | str | None = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The rows, with the line or curve of each model.

    With several columns it shows one: `column`, or else the most influential. The others are held at their
    means, and each row is moved by what the first model makes of that."""
    model, rows = first_model(runs), table_for(runs, X, y).rows
    schema, ranges = model.layout.schema, rows.ranges()
    j = position(model.layout.targets, target, "target")
    d = model.basis.terms.n_inputs
    if column is None:
        feature = _main_feature(model, rows, j)
    else:
        feature = position(schema.feature_names, column, "numeric column")
    actual, prediction, x = cloud.points(rows, partial(_outcomes, model, j, feature))
    means = ranges.total[:d] / ranges.weight
    if d > 1:
        actual = actual - prediction + _along(model, j, feature, means, x)

    models = [(each.label, each.result) for each in subjects(runs) if isinstance(each.result, Model)]
    labels = [label for label, _ in models]
    ax = style.axes(ax)
    cloud.draw(ax, x, actual, style.BLUE if len(models) == 1 else style.GREY)
    low, high = ax.get_ylim()
    grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
    lines = []
    for at, (_, each) in enumerate(models):
        if each.layout.schema.feature_names != schema.feature_names:
            raise InputError("The models were fitted to different columns, so they cannot share a picture.")
        pen = style.pen(at) if len(models) > 1 else {"color": style.VERMILION}
        lines += ax.plot(grid, _along(each, j, feature, means, grid), **pen | {"linewidth": 2.2})
    bottom, top = ax.get_ylim()
    room = _OVERSHOOT * (high - low)
    ax.set_ylim(max(bottom, low - room), min(top, high + room))

    if schema.columns[schema.feature_columns[feature]].kind == "date":
        _tick_dates(ax)
    note = "other columns held at their means" if d > 1 else ""
    style.label(ax, schema.feature_names[feature], model.layout.targets[j], note)
    if labels[0]:
        style.legend(ax, lines, labels, note or legend_title(runs))
    return ax


def _tick_dates(ax: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
