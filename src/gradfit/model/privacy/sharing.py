"""The parts of a model as they may leave the process, in a file or a pickle."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from gradfit.inputs.table import Layout
from gradfit.linalg.dense import DenseForm
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.hessian import Hessian
from gradfit.model.privacy.cells import cell_directions
from gradfit.model.privacy.counts import ABSENT, PRESENT, all_common, span_edges
from gradfit.model.sufficient import KEPT_MATRIX_TERMS, SufficientStatistics
from gradfit.problem.basis import Basis
from gradfit.problem.loss import PerRow
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import Block

FEW_ROWS = 2  # the mean and the covariances of so few are the rows themselves
_FORGOTTEN = 1e-12  # times their weight is left to rows of which nothing can be kept
_LEAST_WEIGHT = 1e-300  # however often that is done
_SCORE_DECIMALS = 4  # as printed. With all its digits, R² would give the target of a withheld row.
_RANGE_DIGITS = 2  # of a range's width, to which its ends are rounded
_ALL_BUT_ROUNDING = 1 - 1e-9


def shareable_statistics(
    statistics: SufficientStatistics, layout: Layout, penalty: Penalty, theta: np.ndarray
) -> SufficientStatistics:
    """Return statistics that give back no row. `theta` is the model's, in its `penalty`'s basis."""
    basis = penalty.basis
    if layout.has_categories and len(layout.schema.columns) == 1:  # the sums are only the levels' weights
        return statistics.without_root()
    if statistics.quadratics[0].n_rows <= FEW_ROWS:
        return _forgotten(statistics, layout, basis.to_raw(theta))
    statistics = statistics.without_root()
    counts = all_common(basis.size) if statistics.counts is None else statistics.counts
    starts = span_edges(layout)
    cells = _cells_to_look_into(statistics, layout, starts, penalty.fit_intercept)
    if not statistics.hessian.form.complete or not ((counts == 1).any() or len(cells)):
        return statistics
    from gradfit.model.privacy import lone_rows  # SciPy's sparse matrices take long to import

    whole = statistics
    if statistics.basis.same_as(basis):
        # The gradient at the model's parameters is known from the penalty. Anywhere else, it would tell
        # how the Hessian was changed.
        statistics = statistics.anchored_at(theta)
    penalty = penalty.in_basis(statistics.basis)
    quadratics = []
    for each in statistics.quadratics:
        assert each.hessian
        result = lone_rows.withhold(each.hessian, penalty, counts, starts, cells, each.n_rows)
        if result is None or (statistics.withheld is None and 0 < each.n_rows - result.n_rows <= FEW_ROWS):
            return statistics.moments_only()
        if not result.n_rows:
            return whole
        quadratics.append(replace(each, hessian=result.hessian))
    assert result
    withheld = (counts > 0) & (result.counts == 0)
    withheld[ABSENT] &= penalty.fit_intercept
    if statistics.withheld is not None:
        withheld |= statistics.withheld
    # Only without a penalty does a lone row have no residual, and so no pull on the other coefficients.
    exact = statistics.exact and not (penalty.shrinks or result.approximate)
    cells = result.cells if statistics.cells is None else np.vstack([statistics.cells, result.cells])
    return SufficientStatistics(
        statistics.basis, tuple(quadratics), exact, result.counts, withheld, cells if len(cells) else None
    )


def _cells_to_look_into(
    statistics: SufficientStatistics, layout: Layout, starts: np.ndarray, fit_intercept: bool
) -> np.ndarray:
    """The directions of the cells whose rows the Hessian can count, and that have no stand-in yet."""
    rows, hessian, basis = statistics.quadratics[0], statistics.hessian, statistics.basis
    is_whole = isinstance(hessian.form, DenseForm) and hessian.exact and basis.size <= KEPT_MATRIX_TERMS
    if not (is_whole and rows.weight == rows.n_rows):
        return np.zeros((0, basis.size))
    assert isinstance(hessian.form, DenseForm)
    cells = cell_directions(hessian.form.matrix, rows.n_rows, basis, starts, layout.schema)
    if not fit_intercept:
        cells = cells[cells[:, 0] == 0]
    for known in () if statistics.cells is None else statistics.cells:
        cells = cells[(cells != known).any(axis=1)]
    return cells


def _forgotten(statistics: SufficientStatistics, layout: Layout, raw: np.ndarray) -> SufficientStatistics:
    """Statistics that say nothing of the rows, and from which `partial_fit` starts all but afresh."""
    size = layout.raw.size
    constant = np.eye(1, size)
    form = (
        DenseForm(constant.T * constant)
        if size <= KEPT_MATRIX_TERMS
        else DiagonalForm.of_moments(constant[[0, 0]])
    )
    anchors = np.split(raw, len(statistics.quadratics))
    quadratics = tuple(
        replace(
            each,
            anchor=anchor,
            value=np.zeros(len(anchor)),
            gradient=np.zeros(anchor.shape),
            hessian=Hessian(form),
            weight=max(each.weight * _FORGOTTEN, _LEAST_WEIGHT),
        )
        for each, anchor in zip(statistics.quadratics, anchors, strict=True)
    )
    # Numbers count as common, or a model that is saved after every row would forget each in its turn.
    counts, withheld = all_common(size), np.zeros((2, size), bool)
    counts[PRESENT, 1 + np.flatnonzero(np.array(layout.schema.groups) >= 0)] = 0
    withheld[PRESENT, 0] = True  # every row has the intercept
    return SufficientStatistics(layout.raw, quadratics, False, counts, withheld)


def without_idle_centres(basis: Basis, theta: np.ndarray) -> Basis:
    """Drop the centres that no coefficient uses, since the centre of one row is that row."""
    used = theta[:, 1:].any(axis=0)
    if not basis.terms.linear:
        used = np.full(basis.terms.n_inputs, used.any())
    return basis.recentred(np.where(used, basis.centre, 0.0), np.where(used, basis.scale, 1.0))


@np.errstate(all="ignore")
def rounded_ranges(ranges: np.ndarray) -> np.ndarray:
    """Round each low down and each high up, since they are cells of the most extreme rows."""
    low, high = ranges
    step = 10 ** (np.floor(np.log10(high - low)) + 1 - _RANGE_DIGITS)
    in_steps = np.round(ranges / step, 6)  # an end that is round already must not move by its rounding
    rounded = np.array([np.floor(in_steps[0]), np.ceil(in_steps[1])]) * step
    return np.where(np.isfinite(rounded), rounded, ranges)


def shareable_summary(
    summary: dict[str, Any], statistics: SufficientStatistics, layout: Layout
) -> dict[str, Any]:
    """Leave out the standard errors that depend on a withheld row, as the F tests do, and round R²."""
    withheld, cells = statistics.withheld, statistics.cells
    assert withheld is not None
    hidden = withheld[PRESENT] | (cells is not None and cells.any(axis=0))
    starts = 1 + span_edges(layout)
    for span in np.flatnonzero(withheld[ABSENT, starts[:-1]]):  # its levels are measured against that row
        hidden[starts[span] : starts[span + 1]] = hidden[0] = True
    names = ["intercept", *layout.term_names]
    shown = set(names).difference(compress(names, hidden))
    terms = {
        name: term if name in shown else dict.fromkeys(term) | {"coef": term["coef"]}
        for name, term in summary["terms"].items()
    }
    tests: dict[str, Any] = {
        "f": None,
        "f_p_value": None,
        "columns": {},
        "influential_rows": [],
        "inflated": {},
    }
    if summary.get("deviance") is not None:  # these tell of a target even if it is fitted exactly
        tests |= {"null_deviance": None, "aic": None, "bic": None}
    scores = {name: summary[name] and round(summary[name], _SCORE_DECIMALS) for name in ("r2", "adjusted_r2")}
    return summary | scores | tests | {"terms": terms}


class WithheldRows:
    """Finds the new rows that have a withheld term. One of an unseen level, which counts as a little of
    every level, is not among them."""

    def __init__(self, withheld: np.ndarray, cells: np.ndarray | None, layout: Layout) -> None:
        self._raw = layout.raw
        starts = 1 + span_edges(layout)
        others, of_spans = withheld[PRESENT].copy(), [] if cells is None else list(cells)
        for span in np.flatnonzero(withheld[ABSENT, starts[:-1]] | (np.diff(starts) > 1)):
            levels, probe = slice(starts[span], starts[span + 1]), np.zeros(layout.raw.size)
            probe[0] = withheld[ABSENT, starts[span]]
            probe[levels] = others[levels] - probe[0]
            others[levels] = False
            if probe.any():
                of_spans.append(probe)
        # Parameters that predict 0 for other rows. Terms cannot cancel under weights that are irrational.
        self._probes = np.array([others * np.sqrt(np.arange(len(others)) + np.pi), *of_spans])

    def among(self, block: Block) -> PerRow:
        """Return a mask of the block's rows."""
        found = block.with_basis(self._raw).predict(self._probes)
        return (found[0] != 0) | (abs(found[1:]) > _ALL_BUT_ROUNDING).any(0)
