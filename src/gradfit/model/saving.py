"""From a model to its file."""

import math
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from gradfit.descent.geometry import MATRIX_TERMS
from gradfit.descent.quadratic import Quadratic
from gradfit.errors import InputError
from gradfit.kernels import update
from gradfit.model import format
from gradfit.model.atomic import replacing
from gradfit.model.model import Model
from gradfit.problem.plain import settings_to_data
from gradfit.rows.walk import Walk
from gradfit.version import __version__

MAX_BYTES = 512 << 20
HISTORY_LENGTH = 1000
_READABLE_TERMS = 64  # nobody reads a larger matrix, and its digits would take most of the time
# Where a walk keeps what `format.Descent` names.
VECTORS = {
    "iterate": update.THETA,
    "average": update.AVERAGE,
    "first_moment": update.FIRST_MOMENT,
    "second_moment": update.SECOND_MOMENT,
}
COUNTERS = {"updates": update.UPDATES, "rows": update.SEEN, "averaged": update.AVERAGED}
BIASES = [update.FIRST_BIAS, update.SECOND_BIAS]

_encode = msgspec.json.Encoder().encode


def save(model: Model, path: str | os.PathLike[str]) -> None:
    if not np.isfinite(model.raw).all():
        raise InputError("The coefficients overflow, so the model cannot be saved. Rescale the columns.")
    with replacing(path) as file:
        size = 0
        for piece in _lines(_described(model), b"\n"):
            if (size := size + file.write(piece)) >= MAX_BYTES:
                raise InputError(f"The model's file would be over {MAX_BYTES >> 20} MiB. Use fewer terms.")
        file.write(b"\n")


def _lines(value: Any, indent: bytes) -> Iterator[bytes]:
    """JSON in which whatever holds no list or object is one line."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    members = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    if {dict, list, np.ndarray, format.Loss, format.Descent}.isdisjoint(map(type, members)):
        yield _encode(value)
        return
    named, inner = isinstance(value, dict), indent + b"  "
    keys = [_encode(key) + b": " for key in value] if named else [b""] * len(members)
    for at, (key, member) in enumerate(zip(keys, members, strict=True)):
        yield (b"," if at else b"{" if named else b"[") + inner + key
        if type(member) is np.ndarray:
            yield _encode(member.tolist())
        else:
            yield from _lines(member, inner)
    yield indent + (b"}" if named else b"]")


def _described(model: Model) -> format.File:
    """With arrays in place of lists of numbers."""
    layout, memory = model.layout, model.memory
    basis: Any = model.basis
    history: Any = {key: values[-HISTORY_LENGTH:] for key, values in model.history.items()}
    epsilons = [float(model.epsilons[j]) for j in sorted(model.epsilons)]
    file = format.File(
        format=format.NAME,
        format_version=format.VERSION,
        written_by=f"gradfit {__version__}",
        targets=list(layout.targets),
        flat_target=bool(layout.flat),
        terms=["intercept", *layout.term_names],
        coefficients=list(model.raw),
        inputs=layout.schema.to_dict(),
        named_inputs=bool(layout.named),
        settings=settings_to_data(model.settings),
        fit=format.Fit(model.method, bool(model.converged), model.n_iter, model.warning, epsilons, history),  # type: ignore[arg-type]
        scaled=format.Scaled(basis.centre, basis.scale, list(model.theta)),
        summary=model.summary,
        ranges=None if model.ranges is None else format.Ranges(*model.ranges),
    )
    if model.walks:
        rows, weight, squares = model.seen
        file.steps = format.Steps(int(rows), float(weight), float(squares), [*map(_descent, model.walks)])
    if memory and (basis.size <= MATRIX_TERMS or not memory.quadratics[0].full):
        basis = memory.basis
        file.memory = format.Memory(basis.centre, basis.scale, [*map(_loss, memory.quadratics)])
    return file


def _loss(rows: Quadratic) -> format.Loss:
    curvature: Any = list(rows.hessian)
    if rows.full:
        curvature = [row[: at + 1] for at, row in enumerate(curvature)]
        if len(curvature) > _READABLE_TERMS:
            curvature = np.concatenate(curvature, dtype="<f8").tobytes()
    sums = list(rows.anchor), rows.value.tolist(), list(rows.gradient)
    return format.Loss(
        int(rows.weighted_rows),
        float(rows.weight),
        *sums,
        bool(rows.full),
        curvature,
        None if rows.root is None else list(rows.root),
    )


def _descent(walk: Walk) -> format.Descent:
    cuts, waited, lowest = walk.clock.plateau
    state: dict[str, Any] = {name: walk.get(row) for name, row in VECTORS.items()}
    state |= {name: int(walk.counters[at]) for name, at in COUNTERS.items()}
    return format.Descent(
        **state,
        moment_weights=walk.counters[BIASES].tolist(),
        epochs=walk.clock.epoch,
        shuffle_state=f"{int(walk.seed[0]):016x}" if walk.shuffles else None,
        plateau=(cuts, waited, float(lowest) if math.isfinite(lowest) else None),
    )
