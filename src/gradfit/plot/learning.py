"""Learning curves: a model's error as it is given more and more rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from gradfit.analysis.validation.folds import Folds
from gradfit.model.model import Model
from gradfit.plot import style
from gradfit.plot.subjects import (
    Runs,
    first_model,
    legend_title,
    require_count,
    subjects,
    table_to_refit,
)
from gradfit.problem.settings import Settings

_FEWEST_ROWS = 3  # a line passes exactly through two
_SMALLEST_SHARE = 1e-3  # of a large table
_HEADROOM = 3  # the axis ends at this many times the largest error that a model has with all the rows


def learning_curve(
    runs: Runs, X: Any = None, y: Any = None, *, points: int = 12, ax: Axes | None = None
) -> Axes:
    """Training and held-out error against the number of rows fitted, for each model's settings.

    Curves that meet at a high error call for a more flexible model, and a gap between them for more rows or a
    penalty. Each of the `points` is a mean over the folds that `compare` uses. Where those go by a
    date, it is measured on the latest alone."""
    require_count("points", points, 2)
    first_model(runs)  # which refuses runs that have none
    fitted = [each for each in subjects(runs) if isinstance(each.result, Model) and not each.diverged]
    models = [(each.label, each.result) for each in fitted if isinstance(each.result, Model)]
    variants = [_seeded(model.settings) for _, model in models]
    # A formula's features are its own, so each model has its table.
    tables = [
        (each.source or table_to_refit(runs, X, y)) if X is None else table_to_refit(each.result, X, y)
        for each in fitted
    ]
    of_models = [Folds(table, variants, equal_sizes=True) for table in tables]
    folds = of_models[0]
    shares = np.geomspace(max(_FEWEST_ROWS / folds.training_rows, _SMALLEST_SHARE), 1, points)

    ax = style.axes(ax)
    lines, labels, final_errors = [], [], []
    for at, (label, model) in enumerate(models):
        found = [of_models[at].on_share(model.layout, variants[at], share) for share in shares]
        counts, training, held_out = np.transpose(found)
        pen: dict[str, Any] = {"color": style.pen(at)["color"], "marker": style.marker(at), "markersize": 4.5}
        lines += ax.plot(counts, training, linestyle="--", markerfacecolor="white", **pen)
        if len(models) == 1:
            pen["color"] = style.VERMILION
        lines += ax.plot(counts, held_out, **pen)
        labels += [f"{label}, {side}" if label else side for side in ("training", "held out")]
        final_errors += [training[-1], held_out[-1]]

    # A model with more terms than rows errs wildly, which must not flatten the rest.
    ceiling = _HEADROOM * max(filter(np.isfinite, final_errors), default=0.0)
    ax.set_ylim(0, min(ceiling or np.inf, ax.get_ylim()[1]))
    style.logarithmic(ax, "x")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=10))
    style.label(ax, "rows fitted", folds.error)
    style.legend(ax, lines, labels, legend_title(runs))
    return ax


def _seeded(settings: Settings) -> Settings:
    """The settings with a `random_state`, so that the same call draws the same curves."""
    return replace(settings, random_state=0) if settings.random_state is None else settings
