"""The Cholesky factor of a symmetric matrix that may be singular."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack


class Cholesky:
    """The factor of as many columns as are independent. The others are *dependent*.

    A column is dependent if what the earlier ones leave of its squared length is below `tolerance` times
    `lengths²`. Those need not be the matrix's diagonal: a Schur complement is judged by the diagonal that it
    was subtracted from, which is what set its rounding. The matrix is overwritten."""

    def __init__(self, matrix: np.ndarray, lengths: np.ndarray, tolerance: float) -> None:
        self._lengths, size = lengths, len(lengths)
        self.order: np.ndarray | None = None  # of the columns in the factor, if they were pivoted
        self.rank, self._upper, self.least_eigenvalue = 0, matrix, 1.0
        if not size:
            return
        scaled = matrix.T if matrix.flags.c_contiguous else matrix  # LAPACK works in place on columns
        scaled /= lengths
        scaled /= lengths[:, None]
        diagonal = scaled.diagonal().copy()
        self._upper, failed = lapack.dpotrf(scaled, clean=False, overwrite_a=True)
        self.rank = size
        if failed or not self._estimate_least_eigenvalue() > tolerance:
            self._pivot(diagonal, tolerance)

    def _estimate_least_eigenvalue(self) -> float:
        """Of the independent columns, in units of their lengths: 1 / ‖inverse‖₁, by LAPACK's estimate."""
        self.least_eigenvalue = float(lapack.dpocon(self._independent_part, 1.0)[0]) if self.rank else 1.0
        return self.least_eigenvalue

    def _pivot(self, diagonal: np.ndarray, tolerance: float) -> None:
        """Factor again, always taking next the column with the most left. The lower triangle is intact."""
        scaled = np.asfortranarray(self._upper.T)
        # Where the diagonal is 1 but for rounding, let the columns' order choose the first pivot.
        np.fill_diagonal(scaled, np.where(abs(diagonal - 1) < 1e-15, 1.0, diagonal))
        self._upper, order, rank, _ = lapack.dpstrf(scaled, tol=tolerance, overwrite_a=True)
        self.order, self.rank = order - 1, rank if diagonal.max() > tolerance else 0
        self._estimate_least_eigenvalue()

    @property
    def _independent_part(self) -> np.ndarray:
        return self._upper[: self.rank, : self.rank]

    @cached_property
    def _independent(self) -> np.ndarray | slice:
        return slice(None) if self.order is None else self.order[: self.rank]

    @property
    def dependent(self) -> np.ndarray:
        return np.zeros(0, np.intp) if self.order is None else self.order[self.rank :]

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        """Solve the independent columns' equations, for each row of `right_sides`. The others get 0."""
        solution, columns = np.zeros(right_sides.shape), self._independent
        if self.rank:
            lengths = self._lengths[columns]
            scaled = lapack.dpotrs(self._independent_part, (right_sides[..., columns] / lengths).T)[0]
            solution[..., columns] = scaled.T / lengths
        return solution

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, as columns: uncorrelated directions of unit curvature that span the independent columns;
        and for each dependent column, what is left of it when they have been projected out."""
        size, rank = len(self._lengths), self.rank
        directions = np.zeros((size, size))
        if rank:
            directions[self._independent, :rank] = np.triu(lapack.dtrtri(self._independent_part)[0])
        if rank < size:
            directions[:, rank:] = directions[:, :rank] @ -self._upper[:rank, rank:]
            directions[self.dependent, np.arange(rank, size)] = 1.0
        directions /= self._lengths[:, None]
        return directions[:, :rank], directions[:, rank:]
