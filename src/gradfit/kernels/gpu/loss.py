"""Triton's copy of `gradfit.problem.loss.value_and_slope`, which it cannot compile as it stands."""

import triton.language as tl

from gradfit.kernels.gpu.launch import jit
from gradfit.problem.loss import LossConstants

N_CONSTANTS = tl.constexpr(len(LossConstants._fields))


@jit
def clip(values: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Unlike `tl.clamp`, it keeps NaN."""
    return tl.where(values < low, low, tl.where(values > high, high, values))


@jit
def value_and_slope(constants: tl.tensor, residual: tl.tensor) -> tuple[tl.tensor, ...]:
    """The loss of each row and its slope. `constants` points to the fields of a `LossConstants`."""
    dead_low, dead_high = tl.load(constants), tl.load(constants + 1)
    least_slope, greatest_slope = tl.load(constants + 2), tl.load(constants + 3)
    curvature, half_inverse_curvature = tl.load(constants + 4), tl.load(constants + 5)
    outside = residual - clip(residual, dead_low, dead_high)
    slope = clip(outside * curvature, least_slope, greatest_slope)
    return slope * (outside - slope * half_inverse_curvature), slope
