"""A single row that decides a fit."""

from collections.abc import Sequence

from gradfit.analysis.advice import Diagnostic, Remedy
from gradfit.analysis.diagnostics.trial import FALSE_ALARM, FEWEST_SPARE_ROWS
from gradfit.analysis.results import InfluentialRow

KIND = "influential row"
_DECISIVE = 1.0  # Cook's distance, at which a row moves the fit to the edge of its 50% confidence region
_FEW_TERMS = 10  # among more, one slope is not the fit, and the summary names the row anyway


def decisive_row(rows: Sequence[InfluentialRow], n_rows: int, freedom: int) -> Diagnostic | None:
    """Tell of a row on which a slope rests, or of an outlier that moves the fit far.

    A distance of 1 is common in a small table, so the row must also pass Bonferroni's test for an outlier."""
    from scipy.special import stdtr

    if not rows or freedom < FEWEST_SPARE_ROWS:
        return None
    row = rows[0]
    if row.cooks_distance is None:
        if n_rows - freedom > _FEW_TERMS:
            return None
        finding = (
            f"One row, {row.name()}, decides a slope by itself (leverage 1): no other row can confirm it. "
            "Check that row, or gather more like it."
        )
        return Diagnostic(KIND, [], finding, [])
    size = row.studentized_residual  # None if the other rows are fitted exactly
    is_outlier = size is None or 2 * n_rows * stdtr(freedom - 1, -abs(size)) < FALSE_ALARM
    if row.cooks_distance < _DECISIVE or not is_outlier:
        return None
    finding = (
        f"One row, {row.name()}, is an outlier that pulls the fit far (Cook's distance "
        f"{row.cooks_distance:,.1f}). Check it."
    )
    return Diagnostic(KIND, [], finding, [Remedy("To give such rows less say", {"loss": ["huber"]})])
