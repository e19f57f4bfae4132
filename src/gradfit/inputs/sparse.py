"""SciPy's sparse matrices, as CSR that is safe for a kernel to read.

SciPy checks little of a matrix's structure when it is built and nothing when it is changed. Its own
conversions trust the indices as the kernels do, so each format is checked before it is converted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gradfit.errors import InputError

_READABLE_TYPES = (np.dtype(np.float64), np.dtype(np.float32))
_INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))


def checked_csr(matrix: Any) -> csr_array:
    """Return a 2-D sparse matrix as CSR of float32 or float64.

    The caller's matrix is never changed. Its memory is shared if it already has that form.
    """
    if check := _CHECKS.get(matrix.format):
        check(matrix)
    if _is_ready(matrix):
        return matrix
    try:
        csr = csr_array(matrix)
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        raise _malformed(str(error).rstrip(".")) from None
    if matrix.format != "csr":
        _check_compressed(csr)  # a list of lists shows its indices only now
    return csr if csr.dtype in _READABLE_TYPES else csr.astype(np.float64)


def _is_ready(matrix: Any) -> bool:
    """Whether SciPy's constructor, which takes as long as predicting one row, would change nothing."""
    return bool(
        type(matrix) is csr_array
        and matrix.data.dtype in _READABLE_TYPES
        and matrix.indices.dtype == matrix.indptr.dtype in _INDEX_TYPES
        and matrix.indptr[-1] == len(matrix.indices)
    )


def _malformed(fault: str) -> InputError:
    return InputError(f"X is a malformed sparse matrix: {fault}. Build it again from its entries.")


def _check_integers(values: object, name: str) -> None:
    if not (isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind == "i"):
        raise _malformed(f"its {name} must be a flat array of signed integers")


def _check_range(indices: np.ndarray, limit: int, axis: str) -> None:
    """Read as unsigned, a negative index is larger than any other, so one pass checks both ends."""
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    first_negative = 1 << (8 * indices.itemsize - 1)
    if len(indices) and int(unsigned.max()) >= min(limit, first_negative):
        index = indices[unsigned.argmax()]
        raise _malformed(f"it has the {axis} index {index}, and only 0 to {limit - 1} exist")


def _check_compressed(matrix: Any) -> None:
    """Check CSR, CSC or BSR, in which line i holds `indices[indptr[i]:indptr[i + 1]]`."""
    indptr, indices, data = matrix.indptr, matrix.indices, matrix.data
    _check_integers(indptr, "indptr")
    _check_integers(indices, "indices")
    if np.ndim(data) != (3 if matrix.format == "bsr" else 1) or len(data) != len(indices):
        raise _malformed(f"it has {len(indices):,} indices for data of shape {np.shape(data)}")
    n_lines, line_length, axis = _lines_of(matrix)
    if len(indptr) != n_lines + 1:
        raise _malformed(f"its indptr has {len(indptr):,} entries, and its shape needs {n_lines + 1:,}")
    if indptr[0] != 0 or np.count_nonzero(indptr[1:] < indptr[:-1]):
        raise _malformed("its indptr must start at 0 and never fall")
    if indptr[-1] > len(indices):
        raise _malformed(f"its indptr ends at {indptr[-1]:,}, past its {len(indices):,} entries")
    _check_range(indices[: indptr[-1]], line_length, axis)


def _lines_of(matrix: Any) -> tuple[int, int, str]:
    """Return how many lines a compressed matrix has, how long they are, and what its indices count."""
    n_rows, n_columns = matrix.shape
    if matrix.format == "csr":
        return n_rows, n_columns, "column"
    if matrix.format == "csc":
        return n_columns, n_rows, "row"
    height, width = matrix.data.shape[1:]
    if not (height and width) or n_rows % height or n_columns % width:
        raise _malformed(f"blocks of {height} × {width} do not tile its shape {matrix.shape}")
    return n_rows // height, n_columns // width, "block"


def _check_coordinates(matrix: Any) -> None:
    if len(matrix.coords) != 2:
        raise _malformed("it needs one array of rows and one of columns")
    for indices, limit, axis in zip(matrix.coords, matrix.shape, ("row", "column"), strict=True):
        _check_integers(indices, f"{axis} indices")
        if indices.shape != np.shape(matrix.data):
            raise _malformed(f"it has {len(indices):,} indices for data of shape {np.shape(matrix.data)}")
        _check_range(indices, limit, axis)


def _check_diagonals(matrix: Any) -> None:
    offsets = matrix.offsets
    _check_integers(offsets, "offsets")
    if np.ndim(matrix.data) != 2 or len(matrix.data) != len(offsets):
        raise _malformed(f"it has {len(offsets):,} offsets for data of shape {np.shape(matrix.data)}")
    if len(np.unique(offsets)) < len(offsets):
        raise _malformed("two of its diagonals have one offset")
    # A diagonal may lie outside the matrix, but not so far that SciPy's sums with its offset wrap round.
    farthest = max(map(abs, offsets.tolist()), default=0)
    extent = max(matrix.shape)
    if farthest > extent and farthest + extent > np.iinfo(np.int32).max:
        raise _malformed(f"it has a diagonal {farthest:,} places from the main one")


def _check_lists(matrix: Any) -> None:
    if not len(matrix.rows) == len(matrix.data) == matrix.shape[0]:
        raise _malformed(f"it needs a list of columns and of values for each of {matrix.shape[0]:,} rows")
    for row, (columns, values) in enumerate(zip(matrix.rows, matrix.data, strict=True)):
        if len(columns) != len(values):
            raise _malformed(f"row {row} has {len(columns):,} indices for {len(values):,} values")


# A dictionary of keys needs no entry: SciPy checks its indices as it converts them.
_CHECKS: dict[str, Callable[[Any], None]] = {
    "csr": _check_compressed,
    "csc": _check_compressed,
    "bsr": _check_compressed,
    "coo": _check_coordinates,
    "dia": _check_diagonals,
    "lil": _check_lists,
}
