"""What there is to say about a model's penalty."""

from typing import Any

import numpy as np

from gradfit.analysis.criterion import Criterion
from gradfit.analysis.display import counted, listed, number
from gradfit.model.model import Model


def penalty_name(model: Model) -> str:
    """Return "ridge", "lasso" or "elastic net"."""
    return {0.0: "ridge", 1.0: "lasso"}.get(model.settings.l1_ratio, "elastic net")


def folds_text(model: Model) -> str:
    """Say on which folds alpha was measured, as in "5 random folds"."""
    tuning = model.tuning
    assert tuning
    if tuning.date:
        return f"{counted(tuning.n_folds, 'fold')} in order of {listed([tuning.date])}"
    return counted(tuning.n_folds, "random fold" if isinstance(model.settings.cv, int) else "given fold")


def held_out_errors(model: Model, losses: np.ndarray) -> tuple[str, np.ndarray]:
    """Name the error that suits the model's loss, and return it for each of some mean losses."""
    of_target = f" of {model.layout.targets[0]}" if model.layout.transform else ""
    if model.settings.squared_loss:
        return f"RMSE{of_target}", np.sqrt(2 * np.maximum(losses, 0.0))
    criterion = Criterion.of(model.settings)
    if criterion.loss.link:
        return criterion.name, criterion.factor * losses
    name = criterion.name if criterion.is_pinball else f"{model.settings.loss} loss"
    return name + of_target, losses


def _terms_kept(model: Model) -> int:
    """Count the terms that have a coefficient other than 0, for any target."""
    return int(np.count_nonzero(model.raw[:, 1:].any(axis=0)))


def choice_lines(model: Model) -> list[str]:
    """Say which alpha was chosen, on what, how well it did, and what it kept. Nothing if it was given."""
    tuning = model.tuning
    if not tuning:
        return []
    name, errors = held_out_errors(model, tuning.losses)
    terms = "standardised terms" if model.spreads is not None else "the terms as they are"
    n_terms, n_kept = model.basis.size - 1, _terms_kept(model)
    lines = [
        f"Chose alpha {number(tuning.alpha)} ({penalty_name(model)} on {terms}) from "
        f"{counted(len(tuning.alphas), 'value')}, by {folds_text(model)}.",
        f"Held out in those folds: {name} {number(errors[tuning.best])}. "
        f"Kept {n_kept:,} of {counted(n_terms, 'term')}.",
    ]
    if isinstance(model.settings.alpha, tuple) and len(tuning.alphas) > 1 and n_kept and tuning.alpha:
        ends = {0: "largest", len(tuning.alphas) - 1: "smallest"}
        if tuning.best in ends:
            lines.append(f"That is the {ends[tuning.best]} in the list, and one beyond it may do better.")
    return lines


def choice_data(model: Model) -> dict[str, Any]:
    """Return the choice of alpha and the whole curve of losses, for JSON. Nothing if alpha was given."""
    tuning = model.tuning
    if not tuning:
        return {}
    measure, errors = held_out_errors(model, tuning.losses)
    return {
        "alpha": tuning.alpha,
        "cross_validation": {
            "folds": tuning.n_folds,
            "in_order_of": tuning.date,
            "standardized": model.spreads is not None,
            "measure": measure,
            "error": float(errors[tuning.best]),
            "terms_kept": _terms_kept(model),
            "alpha": tuning.alphas.tolist(),
            "loss": tuning.losses.tolist(),
            "std_error": tuning.std_errors.tolist() if tuning.n_folds > 1 else None,
            "n_terms": tuning.n_kept.tolist(),
        },
    }
