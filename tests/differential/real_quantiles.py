"""Fit quantiles to all the real tables, and print each that misses the linear program, and the counts."""

import itertools
import sys

import numpy as np
from scipy import sparse

from gradfit import GDRegressor
from tests.differential.objective import Objective
from tests.differential.solvers import candidates
from tests.real_tables import real_tables
from tests.reference import dual_program, independent_axes

MARGIN = 1e-8
QUANTILES, ALPHAS = (0.01, 0.5, 0.99), (0.0, 0.01)
MOST_PRIMAL_ROWS = 3000  # beyond which only the dual program is quick


def least_value(objective: Objective, X: np.ndarray, y: np.ndarray) -> float:
    if len(y) <= MOST_PRIMAL_ROWS:
        with np.errstate(all="ignore"):
            return min(map(objective, candidates(objective)))
    A, l1 = independent_axes(X).astype(float), 0.0
    if objective.l1:
        spreads = np.where(X.std(0) > 0, X.std(0), 1)
        A, l1 = np.c_[np.ones(len(y)), (X - X.mean(0)) / spreads], np.r_[0, objective.l1 / spreads]
    return y.std() * dual_program(A, (y - y.mean()) / y.std(), quantile=objective.loss["quantile"], l1=l1)


def excess_and_convergence(X: np.ndarray, y: np.ndarray, quantile: float, alpha: float = 0.0):
    """The excess loss of the model's own predictions, with no allowance for rounding; and `converged_`."""
    given = {"loss": "quantile", "quantile": quantile, "alpha": alpha, "l1_ratio": 1.0}
    model = GDRegressor(standardize=False, **given).fit(X, y)
    objective = Objective(X, sparse.csr_array((len(y), 0)), y, None, **given)
    reached = objective.mean_loss(model.predict(X) - objective.y) + alpha * abs(model.coef_).sum()
    least = least_value(objective, X, y)
    return float((reached - least) / objective.scale(least)), model.converged_


def main() -> int:
    results = []
    for (name, X, y), quantile, alpha in itertools.product(real_tables(), QUANTILES, ALPHAS):
        excess, converged = excess_and_convergence(X, y, quantile, alpha)
        results.append((excess, converged))
        if excess > MARGIN or not converged:
            print(f"{name} {X.shape}, {quantile=}, {alpha=}: {excess=:.1e}, {converged=}", flush=True)
    excesses, convergences = np.array(results).T
    print(f"fits: {len(results)}, converged: {convergences.sum():g}, worst excess: {excesses.max():.1e}")
    print(f"beyond {MARGIN:g}: {np.count_nonzero(excesses > MARGIN)}")
    return int(excesses.max() > MARGIN)


if __name__ == "__main__":
    sys.exit(main())
