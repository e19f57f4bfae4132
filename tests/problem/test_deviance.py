"""Each loss with a link against the textbook's formulas."""

import numpy as np
import pytest

from gradfit.problem.loss import named_loss
from tests.reference import LINKED, link_loss, outcome

pytestmark = pytest.mark.parametrize("name", LINKED)
ETA = np.random.default_rng(0).normal(0, 3, 500)


def target(name):
    return outcome(ETA / 2, name, np.random.default_rng(1))


def test_value_slope_and_curvature_are_the_formulas(name):
    y, loss = target(name), named_loss(name, 0, 0, 1.3)
    ours = *loss.value_and_slope(ETA, y), loss.curvature(ETA, y)
    np.testing.assert_allclose(ours, link_loss(ETA, y, name, 1.3), rtol=1e-9, atol=1e-13)


def test_the_fenchel_gap_bounds_the_true_one(name):
    """The tangent at η + t has that slope, so the true gap is how far the loss at η lies above it."""
    y, loss, t = target(name), named_loss(name, 0, 0), np.linspace(-0.3, 0.3, len(ETA))
    value, slope = loss.value_and_slope(ETA + t, y)
    true_gap = loss.value(ETA, y) - (value - slope * t)
    bound = loss.fenchel_gap(ETA, y, slope - loss.slope(ETA, y))
    assert (true_gap <= bound + 1e-12).all()
    assert (bound <= 2 * true_gap + 1e-12).all()
    assert np.isinf(loss.fenchel_gap(ETA, y, loss.curvature(ETA, y))).all()


def test_a_mean_square_bounds_the_mean_loss_at_zero(name):
    loss = named_loss(name, 0, 0)
    for size in [1] if name == "logistic" else [1e-3, 1, 1e3]:
        y = size * target(name)
        assert link_loss(0 * y, y, name)[0].mean() <= loss.mean_at_most(np.mean(y**2)) * (1 + 1e-12)
