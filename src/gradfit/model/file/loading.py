"""From a file, which may be damaged, to a model."""

import codecs
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from gradfit.errors import InputError
from gradfit.inputs.table import Classes, Layout
from gradfit.kernels.update import Rule
from gradfit.model.file import format, saving, sums, tuning, version_1
from gradfit.model.file.arrays import require, table, unpacked
from gradfit.model.model import Model, RowsSeen, Saved
from gradfit.optimizers import Constants
from gradfit.problem.loss import SQUARED
from gradfit.problem.plain import settings_from_data
from gradfit.problem.settings import Settings
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.schedules import Clock
from gradfit.tables.terms.schema import Schema

_HISTORY = {"loss", "learning_rate", "time", "updates"}
_PIECE = 1 << 22  # bytes, in reading a pipe
_LONGEST_FAULT = 300  # characters, since a decoder's message may quote the file
_LEAST_EPSILON = 1e-300  # one that is smaller is 0 but for underflow
_ROUNDING = 1e-13  # of the terms that add up to a raw coefficient


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file of any version up to this release's."""
    name = os.path.expanduser(os.fspath(path))
    text = _read(name)
    with damage_in(name), np.errstate(all="ignore"):
        with suppress(msgspec.ValidationError):  # whose cause is best told after a look at the header
            file = msgspec.json.decode(text, type=format.File)
            if (file.format, file.format_version) == (format.NAME, format.VERSION):
                return _model(file)
        header = msgspec.json.decode(text, type=format.Header)
    if header.format != format.NAME:
        raise _foreign(name)
    if type(version := header.format_version) is int and version > format.VERSION:
        raise InputError(
            f"{name} has format version {version}, and this gradfit reads up to version {format.VERSION}. "
            "Upgrade gradfit."
        )
    with damage_in(name), np.errstate(all="ignore"):
        if version == 1:
            return _model_of_version_1(msgspec.json.decode(text, type=version_1.File))
        require(version == format.VERSION, "it has no known format version")
        return _model(msgspec.json.decode(text, type=format.File))


@contextmanager
def damage_in(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in decoding a file into one error, which names the file."""
    try:
        yield
    except (msgspec.MsgspecError, InputError, UnicodeError, RecursionError, OverflowError) as error:
        fault = str(error)[:_LONGEST_FAULT].rstrip(".")
        raise InputError(f"The model file {name} is damaged ({fault}). Restore it, or fit again.") from None


def _foreign(name: str) -> InputError:
    return InputError(
        f"{name} is not a gradfit model file. `gradfit fit -o` and `GDRegressor.save` write those."
    )


def _read(name: str) -> bytes:
    try:
        with open(name, "rb") as file:
            if file.peek().startswith(codecs.BOM_UTF8):  # an editor may have added one
                file.read(len(codecs.BOM_UTF8))
            if not file.peek().lstrip().startswith(b"{"):
                raise _foreign(name)
            size, pieces = os.fstat(file.fileno()).st_size, list[bytes]()
            while max(size, sum(map(len, pieces))) <= saving.MAX_BYTES:
                if not (piece := file.read(size or _PIECE)):
                    return b"".join(pieces)
                pieces.append(piece)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    raise InputError(f"{name} is larger than {saving.MAX_BYTES >> 20} MiB, the limit for a model file.")


def _schema(inputs: dict[str, Any], settings: Settings) -> Schema:
    require(("formula" in inputs) == (settings.formula is not None), "the formula is not the settings' own")
    if settings.formula is None:
        return Schema.from_dict(inputs)
    from gradfit.tables.formula.schema import FormulaSchema

    return FormulaSchema.from_dict(inputs)


def _layout(file: format.File, settings: Settings) -> Layout:
    schema, precision = _schema(file.inputs, settings), None
    if file.precision is not None:
        precision = unpacked(file.precision, (schema.n_features,), "precision")
    return replace(
        Layout.of(schema, settings, file.targets, file.flat_target, file.named_inputs, precision),
        weight_column=file.weight_column,
        offset_column=file.offset_column,
        took_offset=file.took_offset,
        classes=_classes(file, settings),
    )


def _classes(file: format.File, settings: Settings) -> Classes:
    """A logistic model has one target, and two different labels of one type. No other has any."""
    classes = tuple(file.classes or ())
    is_valid = not classes
    if settings.loss == "logistic":
        are_two = len(classes) == 2 and classes[0] != classes[1]
        is_valid = are_two and type(classes[0]) is type(classes[1]) and len(file.targets) == 1
    require(is_valid, "the classes do not go with the loss")
    return classes


def _model_of_version_1(file: version_1.File) -> Model:
    model = _model(file.without_memory())
    return replace(model, statistics=file.statistics(model.basis, model.settings, model.layout.schema.sparse))


def _model(file: format.File) -> Model:
    settings, n_targets = settings_from_data(file.settings), len(file.targets)
    layout = _layout(file, settings)
    shape = n_targets, layout.raw.size
    raw = table(file.coefficients, shape, "coefficients")
    require(file.terms[1:] == layout.term_names, "the terms are not those of the inputs")
    require(n_targets == 1 or not file.flat_target, "a flat target has several names")
    basis, fit = sums.restored_basis(file.scaled.centre, file.scaled.scale, layout.raw), file.fit
    _check_fit(fit, settings, n_targets)
    model = Model(
        layout,
        settings,
        basis,
        table(file.scaled.coefficients, shape, "scaled"),
        fit.method,
        fit.converged,
        fit.epochs,
        {key: np.array(values, dtype=float) for key, values in fit.history.items()},
        fit.warning,
        dict(enumerate(fit.epsilon)),
        statistics=sums.restored(file.sums, basis, settings, n_targets) if file.sums else None,
        summary=file.summary,
        separation=None if file.separation is None else unpacked(file.separation, shape, "separation"),
    )
    if ranges := file.ranges:
        n_columns = basis.terms.n_inputs + n_targets
        model = replace(model, ranges=table([ranges.low, ranges.high], (2, n_columns), "ranges"))
    if file.steps:
        model = _with_steps(model, file.steps)
    model = _with_penalty(model, file)
    # Predictions come from the scaled coefficients, so an edit to either kind must not pass unnoticed.
    rounding = _ROUNDING * basis.raw_sizes(model.theta)
    agree = np.isfinite(model.raw).all() and (abs(model.raw - raw) <= rounding).all()
    require(agree, "the coefficients differ from the scaled ones")
    return replace(model, saved=Saved(model.theta, raw))


def _check_fit(fit: format.Fit, settings: Settings, n_targets: int) -> None:
    require(len(fit.epsilon) in (0, n_targets), "epsilon has the wrong length")
    require(settings.loss != "huber" or min(fit.epsilon, default=1) > _LEAST_EPSILON, "Huber's epsilon is 0")
    lengths = {len(values) for values in fit.history.values()}
    require(fit.history.keys() >= _HISTORY and len(lengths) == 1, "the history is incomplete")
    require(None not in fit.history["updates"], "the history lacks a count of updates")


def _with_steps(model: Model, steps: format.Steps) -> Model:
    """Add where each target's descent at an explicit rate stood."""
    require(len(steps.descents) == len(model.theta), "steps has the wrong length")
    states = tuple(_state(each, model.settings, model.basis.size) for each in steps.descents)
    return replace(
        model, optimizer_states=states, seen=RowsSeen(steps.rows, steps.weight, steps.target_squares)
    )


def _with_penalty(model: Model, file: format.File) -> Model:
    """Add what the rows gave of the penalty."""
    settings, n_terms = model.settings, model.basis.size - 1
    if file.spreads is not None:
        spreads = unpacked(file.spreads, (n_terms,), "spreads")
        require((spreads > 0).all(), "a spread is not above 0")
        model = replace(model, spreads=spreads)
    if file.cross_validation:
        model = replace(model, tuning=tuning.restored(file.cross_validation, len(model.theta), n_terms))
    require(bool(model.tuning) == settings.cross_validates, "alpha does not go with its cross-validation")
    require((model.spreads is not None) == settings.standardizes, "standardize does not go with the spreads")
    return model


def _state(saved: format.Descent, settings: Settings, size: int) -> OptimizerState:
    """Only its state matters: `partial_fit` sets the loss and the rule anew."""
    rule = Rule(Constants(), 1, 1.0, True, False, 0, False)
    seed = None if saved.shuffle_state is None else int(saved.shuffle_state, 16)
    state = OptimizerState(np.zeros(size), SQUARED, rule, Clock(settings.learning_rate), seed)
    for name, row in saving.VECTORS.items():
        state.put(row, unpacked(getattr(saved, name), (size,), name))
    for name, at in saving.COUNTERS.items():
        state.counters[at] = getattr(saved, name)
    state.counters[saving.BIASES] = saved.moment_weights
    cuts, waited, lowest = saved.plateau
    state.clock.epoch = saved.epochs
    state.clock.plateau = (cuts, waited, math.inf if lowest is None else lowest)
    return state
