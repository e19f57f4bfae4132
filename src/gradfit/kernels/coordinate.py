"""Coordinate descent on a quadratic model with an L1 penalty and lower bounds."""

import numpy as np

from gradfit.kernels.compiler import kernel


@kernel
def sweep(
    hessian: np.ndarray, x: np.ndarray, slope: np.ndarray, l1: np.ndarray, lower: np.ndarray
) -> np.ndarray:
    """Minimise along each coordinate in turn, five times over. `slope` is the gradient at `x`; both
    change."""
    for _ in range(5):
        for j in range(len(x)):
            best = 0.0
            if hessian[j, j] > 0:
                pull = x[j] * hessian[j, j] - slope[j]
                best = max((pull - min(max(pull, -l1[j]), l1[j])) / hessian[j, j], lower[j])
            move, x[j] = best - x[j], best
            if move:
                row = hessian[j]
                for i in range(len(x)):
                    slope[i] += move * row[i]
    return x
