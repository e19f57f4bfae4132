"""Columns of whole numbers that would fit much better as categories, such as the hour of the day."""

from dataclasses import dataclass

import numpy as np

from gradfit.analysis.survey.sums import Survey
from gradfit.model.model import Model
from gradfit.rows.block import Block
from gradfit.rows.source import MemoryRows, Rows
from gradfit.rows.sums import feature_values, size_of, weighted
from gradfit.tables.terms.schema import Schema

_FEWEST_VALUES = 3  # with two, the number already is an indicator
_MOST_VALUES = 60  # enough for the minutes of an hour and the weeks of a year
_ROWS_A_VALUE = 10  # with fewer, the levels' effects would be mostly noise
_FIRST_ROWS = 256  # a look at these rules out nearly every column that has fractions

# These two keep a suggestion far cheaper than the fit.
_MOST_TERMS = 500
_SAMPLE_CELLS = 1 << 21

_LEAST_GAIN = 0.02  # in R², beyond what the extra terms would gain from noise alone
_SIGNIFICANCE = 1e-4  # of the F test: strict, because every column is tried
_NEW_DIRECTION = 1e-10  # of the weight: indicators that the terms leave less of are among the terms already
_LEAST_UNEXPLAINED = 1e-30  # of the target's variance, so that an exact fit still has an F


@dataclass(frozen=True)
class Suggestion:
    """A column to treat as a category, its number of different values, and what R² would gain."""

    column: str
    values: int
    r2_gain: float


def better_as_categories(model: Model, rows: Rows) -> list[Suggestion]:
    """Suggest columns, the best first. `rows` are raw, and only those in memory are looked at."""
    size = model.basis.size
    if not isinstance(rows, MemoryRows) or size > _MOST_TERMS or not model.settings.squared_loss:
        return []
    block = rows.block
    if block.n_rows * size > _SAMPLE_CELLS:
        chosen = np.random.default_rng(0).choice(block.n_rows, _SAMPLE_CELLS // size, replace=False)
        block = block.take(np.sort(chosen))
    candidates = _candidates(model.layout.schema, block)
    if not candidates or not size_of(block).weighted_rows:
        return []
    survey = Survey.of(model, MemoryRows(block, rows.names))
    if not (survey.equations and survey.target_variance[0]):
        return []
    return sorted(_worthwhile(survey, candidates), key=lambda each: -each.r2_gain)


def _candidates(schema: Schema, block: Block) -> dict[str, np.ndarray]:
    """Find the columns of a few different whole numbers, and give each row's code in them."""
    head = block.take(np.arange(min(block.n_rows, _FIRST_ROWS)))
    most_values = min(_MOST_VALUES, block.n_rows / _ROWS_A_VALUE)
    candidates = {}
    # Of a formula's terms, only a plain column that no function takes can be made a category.
    eligible = set(schema.inputs.names).difference(schema.formula.number_columns if schema.formula else ())
    for feature, column in enumerate(schema.feature_columns):
        if schema.names[column] not in eligible:
            continue
        if schema.columns[column].kind != "number" or (feature_values(feature, head) % 1).any():
            continue
        values, codes = np.unique(feature_values(feature, block), return_inverse=True)
        if _FEWEST_VALUES <= len(values) <= most_values and not (values % 1).any():
            candidates[schema.names[column]] = codes
    return candidates


def _worthwhile(survey: Survey, candidates: dict[str, np.ndarray]) -> list[Suggestion]:
    """Regress what least squares leaves of y on what it leaves of each column's indicators."""
    from scipy.special import fdtrc

    assert isinstance(survey.rows, MemoryRows)
    block, size = survey.rows.block, survey.rows.size
    shares = weighted(block, np.ones(block.n_rows)) / size.weight
    axes = block.times_matrix(survey.whitening, np.arange(block.n_rows)).T.copy()  # orthonormal
    weighted_axes = axes * shares
    origin = survey.origin[0] if survey.model.settings.fit_intercept else 0.0
    y = (block.y[0] - origin) / np.sqrt(survey.target_variance[0])
    residuals = y - (weighted_axes @ y) @ axes
    unexplained = shares @ np.square(residuals)

    found = []
    for name, codes in candidates.items():
        n_values = int(codes.max()) + 1
        overlaps = np.array([np.bincount(codes, axis) for axis in weighted_axes]).reshape(-1, n_values)
        curvatures, directions = np.linalg.eigh(np.diag(np.bincount(codes, shares)) - overlaps.T @ overlaps)
        is_new = curvatures > _NEW_DIRECTION
        extra_terms = int(is_new.sum())
        freedom = size.weighted_rows - survey.inverse.rank - extra_terms
        if not extra_terms or freedom <= 0:
            continue
        slopes = np.bincount(codes, shares * residuals) @ directions[:, is_new]
        gain = float(np.sum(np.square(slopes) / curvatures[is_new]))
        by_chance = extra_terms * max(unexplained - gain, _LEAST_UNEXPLAINED) / freedom
        if gain - by_chance > _LEAST_GAIN and fdtrc(extra_terms, freedom, gain / by_chance) < _SIGNIFICANCE:
            found.append(Suggestion(name, n_values, gain))
    return found
