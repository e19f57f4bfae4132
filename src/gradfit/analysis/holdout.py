"""How well a model predicts rows that it was not fitted to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.analysis.survey import Survey
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Errors, Model
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.holdout import Fold, hold_out
from gradfit.rows.source import Rows
from gradfit.rows.sums import target_moments

HELD_SHARE = 0.2
_FEWEST_ROWS = 20  # of which four are held out: an error from fewer says nothing
_SAMPLED_DATES = 100_000  # enough to place the last fifth to a tenth of a percent
_MANY_TERMS = 1000  # past which further digits cost many passes,
_ROUGH_TOL = 1e-7  # and this gives the four that are shown


@dataclass(frozen=True)
class Scores:
    """How well a model predicts one target on some rows."""

    rows_used: int
    r2: float
    rmse: float
    mae: float
    mean: float  # of the target in these rows
    std: float

    @classmethod
    def of(cls, model: Model, rows: Rows) -> list["Scores"]:
        """Score each target, on raw rows."""
        survey = Survey.of(model, rows, with_hessian=False)
        r2 = Errors(survey.mean_square, survey.target_variance).r2
        return [
            cls(
                rows_used=int(rows.size.weighted_rows),
                r2=float(r2[target]),
                rmse=math.sqrt(survey.mean_square[target]),
                mae=float(survey.mean_absolute[target]),
                mean=float(survey.target_mean[target]),
                std=math.sqrt(survey.target_variance[target]),
            )
            for target in range(rows.n_targets)
        ]


@dataclass(frozen=True)
class HeldOut:
    """The error on some rows of a second fit, which was made without them."""

    rows: int
    of_rows: int  # both parts together: fewer than the table's, if that is large
    latest_by: str | None  # the date column whose latest rows were held out; None for random rows
    rmse: float
    mae: float
    baseline_rmse: float  # of predicting the mean of the other rows


class DateColumn(NamedTuple):
    """The name of a column of dates, and which feature it is."""

    name: str
    feature: int


def feature_values(feature: int, block: Block) -> np.ndarray:
    """Return one feature of a block of raw rows, whatever its storage."""
    pick = np.zeros((1, block.basis.size))
    pick[0, 1 + feature] = 1.0
    return block.to_host(block.predict(pick)[0])


def first_date(model: Model) -> DateColumn | None:
    """Return the model's first date column, if it has one."""
    schema = model.layout.schema
    if schema.all_numbers:
        return None
    for place, column in enumerate(schema.columns):
        if column.kind == "date":
            return DateColumn(column.name, schema.feature_columns.index(place))
    return None


def held_out(model: Model, rows: Rows) -> HeldOut | None:
    """Fit again without a fifth of the raw `rows`, and score on those. None if there are too few."""
    if rows.size.weighted_rows < _FEWEST_ROWS:
        return None
    is_held_out, latest_by = _split(model, rows)
    training, testing = hold_out(rows, is_held_out)
    if min(training.size.weighted_rows, testing.size.weighted_rows) < 2:
        return None
    try:
        scores = Scores.of(fit(Table(training, model.layout), _refit_settings(model)), testing)[0]
    except (DivergenceError, InputError):  # the fit to all the rows stands without this figure
        return None
    moments = training.total(partial(target_moments, origin=np.full(rows.n_targets, scores.mean)))
    between_means = moments[0, 0] / training.size.weight
    baseline = math.hypot(scores.std, between_means)
    n_rows = int(rows.size.weighted_rows)
    return HeldOut(scores.rows_used, n_rows, latest_by, scores.rmse, scores.mae, baseline)


def _split(model: Model, rows: Rows) -> tuple[Callable[[Block], np.ndarray], str | None]:
    """Return the test for rows to hold out, and the date column that it goes by.

    It is a random choice if there is no date, or if most rows share the last one."""
    at_random = Fold(HELD_SHARE, int(model.settings.generator().integers(rows.size.rows)))
    date = first_date(model)
    if date is None:
        return at_random, None
    step = 1 + rows.size.rows // _SAMPLED_DATES
    days = np.concatenate(list(rows.map(partial(_some_dates, date.feature, step))))
    earlier = days[days < days.max()]
    if earlier.size < days.size / 2:
        return at_random, None
    last_kept = min(np.quantile(days, 1 - HELD_SHARE, method="lower"), earlier.max())
    return partial(_after, date.feature, float(last_kept)), date.name


def _after(feature: int, day: float, block: Block) -> np.ndarray:
    return feature_values(feature, block) > day


def _some_dates(feature: int, step: int, block: Block) -> np.ndarray:
    return feature_values(feature, block.take(np.arange(0, block.n_rows, step)))


def _refit_settings(model: Model) -> Settings:
    """Return the model's settings, with no watchers. Methods that converge end alike, so take the fastest."""
    quiet = replace(model.settings, verbose=False, callback=None, keep_path=False)
    if not model.converged:
        return quiet
    is_costly = model.basis.size > _MANY_TERMS and quiet.squared_loss
    return replace(
        quiet,
        method="auto",
        learning_rate="auto",
        optimizer="auto",
        batch_size="auto",
        max_iter=Settings().max_iter,
        tol=_ROUGH_TOL if is_costly else "auto",
        init="zeros",
        average=False,
    )
