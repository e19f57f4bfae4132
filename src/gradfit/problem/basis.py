"""The basis that a fit works in: the terms of (x − centre) / scale, in place of the terms of x.

It changes nothing but conditioning. Parameters are always laid out as [intercept, coefficients…], one row
for each target; `raw` ones belong to the terms of x itself.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gradfit.problem.exact import exact_dots
from gradfit.problem.terms import Terms, make_terms

if TYPE_CHECKING:
    from scipy.sparse import csc_array

_SPARE = np.zeros(8)  # so that kernels can read whole vectors
# A sum that is this many times smaller than its parts has lost two bits to their rounding.
_LOST_BITS_FACTOR = 4


class Expansion(NamedTuple):
    """A `Basis` as kernels take it. The first two arrays end in eight spare zeros."""

    centre: np.ndarray
    inverse_scale: np.ndarray
    parents: np.ndarray
    factors: np.ndarray


@dataclass(frozen=True, eq=False)
class Basis:
    """The terms, and the centre and scale that each input has in them."""

    terms: Terms
    centre: np.ndarray
    scale: np.ndarray  # powers of two, so that scaling is exact
    precision: np.ndarray | None = None  # the machine epsilon of each input's own type; None for float64's

    @classmethod
    def identity(cls, terms: Terms) -> "Basis":
        return cls(terms, np.zeros(terms.n_inputs), np.ones(terms.n_inputs))

    def recentred(self, centre: np.ndarray, scale: np.ndarray) -> "Basis":
        """The same terms of the same inputs, with another centre and scale."""
        return Basis(self.terms, centre, scale, self.precision)

    def same_as(self, other: "Basis") -> bool:
        """Whether another basis of the same terms has the same centre and scale."""
        return np.array_equal(self.centre, other.centre) and np.array_equal(self.scale, other.scale)

    @cached_property
    def size(self) -> int:
        """The number of parameters, with the intercept."""
        return self.terms.ends[-1] + 1

    @cached_property
    def expansion(self) -> Expansion:
        centre = np.concatenate((self.centre, _SPARE))
        inverse_scale = np.concatenate((np.reciprocal(self.scale), _SPARE))
        return Expansion(centre, inverse_scale, self.terms.parents, self.terms.factors)

    @cached_property
    def is_identity(self) -> bool:
        return not self.centre.any() and bool((self.scale == 1).all())

    @cached_property
    def mixes_terms(self) -> bool:
        """Whether a raw coefficient depends on several coefficients in this basis."""
        return not self.terms.linear and bool(self.centre.any())

    @cached_property
    def term_scale(self) -> np.ndarray:
        """What each term has been divided by."""
        return self.terms.at(self.scale)

    @cached_property
    def matrix(self) -> "csc_array":
        """The sparse T with raw = T·θ."""
        return _substitution(self.terms, 1 / self.scale, -self.centre / self.scale)

    @cached_property
    def inverse_matrix(self) -> "csc_array":
        """The sparse T⁻¹, with θ = T⁻¹·raw."""
        return _substitution(self.terms, self.scale, self.centre)

    def raw_sizes(self, theta: np.ndarray) -> np.ndarray:
        """For each raw parameter, the sum of the sizes of what `to_raw` adds up, which sets its rounding."""
        return self.recentred(-abs(self.centre), self.scale).to_raw(abs(theta))

    def to_raw(self, theta: np.ndarray) -> np.ndarray:
        """Convert parameters in this basis to those of the raw terms."""
        if self.mixes_terms:
            return np.ascontiguousarray((self.matrix @ theta.T).T)
        raw = theta.copy()
        raw[..., 1:] /= self.term_scale
        raw[..., 0] -= raw[..., 1 : 1 + len(self.centre)] @ self.centre
        return raw

    def to_raw_exactly(self, theta: np.ndarray) -> np.ndarray:
        """`to_raw` for a row of each target. An intercept whose parts cancel is rounded only once."""
        raw = self.to_raw(theta)
        if self.terms.linear:
            for parameters, intercept in zip(raw, theta[:, 0].tolist(), strict=True):
                coef = parameters[1:]
                if abs(parameters[0]) < abs(coef) @ abs(self.centre) / _LOST_BITS_FACTOR < np.inf:
                    at_zero = np.concatenate([[1.0], -self.centre])
                    parameters[:1] = exact_dots(np.concatenate([[intercept], coef])[None], at_zero)
        return raw

    def from_raw(self, raw: np.ndarray) -> np.ndarray:
        """Convert parameters of the raw terms to this basis."""
        if self.mixes_terms:
            return np.ascontiguousarray((self.inverse_matrix @ raw.T).T)
        theta = raw.copy()
        theta[..., 0] += raw[..., 1 : 1 + len(self.centre)] @ self.centre
        theta[..., 1:] *= self.term_scale
        return theta


@lru_cache(maxsize=8)
def plain_basis(n_inputs: int) -> Basis:
    """The basis whose terms are the inputs as they are."""
    return Basis.identity(make_terms(n_inputs))


def _substitution(terms: Terms, slope: np.ndarray, offset: np.ndarray) -> "csc_array":
    """The matrix whose column t expands term t of (slope·x + offset) into 1 and the terms of x."""
    from scipy import sparse

    d, size = terms.n_inputs, len(terms) + 1
    matrix = sparse.eye_array(size, 1, format="csc")  # index 0 is the constant, so term t is at t + 1
    for parents, factors in [(np.full(d, -1), np.arange(d)), *terms.by_degree()]:
        old = matrix[:, parents + 1].tocoo()
        j = factors[old.col]
        values = np.concatenate([old.data * slope[j], old.data * offset[j]])
        places = np.concatenate([terms.products(old.row - 1, j) + 1, old.row]), np.tile(old.col, 2)
        new = sparse.csc_array((values, places), shape=old.shape)
        new.eliminate_zeros()
        matrix = sparse.hstack([matrix, new], format="csc")
    return matrix
