"""The one place that tells the kinds of X apart. An adapter's libraries load only when it is needed."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from gradfit.errors import InputError, warn
from gradfit.inputs import devices
from gradfit.inputs.adapter import Adapter
from gradfit.inputs.indexes import warn_if_reordered
from gradfit.inputs.memory import ArrayAdapter, FrameAdapter, HostTensorAdapter
from gradfit.inputs.ranges import within_range
from gradfit.inputs.records import RecordsAdapter, is_records
from gradfit.inputs.table import Classes, Layout, Table
from gradfit.problem.settings import Settings
from gradfit.rows.workers import is_collection
from gradfit.tables.frames import is_frame


def adapter_for(X: object, device: str | None = None, classes: Classes = ()) -> Adapter:
    """Return the adapter for X. `device` is the setting of that name, and `classes` are a file's to read."""
    if type(X) is np.ndarray:
        return ArrayAdapter(X)
    if is_frame(X):
        return FrameAdapter(X)
    if is_records(X):
        return RecordsAdapter(X)
    if _is_scan(X):
        from gradfit.inputs.scanned import ScanAdapter

        return ScanAdapter(X, classes)
    if is_collection(X):
        from gradfit.inputs.cluster import DaskAdapter

        return DaskAdapter(X)
    if devices.is_read_by_gpu(X, device):
        devices.require_gpu("cuda")
        from gradfit.inputs.gpu import GpuAdapter

        return GpuAdapter(X)
    if devices.is_tensor(X):
        return HostTensorAdapter(X)
    return ArrayAdapter(X)


def as_table(
    X: Any,
    y: Any,
    sample_weight: Any,
    settings: Settings,
    layout: Layout | None = None,
    rows_learnt: int | None = None,
    offset: Any = None,
    classes: Classes = (),
) -> Table:
    """Return the rows to fit or to score. `Adapter.table` explains `layout` and `rows_learnt`.

    `classes` are those of a new logistic model, if they are not to be found from y."""
    if type(y) is not np.ndarray or sample_weight is not None:
        y, sample_weight = _in_order_of(X, y, sample_weight)
    if offset is not None:
        offset = offset_beside(X, offset)
    if settings.loss == "logistic":
        from gradfit.inputs.classes import with_classes, with_codes

        classes = layout.classes if layout else classes
        labelled = with_codes(X, y, settings, classes)
        adapter = adapter_for(labelled.X, settings.device, classes)
        table = adapter.table(labelled.y, sample_weight, settings, layout, rows_learnt, offset)
        table = with_classes(table, labelled, classes, is_chunk=rows_learnt is not None)
    else:
        table = adapter_for(X, settings.device).table(y, sample_weight, settings, layout, rows_learnt, offset)
    if layout is None and offset is not None and table.layout.offset_column is None:
        table = Table(table.rows, replace(table.layout, took_offset=True))
    return within_range(table, settings)


def warn_if_forgotten(layout: Layout, offset: Any) -> None:
    """Warn if a model was fitted with an offset, and new rows have none."""
    if offset is None and layout.took_offset:
        warn(
            "This model was fitted with an offset, and none was given for these rows, so it is taken as 0. "
            "Pass theirs as offset=, or offset=0 if that is meant."
        )


def offset_beside(X: Any, offset: Any) -> Any:
    """Return the offset, having looked for signs that its rows are not in the order of X's."""
    if is_collection(offset) and not is_collection(X):
        offset = offset.compute()
    warn_if_reordered(X, offset, "offset")
    return offset


def placed(table: Table, settings: Settings) -> Table:
    """Return the table on the device that the settings learn on."""
    if settings.device is None:
        return table
    if devices.wants_gpu(settings.device):
        devices.require_gpu(settings.device)
        from gradfit.inputs.gpu import sent_table

        return sent_table(table, settings.device)
    if table.rows.on_gpu:
        raise InputError("X is on the GPU, and device='cpu'. Leave device at None, or copy X to the host.")
    return table


def _in_order_of(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
    """Return y and the weights, having looked for signs that their rows are not in the order of X's.

    A Dask X has its own adapter do that, once its partitions are computed.
    """
    if (is_collection(y) or is_collection(sample_weight)) and not is_collection(X):
        from gradfit.inputs.pairing import computed_beside

        return computed_beside(X, y, sample_weight)
    warn_if_reordered(X, y, "y")
    warn_if_reordered(X, sample_weight, "sample_weight")
    return y, sample_weight


def _is_scan(X: object) -> bool:
    """Whether X is a scanned file or a selection of its columns. Neither exists before `scan` is loaded."""
    module = sys.modules.get("gradfit.tables.scan")
    return isinstance(X, (getattr(module, "Scan", ()), getattr(module, "Dataset", ())))
