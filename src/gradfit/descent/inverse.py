"""Preconditioners: inverses of a curvature matrix M, exact or rough. `solve` takes vectors as rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, lstsq

EPS = float(np.finfo(float).eps)
Products = Callable[[np.ndarray], np.ndarray]  # rows v → rows M·v
Whiten = Callable[[np.ndarray, float], np.ndarray | None]  # see `Rows.whitening`

# A Gram matrix resolves a direction only if this share of its squared length is its own.
_RESOLVED = 1e-10
_REFINED = 1e-2  # the error of a factor with directions that it does not resolve
# Columns that agree to this many digits, after centring and scaling, are collinear.
COLLINEAR = 2e-13


class Factor:
    """M⁺ = W·Wᵀ. The columns of W are directions of unit curvature that do not disturb each other."""

    def __init__(self, whitening: np.ndarray, null: np.ndarray | None, error: float) -> None:
        self.whitening = whitening
        self.null = null  # directions of no curvature, as columns, if some columns are collinear
        self.error = error  # about ‖I − M⁺M‖: what a Newton step leaves of the distance to the optimum

    @property
    def complete(self) -> bool:
        """Whether its steps can go in every direction."""
        return bool(self.whitening.shape[0] == self.whitening.shape[1])

    @property
    def beyond_the_matrix(self) -> bool:
        """Whether it took the rows themselves to resolve some direction."""
        return bool(self.error >= _REFINED)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(gradient @ self.whitening @ self.whitening.T)


@dataclass(frozen=True)
class Diagonal:
    """The inverse that M would have if the centred columns were uncorrelated."""

    means: np.ndarray
    inverse: np.ndarray  # of each term's variance with its ridge, after 1 / M[0, 0] for a free intercept

    @classmethod
    def of(cls, moments: np.ndarray, ridge: np.ndarray, intercept: bool) -> "Diagonal":
        """From the first row and the diagonal of M without its ridge."""
        means = moments[0] / moments[0, 0] * intercept
        means[0] = 0.0
        variance = moments[1] - means * moments[0]
        variance = np.where(variance > 1e-14 * moments[1], variance, 0.0) + ridge
        variance[0] *= intercept
        return cls(means, np.divide(1.0, variance, out=np.zeros_like(variance), where=variance > 0))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = (gradient - self.means * gradient[..., :1]) * self.inverse
        step[..., 0] -= np.einsum("...j,j->...", step, self.means)
        return np.asarray(step)


def factorise(
    matrix: np.ndarray,
    products: Products | None,
    units: Callable[[], tuple[np.ndarray, ...]],
    whiten: Whiten | None = None,
) -> Factor:
    """Invert M, whatever its scale, condition and rank.

    Squaring the data into M loses half of their digits. So directions that pivoted Cholesky cannot resolve
    are measured again through `products`, which go back to the rows, and factored in their turn: block
    Gram-Schmidt, as accurate as QR, at no cost when there is no such direction. Without `products` they
    count as null. `units` gives each column's rounding noise and its spread: among equal solutions, the
    factor gives the one with the least ‖spread·θ‖.
    """
    lengths = np.sqrt(matrix.diagonal())
    live = None if lengths.all() else np.flatnonzero(lengths)
    if live is not None:
        matrix = matrix[np.ix_(live, live)]
    tol = _RESOLVED if products else _RESOLVED / 1000
    own = lengths if live is None else lengths[live]
    found = whiten(matrix, tol) if whiten else None
    found = _whitening(matrix) if found is None else found
    if found is not None and (trace := _trace(found, own)) * tol < 1:
        rest = found[:, :0]
    else:
        found, rest = _split(matrix, own, tol)
        trace = _trace(found, own)
    if live is not None:
        found, rest = (_placed(part, live, len(lengths)) for part in (found, rest))
    error = min(4 * EPS * len(lengths) ** 0.5 * trace, _REFINED / 2)
    if not rest.shape[1]:
        return Factor(found, None, error)

    rounding, spread = units()
    noise = np.clip(rounding, COLLINEAR * lengths, 1e-9 * lengths)

    def blur(directions: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(directions * noise[:, None], axis=0))

    null = [] if products else [rest]
    while products and rest.shape[1]:
        rest = rest - found @ (products(rest.T) @ found).T
        gram = products(rest.T) @ rest
        sizes = np.sqrt(abs(gram.diagonal()))
        real = sizes > blur(rest)
        null.append(rest[:, ~real])
        rest = rest[:, real]
        if real.any():
            new, left = _split((gram + gram.T)[np.ix_(real, real)] / 2, sizes[real], 1e-3)
            if not new.shape[1]:
                null.append(rest)
                break
            found, rest, error = np.hstack([found, rest @ new]), rest @ left, _REFINED
    flat = np.hstack(null)
    if not flat.shape[1]:
        return Factor(found, None, error)
    found -= (
        flat
        @ lstsq(
            flat * spread[:, None],
            found * spread[:, None],
            cond=1e-14,
            check_finite=False,
            lapack_driver="gelsy",
        )[0]
    )
    return Factor(found, flat, error)


def root_of(matrix: np.ndarray) -> np.ndarray:
    """R with RᵀR = M, in the directions that M resolves."""
    lengths = np.sqrt(matrix.diagonal())
    live = np.flatnonzero(lengths)
    return np.asarray(_split(matrix[np.ix_(live, live)], lengths[live], _RESOLVED / 10)[0].T @ matrix[live])


def _whitening(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse of the Cholesky factor, if there is one."""
    if not len(matrix):
        return None
    upper, failed = lapack.dpotrf(matrix.T)
    return None if failed else lapack.dtrtri(upper, overwrite_c=True)[0]


def _trace(whitening: np.ndarray, lengths: np.ndarray) -> float:
    """Of the inverse of M scaled to a unit diagonal: at least 1 / its least eigenvalue."""
    return float(np.einsum("ij,ij->i", whitening, whitening) @ (lengths * lengths))


def _split(matrix: np.ndarray, lengths: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """Directions of unit curvature, and directions that span the rest and are conjugate to those."""
    size = len(lengths)
    if not size:
        return matrix, matrix
    scaled = matrix / lengths / lengths[:, None]
    scaled.flat[:: size + 1] = 1.0  # exactly, or rounding would choose the first pivot
    upper, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=tol, overwrite_a=True)
    directions = np.zeros((size, size))
    if rank:
        inverse = lapack.dtrtri(upper[:rank, :rank])[0]
        inverse *= _upper_triangle(rank)
        directions[pivots[:rank] - 1, :rank] = inverse
    if rank < size:
        directions[:, rank:] = directions[:, :rank] @ -upper[:rank, rank:]
        directions[pivots[rank:] - 1, np.arange(rank, size)] = 1.0
    directions /= lengths[:, None]
    return directions[:, :rank], directions[:, rank:]


def _upper_triangle(size: int) -> np.ndarray:
    index = np.arange(size)
    return np.asarray(index[:, None] <= index)


def _placed(part: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    whole = np.zeros((size, part.shape[1]))
    whole[rows] = part
    return whole
