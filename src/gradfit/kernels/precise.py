"""The squared loss and its gradient with twice a double's digits, for the last steps on a small table.

Each number is a pair (high, low) whose sum is the value (Ogita, Rump and Oishi's Dot2). Ordinary sums would
leave the coefficients of an ill-conditioned or very noisy problem several digits short.
"""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.dense import window
from gradfit.kernels.loss import GRADIENT
from gradfit.kernels.simd import (
    LANES,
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


@inner
def _add_product(a: Any, b: Any, high: Any, low: Any) -> Any:
    """(high, low) + a·b, with what both roundings lose kept in the low part."""
    product = a * b
    result = high + product
    taken = result - high
    return result, low + ((high - (result - taken)) + fma(a, b, splat(0.0) - taken))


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
    """As `dense_pass`, with the high parts in `[0]` and the low parts in `[1]`."""
    k, size = theta.shape
    height = min(tile_rows(tile_columns(cells, expansion), 1 << 12), whole_vectors(stop - start + 1))
    pitch = height + LANES
    tile, highs, lows = buffer(tile_columns(cells, expansion) * pitch), buffer(height), buffer(height)
    gradient_highs, gradient_lows = buffer(k * size * LANES), buffer(k * size * LANES)
    sums, no_rows, zero = np.zeros((2, k, GRADIENT + size)), np.empty(0, np.int64), splat(0.0)
    for i in range(height):
        tile[i] = 1.0
    for first in range(start, stop, height):
        count = min(height, stop - first)
        fill(cells, expansion, no_rows, first, count, tile, pitch)
        for target in range(k):
            for i in range(0, count, LANES):
                store(
                    highs,
                    i,
                    zero - load_some(y, target * y.shape[1] + first + i, count - i) if y.size else zero,
                )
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
            squares = zero
            for i in range(0, count, LANES):
                weight = load_some(window(w, first, tile), i, count - i)
                residual, rest = _add_product(load(highs, i), splat(1.0), load(lows, i), zero)
                high, low = _add_product(weight, residual, zero, weight * rest)
                squares = fma(high, residual, squares)
                store(highs, i, high)
                store(lows, i, low)
            sums[0, target, 0] += total(squares) / 2
            for j in range(size):
                at = (target * size + j) * LANES
                high, low = load(gradient_highs, at), zero
                for i in range(0, count, LANES):
                    x = load(tile, j * pitch + i)
                    high, lost = _add_product(x, load(highs, i), high, x * load(lows, i))
                    low = low + lost
                store(gradient_highs, at, high)
                store(gradient_lows, at, load(gradient_lows, at) + low)
    for target in range(k):
        sums[0, target, 1] = sums[0, target, 0]
        for j in range(size):
            at = (target * size + j) * LANES
            high, low = zero, splat(total(load(gradient_lows, at)))
            for lane in range(LANES):
                high, low = _add_product(splat(gradient_highs[at + lane]), splat(1.0), high, low)
            sums[0, target, GRADIENT + j], sums[1, target, GRADIENT + j] = first_lane(high), first_lane(low)
    return sums
