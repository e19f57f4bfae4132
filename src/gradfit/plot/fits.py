"""A fit among its rows: the fitted curve, the residuals, and predicted against actual."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes

from gradfit.analysis.scores import LOG_UNITS
from gradfit.model.model import Model
from gradfit.plot import cloud, style
from gradfit.plot.replay import early_swings, model_at, raw_path
from gradfit.plot.section import in_own_units, on_fitted_scale, section_of
from gradfit.plot.stages import steps
from gradfit.plot.subjects import Runs, first_model, legend_title, position, subjects, table_for

_GUIDE: dict[str, Any] = {"color": style.VERMILION, "linewidth": 1.4, "linestyle": "--", "zorder": 3}
_OVERSHOOT = 0.25  # of the rows' range: how far a wild curve may stretch the axis, so as not to squash them


def residuals(
    model: Runs,
    X: Any = None,
    y: Any = None,
    *,
    offset: Any = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """Actual minus predicted, against predicted. A bend or a fan is something that the model misses.

    For a logarithm on a formula's left it is actual over predicted, and for another function as fitted."""
    fitted = first_model(model)
    layout, rows = fitted.layout, table_for(model, X, y, offset=offset).rows
    j = position(layout.targets, target, "target")
    is_ratio = layout.transform in LOG_UNITS
    is_undone = is_ratio or not layout.transform
    actual, prediction = cloud.points(
        rows, partial(in_own_units if is_undone else on_fitted_scale, fitted, j)
    )
    ax = style.axes(ax)
    misses = actual / prediction if is_ratio else actual - prediction
    cloud.draw(ax, prediction, misses, log_x=is_ratio, log_y=is_ratio)
    ax.axhline(1 if is_ratio else 0, **_GUIDE)
    name = layout.own_targets[j] if is_undone else layout.targets[j]
    style.label(
        ax, f"predicted {name}", "actual ÷ predicted" if is_ratio else "residual (actual − predicted)"
    )
    return ax


def predicted(
    model: Runs,
    X: Any = None,
    y: Any = None,
    *,
    offset: Any = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """Predicted against actual, in the target's own units, with the line on which they are equal."""
    fitted = first_model(model)
    j = position(fitted.layout.targets, target, "target")
    actual, prediction = cloud.points(
        table_for(model, X, y, offset=offset).rows, partial(in_own_units, fitted, j)
    )
    name, is_logarithmic = fitted.layout.own_targets[j], fitted.layout.transform in LOG_UNITS
    ax = style.axes(ax)
    cloud.draw(ax, actual, prediction, log_x=is_logarithmic, log_y=is_logarithmic)
    ends = [prediction.min(), prediction.max()]  # a few huge actual values must not squash the other axis
    line = ax.plot(ends, ends, **_GUIDE)
    style.label(ax, f"actual {name}", f"predicted {name}")
    style.legend(ax, line, ["predicted = actual"])
    return ax


def fit(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    *,
    offset: Any = None,
    column: int | str | None = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The rows, with the line or curve of each model.

    With several columns it shows one: `column`, or else the most influential. The others are held at their
    means, and each row is adjusted by what the first model makes of that, as the picture says. A diverged
    run by itself is drawn as `steps` draws it, and beside others as its line after the first wide swing."""
    found = subjects(runs)
    if len(found) == 1 and found[0].diverged:
        return steps(runs, table_for(runs, X, y, offset=offset), column=column, target=target, ax=ax)
    model, rows = first_model(runs), table_for(runs, X, y, offset=offset).rows
    j = position(model.layout.targets, target, "target")
    section = section_of(
        model, rows, column, j, [each.result for each in found if isinstance(each.result, Model)]
    )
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
        ax.set_ylim(max(bottom, low / 2 if section.is_logarithmic else low - room), min(top, high + room))
    section.label(ax)
    if labels[0]:
        style.legend(ax, lines, labels, section.note or legend_title(runs))
    return ax
