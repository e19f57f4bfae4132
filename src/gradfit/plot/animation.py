"""Paths that grow step by step: as a GIF, in a window, or in a notebook."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradfit.errors import InputError
from gradfit.plot import paths, style
from gradfit.plot.landscape import Descent, Fits, fits_of, landscape, of_fits
from gradfit.plot.replay import model_at
from gradfit.plot.section import section_of
from gradfit.plot.subjects import Runs, legend_title, require_count

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation

_GIF_DPI = 80
_SWINGS_IN_VIEW = 10  # the axes make room for the line at the first steps, which overshoot most
_LINE_PEN: dict[str, Any] = {"linewidth": 2.2}


class _MovingLines:
    """The rows, and each run's line or curve as it stands after some number of updates."""

    def __init__(self, ax: Axes, fits: Fits) -> None:
        self._section = section_of(fits.optimum.model, fits.table.rows, None, fits.target)
        self._section.draw_rows(ax, style.GREY)
        self._section.label(ax)
        self._lines = []
        for run, each in enumerate(fits.descents):
            if len(each.path):
                for count in range(_SWINGS_IN_VIEW):
                    ax.update_datalim(np.column_stack([self._section.grid, self._curve(each, count)]))
                last = self._curve(each, len(each.path))
                (line,) = ax.plot(self._section.grid, last, **style.pen(run) | _LINE_PEN)
                self._lines.append((each, line))

    def _curve(self, run: Descent, count: int) -> np.ndarray:
        return self._section.curve(model_at(run.model, run.path[min(count, len(run.path) - 1)]))

    def show(self, count: int) -> None:
        for run, line in self._lines:
            line.set_ydata(self._curve(run, count))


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
    values: bool = True,
    shade: bool = True,
    fit_ax: Axes | None = None,
    ax: Axes | None = None,
) -> Axes:
    """`contours`, with the paths growing update by update, ever faster. It writes a GIF to `path`.

    It plays by itself in a notebook or a window. The axes' `animation` is matplotlib's own, whose
    `to_jshtml()` gives a player with buttons. On `fit_ax`, other axes of the same figure, each run's line
    moves among the rows."""
    from matplotlib.animation import FuncAnimation

    if isinstance(X, str | os.PathLike) and y is None:  # a result of compare or minimize needs no data
        X, path = None, X
    require_count("frames", frames, 2)
    if not fps > 0:
        raise InputError(f"fps must be above 0, not {fps!r}.")
    if path is not None:
        _require_animated_format(path)
    if fit_ax is None:
        land, moving_lines = landscape(runs, X, y, plane, target), None
    elif ax is None or ax.get_figure(root=True) is not fit_ax.get_figure(root=True):
        raise InputError("fit_ax and ax must be two axes of the same figure, as from plt.subplots(1, 2).")
    else:
        fits = fits_of(runs, X, y, target)
        land, moving_lines = of_fits(fits, plane), _MovingLines(style.axes(fit_ax), fits)
    ax = style.axes(ax)
    drawn = paths.draw(ax, land, legend_title(runs), values, shade)
    last = max(len(each.steps) for each in land.trails) - 1
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    counter = ax.text(0.98, 0.03, "", transform=ax.transAxes, ha="right", bbox=box, zorder=6)

    def show(count: int) -> list[Line2D]:
        for (line, tip, stroke), trail in zip(drawn, land.trails, strict=True):
            steps = trail.steps[stroke.updates[stroke.updates <= count]]
            line.set_data(*steps.T)
            line.set_markevery([at for at in stroke.marked if at < len(steps)])
            tip.set_data(*steps[-1:].T)
        if moving_lines:
            moving_lines.show(count)
        counter.set_text(f"update {count:,}")
        return []

    figure: Any = ax.get_figure(root=True)
    if figure.get_layout_engine():  # lay it out once, or it would be slow and shake
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
    pause = [last] * round(fps)  # a second on the finished picture
    animation = FuncAnimation(figure, show, [*_frame_updates(last, frames), *pause], interval=1000 / fps)
    if path is not None:
        _save(animation, fps, path)
    ax.animation = animation  # type: ignore[attr-defined]
    # A notebook shows each new figure by this method, if it gives anything.
    figure._repr_html_ = lambda: _as_html(animation, fps)
    return ax


def _require_animated_format(path: str | os.PathLike[str]) -> None:
    """Refuse a name that Pillow, which writes the frames, knows no moving picture by."""
    from PIL import Image

    if Image.registered_extensions().get(Path(path).suffix.lower()) not in Image.SAVE_ALL:
        raise InputError(
            f"Cannot write {os.fspath(path)}: animate writes a GIF, so end the name in .gif. For a video, "
            "leave out the path and call the result's animation.save, which needs ffmpeg."
        )


def _frame_updates(last: int, frames: int) -> np.ndarray:
    """The update that each frame shows: its own number, plus a part that grows geometrically."""
    growth = np.geomspace(1, max(last - frames + 2, 1), frames).round().astype(int) - 1
    return np.unique(np.minimum(np.arange(frames) + growth, last))


def _save(animation: "FuncAnimation", fps: float, path: str | os.PathLike[str]) -> None:
    from matplotlib.animation import PillowWriter

    animation.save(os.fspath(path), PillowWriter(fps), dpi=_GIF_DPI)  # type: ignore[arg-type]


def _as_html(animation: "FuncAnimation", fps: float) -> str:
    """The animation as an embedded GIF, which needs no script, and so plays in an untrusted notebook too."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "descent.gif")
        _save(animation, fps, file)
        encoded = base64.b64encode(file.read_bytes()).decode("ascii")
    return f'<img alt="The descent, update by update" src="data:image/gif;base64,{encoded}">'
