"""Curves over the course of a descent: its loss and its rate."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gradfit.analysis.compare import setting_label
from gradfit.analysis.comparison import EXACT, Comparison
from gradfit.analysis.runs import Optimum
from gradfit.descent.minimize import Minimum
from gradfit.errors import InputError
from gradfit.plot import style
from gradfit.plot.lettering import as_written, lettered
from gradfit.plot.subjects import first_model, legend_title, subjects, table_for
from gradfit.schedules import Clock, Plateau

_ALONG = {"epoch": "epoch", "time": "time (seconds)", "updates": "updates"}
_MARKED_BELOW = 30  # points, so that a run of one epoch still shows
_HEADROOM = 1e3  # how far above the other runs a diverging one is followed


def loss(runs: Any, X: Any = None, y: Any = None, *, x: str = "epoch", ax: Axes | None = None) -> Axes:
    """The loss after each epoch, against `x`: "epoch", "time" or "updates".

    Given the data, or a comparison of descents, it draws the excess loss (J − J*) / J*, which shows the
    approach to the optimum long after J itself looks flat. A `DivergenceError` can stand for its run."""
    if x not in _ALONG:
        raise InputError(f"x must be 'epoch', 'time' or 'updates', not {x!r}.")
    found = subjects(runs)
    if isinstance(runs, Comparison) and runs.optimum:
        values = [np.maximum(runs.optimum.excess(each.history["loss"]), EXACT) for each in found]
    elif X is not None:
        values, optima = [], dict[object, Optimum]()
        for each in found:
            own = runs if each.result is None else each.result
            if (model := first_model(own)) not in optima:
                optima[model] = Optimum(table_for(own, X, y), model.settings)
            values.append(np.maximum(optima[model].excess(each.history["loss"]), EXACT))
    else:
        values = [each.history["loss"] for each in found]
    excess = X is not None or bool(isinstance(runs, Comparison) and runs.optimum)
    sound = [curve.max() for each, curve in zip(found, values, strict=True) if each.result is not None]
    top = max([*sound, *(curve[0] for curve in values)]) if sound else math.inf

    ax, lines, shown = style.axes(ax), [], []
    for at, (each, curve) in enumerate(zip(found, values, strict=True)):
        along = np.arange(1, len(curve) + 1) if x == "epoch" else each.history[x]
        if each.result is None:
            curve = curve[: 1 + np.argmax(np.r_[~(curve <= _HEADROOM * abs(top)), True])]
        curve = np.where(abs(curve) < 1e200, curve, np.nan)
        mark = style.marker(at) if len(curve) < _MARKED_BELOW else ""
        lines += ax.plot(along[: len(curve)], curve, marker=mark, markersize=4.5, **style.pen(at))
        if "validation_loss" in each.history and not excess and len(found) == 1:
            lines += ax.plot(
                along, each.history["validation_loss"], marker=mark, markersize=4.5, **style.pen(1)
            )
        shown.append(curve[np.isfinite(curve)])
    drawn = np.concatenate(shown)
    if len(drawn) and drawn.min() > 0 and drawn.max() > 20 * drawn.min():
        style.logarithmic(ax, "y")
    ends = [np.max(line.get_xdata()) for line in lines]
    lengths = [len(each.history["loss"]) for each in found]
    if len(found) > 1 and max(ends) > 20 * min(ends) and max(lengths) > 50:
        style.logarithmic(ax, "x")
    general = isinstance(found[0].result, Minimum)
    name = "excess loss (J − J*) / J*" if excess else "f(x)" if general else "loss J"
    style.label(ax, "step" if general and x == "epoch" else _ALONG[x], name, whole_x=x != "time")
    if lengths == [1] and x == "epoch":
        ax.set_xlim(0, 2)
    labels = [each.label for each in found] if len(lines) == len(found) else ["training", "held out"]
    if any(labels):
        style.legend(ax, lines, labels, legend_title(runs))
    return ax


def schedule(runs: Any, *, epochs: int = 100, ax: Axes | None = None) -> Axes:
    """The learning rate in each epoch: as runs used it, or as schedules give it over `epochs` epochs."""
    given = list(
        runs.values() if isinstance(runs, Mapping) else runs if isinstance(runs, list | tuple) else [runs]
    )
    if any(isinstance(each, Plateau) for each in given):
        raise InputError("Plateau's rates depend on the loss: fit with it, and pass the fitted model.")
    per_step = False
    if given and all(callable(each) or isinstance(each, int | float) for each in given):
        clocks = [Clock(each) for each in given]
        labels = [str(name) for name in runs] if isinstance(runs, Mapping) else [*map(setting_label, given)]
        rates, per_step = (
            [clock.rates(0, epochs) for clock in clocks],
            all(clock.per_step for clock in clocks),
        )
    else:
        found = subjects(runs)
        labels, rates = [each.label for each in found], [each.history["learning_rate"] for each in found]
    ax, lines = style.axes(ax), []
    for at, curve in enumerate(rates):
        mark = style.marker(at) if len(curve) < _MARKED_BELOW else ""
        lines += ax.plot(curve, drawstyle="steps-post", marker=mark, markersize=4.5, **style.pen(at))
    peaks = [curve.max() for curve in rates]
    if max(peaks) > 20 * min(peaks) > 0:
        style.logarithmic(ax, "y")
    else:
        ax.set_ylim(0, 1.05 * max(peaks) or 1.0)
    style.label(ax, f"{'update' if per_step else 'epoch'}, from 0", "learning rate", whole_x=True)
    if any(labels):
        style.legend(ax, lines, labels, legend_title(runs))
    return ax


def comparison(runs: Any, *, ax: Axes | None = None) -> Axes:
    """A result of `compare`: excess loss by epoch for descents; training and held-out error for models."""
    if not isinstance(runs, Comparison) or runs.optimum:
        return loss(runs, ax=ax)
    ax, places = style.axes(ax), np.arange(len(runs))
    errors = np.array([[run.train_error for run in runs], [run.held_out_error for run in runs]])
    lines = [
        ax.plot(places, each, marker=style.marker(at), **style.pen(at))[0] for at, each in enumerate(errors)
    ]
    if best := runs.best:
        ring = {"marker": "o", "markersize": 13, "fillstyle": "none", "linestyle": "", "color": style.BLACK}
        lines += ax.plot(runs.runs.index(best), best.held_out_error, **ring)  # type: ignore[arg-type]
        finite = errors[np.isfinite(errors)]
        if finite.max() > 5 * finite.min() > 0:
            style.logarithmic(ax, "y")
    names = [lettered(run.label, 24) for run in runs]
    slant: dict[str, Any] = (
        {"rotation": 35, "ha": "right"} if sum(len(name) + 2 for name in names) > 45 else {}
    )
    ax.set_xticks(places, names, **slant, **as_written(*names))
    ax.margins(0.08)
    style.label(ax, runs.varied, runs.error)
    style.legend(ax, lines, ["training", "held out", "best"][: len(lines)])
    return ax
