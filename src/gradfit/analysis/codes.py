"""Columns of whole numbers that would fit much better as categories, such as the hour of the day."""

from dataclasses import dataclass

import numpy as np

from gradfit.analysis.holdout import feature_values
from gradfit.analysis.survey import Survey
from gradfit.model.model import Model
from gradfit.rows.source import MemoryRows, Rows
from gradfit.rows.sums import size_of, weighted

_MOST_VALUES = 60
_MOST_TERMS = 500
_CELLS = 1 << 21
_GAIN = 0.02  # in R², beyond what the extra terms would gain from noise alone


@dataclass(frozen=True)
class Suggestion:
    column: str
    values: int
    r2_gain: float


def better_as_categories(model: Model, rows: Rows) -> list[Suggestion]:
    """The best first. `rows` are raw, and only those in memory are looked at."""
    schema, size = model.layout.schema, model.basis.size
    if not isinstance(rows, MemoryRows) or size > _MOST_TERMS or not model.settings.squared_loss:
        return []
    block = rows.block
    if block.n_rows * size > _CELLS:
        block = block.take(np.sort(np.random.default_rng(0).choice(block.n_rows, _CELLS // size, False)))
    head, candidates = block.take(np.arange(min(block.n_rows, 256))), {}
    for feature, column in enumerate(schema.feature_columns):
        if schema.columns[column].kind == "number" and not (feature_values(feature, head) % 1).any():
            values, codes = np.unique(feature_values(feature, block), return_inverse=True)
            if 2 < len(values) <= min(_MOST_VALUES, block.n_rows / 10) and not (values % 1).any():
                candidates[schema.names[column]] = codes
    if not candidates or not size_of(block).weighted_rows:
        return []
    survey = Survey.of(model, MemoryRows(block, rows.names))
    if not (survey.equations and survey.target_variance[0]):
        return []
    found = _gains(survey, candidates)
    return sorted((each for each in found if each.r2_gain > 0), key=lambda each: -each.r2_gain)


def _gains(survey: Survey, candidates: dict[str, np.ndarray]) -> list[Suggestion]:
    """Regress what least squares leaves of y on what it leaves of each column's indicators."""
    from scipy.special import fdtrc

    assert isinstance(survey.rows, MemoryRows)
    block, (_, weight, count, *_) = survey.rows.block, survey.rows.size
    share = weighted(block, np.ones(block.n_rows)) / weight
    axes = block.times_matrix(survey.whitening, np.arange(block.n_rows)).T.copy()  # orthonormal
    y = (block.y[0] - survey.origin[0] * survey.model.settings.fit_intercept) / survey.target_variance[
        0
    ] ** 0.5
    left = y - (axes @ (share * y)) @ axes
    unexplained, weighted_axes, found = share @ (left * left), axes * share, []
    for name, codes in candidates.items():
        overlap = np.array([np.bincount(codes, axis) for axis in weighted_axes]).reshape(-1, codes.max() + 1)
        sizes, directions = np.linalg.eigh(np.diag(np.bincount(codes, share)) - overlap.T @ overlap)
        new = sizes > 1e-10
        gain = (np.square(np.bincount(codes, share * left) @ directions[:, new]) / sizes[new]).sum()
        extra = int(new.sum())
        if extra and (freedom := count - survey.inverse.rank - extra) > 0:
            noise = max(unexplained - gain, 1e-30) / freedom
            if gain - extra * noise > _GAIN and fdtrc(extra, freedom, gain / extra / noise) < 1e-4:
                found.append(Suggestion(name, len(sizes), float(gain)))
    return found
