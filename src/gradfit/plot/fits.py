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
from gradfit.plot.subjects import first_model, legend_title, position, subjects, table_for
from gradfit.plot.terms import term_spreads
from gradfit.problem.terms import make_terms
from gradfit.rows.block import Block
from gradfit.rows.dense import plain_basis
from gradfit.rows.source import Rows

_GUIDE: dict[str, Any] = {"color": style.VERMILION, "linewidth": 1.4, "linestyle": "--", "zorder": 3}


def _outcomes(model: Model, target: int, feature: int | None, block: Block) -> list[np.ndarray]:
    """Each row's target and prediction, and its value of a feature."""
    found = [block.y[target], block.with_basis(model.basis).predict(model.theta[target : target + 1])[0]]
    if feature is not None:
        inputs = plain_basis(model.basis.terms.n_inputs)
        found.append(block.with_basis(inputs).predict(np.eye(1, inputs.size, 1 + feature))[0])
    return found


def _scored(runs: Any, X: Any, y: Any, target: int | str) -> tuple[np.ndarray, np.ndarray, str]:
    model = first_model(runs)
    j = position(model.layout.targets, target, "target")
    actual, prediction = cloud.points(table_for(runs, X, y).rows, partial(_outcomes, model, j, None))
    return actual, prediction, model.layout.targets[j]


def residuals(
    model: Any, X: Any = None, y: Any = None, *, target: int | str = 0, ax: Axes | None = None
) -> Axes:
    """Actual minus predicted, against predicted. A bend or a fan is something that the model misses."""
    actual, prediction, name = _scored(model, X, y, target)
    ax = style.axes(ax)
    cloud.draw(ax, prediction, actual - prediction)
    ax.axhline(0, **_GUIDE)
    style.label(ax, f"predicted {name}", "residual (actual − predicted)")
    return ax


def predicted(
    model: Any, X: Any = None, y: Any = None, *, target: int | str = 0, ax: Axes | None = None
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
    """The prediction as one feature takes `values`, with the others at their means."""
    degree, (low, high) = len(model.basis.terms.ends), (values.min(), values.max())
    middle, half = (low + high) / 2, (high - low) / 2 or 1.0

    def at(places: np.ndarray) -> np.ndarray:
        rows = np.tile(means, (len(places), 1))
        rows[:, feature] = middle + half * places
        return np.asarray(model.predict(rows)[target])

    return np.asarray(np.polynomial.Chebyshev.interpolate(at, degree)((values - middle) / half))


def _main_feature(model: Model, rows: Rows, target: int) -> int:
    """The number or date whose own spread moves the prediction most."""
    if (d := model.basis.terms.n_inputs) == 1:
        return 0
    slopes = model.theta[target, 1 : 1 + d] / model.basis.scale
    effects = abs(slopes) * term_spreads(rows, replace(model.basis, terms=make_terms(d)))
    return int(np.argmax(np.where(np.array(model.layout.schema.groups) < 0, effects, -1.0)))


def fit(
    runs: Any,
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
    j, d = position(model.layout.targets, target, "target"), model.basis.terms.n_inputs
    if column is None:
        feature = _main_feature(model, rows, j)
    else:
        feature = position(schema.feature_names, column, "numeric column")
    actual, prediction, x = cloud.points(rows, partial(_outcomes, model, j, feature))
    means = ranges.total[:d] / ranges.weight
    if d > 1:
        actual = actual - prediction + _along(model, j, feature, means, x)

    found = [each for each in subjects(runs) if isinstance(each.result, Model)]
    ax, grid, lines = style.axes(ax), np.linspace(x.min(), x.max(), 300), []
    cloud.draw(ax, x, actual, style.BLUE if len(found) == 1 else style.GREY)
    low, high = ax.get_ylim()
    for at, each in enumerate(found):
        assert isinstance(each.result, Model)
        if each.result.layout.schema.feature_names != schema.feature_names:
            raise InputError("The models were fitted to different columns, so they cannot share a picture.")
        pen = style.pen(at) if len(found) > 1 else {"color": style.VERMILION}
        lines += ax.plot(grid, _along(each.result, j, feature, means, grid), **pen | {"linewidth": 2.2})
    bottom, top = ax.get_ylim()  # a wild curve must not squash the rows
    ax.set_ylim(max(bottom, low - (high - low) / 4), min(top, high + (high - low) / 4))
    if schema.columns[schema.feature_columns[feature]].kind == "date":
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    names = schema.feature_names[feature], model.layout.targets[j]
    style.label(ax, *names, "other columns held at their means" * (d > 1))
    if found[0].label:
        style.legend(ax, lines, [each.label for each in found], "" if d > 1 else legend_title(runs))
    return ax
