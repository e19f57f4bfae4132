"""The cross-validation of alpha, to and from its part of a model file."""

import numpy as np

from gradfit.model.file import format
from gradfit.model.file.arrays import packed, require, unpacked, unpacked_indices
from gradfit.model.tuning.results import Tuning

_MOST_NUMBERS = 1 << 22  # in a path, which then takes 45 MB. A longer one would be most of the file.


def described(tuning: Tuning) -> format.CrossValidation:
    """Describe a cross-validation that is fit to leave the process."""
    errors = tuning.std_errors.tolist() if tuning.n_folds > 1 else None
    saved = format.CrossValidation(
        tuning.n_folds,
        tuning.date,
        tuning.alphas.tolist(),
        tuning.losses.tolist(),
        errors,
        tuning.n_kept.tolist(),
    )
    if tuning.coefficients is not None:
        used = np.flatnonzero(tuning.coefficients.any(axis=(0, 1)))
        n_alphas, n_targets, _ = tuning.coefficients.shape
        if n_alphas * n_targets * len(used) <= _MOST_NUMBERS:
            saved.path = format.PenaltyPath(packed(used), packed(tuning.coefficients[..., used]))
    return saved


def restored(saved: format.CrossValidation, n_targets: int, n_terms: int) -> Tuning:
    alphas, shape = np.array(saved.alphas), (len(saved.alphas),)
    require((np.diff(alphas) < 0).all(), "the alphas do not fall")
    losses = unpacked(saved.losses, shape, "losses")
    errors = (
        np.full(shape, np.nan)
        if saved.std_errors is None
        else unpacked(saved.std_errors, shape, "std_errors")
    )
    n_kept = unpacked_indices(saved.terms_kept, n_terms + 1, "terms_kept")
    require(n_kept.shape == shape, "terms_kept has the wrong length")
    coefficients = None
    if saved.path:
        used = unpacked_indices(saved.path.terms, n_terms, "the path's terms")
        values = unpacked(saved.path.coefficients, (len(alphas), n_targets, len(used)), "the path")
        coefficients = np.zeros((len(alphas), n_targets, n_terms))
        coefficients[..., used] = values
    return Tuning(alphas, losses, errors, coefficients, n_kept, saved.folds, saved.date)
