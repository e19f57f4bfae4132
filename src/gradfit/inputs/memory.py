"""The adapters for an X in this process's memory: arrays, sparse matrices, CPU tensors and frames."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import arrays, devices
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.precision import feature_precision, machine_epsilon
from gradfit.inputs.table import Layout, Table
from gradfit.problem.features import Features
from gradfit.problem.settings import Settings
from gradfit.rows.source import MemoryRows, make_block
from gradfit.tables import frames
from gradfit.tables.terms.schema import Schema


def count_rows(features: Features) -> int:
    return len(features[0]) if isinstance(features, tuple) else int(features.shape[0])


class MemoryAdapter(Adapter):
    """Rows that make one block. `first_row` numbers them in messages, if they are part of a larger table."""

    def __init__(self, X: Any, first_row: int = 0) -> None:
        self.X = X
        self.first_row = first_row

    @abstractmethod
    def features(self, layout: Layout) -> Features:
        """Read the rows as a model with this layout does."""

    @abstractmethod
    def infer(self, settings: Settings) -> tuple[Schema | int, Features]:
        """Find what the columns are, and read the rows so. A count stands for that many plain numbers."""

    @abstractmethod
    def tally(self, settings: Settings) -> frames.PartitionTally:
        """Sum up what these rows show about the columns of the larger table that they are part of."""

    @abstractmethod
    def holds_only_numbers(self) -> bool:
        """Whether the columns' types alone show that each is a number."""

    @abstractmethod
    def epsilons(self) -> float | Sequence[float]:
        """Return the machine epsilon of each column's type, or one for them all."""

    def is_named(self) -> bool:
        """Whether the columns have names of the user's, by which later rows are matched."""
        return False

    def layout(self, columns: Schema | int, settings: Settings, targets: Sequence[str], flat: bool) -> Layout:
        """Return the layout of a new model of these rows."""
        precision = feature_precision(self.epsilons(), columns)
        return Layout.of(columns, settings, targets, flat, self.is_named(), precision)

    def table(self, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None) -> Table:
        if layout:
            features = self.features(layout)
            targets, _ = arrays.targets(y, count_rows(features))
            layout.check_targets(len(targets))
        else:
            columns, features = self.infer(settings)
            targets, flat = arrays.targets(y, count_rows(features))
            layout = self.layout(columns, settings, arrays.target_names(y, len(targets)), flat)
        weights = arrays.weights(sample_weight, targets.shape[1])
        block = make_block(arrays.without_duplicates(features), targets, weights, layout.raw, settings.n_jobs)
        return Table(MemoryRows(block, layout.names), layout)

    def map_rows(self, function: RowFunction, sample_weight: Any = None) -> Any:
        features = self.features(function.layout)
        weights = None if sample_weight is None else arrays.weights(sample_weight, count_rows(features))
        block = make_block(features, None, weights, function.basis, function.n_jobs, self.first_row)
        return function.by_row(function.compute(block))


class ArrayAdapter(MemoryAdapter):
    """A NumPy array, a SciPy sparse matrix, or anything that NumPy makes an array of."""

    def features(self, layout: Layout) -> Features:
        x = arrays.matrix(self.X)
        layout.check_columns(x.shape[1])
        if x.dtype.kind in arrays.NUMBER_KINDS and not layout.has_categories:
            return x
        return frames.encode(_dense_only(x), layout.schema, self.first_row)

    def infer(self, settings: Settings) -> tuple[Schema | int, Features]:
        x = arrays.matrix(self.X)
        if x.dtype.kind in arrays.NUMBER_KINDS and settings.categorical is None:
            return x.shape[1], x
        return frames.schema_and_features(_dense_only(x), settings.categorical)

    def tally(self, settings: Settings) -> frames.PartitionTally:
        return frames.tally_partition(
            _dense_only(arrays.matrix(self.X)), settings.categorical, self.first_row
        )

    def holds_only_numbers(self) -> bool:
        return self.X.dtype.kind in "biufc"  # complex numbers are refused when they are read

    def epsilons(self) -> float:
        return machine_epsilon(getattr(self.X, "dtype", arrays.FLOAT))


class HostTensorAdapter(ArrayAdapter):
    """A PyTorch tensor on the CPU. It is read in place, as an array, and its results are tensors."""

    def __init__(self, tensor: Any) -> None:
        super().__init__(devices.on_host(tensor, "X"))
        self._tensor = tensor

    def epsilons(self) -> float:
        return devices.tensor_epsilon(self._tensor)

    def map_rows(self, function: RowFunction, sample_weight: Any = None) -> Any:
        return sys.modules["torch"].from_numpy(super().map_rows(function, sample_weight))


class FrameAdapter(MemoryAdapter):
    """A pandas, Polars or Arrow table."""

    def features(self, layout: Layout) -> Features:
        if not layout.named:
            layout.check_columns(len(self.X.columns))
        return frames.encode(self.X, layout.schema, self.first_row)

    def infer(self, settings: Settings) -> tuple[Schema, Features]:
        if not len(self.X):
            raise InputError("X has 0 sample(s) while a minimum of 1 is required.")
        return frames.schema_and_features(self.X, settings.categorical)

    def tally(self, settings: Settings) -> frames.PartitionTally:
        return frames.tally_partition(self.X, settings.categorical, self.first_row)

    def holds_only_numbers(self) -> bool:
        return all(isinstance(each, np.dtype) and each.kind in arrays.NUMBER_KINDS for each in self._types())

    def epsilons(self) -> list[float]:
        return [machine_epsilon(each) for each in self._types()]

    def is_named(self) -> bool:
        names = self.X.column_names if self._is_arrow() else self.X.columns
        return all(isinstance(name, str) for name in names)

    def _types(self) -> list[object]:
        return list(self.X.schema.types if self._is_arrow() else self.X.dtypes)

    def _is_arrow(self) -> bool:
        return hasattr(type(self.X), "column_names")  # on a pandas frame itself, that could be a column


def _dense_only(x: Any) -> Any:
    if arrays.is_sparse(x):
        raise InputError(
            "A sparse X cannot hold categories. Pass their indicators as columns, or pass a frame."
        )
    return x
