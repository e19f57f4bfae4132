"""The error by which each loss is judged, and that of the best constant, which a model should beat."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.first_guess import constant_model
from gradfit.descent.objective import Objective
from gradfit.inputs.table import Layout
from gradfit.model.model import Model
from gradfit.problem.basis import Basis
from gradfit.problem.loss import LOGISTIC, SQUARED, Deviance, Loss, PerRow, pinball
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import weighted

_ANY_EPSILON = 1.0  # what kind of loss it is does not depend on it
_SAMPLED_TARGETS = 200_000  # whose quantile has a loss within about 1e-5 of the true quantile's
# Newton's search for the best constant. Without an offset, its first guess is the answer.
_MOST_CONSTANT_STEPS, _CONSTANT_FALL = 100, 1e-14

_Outcomes = Callable[[Block], tuple[PerRow, PerRow]]  # gives the actual values, and the predicted


class Criterion(NamedTuple):
    """The error by which a fit is judged: `factor` times a mean loss, or for the squared loss its root."""

    name: str
    loss: Loss
    factor: float
    quantile: float | None  # of the target, which is the constant of least error; None for its mean

    @classmethod
    def of(cls, settings: Settings) -> Criterion:
        """Squared errors judge a loss that grows like a square, and a quantile's own loss judges its fit.

        Absolute errors judge the rest, which are meant to shrug off outliers. A loss with a link is its
        own judge."""
        loss = settings.loss_with(_ANY_EPSILON)
        if loss.link:
            return cls("log loss", loss, 1.0, None) if loss == LOGISTIC else cls("deviance", loss, 2.0, None)
        if loss == pinball(settings.quantile):
            return cls("pinball loss", loss, 1.0, float(settings.quantile))
        return RMSE if math.isinf(loss.steepest) else MAE

    @classmethod
    def shared_by(cls, variants: Sequence[Settings]) -> Criterion | None:
        """Return the one criterion for several fits, or None if they aim at different quantiles."""
        own = set(map(cls.of, variants))
        if len(own) == 1:
            return own.pop()
        if all(each.quantile is None for each in own):  # they all aim at the mean
            return RMSE
        if len({each.quantile for each in own if each.is_pinball}) > 1:
            return None
        return next((each for each in own if each.is_pinball and each.quantile != MAE.quantile), MAE)

    @property
    def is_pinball(self) -> bool:
        return self.quantile is not None and self != MAE

    @property
    def constant(self) -> str:
        """The words for the best prediction that uses no column."""
        if self.quantile is None:
            return "mean"
        return "median" if self.quantile == MAE.quantile else f"{self.quantile:g} quantile"

    def error(self, mean_loss: float) -> float:
        """Turn a result of `mean_loss` into the error that is shown."""
        return math.sqrt(mean_loss) if self.loss.is_quadratic else mean_loss

    def mean_loss(self, model: Model, rows: Rows) -> float:
        """Return `factor` times the mean loss, over some raw rows and over the targets."""
        if model.layout.transform or model.layout.link != self.loss.link:
            return self._mean(partial(_in_own_units, model.layout, model.basis, model.theta), rows)
        objective = Objective(rows.with_basis(model.basis), self.loss, Penalty(model.basis))
        return self.factor * float(objective.at(model.theta).value.mean())

    def baseline(self, layout: Layout, training: Rows, testing: Rows, target: int = 0) -> float:
        """Return the error on `testing` of the constant that does best on `training`."""
        training, testing = (rows.with_targets(slice(target, target + 1)) for rows in (training, testing))
        if isinstance(self.loss, Deviance):
            level = best_constant(self.loss, training)[0]
            return self.factor * float(_constant_sums(self.loss, level, testing)[0])
        if self.quantile is None:
            constant = training.total(partial(_target_total, layout)) / training.size.weight
        else:
            stride = math.ceil(training.size.weighted_rows / _SAMPLED_TARGETS)
            values, weights = np.hstack(list(training.map(partial(_some_targets, layout, stride))))
            constant = float(np.quantile(values, self.quantile, weights=weights, method="inverted_cdf"))
        return self.error(self._mean(partial(_beside_constant, layout, constant), testing))

    def _mean(self, outcomes: _Outcomes, rows: Rows) -> float:
        total = rows.total(partial(_loss_total, self.loss, outcomes))
        return self.factor * total / rows.size.weight / rows.n_targets


RMSE = Criterion("RMSE", SQUARED, 2.0, None)
MAE = Criterion("MAE", pinball(0.5), 2.0, 0.5)


def best_constant(loss: Deviance, rows: Rows) -> tuple[float, float]:
    """Return the intercept that does best by itself on one target, beside any offset, and its mean loss."""
    level = float(constant_model(Objective(rows, loss, Penalty(rows.basis)), loss).theta[0, 0])
    for _ in range(_MOST_CONSTANT_STEPS):
        value, slope, curvature = _constant_sums(loss, level, rows).tolist()
        if not slope * slope > _CONSTANT_FALL * value * curvature:
            break
        level -= slope / max(curvature, abs(slope))  # Newton's step, if that is no longer than 1
    else:  # the targets are all of one class or all 0, and the loss has no floor but 0
        value = 0.0 if value < _CONSTANT_FALL else value
    return level, value


def _constant_sums(loss: Deviance, level: float, rows: Rows) -> np.ndarray:
    """The mean loss, slope and curvature of an intercept alone."""
    return np.asarray(rows.total(partial(_constant_sums_of, loss, level)) / rows.size.weight)


def _constant_sums_of(loss: Deviance, level: float, block: Block) -> np.ndarray:
    y = block.y[0]
    eta = level + (0 * y if block.offset is None else block.offset)
    parts = *loss.value_and_slope(eta, y), loss.curvature(eta, y)
    return np.array([float(weighted(block, each).sum()) for each in parts])


def _in_own_units(layout: Layout, basis: Basis, theta: np.ndarray, block: Block) -> tuple[PerRow, PerRow]:
    fitted = block.with_basis(basis).predict(theta)
    return layout.own_targets_of(block), layout.to_own_units(fitted, block.columns.get("offset"))


def _beside_constant(layout: Layout, constant: float, block: Block) -> tuple[PerRow, PerRow]:
    return layout.own_targets_of(block), constant


@np.errstate(all="ignore")
def _loss_total(loss: Loss, outcomes: _Outcomes, block: Block) -> float:
    actual, predicted = outcomes(block)
    return float(weighted(block, loss.value(predicted, actual)).sum())


def _target_total(layout: Layout, block: Block) -> float:
    return float(weighted(block, layout.own_targets_of(block)).sum())


def _some_targets(layout: Layout, stride: int, block: Block) -> np.ndarray:
    return sampled_with_weights(block, stride, layout.own_targets_of(block)[0])


def sampled_with_weights(block: Block, stride: int, *values: PerRow) -> np.ndarray:
    """Return some values of one row in every `stride`, and then those rows' weights, on the host."""
    stack = block.xp.stack([*values, weighted(block, block.xp.ones_like(values[0]))])
    chosen = block.sample(stride)
    return block.to_host(stack if chosen is None else stack[:, chosen])
