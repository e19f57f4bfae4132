"""Preconditioned descent along conjugate directions, for the squared loss with or without a ridge."""

import numpy as np

from gradfit.descent.geometry import SMALL_CELLS, Geometry, holds_matrix
from gradfit.descent.inverse import EPS, Diagonal, Factor
from gradfit.descent.loop import Epochs, History, Stepper
from gradfit.descent.objective import BASELINE_SHARE, Objective, Point

_RITZ_MARGIN = 1e4  # how far the smallest eigenvalue is assumed to lie below the smallest that was seen


class Bounded(Stepper):
    """A stepper that knows `gap`, a bound on J − J* for each target."""

    point: Point
    gap: np.ndarray
    baseline: np.ndarray

    def __init__(self, objective: Objective, geometry: Geometry, targets: slice, keep_path: bool) -> None:
        """`targets` says which of the geometry's targets the objective has."""
        self.objective, self.geometry, self.targets = objective, geometry.best(), targets
        self._path: list[np.ndarray] | None = [] if keep_path else None

    def _first_point(self, theta: np.ndarray) -> Point:
        """The squared loss at the sample's own solution. If the sample was the table, that takes no pass."""
        sums = self.geometry.sums_at(theta, self.targets)
        return self.objective.checked_at(theta) if sums is None else self.objective.from_sums(theta, sums)

    def _arrive(self, rate: float) -> Epochs:
        self.theta = self.point.theta
        self.updates += 1
        if self._path is not None:
            self._path.append(self.theta)
        return [float(self.point.value.sum())], [rate]

    def scale(self) -> np.ndarray:
        """What an excess loss is relative to."""
        return np.asarray(np.maximum(self.point.value - self.gap, BASELINE_SHARE * self.baseline))

    def resolution(self) -> np.ndarray:
        """The loss that rounding θ and the predictions to doubles can cost."""
        geometry, size = self.geometry, self.theta.shape[1]
        most = 1e-10 * geometry.moments[1, size:] + (1e-13 * geometry.origin) ** 2  # a wild θ excuses nothing
        return np.asarray(
            np.minimum((4 * EPS * self.theta) ** 2 @ geometry.moments[1, :size], most[self.targets])
        )

    def within(self, tol: float) -> bool:
        allowed = tol * self.scale()
        return bool((self.gap <= allowed).all() or (self.gap <= allowed + self.resolution()).all())

    def shortfall(self, history: History) -> str:
        excess = float(np.max(self.gap / np.maximum(self.point.value, 1e-300)))
        size = f"The excess loss may be as large as {excess:.1e}. " if excess < 1 else ""
        if self.stalled:
            return f"{size}Rounding keeps the fit from getting closer: raise tol, or drop collinear columns."
        return f"{size}It is still falling: raise max_iter, or add a small ridge penalty with alpha."

    def path(self) -> np.ndarray | None:
        return None if self._path is None else np.array(self._path)


def admissible(geometry: Geometry, theta: np.ndarray) -> np.ndarray:
    """`theta` less any part that the preconditioner's steps could never undo."""
    inverse = geometry.inverse
    if not isinstance(inverse, Factor) or inverse.complete or not theta.any():
        return theta
    exact = geometry.exact()
    return exact.inverse.solve(exact.curvature.through_rows(theta))


class Conjugate(Bounded):
    """Each epoch is one pass, at a trial point. The change in the gradient gives the exact best step.

    With the exact curvature a step lands on the optimum but for rounding, and later steps refine it."""

    def __init__(
        self,
        objective: Objective,
        geometry: Geometry,
        targets: slice,
        start: np.ndarray | None = None,
        keep_path: bool = False,
        polish: bool = False,
    ) -> None:
        """With no `start`, it starts from the sample's own solution. `polish` goes on to full precision."""
        super().__init__(objective, geometry, targets, keep_path)
        rows, geometry = objective.rows, self.geometry
        self._precise = polish and rows.size.rows * (rows.basis.size - 1) <= SMALL_CELLS
        self._polished = False
        self._direction: np.ndarray | None = None
        self.baseline = geometry.baseline[targets]
        self.gap = np.full(len(self.baseline), np.inf)
        slope = geometry.slope_at_level()
        if start is None and slope is not None:
            self.theta = geometry.level()[targets] - geometry.inverse.solve(slope[targets])
        else:
            self.theta = geometry.level()[targets] if start is None else admissible(geometry, start)
            self.point = objective.checked_at(self.theta)
            self._restart()

    @property
    def _is_exact(self) -> bool:
        return self.geometry.step == 1 and isinstance(self.geometry.inverse, Factor)

    def _restart(self) -> None:
        if self.geometry.misses(self.point.gradient):
            self.geometry = self.geometry.exact()
        step = self.geometry.inverse.solve(self.point.gradient)
        self._direction, self._size = -step, np.vecdot(step, self.point.gradient)
        self._trial, self._blur = np.ones(len(step)), np.ones(len(step))
        self._coefficients: list[tuple[np.ndarray, np.ndarray]] = []
        self.gap = self._bound()

    def advance(self, most: int, tol: float | None) -> Epochs:
        if self.stalled:
            return self._arrive(0.0)
        if self._is_exact:
            self._refine()
            return self._arrive(1.0)
        if self._direction is None or self._blur.max() > 1e4:
            self.point = self.objective.checked_at(self.theta)
            self._restart()
            return self._arrive(1.0)
        return self._arrive(self._conjugate_step(self._direction, tol))

    def _refine(self) -> None:
        theta = self.theta if self._direction is None else self.theta + self._direction
        inverse = self.geometry.inverse
        assert isinstance(inverse, Factor)
        if self._direction is None and not (self.updates or self._precise) and inverse.error < 1e-8:
            point = self._first_point(theta)
        else:
            point = self.objective.checked_at(theta, None, self._precise)
        step = inverse.solve(point.gradient)
        fall = np.vecdot(step, point.gradient) / 2
        gap = fall * (10 * inverse.error) ** 2
        if self._direction is None and self.updates and not (gap < self.gap / 4).any():
            self.stalled, gap = True, fall
        self._polished = self.stalled or bool(
            (inverse.error * abs(step).max(1) <= EPS * abs(theta).max(1)).all()
        )
        value = np.maximum(point.value - fall, 0)
        self.point = Point(theta - step, value, value, point.slack, 0 * step)
        self.gap, self._direction = gap, None

    def _conjugate_step(self, direction: np.ndarray, tol: float | None) -> float:
        before, move = self.point, self._trial[:, None] * direction
        trial = self.objective.checked_at(before.theta + move)
        change = trial.gradient - before.gradient
        curve = np.vecdot(change, move)
        # Where rounding has swamped the curvature, stay.
        length = np.divide(
            -np.vecdot(before.gradient, move), curve, out=np.zeros_like(curve), where=curve > 0
        )
        gradient = before.gradient + length[:, None] * change
        value = np.maximum(trial.value - (1 - length) ** 2 * curve / 2, 0)
        self.point = Point(before.theta + length[:, None] * move, value, value, trial.slack, gradient)
        self._blur = abs(1 - length) * self._blur + abs(
            length
        )  # how far interpolation has grown rounding errors

        step = self.geometry.inverse.solve(gradient)
        size, rate = np.vecdot(step, gradient), length * self._trial
        turn = np.divide(size, self._size, out=np.zeros_like(size), where=self._size > 0)
        self._coefficients.append((rate, turn))
        self._direction, self._size = turn[:, None] * direction - step, size
        self._trial = np.where(rate > 0, rate, 1.0)
        self.gap, self.theta = self._bound(), self.point.theta
        if self.geometry.step > 1 and self._too_slow(turn, tol):
            self.geometry = self.geometry.exact()
            self._restart()
        elif self.geometry.step == 1 and self._matrix_pays() and not self.within(tol or 1e-10):
            self.geometry = self.geometry.in_full()
            self._restart()
        elif self.geometry.step == 1:
            self.stalled = bool(((curve <= 0) | (self.gap <= self.resolution())).all())
        return float(rate[0])

    def _too_slow(self, turn: np.ndarray, tol: float | None) -> bool:
        """Whether the sample misled, so that the full Gram matrix is now the shorter way."""
        allowed = (tol or 1e-10) * self.scale() + self.resolution()
        if not (short := self.gap > allowed).any():
            return False
        rate, size = float(turn[short].max()), self.objective.rows.size
        passes = np.log(np.min(allowed[short] / self.gap[short])) / np.log(rate)
        one_pass = size.pass_time + self.objective.rows.visit_time
        return not (rate < 0.25 and passes * one_pass < size.gram_time + 3 * one_pass)

    def _matrix_pays(self) -> bool:
        """Whether steps without the Gram matrix have by now cost as much as forming and factoring it."""
        rows = self.objective.rows
        passes = (rows.size.gram_time + 0.03 * rows.basis.size**3) / (
            rows.size.pass_time + rows.visit_time + 2e5
        )
        return holds_matrix(rows) and self.updates >= min(passes, 500)

    def _bound(self) -> np.ndarray:
        """J − J* = gᵀH⁻¹g/2, with H replaced by something smaller."""
        inverse = self.geometry.inverse
        if not isinstance(inverse, Diagonal):
            return np.asarray(self._size / (2 * self.geometry.share))
        gap = np.where(self._size > 0, np.inf, 0.0)
        if self._coefficients:
            gap = np.minimum(gap, self._size / 2 * _RITZ_MARGIN / self._smallest_eigenvalues())
        if (
            penalty := self.objective.penalty
        ).l2:  # the ridge alone is a curvature that no direction is below
            ridge = Diagonal(inverse.means, np.concatenate([inverse.inverse[:1], 1 / penalty.l2_weights[1:]]))
            gap = np.minimum(gap, np.vecdot(ridge.solve(self.point.gradient), self.point.gradient) / 2)
        return gap

    def _smallest_eigenvalues(self) -> np.ndarray:
        """Of the preconditioned curvature, as far as the steps have explored it (Lanczos)."""
        from scipy.linalg import eigvalsh_tridiagonal

        smallest = []
        for rates, turns in np.array(self._coefficients).transpose(2, 1, 0):
            rates = np.where(rates > 0, rates, 1.0)
            diagonal, beside = 1 / rates, np.sqrt(abs(turns[:-1])) / rates[:-1]
            diagonal[1:] += turns[:-1] / rates[:-1]
            smallest.append(eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0])
        return np.asarray(np.clip(smallest, EPS, 1.0))

    def settled(self, tol: float) -> bool:
        return (self._polished or not (self._precise and self._is_exact)) and self.within(tol)
