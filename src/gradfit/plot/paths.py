"""The descent itself: paths across the contours of the loss, still or moving."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradfit.errors import InputError
from gradfit.plot import style
from gradfit.plot.landscape import Landscape, Trail, landscape
from gradfit.plot.subjects import Runs, legend_title

_MOST_STEPS = 4000  # drawn for one run
_MARKED_STEPS = 150  # the first steps of a run each get a marker
_LONG_TRAIL = 1000  # steps, from which a run is a thin line with no markers
_SHAPE = np.array([1.4, 1.0])  # of the usual axes
_LEVELS = 14
_SAME_PLACE = 1e-4  # paths that stay this near the minimum, for its size, give the window no scale
_DIVERGING_REACH = 2.5  # how far a diverging path is followed, in units of the other paths' extent
_PATH_MARGIN, _MINIMUM_MARGIN = 0.1, 0.25  # around them, in the same units
_LIKE_SIZE = 4  # parameters whose ranges are within this factor are drawn to the same scale


class _DrawnTrail(NamedTuple):
    line: Line2D
    tip: Line2D  # the marker at its end
    updates: np.ndarray  # those that the line passes through


def _thinned(steps: np.ndarray) -> np.ndarray:
    """The positions of the steps to draw: every early one, since those travel, and then fewer and fewer."""
    if len(steps) <= _MOST_STEPS:
        return np.arange(len(steps))
    half = _MOST_STEPS // 2
    return np.unique(np.r_[np.arange(half), np.geomspace(half, len(steps) - 1, half).round().astype(int)])


def _window(land: Landscape) -> tuple[np.ndarray, np.ndarray]:
    """The corners of the view. It holds the minimum and the paths, and a diverging one while that is near."""
    sound = [each.steps[:1] if each.diverged else each.steps for each in land.trails]
    places = np.vstack([land.lowest, *sound])
    if np.allclose(places, land.lowest, rtol=_SAME_PLACE, atol=0):
        places = np.array([0 * land.lowest, 2 * land.lowest])
    reach = _DIVERGING_REACH * np.ptp(places, axis=0)
    for trail in land.trails:
        if trail.diverged:
            near = (abs(trail.steps - land.lowest) <= reach).all(axis=1)
            places = np.vstack([places, trail.steps[near]])

    low, high = places.min(axis=0), places.max(axis=0)
    span = np.where(high > low, high - low, np.where(low != 0, abs(low), 1.0))
    low = np.minimum(low - _PATH_MARGIN * span, land.lowest - _MINIMUM_MARGIN * span)
    high = np.maximum(high + _PATH_MARGIN * span, land.lowest + _MINIMUM_MARGIN * span)

    # At the same scale, steps are seen to cross the contours squarely.
    scales = (high - low) / _SHAPE
    if land.curve or not scales.max() < _LIKE_SIZE * scales.min():
        return low, high
    extra = (scales.max() - scales) * _SHAPE / 2
    return low - extra, high + extra


@np.errstate(all="ignore")
def _ground(ax: Axes, land: Landscape) -> None:
    """Draw the contours or, for a function of one variable, its graph."""
    low, high = _window(land)
    across, up = np.linspace(low, high, land.detail).T
    ax.grid(False)
    if land.curve:
        ax.plot(across, land.height(across, up), color=style.GREY, linewidth=1.2)
    else:
        heights = np.ma.masked_invalid(land.height(*np.meshgrid(across, up)))
        # Evenly spaced in the cube root of the rise, so that the floor of a valley gets lines too.
        levels = heights.min() + np.ptp(heights.compressed()) * np.linspace(0, 1, _LEVELS + 2)[1:-1] ** 3
        if (np.diff(levels) > 0).all():
            ax.contour(across, up, heights, levels, colors="#b4b4b4", linewidths=0.7, linestyles="solid")
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    style.label(ax, land.names[0], land.names[1], land.note)


def _draw_trail(ax: Axes, run: int, trail: Trail) -> tuple[_DrawnTrail, Line2D]:
    """Draw one run's path. Returns it, and its entry for the legend."""
    updates = _thinned(trail.steps)
    steps = trail.steps[updates]
    is_long = len(trail.steps) > _LONG_TRAIL
    pen = style.pen(run) | {"linestyle": "-", "marker": style.marker(run)}
    layer = 2.1 if trail.diverged else 3 - len(trail.steps) ** 0.01 / 2  # the longer, the further back
    line_pen: dict[str, Any] = pen | {"linewidth": 0.7 if is_long else 1.4, "markersize": 3, "zorder": layer}
    tip_pen: dict[str, Any] = pen | {
        "linewidth": 1.4,
        "markersize": 7,
        "markeredgecolor": "white",
        "zorder": 4,
    }

    (line,) = ax.plot(*steps.T, markevery=slice(0 if is_long else _MARKED_STEPS), **line_pen)
    (tip,) = ax.plot(*steps[-1:].T, **tip_pen)
    start = steps[:1] if len(steps) > 1 else steps[:0]
    ax.plot(*start.T, "o", color=style.BLACK, markerfacecolor="white", zorder=3.5)
    return _DrawnTrail(line, tip, updates), Line2D([], [], **tip_pen)


def _draw(ax: Axes, land: Landscape, title: str) -> list[_DrawnTrail]:
    """Draw the contours, the paths and the legend."""
    _ground(ax, land)
    drawn, handles = [], []
    for run, trail in enumerate(land.trails):
        drawn_trail, handle = _draw_trail(ax, run, trail)
        drawn.append(drawn_trail)
        handles.append(handle)
    labels = [each.label or "descent" for each in land.trails]
    if any(len(each.steps) > 1 for each in land.trails):
        handles.append(Line2D([], [], color=style.BLACK, marker="o", markerfacecolor="white", linestyle=""))
        labels.append("start")
    handles += ax.plot(*land.lowest, "+", color=style.BLACK, markersize=13, markeredgewidth=1.3, zorder=5)
    style.legend(ax, handles, [*labels, "minimum"], land.note or title)
    return drawn


def contours(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    *,
    plane: Sequence[int | str] | None = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The contours of the loss, or of a minimised function, with each run's path across them, step by step.

    `plane` is the two parameters to show, by name or by position (0 is the intercept); the rest stay at the
    minimum. A model fitted without `keep_path=True` is run again to record its path, which for a shuffled
    run is the same path only if it had a `random_state`."""
    land = landscape(runs, X, y, plane, target)
    ax = style.axes(ax)
    _draw(ax, land, legend_title(runs))
    return ax


def animate(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    path: str | os.PathLike[str] | None = None,
    *,
    frames: int = 40,
    fps: float = 10,
    plane: Sequence[int | str] | None = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """`contours`, with the paths growing update by update, ever faster. It writes a GIF to `path`.

    The axes' `animation` is matplotlib's own: it plays in a window, or in a notebook by `to_jshtml()`."""
    from matplotlib.animation import FuncAnimation, PillowWriter

    if isinstance(X, str | os.PathLike) and y is None:  # a result of compare or minimize needs no data
        X, path = None, X
    if not (frames >= 2 and fps > 0):
        raise InputError(f"frames must be 2 or more and fps above 0, not {frames!r} and {fps!r}.")
    land = landscape(runs, X, y, plane, target)
    ax = style.axes(ax)
    drawn = _draw(ax, land, legend_title(runs))
    last = max(len(each.steps) for each in land.trails) - 1
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    counter = ax.text(0.98, 0.03, "", transform=ax.transAxes, ha="right", bbox=box, zorder=6)

    def show(count: int) -> list[Line2D]:
        for (line, tip, updates), trail in zip(drawn, land.trails, strict=True):
            steps = trail.steps[updates[updates <= count]]
            line.set_data(*steps.T)
            tip.set_data(*steps[-1:].T)
        counter.set_text(f"update {count:,}")
        return []

    figure: Any = ax.get_figure()
    figure = figure.figure  # of a subfigure, the whole
    if figure.get_layout_engine():  # lay it out once, or it would be slow and shake
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    pause = [last] * round(fps)  # a second on the finished picture
    animation = FuncAnimation(figure, show, [*_frame_updates(last, frames), *pause], interval=1000 / fps)
    if path is not None:
        FuncAnimation.save(animation, os.fspath(path), PillowWriter(fps), dpi=80)  # type: ignore[arg-type]
    ax.animation = animation  # type: ignore[attr-defined]
    return ax


def _frame_updates(last: int, frames: int) -> np.ndarray:
    """The update that each frame shows: its own number, plus a part that grows geometrically."""
    growth = np.geomspace(1, max(last - frames + 2, 1), frames).round().astype(int) - 1
    return np.unique(np.minimum(np.arange(frames) + growth, last))
