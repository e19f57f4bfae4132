"""Polynomial terms: which products of the inputs a model has, in `PolynomialFeatures` order."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise

import numpy as np

from gradfit.errors import InputError

MAX_TERMS = 2_000_000  # a fit takes about a kilobyte for each
_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Terms:
    """The first terms are the inputs. Each later one is term `parents[i]` times input `factors[i]`."""

    n_inputs: int
    parents: np.ndarray
    factors: np.ndarray
    ends: tuple[int, ...]  # how many terms there are up to each degree

    def __len__(self) -> int:
        return self.ends[-1]

    @cached_property
    def linear(self) -> bool:
        return len(self.ends) == 1

    def by_degree(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The parents and factors of the terms of degree 2, of degree 3, and so on."""
        edges = pairwise(end - self.n_inputs for end in self.ends)
        return [(self.parents[start:stop], self.factors[start:stop]) for start, stop in edges]

    def products(self, parents: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The index of each term in `parents` times the input in `factors`. A parent of −1 stands for 1."""
        keys = (self.parents + 1) * self.n_inputs + self.factors  # these rise, as the products are listed
        places = self.n_inputs + np.searchsorted(
            keys, (parents.astype(np.int64) + 1) * self.n_inputs + factors
        )
        return np.where(parents < 0, factors, places)

    def at(self, inputs: np.ndarray) -> np.ndarray:
        """The terms of one row."""
        values = inputs
        for parents, factors in self.by_degree():
            values = np.concatenate([values, values[parents] * inputs[factors]])
        return values

    @cached_property
    def _inputs_of_terms(self) -> np.ndarray:
        """For each degree, an input of every term. A term of lower degree is padded with `n_inputs`."""
        inputs = np.full((len(self.ends), len(self)), self.n_inputs)
        inputs[0, : self.n_inputs] = np.arange(self.n_inputs)
        for degree, (parents, factors) in enumerate(self.by_degree(), 1):
            new = slice(self.ends[degree - 1], self.ends[degree])
            inputs[:, new] = inputs[:, parents]
            inputs[degree, new] = factors
        return inputs

    def of_rows(self, inputs: np.ndarray) -> np.ndarray:
        """The terms of each of a few rows, in a number of NumPy calls that does not grow with the degree."""
        padded = np.ones((len(inputs), self.n_inputs + 1))
        padded[:, :-1] = inputs
        return np.asarray(np.multiply.reduce(padded.take(self._inputs_of_terms, 1), 1))

    def names(self, inputs: Sequence[str]) -> list[str]:
        """Names such as `x`, `x^2` and `x z`."""
        if self.linear:
            return list(inputs)
        products: list[tuple[int, ...]] = [(j,) for j in range(self.n_inputs)]
        for parent, factor in zip(self.parents.tolist(), self.factors.tolist(), strict=True):
            products.append((*products[parent], factor))
        names = list(inputs)
        for product in products[self.n_inputs :]:
            powers = Counter(product).items()
            names.append(" ".join(f"{inputs[j]}^{power}" if power > 1 else inputs[j] for j, power in powers))
        return names


@lru_cache(maxsize=16)
def make_terms(
    n_inputs: int,
    degree: int = 1,
    interaction_only: bool = False,
    groups: tuple[int, ...] | None = None,
    kept_apart: tuple[tuple[int, int], ...] | None = None,
) -> Terms:
    """All products up to `degree`. Neighbouring inputs that share a group (0 or more) are the indicators of
    one category, and are never multiplied by each other or by themselves. Nor does any product hold both
    inputs of a pair in `kept_apart`, such as a number and the indicator of its gaps."""
    if degree == 1:
        return Terms(n_inputs, _NONE, _NONE, (n_inputs,))
    next_factor: list[int] = []  # the first input that may follow each input in a product
    sizes: Counter[int] = Counter()  # of the sets of inputs from which a product takes at most one
    for group, members in groupby(groups or [-1] * n_inputs):
        start, size = len(next_factor), len(list(members))
        if group >= 0:
            next_factor += [start + size] * size
            sizes[size] += 1
        else:
            next_factor += range(start + interaction_only, start + size + interaction_only)
            sizes[1] += size * interaction_only
    _refuse_too_many(n_inputs, degree, sizes)

    follows, last = np.array(next_factor, dtype=np.int64), np.arange(n_inputs)
    parents, factors, ends = [_NONE], [_NONE], [n_inputs]
    while len(ends) < degree and (children := n_inputs - follows[last]).any():
        parents.append(np.arange(ends[-1] - len(last), ends[-1]).repeat(children))
        last = np.arange(children.sum()) + (n_inputs - children.cumsum()).repeat(children)
        factors.append(last)
        ends.append(ends[-1] + len(last))
    terms = Terms(n_inputs, np.concatenate(parents), np.concatenate(factors), tuple(ends))
    return _without_pairs(terms, kept_apart) if kept_apart else terms


def with_powers(n_inputs: int, highest: Mapping[int, int]) -> Terms:
    """The inputs, and the powers of some of them, each up to its `highest`."""
    parents: list[int] = []
    factors: list[int] = []
    ends, latest = [n_inputs], {j: j for j in sorted(highest)}  # the term of each input's latest power
    for degree in range(2, max(highest.values()) + 1):
        for j in latest:
            if highest[j] >= degree:
                parents.append(latest[j])
                factors.append(j)
                latest[j] = n_inputs + len(parents) - 1
        ends.append(n_inputs + len(parents))
    return Terms(n_inputs, np.array(parents, np.int64), np.array(factors, np.int64), tuple(ends))


def _without_pairs(terms: Terms, pairs: Sequence[tuple[int, int]]) -> Terms:
    """Remove the products that hold both inputs of a pair. An input is the later one of at most one pair."""
    partner = np.full(terms.n_inputs, -1)
    for earlier, later in pairs:
        partner[later] = earlier
    members = np.arange(terms.n_inputs)[:, None]  # the inputs in each term of the latest degree
    kept = np.ones(terms.n_inputs, bool)
    for parents, factors in terms.by_degree():
        of_parents = members[parents - (len(kept) - len(members))]
        completes_pair = (of_parents == partner[factors, None]).any(axis=1)
        kept = np.concatenate([kept, kept[parents] & ~completes_pair])
        members = np.column_stack([of_parents, factors])
    counts, products = kept.cumsum(), kept[terms.n_inputs :]
    ends = tuple(dict.fromkeys(int(counts[end - 1]) for end in terms.ends))  # a degree may have none left
    return Terms(terms.n_inputs, counts[terms.parents[products]] - 1, terms.factors[products], ends)


def _refuse_too_many(n_inputs: int, degree: int, sizes: Counter[int]) -> None:
    ways = np.ones(1, dtype=object)  # ways[j]: products of j inputs, no two from one set
    for size, sets in sizes.items():
        choices = [math.comb(sets, j) * size**j for j in range(min(sets, degree) + 1)]
        ways = np.convolve(ways, np.array(choices, dtype=object))[: degree + 1]
    repeatable = n_inputs - sum(size * sets for size, sets in sizes.items())
    count = sum(n * math.comb(repeatable + degree - j, repeatable) for j, n in enumerate(ways)) - 1
    if count > MAX_TERMS:
        shown = f"{count:,}" if count < 10**30 else f"about 10^{math.log10(count):.0f}"
        raise InputError(
            f"Degree {degree} on {n_inputs:,} columns makes {shown} terms, and the limit is {MAX_TERMS:,}. "
            "Use a lower degree or fewer columns."
        )
