"""Rows of B = √w·[1, terms, y − origin]: written out, or multiplied into BᵀB as they are read."""

import math

import torch
import triton.language as tl

from gradfit.kernels.gpu.launch import PROGRAMS_PER_PROCESSOR, Tensor, jit, launch, power_of_two, processors
from gradfit.kernels.gpu.terms import Recipe, load_terms

FUSED_COLUMNS = 64  # up to here a Gram matrix fits in one program's registers
_NARROWEST_DOT = 16  # `tl.dot` takes no smaller side
_TILE_CELLS = 1024  # small, since the tile shares those registers


@jit
def design_kernel(
    x: tl.tensor,
    y: tl.tensor,
    w: tl.tensor,
    origin: tl.tensor,
    picks: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    n_rows: tl.tensor,
    row_step: tl.tensor,
    column_step: tl.tensor,
    recipe: tl.tuple,
    ALIGN: tl.constexpr,
    DEGREE: tl.constexpr,
    TERMS: tl.constexpr,
    TARGETS: tl.constexpr,
    COLUMNS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    GRAM: tl.constexpr,
) -> None:
    """Write the rows of B to `out` or, with `GRAM`, each part's BᵀB.

    The grid is (parts of the rows, parts of the columns). Columns past the targets hold 0."""
    part = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)[None, :]
    gram = tl.full((WIDTH, WIDTH), 0, tl.float64)
    for first in range(part * HEIGHT, count, tl.num_programs(0) * HEIGHT):
        places = first + tl.arange(0, HEIGHT)[:, None].to(tl.int64)
        live = places < count
        rows = places if picks is None else tl.load(picks + places, live, 0)
        starts = x + rows * row_step * ALIGN
        tile = load_terms(starts, live, columns - 1, column_step, recipe, DEGREE, TERMS)
        tile = tl.where(columns == 0, 1.0, tile)
        if TARGETS:
            targets = (columns - (1 + TERMS)).to(tl.int64)
            known = (targets >= 0) & (targets < TARGETS)
            values = tl.load(y + targets * n_rows + rows, live & known, 0.0)
            tile += values - tl.load(origin + targets, known, 0.0)
        if w is not None:
            tile *= tl.sqrt(tl.load(w + rows, live, 0.0))
        if GRAM:
            tile = tl.where(live, tile, 0.0)
            gram = tl.dot(tl.trans(tile), tile, gram, out_dtype=tl.float64)
        else:
            tl.store(out + places * COLUMNS + columns, tile, live & (columns < COLUMNS))
    if GRAM:
        tl.store(out + (part * WIDTH + tl.arange(0, WIDTH)[:, None]) * WIDTH + columns, gram)


def _run(
    x: Tensor, recipe: Recipe, y: Tensor, w: Tensor, origin: Tensor, picks: Tensor, columns: int, gram: bool
) -> Tensor:
    count = len(x if picks is None else picks)
    targets = 0 if origin is None else len(origin)
    width = min(max(power_of_two(columns), _NARROWEST_DOT), FUSED_COLUMNS)
    height = _TILE_CELLS // width
    parts = max(min(math.ceil(count / height), PROGRAMS_PER_PROCESSOR * processors(x.device)), 1)
    grid = parts, math.ceil(columns / width)
    out = x.new_empty((parts, width, width) if gram else (count, columns), dtype=torch.float64)
    given = x, y if targets else None, w, origin, picks, out, count, len(x)
    shape = {"TARGETS": targets, "COLUMNS": columns, "HEIGHT": height, "WIDTH": width, "GRAM": gram}
    launch(design_kernel, grid, *given, **recipe.reading(x), **shape, num_stages=1)
    return out


def design_rows(
    x: Tensor, recipe: Recipe, y: Tensor, w: Tensor, origin: Tensor, picks: Tensor, columns: int
) -> Tensor:
    """The rows `picks` of B. If `w` is None they are not weighted, and if `origin` is, y is left out."""
    return _run(x, recipe, y, w, origin, picks, columns, gram=False)


def fused_gram(
    x: Tensor, recipe: Recipe, y: Tensor, w: Tensor, origin: Tensor, picks: Tensor, columns: int
) -> Tensor:
    """BᵀB over the rows `picks`, or over all if that is None. B may have up to `FUSED_COLUMNS`."""
    return _run(x, recipe, y, w, origin, picks, columns, gram=True).sum(0)[:columns, :columns]
