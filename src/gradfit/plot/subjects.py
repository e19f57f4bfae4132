"""Whatever was passed to a picture, as labelled runs and rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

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

# One run, a list or dict of them, or a comparison. An estimator is known by its `model_`, and not by its
# type, which belongs to a higher layer.
Runs: TypeAlias = Any

# The settings that may name a run, with the most telling first, and how many of them a label shows.
_TELLING = ("method", "learning_rate", "degree", "optimizer", "batch_size", "loss", "quantile", "alpha")
_MOST_IN_A_LABEL = 2


class Subject(NamedTuple):
    """One run in a picture."""

    label: str
    history: History
    result: Model | Minimum | None  # None if it diverged


def _subject(run: Any) -> Subject:
    if isinstance(run, Run):
        label = f"{run.label} (diverged)" if run.model is None else run.label
        return Subject(label, run.history, run.model)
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


def subjects(runs: Runs) -> list[Subject]:
    """The runs, one by one. Those without a label are named by the settings in which they differ."""
    if isinstance(runs, Mapping):
        found = [_subject(run)._replace(label=str(name)) for name, run in runs.items()]
    else:
        found = [_subject(run) for run in (runs if isinstance(runs, list | tuple | Comparison) else [runs])]
    if not found:
        raise InputError("There is no run to draw.")
    settings = [each.result.settings for each in found if isinstance(each.result, Model)]
    differing = [name for name in _TELLING if len({repr(getattr(each, name)) for each in settings}) > 1]

    def default_label(at: int, result: object) -> str:
        if differing and isinstance(result, Model):
            names = differing[:_MOST_IN_A_LABEL]
            return ", ".join(_setting_text(name, getattr(result.settings, name)) for name in names)
        return f"run {at + 1}" if len(found) > 1 else ""

    return [
        each._replace(label=each.label or default_label(at, each.result)) for at, each in enumerate(found)
    ]


def _setting_text(name: str, value: object) -> str:
    """A setting in a label. A word or a schedule speaks for itself, and a number needs its name."""
    if isinstance(value, int | float):
        return f"{name.removeprefix('learning_')} {setting_label(value)}"
    return setting_label(value)


def legend_title(runs: Runs) -> str:
    return runs.varied if isinstance(runs, Comparison) else ""


def first_model(runs: Runs) -> Model:
    """The first fitted model among the runs; of a comparison, its best."""
    for each in subjects(runs.best if isinstance(runs, Comparison) and runs.best else runs):
        if isinstance(each.result, Model):
            return each.result
    raise InputError("This picture needs a fitted GDRegressor.")


def table_for(runs: Runs, X: Any, y: Any, sample_weight: Any = None) -> Table:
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


def position(names: Sequence[str], which: int | str, what: str) -> int:
    """The position of a target, a column or a term, which the user gave by name or by position."""
    if which in names:
        return names.index(which)
    if isinstance(which, str) or not -len(names) <= which < len(names):
        raise InputError(
            f"There is no {what} {which!r}. The choices are {listing(names)}, or a position from 0."
        )
    return int(which % len(names))
