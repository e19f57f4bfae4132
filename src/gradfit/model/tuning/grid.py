"""The alphas that `alpha="cv"` tries: evenly spaced in their logarithm, between ends that the data set."""

import numpy as np

from gradfit.model.tuning.scheme import Scheme
from gradfit.problem.loss import LOSSES
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings

# With L1 the grid starts where the first term enters, and ends this far below, as glmnet's does. With more
# terms than rows, a smaller alpha fits every row.
_TALL_RATIO, _WIDE_RATIO = 1e-4, 1e-2
# A ridge's starts at this many times the sum of the terms' curvatures, which shrinks every direction tenfold.
_ABOVE_CURVATURES = 10
# It ends at the lesser of a share of the least curvature, and a share of what one row adds to it.
_BELOW_CURVATURE, _BELOW_ONE_ROW = 1e-4, 1e-2
_EXTENSION_SHARE = 4  # an extension has one alpha for this many so far
_LEVEL = 1e-7  # of the loss: if it falls by less in a step, all further steps gain about a millionth
# Of the loss at the largest alpha, a change that counts as none: its rounding; or more of the log loss, which
# falls for ever if the classes are separated.
_NEGLIGIBLE, _NEGLIGIBLE_LOG_LOSS = 1e-14, 1e-5
_JUST_ABOVE = 1 + 1e-9  # the alpha at which a term enters, so that rounding does not let it in


def first_grid(scheme: Scheme, penalty: Penalty) -> np.ndarray:
    """The alphas to start with, from the largest down. `penalty` is that of all the rows at alpha = 1."""
    n_rows = scheme.task.rows.size.weighted_rows
    standardised = scheme.deviations() / (1.0 if penalty.spreads is None else penalty.spreads)
    curvatures = scheme.curvature() * standardised[standardised > 0] ** 2
    if not len(curvatures):  # every term is constant
        curvatures = np.ones(1)
    training_rows = n_rows * (1 - 1 / max(len(scheme.folds.each), 2))  # about as many as a fold fits
    top = _ABOVE_CURVATURES * curvatures.sum()
    bottom = curvatures.min() * min(_BELOW_CURVATURE, _BELOW_ONE_ROW / n_rows)
    if penalty.l1 and (entry := scheme.entry_weight(penalty)) > 0:
        top = _JUST_ABOVE * entry / penalty.l1
        ratio = _TALL_RATIO if training_rows > len(standardised) else _WIDE_RATIO
        if LOSSES[scheme.task.settings.loss].has_kinks:
            # A penalty under one row's pull moves next to nothing.
            ratio = max(ratio, 1 / max(n_rows, 2))
        bottom = entry * ratio
    return np.asarray(np.geomspace(top, bottom, scheme.n_alphas))


def extension(alphas: np.ndarray, losses: np.ndarray, n_kept: np.ndarray, settings: Settings) -> np.ndarray:
    """More alphas beyond the end at which the least loss lies, if it is still falling there; or else none."""
    best, is_level = int(losses.argmin()), _level_steps(losses, settings)
    steps = np.arange(1, 1 + len(alphas) // _EXTENSION_SHARE)
    if best == len(alphas) - 1 and not is_level[-1]:
        return np.asarray(alphas[-1] * (alphas[-1] / alphas[-2]) ** steps)
    if best == 0 and n_kept[0] and not is_level[0]:
        return np.asarray(alphas[0] * (alphas[0] / alphas[1]) ** steps[::-1])
    return np.zeros(0)


def useful_length(losses: np.ndarray, n_old: int, settings: Settings) -> int:
    """How many alphas to keep after a downward extension. Where the loss is level, rounding ranks them."""
    last_change = int(np.flatnonzero(~_level_steps(losses, settings)).max(initial=0))
    return max(last_change + 3, n_old)  # to the end of the first level step


def _level_steps(losses: np.ndarray, settings: Settings) -> np.ndarray:
    """Whether the loss stays as it is from each alpha to the next."""
    negligible = (_NEGLIGIBLE_LOG_LOSS if settings.loss == "logistic" else _NEGLIGIBLE) * losses[0]
    return np.asarray(abs(np.diff(losses)) <= _LEVEL * losses[1:] + negligible)
