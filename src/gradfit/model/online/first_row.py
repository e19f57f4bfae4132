"""A stream that starts from one row is centred on that row, which a saved model would then give away.

So when more rows come, the centres are chosen again, and what is kept of that row is restated in them."""

from dataclasses import replace

import numpy as np

from gradfit.descent.task import Task
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import measure_hessian
from gradfit.model.sufficient import SufficientStatistics, growing_structure
from gradfit.problem.moments import RESOLVED_VARIANCE
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined, make_block
from gradfit.rows.source import MemoryRows


def is_centred_on_a_row(past: SufficientStatistics) -> bool:
    """Whether all the rows so far are copies of one, which the basis has as its centre."""
    return bool(past.basis.centre.any()) and _holds_one_row(past.hessian)


def _holds_one_row(hessian: Hessian) -> bool:
    """Whether no term has any variance."""
    sums, squares = hessian.moments
    return bool((squares * (sums[0] * (1 - RESOLVED_VARIANCE)) <= sums * sums).all())


def recentred(past: SufficientStatistics, task: Task) -> SufficientStatistics:
    """Restate the statistics of one row in the basis and the form that suit the task's rows."""
    rows, first = task.rows, _only_row(past, task)
    if _holds_one_row(task.geometry.hessian):  # which would only take the first row's place
        both = MemoryRows(joined(first, gathered(rows).block), rows.names)
        task = Task(both, task.settings, penalty=task.penalty)
    basis = task.geometry.rows.basis
    structure = growing_structure(task.geometry.structure, basis.size)
    of_row = measure_hessian(MemoryRows(first.with_basis(basis), rows.names), structure, 1.0)
    terms, quadratics = of_row.moments[0], []
    for each in past.quadratics:  # whose gradient and Hessian are multiples of the row's terms and products
        assert each.hessian
        hessian = of_row.scaled(each.hessian.form.total_weight)
        anchor, gradient = basis.from_raw(past.basis.to_raw(each.anchor)), each.gradient[:, :1] * terms
        quadratics.append(replace(each, anchor=anchor, gradient=gradient, hessian=hessian, curved=None))
    return replace(past, basis=basis, quadratics=tuple(quadratics))


def _only_row(past: SufficientStatistics, task: Task) -> Block:
    """The row's inputs are the means of its linear terms. Its prediction stands in for its target."""
    basis, sums = past.basis, past.hessian.moments[0]
    inputs = basis.centre + basis.scale * sums[1 : 1 + basis.terms.n_inputs] / sums[0]
    return make_block(inputs[None], np.array(past.mean_predictions()[:, None]), None, task.rows.basis)
