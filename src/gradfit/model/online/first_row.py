"""A stream that starts from one row is centred on that row, which a saved model would then give away.

So when more rows come, the centres are chosen again, and what is kept of that row is restated in them."""

from dataclasses import replace

import numpy as np

from gradfit.descent.task import Task
from gradfit.linalg.measure import measure_hessian
from gradfit.model.sufficient import SufficientStatistics, growing_structure
from gradfit.rows.block import Block
from gradfit.rows.host import gathered, joined, make_block
from gradfit.rows.source import MemoryRows


def is_centred_on_a_row(past: SufficientStatistics) -> bool:
    return past.quadratics[0].n_rows == 1 and bool(past.basis.centre.any())


def recentred(past: SufficientStatistics, task: Task) -> SufficientStatistics:
    """Restate the statistics of one row in the basis and the form that suit the task's rows."""
    rows, first = task.rows, _only_row(past, task)
    if rows.size.weighted_rows == 1:  # which would only take the first row's place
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
