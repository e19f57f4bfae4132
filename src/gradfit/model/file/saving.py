"""From a model to its file."""

import math
import os
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from gradfit.errors import InputError
from gradfit.kernels import update
from gradfit.model.atomic import replacing
from gradfit.model.extensions import check_extension
from gradfit.model.file import format, sums, tuning
from gradfit.model.file.arrays import packed
from gradfit.model.model import HISTORY_LENGTH, Model
from gradfit.problem.plain import settings_to_data
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.version import __version__

MAX_BYTES = 512 << 20
# Where a state keeps what `format.Descent` names.
VECTORS = {
    "iterate": update.THETA,
    "average": update.AVERAGE,
    "first_moment": update.FIRST_MOMENT,
    "second_moment": update.SECOND_MOMENT,
}
COUNTERS = {"updates": update.UPDATES, "rows": update.SEEN, "averaged": update.AVERAGED}
BIASES = [update.FIRST_BIAS, update.SECOND_BIAS]

_NESTED = {dict, list, np.ndarray, memoryview, format.Sums, format.Loss, format.Descent, format.PenaltyPath}
_encode = msgspec.json.Encoder().encode


def save(model: Model, path: str | os.PathLike[str]) -> None:
    check_extension(path, "JSON")
    if not np.isfinite(model.raw).all():
        raise InputError("The coefficients overflow, so the model cannot be saved. Rescale the columns.")
    if not all(isinstance(label, str | int | float) for label in model.layout.classes):
        raise InputError(
            "A model file holds classes only as text or numbers. Convert y to text, and fit again."
        )
    with replacing(path) as file:
        size = 0
        for piece in _lines(_described(model.shareable()), b"\n"):
            if (size := size + file.write(piece)) >= MAX_BYTES:
                raise InputError(f"The model's file would be over {MAX_BYTES >> 20} MiB. Use fewer terms.")
        file.write(b"\n")


def _lines(value: Any, indent: bytes) -> Iterator[bytes]:
    """Yield JSON in which whatever holds no list or object is one line."""
    if isinstance(value, msgspec.Struct):
        config = value.__struct_config__
        tag = {config.tag_field: config.tag} if config.tag else {}
        value = tag | msgspec.structs.asdict(value)
    members = value if isinstance(value, list) else []
    if isinstance(value, dict):
        members = list(value.values())
    if _NESTED.isdisjoint(map(type, members)):
        yield _encode(value)
        return
    named, inner = isinstance(value, dict), indent + b"  "
    keys = [_encode(key) + b": " for key in value] if named else [b""] * len(members)
    opening, closing = (b"{", b"}") if named else (b"[", b"]")
    for at, (key, member) in enumerate(zip(keys, members, strict=True)):
        yield (b"," if at else opening) + inner + key
        if type(member) is np.ndarray:
            yield _encode(member.tolist())
        else:
            yield from _lines(member, inner)
    yield indent + closing


def _described(model: Model) -> format.File:
    """Return a model's file, with arrays where the format has lists of numbers."""
    layout = model.layout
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
        precision=None if layout.precision is None else layout.precision.tolist(),
        weight_column=layout.weight_column,
        offset_column=layout.offset_column,
        took_offset=layout.took_offset,
        classes=list(layout.classes) or None,
        sums=sums.described(model.statistics) if model.statistics else None,
        separation=None if model.separation is None else packed(model.separation),
        spreads=None if model.spreads is None else packed(model.spreads),
        cross_validation=tuning.described(model.tuning) if model.tuning else None,
    )
    if model.optimizer_states:
        rows, weight, squares = model.seen
        file.steps = format.Steps(
            int(rows), float(weight), float(squares), [*map(_descent, model.optimizer_states)]
        )
    return file


def _descent(state: OptimizerState) -> format.Descent:
    cuts, waited, lowest = state.clock.plateau
    fields: dict[str, Any] = {name: state.get(row) for name, row in VECTORS.items()}
    fields |= {name: int(state.counters[at]) for name, at in COUNTERS.items()}
    return format.Descent(
        **fields,
        moment_weights=state.counters[BIASES].tolist(),
        epochs=state.clock.epoch,
        shuffle_state=f"{int(state.seed[0]):016x}" if state.shuffles else None,
        plateau=(cuts, waited, float(lowest) if math.isfinite(lowest) else None),
    )
