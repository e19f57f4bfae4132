"""Arrays in a model file: as lists while someone might read them, and otherwise as bytes."""

import math
from typing import Any

import numpy as np

from gradfit.errors import InputError
from gradfit.model.file import format

_READABLE = 2080  # numbers, as in a triangle of 64 rows. The digits of more would take most of the time.
_DOUBLE, _INDEX = np.dtype("<f8"), np.dtype("<i4")


def require(holds: object, fault: str) -> None:
    """Refuse a file that is damaged."""
    if not holds:
        raise InputError(fault)


def packed(array: np.ndarray) -> Any:
    """Return `format.Numbers` or `format.Indices`, row after row."""
    if array.size <= _READABLE:
        return array.ravel().tolist()
    return np.ascontiguousarray(array, _DOUBLE if array.dtype.kind == "f" else _INDEX).data.cast("B")


def _flat(saved: format.Numbers | format.Indices, dtype: np.dtype, what: str) -> np.ndarray:
    if isinstance(saved, list):
        return np.array(saved, dtype)
    require(len(saved) % dtype.itemsize == 0, f"{what} has the wrong length")
    return np.frombuffer(saved, dtype)


def unpacked(saved: format.Numbers, shape: tuple[int, ...], what: str) -> np.ndarray:
    numbers = _flat(saved, _DOUBLE, what)
    require(len(numbers) == math.prod(shape), f"{what} has the wrong length")
    require(np.isfinite(numbers).all(), f"{what} is not finite")
    return numbers.astype(float, copy=False).reshape(shape)


def unpacked_indices(saved: format.Indices, limit: int, what: str) -> np.ndarray:
    """Each must be from 0 to below `limit`."""
    indices = _flat(saved, _INDEX, what).astype(np.int64)
    require(indices.min(initial=0) >= 0 and indices.max(initial=-1) < limit, f"{what} is out of range")
    return indices


def table(rows: list[list[float]], shape: tuple[int, int], what: str) -> np.ndarray:
    fits = len(rows) == shape[0] and all(len(row) == shape[1] for row in rows)
    require(fits, f"{what} has the wrong length")
    return np.array(rows, dtype=float).reshape(shape)
