"""The Cholesky factor of a symmetric matrix that may be singular."""

from functools import cached_property, lru_cache

import numpy as np
import scipy  # which loads `linalg` when it is first used, and so not to predict

from gradfit.kernels.triangular import least_eigenvalue

_DIAGONAL_ROUNDING = 1e-15  # of a number over the square of its root
_LARGE_FACTOR = 64  # from which LAPACK, which first copies the factor, is slower than BLAS on one vector


@lru_cache(maxsize=64)
def _uneven_vector(size: int) -> np.ndarray:
    """A start for inverse iteration that no column's pattern is likely to be orthogonal to."""
    return np.random.default_rng(0).standard_normal(size)


def _solved(upper: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    """Solve UᵀU·x = b for each row b."""
    if len(upper) >= _LARGE_FACTOR and right_sides.size == len(upper):
        halfway = scipy.linalg.blas.dtrsv(upper, right_sides.reshape(-1), trans=1)
        return np.asarray(scipy.linalg.blas.dtrsv(upper, halfway).reshape(right_sides.shape))
    return np.asarray(scipy.linalg.lapack.dpotrs(upper, right_sides.T)[0].T)


class Cholesky:
    """The factor of as many columns as are independent. The others are *dependent*.

    A column is dependent if what the earlier ones leave of its squared length is below `tolerance` times
    `lengths²`. Those need not be the matrix's diagonal: a Schur complement is judged by the diagonal that it
    was subtracted from, which is what set its rounding. The matrix is overwritten."""

    def __init__(self, matrix: np.ndarray, lengths: np.ndarray, tolerance: float) -> None:
        self._lengths, size = lengths, len(lengths)
        self.order: np.ndarray | None = None  # of the columns in the factor, if they were pivoted
        self.rank, self._upper, self.least_eigenvalue = size, matrix, 1.0
        if not size:
            return
        diagonal = matrix.diagonal().copy()
        by_column = matrix.T if matrix.flags.c_contiguous else matrix  # which LAPACK factors in place
        self._upper, failed = scipy.linalg.lapack.dpotrf(by_column, clean=False, overwrite_a=True)
        if failed or not self._estimate_least_eigenvalue() > tolerance:
            self._pivot(diagonal, tolerance)

    def _estimate_least_eigenvalue(self) -> float:
        """Estimate the least eigenvalue of the independent columns, in units of their lengths."""
        if self.rank:
            lengths = np.ascontiguousarray(self._lengths[self._independent])
            lower = self._independent_part.ravel("F")  # the upper factor's columns are the lower one's rows
            self.least_eigenvalue = least_eigenvalue(lower, lengths, _uneven_vector(self.rank))
        return self.least_eigenvalue

    def _pivot(self, diagonal: np.ndarray, tolerance: float) -> None:
        """Factor again, always taking next the column with the most left. The lower triangle is intact."""
        lengths = self._lengths
        scaled = np.asfortranarray(self._upper.T / lengths / lengths[:, None])
        shares = diagonal / lengths / lengths
        # Where the diagonal is 1 but for rounding, let the columns' order choose the first pivot.
        np.fill_diagonal(scaled, np.where(abs(shares - 1) < _DIAGONAL_ROUNDING, 1.0, shares))
        upper, order, rank, _ = scipy.linalg.lapack.dpstrf(scaled, tol=tolerance, overwrite_a=True)
        self.order, self.rank = order - 1, rank if shares.max() > tolerance else 0
        self._upper = upper * lengths[self.order]
        self._estimate_least_eigenvalue()

    @property
    def _independent_part(self) -> np.ndarray:
        return self._upper if self.order is None else self._pivoted_part

    @cached_property
    def _pivoted_part(self) -> np.ndarray:
        return np.asfortranarray(self._upper[: self.rank, : self.rank])

    @property
    def _independent(self) -> np.ndarray | slice:
        return slice(None) if self.order is None else self.order[: self.rank]

    @property
    def dependent(self) -> np.ndarray:
        return np.zeros(0, np.intp) if self.order is None else self.order[self.rank :]

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        """Solve the independent columns' equations, for each row of `right_sides`. The others get 0."""
        if self.order is None and self.rank:
            return _solved(self._upper, right_sides)
        solution, columns = np.zeros(right_sides.shape), self._independent
        if self.rank:
            solution[..., columns] = _solved(self._independent_part, right_sides[..., columns])
        return solution

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, as columns: uncorrelated directions of unit curvature that span the independent columns;
        and for each dependent column, what is left of it when they have been projected out."""
        size, rank = len(self._lengths), self.rank
        directions = np.zeros((size, size))
        if rank >= _LARGE_FACTOR:
            inverse = scipy.linalg.lapack.dtrtri(self._independent_part)[0]
            directions[self._independent, :rank] = np.triu(inverse)
        elif rank:  # three times the arithmetic, but no `triu`. LAPACK's own solve would wake its threads.
            inverse = scipy.linalg.blas.dtrsm(1.0, self._independent_part, np.eye(rank))
            directions[self._independent, :rank] = inverse
        if rank < size:
            directions[:, rank:] = directions[:, :rank] @ -self._upper[:rank, rank:]
            directions[self.dependent, np.arange(rank, size)] = 1.0
            directions[:, rank:] /= self._lengths[self.dependent]
        return directions[:, :rank], directions[:, rank:]
