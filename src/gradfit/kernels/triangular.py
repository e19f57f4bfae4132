"""Solving with a Cholesky factor L, whose rows lie `pitch` apart in a flat array."""

import math

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import Int, Memory, buffer
from gradfit.kernels.vectors import add_multiple, dot_of_runs


@inner
def solve_factored(factor: Memory, pitch: Int, size: Int, right_side: Memory, solution: Memory) -> None:
    """Set `solution`, which must have room for whole vectors, to (L·Lᵀ)⁻¹·`right_side`. They may be one."""
    for i in range(size):
        row = i * pitch
        solution[i] = (right_side[i] - dot_of_runs(factor, row, solution, 0, i)) / factor[row + i]
    for i in range(size - 1, -1, -1):
        solution[i] /= factor[i * pitch + i]
        add_multiple(solution, 0, -solution[i], factor, i * pitch, i)


@kernel
def least_eigenvalue(factor: np.ndarray, lengths: np.ndarray, start: np.ndarray) -> float:
    """Estimate the least eigenvalue of L·Lᵀ, in units of `lengths`, by two steps of inverse iteration."""
    size = len(lengths)
    vector = buffer(size)
    for i in range(size):
        vector[i] = start[i]
    earlier_squares = squares = 0.0
    for _ in range(2):
        for i in range(size):
            vector[i] *= lengths[i]
        solve_factored(factor, size, size, vector, vector)
        for i in range(size):
            vector[i] *= lengths[i]
        earlier_squares, squares = squares, dot_of_runs(vector, 0, vector, 0, size)
    return math.sqrt(earlier_squares / squares)
