"""Whatever was passed to a picture, as labelled runs and rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gradfit.analysis.compare import setting_label
from gradfit.analysis.comparison import Comparison
from gradfit.analysis.runs import Run
from gradfit.descent.loop import History
from gradfit.descent.minimize import Minimum
from gradfit.errors import DivergenceError, InputError
from gradfit.inputs import devices
from gradfit.inputs.lookup import as_table
from gradfit.inputs.table import Table
from gradfit.model.fit import require_weight
from gradfit.model.model import Model
from gradfit.tables.names import listing

_TELLING = ("method", "learning_rate", "degree", "optimizer", "batch_size", "loss", "quantile", "alpha")


class Subject(NamedTuple):
    label: str
    history: History
    result: Model | Minimum | None  # None if it diverged


def _subject(run: Any) -> Subject:
    if isinstance(run, Run):
        return Subject(run.label + " (diverged)" * (run.model is None), run.history, run.model)
    if isinstance(run, DivergenceError):
        return Subject("diverged", run.history, None)
    if hasattr(type(run), "model_"):
        run = run.model_
    if not isinstance(run, Model | Minimum):
        raise InputError(
            f"This picture needs a fitted GDRegressor or a result of compare or minimize, "
            f"not {type(run).__name__}."
        )
    return Subject("", run.history, run)


def subjects(runs: Any) -> list[Subject]:
    """Runs without a label are named by the settings in which they differ."""
    if isinstance(runs, Mapping):
        found = [_subject(run)._replace(label=str(name)) for name, run in runs.items()]
    else:
        found = [_subject(run) for run in (runs if isinstance(runs, list | tuple | Comparison) else [runs])]
    if not found:
        raise InputError("There is no run to draw.")
    settings = [each.result.settings for each in found if isinstance(each.result, Model)]
    differing = [name for name in _TELLING if len({repr(getattr(each, name)) for each in settings}) > 1][:2]

    def name(at: int, result: object) -> str:
        if not (differing and isinstance(result, Model)):
            return f"run {at + 1}" * (len(found) > 1)
        pairs = ((key, getattr(result.settings, key)) for key in differing)
        return ", ".join(
            f"{key.removeprefix('learning_')} " * isinstance(value, int | float) + setting_label(value)
            for key, value in pairs
        )

    return [each._replace(label=each.label or name(at, each.result)) for at, each in enumerate(found)]


def legend_title(runs: Any) -> str:
    return runs.varied if isinstance(runs, Comparison) else ""


def first_model(runs: Any) -> Model:
    """Of a comparison, its best."""
    for each in subjects(runs.best if isinstance(runs, Comparison) and runs.best else runs):
        if isinstance(each.result, Model):
            return each.result
    raise InputError("This picture needs a fitted GDRegressor.")


def table_for(runs: Any, X: Any, y: Any, sample_weight: Any = None) -> Table:
    """The rows to draw. A comparison brings its own."""
    if X is None and isinstance(runs, Comparison):
        X = runs.data
    if isinstance(X, Table):
        return X
    model = first_model(runs)
    if X is None or y is None:
        raise InputError("This picture needs the data too: pass X and y after the model.")
    X, y, sample_weight = (
        each.detach().cpu() if devices.is_tensor(each) else each for each in (X, y, sample_weight)
    )
    table = as_table(X, y, sample_weight, replace(model.settings, device=None), model.layout)
    require_weight(table.rows)
    return table


def position(names: Any, which: int | str, what: str) -> int:
    """Of a target, a column or a term, given by its name or by its position from 0."""
    if which in names:
        return int(names.index(which))
    if isinstance(which, str) or not -len(names) <= which < len(names):
        raise InputError(
            f"There is no {what} {which!r}. The choices are {listing(names)}, or a position from 0."
        )
    return int(which % len(names))
