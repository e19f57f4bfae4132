"""Values with one number for each row, in whichever array library holds the rows."""

import sys
from typing import Any, TypeAlias

import numpy as np

# A NumPy array, a PyTorch tensor, or the eight-lane vector of the kernels.
PerRow: TypeAlias = Any
# A module with `exp`, `expm1`, `log`, `log1p` and `where` for such values.
Library: TypeAlias = Any


def library_of(values: PerRow) -> Library:
    """Return NumPy for its arrays and for plain numbers, and PyTorch for tensors."""
    return np if isinstance(values, np.ndarray | np.generic | float | int) else sys.modules["torch"]
