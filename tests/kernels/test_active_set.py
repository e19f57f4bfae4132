"""The kernels of the L1 path, against the optimality conditions and NumPy."""

import numpy as np
import pytest

from gradfit.kernels.active_set import follow_path
from gradfit.kernels.screening import POINTS, term_products


@pytest.mark.parametrize("seed", range(60))
def test_each_minimum_meets_the_kkt_conditions_from_any_start(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(2, 60, 2)
    levels = np.eye(5)[rng.integers(5, size=n)]
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    A = np.c_[np.ones(n), X, levels, -X[:, :2], X[:, :3].sum(1), np.zeros(n)]
    y, size, positive = rng.standard_normal(n), A.shape[1], bool(seed % 3 == 0)
    units, start = np.r_[0, rng.uniform(0.5, 2, size - 1)], rng.standard_normal(size) * (seed % 2)
    strengths = np.outer(np.geomspace(3, 1e-5, 15), [[1, 0], [0.7, 0.3]][seed % 5 == 0])
    own_targets = rng.standard_normal((15, n)) if seed % 4 == 1 else 0
    matrix, cross = A.T @ A / n, (y + own_targets) @ A / n
    minima, least_pivot = follow_path(
        matrix, start, np.atleast_2d(matrix @ start - cross), units, strengths, positive, False
    )

    gradient, l1 = minima @ matrix - cross + strengths[:, 1:] * units**2 * minima, strengths[:, :1] * units
    pull = np.where(positive & (units > 0), -gradient, abs(gradient))
    assert np.where(minima != 0, abs(gradient + l1 * np.sign(minima)), pull - l1).max() < 1e-10
    assert not positive or minima[:, 1:].min() >= 0
    assert least_pivot > 0


def test_a_dependent_term_of_the_start_is_held_on_request():
    given = np.ones((2, 2)), np.array([1.0, 2.0]), np.zeros((1, 2)), np.ones(2), np.array([[0.5, 0.0]]), False
    np.testing.assert_allclose(follow_path(*given, False)[0], [[2.5, 0]])
    minima, least_pivot = follow_path(*given, True)
    np.testing.assert_allclose(minima, [[0.5, 2]])
    assert least_pivot == 0


@pytest.mark.parametrize("shape", [(1, 1), (7, 13), (64, 5)])
def test_the_products_of_terms_are_numpys(shape):
    rng = np.random.default_rng(0)
    terms, vectors = (
        rng.standard_normal((shape[0], shape[1] + 8))[:, :-8],
        rng.standard_normal((shape[1], POINTS)),
    )
    np.testing.assert_allclose(term_products(terms, vectors), terms @ vectors, atol=1e-13)
