"""Coordinate descent on a quadratic model with an L1 penalty and lower bounds."""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner, kernel

_SWEEPS = 5  # enough to choose the non-zero coefficients; a Newton step then sets their values


@inner
def _coordinate_minimum(x: float, slope: float, curvature: float, l1: float, lower: float) -> Any:
    """The minimum along one coordinate: Newton's step, soft-thresholded and kept above the bound."""
    if curvature <= 0:
        return 0.0
    pull = x * curvature - slope
    return max((pull - min(max(pull, -l1), l1)) / curvature, lower)


@kernel
def sweeps(
    hessian: np.ndarray, x: np.ndarray, slope: np.ndarray, l1: np.ndarray, lower: np.ndarray
) -> np.ndarray:
    """Minimise along each coordinate in turn, a few times over. `slope` is the gradient at `x`, and both are
    changed in place."""
    for _ in range(_SWEEPS):
        for j in range(len(x)):
            best = _coordinate_minimum(x[j], slope[j], hessian[j, j], l1[j], lower[j])
            move, x[j] = best - x[j], best
            if move:
                row = hessian[j]
                for i in range(len(x)):
                    slope[i] += move * row[i]
    return x
