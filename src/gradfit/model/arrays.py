"""Arrays as users pass them, checked and put in the forms that kernels read, with few copies."""

import sys
from os import PathLike
from typing import Any

import numpy as np

from gradfit.errors import InputError

_READ_IN_PLACE = 1 << 20  # cells, from which it pays to compile kernels for a type other than float64
_FLOAT = np.dtype(np.float64)


def is_sparse(X: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(X))


def _as_array(values: Any, name: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(object), np.nan) if np.ma.is_masked(values) else values.data
    try:
        array = values if isinstance(values, np.memmap) else np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a table whose rows are equally long: {error}") from None
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} holds complex numbers.")
    return array


def matrix(X: Any) -> Any:
    """A 2-D numeric array or CSR array; or, if X holds text or dates, an array for `gradfit.tables` to
    type."""
    if type(X) is np.ndarray and X.dtype is _FLOAT and X.ndim == 2 and X.size:
        return X
    x = X if is_sparse(X) else _as_array(X, "X")
    if not x.ndim:
        hint = " Call its collect() first." if hasattr(X, "collect") else ""
        hint = " To read a file, pass gradfit.scan(path)." if isinstance(X, str | PathLike) else hint
        raise InputError(f"X must be a table of rows and columns, not a {type(X).__name__}.{hint}")
    if x.ndim != 2:
        raise InputError(
            f"X must be 2-D, with a row for each sample, but its shape is {x.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    for count, what in zip(x.shape, ("sample", "feature"), strict=True):
        if not count:
            raise InputError(f"X has 0 {what}(s) (shape={x.shape}) while a minimum of 1 is required.")
    if is_sparse(x):
        from scipy.sparse import csr_array

        if x.dtype.kind == "c":
            raise InputError("Complex data not supported: X holds complex numbers.")
        x = csr_array(x)
        return x if x.dtype in (np.float32, np.float64) else x.astype(np.float64)
    if x.dtype.kind in "mM":
        return x
    if x.dtype.kind in "OUST":
        if any(isinstance(cell, str | bytes) for cell in x.flat):
            return np.asarray(X, dtype=object)
    elif x.size >= _READ_IN_PLACE and x.dtype.isnative and x.dtype.char not in "eg":
        return x.view(np.uint8) if x.dtype.kind == "b" else x
    return x.astype(np.float64, copy=False)


def numbers(values: Any, name: str) -> np.ndarray:
    if is_sparse(values):
        raise InputError(f"{name} must be dense, not sparse: pass {name}.toarray().")
    array = _as_array(values, name)
    try:
        if array.dtype.kind in "mM":
            raise TypeError("it holds dates or durations")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, with no missing value (NaN): {error}") from None


def targets(y: Any, n_rows: int) -> tuple[np.ndarray, bool]:
    """y as (targets, rows), and whether it came flat."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    array = y if type(y) is np.ndarray and y.dtype is _FLOAT else numbers(y, "y")
    check_target_shape(array.shape, n_rows)
    return np.ascontiguousarray(array[None] if array.ndim == 1 else array.T), array.ndim == 1


def check_target_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if len(shape) not in (1, 2) or 0 in shape:
        raise InputError(f"y must have the shape (rows,) or (rows, targets), not {shape}.")
    if shape[0] != n_rows:
        raise InputError(f"X has {n_rows:,} rows and y has {shape[0]:,}: inconsistent numbers of samples.")


def target_names(y: Any, count: int) -> tuple[str, ...]:
    if type(y) is not np.ndarray:
        names = getattr(y, "column_names", getattr(y, "columns", None))
        if names is not None and len(names) == count:
            return tuple(map(str, names))
        if isinstance(name := getattr(y, "name", None), str) and name and count == 1:
            return (name,)
    return ("y",) if count == 1 else tuple(f"y{j}" for j in range(count))


def weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    w = numbers(sample_weight, "sample_weight")
    check_weight_shape(w.shape, n_rows)
    w = np.ascontiguousarray(w) if w.ndim else np.full(n_rows, w)
    if not (w.min() >= 0 and w.max() < np.inf):
        row = int(np.argmin((w >= 0) & (w < np.inf)))
        raise bad_weight(w[row], row)
    return w


def check_weight_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if shape not in ((), (n_rows,)):
        raise InputError(
            f"sample_weight must have one number for each of the {n_rows:,} rows, not shape {shape}."
        )


def bad_weight(value: float, row: int) -> InputError:
    return InputError(
        f"sample_weight is {value} in row {row} (counting from 0); weights are finite and not negative."
    )


def starting_values(coef: Any, intercept: Any, base: np.ndarray) -> np.ndarray:
    """`base`, as (targets, 1 + terms), with whichever of `coef_init` and `intercept_init` were given."""
    start, (k, size) = base.copy(), base.shape
    for name, given, into, shapes in (
        ("coef_init", coef, start[:, 1:], [(size - 1,), (k, size - 1)] + [()] * (size == 2)),
        ("intercept_init", intercept, start[:, 0], [(), (1,), (k,)]),
    ):
        if given is not None:
            values = numbers(given, name)
            if values.shape not in shapes or not np.isfinite(values).all():
                wanted = into.shape if k > 1 else into.shape[1:]
                raise InputError(
                    f"{name} must be finite numbers of shape {wanted}, and has shape {values.shape}."
                )
            into[...] = values
    return start
