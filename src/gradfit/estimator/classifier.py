"""`GDClassifier`, for two classes."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from gradfit import errors
from gradfit.estimator.base import PARAMETERS, Estimator
from gradfit.inputs.devices import is_tensor
from gradfit.model.predict import predict_chances, predict_eta
from gradfit.problem.settings import Settings

_PARAMETERS = [name for name in PARAMETERS if name not in ("loss", "epsilon", "quantile", "power")]


class GDClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Logistic regression for two classes, by gradient descent.

    The chance of the second of `classes_` is the sigmoid of b + θ·x. `GDClassifier().fit(X, y)` finds the
    maximum of the likelihood, with no penalty, scaling or tuning. Where the classes are separated there is
    none, and it warns. Give a `learning_rate`, and it takes exactly the textbook's steps instead.

    Its parameters are `GDRegressor`'s, but for `loss`, `epsilon`, `quantile` and `power`. Labels may be of
    any type. For more than two classes, wrap it in scikit-learn's `OneVsRestClassifier`.

    Examples
    --------
    >>> model = GDClassifier().fit([[1], [2], [3], [4]], ["fail", "pass", "fail", "pass"])
    >>> model.predict([[0], [5]]).tolist(), model.predict_proba([[2.5]]).round(6)
    (['fail', 'pass'], array([[0.5, 0.5]]))
    """

    _parameter_names = _PARAMETERS
    loss = "logistic"
    epsilon, quantile, power = Settings.epsilon, Settings.quantile, Settings.power

    def __init__(
        self,
        *,
        method: str = "auto",
        learning_rate: Any = "auto",
        batch_size: int | str = "auto",
        shuffle: bool = True,
        init: str = "zeros",
        random_state: Any = None,
        max_iter: int = 1000,
        tol: float | str | None = "auto",
        optimizer: Any = "auto",
        formula: str | None = None,
        degree: int = 1,
        interaction_only: bool = False,
        fit_intercept: bool = True,
        categorical: Any = None,
        missing: str = "auto",
        alpha: Any = 0.0,
        l1_ratio: float = 0.0,
        cv: Any = 5,
        standardize: bool | str = "auto",
        positive: bool = False,
        average: bool | int = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        half_life: float | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        verbose: bool | int = False,
        callback: Callable[[Any], Any] | None = None,
        keep_path: bool = False,
    ) -> None:
        given = locals()
        for name in _PARAMETERS:
            setattr(self, name, given[name])

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Learn from more rows, as `GDRegressor.partial_fit` does.

        `classes` names both labels. The first call needs it only if its rows are of one class, other than 0
        or 1.
        """
        from gradfit.inputs.classes import named_classes

        named = () if classes is None else named_classes(classes)
        if named and self._fitted and set(named) != set(self._fitted.layout.classes):
            raise errors.InputError(
                f"classes={list(named)} differ from the model's, {list(self._fitted.layout.classes)}."
            )
        return self._learn(X, y, sample_weight, offset, named)

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """Return b + θ·x for each row: the logarithm of the odds of the second class."""
        return predict_eta(self._model, X, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """Return the chance of each of `classes_`, as (rows, 2)."""
        return predict_chances(self._model, X, offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """Return the logarithm of `predict_proba`."""
        chances = self.predict_proba(X, offset)
        with np.errstate(divide="ignore"):
            return chances.log() if is_tensor(chances) else np.log(chances)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Return the likelier class of each row. X is as for `GDRegressor.predict`."""
        from gradfit.inputs.classes import labels_of

        return labels_of(self._model.layout.classes, self.decision_function(X, offset))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy: the share of the rows' weight whose class `predict` gets right."""
        return self._model.accuracy(self._rows_to_score(X, y, sample_weight, offset))

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._model.layout.classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
