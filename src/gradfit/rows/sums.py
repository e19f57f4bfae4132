"""What is worked out from a block's columns and predictions, and so in the same way for every storage."""

from __future__ import annotations

from operator import add
from typing import NamedTuple

import numpy as np

from gradfit.problem.loss import Loss, PerRow
from gradfit.rows.block import BadCell, Block, Whitening

# Residuals are counted in bins whose edges rise by an eighth of an octave, from 2⁻⁴⁰ to 2²⁰ of some unit.
_BINS_AN_OCTAVE, _LOWEST_OCTAVE, _HIGHEST_OCTAVE = 8, -40, 20
_OCTAVES = (
    np.arange(_LOWEST_OCTAVE * _BINS_AN_OCTAVE, _HIGHEST_OCTAVE * _BINS_AN_OCTAVE + 1) / _BINS_AN_OCTAVE
)
RESIDUAL_EDGES = np.concatenate([[0.0], np.exp2(_OCTAVES)])


class Size(NamedTuple):
    """How many rows there are, and what they cost to go through (see `Costs`)."""

    rows: int
    weight: float
    weighted_rows: int  # those of positive weight
    pass_time: float
    gram_time: float

    def merge(self, other: Size) -> Size:
        return Size(*map(add, self, other))


def size_of(block: Block) -> Size:
    if block.weight is None:
        return Size(block.n_rows, float(block.n_rows), block.n_rows, *block.costs())
    weighted_rows = int(block.xp.count_nonzero(block.weight))
    return Size(block.n_rows, float(block.weight.sum()), weighted_rows, *block.costs())


def weighted(block: Block, values: PerRow) -> PerRow:
    """`values` times the weights of the block's rows."""
    return values if block.weight is None else values * block.weight


def heaviest_weight(block: Block) -> float:
    return 1.0 if block.weight is None or not block.n_rows else float(block.weight.max())


def where(block: Block, chosen: PerRow) -> Block:
    """A copy of the rows for which `chosen` is true."""
    return block.take(block.xp.where(chosen)[0])


def sampled(block: Block, stride: int) -> Block:
    """One row of positive weight in every `stride`."""
    rows = block.sample(stride)
    return block if rows is None else block.take(rows)


def row_numbers(block: Block) -> PerRow:
    """Each row's number within its table."""
    if "number" in block.columns:
        return block.columns["number"]
    return block.xp.arange(block.first_row, block.first_row + block.n_rows, device=block.device)


def feature_values(feature: int, block: Block) -> np.ndarray:
    """One feature of a block of raw rows, on the host."""
    pick = np.zeros((1, block.basis.size))
    pick[0, 1 + feature] = 1.0
    return block.to_host(block.predict(pick)[0])


def residuals(block: Block, theta: np.ndarray) -> PerRow:
    """prediction − y, as (targets, rows)."""
    found = block.predict(theta)
    found -= block.y
    return found


def eta_of(block: Block, theta: np.ndarray, loss: Loss) -> PerRow:
    """The η that a loss takes beside the block's y, as (targets, rows)."""
    eta = block.predict(theta)
    if loss.link and block.offset is not None:
        eta += block.offset
    return eta


def counted_eta(block: Block, theta: np.ndarray, loss: Loss) -> PerRow:
    """η, but 0 in rows of no weight if nothing else keeps their loss from overflowing."""
    eta = eta_of(block, theta, loss)
    return eta * (block.weight > 0) if loss.link and block.weight is not None else eta


def loss_arguments(block: Block, theta: np.ndarray, loss: Loss) -> tuple[PerRow, PerRow]:
    """`counted_eta` and the first target, rounded as a pass at the first row of `theta` rounds them.

    A loss of η − y alone has the intercept taken from both. A proof needs the very slopes that made the
    gradient: one that rounding has put past its limit would count in full."""
    if loss.link:
        return counted_eta(block, theta, loss), block.y[0]
    intercept, shifted = float(theta[0, 0]), theta.copy()
    shifted[:, 0] -= intercept
    return block.predict(shifted), block.y[0] - intercept


def outcomes_from(block: Block, whitening: Whitening) -> tuple[PerRow, PerRow | None]:
    """The target and the offset of steps that measure η from a whitening's origin."""
    if whitening.loss.link:
        return block.y, eta_of(block, whitening.origin, whitening.loss)[0]
    return -residuals(block, whitening.origin), None


def target_moments(block: Block, origin: np.ndarray) -> np.ndarray:
    """Σw·(y − origin) and Σw·(y − origin)², for each target."""
    xp = block.xp
    centred = block.y - xp.asarray(origin[:, None].copy(), device=block.device)
    products = weighted(block, centred)
    return block.to_host(xp.stack([products.sum(1), xp.einsum("ki,ki->k", products, centred)]))


def target_squares(block: Block) -> float:
    """Σw·y², over all the targets."""
    return float(block.xp.einsum("ki,ki", weighted(block, block.y), block.y))


def residual_histogram(block: Block, theta: np.ndarray, unit: float) -> np.ndarray:
    """The weight of the rows whose |residual| / unit lies between each two of `RESIDUAL_EDGES`."""
    xp, n_bins = block.xp, len(RESIDUAL_EDGES) - 1
    octaves = xp.log2((abs(residuals(block, theta)[0]) / unit).clip(RESIDUAL_EDGES[1] / 2, None))
    bins = xp.asarray(((octaves - _LOWEST_OCTAVE) * _BINS_AN_OCTAVE + 1).clip(0, n_bins - 1), dtype=xp.int64)
    if block.weight is None:
        return block.to_host(xp.bincount(bins, None, n_bins)).astype(float)
    # Whole numbers add up exactly, so that a GPU gives the same sums in whatever order it adds them.
    grain = float(block.weight.sum()) / 2**52 or 1.0
    return np.asarray(block.to_host(xp.bincount(bins, (block.weight / grain).round(), n_bins)) * grain)


def first_bad_cell(block: Block) -> BadCell | None:
    """The first input or target that is NaN or infinite, with its row counted within the block."""
    found = [block.first_bad_input()]
    if len(block.y):
        for row, target in block.xp.argwhere(~block.xp.isfinite(block.y.T))[:1].tolist():
            found.append(BadCell(row, block.basis.terms.n_inputs + target, float(block.y[target, row])))
    return min(filter(None, found), default=None)
