"""What lies under the paths: the window on a landscape, and its contours, shaded and with their values."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from gradfit.plot import style
from gradfit.plot.landscape import Landscape

_SHAPE = np.array([1.4, 1.0])  # of the usual axes
_LEVELS = 11
_SAME_PLACE = 1e-4  # paths that stay this near the centre, for its size, give the window no scale
_DIVERGING_REACH = 2.5  # how far a diverging path widens the view, in units of the other paths' extent
_PATH_MARGIN, _CENTRE_MARGIN = 0.1, 0.25  # around them, in the same units
_LIKE_SIZE = 4  # parameters whose ranges are within this factor are drawn to the same scale
_LABEL_ROOM = 0.035  # of the window, about half a label
_LABEL_CANDIDATES, _MOST_POINTS = 80, 800  # on a contour and on a path, whose distances are all compared
_BEND_REACH = 6  # candidates to each side
_LINE_COLOUR, _VALUE_COLOUR = "#a9adb3", "#62666c"
_SHADES = LinearSegmentedColormap.from_list("height", ["#ffffff", "#d5d9df"])  # pale, to set off the paths


class Window(NamedTuple):
    """The corners of a view."""

    low: np.ndarray
    high: np.ndarray

    @property
    def span(self) -> np.ndarray:
        return np.asarray(self.high - self.low)

    def shares(self, places: np.ndarray) -> np.ndarray:
        """The places as shares of the way across and up. Those far outside are brought near."""
        return np.asarray(np.clip((places - self.low) / self.span, -1, 2))


def window(land: Landscape) -> Window:
    """The view of the minima and the paths. Beside sound paths, a diverging one counts while it is near."""
    some_are_sound = not all(each.diverged for each in land.trails)
    whole = [each.steps[:1] if each.diverged and some_are_sound else each.steps for each in land.trails]
    places = np.vstack([land.centre, land.minima, *whole])
    places = places[np.isfinite(places).all(axis=1)]
    if np.allclose(places, land.centre, rtol=_SAME_PLACE, atol=0):
        places = np.array([0 * land.centre, 2 * land.centre])
    reach = _DIVERGING_REACH * np.ptp(places, axis=0)
    for trail in land.trails:
        if trail.diverged:
            near = (abs(trail.steps - land.centre) <= reach).all(axis=1)
            places = np.vstack([places, trail.steps[near]])

    low, high = places.min(axis=0), places.max(axis=0)
    span = np.where(high > low, high - low, np.where(low != 0, abs(low), 1.0))
    low = np.minimum(low - _PATH_MARGIN * span, land.centre - _CENTRE_MARGIN * span)
    high = np.maximum(high + _PATH_MARGIN * span, land.centre + _CENTRE_MARGIN * span)

    # At the same scale, steps are seen to cross the contours squarely.
    scales = (high - low) / _SHAPE
    if land.curve or not scales.max() < _LIKE_SIZE * scales.min():
        return Window(low, high)
    extra = (scales.max() - scales) * _SHAPE / 2
    return Window(low - extra, high + extra)


@np.errstate(all="ignore")
def draw(ax: Axes, land: Landscape, view: Window, values: bool, shade: bool) -> None:
    """Draw the contours or, where there is one variable, the graph."""
    across, up = np.linspace(view.low, view.high, land.detail).T
    ax.grid(False)
    ax.set_xlim(across[0], across[-1])
    style.label(ax, land.names[0], land.names[1], land.note)
    if land.curve:
        ax.plot(across, land.height(across, up), color=style.GREY, linewidth=1.2)
        ax.set_ylim(ax.get_ylim())  # a diverging path must not stretch it
        return
    ax.set_ylim(up[0], up[-1])
    heights = np.ma.masked_invalid(land.height(*np.meshgrid(across, up)))
    levels = round_levels(heights.compressed())
    if not levels:
        return
    if shade:
        shades = _SHADES(np.linspace(0, 1, len(levels) + 1))
        ax.contourf(across, up, heights, levels, colors=shades, extend="both", zorder=0)
    lines = ax.contour(across, up, heights, levels, colors=_LINE_COLOUR, linewidths=0.6, linestyles="solid")
    if values:
        places = _label_places([np.vstack(pieces) for pieces in lines.allsegs if pieces], land, view)
        ax.clabel(lines, fmt=style.short_number, fontsize=7.5, colors=_VALUE_COLOUR, manual=places, zorder=2)


def _label_places(contours: list[np.ndarray], land: Landscape, view: Window) -> list[tuple[float, float]]:
    """A place on each contour that has room for a label, clear of the edges, the paths and other labels."""
    paths = [evenly_along(view.shares(each.steps), _LABEL_ROOM) for each in land.trails]
    taken = np.vstack([view.shares(land.minima), *paths])
    places = []
    for contour in filter(len, contours):
        candidates = contour[:: math.ceil(len(contour) / _LABEL_CANDIDATES)]
        shares = view.shares(candidates)
        to_edge = np.minimum(shares, 1 - shares).min(axis=1)
        room = np.minimum(to_edge, distances_to(taken, shares))
        best = int((room * _straightness(shares)).argmax())
        if room[best] > _LABEL_ROOM:
            places.append(tuple(candidates[best]))
            taken = np.vstack([taken, shares[best]])
    return places


def _straightness(places: np.ndarray) -> np.ndarray:
    """Near 1 where a line runs straight, and near 0 in a hairpin, across which a label would look lost."""
    before, after = np.roll(places, _BEND_REACH, axis=0), np.roll(places, -_BEND_REACH, axis=0)
    chord, back, forth = np.linalg.norm([after - before, places - before, after - places], axis=2)
    return np.asarray(np.nan_to_num(chord / (back + forth)) ** 4)


def evenly_along(places: np.ndarray, gap: float) -> np.ndarray:
    """Points `gap` apart along the line through some places; further apart if the line is very long."""
    places = places[np.isfinite(places).all(axis=1)]
    if not len(places):
        return np.zeros((0, 2))
    travelled = np.r_[0, np.linalg.norm(np.diff(places, axis=0), axis=1).cumsum()]
    stops = np.linspace(0, travelled[-1], min(2 + int(travelled[-1] / gap), _MOST_POINTS))
    return np.column_stack([np.interp(stops, travelled, coordinate) for coordinate in places.T])


def distances_to(targets: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How far each place is from the nearest of the targets."""
    across, up = (places.T[:, :, None] - targets.T[:, None, :]) ** 2
    return np.asarray(np.sqrt((across + up).min(axis=1, initial=np.inf)))


def round_levels(heights: np.ndarray) -> list[float]:
    """Round heights for the contours, or none if the ground is flat.

    They are about evenly spaced in the cube root of the rise, so that a valley's floor gets lines too."""
    if not len(heights):
        return []
    ideal = heights.min() + np.ptp(heights) * np.linspace(0, 1, _LEVELS + 2)[:-1] ** 3
    gaps = np.diff(ideal)
    if not (np.isfinite(gaps) & (gaps > 0)).all():
        return []
    # Rounding to the gap's leading digit moves a level by under half the gap, so they stay in order.
    digits = [-math.floor(math.log10(gap)) for gap in gaps]
    return [round(float(level), count) for level, count in zip(ideal[1:], digits, strict=True)]
