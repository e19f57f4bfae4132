"""The pairs of levels in many rows, which are summed on threads."""

import numpy as np
import pytest
from scipy import sparse

from gradfit.problem.basis import plain_basis
from gradfit.problem.features import CodedFeatures
from gradfit.rows.host import make_block


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_levels", [(30_000, 500, 3), (3, 40, 9_000), (2, 2), (11, 700, 5, 20)])
def test_the_pairs_equal_scipys_product(n_levels, weighted, n_jobs):
    rng, n = np.random.default_rng(len(n_levels)), 200_003
    codes = np.array([count * rng.random(n) ** 3 for count in n_levels], np.int32)  # some levels have no row
    firsts = np.cumsum([0, *(count - 1 for count in n_levels)]).tolist()
    features = CodedFeatures((), (), codes, tuple(firsts[:-1]), n_levels)
    w = rng.integers(0, 4, n) / 2 if weighted else None  # halves add up exactly
    block = make_block(features, np.zeros((1, n)), w, plain_basis(firsts[-1]), n_jobs=n_jobs)
    largest = np.argmax(n_levels)

    pairs = block.pairs(np.array([0]), range(1 + firsts[largest], 1 + firsts[largest + 1]))

    A = features.tocsr()
    expected = sparse.triu(A.T @ (A * w[:, None] if weighted else A), 1)
    assert (sparse.triu(pairs + pairs.T).tocsr()[1:, 1:] != expected).nnz == 0
    assert pairs.nnz == expected.count_nonzero()
