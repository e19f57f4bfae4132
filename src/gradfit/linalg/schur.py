"""Solving for the sparse parameters that remain when the largest category has been eliminated.

With D the category's diagonal block, C its coupling to the remaining parameters and E their own block, the
matrix is the Schur complement S = E − Cᵀ·D⁻¹·C. Conjugate gradients solve it in a few dozen steps where the
levels are well connected. Once their steps have cost as much as a factor would, the factor is made: that
never takes more than twice the better choice. Until then, the heaviest links precondition slow steps.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from gradfit.kernels.levels import (
    coupling_diagonal,
    coupling_matrix,
    coupling_product,
    coupling_transposed,
    first_to_share_a_row,
    follow_with_levels,
    sparse_product,
)
from gradfit.kernels.leverage import sparse_quadratic_forms
from gradfit.kernels.simd import LANES, aligned_zeros
from gradfit.kernels.threads import parallel_map, parallel_sum, split
from gradfit.linalg.cholesky import Cholesky
from gradfit.linalg.iterative import ConjugateGradients
from gradfit.linalg.structure import factor_time, fits_as_matrix
from gradfit.linalg.system import Products
from gradfit.rows.sparse import kernel_csr

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

# S is a difference, so it is rounded like E. A column that keeps less than this of its square there depends
# on the others, as the levels of a category do on one that is nested in it.
_DEPENDENT = 1e-12
_LEAST_RESISTANCE = 1e-8  # the same for a move that the preconditioner magnifies, with its rounding
_SHIFT = 1e-10  # times E's diagonal, added so that a singular S has a sparse factor, to precondition with
_FOREST_SHIFT = 1e-13  # the same for a forest, which has to resolve light links beside far heavier ones
_USUAL_STEPS = 16  # that a least-squares fit takes in all, on well-connected levels
_PATIENCE = 50  # steps before a factor is thought of again
_MOST_STEPS = 5000  # in one solve; enough for a condition number of 10⁵
_MOST_FACTORED_STEPS = 50  # with a sparse factor. Only directions that are all but null would need more.
_RUNAWAY = 1e10  # a squared residual can rise by at most the condition number, unless S is singular
_MOST_PARTS = 4  # of a product, for threads: each has a whole result of its own to add up
_SOLVED_CELLS = 1 << 22  # of the vectors that are written out and solved for at a time: 32 MiB
_HUB_FACTOR = 10  # times the root of the size: a column with more entries is dense, as AMD's ordering judges
_MOST_SPARSE_PRODUCTS = 10**8  # in forming S as a sparse matrix
# A probe has a standard normal share of each null direction, so two both fall below this once in 10⁸ times.
PROBES, LEAST_NULL_SHARE = 2, 1e-4

# Measured nanoseconds.
_STEP_TIME, _ENTRY_TIME, _COLUMN_TIME = 40_000, 1.3, 60  # of a step: in all, for each entry and each column
_DENSE_PRODUCT_TIME, _SPARSE_PRODUCT_TIME = 0.8, 10  # in forming S
_FOREST_TIME = 200  # for each entry of C
_SPARSE_FACTOR_TIME = 0.3  # for each operation of a sparse factor


class SchurSolver:
    """Solves S·x = b. Vectors are rows, with an entry for every parameter outside the eliminated category."""

    def __init__(
        self,
        coupling: sparse.csr_array,
        inverse_levels: np.ndarray,
        pairs: sparse.csr_array,
        diagonal: np.ndarray,
        free: np.ndarray,
        n_jobs: int | None,
    ) -> None:
        """`inverse_levels` is D⁻¹. E is `pairs` + diag(`diagonal`). Only the `free` parameters take part."""
        self._coupling, self._entries, self._inverse_levels = coupling, kernel_csr(coupling), inverse_levels
        self._pairs, self._diagonal, self._n_jobs = pairs, diagonal, n_jobs
        self._pair_entries = kernel_csr(pairs)
        most_parts = min(max(coupling.nnz // (LANES * len(diagonal)), 1), _MOST_PARTS)
        self._spans = split(len(inverse_levels), coupling.nnz * _ENTRY_TIME, most_parts)
        part = partial(coupling_diagonal, self._entries, inverse_levels)
        self._own = own = diagonal - parallel_sum(part, self._spans, n_jobs)
        self._live = free & (own > _DEPENDENT * diagonal)
        self._dropped = bool((free & ~self._live).any())
        self._inverse_own = np.divide(1.0, own, out=np.zeros(len(own)), where=self._live)
        self._per_square = np.divide(1.0, diagonal, out=np.zeros(len(own)), where=self._live)

        self.n_live = int(self._live.sum())
        self._n_products = float(np.square(np.diff(coupling.indptr), dtype=float).sum())
        self._dense_time = np.inf
        if fits_as_matrix(len(diagonal)):
            self._dense_time = factor_time(len(diagonal)) + self._n_products * _DENSE_PRODUCT_TIME
        self._step_time = _STEP_TIME + (coupling.nnz + pairs.nnz) * _ENTRY_TIME + len(own) * _COLUMN_TIME
        self.independent = False  # whether the free columns are known to be so
        self._steps_taken = 0
        self._has_dense_factor = self._dense_time <= _USUAL_STEPS * self._step_time
        self._has_sparse_factor = self._has_forest = False

    @property
    def collinear(self) -> bool:
        """Whether some columns are known to depend on others."""
        return self._dropped or (self._has_dense_factor and self._cholesky.rank < self.n_live)

    def solve(self, right_sides: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Solve for each row, until the residual r has Σ rⱼ²/Eⱼⱼ within its limit."""
        solutions = np.zeros(right_sides.shape)
        for first in range(0, len(right_sides), LANES):
            some = slice(first, first + LANES)
            if not self._has_dense_factor:
                solutions[some] = self._iterate(right_sides[some], limits[some])
            if self._has_dense_factor:  # from the start, or because the steps have just given up
                rest = slice(first, None)
                solutions[rest, self._live] = self._cholesky.solve(right_sides[rest, self._live])
                break
        return solutions

    def solve_and_probe(self, right_sides: np.ndarray, limits: np.ndarray, solved: float) -> np.ndarray:
        """`solve`, and where lanes are to spare use them to settle `independent`.

        For a random v, v − S⁺·S·v lies in the null space. `solved` is the relative limit for that solve."""
        if self._dropped or self._has_dense_factor or -len(right_sides) % LANES < PROBES:
            solutions = self.solve(right_sides, limits)
            self.independent = self._has_dense_factor and not self.collinear
            return solutions
        probes = np.zeros((LANES, len(self._diagonal)))
        draws = np.random.default_rng(0).standard_normal((PROBES, len(self._diagonal)))
        probes[:PROBES] = draws * np.sqrt(self._per_square)
        products = self._times(probes)[:PROBES]
        own_limits = solved * (np.square(products) @ self._per_square)
        solutions = self.solve(np.vstack([right_sides, products]), np.concatenate([limits, own_limits]))
        null_parts = probes[:PROBES] - solutions[-PROBES:]
        self.independent = bool((np.square(null_parts) @ self._diagonal).sum() < LEAST_NULL_SHARE**2)
        return solutions[:-PROBES]

    def coupling_transposed(self, steps: np.ndarray, first: int) -> np.ndarray:
        """Return Cᵀ·x for each row of `steps`, where x is its eliminated levels' part, from `first` on."""
        products = np.empty((len(steps), len(self._diagonal)))
        for at in range(0, len(steps), LANES):
            some = steps[at : at + LANES]
            part = partial(coupling_transposed, self._entries, some, first)
            products[at : at + LANES] = parallel_sum(part, self._spans, self._n_jobs).T[: len(some)]
        return products

    def follow_with_levels(self, solutions: np.ndarray, steps: np.ndarray, first: int) -> None:
        """Subtract D⁻¹·C·solution from that same part of each row of `steps`."""

        def follow(span: tuple[int, int]) -> None:
            for at in range(0, len(steps), LANES):
                columns, some = _side_by_side(solutions[at : at + LANES]), steps[at : at + LANES]
                follow_with_levels(self._entries, self._inverse_levels, columns, some, first, *span)

        parallel_map(follow, self._spans, self._n_jobs)

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        """S times eight vectors."""
        columns = _side_by_side(vectors)
        products = sparse_product(self._pair_entries, self._diagonal, columns)
        part = partial(coupling_product, self._entries, self._inverse_levels, columns)
        products -= parallel_sum(part, self._spans, self._n_jobs)
        return products.T

    @cached_property
    def _precondition(self) -> Products:
        """S's diagonal, and an exact solve for the moves of all of a category's levels together.

        Only the rows of its reference level resist such a move, and conjugate gradients would spend several
        steps on finding each."""
        together = np.zeros((LANES, len(self._diagonal)))
        for move, columns in zip(together, _exclusive_runs(self._pairs), strict=False):
            move[columns] = self._live[columns]
        products, used = self._times(together), together.any(axis=1)
        together, lengths = together[used], np.sqrt(together[used] @ self._diagonal)
        curvatures = together @ products[used].T
        moves = together.T @ Cholesky(curvatures, lengths, _LEAST_RESISTANCE).directions()[0]
        return partial(_two_level_solve, self._inverse_own, moves)

    def _iterate(self, right_sides: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Up to eight solves side by side, which take as long as one.

        If S is singular, a right side's rounding may lie in null directions, where no step can mend it. Once
        only that is left, the steps run off. So each solve returns its move of least residual."""
        count, size = right_sides.shape
        gradients = np.zeros((LANES, size), order="F")
        gradients[:count] = -right_sides
        solver, limits = ConjugateGradients(self._times, gradients), np.pad(limits, (0, LANES - count))
        best, least = np.zeros_like(gradients), np.full(LANES, np.inf)
        unfinished, n_factored_steps = np.ones(LANES, bool), 0
        for _ in range(_MOST_STEPS):
            residuals = np.square(solver.gradient) @ self._per_square
            np.copyto(best, solver.move, where=(residuals < least)[:, None])
            least = np.minimum(least, residuals)
            unfinished &= (residuals > limits) & (residuals < _RUNAWAY * least)
            if not unfinished.any() or n_factored_steps == _MOST_FACTORED_STEPS:
                break
            if self._factor_if_it_pays():
                if self._has_dense_factor:
                    break
                solver.restart()
            self._steps_taken += 1
            preconditioned = self._precondition(solver.gradient)
            if self._has_sparse_factor or self._has_forest:
                # This is rᵀS⁺r, which leaves out the null directions. S is no larger than E, so for the rest
                # of r it is at least about the residual's own measure.
                unfinished &= np.vecdot(preconditioned, solver.gradient) > limits
            if self._has_sparse_factor:  # a forest is no inverse, and may need many more
                n_factored_steps += 1
            if not solver.step(preconditioned, unfinished).any():
                break
        return best[:count]

    def _factor_if_it_pays(self) -> bool:
        """Change to a factor if the steps have by now cost as much. Return whether anything changed."""
        if self._steps_taken < _PATIENCE or self._has_sparse_factor:
            return False
        spent = self._steps_taken * self._step_time
        sparse_time = self._sparse_time if spent > self._n_products * _SPARSE_PRODUCT_TIME else np.inf
        if spent < min(self._dense_time, sparse_time):
            return self._forest_if_it_pays(spent)
        if self._dense_time <= sparse_time:
            self._has_dense_factor = True
        else:
            self._precondition = self._sparse_factor(self._sparse_matrix, _SHIFT)
            self._has_sparse_factor = True
        return True

    def _forest_if_it_pays(self, spent: float) -> bool:
        """Precondition by the heaviest links, once the steps have cost as much. Return whether it began."""
        from gradfit.linalg.forest import heaviest_forest  # SciPy's graphs take long to import

        has_room = self._n_products <= _MOST_SPARSE_PRODUCTS
        if self._has_forest or not has_room or spent < self._coupling.nnz * _FOREST_TIME:
            return False
        widest = max(_exclusive_runs(self._pairs), key=lambda run: run.stop - run.start)
        in_widest = np.zeros(len(self._live))
        in_widest[widest] = self._live[widest]
        forest = heaviest_forest(sparse.csr_array(self._coupling @ sparse.diags_array(in_widest)))
        # Outside that category it is S's diagonal.
        diagonal = np.where(in_widest, self._diagonal, self._own)
        matrix = self._complement(sparse.diags_array(diagonal, format="csr"), forest)
        self._precondition = self._sparse_factor(matrix, _FOREST_SHIFT)
        self._has_forest = True
        return True

    @cached_property
    def _cholesky(self) -> Cholesky:
        matrix = self._pairs.toarray()
        matrix -= coupling_matrix(self._entries, self._inverse_levels)
        matrix.flat[:: len(matrix) + 1] += self._diagonal
        live = np.flatnonzero(self._live)
        return Cholesky(matrix.take(live, 0).take(live, 1), np.sqrt(self._diagonal[live]), _DEPENDENT)

    @cached_property
    def _sparse_matrix(self) -> sparse.csr_array:
        """S on the live columns."""
        return self._complement(self._pairs + sparse.diags_array(self._diagonal), self._coupling)

    def _complement(self, own_block: sparse.csr_array, coupling: sparse.csr_array) -> sparse.csr_array:
        """The Schur complement for some E and C, on the live columns."""
        live = np.flatnonzero(self._live)
        coupling = coupling[:, live]
        coupled = coupling.T @ coupling.multiply(self._inverse_levels[:, None])
        return sparse.csr_array(own_block[live][:, live] - coupled)

    @cached_property
    def _sparse_time(self) -> float:
        """Estimate a sparse factor's cost by the band of a reverse Cuthill-McKee order, which holds its fill.

        Columns that touch very many others are set aside: they come last, and widen every row by one."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if self._n_products > _MOST_SPARSE_PRODUCTS:
            return np.inf
        matrix = self._sparse_matrix
        ordinary = np.flatnonzero(np.diff(matrix.indptr) <= _HUB_FACTOR * np.sqrt(self.n_live))
        n_hubs, graph = self.n_live - len(ordinary), matrix[ordinary][:, ordinary]
        operations = n_hubs**3 / 3
        if len(ordinary):
            places = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
            widths = places - np.minimum.reduceat(places[graph.indices], graph.indptr[:-1]) + n_hubs
            operations += float(np.square(widths, dtype=float).sum())
        return float(operations * _SPARSE_FACTOR_TIME + matrix.nnz * _SPARSE_PRODUCT_TIME)

    def _sparse_factor(self, matrix: sparse.csr_array, share: float) -> Products:
        """With P the inverse of a matrix that is shifted by a share of E's diagonal, return P·matrix·P.

        P alone would magnify a residual's rounding in the null directions, and the steps would run off along
        them."""
        from scipy.sparse.linalg import splu

        shift = share * self._diagonal[self._live]
        factor = splu(
            (matrix + sparse.diags_array(shift)).tocsc(),
            "MMD_AT_PLUS_A",
            diag_pivot_thresh=0.0,
            options={"SymmetricMode": True},
        )
        return partial(_solve_live, factor, shift, self._live)

    @property
    def rank(self) -> int:
        """Without a dense factor, only columns that the eliminated category explains are dependent."""
        return self._cholesky.rank if self._dense_time < np.inf and not self.independent else self.n_live

    def quadratic_forms(self, vectors: sparse.csr_array, limit: float) -> np.ndarray:
        """Return vᵀS⁺v for each row v of a sparse matrix. `limit` is as in `solve`, relative to v."""
        self._has_dense_factor = self._has_dense_factor or self._dense_time < np.inf
        if self._has_dense_factor and vectors.shape[0] > self.n_live:
            return sparse_quadratic_forms(kernel_csr(vectors), self._inverse)
        forms, height = np.empty(vectors.shape[0]), max(_SOLVED_CELLS // vectors.shape[1], LANES)
        for first in range(0, len(forms), height):
            some = vectors[first : first + height]
            dense = some.toarray()
            solved = self.solve(dense, limit * (dense * dense) @ self._per_square)
            forms[first : first + height] = some.multiply(solved).sum(axis=1)
        return forms

    @cached_property
    def _inverse(self) -> np.ndarray:
        size = len(self._diagonal)
        return self.solve(np.eye(size), np.zeros(size))


def _side_by_side(vectors: np.ndarray) -> np.ndarray:
    """Up to eight rows as eight columns, which is how the kernels take them."""
    columns = aligned_zeros(vectors.shape[1] * LANES).reshape(-1, LANES)
    columns[:, : len(vectors)] = vectors.T
    return columns


def _exclusive_runs(pairs: sparse.csr_array) -> Iterator[slice]:
    """Cut the columns into runs within which none shares a row with another, as a category's levels do."""
    start, size = 0, pairs.shape[0]
    while start < size:
        stop = first_to_share_a_row(kernel_csr(pairs), start)
        yield slice(start, stop)
        start = stop


def _two_level_solve(inverse_diagonal: np.ndarray, moves: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """`moves` are uncorrelated columns of unit curvature."""
    return np.asarray(residuals * inverse_diagonal + (moves @ (moves.T @ residuals.T)).T)


def _solve_live(factor: "SuperLU", shift: np.ndarray, live: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """P·S·P is P − P·shift·P."""
    once, solved = factor.solve(residuals[:, live].T), np.zeros_like(residuals)
    solved[:, live] = (once - factor.solve(shift[:, None] * once)).T
    return solved
