"""Products of each row with a small matrix, against NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gradfit.kernels.leverage import add_by_group, note_groups, number_pairs, sparse_quadratic_forms
from gradfit.problem.basis import Basis
from gradfit.problem.features import CodedFeatures
from gradfit.problem.terms import make_terms
from gradfit.rows.host import make_block
from gradfit.rows.sparse import kernel_csr


@pytest.mark.parametrize("seed", range(24))
def test_dense_rows_have_the_squared_lengths_of_numpy(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_inputs = rng.choice([1, 31, 33, 700, 3000]), rng.choice([1, 3, 9, 70])
    terms = make_terms(n_inputs, 2 if n_inputs < 5 and seed % 2 else 1)
    basis = Basis(terms, rng.normal(size=n_inputs), 2.0 ** rng.integers(-2, 3, n_inputs))
    x = rng.normal(size=(n_rows, n_inputs))
    block = make_block(np.asfortranarray(x) if seed % 3 else x, None, None, basis)
    matrix = rng.normal(size=(basis.size, rng.integers(0, basis.size + 1)))
    matrix = np.triu(matrix) if seed % 4 else matrix
    np.testing.assert_allclose(block.squared_lengths(matrix), np.square(block.design() @ matrix).sum(1))


@pytest.mark.parametrize("width", [1, 8, 11])
def test_coded_rows_have_the_products_of_numpy(width):
    rng = np.random.default_rng(width)
    codes = np.array([rng.integers(size, size=20_000) for size in (5, 30)], np.int32)
    x = CodedFeatures((rng.normal(size=20_000),), (4,), codes, (0, 5), (5, 30))
    basis = Basis(make_terms(34), np.eye(1, 34, 4)[0], 2.0 ** rng.integers(-2, 3, 34))
    block, matrix = make_block(x, None, None, basis), rng.normal(size=(35, width))
    found = np.concatenate([tile.copy() for _, tile in block.tiles_times(matrix)])
    np.testing.assert_allclose(found, block.design() @ matrix, atol=1e-12)
    np.testing.assert_allclose(block.squared_lengths(matrix), np.square(found).sum(1))


@pytest.mark.parametrize("level_scale", [1.0, 4.0])
def test_coded_rows_have_the_quadratic_forms_of_numpy(level_scale):
    rng = np.random.default_rng(0)
    codes = np.array([rng.integers(size, size=700) for size in (5, 30)], np.int32)
    x = CodedFeatures((rng.normal(size=700),), (4,), codes, (0, 5), (5, 30))
    is_number = np.arange(34) == 4
    basis = Basis(make_terms(34), 1.0 * is_number, np.where(is_number, 2.0, level_scale))
    block, root = make_block(x, None, None, basis), rng.normal(size=(35, 35))
    np.testing.assert_allclose(block.quadratic_forms(root @ root.T), np.square(block.design() @ root).sum(1))


def test_quadratic_forms_of_sparse_rows():
    rng = np.random.default_rng(0)
    rows, root = sparse.random_array((50, 12), density=0.2, format="csr", rng=rng), rng.normal(size=(12, 12))
    found = sparse_quadratic_forms(kernel_csr(rows), root @ root.T)
    np.testing.assert_allclose(found, np.square(rows @ root).sum(1))


def test_rows_add_up_by_group():
    rng = np.random.default_rng(0)
    groups, values, factors = rng.integers(5, size=40), rng.normal(size=(40, 3)), rng.normal(size=40)
    sums = np.zeros((5, 3))
    add_by_group(sums, groups, values, factors)
    np.testing.assert_allclose(sums, (np.eye(5)[groups].T * factors) @ values)


@pytest.mark.parametrize("sizes", [(1, 1), (3, 40), (200, 200)])
def test_pairs_of_codes_are_numbered_as_they_first_appear(sizes):
    first, second = np.random.default_rng(0).integers(np.array(sizes)[:, None], size=(2, 300))
    numbers, examples = number_pairs(first, sizes[0], second, sizes[1])
    expected, _ = pd.factorize(first * 1000 + second)
    np.testing.assert_array_equal(numbers, expected)
    np.testing.assert_array_equal(examples, np.unique(expected, return_index=True)[1])


def test_a_level_in_two_groups_is_noticed():
    group_of_level = np.full(3, -1)
    assert note_groups(group_of_level, np.array([0, 2, 0]), np.array([7, 7, 7]))
    assert group_of_level.tolist() == [7, -1, 7]
    assert not note_groups(group_of_level, np.array([1, 2]), np.array([4, 4]))
