"""A point for every row: as dots while they can be told apart, and then as a map of their density."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import EngFormatter, NullFormatter

from gradfit.plot import style
from gradfit.rows.block import Block
from gradfit.rows.source import Rows

_DOTS = 10_000
_VECTOR_DOTS = 1000  # more than this are stored as an image in SVG and PDF
_MOST_ROWS = 4_000_000  # beyond this, rows are thinned evenly
_BINS = 130, 90
_DENSITY = LinearSegmentedColormap.from_list("density", ["#a9cfe8", style.BLUE, "#032740"])

Measure = Callable[[Block], list[np.ndarray]]


def _measured(measure: Measure, stride: int, block: Block) -> np.ndarray:
    values = np.array([each[::stride] for each in measure(block)])
    return values[:, block.w[::stride] > 0] if len(block.w) else values


@np.errstate(all="ignore")
def points(rows: Rows, measure: Measure) -> np.ndarray:
    """What `measure` gives for the rows of positive weight, as (quantities, rows)."""
    stride = math.ceil(rows.size.rows / _MOST_ROWS)
    return rows.require_finite(np.hstack(list(rows.map(partial(_measured, measure, stride)))))


def _cells(values: np.ndarray, count: int) -> tuple[np.ndarray, float, float]:
    """Each value's bin, and the bins' two ends. Whole numbers get whole widths, or they would stripe."""
    low, high = float(values.min()), float(values.max())
    width = (high - low) / (count - 1) or max(abs(low), 1.0) / count
    if width > 1 / 3 and (values[:1000] % 1 == 0).all():
        width = float(math.ceil(width))
    cells = ((values - low) / width + 0.5).astype(np.intp)
    return cells, low - width / 2, low + width * (int((high - low) / width + 0.5) + 0.5)


def draw(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str = style.BLUE) -> Any:
    if len(x) <= _DOTS:
        size, alpha = (
            float(np.interp(math.log10(len(x)), [1.5, 4], ends)) for ends in ([26, 4], [0.75, 0.3])
        )
        return ax.scatter(x, y, size, colour, alpha=alpha, linewidths=0, rasterized=len(x) > _VECTOR_DOTS)
    (across, left, right), (up, bottom, top) = _cells(x, _BINS[0]), _cells(y, _BINS[1])
    shape = int(up.max()) + 1, int(across.max()) + 1
    counts = np.bincount(up * shape[1] + across, minlength=shape[0] * shape[1]).reshape(shape)
    image = ax.imshow(
        np.ma.masked_equal(counts, 0),
        _DENSITY,
        LogNorm(1, max(counts.max(), 10)),
        aspect="auto",
        interpolation="nearest",
        origin="lower",
        zorder=1,
        extent=(left, right, bottom, top),
    )
    ax.use_sticky_edges = False
    ax.autoscale()
    bar = ax.figure.colorbar(image, ax=ax, label="rows", pad=0.02, aspect=30, format=EngFormatter(sep=""))
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return image
