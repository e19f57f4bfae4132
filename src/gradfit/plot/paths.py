"""The descent itself: paths across the contours of the loss, still or moving."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradfit.errors import InputError
from gradfit.plot import style
from gradfit.plot.landscape import Landscape, landscape
from gradfit.plot.subjects import legend_title

_MOST_STEPS = 4000  # drawn for one run
_DOTTED_BELOW = 150
_SHAPE = np.array([1.4, 1.0])  # of the usual axes
_LEVELS = 14


def _thinned(steps: np.ndarray) -> np.ndarray:
    """Every early step, since those travel; of the later ones, fewer and fewer."""
    if len(steps) <= _MOST_STEPS:
        return np.arange(len(steps))
    half = _MOST_STEPS // 2
    return np.unique(np.r_[np.arange(half), np.geomspace(half, len(steps) - 1, half).round().astype(int)])


def _window(land: Landscape) -> tuple[np.ndarray, np.ndarray]:
    """Room for the minimum and the paths, and for a diverging path only as long as it stays near."""
    places = np.vstack([land.lowest, *(each.steps[: 1 if each.diverged else None] for each in land.trails)])
    if np.allclose(places, land.lowest, rtol=1e-4, atol=0):
        places = np.array([0 * land.lowest, 2 * land.lowest])
    wild = np.vstack([each.steps for each in land.trails if each.diverged] or [places])
    places = np.vstack([places, wild[(abs(wild - land.lowest) <= 2.5 * np.ptp(places, axis=0)).all(1)]])
    low, high = places.min(0), places.max(0)
    span = np.where(high > low, high - low, np.where(low != 0, abs(low), 1.0))
    low = np.minimum(low - span / 10, land.lowest - span / 4)
    high = np.maximum(high + span / 10, land.lowest + span / 4)
    even = (high - low) / _SHAPE
    # Parameters of like size get the same scale, so that steps are seen to cross the contours squarely.
    extra = (even.max() - even) * _SHAPE / 2 * (even.max() < 4 * even.min() and not land.curve)
    return low - extra, high + extra


@np.errstate(all="ignore")
def _ground(ax: Axes, land: Landscape) -> None:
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


def _draw(ax: Axes, land: Landscape, title: str) -> list[tuple[Line2D, Line2D, np.ndarray]]:
    """For each run: its line, the marker at its end, and the updates that the line passes through."""
    _ground(ax, land)
    drawn, handles = [], []
    for at, trail in enumerate(land.trails):
        kept, pen = _thinned(trail.steps), style.pen(at)
        steps, many = trail.steps[kept], len(trail.steps) > 1000
        layer = 2.1 if trail.diverged else 3 - len(trail.steps) ** 0.01 / 2  # the longer, the further back
        pen.update(linestyle="-", linewidth=0.7 if many else 1.4, zorder=layer)
        every = slice(_DOTTED_BELOW if not many else 0)
        (line,) = ax.plot(*steps.T, marker=style.marker(at), markersize=3, markevery=every, **pen)
        tip = dict(pen)
        tip.update(marker=style.marker(at), markersize=7, markeredgecolor="white", linewidth=1.4, zorder=4)
        (end,) = ax.plot(*steps[-1:].T, **tip)
        ax.plot(*steps[: int(len(steps) > 1)].T, "o", color=style.BLACK, markerfacecolor="white", zorder=3.5)
        drawn.append((line, end, kept))
        handles.append(Line2D([], [], **tip))
    labels = [each.label or "descent" for each in land.trails]
    if any(len(each.steps) > 1 for each in land.trails):
        handles.append(Line2D([], [], color=style.BLACK, marker="o", markerfacecolor="white", linestyle=""))
        labels.append("start")
    handles += ax.plot(*land.lowest, "+", color=style.BLACK, markersize=13, markeredgewidth=1.3, zorder=5)
    style.legend(ax, handles, [*labels, "minimum"], land.note or title)
    return drawn


def contours(
    runs: Any,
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
    runs: Any,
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
    growth = np.geomspace(1, max(last - frames + 2, 1), frames).round().astype(int) - 1
    counts = np.unique(np.minimum(np.arange(frames) + growth, last))
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    counter = ax.text(0.98, 0.03, "", transform=ax.transAxes, ha="right", bbox=box, zorder=6)

    def show(count: int) -> list[Line2D]:
        for (line, end, kept), trail in zip(drawn, land.trails, strict=True):
            steps = trail.steps[kept[kept <= count]]
            line.set_data(*steps.T)
            end.set_data(*steps[-1:].T)
        counter.set_text(f"update {count:,}")
        return []

    figure: Any = ax.get_figure()
    figure = figure.figure  # of a subfigure, the whole
    if figure.get_layout_engine():  # lay it out once, or it would be slow and shake
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    animation = FuncAnimation(figure, show, [*counts, *[last] * round(fps)], interval=1000 / fps)
    if path is not None:
        FuncAnimation.save(animation, os.fspath(path), PillowWriter(fps), dpi=80)  # type: ignore[arg-type]
    ax.animation = animation  # type: ignore[attr-defined]
    return ax
