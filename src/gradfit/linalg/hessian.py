"""The Hessian AᵀWA: the one type that fits, intervals, updates and statistics share.

W holds the rows' weights, times their loss's curvature where that is not the squared loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import scipy  # which loads `linalg` when it is first used, and so not to predict

from gradfit.linalg.dense import as_dense
from gradfit.linalg.diagonal import DiagonalForm
from gradfit.linalg.preconditioner import Form, Preconditioner, WeakBasis
from gradfit.linalg.system import Products, System
from gradfit.problem.penalty import Penalty

# Pivot tolerances. The stored sums give a direction with this share of its squared length to EPS / share.
_FOR_STEPS = 1e-10  # six digits, which one more Newton step doubles
_FOR_RESULTS = 1e-5  # eleven digits
_WITHOUT_ROWS = 1e-13  # three digits, which is better than nothing; what is weaker has to count as null


@dataclass(frozen=True, eq=False)
class WeakProducts:
    """The Hessian times the few directions that its stored sums cannot resolve, as the rows gave it.

    With these, any product is as precise as if the rows were still there."""

    directions: np.ndarray  # (directions, parameters)
    pivots: np.ndarray  # see `WeakBasis`
    products: np.ndarray

    @staticmethod
    @lru_cache(maxsize=8)
    def none(size: int) -> WeakProducts:
        return WeakProducts(np.zeros((0, size)), np.zeros(0, np.int64), np.zeros((0, size)))

    @cached_property
    def _pivot_factor(self) -> tuple[np.ndarray, np.ndarray]:
        factor: tuple[np.ndarray, np.ndarray] = scipy.linalg.lu_factor(
            self.directions[:, self.pivots].T, check_finite=False
        )
        return factor

    def times(self, form: Form, vectors: np.ndarray) -> np.ndarray:
        """Split each vector into weak directions and a rest that is 0 at their pivots, and multiply both."""
        if not len(self.pivots):
            return form.times(vectors)
        shares = scipy.linalg.lu_solve(self._pivot_factor, vectors[..., self.pivots].T, check_finite=False).T
        rest = form.without_unlisted_null(vectors - shares @ self.directions)
        return np.asarray(shares @ self.products + form.times(rest))


@dataclass(frozen=True, eq=False)
class Hessian:
    """AᵀWA, free of any penalty. It adds up over rows, multiplies vectors, and gives a preconditioner.

    Two things can be missing from it. *Entries:* a sample leaves out rows, and a diagonal form leaves out
    pairs of terms; `exact` says that neither is so. *Digits:* sums of squares hold half of the data's;
    `has_all_digits` says that the rest can be had, from the form itself, the rows, or the `weak` products."""

    form: Form
    # If it comes from a sample: the sample's share of the weight. The true Hessian is at least that share
    # of this one, since the other rows can only add to it.
    coverage: float = 1.0
    through_rows: Products | None = None  # Aᵀ·W·(A·v), while the rows are at hand
    weak: WeakProducts | None = None  # what stands in for that once they are gone
    cholesky_inverse: Callable[[np.ndarray], np.ndarray | None] | None = None  # see `Rows`

    @property
    def exact(self) -> bool:
        """Whether every entry is known, from every row."""
        return self.coverage == 1 and self.form.complete

    @property
    def moments(self) -> np.ndarray:
        return self.form.moments

    @property
    def has_all_digits(self) -> bool:
        """Whether `precise_times` knows more than sums of squares can hold."""
        return self.form.keeps_digits or self.through_rows is not None or self.weak is not None

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply a vector, or each row of an array, in the quickest way."""
        return self.form.times(vectors) if self.form.complete else self.precise_times(vectors)

    def precise_times(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply a vector, or each row of an array, in the most precise way."""
        if self.through_rows and not self.form.keeps_digits:
            return self.through_rows(vectors)
        return self.weak.times(self.form, vectors) if self.weak else self.form.times(vectors)

    def scaled(self, factor: float) -> Hessian:
        """Multiply every weight by a positive factor."""
        through_rows, weak = self.through_rows, self.weak
        return replace(
            self,
            form=self.form.scaled(factor),
            through_rows=through_rows and (lambda vectors: factor * through_rows(vectors)),
            weak=weak and WeakProducts(weak.directions, weak.pivots, weak.products * factor),
        )

    def __add__(self, other: Hessian) -> Hessian:
        """The Hessian of both sets of rows. Unlike forms meet in the richest that both can fill."""
        first, second = self.form, other.form
        if not (first.complete and second.complete):
            first, second = DiagonalForm.of_moments(first.moments), DiagonalForm.of_moments(second.moments)
        elif type(first) is not type(second):
            first, second = as_dense(first), as_dense(second)

        def both(vectors: np.ndarray) -> np.ndarray:
            return np.asarray(self.precise_times(vectors) + other.precise_times(vectors))

        precise = (self.has_all_digits and other.has_all_digits) or not first.complete
        return Hessian(first.plus(second), min(self.coverage, other.coverage), both if precise else None)

    def mean_with(self, other: Hessian, weight: float, other_weight: float) -> Hessian:
        """The mean Hessian of two sets of rows, from the mean of each and their total weights."""
        total = weight + other_weight
        return self.scaled(weight / total) + other.scaled(other_weight / total)

    def system(
        self,
        penalty: Penalty,
        movable: np.ndarray | None = None,
        damping: np.ndarray | None = None,
        for_results: bool = False,
    ) -> System:
        """The equations of this Hessian plus the ridge. The arguments are those of `preconditioner`."""
        tolerance, products = _WITHOUT_ROWS, None
        if self.has_all_digits:
            tolerance = _FOR_RESULTS if for_results else _FOR_STEPS
            products = self.precise_times
        return System(penalty, self.moments, tolerance, products, movable, damping, self.cholesky_inverse)

    def preconditioner(
        self,
        penalty: Penalty,
        movable: np.ndarray | None = None,
        damping: np.ndarray | None = None,
        for_results: bool = False,
    ) -> Preconditioner:
        """Invert this Hessian plus the penalty's ridge, as well as its form allows.

        Only the parameters in `movable` take part, and `damping` is added to the diagonal. `for_results` is
        for an inverse that is reported, and not only stepped with: the rank is the same, the digits more."""
        return self.form.factor(self.system(penalty, movable, damping, for_results))

    def without_rows(self, unpenalised: Preconditioner | None) -> Hessian:
        """Return what can be kept when the rows are gone.

        `unpenalised` is this Hessian's own preconditioner, which knows the weak directions. Without it, only
        the stored sums are kept."""
        form = self.form if self.form.complete else DiagonalForm.of_moments(self.moments)
        if unpenalised is None or not (self.has_all_digits and form.complete) or form.keeps_digits:
            return Hessian(form, self.coverage)
        weak = unpenalised.weak
        multiply = self.precise_times if weak and weak.n_resolved else np.zeros_like  # null ones need no pass
        return Hessian(form, self.coverage, weak=self._weak_products(weak, multiply))

    def with_null_directions(self, penalty: Penalty) -> Hessian:
        """For stored sums alone: take what they cannot resolve as exactly null, and not as rounding."""
        if self.has_all_digits or not self.form.complete:
            return self
        weak = self.preconditioner(penalty.without_shrinkage()).weak
        return replace(self, weak=self._weak_products(weak, np.zeros_like))

    def _weak_products(self, weak: WeakBasis | None, multiply: Products) -> WeakProducts:
        if weak is None:
            return WeakProducts.none(self.moments.shape[1])
        directions = np.ascontiguousarray((weak.directions / abs(weak.directions[weak.pivots]).max(0)).T)
        return WeakProducts(directions, weak.pivots, multiply(directions))
