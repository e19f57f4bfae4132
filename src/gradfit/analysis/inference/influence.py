"""The few rows that move a least-squares fit most, by Cook's distance."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.analysis.inference.absorbed import columns_of_levels, parameters_outside
from gradfit.analysis.inference.covariances import Covariances
from gradfit.analysis.inference.information import Information, Leverages, leverages_along
from gradfit.analysis.inference.sandwich import LEVERAGE_ROUNDING, rows_of_leverage_one
from gradfit.analysis.results import InfluentialRow
from gradfit.analysis.survey.sums import RESIDUAL, Survey
from gradfit.problem.basis import Basis
from gradfit.problem.loss import PerRow
from gradfit.rows.block import Block
from gradfit.rows.sums import row_numbers, weighted

NAMED_ROWS = 3
# The share of its leverage, beyond rounding, by which a row moves the numbers' coefficients.
_SOME_EFFECT = 1e-6

_Measure = Callable[[Block], tuple[PerRow, PerRow]]  # gives the leverage on the terms that count, and on all


class _Candidate(NamedTuple):
    influence: float  # Cook's distance, but for a factor that all rows share
    row: int
    leverage: float
    residual: float  # √w·(y − prediction)


class _Found(NamedTuple):
    """The rows of most influence for each target, and whether any row has leverage 1, and so no residual."""

    candidates: list[list[_Candidate]]
    has_leverage_one: bool

    def merge(self, later: "_Found") -> "_Found":
        pairs = zip(self.candidates, later.candidates, strict=True)
        best = [
            sorted(first + second, key=lambda each: -each.influence)[:NAMED_ROWS] for first, second in pairs
        ]
        return _Found(best, self.has_leverage_one or later.has_leverage_one)


def _block_candidates(measure: _Measure, block: Block) -> _Found:
    own, leverages = measure(block)
    has_leverage_one = bool(leverages.max() >= 1 - LEVERAGE_ROUNDING)
    candidates = []
    for residuals in block.columns[RESIDUAL]:
        influences = leverages - 1
        block.xp.divide(residuals, influences, out=influences)
        influences *= influences
        influences *= weighted(block, own)
        if has_leverage_one:
            influences[leverages >= 1 - LEVERAGE_ROUNDING] = 0.0
        found = []
        for _ in range(NAMED_ROWS):
            row = int(influences.argmax())
            if not (influence := float(influences[row])) > 0:
                break
            root_weight = 1.0 if block.weight is None else math.sqrt(block.weight[row])
            residual = -root_weight * float(residuals[row])
            found.append(_Candidate(influence, block.first_row + row, float(leverages[row]), residual))
            influences[row] = 0.0
        candidates.append(found)
    return _Found(candidates, has_leverage_one)


def _on_every_term(leverages: Leverages, block: Block) -> tuple[PerRow, PerRow]:
    found = leverages(block)
    return found, found


def _on_listed_terms(
    slopes: np.ndarray, raw: Basis, levels: range, of_levels: np.ndarray, block: Block
) -> tuple[PerRow, PerRow]:
    """`of_levels` has the leverage that a row of weight 1 gets from each level, the reference first."""
    own, codes = leverages_along(slopes, block), block.with_basis(raw).levels(levels)
    leverages = weighted(block, of_levels.take(codes.astype(np.int32, copy=False)))
    leverages += own
    return own, leverages


def _axes_of(survey: Survey, information: Information, units: np.ndarray) -> np.ndarray:
    """Return the directions, for `leverages_along`, in which a row moves some listed parameters."""
    _, sizes, axes = np.linalg.svd(units, full_matrices=False)
    return np.asarray(information.whitening @ (axes[sizes > _SOME_EFFECT].T / survey.rows.size.weight**0.5))


def _measure(
    survey: Survey, information: Information, covariances: Covariances, undetermined: np.ndarray
) -> tuple[_Measure, int]:
    """Return how to measure the rows' leverages, and the number of parameters that the distance is over.

    Beside absorbed categories those are the listed terms that the rows settle, and of the levels only the
    largest category's add to a row's leverage. The others' share would take a solve for each row."""
    if not information.absorbed:
        leverages = information.leverages()
        assert leverages
        return partial(_on_every_term, leverages), information.rank
    slopes = _axes_of(survey, information, covariances.units[1:][~undetermined[1:]])
    levels = information.hessian.form.structure.eliminated
    weights = information.hessian.moments[1, levels.start : levels.stop] * survey.rows.size.weight
    of_reference = survey.rows.size.weight - weights.sum()
    if not (
        survey.model.settings.fit_intercept and of_reference > LEVERAGE_ROUNDING * survey.rows.size.weight
    ):
        of_reference = 0.0
    weights = np.append(of_reference, weights)
    of_levels = np.divide(1.0, weights, out=np.zeros(len(weights)), where=weights > 0)
    return partial(_on_listed_terms, slopes, survey.model.layout.raw, levels, of_levels), slopes.shape[1]


def influential_rows(
    survey: Survey, information: Information, covariances: Covariances, undetermined: np.ndarray
) -> list[list[InfluentialRow]]:
    """Name the rows for each target, the most influential first. It takes a pass.

    `undetermined` masks the listed parameters that the rows do not settle."""
    rows, provenance = survey.with_residuals, survey.rows.provenance
    if not provenance:
        return [[] for _ in range(rows.n_targets)]
    measure, n_parameters = _measure(survey, information, covariances, undetermined)
    found = rows.total(partial(_block_candidates, measure), _Found.merge)
    decisive = []
    if found.has_leverage_one and not information.absorbed:
        for row in _rows_that_decide_a_number(survey, information, covariances):
            decisive.append(InfluentialRow(*provenance.place(row), None, 1.0, None))

    freedom, by_target = rows.size.weighted_rows - information.rank, []
    for squares, candidates in zip(survey.sums.squares.tolist(), found.candidates, strict=True):
        named = list(decisive)
        for influence, row, leverage, residual in candidates[: NAMED_ROWS - len(decisive)] if squares else ():
            without_row = (squares - residual * residual / (1 - leverage)) / max(freedom - 1, 1)
            studentized = None
            if freedom > 1 and without_row > 0:
                studentized = residual / math.sqrt(without_row * (1 - leverage))
            distance = influence / squares * freedom / n_parameters
            named.append(InfluentialRow(*provenance.place(row), distance, leverage, studentized))
        by_target.append(named)
    return by_target


def _rows_that_decide_a_number(
    survey: Survey, information: Information, covariances: Covariances
) -> list[int]:
    """Find rows of leverage 1 on which a number's coefficient rests. A level's only row is no news."""
    layout = survey.model.layout
    numbers = parameters_outside(layout, columns_of_levels(layout))[1:]
    if not len(numbers):
        return []
    axes = _axes_of(survey, information, covariances.units[numbers])
    return rows_of_leverage_one(survey, information, 0).total(partial(_rows_along, axes))[:NAMED_ROWS]


def _rows_along(axes: np.ndarray, block: Block) -> list[int]:
    if not block.n_rows:
        return []
    rows: list[int] = row_numbers(block)[leverages_along(axes, block) > _SOME_EFFECT][:NAMED_ROWS].tolist()
    return rows
