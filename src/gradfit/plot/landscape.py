"""A slice through the loss, and the trail of each run across it, as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradfit.analysis.comparing.comparison import Comparison
from gradfit.analysis.optimum import Optimum, chosen_settings, have_same_objective, objective_of
from gradfit.descent.minimize import Minimum
from gradfit.descent.objective import Objective
from gradfit.errors import InputError
from gradfit.inputs.table import Table
from gradfit.model.model import Model
from gradfit.plot.minima import minima
from gradfit.plot.replay import early_swings, raw_path
from gradfit.plot.subjects import (
    Runs,
    Subject,
    first_descent,
    position,
    require_terms,
    subjects,
    table_to_refit,
)
from gradfit.plot.terms import term_spreads
from gradfit.rows.holdout import Share, hold_out
from gradfit.rows.source import Rows

_SAMPLE_CELLS = 30_000  # that a loss other than the squared one is measured on, at each place on the grid

# The places along each axis at which a height is computed. The dearer each one is, the fewer.
_SAMPLED_DETAIL, _FUNCTION_DETAIL, _PARABOLA_DETAIL, _CURVE_DETAIL = 50, 140, 300, 400

Height = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the objective, at arrays of the two coordinates


class Trail(NamedTuple):
    """One run's path, in the coordinates of the slice."""

    label: str
    steps: np.ndarray  # (1 + updates, 2)
    diverged: bool = False


class Descent(NamedTuple):
    """One fit, and the steps of it to draw."""

    label: str
    model: Model
    path: np.ndarray  # raw, (1 + updates, targets, parameters)
    diverged: bool


class Fits(NamedTuple):
    """Some descents on one table, the optimum of the loss to draw, and the target that it is of."""

    descents: list[Descent]
    table: Table
    optimum: Optimum
    target: int


class Landscape(NamedTuple):
    """The objective over a plane through its lowest known point, with the runs' trails."""

    trails: list[Trail]
    centre: np.ndarray  # that point
    minima: np.ndarray  # (minima, 2): the places that are known to be one
    height: Height
    detail: int  # how many places along an axis it can afford
    names: list[str]  # of the two axes
    height_name: str
    note: str = ""
    convex: bool = False
    curve: bool = False  # whether there is one variable, and the second axis is the height


def landscape(runs: Runs, X: Any, y: Any, plane: Sequence[int | str] | None, target: int | str) -> Landscape:
    """The landscape of some fits, or of some results of `minimize`."""
    found = subjects(runs)
    if all(isinstance(each.result, Minimum) for each in found):
        return _of_function(found, plane)
    return of_fits(fits_of(runs, X, y, target), plane)


def fits_of(runs: Runs, X: Any, y: Any, target: int | str) -> Fits:
    """The steps of each fit; of one that diverged, the early ones."""
    found = subjects(runs)
    model, table = first_descent(runs), table_to_refit(runs, X, y)
    j = position(model.layout.targets, target, "target")
    if len({each.result.basis.size for each in found if isinstance(each.result, Model)}) > 1:
        raise InputError("The models have different terms, so their paths cannot share a picture.")
    known_optimum = runs.optimum if isinstance(runs, Comparison) else None
    optimum = known_optimum or Optimum(table, chosen_settings(model))
    descents = []
    for each in found:
        if not isinstance(each.result, Model):
            descents.append(Descent(each.label, model, np.zeros((0, *model.raw.shape)), each.diverged))
            continue
        path = raw_path(each.result, table.rows, each.diverged)
        if each.diverged:
            path = path[: len(early_swings(path[:, j], optimum.model.raw[j]))]
        descents.append(Descent(each.label, each.result, path, each.diverged))
    return Fits(descents, table, optimum, j)


def of_fits(fits: Fits, plane: Sequence[int | str] | None) -> Landscape:
    """The landscape of the loss that the fits' optimum is the bottom of."""
    descents, table, optimum, target = fits
    model, settings = optimum.model, optimum.model.settings
    require_terms(model)
    # Plain steps on standardised columns are drawn where they were taken.
    basis = next((each.model.basis for each in descents if each.model.settings.textbook), model.layout.raw)
    lowest = basis.from_raw(model.raw)[target]
    objective = objective_of(model, table.rows, target, basis)
    names = ["intercept", *model.layout.term_names]
    pair = _pair(names, plane) if plane is not None else _telling_pair(objective.rows, lowest)
    trails = [
        Trail(each.label, basis.from_raw(each.path[:, target])[:, pair], each.diverged) for each in descents
    ]
    titles = [f"coefficient of {names[at]}" if at else "intercept" for at in pair]

    notes = []
    if not basis.is_identity:
        notes.append("standardised columns")
    if basis.size > 2:
        notes.append("other terms at the optimum")
    if settings.positive and not lowest[pair].all():
        notes.append("no negative coefficients")
    is_same_loss = [have_same_objective(each.model, model) for each in descents]
    if not all(is_same_loss):
        notes.append(f"the loss of {descents[is_same_loss.index(True)].label}")
    centre = lowest[pair]
    height, detail = _heights(objective, lowest, pair)
    land = Landscape(trails, centre, centre[None], height, detail, titles, "loss J", "; ".join(notes), True)
    if 0 in pair and not any(each.model.settings.fit_intercept for each in descents):
        return _graph(land, 1 - pair.index(0))  # the bottom of the bowl is not where the intercept is 0
    return land


def _graph(land: Landscape, axis: int) -> Landscape:
    """The graph of the height along one axis of a landscape, where the other is 0."""

    def along(places: np.ndarray, _: object = None) -> np.ndarray:
        zeros = np.zeros_like(places)
        return land.height(zeros, places) if axis else land.height(places, zeros)

    def lifted(steps: np.ndarray) -> np.ndarray:
        return np.column_stack([steps[:, axis], along(steps[:, axis])])

    return land._replace(
        trails=[each._replace(steps=lifted(each.steps)) for each in land.trails],
        centre=lifted(land.centre[None])[0],
        minima=lifted(land.minima),
        height=along,
        detail=_CURVE_DETAIL,
        names=[land.names[axis], land.height_name],
        curve=True,
    )


def _pair(names: list[str], plane: Sequence[int | str]) -> list[int]:
    """The positions of the two parameters that `plane` names."""
    pair = [position(names, each, "parameter") for each in plane] if np.iterable(plane) else []
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"plane must name two different parameters, not {plane!r}.")
    return pair


def _telling_pair(rows: Rows, lowest: np.ndarray) -> list[int]:
    """The intercept and the slope of a line; otherwise the two terms that move the prediction most."""
    if len(lowest) == 2:
        return [0, 1]
    effects = abs(lowest[1:]) / rows.basis.term_scale * term_spreads(rows, rows.basis)
    return sorted((1 + np.argsort(-effects)[:2]).tolist())


def _heights(objective: Objective, lowest: np.ndarray, pair: list[int]) -> tuple[Height, int]:
    """J over the plane of `pair` through `lowest`, and how fine a grid that allows."""
    rows, penalty = objective.rows, objective.penalty

    def moved(a: float, b: float) -> np.ndarray:
        theta = lowest[None].copy()
        theta[0, pair] = a, b
        return theta

    if not objective.loss.is_quadratic or penalty.l1:
        share = max(_SAMPLE_CELLS / rows.basis.size, 1000) / rows.size.weighted_rows
        sample = replace(objective, rows=hold_out(rows, Share(share))[1]) if share < 1 else objective
        return np.vectorize(lambda a, b: sample.at(moved(a, b)).value[0], [float]), _SAMPLED_DETAIL

    # A parabola: the gradient at three places gives all of it.
    reach = np.where(lowest[pair] != 0, abs(lowest[pair]), 1.0)
    centre = objective.at(lowest[None])
    slope = centre.gradient[0, pair]
    gradients = [objective.at(moved(*(lowest[pair] + move))).gradient[0, pair] for move in np.diag(reach)]
    hessian = (gradients - slope) / reach[:, None]

    def height(a: np.ndarray, b: np.ndarray) -> Any:
        move = np.stack([a, b], -1) - lowest[pair]
        return centre.value[0] + move @ slope + (move @ hessian * move).sum(-1) / 2

    return height, _PARABOLA_DETAIL


@np.errstate(all="ignore")
def _of_function(found: list[Subject], plane: Sequence[int | str] | None) -> Landscape:
    """The landscape of results of `minimize`. A function of one variable is drawn as its graph."""
    runs = [(each.result, each.diverged) for each in found if isinstance(each.result, Minimum)]
    if len({result.x.size for result, _ in runs}) > 1:
        raise InputError("The functions have different variables, so their paths cannot share a picture.")
    best, best_diverged = min(runs, key=lambda run: (run[1], run[0].fun))
    function = best.function
    known = minima(function, runs)
    lowest = known[0] if len(known) else (best.path[0] if best_diverged else best.x).ravel()
    names = ["x"] if len(lowest) == 1 else [f"x[{j}]" for j in range(len(lowest))]
    pair = [0] if len(lowest) == 1 else _pair(names, (0, 1) if plane is None else plane)

    def height(a: float, b: float) -> float:
        x = lowest.copy()
        x[pair] = (a, b)[: len(pair)]
        return function.value(x)

    trails = []
    for each, (result, diverged) in zip(found, runs, strict=True):
        steps = result.path.reshape(-1, len(lowest))
        trails.append(
            Trail(each.label, (early_swings(steps, lowest) if diverged else steps)[:, pair], diverged)
        )
    note = ""
    if len(lowest) > 2:
        note = f"other variables at the {'minimum' if len(known) else 'lowest point reached'}"
    titles = [names[j] for j in pair]
    heights = np.vectorize(height, [float])
    land = Landscape(trails, lowest[pair], known[:, pair], heights, _FUNCTION_DETAIL, titles, "f(x)", note)
    return _graph(land, 0) if len(lowest) == 1 else land
