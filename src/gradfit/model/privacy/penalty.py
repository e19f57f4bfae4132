"""What the choice of a penalty may take out of the process.

Each point of a path solves equations in every row, and a hundred of them give back a row that is alone in
some term. A spread does too, by its difference from that of the Hessian in which the row has a stand-in."""

from dataclasses import replace

import numpy as np

from gradfit.model.privacy.counts import PRESENT
from gradfit.model.sufficient import SufficientStatistics
from gradfit.model.tuning.results import Tuning
from gradfit.problem.penalty import Penalty

_SAME = 1e-6  # a spread this near a term's standard deviation is that deviation, summed in another order


def shareable_tuning(tuning: Tuning, statistics: SufficientStatistics | None) -> Tuning:
    """Leave out the path's coefficients, unless `statistics`, which may be shared, show no lone row."""
    if statistics is None or statistics.withheld is not None:
        return replace(tuning, coefficients=None)
    has_lone_row = statistics.counts is not None and (statistics.counts == 1).any()
    return replace(tuning, coefficients=None) if has_lone_row else tuning


def shareable_spreads(
    penalty: Penalty, own: SufficientStatistics, shared: SufficientStatistics
) -> tuple[np.ndarray, SufficientStatistics]:
    """Restate a penalty's spreads for statistics in which rows have stand-ins.

    The gradient at the optimum is minus the penalty's, so it is restated too, and the optimum stays put."""
    assert penalty.spreads is not None
    assert shared.withheld is not None
    before, after = own.deviations(), shared.deviations()
    spreads, varies = penalty.spreads.copy(), (before > 0) & (after > 0)
    # A rare term's spread is a share of its one value, which only a withheld term has from a withheld row.
    is_withheld = varies & shared.withheld[PRESENT, 1:]
    spreads[is_withheld] *= after[is_withheld] / before[is_withheld]
    is_deviation = varies & np.isclose(penalty.spreads, before, rtol=_SAME, atol=0)
    spreads[is_deviation] = after[is_deviation]

    old = penalty.in_basis(shared.basis)
    new = old.with_spreads(spreads)
    quadratics = tuple(
        replace(each, gradient=each.gradient + _pull(old, each.anchor) - _pull(new, each.anchor))
        for each in shared.quadratics
    )
    return spreads, replace(shared, quadratics=quadratics)


def _pull(penalty: Penalty, theta: np.ndarray) -> np.ndarray:
    """The penalty's gradient, with 0 for that of L1 where a coefficient is 0."""
    return np.asarray(penalty.ridge_gradient(theta) + penalty.l1_weights * np.sign(theta))
