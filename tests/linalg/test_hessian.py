"""Every form of the Hessian against AᵀWA in plain NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

from gradfit.inputs.lookup import as_table
from gradfit.linalg.measure import measure
from gradfit.linalg.preconditioner import Negligible
from gradfit.linalg.structure import DENSE, LOW_RANK, Kind, Structure
from gradfit.problem.penalty import Penalty
from gradfit.problem.settings import Settings

NUMBERS, LEVELS, OTHER_LEVELS = 3, 70, 5
SIZE = 1 + NUMBERS + LEVELS + OTHER_LEVELS
BORDER = np.arange(1 + NUMBERS)
STRUCTURES = {
    "dense": DENSE,
    "low rank": LOW_RANK,
    "bordered": Structure(Kind.BORDERED, BORDER, range(1 + NUMBERS, 1 + NUMBERS + LEVELS)),
    "diagonal": Structure(Kind.DIAGONAL, BORDER),
}
COMPLETE = ["dense", "low rank", "bordered"]
VECTORS = np.random.default_rng(0).normal(size=(3, SIZE))


class Example(NamedTuple):
    """Numbers beside two categories that have a column for every level, so that two directions are null."""

    A: np.ndarray
    y: np.ndarray
    w: np.ndarray

    @classmethod
    def of(cls, n=400, seed=0, nested=False):
        rng = np.random.default_rng(seed)
        first = rng.integers(LEVELS, size=n)
        second = first % OTHER_LEVELS if nested else rng.integers(OTHER_LEVELS, size=n)
        A = np.c_[
            np.ones(n), rng.normal(size=(n, NUMBERS)), np.eye(LEVELS)[first], np.eye(OTHER_LEVELS)[second]
        ]
        return cls(A, rng.normal(size=n), rng.lognormal(size=n))

    @property
    def matrix(self):
        return self.A.T * self.w @ self.A / self.w.sum()

    def rows(self, form="bordered"):
        store = np.ascontiguousarray if form in ("dense", "low rank") else sparse.csr_array
        return as_table(store(self.A[:, 1:]), self.y, self.w, Settings()).rows

    def equations(self, form, stride=1):
        return measure(self.rows(form), STRUCTURES[form], np.array([0.25]), stride)

    def hessian(self, form):
        return self.equations(form).hessian

    def penalty(self, **given):
        return Penalty(self.rows().basis, **given)


@pytest.mark.parametrize("form", STRUCTURES)
def test_the_normal_equations_and_their_products(form):
    table = Example.of()
    (hessian, cross, squares), share = table.equations(form), table.w / table.w.sum()
    assert hessian.exact == (form in COMPLETE)
    np.testing.assert_allclose(cross[0], share * (table.y - 0.25) @ table.A, atol=1e-14)
    np.testing.assert_allclose(squares, share @ (table.y - 0.25) ** 2)
    np.testing.assert_allclose(hessian.moments, [table.matrix[0], table.matrix.diagonal()], atol=1e-14)
    for vectors in (VECTORS, VECTORS[0]):
        np.testing.assert_allclose(hessian.times(vectors), vectors @ table.matrix, atol=1e-13)
        np.testing.assert_allclose(hessian.precise_times(vectors), vectors @ table.matrix, atol=1e-13)
        np.testing.assert_allclose(hessian.scaled(3).times(vectors), 3 * vectors @ table.matrix, atol=1e-13)


@pytest.mark.parametrize("form", COMPLETE)
def test_a_submatrix(form):
    table, some = Example.of(), np.array([0, 2, 5, 9, SIZE - 2, SIZE - 1])
    found = table.hessian(form).form.submatrix(some)
    np.testing.assert_allclose(found, table.matrix[np.ix_(some, some)], atol=1e-14)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(STRUCTURES, repeat=2)))
def test_any_two_forms_add_up(first, second):
    one, other = Example.of(), Example.of(90, seed=1)
    total = one.hessian(first).scaled(0.2) + other.hessian(second).scaled(5)
    expected = 0.2 * one.matrix + 5 * other.matrix
    assert total.exact == ("diagonal" not in (first, second))
    np.testing.assert_allclose(total.times(VECTORS), VECTORS @ expected, atol=1e-12)
    np.testing.assert_allclose(total.moments, [expected[0], expected.diagonal()], atol=1e-13)


@pytest.mark.parametrize("form", COMPLETE)
@pytest.mark.parametrize(("n", "nested"), [(400, False), (400, True), (30, False)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rank_leverages_and_steps_are_the_pseudo_inverses(form, n, nested, fit_intercept):
    table = Example.of(n, nested=nested)
    table.A[:, 3] = table.A[:, 1] - 2 * table.A[:, 2]
    inverse = table.hessian(form).preconditioner(table.penalty(fit_intercept=fit_intercept), for_results=True)
    pseudo = np.linalg.pinv(table.matrix, rcond=1e-11, hermitian=True)
    assert inverse.collinear
    assert inverse.rank == np.linalg.matrix_rank(table.A)
    leverages = inverse.leverages(table.rows(form).block)
    np.testing.assert_allclose(leverages, np.vecdot(table.A @ pseudo, table.A), rtol=1e-8)
    gradients = VECTORS @ table.matrix
    steps, gaps = inverse.newton_step(gradients, Negligible(1e-22, 1e-22))
    np.testing.assert_allclose(steps @ table.A.T, VECTORS @ table.A.T, atol=1e-9)
    np.testing.assert_allclose(gaps, np.vecdot(gradients, VECTORS) / 2, rtol=1e-9)
    assert fit_intercept or not steps[:, 0].any()


@pytest.mark.parametrize("form", COMPLETE)
@pytest.mark.parametrize("n", [400, 30])
def test_a_ridge_with_damping_on_some_parameters(form, n):
    table, movable, damping = Example.of(n), np.arange(SIZE) % 7 != 3, np.linspace(0, 0.1, SIZE)
    inverse = table.hessian(form).preconditioner(table.penalty(l2=0.01), movable, damping)
    matrix = table.matrix + np.diag(damping + 0.01 * (np.arange(SIZE) > 0))
    expected = np.zeros(VECTORS.shape)
    expected[:, movable] = np.linalg.solve(matrix[np.ix_(movable, movable)], VECTORS[:, movable].T).T
    np.testing.assert_allclose(inverse.solve(VECTORS), expected, atol=1e-8)


def test_a_diagonal_never_understates_the_gap():
    table, gradients = Example.of(), VECTORS @ Example.of().matrix
    hessian, matrix = table.hessian("diagonal"), table.matrix + np.diag(0.01 * (np.arange(SIZE) > 0))
    true_gaps = np.vecdot(np.linalg.solve(matrix, gradients.T).T, gradients) / 2
    bounds = hessian.preconditioner(table.penalty(l2=0.01)).newton_step(gradients).gap
    assert (true_gaps <= bounds).all()
    assert np.isfinite(bounds).all()
    assert np.isinf(hessian.preconditioner(table.penalty()).newton_step(gradients).gap).all()


def test_a_sample_says_how_much_of_the_true_hessian_it_vouches_for():
    table = Example.of(4000)
    hessian = table.equations("dense", stride=4).hessian
    assert not hessian.exact
    assert 0.15 < hessian.coverage < 0.35
    assert np.linalg.eigvalsh(table.matrix - hessian.coverage * hessian.times(np.eye(SIZE))).min() > -1e-13


@pytest.mark.parametrize("form", COMPLETE)
@pytest.mark.parametrize("difference", [1e-7, 1e-10])
def test_a_direction_too_weak_for_the_sums_outlives_the_rows(form, difference):
    table = Example.of()
    full_rank = np.linalg.matrix_rank(table.A)
    table.A[:, 2] = table.A[:, 1] + difference * table.A[:, 2]
    hessian, direction = table.hessian(form), np.eye(SIZE)[2] - np.eye(SIZE)[1]
    kept = hessian.without_rows(hessian.preconditioner(table.penalty()))
    curvature = np.average((table.A[:, 2] - table.A[:, 1]) ** 2, weights=table.w)
    assert kept.through_rows is None
    assert kept.precise_times(direction) @ direction == pytest.approx(curvature, rel=1e-3, abs=0)
    assert kept.preconditioner(table.penalty()).rank == full_rank
    np.testing.assert_allclose(kept.precise_times(VECTORS), VECTORS @ table.matrix, atol=1e-11)
