"""The least-squares bowl of a table: its normal equations and its preconditioner, each made when needed."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from gradfit.descent.conditioning import condition
from gradfit.descent.objective import Point
from gradfit.linalg.hessian import Hessian
from gradfit.linalg.measure import NormalEquations, measure
from gradfit.linalg.preconditioner import Preconditioner
from gradfit.linalg.structure import FEW_SPARSE_TERMS, Kind, Structure, choose_structure, stronger_structure
from gradfit.problem.moments import mean_and_variance
from gradfit.problem.penalty import Penalty
from gradfit.rows.source import Rows

_SMALL_CELLS = 1_000_000  # a pass over this many takes a fraction of a millisecond
_STRIDES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)  # samples to consider: one row in so many
_ROWS_A_TERM = 10  # with fewer, a sample's Hessian is too far from the table's to predict the passes
_AIMED_EXCESS = 0.3e-10  # a little below the default tolerance, so that the last pass seldom just misses it
_SAMPLING_GAIN = 0.9  # a smaller sample must take less than this share of the time, to be worth the risk
_SAMPLE_ERROR = 1e-4  # of a sample's preconditioner, past which its columns are too nearly collinear to trust
# The loss is a difference of sums. While it is at least this share of them, it keeps eleven digits.
_LEAST_LOSS_SHARE = 4e-4
WORTH_SAMPLING = 1e6  # nanoseconds that the Hessian of every row would take, for Newton's method
# Under a link, each step divides the gap by about the sample's rows for each term. One of under a 32nd of the
# rows would save less than the further pass that it costs.
_LINKED_ROWS_A_TERM, _LARGEST_LINKED_STRIDE = 300, 32


def is_small(rows: Rows) -> bool:
    """Whether passes cost so little that nothing is gained by saving one."""
    return rows.size.rows * (rows.basis.size - 1) <= _SMALL_CELLS


def sample_stride(rows: Rows) -> int:
    """One row in how many to sample, so that the Hessian and the passes together take the least time.

    A sample of s rows leaves an excess loss of about size/s, and each pass multiplies that by size/s
    again."""
    if is_small(rows) or rows.sparse:
        return 1
    size, (_, _, n_rows, pass_time, gram_time) = rows.basis.size, rows.size
    # Two thirds of a pass are the reading, which all the targets share.
    one_pass = pass_time * (2 + rows.n_targets) / 3 + rows.visit_time
    best_stride, least_time = 1, gram_time + rows.visit_time
    for stride in _STRIDES:
        if n_rows / stride > _ROWS_A_TERM * size:
            shrinkage = size * stride / n_rows * (1 - 1 / stride)
            passes = math.ceil(math.log(_AIMED_EXCESS / stride) / math.log(shrinkage))
            of_sample = (gram_time + 2 * pass_time) / stride  # scattered rows take twice as long to read
            time = of_sample + rows.visit_time + passes * one_pass
            if time < _SAMPLING_GAIN * least_time:
                best_stride, least_time = stride, time
    return best_stride


def curvature_stride(rows: Rows) -> int:
    """One row in how many to sample under a link, where a fit takes several passes in any case."""
    if rows.sparse or rows.size.gram_time <= WORTH_SAMPLING:
        return 1
    return min(
        max(rows.size.weighted_rows // (_LINKED_ROWS_A_TERM * rows.basis.size), 1), _LARGEST_LINKED_STRIDE
    )


def sample_misleads(
    hessian: Hessian, preconditioner: Preconditioner, gradient: np.ndarray | None, penalty: Penalty
) -> bool:
    """Whether a sample's columns look collinear, or one that looks constant in it has a gradient."""
    if preconditioner.collinear or preconditioner.error > _SAMPLE_ERROR:
        return True
    if gradient is None or (preconditioner.rank == penalty.basis.size and not penalty.l2):
        return False
    constant = ~hessian.system(penalty).varies
    constant[0] = False
    return bool(gradient[..., constant].any())


class Geometry:
    """What is known of a table's least-squares problem, in a well-conditioned basis. All targets share it."""

    def __init__(
        self,
        rows: Rows,
        penalty: Penalty,
        origin: np.ndarray,
        structure: Structure,
        stride: int = 1,
        equations: NormalEquations | None = None,
    ) -> None:
        """`origin` is a value near each target's mean. The Hessian is measured on one row in `stride`,
        unless the `equations` have been measured already."""
        self.rows, self.penalty, self.origin = rows, penalty, origin
        self.structure, self.stride = structure, stride
        self._equations = equations
        self._stronger: Geometry | None = None

    @classmethod
    def of(
        cls,
        raw_rows: Rows,
        raw_penalty: Penalty,
        needs_factor: bool = False,
        dense_up_to: int = FEW_SPARSE_TERMS,
        has_link: bool = False,
    ) -> Geometry:
        """Choose the basis, the Hessian's form and the sample.

        `has_link` is of the loss, and the other options are those of `choose_structure`."""
        basis, origin = condition(raw_rows, raw_penalty)
        rows, penalty = raw_rows.with_basis(basis), raw_penalty.in_basis(basis)
        structure = choose_structure(rows, penalty, needs_factor, dense_up_to)
        stride_for = curvature_stride if has_link else sample_stride
        return cls(rows, penalty, origin, structure, stride_for(rows) if structure.kind is Kind.DENSE else 1)

    @property
    def equations(self) -> NormalEquations:
        if self._equations is None:
            self._equations = measure(self.rows, self.structure, self.origin, self.stride)
        return self._equations

    @property
    def hessian(self) -> Hessian:
        return self.equations.hessian

    @cached_property
    def preconditioner(self) -> Preconditioner:
        return self.hessian.preconditioner(self.penalty)

    def with_penalty(self, penalty: Penalty) -> Geometry:
        """The same rows under another penalty. They are measured once for both."""
        return Geometry(self.rows, penalty, self.origin, self.structure, self.stride, self.equations)

    def stronger(self) -> Geometry | None:
        """The next thing to try: every row in place of a sample, or else a form with a better factor.

        It is made once, so that what one target measures there serves the others too."""
        if self._stronger is None:
            if self.stride > 1:
                self._stronger = Geometry(self.rows, self.penalty, self.origin, self.structure)
            elif structure := stronger_structure(self.rows, self.penalty, self.structure):
                self._stronger = Geometry(self.rows, self.penalty, self.origin, structure)
        return self._stronger

    def dependable(self, gradient: np.ndarray | None = None) -> Geometry:
        """This geometry, or the stronger one if that is measured already or this one's sample misleads.

        To tell, it measures and factors the sample, and looks at any `gradient` of the whole table."""
        if self._stronger and self._stronger._equations:
            return self._stronger.dependable(gradient)
        if self.stride > 1 and sample_misleads(self.hessian, self.preconditioner, gradient, self.penalty):
            return self.stronger() or self
        return self

    @property
    def baseline(self) -> np.ndarray:
        """Each target's squared loss if it is predicted by its mean; from a sample, a lower bound on that."""
        hessian, cross, squares = self.equations
        return np.asarray(mean_and_variance((cross[:, 0], squares))[1] * (hessian.coverage / 2))

    def mean_model(self) -> np.ndarray:
        """The parameters that predict each target's mean."""
        theta = np.zeros((len(self.origin), self.rows.basis.size))
        theta[:, 0] = self.origin + self.equations.cross[:, 0]
        return theta

    def constant_model(self) -> np.ndarray:
        """The *constant model*, which has only the intercept, under the squared loss: the mean, or else 0."""
        return self.mean_model() if self.penalty.fit_intercept else np.zeros_like(self.equations.cross)

    def gradient_at_constant_model(self) -> np.ndarray:
        """The gradient of the squared loss at the constant model, over the rows that were measured."""
        cross = self.equations.cross
        intercepts = cross[:, 0] if self.penalty.fit_intercept else -self.origin
        return np.asarray(intercepts[:, None] * self.hessian.moments[0] - cross)

    def loss_from_sums(self, theta: np.ndarray, targets: slice) -> Point | None:
        """The squared loss of some targets, if the normal equations give it to eleven digits."""
        hessian, size = self.hessian, self.rows.size
        if not hessian.exact or size.weighted_rows < size.rows:  # only a pass checks the cells of weight 0
            return None
        cross, squares = self.equations.cross[targets], self.equations.target_squares[targets]
        shifted = theta.copy()
        shifted[:, 0] -= self.origin[targets]
        gradient = hessian.times(shifted) - cross
        twice_loss = squares + np.vecdot(shifted, gradient - cross)
        if not (twice_loss > _LEAST_LOSS_SHARE * (squares + shifted * shifted @ hessian.moments[1])).all():
            return None
        return Point(theta, twice_loss / 2, gradient)
