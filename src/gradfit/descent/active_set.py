"""The minimum of a quadratic model of the loss, plus the L1 penalty, within the bounds.

The *active set* is the coefficients that are not 0. The minimum is reached when they are at their best, and
no coefficient outside the set violates the KKT conditions.

Where the Hessian's entries are at hand, `follow_path` finds it. Where they are not, proximal gradient steps
let coefficients in. Then, and where the active terms are too nearly collinear for a plain factor, Newton
steps with the Hessian's own preconditioner set the coefficients, and stop where one reaches 0 and leaves.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.descent.interior_point import InteriorPoint
from gradfit.kernels.active_set import KKT_TOLERANCE, follow_path
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.iterative import solve_roughly
from gradfit.linalg.low_rank import LowRankForm
from gradfit.linalg.preconditioner import (
    LEFTOVER_ALLOWANCE,
    NO_ROUNDING,
    Negligible,
    NewtonStep,
    Preconditioner,
)
from gradfit.linalg.quadratic import Quadratic
from gradfit.linalg.structure import Kind
from gradfit.problem.penalty import Penalty

_FEW_TERMS = 128  # to hand all of them to the kernel costs less than choosing some
_WIDE, _LARGE_FACTOR = 2, 512  # active terms for each row, and in all: the factor then leaves the cache
_MOST_ROUNDS = 200  # in each of which the working set can double
# If every active term has this share of its square to itself, a plain factor leaves ten digits of a step.
_SOUND_PIVOT = 1e-6
_ROUNDS_THROUGH_ROWS = 3  # where every product with the Hessian is a pass, the model is soon worth renewing
_SPARSE_NEWTON_STEPS = 30  # about what the interior-point method takes, which is the alternative
_FLAT_PENALTY = 1e-9  # along a null direction, a relative slope of the penalty that is only rounding
_SHORTER_STEPS = (1.0, 0.25, 0.0625)  # to try, before stopping at the first coefficient that reaches 0
_MOST_BACKTRACKS = 20  # by a quarter each: down to 1e-12
_INNER_FALL, _MOST_INNER_STEPS = 1e-4, 100  # for conjugate gradients: two digits of a step are enough
_INTERIOR_FALL = 1e-13  # of the duality gap, after which the interior-point method's zeros are plain to see


class ModelMinimum(NamedTuple):
    theta: np.ndarray
    move: np.ndarray  # to there. Under a smooth penalty it has digits that `theta` is too large to keep.
    fall: float  # of the model, from where it was made
    gap: float  # a bound on how far it can fall in all; infinite if there is no evidence


def minimise_model(
    hessian: Hessian,
    penalty: Penalty,
    theta: np.ndarray,
    gradient: np.ndarray,
    negligible: Negligible = NO_ROUNDING,
    preconditioner: Preconditioner | None = None,
) -> ModelMinimum:
    """Minimise gradient·δ + δᵀ·M·δ/2 + l1·|theta + δ| for one target, where M is the Hessian plus the ridge.

    Pass M's `preconditioner` if it has been made already."""
    if penalty.smooth:
        preconditioner = preconditioner or hessian.preconditioner(penalty)
        step, gap = _newton_step(hessian, penalty, preconditioner, gradient, negligible)
        return ModelMinimum(theta - step, -step, float(gradient @ step) / 2, float(gap))

    model = _ActiveSet(hessian, penalty, theta, gradient, negligible)
    solved = model.minimise()
    # If the active set did not settle, or the model rose from within the bounds, try again from an
    # interior-point solution.
    fall = model.fall
    is_sound = solved and (fall >= -negligible.in_all or (theta < penalty.lower_bounds).any())
    if hessian.form.complete and not is_sound:
        other = _ActiveSet(hessian, penalty, theta, gradient, negligible)
        other.move_to(_by_interior_point(hessian, penalty, theta, gradient))
        if other.minimise() or other.fall > fall:
            model, fall = other, other.fall
    if hessian.form.complete:
        return ModelMinimum(model.x, model.x - theta, fall, abs(fall) if model.proven else np.inf)
    # An incomplete form proves no minimum, so the fall is bounded by what the start violates.
    violations = penalty.shortest_subgradient(theta, gradient)
    gap = hessian.preconditioner(penalty).newton_step(violations, negligible).gap
    return ModelMinimum(model.x, model.x - theta, fall, float(gap))


def _newton_step(
    hessian: Hessian,
    penalty: Penalty,
    preconditioner: Preconditioner,
    gradient: np.ndarray,
    negligible: Negligible,
) -> NewtonStep:
    """Solve with the preconditioner or, if it is only a rough one, by conjugate gradients."""
    step, gap = preconditioner.newton_step(gradient, negligible)
    if preconditioner.inverts:
        return NewtonStep(step, gap)
    products = hessian.system(penalty).products
    return NewtonStep(
        solve_roughly(products, preconditioner.solve, gradient, _INNER_FALL, _MOST_INNER_STEPS), gap
    )


def _by_interior_point(
    hessian: Hessian, penalty: Penalty, theta: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """Find the active set where very many coefficients must reach 0, each at its own step length."""
    squares = hessian.moments[1]
    violations = penalty.shortest_subgradient(theta, gradient)
    scale = float(
        np.sum(violations[squares > 0] ** 2 / squares[squares > 0]) + penalty.l1_weights @ abs(theta)
    )
    smooth = Quadratic(theta[None], np.zeros(1), (gradient - penalty.ridge_gradient(theta))[None], hessian)
    solver = InteriorPoint(None, smooth, penalty, hessian, theta, scale, np.sqrt(scale / squares[0]))
    while solver.complementarity > _INTERIOR_FALL * scale and solver.step():
        pass
    return solver.with_exact_zeros()


def arrivals(x: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """How far along `direction` each coefficient reaches 0. The intercept never counts."""
    closing = np.sign(x) * direction < 0
    closing[0] = False
    return np.asarray(np.divide(-x, direction, out=np.full(len(x), np.inf), where=closing))


class _ActiveSet:
    """The coefficients `x`, and the smooth part's gradient there, `slope`."""

    def __init__(
        self,
        hessian: Hessian,
        penalty: Penalty,
        theta: np.ndarray,
        gradient: np.ndarray,
        negligible: Negligible,
    ) -> None:
        self._hessian, self._penalty = hessian, penalty
        self._l1, self._negligible = penalty.l1_weights, negligible
        self.x, self.slope = self._start = theta, gradient
        self.proven = False  # whether `x` is known to be the minimum
        self._free, self._multiply = hessian.system(penalty).free, hessian.times
        self._has_entries = hessian.form.structure.kind in (Kind.DENSE, Kind.LOW_RANK)
        self._solved = False  # whether the last Newton step was proven to be the minimum on its active set
        if theta[~self._free].any():
            self.move_to(theta * self._free)

    @cached_property
    def _means(self) -> np.ndarray:
        """How far the intercept moves against each coefficient, if it follows them."""
        sums, squares = self._hessian.moments
        means = sums / squares[0] if self._free[0] else np.zeros(len(sums))
        means[0] = 0.0
        return np.asarray(means)

    @cached_property
    def _per_curvature(self) -> np.ndarray:
        """One over the curvature along each coefficient, with the intercept following."""
        sums, squares = self._hessian.moments
        curvatures = squares - self._means * sums + self._penalty.l2_weights
        return np.asarray(
            np.divide(1, curvatures, out=np.zeros(len(sums)), where=self._free & (curvatures > 0))
        )

    @property
    def fall(self) -> float:
        """How far the model has fallen since the start."""
        start, slope = self._start
        return -float((slope + self.slope) @ (self.x - start) / 2 + self._l1 @ (abs(self.x) - abs(start)))

    def minimise(self) -> bool:
        """Return whether the minimum was reached."""
        if self._has_entries:
            n_rounds, n_newton_steps = _MOST_ROUNDS, _MOST_ROUNDS * len(self.x)
        elif self._hessian.form.complete:
            n_rounds = n_newton_steps = _SPARSE_NEWTON_STEPS
        else:
            n_rounds, n_newton_steps = _ROUNDS_THROUGH_ROWS, 2 * _ROUNDS_THROUGH_ROWS
        sets_seen = set()
        for _ in range(n_rounds):
            if self._has_entries and not self._is_wide():
                at_best = self._minimise_over_working_set()
            else:
                at_best = False
                self._proximal_gradient_step()
            while not (at_best or self._step_within_set()):
                if (n_newton_steps := n_newton_steps - 1) <= 0:
                    return False
            # The same set twice means that what violations there are cannot be acted on: they are rounding.
            if not self._is_violated() or (signs := np.sign(self.x).astype(np.int8).tobytes()) in sets_seen:
                self.proven = self._solved
                return self.proven
            sets_seen.add(signs)
        return False

    def _is_wide(self) -> bool:
        """Whether a ridge keeps far more terms active than there are rows, whose kernel is then quicker."""
        form = self._hessian.form
        if not (isinstance(form, LowRankForm) and self._penalty.l2):
            return False
        return bool(np.count_nonzero(self.x) > max(_WIDE * len(form.root), _LARGE_FACTOR))

    def _pulls(self) -> np.ndarray:
        """How hard the loss pulls each coefficient in a direction that it may take."""
        slope = self.slope - self._means * self.slope[0]  # as it will be once the intercept has moved
        return np.asarray(-slope if self._penalty.positive else abs(slope))

    def _is_violated(self) -> bool:
        """Whether the loss pulls on some zero coefficient harder than the penalty holds it."""
        violates = self._pulls() > self._l1 * (1 + KKT_TOLERANCE)
        return bool((violates & self._free & (self.x == 0))[1:].any())

    def _balances(self, slope: np.ndarray, step: np.ndarray) -> bool:
        """Whether a Newton step, before it is rounded, cancels a slope of the active coefficients.

        It does, except where the penalty has a slope along a null direction."""
        leftover = (slope - self._multiply(step) - self._penalty.ridge_gradient(step)) * (self.x != 0)
        return bool(leftover**2 @ self._per_curvature <= LEFTOVER_ALLOWANCE * self._negligible.of_sums)

    def move_to(self, x: np.ndarray, only_if_lower: bool = False) -> bool:
        """Move to `x`, and return whether that was done."""
        move = x - self.x
        change = self._multiply(move) + self._penalty.ridge_gradient(move)
        if only_if_lower and not (self.slope + change / 2) @ move + self._l1 @ (abs(x) - abs(self.x)) < 0:
            return False
        self.x, self.slope = x, self.slope + change
        return True

    def _minimise_over_working_set(self) -> bool:
        """Minimise over the active set and the terms that are pulled hardest.

        Return whether the factor was sound, so that the active coefficients are now at their best."""
        penalty, x, chosen = self._penalty, self.x.copy(), self._free
        if len(x) > _FEW_TERMS:
            chosen = x != 0
            room = max(np.count_nonzero(chosen), _FEW_TERMS)
            pulls = np.where(self._free & ~chosen, self._pulls() / penalty.units, -np.inf)[1:]
            chosen[1 + np.argsort(-pulls, kind="stable")[:room]] = chosen[0] = True
            chosen &= self._free
        working = chosen.nonzero()[0]
        slope = self.slope - penalty.ridge_gradient(x)
        minima, least_pivot = follow_path(
            matrix=self._hessian.form.submatrix(working),
            start=x[working],
            slopes=slope[working][None],
            units=penalty.units[working],
            strengths=np.array([[penalty.l1, penalty.l2]], float),
            positive=bool(penalty.positive),
            keeps_dependent=True,
        )
        x[working] = minima[0]
        self.move_to(x)
        self._solved = least_pivot > _SOUND_PIVOT and bool(np.isfinite(x).all())
        return self._solved

    def _proximal_gradient_step(self) -> None:
        """One step on all the coefficients at once, each scaled by its own curvature."""
        pull = self.slope - self._means * self.slope[0]
        for rate in 0.25 ** np.arange(_MOST_BACKTRACKS):
            x, threshold = self.x - rate * self._per_curvature * pull, rate * self._per_curvature * self._l1
            x = np.maximum(x - np.clip(x, -threshold, threshold), self._penalty.lower_bounds)
            x[0] -= (x - self.x) @ self._means
            if np.array_equal(x, self.x) or self.move_to(x, only_if_lower=True):
                return

    def _step_within_set(self) -> bool:
        """Go toward the minimum with the signs as they are.

        Return True if no coefficient reached 0 on the way."""
        active = self.x != 0
        active[0] = True
        preconditioner = self._hessian.preconditioner(self._penalty, movable=active)
        if preconditioner.weak and preconditioner.weak.n_resolved:
            self._multiply = self._hessian.precise_times
        if (
            preconditioner.null is not None
            and self._penalty.l1
            and self._leave_null_space(preconditioner.null)
        ):
            return False
        slope = self.slope + self._l1 * np.sign(self.x)
        step, gap = _newton_step(self._hessian, self._penalty, preconditioner, slope, self._negligible)
        lengths = arrivals(self.x, -step)
        if (first := lengths.min()) >= 1:
            self.move_to(self.x - step, only_if_lower=not preconditioner.inverts)
            has_unlisted_null = preconditioner.collinear and preconditioner.null is None
            self._solved = bool(np.isfinite(gap)) and (not has_unlisted_null or self._balances(slope, step))
            return True
        for length in _SHORTER_STEPS:  # let several reach 0 at once, if that pays
            if length > first:
                tried = np.where(lengths <= length, 0, self.x - length * step)
                if self.move_to(tried, only_if_lower=True):
                    return False
        self.move_to(np.where(lengths <= first, 0, self.x - first * step))
        return False

    def _leave_null_space(self, null: np.ndarray) -> bool:
        """Among collinear columns, make the moves that change no prediction and lower the penalty, each until
        a coefficient reaches 0. Return whether there were any."""
        x = self.x
        while null.shape[1]:
            sizes = self._l1 @ abs(null) + np.finfo(float).tiny
            slopes = (self._l1 * np.sign(x)) @ null / sizes
            if abs(slopes).max() < _FLAT_PENALTY:
                break
            direction = null @ (-slopes / sizes)
            lengths = arrivals(x, direction)
            leaving = int(lengths.argmin())
            x = np.where(lengths <= lengths[leaving], 0, x + lengths[leaving] * direction)
            pivot = int(np.argmax(abs(null[leaving]) / sizes))  # keep only the moves that leave it at 0
            null = np.delete(
                null - np.outer(null[:, pivot], null[leaving] / null[leaving, pivot]), pivot, axis=1
            )
            null[leaving] = 0.0
        return x is not self.x and self.move_to(x)
