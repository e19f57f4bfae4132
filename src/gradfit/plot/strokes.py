"""How to draw each path, so that all are seen where they overlap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb

from gradfit.plot import style
from gradfit.plot.ground import Window, distances_to, evenly_along
from gradfit.plot.landscape import Trail

_MOST_STEPS = 4000  # drawn for one run

# Distances are shares of the window.
_MARKER_GAP = 0.012  # a shorter step gets no marker, or they would merge into a blot
_TOUCHING, _SHARED_LENGTH = 0.015, 0.1  # a path that stays this near another for this long would hide it
_TANGLE_TURNS, _VISIBLE_STEP = 60, 0.003  # a path that doubles back so often, by such steps, is a tangle
_SHORT_THREAD = 2.5  # a longer one is drawn ever thinner

_THINNEST, _WIDTH_STEP, _WIDEST = 1.4, 2.8, 10.0  # points: a path is that much wider than one on top of it
_TINT = 0.45  # the share of white in a band, which sets off the line on top of it


class Stroke(NamedTuple):
    """How one path is drawn."""

    updates: np.ndarray  # those that the line passes through
    marked: list[int]  # the positions among them that get a marker
    pen: dict[str, Any]

    @property
    def tip_pen(self) -> dict[str, Any]:
        """The properties of the marker at the path's end."""
        size = self.pen["markersize"] + 5
        return self.pen | {"markersize": size, "markeredgecolor": "white", "zorder": self.pen["zorder"] + 1}


def strokes(trails: Sequence[Trail], view: Window) -> list[Stroke]:
    """A stroke for each trail.

    A path that others run along becomes a paler band, which shows on both sides of them. A tangle, such as
    SGD leaves, is a thread below the rest, and so is a diverging path beside sound ones."""
    updates = [_thinned(len(trail.steps)) for trail in trails]
    places = [view.shares(trail.steps[shown]) for trail, shown in zip(trails, updates, strict=True)]
    moves = [np.linalg.norm(np.diff(each, axis=0), axis=1) for each in places]
    lengths = [float(each.sum()) for each in moves]
    some_are_sound = not all(trail.diverged for trail in trails)
    clear = [
        run
        for run, trail in enumerate(trails)
        if not _is_tangle(places[run]) and not (trail.diverged and some_are_sound)
    ]
    clear.sort(key=lambda run: -round(lengths[run], 1))  # the longest on top, where it is thinnest
    depths = _depths({run: evenly_along(places[run], _TOUCHING) for run in clear})
    deepest = max([1, *depths.values()])
    width_step = min(_WIDTH_STEP, (_WIDEST - _THINNEST) / deepest)

    found = []
    for run in range(len(trails)):
        colour = style.pen(run)["color"]
        pen = {"color": colour, "marker": style.marker(run), "markersize": 4, "markerfacecolor": colour}
        pen |= {"markeredgecolor": colour, "markeredgewidth": 0.6, "solid_capstyle": "round"}
        if run not in depths:
            # The longer it is, the thinner and the further back.
            shortness = _SHORT_THREAD / max(lengths[run], _SHORT_THREAD)
            pen |= {"linewidth": 0.5 + 0.7 * shortness, "zorder": 2.1 + 0.3 * shortness}
            found.append(Stroke(updates[run], [], pen))
            continue
        depth = depths[run]
        width = _THINNEST + width_step * depth
        pen |= {"linewidth": width, "zorder": 2.9 - 0.4 * depth / deepest}
        if depth:
            pen |= {"color": _tinted(colour), "markersize": width + 1.5}
        # Marking only some of a crowd of short steps would make them look like a few long ones.
        is_long = moves[run] > _MARKER_GAP * (1 + depth)
        found.append(Stroke(updates[run], (1 + np.flatnonzero(is_long)).tolist(), pen))
    return found


def _thinned(count: int) -> np.ndarray:
    """The positions of the steps to draw: every early one, since those travel, and then fewer and fewer."""
    if count <= _MOST_STEPS:
        return np.arange(count)
    half = _MOST_STEPS // 2
    return np.unique(np.r_[np.arange(half), np.geomspace(half, count - 1, half).round().astype(int)])


def _is_tangle(places: np.ndarray) -> bool:
    moves = np.diff(places, axis=0)
    moves = moves[np.linalg.norm(moves, axis=1) > _VISIBLE_STEP]
    return bool(np.count_nonzero((moves[:-1] * moves[1:]).sum(axis=1) < 0) > _TANGLE_TURNS)


def _depths(courses: dict[int, np.ndarray]) -> dict[int, int]:
    """How many paths are stacked on each one. They come from the top down, as evenly spaced points."""
    depths: dict[int, int] = {}
    for run, course in courses.items():
        depth = 0
        for above, depth_above in depths.items():
            touching = distances_to(courses[above], course) < _TOUCHING
            if _longest_stretch(touching) * _TOUCHING > _SHARED_LENGTH:
                depth = max(depth, depth_above + 1)
        depths[run] = depth
    return depths


def _tinted(colour: str) -> tuple[float, ...]:
    return tuple(_TINT + (1 - _TINT) * part for part in to_rgb(colour))


def _longest_stretch(flags: np.ndarray) -> int:
    """The greatest number of true values in a row."""
    breaks = np.flatnonzero(np.r_[True, ~flags, True])
    return int(np.diff(breaks).max()) - 1
