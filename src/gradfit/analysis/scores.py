"""How well a model predicts: in the terms of its own loss, and in the target's own units."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial

import numpy as np

from gradfit.analysis.criterion import MAE, RMSE, Criterion, sampled_with_weights
from gradfit.analysis.display import number, per_cent
from gradfit.analysis.optimum import model_loss
from gradfit.analysis.survey.piece import Piece
from gradfit.inputs.table import Layout
from gradfit.model.model import Errors, Model
from gradfit.problem.loss import LOGISTIC, Deviance, PerRow
from gradfit.problem.moments import mean_and_variance
from gradfit.problem.settings import Settings
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import counted_eta, residuals, weighted

_ON_THE_FIT = 1e-6  # of the mean error: a quantile fit passes through some rows, but for its tolerance
# A step of 1 in each of these functions of the target multiplies it by e to this power.
LOG_UNITS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}
_TILE_ROWS = 16_384
_RANKED_ROWS = 2_000_000  # a sample of so many gives the AUC to about three digits, and takes 48 MB

# The places of the sums in `ErrorSums`.
_QUANTITIES = 8
_CENTRED, _CENTRED_SQUARED, _SQUARED, _ABSOLUTE = range(4)
_PINBALL, _COVERED, _FITTED_ABSOLUTE, _OWN_LOSS = range(4, _QUANTITIES)


def log_unit_of(layout: Layout) -> float | None:
    """If a step of 1 in η multiplies the prediction or its odds by e to some power, return that power."""
    return 1.0 if layout.link else LOG_UNITS.get(layout.transform or "")


@dataclass(frozen=True)
class Misses:
    """How far a model's predictions of one target are off, in that column's own units."""

    target: str
    rmse: float
    mae: float
    loss: str  # the name of the one that was fitted
    mean_loss: float  # of that, on the scale of the fit
    quantile: float | None  # this and the next two are for a quantile fit
    pinball_loss: float | None
    coverage: float | None  # the share of the weight that is at or below its prediction
    relative_error: float | None  # for a logarithm: the typical ratio of the larger to the smaller, less 1
    _: KW_ONLY
    power: float | None = None  # of a Tweedie loss
    deviance: float | None = None  # its mean, for a loss with a log link
    log_loss: float | None = None  # this and the next two are for a classifier
    auc: float | None = None  # the chance that a row of the second class is ranked above one of the first
    accuracy: float | None = None

    @property
    def criterion(self) -> Criterion:
        quantile, power = self.quantile or Settings.quantile, self.power or Settings.power
        return Criterion.of(Settings(loss=self.loss, quantile=quantile, power=power))

    @property
    def error(self) -> float:
        """The error by the fit's own criterion."""
        for own in (self.pinball_loss, self.deviance, self.log_loss):
            if own is not None:
                return own
        return self.rmse if self.criterion == RMSE else self.mae

    def text(self, r2: str = "") -> str:
        """Return the figures as a line, led by those of the fit's own loss. A quantile has no `r2`."""
        if self.quantile is not None:
            coverage = (
                f"{self.coverage:.1%} of rows at or below the prediction (aim {self.quantile * 100:g}%)"
            )
            return f"Pinball loss {number(self.pinball_loss)}   Coverage {coverage}"
        if self.log_loss is not None:
            return f"Log loss {number(self.log_loss)}   AUC {number(self.auc)}   Accuracy {self.accuracy:.2%}"
        figures = [r2, f"RMSE {number(self.rmse)}", f"MAE {number(self.mae)}"]
        if self.criterion == MAE:
            figures.reverse()
        if self.deviance is not None:
            figures.insert(0, f"Mean deviance {number(self.deviance)}")
        elif self.loss != Settings.loss:
            figures.insert(0, f"{self.loss.replace('_', ' ').capitalize()} loss {number(self.mean_loss)}")
        if self.relative_error is not None:
            figures.append(f"typically off by {per_cent(self.relative_error)}")
        return "   ".join(filter(None, figures))


@dataclass(frozen=True)
class Scores(Misses):
    """A model's misses on some rows, beside the target's own spread in them."""

    rows_used: int
    r2: float
    mean: float
    std: float

    @classmethod
    def of(cls, model: Model, rows: Rows) -> list[Scores]:
        """Score each target, on raw rows."""
        piece = ErrorSums(model, rows)
        rows, loss = rows.with_basis(model.basis), model.settings.deviance
        summing = partial(_linked_sums, piece, loss) if loss else partial(_error_sums, piece)
        scores = piece.scores(rows.require_finite(rows.total(partial(summing, model.theta))), rows)
        if loss == LOGISTIC:
            auc, accuracy = _auc(model.theta, rows), model.accuracy(rows)
            return [replace(each, log_loss=each.mean_loss, auc=auc, accuracy=accuracy) for each in scores]
        if not loss:
            return scores
        power = model.settings.power if model.settings.loss == "tweedie" else None
        return [replace(each, deviance=2 * each.mean_loss, power=power) for each in scores]

    def misses(self) -> Misses:
        """Leave out the target's moments, from which a row that a model file withholds could be found."""
        return Misses(**{each.name: getattr(self, each.name) for each in fields(Misses)})


def coverage_of(model: Model, rows: Rows) -> float:
    """Return the share of some raw rows' weight that is at or below its prediction, over all the targets."""
    covered = rows.with_basis(model.basis).total(partial(_covered_weight, model.theta))
    return covered / rows.size.weight / rows.n_targets


def _covered_weight(theta: np.ndarray, block: Block) -> float:
    return float(weighted(block, _is_covered(residuals(block, theta))).sum())


def _is_covered(errors: PerRow) -> PerRow:
    """Whether each row is at or below its prediction. `errors` is prediction − y."""
    mean_error = abs(errors).sum(1)[:, None] / max(errors.shape[1], 1)
    return errors >= -_ON_THE_FIT * mean_error


class ErrorSums(Piece[np.ndarray]):
    """The weighted sums behind `Scores`, as (quantities, targets). Under a link, see `_linked_sums`."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self._layout, self._loss_name = model.layout, model.settings.loss
        self._losses = [model_loss(model, target) for target in range(rows.n_targets)]
        self._criterion = Criterion.of(model.settings)
        # Moments about a typical value keep their digits.
        self.origin = rows.probe().mean[-rows.n_targets :, None].copy()
        if not model.layout.link:
            self.origin = model.layout.to_own_units(self.origin)

    @np.errstate(all="ignore")
    def of(self, block: Block, residuals: PerRow) -> np.ndarray:
        """Go a few rows at a time, which then stay in the processor's cache."""
        offset, sums = block.columns.get("offset"), np.zeros((_QUANTITIES, len(residuals)))
        origin = block.xp.asarray(self.origin, device=block.device)
        height = _TILE_ROWS if block.xp is np else max(block.n_rows, 1)
        for start in range(0, block.n_rows, height):
            rows = slice(start, start + height)
            own_offset = None if offset is None else offset[rows]
            for at, values in self._quantities(block.y[:, rows], residuals[:, rows], own_offset, origin):
                total = values.sum(1) if block.weight is None else values @ block.weight[rows]
                sums[at] += block.to_host(total)
        if self._criterion.is_pinball:
            sums[_COVERED] = block.to_host(weighted(block, _is_covered(residuals)).sum(1))
        return sums

    def _quantities(
        self, y: PerRow, residuals: PerRow, offset: PerRow | None, origin: PerRow
    ) -> Iterator[tuple[int, PerRow]]:
        """Yield what this model's scores need of some rows, each with its place among the sums."""
        actual, errors = self._layout.to_own_units(y, offset), residuals
        if self._layout.transform:
            errors = self._layout.to_own_units(y + residuals, offset) - actual
            yield _FITTED_ABSOLUTE, abs(residuals)
        centred = actual - origin
        yield _CENTRED, centred
        yield _CENTRED_SQUARED, centred * centred
        yield _SQUARED, errors * errors
        yield _ABSOLUTE, abs(errors)
        if self._criterion.is_pinball:
            yield _PINBALL, self._criterion.loss.value(errors, 0.0)
        losses = residuals * residuals / 2
        for target, loss in enumerate(self._losses):
            if not loss.is_quadratic:
                losses[target] = loss.value(y[target] + residuals[target], y[target])
        yield _OWN_LOSS, losses

    def merge(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        return np.asarray(earlier + later)

    def scores(self, sums: np.ndarray, rows: Rows) -> list[Scores]:
        """Return each target's scores, from the sums of all the `rows`."""
        means = sums / rows.size.weight
        shift, variance = mean_and_variance([means[_CENTRED], means[_CENTRED_SQUARED]])
        r2, is_quantile = Errors(means[_SQUARED], variance).r2, self._criterion.is_pinball
        log_unit = LOG_UNITS.get(self._layout.transform or "")
        return [
            Scores(
                target=self._layout.own_targets[j],
                rows_used=int(rows.size.weighted_rows),
                r2=float(r2[j]),
                rmse=math.sqrt(means[_SQUARED, j]),
                mae=float(means[_ABSOLUTE, j]),
                mean=float(self.origin[j, 0] + shift[j]),
                std=math.sqrt(variance[j]),
                loss=self._loss_name,
                mean_loss=float(means[_OWN_LOSS, j]),
                quantile=self._criterion.quantile if is_quantile else None,
                pinball_loss=float(means[_PINBALL, j]) if is_quantile else None,
                coverage=float(means[_COVERED, j]) if is_quantile else None,
                relative_error=log_unit and float(np.expm1(log_unit * means[_FITTED_ABSOLUTE, j])),
            )
            for j in range(rows.n_targets)
        ]


@np.errstate(all="ignore")
def _error_sums(piece: ErrorSums, theta: np.ndarray, block: Block) -> np.ndarray:
    return piece.of(block, residuals(block, theta))


@np.errstate(all="ignore")
def _linked_sums(piece: ErrorSums, loss: Deviance, theta: np.ndarray, block: Block) -> np.ndarray:
    """Return what `ErrorSums` sums, for a loss that is no function of the residuals."""
    eta, sums = counted_eta(block, theta, loss), np.zeros((_QUANTITIES, len(theta)))
    errors = loss.link.mean(eta) - block.y
    centred = block.y - block.xp.asarray(piece.origin, device=block.device)
    quantities = {
        _CENTRED: centred,
        _CENTRED_SQUARED: centred * centred,
        _SQUARED: errors * errors,
        _ABSOLUTE: abs(errors),
        _OWN_LOSS: loss.value(eta, block.y) + 0 * eta,  # which is NaN if a cell is infinite
    }
    for at, values in quantities.items():
        sums[at] = block.to_host(weighted(block, values).sum(1))
    return sums


def _auc(theta: np.ndarray, rows: Rows) -> float | None:
    """Return the area under the ROC curve, with a tie as half, or None if the rows are of one class."""
    stride = math.ceil(rows.size.weighted_rows / _RANKED_ROWS)
    eta, y, weight = np.hstack(list(rows.map(partial(_some_ranked, theta, stride))))
    ranks = np.unique(eta, return_inverse=True)[1]
    second, first = np.bincount(ranks, weight * y), np.bincount(ranks, weight * (1 - y))
    pairs = first.sum() * second.sum()
    return float(second @ (np.cumsum(first) - first / 2) / pairs) if pairs else None


def _some_ranked(theta: np.ndarray, stride: int, block: Block) -> np.ndarray:
    return sampled_with_weights(block, stride, counted_eta(block, theta, LOGISTIC)[0], block.y[0])
