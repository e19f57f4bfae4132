"""Tables on the GPU, and predictions there. `gradfit.model.devices` says whether this can be imported."""

from typing import Any

import numpy as np
import torch

from gradfit.errors import InputError
from gradfit.kernels.gpu.launch import Tensor, sent
from gradfit.model import arrays, devices
from gradfit.model.inputs import Layout, Table
from gradfit.model.intervals import Intervals
from gradfit.model.model import Model
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.gpu import GpuBlock, GpuRows, within_memory
from gradfit.rows.source import MemoryRows
from gradfit.rows.stream import StreamRows

_SENT_CELLS = 1 << 24  # at a time, so that changing the type or the layout needs no second table on the host
_CATEGORIES = (
    "Categories cannot be read from data on the GPU. Pass the table from the host, or its indicators."
)


def _tensor(values: Any, name: str) -> Tensor:
    if not devices.is_tensor(values):
        backwards = min(getattr(values, "strides", None) or [0]) < 0  # which a tensor cannot be
        values = torch.from_dlpack(values.copy() if backwards else values)
    return devices.plain(values, name)


def _stand_in(tensor: Tensor) -> np.ndarray:
    """An array of the same shape in no memory, for the checks that arrays get."""
    return np.broadcast_to(0.0, tuple(tensor.shape))


def _inputs(X: Any, layout: Layout | None) -> Tensor:
    x = _tensor(X, "X")
    if layout and layout.typed and layout.typed.categories:
        raise InputError(_CATEGORIES)
    (layout.features if layout else arrays.matrix)(_stand_in(x))
    if x.dtype in (torch.float32, torch.float64):
        return x
    return x.float() if x.element_size() < 4 else x.double()


def _beside(x: Tensor, values: Any, name: str) -> Tensor:
    tensor = _tensor(values, name)
    if tensor.is_cuda and tensor.device != x.device:
        raise InputError(
            f"{name} is on '{tensor.device}' and X on '{x.device}'. Put them on the same device."
        )
    return tensor.to(x.device, torch.float64)


def _targets(x: Tensor, y: Any) -> tuple[Tensor, bool]:
    if not devices.is_device_array(y):
        targets, flat = arrays.targets(y, len(x))
        return sent(targets, x.device), flat
    targets = _beside(x, y, "y")
    arrays.check_target_shape(tuple(targets.shape), len(x))
    return targets.reshape(len(x), -1).T.contiguous(), targets.ndim == 1


def _weights(x: Tensor, sample_weight: Any) -> Tensor:
    if not devices.is_device_array(sample_weight):
        return None if (w := arrays.weights(sample_weight, len(x))) is None else sent(w, x.device)
    weights = _beside(x, sample_weight, "sample_weight")
    arrays.check_weight_shape(tuple(weights.shape), len(x))
    weights = weights.expand(len(x)).contiguous()
    if not (fine := (weights >= 0) & (weights < np.inf)).all():
        row = int(fine.byte().argmin())
        raise arrays.bad_weight(float(weights[row]), row)
    return weights


@within_memory()
def resident_table(X: Any, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None) -> Table:
    """The table of an X that is on the GPU already. It is read in place."""
    x = _inputs(X, layout)
    if not layout and settings.categorical is not None and len(settings.categorical):
        raise InputError(_CATEGORIES)
    targets, flat = _targets(x, y)
    layout = layout or Layout.of(x.shape[1], settings, arrays.target_names(y, len(targets)), flat)
    layout.check_targets(len(targets))
    return Table(GpuRows(GpuBlock(x, targets, _weights(x, sample_weight), layout.raw), layout.names), layout)


def _host_cells(block: Block, rows: slice) -> np.ndarray:
    x = block.x
    cells = np.stack([column[rows] for column in x], 1) if isinstance(x, tuple) else x[rows]
    return np.ascontiguousarray(cells, np.float32 if cells.dtype == np.float32 else np.float64)


@within_memory()
def sent_table(table: Table, asked: object) -> Table:
    """A table on the device asked for. Its room is claimed first, so one too large is refused at once."""
    rows, layout = table
    device = torch.device(str(asked) if torch.cuda.is_available() else "cpu")
    if isinstance(rows, GpuRows):
        if device.index not in (None, (actual := rows.block.x.device).index):
            raise InputError(f"X is on '{actual}', and device='{device}'. Leave device at None, or move X.")
        return table
    if not isinstance(rows, MemoryRows | StreamRows):
        raise InputError("The GPU does not take Dask collections. Use device='cpu', or compute them first.")
    if rows.sparse:
        raise InputError(
            "The GPU does not take sparse data, which includes categories of many levels. Use device='cpu'."
        )
    n_rows, d, whole, done = rows.size.rows, layout.raw.terms.n_inputs, None, 0
    for block in rows.map(lambda block: block):
        if whole is None:
            single = _host_cells(block, slice(0)).dtype == np.float32
            x = torch.empty((n_rows, d), dtype=torch.float32 if single else torch.float64, device=device)
            y = x.new_empty((rows.n_targets, n_rows), dtype=torch.float64)
            whole = GpuBlock(x, y, y.new_empty(n_rows) if len(block.w) else None, layout.raw)
        for start in range(0, block.n_rows, height := max(_SENT_CELLS // d, 1)):
            cells = _host_cells(block, some := slice(start, start + height))
            into, done = slice(done, done + len(cells)), done + len(cells)
            whole.x[into], whole.y[:, into] = (
                torch.tensor(cells, device=device),
                sent(block.y[:, some], device),
            )
            if len(block.w):
                whole.w[into] = sent(block.w[some], device)
    return table if whole is None else Table(GpuRows(whole, layout.names), layout)


@np.errstate(all="ignore")  # Triton's interpreter computes with NumPy
def _predictions(model: Model, block: GpuBlock) -> Tensor:
    predictions = block.predict(model.theta)
    if not (finite := predictions.isfinite().all(0)).all():
        model.refuse_overflow(block, int(finite.byte().argmin()))
    return predictions


@within_memory()
def predict(model: Model, X: Any) -> Tensor:
    """For an X on the GPU, which is where they stay."""
    predictions = _predictions(model, GpuBlock(_inputs(X, model.layout), None, None, model.basis))
    return predictions[0] if model.layout.flat else predictions.T


@within_memory()
def predict_interval(model: Model, intervals: Intervals, X: Any, sample_weight: Any) -> Tensor:
    block = GpuBlock(_inputs(X, model.layout), None, None, model.basis)
    predictions, weights = _predictions(model, block), _weights(block.x, sample_weight)
    bounds = intervals.around_block(predictions, block.with_basis(intervals.basis), weights)
    return bounds[0] if model.layout.flat else bounds.swapaxes(0, 1)
