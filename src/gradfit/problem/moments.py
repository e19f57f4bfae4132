"""A mean and a variance, from sums."""

from collections.abc import Sequence

import numpy as np

# A variance is a difference of two moments. Below this share of the mean square, it has no digits of its own.
RESOLVED_VARIANCE = 1e-12


def mean_and_variance(
    moments: np.ndarray | Sequence[np.ndarray], weight: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """From the pair Σw·v and Σw·v², and Σw.

    The variance is a difference, so v should have been centred roughly."""
    mean, mean_square = moments[0], moments[1]
    if weight != 1:
        mean, mean_square = mean / weight, mean_square / weight
    return mean, np.maximum(mean_square - mean * mean, 0.0)
