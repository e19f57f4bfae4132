"""Solving a large table on the *band* of its rows that lie nearest a kink (Portnoy and Koenker, 1997).

At the optimum, a row that is not on a kink matters only through the side that it lies on. So a rough fit
picks the band, and the other rows are *folded* into one linear term. That term nowhere exceeds their true
loss, so the folded problem's optimum bounds J* from below. If no folded row has changed sides there, it is
the true optimum.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.accuracy import Accuracy, Progress
from gradfit.descent.kinks.in_memory import LEAST_MEDIAN_SHARE, in_memory, interior_steps, median_share
from gradfit.descent.newton import Newton, Sample
from gradfit.descent.objective import Objective, Point, lower
from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.linalg.quadratic import Quadratic
from gradfit.problem.loss import Loss, PerRow
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined, on_host
from gradfit.rows.source import MemoryRows, Rows
from gradfit.rows.sums import residuals, weighted, where

# A fit's predictions are uncertain by about √(size/n) in the residuals' quantiles, so about √(n·size) rows
# are in doubt. The band has this many times as many.
_BAND_FACTOR = 2.5
_LARGEST_BAND_SHARE = 0.2  # of the rows. Beyond that, choosing a band costs more than it saves.
_FEWEST_BAND_CELLS = 200_000  # in the table. On a smaller one, a step's cost is mostly that of its calls.
_BAND_GROWTH = 3  # in radius, after a round that failed
_SAMPLE_TOL = 1e-2  # for the first rough fit. The sample's own error is about as large.

# Kinks are smoothed over this share of the residuals, or over half of a thinner tail. The smoothed loss's
# optimum is then off by about the square of that share, which is well inside the band.
_SMOOTHED_SHARE = 0.1
_SPREAD_QUANTILE = 0.75  # of the distances from a kink: clear of most ties, and of outliers
_TIED = 4  # rows are tied if they lie this many times as densely at a kink as over the whole spread
_CURVED_ROWS_A_TERM = 40  # for the rough fit's Hessian: two or three steps are enough
_ROUGH_FALL = 0.02  # the rough fit may miss by this share of what noise in the rows costs any fit
_MOST_ROUGH_STEPS = 40


def _band_share(rows: Rows) -> float:
    """The share of the rows that the first band is to have."""
    return _BAND_FACTOR * math.sqrt(rows.basis.size / rows.size.weighted_rows)


def band_pays(objective: Objective) -> bool:
    rows = objective.rows
    is_large = rows.size.weighted_rows * rows.basis.size >= _FEWEST_BAND_CELLS
    return is_large and _band_share(rows) <= _LARGEST_BAND_SHARE and not objective.prior


def by_band(objective: Objective, accuracy: Accuracy, start: Point) -> Generator[Progress, None, Point]:
    """Solve on ever wider bands, until all the rows might as well be used. Then return the best point."""
    centre, radius = _first_band(objective, accuracy, start)
    tried: list[np.ndarray] = []
    best, lower_bound = start, -np.inf
    finer = replace(accuracy, tol=accuracy.tol / 2)  # the rest is for rounding in the folded rows
    while True:
        band = objective.rows.total(partial(_Band.of, objective.loss, centre, radius, tried), _Band.merge)
        n_near = sum(block.n_rows for block in band.blocks)
        if n_near >= objective.rows.size.weighted_rows or not band.folded_weight > 0:
            return best
        folded = band.objective(objective, centre)
        point, gap, *_ = finer.follow(interior_steps(folded, finer, folded.at(centre), radius))
        if finer.within(point, gap):
            lower_bound = max(lower_bound, float(point.value[0] - gap[0]))
            best = lower(best, point._replace(value=objective.at(point.theta).value))
            tried.append(point.theta)
        yield Progress(best, np.maximum(best.value - lower_bound, 0))
        radius *= _BAND_GROWTH


def _distances(loss: Loss, block: Block, theta: np.ndarray) -> PerRow:
    """How far each row's residual lies from the nearest kink."""
    found = residuals(block, theta)[0]
    distances = [abs(found - hinge.at) if hinge.at else abs(found) for hinge in loss.hinges]
    return distances[0] if len(distances) == 1 else block.xp.minimum(*distances)


def _first_band(objective: Objective, accuracy: Accuracy, start: Point) -> tuple[np.ndarray, float]:
    """Return the band's centre, which is a rough fit, and its radius: how near a kink its rows lie there.

    The rough fit is that of a sample, improved on all the rows with the kinks smoothed."""
    loss, band_share = objective.loss, _band_share(objective.rows)
    sample = in_memory(objective, int(1 / band_share))
    sample_start, sample_rows = sample.at(start.theta), gathered(sample.rows).block
    rough = replace(accuracy, tol=_SAMPLE_TOL * median_share(sample, sample_start), polish=False)
    theta = rough.follow(interior_steps(sample, rough, sample_start)).point.theta

    smoothing = _Smoothing.of(
        loss, _distances(loss, sample_rows, theta), loss.typical_residual(start.value[0])
    )
    theta, has_rare_terms = _smoothed_fit(objective, rough, theta, smoothing)

    radius = float(np.quantile(_distances(loss, sample_rows, theta), band_share))
    if smoothing.has_ties or has_rare_terms or not objective.penalty.fit_intercept:
        radius = max(radius, smoothing.width)  # any row on the parabola may belong on the kink
    return theta, radius


class _Smoothing(NamedTuple):
    """How a kink becomes a parabola."""

    share: float  # of the rows that are to lie on it
    width: float  # of the residuals that it spans
    spread: float  # of all the residuals
    has_ties: bool  # whether many rows lie right on a kink

    @classmethod
    def of(cls, loss: Loss, distances: np.ndarray, typical_residual: float) -> _Smoothing:
        least, greatest = loss.slope_limits
        thinner_tail = min(-least, greatest) / (greatest - least)
        share = min(_SMOOTHED_SHARE, thinner_tail / 2)
        nearest, spread = np.quantile(distances, [share, _SPREAD_QUANTILE])
        if not spread > LEAST_MEDIAN_SHARE * typical_residual:  # nearly all the rows are tied
            spread = typical_residual
        has_ties = _TIED * nearest < share * spread
        return cls(share, share * spread if has_ties else 2 * nearest, spread, has_ties)


def _smoothed_fit(
    objective: Objective, accuracy: Accuracy, theta: np.ndarray, smoothing: _Smoothing
) -> tuple[np.ndarray, bool]:
    """Take Newton steps on the smoothed loss. Return θ, and whether some terms are too rare for a sample."""
    loss, size, n_rows = objective.loss, objective.rows.basis.size, objective.rows.size.weighted_rows
    # A smoothed kink's parabola is centred this far from the kink. An intercept takes that up.
    offset, (least, greatest) = np.zeros(theta.shape), loss.slope_limits
    if objective.penalty.fit_intercept:
        offset[0, 0] = smoothing.width * (least + greatest) / (greatest - least) / 2
    smoothed = replace(objective, loss=loss.smoothed(smoothing.width))
    sample = Sample.of_about(
        _CURVED_ROWS_A_TERM * size / smoothing.share, smoothed, accuracy.geometry.structure
    )
    newton = Newton(smoothed, replace(accuracy, loss=smoothed.loss), smoothed.at(theta + offset), sample)

    noise_cost = loss.steepest * smoothing.share * smoothing.spread / n_rows  # to any fit, for each parameter
    for _ in range(_MOST_ROUGH_STEPS):
        fall = newton.plan().fall
        n_parameters = size if newton.sampling else 1  # each rare term must be right by itself
        if fall <= _ROUGH_FALL * noise_cost * n_parameters or not newton.search():
            break
    return newton.point.theta - offset, not newton.sampling


class _Band(NamedTuple):
    """The rows near a kink, and the sums of the others at the band's centre. It adds up over blocks."""

    blocks: list[Block]
    folded_sums: np.ndarray
    folded_weight: float

    @classmethod
    def of(
        cls, loss: Loss, centre: np.ndarray, radius: float, tried: list[np.ndarray], block: Block
    ) -> _Band:
        """The band also takes the rows that changed sides at any of the parameters `tried`."""
        near = _distances(loss, block, centre) <= radius
        for theta in tried:
            at_centre, at_tried = loss.slope(block.predict(np.concatenate([centre, theta])), block.y)
            near |= at_centre != at_tried
        folded_weights = weighted(block, block.xp.asarray(~near, dtype=block.xp.float64))
        folded_sums = block.with_columns(weight=folded_weights).evaluate(centre, loss)
        band = on_host(where(block, near if block.weight is None else near & (block.weight > 0)))
        return cls([band], folded_sums, float(folded_weights.sum()))

    def merge(self, other: _Band) -> _Band:
        sums, weight = self.folded_sums + other.folded_sums, self.folded_weight + other.folded_weight
        return _Band(self.blocks + other.blocks, sums, weight)

    def objective(self, whole: Objective, centre: np.ndarray) -> Objective:
        means = self.folded_sums / self.folded_weight
        folded = Quadratic(centre, means[:, VALUE], means[:, GRADIENT:], None, self.folded_weight)
        return replace(whole, rows=MemoryRows(joined(*self.blocks), whole.rows.names), prior=folded)
