"""Setting a new chunk beside what is kept of the past rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from gradfit.descent.geometry import Geometry
from gradfit.descent.task import Task
from gradfit.errors import InputError
from gradfit.model.model import Model
from gradfit.model.sufficient import SufficientStatistics, growing_structure
from gradfit.problem.loss import PerRow
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import row_numbers, weighted

_FORGOTTEN = 1e-100  # a weight that has faded by this much no longer counts, and would soon underflow


def statistics_to_carry_on(before: Model | None, settings: Settings) -> SufficientStatistics | None:
    """Return what a model has kept of its rows, if it can carry on from that under these settings."""
    if before is None:
        return None
    if not before.statistics:
        raise InputError(
            "This model kept no summary of its rows, so partial_fit cannot carry on with "
            "learning_rate='auto'. Give an explicit rate, or call fit."
        )
    if before.statistics.basis.mixes_terms and (settings.l1 or settings.positive):
        raise InputError("A polynomial cannot gain an L1 penalty or a bound midway. Call fit.")
    return before.statistics


def faded(
    rows: Rows, past: SufficientStatistics | None, half_life: float | None
) -> tuple[Rows, SufficientStatistics | None]:
    """Halve the weight of each row, new or past, for every `half_life` rows that come after it."""
    if half_life is None:
        return rows, past
    n_rows, factor = rows.size.rows, 0.5 ** (rows.size.rows / half_life)
    rows = rows.reweighted(partial(_faded_weights, n_rows, half_life))
    if past is None or factor < _FORGOTTEN:
        return rows, None
    return rows, replace(
        past, quadratics=tuple(replace(each, weight=each.weight * factor) for each in past.quadratics)
    )


def _faded_weights(n_rows: int, half_life: float, block: Block) -> PerRow:
    later_rows = block.xp.asarray(n_rows - 1 - row_numbers(block), dtype=block.xp.float64)
    factors = 0.5 ** (later_rows / half_life)
    return weighted(block, factors * (factors >= _FORGOTTEN))


def chunk_geometry(task: Task, past: SufficientStatistics | None, with_penalty: bool) -> Geometry:
    """The geometry of all of a chunk's rows, in the basis and the form of the past ones."""
    if past:
        rows, origin, structure = (
            task.rows.with_basis(past.basis),
            past.mean_predictions(),
            past.hessian.form.structure,
        )
    else:
        rows, origin, structure = task.geometry.rows, task.geometry.origin, task.geometry.structure
    penalty = Penalty.of(task.settings, rows.basis)
    structure = growing_structure(structure, rows.basis.size)
    return Geometry(
        rows, penalty if with_penalty else penalty.without_shrinkage(), np.asarray(origin), structure
    )
