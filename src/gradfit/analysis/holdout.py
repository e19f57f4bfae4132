"""How well a model predicts rows that it was not fitted to."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradfit.analysis.survey import Survey
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Errors, Model
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import split_rows
from gradfit.rows.source import Rows
from gradfit.rows.sums import target_moments

_FEWEST_ROWS = 20  # of which four are held out: an error from fewer says nothing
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


def held_out(model: Model, rows: Rows) -> HeldOut | None:
    """Fit again without the last fold of the raw `rows`, and score on that. None if there are too few."""
    if rows.size.weighted_rows < _FEWEST_ROWS:
        return None
    split = split_rows(rows, model.layout.typed, model.settings)
    training, testing = split.fold(rows, split.held_out_parts[-1])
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
    latest_by = split.date.name if split.date else None
    return HeldOut(scores.rows_used, n_rows, latest_by, scores.rmse, scores.mae, baseline)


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
