"""The one loss formula (see `gradfit.problem.loss`), on vectors."""

from typing import Any

import numpy as np

from gradfit.kernels.compiler import inner
from gradfit.kernels.simd import (
    LANES,
    address_of,
    clip,
    first_lane,
    fma,
    load,
    load_some,
    prefetch,
    splat,
    store,
    total,
)
from gradfit.problem.loss import Loss

# A pass gives one row of sums for each target: these, then the gradient, with the intercept's first.
VALUE, ROUNDED, SLACK, GRADIENT = range(4)
N_TALLIES = 4 * LANES


@inner
def is_squared(loss: Loss) -> bool:
    return loss.high == np.inf and loss.k == 1.0


@inner
def _shrunk(loss: Loss, residual: Any) -> Any:
    return residual - clip(residual, splat(-loss.dead_zone), splat(loss.dead_zone))


@inner
def _slope(loss: Loss, shrunk: Any, k: float) -> Any:
    return clip(splat(k) * shrunk, splat(loss.low), splat(loss.high))


@inner
def slope_at(loss: Loss, residual: float) -> Any:
    if is_squared(loss):
        return residual
    return first_lane(_slope(loss, _shrunk(loss, splat(residual)), loss.k))


@inner
def to_slopes(
    loss: Loss, dots: Any, count: int, intercept: float, y: Any, w: Any, tallies: Any, at: int
) -> None:
    """Turn `dots`, the products θ·x of `count` rows, into their weighted slopes, and add to four tallies:
    the true loss, the loss rounded off to `loss.k`, what the first exceeds ψ·s by, and the slope."""
    value, rounded = load(tallies, at), load(tallies, at + LANES)
    slack, slopes = load(tallies, at + 2 * LANES), load(tallies, at + 3 * LANES)
    for i in range(0, count, LANES):
        prefetch(address_of(y, i + 2 * count))
        prefetch(address_of(w, i + 2 * count))
        weight = load_some(w, i, count - i)
        residual = splat(intercept) - load_some(y, i, count - i) + load_some(dots, i, count - i)
        if is_squared(loss):
            weighted = weight * residual
            rounded = value = fma(weighted, splat(0.5) * residual, value)
        else:
            shrunk = _shrunk(loss, residual)
            slope, true_slope = _slope(loss, shrunk, loss.k), _slope(loss, shrunk, loss.true_k)
            weighted = weight * slope
            true_value = weight * true_slope * (shrunk - true_slope * splat(0.5 / loss.true_k))
            value = value + true_value
            rounded = fma(weighted, shrunk - slope * splat(0.5 / loss.k), rounded)
            slack = slack + (true_value - weighted * (shrunk - slope * splat(0.5 / loss.true_k)))
        slopes = slopes + weighted
        store(dots, i, weighted)
    store(tallies, at, value)
    store(tallies, at + LANES, rounded)
    store(tallies, at + 2 * LANES, slack)
    store(tallies, at + 3 * LANES, slopes)


@inner
def close_tallies(tallies: np.ndarray, sums: np.ndarray) -> None:
    for target in range(len(sums)):
        for kind in range(GRADIENT + 1):
            sums[target, kind] = total(load(tallies, target * N_TALLIES + kind * LANES))
