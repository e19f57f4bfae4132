"""A fitted model."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradfit.descent.loop import History
from gradfit.descent.quadratic import Quadratic
from gradfit.errors import InputError
from gradfit.inputs.arrays import starting_values
from gradfit.inputs.table import Layout
from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.problem.basis import Basis
from gradfit.problem.loss import SQUARED
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.dense import DenseBlock
from gradfit.rows.source import MemoryRows, Rows, make_block
from gradfit.rows.walk import Walk


@dataclass(frozen=True)
class Memory:
    """What the rows seen so far amount to, in `basis`. `partial_fit` carries on from it.

    The squared loss has one quadratic for all the targets; the other losses have one for each."""

    basis: Basis
    summaries: tuple[Quadratic, ...]
    root: np.ndarray | None = None  # of a wide table, whose whole Hessian would take longer than the fit

    @cached_property
    def quadratics(self) -> tuple[Quadratic, ...]:
        if self.root is None:
            return self.summaries
        mean = self.root @ self.root.T
        return tuple(replace(each, hessian=mean * each.hessian[0, 0], full=True) for each in self.summaries)

    def __reduce__(self) -> tuple[Any, ...]:  # the root is the user's rows, and stays in this process
        return Memory, (self.basis, self.quadratics)


class Errors(NamedTuple):
    """Weighted means, for each target."""

    squared: np.ndarray  # of the squared residual
    variance: np.ndarray  # of y

    @property
    def r2(self) -> np.ndarray:
        """As in scikit-learn, a constant target scores 1 if it is met exactly, and 0 otherwise."""
        varies = self.variance > 0
        return np.asarray(
            np.where(varies, 1 - self.squared / np.where(varies, self.variance, 1), self.squared == 0)
        )


@dataclass(frozen=True, eq=False)
class Model:
    layout: Layout
    settings: Settings
    basis: Basis
    theta: np.ndarray  # (targets, 1 + terms), in `basis`
    method: str
    converged: bool
    n_iter: int
    history: History
    warning: str = ""  # why it did not converge, and what to do
    epsilons: dict[int, float] = field(default_factory=dict)  # by target, for the losses that have one
    start: np.ndarray | None = None  # raw, (targets, 1 + terms); None if the default fit chose its own
    path: np.ndarray | None = None  # raw, (updates, targets, 1 + terms)
    memory: Memory | None = None
    walks: tuple[
        Walk, ...
    ] = ()  # with an explicit rate: each target's optimizer state and place in the schedule
    seen: tuple[int, float, float] = (0, 0.0, 0.0)  # the rows so far, their weight, and Σw·y²
    ranges: np.ndarray | None = None  # the lowest and highest value of each feature and target, if recorded
    summary: dict[str, Any] | None = None  # the statistics of the rows fitted, if recorded

    @cached_property
    def raw(self) -> np.ndarray:
        """[intercept, coefficients of the raw terms…] for each target."""
        raw = self.basis.to_raw(self.theta)
        if not self.settings.fit_intercept:
            raw[:, 0] = 0.0
        return np.asarray(raw + 0.0)  # no −0.0

    def set_by_hand(self, coef: Any, intercept: Any) -> "Model":
        """With other raw parameters, and nothing that was true only of the fitted ones."""
        theta = starting_values(coef, intercept, self.raw)
        settings = replace(
            self.settings, fit_intercept=self.settings.fit_intercept or bool(theta[:, 0].any())
        )
        return Model(
            self.layout, settings, self.layout.raw, theta, self.method, False, self.n_iter, self.history
        )

    def predict(self, features: Any) -> np.ndarray:
        """(targets, rows), from `gradfit.problem.features.Features`."""
        block = make_block(features, None, None, self.basis, self.settings.n_jobs)
        return np.asarray(self.predict_block(block))

    def predict_block(self, block: Block) -> Any:
        """(targets, rows) on the block's own device, for a block in `basis`."""
        predictions = block.predict(self.theta)
        if not block.n_rows:
            return predictions
        if predictions.shape == (1, 1):
            low = high = predictions.item()
        else:
            low, high = float(predictions.min()), float(predictions.max())
        if not math.isfinite(high - low):
            finite = block.xp.isfinite(predictions).all(0)
            self.refuse_overflow(block, int(block.xp.where(finite, 1, 0).argmin()))
        if 0 < high - low < self._cancelling and isinstance(block, DenseBlock):
            return block.with_basis(self.layout.raw).predict_precisely(self.raw)
        return predictions

    @cached_property
    def _cancelling(self) -> float:
        """Predictions that span less than this are small differences of large terms, as nearly collinear
        columns make them."""
        scaled = self.basis.terms.linear and not self.basis.is_identity
        return 1e-4 * float(abs(self.theta[:, 1:]).max()) if scaled else 0.0

    def refuse_overflow(self, block: Block, row: int) -> NoReturn:
        """Say why the prediction for a row of a block is not finite."""
        MemoryRows(block, self.layout.names).check_cells(first_row=block.ids)
        raise InputError(
            f"The prediction for row {block.ids + row} (counting from 0) overflows: its inputs are too large."
        )

    def errors(self, rows: Rows) -> Errors:
        """How well it predicts raw rows of any source."""
        with np.errstate(all="ignore"):
            sums = rows.require_finite(
                rows.with_basis(self.basis).evaluate(self.theta, SQUARED)[:, : GRADIENT + 1]
            )
            ranges = rows.probe()
            origin = np.clip(ranges.total / ranges.weight, ranges.low, ranges.high)[-rows.n_targets :]
            mean, square = rows.target_moments(origin) / rows.size.weight
        return Errors(2 * sums[:, VALUE] / rows.size.weight, np.maximum(square - mean * mean, 0))
