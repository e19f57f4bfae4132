"""Whatever was passed to a picture, as labelled runs and rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gradfit.analysis.comparing.comparison import Comparison
from gradfit.analysis.comparing.plan import setting_label
from gradfit.analysis.comparing.runs import Run
from gradfit.descent.loop import History
from gradfit.descent.minimize import Minimum
from gradfit.errors import DivergenceError, InputError, warn
from gradfit.inputs import devices
from gradfit.inputs.lookup import as_table, warn_if_forgotten
from gradfit.inputs.table import Table
from gradfit.model.fit import require_weight
from gradfit.model.model import Model
from gradfit.rows.source import Rows
from gradfit.tables.names import listing

# One run or its `DivergenceError`, a list or dict of them, or a comparison. An estimator is known by its
# `model_`, and not by its type, which belongs to a higher layer.
Runs: TypeAlias = Any

# The settings that may name a run, with the most telling first, and how many of them a label shows.
_TELLING = ("method", "learning_rate", "degree", "optimizer", "batch_size", "loss", "quantile", "alpha")
_MOST_IN_A_LABEL = 2

NO_TERMS = "This model has only an intercept, and this picture needs a term to draw."


class Subject(NamedTuple):
    """One run in a picture."""

    label: str
    history: History
    result: Model | Minimum | None  # as far as it went; None if it diverged and left only its history
    diverged: bool = False
    source: Table | None = None  # see `Run.source`


def _subject(run: Any) -> Subject:
    if isinstance(run, Run):
        if run.divergence:
            return _subject(run.divergence)._replace(label=f"{run.label} (diverged)")
        return Subject(run.label, run.history, run.model, source=run.source)
    if isinstance(run, DivergenceError):
        result = run.result if isinstance(run.result, Model | Minimum) else None
        return Subject("", run.history, result, diverged=True)
    if hasattr(type(run), "model_"):
        run = run.model_
    if not isinstance(run, Model | Minimum):
        raise InputError(
            "This picture needs a fitted GDRegressor or GDClassifier, or a result of compare or minimize, "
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

    def default_label(at: int, subject: Subject) -> str:
        label = f"run {at + 1}" if len(found) > 1 else ""
        if differing and isinstance(subject.result, Model):
            names = differing[:_MOST_IN_A_LABEL]
            label = ", ".join(_setting_text(name, getattr(subject.result.settings, name)) for name in names)
        if subject.diverged:
            return f"{label} (diverged)" if label else "diverged"
        return label

    return [each._replace(label=each.label or default_label(at, each)) for at, each in enumerate(found)]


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
        if isinstance(each.result, Model) and not each.diverged:
            return each.result
    raise InputError("This picture needs a fitted GDRegressor or GDClassifier.")


def first_descent(runs: Runs) -> Model:
    """`first_model` or, if every run diverged, the first one's model as far as it went."""
    found = subjects(runs)
    if not all(each.diverged for each in found):
        return first_model(runs)
    for each in found:
        if isinstance(each.result, Model):
            return each.result
    raise InputError(
        "This picture needs the steps of a fit, and the DivergenceError holds none: it has been pickled, or "
        "is from partial_fit or minimize. plot.loss can draw it."
    )


def table_for(runs: Runs, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Table:
    """Return the rows to draw. A comparison brings its own."""
    if table := _ready_table(runs, X):
        return table
    model = first_descent(runs)
    table = _read_table(model, X, y, sample_weight, offset)
    warn_if_forgotten(model.layout, offset)
    return table


def table_to_refit(runs: Runs, X: Any, y: Any) -> Table:
    """Return the rows for a picture that fits them again, and that takes neither weights nor an offset."""
    if table := _ready_table(runs, X):
        return table
    model = first_descent(runs)
    table = _read_table(model, X, y, None, None)
    if model.layout.took_offset or _lacks_the_weights(table.rows, model):
        warn(
            f"This model was fitted with {'an offset' if model.layout.took_offset else 'sample_weight'}, "
            "which this picture does not take, so it shows another fit. Draw a result of compare, which "
            "keeps both weights and offsets."
        )
    return table


def _ready_table(runs: Runs, X: Any) -> Table | None:
    if X is None and isinstance(runs, Comparison):
        return runs.data
    return X if isinstance(X, Table) else None


def _read_table(model: Model, X: Any, y: Any, sample_weight: Any, offset: Any) -> Table:
    if X is None or (y is None and not model.layout.formula):
        raise InputError("This picture needs the data too: pass X and y after the model.")
    X, y, sample_weight, offset = (
        each.detach().cpu() if devices.is_tensor(each) else each for each in (X, y, sample_weight, offset)
    )
    table = as_table(X, y, sample_weight, replace(model.settings, device=None), model.layout, offset=offset)
    require_weight(table.rows)
    return table


def _lacks_the_weights(rows: Rows, model: Model) -> bool:
    """Whether a model's rows had weights and these have none. Early stopping gives weights of its own."""
    was_weighted = model.seen.weight != model.seen.rows and not model.settings.early_stopping
    return was_weighted and rows.size.weight == rows.size.rows


def position(names: Sequence[str], which: int | str, what: str) -> int:
    """The position of a target, a column or a term, which the user gave by name or by position."""
    if which in names:
        return names.index(which)
    if not (isinstance(which, int | np.integer) and -len(names) <= which < len(names)):
        raise InputError(
            f"There is no {what} {which!r}. The choices are {listing(names)}, or a position from 0."
        )
    return int(which % len(names))


def require_count(name: str, value: object, least: int) -> None:
    """Refuse an option that is not a whole number of at least `least`."""
    if not (isinstance(value, int | np.integer) and value >= least):
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def require_terms(model: Model) -> None:
    """Refuse a model such as `y ~ 1`, for a picture that is drawn along a term."""
    if not model.layout.schema.n_features:
        raise InputError(NO_TERMS)
