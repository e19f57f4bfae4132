"""The way back from a table's rows to the frame, array or file that the user gave."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import devices
from gradfit.inputs.indexes import is_pandas, warn_if_reordered
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Place, Provenance, Rows
from gradfit.rows.workers import is_collection
from gradfit.tables.cells.coded import Coded
from gradfit.tables.cells.numbering import NO_LABEL, Numbering
from gradfit.tables.formats.frame import Frame, is_frame
from gradfit.tables.glance import Glance, glance_at_frames
from gradfit.tables.names import Names
from gradfit.tables.spill import Spill
from gradfit.tables.terms.order import level_ranks

if TYPE_CHECKING:
    from gradfit.tables.files.kept import KeptRows


def names_a_column(labels: object) -> bool:
    """Whether some labels are given as the name or the position of a column, and not as its cells."""
    return isinstance(labels, str | Integral)


def column_labels(X: Any, column: object) -> Coded:
    """Return a column of a frame or of a dense array, as labels."""
    if not (is_frame(X) or isinstance(X, np.ndarray | list)):
        raise InputError(f"The column {column!r} cannot be read from this X. Pass its labels as an array.")
    frame = Frame(X)
    at = Names(frame.names, "X", first_position=0).resolve(column)
    return frame.cells(at, as_labels=True).coded()


def given_labels(values: Any) -> Coded:
    """Return an array, a list or a series as labels."""
    if devices.is_tensor(values):
        values = values.detach().cpu().numpy()
    if hasattr(type(values), "to_frame") and not is_frame(values):
        return column_labels(values.to_frame("cluster"), "cluster")
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim != 1:
        raise InputError(
            f"cluster must be a column's name or a label for each row, but its shape is {array.shape}."
        )
    return column_labels(array[:, None], 0)


def check_label_count(n_labels: int, n_rows: int) -> None:
    if n_labels != n_rows:
        raise InputError(
            f"cluster has {n_labels:,} labels, but X has {n_rows:,} rows. Give a label for each row, or the "
            "names of one or two columns."
        )


def label_numbers(cells: Coded) -> np.ndarray:
    """Number the cells of a whole column, as `Numbering` does but without a look at each label in Python."""
    if cells.declared and not cells.absent.any():
        return cells.codes.astype(np.int32, copy=False)
    numbers = np.arange(len(cells.labels), dtype=np.int32) if cells.declared else level_ranks(cells.labels)
    numbers[cells.absent] = NO_LABEL
    return numbers.take(cells.codes)


def kept_rows_of(frame: Any, names: Sequence[str], rows: np.ndarray, kept: np.ndarray | None) -> Any:
    """Copy some columns of a frame, in the rows that have some numbers among those in the mask `kept`."""
    places = list(map(Frame(frame).names.index, names))
    rows = rows if kept is None else np.flatnonzero(kept)[rows]
    if is_pandas(frame):
        return frame.iloc[:, places].take(rows)
    columns = frame.select(list(names))
    return columns.take(rows) if hasattr(columns, "take") else columns[rows]


class MemoryProvenance(Provenance):
    """Rows of an X in this process, on the host or on a GPU. `kept` masks them, if some were left out."""

    def __init__(self, X: Any, kept: np.ndarray | None = None) -> None:
        self._X, self._kept = X, kept

    def place(self, row: int) -> Place:
        return Place(row if self._kept is None else int(np.flatnonzero(self._kept)[row]))

    def column_names(self) -> Sequence[str]:
        return Frame(self._X).names if is_frame(self._X) else ()

    def glance(self, names: Sequence[str], rows: np.ndarray) -> Callable[[], Glance]:
        return partial(glance_at_frames, names, [kept_rows_of(self._X, names, rows, self._kept)])

    def with_labels(self, rows: Rows, name: str, labels: Any) -> Rows:
        if names_a_column(labels):
            cells = column_labels(self._X, labels)
        else:
            labels = labels.compute() if is_collection(labels) else labels
            if is_pandas(labels):
                warn_if_reordered(self._X, labels, "cluster")
            cells = given_labels(labels)
        check_label_count(len(cells), rows.size.rows if self._kept is None else len(self._kept))
        numbers = label_numbers(cells)
        return rows.with_column(
            name, partial(_beside, numbers if self._kept is None else numbers[self._kept])
        )


def _beside(numbers: np.ndarray, block: Block) -> PerRow:
    return block.xp.asarray(numbers, device=block.device)


class FileProvenance(Provenance):
    """Rows of some files."""

    glance_reach = 100_000  # which take a few hundredths of a second to parse again

    def __init__(self, kept: "KeptRows") -> None:
        self._kept = kept

    def column_names(self) -> Sequence[str]:
        return self._kept.files.first.names

    def glance(self, names: Sequence[str], rows: np.ndarray) -> Callable[[], Glance]:
        return partial(self._kept.glance, names, rows)

    def place(self, row: int) -> Place:
        return Place(*self._kept.find(row))

    def with_labels(self, rows: Rows, name: str, labels: Any) -> Rows:
        runs: Iterable[np.ndarray]
        if names_a_column(labels):
            runs = map(Numbering().of_cells, self._kept.labels(labels))
        else:
            cells = given_labels(labels)
            check_label_count(len(cells), self._kept.n_read)
            runs = [label_numbers(cells)]
        stored, n_read = Spill(), 0
        for numbers in runs:
            stored.append(numbers[self._kept.flags(n_read, n_read + len(numbers))])
            n_read += len(numbers)
        check_label_count(n_read, self._kept.n_read)
        return rows.with_column(name, partial(_read_back, stored))


def _read_back(stored: Spill, block: Block) -> np.ndarray:
    return stored.rows([(block.first_row, block.first_row + block.n_rows)], 1, np.int32).ravel()
