"""The shape of the least-squares bowl: a basis that rounds it, and a preconditioner from a sample of rows."""

import math
from functools import cached_property

import numpy as np

from gradfit.descent.curvature import Curvature
from gradfit.descent.inverse import Diagonal, Factor
from gradfit.descent.wide import WideFactor
from gradfit.errors import InputError
from gradfit.problem.basis import Basis
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings
from gradfit.rows.source import MemoryRows, Rows

SMALL_CELLS = 1_000_000  # up to here the sample is the table, and the fit goes on to full precision
MATRIX_TERMS = 4096  # up to here the curvature is held as a matrix; dense tables taller than wide go further
_MATRIX_TERMS_TALL = 16384
_SPARSE_MATRIX_TERMS = 1024  # past this, sparse least squares starts without the matrix
_ROOT_CELLS = 1 << 28  # a table wider than tall is factored whole, up to this size
REMEMBERED_TERMS = 2048  # up to here that matrix is formed just so that `partial_fit` can carry on


def holds_matrix(rows: Rows) -> bool:
    size = rows.basis.size
    return size <= MATRIX_TERMS or (not rows.sparse and size <= min(_MATRIX_TERMS_TALL, rows.size.rows))


def conditioned(rows: Rows, settings: Settings) -> "Geometry":
    """The geometry of raw rows, in a basis where their columns are centred and about 1 in size."""
    terms = rows.basis.terms
    low, high, total, weight = rows.probe() if terms.linear else rows.ranges()
    mean = np.minimum(np.maximum(rows.require_finite(total) / weight, low), high)  # exact for a constant
    reach = np.maximum(high - mean, mean - low)
    # A constant gets a small unit, which tells kernels that its centre must be subtracted cell by cell.
    unit = _power_of_two(np.where(reach > 0, reach, abs(mean) / 4096))
    # A centre of few digits subtracts almost without rounding, and does not depend on the rows' order.
    centre = np.where(reach > 0, np.rint(mean / unit * 256) * unit / 256, mean)
    d = terms.n_inputs
    origin, centre, scale = centre[d:], centre[:d], unit[:d]
    if any(0 < each < 1e-153 for each in reach[d:].tolist()):
        raise InputError("The target is too small: its squares underflow. Rescale it to at least 1e-150.")

    if rows.sparse:  # centring fills a column, so it is only for those that are full already
        centre = np.where(abs(centre) > (8 if terms.linear else 1) * reach[:d], centre, 0.0)
        scale = np.where(centre != 0, scale, _power_of_two(np.maximum(abs(low), abs(high))[:d]))
    if terms.linear:
        centred = settings.fit_intercept
    else:
        restricted = settings.l1 or settings.positive
        centred = not restricted and (holds_matrix(rows) or (settings.fit_intercept and not settings.l2))
        if settings.l2 or not centred:
            _refuse_lost_powers(rows, np.where(reach[:d] > 0, abs(centre) / scale, 0.0))
    if not centred:
        centre, scale = np.zeros(d), _power_of_two(np.maximum(abs(low), abs(high))[:d])
    basis = Basis(terms, centre, scale)
    penalty = Penalty.of(settings, basis)
    full = holds_matrix(rows)
    if settings.loss == "squared_error" and not basis.mixes_terms:  # there are quicker ways to try first
        if rows.sparse and penalty.smooth:
            full = basis.size <= _SPARSE_MATRIX_TERMS
        elif not (rows.sparse or penalty.smooth):
            full = full and basis.size <= max(2 * rows.size.rows, 512)
    return Geometry(rows.with_basis(basis), penalty, origin, full=full)


def _power_of_two(values: np.ndarray) -> np.ndarray:
    """The next one up; 1 for 0."""
    return np.asarray(np.ldexp(1.0, np.frexp(values)[1]))


def _refuse_lost_powers(rows: Rows, offsets: np.ndarray) -> None:
    """A penalty or a bound is on the raw coefficients, which high powers of a column like a year swamp."""
    worst, degree = int(np.argmax(offsets)), len(rows.basis.terms.ends)
    if offsets[worst] > 1e12 ** (1 / degree) and (rows.basis.terms.factors == worst).sum() >= degree - 1:
        raise InputError(
            f"Column {rows.names()[worst]!r} lies so far from 0 that its raw powers up to "
            f"{degree} cannot be told "
            "apart in double precision, and a penalty or a constraint needs them. Subtract a round number "
            "from the column, or lower the degree."
        )


def sample_step(rows: Rows) -> int:
    """One row in how many to sample, so that the Gram matrix and the passes together take the least time.

    A sample of s rows leaves an excess of about size/s, and each pass multiplies that by size/s again."""
    size, (_, _, n, pass_time, gram_time) = rows.basis.size, rows.size
    if rows.size.rows * (size - 1) <= SMALL_CELLS or rows.sparse:
        return 1
    one_pass = pass_time * (2 + rows.n_targets) / 3 + rows.visit_time
    best, least = 1, gram_time + rows.visit_time
    for step in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128):
        if (rate := size * step / n) < 0.1:
            passes = math.ceil(math.log(0.3e-10 / step) / math.log(rate * (1 - 1 / step)))
            time = (gram_time + 2 * pass_time) / step + rows.visit_time + passes * one_pass
            best, least = (step, time) if time < 0.9 * least else (best, least)
    return best


class Geometry:
    """What is known of AᵀWA and AᵀWy, worked out when first needed. All targets share it."""

    def __init__(
        self,
        rows: Rows,
        penalty: Penalty,
        origin: np.ndarray,
        step: int | None = None,
        full: bool | None = None,
    ) -> None:
        """`origin` is a value near each target's mean. `full` says whether to form the Gram matrix at all."""
        self.rows, self.penalty, self.origin = rows, penalty, origin
        size = rows.basis.size
        self.full = holds_matrix(rows) if full is None else full
        self.step = (sample_step(rows) if self.full else 1) if step is None else step
        mixed = rows.basis.mixes_terms and (penalty.l2 or not penalty.fit_intercept)
        self._wide = (
            step is None
            and size > max(1.5 * rows.size.rows, 64)
            and not (rows.sparse or mixed)
            and penalty.smooth
        )
        self._n_jobs = rows.block.n_jobs if isinstance(rows, MemoryRows) else None
        self._exact: Geometry | None = None

    def exact(self) -> "Geometry":
        """The same, from every row."""
        if self.step == 1:  # not kept in `_exact`: a cycle would hold on to the rows after the fit
            return self
        self._exact = self._exact or Geometry(self.rows, self.penalty, self.origin, 1, self.full)
        return self._exact

    def in_full(self) -> "Geometry":
        """The same, with the Gram matrix of every row."""
        return Geometry(self.rows, self.penalty, self.origin, 1, True)

    def best(self) -> "Geometry":
        """This, or the exact one if there is one already or the sample's columns look collinear."""
        if self.step == 1 or self._exact or not isinstance(self.inverse, Factor):
            return self._exact or self
        return self.exact() if self.inverse.null is not None or self.inverse.error > 1e-4 else self

    def misses(self, gradient: np.ndarray) -> bool:
        """Whether a column that is constant in the sample is not so in the table."""
        return self.step > 1 and bool(gradient[..., self.curvature.matrix.diagonal() == 0].any())

    @cached_property
    def _gram(self) -> tuple[np.ndarray, float]:
        """The mean Gram matrix of [A, y − origin], and the share of the weight that it saw."""
        gram = self.rows.require_finite(self.rows.gram(self.origin, self.step))
        return gram / gram[0, 0], min(gram[0, 0] / self.rows.size.weight, 1.0)

    @property
    def share(self) -> float:
        """The true curvature is at least this share of `curvature`."""
        return self._gram[1] if self.step > 1 else 1.0

    @cached_property
    def moments(self) -> np.ndarray:
        """The mean and mean square of each column of [A, y − origin]."""
        if self.full and not self._wide:
            return np.array([self._gram[0][0], self._gram[0].diagonal()])
        rows = self.rows
        if (root := self.root) is None:
            return np.asarray(rows.require_finite(rows.moments(self.origin)) / rows.size.weight)
        terms = root @ root[0], np.einsum("ji,ji->j", root, root)
        return rows.require_finite(np.hstack([terms, rows.target_moments(self.origin) / rows.size.weight]))

    @property
    def means(self) -> np.ndarray:
        return np.asarray(self.origin + self.moments[0, self.rows.basis.size :])

    @property
    def baseline(self) -> np.ndarray:
        """The squared loss of predicting the mean, or a lower bound on it."""
        mean, square = self.moments[:, self.rows.basis.size :]
        return np.asarray(np.maximum(square - mean * mean, 0) * (self.share / 2))

    @cached_property
    def curvature(self) -> Curvature:
        size = self.rows.basis.size
        summary = np.ascontiguousarray(self._gram[0][:size, :size]) if self.full else self.moments[:, :size]
        parts = [(1 / self.rows.size.weight, self.rows)] if self.step == 1 else []
        root = None if self.full or self.penalty.smooth else self.root
        return Curvature(self.penalty, summary, self.full, parts, root=root)

    @cached_property
    def root(self) -> np.ndarray | None:
        """R with R·Rᵀ = the mean AᵀWA, if that is the smaller of the two and the rows are at hand."""
        n, size = self.rows.size.rows, self.rows.basis.size
        terms = self.rows.weighted_terms() if n < size and n * size < _ROOT_CELLS else None
        return None if terms is None else np.divide(terms, math.sqrt(self.rows.size.weight), out=terms)

    @cached_property
    def inverse(self) -> Factor | Diagonal:
        if self._wide and self.root is not None:
            moments = self.moments[:, : len(self.root)]
            return WideFactor(
                self.root, moments, self.penalty.l2_weights, self.penalty.fit_intercept, self._n_jobs
            )
        return self.curvature.factor(whiten=self.rows.whitening) if self.full else self.curvature.diagonal

    def summary(self) -> tuple[np.ndarray, bool]:
        """The mean AᵀWA, and whether that is all of it, or only its first row and diagonal."""
        if self.full and not (
            self._wide and (self.root is not None or self.rows.basis.size > REMEMBERED_TERMS)
        ):
            return self.curvature.summary, True
        return self.moments[:, : self.rows.basis.size], False

    def level(self) -> np.ndarray:
        """The parameters that predict each target's mean, or 0 without an intercept."""
        theta = np.zeros((len(self.origin), self.rows.basis.size))
        theta[:, 0] = self.means * self.penalty.fit_intercept
        return theta

    def sums_at(self, theta: np.ndarray, targets: slice) -> np.ndarray | None:
        """What a pass would sum for the squared loss, if the Gram matrix of every row gives it to 11
        digits."""
        size, (n_rows, weight, weighted_rows, _, _) = self.rows.basis.size, self.rows.size
        if self.step > 1 or not self.full or self._wide or weighted_rows < n_rows:
            return None
        gram, theta = self._gram[0], theta.copy()
        theta[:, 0] -= self.origin[targets]
        cross, squares = gram[size:, :size][targets], gram.diagonal()[size:][targets]
        gradient = theta @ gram[:size, :size] - cross
        twice = squares + np.vecdot(theta, gradient - cross)
        if not (twice > 4e-4 * (squares + theta * theta @ gram.diagonal()[:size])).all():
            return None
        return np.asarray(np.column_stack([twice / 2, twice / 2, 0 * twice, gradient]) * weight)

    def slope_at_level(self) -> np.ndarray | None:
        """The sample's squared-loss gradient at `level`, if the Gram matrix is there to give it."""
        if not self.full or self._wide:
            return None
        size, gram = self.rows.basis.size, self._gram[0]
        offset = self.means * self.penalty.fit_intercept - self.origin
        return np.asarray(offset[:, None] * gram[0, :size] - gram[size:, :size])
