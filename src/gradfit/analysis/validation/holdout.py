"""How well a model predicts rows that it was not fitted to."""

from dataclasses import dataclass, replace

from gradfit.analysis.criterion import RMSE
from gradfit.analysis.scores import Scores
from gradfit.analysis.validation.refit import fit_to_part
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs.relearning import fold_of
from gradfit.model.model import Model
from gradfit.problem.settings import Settings
from gradfit.rows.holdout import split_rows
from gradfit.rows.source import Rows

_FEWEST_ROWS = 20  # of which four are held out: an error from fewer says nothing
_CLEARLY_WORSE = 1.01  # times the error of predicting a constant, which a model with no signal about equals
_MANY_TERMS = 1000  # past which further digits cost many passes,
_ROUGH_TOL = 1e-7  # and this gives the four that are shown


@dataclass(frozen=True)
class HeldOut:
    """The error on some rows of a second fit, which was made without them. It is in the target's units."""

    rows: int
    of_rows: int  # both parts together: fewer than the table's, if that is large
    latest_by: str | None  # the date column whose latest rows were held out; None for random rows
    rmse: float
    mae: float
    baseline_rmse: float  # of predicting the mean of the other rows
    measure: str  # the name of the error that suits the loss
    error: float
    baseline_error: float  # of the constant that does best on the other rows
    coverage: float | None  # these are as in `Misses`
    relative_error: float | None
    auc: float | None = None
    is_worse_than_constant: bool = False


def held_out(model: Model, rows: Rows) -> HeldOut | None:
    """Fit again without the last fold of the raw `rows`, and score on that. None if that cannot be done."""
    if rows.size.weighted_rows < _FEWEST_ROWS:
        return None
    split = split_rows(rows, model.layout.typed, model.settings)
    training, testing = split.fold(rows, split.held_out_parts[-1])
    if min(training.size.weighted_rows, testing.size.weighted_rows) < 2:
        return None
    try:
        table, held = fold_of(model.layout, training, testing)
        trial = fit_to_part(table, _refit_settings(model))
        scores = Scores.of(trial, held)[0]
    except (DivergenceError, InputError):  # the fit to all the rows stands without this figure
        return None
    criterion = scores.criterion
    baselines = {each: each.baseline(model.layout, training, testing) for each in {RMSE, criterion}}
    is_worse = scores.error > _CLEARLY_WORSE * baselines[criterion] > 0
    if is_worse and model.layout.transform:  # once a logarithm is undone, one huge row may be all the error
        as_fitted = replace(trial.layout, typed=None)
        error = criterion.error(criterion.mean_loss(replace(trial, layout=as_fitted), held))
        is_worse = error > _CLEARLY_WORSE * criterion.baseline(as_fitted, training, testing)
    return HeldOut(
        rows=scores.rows_used,
        of_rows=int(rows.size.weighted_rows),
        latest_by=split.date.name if split.date else None,
        rmse=scores.rmse,
        mae=scores.mae,
        baseline_rmse=baselines[RMSE],
        measure=criterion.name,
        error=scores.error,
        baseline_error=baselines[criterion],
        coverage=scores.coverage,
        relative_error=scores.relative_error,
        auc=scores.auc,
        is_worse_than_constant=bool(is_worse),
    )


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
