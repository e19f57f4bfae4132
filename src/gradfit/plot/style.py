"""The look that all the pictures share."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from gradfit.analysis.display import width
from gradfit.plot.lettering import as_written, lettered, wrapped

# Okabe and Ito's colours, which stay apart under colour blindness. Dashes and markers repeat the difference.
BLUE, VERMILION, BLACK = "#0072B2", "#D55E00", "#000000"
COLOURS = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", BLACK)
GREY = "#666666"
_DASHES = ("-", (0, (5, 1.5)), (0, (4, 1, 1, 1)), (0, (1, 1)))
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MARKERS = "os^DvPX"
_X_LABEL_CELLS, _Y_LABEL_CELLS = 48, 36  # that fit on one line along each axis
_LEGEND_CELLS_PER_INCH = 16
_LEGEND_HANDLE_CELLS = 7  # the sample of the line, and the gaps beside it


def new_figure(sides: Literal[1, 2] = 1) -> Figure:
    """A pyplot figure with room for one picture, or for two side by side."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(6.4, 4.4) if sides == 1 else (10, 4.2), layout="constrained")


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure, in the shared look."""
    if ax is None:
        ax = new_figure().add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def pen(run: int) -> dict[str, Any]:
    """The properties of the line of the run with this number."""
    return {"color": COLOURS[run % len(COLOURS)], "linestyle": _DASHES[run % len(_DASHES)], "linewidth": 1.7}


def marker(run: int) -> str:
    return _MARKERS[run % len(_MARKERS)]


def short_number(value: float) -> str:
    """A round number in few characters, such as 0.52, 250k or 1.2M."""
    if 1e3 <= abs(value) < 1e12:
        power = int(math.log10(abs(value)) // 3)
        return f"{value / 1000**power:.10g}{' kMB'[power]}".replace("-", "−")
    return f"{value + 0.0:.10g}".replace("-", "−")


class _Compact(ScalarFormatter):
    """Ticks such as 250k and 1.2M, where matplotlib would put a power of ten in a corner."""

    def _is_compact(self) -> bool:
        """False if the ticks are small, huge, or too close to differ in their first digits."""
        low, high = self.axis.get_view_interval() if self.axis else (0, 0)
        largest = max(abs(low), abs(high))
        return bool(1e4 <= largest < 1e12 and abs(high - low) >= largest / 100)

    def __call__(self, x: float, pos: int | None = None) -> str:
        return short_number(x) if self._is_compact() else super().__call__(x, pos)

    def get_offset(self) -> str:
        return "" if self._is_compact() else super().get_offset()


def _logarithmic_tick(value: float, position: float) -> str:
    """A tick such as 0.02, 10⁻⁶ or 2×10⁸."""
    if 1e-3 <= value < 1e5:
        return f"{value:,g}"
    digit, exponent = f"{value:.0e}".split("e")
    power = "10" + str(int(exponent)).translate(_RAISED)
    return power if digit == "1" else f"{digit}×{power}"


def logarithmic(ax: Axes, which: Literal["x", "y"], amounts: bool = False) -> None:
    """Make an axis logarithmic, with ticks in plain text, which is far quicker to set than formulas.

    `amounts` are written as on a linear axis, and not as powers of ten."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=7))
    axis.set_major_formatter((lambda value, position: short_number(value)) if amounts else _logarithmic_tick)
    axis.set_minor_locator(NullLocator())


def label(ax: Axes, x: str, y: str, title: str = "", whole_x: bool = False) -> None:
    """Name the axes, and give linear ones compact ticks: along x whole numbers only, with `whole_x`."""
    x, y = wrapped(x, _X_LABEL_CELLS), wrapped(y, _Y_LABEL_CELLS)
    ax.set_xlabel(x, **as_written(x))
    ax.set_ylabel(y, **as_written(y))
    if title:
        ax.set_title(title, fontsize="medium", color=GREY, **as_written(title))
    for axis in (ax.xaxis, ax.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(_Compact())
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole_x and axis is ax.xaxis))


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
    """Put a legend above the axes, where it can cover nothing. It takes over the axes' title."""
    shown = [lettered(each) for each in labels]
    heading = title or ax.get_title()
    ax.set_title("")
    box = ax.legend(
        handles,
        [""] * len(shown),  # set below: matplotlib would leave out a label that starts with _
        loc="lower center",
        bbox_to_anchor=(0.5, 1.0),
        ncols=_legend_columns(ax, shown),
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        title=heading or None,
    )
    box.get_title().update(as_written(heading) | {"color": GREY})
    for text, words in zip(box.get_texts(), shown, strict=True):
        text.update(as_written(words) | {"text": words})


def _legend_columns(ax: Axes, labels: Sequence[str]) -> int:
    """The number of columns that puts the labels on the fewest lines, within the width of the axes."""
    inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    widths = np.array([width(each) + _LEGEND_HANDLE_CELLS for each in labels])
    for lines in range(1, len(labels) + 1):
        columns = math.ceil(len(labels) / lines)
        if sum(column.max() for column in np.array_split(widths, columns)) <= inches * _LEGEND_CELLS_PER_INCH:
            return columns
    return 1
