"""The steps that a fit took: as it kept them, or from running it again."""

import math
from dataclasses import replace

import numpy as np

from gradfit.errors import DivergenceError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.model.watchers import State
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

_REPLAY_CELLS = 1 << 24  # numbers in a path that is recorded again

# A diverging run is followed until it is this many times as far from the minimum as it began,
_RUNAWAY_REACH = 2.5
_FEWEST_SWINGS = 3  # and for at least these steps, which show it overshoot by more and more,
_LARGEST_PARAMETER = 1e100  # as long as the loss, which holds their squares, can be drawn.


def raw_path(model: Model, rows: Rows, diverged: bool) -> np.ndarray:
    """The start and each update, as (1 + updates, targets, parameters). If none was kept, it is run again."""
    if model.path is not None:
        return model.path if model.start is None else np.concatenate([model.start[None], model.path])
    if model.start is None:
        return model.raw[None]
    table = Table(rows.with_basis(model.basis if model.settings.textbook else model.layout.raw), model.layout)
    cells_per_epoch = model.theta.size * int(model.history["updates"][-1]) / model.n_iter
    again = replace(model.settings, max_iter=model.n_iter, tol=None)
    if cells_per_epoch > _REPLAY_CELLS:
        return _by_epoch(table, again, model)
    epochs = min(model.n_iter, math.floor(_REPLAY_CELLS / cells_per_epoch))
    path = _refit(table, replace(again, max_iter=epochs, keep_path=True, callback=None), model).path
    assert path is not None
    pieces = [model.start[None], path]
    if not (diverged or np.allclose(path[-1], model.raw, atol=0)):  # it was cut short, or averaged
        pieces.append(model.raw[None])
    return np.concatenate(pieces)


def model_at(model: Model, raw: np.ndarray) -> Model:
    """The model as it was when its raw parameters were `raw`."""
    return replace(model, theta=model.basis.from_raw(raw))


def _refit(table: Table, settings: Settings, model: Model) -> Model:
    """Fit again from a model's start, in its order of rows. A run that diverges gives what it came to."""
    assert model.start is not None
    quiet = replace(settings, verbose=False, device=None)
    intercept = model.start[:, 0] if settings.fit_intercept else None
    try:
        return fit(table, quiet, model.start[:, 1:], intercept, draws=model.draws)
    except DivergenceError as error:
        if not isinstance(error.result, Model):
            raise
        return error.result


def _by_epoch(table: Table, settings: Settings, model: Model) -> np.ndarray:
    """Run a fit again, and return its parameters at the start and after each epoch."""
    path = [model.start]

    def record(state: State) -> None:
        path.append(np.column_stack([np.ravel(state.intercept), state.coef.reshape(len(model.theta), -1)]))

    _refit(table, replace(settings, callback=record, keep_path=False), model)
    return np.array(path)


@np.errstate(all="ignore")
def early_swings(steps: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The steps of a diverging run, as (1 + updates, parameters), until it has plainly left `centre`."""
    is_drawable = (abs(steps) < _LARGEST_PARAMETER).all(axis=1)
    steps = steps[np.logical_and.accumulate(is_drawable)]
    if len(steps) <= 1 + _FEWEST_SWINGS:
        return steps
    distances = np.linalg.norm(steps - centre, axis=1)
    at_first = distances[0] or distances[1]
    far = np.flatnonzero(distances > _RUNAWAY_REACH * at_first)
    return steps[: 1 + max(far[0], _FEWEST_SWINGS)] if len(far) else steps
