"""The fitted line at successive steps of one descent, alone or beside its path."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from gradfit.analysis.optimum import Optimum, chosen_settings
from gradfit.errors import InputError
from gradfit.inputs.table import Table
from gradfit.plot import paths, style
from gradfit.plot.landscape import Descent, Fits, of_fits
from gradfit.plot.replay import early_swings, model_at, raw_path
from gradfit.plot.section import Section, section_of
from gradfit.plot.subjects import Runs, first_descent, position, subjects, table_to_refit

_FIRST_STEPS, _LATER_STEPS = 3, 3  # that are shown by default, the start included
_LIGHTEST, _DARKEST = 0.8, 0.05  # on the colour map, whose yellow end is too faint on white


class Stages(NamedTuple):
    """One descent, and the steps of it to show."""

    descent: Descent
    table: Table
    optimum: Optimum
    target: int
    shown: list[int]

    @property
    def colours(self) -> np.ndarray:
        """A colour for each step shown: the later, the darker."""
        return np.asarray(colormaps["plasma"](np.linspace(_DARKEST, _LIGHTEST, len(self.shown))[::-1]))


def steps(
    run: Runs,
    X: Any = None,
    y: Any = None,
    *,
    at: Iterable[int] | None = None,
    column: int | str | None = None,
    target: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The rows, with the model's line or curve after each number of updates in `at`, where 0 is the start.

    By default those are the first few and then ever fewer; of a diverged run, its first swings and the first
    that go far. `column` is as in `fit`."""
    stages = stages_of(run, X, y, at, target)
    section = section_of(stages.optimum.model, stages.table.rows, column, stages.target)
    ax = style.axes(ax)
    _draw_lines(ax, stages, section)
    return ax


def descent(
    run: Runs,
    X: Any = None,
    y: Any = None,
    *,
    at: Iterable[int] | None = None,
    column: int | str | None = None,
    plane: Sequence[int | str] | None = None,
    target: int | str = 0,
    ax: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes]:
    """`steps` beside `contours`: each line on the left is the dot of its colour on the right.

    `ax` is a pair of axes, and so is the result."""
    if ax is not None and np.shape(np.array(ax, dtype=object)) != (2,):
        raise InputError("This picture has two sides: pass a pair of axes as ax, or none.")
    stages = stages_of(run, X, y, at, target)
    section = section_of(stages.optimum.model, stages.table.rows, column, stages.target)
    land = of_fits(Fits([stages.descent], stages.table, stages.optimum, stages.target), plane)
    left, right = map(style.axes, style.new_figure(sides=2).subplots(1, 2) if ax is None else ax)
    _draw_lines(left, stages, section)
    paths.draw_still(right, land, "", values=True, shade=True)
    across, up = land.trails[0].steps[stages.shown].T
    right.scatter(across, up, 100, stages.colours, edgecolors="white", zorder=3.95)
    return left, right


def stages_of(run: Runs, X: Any, y: Any, at: Iterable[int] | None, target: int | str) -> Stages:
    """One run's descent, with the steps that `at` lists or else a few that tell its course."""
    found = subjects(run)
    if len(found) > 1:
        raise InputError(f"This picture follows one run, not {len(found)}. Pass one of them, with X and y.")
    model, table = first_descent(run), table_to_refit(run, X, y)
    j = position(model.layout.targets, target, "target")
    optimum = Optimum(table, chosen_settings(model))
    label, diverged = found[0].label, found[0].diverged
    path = raw_path(model, table.rows, diverged)
    if at is not None:
        shown = _checked_steps(at, len(path) - 1)
        path = path[: shown[-1] + 1] if diverged else path
    elif diverged:
        path = path[: len(early_swings(path[:, j], optimum.model.raw[j]))]
        every = range(len(path))
        shown = sorted({*every[: _FIRST_STEPS + 1], *every[-_LATER_STEPS:]})
    else:
        later = np.geomspace(_FIRST_STEPS - 1, max(len(path) - 1, 1), 1 + _LATER_STEPS).round()
        shown = sorted({min(int(step), len(path) - 1) for step in [*range(_FIRST_STEPS), *later]})
    return Stages(Descent(label, model, path, diverged), table, optimum, j, shown)


def _checked_steps(at: Iterable[int], last: int) -> list[int]:
    wanted = list(at) if isinstance(at, Iterable) else [at]
    if not (wanted and all(isinstance(step, Integral) and 0 <= step <= last for step in wanted)):
        raise InputError(f"at must list whole numbers of updates from 0 to {last:,}, not {at!r}.")
    return sorted({int(step) for step in wanted})


@np.errstate(all="ignore")
def _draw_lines(ax: Axes, stages: Stages, section: Section) -> None:
    model = stages.descent.model
    section.draw_rows(ax, style.GREY)
    lines, labels = [], []
    for step, colour in zip(stages.shown, stages.colours, strict=True):
        curve = section.curve(model_at(model, stages.descent.path[step]))
        lines += ax.plot(section.grid, curve, color=colour, linewidth=2)
        labels.append(f"step {step:,}" if step or model.start is None else "start")
    lines += ax.plot(section.grid, section.curve(stages.optimum.model), ":", color=style.BLACK, linewidth=1.4)
    section.label(ax)
    style.legend(ax, lines, [*labels, "best fit"])
