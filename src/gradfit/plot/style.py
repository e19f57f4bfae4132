"""The look that all the pictures share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from gradfit.analysis.display import width
from gradfit.plot.lettering import as_written, lettered, wrapped

# Okabe and Ito's colours, which stay apart under colour blindness. Dashes and markers repeat the difference.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
)
GREY = "#666666"
_DASHES = ("-", (0, (5, 1.5)), (0, (4, 1, 1, 1)), (0, (1, 1)))
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MARKERS = "os^DvPX"


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 4.4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def pen(run: int) -> dict[str, Any]:
    return {"color": COLOURS[run % len(COLOURS)], "linestyle": _DASHES[run % len(_DASHES)], "linewidth": 1.7}


def marker(run: int) -> str:
    return _MARKERS[run % len(_MARKERS)]


class _Compact(ScalarFormatter):
    """Ticks such as 250k and 1.2M, where matplotlib would put a power of ten in a corner."""

    def _unit(self) -> tuple[float, str] | None:
        low, high = self.axis.get_view_interval() if self.axis else (0, 0)
        largest = max(abs(low), abs(high))
        if not 1e4 <= largest < 1e12 or abs(high - low) < largest / 100:
            return None
        power = int(math.log10(largest) // 3)
        return 1000.0**power, " kMB"[power]

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not (unit := self._unit()):
            return super().__call__(x, pos)
        return self.fix_minus(f"{x / unit[0]:g}{unit[1]}") if x else "0"

    def get_offset(self) -> str:
        return "" if self._unit() else super().get_offset()


def _power(value: float, _: float) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:,g}"
    digit, exponent = f"{value:.0e}".split("e")
    return f"{digit}×" * (digit != "1") + "10" + str(int(exponent)).translate(_RAISED)


def logarithmic(ax: Axes, which: str) -> None:
    """With ticks in plain text, which is far quicker to set than formulas."""
    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=7))
    axis.set_major_formatter(_power)
    axis.set_minor_locator(NullLocator())


def label(ax: Axes, x: str, y: str, title: str = "", whole_x: bool = False) -> None:
    x, y = wrapped(x, 48), wrapped(y, 36)
    ax.set_xlabel(x, **as_written(x))
    ax.set_ylabel(y, **as_written(y))
    if title:
        ax.set_title(title, fontsize="medium", color=GREY, **as_written(title))
    for axis in (ax.xaxis, ax.yaxis):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(_Compact())
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole_x and axis is ax.xaxis))


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], title: str = "") -> None:
    """Above the axes, where it can cover nothing."""
    shown = [lettered(each) for each in labels]
    room = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi * 16  # characters
    widths = np.array([width(each) + 7 for each in shown])
    tries = (math.ceil(len(shown) / lines) for lines in range(1, len(shown) + 1))
    columns = next((n for n in tries if sum(part.max() for part in np.array_split(widths, n)) <= room), 1)
    heading = title or ax.get_title()
    ax.set_title("")
    box = ax.legend(
        handles,
        [""] * len(shown),
        loc="lower center",
        bbox_to_anchor=(0.5, 1.0),
        ncols=columns,
        frameon=False,
        fontsize="small",
        columnspacing=1.2,
        title=heading or None,
    )
    box.get_title().update(as_written(heading) | {"color": GREY})
    for text, words in zip(box.get_texts(), shown, strict=True):
        text.update(as_written(words) | {"text": words})
