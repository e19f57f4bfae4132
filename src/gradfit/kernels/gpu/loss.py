"""The one loss formula (see `gradfit.problem.loss`), on tiles. `loss` points to the fields of a `Loss`."""

import triton.language as tl

from gradfit.kernels.gpu.launch import jit


@jit
def clip(values: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Unlike `tl.clamp`, it keeps NaN."""
    return tl.where(values < low, low, tl.where(values > high, high, values))


@jit
def shrunk_and_slope(loss: tl.tensor, residual: tl.tensor) -> tuple[tl.tensor, ...]:
    dead_zone = tl.load(loss)
    shrunk = residual - clip(residual, -dead_zone, dead_zone)
    return shrunk, clip(tl.load(loss + 3) * shrunk, tl.load(loss + 1), tl.load(loss + 2))


@jit
def slope_and_tallies(loss: tl.tensor, residual: tl.tensor) -> tuple[tl.tensor, ...]:
    """The slope ψ, the true loss, the loss rounded off to `k`, and what the true loss exceeds ψ·s by."""
    shrunk, slope = shrunk_and_slope(loss, residual)
    true_k = tl.load(loss + 4)
    true_slope, true_half = clip(true_k * shrunk, tl.load(loss + 1), tl.load(loss + 2)), 0.5 / true_k
    value = true_slope * (shrunk - true_slope * true_half)
    rounded = slope * (shrunk - slope * (0.5 / tl.load(loss + 3)))
    return slope, value, rounded, value - slope * (shrunk - slope * true_half)
