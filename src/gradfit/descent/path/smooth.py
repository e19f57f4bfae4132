"""Paths of any smooth loss on a table in memory, by proximal Newton steps at several alphas at once.

Neighbouring alphas have nearly the same Hessian, so they share one, and one factor of it. Each has its own
gradient, and all of those come from two products of matrices. Each also has its own multiple of the Hessian:
the curvature that its last step met, as in Barzilai and Borwein's (1988) method.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gradfit.descent.newton import RowCurvature
from gradfit.descent.path.base import WEAK_SHARE, Path, quadratic_minima, strengths
from gradfit.descent.path.wide import ScreenedPath, WeightedTable, kernel_axes, row_products
from gradfit.kernels.screening import losses_to_slopes
from gradfit.problem.basis import plain_basis
from gradfit.problem.loss import Loss
from gradfit.problem.penalty import Penalty
from gradfit.rows.block import kernel_offset

MOST_TERMS = 1000  # that are active. With more, the factors take longer than the direct route's steps.
# The ratio of a stretch's first alpha to its last. Over more, the Hessians differ too much to share. On a
# wide table under L1, most of a step's work is to follow the active set along the stretch, so it is shorter.
_SPAN, _WIDE_SPAN = 4.0, 1.6
_FEWEST_CANDIDATES = 80  # beside the active terms. Every step reads them, so they are fewer than otherwise.
_TOL = 1e-12  # of J: the fall that a last step promises
_MOST_STEPS = 60  # in a stretch. Five to ten are usual.
_SLOW_FALL = 0.2  # of the step before, above which the Hessian is measured again
_DAMPING = 1e-2  # see `descent/newton.py`: for a loss that is straight in places
_RETREAT = 4  # times the curvature, after a step that raised J
_LEAST_MULTIPLE = 0.2  # of the Hessian: a step that met less may only have missed where the loss bends


class LossOnRows(NamedTuple):
    """One target's loss, on rows whose weights add up to 1."""

    loss: Loss
    y: np.ndarray
    weight: np.ndarray
    offset: np.ndarray | None

    def to_slopes(self, predictions: np.ndarray) -> np.ndarray:
        """Turn each row of `predictions` into the loss's weighted slopes there, and return its mean loss."""
        offset = kernel_offset(self.offset, self.loss)
        return losses_to_slopes(self.loss.constants, predictions, self.y, self.weight, offset)

    def curvatures(self, predictions: np.ndarray) -> np.ndarray:
        """The weights whose AᵀWA is about the Hessian."""
        is_linked = self.loss.link is not None
        eta = predictions + self.offset if is_linked and self.offset is not None else predictions
        curvature = RowCurvature(self.loss, np.zeros(0), 0.0 if is_linked else _DAMPING)
        return np.asarray(self.weight * curvature.at(eta, self.y))


class _Points(NamedTuple):
    """Where some alphas stand. Each array has a row for each."""

    x: np.ndarray
    values: np.ndarray  # of J
    gradients: np.ndarray  # of the loss and the ridge


class _Stretch:
    """The problems of some alphas, over some terms."""

    def __init__(self, table: WeightedTable, rows: LossOnRows, working: np.ndarray, penalty: Penalty) -> None:
        self._terms = table.terms if len(working) == penalty.basis.size else table.terms[working]
        self._rows, self._working, self._penalty = rows, working, penalty
        self._units = penalty.units[working]

    def slopes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean loss at each row of `x`, and the weighted slopes."""
        slopes = np.ascontiguousarray(x @ self._terms)
        return self._rows.to_slopes(slopes), slopes

    def _at(self, x: np.ndarray, weights: np.ndarray) -> _Points:
        values, slopes = self.slopes(x)
        l1, l2, penalised = weights[:, :1], weights[:, 1:], x * self._units
        values += (l1 * abs(penalised) + l2 / 2 * penalised**2).sum(axis=1)
        return _Points(x, values, (self._terms @ slopes.T).T + l2 * self._units * penalised)

    def _model(self, points: _Points, weights: np.ndarray, at: int) -> _Model:
        """Measure the Hessian of one of the points."""
        curvatures = self._rows.curvatures(points.x[at] @ self._terms)
        hessian = row_products(self._terms.T, np.sqrt(curvatures))
        hessian.flat[:: len(hessian) + 1] += weights[at, 1] * self._units**2
        return _Model(hessian, self._working, self._penalty)

    def minimise(self, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the minima under each row (l1, l2) of `weights`, up to the first that was not reached.

        The Hessian is measured in the middle, and then at the first point that is left if that is slow."""
        minima, points = starts[:0], self._at(starts, weights)
        model = self._model(points, weights, len(weights) // 2)
        multiples, last_falls = np.ones(len(weights)), np.full(len(weights), np.inf)
        for _ in range(_MOST_STEPS):
            if (x := model.minima(points, weights[:, 0], multiples)) is None:
                break
            steps = x - points.x
            bends = np.vecdot(steps, steps @ model.hessian)
            # About twice what the model promises; or would, if a multiple above 1 had not shortened the step.
            falls = bends * multiples * np.maximum(multiples, 1)
            n_done = int(np.append(falls <= _TOL * points.values, False).argmin())
            minima, left = np.vstack([minima, x[:n_done]]), slice(n_done, None)
            if n_done == len(x):
                break

            old, weights = _Points(*(each[left] for each in points)), weights[left]
            points = self._at(x[left], weights)
            met = np.vecdot(points.gradients - old.gradients, steps[left]) / bends[left]
            rose = ~(points.values <= old.values * (1 + _TOL))
            for new, before in zip(points, old, strict=True):
                new[rose] = before[rose]
            multiples = np.where(rose, _RETREAT * multiples[left], np.fmax(met, _LEAST_MULTIPLE))
            is_slow, last_falls = falls[n_done] > _SLOW_FALL * last_falls[n_done], falls[left]
            if is_slow and not rose[0]:
                model, multiples[0], last_falls[0] = self._model(points, weights, 0), 1.0, np.inf
        return minima


class _Model:
    """Quadratic models of the smooth part of J, each with a multiple of one Hessian."""

    def __init__(self, hessian: np.ndarray, working: np.ndarray, penalty: Penalty) -> None:
        self.hessian, self._working, self._penalty = hessian, working, penalty
        self._factor = None
        if penalty.smooth:
            factor, failed = lapack.dpotrf(hessian)
            if not failed and (factor.diagonal() ** 2 >= WEAK_SHARE * hessian.diagonal()).all():
                self._factor = factor

    def minima(self, points: _Points, l1: np.ndarray, multiples: np.ndarray) -> np.ndarray | None:
        """Minimise each point's model with its L1 penalty. Return None if the Hessian lacks the digits."""
        gradients = points.gradients / multiples[:, None]
        if not np.isfinite(gradients).all():
            return None
        if self._penalty.smooth:
            return None if self._factor is None else points.x - lapack.dpotrs(self._factor, gradients.T)[0].T
        start, weights = points.x[0], np.outer(l1 / multiples, [1.0, 0.0])
        slopes = gradients + (start - points.x) @ self.hessian
        minima, is_precise = quadratic_minima(
            self.hessian, start, slopes, self._working, self._penalty, weights
        )
        return minima if is_precise else None


class NewtonPath(ScreenedPath):
    """One target. The table has only rows of positive weight, and an origin of 0."""

    def __init__(self, table: WeightedTable, penalty: Penalty, rows: LossOnRows, intercept: float) -> None:
        """`intercept` is about the best constant."""
        self._loss_on_rows = rows
        slopes = np.full((1, len(rows.y)), intercept)
        rows.to_slopes(slopes)
        super().__init__(table, penalty, table.gradients(slopes))
        self._theta[0] = intercept
        self._passed: list[tuple[float, np.ndarray]] = []  # the last two alphas, with their minima
        self._most_active = MOST_TERMS
        self._fewest_candidates = penalty.basis.size if penalty.smooth else _FEWEST_CANDIDATES
        self._span = _WIDE_SPAN if penalty.basis.size > len(rows.y) and not penalty.smooth else _SPAN

    def _solved(self, working: np.ndarray, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table, penalty = self._table, self._penalty
        alphas = alphas[(alphas > 0) & (alphas * self._span >= alphas[0])]  # 0 may have no minimum
        if not len(alphas):
            return np.zeros((0, len(working))), np.zeros((0, len(table.weight)))
        stretch = _Stretch(table, self._loss_on_rows, working, penalty)
        found = stretch.minimise(self._starts(working, alphas), strengths(penalty, alphas))
        return found, stretch.slopes(found)[1]

    def _starts(self, working: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Go on along the line through two earlier minima, in the logarithm of alpha, but not through 0."""
        starts = np.tile(self._theta[working], (len(alphas), 1))
        if len(self._passed) == 2 and alphas[0] < self._passed[1][0] < self._passed[0][0]:
            (far_alpha, far), (near_alpha, near) = self._passed
            lengths = np.log(near_alpha / alphas) / np.log(far_alpha / near_alpha)
            starts = near[working] + np.outer(lengths, (near - far)[working])
            if not self._penalty.smooth:
                starts[(starts * near[working] <= 0) & (self._penalty.units[working] > 0)] = 0.0
        return starts

    def _note(self, alphas: np.ndarray, minima: np.ndarray) -> None:
        self._passed = [*self._passed, *zip(alphas.tolist(), minima, strict=True)][-2:]


class RowSpacePath(Path):
    """One target under a ridge, on a table of fewer rows than terms.

    The coefficients are a combination of the rows, so the path is that of a table with a term for each
    eigenvector of their kernel."""

    def __init__(self, table: WeightedTable, penalty: Penalty, rows: LossOnRows, intercept: float) -> None:
        self._table = table
        self._per_square = np.append(0.0, 1 / penalty.units[1:] ** 2)
        squares, axes = kernel_axes(row_products(table.terms, np.sqrt(self._per_square)))
        lengths = np.sqrt(squares)[:, None]
        self._to_multipliers = axes / lengths
        terms = np.vstack([np.ones(len(table.weight)), axes * lengths])
        ridge = Penalty(plain_basis(len(axes)), l2=penalty.l2, fit_intercept=penalty.fit_intercept)
        self._path = NewtonPath(table._replace(terms=terms), ridge, rows, intercept)

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        found = self._path.minima(alphas)[:, 0]
        minima = self._table.gradients(found[:, 1:] @ self._to_multipliers) * self._per_square
        minima[:, 0] = found[:, 0]
        return np.asarray(minima[:, None])
