"""How well a model predicts rows that it was not fitted to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.analysis.survey import Survey
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Errors, Model
from gradfit.rows.block import Block
from gradfit.rows.holdout import Fold, hold_out
from gradfit.rows.source import Rows
from gradfit.rows.sums import target_moments

HELD_SHARE = 0.2
_FEWEST_ROWS = 20
_MANY_TERMS = 1000  # past which further digits cost many passes, and the error is shown to only four


@dataclass(frozen=True)
class Scores:
    """Of a model's first target, on some rows."""

    rows_used: int
    r2: float
    rmse: float
    mae: float
    mean: float  # of the target in these rows
    std: float

    @classmethod
    def of(cls, model: Model, rows: Rows) -> list["Scores"]:
        """For each target."""
        found = Survey.of(model, rows, with_hessian=False)
        errors = Errors(found.mean_square, found.target_variance)
        columns = errors.r2, errors.squared**0.5, found.mean_absolute, found.target_mean, errors.variance**0.5
        return [cls(int(rows.size.weighted_rows), *each) for each in np.array(columns).T.tolist()]


@dataclass(frozen=True)
class HeldOut:
    """The error on some rows of a second fit, which was made without them."""

    rows: int
    of_rows: int  # both parts together: fewer than the table's, if that is large
    latest_by: (
        str | None
    )  # the date column whose latest rows were held out; None if they were drawn at random
    rmse: float
    mae: float
    baseline_rmse: float  # of predicting the mean of the other rows


def feature_values(feature: int, block: Block) -> np.ndarray:
    """One feature of a block of raw rows."""
    pick = np.zeros((1, block.basis.size))
    pick[0, 1 + feature] = 1.0
    return np.asarray(block.predict(pick)[0])


def first_date(model: Model) -> tuple[str, int] | None:
    """The name of the model's first date column, and its feature."""
    schema = model.layout.schema
    dates = () if schema.all_numbers else (j for j, c in enumerate(schema.columns) if c.kind == "date")
    return next(((schema.names[j], schema.feature_columns.index(j)) for j in dates), None)


def _after(feature: int, day: float, block: Block) -> np.ndarray:
    return feature_values(feature, block) > day


def _some_dates(feature: int, step: int, block: Block) -> np.ndarray:
    return feature_values(feature, block.take(np.arange(0, block.n_rows, step)))


def held_out(model: Model, rows: Rows) -> HeldOut | None:
    """Fit again without a fifth of the raw `rows`, and score on those. None if there are too few."""
    if rows.size.weighted_rows < _FEWEST_ROWS:
        return None
    first_row, date = int(model.settings.generator().integers(rows.size.rows)), None
    is_held_out: Callable[[Block], np.ndarray] = Fold(HELD_SHARE, first_row)
    if found := first_date(model):
        days = np.concatenate([*rows.map(partial(_some_dates, found[1], 1 + rows.size.rows // 100_000))])
        if (earlier := days[days < days.max()]).size >= days.size / 2:
            day = min(np.quantile(days, 1 - HELD_SHARE, method="lower"), earlier.max())
            is_held_out, date = partial(_after, found[1], float(day)), found[0]
    training, testing = hold_out(rows, is_held_out)
    if min(training.size.weighted_rows, testing.size.weighted_rows) < 2:
        return None
    settings = replace(model.settings, verbose=False, callback=None, keep_path=False)
    if model.converged:  # every method then ends in the same place, so take the fastest
        tol: Any = 1e-7 if model.basis.size > _MANY_TERMS and settings.squared_loss else "auto"
        settings = replace(settings, method="auto", learning_rate="auto", optimizer="auto", batch_size="auto")
        settings = replace(settings, max_iter=1000, tol=tol, init="zeros", average=False)
    try:
        scores = Scores.of(fit(Table(training, model.layout), settings), testing)[0]
    except (DivergenceError, InputError):  # the fit to all the rows stands without this figure
        return None
    shift = (
        training.total(partial(target_moments, origin=np.full(rows.n_targets, scores.mean)))[0, 0]
        / training.size.weight
    )
    baseline = math.hypot(scores.std, shift)
    return HeldOut(scores.rows_used, int(rows.size.weighted_rows), date, scores.rmse, scores.mae, baseline)
