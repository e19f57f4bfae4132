"""Curves over the course of a descent: its loss and its rate."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from gradfit.analysis.comparing.comparison import EXACT, Comparison
from gradfit.analysis.comparing.plan import setting_label
from gradfit.analysis.optimum import Optimum, chosen_settings
from gradfit.descent.minimize import Minimum
from gradfit.errors import InputError
from gradfit.plot import style
from gradfit.plot.lettering import as_written, lettered
from gradfit.plot.replay import model_at
from gradfit.plot.subjects import (
    Runs,
    Subject,
    first_descent,
    legend_title,
    require_count,
    subjects,
    table_to_refit,
)
from gradfit.schedules import Clock, Plateau

_ALONG = {"epoch": "epoch", "time": "time (seconds)", "updates": "updates"}
_MARKED_BELOW = 30  # points, so that a run of one epoch still shows
_LOGARITHMIC_HEADROOM, _PLAIN_HEADROOM = 1e3, 2.0  # how far above the other runs a diverging one is followed
_LONE_HEADROOM = 30.0  # and above its start, if alone: any further, and a plain axis shows its rise as flat
_LARGEST_DRAWN = 1e200  # matplotlib's own arithmetic on the axes' limits must not overflow

# An axis is logarithmic if the values on it differ by more than such a factor.
_WIDE_RANGE, _WIDE_ERROR_RANGE = 20, 5
_LONG_RUN = 50  # epochs; shorter runs can be told apart on a linear axis
_LONGEST_TICK = 24  # characters of a run's label
_LEVEL_TICKS = 45  # characters that fit side by side under the axes; more are slanted


class _Curve(NamedTuple):
    """A run's loss, and the epochs, times or updates at which it had each value."""

    along: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, run: Subject, x: str) -> "_Curve":
        values = run.history["loss"]
        return cls(np.arange(1, len(values) + 1) if x == "epoch" else run.history[x], values)

    def after(self, start: float | None) -> "_Curve":
        """The curve with the loss before the first step in front, if that is known."""
        return self if start is None else _Curve(np.r_[0, self.along], np.r_[start, self.values])

    def until(self, ceiling: float) -> "_Curve":
        """The curve up to its first value above `ceiling`, with gaps for values too large to draw."""
        beyond = np.flatnonzero(~(self.values <= ceiling))
        end = beyond[0] + 1 if len(beyond) else len(self.values)
        return _Curve(
            self.along[:end], np.where(abs(self.values) < _LARGEST_DRAWN, self.values, np.nan)[:end]
        )


def loss(
    runs: Runs,
    X: Any = None,
    y: Any = None,
    *,
    x: str = "epoch",
    excess: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The loss after each epoch, against `x`: "epoch", "time" or "updates".

    Given the data, or a comparison of descents, it draws the excess loss (J − J*) / J*, which shows the
    approach to the optimum long after J itself looks flat. With `excess=False` it draws J itself, on plain
    axes and from the start, before the first step; for a fit, that takes the data too."""
    if x not in _ALONG:
        raise InputError(f"x must be 'epoch', 'time' or 'updates', not {x!r}.")
    found = subjects(runs)
    optima = _optima(runs, found, X, y)
    curves = [_Curve.of(each, x) for each in found]
    is_excess = bool(excess and optima)
    if is_excess:
        curves = [
            _Curve(along, np.maximum(optimum.excess(values), EXACT))
            for optimum, (along, values) in zip(optima, curves, strict=True)
        ]
    elif not excess:
        starts = [_starting_loss(each, optima[at] if optima else None) for at, each in enumerate(found)]
        curves = [curve.after(start) for curve, start in zip(curves, starts, strict=True)]
    ceiling = _ceiling(found, curves, logarithmic=excess)
    curves = [
        curve.until(ceiling if each.diverged else math.inf) for each, curve in zip(found, curves, strict=True)
    ]

    ax = style.axes(ax)
    lines = [_draw_curve(ax, at, *curve) for at, curve in enumerate(curves)]
    for each, line, curve in zip(found, lines, curves, strict=True):
        if each.diverged and len(found) > 1 and np.isfinite(curve.values).sum() > 1:
            line.set_marker("")  # it was cut short, and is too steep to have room for them
    labels = [each.label for each in found]
    if len(found) == 1 and not is_excess and "validation_loss" in found[0].history:
        held_out = _Curve.of(found[0], x).along, found[0].history["validation_loss"]
        lines.append(_draw_curve(ax, 1, *held_out, marker=lines[0].get_marker()))
        labels = ["training", "held out"]
    if excess:
        _scale_to_fit(ax, found, curves)
    else:
        bottom, top = ax.get_ylim()
        ax.set_ylim(0 if optima else bottom, min(top, ceiling))
        if len({each.loss for each in optima}) == 1:
            lines.append(ax.axhline(optima[0].loss, color=style.BLACK, linestyle=":", linewidth=1.2))
            labels = [*(label or "J" for label in labels), "lowest possible, J*"]

    x_name, y_name = _ALONG[x], "loss J"
    if isinstance(found[0].result, Minimum):
        x_name, y_name = "step" if x == "epoch" else x_name, "f(x)"
    if is_excess:
        y_name = "excess loss (J − J*) / J*"
    style.label(ax, x_name, y_name, whole_x=x != "time")
    if len(curves) == len(curves[0].along) == 1 and x == "epoch":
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
    optima: list[Optimum] = []
    for each in found:
        source = each.result or runs  # a run that left only its history borrows another's model
        model = first_descent(source)
        optima.append(Optimum(table_to_refit(source, X, y), chosen_settings(model)))
    return optima


def _starting_loss(run: Subject, optimum: Optimum | None) -> float | None:
    """The loss before the first step, or None if that is not known."""
    if isinstance(run.result, Minimum):
        return run.result.function.start.value
    if optimum is None or run.result is None or run.result.start is None:
        return None
    return optimum.loss_of(model_at(run.result, run.result.start))


def _ceiling(found: list[Subject], curves: list[_Curve], logarithmic: bool) -> float:
    """How far up a diverging curve is followed, so that it does not flatten the others."""
    peaks = [curve.values.max() for each, curve in zip(found, curves, strict=True) if not each.diverged]
    starts = [curve.values[0] for curve in curves if math.isfinite(curve.values[0])]
    if len(peaks) == len(found) or (logarithmic and not peaks):
        return math.inf
    headroom = _PLAIN_HEADROOM if peaks else _LONE_HEADROOM
    if logarithmic:
        headroom = _LOGARITHMIC_HEADROOM
    return headroom * float(abs(max(peaks + starts, default=0.0))) or math.inf


def _scale_to_fit(ax: Axes, found: list[Subject], curves: list[_Curve]) -> None:
    """Make each axis logarithmic if the curves differ widely along it."""
    values = np.concatenate([curve.values[np.isfinite(curve.values)] for curve in curves])
    if len(values) and values.max() > _WIDE_RANGE * values.min() > 0:
        style.logarithmic(ax, "y")
    ends = [curve.along[-1] for each, curve in zip(found, curves, strict=True) if not each.diverged]
    longest = max(len(curve.along) for curve in curves)
    if ends and max(ends) > _WIDE_RANGE * min(ends) and longest > _LONG_RUN:
        style.logarithmic(ax, "x")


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
        require_count("epochs", epochs, 1)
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
