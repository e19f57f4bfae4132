"""Separation: a direction along which some rows' losses fall for ever and none rises. Then J has no minimum.

Classes that a plane parts are separated (Albert and Anderson, 1984), and so is a level with no events.
Newton's steps soon point that way: they move such rows by about 1 in η each time, while the others settle. A
step becomes a proof once what it still does to those others has been projected away.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.descent.objective import Objective
from gradfit.linalg.iterative import solve_roughly
from gradfit.linalg.measure import measure_hessian
from gradfit.linalg.structure import Structure
from gradfit.problem.basis import Basis
from gradfit.problem.link import Link
from gradfit.problem.loss import Deviance, PerRow
from gradfit.rows.block import Block
from gradfit.rows.source import Rows
from gradfit.rows.sums import weighted

NO_OPTIMUM = "There is no optimum"  # how each warning of it begins

_CLEAR_MOVE = 0.25  # in η. A Newton step moves the nearest of the separated rows by 1.
_SETTLED_MOVE = 0.05  # the other rows' largest move, below which it is worth projecting away
_SETTLED_MARGIN = 4  # times that is still taken for the move of a row that is settling
_FAR_MOVE = 15.0  # from the start: a row that has gone so far has under a millionth of its curvature left
# What a projection leaves of the other rows' moves: a share of the largest move or, where nearly collinear
# terms cancel, of their sizes. It must never be too near to that move to tell them apart.
_ROUNDING, _TERM_ROUNDING, _MOST_ROUNDING = 1e-9, 1e-13, 1e-6
_MOST_PROJECTIONS = 3  # each refines the last
_INNER_FALL, _MOST_INNER_STEPS = 1e-12, 200  # where a projection is by conjugate gradients
_COUNTED_SHARE = 1e-6  # of the furthest row's move, which is more than rounding
_NOISE_SHARE = 1e-8  # of a parameter's. Far less, so that to drop such moves changes no row's count.


class Separation(NamedTuple):
    """A direction that separates."""

    direction: np.ndarray  # in which the furthest row moves by 1
    basis: Basis  # that it is in
    n_rows: int  # whose loss it takes to 0

    @property
    def raw(self) -> np.ndarray:
        """The direction in the raw terms, with exactly 0 for those that only rounding moves."""
        sizes = abs(self.direction)
        raw: np.ndarray = self.basis.to_raw(
            np.where(sizes > _NOISE_SHARE * sizes.max(), self.direction, 0)[None]
        )[0]
        raw[0] *= abs(raw[0]) > _COUNTED_SHARE * sizes.max()
        return raw


class _Moves(NamedTuple):
    """How far a direction moves the rows' η."""

    falling: float = 0.0  # the furthest, of those whose loss falls for ever that way
    other: float = 0.0  # the furthest of the rest
    n_falling: int = 0  # that move by more than some threshold

    def separates(self, direction: np.ndarray) -> bool:
        """Whether some rows clearly fall, and the others move only by rounding."""
        of_terms = min(_TERM_ROUNDING * float(abs(direction).sum()), _MOST_ROUNDING * self.falling)
        return self.falling >= _CLEAR_MOVE and self.other <= max(_ROUNDING * self.falling, of_terms)

    def merge(self, more: _Moves) -> _Moves:
        falling, other = max(self.falling, more.falling), max(self.other, more.other)
        return _Moves(falling, other, self.n_falling + more.n_falling)


def _falls(loss: Deviance, direction: np.ndarray, block: Block) -> PerRow:
    """How far each weighted row moves the way that its loss falls for ever. Other moves are negative."""
    change, way = block.predict(direction[None])[0], loss.falling_way(block.y[0])
    falls = block.xp.where(way == 0, -abs(change), way * change)
    return falls if block.weight is None else falls * (block.weight > 0)


def _moves(loss: Deviance, direction: np.ndarray, threshold: float, block: Block) -> _Moves:
    if not block.n_rows:
        return _Moves()
    falls = _falls(loss, direction, block)
    return _Moves(max(float(falls.max()), 0.0), max(-float(falls.min()), 0.0), int((falls > threshold).sum()))


def _least_falls(loss: Deviance, direction: np.ndarray, block: Block) -> np.ndarray:
    """The least of `_falls` among the weighted rows of class 1, and then of class 0."""
    if not block.n_rows:
        return np.full(2, np.inf)
    falls, y = _falls(loss, direction, block), block.y[0]
    return np.array(
        [float(block.xp.where(weighted(block, each) > 0, falls, np.inf).min()) for each in (y, 1 - y)]
    )


def _weights_of_the_rest(loss: Deviance, direction: np.ndarray, threshold: float, block: Block) -> PerRow:
    stays = _falls(loss, direction, block) <= threshold
    return weighted(block, block.xp.asarray(stays, dtype=block.xp.float64))


def rows_not_separated(rows: Rows, loss: Deviance, raw_direction: np.ndarray) -> Rows:
    """One target's raw rows, with no weight on those that `Separation.raw` separates."""
    return rows.restated(partial(_without_separated, loss, raw_direction))


def _without_separated(loss: Deviance, direction: np.ndarray, block: Block) -> Block:
    return block.with_columns(weight=_weights_of_the_rest(loss, direction, _COUNTED_SHARE, block))


class SeparationTest:
    """Tries to make a proof of separation out of a direction, for one target."""

    def __init__(self, objective: Objective, loss: Deviance, structure: Structure) -> None:
        self._rows, self._penalty = objective.rows, objective.penalty
        self._loss, self._structure = loss, structure

    def of_step(self, step: np.ndarray) -> Separation | None:
        """Try a Newton step."""
        step = step * self._movable(step)
        moves = self._moves_of(step)
        if not (moves.falling >= _CLEAR_MOVE and moves.other <= _SETTLED_MOVE):
            return None
        return self._proof(step, moves, max(_SETTLED_MARGIN * moves.other, _ROUNDING * moves.falling))

    def of_displacement(self, displacement: np.ndarray) -> Separation | None:
        """Try the whole way from the model of the mean, where steps no longer see the separated rows."""
        displacement = displacement * self._movable(displacement)
        moves = self._moves_of(displacement)
        return self._proof(displacement, moves, _FAR_MOVE) if moves.falling > _FAR_MOVE else None

    def _movable(self, direction: np.ndarray) -> np.ndarray:
        """The parameters that the penalty and the bounds would let go on for ever."""
        penalty = self._penalty
        movable = np.full(len(direction), not (penalty.l1 or penalty.l2))
        if penalty.positive:
            movable &= direction > 0
        # An absent intercept is 0 in the direction already, or else is the constant of a centred polynomial.
        movable[0] = not (penalty.basis.mixes_terms and penalty.l2) or penalty.fit_intercept
        return movable

    def _moves_of(self, direction: np.ndarray, threshold: float = 0.0) -> _Moves:
        return self._rows.total(partial(_moves, self._loss, direction, threshold), _Moves.merge)

    def _proof(self, direction: np.ndarray, moves: _Moves, threshold: float) -> Separation | None:
        """`threshold` is the furthest that a row may fall, and yet be taken for one that is not separated."""
        if not moves.separates(direction):
            direction, moves = self._projected(direction, moves, threshold)
        leaves_bounds = self._penalty.positive and direction[1:].min() < -_ROUNDING * abs(direction).max()
        if leaves_bounds or not moves.separates(direction):
            return None
        if alone := self._of_one_term(direction):
            return alone
        n_rows = self._moves_of(direction, _COUNTED_SHARE * moves.falling).n_falling
        return Separation(direction / moves.falling, self._rows.basis, n_rows)

    def _of_one_term(self, direction: np.ndarray) -> Separation | None:
        """Try a threshold on the leading term. If it gives the class away, the others are not to blame."""
        if self._loss.link is not Link.LOGIT or not self._penalty.fit_intercept or not direction[1:].any():
            return None
        leading, alone = 1 + int(abs(direction[1:]).argmax()), np.zeros(len(direction))
        alone[leading] = np.sign(direction[leading])
        lowest_one, lowest_zero = self._rows.total(
            partial(_least_falls, self._loss, alone), lambda a, b: np.minimum(a, b)
        )
        if not 0 < lowest_one + lowest_zero < np.inf:
            return None
        alone[0] = (lowest_zero - lowest_one) / 2
        return Separation(
            alone / self._moves_of(alone).falling, self._rows.basis, self._rows.size.weighted_rows
        )

    def _projected(self, direction: np.ndarray, moves: _Moves, threshold: float) -> tuple[np.ndarray, _Moves]:
        """The part of a direction that leaves the rows alone which fall by no more than `threshold`."""
        rest = self._rows.reweighted(partial(_weights_of_the_rest, self._loss, direction, threshold))
        if not rest.size.weighted_rows:
            return direction, moves
        hessian = measure_hessian(rest, self._structure, rest.size.weight)
        preconditioner = hessian.preconditioner(self._penalty.without_shrinkage(), self._movable(direction))
        products, solve = hessian.precise_times, preconditioner.solve
        for _ in range(_MOST_PROJECTIONS):
            product = products(direction)
            if preconditioner.inverts:
                direction = direction - solve(product)
            else:
                direction = direction - solve_roughly(
                    products, solve, product, _INNER_FALL, _MOST_INNER_STEPS
                )
            moves = self._moves_of(direction)
            if moves.falling < _CLEAR_MOVE or moves.separates(direction):
                break
        return direction, moves
