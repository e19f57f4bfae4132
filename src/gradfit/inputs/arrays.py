"""Arrays as users pass them, checked and put in the forms that kernels read, with few copies."""

import sys
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from gradfit.errors import InputError
from gradfit.inputs import devices
from gradfit.inputs.indexes import is_pandas
from gradfit.problem.features import Features

if TYPE_CHECKING:
    from scipy.sparse import csr_array

F = TypeVar("F", bound="Features")

FLOAT = np.dtype(np.float64)
NUMBER_KINDS = "fiu"  # NumPy's codes for floats and for signed and unsigned integers
_TIME_KINDS = "mM"
_TEXT_OR_OBJECT_KINDS = "OUST"
_UNREADABLE_TYPES = (np.float16, np.longdouble)  # Numba has neither
_READ_IN_PLACE = 1 << 20  # cells, from which it pays to compile kernels for a type other than float64
_CACHED_CELLS = 1 << 15  # 256 KiB, which fits a core's L2 cache


def is_sparse(X: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(X))


def _as_array(values: Any, name: str) -> np.ndarray:
    """Return a NumPy array in which a masked cell, or pandas' NA, is NaN."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(object), np.nan) if np.ma.is_masked(values) else values.data
    if is_pandas(values):
        cells = values.to_numpy()  # NumPy would first try three other protocols, each slow to fail
        values = values.to_numpy(object, na_value=np.nan) if cells.dtype == object else cells
    try:
        array = values if isinstance(values, np.memmap) else np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a table whose rows are equally long: {error}") from None
    _refuse_complex(array.dtype, name)
    return array


def _refuse_complex(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} holds complex numbers.")


def _holds_text(array: np.ndarray) -> bool:
    return any(isinstance(cell, str | bytes) for cell in array.flat)


def matrix(X: Any) -> "np.ndarray | csr_array":
    """Return X as a 2-D array or CSR array. One that holds text or dates is left for `tables` to type."""
    if type(X) is np.ndarray and X.dtype is FLOAT and X.ndim == 2 and X.size:
        return X
    if is_sparse(X):
        from gradfit.inputs.sparse import checked_csr

        check_matrix_shape(X.shape)
        _refuse_complex(X.dtype, "X")
        return checked_csr(X)
    array = _as_array(X, "X")
    if not array.ndim:
        raise _not_a_table(X)
    if array.ndim == 1 and is_pandas(X):
        raise InputError(
            "X must be 2-D, but it is a series. Reshape your data with X.to_frame() if it is one column, or "
            "X.to_dict() if it is one row."
        )
    check_matrix_shape(array.shape)
    if array.dtype.kind in _TIME_KINDS:
        return array
    if array.dtype.kind in _TEXT_OR_OBJECT_KINDS:
        if _holds_text(array):
            return np.asarray(X, dtype=object)
    elif array.size >= _READ_IN_PLACE and array.dtype.isnative and array.dtype not in _UNREADABLE_TYPES:
        return array.view(np.uint8) if array.dtype == bool else array
    return array.astype(np.float64, copy=False)


def without_duplicates(features: F, n_jobs: int | None = 1) -> F:
    """Return features that are fit to be squared: a sparse matrix may store one entry in several pieces.

    Predictions only add the pieces up, and so are spared the search for them.
    """
    if isinstance(features, np.ndarray) or not is_sparse(features):
        return features
    from gradfit.rows.sparse import canonical  # SciPy's sparse matrices take long to import

    return cast(F, canonical(features, n_jobs))


def _not_a_table(X: object) -> InputError:
    message = f"X must be a table of rows and columns, not a {type(X).__name__}."
    if isinstance(X, str | PathLike):
        message += " To read a file, pass gradfit.scan(path)."
    elif hasattr(X, "collect"):
        message += " Call its collect() first."
    return InputError(message)


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"X must be 2-D, with a row for each sample, but its shape is {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if 0 in shape:
        what = "feature" if shape[0] else "sample"
        raise InputError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def numbers(values: Any, name: str) -> np.ndarray:
    """Return the argument called `name` as a dense array of float64."""
    if is_sparse(values):
        raise InputError(f"{name} must be dense, not sparse: pass {name}.toarray().")
    array = _as_array(devices.on_host(values, name), name)
    refusal = f"{name} must hold numbers, with no missing value (NaN)"
    if array.dtype.kind in _TIME_KINDS:
        raise InputError(f"{refusal}: it holds dates or durations")
    try:
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        is_text = name == "y" and array.ndim and _holds_text(array)
        advice = ". For two classes, use GDClassifier, or loss='logistic' in compare." if is_text else ""
        raise InputError(f"{refusal}: {error}{advice}") from None


def targets(y: Any, n_rows: int) -> tuple[np.ndarray, bool]:
    """Return y as (targets, rows), and whether it came flat."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    array = y if type(y) is np.ndarray and y.dtype is FLOAT else numbers(y, "y")
    check_target_shape(array.shape, n_rows)
    flat = array.ndim == 1
    return (np.ascontiguousarray(array[None]) if flat else _transposed(array)), flat


def _transposed(array: np.ndarray) -> np.ndarray:
    """Return the transpose in C order, copied by a blocked transposition where it needs a copy.

    NumPy would read the whole array once for each column. A few rows at a time stay in the cache."""
    if array.T.flags.c_contiguous:
        return array.T
    result, height = np.empty(array.shape[::-1]), max(_CACHED_CELLS // array.shape[1], 1)
    for start in range(0, len(array), height):
        result[:, start : start + height] = array[start : start + height].T
    return result


def check_target_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if len(shape) not in (1, 2) or 0 in shape:
        raise InputError(f"y must have the shape (rows,) or (rows, targets), not {shape}.")
    if shape[0] != n_rows:
        raise InputError(f"X has {n_rows:,} rows and y has {shape[0]:,}: inconsistent numbers of samples.")


def target_names(y: object, count: int) -> tuple[str, ...]:
    """Return the names of y's columns. Without any they are y, or y0, y1 and so on."""
    if type(y) is not np.ndarray:
        # The class is asked, since pandas is slow to say that a series lacks an attribute.
        attribute = next((each for each in ("column_names", "columns") if hasattr(type(y), each)), None)
        names = attribute and getattr(y, attribute)
        if names is not None and len(names) == count:
            return tuple(map(str, names))
        name = getattr(y, "name", None)
        if isinstance(name, str) and name and count == 1:
            return (name,)
    return ("y",) if count == 1 else tuple(f"y{j}" for j in range(count))


def weights(sample_weight: Any, n_rows: int, first_row: int = 0) -> np.ndarray | None:
    """Return a weight for each row, or None if none was given. Messages count rows from `first_row`."""
    w = unchecked_weights(sample_weight, n_rows)
    if w is not None:
        check_weights(w, first_row)
    return w


def unchecked_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return `weights` whose shape is right, but whose values may be anything."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        raise InputError(f"sample_weight is a number for each row here, such as X[{sample_weight!r}].")
    given = numbers(sample_weight, "sample_weight")
    check_one_per_row(given.shape, n_rows, "sample_weight")
    return np.ascontiguousarray(given) if given.ndim else np.full(n_rows, given)


def check_weights(w: np.ndarray, first_row: int = 0) -> None:
    if len(w) and not (w.min() >= 0 and w.max() < np.inf):
        row = int(np.argmin((w >= 0) & (w < np.inf)))
        raise bad_weight(w[row], first_row + row)


def check_one_per_row(shape: tuple[int, ...], n_rows: int, name: str) -> None:
    """Refuse the argument called `name` unless it is a number for each row, or one for them all."""
    if shape not in ((), (n_rows,)):
        raise InputError(f"{name} must have one number for each of the {n_rows:,} rows, not shape {shape}.")


def bad_weight(value: float, row: int) -> InputError:
    return InputError(
        f"sample_weight is {value} in row {row} (counting from 0); weights are finite and not negative."
    )


def starting_values(coef: Any, intercept: Any, base: np.ndarray) -> np.ndarray:
    """Return `base`, (targets, 1 + terms), with whichever of `coef_init` and `intercept_init` were given."""
    start = base.copy()
    n_targets, n_terms = len(base), base.shape[1] - 1
    if coef is not None:
        shapes: list[tuple[int, ...]] = [(n_terms,), (n_targets, n_terms)]
        if n_terms == 1:
            shapes.append(())
        _overwrite(start[:, 1:], coef, "coef_init", shapes)
    if intercept is not None:
        _overwrite(start[:, 0], intercept, "intercept_init", [(), (1,), (n_targets,)])
    return start


def _overwrite(parameters: np.ndarray, given: Any, name: str, shapes: list[tuple[int, ...]]) -> None:
    values = numbers(given, name)
    if values.shape not in shapes or not np.isfinite(values).all():
        wanted = parameters.shape if len(parameters) > 1 else parameters.shape[1:]
        raise InputError(f"{name} must be finite numbers of shape {wanted}, and has shape {values.shape}.")
    parameters[...] = values
