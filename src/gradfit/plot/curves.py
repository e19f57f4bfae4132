"""Curves over the course of a descent: its loss and its rate."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradfit.analysis.compare import setting_label
from gradfit.analysis.comparison import EXACT, Comparison
from gradfit.analysis.runs import Optimum
from gradfit.descent.minimize import Minimum
from gradfit.errors import InputError
from gradfit.plot import style
from gradfit.plot.lettering import as_written, lettered
from gradfit.plot.subjects import Runs, Subject, first_model, legend_title, subjects, table_for
from gradfit.schedules import Clock, Plateau

_ALONG = {"epoch": "epoch", "time": "time (seconds)", "updates": "updates"}
_MARKED_BELOW = 30  # points, so that a run of one epoch still shows
_HEADROOM = 1e3  # how far above the other runs a diverging one is followed
_LARGEST_DRAWN = 1e200  # matplotlib's own arithmetic on the axes' limits must not overflow

# An axis is logarithmic if the values on it differ by more than such a factor.
_WIDE_RANGE, _WIDE_ERROR_RANGE = 20, 5
_LONG_RUN = 50  # epochs; shorter runs can be told apart on a linear axis
_LONGEST_TICK = 24  # characters of a run's label
_LEVEL_TICKS = 45  # characters that fit side by side under the axes; more are slanted


def loss(runs: Runs, X: Any = None, y: Any = None, *, x: str = "epoch", ax: Axes | None = None) -> Axes:
    """The loss after each epoch, against `x`: "epoch", "time" or "updates".

    Given the data, or a comparison of descents, it draws the excess loss (J − J*) / J*, which shows the
    approach to the optimum long after J itself looks flat. A `DivergenceError` can stand for its run."""
    if x not in _ALONG:
        raise InputError(f"x must be 'epoch', 'time' or 'updates', not {x!r}.")
    found = subjects(runs)
    optima = _optima(runs, found, X, y)
    curves = [each.history["loss"] for each in found]
    if optima:
        curves = [
            np.maximum(optimum.excess(curve), EXACT) for optimum, curve in zip(optima, curves, strict=True)
        ]
    curves = _within_reach(found, curves)

    ax = style.axes(ax)
    lines = []
    for at, (each, curve) in enumerate(zip(found, curves, strict=True)):
        along = np.arange(1, len(curve) + 1) if x == "epoch" else each.history[x][: len(curve)]
        lines.append(_draw_curve(ax, at, along, curve))
    labels = [each.label for each in found]
    if len(found) == 1 and not optima and "validation_loss" in found[0].history:
        held_out = found[0].history["validation_loss"][: len(along)]
        lines.append(_draw_curve(ax, 1, along, held_out, marker=lines[0].get_marker()))
        labels = ["training", "held out"]

    values = np.concatenate([curve[np.isfinite(curve)] for curve in curves])
    if len(values) and values.max() > _WIDE_RANGE * values.min() > 0:
        style.logarithmic(ax, "y")
    ends = [np.max(line.get_xdata()) for line in lines]
    lengths = [len(each.history["loss"]) for each in found]
    if len(found) > 1 and max(ends) > _WIDE_RANGE * min(ends) and max(lengths) > _LONG_RUN:
        style.logarithmic(ax, "x")

    x_name, y_name = _ALONG[x], "loss J"
    if isinstance(found[0].result, Minimum):
        x_name, y_name = "step" if x == "epoch" else x_name, "f(x)"
    if optima:
        y_name = "excess loss (J − J*) / J*"
    style.label(ax, x_name, y_name, whole_x=x != "time")
    if lengths == [1] and x == "epoch":
        ax.set_xlim(0, 2)
    if any(labels):
        style.legend(ax, lines, labels, legend_title(runs))
    return ax


def _optima(runs: Runs, found: list[Subject], X: Any, y: Any) -> list[Optimum]:
    """The optimum that each run was heading for, or no optima at all if there is no data to find them."""
    if isinstance(runs, Comparison) and runs.optimum:
        return [runs.optimum] * len(found)
    if X is None:
        return []
    by_model: dict[object, Optimum] = {}
    optima = []
    for each in found:
        source = runs if each.result is None else each.result  # a diverged run borrows another's model
        model = first_model(source)
        if model not in by_model:
            by_model[model] = Optimum(table_for(source, X, y), model.settings)
        optima.append(by_model[model])
    return optima


def _within_reach(found: list[Subject], curves: list[np.ndarray]) -> list[np.ndarray]:
    """Cut each diverging curve short once it is far above the others, so that it does not flatten them."""
    peaks = [curve.max() for each, curve in zip(found, curves, strict=True) if each.result is not None]
    starts = [curve[0] for curve in curves]
    ceiling = _HEADROOM * abs(max(peaks + starts)) if peaks else math.inf
    kept = []
    for each, curve in zip(found, curves, strict=True):
        beyond = np.flatnonzero(~(curve <= ceiling))
        if each.result is None and len(beyond):
            curve = curve[: beyond[0] + 1]
        kept.append(np.where(abs(curve) < _LARGEST_DRAWN, curve, np.nan))
    return kept


def _draw_curve(ax: Axes, run: int, x: np.ndarray, y: np.ndarray, **options: Any) -> Line2D:
    options.setdefault("marker", style.marker(run) if len(y) < _MARKED_BELOW else "")
    return ax.plot(x, y, markersize=4.5, **style.pen(run), **options)[0]


def schedule(runs: Runs, *, epochs: int = 100, ax: Axes | None = None) -> Axes:
    """The learning rate in each epoch: as runs used it, or as schedules give it over `epochs` epochs."""
    if isinstance(runs, Mapping):
        given = list(runs.values())
    else:
        given = list(runs) if isinstance(runs, list | tuple) else [runs]
    if any(isinstance(each, Plateau) for each in given):
        raise InputError("Plateau's rates depend on the loss: fit with it, and pass the fitted model.")
    if given and all(callable(each) or isinstance(each, int | float) for each in given):
        clocks = [Clock(each) for each in given]
        labels = [str(name) for name in runs] if isinstance(runs, Mapping) else [*map(setting_label, given)]
        curves = [clock.rates(0, epochs) for clock in clocks]
        unit = "update" if all(clock.per_step for clock in clocks) else "epoch"
    else:
        found = subjects(runs)
        labels = [each.label for each in found]
        curves = [each.history["learning_rate"] for each in found]
        unit = "epoch"

    ax = style.axes(ax)
    lines = [
        _draw_curve(ax, at, np.arange(len(curve)), curve, drawstyle="steps-post")
        for at, curve in enumerate(curves)
    ]
    peaks = [curve.max() for curve in curves]
    if max(peaks) > _WIDE_RANGE * min(peaks) > 0:
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.05 * max(peaks) or 1.0)
    style.label(ax, f"{unit}, from 0", "learning rate", whole_x=True)
    if any(labels):
        style.legend(ax, lines, labels, legend_title(runs))
    return ax


def comparison(runs: Runs, *, ax: Axes | None = None) -> Axes:
    """A result of `compare`: excess loss by epoch for descents; training and held-out error for models."""
    if not isinstance(runs, Comparison) or runs.optimum:
        return loss(runs, ax=ax)
    ax = style.axes(ax)
    places = np.arange(len(runs))
    errors = np.array([[run.train_error for run in runs], [run.held_out_error for run in runs]])
    lines = [
        ax.plot(places, each, marker=style.marker(at), **style.pen(at))[0] for at, each in enumerate(errors)
    ]
    labels = ["training", "held out"]
    if runs.best:
        place, error = runs.runs.index(runs.best), runs.best.held_out_error
        lines += ax.plot(place, error, "o", markersize=13, fillstyle="none", color=style.BLACK)
        labels.append("best")
        finite = errors[np.isfinite(errors)]
        if finite.max() > _WIDE_ERROR_RANGE * finite.min() > 0:
            style.logarithmic(ax, "y")

    names = [lettered(run.label, _LONGEST_TICK) for run in runs]
    lettering = as_written(*names)
    if sum(len(name) + 2 for name in names) > _LEVEL_TICKS:
        lettering |= {"rotation": 35, "ha": "right"}
    ax.set_xticks(places, names, **lettering)
    ax.margins(0.08)
    style.label(ax, runs.varied, runs.error)
    style.legend(ax, lines, labels)
    return ax
