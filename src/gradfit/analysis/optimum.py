"""The objective J that a model minimised, and how far a run is from its lowest value."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from gradfit.descent.accuracy import excess_scale
from gradfit.descent.first_guess import constant_model
from gradfit.descent.objective import Objective
from gradfit.inputs.table import Table
from gradfit.model.fit import fit
from gradfit.model.model import Model
from gradfit.problem.basis import Basis
from gradfit.problem.loss import Deviance, Loss
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import Rows

# The settings that change J itself, and not just the way down it.
OBJECTIVE_SETTINGS = {
    "degree",
    "interaction_only",
    "fit_intercept",
    "loss",
    "epsilon",
    "quantile",
    "power",
    "alpha",
    "l1_ratio",
    "cv",
    "standardize",
    "positive",
}
_FINER = 1000  # the optimum's tolerance is this many times finer than that of the runs measured against it

_Losses = TypeVar("_Losses", float, np.ndarray)


def default_fit_settings(settings: Settings) -> Settings:
    """Return the settings of the default fit for the same J."""
    direct = Settings(**{name: getattr(settings, name) for name in [*OBJECTIVE_SETTINGS, "n_jobs"]})
    if settings.cross_validates:  # the seed deals the folds, and so has a say in alpha
        return replace(direct, random_state=settings.random_state)
    return direct


def with_choices_of(model: Model, settings: Settings) -> Settings:
    """Return settings that state what a model's cross-validation chose, and so give its J without a search.

    Settings hold one epsilon, so a search that gave each target its own is left to be repeated."""
    epsilons = set(model.epsilons.values())
    if not settings.cross_validates or len(epsilons) > 1:
        return settings
    return replace(
        settings,
        alpha=model.alpha,
        cv=Settings.cv,
        standardize=settings.standardizes,
        epsilon=epsilons.pop() if epsilons else settings.epsilon,
    )


def chosen_settings(model: Model) -> Settings:
    """Return a model's own settings, with what its cross-validation chose."""
    return with_choices_of(model, model.settings)


def have_same_objective(first: Model, second: Model) -> bool:
    """Whether two models of the same rows minimised the same J."""
    one, other = chosen_settings(first), chosen_settings(second)
    return all(getattr(one, name) == getattr(other, name) for name in OBJECTIVE_SETTINGS)


def model_loss(model: Model, target: int) -> Loss:
    """Return the loss that a model was fitted with, with the epsilon that it used for this target."""
    return model.settings.loss_with(model.epsilons.get(target, 0.0))


def objective_of(model: Model, rows: Rows, target: int, basis: Basis | None = None) -> Objective:
    """The J that `model` minimised, over any rows, in its own basis or in another."""
    basis = basis or model.basis
    whole = Objective(rows.with_basis(basis), model_loss(model, target), model.penalty(basis))
    return whole.of_target(target)


class Optimum:
    """The lowest that J can go, against which excess loss is measured."""

    def __init__(self, table: Table, settings: Settings) -> None:
        rows = table.rows
        self._rows = rows
        direct = default_fit_settings(settings)
        tol = (direct.tolerance(stochastic=False) or 0.0) / _FINER
        self.model = fit(table, replace(direct, tol=tol))
        self.loss = self.loss_of(self.model)

        ranges = rows.ranges()
        of_mean = 0.0
        for target, total in enumerate(ranges.total[-rows.n_targets :]):
            constant = np.zeros((1, rows.basis.size))
            constant[0, 0] = total / ranges.weight
            objective = Objective(rows, model_loss(self.model, target), Penalty(rows.basis))
            if isinstance(objective.loss, Deviance):
                constant = constant_model(objective.of_target(target), objective.loss).theta
            of_mean += objective.of_target(target).at(constant).value[0]
        self._scale = float(excess_scale(self.loss, of_mean)) or 1.0

    def loss_of(self, model: Model) -> float:
        """Return a model's J on these rows, summed over its targets."""
        values = (
            objective_of(model, self._rows, j).at(theta[None]).value for j, theta in enumerate(model.theta)
        )
        return float(sum(value[0] for value in values))

    def excess(self, loss: _Losses) -> _Losses:
        """Return the excess loss of a value of J, or of each in an array."""
        excess: _Losses = np.maximum(loss - self.loss, 0.0) / self._scale
        return excess
