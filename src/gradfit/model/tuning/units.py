"""Noticing that a penalty on raw coefficients depends on the units that the columns came in."""

import numpy as np

from gradfit.model.model import Model
from gradfit.problem.moments import RESOLVED_VARIANCE, mean_and_variance

_WIDELY_DIFFERENT = 20  # a ridge then holds one coefficient 400 times as hard as another that matters as much
_SAME = 1e-6  # by rounding, an indicator's variance may miss p·(1 − p) by this share


def uneven_penalty(model: Model) -> str:
    """Say what a penalty does to inputs whose spreads differ widely, unless the user has chosen for it."""
    settings, statistics = model.settings, model.statistics
    if not (settings.alpha and statistics) or settings.cross_validates or settings.standardize != "auto":
        return ""
    basis, moments = statistics.basis, statistics.hessian.moments
    means, variances = mean_and_variance(moments[:, 1 : 1 + basis.terms.n_inputs], moments[0, 0])
    deviations = np.sqrt(variances) * basis.scale
    if deviations.max(initial=0) <= _WIDELY_DIFFERENT * deviations.min(initial=np.inf):
        return ""
    # An indicator counts as evenly split, since its rarity is no matter of units.
    raw_means = means * basis.scale + basis.centre
    with np.errstate(all="ignore"):
        deviations[abs(raw_means * (1 - raw_means) / deviations**2 - 1) < _SAME] = 0.5
    varying = np.flatnonzero(variances > RESOLVED_VARIANCE * means * means)
    if not len(varying):
        return ""
    least, most = varying[deviations[varying].argmin()], varying[deviations[varying].argmax()]
    if deviations[most] <= _WIDELY_DIFFERENT * deviations[least]:
        return ""
    names = model.layout.schema.feature_names
    return (
        "The penalty is on the coefficients in the columns' own units, so it shrinks a column of small "
        f"spread, such as {names[least]!r}, far harder than one of large spread, such as {names[most]!r}."
    )
