"""First guesses under a link, which need only the target's mean and the least-squares Hessian."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.active_set import minimise_model
from gradfit.descent.objective import Objective, Point
from gradfit.errors import InputError
from gradfit.linalg.hessian import Hessian
from gradfit.problem.link import Link
from gradfit.problem.loss import Deviance
from gradfit.rows.block import Block
from gradfit.rows.sums import weighted

# Beyond these, the guess would hang on the columns' far tails, which are seldom normal.
_MOST_EXPLAINED = 0.75  # R², of the classes
_MOST_VARIANCE = 12.0  # of η, which is what that R² gives two equal classes


class ConstantModel(NamedTuple):
    """The model that has only an intercept, with the mean that it predicts and the loss's curvature there."""

    theta: np.ndarray
    mean: float
    curvature: float


def constant_model(objective: Objective, loss: Deviance) -> ConstantModel:
    """Predict the mean target. With an offset, a log link makes the totals agree, and a logit the middles."""
    rows = objective.rows
    mean, of_offset = rows.total(partial(_mean_sums, loss.link)) / rows.size.weight
    rows.require_finite(np.array(mean))
    if of_offset == math.inf:
        raise InputError(
            "The offset is too large: e to its power overflows. It is added to the logarithm of the mean, so "
            "give the logarithm of an exposure, and not the exposure itself."
        )
    half_a_row = 0.5 / rows.size.weighted_rows  # stands in for a class or an event that never occurs
    mean = mean or half_a_row
    if loss.link is Link.LOGIT and mean >= 1:
        mean = 1 - half_a_row
    theta = np.zeros((1, rows.basis.size))
    if objective.penalty.fit_intercept:
        shift = math.log(of_offset or 1.0) if loss.link is Link.LOG else of_offset
        theta[0, 0] = loss.link.eta(mean) - shift
    return ConstantModel(theta, float(mean), float(loss.curvature_at_mean(mean)))


def _mean_sums(link: Link, block: Block) -> np.ndarray:
    """Σw·y, and then Σw·e^offset for a log link, or Σw·offset."""
    total = float(weighted(block, block.y[0]).sum())
    if block.offset is not None:
        offsets = block.xp.exp(block.offset) if link is Link.LOG else block.offset
        return np.array([total, float(weighted(block, offsets).sum())])
    weight = block.n_rows if block.weight is None else float(block.weight.sum())
    return np.array([total, weight if link is Link.LOG else 0.0])


def discriminant(
    objective: Objective, constant: ConstantModel, at_constant: Point, squares: Hessian
) -> np.ndarray:
    """The optimum if the columns were normal: for two classes, Fisher's linear discriminant.

    It is the Newton step from the constant model, whose Hessian is a multiple of that of least `squares`,
    with two corrections. The variance within the classes is only 1 − R² of the whole, which lengthens the
    step. And the mean of e^η is e to the mean of η plus half its variance, which the intercept must give
    back."""
    hessian = squares.scaled(constant.curvature)
    minimum = minimise_model(hessian, objective.penalty, constant.theta[0], at_constant.gradient[0])
    length, skew = 1.0, 1.0
    if objective.loss.link is Link.LOGIT:
        length, skew = 1 / (1 - min(2 * minimum.fall, _MOST_EXPLAINED)), 1 - 2 * constant.mean
    variance = 2 * length * minimum.fall / constant.curvature  # of η, within a class
    if variance > _MOST_VARIANCE:
        length, variance = length * math.sqrt(_MOST_VARIANCE / variance), _MOST_VARIANCE
    theta: np.ndarray = constant.theta + length * (minimum.theta - constant.theta)
    theta[0, 0] -= skew * variance / 2
    return theta
