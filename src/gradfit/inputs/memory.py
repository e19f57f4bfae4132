"""The adapters for an X in this process's memory: arrays, sparse matrices, CPU tensors and frames."""

import sys
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.errors import DataWarning, InputError
from gradfit.inputs import arrays, devices, gaps
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.indexes import is_pandas
from gradfit.inputs.precision import feature_precision, machine_epsilon
from gradfit.inputs.provenance import MemoryProvenance
from gradfit.inputs.table import Layout, Table, has_penalty
from gradfit.problem.features import Features
from gradfit.problem.settings import Settings
from gradfit.rows.host import make_block
from gradfit.rows.source import MemoryRows
from gradfit.tables import frames
from gradfit.tables.names import ColumnChoice
from gradfit.tables.terms.filling import ColumnTotals
from gradfit.tables.terms.gaps import incomplete_matrix_rows
from gradfit.tables.terms.schema import Schema


def count_rows(features: Features) -> int:
    return len(features[0]) if isinstance(features, tuple) else int(features.shape[0])


class MemoryAdapter(Adapter):
    """Rows that make one block. `first_row` numbers them in messages, if they are part of a larger table."""

    def __init__(self, X: Any, first_row: int = 0) -> None:
        self.X = X
        self.first_row = first_row

    @abstractmethod
    def cells(self) -> Any:
        """Return X as a frame, a 2-D array or a CSR matrix."""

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
    def incomplete_rows(self, schema: Schema | None, categorical: ColumnChoice) -> np.ndarray:
        """Return a mask of the rows with a gap, in the columns of `schema` or else in all of them."""

    @abstractmethod
    def column_totals(self, schema: Schema) -> ColumnTotals:
        """Return what these rows contribute to the means that fill the gaps of a larger table."""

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

    def table(
        self, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None, rows_learnt: int | None
    ) -> Table:
        source, given_y, kept = self, y, None
        if settings.allows_gaps:
            source, y, sample_weight, kept = self._rows_to_fit(y, sample_weight, settings, layout)
        if layout:
            if rows_learnt is not None and layout.has_categories:
                schema, features = frames.learn_and_encode(
                    _dense_only(source.cells()), layout.schema, rows_learnt
                )
                layout = layout.widened(schema, settings)
            else:
                features = source.features(layout)
            targets, _ = arrays.targets(y, count_rows(features))
            layout.check_targets(len(targets))
        else:
            columns, features = source.infer(settings)
            if rows_learnt is not None and isinstance(columns, Schema) and not columns.n_features:
                columns, features = frames.learn_and_encode(source.cells(), columns, rows_learnt)
            targets, flat = arrays.targets(y, count_rows(features))
            layout = self.layout(columns, settings, arrays.target_names(given_y, len(targets)), flat)
        weights = arrays.weights(sample_weight, targets.shape[1])
        block = make_block(arrays.without_duplicates(features), targets, weights, layout.raw, settings.n_jobs)
        rows = MemoryRows(block, layout.names)
        rows.provenance = MemoryProvenance(self.X, kept)
        return Table(rows, layout)

    def kept_rows(self, y: Any, sample_weight: Any, settings: Settings, schema: Schema | None) -> np.ndarray:
        """Return a mask of the rows that a fit keeps, where the settings allow gaps."""
        n_rows = self.cells().shape[0]
        targets, _ = arrays.targets(y, n_rows)
        kept = gaps.rows_with_outcomes(
            targets, arrays.unchecked_weights(sample_weight, n_rows), self.first_row
        )
        if settings.missing == "drop":
            kept &= ~self.incomplete_rows(schema, settings.categorical)
        return kept

    def check_cells(self, settings: Settings, schema: Schema | None) -> None:
        """Name any bad cell that `kept_rows` passed over, before dropping rows changes their numbers."""
        if settings.missing != "drop":
            self.incomplete_rows(schema, settings.categorical)

    def take(self, kept: np.ndarray) -> "MemoryAdapter":
        """Return the adapter for the rows where a mask is true."""
        return type(self)(gaps.take_rows(self.cells(), kept))

    def _rows_to_fit(
        self, y: Any, sample_weight: Any, settings: Settings, layout: Layout | None
    ) -> tuple["MemoryAdapter", Any, Any, np.ndarray | None]:
        """Return X, y and the weights without the rows that the rule for gaps leaves out, and a mask."""
        schema = layout.schema if layout else None
        kept = self.kept_rows(y, sample_weight, settings, schema)
        if kept.all():
            return self, y, sample_weight, None
        self.check_cells(settings, schema)
        gaps.report_dropped(int(kept.sum()), len(kept), settings.missing)
        weights = arrays.unchecked_weights(sample_weight, len(kept))
        weights = None if weights is None else weights[kept]
        return self.take(kept), arrays.numbers(y, "y")[kept], weights, kept

    def map_rows(self, function: RowFunction, sample_weight: Any = None) -> Any:
        if function.skips_gaps and (incomplete := self.incomplete_rows(function.layout.schema, None)).any():
            return self._map_complete_rows(function, sample_weight, incomplete)
        features = self.features(function.layout)
        weights = None if sample_weight is None else arrays.weights(sample_weight, count_rows(features))
        block = make_block(features, None, weights, function.basis, function.n_jobs, self.first_row)
        return function.by_row(function.compute(block))

    def _map_complete_rows(
        self, function: RowFunction, sample_weight: Any, incomplete: np.ndarray
    ) -> np.ndarray:
        n_rows, complete = len(incomplete), ~incomplete
        weights = arrays.weights(sample_weight, n_rows)
        results = np.full((n_rows, *function.row_shape), np.nan)
        if complete.any():
            weights = None if weights is None else weights[complete]
            results[complete] = self.take(complete).map_rows(function._replace(skips_gaps=False), weights)
        warnings.warn(gaps.unanswered_note(int(incomplete.sum()), n_rows), DataWarning, stacklevel=5)
        return results


class ArrayAdapter(MemoryAdapter):
    """A NumPy array, a SciPy sparse matrix, or anything that NumPy makes an array of."""

    def cells(self) -> Any:
        return arrays.matrix(self.X)

    def features(self, layout: Layout) -> Features:
        x = self.cells()
        layout.check_columns(x.shape[1])
        if x.dtype.kind not in arrays.NUMBER_KINDS or layout.has_categories:
            return frames.encode(_dense_only(x), layout.schema, self.first_row)
        return layout.schema.expand_matrix(arrays.without_duplicates(x)) if layout.fills else x

    def infer(self, settings: Settings) -> tuple[Schema | int, Features]:
        x, fill = self.cells(), settings.missing == "fill"
        if x.dtype.kind not in arrays.NUMBER_KINDS or settings.categorical is not None:
            return _schema_and_features(_dense_only(x), settings)
        if not fill:
            return x.shape[1], x
        return Schema.positional(x.shape[1]).learn_to_fill(arrays.without_duplicates(x), settings.n_jobs)

    def incomplete_rows(self, schema: Schema | None, categorical: ColumnChoice) -> np.ndarray:
        x = self.cells()
        if x.dtype.kind not in arrays.NUMBER_KINDS:
            return frames.find_incomplete(x, schema, categorical, self.first_row)
        if schema is None or len(schema.names) != x.shape[1]:  # a wrong width is refused when X is read
            schema = Schema.positional(x.shape[1])
        return incomplete_matrix_rows(schema.names, x, self.first_row)

    def column_totals(self, schema: Schema) -> ColumnTotals:
        x = self.cells()
        if x.dtype.kind not in arrays.NUMBER_KINDS:
            return frames.column_totals(x, schema, self.first_row)
        return ColumnTotals.of_matrix(arrays.without_duplicates(x))

    def tally(self, settings: Settings) -> frames.PartitionTally:
        return frames.tally_partition(_dense_only(self.cells()), settings.categorical, self.first_row)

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

    def take(self, kept: np.ndarray) -> MemoryAdapter:
        return ArrayAdapter(self.X).take(kept)

    def map_rows(self, function: RowFunction, sample_weight: Any = None) -> Any:
        return sys.modules["torch"].from_numpy(super().map_rows(function, sample_weight))


class FrameAdapter(MemoryAdapter):
    """A pandas, Polars or Arrow table."""

    def cells(self) -> Any:
        return self.X

    def features(self, layout: Layout) -> Features:
        if not layout.named:
            layout.check_columns(len(self.X.columns))
        return frames.encode(self.X, layout.schema, self.first_row)

    def infer(self, settings: Settings) -> tuple[Schema, Features]:
        if not len(self.X):
            raise InputError("X has 0 sample(s) while a minimum of 1 is required.")
        return _schema_and_features(self.X, settings)

    def incomplete_rows(self, schema: Schema | None, categorical: ColumnChoice) -> np.ndarray:
        return frames.find_incomplete(self.X, schema, categorical, self.first_row)

    def column_totals(self, schema: Schema) -> ColumnTotals:
        return frames.column_totals(self.X, schema, self.first_row)

    def tally(self, settings: Settings) -> frames.PartitionTally:
        return frames.tally_partition(self.X, settings.categorical, self.first_row)

    def holds_only_numbers(self) -> bool:
        return all(isinstance(each, np.dtype) and each.kind in arrays.NUMBER_KINDS for each in self._types())

    def epsilons(self) -> list[float]:
        return [machine_epsilon(each) for each in self._types()]

    def is_named(self) -> bool:
        return not is_pandas(self.X) or all(isinstance(name, str) for name in self.X.columns.tolist())

    def _types(self) -> list[object]:
        if is_pandas(self.X):
            return list(self.X.dtypes.to_numpy())
        return list(self.X.dtypes if hasattr(self.X, "dtypes") else self.X.schema.types)  # Polars, or Arrow


def _schema_and_features(X: Any, settings: Settings) -> tuple[Schema, Features]:
    fill = settings.missing == "fill"
    return frames.schema_and_features(X, settings.categorical, fill, settings.n_jobs, has_penalty(settings))


def _dense_only(x: Any) -> Any:
    if arrays.is_sparse(x):
        raise InputError(
            "A sparse X cannot hold categories. Pass their indicators as columns, or pass a frame."
        )
    return x
