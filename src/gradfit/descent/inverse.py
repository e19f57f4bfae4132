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
# Columns that agree to this many digits, after centring and scaling, are collinear.
_COLLINEAR = 2e-13


@dataclass(frozen=True)
class Factor:
    """M⁺ = W·Wᵀ. The columns of W are directions of unit curvature that do not disturb each other."""

    whitening: np.ndarray
    null: np.ndarray | None = None  # directions of no curvature, as columns, if some columns are collinear
    error: float = 0.0  # about ‖I − M⁺M‖: what a Newton step leaves of the distance to the optimum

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
        matrix, own = matrix[np.ix_(live, live)], lengths[live]
    tol = _RESOLVED if products else _RESOLVED / 1000
    if whiten and (found := whiten(matrix, tol)) is not None:
        rest = found[:, :0]
    else:
        found, rest = _split(matrix, lengths if live is None else own, tol)
    if live is not None:
        found, rest = (_placed(part, live, len(lengths)) for part in (found, rest))
    error = min(
        4 * EPS * len(lengths) ** 0.5 * float(np.einsum("ij,ij,i", found, found, lengths * lengths)), 1e-2
    )
    if not rest.shape[1]:
        return Factor(found, None, error)

    rounding, spread = units()
    noise = np.clip(rounding, _COLLINEAR * lengths, 1e-9 * lengths)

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
            found, rest, error = np.hstack([found, rest @ new]), rest @ left, 1e-2
    flat = np.hstack(null)
    if not flat.shape[1]:
        return Factor(found, None, error)
    found -= (
        flat @ lstsq(flat * spread[:, None], found * spread[:, None], cond=1e-14, lapack_driver="gelsy")[0]
    )
    return Factor(found, flat, error)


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


def factorise_wide(terms: np.ndarray, ridge: np.ndarray, intercept: bool) -> Factor:
    """Invert M = terms·termsᵀ + diag(ridge) within the span of the rows, where the optimum lies.

    With fewer rows than terms this needs only a matrix as large as the rows are many. `terms` is Aᵀ, with
    its columns times the square roots of weights that sum to 1."""
    means = terms[1:] @ terms[0] * intercept
    centred = terms[1:] - np.outer(means, terms[0])
    units = np.sqrt(ridge[1:] if ridge.any() else np.einsum("ji,ji->j", centred, centred))
    units[units == 0] = np.inf
    centred /= units[:, None]
    largest = max(centred.max(), -centred.min()) or 1.0
    centred /= largest
    values, vectors = np.linalg.eigh(centred.T @ centred)
    keep = values > 1e-9 * values[-1]
    if (~keep).sum() <= intercept + np.count_nonzero(terms[0] == 0):  # all that centring and weights explain
        singular = np.sqrt(values[keep])
        axes = centred @ (vectors[:, keep] / singular)
        error = 4 * EPS * values[-1] / values[keep].min(initial=1.0)
    else:
        axes, singular, _ = np.linalg.svd(centred, full_matrices=False)
        keep = singular > _COLLINEAR * singular[0]
        axes, singular, error = axes[:, keep], singular[keep], 1e-2
    axes /= np.hypot(singular * largest, ridge.any())
    whitening = np.zeros((len(terms), len(singular) + intercept))
    whitening[1:, : len(singular)] = axes / units[:, None]
    whitening[0] = -means @ whitening[1:]
    if intercept:
        whitening[0, -1] = 1.0
    return Factor(whitening, None, error)
