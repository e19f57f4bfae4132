"""Noise of uneven size: larger in some bands of the prediction or of a column than in others."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.analysis.diagnostics.trial import FALSE_ALARM, Dependence, Trial, indicators

_UNEVEN = 1.5  # times the size of the noise, at which a 95% interval for a new row covers only 81%
_MOST_BANDS = 5
_ROWS_A_BAND = 12  # on average; a band with half of that is not compared
_CLIPPED_SHARE = 0.02  # of the residuals, so that an outlier does not make its band's noise large
_LEAST_NOISE_KEPT = 0.01  # 1 − leverage: the residual of a row with less says nothing about its noise
_BANDED_ROWS = 1000  # enough to place the bands' edges
_DECIMALS = 9  # of the predictions' range, beyond which they differ only by rounding
_ONLY_ROUNDING = 1e-12  # of the targets' size: predictions that span less are one constant
# The share of a prediction that may be noise, or skewed noise would seem to grow with it.
_FOLLOWS_NOISE = 0.05


class Unevenness(NamedTuple):
    """Where the size of the noise varies most."""

    along: str | None  # a column, or None for the prediction
    ratio: float  # of the noisiest band's mean residual to the quietest one's
    direction: str | None  # "high" or "low", if the noise is largest at that end


def find_unevenness(
    trial: Trial,
    prediction: np.ndarray,
    numbers: Mapping[str, np.ndarray],
    categories: Mapping[str, np.ndarray],
    dependences: Sequence[Dependence],
) -> Unevenness | None:
    """Compare the residuals' sizes across bands, by Brown and Forsythe's test, which skewness does not upset.

    The prediction is tried first, since noise that grows with it has the better remedy."""
    is_telling = trial.one_minus_leverage > _LEAST_NOISE_KEPT
    n_bands = min(int(is_telling.sum()) // _ROWS_A_BAND, _MOST_BANDS)
    if n_bands < 2:
        return None
    residuals = trial.residuals / np.sqrt(trial.one_minus_leverage)
    limit = np.quantile(abs(residuals[is_telling]), 1 - _CLIPPED_SHARE, method="lower")
    residuals = residuals.clip(-limit, limit)
    bands: dict[str | None, np.ndarray] = {}
    if _is_steady(trial, prediction):
        bands[None] = _bands(np.round(prediction / np.ptp(prediction), _DECIMALS), n_bands)
    bands |= {name: _bands(values, n_bands) for name, values in numbers.items()}
    bands |= {name: _commonest_levels(codes) for name, codes in categories.items()}
    sizes = abs(residuals[is_telling])
    found = [
        _compared(name, codes[is_telling], sizes, name not in categories) for name, codes in bands.items()
    ]

    large = [each for each in found if each.ratio > _UNEVEN]
    for each in sorted(large, key=lambda each: (each.along is not None, -each.ratio)):
        codes = bands[each.along]
        medians = np.zeros(codes.max() + 1)
        for band in np.unique(codes[is_telling]):
            medians[band] = np.median(residuals[is_telling & (codes == band)])
        deviations = abs(residuals - medians[codes])
        spreads = Trial.of(np.ones((len(codes), 1)), deviations, is_telling.astype(float))
        # The prediction has as much of the chance as all the columns. The two tests mostly agree.
        chance = FALSE_ALARM / (1 if each.along is None else len(numbers) + len(categories))
        as_trend, as_levels = codes[:, None].astype(float), indicators(codes)
        if any(spreads.gain(columns, dependences, 0.0, chance) for columns in (as_trend, as_levels)):
            return each
    return None


def _is_steady(trial: Trial, prediction: np.ndarray) -> bool:
    """Whether the prediction varies, and not with the noise of a few rows, as a small level's does."""
    size = abs(prediction).max() + abs(trial.residuals).max()
    if np.ptp(prediction) <= _ONLY_ROUNDING * size:  # its rounding follows the target, and so the noise
        return False
    leverage = 1 - trial.one_minus_leverage.mean()
    from_noise = leverage * trial.squares / trial.freedom
    return bool(leverage < _FOLLOWS_NOISE or from_noise < _FOLLOWS_NOISE * prediction.var())


def _bands(values: np.ndarray, n_bands: int) -> np.ndarray:
    """Return each row's band, from the lowest values up. Equal values share one."""
    some = np.sort(values[:: math.ceil(len(values) / _BANDED_ROWS)])
    edges = np.unique(some[np.arange(1, n_bands) * len(some) // n_bands - 1])
    if edges[-1] == some[-1] and some[0] < some[-1]:  # the top band would be empty
        edges[-1] = some[np.searchsorted(some, some[-1]) - 1]
    return np.asarray((values > edges[:, None]).sum(0))


def _commonest_levels(codes: np.ndarray) -> np.ndarray:
    """Return a band for each of the commonest levels, and one more for the rest."""
    counts = np.bincount(codes)
    bands = np.full(len(counts), _MOST_BANDS)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_BANDS]
    bands[commonest] = np.arange(len(commonest))
    return np.asarray(bands[codes])


def _compared(along: str | None, bands: np.ndarray, sizes: np.ndarray, is_ordered: bool) -> Unevenness:
    counts = np.bincount(bands)
    is_full = counts >= _ROWS_A_BAND // 2
    means = np.bincount(bands, sizes)[is_full] / counts[is_full]
    if len(means) < 2 or not means.max():
        return Unevenness(along, 1.0, None)
    direction = {0: "low", len(means) - 1: "high"}.get(int(means.argmax())) if is_ordered else None
    return Unevenness(along, float(means.max() / means.min()), direction)
