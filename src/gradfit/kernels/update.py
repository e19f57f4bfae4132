"""One update of the parameters, θ ← θ − α·∇J, with its optimizer, penalty, average and path.

The optimizer's state is one array, with a row for each name below. A row holds the coefficients, zeros
up to a whole vector, and then the intercept in a vector of its own.
"""

from typing import NamedTuple

import numpy as np

from gradfit.kernels.compiler import inner, kernel
from gradfit.kernels.random import GOLDEN_GAMMA, mixed, uniform_below
from gradfit.kernels.simd import LANES, Vector, clip, fma, load, splat, sqrt, store
from gradfit.optimizers import Constants, steady_gain

# The rows of the state.
THETA = 0  # the parameters
SUM = 1  # the weighted gradients of the batch's rows so far
FIRST_MOMENT = 2  # the optimizer's m
SECOND_MOMENT = 3  # the optimizer's v
AVERAGE = 4  # the mean of the parameters since averaging began
L2 = 5  # the penalty is L2·θ²/2 + L1·|θ| + LINEAR·θ, and θ ≥ LOWER
L1 = 6
LOWER = 7
LINEAR = 8
N_VECTORS = 9

# The counters.
UPDATES = 0
FILLED = 1  # rows in the current batch
SEEN = 2  # rows in all the finished batches
AVERAGED = 3  # updates in the average
FIRST_BIAS = 4  # the weight that m has gathered, 1 − β₁ᵗ
SECOND_BIAS = 5  # the weight that v has gathered, 1 − β₂ᵗ

_steady_gain = inner(steady_gain)


class Rule(NamedTuple):
    """The settings of the update, which stay the same from step to step."""

    optimizer: Constants
    batch: int  # rows
    mean_weight: float  # of a row, over the whole table
    fit_intercept: bool
    penalised: bool  # whether any of L2, L1, LOWER and LINEAR is in use
    average_from: int  # the rows seen at which averaging starts, or 0 for never
    tuned: bool  # whether it may depart from the textbook, as a short batch's shorter step does


def takes_plain_steps(rule: Rule, path: np.ndarray) -> bool:
    """Whether a step needs nothing but the gradient and the penalty."""
    has_moments = rule.optimizer.m_gain != 0 or rule.optimizer.v_gain != 0
    return not (has_moments or rule.average_from or path.size)


is_plain = inner(takes_plain_steps)  # the same, for kernels


@inner
def with_ridge(state: np.ndarray, j: int, theta: Vector, gradient: Vector) -> Vector:
    """Add the smooth part of the penalty to the gradient of parameters j to j + 7."""
    width = state.shape[1]
    return fma(load(state, L2 * width + j), theta, gradient + load(state, LINEAR * width + j))


@inner
def proximal(state: np.ndarray, j: int, theta: Vector, rate: Vector) -> Vector:
    """Soft-threshold parameters j to j + 7 for the L1 penalty, and then raise them to their lower bounds."""
    width = state.shape[1]
    threshold = rate * load(state, L1 * width + j)
    shrunk = theta - clip(theta, splat(0.0) - threshold, threshold)
    return clip(shrunk, load(state, LOWER * width + j), splat(np.inf))


@inner
def update(
    rule: Rule, state: np.ndarray, counters: np.ndarray, rate: float, path: np.ndarray, step: int
) -> None:
    """Step along the gradient that the batch's rows have summed into `state[SUM]`.

    If `path` has room, its row `step` gets the new parameters."""
    c = rule.optimizer  # `Constants` gives the formula
    width = state.shape[1]
    if not rule.fit_intercept:
        state[SUM, width - LANES] = 0.0
    per_weight = splat(1 / (counters[FILLED] * rule.mean_weight))
    batch_share = counters[FILLED] / rule.batch if rule.tuned else 1.0
    counters[UPDATES] += 1
    counters[SEEN] += counters[FILLED]
    counters[FILLED] = 0
    counters[FIRST_BIAS] = c.momentum * counters[FIRST_BIAS] + c.m_gain if c.debias else 1.0
    counters[SECOND_BIAS] = c.memory * counters[SECOND_BIAS] + c.v_gain if c.debias else 1.0
    m_share = splat(c.m_share / counters[FIRST_BIAS])
    v_share = splat(1 / counters[SECOND_BIAS])
    # Momentum multiplies a steady gradient, and the L1 penalty must keep up with it.
    gain = splat(batch_share * _steady_gain(c))
    averaging = 0 < rule.average_from <= counters[SEEN]
    if averaging:
        counters[AVERAGED] += 1

    for j in range(0, width, LANES):
        theta = load(state, THETA * width + j)
        gradient = load(state, SUM * width + j) * per_weight
        if rule.penalised:
            gradient = with_ridge(state, j, theta, gradient)
        gradient = gradient * splat(batch_share)
        direction = gradient
        alpha = splat(rate)
        if c.m_gain:
            m = load(state, FIRST_MOMENT * width + j)
            m = fma(splat(c.momentum), m, splat(c.m_gain) * gradient)
            store(state, FIRST_MOMENT * width + j, m)
            direction = fma(m_share, m, splat(c.g_share) * gradient)
        if c.v_gain:
            v = load(state, SECOND_MOMENT * width + j)
            v = fma(splat(c.memory), v, splat(c.v_gain) * gradient * gradient)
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
    """Write a row of the state to `out`, as [intercept, coefficients…]."""
    out[0] = state[row, state.shape[1] - LANES]
    for j in range(len(out) - 1):
        out[1 + j] = state[row, j]


@inner
def rate_at(rates: np.ndarray, step: int) -> float:
    """The rate of a step. A list of just one rate stands for every step's."""
    return float(rates[np.uint64(min(step, len(rates) - 1))])


@kernel
def finish_batch(rule: Rule, state: np.ndarray, counters: np.ndarray, rate: float, path: np.ndarray) -> None:
    """Step on the batch as it stands, full or not, and record that in the last row of `path`."""
    update(rule, state, counters, rate, path, len(path) - 1)


def _permute(order: np.ndarray, seed: np.ndarray) -> None:
    """Fill `order` with a random permutation, by the inside-out shuffle of Fisher and Yates.

    `seed[0]` is the generator's state, and is advanced."""
    state = seed[0]
    for i in range(len(order)):
        state += GOLDEN_GAMMA
        other = uniform_below(i + 1, mixed(state))
        order[i] = order[other]
        order[other] = i
    seed[0] = state


permute, permute_within = kernel(_permute), inner(_permute)  # for Python, and for kernels
