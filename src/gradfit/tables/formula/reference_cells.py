"""The cells of a product of categories that have no feature of their own, since a level is the reference."""

from collections.abc import Mapping, Sequence, Set
from functools import reduce

import numpy as np

from gradfit.problem.formula.expression import Expression
from gradfit.tables.formula.factors import Category, Factor, Quantity, labelled
from gradfit.tables.formula.terms import Product, with_first_features

_ROUNDING = 1e-6  # in a solution whose entries are whole numbers


def reference_cells(products: Sequence[Product], size: int, indicators: Set[int]) -> list[np.ndarray]:
    """Return the parameters, `size` of them, that predict 1 in one such cell and 0 in all other rows.

    A number counts as a category of two levels if its own parameter is among `indicators`."""
    first_parameters = [(term, 1 + first) for term, first in with_first_features(products)]
    zero_or_one = {
        term.factors[0].expression
        for term, first in first_parameters
        if len(term.factors) == 1 and isinstance(term.factors[0], Quantity) and first in indicators
    }
    found = []
    for term in products:
        n_levels = {labelled(each.expression): _count_levels(each, zero_or_one) for each in term.factors}
        if len(n_levels) < 2 or not all(n_levels.values()) or not term.width:
            continue
        grid = np.indices(tuple(n_levels.values())).reshape(len(n_levels), -1)  # a row for each cell
        codes = dict(zip(n_levels, grid, strict=True))
        parameters, design = [0], [np.ones((grid.shape[1], 1))]
        for other, first in first_parameters:
            if all(labelled(each.expression) in codes for each in other.factors):
                parameters += range(first, first + other.width)
                design.append(_features(other, codes))
        wanted = np.eye(grid.shape[1])[:, ~_features(term, codes).any(axis=1)]
        matrix = np.hstack(design)
        solutions = np.linalg.lstsq(matrix, wanted)[0]
        solutions = np.where(abs(solutions - solutions.round()) < _ROUNDING, solutions.round(), solutions)
        is_exact = abs(matrix @ solutions - wanted).max(axis=0) < _ROUNDING
        directions = np.zeros((is_exact.sum(), size))
        directions[:, parameters] = solutions.T[is_exact]
        found += list(directions)
    return found


def _count_levels(factor: Factor, zero_or_one: Set[Expression]) -> int:
    """Count a factor's levels, of which an ordinary number has none."""
    if isinstance(factor, Category):
        return len(factor.levels)
    is_boolean = isinstance(factor, Quantity) and factor.kind == "boolean"
    return 2 if is_boolean or factor.expression in zero_or_one else 0


def _features(term: Product, codes: Mapping[Expression, np.ndarray]) -> np.ndarray:
    """Return a term's features in each cell, as (cells, features)."""

    def indicators(factor: Factor) -> np.ndarray:
        own = codes[labelled(factor.expression)][:, None]
        if not isinstance(factor, Category):
            return np.asarray(own, float)
        return np.asarray(own == factor.order[factor.first_code :], float)

    def row_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.reshape(left[:, :, None] * right[:, None, :], (len(left), -1))

    return reduce(row_products, map(indicators, term.factors))[:, term.first_cell :]
