"""A primal-dual interior-point method for a sum of hinges, with Mehrotra's corrector.

It minimises Σ max(lowᵢ·zᵢ, highᵢ·zᵢ) plus a convex quadratic, where z = B·θ − b. A row of the table gives a
hinge for each kink of its loss, and an L1 penalty or a bound gives one for each term. For quantile regression
this is the Frisch-Newton method of Portnoy and Koenker (1997).

Each z is split into parts u − v that are positive. The dual variable ψ is the hinge's slope, with the room
s = high − ψ above it and t = ψ − low below. At the optimum, Bᵀψ cancels the quadratic's gradient, and
u·s = v·t = 0. Each step is Newton's toward u·s = v·t = μ for a smaller μ, and takes one weighted Hessian.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads `linalg` when it is first used, and so not to predict

from gradfit.kernels import barrier
from gradfit.kernels.loss import GRADIENT
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.iterative import solve_roughly
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.preconditioner import Negligible, Preconditioner
from gradfit.linalg.quadratic import Quadratic
from gradfit.linalg.structure import PASS_OVERHEAD, Structure, direct_time
from gradfit.linalg.system import EPS, Products
from gradfit.problem.loss import SQUARED, Hinge
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import MemoryRows

# A bound is a hinge that is infinitely steep below 0. Its room below the slope is this many times that above.
_BOUND_STEEPNESS = 1e50
# A step stops short of the boundary by this share at first, and by less as the gap closes (Mehrotra, 1992).
_FIRST_SHORTFALL, _LEAST_SHORTFALL = 0.02, 1e-4
# A start knows little of the zeros, and takes a third fewer steps from this far further in.
_PENALISED_START = 5
_MOST_STEPS = 300  # ten times what a hard problem takes
_LEAST_FALL = 1e-18  # of the gap, beyond which doubles hold nothing more
# Steps in which the gap has not halved. They count once it has fallen to this share: before that, an extreme
# quantile can need dozens of short steps.
_MOST_IDLE_STEPS, _UNDER_WAY = 20, 1e-3
# Gondzio's correctors (1996) save about a fifth of the steps, at one more solve each. So they are used where
# the factor costs as much as this many passes.
_CENTRINGS, _COSTLY_FACTOR = 2, 20
# A corrector looks a little beyond the feasible length, and pulls the products there to within a factor of
# their target.
_LOOK_FACTOR, _LOOK_BEYOND, _CENTRED_WITHIN = 1.5, 0.2, 10
_MOST_REFINEMENTS = 3  # each gains as many digits as the factor has
_SUM_ROUNDING = 16 * EPS  # of the sizes that a long sum adds up
_VANISHED = 1e-4  # of a typical residual: a term that adds less to the predictions may be on its way to 0
_INNER_FALL, _MOST_INNER_STEPS = 1e-20, 1000  # for conjugate gradients, where the Hessian has no factor


@dataclass(frozen=True)
class HingeRows:
    """The rows' part of the problem: their loss, summed and divided by `divisor`."""

    rows: MemoryRows  # on the host, with one target, and all of positive weight
    hinges: tuple[Hinge, ...]
    divisor: float
    structure: Structure

    @property
    def has_costly_factor(self) -> bool:
        solve_time = self.rows.size.pass_time + PASS_OVERHEAD
        return direct_time(self.rows, self.structure) > _COSTLY_FACTOR * solve_time

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest slope of every hinge."""
        block = self.rows.block
        weight = (np.ones(block.n_rows) if block.weight is None else block.weight) / self.divisor
        low = np.concatenate([hinge.low * weight for hinge in self.hinges])
        return low, np.concatenate([hinge.high * weight for hinge in self.hinges])

    def longest_move(self, mean_loss: float) -> float:
        """The most that two fits can differ by in the mean over rows, if neither has a larger mean loss."""
        first, last = self.hinges[0], self.hinges[-1]
        return last.at - first.at + 2 * mean_loss / min(-first.low, last.high)

    def arguments(self, theta: np.ndarray) -> np.ndarray:
        """Return z."""
        residuals = self.rows.block.predict(theta[None])[0] - self.rows.block.y[0]
        return np.concatenate([residuals - hinge.at for hinge in self.hinges])

    def changes(self, step: np.ndarray) -> list[np.ndarray]:
        """Return B·step, hinge by hinge."""
        return [self.rows.block.predict(step[None])[0]] * len(self.hinges)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        return values if len(self.hinges) == 1 else values.reshape(len(self.hinges), -1).sum(0)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """Return Bᵀ·slopes.

        That is minus the gradient of the squared loss at 0, with the slopes as targets."""
        block = self.rows.block.with_columns(y=self._by_row(slopes)[None], weight=None)
        return -block.evaluate(np.zeros((1, block.basis.size)), SQUARED)[0, GRADIENT:]

    def hessian(self, weights: np.ndarray) -> Hessian:
        """Return Bᵀ·diag(weights)·B."""
        by_row = self._by_row(weights)
        return measure_hessian(self.rows.reweighted(lambda _: by_row), self.structure, 1.0)


class _Direction(NamedTuple):
    step: np.ndarray  # of θ
    changes: np.ndarray  # of u, v and ψ
    drifts: np.ndarray  # the changes that u and v would have if ψ stayed as it is
    primal_limit: float  # the length at which u or v reaches 0
    dual_limit: float  # and s or t


class _Metric(NamedTuple):
    """The matrix M of `InteriorPoint._imbalance_cost`, and the objective's size for which it was made."""

    inverse: Preconditioner
    diagonal: np.ndarray  # infinite for a parameter that cannot move
    scale: float


class InteriorPoint:
    """The iterates. The hinges of the rows come first, and then those of the terms."""

    complementarity: float  # Σ u·s + v·t, which is the duality gap but for rounding
    _iterate: np.ndarray  # u, v, s and t, as rows
    _high: np.ndarray  # each hinge's greatest slope
    _n_row_hinges: int

    def __init__(
        self,
        rows: HingeRows | None,
        quadratic: Quadratic | None,
        penalty: Penalty,
        table_hessian: Hessian,
        theta: np.ndarray,
        scale: float,
        residual: float,
    ) -> None:
        """`table_hessian` is the mean AᵀWA. `scale` is about how far the objective has to fall from `theta`,
        and `residual` about how far the predictions have to move."""
        self._rows, self._quadratic, self._penalty = rows, quadratic, penalty
        self._table_hessian, self._residual = table_hessian, residual
        system = table_hessian.system(penalty)
        self._free, self._spread = system.free, system.spread
        self._terms = np.zeros(0, np.intp) if penalty.smooth else 1 + np.flatnonzero(self._free[1:])
        self.theta = theta * self._free
        if penalty.basis.precision is not None:
            self._settle_rank()
        self._start(scale if penalty.smooth else _PENALISED_START * scale)
        self._first_complementarity = self._last_halved_to = self.complementarity
        self._n_steps = self._n_idle = 0
        self._has_costly_factor = bool(rows and rows.has_costly_factor)
        no_weights = np.zeros(len(self._terms))
        self._term_weights = self._earlier_term_weights = no_weights
        self._solve: Products | None = None  # the last step's normal equations, and its weights
        self._weights = np.zeros(0)
        self._metric: _Metric | None = None

    def _settle_rank(self) -> None:
        """Apply the data's precision once, to the table, and hold still the columns that it makes dependent.

        The steps' weights come to differ so widely that they would make real directions look like its
        rounding. Under a penalty or a bound nothing is held, since those depend on every coefficient."""
        penalty = self._penalty
        null = None if penalty.shrinks else self._table_hessian.preconditioner(penalty).known_null
        if null is not None:
            standardised = null * self._spread[:, None]
            order = scipy.linalg.qr(standardised.T, mode="r", pivoting=True, check_finite=False)[1]
            self._free = self._free.copy()
            self._free[order[: null.shape[1]]] = False
        self._penalty = penalty.in_basis(replace(penalty.basis, precision=None))

    def _start(self, scale: float) -> None:
        """Start on the central path's own condition: every u·s and v·t is the same share of `scale`."""
        terms, l1 = self._terms, self._penalty.l1_weights[self._terms]
        low, high = self._rows.limits() if self._rows else (np.zeros(0), np.zeros(0))
        self._n_row_hinges, self._high = len(low), np.concatenate([high, l1])
        if len(low):  # with uneven weights, share `scale` among the effective number of rows
            shares = (high - low) / (high - low).sum()
            scale *= len(shares) * float(shares @ shares)
        product, term_ranges = scale / len(self._high), 2 * l1
        if self._penalty.positive:  # move off the bounds, together by about the typical residual
            spread = np.where(self._spread[terms] > 0, self._spread[terms], 1.0)
            offset = self._residual / spread / np.sqrt(len(terms))
            self.theta[terms] = np.maximum(self.theta[terms], 0) + np.minimum(offset, product / l1)
            # A bound's slope has no lower limit, so its range need only dwarf its room above, product / θ.
            term_ranges = _BOUND_STEEPNESS * product / self.theta[terms]
        # Solve product/s − product/t = z, where s + t is the range of the slope.
        ranges, z = np.concatenate([high - low, term_ranges]), self._arguments(self.theta)
        ratio = abs(z) / product * ranges
        nearer = ranges * (2 / (2 + ratio + np.hypot(2, ratio)))
        above, below = np.where(z > 0, nearer, ranges - nearer), np.where(z > 0, ranges - nearer, nearer)
        self._iterate = np.array([product / above, product / below, above, below])
        self._no_predictor = np.zeros((3, len(z)))
        self.complementarity = 2 * len(z) * product

    def step(self) -> float:
        """Take a step, and return its length. It is 0 if the method can get no further."""
        exhausted = self.complementarity < _LEAST_FALL * self._first_complementarity
        if exhausted or self._n_steps >= _MOST_STEPS or self._n_idle >= _MOST_IDLE_STEPS:
            return 0.0
        iterate, n_products = self._iterate, 2 * len(self._high)
        self._weights, slopes, drifts = barrier.eliminate(iterate, self._high, 0.0, self._no_predictor)
        self._solve = self._normal_equations(self._weights)

        # The predictor aims at μ = 0. How far it gets decides the corrector's μ.
        predictor = self._direction(slopes, drifts)
        lengths = self._lengths(predictor, 0.0)
        reached = barrier.advance(iterate, predictor.changes, *lengths, False)
        target = min(reached / self.complementarity, 1.0) ** 3 * self.complementarity / n_products
        direction = self._direction(*barrier.eliminate(iterate, self._high, target, predictor.changes)[1:])
        for _ in range(_CENTRINGS if self._has_costly_factor else 0):
            centred = self._centred(direction, target)
            if sum(self._lengths(centred, 0.0)) <= sum(self._lengths(direction, 0.0)):
                break
            direction = centred
        if not np.isfinite(direction.step).all():
            return 0.0

        progress = self.complementarity / self._first_complementarity
        primal, dual = self._lengths(direction, min(max(progress, _LEAST_SHORTFALL), _FIRST_SHORTFALL))
        self.complementarity = barrier.advance(iterate, direction.changes, primal, dual, True)
        self.theta = self.theta + primal * direction.step

        self._n_steps += 1
        self._n_idle += progress < _UNDER_WAY
        if self.complementarity < self._last_halved_to / 2:
            self._last_halved_to, self._n_idle = self.complementarity, 0
        return primal

    def _direction(self, slopes: np.ndarray, drifts: np.ndarray) -> _Direction:
        """Solve the normal equations for what `barrier.eliminate` gave."""
        assert self._solve
        step = self._solve(self._transposed_product(slopes) + self._smooth_gradient())
        changes, primal, dual = barrier.back_substitute(
            self._iterate, self._weights, drifts, self._product(step)
        )
        return _Direction(step, changes, drifts, primal, dual)

    def _centred(self, direction: _Direction, target: float) -> _Direction:
        """Gondzio's corrector: look further than a direction can go, and pull the products u·s and v·t that
        would lie far from `target` there back toward it."""
        primal, dual = np.minimum(np.array(self._lengths(direction, 0.0)) * _LOOK_FACTOR + _LOOK_BEYOND, 1.0)
        parts, rooms = self._iterate[:2], self._iterate[2:]
        part_changes, room_changes = direction.changes[:2], np.outer([-1, 1], direction.changes[2])
        products = (parts + primal * part_changes) * (rooms + dual * room_changes)
        pulls = np.clip(products, target / _CENTRED_WITHIN, target * _CENTRED_WITHIN) - products
        drifts = direction.drifts + np.maximum(pulls, -target * _CENTRED_WITHIN) / rooms
        return self._direction(self._high - rooms[0] - self._weights * (drifts[0] - drifts[1]), drifts)

    def _lengths(self, direction: _Direction, shortfall: float) -> tuple[float, float]:
        """The primal and the dual step's length.

        Curvature ties θ to the dual condition, and so makes them one."""
        primal, dual = direction.primal_limit, direction.dual_limit
        if self._penalty.l2 or (self._quadratic and self._quadratic.hessian):
            primal = dual = min(primal, dual)
        return min(primal * (1 - shortfall), 1.0), min(dual * (1 - shortfall), 1.0)

    def _on_terms(self, values: np.ndarray) -> np.ndarray:
        """Spread a value for each term's hinge over all the parameters."""
        spread = np.zeros(len(self.theta))
        spread[self._terms] = values
        return spread

    def _arguments(self, theta: np.ndarray) -> np.ndarray:
        """z = B·θ − b"""
        return np.concatenate([self._rows.arguments(theta) if self._rows else [], theta[self._terms]])

    def _product(self, step: np.ndarray) -> np.ndarray:
        """B·step"""
        return np.concatenate([*(self._rows.changes(step) if self._rows else []), step[self._terms]])

    def _transposed_product(self, slopes: np.ndarray) -> np.ndarray:
        """Bᵀ·slopes"""
        of_terms = self._on_terms(slopes[self._n_row_hinges :])
        return of_terms + self._rows.gradient(slopes[: self._n_row_hinges]) if self._rows else of_terms

    def _smooth_gradient(self) -> np.ndarray | float:
        ridge = self._penalty.ridge_gradient(self.theta)
        return ridge + self._quadratic.at(self.theta[None])[1][0] if self._quadratic else ridge

    def _normal_equations(self, weights: np.ndarray) -> Products:
        """Return the function from a gradient to the Newton step, for Bᵀ·diag(weights)·B + curvature."""
        self._earlier_term_weights, self._term_weights = self._term_weights, weights[self._n_row_hinges :]
        hessian = self._quadratic.hessian if self._quadratic else None
        if self._rows:
            of_rows = self._rows.hessian(weights[: self._n_row_hinges])
            hessian = of_rows + hessian if hessian else of_rows
        assert hessian
        damping = self._on_terms(self._term_weights) if len(self._terms) else None
        preconditioner = hessian.preconditioner(self._penalty, self._free, damping)
        if preconditioner.inverts:
            return lambda gradient: -preconditioner.solve(gradient)
        products = hessian.system(self._penalty, self._free, damping).products
        return lambda gradient: (
            -solve_roughly(products, preconditioner.solve, gradient, _INNER_FALL, _MOST_INNER_STEPS)
        )

    def refine_and_bound(self, scale: float, enough: float) -> float:
        """Bound how far the objective at `theta` lies above its minimum. `scale` is the objective's size.

        Rounding in the steps leaves the primal and the dual condition a little off. Unless that adds less
        than `enough` to the bound, they are refined first, which may move `theta` by a hair."""
        cost = self._refine_dual(scale, enough)
        gap = self._hinge_gap()
        if self._solve and gap > self.complementarity + enough:
            self._refine_primal(gap)
            cost, gap = self._refine_dual(scale, enough), self._hinge_gap()
        # `cost` holds only near the optimum, and a gap as large as the objective shows that θ is far off.
        return gap + cost if gap + cost < scale else np.inf

    def _hinge_gap(self) -> float:
        """How far the hinges at `theta` lie above their tangents of slope ψ."""
        z = self._arguments(np.maximum(self.theta, self._penalty.lower_bounds))
        above, below = self._iterate[barrier.ROOM_ABOVE], self._iterate[barrier.ROOM_BELOW]
        return float(np.maximum(above * z, -below * z).sum())

    def _refine_primal(self, gap: float) -> None:
        """Bring z back to u − v, from which long steps along a weak direction let it drift, if that helps."""
        assert self._solve
        before = self.theta
        parts = self._iterate[barrier.POSITIVE_PART] - self._iterate[barrier.NEGATIVE_PART]
        drift = self._arguments(before) - parts
        self.theta = before + self._solve(self._transposed_product(self._weights * drift))
        if not self._hinge_gap() < gap:
            self.theta = before

    def _refine_dual(self, scale: float, enough: float) -> float:
        """Return what the imbalance that is left may cost."""
        above, below = self._iterate[barrier.ROOM_ABOVE], self._iterate[barrier.ROOM_BELOW]
        for refinements_left in range(_MOST_REFINEMENTS, -1, -1):
            imbalance, cost = self._dual_imbalance(), 0.0
            if imbalance is None:
                break
            can_refine = refinements_left and self._solve
            if not (can_refine and self._has_costly_factor):  # pricing it takes a factor of its own
                cost = self._imbalance_cost(imbalance, scale)
                if cost <= enough or not can_refine:
                    break
            assert self._solve
            step = self._solve(imbalance)
            change = np.clip(self._weights * self._product(step), -below / 2, above / 2)
            above -= change
            below += change
            self.theta = self.theta + step
        return cost

    def _dual_imbalance(self) -> np.ndarray | None:
        """What the dual condition misses by, which is a gradient; or None if that is only rounding."""
        imbalance = self._transposed_product(self._slopes) + self._smooth_gradient()
        is_rounding = abs(imbalance) <= self._imbalance_rounding()
        return None if is_rounding[self._free].all() else imbalance

    @property
    def _slopes(self) -> np.ndarray:
        """Each hinge's slope ψ in the dual solution."""
        return np.asarray(self._high - self._iterate[barrier.ROOM_ABOVE])

    def _imbalance_rounding(self) -> np.ndarray:
        """How far the rounding of its sums may put each entry of the dual condition off."""
        row_slopes = np.maximum(abs(self._high), abs(self._slopes))[: self._n_row_hinges].sum()
        sizes = row_slopes * np.sqrt(self._table_hessian.moments[1]) + abs(self._smooth_gradient())
        return np.asarray(_SUM_ROUNDING * (sizes + self._penalty.l1_weights))

    def _imbalance_cost(self, imbalance: np.ndarray, scale: float) -> float:
        """How far an imbalance g could lower the objective, which is g·δ for the move δ to the optimum.

        Let M be the table's Hessian times scale / residual², plus the ridge, plus l1² / scale on the
        diagonal. A move that changes the rows by a typical residual, and the penalty by no more than `scale`,
        has δᵀMδ ≤ `scale`, and so costs at most √(gᵀM⁻¹g · scale). But a few rows can move much further,
        above all if they are light. Solving with M turns g into an error in each row's slope, and that costs
        at most the largest error times the rows' mean move. The first `scale` serves, since it only falls."""
        if self._metric is None:
            damping = self._penalty.l1_weights**2 / scale if self._penalty.l1 else None
            hessian = self._table_hessian.scaled(scale / self._residual / self._residual)
            system = hessian.system(self._penalty, self._free, damping)
            diagonal = np.where(system.free, hessian.moments[1] + system.ridge, np.inf)
            self._metric = _Metric(hessian.form.factor(system), diagonal, scale)
        inverse, diagonal, scale = self._metric
        rounding = float((self._imbalance_rounding() ** 2 / diagonal).sum())
        step, gap = inverse.newton_step(imbalance, Negligible(of_sums=rounding, in_all=rounding))
        of_typical_move = float(np.sqrt(2 * gap) * np.sqrt(scale))
        if not self._rows:
            return of_typical_move
        largest_error = abs(self._rows.changes(step)[0]).max() / self._residual * (scale / self._residual)
        return max(of_typical_move, float(largest_error) * self._rows.longest_move(scale))

    def penalty_slopes(self) -> np.ndarray:
        """The slope that the L1 penalty and the bounds have at each parameter, by the dual solution."""
        return self._on_terms(self._slopes[self._n_row_hinges :])

    def with_exact_zeros(self) -> np.ndarray:
        """Return θ, with 0 for the coefficients that are on their way there.

        Their hinges' weights grow like 1/μ, while those of the others fall like μ (Tapia's indicator)."""
        terms, theta = self._terms, np.asarray(np.maximum(self.theta, self._penalty.lower_bounds))
        slight = abs(theta[terms]) * self._spread[terms] <= _VANISHED * self._residual
        theta[terms[slight & (self._term_weights > self._earlier_term_weights)]] = 0.0
        return theta
