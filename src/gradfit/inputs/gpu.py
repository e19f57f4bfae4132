"""The adapter for an X on a GPU, and the way there for other tables. Call `devices.require_gpu` first."""

import sys
from typing import Any, cast

import numpy as np
import torch

from gradfit.errors import InputError
from gradfit.inputs import arrays, devices, offsets
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.precision import feature_precision
from gradfit.inputs.provenance import MemoryProvenance
from gradfit.inputs.table import Layout, Table
from gradfit.kernels.gpu.launch import Tensor, sent
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.gpu import GpuBlock, GpuRows, gpu_block, within_memory
from gradfit.rows.source import MemoryRows
from gradfit.rows.stream import StreamRows
from gradfit.tables.terms.outcomes import as_fitted

_SENT_CELLS = 1 << 24  # at a time, so that changing the type or the layout needs no second table on the host
_NO_FORMULA = "A formula cannot be read from data on the GPU. Pass a frame from the host, with device='cuda'."
_NO_CATEGORIES = (
    "Categories cannot be read from data on the GPU. Pass the table from the host, or its indicators."
)


class GpuAdapter(Adapter):
    """A tensor, or another library's array, that is on the GPU already. It is read in place."""

    def __init__(self, X: Any) -> None:
        self._given = X
        self._tensor = _as_tensor(X, "X")

    @within_memory()
    def table(
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any = None,
    ) -> Table:
        if settings.allows_gaps and not layout:
            raise InputError(
                f"missing={settings.missing!r} does not take data on the GPU. Pass the table from the host, "
                "with device='cuda'."
            )
        if settings.formula is not None:
            raise InputError(_NO_FORMULA)
        x = self._features(layout)
        if not layout and settings.categorical is not None and len(settings.categorical):
            raise InputError(_NO_CATEGORIES)
        targets, flat = _targets(x, y)
        if not layout:
            names = arrays.target_names(y, len(targets))
            precision = feature_precision(devices.tensor_epsilon(self._tensor), x.shape[1])
            layout = Layout.of(x.shape[1], settings, names, flat, precision=precision)
        layout.check_targets(len(targets))
        block = gpu_block(x, targets, _weights(x, sample_weight), layout.raw)
        if (added := _offset(x, offset, layout)) is not None:
            block = cast(
                GpuBlock, block.with_columns(**as_fitted({"y": targets, "offset": added}, layout.link))
            )
        rows = GpuRows(block, layout.names)
        rows.provenance = MemoryProvenance(self._given)
        return Table(rows, layout)

    @within_memory()
    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> Any:
        if function.layout.formula:
            raise InputError(_NO_FORMULA)
        x = self._features(function.layout)
        block = gpu_block(x, None, _weights(x, sample_weight), function.basis)
        with np.errstate(all="ignore"):  # Triton's interpreter computes with NumPy
            values = function.compute(block.with_columns(offset=_offset(x, offset, function.layout)))
        return self._in_own_library(function.by_row(values))

    def _features(self, layout: Layout | None) -> Tensor:
        """Return X in float32 or float64, the two types that the kernels read."""
        x = self._tensor
        if layout and layout.has_categories:
            raise InputError(_NO_CATEGORIES)
        arrays.check_matrix_shape(tuple(x.shape))
        if layout:
            layout.check_columns(x.shape[1])
        if layout and layout.typed and (filling := layout.typed.filling) is not None:
            missing = x.isnan()
            filled = torch.where(missing, sent(filling.values, x.device), x)
            return torch.cat([filled, missing[:, filling.marked.tolist()]], dim=1)
        if x.dtype in (torch.float32, torch.float64):
            return x
        fits_float32 = x.element_size() < 4
        return x.float() if fits_float32 else x.double()

    def _in_own_library(self, result: Tensor) -> Any:
        X = self._given
        if devices.is_tensor(X):
            return result
        if hasattr(X, "__array_namespace__"):
            library = X.__array_namespace__()
        else:
            library = sys.modules.get(type(X).__module__.partition(".")[0])
        return library.from_dlpack(result) if hasattr(library, "from_dlpack") else result


def _as_tensor(values: Any, name: str) -> Tensor:
    if not devices.is_tensor(values):
        strides = getattr(values, "strides", None) or ()
        if any(stride < 0 for stride in strides):  # a tensor cannot run backwards
            values = values.copy()
        values = torch.from_dlpack(values)
    return devices.plain_tensor(values, name)


def _is_device_array(values: object) -> bool:
    return devices.is_tensor(values) or devices.is_on_gpu(values)


def _beside(x: Tensor, values: Any, name: str) -> Tensor:
    """Return a device's array as float64 on the device of x."""
    tensor = _as_tensor(values, name)
    if tensor.is_cuda and tensor.device != x.device:
        raise InputError(
            f"{name} is on '{tensor.device}' and X on '{x.device}'. Put them on the same device."
        )
    return tensor.to(x.device, torch.float64)


def _targets(x: Tensor, y: Any) -> tuple[Tensor, bool]:
    """Return y as (targets, rows) on the device of x, and whether it came flat."""
    if not _is_device_array(y):
        targets, flat = arrays.targets(y, len(x))
        return sent(targets, x.device), flat
    tensor = _beside(x, y, "y")
    arrays.check_target_shape(tuple(tensor.shape), len(x))
    return tensor.reshape(len(x), -1).T.contiguous(), tensor.ndim == 1


def _weights(x: Tensor, sample_weight: Any) -> Tensor | None:
    """Return a weight for each row on the device of x, or None if none was given."""
    if sample_weight is None:
        return None
    if not _is_device_array(sample_weight):
        return sent(arrays.weights(sample_weight, len(x)), x.device)
    weights = _beside(x, sample_weight, "sample_weight")
    arrays.check_one_per_row(tuple(weights.shape), len(x), "sample_weight")
    weights = weights.expand(len(x)).contiguous()
    usable = (weights >= 0) & (weights < np.inf)
    if not usable.all():
        row = int(usable.byte().argmin())
        raise arrays.bad_weight(float(weights[row]), row)
    return weights


def _offset(x: Tensor, offset: Any, layout: Layout) -> Tensor | None:
    """Return the offset of each row, on the device of x."""
    if offset is None:
        if layout.has_offset:
            raise InputError("This model was fitted with an offset. Pass one for these rows too, as offset=.")
        return None
    if _is_device_array(offset):
        added = _beside(x, offset, "offset")
        arrays.check_one_per_row(tuple(added.shape), len(x), "offset")
    else:
        added = sent(offsets.given_offset(offset, len(x)).copy(), x.device)
    if not added.isfinite().all():
        raise InputError("offset must be finite, and has NaN or infinity.")
    return added.expand(len(x))


@within_memory()
def sent_table(table: Table, asked: object) -> Table:
    """Return a table on the device asked for, copying it there if it is on the host."""
    rows, layout = table
    device = torch.device(str(asked) if torch.cuda.is_available() else "cpu")
    if isinstance(rows, GpuRows):
        actual = rows.block.x.device
        if device.index not in (None, actual.index):
            raise InputError(f"X is on '{actual}', and device='{device}'. Leave device at None, or move X.")
        return table
    if not isinstance(rows, MemoryRows | StreamRows):
        raise InputError("The GPU does not take Dask collections. Use device='cpu', or compute them first.")
    if rows.sparse:
        raise InputError(
            "The GPU does not take sparse data, which includes categories of many levels. Use device='cpu'."
        )
    whole, first_row = None, 0
    for block in rows.map(lambda block: block):
        if whole is None:  # all the room is claimed first, so that a table too large is refused at once
            whole = _room_for(rows.size.rows, block, layout, device)
        _copy(block, whole, first_row)
        first_row += block.n_rows
    return table if whole is None else Table(GpuRows(whole, layout.names), layout)


def _room_for(n_rows: int, sample: Block, layout: Layout, device: Any) -> GpuBlock:
    """Return a block on the device, not yet filled, for `n_rows` rows like those of `sample`."""
    single = _host_cells(sample, slice(0)).dtype == np.float32
    shape = n_rows, layout.raw.terms.n_inputs
    x = torch.empty(shape, dtype=torch.float32 if single else torch.float64, device=device)
    y = x.new_empty((len(sample.y), n_rows), dtype=torch.float64)
    w = None if sample.weight is None else y.new_empty(n_rows)
    others = {name: y.new_empty(n_rows) for name in sample.columns if name not in ("y", "weight")}
    return cast(GpuBlock, gpu_block(x, y, w, layout.raw).with_columns(**others))


def _copy(block: Block, whole: GpuBlock, first_row: int) -> None:
    """Copy a block of the host into `whole`, from `first_row` on."""
    device = whole.x.device
    height = max(_SENT_CELLS // whole.x.shape[1], 1)
    for start in range(0, block.n_rows, height):
        stop = min(start + height, block.n_rows)
        source, target = slice(start, stop), slice(first_row + start, first_row + stop)
        whole.x[target] = torch.tensor(_host_cells(block, source), device=device)
        for name, column in whole.columns.items():
            column[..., target] = sent(block.columns[name][..., source], device)


def _host_cells(block: Block, rows: slice) -> np.ndarray:
    """Return some rows of a dense block's features, row by row in float32 or float64."""
    x = block.x
    cells = np.stack([column[rows] for column in x], 1) if isinstance(x, tuple) else x[rows]
    return np.ascontiguousarray(cells, np.float32 if cells.dtype == np.float32 else np.float64)
