"""The path of a cross-validated penalty: the held-out error and the coefficients, against alpha."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from gradfit.analysis.display import counted, number
from gradfit.analysis.penalty import held_out_errors
from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.model.tuning.coefficients import path_coefficients
from gradfit.model.tuning.results import Tuning
from gradfit.plot import style
from gradfit.plot.subjects import Runs, first_model, position

_NAMED_TERMS = 6  # that have a colour, and a place in the legend
_DRAWN_TERMS = 300  # more would only thicken the grey
_APPROXIMATE = "Approximate: the saved model withholds the true path"
_FAINT = "#b8b8b8"
PATH_HEIGHT = 5.6  # inches, for two panels and a legend
_PANEL_HEIGHTS = (3, 4)
_HEADROOM = 1.3  # times the error of the largest alpha, above which a wildly overfitted end is cut off
_REACH = 2.5  # times the largest coefficient down to the chosen alpha, likewise


def penalty_path(run: Runs, *, target: int | str = 0, ax: Axes | None = None) -> Axes:
    """The held-out error at each alpha that was tried, and below it each term's coefficient.

    The band is one standard error to each side, and the dashed line is the alpha that was chosen.
    Coefficients are per standard deviation of their terms, and the largest at that alpha are named.

    The result is the upper axes; the lower take part of their room."""
    model = first_model(run)
    if not (tuning := model.tuning):
        raise InputError('This picture needs a model whose alpha was chosen: fit with alpha="cv", or a list.')
    j = position(model.layout.targets, target, "target")
    if ax is None:
        figure = style.new_figure()
        figure.set_figheight(PATH_HEIGHT)
        ax = figure.add_subplot()
    panels = [style.axes(ax)]
    if (tuning.alphas > 0).all():
        ax.set_xscale("log")
    else:  # 0 lies a step beyond the least of the others
        ax.set_xscale("symlog", linthresh=tuning.alphas[tuning.alphas > 0].min(initial=1.0))
    _draw_errors(ax, model, tuning)

    coefficients = path_coefficients(model)[:, j]
    has_path = coefficients.size > 0 and np.isfinite(coefficients).all()
    if has_path and (room := ax.get_subplotspec()):
        halves = room.subgridspec(2, 1, height_ratios=_PANEL_HEIGHTS)
        ax.set_subplotspec(halves[0])
        lower = style.axes(ax.figure.add_subplot(halves[1], sharex=ax))
        _draw_coefficients(lower, model, tuning, coefficients)
        ax.set_xlabel("")
        ax.tick_params(labelbottom=False)
        panels.append(lower)
    for panel in panels:
        panel.axvline(tuning.alpha, color=style.GREY, linestyle="--", linewidth=1)
    if ax.get_xscale() == "log":
        style.logarithmic(ax, "x")
    return ax


def _draw_errors(ax: Axes, model: Model, tuning: Tuning) -> None:
    name, errors = held_out_errors(model, tuning.losses)
    low, high = (held_out_errors(model, tuning.losses + side * tuning.std_errors)[1] for side in (-1, 1))
    ax.fill_between(tuning.alphas, low, high, color=style.BLACK, alpha=0.12, linewidth=0)
    ax.plot(tuning.alphas, errors, color=style.BLACK, linewidth=1.7)
    ax.plot(tuning.alpha, errors[tuning.best], "o", color=style.BLACK)
    ceiling = _HEADROOM * errors[0]
    if errors.max() > ceiling:
        ax.set_ylim(errors.min() - (ceiling - errors.min()) / 10, ceiling)
    kept = counted(int(tuning.n_kept[tuning.best]), "term")
    style.label(ax, "alpha", f"held-out {name}", f"alpha {number(tuning.alpha, 3)} keeps {kept}")


def _draw_coefficients(ax: Axes, model: Model, tuning: Tuning, coefficients: np.ndarray) -> None:
    statistics = model.statistics
    values = coefficients * statistics.deviations() if statistics else coefficients
    order = np.lexsort((-abs(values).max(axis=0), -abs(values[tuning.best])))[:_DRAWN_TERMS]
    order = order[values[:, order].any(axis=0)]
    named, others = order[:_NAMED_TERMS], order[_NAMED_TERMS:]
    curves = [np.column_stack([tuning.alphas, values[:, term]]) for term in others]
    ax.add_collection(LineCollection(curves, colors=_FAINT, linewidths=0.7, rasterized=True))
    lines = [ax.plot(tuning.alphas, values[:, term], **style.pen(at))[0] for at, term in enumerate(named)]
    if reach := _REACH * abs(values[: tuning.best + 1]).max():
        low, high = ax.get_ylim()
        ax.set_ylim(max(low, -reach), min(high, reach))
    style.label(ax, "alpha", "coefficient × std. deviation" if statistics else "coefficient")
    if tuning.coefficients is None:
        ax.set_title(_APPROXIMATE, fontsize="small", color=style.GREY)
    if lines:
        names = model.layout.term_names
        style.legend(ax, lines, [names[term] for term in named])
