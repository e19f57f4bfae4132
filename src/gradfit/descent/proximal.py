"""The step that minimises a quadratic model of the loss, plus the L1 penalty, within the bounds."""

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.kernels.coordinate import sweep

_ROUNDS = 200
_ROUNDS_THROUGH_ROWS = 3  # where every product with the curvature is a pass


def model_minimum(curvature: Curvature, theta: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
    """Where gradient·δ + δᵀMδ/2 + l1·|theta + δ| is least, and by how much it falls."""
    penalty = curvature.penalty
    if penalty.smooth:
        step = curvature.factor().solve(gradient) if curvature.full else curvature.conjugate_solve(gradient)
        return theta - step, float(gradient @ step) / 2

    model = _Model(curvature, theta, gradient)
    if penalty.l1 and not theta[1:].any():
        # From zero, come down to the penalty by stages, so that few coefficients are ever non-zero.
        pull = (gradient - curvature.diagonal.means * gradient[0])[1:]
        excess = float(np.max(abs(pull) / penalty.l1_weights[1:]))
        wide = len(theta) > 200
        for stage in range(1, min(int(np.log(max(excess, 1)) / np.log(3)), 12) * wide + 1):
            model.improve(penalty.l1_weights * (excess / 3**stage))
    for _ in range(_ROUNDS if curvature.full else _ROUNDS_THROUGH_ROWS):
        if model.improve(penalty.l1_weights):
            break
    move = model.x - theta
    return model.x, -float(
        (gradient + model.slope) @ move / 2 + penalty.l1_weights @ (abs(model.x) - abs(theta))
    )


class _Model:
    """An active-set method: cheap steps choose which coefficients are non-zero, and Newton's sets them."""

    def __init__(self, curvature: Curvature, theta: np.ndarray, gradient: np.ndarray) -> None:
        self.curvature, self.penalty = curvature, curvature.penalty
        self.x, self.slope = theta.copy(), gradient.copy()
        self._signs: np.ndarray | None = None

    def improve(self, l1: np.ndarray) -> bool:
        """One round. True if it ended at the minimum."""
        if self.curvature.full:
            first = 0 if self.penalty.fit_intercept else 1
            sweep(self.curvature.matrix, self.x, self.slope, l1, self.penalty.lower_bounds, first)
        else:
            self._gradient_step(l1)
        for _ in range(len(self.x) if self.curvature.full else 2):
            if self._newton_step(l1):
                break
        pull = -self.slope if self.penalty.positive else abs(self.slope)
        signs, before = np.sign(self.x), self._signs
        self._signs = signs if l1 is self.penalty.l1_weights else None
        nothing_enters = not ((self.x == 0) & (pull > l1 * (1 + 1e-9)))[1:].any()
        return self.curvature.full and (nothing_enters or np.array_equal(signs, before))  # type: ignore[arg-type]

    def _try(self, x: np.ndarray, l1: np.ndarray, regardless: bool = False) -> bool:
        """Move to `x` if the model is lower there."""
        move = x - self.x
        change = self.curvature.times(move)
        lower = regardless or (self.slope + change / 2) @ move + l1 @ (abs(x) - abs(self.x)) < 0
        if lower:
            self.x, self.slope = x, self.slope + change
        return bool(lower)

    def _gradient_step(self, l1: np.ndarray) -> None:
        rough = self.curvature.diagonal
        pull = self.slope - rough.means * self.slope[0]
        for rate in 0.25 ** np.arange(20):
            x, reach = self.x - rate * rough.inverse * pull, rate * rough.inverse * l1
            x = np.maximum(x - np.clip(x, -reach, reach), self.penalty.lower_bounds)
            x[0] -= (x - self.x) @ rough.means
            if self._try(x, l1):
                return

    def _newton_step(self, l1: np.ndarray) -> bool:
        """Toward the minimum with the signs as they are. True if no coefficient reached zero on the way."""
        face, signs = self.x != 0, np.sign(self.x)
        face[0], signs[0] = self.penalty.fit_intercept, 0
        slope, limit = self.slope + l1 * signs, 1.0
        if not self.curvature.full:
            direction = -self.curvature.conjugate_solve(slope, face)
        else:
            factor = self.curvature.factor(face)
            direction = -factor.solve(slope)
            if factor.null is not None and self.penalty.l1:
                # Collinear columns: a move that changes no prediction may still lower the penalty.
                null = np.linalg.qr(factor.null * l1[:, None])[0]
                along = null.T @ signs
                if np.linalg.norm(along) > 1e-6:
                    weights = np.linalg.lstsq(factor.null * l1[:, None], null @ along, rcond=None)[0]
                    direction, limit = -factor.null @ weights, np.inf
        closing = direction * signs < 0
        arrivals = np.full(len(face), np.inf)
        arrivals[closing] = -self.x[closing] / direction[closing]
        first = arrivals.min()
        if first >= limit:
            return limit == np.inf or self._try(self.x + direction, l1, self.curvature.full) or True
        for length in (1.0, 0.25, 0.06) if limit == 1 else ():  # let several reach zero at once, if that pays
            if length > first and self._try(np.where(arrivals <= length, 0, self.x + length * direction), l1):
                return False
        self._try(np.where(arrivals <= first, 0, self.x + first * direction), l1, True)
        return False
