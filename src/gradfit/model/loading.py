"""From a file, which may be damaged, to a model."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from gradfit.errors import InputError
from gradfit.inputs.table import Layout
from gradfit.kernels.update import Rule
from gradfit.linalg.dense import DenseForm
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.hessian import Hessian, WeakProducts
from gradfit.linalg.quadratic import Quadratic
from gradfit.model import format, saving
from gradfit.model.model import Model, RowsSeen
from gradfit.model.sufficient import SufficientStatistics
from gradfit.optimizers import Constants
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED
from gradfit.problem.penalty import Penalty
from gradfit.problem.plain import settings_from_data
from gradfit.problem.settings import Settings
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.schedules import Clock
from gradfit.tables.terms.schema import Schema

_HISTORY = {"loss", "learning_rate", "time", "updates"}
_PIECE = 1 << 22


def load(path: str | os.PathLike[str]) -> Model:
    name = os.path.expanduser(os.fspath(path))
    text = _read(name)
    with damage_in(name):
        header = msgspec.json.decode(text, type=format.Header)
    if header.format != format.NAME:
        raise _foreign(name)
    if type(version := header.format_version) is int and version > format.VERSION:
        raise InputError(
            f"{name} has format version {version}, and this gradfit reads up to version {format.VERSION}. "
            "Upgrade gradfit."
        )
    with damage_in(name), np.errstate(all="ignore"):
        _require(version == format.VERSION, "it has no known format version")
        return _model(msgspec.json.decode(text, type=format.File))


@contextmanager
def damage_in(name: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.MsgspecError, InputError, UnicodeError, RecursionError, OverflowError) as error:
        fault = str(error)[:300].rstrip(".")
        raise InputError(f"The model file {name} is damaged ({fault}). Restore it, or fit again.") from None


def _foreign(name: str) -> InputError:
    return InputError(
        f"{name} is not a gradfit model file. `gradfit fit -o` and `GDRegressor.save` write those."
    )


def _read(name: str) -> bytearray:
    try:
        with open(name, "rb") as file:
            text = bytearray(file.read(4096).removeprefix(b"\xef\xbb\xbf"))  # an editor may have added a BOM
            if not text.lstrip().startswith(b"{"):
                raise _foreign(name)
            size = os.fstat(file.fileno()).st_size
            while max(size, len(text)) <= saving.MAX_BYTES:
                if not (piece := file.read(min(size, _PIECE) or _PIECE)):
                    return text
                text += piece
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    raise InputError(f"{name} is larger than {saving.MAX_BYTES >> 20} MiB, the limit for a model file.")


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise InputError(fault)


def _array(values: list[Any], shape: tuple[int, ...], what: str) -> np.ndarray:
    fits = len(values) == shape[0] and (len(shape) == 1 or all(len(row) == shape[1] for row in values))
    _require(fits, f"{what} has the wrong length")
    return np.array(values, dtype=float)


def _model(file: format.File) -> Model:
    settings, schema, k = settings_from_data(file.settings), Schema.from_dict(file.inputs), len(file.targets)
    layout = Layout.of(schema, settings, file.targets, file.flat_target, file.named_inputs)
    shape = k, layout.raw.size
    raw = _array(file.coefficients, shape, "coefficients")
    _require(file.terms[1:] == layout.term_names, "the terms are not those of the inputs")
    _require(k == 1 or not file.flat_target, "a flat target has several names")
    basis, fit = _basis(file.scaled, layout), file.fit
    _require(len(fit.epsilon) in (0, k), "epsilon has the wrong length")
    _require(settings.loss != "huber" or min(fit.epsilon, default=1) > 1e-300, "Huber's epsilon is 0")
    lengths = {len(values) for values in fit.history.values()}
    _require(fit.history.keys() >= _HISTORY and len(lengths) == 1, "the history is incomplete")
    steps, ranges = file.steps, file.ranges
    _require(not steps or len(steps.descents) == k, "steps has the wrong length")
    model = Model(
        layout,
        settings,
        basis,
        _array(file.scaled.coefficients, shape, "scaled"),
        fit.method,
        fit.converged,
        fit.epochs,
        {key: np.array(values, dtype=float) for key, values in fit.history.items()},
        fit.warning,
        dict(enumerate(fit.epsilon)),
        statistics=_memory(file.memory, layout, settings, basis) if file.memory else None,
        optimizer_states=tuple(_state(each, settings, basis.size) for each in steps.descents)
        if steps
        else (),
        seen=RowsSeen(steps.rows, steps.weight, steps.target_squares) if steps else RowsSeen(),
        ranges=_array([ranges.low, ranges.high], (2, len(basis.centre) + k), "ranges") if ranges else None,
        summary=file.summary,
    )
    # Predictions come from the scaled coefficients, so an edit to either kind must not pass unnoticed.
    rounding = 1e-13 * basis.raw_sizes(model.theta)
    agree = np.isfinite(model.raw).all() and (abs(model.raw - raw) <= rounding).all()
    _require(agree, "the coefficients differ from the scaled ones")
    return model


def _basis(saved: format.Scaled | format.Memory, layout: Layout) -> Basis:
    terms = layout.raw.terms
    centre, scale = _array([saved.centre, saved.scale], (2, terms.n_inputs), "centre or scale")
    return Basis(terms, centre, scale)


def _memory(saved: format.Memory, layout: Layout, settings: Settings, fitted: Basis) -> SufficientStatistics:
    basis, k = _basis(saved, layout), len(layout.targets)
    if np.array_equal(basis.centre, fitted.centre) and np.array_equal(basis.scale, fitted.scale):
        basis = fitted
    squared = settings.loss == "squared_error"
    _require(sum(len(each.value) for each in saved.losses) == k, "memory has the wrong length")
    _require(all(each.value for each in saved.losses), "memory has the wrong length")
    _require(not squared or len(saved.losses) == 1 or not saved.losses[0].complete, "memory is in pieces")
    penalty = Penalty(basis, fit_intercept=settings.fit_intercept)
    quadratics = tuple(_quadratic(each, penalty) for each in saved.losses)
    return SufficientStatistics(basis, quadratics, saved.exact and squared and saved.losses[0].complete)


def _symmetric(triangle: list[list[float]] | bytes, size: int) -> np.ndarray:
    rows: Any = triangle
    if isinstance(triangle, bytes):
        _require(len(triangle) == 4 * size * (size + 1), "curvature has the wrong length")
        flat = np.frombuffer(triangle, "<f8")
        rows = [flat[at * (at + 1) // 2 :][: at + 1] for at in range(size)]
    _require([*map(len, rows)] == [*range(1, size + 1)], "curvature has the wrong length")
    matrix = np.empty((size, size))
    for at, row in enumerate(rows):
        matrix[at, : at + 1] = matrix[: at + 1, at] = row
    return matrix


def _quadratic(saved: format.Loss, penalty: Penalty) -> Quadratic:
    size = penalty.basis.size
    if saved.complete:
        hessian = _symmetric(saved.curvature, size)
    elif isinstance(saved.curvature, list):
        hessian = _array(saved.curvature, (2, size), "curvature")
    else:
        raise InputError("curvature has the wrong length")
    shape = len(saved.value), size
    anchor, gradient = _array(saved.around, shape, "around"), _array(saved.gradient, shape, "gradient")
    root = _array(saved.root, (len(saved.root), size), "root") if saved.root and saved.complete else None
    form = DenseForm(hessian) if saved.complete else DiagonalForm.of_moments(hessian)
    rows = Quadratic(
        anchor, np.array(saved.value), gradient, Hessian(form, saved.coverage), saved.weight, saved.rows
    )
    # No product of two terms can exceed that of their lengths.
    lengths = np.sqrt(form.moments[1])
    bound = np.outer(lengths, lengths) if saved.complete else np.array([lengths * lengths[0], lengths**2])
    bound *= 1.001
    bound += 1e-150
    possible = hessian[0, 0] > 0 and (hessian <= bound).all() and (hessian >= np.negative(bound, bound)).all()
    possible = possible and (root is None or (abs(root) <= 1.1 * lengths + 1e-150).all())
    _require(possible, "no rows have that curvature")
    sizes = abs(anchor).max(), abs(gradient).max() / saved.weight, (lengths / math.sqrt(saved.weight)).max()
    _require(max(sizes) < 1e200 and np.isfinite(rows.value / saved.weight).all(), "memory overflows")
    if root is not None:
        rooted = Hessian(form, through_rows=lambda vectors: vectors @ root.T @ root)
        rows = replace(rows, hessian=rooted.without_rows(rooted.preconditioner(penalty, for_results=True)))
    if saved.weak:
        directions, pivots, products = saved.weak
        shape = len(pivots), size
        _require(max(pivots, default=0) < size, "a pivot is out of range")
        arrays = (
            _array(directions, shape, "weak").reshape(shape),
            _array(products, shape, "weak").reshape(shape),
        )
        weak = WeakProducts(arrays[0], np.array(pivots, np.int64), arrays[1])
        rows = replace(rows, hessian=Hessian(form, weak=weak))
    return rows if saved.means else rows.scaled(1 / saved.weight)


def _state(saved: format.Descent, settings: Settings, size: int) -> OptimizerState:
    """Only its state matters: `partial_fit` sets the loss and the rule anew."""
    rule = Rule(Constants(), 1, 1.0, True, False, 0, False)
    seed = None if saved.shuffle_state is None else int(saved.shuffle_state, 16)
    state = OptimizerState(np.zeros(size), SQUARED, rule, Clock(settings.learning_rate), seed)
    for name, row in saving.VECTORS.items():
        state.put(row, _array(getattr(saved, name), (size,), name))
    for name, at in saving.COUNTERS.items():
        state.counters[at] = getattr(saved, name)
    state.counters[saving.BIASES] = saved.moment_weights
    cuts, waited, lowest = saved.plateau
    state.clock.epoch, state.clock.plateau = (
        saved.epochs,
        (cuts, waited, math.inf if lowest is None else lowest),
    )
    return state
