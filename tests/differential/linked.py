"""The same random tables under the losses that have a link.

The reference is iteratively reweighted least squares, each step of which the other solvers take. A linear
program says whether a claim of separation is true.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import optimize, sparse

from tests.differential.basis import Basis
from tests.differential.cases import Case
from tests.differential.objective import EPS, EXTENDED, Objective
from tests.differential.solvers import candidates
from tests.reference import link_loss, link_objective, outcome

LOSSES = ["logistic", "logistic", "poisson", "poisson", "gamma", "tweedie"]
STEPS = 3  # from the fit's own answer. The first finds nearly all of any excess.


def with_link(case: Case, seed: int, trial: int) -> Case:
    """The case's target becomes the signal of a new one."""
    rng = np.random.default_rng([seed, trial, 1])
    loss, n_rows = str(rng.choice(LOSSES)), len(case.y)
    ranks = np.argsort(np.argsort(case.y)) / n_rows - 0.5
    level = rng.choice([0, 0, -3] if loss == "logistic" else [0, -2, 2, 14])
    offset = rng.normal(size=n_rows) * rng.choice([0.3, 2]) if rng.random() < 0.3 else None
    y = outcome(level + rng.choice([1, 4, 12]) * ranks + (0 if offset is None else offset), loss, rng)
    if loss != "gamma":
        y[:2] = 0, 1
    settings = {name: value for name, value in case.settings.items() if name not in ("epsilon", "quantile")}
    settings["loss"] = loss
    if loss == "tweedie":
        settings["power"] = float(rng.choice([1.01, 1.5, 1.9]))
    if "alpha" in settings:
        settings["alpha"] = float(f"{10 ** rng.uniform(-6, -1):.2g}")
    notes = f"level {level}{'' if offset is None else ', offset'}; {settings}"
    description = f"{case.description.rpartition(';')[0]}; {notes}"
    return replace(case, y=y, settings=settings, description=description, offset=offset)


class LinkedObjective(Objective):
    def __init__(self, numbers, indicators, y, weights, offset, **settings):
        super().__init__(numbers, indicators, y, weights, **settings)
        offset = np.zeros(len(y)) if offset is None else offset
        self.offset = offset if weights is None else offset[weights > 0]

    def residuals(self, theta):
        """η, which is what `mean_loss` takes here."""
        return self._predictions_less(-self.offset, theta)

    def mean_loss(self, eta):
        return link_objective(eta, self.y, self.shares, **self.loss)

    def scale(self, optimum):
        mean = self.shares @ self.y
        level = np.log(mean / (1 - mean) if self.loss["loss"] == "logistic" else mean)
        return max(optimum, 1e-6 * self.mean_loss(level + self.offset - self.shares @ self.offset))

    def rounding_cost(self, theta):
        moves = 2 * EPS * (self._combine(abs(self.numbers), abs(theta)) + 1)
        return self.shares @ (link_loss(self.residuals(theta), self.y, **self.loss)[2] * moves**2)

    def least_squares_near(self, theta) -> Objective:
        """The weighted least-squares problem that has the same slope and curvature at `theta`."""
        eta = self.residuals(theta)
        _, slope, curvature = link_loss(eta, self.y, **self.loss)
        curvature = np.maximum(curvature, 1e-6 * abs(slope) + 1e-30)
        weights = (self.shares * curvature).astype(float)
        alpha = (self.l1 + self.l2) / weights.sum()
        return Objective(
            self.numbers,
            self.indicators,
            eta - self.offset - slope / curvature,
            weights,
            alpha=alpha,
            l1_ratio=self.l1 / (self.l1 + self.l2) if alpha else 0.0,
            positive=self.positive,
            fit_intercept=self.fit_intercept,
            loss="squared_error",
        )


@np.errstate(all="ignore")
def excess(objective: LinkedObjective, theta: np.ndarray) -> float:
    """The excess loss that steps from `theta` prove of it."""
    if not objective.allows(theta):
        return math.inf
    best = theta.astype(EXTENDED)
    for _ in range(STEPS):
        near = objective.least_squares_near(best)
        goal = min(candidates(near), key=near)
        points = [best + length * (goal - best) for length in 0.25 ** np.arange(8)]
        lowest = min([best, *points], key=lambda point: np.nan_to_num(objective(point), nan=np.inf))
        if not objective(lowest) < objective(best) * (1 - 1e-13):
            break
        best = lowest
    attainable = objective(best) + objective.rounding_cost(best)
    return float(max(objective(theta) - attainable, 0) / objective.scale(objective(best)))


def is_separated(objective: LinkedObjective) -> bool:
    """Whether some direction that the penalty allows lowers a row's loss for ever, and raises none."""
    free = np.full(objective.size - 1, not (objective.l1 or objective.l2))
    basis, y = Basis(objective, free, 0.0, whiten=not objective.positive), objective.y.astype(float)
    ways = 2 * y - 1 if objective.loss["loss"] == "logistic" else -1.0 * (y == 0)
    design = sparse.csr_array(basis.design)
    if not (design.shape[1] and ways.any()):
        return False
    falls = sparse.diags_array(ways[ways != 0]) @ design[ways != 0]
    lowest = np.full(design.shape[1], 0.0 if objective.positive else -1.0)
    lowest[: objective.fit_intercept] = -1.0
    result = optimize.linprog(
        -falls.sum(axis=0),
        A_ub=-falls,
        b_ub=np.zeros(falls.shape[0]),
        A_eq=design[ways == 0],
        b_eq=np.zeros(np.count_nonzero(ways == 0)),
        bounds=np.c_[lowest, np.ones(len(lowest))],
    )
    return bool(result.success and -result.fun > 1e-7)
