"""`GDRegressor`: the scikit-learn face of gradfit."""

import warnings
from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter, is_
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, RegressorMixin

from gradfit import errors
from gradfit.inputs.gaps import NoRowLeftError
from gradfit.inputs.lookup import as_table, placed
from gradfit.model.fit import fit, require_weight
from gradfit.model.model import Model
from gradfit.model.online import Learner, learner
from gradfit.model.predict import predict, predict_interval
from gradfit.model.tuning.units import uneven_penalty
from gradfit.model.watchers import shaped
from gradfit.problem.settings import Settings

_PARAMETERS = [field.name for field in fields(Settings)]
_values = attrgetter(*_PARAMETERS)
_UNITS_REMEDY = (
    'To treat them alike, set standardize=True, or alpha="cv", which also chooses alpha. To keep it so, set '
    "standardize=False."
)


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """Filters for either gradfit's warning or scikit-learn's catch this one."""


class GDRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear and polynomial regression by gradient descent.

    `GDRegressor().fit(X, y)` finds the least-squares optimum, with no scaling and no tuning. Give a
    `learning_rate`, and it takes exactly the textbook's steps instead. It minimises

        J = Σ wᵢ·loss(b + θ·xᵢ − yᵢ) / Σ wᵢ + alpha·(l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖²/2)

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
    loss : {"squared_error", "huber", "quantile", "epsilon_insensitive", "squared_epsilon_insensitive"}
    epsilon : "auto" or float
        In y's units. "auto" is 1.345 standard deviations of the noise for Huber, and 0.1 for the other two.
    quantile : float
        For the quantile loss.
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

    # scikit-learn allows `__init__` to set nothing but the parameters, so these start on the class.
    _fitted: Model | Learner | None = None
    # The parameters of the last `partial_fit` and their settings, which the next call need not check again.
    _checked: tuple[tuple[Any, ...], Settings] | None = None

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return a fitted estimator with the model's own settings as its parameters."""
        estimator = cls(**dict(zip(_PARAMETERS, _values(model.settings), strict=True)))
        estimator._fitted = model
        return estimator

    def _settings(self) -> Settings:
        values = _values(self)
        if self._checked and all(map(is_, values, self._checked[0])):
            return self._checked[1]
        return Settings.checked(**dict(zip(_PARAMETERS, values, strict=True)))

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
        table = as_table(X, y, sample_weight, settings, offset=offset)
        warm = self.model_.as_start_for(table.layout) if settings.warm_start and self._fitted else None
        model = fit(table, settings, coef_init, intercept_init, warm)
        if model.warning:
            warnings.warn(model.warning, ConvergenceWarning, stacklevel=2)
        if settings.alpha and (uneven := uneven_penalty(model)):
            warnings.warn(f"{uneven} {_UNITS_REMEDY}", errors.UnitsWarning, stacklevel=2)
        self._fitted = model
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from more rows. With an explicit rate that is one epoch over them; by default, the model
        becomes the optimum over every row so far. A category learns levels that come late.

        A cross-validated alpha, and the spreads of `standardize`, stay as `fit` or the first chunk set them.
        A chunk with no row of any weight changes nothing. If it raises, the estimator is as it was.
        """
        settings, fitted = self._settings(), self._fitted
        known, rows_learnt = (fitted.layout, fitted.rows_learnt) if fitted else (None, 0)
        try:
            rows, layout = placed(
                as_table(X, y, sample_weight, settings, known, rows_learnt, offset), settings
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

    def save(self, path: "str | PathLike[str]") -> None:
        """Write the model as JSON, for `gradfit.load` and the command. The file is replaced whole or not at
        all."""
        from gradfit.model.file.saving import save

        save(self.model_, path)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the R² of what `predict` gives, averaged over the targets."""
        model = self._model
        rows = as_table(X, y, sample_weight, model.settings, model.layout, offset=offset).rows
        require_weight(rows)
        if offset is not None or model.layout.has_offset or model.layout.transform:
            from gradfit.analysis.scores import Scores

            return float(np.mean([each.r2 for each in Scores.of(model, rows)]))
        return float(model.errors(rows).r2.mean())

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
                "This GDRegressor is not fitted yet. Call fit or partial_fit first."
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
    def epsilon_(self) -> Any:
        """The epsilon in use, for the losses that have one."""
        if not (epsilons := self._model.epsilons):
            raise AttributeError("This loss has no epsilon.")
        return epsilons[0] if self._model.layout.flat else np.array([epsilons[j] for j in sorted(epsilons)])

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
        tags.target_tags.multi_output = True
        return tags


def load(path: str | PathLike[str]) -> GDRegressor:
    """The model that `GDRegressor.save` or `gradfit fit -o` wrote. Nothing in the file is run."""
    from gradfit.model.file import loading

    return GDRegressor.from_model(loading.load(path))
