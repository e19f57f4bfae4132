"""The adapters for an X in this process's memory: arrays, sparse matrices, CPU tensors and frames."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.errors import InputError, RowError, warn
from gradfit.inputs import arrays, devices, gaps
from gradfit.inputs.adapter import Adapter, RowFunction
from gradfit.inputs.indexes import is_pandas
from gradfit.inputs.precision import feature_precision, machine_epsilon
from gradfit.inputs.provenance import MemoryProvenance
from gradfit.inputs.table import Layout, Table, has_formula, has_penalty
from gradfit.problem.features import Features
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.host import block_of, make_block
from gradfit.rows.source import MemoryRows
from gradfit.tables import frames
from gradfit.tables.names import ColumnChoice
from gradfit.tables.terms.filling import ColumnTotals
from gradfit.tables.terms.gaps import incomplete_matrix_rows
from gradfit.tables.terms.schema import Schema

if TYPE_CHECKING:
    from gradfit.inputs.formulas import FormulaReader
    from gradfit.inputs.offsets import Offsets
    from gradfit.problem.formula.formula import Formula
    from gradfit.tables.terms.outcomes import Outcomes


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
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any = None,
    ) -> Table:
        if offset is not None or (layout.picks_columns if layout else settings.formula is not None):
            return self._stacked_table(y, sample_weight, settings, layout, rows_learnt, offset)
        source, given_y, kept = self, y, None
        if settings.allows_gaps:
            source, y, sample_weight, kept = self._rows_to_fit(y, sample_weight, settings, layout)
        if layout:
            layout, features = source._known_features(layout, settings, rows_learnt)
            targets, _ = arrays.targets(y, count_rows(features))
            layout.check_targets(len(targets))
        else:
            columns, features = source._new_features(settings, rows_learnt)
            targets, flat = arrays.targets(y, count_rows(features))
            layout = self.layout(columns, settings, arrays.target_names(given_y, len(targets)), flat)
        weights = arrays.weights(sample_weight, targets.shape[1])
        block = make_block(
            arrays.without_duplicates(features, settings.n_jobs),
            targets,
            weights,
            layout.raw,
            settings.n_jobs,
        )
        return self._table_of(block, layout, kept)

    def _known_features(
        self, layout: Layout, settings: Settings, rows_learnt: int | None
    ) -> tuple[Layout, Features]:
        if rows_learnt is None or not layout.has_categories:
            return layout, self.features(layout)
        schema, features = frames.learn_and_encode(_dense_only(self.cells()), layout.schema, rows_learnt)
        return layout.widened(schema, settings), features

    def _new_features(self, settings: Settings, rows_learnt: int | None) -> tuple[Schema | int, Features]:
        columns, features = self.infer(settings)
        if rows_learnt is not None and isinstance(columns, Schema) and not columns.n_features:
            return frames.learn_and_encode(self.cells(), columns, rows_learnt)
        return columns, features

    def _table_of(self, block: Block, layout: Layout, kept: np.ndarray | None) -> Table:
        rows = MemoryRows(block, layout.names)
        rows.provenance = MemoryProvenance(self.X, kept)
        return Table(rows, layout)

    def _stacked_table(
        self,
        y: Any,
        sample_weight: Any,
        settings: Settings,
        layout: Layout | None,
        rows_learnt: int | None,
        offset: Any,
    ) -> Table:
        """Return the table under a formula or an offset, whose y is made of the stack of `Outcomes`.

        Other tables do not come this way, which would be much of the time of a `partial_fit` to one row."""
        from gradfit.inputs.formulas import FormulaReader, FormulaRows
        from gradfit.tables.faults import numbered
        from gradfit.tables.terms.outcomes import as_fitted

        source, reader, kept = self, None, None
        if has_formula(settings, layout):
            reader = FormulaReader.of(self.named(layout), y, settings, layout)
            source, settings = FrameAdapter(reader.inputs(self.named(layout))), reader.settings(settings)
        outcomes, stack, flat = self.stack(reader, y, offset, layout)
        given_names = arrays.target_names(y, len(stack) - outcomes.n_offset_columns)
        names, whole = outcomes.target_names(given_names), source
        if settings.allows_gaps:
            source, rows, sample_weight, kept = source._rows_to_fit(stack.T, sample_weight, settings, layout)
            stack = np.ascontiguousarray(rows.T)
        with numbered(0, kept):
            columns = outcomes.columns(stack)
            if reader:
                formula_rows = FormulaRows(source.X)
                if layout:
                    schema, (features, carried, _) = formula_rows.known(layout.schema, settings, rows_learnt)
                    layout = layout.widened(schema, settings)
                else:
                    schema, (features, carried, _) = formula_rows.new(reader.formula, settings, rows_learnt)
                    layout = whole.layout(schema, settings, names, flat)
                columns |= carried
            elif layout:
                layout, features = source._known_features(layout, settings, rows_learnt)
            else:
                found, features = source._new_features(settings, rows_learnt)
                layout = whole.layout(found, settings, names, flat)
        layout.check_targets(len(names))
        if (weights := arrays.weights(sample_weight, stack.shape[1])) is not None:
            columns["weight"] = weights
        columns = as_fitted(columns, layout.link)
        block = block_of(
            arrays.without_duplicates(features, settings.n_jobs), columns, layout.raw, settings.n_jobs
        )
        return self._table_of(block, layout, kept)

    def named(self, layout: Layout | None) -> Any:
        """Return X as a frame, for a model that picks its columns by name."""
        from gradfit.inputs.formulas import named_columns

        return named_columns(self.cells(), layout)

    def stack(
        self, reader: "FormulaReader | None", y: Any, offset: Any, layout: Layout | None
    ) -> "tuple[Outcomes, np.ndarray, bool]":
        """Return how y and the offset are made, the stack that they are made of, and whether y is flat."""
        if not (n_rows := self.cells().shape[0]):
            arrays.check_matrix_shape(self.cells().shape)
        if reader:
            targets, flat = reader.targets(self.named(layout), y, self.first_row)
        else:
            targets, flat = arrays.targets(y, n_rows)
        outcomes, of_offset = self._offsets(reader.formula if reader else None, offset, layout)
        return outcomes, np.concatenate([targets, of_offset]) if len(of_offset) else targets, flat

    def _offsets(self, formula: "Formula | None", offset: Any, layout: Layout | None) -> "Offsets":
        from gradfit.inputs.offsets import find_offsets

        named, n_rows = partial(self.named, layout), self.cells().shape[0]
        column = layout.offset_column if layout else None
        return find_offsets(named, n_rows, formula, offset, column, self.first_row)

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
        schema = layout.schema.inputs if layout else None
        kept = self.kept_rows(y, sample_weight, settings, schema)
        if kept.all():
            return self, y, sample_weight, None
        self.check_cells(settings, schema)
        gaps.report_dropped(int(kept.sum()), len(kept), settings.missing)
        weights = arrays.unchecked_weights(sample_weight, len(kept))
        weights = None if weights is None else weights[kept]
        return self.take(kept), arrays.numbers(y, "y")[kept], weights, kept

    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> Any:
        layout, source, offsets = function.layout, self, None
        if offset is not None or layout.has_offset:
            offsets = self._offsets(layout.formula, offset, layout)
        if layout.formula:
            inputs = frames.select(self.named(layout), layout.schema.inputs.names)
            source = FrameAdapter(inputs, self.first_row)
        incomplete = source.incomplete_rows(layout.schema.inputs, None) if function.skips_gaps else None
        if offsets and (function.skips_gaps or layout.fills):  # an offset is never filled
            no_offset = np.isnan(offsets.stack).any(axis=0)
            incomplete = no_offset if incomplete is None else incomplete | no_offset
        if incomplete is not None and incomplete.any():
            return source._map_complete_rows(function, sample_weight, offsets, incomplete)
        try:
            return source._map_every_row(function, sample_weight, offsets)
        except RowError as error:  # as `numbered` does, without its cost to the prediction of one row
            raise error.in_row(self.first_row + error.row) from None

    def _map_every_row(self, function: RowFunction, sample_weight: Any, offsets: "Offsets | None") -> Any:
        features, columns = self.features(function.layout), {}
        if sample_weight is not None:
            columns["weight"] = arrays.weights(sample_weight, count_rows(features))
        if offsets:
            columns["offset"] = offsets.outcomes.offset(offsets.stack)
        block = block_of(features, columns, function.basis, function.n_jobs, self.first_row)
        return function.by_row(function.compute(block))

    def _map_complete_rows(
        self, function: RowFunction, sample_weight: Any, offsets: "Offsets | None", incomplete: np.ndarray
    ) -> np.ndarray:
        from gradfit.tables.faults import numbered

        n_rows, complete = len(incomplete), ~incomplete
        weights = arrays.weights(sample_weight, n_rows)
        results = np.full((n_rows, *function.row_shape), np.nan)
        if complete.any():
            weights = None if weights is None else weights[complete]
            offsets = offsets and offsets._replace(stack=offsets.stack[:, complete])
            with numbered(self.first_row, complete):
                results[complete] = self.take(complete)._map_every_row(function, weights, offsets)
        warn(gaps.unanswered_note(int(incomplete.sum()), n_rows))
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

    def map_rows(self, function: RowFunction, sample_weight: Any = None, offset: Any = None) -> Any:
        return sys.modules["torch"].from_numpy(super().map_rows(function, sample_weight, offset))


class FrameAdapter(MemoryAdapter):
    """A pandas, Polars or Arrow table."""

    def cells(self) -> Any:
        return self.X

    def features(self, layout: Layout) -> Features:
        if layout.formula:
            from gradfit.inputs.formulas import FormulaRows

            return FormulaRows(self.X, self.first_row).encoded(layout.schema, 1).features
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
