"""The descent itself: paths across the contours of the loss."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradfit.plot import ground, style
from gradfit.plot.landscape import Landscape, landscape
from gradfit.plot.strokes import Stroke, strokes
from gradfit.plot.subjects import Runs, legend_title

_ARROWS = 4  # the last steps of a diverging path get one each, or it would look like a converging one

_IN_THE_KEY: dict[str, Any] = {"markersize": 6, "linewidth": 1.7}
START: dict[str, Any] = {"marker": "o", "linestyle": "", "color": style.BLACK, "markerfacecolor": "white"}
MINIMUM: dict[str, Any] = {
    "marker": "+",
    "linestyle": "",
    "color": style.BLACK,
    "markersize": 13,
    "markeredgewidth": 1.3,
}


class DrawnTrail(NamedTuple):
    """The artists of one path."""

    line: Line2D
    tip: Line2D
    stroke: Stroke


def draw_key(ax: Axes, land: Landscape, pens: Sequence[Stroke], title: str) -> None:
    """Draw the legend: the runs, and the marks of the start and the minimum where there are any."""
    handles = [Line2D([], [], **each.pen | _IN_THE_KEY) for each in pens]
    labels = [each.label or "descent" for each in land.trails]
    if any(len(each.steps) > 1 for each in land.trails):
        handles.append(Line2D([], [], **START))
        labels.append("start")
    if len(land.minima):
        handles.append(Line2D([], [], **MINIMUM))
        labels.append("minimum")
    style.legend(ax, handles, labels, land.note or title)


def draw(ax: Axes, land: Landscape, title: str, values: bool, shade: bool) -> list[DrawnTrail]:
    """Draw the contours, the paths and the legend."""
    view = ground.window(land)
    ground.draw(ax, land, view, values, shade)
    pens = strokes(land.trails, view)
    drawn = []
    for trail, stroke in zip(land.trails, pens, strict=True):
        steps = trail.steps[stroke.updates]
        (line,) = ax.plot(*steps.T, markevery=stroke.marked, **stroke.pen)
        (tip,) = ax.plot(*steps[-1:].T, **stroke.tip_pen)
        if len(steps) > 1:
            ax.plot(*steps[0], zorder=4, **START)
        drawn.append(DrawnTrail(line, tip, stroke))
    if len(land.minima):
        ax.plot(*land.minima.T, zorder=5, **MINIMUM)
    draw_key(ax, land, pens, title)
    return drawn


def draw_still(ax: Axes, land: Landscape, title: str, values: bool, shade: bool) -> None:
    """`draw`, with arrows to show that a diverging path leads outward."""
    for trail, drawn in zip(land.trails, draw(ax, land, title, values, shade), strict=True):
        if not trail.diverged:
            continue
        colour = drawn.tip.get_markerfacecolor()
        head = {"arrowstyle": "-|>", "color": colour, "linewidth": 0, "mutation_scale": 15}
        for before, after in pairwise(trail.steps[-1 - _ARROWS :]):
            near_the_end = before + 0.93 * (after - before)
            ax.annotate("", near_the_end, before, arrowprops=head, zorder=3).set_in_layout(False)


def contours(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    *,
    plane: Sequence[int | str] | None = None,
    target: int | str = 0,
    values: bool = True,
    shade: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The contours of the loss, or of a minimised function, with each run's path across them, step by step.

    `plane` is the two parameters to show, by name or by position (0 is the intercept); the rest stay at the
    minimum. `values` writes each contour's height on it, and `shade` makes higher ground darker. A model
    fitted without `keep_path=True` is run again, in the same order of rows, to record its path."""
    land = landscape(runs, X, y, plane, target)
    ax = style.axes(ax)
    draw_still(ax, land, legend_title(runs), values, shade)
    return ax
