"""Independent solvers: HiGHS for linear programs, Clarabel for quadratic ones, and Newton's method.

None of them has to be trusted. Each offers a feasible point, and the objective there bounds the optimum.
"""

from collections.abc import Iterator
from typing import NamedTuple

import clarabel
import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import splu

from tests.differential.basis import Basis
from tests.differential.objective import Objective
from tests.reference import slope_of

KINKED = ("quantile", "epsilon_insensitive")
MOST_ROUNDS = 4
SECONDS = 60.0  # for one program
DENSE_SHARE = 0.1  # a matrix that is fuller than this is factored as a dense one


class Units(NamedTuple):
    """The rough sizes of a residual and of the objective, by which a program is scaled."""

    residual: float
    value: float


def candidates(objective: Objective) -> Iterator[np.ndarray]:
    """Feasible points, of which the best should be the optimum to 1e-11 or so."""
    kinked = objective.loss["loss"] in KINKED
    constrained = objective.l1 or objective.positive

    level = np.zeros(objective.size)
    level[0] = np.median(objective.y) if objective.fit_intercept else 0
    yield level
    if objective.loss["loss"] == "squared_error" and not constrained:
        yield from polished(objective, level)
        return

    # A program must be scaled by the size of its optimum, so solve it until that size is known.
    best = level
    for _ in range(MOST_ROUNDS):
        units = _units(objective, best)
        found = list(_by_program(objective, units, whiten=True, simplex=False))
        yield from found
        best = min([best, *found], key=objective)
        if _units(objective, best).value > units.value / 4:
            break

    # L1 and bounds act on single coefficients, which whitening mixes, so try both ways.
    units = _units(objective, best)
    if constrained:
        yield from _by_program(objective, units, whiten=False, simplex=False)
    if kinked and not objective.l2:
        for whiten in (True, False) if constrained else (True,):
            yield from _by_program(objective, units, whiten, simplex=True)


def _by_program(objective: Objective, units: Units, whiten: bool, simplex: bool) -> Iterator[np.ndarray]:
    damping = units.residual * np.hypot(objective.l1 / units.value, np.sqrt(objective.l2 / units.value))
    basis = Basis(objective, np.ones(objective.size - 1, bool), damping, whiten)
    if not basis.design.shape[1]:
        return
    program = Program(objective, basis, units)
    theta = basis.theta(program.by_simplex() if simplex else program.by_interior_point())
    if objective.allows(theta):
        yield theta
        yield from polished(objective, theta)


def polished(objective: Objective, theta: np.ndarray) -> Iterator[np.ndarray]:
    """Where Newton's method leads from `theta`, if the loss is smooth."""
    if objective.loss["loss"] in KINKED:
        return
    for free in _supports(objective, theta, _units(objective, theta)):
        for _ in range(MOST_ROUNDS):
            found = newton(objective, free, theta)
            if not objective.allows(found):
                break
            yield found
            crossed_zero = free & (found[1:] * theta[1:] <= 0)
            if not ((objective.l1 or objective.positive) and crossed_zero.any()):
                break
            free = free & ~crossed_zero


def _units(objective: Objective, theta: np.ndarray) -> Units:
    spread = objective.shares @ abs(objective.y - objective.shares @ objective.y)
    residual = max(objective.shares @ abs(objective.residuals(theta)), 1e-3 * spread)
    return Units(float(residual) or 1.0, float(objective.scale(objective(theta))) or 1.0)


def _supports(objective: Objective, theta: np.ndarray, units: Units) -> list[np.ndarray]:
    """Guesses at which coefficients are not 0 at the optimum. An interior point has no exact zeros."""
    if not (objective.l1 or objective.positive):
        return [np.ones(objective.size - 1, bool)]
    scales = np.r_[objective.numbers.std(axis=0), np.ones(objective.indicators.shape[1])]
    if not objective.fit_intercept:
        scales[: objective.n_numbers] = abs(objective.numbers).max(axis=0)
    effects = abs(theta[1:]) * scales / units.residual
    return list(np.unique([effects > least for least in (1e-4, 1e-8)], axis=0))


def newton(objective: Objective, free: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Minimise a smooth loss over the `free` coefficients, with the L1 penalty's signs held as in `start`."""
    basis = Basis(objective, free, np.sqrt(objective.l2), whiten=True)
    design, transform, shares = basis.design, basis.transform, objective.shares
    if not design.shape[1]:
        return np.zeros(objective.size)
    y = objective.y.astype(float)
    tilt = objective.l1 * transform.T @ np.sign(start[1:]).astype(float)
    ridge = objective.l2 * _gram(transform, np.ones(objective.size - 1))

    def gradient_at(z):
        slopes = slope_of(design @ z - y, **objective.loss)
        return design.T @ (shares * slopes) + ridge @ z + tilt

    # Start from the coordinates that come nearest to `start`.
    solve = _factor(_gram(design, shares) + ridge)
    predictions = (objective.residuals(start) + objective.y).astype(float)
    z = np.zeros(design.shape[1])
    for _ in range(3):
        pull = objective.l2 * transform.T @ (start[1:].astype(float) - transform @ z)
        z += solve(design.T @ (shares * (predictions - design @ z)) + pull)

    best, lowest = basis.theta(z), np.inf
    for _ in range(30):
        if objective.loss["loss"] != "squared_error":
            curvatures = _curvature_of(design @ z - y, **objective.loss)
            solve = _factor(_gram(design, shares * (curvatures + 1e-9)) + ridge)
        step = -solve(gradient_at(z))
        z = z + step * _length(lambda length, z=z, step=step: gradient_at(z + length * step) @ step)
        theta = basis.theta(z)
        value = objective(theta)
        if not value < lowest * (1 - 1e-15):
            break
        best, lowest = theta, value
    return best


def _curvature_of(residuals, loss, epsilon):
    inside = abs(residuals) <= epsilon
    return 1.0 * inside if loss == "huber" else 2.0 * ~inside


def _length(slope_at) -> float:
    """Where a convex function is least, from 0 to 1."""
    if not slope_at(0.0) < 0:
        return 0.0
    return 1.0 if slope_at(1.0) <= 0 else optimize.brentq(slope_at, 0, 1, xtol=1e-15, disp=False)


def _gram(matrix: sparse.csr_array, weights: np.ndarray) -> sparse.csc_array:
    if matrix.nnz > DENSE_SHARE * np.prod(matrix.shape):
        dense = matrix.toarray()
        return sparse.csc_array(dense.T @ (weights[:, None] * dense))
    return sparse.csc_array(matrix.T @ sparse.diags_array(weights) @ matrix)


def _factor(hessian):
    """A function that solves with `hessian`, damped just enough to bear its being singular."""
    damped = sparse.csc_array(hessian + 1e-13 * sparse.eye_array(hessian.shape[0]))
    if damped.nnz > DENSE_SHARE * np.prod(damped.shape):
        factor = linalg.lu_factor(damped.toarray())
        return lambda vector: linalg.lu_solve(factor, vector)
    return splu(damped, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve


class Part(NamedTuple):
    """A variable for each equation, which enters it with `sign` and costs `linear`·v + `quadratic`·v²/2."""

    sign: float
    lower: float = 0.0
    upper: float = np.inf
    linear: float = 0.0
    quadratic: float = 0.0


def _loss_parts(loss, epsilon=0.0, quantile=0.5) -> list[Part]:
    """A residual as a sum of parts, whose cheapest split costs its loss."""
    dead_zone = [Part(1, -epsilon, epsilon)] if epsilon else []
    return {
        "squared_error": [Part(1, -np.inf, quadratic=1)],
        "huber": [Part(1, -np.inf, quadratic=1), Part(1, linear=epsilon), Part(-1, linear=epsilon)],
        "quantile": [Part(1, linear=1 - quantile), Part(-1, linear=quantile)],
        "epsilon_insensitive": [*dead_zone, Part(1, linear=1), Part(-1, linear=1)],
        "squared_epsilon_insensitive": [*dead_zone, Part(1, -np.inf, quadratic=2)],
    }[loss]


def _penalty_parts(l1: float, l2: float, positive: bool) -> list[Part]:
    """A coefficient as a sum of parts, whose cheapest split costs its penalty."""
    if positive:
        return [Part(1, linear=l1, quadratic=l2)]
    if l1:
        return [Part(1, linear=l1, quadratic=l2), Part(-1, linear=l1, quadratic=l2)]
    return [Part(1, -np.inf, quadratic=l2)] if l2 else []


class Program:
    """The objective as: minimise linear·v + Σ quadratic·v²/2, with equations @ v = targets, within bounds.

    v is the basis's z, then the parts of the residuals, then the parts of the coefficients."""

    def __init__(self, objective: Objective, basis: Basis, units: Units):
        n_rows, self.size = basis.design.shape
        self.unit = units.residual
        self.origin = np.zeros(self.size)
        self.origin[0] = np.median(objective.y) if objective.fit_intercept else 0
        self.targets = (objective.y - self.origin[0]).astype(float) / self.unit
        cost_unit = units.value / n_rows  # so that a typical row costs about 1

        groups = [
            (basis.design, _loss_parts(**objective.loss), self.unit * np.ones(n_rows), objective.shares)
        ]
        if parts := _penalty_parts(objective.l1, objective.l2, objective.positive):
            norms = np.sqrt((basis.transform**2).sum(axis=1))
            used = np.flatnonzero(norms)
            rows = sparse.diags_array(1 / norms[used]) @ basis.transform[used]
            groups.append((rows, parts, self.unit * norms[used], 1.0))
            self.targets = np.r_[self.targets, np.zeros(len(used))]

        free = np.full(self.size, np.inf)
        columns, splits = [(-free, free, np.zeros(self.size), np.zeros(self.size))], []
        for _, parts, sizes, weights in groups:
            splits.append(sparse.hstack([-part.sign * sparse.eye_array(len(sizes)) for part in parts]))
            costs = weights * sizes / cost_unit
            for part in parts:
                bounds = part.lower / sizes, part.upper / sizes
                columns.append((*bounds, part.linear * costs, part.quadratic * sizes * costs))
        self.lower, self.upper, self.linear, self.quadratic = np.concatenate(columns, axis=1)
        left = sparse.vstack([rows for rows, *_ in groups])
        self.equations = sparse.hstack([left, sparse.block_diag(splits)], "csc")

    def _coordinates(self, solution) -> np.ndarray:
        if solution is None:
            return np.full(self.size, np.nan)
        return self.origin + self.unit * np.array(solution[: self.size], np.longdouble)

    def by_simplex(self) -> np.ndarray:
        """A vertex, by HiGHS: its interior-point method, and then a crossover and the simplex method."""
        tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        result = optimize.linprog(
            self.linear,
            A_eq=self.equations,
            b_eq=self.targets,
            bounds=np.c_[self.lower, self.upper],
            method="highs-ipm",
            options={"time_limit": SECONDS, "maxiter": 2000, **tight},
        )
        return self._coordinates(result.x)

    def by_interior_point(self) -> np.ndarray:
        identity = sparse.eye_array(len(self.linear), format="csr")
        floors, ceilings = np.flatnonzero(self.lower > -np.inf), np.flatnonzero(self.upper < np.inf)
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.time_limit = SECONDS
        settings.max_threads = 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-14
        settings.tol_infeas_abs = settings.tol_infeas_rel = 0.0  # it is always feasible
        solver = clarabel.DefaultSolver(
            sparse.diags_array(self.quadratic, format="csc"),
            self.linear,
            sparse.vstack([self.equations, -identity[floors], identity[ceilings]], "csc"),
            np.r_[self.targets, -self.lower[floors], self.upper[ceilings]],
            [clarabel.ZeroConeT(len(self.targets)), clarabel.NonnegativeConeT(len(floors) + len(ceilings))],
            settings,
        )
        return self._coordinates(solver.solve().x)
