"""The squared loss and its gradient with twice a double's digits, for the last steps on a small table.

Each number is a pair (high, low) whose sum is the value (Ogita, Rump and Oishi's Dot2). Ordinary sums would
leave the coefficients of an ill-conditioned or very noisy problem several digits short.
"""

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.dense import window
from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.kernels.simd import (
    LANES,
    Vector,
    buffer,
    first_lane,
    fma,
    load,
    load_some,
    splat,
    store,
    total,
    whole_vectors,
)
from gradfit.kernels.tiles import Cells, fill, tile_columns, tile_rows
from gradfit.problem.basis import Expansion

_TILE_CELLS = 1 << 12  # fits the first-level cache


@inner
def _add_product(a: Vector, b: Vector, high: Vector, low: Vector) -> tuple[Vector, Vector]:
    """Add a·b to (high, low). What the product and the sum lose to rounding goes into the low part."""
    result = high + a * b
    added = result - high
    lost_from_high = high - (result - added)
    lost_from_product = fma(a, b, splat(0.0) - added)
    return result, low + (lost_from_high + lost_from_product)


@kernel
def precise_pass(
    cells: Cells,
    expansion: Expansion,
    y: np.ndarray,
    w: np.ndarray,
    theta: np.ndarray,
    start: int,
    stop: int,
    predictions: np.ndarray,
) -> np.ndarray:
    """The sums of `dense_pass` for the squared loss: their high parts in `[0]`, and their low parts in `[1]`.

    If `predictions` has room, it is filled in their place."""
    k, size = theta.shape
    height = min(tile_rows(tile_columns(cells, expansion), _TILE_CELLS), whole_vectors(stop - start + 1))
    pitch = height + LANES
    tile = buffer(tile_columns(cells, expansion) * pitch)
    highs, lows = buffer(height), buffer(height)  # of each row's residual
    gradient_highs, gradient_lows = buffer(k * size * LANES), buffer(k * size * LANES)
    sums = np.zeros((2, k, GRADIENT + size))
    every_row = np.empty(0, np.int64)
    zero = splat(0.0)
    for i in range(height):
        tile[i] = 1.0  # the constant term, which also stands in for absent weights
    for first in range(start, stop, height):
        count = min(height, stop - first)
        fill(cells, expansion, every_row, first, count, tile, pitch)
        for target in range(k):
            # The residuals θ·x − y.
            for i in range(0, count, LANES):
                targets = load_some(y, target * y.shape[1] + first + i, count - i) if y.size else zero
                store(highs, i, zero - targets)
                store(lows, i, zero)
            for j in range(size):
                coef = splat(theta[target, j])
                for i in range(0, count, LANES):
                    high, low = _add_product(load(tile, j * pitch + i), coef, load(highs, i), load(lows, i))
                    store(highs, i, high)
                    store(lows, i, low)
            if predictions.size:
                for i in range(count):
                    predictions[target, first + i] = highs[i] + lows[i]
                continue

            # The loss, and each residual times its weight.
            squares = zero
            for i in range(0, count, LANES):
                weight = load_some(window(w, first, tile), i, count - i)
                residual, rest = _add_product(load(highs, i), splat(1.0), load(lows, i), zero)
                high, low = _add_product(weight, residual, zero, weight * rest)
                squares = fma(high, residual, squares)
                store(highs, i, high)
                store(lows, i, low)
            sums[0, target, VALUE] += total(squares) / 2

            # The gradient, with a sum in each lane.
            for j in range(size):
                at = (target * size + j) * LANES
                high, low = load(gradient_highs, at), zero
                for i in range(0, count, LANES):
                    x = load(tile, j * pitch + i)
                    high, lost = _add_product(x, load(highs, i), high, x * load(lows, i))
                    low = low + lost
                store(gradient_highs, at, high)
                store(gradient_lows, at, load(gradient_lows, at) + low)

    # Add up each gradient's lanes, with the same care.
    for target in range(k):
        for j in range(size):
            at = (target * size + j) * LANES
            high, low = zero, splat(total(load(gradient_lows, at)))
            for lane in range(LANES):
                high, low = _add_product(splat(gradient_highs[at + lane]), splat(1.0), high, low)
            sums[0, target, GRADIENT + j], sums[1, target, GRADIENT + j] = first_lane(high), first_lane(low)
    return sums
