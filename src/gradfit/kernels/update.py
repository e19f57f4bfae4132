"""One update of the parameters, θ ← θ − α·∇J, with its optimizer, penalty, average and path.

A walk's state is one array of vectors, a row for each name below. A row holds the coefficients, zeros up
to a whole vector, and then the intercept in a vector of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.simd import LANES, clip, fma, load, splat, sqrt, store
from gradfit.optimizers import Constants, steady_gain

THETA, SUM, FIRST_MOMENT, SECOND_MOMENT, AVERAGE, L2, L1, LOWER, TILT = range(9)  # rows of the state
UPDATES, FILLED, SEEN, AVERAGED, FIRST_BIAS, SECOND_BIAS = range(6)  # counters

_steady_gain = inner(steady_gain)


class Rule(NamedTuple):
    optimizer: Constants
    batch: int
    mean_weight: float
    fit_intercept: bool
    penalised: bool  # whether any of L2, L1, LOWER and TILT is in use
    average_from: int  # the rows seen at which averaging starts, or 0 for never
    even: bool  # whether a short batch takes a step in proportion to its rows


@inner
def is_plain(rule: Rule, path: np.ndarray) -> bool:
    """Whether a step needs nothing but the gradient and the penalty."""
    return (
        rule.optimizer.m_gain == 0 and rule.optimizer.v_gain == 0 and not rule.average_from and not path.size
    )


@inner
def with_ridge(state: np.ndarray, j: int, theta: Any, gradient: Any) -> Any:
    width = state.shape[1]
    return fma(load(state, L2 * width + j), theta, gradient + load(state, TILT * width + j))


@inner
def proximal(state: np.ndarray, j: int, theta: Any, rate: Any) -> Any:
    """Shrink toward 0 for the L1 penalty, and respect the lower bound."""
    width = state.shape[1]
    reach = rate * load(state, L1 * width + j)
    return clip(theta - clip(theta, splat(0.0) - reach, reach), load(state, LOWER * width + j), splat(np.inf))


@inner
def update(rule: Rule, state: np.ndarray, counters: np.ndarray, rate: float, path: Any, step: int) -> None:
    """Step along the gradient that the batch's rows have summed into `state[SUM]`."""
    c, width = rule.optimizer, state.shape[1]
    if not rule.fit_intercept:
        state[SUM, width - LANES] = 0.0
    mean = splat(1 / (counters[FILLED] * rule.mean_weight))
    share = counters[FILLED] / rule.batch if rule.even else 1.0
    counters[UPDATES] += 1
    counters[SEEN] += counters[FILLED]
    counters[FILLED] = 0
    counters[FIRST_BIAS] = c.momentum * counters[FIRST_BIAS] + c.m_gain if c.debias else 1.0
    counters[SECOND_BIAS] = c.memory * counters[SECOND_BIAS] + c.v_gain if c.debias else 1.0
    m_share, v_share = splat(c.m_share / counters[FIRST_BIAS]), splat(1 / counters[SECOND_BIAS])
    # Momentum multiplies a steady gradient, and the L1 penalty must keep up with it.
    gain = splat(share * _steady_gain(c))
    averaging = 0 < rule.average_from <= counters[SEEN]
    counters[AVERAGED] += averaging

    for j in range(0, width, LANES):
        theta, gradient = load(state, THETA * width + j), load(state, SUM * width + j) * mean
        if rule.penalised:
            gradient = with_ridge(state, j, theta, gradient)
        direction = gradient = gradient * splat(share)
        alpha = splat(rate)
        if c.m_gain:
            m = fma(splat(c.momentum), load(state, FIRST_MOMENT * width + j), splat(c.m_gain) * gradient)
            store(state, FIRST_MOMENT * width + j, m)
            direction = fma(m_share, m, splat(c.g_share) * gradient)
        if c.v_gain:
            v = fma(
                splat(c.memory), load(state, SECOND_MOMENT * width + j), splat(c.v_gain) * gradient * gradient
            )
            store(state, SECOND_MOMENT * width + j, v)
            alpha = alpha / (sqrt(v * v_share) + splat(c.epsilon))

        theta = theta - alpha * direction

        if rule.penalised:
            theta = proximal(state, j, theta, alpha * gain)
        store(state, THETA * width + j, theta)
        store(state, SUM * width + j, splat(0.0))
        if averaging:
            average = load(state, AVERAGE * width + j)
            store(state, AVERAGE * width + j, fma(theta - average, splat(1 / counters[AVERAGED]), average))

    if path.size:
        copy_parameters(state, THETA, path[step])


@inner
def copy_parameters(state: np.ndarray, row: int, out: np.ndarray) -> None:
    out[0] = state[row, state.shape[1] - LANES]
    for j in range(len(out) - 1):
        out[1 + j] = state[row, j]


@inner
def rate_at(rates: np.ndarray, step: int) -> Any:
    """One rate stands for the rate of every step."""
    return rates[np.uint64(min(step, len(rates) - 1))]


@kernel
def finish_batch(rule: Rule, state: np.ndarray, counters: np.ndarray, rate: float, path: np.ndarray) -> None:
    update(rule, state, counters, rate, path, len(path) - 1)


@kernel
def permute(order: np.ndarray, seed: np.ndarray) -> None:
    """Fill `order` with a random permutation (Fisher and Yates, inside out), advancing `seed`
    (SplitMix64)."""
    position, half = seed[0], np.uint64(32)
    for i in range(len(order)):
        position += np.uint64(0x9E3779B97F4A7C15)
        bits = (position ^ position >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        other = (bits >> half) * np.uint64(i + 1) >> half
        order[i] = order[other]
        order[other] = i
    seed[0] = position
