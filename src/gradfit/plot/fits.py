"""A fit among its rows: the fitted curve, the residuals, and predicted against actual."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.model.model import Model
from gradfit.plot import cloud, style
from gradfit.plot.replay import early_swings, model_at, raw_path
from gradfit.plot.section import Section, outcomes
from gradfit.plot.stages import steps
from gradfit.plot.subjects import Runs, first_model, legend_title, position, subjects, table_for

_GUIDE: dict[str, Any] = {"color": style.VERMILION, "linewidth": 1.4, "linestyle": "--", "zorder": 3}
_OVERSHOOT = 0.25  # of the rows' range: how far a wild curve may stretch the axis, so as not to squash them


def _scored(runs: Runs, X: Any, y: Any, target: int | str) -> tuple[np.ndarray, np.ndarray, str]:
    """A target's actual and predicted values in each row, and its name."""
    model = first_model(runs)
    j = position(model.layout.targets, target, "target")
    actual, prediction = cloud.points(table_for(runs, X, y).rows, partial(outcomes, model, j, None))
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
    means, and each row is moved by what the first model makes of that. A diverged run by itself is drawn as
    `steps` draws it, and beside others as its line after the first wide swing."""
    found = subjects(runs)
    if len(found) == 1 and found[0].diverged:
        return steps(runs, X, y, column=column, target=target, ax=ax)
    model, rows = first_model(runs), table_for(runs, X, y).rows
    j = position(model.layout.targets, target, "target")
    section = Section(model, rows, column, j)
    labels, curves = [], []
    for each in found:
        if not isinstance(each.result, Model):
            continue
        label, drawn = each.label, each.result
        if each.diverged:
            path = raw_path(drawn, rows, diverged=True)
            step = len(early_swings(path[:, j], path[0, j])) - 1
            label, drawn = f"{label}, step {step:,}", model_at(drawn, path[step])
        labels.append(label)
        curves.append(section.curve(drawn))

    ax = style.axes(ax)
    section.draw_rows(ax, style.BLUE if len(curves) == 1 else style.GREY)
    low, high = ax.get_ylim()
    lines = []
    for at, curve in enumerate(curves):
        pen = style.pen(at) if len(curves) > 1 else {"color": style.VERMILION}
        lines += ax.plot(section.grid, curve, **pen | {"linewidth": 2.2})
    if not any(each.diverged for each in found):
        bottom, top = ax.get_ylim()
        room = _OVERSHOOT * (high - low)
        ax.set_ylim(max(bottom, low - room), min(top, high + room))
    section.label(ax)
    if labels[0]:
        style.legend(ax, lines, labels, section.note or legend_title(runs))
    return ax
