"""Groups of rows that no single term marks, but a combination of terms does.

One such *cell* is the level that was left out of some indicators made by hand. In a polynomial or a formula,
others are where a reference level meets a level of another column. Their rows are not counted, but without
weights the Hessian says how many each has."""

from itertools import combinations

import numpy as np

from gradfit.problem.basis import Basis
from gradfit.tables.terms.schema import Schema

_ROUNDING = 1e-3  # of a row, in a count that is read from the Hessian


def cell_directions(
    hessian: np.ndarray, n_rows: int, basis: Basis, starts: np.ndarray, schema: Schema
) -> np.ndarray:
    """Return, as rows, the raw parameters that predict 1 in a cell and 0 elsewhere.

    `hessian` is a multiple of AᵀA in `basis`. `starts` has each span's first feature, then their number."""
    groups, size, terms = _exclusive_groups(hessian, n_rows, basis, starts), basis.size, basis.terms
    cells = [_direction(size, [0], group) for group in groups if len(group) > 1]
    if schema.formula:
        cells += [np.pad(cell, (0, size - len(cell))) for cell in schema.reference_cells(groups)]
    elif not terms.linear:
        parents, factors = terms.by_degree()[0]
        product_of = np.zeros((1 + terms.n_inputs,) * 2, np.int64)
        product_of[1 + parents, 1 + factors] = 1 + terms.n_inputs + np.arange(len(parents))
        for first, second in combinations(groups, 2):
            if (both := product_of[np.ix_(first, second)]).all():
                cells += [_direction(size, [level], both[at]) for at, level in enumerate(first)]
                cells += [_direction(size, [level], both[:, at]) for at, level in enumerate(second)]
                cells.append(_direction(size, [0, *both.flat], np.concatenate([first, second])))
    return np.array(cells).reshape(len(cells), size)


def has_one_row(counts: np.ndarray) -> np.ndarray:
    return np.asarray(abs(counts - 1) < _ROUNDING)


def _direction(size: int, added: list[int], subtracted: np.ndarray) -> np.ndarray:
    direction = np.zeros(size)
    direction[added], direction[subtracted] = 1.0, -1.0
    return direction


@np.errstate(all="ignore")
def _exclusive_groups(hessian: np.ndarray, n_rows: int, basis: Basis, starts: np.ndarray) -> list[np.ndarray]:
    """The parameters of each category, and of each run of other indicators that never share a row."""
    inputs, centre, scale = slice(1, 1 + basis.terms.n_inputs), basis.centre, basis.scale
    unit = n_rows / hessian[0, 0]
    offsets = unit * scale * hessian[0, inputs]
    sums = offsets + centre * n_rows
    squares = unit * scale * scale * hessian.diagonal()[inputs] + centre * (offsets + sums)
    is_indicator = (abs(squares - sums) < _ROUNDING) & (sums > _ROUNDING) & (sums < n_rows - _ROUNDING)

    def shared_rows(run: list[int], j: int) -> np.ndarray:
        own = unit * scale[run] * scale[j] * hessian[1 + j, inputs][run]
        return np.asarray(own + centre[j] * offsets[run] + centre[run] * sums[j])

    widths = np.diff(starts)
    runs: list[list[int]] = []
    for j in starts[:-1][(widths == 1) & is_indicator[starts[:-1]]].tolist():
        if runs and runs[-1][-1] == j - 1 and (abs(shared_rows(runs[-1], j)) < _ROUNDING).all():
            runs[-1].append(j)
        else:
            runs.append([j])
    runs += [list(range(starts[span], starts[span + 1])) for span in np.flatnonzero(widths > 1)]
    return [1 + np.array(run) for run in sorted(runs)]
