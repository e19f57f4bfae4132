"""A mean and a variance, from sums."""

from collections.abc import Sequence

import numpy as np


def mean_and_variance(
    moments: np.ndarray | Sequence[np.ndarray], weight: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """From the pair Σw·v and Σw·v², and Σw.

    The variance is a difference, so v should have been centred roughly."""
    sums, squares = moments
    mean = sums / weight
    return mean, np.maximum(squares / weight - mean * mean, 0.0)
