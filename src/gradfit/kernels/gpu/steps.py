"""Thousands of mini-batch or stochastic steps in one launch: `gradfit.kernels.update`, for the GPU.

Each step needs the one before, so one program takes them all, and keeps θ and the optimizer's state in
registers. The state has the rows that `gradfit.kernels.update` names, each as [intercept, coefficients…].
"""

import torch
import triton.language as tl

from gradfit.kernels import update
from gradfit.kernels.gpu.launch import Tensor, jit, launch, power_of_two, sent, tile_shape
from gradfit.kernels.gpu.loss import SQUARES, clip, constants_of, formula_of, value_and_slope
from gradfit.kernels.update import Rule
from gradfit.optimizers import steady_gain
from gradfit.problem.loss import Loss

# A kernel may read only those globals that are marked constant.
THETA, AVERAGE = tl.constexpr(update.THETA), tl.constexpr(update.AVERAGE)
FIRST_MOMENT, SECOND_MOMENT = tl.constexpr(update.FIRST_MOMENT), tl.constexpr(update.SECOND_MOMENT)
L2, L1, LOWER, LINEAR = map(tl.constexpr, (update.L2, update.L1, update.LOWER, update.LINEAR))
UPDATES, SEEN, AVERAGED = map(tl.constexpr, (update.UPDATES, update.SEEN, update.AVERAGED))
FIRST_BIAS, SECOND_BIAS = tl.constexpr(update.FIRST_BIAS), tl.constexpr(update.SECOND_BIAS)

# The program shares its processor with no other, so it may have all 65,536 registers, over 32 lanes.
_REGISTERS_PER_LANE = 2048
_MOST_REGISTERS = 255  # that one thread can address
_TILE_CELLS, _TALLEST_TILE = 4096, 256
_STAGES = 3  # tiles that are being loaded at once, unless a single row is larger than a tile should be


@jit
def steps_kernel(
    a: tl.tensor,
    y: tl.tensor,
    w: tl.tensor,
    offset: tl.tensor,
    numbers: tl.tensor,
    state: tl.tensor,
    counters: tl.tensor,
    rates: tl.tensor,
    path: tl.tensor,
    n_rows: tl.tensor,
    batch: tl.tensor,
    SIZE: tl.constexpr,
    PITCH: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    TILES: tl.constexpr,
    STAGES: tl.constexpr,
    FORMULA: tl.constexpr,
    INTERCEPT: tl.constexpr,
    PENALISED: tl.constexpr,
    MOMENTUM: tl.constexpr,
    ADAPTIVE: tl.constexpr,
    DEBIAS: tl.constexpr,
    AVERAGES: tl.constexpr,
    SHORT: tl.constexpr,
    TUNED: tl.constexpr,
    PER_STEP: tl.constexpr,
) -> None:
    """Step on each batch of the rows of `a`, which lie `PITCH` apart and have `SIZE` parameters.

    A batch is `TILES` tiles. One flat loop takes them all, so that loads run ahead across the updates. The
    flags compile away what a fit does not use; `SHORT` says that the last batch is not full."""
    columns = tl.arange(0, WIDTH)[None, :]
    known = columns < SIZE
    loaded = columns < PITCH
    slots = state + columns

    # The optimizer's `Constants` and the `Rule`, as `step_numbers` lays them out.
    momentum = tl.load(numbers)
    m_gain = tl.load(numbers + 1)
    m_share = tl.load(numbers + 2)
    g_share = tl.load(numbers + 3)
    memory = tl.load(numbers + 4)
    v_gain = tl.load(numbers + 5)
    epsilon = tl.load(numbers + 6)
    mean_weight = tl.load(numbers + 8)
    average_from = tl.load(numbers + 9)
    gain = tl.load(numbers + 10)
    loss = numbers + 11

    theta = tl.load(slots + THETA * SIZE, known, 0.0)
    average = tl.load(slots + AVERAGE * SIZE, known, 0.0)
    m = tl.load(slots + FIRST_MOMENT * SIZE, known, 0.0)
    v = tl.load(slots + SECOND_MOMENT * SIZE, known, 0.0)
    l2 = tl.load(slots + L2 * SIZE, known, 0.0)
    l1 = tl.load(slots + L1 * SIZE, known, 0.0)
    lower = tl.load(slots + LOWER * SIZE, known, 0.0)
    linear = tl.load(slots + LINEAR * SIZE, known, 0.0)
    seen = tl.load(counters + SEEN)
    averaged = tl.load(counters + AVERAGED)
    first_bias = tl.load(counters + FIRST_BIAS)
    second_bias = tl.load(counters + SECOND_BIAS)
    updates = tl.load(counters + UPDATES)
    rate = tl.load(rates)

    steps = (n_rows + batch - 1) // batch
    places = tl.arange(0, HEIGHT)[:, None]
    cells = a + columns
    per_row = 1 / (batch * mean_weight)
    last = steps - 1
    nothing = tl.full((HEIGHT, WIDTH), 0, tl.float64)
    last_share = (tl.full((), 0, tl.float64) + (n_rows - last * batch)) / batch  # of a full batch
    per_last_row = per_row / last_share
    total = nothing  # the batch's gradient so far, with the tile's rows not yet added up
    in_batch = places < batch
    for turn in tl.range(steps * TILES, num_stages=STAGES):
        step = turn // TILES
        if TILES == 1:
            rows = places + step * batch
            live = in_batch & (rows < n_rows)
        else:
            within = places + turn % TILES * HEIGHT
            rows = within + step * batch
            live = (within < batch) & (rows < n_rows)
        tile = tl.load(cells + rows * PITCH, live & loaded, 0.0)
        dots, targets = tl.sum(tile * theta, 1, keep_dims=True), tl.load(y + rows, live, 0.0)
        weight = 1.0 if w is None else tl.load(w + rows, live, 0.0)
        if offset is not None:
            dots += tl.load(offset + rows, live, 0.0)
        if FORMULA == SQUARES:
            slope = dots - targets
        else:  # a row beyond the batch has a tile of zeros, so its slope need only be finite
            slope = value_and_slope(loss, dots, 0.0, targets, live if w is None else weight > 0, FORMULA)[1]
        if w is not None:
            slope *= weight
        total = slope * tile if TILES == 1 else total + slope * tile

        if TILES == 1 or turn % TILES == TILES - 1:
            gradient = total if HEIGHT == 1 else tl.sum(total, 0, keep_dims=True)
            gradient *= tl.where(step == last, per_last_row, per_row) if SHORT and not TUNED else per_row
            total = nothing
            if not INTERCEPT:
                gradient = tl.where(columns == 0, 0.0, gradient)
            if PENALISED:
                share = tl.where(step == last, last_share, 1.0) if SHORT and TUNED else 1.0
                gradient += (linear + l2 * theta) * share
            direction, alpha = gradient, tl.load(rates + step) if PER_STEP else rate
            if DEBIAS:
                first_bias, second_bias = momentum * first_bias + m_gain, memory * second_bias + v_gain
            if MOMENTUM:
                m = momentum * m + m_gain * gradient
                direction = (m_share / first_bias if DEBIAS else m_share) * m + g_share * gradient
            if ADAPTIVE:
                v = memory * v + v_gain * gradient * gradient
                alpha = alpha / (tl.sqrt(v * (1 / second_bias) if DEBIAS else v) + epsilon)

            theta -= alpha * direction

            if PENALISED:
                threshold = alpha * (share * gain) * l1
                theta -= clip(theta, -threshold, threshold)
                theta = tl.where(theta < lower, lower, theta)
            if AVERAGES:
                averaging = seen + tl.minimum((step + 1) * batch, n_rows) >= average_from
                averaged += averaging.to(tl.float64)
                average = tl.where(
                    averaging, average + (theta - average) * (1 / tl.maximum(averaged, 1)), average
                )
            if path is not None:
                tl.store(path + step * SIZE + columns, theta, known)

    tl.debug_barrier()  # every thread has read the state before any overwrites it
    tl.store(slots + THETA * SIZE, theta, known)
    tl.store(counters + UPDATES, updates + steps)
    tl.store(counters + SEEN, seen + n_rows)
    tl.store(counters + FIRST_BIAS, first_bias if DEBIAS else 1.0)
    tl.store(counters + SECOND_BIAS, second_bias if DEBIAS else 1.0)
    if MOMENTUM:
        tl.store(slots + FIRST_MOMENT * SIZE, m, known)
    if ADAPTIVE:
        tl.store(slots + SECOND_MOMENT * SIZE, v, known)
    if AVERAGES:
        tl.store(slots + AVERAGE * SIZE, average, known)
        tl.store(counters + AVERAGED, averaged)


def step_numbers(rule: Rule, loss: Loss, device: torch.device) -> Tensor:
    """The constants that `steps_kernel` reads: the optimizer's, the rule's, and then the loss's."""
    of_rule = rule.mean_weight, rule.average_from, steady_gain(rule.optimizer)
    return sent([*rule.optimizer, *of_rule, *constants_of(loss)], device)


def take_steps(
    rows: tuple[Tensor, Tensor, Tensor, Tensor],
    loss: Loss,
    rule: Rule,
    numbers: Tensor,
    state: Tensor,
    counters: Tensor,
    rates: Tensor,
    path: Tensor,
) -> None:
    """Step on each batch of `rows` in turn, and on a short one at their end.

    `rows` are contiguous A, y, w (or None) and the offset (or None), `numbers` come from `step_numbers`,
    `rates` has one rate or one for each step, and `path` is None or has a row for each step."""
    a, size, c = rows[0], state.shape[1], rule.optimizer
    shape = tile_shape(size, _TILE_CELLS, min(power_of_two(rule.batch), _TALLEST_TILE))
    launch(
        steps_kernel,
        (1,),
        *(*rows, numbers, state, counters, rates, path, len(a), rule.batch),
        **shape,
        maxnreg=min(_REGISTERS_PER_LANE // shape["num_warps"], _MOST_REGISTERS),
        SIZE=size,
        PITCH=a.shape[1],
        TILES=-(-rule.batch // shape["HEIGHT"]),
        STAGES=_STAGES if size <= _TILE_CELLS else 1,
        FORMULA=formula_of(loss),
        INTERCEPT=rule.fit_intercept,
        PENALISED=rule.penalised,
        MOMENTUM=c.m_gain != 0,
        ADAPTIVE=c.v_gain != 0,
        DEBIAS=c.debias != 0,
        AVERAGES=rule.average_from > 0,
        SHORT=len(a) % rule.batch > 0,
        TUNED=rule.tuned,
        PER_STEP=len(rates) > 1,
    )
