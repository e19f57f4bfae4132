"""Totals among a table's rows, known by the rows that they add up."""

from collections.abc import Callable

import numpy as np

TOTAL = (
    "(grand |sub-?)?totals?|sum|(zwischen|gesamt)?summe|summa|gesamt|(gesamt)?ergebnis|totale|(sub)?totaal"
    "|sous-total|total général|合计|合計|总计|總計|小计|小計|汇总"
)
MENTION = rf"(?i)(^|[^\pL])({TOTAL})($|[^\pL])"  # one of those words, anywhere in a cell

# A sheet adds up more digits than it shows. Without a label to go by, a sum must agree more closely.
_LABELLED_TOLERANCE = 2e-3
_UNLABELLED_TOLERANCE = 1e-4
_MIN_SHARE_ADDING_UP = 0.9  # of the labelled rows: a firm called Total does not add up by habit
# These two only bound the time that the search takes.
_MAX_NESTED_TOTALS = 200  # how many totals back a run that is added up may start
_MAX_RUN_ROWS = 1000
# Below these sizes, small whole numbers add up by chance too often.
_MIN_TILED_ROWS = 8
_MIN_ROWS_IN_GRAND_TOTAL = 4
_STANDS_OUT = 2.5  # times the largest row; a series that doubles is also the sum of the rows before


@np.errstate(all="ignore")
def find_totals(numbers: np.ndarray, labelled: Callable[[], np.ndarray]) -> np.ndarray:
    """A mask of the rows that are sums of others, above or below them.

    `numbers` has a row for each column, the target's last. `labelled` gives a mask of the rows that have a
    word such as Total in some cell. It is slow, so it is called only once the numbers raise a suspicion.
    """
    numbers = np.where(np.isfinite(numbers), numbers, 0.0)
    found = np.zeros(numbers.shape[1], bool)
    for direction in (slice(None), slice(None, None, -1)):
        y = numbers[-1, direction]
        sums_all_above = np.isclose(y.cumsum()[:-1], y[1:], rtol=_LABELLED_TOLERANCE, atol=0) & (y[1:] != 0)
        if sums_all_above.any():
            rows = numbers[:, direction].T
            found[direction] = _with_labels(y, labelled()[direction]) | _without_labels(rows)
            if found.any():
                break
    return found


def _with_labels(y: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The labelled rows, if nearly all are the sum of the others since the start or since an earlier one."""
    totals = np.flatnonzero(labelled)
    if 2 * len(totals) > len(y):
        return np.zeros_like(labelled)
    running = np.where(labelled, 0.0, y).cumsum()
    at_totals = np.append(0.0, running[totals])
    adding_up = 0
    for at, row in enumerate(totals):
        starts = np.append(0.0, at_totals[max(at - _MAX_NESTED_TOTALS, 0) : at + 1])
        if abs(running[row] - starts - y[row]).min() <= _LABELLED_TOLERANCE * abs(y[row]):
            adding_up += 1
    return labelled if adding_up >= _MIN_SHARE_ADDING_UP * len(totals) else np.zeros_like(labelled)


def _without_labels(rows: np.ndarray) -> np.ndarray:
    """Rows that are sums in every column: one after each run of rows, and the last row."""
    found = _subtotals(rows)
    above, last = rows[:-1][~found[:-1]], rows[-1]
    stands_out = (abs(last) > _STANDS_OUT * abs(above).max(axis=0, initial=0)).any()
    if len(above) >= _MIN_ROWS_IN_GRAND_TOTAL and stands_out:
        found[-1] |= np.allclose(above.sum(axis=0), last, rtol=_UNLABELLED_TOLERANCE, atol=0)
    return found


def _subtotals(rows: np.ndarray) -> np.ndarray:
    """The row after each run of two or more that adds them up, if such runs reach the table's end."""
    found, start = np.zeros(len(rows), bool), 0
    while start + 2 < len(rows):
        run = rows[start : start + _MAX_RUN_ROWS]
        sums_above = run.cumsum(axis=0)[1:-1]
        adds_up = np.isclose(sums_above, run[2:], rtol=_UNLABELLED_TOLERANCE, atol=0).all(axis=1)
        if not adds_up.any():
            break
        total = start + 2 + int(adds_up.argmax())
        found[total] = True
        start = total + 1
    tiled = start >= len(rows) - 1 and found.sum() > 1 and len(rows) >= _MIN_TILED_ROWS
    # Columns that are multiples of each other are no more evidence than one column.
    if tiled and np.linalg.matrix_rank(rows / (abs(rows).max() or 1.0)) > 1:
        return found
    return np.zeros_like(found)
