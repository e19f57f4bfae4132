"""The sums over sparse columns equal NumPy's over the same matrix."""

import numpy as np
import pytest
from scipy import sparse

from gradfit.kernels.levels import coupling_diagonal, coupling_matrix, coupling_product
from gradfit.kernels.simd import LANES
from gradfit.kernels.sparse import Csr
from gradfit.problem.basis import plain_basis
from gradfit.rows.host import make_block

pytestmark = pytest.mark.parametrize(("n", "d", "density"), [(1, 12, 1), (60, 12, 0.05), (300, 40, 0.4)])


@pytest.fixture
def X(n, d, density):
    rng = np.random.default_rng(n)
    return rng.normal(size=(n, d)) * (rng.random((n, d)) < density)


def block_of(X, y=None, w=None):
    return make_block(sparse.csr_array(X), y, w, plain_basis(X.shape[1]))


def test_the_pattern_of_the_columns(X):
    pattern, stored = block_of(X).pattern(), X != 0
    earlier = np.tril(stored.T @ stored, -1)
    np.testing.assert_array_equal(pattern.counts, stored.sum(0))
    np.testing.assert_array_equal(pattern.least, X.min(0, where=stored, initial=np.inf))
    np.testing.assert_array_equal(pattern.greatest, X.max(0, where=stored, initial=-np.inf))
    np.testing.assert_array_equal(
        pattern.neighbours, [max(np.flatnonzero(row), default=-1) for row in earlier]
    )
    assert pattern.pairs == sum(count * (count - 1) / 2 for count in stored.sum(1))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dense", [[0], [0, 2, 12], [0, 1, 2, 3, 8, 9, 10, 11, 12]])
def test_the_border_and_the_pairs_make_up_the_gram_matrix(X, dense, weighted):
    rng, dense, origin = np.random.default_rng(0), np.array(dense), np.array([3.0])
    y, w = rng.normal(size=(1, len(X))), rng.integers(0, 3, len(X)) / 4 if weighted else np.ones(len(X))
    block, A = block_of(X, y, w if weighted else None), np.c_[np.ones(len(X)), X]
    products, diagonal = block.border(dense, origin)
    np.testing.assert_allclose(products, np.c_[A[:, dense], y.T - 3].T * w @ np.c_[A, y.T - 3], atol=1e-10)
    np.testing.assert_allclose(diagonal, w @ A**2, atol=1e-10)

    expected, pairs = A.T * w @ A, block.pairs(dense, range(5, 6)).toarray()
    expected[dense] = expected[:, dense] = 0
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(pairs + pairs.T, expected, atol=1e-10)
    assert not pairs[:, 5].any(), "a pair with an eliminated column lies in that column's row"


def test_products_with_the_schur_complement(X):
    rng, stored = np.random.default_rng(0), sparse.csr_array(X)
    coupling = Csr(stored.data, stored.indices.view(np.uint32), stored.indptr.view(np.uint32), X.shape[1])
    inverse, vectors = rng.random(len(X)), rng.normal(size=(X.shape[1], LANES))
    expected, half = X.T * inverse @ X, len(X) // 2
    np.testing.assert_allclose(coupling_matrix(coupling, inverse), expected, atol=1e-11)
    np.testing.assert_allclose(
        coupling_diagonal(coupling, inverse, 0, len(inverse)), expected.diagonal(), atol=1e-11
    )
    parts = [coupling_product(coupling, inverse, vectors, *span) for span in ((0, half), (half, len(X)))]
    np.testing.assert_allclose(sum(parts), expected @ vectors, atol=1e-10)
