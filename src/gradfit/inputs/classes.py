"""Two classes with labels of any type, as the 0 and 1 that the logistic loss takes.

Labels that are numbers go through an adapter as any target does, and are coded in the rows that it gives.
Others have to be coded before that.
"""

from collections.abc import Set
from dataclasses import replace
from functools import partial
from numbers import Real
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import arrays, devices
from gradfit.inputs.provenance import names_a_column
from gradfit.inputs.records import RecordsAdapter, is_records
from gradfit.inputs.table import Classes, Table
from gradfit.problem.loss import PerRow
from gradfit.problem.per_row import library_of
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.workers import is_array, is_collection
from gradfit.tables import frames
from gradfit.tables.formats.frame import ColumnDict, Frame
from gradfit.tables.names import Names, listing

OTHER = -1.0  # the code of a label that is neither class
_NUMBER_KINDS = "biuf"


class Labelled(NamedTuple):
    """X and y as an adapter takes them. If y has been coded, it comes with its classes and its name."""

    X: Any
    y: Any
    classes: Classes = ()
    name: str | None = None
    number_type: type = int  # that whole numbers are to have as classes, if y is still to be coded


def checked_classes(labels: Any) -> Classes:
    """Return some distinct labels as a model's classes, or say why they cannot be."""
    classes = tuple(each.item() if isinstance(each, np.generic) else each for each in labels)
    if len(classes) == 2:
        return classes
    if len(classes) < 2:
        which = f"one class, {classes[0]!r}" if classes else "no class"
        raise InputError(
            f"The target has only {which}, and a classifier needs rows of two. To start partial_fit on such "
            "a chunk, name both with classes=."
        )
    if any(isinstance(each, float) and not each.is_integer() for each in classes):
        raise InputError(
            "Unknown label type: the target is continuous, and the logistic loss is for two classes. To "
            "predict amounts, use GDRegressor or another loss."
        )
    raise InputError(
        "Only binary classification is supported, and the target has more than two classes, among them "
        f"{listing(list(map(str, classes)), 5)}. Correct any that is a mistake; or, for one model of each "
        "class against the others, use sklearn.multiclass.OneVsRestClassifier(GDClassifier())."
    )


def named_classes(labels: Any) -> Classes:
    """Return the classes that a user lists, in the order that a fit would give them."""
    return checked_classes(_distinct(_as_labels(list(labels) if isinstance(labels, Set) else labels)))


def with_codes(X: Any, y: Any, settings: Settings, known: Classes) -> Labelled:
    """Code y, or the column that a formula's left side names, unless its labels are numbers."""
    given = Labelled(X, y)
    if settings.formula is not None and (left_side := _split_off_left_side(X, settings.formula)):
        X, column = left_side
        if y is None:
            y = column
        elif not _holds_numbers(column) or _marks_one_class(y, column):
            # scikit-learn's wrappers pass 0 and 1 in place of the labels.
            given = Labelled(X, y)
    if y is None or names_a_column(y) or devices.is_tensor(y) or arrays.is_sparse(y):
        return given
    described = y._meta if is_collection(y) else y
    labels = _as_labels(described)
    is_of_numbers = labels.dtype.kind in _NUMBER_KINDS and not _is_categorical(described)
    if is_of_numbers and all(isinstance(each, Real) for each in known):
        return given._replace(number_type={"b": bool, "f": float}.get(labels.dtype.kind, int))
    name = arrays.target_names(described, 1)[0]
    if not is_collection(y):
        classes = known or checked_classes(_distinct(labels))
        return Labelled(X, _codes(classes, labels), classes, name)
    if is_array(y):
        import dask.array as da

        classes = known or checked_classes(_distinct(da.unique(y).compute()))
        return Labelled(X, y.map_blocks(partial(_codes, classes), dtype=float), classes, name)
    classes = known or checked_classes(_distinct(np.asarray(y.drop_duplicates().compute())))
    return Labelled(X, y.map_partitions(partial(_coded_series, classes), meta=(name, float)), classes, name)


def _as_labels(y: Any) -> np.ndarray:
    """Return labels in memory as an array from which they come back as they were."""
    labels = np.asarray(y)
    if labels.dtype.kind == "c":
        raise InputError("Complex data not supported: y must hold labels.")
    if labels.dtype.kind in "mM":  # in nanoseconds, they would come back as whole numbers
        return labels.astype(f"{labels.dtype.kind}8[us]")
    if labels.dtype.kind == "U" and isinstance(y, list | tuple) and (labels == "nan").any():
        return np.asarray(y, dtype=object)  # NumPy has made a word of a NaN among words
    return labels


def _is_categorical(y: Any) -> bool:
    return not isinstance(y, np.ndarray) and str(getattr(y, "dtype", "")) == "category"


def _holds_numbers(column: Any) -> bool:
    return np.asarray(column._meta if is_collection(column) else column).dtype.kind in _NUMBER_KINDS


def _marks_one_class(y: Any, column: Any) -> bool:
    """Whether y is 1 for one of a column's labels and 0 for the rest, where those are not 0 and 1 already."""
    if is_collection(y) or is_collection(column) or devices.is_tensor(y):
        return False
    marks, labels = np.asarray(y), np.asarray(column)
    if marks.shape != labels.shape or marks.dtype.kind not in _NUMBER_KINDS or np.isin(labels, (0, 1)).all():
        return False
    marked_label = labels[marks == 1][:1]  # empty if no row is of that class
    return np.array_equal(marks, np.isin(labels, marked_label))


def _split_off_left_side(X: Any, formula: str) -> tuple[Any, Any] | None:
    """Return a table without the column that is a formula's left side, and that column, if it has it."""
    from gradfit.problem.formula.expression import Name
    from gradfit.problem.formula.parsing import outline

    if is_records(X):
        X = RecordsAdapter(X).as_frame()
    if not (frames.is_frame(X) or (is_collection(X) and not is_array(X))):
        return None
    response = outline(formula).response
    names = Frame(X._meta if is_collection(X) else X).names
    if not isinstance(response, Name) or (at := Names(names, "X").find(response.name)) is None:
        return None
    others = [name for name in names if name != names[at]]
    rest = X[others] if is_collection(X) else frames.select(X, others)
    return rest, X.arrays[names[at]].tolist() if isinstance(X, ColumnDict) else X[names[at]]


def _is_missing(labels: np.ndarray) -> np.ndarray:
    """Mark None, and whatever does not equal itself. pandas' NA compares as neither true nor false."""
    if labels.dtype.kind != "O":
        return np.asarray(labels != labels)

    def is_missing(label: Any) -> bool:
        same = label == label
        return label is None or not (same is True or same is np.True_)

    return np.asarray(np.frompyfunc(is_missing, 1, 1)(labels), dtype=bool)


def _distinct(labels: np.ndarray) -> list[Any]:
    """Return the different labels in order, without any gap."""
    if labels.dtype.kind == "O":  # objects may have no order, which `np.unique` needs
        distinct = np.fromiter(set(labels.ravel().tolist()), object)
    else:
        distinct = np.unique(labels)
    labels_found: list[Any] = distinct[~_is_missing(distinct)].tolist()
    try:
        return sorted(labels_found)
    except TypeError:
        if len(set(map(type, labels_found))) == 1:  # as an enum's members, which have no order
            return sorted(labels_found, key=str)
        raise InputError(
            "The labels in y are of several types. Make them all text, or all numbers."
        ) from None


def _codes(classes: Classes, labels: np.ndarray) -> np.ndarray:
    """Return 0 and 1 for the classes, NaN for a gap, and `OTHER` for the rest."""
    code_of = dict(zip(classes, (0.0, 1.0), strict=True)).get
    codes = np.array([code_of(label, OTHER) for label in labels.ravel().tolist()]).reshape(labels.shape)
    is_other = codes == OTHER
    codes[is_other] = np.where(_is_missing(labels[is_other]), np.nan, OTHER)
    return codes


def _coded_series(classes: Classes, labels: Any) -> Any:
    return type(labels)(_codes(classes, np.asarray(labels)), index=labels.index, name=labels.name)


def with_classes(table: Table, labelled: Labelled, known: Classes, is_chunk: bool = False) -> Table:
    """Give a table's layout its classes, and code the targets if that is still to do.

    A chunk of only 0s or only 1s is taken to be of the classes 0 and 1."""
    rows, layout = table
    if len(layout.targets) > 1:
        raise InputError(
            "The logistic loss takes one column of labels, and y has several. For one model of each, use "
            "sklearn.multioutput.MultiOutputClassifier(GDClassifier())."
        )
    if labelled.name is not None:  # y has been coded
        classes = labelled.classes
        layout = layout if layout.classes else replace(layout, targets=(labelled.name,))
    elif known or layout.classes:
        classes = known or layout.classes
    else:
        values = sorted(rows.total(_some_values, or_))
        if not np.isfinite(values).all():
            rows.check_cells()
        values = [0.0, 1.0] if is_chunk and values in ([0.0], [1.0]) else values
        are_whole = all(each.is_integer() for each in values)
        classes = checked_classes(map(labelled.number_type, values) if are_whole else values)
    if labelled.name is None and not isinstance(classes[0], str) and classes != (0, 1):
        rows = rows.with_column("y", partial(_coded_numbers, classes))
    return Table(rows, layout if layout.classes else replace(layout, classes=classes, flat=True))


def _some_values(block: Block) -> set[float]:
    """Return the least and the greatest target, and any one that lies between them."""
    if not block.n_rows:
        return set()
    y = block.y[0]
    low, high = float(y.min()), float(y.max())
    between = y[(y > low) & (y < high)]
    if len(between):  # a fraction shows that the target is no class at all
        between = between[abs(between - between.round()).argmax()][None]
    return {low, high, *between.tolist()}


def _coded_numbers(classes: Classes, block: Block) -> PerRow:
    y, where = block.y, block.xp.where
    codes = where(y == float(classes[1]), 1.0, where(y == float(classes[0]), 0.0, OTHER))
    return codes + 0 * y  # which keeps a NaN


def labels_of(classes: Classes, eta: Any) -> Any:
    """Return the likelier class of each row, in the kind of container that η came in if that can hold it.

    A row that has no prediction gets None."""
    if is_collection(eta):
        meta = labels_of(classes, eta._meta)
        map_parts = eta.map_blocks if is_array(eta) else eta.map_partitions
        return map_parts(partial(labels_of, classes), meta=meta)
    if devices.is_tensor(eta) and isinstance(classes[0], Real):
        return library_of(eta).tensor(classes, device=eta.device)[(eta > 0).long()]
    values = np.asarray(devices.on_host(eta, "η"))
    labels = np.array(classes)[(values > 0).astype(np.intp)]
    if (unanswered := np.isnan(values)).any():
        labels = labels.astype(object)
        labels[unanswered] = None
    return type(eta)(labels, index=eta.index, name=eta.name) if hasattr(eta, "iloc") else labels
