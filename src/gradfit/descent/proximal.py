"""The step that minimises a quadratic model of the loss, plus the L1 penalty, within the bounds."""

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.descent.inverse import Products
from gradfit.kernels.coordinate import sweep

_FEW_TERMS = 128
_ROUNDS = 200
_ROUNDS_THROUGH_ROWS = 3  # where every product with the curvature is a pass


def model_minimum(curvature: Curvature, theta: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
    """Where gradient·δ + δᵀMδ/2 + l1·|theta + δ| is least, and by how much it falls."""
    penalty = curvature.penalty
    if penalty.smooth:
        step = curvature.factor().solve(gradient) if curvature.full else curvature.conjugate_solve(gradient)
        return theta - step, float(gradient @ step) / 2

    model = _Model(curvature, theta, gradient)
    for _ in range(_ROUNDS if curvature.explicit else _ROUNDS_THROUGH_ROWS):
        if model.improve():
            break
    move, l1 = model.x - theta, penalty.l1_weights
    return model.x, -float((gradient + model.slope) @ move / 2 + l1 @ (abs(model.x) - abs(theta)))


class _Model:
    """An active-set method: cheap steps choose which coefficients are non-zero, and Newton's sets them."""

    def __init__(self, curvature: Curvature, theta: np.ndarray, gradient: np.ndarray) -> None:
        self.curvature, self.penalty, self.l1 = curvature, curvature.penalty, curvature.penalty.l1_weights
        self.x, self.slope = theta.copy(), gradient.copy()
        self._signs = np.zeros(0)
        self._times: Products = curvature.times

    def improve(self) -> bool:
        """One round. True if it ended at the minimum."""
        if not self.curvature.explicit:
            self._gradient_step()
            if not self._newton_step():
                self._newton_step()
            return False
        chosen, x = self._candidates(), self.x.copy()
        limits = self.l1[chosen], self.penalty.lower_bounds[chosen]
        x[chosen] = sweep(self.curvature.among(chosen), x[chosen], self.slope[chosen], *limits)
        self._try(x, True)
        for _ in range(len(self.x)):
            if self._newton_step():
                break
        before, self._signs = self._signs, np.sign(self.x)
        return not (self._urge() > 0).any() or np.array_equal(before, self._signs)

    def _urge(self) -> np.ndarray:
        """By how much the loss pulls on each zero coefficient harder than the penalty holds it."""
        pull = self.slope
        if len(pull) > _FEW_TERMS:  # as it will be once the intercept has moved
            pull = pull - self.curvature.diagonal.means * pull[0]
        urge = ((-pull if self.penalty.positive else abs(pull)) - self.l1 * (1 + 1e-9)) * (self.x == 0)
        urge[0] = 0.0
        return np.asarray(urge)

    def _candidates(self) -> np.ndarray:
        """The non-zero coefficients, and some more. Letting all in at once would swamp a wide table."""
        if len(self.x) <= _FEW_TERMS:
            return np.arange(1 - self.penalty.fit_intercept, len(self.x), dtype=np.intp)
        chosen = self.x != 0
        room = max(int(chosen.sum()) // 3, 20)
        chosen[np.argsort(self._urge() * -np.sqrt(self.curvature.diagonal.inverse))[:room]] = True
        chosen[0] = self.penalty.fit_intercept
        return np.flatnonzero(chosen)

    def _try(self, x: np.ndarray, regardless: bool = False) -> bool:
        """Move to `x` if the model is lower there."""
        move = x - self.x
        change = self._times(move)
        lower = regardless or (self.slope + change / 2) @ move + self.l1 @ (abs(x) - abs(self.x)) < 0
        if lower:
            self.x, self.slope = x, self.slope + change
        return bool(lower)

    def _gradient_step(self) -> None:
        rough = self.curvature.diagonal
        pull = self.slope - rough.means * self.slope[0]
        for rate in 0.25 ** np.arange(20):
            x, reach = self.x - rate * rough.inverse * pull, rate * rough.inverse * self.l1
            x = np.maximum(x - np.clip(x, -reach, reach), self.penalty.lower_bounds)
            x[0] -= (x - self.x) @ rough.means
            if np.array_equal(x, self.x) or self._try(x):
                return

    def _newton_step(self) -> bool:
        """Toward the minimum with the signs as they are. True if no coefficient reached zero on the way."""
        face = self.x != 0
        face[0] = self.penalty.fit_intercept
        slope = self.slope + self.l1 * np.sign(self.x)
        if not self.curvature.explicit:
            direction = -self.curvature.conjugate_solve(slope, face)
        else:
            factor = self.curvature.factor(face)
            if factor.beyond_the_matrix:
                self._times = self.curvature.through_rows
            if factor.null is not None and self.penalty.l1 and self._slide(factor.null):
                return False
            direction = -factor.solve(slope)
        lengths = arrivals(self.x, direction)
        if (first := lengths.min()) >= 1:
            self._try(self.x + direction, self.curvature.explicit)
            return True
        for length in (1.0, 0.25, 0.06, first):  # let several reach zero at once, if that pays
            x = np.where(lengths <= length, 0, self.x + length * direction)
            if length >= first and self._try(x, length == first):
                break
        return False

    def _slide(self, null: np.ndarray) -> bool:
        """Collinear columns: take the moves that change no prediction and lower the penalty, if there are
        any."""
        x = self.x
        while null.shape[1]:
            sizes = self.l1 @ abs(null) + 1e-300
            slopes = (self.l1 * np.sign(x)) @ null / sizes
            if abs(slopes).max() < 1e-6:
                break
            direction = null @ (-slopes / sizes)
            lengths = arrivals(x, direction)
            j = int(lengths.argmin())
            x = np.where(lengths <= lengths[j], 0, x + lengths[j] * direction)
            pivot = int(np.argmax(abs(null[j]) / sizes))  # keep only the moves that leave x[j] at 0
            null = np.delete(null - np.outer(null[:, pivot], null[j] / null[j, pivot]), pivot, axis=1)
            null[j] = 0.0
        return x is not self.x and self._try(x, True)


def arrivals(x: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """How far along `direction` each coefficient reaches zero."""
    closing = np.sign(x) * direction < 0
    closing[0] = False
    return np.asarray(np.divide(-x, direction, out=np.full(len(x), np.inf), where=closing))
