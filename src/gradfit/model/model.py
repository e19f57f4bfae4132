"""A fitted model."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradfit.descent.loop import History
from gradfit.errors import InputError
from gradfit.inputs.arrays import starting_values
from gradfit.inputs.table import Layout
from gradfit.kernels.loss import VALUE
from gradfit.model.privacy import sharing
from gradfit.model.privacy.penalty import shareable_spreads, shareable_tuning
from gradfit.model.sufficient import SufficientStatistics
from gradfit.model.tuning.results import Tuning
from gradfit.problem.basis import Basis
from gradfit.problem.exact import CANCELLATION
from gradfit.problem.loss import LOGISTIC, SQUARED, PerRow
from gradfit.problem.moments import mean_and_variance
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block, Detail
from gradfit.rows.dense import DenseBlock
from gradfit.rows.host import make_block
from gradfit.rows.optimizer_state import OptimizerState
from gradfit.rows.source import MemoryRows, Rows
from gradfit.rows.sums import eta_of, target_moments, weighted

HISTORY_LENGTH = 1000  # epochs that a model keeps when it is saved, or learns from chunks without end
# NumPy keeps up with a kernel's call for about this many cells, where starting a row counts as 16 of them.
_FEW_CELLS, _ROW_CELLS = 4096, 16
_FEW_ROWS = 10  # however wide they are


class RowsSeen(NamedTuple):
    """The rows that steps at an explicit rate have gone through."""

    rows: int = 0
    weight: float = 0.0
    target_squares: float = 0.0  # Σw·y²


class Draws(NamedTuple):
    """What a fit drew at random, so that a picture can repeat its steps."""

    first_held_out: int | None = None  # the row from which early stopping chose those that it watched
    shuffle_seed: int | None = None


class Saved(NamedTuple):
    """The parameters in a model's file. Another release or processor could round `raw` in another way."""

    theta: np.ndarray
    raw: np.ndarray


class Errors(NamedTuple):
    """The weighted means behind R², for each target."""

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
    """All that a fit leaves: the parameters, how they were reached, and what is kept of the rows."""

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
    statistics: SufficientStatistics | None = None
    optimizer_states: tuple[OptimizerState, ...] = ()  # with an explicit rate, one for each target
    seen: RowsSeen = field(default_factory=RowsSeen)
    ranges: np.ndarray | None = None  # the lowest and highest value of each feature and target, if recorded
    summary: dict[str, Any] | None = None  # the statistics of the rows fitted, if recorded
    spreads: np.ndarray | None = None  # of the raw terms, if the penalty is on standardised ones
    tuning: Tuning | None = None  # if alpha was cross-validated
    draws: Draws = field(default_factory=Draws)
    # If there is no optimum: for each target, a raw direction in which its loss falls for ever, or zeros.
    separation: np.ndarray | None = None
    saved: Saved | None = None  # if it was loaded. They hold for as long as `theta` is theirs.

    @property
    def alpha(self) -> float:
        """The penalty's strength, as given or as chosen."""
        return self.tuning.alpha if self.tuning else float(self.settings.alpha)

    def penalty(self, basis: Basis) -> Penalty:
        """The penalty that it was fitted under, as seen from any basis of its terms."""
        return Penalty.of(self.settings, basis, self.alpha, self.spreads)

    @cached_property
    def raw(self) -> np.ndarray:
        """[intercept, coefficients of the raw terms…] for each target."""
        if self.saved and self.saved.theta is self.theta:
            return self.saved.raw
        raw = self.basis.to_raw_exactly(self.theta)
        if not self.settings.fit_intercept:
            raw[:, 0] = 0.0
        return np.asarray(raw + 0.0)  # no −0.0

    @property
    def rows_learnt(self) -> int:
        """How many rows it comes from, or 0 if it has no record of them."""
        return max(self.seen.rows, self.statistics.quadratics[0].n_rows if self.statistics else 0)

    @np.errstate(all="ignore")
    def shareable(self) -> "Model":
        """The model as it may leave this process: it predicts the same, and gives back no training row."""
        basis, statistics, summary = self.basis, self.statistics, self.summary
        ranges = None if self.ranges is None else sharing.rounded_ranges(self.ranges)
        spreads = self.spreads
        if statistics:
            own = statistics = statistics.without_curved()
            has_few_rows = statistics.quadratics[0].n_rows <= sharing.FEW_ROWS
            if has_few_rows:
                basis, ranges, summary = sharing.without_idle_centres(basis, self.theta), None, None
            is_whole = statistics.withheld is None
            statistics = sharing.shareable_statistics(
                statistics, self.layout, self.penalty(self.basis), self.theta
            )
            if summary and is_whole and statistics.withheld is not None:
                summary = sharing.shareable_summary(summary, statistics, self.layout)
            if spreads is not None and has_few_rows:
                spreads = np.ones(len(spreads))
            elif spreads is not None and statistics.withheld is not None:
                spreads, statistics = shareable_spreads(self.penalty(self.basis), own, statistics)
        tuning = self.tuning and shareable_tuning(self.tuning, statistics)
        path = self.path if self.method == "batch" else None  # a step on one row is a multiple of that row
        return replace(
            self,
            basis=basis,
            statistics=statistics,
            ranges=ranges,
            summary=summary,
            path=path,
            spreads=spreads,
            tuning=tuning,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        shared = self.shareable()
        return Model, tuple(getattr(shared, each.name) for each in fields(Model))

    def bare(self) -> "Model":
        """What predicts. Dask's workers need no history and no curvature, and a callback may not pickle."""
        settings = Settings(fit_intercept=self.settings.fit_intercept)
        return replace(
            self, settings=settings, history={}, path=None, statistics=None, optimizer_states=(), tuning=None
        )

    def set_by_hand(self, coef: Any, intercept: Any) -> "Model":
        """The model with other raw parameters, and nothing that was true only of the fitted ones."""
        theta = starting_values(coef, intercept, self.raw)
        settings = replace(
            self.settings, fit_intercept=self.settings.fit_intercept or bool(theta[:, 0].any())
        )
        fitted = self.layout, settings, self.layout.raw, theta, self.method, False, self.n_iter, self.history
        return Model(*fitted, spreads=self.spreads, tuning=self.tuning)

    def as_start_for(self, layout: Layout) -> "Model":
        """The model as a warm start. The reference levels' terms come and go with a penalty."""
        own = self.layout
        if not (own.typed and layout.typed) or own.typed.every_level == layout.typed.every_level:
            return self
        if own.typed.names != layout.typed.names:
            return self
        places = {name: at for at, name in enumerate(own.term_names, 1)}
        padded = np.pad(self.raw, ((0, 0), (0, 1)))  # a term that is new starts from this 0
        theta = padded[:, [0, *(places.get(name, -1) for name in layout.term_names)]]
        return Model(layout, self.settings, layout.raw, theta, self.method, False, self.n_iter, self.history)

    def predict(self, features: Any) -> np.ndarray:
        """(targets, rows), from `gradfit.problem.features.Features`."""
        block = make_block(features, None, None, self.basis, self.settings.n_jobs)
        return np.asarray(self.predict_block(block))

    def predict_block(self, block: Block) -> Any:
        """(targets, rows) on the block's own device, for a block in `basis`."""
        if not block.n_rows:
            return block.predict(self.theta)
        few = block.n_rows <= self._few_rows
        predictions = block.predict_few(self.theta) if few else block.predict(self.theta)
        if predictions.shape == (1, 1):
            low = high = predictions.item()
        else:
            low, high = float(predictions.min()), float(predictions.max())
        if not math.isfinite(high - low):
            finite = block.xp.isfinite(predictions).all(0)
            self.refuse_overflow(block, int(block.xp.where(finite, 1, 0).argmin()))
        if 0 < high - low < self._cancelling and isinstance(block, DenseBlock):
            raw = DenseBlock(block.x, {}, self.layout.raw, block.n_jobs)
            return raw.predict_few_precisely(self.raw) if few else raw.predict_precisely(self.raw)
        return predictions

    def in_own_units(self, predictions: PerRow, block: Block) -> PerRow:
        """A result of `predict_block` with the block's offset added, and the formula's left side undone."""
        result = self.layout.to_own_units(predictions, block.columns.get("offset"))
        if result is not predictions and not (finite := block.xp.isfinite(result).all(0)).all():
            self.refuse_overflow(block, int(block.xp.where(finite, 1, 0).argmin()))
        return result

    def actual_and_predicted(self, block: Block) -> tuple[PerRow, PerRow]:
        """A block's targets and their predictions, both (targets, rows) and in the targets' own units."""
        offset = block.columns.get("offset")
        predicted = block.with_basis(self.basis).predict(self.theta)
        return self.layout.own_targets_of(block), self.layout.to_own_units(predicted, offset)

    @cached_property
    def _few_rows(self) -> int:
        """Up to this many rows are predicted without a kernel, which a new process may have to compile."""
        degree = len(self.basis.terms.ends)
        return max(_FEW_ROWS, _FEW_CELLS // (self.theta.size * degree + _ROW_CELLS))

    @cached_property
    def _cancelling(self) -> float:
        """Predictions that span less than this are small differences of large terms, as nearly collinear
        columns make them."""
        scaled = self.basis.terms.linear and not self.basis.is_identity
        return CANCELLATION * float(abs(self.theta[:, 1:]).max()) if scaled else 0.0

    def refuse_overflow(self, block: Block, row: int) -> NoReturn:
        """Say why the prediction for a row of a block is not finite."""
        MemoryRows(block, self.layout.names).check_cells(first_row=block.first_row)
        raise InputError(
            f"The prediction for row {block.first_row + row} (counting from 0) overflows: its inputs are too "
            "large."
        )

    def accuracy(self, rows: Rows) -> float:
        """The share of some raw rows' weight that is on the right side of a classifier's boundary."""
        right = rows.with_basis(self.basis).total(partial(_weight_classed_right, self.theta))
        return float(rows.require_finite(np.array(right))) / rows.size.weight

    def errors(self, rows: Rows) -> Errors:
        """How well it predicts raw rows of any source."""
        with np.errstate(all="ignore"):
            losses = rows.with_basis(self.basis).evaluate(self.theta, SQUARED, Detail.VALUE)[:, VALUE]
            rows.require_finite(losses)
            origin = rows.probe().mean[-rows.n_targets :]
            moments = rows.total(partial(target_moments, origin=origin))
        return Errors(2 * losses / rows.size.weight, mean_and_variance(moments, weight=rows.size.weight)[1])


def _weight_classed_right(theta: np.ndarray, block: Block) -> float:
    """Return accuracy's numerator: the weight of the rows classed rightly, or NaN if a cell is NaN."""
    eta, y = eta_of(block, theta, LOGISTIC)[0], block.y[0]
    return float(weighted(block, block.xp.where(eta > 0, y, 1 - y) + 0 * eta).sum())
