"""Whatever was passed as X, y and weights, as a source of rows with named columns."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DataWarning, InputError
from gradfit.model import arrays, devices
from gradfit.problem.basis import Basis
from gradfit.problem.settings import Settings
from gradfit.problem.terms import make_terms
from gradfit.rows.dense import plain_basis
from gradfit.rows.source import MemoryRows, Rows, make_block
from gradfit.tables import frames
from gradfit.tables.terms.schema import Schema


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns that a model takes and gives."""

    typed: Schema | None  # None for a plain array of numbers
    raw: Basis  # the terms, on the raw features
    targets: tuple[str, ...]
    flat: bool  # whether y came as one flat column
    named: bool = False  # whether the columns' names are the user's

    @classmethod
    def of(
        cls, schema: Schema | int, settings: Settings, targets: Sequence[str], flat: bool, named: bool = False
    ) -> "Layout":
        """`schema` may be just a number of columns."""
        typed, width = (None, schema) if isinstance(schema, int) else (schema, len(schema.feature_names))
        if not width:
            raise InputError(
                "There is nothing to fit on: no column is left, or each is a category of one level."
            )
        if typed and typed.categories and not settings.fit_intercept:
            column = typed.columns[typed.categories[0]]
            warnings.warn(
                f"Without an intercept, the reference level {column.levels[0]!r} of {column.name!r} is held "
                "at 0. Keep the intercept to fit it like the others.",
                DataWarning,
                stacklevel=5,
            )
        if settings.degree == 1:
            return cls(typed, plain_basis(width), tuple(targets), flat, named)
        groups = None if typed is None or typed.all_numbers else typed.groups
        terms = make_terms(width, settings.degree, bool(settings.interaction_only), groups)
        return cls(typed, Basis.identity(terms), tuple(targets), flat, named)

    @cached_property
    def schema(self) -> Schema:
        return self.typed or Schema.numeric(f"x{j}" for j in range(self.raw.terms.n_inputs))

    @property
    def n_columns(self) -> int:
        return len(self.typed.columns) if self.typed else self.raw.terms.n_inputs

    @cached_property
    def term_names(self) -> list[str]:
        return self.raw.terms.names(self.schema.feature_names)

    def names(self) -> list[str]:
        return [*self.schema.feature_names, *self.targets]

    def check_targets(self, count: int) -> None:
        if count != len(self.targets):
            raise InputError(f"y has {count} target(s), but the model has {len(self.targets)}.")

    def features(self, X: Any) -> Any:
        """New rows in memory, as `gradfit.problem.features.Features`."""
        if type(X) is not np.ndarray and frames.is_frame(X):
            if self.named or len(X.columns) == self.n_columns:
                return frames.encode(X, self.schema)
            width = len(X.columns)
        else:
            x = arrays.matrix(X)
            if (width := x.shape[1]) == self.n_columns:
                numbers = x.dtype.kind in "fiu" and (self.typed is None or not self.typed.categories)
                return x if numbers else frames.encode(dense_only(x), self.schema)
        raise InputError(
            f"X has {width} features, but GDRegressor is expecting {self.n_columns} features as input."
        )


class Table(NamedTuple):
    rows: Rows
    layout: Layout


def dense_only(x: Any) -> Any:
    if arrays.is_sparse(x):
        raise InputError(
            "A sparse X cannot hold categories. Pass their indicators as columns, or pass a frame."
        )
    return x


def _length(features: Any) -> int:
    return len(features[0]) if isinstance(features, tuple) else int(features.shape[0])


def is_scan(X: object) -> bool:
    """Whether X is a scanned file, or a selection of its columns."""
    module = sys.modules.get("gradfit.tables.scan")
    return isinstance(X, (getattr(module, "Scan", ()), getattr(module, "Dataset", ())))


def is_dask(X: object) -> bool:
    """Whether X is a Dask array, frame or series."""
    return hasattr(type(X), "__dask_graph__") and hasattr(type(X), "npartitions")


def as_table(X: Any, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None = None) -> Table:
    """Training rows. Given a `layout`, they must fit it; otherwise they set one."""
    if type(X) is not np.ndarray and is_scan(X):
        from gradfit.model.scanned import scan_table

        return scan_table(X, y, sample_weight, settings, layout)
    if type(X) is not np.ndarray and is_dask(X):
        from gradfit.model.cluster import cluster_table

        return cluster_table(X, y, sample_weight, settings, layout)
    if "torch" in sys.modules or type(X) is not np.ndarray or type(y) is not np.ndarray:
        if gpu := devices.gpu_for(X, settings.device):
            return gpu.resident_table(X, y, sample_weight, settings, layout)  # type: ignore[no-any-return]
        X, y, sample_weight = map(devices.on_host, (X, y, sample_weight), ("X", "y", "sample_weight"))
    schema: Any = None
    if layout:
        x = layout.features(X)
    else:
        x = X if (is_frame := frames.is_frame(X)) else arrays.matrix(X)
        if is_frame and not len(X):
            raise InputError("X has 0 sample(s) while a minimum of 1 is required.")
        if is_frame or settings.categorical is not None or x.dtype.kind not in "fiu":
            schema, x = frames.schema_and_features(dense_only(x), settings.categorical)
    targets, flat = arrays.targets(y, _length(x))
    if not layout:
        named = is_frame and all(isinstance(name, str) for name in getattr(X, "column_names", X.columns))
        layout = Layout.of(schema or x.shape[1], settings, arrays.target_names(y, len(targets)), flat, named)
    layout.check_targets(len(targets))
    block = make_block(x, targets, arrays.weights(sample_weight, _length(x)), layout.raw, settings.n_jobs)
    return Table(MemoryRows(block, layout.names), layout)


def placed(table: Table, settings: Settings) -> Table:
    """The table on the device that the settings learn on."""
    if settings.device is None:
        return table
    if devices.wants_gpu(settings.device):
        return devices.gpu_module(settings.device).sent_table(table, settings.device)  # type: ignore[no-any-return]
    if table.rows.on_gpu:
        raise InputError("X is on the GPU, and device='cpu'. Leave device at None, or copy X to the host.")
    return table
