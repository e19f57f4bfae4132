"""What `GDRegressor` and `GDClassifier` share: fitting, saving and the fitted attributes."""

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter, is_, is_not
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d

from gradfit import errors
from gradfit.inputs.gaps import NoRowLeftError
from gradfit.inputs.lookup import as_table, placed, warn_if_forgotten
from gradfit.inputs.table import Classes
from gradfit.model.fit import fit, require_weight
from gradfit.model.model import Model
from gradfit.model.online import Learner, learner
from gradfit.model.tuning.units import uneven_penalty
from gradfit.model.watchers import shaped
from gradfit.problem.loss import LOSSES
from gradfit.problem.settings import DEFAULT_VALUES, Settings
from gradfit.rows.source import Rows

PARAMETERS = list(DEFAULT_VALUES)
_values = attrgetter(*PARAMETERS)
_UNITS_REMEDY = (
    'To treat them alike, set standardize=True, or alpha="cv", which also chooses alpha. To keep it so, set '
    "standardize=False."
)


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """Filters for either gradfit's warning or scikit-learn's catch this one."""


class Estimator(BaseEstimator):  # type: ignore[misc]
    """All that does not depend on what is predicted. A subclass has an attribute for each of the settings."""

    alpha: Any
    l1_ratio: float
    loss: str
    missing: str
    _parameter_names: ClassVar[Sequence[str]] = PARAMETERS  # those of the settings that `__init__` takes

    # scikit-learn allows `__init__` to set nothing but the parameters, so these start on the class.
    _fitted: Model | Learner | None = None
    # The parameters of the last `partial_fit` and their settings, which the next call need not check again.
    _checked: tuple[tuple[Any, ...], Settings] | None = None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return a fitted estimator with the model's own settings as its parameters."""
        estimator = cls(**{name: getattr(model.settings, name) for name in cls._parameter_names})
        estimator._fitted = model
        return estimator

    def _settings(self) -> Settings:
        values = _values(self)
        if self._checked and all(map(is_, values, self._checked[0])):
            return self._checked[1]
        is_given = map(is_not, values, DEFAULT_VALUES.values())
        return Settings.checked(**dict(compress(zip(PARAMETERS, values, strict=True), is_given)))

    def _targets(self, y: Any) -> Any:
        """Under a link, one column is a flat target, as for scikit-learn's estimators of those models."""
        if isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] == 1 and self._has_link:
            return column_or_1d(y, warn=True)
        return y

    @property
    def _has_link(self) -> bool:
        return isinstance(self.loss, str) and self.loss in LOSSES and LOSSES[self.loss].has_link

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        offset: Any = None,
    ) -> Self:
        """Fit to all the rows, with any `offset` added to b + θ·x. If it raises, the estimator is as it was.

        Raises `DivergenceError` if an explicit rate is too large, and warns with `ConvergenceWarning` if the
        fit stops short of `tol`.
        """
        settings = self._settings()
        table = as_table(X, self._targets(y), sample_weight, settings, offset=offset)
        warm = self.model_.as_start_for(table.layout) if settings.warm_start and self._fitted else None
        model = fit(table, settings, coef_init, intercept_init, warm)
        if model.warning:
            errors.warn(model.warning, ConvergenceWarning)
        if settings.alpha and (uneven := uneven_penalty(model)):
            errors.warn(f"{uneven} {_UNITS_REMEDY}", errors.UnitsWarning)
        self._fitted = model
        return self

    def _learn(self, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Classes) -> Self:
        settings, fitted = self._settings(), self._fitted
        known, rows_learnt = (fitted.layout, fitted.rows_learnt) if fitted else (None, 0)
        try:
            rows, layout = placed(
                as_table(X, self._targets(y), sample_weight, settings, known, rows_learnt, offset, classes),
                settings,
            )
        except NoRowLeftError:
            return self
        if not rows.size.weighted_rows:
            return self
        if not isinstance(fitted, Learner) or fitted.settings is not settings:
            fitted = learner(known or layout, settings, self.model_ if fitted else None)
            self._checked = _values(self), settings
        if layout is not fitted.layout:
            fitted = fitted.widened(layout)
        fitted.add(rows)
        self._fitted = fitted
        return self

    def _rows_to_score(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Rows:
        model = self._model
        warn_if_forgotten(model.layout, offset)
        rows = as_table(X, self._targets(y), sample_weight, model.settings, model.layout, offset=offset).rows
        require_weight(rows)
        return rows

    def save(self, path: "str | PathLike[str]") -> None:
        """Write the model as JSON, for `gradfit.load` and the command. A failure leaves any old file."""
        from gradfit.model.file.saving import save

        save(self.model_, path)

    @property
    def penalty(self) -> str | None:
        """The kind of penalty, as `SGDRegressor` names it. `SelectFromModel` knows an L1 fit by it."""
        if not (isinstance(self.alpha, str) or np.any(self.alpha)):
            return None
        return {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, "elasticnet")

    @property
    def model_(self) -> Model:
        """The fitted model behind the attributes below."""
        return self._fitted.whole_model if isinstance(self._fitted, Learner) else self._model

    @property
    def _model(self) -> Model:
        fitted = self._fitted
        if fitted is None:
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        return fitted if isinstance(fitted, Model) else fitted.model

    @property
    def coef_(self) -> np.ndarray:
        """The coefficient of each raw term: (terms,), or (targets, terms) if y had columns."""
        return shaped(self._model.raw.copy(), self._model.layout.flat)[0]

    @coef_.setter
    def coef_(self, coef: Any) -> None:
        self._fitted = self.model_.set_by_hand(coef, None)

    @property
    def intercept_(self) -> Any:
        return shaped(self._model.raw[:, :1].copy(), self._model.layout.flat)[1]

    @intercept_.setter
    def intercept_(self, intercept: Any) -> None:
        self._fitted = self.model_.set_by_hand(None, intercept)

    @property
    def term_names_(self) -> list[str]:
        return self._model.layout.term_names

    @property
    def n_iter_(self) -> int:
        """Epochs, and calls of `partial_fit`."""
        return self._model.n_iter

    @property
    def converged_(self) -> bool:
        """Whether the excess loss is known to be within `tol`."""
        return self._model.converged

    @property
    def method_(self) -> str:
        """The method that ran. The direct route uses every row in each step, and so counts as "batch"."""
        return self._model.method

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """For each epoch: "loss", "learning_rate", and the "time" and "updates" so far."""
        return self.model_.history

    @property
    def path_(self) -> np.ndarray:
        """[intercept, coefficients…] after every update, with a middle axis if y had columns."""
        if (path := self._model.path) is None:
            raise AttributeError("path_ is recorded only by fit, with keep_path=True.")
        return path[:, 0] if self._model.layout.flat else path

    @property
    def alpha_(self) -> float:
        """The penalty's strength, as chosen by cross-validation or as given."""
        return self._model.alpha

    @property
    def cv_results_(self) -> dict[str, np.ndarray]:
        """For each "alpha", from the largest down: the mean over folds of the held-out "loss", its
        "std_error", and on all the rows the "coef" and how many terms were kept, "n_terms"."""
        model = self._model
        if not (tuning := model.tuning):
            raise AttributeError('cv_results_ is recorded only with alpha="cv", or a list of alphas.')
        from gradfit.model.tuning.coefficients import path_coefficients

        coef = path_coefficients(model)
        results = {
            "alpha": tuning.alphas,
            "loss": tuning.losses,
            "std_error": tuning.std_errors,
            "coef": coef[:, 0] if model.layout.flat else coef,
            "n_terms": tuning.n_kept,
        }
        return {name: values.copy() for name, values in results.items()}

    @property
    def n_features_in_(self) -> int:
        return self._model.layout.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not (layout := self._model.layout).named:
            raise AttributeError("X had no column names.")
        return np.array(layout.input_names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "fill"
        return tags
