"""A path of the elastic net on a table of few rows, where more terms are active than there are rows."""

import numpy as np
from scipy.linalg import cho_solve

from gradfit.descent.path.base import Path, entry_weights, strengths
from gradfit.descent.path.wide import WeightedTable, row_products
from gradfit.problem.penalty import Penalty

_MOST_STEPS = 50  # at one alpha. From the last minimum, three or four are usual.
_ARMIJO, _MOST_HALVINGS = 1e-4, 30
_SETTLED = 1e-26  # of the targets' mean square: a Newton step that promises less moves only rounding


class DualPath(Path):
    """One target under a ridge with L1 or bounds, by semismooth Newton steps on the residuals.

    With Z the weighted terms and r the weighted residuals, each coefficient is its entry of −Zᵀr, shrunk by
    L1 and divided by the ridge. The true r minimises ‖r‖²/2 + r·y + the ridge's value at those coefficients,
    whose Hessian is only as large as the rows are many. An intercept makes r add up to 0."""

    def __init__(self, table: WeightedTable, penalty: Penalty, start: np.ndarray | None) -> None:
        self._table, self._penalty = table, penalty
        self._root_weight = np.sqrt(table.weight)
        self._constant = self._root_weight * penalty.fit_intercept  # of length 1, or 0
        self._targets = table.targets[0] * self._root_weight
        self._per_unit = np.append(0.0, 1 / penalty.units[1:])
        coefficients = np.zeros(penalty.basis.size) if start is None else np.append(0.0, start[0, 1:])
        self._residuals = self._centred(coefficients @ table.terms * self._root_weight - self._targets)
        self._gradient = self._gradient_of(self._residuals)
        self._counted = np.zeros(penalty.basis.size, bool)  # the terms that `_products` has summed
        self._products = np.zeros((len(table.weight), len(table.weight)))

    def minima(self, alphas: np.ndarray) -> np.ndarray:
        minima = np.zeros((len(alphas), 1, len(self._per_unit)))
        for done, (l1, l2) in enumerate(strengths(self._penalty, alphas)):
            if not (l2 and self._minimise(l1, l2)):
                return minima[:done]
            theta = self._penalised(self._gradient, l1, l2) * self._per_unit
            theta[0] = self._table.origin[0] - self._constant @ self._misses(theta)
            minima[done, 0] = theta
        return minima

    def _minimise(self, l1: float, l2: float) -> bool:
        """Return whether the minimum was reached: a full step that left every sign as it was."""
        penalised = self._penalised(self._gradient, l1, l2)
        for _ in range(_MOST_STEPS):
            slope = self._centred(self._residuals - self._misses(penalised * self._per_unit))
            try:
                factor = self._factor(penalised != 0, l2)
            except np.linalg.LinAlgError:  # the ridge is too slight for the products' digits
                return False
            step = self._centred(-cho_solve((factor, True), slope, check_finite=False))
            fall, change = -float(slope @ step), self._gradient_of(step)
            if fall <= _SETTLED * (self._targets @ self._targets):
                return True
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                tried = self._penalised(self._gradient + length * change, l1, l2)
                is_exact = length == 1 and np.array_equal(np.sign(tried), np.sign(penalised))
                rise = length * step @ (self._residuals + self._targets + length * step / 2)
                rise += l2 / 2 * (tried - penalised) @ (tried + penalised)
                if is_exact or rise <= -_ARMIJO * length * fall:
                    break
            else:
                return False
            self._residuals, penalised = self._residuals + length * step, tried
            self._gradient += length * change
            if is_exact:
                return True
        return False

    def _penalised(self, gradient: np.ndarray, l1: float, l2: float) -> np.ndarray:
        """The coefficients, in the penalty's units, at which the penalty balances a gradient of the loss."""
        excess = np.maximum(entry_weights(self._penalty, gradient) - l1, 0.0)
        return np.asarray(np.copysign(excess / l2, -gradient) + 0.0)

    def _factor(self, active: np.ndarray, l2: float) -> np.ndarray:
        """The Cholesky factor of the Hessian. Only the terms that have come or gone are summed again."""
        for sign, changed in ((1, active & ~self._counted), (-1, self._counted & ~active)):
            if len(terms := np.flatnonzero(changed)):
                self._products += sign * row_products(self._table.terms[terms], self._per_unit[terms])
        self._counted = active
        weighted = self._products * self._root_weight * self._root_weight[:, None]
        hessian = self._centred(self._centred(weighted).T) / l2
        hessian.flat[:: len(hessian) + 1] += 1
        return np.asarray(np.linalg.cholesky(hessian))

    def _misses(self, theta: np.ndarray) -> np.ndarray:
        """The weighted residuals of some coefficients, without an intercept."""
        return np.asarray(theta @ self._table.terms * self._root_weight - self._targets)

    def _gradient_of(self, residuals: np.ndarray) -> np.ndarray:
        return np.asarray(self._table.gradients((residuals * self._root_weight)[None])[0])

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        """Take from each vector the part that an intercept would."""
        return np.asarray(vectors - (vectors @ self._constant)[..., None] * self._constant)
