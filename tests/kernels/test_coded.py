"""Passes over numbers and integer codes equal those over the matrix that they stand for."""

import numpy as np
import pytest

from gradfit.kernels.loss import GRADIENT, VALUE
from gradfit.problem.basis import plain_basis
from gradfit.problem.features import CodedFeatures
from gradfit.problem.loss import named_loss
from gradfit.rows.coded import CodedBlock
from gradfit.rows.host import make_block
from tests.reference import loss_of, slope_of
from tests.rows.suite import LOSSES

# The sizes lie on both sides of a vector of 8 and a tile of 256.
pytestmark = [
    pytest.mark.parametrize(
        ("n", "n_numbers", "n_levels"),
        [(1, 1, (2,)), (9, 0, (4, 3)), (256, 5, (40,)), (257, 6, (2, 300, 7)), (777, 17, (5, 90))],
    ),
    pytest.mark.parametrize("weighted", [False, True]),
]


@pytest.fixture
def table(n, n_numbers, n_levels, weighted):
    """A block whose numbers lie after its first category, with its design matrix, targets and weights."""
    rng = np.random.default_rng(n)
    numbers, y = rng.normal(5, 2, (n_numbers, n)), rng.normal(size=(2, n))
    codes = np.array([rng.integers(count, size=n) for count in n_levels], np.int32)
    parts = [np.eye(count)[own][:, 1:] for count, own in zip(n_levels, codes, strict=True)]
    parts.insert(1, numbers.T)
    starts = np.cumsum([0, *(part.shape[1] for part in parts)]).tolist()
    places, X = tuple(range(starts[1], starts[2])), np.hstack(parts)
    features = CodedFeatures(tuple(numbers), places, codes, (0, *starts[2:-1]), n_levels)
    np.testing.assert_array_equal(features.tocsr().toarray(), X)

    centre, scale = np.zeros(X.shape[1]), 2.0 ** rng.integers(-2, 3, X.shape[1])
    centre[list(places)] = 5
    w = rng.integers(0, 4, n) / 2 if weighted else None
    block = make_block(features, y, w, plain_basis(X.shape[1]).recentred(centre, scale))
    assert isinstance(block, CodedBlock)
    return block, np.c_[np.ones(n), (X - centre) / scale], y, np.ones(n) if w is None else w


def dense_parameters(block):
    return np.array([0, *(1 + feature for feature in block.x.number_features)])


def test_predictions_losses_and_gradients(table):
    block, A, y, w = table
    theta = np.random.default_rng(0).normal(size=(2, A.shape[1]))
    np.testing.assert_allclose(block.predict(theta), theta @ A.T, atol=1e-12)
    residuals = theta @ A.T - y
    for given in LOSSES:
        sums = block.evaluate(theta, named_loss(given["loss"], given.get("epsilon"), given.get("quantile")))
        np.testing.assert_allclose(sums[:, VALUE], loss_of(residuals, **given) @ w, rtol=1e-12)
        np.testing.assert_allclose(sums[:, GRADIENT:], slope_of(residuals, **given) * w @ A, atol=1e-8)


def test_the_border_is_the_dense_rows_of_the_gram_matrix(table):
    block, A, y, w = table
    dense, origin = dense_parameters(block), np.array([0.5, -2.0])
    products, diagonal = block.border(dense, origin)
    expected = np.c_[A[:, dense], y.T - origin].T * w @ np.c_[A, y.T - origin]
    np.testing.assert_allclose(products, expected, atol=1e-9)
    np.testing.assert_allclose(diagonal, w @ A**2, atol=1e-9)


def test_the_pairs_are_the_rest_of_it(table, n_levels):
    block, A, _, w = table
    dense, expected = dense_parameters(block), A.T * w @ A
    expected[dense] = expected[:, dense] = 0
    np.fill_diagonal(expected, 0)
    pairs = block.pairs(dense, range(1, n_levels[0])).toarray()
    np.testing.assert_allclose(pairs + pairs.T, expected, atol=1e-10)
