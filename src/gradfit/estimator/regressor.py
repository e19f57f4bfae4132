"""`GDRegressor`, for amounts and counts."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from gradfit import errors
from gradfit.estimator.base import PARAMETERS, Estimator
from gradfit.model.predict import predict, predict_interval
from gradfit.problem.settings import Settings


class GDRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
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
    cv : int, splitter or iterable of pairs of indices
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
        for name in PARAMETERS:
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
        model, rows = self._model, self._rows_to_score(X, y, sample_weight, offset)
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
