"""The loss as a surface in three dimensions, with the paths on it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from gradfit.errors import InputError
from gradfit.plot import ground, paths, style
from gradfit.plot.ground import Window
from gradfit.plot.landscape import Landscape, landscape
from gradfit.plot.lettering import as_written
from gradfit.plot.strokes import strokes
from gradfit.plot.subjects import Runs, legend_title

_SPOKES, _RINGS = 48, 14  # of a bowl's mesh
_SHEET_DETAIL = 45  # places along each side of a function's mesh
_RIM = 1.1  # the bowl rises this many times as far as the highest step
_FLATTEST = 1e-3  # of the sharpest curvature: a flatter direction, as of collinear columns, is cut short
_LONGEST_SPOKE, _BISECTIONS = 4.0, 12  # in units of a parabola's own; the rim is then right to a thousandth
_SHADES = LinearSegmentedColormap.from_list("height", ["#fdf6dc", "#c3ccd6"])
_ELEVATION, _SLANT = 38, 20  # degrees above the floor, and round from an axis


def surface(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    *,
    plane: Sequence[int | str] | None = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The bowl of the loss, or the surface of a minimised function, with each run's path on it.

    `plane` is as in `contours`. `ax` must have `projection="3d"`, and its `view_init` turns the picture."""
    if ax is not None and ax.name != "3d":
        raise InputError('A surface needs 3-D axes: pass ax=figure.add_subplot(projection="3d"), or no ax.')
    land = landscape(runs, X, y, plane, target)
    if land.curve:
        raise InputError("With one variable there is no surface. plot.contours draws the graph and the path.")
    if ax is None:
        ax = style.new_figure().add_subplot(projection="3d")
    with np.errstate(all="ignore"):
        _draw(ax, land, legend_title(runs))
    return ax


def _draw(ax: Any, land: Landscape, title: str) -> None:
    """Draw on 3-D axes, for which matplotlib has no types."""
    view = ground.window(land)
    pens = strokes(land.trails, view)
    lifted = []
    for trail, stroke in zip(land.trails, pens, strict=True):
        steps = trail.steps[stroke.updates]
        in_view = ((view.low <= steps) & (steps <= view.high)).all(axis=1)
        lifted.append(_lifted(land, steps[np.logical_and.accumulate(in_view)]))
    across, up = _bowl_mesh(land, view, np.vstack(lifted)[:, 2]) if land.convex else _sheet_mesh(view)
    heights = land.height(across, up)
    heights = np.where(np.isfinite(heights), heights, np.nan)

    ax.grid(False)
    ax.computed_zorder = False  # the paths are seen through the near wall
    mesh = {"edgecolor": "#8b939c", "linewidth": 0.25, "rstride": 1, "cstride": 1}
    ax.plot_surface(across, up, heights, cmap=_SHADES, alpha=0.55, zorder=1, **mesh)
    for points, stroke in zip(lifted, pens, strict=True):
        marked = [at for at in stroke.marked if at < len(points)]
        ax.plot(*points.T, markevery=marked, **stroke.pen)
        ax.plot(*points[-1:].T, **stroke.tip_pen)
        if len(points) > 1:
            ax.plot(*points[:1].T, zorder=4, **paths.START)
    if len(land.minima):
        ax.plot(*_lifted(land, land.minima).T, zorder=5, **paths.MINIMUM)

    ax.view_init(_ELEVATION, _azimuth(land, np.array([np.ptp(across), np.ptp(up)])))
    ax.set_box_aspect((4, 4, 2.4), zoom=1.0)  # or the labels would fall outside the axes
    style.label(ax, land.names[0], land.names[1])
    ax.zaxis.set_rotate_label(False)  # it would be upside down
    ax.set_zlabel(land.height_name, rotation=90, **as_written(land.height_name))
    for axis in (ax.xaxis, ax.yaxis, ax.zaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda value, _: style.short_number(value))
        axis.set_pane_color("#f7f7f7")
    paths.draw_key(ax, land, pens, title)


def _lifted(land: Landscape, places: np.ndarray) -> np.ndarray:
    """The places with their heights, as (places, 3)."""
    return np.column_stack([places, land.height(*places.T) if len(places) else []])


def _azimuth(land: Landscape, span: np.ndarray) -> float:
    """The direction to look from, in degrees, so that the first path comes down the far wall, at a slant."""
    steps = land.trails[0].steps
    across, up = (land.centre - steps[0]) / span if len(steps) else (1.0, 1.0)
    quadrant = math.degrees(math.atan2(up, across)) // 90
    return 90 * quadrant + _SLANT


def _sheet_mesh(view: Window) -> tuple[np.ndarray, np.ndarray]:
    across, up = np.meshgrid(*np.linspace(view.low, view.high, _SHEET_DETAIL).T)
    return across, up


def _bowl_mesh(land: Landscape, view: Window, path_heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rings and spokes about the bottom of a convex loss, out to a level rim above the highest step.

    Cut off square, a long bowl would look like a folded sheet."""

    def rise(moves: np.ndarray) -> np.ndarray:
        return np.asarray(land.height(*(land.centre + moves).T) - land.height(*land.centre[:, None]))

    # The parabola that matches the loss across the window says how to spread the spokes.
    probes = np.array([[1, 0], [0, 1], [1, 1]]) * view.span / 2
    first, second, both = rise(probes) + rise(-probes)
    mixed = (both - first - second) / 2
    curvatures, directions = np.linalg.eigh([[first, mixed], [mixed, second]])
    if not curvatures[-1] > 0:
        return _sheet_mesh(view)
    curvatures = np.maximum(curvatures, _FLATTEST * curvatures[-1])
    highest_step = path_heights.max(initial=-np.inf) - land.height(*land.centre[:, None])[0]
    depth = _RIM * max(highest_step, curvatures[0] / 2)

    angles = np.linspace(0, 2 * np.pi, _SPOKES + 1)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    spokes = (circle * np.sqrt(2 * depth / curvatures)) @ directions.T * view.span / 2
    inside, outside = np.zeros(len(spokes)), np.full(len(spokes), _LONGEST_SPOKE)
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        is_below = rise(spokes * middle[:, None]) < depth
        inside, outside = np.where(is_below, middle, inside), np.where(is_below, outside, middle)
    mesh = land.centre + np.linspace(0, 1, _RINGS + 1)[:, None, None] * spokes * outside[:, None]
    return mesh[..., 0], mesh[..., 1]
