"""A point for every row: as dots while they can be told apart, and then as a map of their density."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import EngFormatter, NullFormatter

from gradfit.plot import style
from gradfit.rows.block import Block
from gradfit.rows.source import Rows

_DOTS = 10_000  # more than this hide each other
_VECTOR_DOTS = 1000  # more than this are stored as an image in SVG and PDF
_MOST_ROWS = 4_000_000  # beyond this, rows are thinned evenly
_BINS_ACROSS, _BINS_UP = 130, 90
_WHOLE_WIDTHS_FROM = 1 / 3  # bins narrower than this leave clear gaps between whole numbers, and not stripes
_VALUES_CHECKED = 1000  # to tell whether they are whole numbers

# Dots get smaller and fainter as their number grows from about 30 to 10,000.
_LOG_COUNTS, _DOT_AREAS, _DOT_OPACITIES = (1.5, 4), (26, 4), (0.75, 0.3)
_DENSITY = LinearSegmentedColormap.from_list("density", ["#a9cfe8", style.BLUE, "#032740"])

Measure = Callable[[Block], list[np.ndarray]]


def _measured(measure: Measure, stride: int, block: Block) -> np.ndarray:
    values = np.array([each[::stride] for each in measure(block)])
    return values if block.weight is None else values[:, block.weight[::stride] > 0]


@np.errstate(all="ignore")
def points(rows: Rows, measure: Measure) -> np.ndarray:
    """What `measure` gives for the rows of positive weight, as (quantities, rows)."""
    stride = math.ceil(rows.size.rows / _MOST_ROWS)
    return rows.require_finite(np.hstack(list(rows.map(partial(_measured, measure, stride)))))


def _binned(values: np.ndarray, count: int) -> tuple[np.ndarray, float, float]:
    """Each value's bin, and the bins' two ends. Whole numbers get whole widths, or they would stripe."""
    low, high = float(values.min()), float(values.max())
    width = (high - low) / (count - 1) if high > low else max(abs(low), 1.0) / count
    if width > _WHOLE_WIDTHS_FROM and (values[:_VALUES_CHECKED] % 1 == 0).all():
        width = float(math.ceil(width))
    bins = ((values - low) / width + 0.5).astype(np.intp)  # the first is centred on the lowest value
    last_bin = int((high - low) / width + 0.5)
    return bins, low - width / 2, low + width * (last_bin + 0.5)


def draw(
    ax: Axes, x: np.ndarray, y: np.ndarray, colour: str = style.BLUE, log_x: bool = False, log_y: bool = False
) -> None:
    """Draw the points as dots of `colour` or, if there are too many, as a map."""
    if len(x) > _DOTS:
        _draw_density(ax, x, y, log_x, log_y)
    else:
        _draw_dots(ax, x, y, colour)
    if log_x:
        style.logarithmic(ax, "x", amounts=True)
    if log_y:
        style.logarithmic(ax, "y", amounts=True)


def _draw_dots(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    area = float(np.interp(math.log10(len(x)), _LOG_COUNTS, _DOT_AREAS))
    opacity = float(np.interp(math.log10(len(x)), _LOG_COUNTS, _DOT_OPACITIES))
    ax.scatter(x, y, area, colour, alpha=opacity, linewidths=0, rasterized=len(x) > _VECTOR_DOTS)


def _draw_density(ax: Axes, x: np.ndarray, y: np.ndarray, log_x: bool, log_y: bool) -> None:
    across, left, right = _binned(np.log(x) if log_x else x, _BINS_ACROSS)
    up, bottom, top = _binned(np.log(y) if log_y else y, _BINS_UP)
    height, width = int(up.max()) + 1, int(across.max()) + 1
    counts = np.bincount(up * width + across, minlength=height * width).reshape(height, width)
    cells, norm = np.ma.masked_equal(counts, 0), LogNorm(1, max(counts.max(), 10))
    image: ScalarMappable
    if log_x or log_y:  # an image's cells would all be equally wide
        xs, ys = np.linspace(left, right, width + 1), np.linspace(bottom, top, height + 1)
        edges = np.exp(xs) if log_x else xs, np.exp(ys) if log_y else ys
        image = ax.pcolormesh(*edges, cells, cmap=_DENSITY, norm=norm, zorder=1, rasterized=True)
    else:
        extent = left, right, bottom, top
        image = ax.imshow(
            cells,
            _DENSITY,
            norm,
            aspect="auto",
            interpolation="nearest",
            origin="lower",
            zorder=1,
            extent=extent,
        )
    ax.use_sticky_edges = False  # leave the same margins as dots would
    ax.autoscale()
    bar = ax.figure.colorbar(image, ax=ax, label="rows", pad=0.02, aspect=30, format=EngFormatter(sep=""))
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
