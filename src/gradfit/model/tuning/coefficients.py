"""The coefficients along a model's path, where saving the model has withheld them."""

import numpy as np

from gradfit.descent.path.gram import gram_path
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import NormalEquations
from gradfit.model.model import Model
from gradfit.model.privacy.sharing import FEW_ROWS
from gradfit.model.sufficient import KEPT_MATRIX_TERMS
from gradfit.problem.penalty import Penalty


@np.errstate(all="ignore")
def path_coefficients(model: Model) -> np.ndarray:
    """Return the raw coefficients at each alpha that was tried, as (alphas, targets, terms).

    If they are withheld, they are solved for from the model's sums, in which the lone rows have stand-ins.
    That path is approximate, but for the model's own point. Without whole sums of the squared loss, they are
    NaN."""
    tuning, statistics, settings = model.tuning, model.statistics, model.settings
    assert tuning
    if tuning.coefficients is not None:
        return tuning.coefficients
    unknown = np.full((len(tuning.alphas), *model.raw[:, 1:].shape), np.nan)
    if not (statistics and settings.squared_loss and statistics.hessian.exact):
        return unknown
    basis, sums = statistics.basis, statistics.quadratics[0]
    is_constrained = basis.mixes_terms and not settings.fit_intercept
    if basis.size > KEPT_MATRIX_TERMS or sums.n_rows <= FEW_ROWS or is_constrained:
        return unknown
    origin = statistics.mean_predictions() * settings.fit_intercept
    shifted = sums.anchor.copy()
    shifted[:, 0] -= origin
    # No rows could pull along a direction that changes no prediction, so that part of the gradient goes.
    hessian, penalty = Hessian(statistics.hessian.form), Penalty.of(settings, basis, 1.0, model.spreads)
    cross = hessian.times(shifted - hessian.preconditioner(penalty.without_shrinkage()).solve(sums.gradient))
    equations = NormalEquations(hessian, cross, np.zeros(len(cross)))
    minima = gram_path(equations, origin, penalty).minima(tuning.alphas)
    raw = basis.to_raw(minima.reshape(-1, basis.size)).reshape(minima.shape)
    raw[tuning.best] = model.raw
    return raw[:, :, 1:]
