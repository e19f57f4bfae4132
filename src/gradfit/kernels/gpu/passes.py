"""The loss and its gradient, or the predictions, in one read of the table."""

import numpy as np
import torch
import triton.language as tl

from gradfit.kernels.gpu.launch import (
    PROGRAMS_PER_PROCESSOR,
    Tensor,
    jit,
    launch,
    processors,
    sent,
    tile_shape,
)
from gradfit.kernels.gpu.loss import N_CONSTANTS, constants_of, formula_of, value_and_slope
from gradfit.kernels.gpu.terms import Recipe, load_terms
from gradfit.kernels.loss import GRADIENT
from gradfit.problem.loss import SQUARED, Loss

# A tile stays in registers. One of over `_NARROW` terms has more cells, so that it still holds several rows.
_NARROW, _NARROW_CELLS, _WIDE_CELLS = 512, 2048, 4096
_TALLEST_TILE = 128


@jit
def pass_kernel(
    x: tl.tensor,
    y: tl.tensor,
    w: tl.tensor,
    offset: tl.tensor,
    numbers: tl.tensor,
    out: tl.tensor,
    n_rows: tl.tensor,
    row_step: tl.tensor,
    column_step: tl.tensor,
    recipe: tl.tuple,
    ALIGN: tl.constexpr,
    DEGREE: tl.constexpr,
    TERMS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    FORMULA: tl.constexpr,
    PREDICTS: tl.constexpr,
) -> None:
    """A tile of whole rows stays in registers from the products θ·x until its share of the gradient is added.

    The grid is (targets, parts). `numbers` has a row for each target: the loss's constants, then θ."""
    target, part = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    terms = tl.arange(0, WIDTH)[None, :]
    loss = numbers + target * (N_CONSTANTS + 1 + TERMS)
    theta = loss + N_CONSTANTS
    intercept, coefs = tl.load(theta), tl.load(theta + 1 + terms, terms < TERMS, 0.0)
    gradient, slopes = tl.full((HEIGHT, WIDTH), 0, tl.float64), tl.full((HEIGHT, 1), 0, tl.float64)
    value = slopes
    for first in range(part * HEIGHT, n_rows, tl.num_programs(1) * HEIGHT):
        rows = first + tl.arange(0, HEIGHT)[:, None].to(tl.int64)
        live, starts = rows < n_rows, x + rows * row_step * ALIGN
        tile = load_terms(starts, live, terms, column_step, recipe, DEGREE, TERMS)
        dots = tl.sum(tile * coefs, 1, keep_dims=True)
        if PREDICTS:
            tl.store(out + target * n_rows + rows, intercept + dots, live)
        else:
            targets = 0.0 if y is None else tl.load(y + target * n_rows + rows, live, 0.0)
            weight = 1.0 if w is None else tl.load(w + rows, live, 0.0)
            if offset is not None:
                dots += tl.load(offset + rows, live, 0.0)
            counts = live if w is None else weight > 0
            row_value, slope = value_and_slope(loss, dots, intercept, targets, counts, FORMULA)
            slope = tl.where(live, weight * slope, 0.0)
            value += tl.where(live, weight * row_value, 0.0)
            slopes += slope
            gradient += slope * tile
    if not PREDICTS:
        sums = out + (part * tl.num_programs(0) + target) * (2 + TERMS)
        tl.store(sums, tl.sum(value))
        tl.store(sums + 1, tl.sum(slopes))
        tl.store(sums + 2 + terms, tl.sum(gradient, 0, keep_dims=True), terms < TERMS)


def _run(
    x: Tensor,
    recipe: Recipe,
    y: Tensor,
    w: Tensor,
    offset: Tensor,
    theta: np.ndarray,
    loss: Loss,
    predicts: bool,
) -> Tensor:
    (k, size), n_rows = theta.shape, len(x)
    n_terms = size - 1
    shape = tile_shape(n_terms, _NARROW_CELLS if n_terms <= _NARROW else _WIDE_CELLS, _TALLEST_TILE)
    n_tiles = -(-n_rows // shape["HEIGHT"])
    parts = max(min(n_tiles, PROGRAMS_PER_PROCESSOR * processors(x.device) // k), 1)
    numbers = np.hstack([np.tile(constants_of(loss), (k, 1)), theta])
    out = x.new_empty((k, n_rows) if predicts else (parts, k, GRADIENT + size), dtype=torch.float64)
    given = x, y, w, offset, sent(numbers, x.device), out, n_rows
    kind = {"FORMULA": formula_of(loss), "PREDICTS": predicts}
    launch(pass_kernel, (k, parts), *given, **recipe.reading(x), **shape, **kind)
    return out


def loss_sums(
    x: Tensor, recipe: Recipe, y: Tensor, w: Tensor, offset: Tensor, theta: np.ndarray, loss: Loss
) -> Tensor:
    """For each row of `theta`, the sums that `gradfit.kernels.loss` lists. The columns may be None."""
    return _run(x, recipe, y, w, offset if loss.link else None, theta, loss, False).sum(0)


def predictions(x: Tensor, recipe: Recipe, theta: np.ndarray) -> Tensor:
    """(targets, rows)"""
    return _run(x, recipe, None, None, None, theta, SQUARED, True)
