"""Totals among a table's rows, known by the rows that they add up."""

from collections.abc import Callable

import numpy as np

from gradfit.tables.terms.schema import Array

TOTAL = (
    "(grand |sub-?)?totals?|sum|(zwischen|gesamt)?summe|summa|gesamt|(gesamt)?ergebnis|totale|(sub)?totaal"
    "|sous-total|total général|合计|合計|总计|總計|小计|小計|汇总"
)
_ROUNDING = 2e-3  # a sheet adds up more digits than it shows


@np.errstate(all="ignore")
def find_totals(numbers: Array, labelled: Callable[[], Array]) -> Array:
    """A mask of the rows that are sums of others, above or below them.

    `numbers` has a row for each column, the target's last. `labelled` gives a mask of the rows that have a
    word such as Total in some cell. It is slow, so it is called only once the numbers raise a suspicion.
    """
    numbers = np.where(np.isfinite(numbers), numbers, 0.0)
    found = np.zeros(numbers.shape[1], bool)
    for order in (slice(None), slice(None, None, -1)):
        y = numbers[-1, order]
        if (np.isclose(y.cumsum()[:-1], y[1:], _ROUNDING, 0) & (y[1:] != 0)).any():
            found[order] = _with_labels(y, labelled()[order]) | _without_labels(numbers[:, order])
            if found.any():
                break
    return found


def _with_labels(y: Array, labelled: Array) -> Array:
    """The labelled rows, if nine in ten are the sum of the others since the start or an earlier one."""
    rows, sums = np.flatnonzero(labelled), np.where(labelled, 0.0, y).cumsum()
    if 2 * len(rows) <= len(y):
        starts = np.append(0.0, sums[rows])
        runs = (sums[row] - np.append(0.0, starts[max(at - 200, 0) : at + 1]) for at, row in enumerate(rows))
        adds_up = (
            abs(run - y[row]).min() <= _ROUNDING * abs(y[row]) for run, row in zip(runs, rows, strict=True)
        )
        if sum(adds_up) >= 0.9 * len(rows):
            return labelled
    return np.zeros_like(labelled)


def _without_labels(numbers: Array) -> Array:
    """Rows that are sums in every column: the last one, or one after each run of rows down to the end."""
    rows, found, start = numbers.T, np.zeros(numbers.shape[1], bool), 0
    while start + 2 < len(rows):
        run = rows[start : start + 1000]
        if not (sums := np.isclose(run.cumsum(axis=0)[1:-1], run[2:], 1e-4, 0).all(axis=1)).any():
            break
        start += int(sums.argmax()) + 3
        found[start - 1] = True
    # In a small table, or one whose columns are multiples of each other, runs may add up by chance.
    tiled = start >= len(rows) - 1 and found.sum() > 1 and len(rows) >= 8
    if not (tiled and np.linalg.matrix_rank(rows / (abs(rows).max() or 1.0)) > 1):
        found[:] = False
    above, last = rows[:-1][~found[:-1]], rows[-1]
    stands_out = (abs(last) > 2.5 * abs(above).max(axis=0, initial=0)).any()
    found[-1] |= len(above) >= 4 and stands_out and np.allclose(above.sum(axis=0), last, 1e-4, 0)
    return found
