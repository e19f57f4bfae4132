"""The scikit-learn face of gradfit."""

from os import PathLike

from gradfit.estimator.base import ConvergenceWarning
from gradfit.estimator.classifier import GDClassifier
from gradfit.estimator.regressor import GDRegressor

__all__ = ["ConvergenceWarning", "GDClassifier", "GDRegressor", "load"]


def load(path: str | PathLike[str]) -> GDRegressor | GDClassifier:
    """The estimator that `save` or `gradfit fit -o` wrote. Nothing in the file is run."""
    from gradfit.model.file import loading

    model = loading.load(path)
    return GDClassifier.from_model(model) if model.layout.classes else GDRegressor.from_model(model)
