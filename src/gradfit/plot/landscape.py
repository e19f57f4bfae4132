"""A slice through the loss, and the trail of each run across it, as numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradfit.analysis.comparison import Comparison
from gradfit.analysis.runs import Optimum, objective_of
from gradfit.descent.minimize import Minimum
from gradfit.descent.objective import Objective
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.plot.subjects import Runs, first_model, position, subjects, table_for
from gradfit.plot.terms import term_spreads
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import Fold, hold_out
from gradfit.rows.source import Rows

_REPLAY_CELLS = 1 << 24  # numbers in a path that is recorded again
_WILD_EPOCHS = 4  # of a diverging run: enough to show it overshoot by more and more
_SAMPLE_CELLS = 30_000  # that a loss other than the squared one is measured on, at each place on the grid

# The places along each axis at which a height is computed. The dearer each one is, the fewer.
_SAMPLED_DETAIL, _FUNCTION_DETAIL, _PARABOLA_DETAIL, _CURVE_DETAIL = 50, 140, 300, 400

Height = Callable[[np.ndarray, np.ndarray], np.ndarray]  # the objective, at arrays of the two coordinates


class Trail(NamedTuple):
    """One run's path, in the coordinates of the slice."""

    label: str
    steps: np.ndarray  # (1 + updates, 2)
    diverged: bool = False


class Landscape(NamedTuple):
    """The objective over a plane through its minimum, with the runs' trails."""

    trails: list[Trail]
    lowest: np.ndarray  # where the minimum is
    height: Height
    detail: int  # how many places along an axis it can afford
    names: list[str]  # of the two axes
    note: str = ""
    curve: bool = False  # whether the second axis is the value of a function of one variable


def landscape(runs: Runs, X: Any, y: Any, plane: Sequence[int | str] | None, target: int | str) -> Landscape:
    """The landscape of some fits, or of some results of `minimize`."""
    found = subjects(runs)
    results = [(each.label, each.result) for each in found if isinstance(each.result, Minimum)]
    if len(results) == len(found):
        return _of_function(results, plane)
    model, table = first_model(runs), table_for(runs, X, y)
    j = position(model.layout.targets, target, "target")
    settings = [run.settings for run in runs] if isinstance(runs, Comparison) else [None] * len(found)
    models = [each.result for each in found if isinstance(each.result, Model)]
    if len({each.basis.size for each in models}) > 1:
        raise InputError("The models have different terms, so their paths cannot share a picture.")
    # Plain steps on standardised columns are drawn where they were taken.
    basis = next((each.basis for each in models if each.settings.textbook), model.layout.raw)
    shared = runs.optimum if isinstance(runs, Comparison) else None
    lowest = basis.from_raw((shared or Optimum(table, model.settings)).model.raw)[j]
    objective = objective_of(model, table.rows, j, basis)
    names = ["intercept", *model.layout.term_names]
    pair = _pair(names, plane) if plane is not None else _telling_pair(objective.rows, lowest)

    trails = []
    for each, run_settings in zip(found, settings, strict=True):
        if isinstance(each.result, Model):
            raw = _raw_path(each.result, table)
        elif run_settings:  # a comparison's run that diverged left no model, so start it again
            in_basis = Table(table.rows.with_basis(basis), table.layout)
            raw = _by_epoch(in_basis, replace(run_settings, max_iter=_WILD_EPOCHS), None)
        else:
            raw = np.zeros((0, *model.raw.shape))
        trails.append(Trail(each.label, basis.from_raw(raw[:, j])[:, pair], each.result is None))
    titles = [f"coefficient of {names[at]}" if at else "intercept" for at in pair]
    notes = []
    if not basis.is_identity:
        notes.append("standardised columns")
    if basis.size > 2:
        notes.append("other terms at the optimum")
    return Landscape(trails, lowest[pair], *_heights(objective, lowest, pair), titles, "; ".join(notes))


def _pair(names: list[str], plane: Sequence[int | str]) -> list[int]:
    """The positions of the two parameters that `plane` names."""
    pair = [position(names, each, "parameter") for each in plane]
    if len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"plane must name two different parameters, not {plane!r}.")
    return pair


def _telling_pair(rows: Rows, lowest: np.ndarray) -> list[int]:
    """The intercept and the slope of a line; otherwise the two terms that move the prediction most."""
    if len(lowest) == 2:
        return [0, 1]
    effects = abs(lowest[1:]) / rows.basis.term_scale * term_spreads(rows, rows.basis)
    return sorted((1 + np.argsort(-effects)[:2]).tolist())


def _raw_path(model: Model, table: Table) -> np.ndarray:
    """The start and each update, as (1 + updates, targets, parameters). If none was kept, it is run again."""
    if model.path is not None:
        return model.path if model.start is None else np.concatenate([model.start[None], model.path])
    if model.start is None:
        return model.raw[None]
    if model.settings.textbook:
        table = Table(table.rows.with_basis(model.basis), table.layout)
    cells_per_epoch = model.theta.size * int(model.history["updates"][-1]) / model.n_iter
    again = replace(model.settings, max_iter=model.n_iter, tol=None)
    if cells_per_epoch > _REPLAY_CELLS:
        return _by_epoch(table, again, model.start)
    epochs = min(model.n_iter, math.floor(_REPLAY_CELLS / cells_per_epoch))
    path = _refit(table, replace(again, max_iter=epochs, keep_path=True, callback=None), model.start).path
    assert path is not None
    pieces = [model.start[None], path]
    if not np.allclose(path[-1], model.raw, atol=0):  # cut short, averaged, or shuffled another way
        pieces.append(model.raw[None])
    return np.concatenate(pieces)


def _refit(table: Table, settings: Settings, start: np.ndarray | None) -> Model:
    quiet = replace(settings, verbose=False, device=None)
    if start is None:
        return fit(table, quiet)
    return fit(table, quiet, start[:, 1:], start[:, 0] if settings.fit_intercept else None)


def _by_epoch(table: Table, settings: Settings, start: np.ndarray | None) -> np.ndarray:
    """Run a fit again. Returns its parameters at the start and after each epoch, while they are finite."""
    shape = table.rows.n_targets, table.rows.basis.size
    path = [np.zeros(shape) if start is None else start]

    def record(state: Any) -> None:
        path.append(np.column_stack([np.ravel(state.intercept), state.coef.reshape(shape[0], -1)]))

    try:
        _refit(table, replace(settings, callback=record, keep_path=False, tol=None), start)
    except DivergenceError:
        return np.array([each for each in path if np.isfinite(each).all()])
    return np.array(path)


def _heights(objective: Objective, lowest: np.ndarray, pair: list[int]) -> tuple[Height, int]:
    """J over the plane of `pair` through `lowest`, and how fine a grid that allows."""
    rows, penalty = objective.rows, objective.penalty

    def moved(a: float, b: float) -> np.ndarray:
        theta = lowest[None].copy()
        theta[0, pair] = a, b
        return theta

    if not objective.loss.is_quadratic or penalty.l1:
        share = max(_SAMPLE_CELLS / rows.basis.size, 1000) / rows.size.weighted_rows
        sample = replace(objective, rows=hold_out(rows, Fold(share))[1]) if share < 1 else objective
        return np.vectorize(lambda a, b: sample.at(moved(a, b)).value[0]), _SAMPLED_DETAIL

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


def _of_function(results: list[tuple[str, Minimum]], plane: Sequence[int | str] | None) -> Landscape:
    """The landscape of results of `minimize`. A function of one variable is drawn as its graph."""
    best = min((result for _, result in results), key=lambda result: result.fun)
    lowest, f = best.x.ravel(), best.function.value
    if len(lowest) == 1:
        along = np.vectorize(lambda a, _: f(np.array([a])))
        places = [(label, result.path.ravel()) for label, result in results]
        trails = [Trail(label, np.column_stack([x, along(x, 0)])) for label, x in places]
        minimum = np.array([lowest[0], best.fun])
        return Landscape(trails, minimum, along, _CURVE_DETAIL, ["x", "f(x)"], curve=True)
    names = [f"x[{j}]" for j in range(len(lowest))]
    pair = _pair(names, (0, 1) if plane is None else plane)

    def height(a: float, b: float) -> float:
        x = lowest.copy()
        x[pair] = a, b
        return f(x)

    trails = [Trail(label, result.path.reshape(-1, len(lowest))[:, pair]) for label, result in results]
    note = "other variables at the minimum" if len(lowest) > 2 else ""
    titles = [names[j] for j in pair]
    return Landscape(trails, lowest[pair], np.vectorize(height), _FUNCTION_DETAIL, titles, note)
