"""Setting a new chunk beside what is kept of the past rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.descent.geometry import Geometry
from gradfit.descent.objective import Objective
from gradfit.descent.task import Task
from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.model.sufficient import SufficientStatistics, growing_structure
from gradfit.problem.loss import PerRow
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import row_numbers, weighted

_FORGOTTEN = 1e-100  # a weight that has faded by this much no longer counts, and would soon underflow
_ROWS_A_PARAMETER = 3  # a fit passes through one for each, and those must lie well below the median
_FEWEST_ROWS = 30  # whose median residual gives the noise to about a fifth
_MOST_ROWS = 2048  # that are worth keeping, however many the parameters are


def enough_rows(n_parameters: int) -> int:
    """How many rows a stream needs before a fit to them says something of their noise and curvature."""
    return min(max(_ROWS_A_PARAMETER * n_parameters, _FEWEST_ROWS), _MOST_ROWS)


def statistics_to_carry_on(before: Model | None, settings: Settings) -> SufficientStatistics | None:
    """Return what a model has kept of its rows, if it can carry on from that under these settings."""
    if before is None:
        return None
    if not before.statistics:
        raise InputError(
            "This model kept no summary of its rows, so partial_fit cannot carry on with "
            "learning_rate='auto'. Give an explicit rate, or call fit."
        )
    if before.statistics.basis.mixes_terms and ((settings.alpha and settings.l1_ratio) or settings.positive):
        raise InputError("A polynomial cannot gain an L1 penalty or a bound midway. Call fit.")
    return before.statistics


def faded(
    rows: Rows, past: SufficientStatistics | None, half_life: float | None
) -> tuple[Rows, SufficientStatistics | None]:
    """Halve the weight of each row, new or past, for every `half_life` rows that come after it.

    A row of no weight is as good as absent, and so does not count."""
    if half_life is None:
        return rows, past
    n_rows = rows.size.weighted_rows
    factor = 0.5 ** (n_rows / half_life)
    absent = np.zeros(0, np.int64)
    if n_rows < rows.size.rows:
        absent = np.sort(np.concatenate(list(rows.map(_rows_of_no_weight))))
    rows = rows.reweighted(partial(_faded_weights, n_rows, absent, half_life))
    if past is None or factor < _FORGOTTEN:
        return rows, None
    return rows, replace(
        past, quadratics=tuple(replace(each, weight=each.weight * factor) for each in past.quadratics)
    )


def _rows_of_no_weight(block: Block) -> np.ndarray:
    if block.weight is None:
        return np.zeros(0, np.int64)
    return block.to_host(row_numbers(block)[block.weight == 0])


def _faded_weights(n_rows: int, absent: np.ndarray, half_life: float, block: Block) -> PerRow:
    """`n_rows` counts the rows that have weight, and `absent` holds the numbers of the others, in order."""
    xp, numbers = block.xp, row_numbers(block)
    absent_so_far = xp.searchsorted(xp.asarray(absent, device=block.device), numbers, side="right")
    later_rows = xp.asarray(n_rows - 1 - numbers + absent_so_far, dtype=xp.float64)
    factors = 0.5 ** (later_rows / half_life)
    return weighted(block, factors * (factors >= _FORGOTTEN))


def chunk_geometry(task: Task, past: SufficientStatistics | None, with_penalty: bool) -> Geometry:
    """The geometry of all of a chunk's rows, in the basis and the form of the past ones."""
    if past:
        rows = task.rows.with_basis(past.basis)
        origin = past.mean_predictions()
        structure = past.hessian.form.structure
    else:
        rows, origin, structure = task.geometry.rows, task.geometry.origin, task.geometry.structure
    penalty = task.penalty.in_basis(rows.basis)
    structure = growing_structure(structure, rows.basis.size)
    return Geometry(
        rows, penalty if with_penalty else penalty.without_shrinkage(), np.asarray(origin), structure
    )


def softened(objective: Objective) -> Objective:
    """A kink's curvature is about 1 / the typical residual, which early rows can make look tiny. If the loss
    has since more than doubled, lower the past's curvature to match."""
    prior = objective.prior
    if not (prior and prior.hessian and objective.loss.hinges):
        return objective
    then, now = prior.value[0], objective.checked_at(prior.anchor).value[0]
    if now <= 2 * then:
        return objective
    factor = max(2 * then / now, np.finfo(float).eps ** 10)
    return replace(objective, prior=replace(prior, hessian=prior.hessian.scaled(factor)))
