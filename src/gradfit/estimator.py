"""`GDRegressor` and `GDClassifier`: the scikit-learn face of gradfit."""

import warnings
from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter, is_
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import column_or_1d

from gradfit import errors
from gradfit.inputs.gaps import NoRowLeftError
from gradfit.inputs.lookup import as_table, placed
from gradfit.inputs.table import Classes
from gradfit.model.fit import fit, require_weight
from gradfit.model.model import Model
from gradfit.model.online import Learner, learner
from gradfit.model.predict import predict, predict_chances, predict_eta, predict_interval
from gradfit.model.tuning.units import uneven_penalty
from gradfit.model.watchers import shaped
from gradfit.problem.settings import Settings

_PARAMETERS = [field.name for field in fields(Settings)]
_CLASSIFIER_PARAMETERS = [
    name for name in _PARAMETERS if name not in ("loss", "epsilon", "quantile", "power")
]
_values = attrgetter(*_PARAMETERS)
_UNITS_REMEDY = (
    'To treat them alike, set standardize=True, or alpha="cv", which also chooses alpha. To keep it so, set '
    "standardize=False."
)


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """Filters for either gradfit's warning or scikit-learn's catch this one."""


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """All that does not depend on what is predicted. A subclass has an attribute for each of the settings."""

    alpha: Any
    l1_ratio: float
    loss: str
    missing: str

    # scikit-learn allows `__init__` to set nothing but the parameters, so these start on the class.
    _fitted: Model | Learner | None = None
    # The parameters of the last `partial_fit` and their settings, which the next call need not check again.
    _checked: tuple[tuple[Any, ...], Settings] | None = None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return a fitted estimator with the model's own settings as its parameters."""
        estimator = cls(**{name: getattr(model.settings, name) for name in cls._get_param_names()})
        estimator._fitted = model
        return estimator

    def _settings(self) -> Settings:
        values = _values(self)
        if self._checked and all(map(is_, values, self._checked[0])):
            return self._checked[1]
        return Settings.checked(**dict(zip(_PARAMETERS, values, strict=True)))

    def _targets(self, y: Any) -> Any:
        """Under a link, one column is a flat target, as for scikit-learn's estimators of those models."""
        if isinstance(y, np.ndarray) and y.ndim == 2 and y.shape[1] == 1 and self._has_link:
            return column_or_1d(y, warn=True)
        return y

    @property
    def _has_link(self) -> bool:
        return self.loss in ("logistic", "poisson", "gamma", "tweedie")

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
            warnings.warn(model.warning, ConvergenceWarning, stacklevel=2)
        if settings.alpha and (uneven := uneven_penalty(model)):
            warnings.warn(f"{uneven} {_UNITS_REMEDY}", errors.UnitsWarning, stacklevel=2)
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

    def save(self, path: "str | PathLike[str]") -> None:
        """Write the model as JSON, for `gradfit.load` and the command. The file is replaced whole or not at
        all."""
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
        return self._model.method

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """For each epoch: "loss", "learning_rate", and the "time" and "updates" so far."""
        return self.model_.history

    @property
    def path_(self) -> np.ndarray:
        """[intercept, coefficients…] after every update; with a middle axis for the targets if y had
        columns."""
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


class GDRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Linear and polynomial regression by gradient descent.

    `GDRegressor().fit(X, y)` finds the least-squares optimum, with no scaling and no tuning. Give a
    `learning_rate`, and it takes exactly the textbook's steps instead. It minimises

        J = Σ wᵢ·loss(b + θ·xᵢ, yᵢ) / Σ wᵢ + alpha·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2)

    Parameters
    ----------
    method : {"auto", "batch", "minibatch", "sgd"}
        Rows to a step: all, `batch_size`, or one. "auto" is the fastest route to the optimum; with an
        explicit rate or optimizer, it is batch below 2,000 rows and mini-batch from there on. In
        `partial_fit`, "auto" gives the optimum over all rows so far, and a named method takes its own steps.
    learning_rate : "auto", float or schedule
        "auto" scales the problem and chooses the steps. A number, a schedule from `gradfit.schedules` or a
        function of the epoch gives the textbook's update on the raw columns.
    batch_size : "auto" or int
        For mini-batch. "auto" is a power of two from 64 to 1024.
    shuffle : bool
        Whether each epoch takes the rows in a new order.
    init : {"zeros", "random"}
        The start. `fit` also takes `coef_init` and `intercept_init`.
    random_state : int, NumPy generator or None
        Seeds the order, the start and the held-out rows.
    max_iter : int
        Epochs at most.
    tol : "auto", float or None
        The excess loss (J − J*) / J* to stop at. "auto" is 1e-10, or 1e-4 for SGD and mini-batch. A loss
        with a kink gets 1e-5 under an explicit rate or optimizer. None runs exactly `max_iter` epochs.
    optimizer : str or optimizer
        "plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam", or an object from `gradfit.optimizers`.
    formula : str or None
        The terms in R's notation, such as "log(price) ~ area + poly(age, 2) + district * garden". With a left
        side, `fit` and `score` need no y.
    degree : int
        The polynomial's degree. Terms come in the order of `PolynomialFeatures(include_bias=False)`.
    interaction_only : bool
        Leave out the terms that hold a power.
    fit_intercept : bool
    categorical : list or None
        Columns of numeric codes to treat as categories. Text columns always are.
    missing : {"auto", "error", "drop", "fill"}
        What becomes of a row with a missing cell. "fill" gives a number its training mean and an indicator
        term, and a category a level of its own; a row with no target is dropped. "auto" is "error" for
        arrays and frames. For a file it is "drop", or "fill" if that would lose over half of the rows.
    loss : {"squared_error", "huber", "quantile", "epsilon_insensitive", "squared_epsilon_insensitive",
            "poisson", "gamma", "tweedie"}
        The last three are for counts and positive amounts: half the deviance of the mean exp(b + θ·x).
    epsilon : "auto" or float
        In y's units. "auto" is 1.345 standard deviations of the noise for Huber, and 0.1 for the other two.
    quantile : float
        For the quantile loss.
    power : float
        For the Tweedie loss: the variance is in proportion to this power of the mean, from 1 to 2.
    alpha : float, list or "cv"
        The penalty's strength, which is not the learning rate. "cv" chooses it by cross-validation from a
        grid made for the data, and a list from those values: see `alpha_` and `cv_results_`.
    l1_ratio : float
        The penalty's share of L1: 0 is a ridge, and 1 a lasso.
    cv : int, splitter or list of pairs of indices
        The folds that choose alpha. A number deals rows at random, the same on every run. Where a date column
        is in use, each fold is instead later than the rows that it is predicted from.
    standardize : "auto" or bool
        Whether the penalty is on standardised terms; `coef_` stays in the columns' own units. "auto" is True
        where alpha is cross-validated, and False for a number.
    positive : bool
        Keep the coefficients at or above 0.
    average : bool or int
        Report the mean of the iterates; an integer starts it once that many rows have been seen.
    early_stopping, validation_fraction, n_iter_no_change
        Hold out rows, stop when their loss stops falling, and return the best epoch.
    warm_start : bool
        Start from the last fit's coefficients.
    half_life : float or None
        For `partial_fit`: a row's weight halves after this many later rows. None forgets nothing.
    n_jobs : int or None
        Threads. None uses every core that the process may.
    device : None, "cpu", "cuda" or "cuda:N"
        Where to fit. None is wherever X is.
    verbose : bool
        Show a progress bar.
    callback : function or None
        Gets a state with `epoch`, `loss`, `learning_rate`, `coef` and `intercept` after each epoch, and may
        return True to stop.
    keep_path : bool
        Record the parameters after every update, as `path_`.

    Examples
    --------
    >>> model = GDRegressor().fit([[1], [2], [3]], [5, 7, 9])
    >>> round(model.intercept_, 9), model.coef_.round(9)
    (3.0, array([2.]))
    """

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
        loss: str = "squared_error",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        power: float = 1.5,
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

    def _settings(self) -> Settings:
        if isinstance(self.loss, str) and self.loss == "logistic":
            raise errors.InputError("loss='logistic' is for two classes, so use gradfit.GDClassifier.")
        return super()._settings()

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from more rows. With an explicit rate that is one epoch over them; by default, the model
        becomes the optimum over every row so far. A category learns levels that come late.

        A cross-validated alpha, and the spreads of `standardize`, stay as `fit` or the first chunk set them.
        A chunk with no row of any weight changes nothing. If it raises, the estimator is as it was.
        """
        return self._learn(X, y, sample_weight, offset, ())

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Return one value for each row, or a row of them if y had columns.

        X may also be a dict for one row, or a list of dicts. Their keys, and a frame's columns, are matched
        by name. A log or a root on a formula's left side is undone.
        """
        return predict(self._model, X, offset)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        mean: bool = False,
    ) -> Any:
        """Return the bounds within which a new row's y falls with probability `level`, under least squares.

        The shape is (rows, 2), or (rows, targets, 2) if y had columns. A new row has the training rows'
        mean weight, unless it is given another. With `mean`, the bounds are for the mean y of all such rows.
        """
        return predict_interval(self._model, X, level, sample_weight, offset, mean)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the R² of what `predict` gives, averaged over the targets."""
        model = self._model
        rows = as_table(X, self._targets(y), sample_weight, model.settings, model.layout, offset=offset).rows
        require_weight(rows)
        if offset is not None or model.layout.has_offset or model.layout.transform or model.layout.link:
            from gradfit.analysis.scores import Scores

            return float(np.mean([each.r2 for each in Scores.of(model, rows)]))
        return float(model.errors(rows).r2.mean())

    @property
    def epsilon_(self) -> Any:
        """The epsilon in use, for the losses that have one."""
        if not (epsilons := self._model.epsilons):
            raise AttributeError("This loss has no epsilon.")
        return epsilons[0] if self._model.layout.flat else np.array([epsilons[j] for j in sorted(epsilons)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not self._has_link
        tags.target_tags.positive_only = self._has_link
        return tags


class GDClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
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
        for name in _CLASSIFIER_PARAMETERS:
            setattr(self, name, given[name])

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """Learn from more rows, as `GDRegressor.partial_fit` does.

        `classes` names both labels. The first call needs it only if its rows are of one class, other than 0
        or 1.
        """
        from gradfit.inputs.classes import checked_classes

        named = () if classes is None else checked_classes(np.unique(np.asarray(classes)).tolist())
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

    def predict(self, X: Any, offset: Any = None) -> Any:
        """Return the likelier class of each row. X is as for `GDRegressor.predict`."""
        from gradfit.inputs.classes import labels_of

        return labels_of(self._model.layout.classes, self.decision_function(X, offset))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the accuracy: the share of the rows' weight whose class `predict` gets right."""
        model = self._model
        rows = as_table(X, self._targets(y), sample_weight, model.settings, model.layout, offset=offset).rows
        require_weight(rows)
        return model.accuracy(rows)

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self._model.layout.classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def load(path: str | PathLike[str]) -> GDRegressor | GDClassifier:
    """The estimator that `save` or `gradfit fit -o` wrote. Nothing in the file is run."""
    from gradfit.model.file import loading

    model = loading.load(path)
    return GDClassifier.from_model(model) if model.layout.classes else GDRegressor.from_model(model)
